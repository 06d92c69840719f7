"""The base class of backends whose cluster manager speaks the protocol of `wire/manager.py`."""

import asyncio
import logging
from contextlib import suppress

from sparkish.backends.base import (
    ApplicationRejected,
    ClusterUpdated,
    DecommissionRequested,
    ExecutorBackend,
    print_executor_output,
)
from sparkish.backends.manager_link import ManagerLink, ManagerNotification
from sparkish.model.demand import Demand
from sparkish.settings import runtime
from sparkish.settings.scheduler import SchedulerSettings
from sparkish.status.store import AppStatusStore
from sparkish.wire import manager
from sparkish.wire.sockets import Sockets

# In bytes, like `ExecutorBackend.executor_memory`.
DEFAULT_EXECUTOR_MEMORY = 1 << 30
# With dynamic allocation, the cores of at most this many executors count towards the default parallelism.
_MAX_EXECUTORS_FOR_PARALLELISM = 100

_log = logging.getLogger("sparkish")


class ManagedBackend(ExecutorBackend):
    """Sends demand and progress to a cluster manager, and turns its notifications into cluster events.

    The constructor blocks until the manager lets the app start. `link` and `sockets` may outlive this
    backend, which serves one context, so a subclass that owns them closes them in `close`.
    """

    def __init__(self, conf: dict[str, str], scratch: str, link: ManagerLink, sockets: Sockets) -> None:
        super().__init__(conf, scratch)
        assert sockets.credentials is not None
        self.link = link
        self.sockets = sockets
        self.app_uid, self.attempt, _ = sockets.credentials.identity
        self.executor_cores = runtime.EXECUTOR_CORES.read(conf)
        self.executor_memory = runtime.EXECUTOR_MEMORY.read(conf) or DEFAULT_EXECUTOR_MEMORY
        start_message = link.wait_for_start()
        self.node_data_hosts = start_message.node_data_hosts
        executor_count = start_message.executor_count
        settings = SchedulerSettings.from_conf(conf, is_local=False)
        if settings.dynamic_allocation_enabled:
            executor_count = max(executor_count, min(settings.max_executors, _MAX_EXECUTORS_FOR_PARALLELISM))
        self.total_cores = executor_count * self.executor_cores
        self._last_capacity_warning = ""
        self._last_demand = Demand()
        self._is_stopped = False

    def start(self) -> None:
        loop = asyncio.get_running_loop()

        def forward_notification(notification: ManagerNotification) -> None:
            with suppress(RuntimeError):  # The loop is closed.
                loop.call_soon_threadsafe(self._handle_notification, notification)

        # The subscription replays this message too, but possibly after the first job has been submitted.
        self._handle_notification(self.link.wait_for_start())
        self.link.set_subscriber(forward_notification)

    def set_demand(self, demand: Demand) -> None:
        self._last_demand = demand
        self.link.set_demand(demand)

    def close(self) -> None:
        pass

    def attach_status_store(self, store: AppStatusStore) -> None:
        self.link.progress.attach_store(store)

    def handle_executor_registered(self, executor_id: str) -> None:
        self.link.add_executor(executor_id)

    def handle_scheduler_stopped(self) -> None:
        self._is_stopped = True
        self.link.set_subscriber(None)
        # The script may run for a long time without a context, so dynamic allocation scales down to the
        # app's minimum, which the manager enforces.
        target_count = None if self._last_demand.total is None else 0
        self.link.set_demand(Demand(target_count, release=self._last_demand.release))

    def _handle_notification(self, notification: ManagerNotification) -> None:
        if self._is_stopped:
            return
        match notification:
            case manager.StartApplication():
                self._update_cluster(notification)
            case manager.DrainNotice(executor_id):
                self.publish_cluster_event(DecommissionRequested(executor_id))
            case manager.ExecutorEnded(executor_id, reason, log_tail):
                if reason.app_fault:
                    _log.warning("Executor %s failed: %s", executor_id, reason.message)
                    print_executor_output(executor_id, log_tail)
                self.executor_ended(executor_id, reason)
            case manager.Rejection(rejection_reason):
                self.publish_cluster_event(ApplicationRejected(rejection_reason))

    def _update_cluster(self, message: manager.StartApplication) -> None:
        self.node_data_hosts = message.node_data_hosts
        # It never shrinks: standalone workers may register after the app, and are briefly missing when
        # their master restarts.
        self.total_cores = max(self.total_cores, message.executor_count * self.executor_cores)
        if message.capacity_warning not in ("", self._last_capacity_warning):
            _log.warning(message.capacity_warning)
        self._last_capacity_warning = message.capacity_warning
        self.publish_cluster_event(
            ClusterUpdated(message.topology, message.executor_count, message.max_executors)
        )
