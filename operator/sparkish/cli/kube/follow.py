"""Follows an app until it finishes, for `sparkish submit` and `sparkish logs --follow`.

The main thread consumes the app's watch and prints progress. One more thread per driver pod copies its log.
"""

import sys
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue

import click

from sparkish.cli.history.lookup import NamespaceHistory
from sparkish.cli.kube.app_status import (
    get_diagnosis,
    get_kill_requester,
    get_reason,
    has_script_started,
    is_condition_true,
)
from sparkish.cli.kube.client import ClusterClient, ClusterError, KubeObject
from sparkish.cli.kube.diagnosis import DiagnosisPrinter
from sparkish.cli.kube.log_stream import DriverLogStream, fetch_archived_log, get_attempt_number
from sparkish.cli.kube.terminal import Terminal
from sparkish.cli.kube.watch import AppUpdate, watch_app
from sparkish.controller.types.kill_request import KILLED_REASON
from sparkish.controller.types.labels import DRIVER

_POLL_INTERVAL_SECONDS = 0.25
_EXIT_CODE_TIMEOUT_SECONDS = 5.0
_SIGINT_EXIT_CODE = 130


class AppDeletedError(click.ClickException):
    """The app was deleted before its outcome was observed."""


def follow_app(cluster: ClusterClient, app: KubeObject, history: NamespaceHistory | None = None) -> int:
    """Print the output and progress of `app` until it finishes, and return the exit code for the command.

    If the app fails, that is the driver's non-zero exit code, or 1 if there is none or it was killed. If it
    completes, that is 0 even if output is missing, since a caller would otherwise run it again. Ctrl-C leaves
    the app running.
    """
    name = app["metadata"]["name"]
    terminal = Terminal()
    advice = (
        f"  Follow it: sparkish logs -f {name}{cluster.flags}\n"
        f"  Stop it:   sparkish kill {name}{cluster.flags}"
    )
    try:
        follower = _AppFollower(cluster, terminal, history or NamespaceHistory(cluster))
        app, is_output_complete = follower.wait_until_finished(app)
    except KeyboardInterrupt:
        terminal.print_message(f"\n{name} is still running.\n{advice}")
        sys.exit(_SIGINT_EXIT_CODE)
    except click.ClickException as error:
        if not isinstance(error, AppDeletedError):
            terminal.print_message(f"{name} may still be running.\n{advice}")
        raise
    finally:
        terminal.show_progress({})
    if not is_condition_true(app, "Finished"):
        terminal.print_message(f"{name} was killed by {get_kill_requester(app)}.")
        return 1
    if not is_condition_true(app, "Complete"):
        terminal.print_message(f"{name} failed. {get_diagnosis(app)}")
        return 1 if get_reason(app) == KILLED_REASON else _wait_for_driver_exit_code(cluster, app) or 1
    warning = "" if is_output_complete else ", but part of its output may be missing"
    terminal.print_message(f"{name} is complete{warning}.")
    return 0


@dataclass
class _FollowedLog:
    """A driver pod's log, and the result of the thread that copies it."""

    stream: DriverLogStream
    completion: Future[None]
    has_script_started: bool = False


