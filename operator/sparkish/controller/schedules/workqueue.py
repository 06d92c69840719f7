"""Runs one task per schedule, which reconciles it after each relevant event and at each due time."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from sparkish.controller.schedules.reconciler import ScheduleContext, ScheduleReconciler
from sparkish.controller.types.objects import KubeObject, Pod, SparkishApp
from sparkish.controller.types.schedule import ScheduledSparkishApp, get_schedule_uid
from sparkish.util.backoff import Backoff
from sparkish.util.kube_api import KubeApiError

_ERROR_BACKOFF = Backoff(initial_delay=0.05, max_delay=15, jitter=0.2)
# The event loop's clock is monotonic, and does not follow a step of the wall clock or a suspended machine.
_MAX_SLEEP_SECONDS = 300

_log = logging.getLogger(__name__)


@dataclass
class _ScheduleWorker:
    reconciler: ScheduleReconciler
    # Set when another reconcile is due.
    dirty_event: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] | None = None


class ScheduleQueue:
    """Has a worker for each schedule in the store. Only the leader starts it."""

    def __init__(self, context: ScheduleContext, on_error: Callable[[], None]) -> None:
        self._context = context
        self._on_error = on_error
        # By schedule UID.
        self._workers: dict[str, _ScheduleWorker] = {}
        # The schedule UID of each run in a `status.active`, by run UID. It outlives a deleted run.
        self._schedule_uids: dict[str, str] = {}
        self._is_stopped = False

    def start(self) -> None:
        """Subscribe to the store's events and reconcile every schedule. The store must be synced."""
        self._context.store.add_event_handler(self._handle_object_event)
        for schedule in self._context.store.iter_schedules():
            self._handle_object_event(None, schedule)

    def stop(self) -> None:
        self._is_stopped = True
        for worker in self._workers.values():
            if worker.task:
                worker.task.cancel()

    def _handle_object_event(self, old_object: KubeObject | None, new_object: KubeObject | None) -> None:
        kube_object = new_object or old_object
        if isinstance(kube_object, Pod):
            self._enqueue_schedule(self._schedule_uids.get(kube_object.app_uid))
        elif isinstance(kube_object, SparkishApp):
            for run in (old_object, new_object):
                if isinstance(run, SparkishApp):
                    self._enqueue_schedule(get_schedule_uid(run))
            worker = self._workers.get(get_schedule_uid(kube_object) or "")
            if worker and new_object is None and kube_object.status.is_finished:
                worker.reconciler.record_deleted_run(kube_object)
        elif isinstance(kube_object, ScheduledSparkishApp):
            if isinstance(old_object, ScheduledSparkishApp):
                for reference in old_object.status.active:
                    self._schedule_uids.pop(reference.uid, None)
            if new_object:
                self._schedule_uids |= {run.uid: kube_object.uid for run in kube_object.status.active}
            self._enqueue_schedule(kube_object.uid)

    def _enqueue_schedule(self, uid: str | None) -> None:
        if uid is None or self._is_stopped:
            return
        if worker := self._workers.get(uid):
            worker.dirty_event.set()
        elif schedule := self._context.store.get_schedule(uid):
            worker = self._workers[uid] = _ScheduleWorker(ScheduleReconciler(self._context, schedule))
            worker.task = asyncio.create_task(self._run_worker(uid, worker))

    async def _run_worker(self, uid: str, worker: _ScheduleWorker) -> None:
        failure_count = 0
        while self._context.store.get_schedule(uid):
            worker.dirty_event.clear()
            try:
                requeue_after = await worker.reconciler.reconcile_schedule()
            except Exception as error:
                self._on_error()
                # Any other exception is a bug, so its traceback is logged.
                is_bug = not isinstance(error, KubeApiError)
                _log.warning("Reconcile of the schedule with UID %s failed: %s", uid, error, exc_info=is_bug)
                retry_after_seconds = error.retry_after_seconds if isinstance(error, KubeApiError) else 0
                await asyncio.sleep(max(retry_after_seconds, _ERROR_BACKOFF.get_delay(failure_count)))
                failure_count += 1
                continue
            failure_count = 0
            with suppress(TimeoutError):
                async with asyncio.timeout(min(requeue_after or _MAX_SLEEP_SECONDS, _MAX_SLEEP_SECONDS)):
                    await worker.dirty_event.wait()
        del self._workers[uid]
