"""Builds, starts and stops the runtime of one `SparkContext`, and is the API's only interface to it."""

from __future__ import annotations

import logging
import os
import random
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from sparkish.backends.base import (
    ApplicationRejected,
    ClusterEvent,
    ClusterUpdated,
    DecommissionRequested,
    ExecutorBackend,
    ExecutorLost,
)
from sparkish.backends.factory import create_backend
from sparkish.driver.blobs import BlobStore
from sparkish.driver.files import FileDistributor
from sparkish.driver.job_submitter import JobSubmitter
from sparkish.model.events import (
    ApplicationEnded,
    ApplicationStarted,
    Event,
    Listener,
    ResourcesAllocated,
    SchedulerWarning,
)
from sparkish.model.resources import build_resource_key, read_resource_requests
from sparkish.model.slots import count_slots
from sparkish.model.stacks import AppStacks
from sparkish.settings import runtime
from sparkish.settings.registry import check_conf
from sparkish.settings.scheduler import SchedulerSettings
from sparkish.settings.setting import SettingError
from sparkish.settings.ui import is_recording_enabled, is_web_view_enabled
from sparkish.settings.worker_resources import WorkerResources, compute_worker_resources
from sparkish.status.program_outcome import build_end_event
from sparkish.status.store import AppStatusStore
from sparkish.wire.executor_protocol import NodeFile, PreloadSqlEngine, RegistrationReply
from sparkish.wire.sockets import get_listener_address

_log = logging.getLogger("sparkish")


class ExecutorInfo(NamedTuple):
    executor_id: str
    host: str
    rack: str | None
    cores: int


class Views(Protocol):
    """The interface of `ui.views.AppViews`, which this layer may not import."""

    listeners: list[Listener]
    web_url: str | None

    def wait_for_output(self) -> None: ...

    def close(self) -> None: ...


# Called with the context's final conf, its status store and `Driver.collect_stacks`.
ViewsFactory = Callable[[Mapping[str, str], AppStatusStore, Callable[[], AppStacks]], Views]


class _WarningLogger:
    """A listener that logs each `SchedulerWarning`."""

    def on_events(self, events: Sequence[Event]) -> None:
        for event in events:
            if type(event) is SchedulerWarning:
                _log.warning(event.message)


