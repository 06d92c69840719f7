"""The entry point of a driver pod: `python -m sparkish.pod.driver`.

The container's first process forks a child that runs the user's script, and reports the outcome to the
operator. Only a parent process can observe that the script has exited completely, with its threads, exit
hooks and open files.
"""

import signal

if __name__ == "__main__":
    # The kernel drops a signal to a container's first process if it has no handler. A blocked signal stays
    # pending instead, during the imports and until each process is ready for it.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})

import atexit
import os
import sys
from contextlib import suppress
from functools import partial
from socket import socket

import msgspec

from sparkish.launch.stderr_marker import MARK_STDERR_VARIABLE, install_stderr_marker
from sparkish.pod.bootstrap import configure_scratch_directories, read_pod_config, write_termination_message
from sparkish.pod.config import CORES_VARIABLE, POD_IP_VARIABLE, POD_NAME_VARIABLE, SCRATCH_DIR, PodConfig
from sparkish.pod.operator_client import load_credentials, send_operator_request
from sparkish.pod.preparation import PreparationReporter
from sparkish.pod.program import prepare_program, run_program
from sparkish.pod.script_process import ScriptState, create_process_group, supervise_script
from sparkish.pod.stack_server import open_stack_listener, start_script_reporter, start_stack_server
from sparkish.usage.cgroup import find_memory_cgroup
from sparkish.usage.meter import get_process_meter
from sparkish.usage.scratch import ScratchScanner
from sparkish.wire import manager, sockets

_CHILD_REPORT_PATH = f"{SCRATCH_DIR}/report.json"
# Short, because an operator that is down reads the outcome from the pod's status later.
_REPORT_TIMEOUT_SECONDS = 3.0


class _ChildReport(msgspec.Struct):
    """The messages for the operator. The child saves them to a file, and the parent sends them."""

    hello: manager.DriverHello
    progress: manager.Progress | None = None
    outcome: manager.Outcome | None = None

    def write_file(self) -> None:
        # Atomic, so that the previous report survives a full disk: without one, the parent reports nothing.
        with open(f"{_CHILD_REPORT_PATH}.tmp", "wb") as file:
            file.write(msgspec.json.encode(self))
        os.replace(file.name, _CHILD_REPORT_PATH)


def main() -> int:
    """Return the exit code of the calling process. Both the parent and the forked child return from here."""
    config = read_pod_config()
    configure_scratch_directories()
    # It overrides spark.local.dir, which a context would otherwise try to create.
    os.environ.setdefault("SPARK_LOCAL_DIRS", os.environ["TMPDIR"])
    # Numeric libraries would start a thread per CPU of the node. Operator 0.1.0 does not pass the cores.
    os.environ.setdefault("OMP_NUM_THREADS", os.environ.get(CORES_VARIABLE, "1"))
    # The parent keeps these open. Executors' connections then wait in the backlog between two contexts, and
    # after the child's exit until the operator has recorded the outcome.
    listen_address = sockets.join_address(os.environ[POD_IP_VARIABLE], 0)
    task_listener = sockets.open_listener(listen_address)
    blob_listener = sockets.open_listener(listen_address)
    stack_listener = open_stack_listener(config)
    stack_port = stack_listener.getsockname()[1] if stack_listener else 0
    state = ScriptState()
    uploader = None
    if config.history:
        from sparkish.pod.history_uploader import HistoryUploader

        uploader = HistoryUploader(config, config.history)
    child_pid = os.fork()
    if child_pid == 0:
        if uploader:
            uploader.configure_child()
        if stack_listener:
            stack_listener.close()
        create_process_group()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        return _run_program(config, state, task_listener, blob_listener, stack_port)
    if uploader:
        uploader.start_upload(lambda: state.is_started)
    if stack_listener:
        start_stack_server(stack_listener, child_pid, os.environ[POD_NAME_VARIABLE])
    exit_code = supervise_script(config, child_pid, state)
    # Only the kubelet knows the cause of a signal: the memory limit, eviction or deletion.
    report = _read_child_report(exit_code) if exit_code >= 0 else None
    outcome = report.outcome if report else None
    if report:
        _report_outcome(config, report)
    container_exit_code = exit_code if exit_code >= 0 else 128 - exit_code
    if uploader:
        # After the report, during which a subprocess such as `tee` can still write the script's last lines.
        uploader.end_record(exit_code, outcome.message if outcome else "")
        _record_history_error(uploader.wait_for_upload(), outcome)
        # The interpreter's shutdown would wait for a storage client whose request may be hung.
        os._exit(container_exit_code)
    return container_exit_code


