"""Job groups, tags, cancellation, local properties and the status tracker."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sparkish import InheritableThread, TaskContext, inheritable_thread_target
from sparkish.errors import JobCancelledError
from tests.integration.executor_processes import is_alive
from tests.polling import wait_until


class BlockedJob:
    """A one-task job that blocks until `release_task`. Its thread first calls `set_properties`."""

    def __init__(self, sc, directory, set_properties):
        directory.mkdir()
        self._release_path = release_path = directory / "release"

        def block_until_released(_):
            (directory / f"pid-{os.getpid()}").touch()
            wait_until(release_path.exists)
            return "done"

        def run_job():
            set_properties()
            return sc.range(1, numSlices=1).map(block_until_released).collect()

        pool = ThreadPoolExecutor(1)
        self._future = pool.submit(run_job)
        pool.shutdown(wait=False)
        self.pid = int(wait_until(lambda: list(directory.glob("pid-*")))[0].name.removeprefix("pid-"))

    def release_task(self):
        self._release_path.touch()

    def wait_for_result(self):
        return self._future.result()


@pytest.mark.parametrize("kind", ["group", "tag"])
def test_cancelling_stops_only_the_named_jobs_and_their_tasks(sc, tmp_path, kind):
    label_jobs = (lambda name: sc.setJobGroup(name, "description")) if kind == "group" else sc.addJobTag
    cancelled_job = BlockedJob(sc, tmp_path / "cancelled", lambda: label_jobs("a"))
    surviving_job = BlockedJob(sc, tmp_path / "surviving", lambda: label_jobs("ab"))

    (sc.cancelJobGroup if kind == "group" else sc.cancelJobsWithTag)("a")
    with pytest.raises(JobCancelledError, match=f"{kind} a"):
        cancelled_job.wait_for_result()
    wait_until(lambda: not is_alive(cancelled_job.pid), "the task's process to exit")
    surviving_job.release_task()
    assert surviving_job.wait_for_result() == ["done"]


@pytest.mark.parametrize("method", ["cancelAllJobs", "stop"])
def test_cancel_all_jobs_and_stop_cancel_every_job_and_kill_its_tasks(sc, tmp_path, method):
    jobs = [BlockedJob(sc, tmp_path / name, lambda: None) for name in "ab"]
    getattr(sc, method)()
    for job in jobs:
        with pytest.raises(JobCancelledError):
            job.wait_for_result()
        wait_until(lambda job=job: not is_alive(job.pid), "the task's process to exit")


def test_the_status_tracker_reports_running_succeeded_and_failed_jobs(make_context, tmp_path):
    sc = make_context("local[1,2]")
    tracker = sc.statusTracker()
    job = BlockedJob(sc, tmp_path / "job", lambda: sc.setJobGroup("group", "description"))
    (stage_id,) = wait_until(tracker.getActiveStageIds)
    (job_id,) = tracker.getJobIdsForGroup("group")
    assert tracker.getActiveJobsIds() == [job_id]
    assert tracker.getJobInfo(job_id) == (job_id, [stage_id], "RUNNING")
    wait_until(lambda: tracker.getStageInfo(stage_id).numActiveTasks == 1)
    assert [executor.numRunningTasks for executor in tracker.getExecutorInfos()] == [1]

    job.release_task()
    job.wait_for_result()
    assert tracker.getJobInfo(job_id).status == "SUCCEEDED"
    assert tracker.getStageInfo(stage_id)[3:] == (1, 0, 1, 0)
    assert tracker.getActiveJobsIds() == tracker.getActiveStageIds() == []

    with pytest.raises(ZeroDivisionError):
        sc.range(1, numSlices=1).map(lambda n: 1 / n).collect()
    (failed_job,) = map(tracker.getJobInfo, tracker.getJobIdsForGroup())
    assert failed_job.status == "FAILED"
    assert tracker.getStageInfo(failed_job.stageIds[0]).numFailedTasks == 2


def test_only_inheritable_threads_inherit_properties(sc):
    values_by_thread = {}

    def record_property(name):
        values_by_thread[name] = (
            sc.range(1).map(lambda _: TaskContext.get().getLocalProperty("colour")).first()
        )
        sc.setLocalProperty("colour", "changed")

    threads = [
        threading.Thread(target=record_property, args=["plain"]),
        InheritableThread(record_property, args=["inheritable"]),
    ]
    sc.setLocalProperty("colour", "red")
    for thread in threads:
        thread.start()
        thread.join()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(inheritable_thread_target(record_property), "wrapped").result()
        pool.submit(record_property, "after").result()
    assert values_by_thread == {"plain": None, "inheritable": "red", "wrapped": "red", "after": None}
    assert sc.getLocalProperty("colour") == "red"


def test_job_tags_are_added_removed_cleared_and_validated(sc):
    for tag in ("a", "b", "a"):
        sc.addJobTag(tag)
    sc.removeJobTag("b")
    assert sc.getJobTags() == {"a"}
    sc.clearJobTags()
    assert sc.getJobTags() == set()
    for tag in ("", "a,b", None):
        with pytest.raises(ValueError, match="job tag"):
            sc.addJobTag(tag)


def test_a_jobs_stage_ids_include_the_stages_that_it_reuses(sc):
    shuffled = sc.range(10, numSlices=2).repartition(2).repartition(3)
    cached = shuffled.map(str).cache()
    for rdd in (shuffled, shuffled, cached, cached):
        rdd.count()
    tracker = sc.statusTracker()
    assert [tracker.getJobInfo(job_id).stageIds for job_id in range(4)] == [
        [0, 1, result_stage_id] for result_stage_id in range(2, 6)
    ]
