"""A session's app on the cluster: waiting until it is ready, reaching its control port, and ending it."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from queue import Empty

import click

from sparkish.cli.kube.app_status import is_condition_true
from sparkish.cli.kube.client import ClusterClient, ClusterError, KubeObject
from sparkish.cli.kube.diagnosis import DiagnosisPrinter
from sparkish.cli.kube.follow import AppDeletedError, follow_app
from sparkish.cli.kube.kill import find_current_app, kill_app
from sparkish.cli.kube.port_forward import connect_to_pod
from sparkish.cli.kube.terminal import Terminal
from sparkish.cli.kube.watch import AppUpdate, watch_app
from sparkish.cli.submission.create import clean_up_staging_directories
from sparkish.cli.submission.termination import Terminated
from sparkish.interactive import protocol
from sparkish.interactive.protocol import Connection, Hello

_PROBE_INTERVAL_SECONDS = 0.2
# Forwarding fails until the kubelet has reported the pod, so only an error that lasts longer is printed.
_FORWARDING_ERROR_DELAY_SECONDS = 10.0


class Session:
    """`wait_until_ready` sets `pod_name` and `python_version`, which are the driver's."""

    def __init__(
        self, cluster: ClusterClient, kind: str, app: KubeObject, token: str, staging_directory: str | None
    ) -> None:
        self.app = app
        self.name: str = app["metadata"]["name"]
        self.token = token
        self.pod_name = self.python_version = ""
        self._cluster = cluster
        self._kind = kind
        self._staging_directory = staging_directory
        self._has_ended = False

    @contextmanager
    def handle_interruptions(self) -> Iterator[None]:
        """End the session at `Terminated`. If the block exits while it still runs, print how to reattach."""
        try:
            yield
        except Terminated:
            self._stop_app()
            raise
        except KeyboardInterrupt:
            click.echo(f"\n{self.name} is still running.", err=True)
            sys.exit(128 + signal.SIGINT)
        finally:
            if self._has_ended:
                clean_up_staging_directories([self._staging_directory], self.app)
            else:
                self._print_reattach_advice()

    def wait_until_ready(self) -> None:
        """Print why the start is slow. If the app finishes instead, print its log and exit."""
        terminal = Terminal()
        printer = DiagnosisPrinter(terminal)
        first_probe_time = None
        try:
            with watch_app(self._cluster, self.app, printer.print_once) as updates:
                while not is_condition_true(self.app, "Finished"):
                    status = self.app.get("status", {})
                    terminal.show_progress(status)
                    printer.print_stable_diagnosis(self.app)
                    if "driverAddress" in status.get("attempt", {}) and "driverPod" in status:
                        self.pod_name = status["driverPod"]
                        first_probe_time = first_probe_time or time.monotonic()
                        try:
                            if self._send_request(Hello(self.token, "status")):
                                return
                        except ClusterError as error:
                            if error.code == 403:
                                raise
                            if time.monotonic() - first_probe_time > _FORWARDING_ERROR_DELAY_SECONDS:
                                printer.print_once(f"{error}. Retrying.")
                    with suppress(Empty):
                        self._apply_update(updates.get(timeout=_PROBE_INTERVAL_SECONDS))
                        while True:
                            self._apply_update(updates.get_nowait())
        finally:
            terminal.show_progress({})
        sys.exit(self.follow_until_finished() or 1)

    def follow_until_finished(self) -> int:
        """Copy the driver's log to standard error until the app finishes. Return the exit code."""
        try:
            with redirect_stdout(sys.stderr):
                exit_code = follow_app(self._cluster, self.app)
        except AppDeletedError:
            self.mark_ended()
            raise
        self.mark_ended()
        return exit_code

    def mark_ended(self) -> None:
        self._has_ended = True

    def has_stopped(self) -> bool:
        """Return whether the app is finished or deleted, which is False during an API outage.

        Raise ClickException if it was suspended, even if it has been resumed in another pod.
        """
        try:
            app = find_current_app(self._cluster, self.app)
        except ClusterError as error:
            if error.is_transient:
                return False
            raise
        if app is None or is_condition_true(app, "Finished"):
            return True
        if is_condition_true(app, "Suspended") or app["status"].get("driverPod") != self.pod_name:
            raise click.ClickException(f"The session {self.name} was suspended, so its variables are lost.")
        return False

    def fetch_pod_name(self) -> str:
        """Return the current driver pod's name, which changes when the app is resumed. Raise ClusterError."""
        app = find_current_app(self._cluster, self.app) or {}
        return app.get("status", {}).get("driverPod") or self.pod_name

    def open_connection(self, hello: Hello) -> Connection | None:
        """Return a connection to the control port, or None if nothing listens there. Raise ClusterError."""
        connection = Connection(connect_to_pod(self._cluster, self.pod_name, protocol.CONTROL_PORT))
        connection.send_message(hello)
        match connection.receive_message():
            case protocol.Welcome(python_version):
                self.python_version = python_version
                return connection
            case protocol.Rejection(reason):
                raise click.ClickException(f"The session {self.name} refused the connection: {reason}.")
        return None

    def _send_request(self, hello: Hello) -> bool:
        """Return whether the control port has accepted `hello`."""
        if connection := self.open_connection(hello):
            connection.close()
        return connection is not None

    def _apply_update(self, update: AppUpdate) -> None:
        if isinstance(update, Exception):
            raise update
        if update is None:
            self.mark_ended()
            raise click.ClickException(f"{self.name} was deleted before it was ready.")
        self.app = update

    def _stop_app(self) -> None:
        """End the app as Complete if the session is ready, and otherwise kill it."""
        with suppress(ClusterError):
            self._has_ended = bool(self.python_version) and self._send_request(Hello(self.token, "stop"))
        if not self._has_ended:
            kill_app(self._cluster, self.app)
            self.mark_ended()

    def _print_reattach_advice(self) -> None:
        location = " --cluster" if self._kind == "shell" else ""
        command = f"sparkish {self._kind}{location} --name {self.name}{self._cluster.flags}"
        # The terminal may have been closed.
        with suppress(OSError):
            click.echo(f"  Reattach:  {command}", err=True)
            if self._staging_directory:
                click.echo(f"Delete the files in {self._staging_directory} once it has ended.", err=True)
