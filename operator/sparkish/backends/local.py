"""The backend for `local` and `local-cluster` masters, whose executors are child processes of the driver."""

from __future__ import annotations

import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import partial

from msgspec import Struct

from sparkish.backends.agent_process import add_exit_callback, build_loss_reason, start_agent
from sparkish.backends.base import ClusterUpdated, ExecutorBackend
from sparkish.model.demand import Demand
from sparkish.model.resources import ResourceAddresses
from sparkish.settings import runtime
from sparkish.settings.device_discovery import allocate_machine_addresses
from sparkish.settings.launch_context import launch_context
from sparkish.settings.scheduler_keys import TASK_MAX_FAILURES
from sparkish.settings.setting import SettingError
from sparkish.util.backoff import Backoff
from sparkish.util.process import get_usable_cores, get_usable_memory
from sparkish.wire.agent_config import AgentConfig
from sparkish.wire.sockets import Sockets, get_listener_address

_LOCAL_PATTERN = re.compile(r"local(?:\[\s*(?P<cores>\*|[1-9]\d*)\s*(?:,\s*(?P<failures>[1-9]\d*)\s*)?\])?")
_LOCAL_CLUSTER_PATTERN = re.compile(r"local-cluster\[\s*([1-9]\d*)\s*,\s*([1-9]\d*)\s*,\s*([1-9]\d*)\s*\]")
# The whole path of a Unix socket is limited to about 100 bytes.
_MAX_SOCKET_DIRECTORY_BYTES = 80
_MAX_WORKER_PROCESSES = 1024
_STOP_TIMEOUT_SECONDS = 5.0
# For agents that exit before they register.
_RESTART_BACKOFF = Backoff(initial_delay=0.05, max_delay=5.0)


class _LocalMaster(Struct):
    """The resources that a `local` or `local-cluster` master URL selects."""

    executor_count: int
    executor_cores: int
    executor_memory_bytes: int
    is_single_executor: bool


class _AgentProcess(Struct):
    process: subprocess.Popen[bytes]
    host_index: int
    scratch_directory: str
    is_registered: bool = False


