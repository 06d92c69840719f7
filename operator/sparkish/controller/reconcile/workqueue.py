"""Schedules reconciles: after each event that concerns an app, after `requeue_after`, and after an error."""

import asyncio
import logging
from dataclasses import dataclass

from sparkish.controller.reconcile.reconciler import AppReconciler, ControllerContext
from sparkish.controller.types.objects import (
    ChildObject,
    KubeObject,
    Node,
    Pod,
    PriorityClass,
    ResourceQuota,
    SparkishApp,
)
from sparkish.util.backoff import Backoff
from sparkish.util.kube_api import KubeApiError

_ERROR_BACKOFF = Backoff(initial_delay=0.05, max_delay=15, jitter=0.2)
# After a reconcile, an app pauses for this multiple of its CPU time, so that a large app starves no others.
_THROTTLE_FACTOR = 2
# The event loop may run a callback slightly early, when the timer that it is for has not expired yet.
_REQUEUE_MARGIN_SECONDS = 0.002

_log = logging.getLogger(__name__)


@dataclass
class _AppWorker:
    """The queue state of one app. Only `WorkQueue` writes it."""

    reconciler: AppReconciler
    namespace: str
    # Another reconcile is due. Events that arrive before it starts are coalesced into it.
    is_dirty: bool = False
    consecutive_failures: int = 0
    # Runs reconciles until `is_dirty` stays false. None while the app is idle.
    task: asyncio.Task[None] | None = None
    requeue_handle: asyncio.TimerHandle | None = None


class WorkQueue:
    """Runs the reconciles of different apps concurrently, and those of one app one at a time.

    An app's worker is created on its first event, and removed once the app is deleted or has finished and no
    requeue is pending.
    """

    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        # By app UID.
        self._workers: dict[str, _AppWorker] = {}
        self._is_stopped = False

    def start(self) -> None:
        """Subscribe to events and enqueue every app, oldest first.

        The store must be synced, or a reconcile would treat uncached children as deleted.
        """
        context = self._context
        context.store.add_event_handler(self._handle_object_event)
        context.gateway.add_event_handler(self.enqueue_app)
        context.admission_queue.add_event_handler(self._enqueue_app_after)
        for quota in context.store.list_quotas():
            context.admission_queue.update_quota(quota)
        for app in sorted(context.store.iter_apps(), key=lambda app: app.metadata.creation_timestamp):
            self.enqueue_app(app.uid)

    def stop(self) -> None:
        """Start no further reconciles. Those in progress are not cancelled."""
        self._is_stopped = True

    def enqueue_app(self, app_uid: str) -> None:
        if self._is_stopped:
            return
        if app_uid not in self._workers and (app := self._context.store.get_app(app_uid)):
            self._workers[app_uid] = _AppWorker(AppReconciler(self._context, app), app.metadata.namespace)
        if worker := self._workers.get(app_uid):
            worker.is_dirty = True
            if worker.task is None:
                worker.task = asyncio.create_task(self._run_worker(app_uid, worker))

    def _enqueue_app_after(self, app_uid: str, delay: float) -> None:
        """Reconcile the app within `delay` seconds. Any earlier reconcile cancels the request."""
        worker, loop = self._workers.get(app_uid), asyncio.get_running_loop()
        if worker is None or worker.task or not delay:
            self.enqueue_app(app_uid)
        elif worker.requeue_handle is None or worker.requeue_handle.when() > loop.time() + delay:
            self._set_requeue(app_uid, worker, delay)

    def _set_requeue(self, app_uid: str, worker: _AppWorker, delay: float | None) -> None:
        if worker.requeue_handle:
            worker.requeue_handle.cancel()
        loop = asyncio.get_running_loop()
        worker.requeue_handle = None if delay is None else loop.call_later(delay, self.enqueue_app, app_uid)

    def _handle_object_event(self, old_object: KubeObject | None, new_object: KubeObject | None) -> None:
        """Enqueue the apps that a change in the store can affect."""
        for kube_object in (old_object, new_object):
            if isinstance(kube_object, SparkishApp):
                self.enqueue_app(kube_object.uid)
            elif isinstance(kube_object, ChildObject):
                self.enqueue_app(kube_object.app_uid)
        if isinstance(quota := new_object or old_object, ResourceQuota):
            self._context.admission_queue.update_quota(quota, is_deleted=new_object is None)
        if isinstance(old_object or new_object, Node | PriorityClass):
            for app_uid in list(self._workers):
                self.enqueue_app(app_uid)
        if isinstance(old_object, Pod) and _has_released_quota(old_object, new_object):
            for app_uid, worker in list(self._workers.items()):
                if (
                    worker.namespace == old_object.metadata.namespace
                    and worker.reconciler.reset_quota_backoff()
                ):
                    self.enqueue_app(app_uid)

    async def _run_worker(self, app_uid: str, worker: _AppWorker) -> None:
        """Reconcile the app until it is no longer dirty, and then schedule its requeue."""
        loop = asyncio.get_running_loop()
        requeue_at = None
        while worker.is_dirty and not self._is_stopped:
            # Cleared first, so that an event during this reconcile causes another one.
            worker.is_dirty = False
            try:
                result = await worker.reconciler.reconcile_app()
            except Exception as error:
                await self._handle_reconcile_error(app_uid, worker, error)
            else:
                worker.consecutive_failures = 0
                requeue_at = None if result.requeue_after is None else loop.time() + result.requeue_after
                await asyncio.sleep(_THROTTLE_FACTOR * result.cpu_seconds)
        worker.task = None
        delay = None if requeue_at is None else max(requeue_at - loop.time(), 0) + _REQUEUE_MARGIN_SECONDS
        self._set_requeue(app_uid, worker, delay)
        if delay is None and self._can_remove_worker(app_uid):
            del self._workers[app_uid]
            self._context.gateway.remove_rate_limiters(app_uid)

    async def _handle_reconcile_error(self, app_uid: str, worker: _AppWorker, error: Exception) -> None:
        """Log `error`, mark the app for a retry, and sleep for the backoff."""
        self._context.metrics.record_reconcile_error()
        # Any other exception is a bug, so its traceback is logged.
        is_api_error = isinstance(error, KubeApiError)
        _log.warning("Reconcile of the app with UID %s failed: %s", app_uid, error, exc_info=not is_api_error)
        worker.is_dirty = True
        retry_after_seconds = error.retry_after_seconds if isinstance(error, KubeApiError) else 0
        await asyncio.sleep(max(retry_after_seconds, _ERROR_BACKOFF.get_delay(worker.consecutive_failures)))
        worker.consecutive_failures += 1

    def _can_remove_worker(self, app_uid: str) -> bool:
        store = self._context.store
        app = store.get_app(app_uid)
        if app is None:
            return True
        # A child that is being deleted needs a force deletion if its node fails, and node events enqueue
        # only the apps that have a worker. A pod that holds capacity keeps its app in the admission queue.
        return app.status.is_finished and not any(
            child.is_deleting or (isinstance(child, Pod) and child.holds_capacity)
            for child in store.get_children(app)
        )


def _has_released_quota(old_pod: Pod, new_pod: KubeObject | None) -> bool:
    """Return whether the pod was removed, or has changed phase and is terminated."""
    if not isinstance(new_pod, Pod):
        return True
    return new_pod.status.phase != old_pod.status.phase and new_pod.has_terminated
