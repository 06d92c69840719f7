"""An executor pod: asks the operator for its driver's address, then serves each context of that driver."""

import gc
import itertools
import os
import signal
import sys
import time
from typing import NoReturn

from sparkish.pod import config as pod_config
from sparkish.pod.bootstrap import configure_scratch_directories, read_pod_config, write_termination_message
from sparkish.pod.operator_client import send_operator_request
from sparkish.usage.cgroup import find_memory_cgroup
from sparkish.util.backoff import Backoff
from sparkish.wire import manager
from sparkish.wire.agent_config import AgentConfig
from sparkish.wire.sockets import connect_socket, join_address
from sparkish_agent.errors import DriverUnreachableError
from sparkish_agent.executor import run_executor

# A network plugin may reject a new pod's connections until it has applied the policy that allows them.
_PROBE_RETRY_SECONDS = 2.0
_PROBE_BACKOFF = Backoff(initial_delay=0.05, max_delay=0.5)


def run_executor_pod() -> None:
    """Run the pod's executor. Return when its driver has stopped, or if the operator rejects it."""
    # A container's first process ignores a signal that has no handler. `sparkish.pod.executor` blocked this
    # one, so a SIGTERM that arrived during the imports is delivered here.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    gc.freeze()
    gc.enable()
    config = read_pod_config()
    configure_scratch_directories()
    executor_id = os.environ[pod_config.EXECUTOR_ID_VARIABLE]
    # A pod without cores only serves node data.
    core_count = int(os.environ[pod_config.CORES_VARIABLE])
    node_name = os.environ[pod_config.NODE_NAME_VARIABLE]
    hello = manager.ExecutorHello(manager.PROTOCOL_VERSION, executor_id, node_name)
    if config.node_data_path and not core_count:
        from sparkish_agent.blocks.node_listing import measure_node_data

        hello.node_data_bytes = measure_node_data(config.node_data_path)
    reply = send_operator_request(
        config, "executor", [hello], (manager.ExecutorAssignment, manager.Rejection)
    )
    if isinstance(reply, manager.Rejection):
        print(f"The operator rejected this executor: {reply.reason}", file=sys.stderr)
        return
    assert isinstance(reply, manager.ExecutorAssignment)
    _probe_driver_or_exit(reply.driver_address)
    if config.pip and core_count:
        _install_or_exit(config, executor_id, reply.pinned_packages)
    agent_config = _build_agent_config(config, reply, executor_id, core_count)
    has_registered = False
    try:
        while run_executor(agent_config):
            has_registered = True
    except DriverUnreachableError as error:
        if not has_registered:
            _exit_as_unreachable(reply.driver_address, error)
        print(f"Stopping: the driver has exited ({error})", file=sys.stderr)


def _probe_driver_or_exit(driver_address: str) -> None:
    """Exit unless a TCP connection to the driver succeeds, which needs no `SparkContext` there.

    The agent's own connection has no timeout, so it would take minutes to detect dropped packets.
    """
    deadline = time.monotonic() + _PROBE_RETRY_SECONDS
    for retry_index in itertools.count():
        try:
            connect_socket(driver_address).close()
            return
        except OSError as error:
            if time.monotonic() > deadline:
                _exit_as_unreachable(driver_address, error)
        time.sleep(_PROBE_BACKOFF.get_delay(retry_index))


def _exit_as_unreachable(driver_address: str, error: Exception) -> NoReturn:
    message = (
        f"An executor cannot connect to the driver at {driver_address}: {error}. If the driver is running, "
        "a NetworkPolicy or a service mesh with strict mTLS probably blocks the connection. Allow all TCP "
        "ports between the app's pods, and exclude them from the mesh."
    )
    write_termination_message(manager.Outcome(1, "driver-unreachable", message))
    sys.exit(message)


def _build_agent_config(
    config: pod_config.PodConfig, assignment: manager.ExecutorAssignment, executor_id: str, core_count: int
) -> AgentConfig:
    # The operator sends MiB in Spark's notation. In the spec, "m" would mean thousandths of a byte.
    memory_limit = config.resources["spark.executor.memory"].removesuffix("m") + "Mi"
    return AgentConfig(
        executor_id=executor_id,
        host=assignment.host,
        rack=assignment.rack,
        cores=core_count,
        driver_address=assignment.driver_address,
        listen_address=join_address(os.environ[pod_config.POD_IP_VARIABLE], 0),
        scratch=f"{pod_config.SCRATCH_DIR}/executor",
        disk_limit=int(os.environ.get(pod_config.DISK_LIMIT_VARIABLE, 0)) or None,
        disk_root=pod_config.SCRATCH_DIR,
        credentials=(pod_config.SECRET_DIR, config.app_uid, config.attempt),
        node_data_path=config.node_data_path,
        resource_addresses=_discover_or_exit(config.resource_conf) if core_count else {},
        description=f"executor pod {os.environ[pod_config.POD_NAME_VARIABLE]}",
        memory_cgroup=find_memory_cgroup(),
        memory_advice=f"its limit is {memory_limit}; raise spec.executor.memory, or use more partitions",
    )


def _discover_or_exit(resource_conf: dict[str, str]) -> dict[str, list[str]]:
    """Return the executor's devices. If a discovery script fails, exit with a termination message."""
    if not resource_conf:
        return {}
    from sparkish.model.resources import ResourceError
    from sparkish.settings.device_discovery import discover_pod_addresses

    try:
        return discover_pod_addresses(resource_conf, "executor")
    except ResourceError as error:
        sys.exit(write_termination_message(manager.Outcome(1, "dependencies", str(error))).exit_code)


def _install_or_exit(config: pod_config.PodConfig, executor_id: str, pinned_packages: list[str]) -> None:
    """Install `config.pip` at the driver's versions. If pip fails, exit with a termination message."""
    from sparkish.launch.pip import PipError, install_packages
    from sparkish.pod.preparation import PreparationReporter
    from sparkish.usage.meter import get_process_meter

    reporter = PreparationReporter(config, "executor")
    reporter.start_step("pip")
    # The memory limit must also cover pip.
    stop_sampling = get_process_meter(executor_id, find_memory_cgroup()).start_sampling()
    try:
        install_packages(config.pip, pod_config.SCRATCH_DIR, pinned_packages)
    except PipError as error:
        sys.exit(write_termination_message(manager.Outcome(1, "dependencies", str(error))).exit_code)
    finally:
        stop_sampling()
        reporter.end_step()
