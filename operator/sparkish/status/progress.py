"""Builds the `Progress` message that a driver sends to its cluster manager for the app's status."""

from collections.abc import Callable

from sparkish.model.events import ResourceUsage
from sparkish.model.locality import Locality
from sparkish.status.running_tasks import build_activity
from sparkish.status.store import AppStatusStore
from sparkish.wire.manager import Activity, Progress


class ProgressReporter:
    """Reports the totals of all the contexts that one driver process has created, each with its own store.

    The thread that creates a context calls `attach_store`. Any thread may call `build_progress`.
    """

    def __init__(self, get_driver_usage: Callable[[], ResourceUsage | None] = lambda: None) -> None:
        self._get_driver_usage = get_driver_usage
        self._store: AppStatusStore | None = None

    def attach_store(self, store: AppStatusStore) -> None:
        """Switch to the `store` of a new context, before that store receives an event."""
        store.enable_totals(previous_store=self._store)
        self._store = store

    def build_progress(self) -> Progress:
        # The script also uses resources before, between and after its contexts.
        driver_usage = self._get_driver_usage()
        if self._store is None:
            usage = AppStatusStore({}).get_usage(driver_usage) if driver_usage else None
            return Progress(jobs_active=0, activity=Activity(), usage=usage)
        totals = self._store.get_totals()
        succeeded_task_count = sum(totals.succeeded_task_counts)
        return Progress(
            jobs_active=totals.active_job_count,
            activity=build_activity(self._store),
            jobs_succeeded=totals.succeeded_job_count,
            jobs_failed=totals.failed_job_count,
            tasks_total=succeeded_task_count + totals.remaining_task_count,
            tasks_succeeded=succeeded_task_count,
            tasks_failed=totals.failed_task_count,
            tasks_by_locality={
                locality.name: task_count
                for locality, task_count in zip(Locality, totals.succeeded_task_counts, strict=True)
                if task_count
            },
            bytes_within_node=totals.bytes_read_within_node,
            bytes_within_zone=totals.bytes_read_within_zone,
            bytes_across_zones=totals.bytes_read_across_zones,
            executors_ready=totals.active_executor_count,
            executors_by_zone=totals.executor_count_by_zone,
            usage=self._store.get_usage(driver_usage),
        )