class Driver:
    """Owns a context's scratch directory, executor backend and scheduler thread. See the package's docstring.

    The constructor either returns a running driver, or releases the acquired resources and raises. Public
    methods are for the user's threads, and change the scheduler only through `post_event`.
    """

    def __init__(self, conf: Mapping[str, str], open_views: ViewsFactory) -> None:
        self.conf = dict(conf)
        check_conf(self.conf)
        self._owner_pid = os.getpid()
        self.is_sql_engine_preloaded = False
        # Written on the scheduler's thread.
        self._is_scheduler_stopped = False
        with ExitStack() as cleanup:
            self.scratch_dir = _create_scratch_directory(self.conf)
            cleanup.callback(shutil.rmtree, self.scratch_dir, ignore_errors=True)
            backend = self._executor_backend = create_backend(self.conf, self.scratch_dir)
            cleanup.callback(backend.close)
            self.app_uid, self.attempt = backend.app_uid, backend.attempt
            self.node_data_path = backend.node_data_path
            _check_resource_support(backend)
            self.resource_addresses = backend.discover_driver_addresses()

            # Imported only now, so that a local executor starts up while asyncio and the scheduler load.
            from sparkish.driver.agent_registry import AgentRegistry
            from sparkish.driver.event_loop import ListenerBus, SchedulerEventLoop
            from sparkish.driver.rpc_endpoint import DriverEndpoint
            from sparkish.driver.scheduler_backend import RpcSchedulerBackend
            from sparkish.driver.usage_reporter import UsageReporter
            from sparkish.scheduler.scheduler import Scheduler
            from sparkish.util.loop_thread import LoopThread

            self._thread = LoopThread("sparkish-scheduler")
            cleanup.callback(self._thread.stop)
            self._blobs = BlobStore(f"{self.scratch_dir}/blobs")
            settings = SchedulerSettings.from_conf(self.conf, is_local=backend.is_single_executor)
            self._settings = settings
            worker_resources = compute_worker_resources(
                self.conf,
                backend.executor_cores,
                backend.executor_memory,
                is_local=backend.is_single_executor,
            )
            self.app_id = self.conf[runtime.APP_ID.key] = _generate_app_id()

            self.status_store = AppStatusStore(self.conf, retain_history=is_web_view_enabled(self.conf))
            backend.attach_status_store(self.status_store)
            self._registry = AgentRegistry()
            self.views = open_views(self.conf, self.status_store, self.collect_stacks)
            cleanup.callback(self.views.close)
            self._listener_bus = ListenerBus([_WarningLogger(), self.status_store, *self.views.listeners])

            clock = time.monotonic
            self._scheduler_backend = RpcSchedulerBackend(backend, self._registry, self._blobs)
            self._scheduler = Scheduler(
                settings, self._scheduler_backend, clock, random.Random(), self._listener_bus.add_event
            )
            self._event_loop = SchedulerEventLoop(
                self._thread, clock, self._scheduler, self._scheduler_backend, self._listener_bus
            )
            # Whether anything reads the events of queries.
            self.is_recording = is_recording_enabled(self.conf)
            # A cluster manager also reads the processes' CPU time and memory.
            is_usage_sampled = self.is_recording or not backend.is_single_machine
            self._usage_reporter = UsageReporter(self._listener_bus, self._event_loop)
            cleanup.callback(self._usage_reporter.close)
            self._endpoint = DriverEndpoint(
                backend,
                self._registry,
                self._scheduler_backend,
                self._scheduler,
                self._event_loop,
                self._usage_reporter.post_usage,
                partial(
                    _build_registration_reply,
                    backend,
                    settings,
                    worker_resources,
                    self._blobs.directory,
                    is_usage_sampled,
                ),
            )
            self.post_listener_event = self._event_loop.post_listener_event
            self.job_submitter = JobSubmitter(self._scheduler, self._event_loop, self._listener_bus)
            self.files = FileDistributor(
                f"{self.scratch_dir}/files",
                self._blobs,
                backend.python_path or (),
                partial(self._event_loop.post_event, self._registry.add_setup_message),
            )
            backend.add_cluster_event_handler(
                partial(self._event_loop.post_event, self._handle_cluster_event)
            )

            self._thread.run_coroutine(self._start_scheduler(worker_resources.slot_count))
            cleanup.callback(lambda: self._thread.run_coroutine(self._stop_scheduler(build_end_event())))
            if is_usage_sampled:
                self._usage_reporter.start(self.scratch_dir)
            self._cleanup = cleanup.pop_all()

    # For the user's threads

    @property
    def default_parallelism(self) -> int:
        backend = self._executor_backend
        min_parallelism = 1 if backend.is_single_executor else 2
        return runtime.DEFAULT_PARALLELISM.read(self.conf) or max(backend.total_cores, min_parallelism)

    @property
    def is_single_executor(self) -> bool:
        return self._executor_backend.is_single_executor

    @property
    def is_single_machine(self) -> bool:
        return self._executor_backend.is_single_machine

    @property
    def slot_count(self) -> int:
        """The task slots that the app has or has requested, and at least 1."""
        backend, settings = self._executor_backend, self._settings
        executor_count = backend.total_cores // backend.executor_cores
        resource_slots = settings.resource_slots and settings.resource_slots * executor_count
        requested_count = count_slots(backend.total_cores, settings.task_cpus, resource_slots)
        return max(1, requested_count, self._scheduler.total_slots)

    def stop(self) -> None:
        """Fail the running jobs, and release everything in reverse order of creation. Idempotent."""
        self._cleanup.pop_all().close()

    def preload_sql_engine(self) -> None:
        """Make the workers of all current and future executors import the SQL engine."""
        self.is_sql_engine_preloaded = True
        self._event_loop.post_event(self._registry.add_setup_message, PreloadSqlEngine())

    def drain_accumulator_updates(self) -> list[bytes]:
        """Remove and return the pickled updates of finished tasks. Call this from one thread at a time."""
        return self._scheduler_backend.drain_accumulator_updates()

    def create_blob(self) -> tuple[str, str]:
        """Return `(name, path)` of a new blob. The caller writes its content to `path`."""
        return self._blobs.create_blob()

    def delete_blob(self, name: str, include_driver: bool = True) -> None:
        """Delete the executors' copies of a blob. Without `include_driver`, they can fetch it again."""
        # A process that the script has forked must not delete its parent's files.
        if include_driver and os.getpid() == self._owner_pid:
            self._blobs.delete_blob(name)
        self._event_loop.post_event(self._scheduler_backend.delete_blob_copies, name)

    def release_shuffle(self, shuffle_id: int) -> None:
        """Delete a shuffle permanently, once the jobs submitted so far no longer use it."""
        self._event_loop.post_event(self._scheduler.release_storage, ("shuffle", shuffle_id))

    def clean_shuffle(self, shuffle_id: int) -> None:
        """Delete a shuffle's files once no stage uses them. A later job may recompute them."""
        self._event_loop.post_event(self._scheduler.clean_shuffle, shuffle_id)

    def pin_cache(self, cache_id: int) -> None:
        """Exempt a cache's blocks from eviction."""
        self._event_loop.post_event(self._scheduler.pin_cache, cache_id)

    def release_cache(self, cache_id: int) -> None:
        """Delete a cache permanently, once the jobs submitted so far no longer use it."""
        self._event_loop.post_event(self._scheduler.release_storage, ("cache", cache_id))

    def wait_for_progress_output(self) -> None:
        """Block until the console shows the final progress of a job that has just ended."""
        self.views.wait_for_output()

    def list_node_files(self, path: str | None = None) -> list[NodeFile]:
        """Return the node data files of all nodes, or only those at or below `path`."""
        if self.node_data_path is None:
            return []
        from sparkish.driver.node_files import list_node_files

        hosts, timeout = self._executor_backend.node_data_hosts, runtime.NODE_DATA_TIMEOUT.read(self.conf)
        return self._thread.run_coroutine(
            list_node_files(self._registry, hosts, path or self.node_data_path, timeout)
        )

    def list_executors(self) -> list[ExecutorInfo]:
        """Return the executors that are connected."""
        # The copy is atomic, while the scheduler's thread may change the dict during a Python loop.
        agents = list(self._registry.executors.values())
        return [
            ExecutorInfo(agent.executor_id, agent.location.host, agent.location.rack, agent.cores)
            for agent in agents
        ]

    def collect_stacks(self) -> AppStacks:
        """Return the stacks of the driver's other threads, and of the longest-running tasks."""
        from sparkish.driver.stack_collector import collect_stacks

        return collect_stacks(self.app_uid, self.status_store, self._registry, self._thread.loop)

    def find_cache_host(self, cache_id: int, partition: int) -> str | None:
        """Return the host of the executor that has this cached partition, or None if none has."""

        async def locate_block() -> str | None:
            executor_id = self._scheduler.locate_cached_block(cache_id, partition)
            return executor_id and self._scheduler.get_executor_host(executor_id)

        return self._thread.run_coroutine(locate_block())

    def is_cache_checkpointed(self, cache_id: int) -> bool:
        """Return whether a local checkpoint is complete. The result is final once its job has ended."""
        return self._scheduler.is_cache_checkpointed(cache_id)

    # On the scheduler's thread

    async def _start_scheduler(self, slots_per_executor: int) -> None:
        self._thread.loop.set_exception_handler(lambda _, context: self._handle_loop_error(context))
        app_name, master_url = runtime.APP_NAME.read(self.conf), runtime.MASTER.read(self.conf)
        self._listener_bus.add_event(
            ApplicationStarted(time.monotonic(), self.app_id, app_name, master_url, time.time())
        )
        if allocation := self._executor_backend.allocation:
            memory_fraction = runtime.MEMORY_FRACTION.read(self.conf)
            is_later_context = self.status_store.get_usage().allocation is not None
            self._listener_bus.add_event(
                ResourcesAllocated(
                    time.monotonic(), allocation, slots_per_executor, memory_fraction, is_later_context
                )
            )
        self._scheduler.start()
        await self._endpoint.start_servers(self._blobs.directory)
        self._event_loop.schedule_flush()

    async def _stop_scheduler(self, end_event: ApplicationEnded) -> None:
        self._is_scheduler_stopped = True
        try:
            self._scheduler.stop()
            self._event_loop.flush_events()
        finally:
            self.job_submitter.fail_all_jobs("The context has been stopped")
            self._executor_backend.handle_scheduler_stopped()
            # The executors report their final usage before they disconnect.
            await self._endpoint.close()
            self._usage_reporter.post_final_usage()
            self._listener_bus.add_event(replace(end_event, time=time.monotonic()))
            self._listener_bus.deliver_events()

    def _handle_cluster_event(self, event: ClusterEvent) -> None:
        if self._is_scheduler_stopped:
            return
        match event:
            case ClusterUpdated(topology, executor_count, max_executors):
                self._scheduler.set_topology(topology)
                self._scheduler.set_executor_count(executor_count)
                if max_executors is not None:
                    self._scheduler.set_executor_bounds(executor_count, max_executors)
            case DecommissionRequested(executor_id):
                self._scheduler.decommission_executor(executor_id)
            case ExecutorLost(executor_id, loss_reason):
                self._registry.stop_executor(executor_id, loss_reason.message)
                self._scheduler.handle_executor_lost(executor_id, loss_reason)
            case ApplicationRejected(reason):
                self.job_submitter.fail_all_jobs(f"The cluster manager has ended this app: {reason}")

    def _handle_loop_error(self, context: dict[str, Any]) -> None:
        """Fail all jobs after an exception in an event loop callback. Only log a connection's error."""
        from sparkish.wire.transport.channel import get_callback_error

        if (error := get_callback_error(context)) is None:
            _log.debug(context["message"], exc_info=context.get("exception"))
            return
        # The scheduler's state may be inconsistent, and a job that hangs would hide the cause.
        _log.error("The scheduler failed", exc_info=error)
        self.job_submitter.fail_all_jobs(f"The scheduler failed: {type(error).__name__}: {error}")