def _run_program(
    config: PodConfig, state: ScriptState, task_listener: socket, blob_listener: socket, stack_port: int
) -> int:
    """In the child: prepare the program, wait for admission, and run the script. Return its exit code."""
    if os.environ.get(MARK_STDERR_VARIABLE):
        install_stderr_marker()
    driver_address = sockets.get_listener_address(task_listener)
    report = _ChildReport(
        manager.DriverHello(manager.PROTOCOL_VERSION, driver_address, pod_name=os.environ[POD_NAME_VARIABLE])
    )
    report.hello.keeps_history = config.history is not None
    report.hello.stack_port = stack_port
    # It covers the preparation, and the script before and after its contexts.
    meter = get_process_meter(memory_cgroup=find_memory_cgroup(), root_pid=os.getppid())
    meter.scratch_scanner = ScratchScanner(SCRATCH_DIR)
    meter.start_sampling()
    reporter = PreparationReporter(config, "driver")
    program = prepare_program(config, reporter.start_step)
    reporter.end_step()
    if isinstance(program, manager.Outcome):
        print(program.message, file=sys.stderr)
        report.outcome = program
        report.write_file()
        return program.exit_code
    report.hello.pinned_packages = program.pinned_packages

    # Imported after the pip packages are on `sys.path`, and only in the child.
    from sparkish.backends.kubernetes import KubernetesSchedulerBackend
    from sparkish.pod.operator_connection import OperatorConnection
    from sparkish.settings.launch_context import launch_context
    from sparkish.ui.exit_hooks import get_exit_hooks
    from sparkish.wire.sockets import Sockets

    get_exit_hooks(os.getpid()).watch_supervisor_pipe(state.sigterm_pipe_fds)
    credentials = load_credentials(config, "driver")
    connection = OperatorConnection([config.manager_address], credentials, report.hello, state)
    launch_context.backend_factory = partial(
        KubernetesSchedulerBackend,
        link=connection,
        sockets=Sockets(task_listener, blob_listener, credentials),
        spec_conf=config.resources,
        resource_conf=config.resource_conf,
        node_data_path=config.node_data_path,
        allocation=config.allocation,
    )
    start_script_reporter()
    connection.wait_for_admission()
    state.mark_started()

    def write_final_report(script_pid: int) -> None:
        # A process that the script has forked inherits this exit hook.
        if os.getpid() == script_pid:
            meter.read_usage()
            report.progress = connection.progress.build_progress()
            try:
                report.write_file()
            finally:
                # An event loop thread that still runs during interpreter shutdown can crash the process.
                connection.close()

    report.write_file()
    # Registered first, so that it runs after the script's own hooks.
    atexit.register(write_final_report, os.getpid())
    conf = {"spark.app.name": config.app_name, **config.resources, **config.conf}
    report.outcome = run_program(program, config, conf)
    return report.outcome.exit_code


def _read_child_report(exit_code: int) -> _ChildReport | None:
    """In the parent: return the child's report with an outcome for `exit_code`, or None if it left none."""
    # A failure here, such as a full disk, must not change the exit code, which also conveys the outcome.
    try:
        with open(_CHILD_REPORT_PATH, "rb") as file:
            report = msgspec.json.decode(file.read(), type=_ChildReport)
    except (OSError, msgspec.DecodeError):
        return None
    # The exit code takes precedence: the script, a thread or an exit hook may have called `os._exit`.
    if report.outcome is None or report.outcome.exit_code != exit_code:
        failure = manager.Outcome(exit_code, "exit-code", f"The script exited with code {exit_code}")
        report.outcome = failure if exit_code else manager.Outcome(0, "finished")
    report.outcome.usage = report.progress.usage if report.progress else None
    return report


def _report_outcome(config: PodConfig, report: _ChildReport) -> None:
    """In the parent: write the child's outcome to the termination log, and send it to the operator."""
    assert report.outcome
    with suppress(OSError, msgspec.DecodeError):
        outcome = write_termination_message(report.outcome)
        messages = [message for message in (report.hello, report.progress, outcome) if message]
        response_types = (manager.OutcomeRecorded, manager.Rejection)
        send_operator_request(config, "driver", messages, response_types, _REPORT_TIMEOUT_SECONDS)


def _record_history_error(error: str, outcome: manager.Outcome | None) -> None:
    """In the parent: add the `error` of the final upload, if any, to the log and the termination message."""
    if error:
        if os.environ.get(MARK_STDERR_VARIABLE):
            install_stderr_marker()
        with suppress(OSError):
            print(f"The history of this attempt is missing or incomplete: {error}", file=sys.stderr)
            if outcome:
                write_termination_message(msgspec.structs.replace(outcome, history_error=error))


if __name__ == "__main__":
    sys.exit(main())