class _AppFollower:
    """Prints one app's driver logs, progress and diagnoses. It follows one driver pod's log at a time.

    The main thread writes all fields.
    """

    def __init__(self, cluster: ClusterClient, terminal: Terminal, history: NamespaceHistory) -> None:
        self._cluster = cluster
        self._history = history
        self._terminal = terminal
        self._diagnosis_printer = DiagnosisPrinter(terminal)
        self._log: _FollowedLog | None = None

    def wait_until_finished(self, app: KubeObject) -> tuple[KubeObject, bool]:
        """Return the finished `app`, and whether all of its last log was printed. Raise AppDeletedError."""
        with watch_app(self._cluster, app, self._diagnosis_printer.print_once) as updates:
            return self._follow_updates(app, updates)

    def _follow_updates(self, app: KubeObject, updates: SimpleQueue[AppUpdate]) -> tuple[KubeObject, bool]:
        while True:
            status = app.get("status", {})
            pod_name = status.get("driverPod")
            if pod_name and (self._log is None or self._log.stream.pod_name != pod_name):
                self._switch_log(app)
            if self._log and has_script_started(app):
                self._log.has_script_started = True
            # An operator of release 0.1.0 only suspends an app that `kill_app` was called for.
            is_suspended_for_kill = is_condition_true(app, "Suspended") and get_kill_requester(app)
            if is_condition_true(app, "Finished") or is_suspended_for_kill:
                return app, self._drain_log()
            self._raise_credential_error()
            self._terminal.show_progress(status)
            self._diagnosis_printer.print_stable_diagnosis(app)
            try:
                update = updates.get(timeout=_POLL_INTERVAL_SECONDS)
            except Empty:
                continue
            if isinstance(update, Exception):
                raise update
            if update is None:
                self._drain_log()
                raise AppDeletedError(
                    f"{app['metadata']['name']} was deleted before its outcome was observed."
                )
            app = update

    def _switch_log(self, app: KubeObject) -> None:
        """Drain the log of the previous driver pod, and start to follow that of `status.driverPod`."""
        self._drain_log()
        stream = DriverLogStream(self._cluster, app, self._terminal, self._history)
        # Until its script starts, an app's driver pod can be replaced within the same attempt.
        if self._log and stream.attempt_number != self._log.stream.attempt_number:
            self._terminal.print_message(
                f"Starting attempt {stream.attempt_number} in pod {stream.pod_name}."
            )
        completion: Future[None] = Future()
        self._log = _FollowedLog(stream, completion)

        def copy_log() -> None:
            try:
                stream.follow_log()
                completion.set_result(None)
            except Exception as error:
                completion.set_exception(error)

        # A ThreadPoolExecutor joins its threads at exit, which would block the exit after Ctrl-C.
        threading.Thread(target=copy_log, daemon=True).start()

    def _raise_credential_error(self) -> None:
        """Raise the error of a credential plugin or kubeconfig that has stopped the log thread, if any."""
        if self._log and self._log.completion.done():
            error = self._log.completion.exception()
            if isinstance(error, click.ClickException) and not isinstance(error, ClusterError):
                raise error

    def _drain_log(self) -> bool:
        """Wait until the rest of the current log is printed. Return whether all of it has been."""
        if self._log is None:
            return False
        stream = self._log.stream
        stream.stop_following()
        try:
            self._log.completion.result()
        except click.ClickException as error:
            # A pod that never started (400) or is deleted (404) has no log. The app's status has the cause.
            has_no_log = isinstance(error, ClusterError) and error.code in (400, 404)
            if self._log.has_script_started or not has_no_log:
                self._terminal.print_message(
                    f"Cannot read the rest of the log of pod {stream.pod_name}: {error.message}"
                )
            return False
        return not stream.has_gap


def _wait_for_driver_exit_code(cluster: ClusterClient, app: KubeObject) -> int | None:
    """Return the driver container's exit code, or None if it is unavailable.

    The status has it if the driver's exit ended the attempt, unless the operator is of release 0.1.0.
    Otherwise the kubelet reports it shortly afterwards. Once the pod is deleted, only its archive has it.
    """
    if (recorded_exit_code := app["status"].get("attempt", {}).get("exitCode")) is not None:
        return int(recorded_exit_code)
    pod_name = app["status"].get("driverPod")
    if not pod_name:
        return None
    deadline = time.monotonic() + _EXIT_CODE_TIMEOUT_SECONDS
    while (pod := cluster.find_object("pods", pod_name)) and "deletionTimestamp" not in pod["metadata"]:
        if (exit_code := _get_driver_exit_code(pod)) is not None or time.monotonic() > deadline:
            return exit_code
        time.sleep(_POLL_INTERVAL_SECONDS)
    with suppress(ClusterError):
        if archive := fetch_archived_log(cluster, app, get_attempt_number(app), pod_name):
            return archive.exit_code
    return None


def _get_driver_exit_code(pod: KubeObject) -> int | None:
    for container in pod.get("status", {}).get("containerStatuses", ()):
        if container["name"] == DRIVER and "terminated" in container["state"]:
            return int(container["state"]["terminated"]["exitCode"])
    return None
