"""`sparkish ui`: forwards a loopback port to the web view of a running app's driver."""

import itertools
import shlex
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from typing import Any

import click

from sparkish.cli.kube.app_status import is_condition_true
from sparkish.cli.kube.client import ClusterClient, ClusterError, add_cluster_options, get_spark_conf
from sparkish.cli.kube.port_forward import PortForwardServer
from sparkish.cli.options import report_input_errors
from sparkish.settings.ui import EVENT_LOG_DIR, UI_ENABLED, UI_PORT

_POLL_INTERVAL_SECONDS = 1.0
_PROBE_TIMEOUT_SECONDS = 30
# The web view usually responds within this many probes. A notice is printed only after them.
_UNREPORTED_PROBE_COUNT = 2


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="The local port. [default: any free port]"
)
@add_cluster_options
@click.argument("app_name", metavar="APP")
def ui(cluster: ClusterClient, app_name: str, port: int) -> None:
    """Show a running app in the browser.

    Prints the URL of its web view, and forwards it until the driver exits. Ctrl-C leaves the app running.
    """
    conf = get_spark_conf(cluster.get_app(app_name))
    with report_input_errors():
        is_enabled, pod_port = UI_ENABLED.read(conf), UI_PORT.read(conf)
    if is_enabled is False:
        raise click.ClickException(f"{app_name} has no web view, because it sets {UI_ENABLED.key} to false.")
    if pod_port == 0:
        raise click.ClickException(
            f"The port of the web view of {app_name} is unknown, because it sets {UI_PORT.key} to 0."
        )
    with suppress(KeyboardInterrupt):
        app = _wait_for_driver(cluster, app_name)
        pod_name = str(app["status"]["driverPod"])
        server = PortForwardServer(cluster, pod_port, port)
        server.start_forwarding(lambda: pod_name)
        local_address = f"127.0.0.1:{server.server_address[1]}"
        if _wait_for_web_view(cluster, pod_name, local_address):
            click.echo(f"http://{local_address}")
            click.echo(f"Serving the web view of {app_name} until its driver exits.", err=True)
            _wait_for_pod_exit(cluster, pod_name)
        click.echo(f"The driver has exited. {_build_history_advice(cluster, app)}", err=True)


def _is_pod_running(cluster: ClusterClient, pod_name: str) -> bool:
    pod = cluster.find_object("pods", pod_name)
    return pod is not None and pod["status"].get("phase") == "Running"


def _wait_for_driver(cluster: ClusterClient, app_name: str) -> dict[str, Any]:
    """Return the app once its driver pod runs. Raise ClickException if the app has finished."""
    has_printed_notice = False
    while True:
        app = cluster.get_app(app_name)
        status = app.get("status", {})
        if is_condition_true(app, "Finished"):
            advice = _build_history_advice(cluster, app)
            raise click.ClickException(f"{app_name} has finished. {advice}")
        if is_condition_true(app, "DriverReady") and _is_pod_running(cluster, status["driverPod"]):
            return app
        if not has_printed_notice:
            click.echo(
                f"Waiting for the driver. For the reason: sparkish status {app_name}{cluster.flags}", err=True
            )
            has_printed_notice = True
        time.sleep(_POLL_INTERVAL_SECONDS)


def _wait_for_web_view(cluster: ClusterClient, pod_name: str, local_address: str) -> bool:
    """Return True once the web view responds, or False if the driver exits first.

    The web view starts only when the script creates its `SparkContext`.
    """
    for probe_index in itertools.count():
        connection = HTTPConnection(local_address, timeout=_PROBE_TIMEOUT_SECONDS)
        with suppress(OSError), closing(connection):
            connection.request("GET", "/")
            connection.getresponse().read()
            return True
        if not _is_pod_running(cluster, pod_name):
            break
        if probe_index == _UNREPORTED_PROBE_COUNT:
            click.echo("Waiting for the script to create a SparkContext with the web view enabled.", err=True)
        time.sleep(_POLL_INTERVAL_SECONDS)
    return False


def _wait_for_pod_exit(cluster: ClusterClient, pod_name: str) -> None:
    while True:
        time.sleep(_POLL_INTERVAL_SECONDS)
        try:
            if not _is_pod_running(cluster, pod_name):
                return
        except ClusterError as error:
            if not error.is_transient:
                raise


def _build_history_advice(cluster: ClusterClient, app: dict[str, Any]) -> str:
    """Return advice on how to inspect the app now that its web view has stopped."""
    app_name, conf = app["metadata"]["name"], get_spark_conf(app)
    log_directory = EVENT_LOG_DIR.read(conf)
    if "history" in app.get("status", {}):
        return f"To view its event log: sparkish report {app_name}{cluster.flags}"
    if log_directory and "://" in log_directory and not log_directory.startswith("file:"):
        return f"To view its event log: sparkish report {shlex.quote(log_directory)}"
    if log_directory:
        return f"`sparkish report` shows its event log, which the driver pod wrote under {log_directory}."
    return (
        f"For its outcome: sparkish status {app_name}{cluster.flags}\n"
        f"To keep the web view of later runs, set {EVENT_LOG_DIR.key} and use `sparkish report`."
    )
