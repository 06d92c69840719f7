"""Selects the longest-running tasks, for the app's status and for a request for stacks."""

import heapq
from operator import attrgetter

from sparkish.model.stacks import RunningTask
from sparkish.status.store import AppStatusStore
from sparkish.wire.manager import MAX_REPORTED_JOBS, MAX_REPORTED_TASKS, Activity

_MAX_CALL_SITE_LENGTH = 200


def build_activity(store: AppStatusStore) -> Activity:
    """Return what `store` is running. It has start times, not durations, so it is constant during a hang."""
    jobs = store.get_active_jobs()
    tasks, task_count = list_longest_tasks(store, MAX_REPORTED_TASKS)
    job_names = [_truncate_call_site(job.name) for job in jobs[:MAX_REPORTED_JOBS]]
    return Activity(len(jobs), job_names, task_count, tasks)


def list_longest_tasks(store: AppStatusStore, max_count: int) -> tuple[list[RunningTask], int]:
    """Return up to `max_count` running tasks, longest first, and the number of all running tasks."""
    events = store.get_running_tasks()
    hosts = {executor.executor_id: executor.host for executor in store.get_active_executors()}
    tasks = []
    for event in heapq.nsmallest(max_count, events, key=attrgetter("time", "task_id")):
        stage = store.get_stage(event.stage_id)
        tasks.append(
            RunningTask(
                event.task_id,
                event.stage_id,
                _truncate_call_site(stage.name if stage else ""),
                event.partition,
                event.attempt + 1,
                event.executor_id,
                hosts.get(event.executor_id, ""),
                store.get_unix_time(event.time),
            )
        )
    return tasks, len(events)


def _truncate_call_site(call_site: str) -> str:
    """Return `call_site` with a bounded length, and without the surrogates that UTF-8 cannot encode."""
    return call_site[:_MAX_CALL_SITE_LENGTH].encode(errors="replace").decode()