def _check_resource_support(backend: ExecutorBackend) -> None:
    """Reject executor resources if `backend` would let the executors of one host share their devices."""
    for name, request in read_resource_requests(backend.conf, "executor").items():
        if request.amount and not backend.supports_executor_resources:
            raise SettingError(
                f"{build_resource_key('executor', name)} is not supported with the master "
                f"{runtime.MASTER.read(backend.conf)}, which allocates no devices to executors. "
                "Use Kubernetes or a local master."
            )


def _create_scratch_directory(conf: Mapping[str, str]) -> str:
    parent_directory = runtime.choose_local_directory(conf)
    return os.path.abspath(tempfile.mkdtemp(prefix="sparkish-", dir=parent_directory))


def _generate_app_id() -> str:
    return f"app-{time.strftime('%Y%m%d%H%M%S', time.gmtime())}-{os.urandom(3).hex()}"


def _build_registration_reply(
    backend: ExecutorBackend,
    settings: SchedulerSettings,
    worker_resources: WorkerResources,
    blob_directory: str,
    is_usage_sampled: bool,
) -> RegistrationReply:
    """Return the reply to an agent's registration. `backend` must have started, so that it has `sockets`."""
    conf = backend.conf
    return RegistrationReply(
        conf=conf,
        task_cpus=settings.task_cpus,
        memory_budget=worker_resources.memory_budget_bytes,
        worker_memory_limit=worker_resources.memory_limit_bytes,
        reuse_workers=runtime.REUSE_WORKERS.read(conf),
        max_result_size=settings.max_result_bytes,
        heartbeat_interval=min(runtime.HEARTBEAT_INTERVAL.read(conf), settings.heartbeat_timeout_seconds / 3),
        fetch_timeout=runtime.FETCH_TIMEOUT.read(conf),
        disk_limit=runtime.EXECUTOR_DISK_LIMIT.read(conf),
        blob_address=get_listener_address(backend.sockets.blobs),
        blob_directory=blob_directory if backend.is_single_executor else None,
        python_path=backend.python_path,
        is_usage_sampled=is_usage_sampled,
    )
