"""`sparkish kill`: stops apps, and keeps their status and log."""

import sys
import time

import click

from sparkish.cli.kube.app_status import get_reason, is_condition_true
from sparkish.cli.kube.client import ClusterClient, ClusterError, KubeObject, add_cluster_options
from sparkish.cli.kube.kill import (
    ACKNOWLEDGEMENT_TIMEOUT_SECONDS,
    find_current_app,
    has_active_pods,
    request_kill,
    wait_for_acknowledgement,
)
from sparkish.cli.kube.schedules import get_app_or_schedule, is_schedule
from sparkish.cli.kube.terminal import escape_control_characters
from sparkish.controller.types.kill_request import KILLED_REASON

_POLL_INTERVAL_SECONDS = 0.3


@click.command(short_help="Stop apps, and keep their status and log.")
@click.argument("app_names", metavar="APP...", nargs=-1, required=True)
@click.option(
    "--timeout",
    "timeout_seconds",
    type=click.IntRange(min=1),
    default=120,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for the pods to stop.",
)
@add_cluster_options
def kill(cluster: ClusterClient, app_names: tuple[str, ...], timeout_seconds: int) -> None:
    """Stop each APP, and wait until its pods have stopped.

    The app fails with the reason Killed, and is not retried. One that has finished keeps its outcome.
    """
    apps, errors = [], []
    for name in dict.fromkeys(app_names):
        try:
            app = _get_app(cluster, name)
            request_kill(cluster, app)
            apps.append(app)
        except ClusterError as error:
            errors.append(error)
            _print_error(error)
    start_time = time.monotonic()
    for app in apps:
        try:
            wait_for_acknowledgement(
                cluster, app, start_time + min(ACKNOWLEDGEMENT_TIMEOUT_SECONDS, timeout_seconds)
            )
            _wait_until_stopped(cluster, app, start_time + timeout_seconds)
        except ClusterError as error:
            errors.append(error)
            _print_error(error)
    sys.exit(1 if errors else 0)


def _get_app(cluster: ClusterClient, name: str) -> KubeObject:
    app = get_app_or_schedule(cluster, name)
    if is_schedule(app):
        raise ClusterError(
            f"{name} is a schedule. Set its spec.suspend to start no more runs, or kill one of its runs: "
            f"sparkish list --schedule {name}{cluster.flags}"
        )
    return app


def _print_error(error: ClusterError) -> None:
    click.echo(f"Error: {escape_control_characters(error.message)}", err=True)


def _wait_until_stopped(cluster: ClusterClient, app: KubeObject, deadline: float) -> None:
    """Print the outcome of `app` once it has one and no active pod. Raise ClusterError at `deadline`."""
    name = app["metadata"]["name"]
    while True:
        outcome = _describe_outcome(find_current_app(cluster, app))
        if outcome and not has_active_pods(cluster, app):
            click.echo(escape_control_characters(f"{name} {outcome}."))
            return
        if time.monotonic() > deadline:
            if outcome:
                raise ClusterError(f"{name} {outcome}, but its pods have not stopped within --timeout.")
            raise ClusterError(
                f"No operator has killed {name} within --timeout. The request stays in effect. To stop the "
                f"app now, and lose its status and log: kubectl delete sparkishapp {name}{cluster.flags}"
            )
        time.sleep(_POLL_INTERVAL_SECONDS)


def _describe_outcome(app: KubeObject | None) -> str | None:
    """Return a predicate for the app's name, or None while the operator has not ended its attempt."""
    if app is None:
        return "was deleted"
    if is_condition_true(app, "Finished"):
        reason = get_reason(app)
        return "was killed" if reason == KILLED_REASON else f"had already finished, with the reason {reason}"
    return "is suspended" if is_condition_true(app, "Suspended") else None
