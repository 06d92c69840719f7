"""PySpark's `StatusTracker`: a read-only view of the `AppStatusStore` for `sc.statusTracker()`."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from sparkish.settings.runtime import DRIVER_HOST, MASTER

if TYPE_CHECKING:
    from sparkish.status.store import AppStatusStore

_JOB_STATUS_BY_OUTCOME = {
    "running": "RUNNING",
    "succeeded": "SUCCEEDED",
    "failed": "FAILED",
    "cancelled": "FAILED",
}


class SparkJobInfo(NamedTuple):
    jobId: int
    stageIds: list[int]
    # RUNNING, SUCCEEDED or FAILED.
    status: str


class SparkStageInfo(NamedTuple):
    stageId: int
    currentAttemptId: int
    name: str
    numTasks: int
    numActiveTasks: int
    numCompletedTasks: int
    numFailedTasks: int


class SparkExecutorInfo(NamedTuple):
    """The fields that describe Spark's block manager are None."""

    host: str
    port: None
    cacheSize: None
    numRunningTasks: int
    usedOnHeapStorageMemory: None = None
    usedOffHeapStorageMemory: None = None
    totalOnHeapStorageMemory: None = None
    totalOffHeapStorageMemory: None = None


class StatusTracker:
    """Reports active and recent jobs and stages. It returns None for those that the store has evicted."""

    def __init__(self, conf: Mapping[str, str], store: AppStatusStore) -> None:
        self._store = store
        self._is_local = MASTER.read(conf).partition("[")[0] == "local"
        self._driver_host = DRIVER_HOST.read(conf) or os.uname().nodename

    def getJobIdsForGroup(self, jobGroup: str | None = None) -> list[int]:
        """Return the IDs of the jobs in `jobGroup`, newest first. None selects the jobs without a group."""
        return [job.id for job in reversed(self._store.get_jobs()) if job.group == jobGroup]

    def getActiveJobsIds(self) -> list[int]:
        return sorted(job.id for job in self._store.get_active_jobs())

    def getActiveStageIds(self) -> list[int]:
        return sorted(stage.id for stage in self._store.get_stages() if stage.end_time is None)

    def getJobInfo(self, jobId: int) -> SparkJobInfo | None:
        """Describe a job. `stageIds` includes the reused stages of earlier jobs, and their ancestors."""
        if (job := self._store.get_job(jobId)) is None:
            return None
        stage_ids = {*job.stage_ids, *job.reused_stage_ids}
        unvisited_ids = list(job.reused_stage_ids)
        while unvisited_ids:
            if stage := self._store.get_stage(unvisited_ids.pop()):
                unvisited_ids += set(stage.parent_ids) - stage_ids
                stage_ids.update(stage.parent_ids)
        return SparkJobInfo(jobId, sorted(stage_ids), _JOB_STATUS_BY_OUTCOME[job.outcome])

    def getStageInfo(self, stageId: int) -> SparkStageInfo | None:
        """Describe the latest attempt of a stage. Return None if the stage has not been submitted."""
        if (stage_status := self._store.get_stage_with_running_count(stageId)) is None:
            return None
        stage, running_count = stage_status
        return SparkStageInfo(
            stageId=stageId,
            currentAttemptId=stage.attempt,
            name=stage.name,
            numTasks=stage.task_count,
            numActiveTasks=running_count,
            numCompletedTasks=stage.succeeded_task_count,
            numFailedTasks=stage.failed_task_count,
        )

    def getExecutorInfos(self) -> list[SparkExecutorInfo]:
        """List the driver first, as Spark does, then the executors. A `local` master has only one entry."""
        running_tasks = self._store.get_running_tasks()
        if self._is_local:
            return [SparkExecutorInfo("localhost", None, None, len(running_tasks))]
        running_counts = Counter(task.executor_id for task in running_tasks)
        executor_infos = [
            SparkExecutorInfo(executor.host, None, None, running_counts[executor.executor_id])
            for executor in self._store.get_active_executors()
        ]
        return [SparkExecutorInfo(self._driver_host, None, None, 0), *executor_infos]