class LocalSchedulerBackend(ExecutorBackend):
    """Runs agents as child processes, connected over Unix sockets, and replaces those that exit.

    `local[N]` has one executor with N cores. `local-cluster` simulates one host and one rack per executor.
    Each host has at most one agent, and an executor ID is never reused.
    """

    is_single_machine = True
    supports_executor_resources = True

    def __init__(self, conf: dict[str, str], scratch: str) -> None:
        super().__init__(conf, scratch)
        master = _resolve_master(conf)
        self.executor_cores = master.executor_cores
        self.executor_memory = master.executor_memory_bytes
        self.is_single_executor = master.is_single_executor
        self.total_cores = master.executor_count * master.executor_cores
        if self.total_cores > _MAX_WORKER_PROCESSES:
            raise SettingError(
                f"The master {conf[runtime.MASTER.key]} requests more than {_MAX_WORKER_PROCESSES} processes"
            )
        self._devices = allocate_machine_addresses(conf, master.executor_count)
        self.app_uid, self.attempt = launch_context.app_attempt or (os.urandom(16).hex(), 1)
        self.python_path = [os.path.abspath(entry) for entry in sys.path]
        self._socket_directory = scratch
        if len(os.fsencode(scratch)) > _MAX_SOCKET_DIRECTORY_BYTES:
            self._socket_directory = tempfile.mkdtemp(prefix="sparkish-", dir="/tmp")
        self.sockets = Sockets.open(
            f"{self._socket_directory}/tasks.sock", f"{self._socket_directory}/blobs.sock", None
        )
        self._host_count = self._target_executor_count = master.executor_count
        self._executor_ids = itertools.count(1)
        self._agents: dict[str, _AgentProcess] = {}
        self._consecutive_start_failures = 0
        self._is_stopped = False
        if self.is_single_executor:
            # The agent starts up while the driver imports the scheduler.
            self._start_executor(host_index=0)

    def start(self) -> None:
        for executor_id in self._agents:
            self._watch_executor(executor_id)
        topology = dict(map(self._get_location, range(self._host_count)))
        self.publish_cluster_event(ClusterUpdated(topology, self._host_count))
        self._schedule_scale_up()

    def set_demand(self, demand: Demand) -> None:
        self._target_executor_count = (
            self._host_count if demand.total is None else min(demand.total, self._host_count)
        )
        self._schedule_scale_up()

    def discover_driver_addresses(self) -> ResourceAddresses:
        return self._devices.driver_addresses

    def handle_executor_registered(self, executor_id: str) -> None:
        self._consecutive_start_failures = 0
        if agent := self._agents.get(executor_id):
            agent.is_registered = True

    def handle_executor_removed(self, executor_id: str) -> None:
        # The agent may be hung. It must also not interpret its closed connection as the driver's death.
        if agent := self._agents.get(executor_id):
            agent.process.kill()

    def handle_scheduler_stopped(self) -> None:
        self._is_stopped = True

    def close(self) -> None:
        from sparkish.usage.meter import get_process_meter

        agents = list(self._agents.values())
        # Registered agents have received `StopExecutor`.
        for agent in agents:
            if not agent.is_registered:
                agent.process.terminate()
        for agent in agents:
            kill_timer = threading.Timer(_STOP_TIMEOUT_SECONDS, agent.process.kill)
            kill_timer.daemon = True
            # No thread can start during interpreter shutdown.
            with suppress(RuntimeError):
                kill_timer.start()
            agent.process.wait()
            kill_timer.cancel()
        # The meter must discount the agents' CPU time before the script waits for a child of its own.
        get_process_meter().read_usage()
        self.sockets.close()
        shutil.rmtree(self._socket_directory, ignore_errors=True)

    def _get_location(self, host_index: int) -> tuple[str, str | None]:
        """Return `(host, rack)`."""
        if self.is_single_executor:
            return "localhost", None
        return f"host-{host_index + 1}", f"rack-{host_index + 1}"

    def _schedule_scale_up(self, delay_seconds: float = 0.0) -> None:
        # Imported here so that the constructor starts the first agent before asyncio is loaded.
        import asyncio

        asyncio.get_running_loop().call_later(delay_seconds, self._start_missing_executors)

    def _start_missing_executors(self) -> None:
        """Start executors on free hosts, up to the target count. The scheduler removes surplus ones."""
        if self._is_stopped:
            return
        used_indexes = {agent.host_index for agent in self._agents.values()}
        free_indexes = [index for index in range(self._host_count) if index not in used_indexes]
        missing_count = max(0, self._target_executor_count - len(used_indexes))
        for host_index in free_indexes[:missing_count]:
            self._watch_executor(self._start_executor(host_index))

    def _start_executor(self, host_index: int) -> str:
        """Start an agent process, and return its executor ID."""
        executor_id = str(next(self._executor_ids))
        host, rack = self._get_location(host_index)
        config = AgentConfig(
            executor_id=executor_id,
            host=host,
            rack=rack,
            cores=self.executor_cores,
            driver_address=get_listener_address(self.sockets.tasks),
            listen_address=f"{self._socket_directory}/{executor_id}.sock",
            scratch=f"{self.scratch}/executor-{executor_id}",
            resource_addresses=self._devices.executor_addresses[host_index],
            driver_pid=os.getpid(),
            driver_directories=[self.scratch, self._socket_directory],
            description=f"executor {executor_id}",
        )
        agent = self._agents[executor_id] = _AgentProcess(start_agent(config), host_index, config.scratch)
        # Imported here so that the first agent starts before the meter is loaded.
        from sparkish.usage.meter import local_agent_pids

        local_agent_pids.add(agent.process.pid)
        return executor_id

    def _watch_executor(self, executor_id: str) -> None:
        add_exit_callback(self._agents[executor_id].process, partial(self._handle_agent_exit, executor_id))

    def _handle_agent_exit(self, executor_id: str, exit_code: int) -> None:
        if self._is_stopped:
            return
        agent = self._agents.pop(executor_id)
        shutil.rmtree(agent.scratch_directory, ignore_errors=True)
        self.executor_ended(executor_id, build_loss_reason(executor_id, exit_code))
        if not agent.is_registered:
            self._consecutive_start_failures += 1
        failure_count = self._consecutive_start_failures
        self._schedule_scale_up(_RESTART_BACKOFF.get_delay(failure_count - 1) if failure_count else 0.0)


def _resolve_master(conf: dict[str, str]) -> _LocalMaster:
    """Parse `spark.master`. For a `local` master, also set `spark.task.maxFailures` in `conf`."""
    master_url = conf[runtime.MASTER.key]
    if match := _LOCAL_CLUSTER_PATTERN.fullmatch(master_url):
        executor_count, cores, memory_mib = map(int, match.groups())
        return _LocalMaster(executor_count, cores, memory_mib << 20, is_single_executor=False)
    match = _LOCAL_PATTERN.fullmatch(master_url)
    if match is None:
        raise SettingError(
            f"The master {master_url!r} is not local, local[N], local[*], local[N,maxFailures] "
            "or local-cluster[executors,cores,MiB], with each number 1 or more"
        )
    cores = get_usable_cores() if match["cores"] == "*" else int(match["cores"] or 1)
    memory_bytes = (
        runtime.EXECUTOR_MEMORY.read(conf) or runtime.DRIVER_MEMORY.read(conf) or get_usable_memory() // 2
    )
    if match["failures"]:
        conf[TASK_MAX_FAILURES.key] = match["failures"]
    # As in PySpark: on a laptop, a failing task's side effects should not be repeated four times.
    conf.setdefault(TASK_MAX_FAILURES.key, "1")
    return _LocalMaster(1, cores, memory_bytes, is_single_executor=True)
