"""`sparkish status`: prints an app's state, reason, progress, resource usage and recent warning events."""

import textwrap
from datetime import UTC, datetime

import click

from sparkish.cli.kube.app_status import describe_app, has_script_started, is_condition_true
from sparkish.cli.kube.app_usage import describe_usage
from sparkish.cli.kube.client import ClusterClient, ClusterError, KubeObject, add_cluster_options
from sparkish.cli.kube.log_status import describe_run_record, is_history_error_shown
from sparkish.cli.kube.schedules import describe_schedule, get_app_or_schedule, is_schedule, list_runs
from sparkish.cli.kube.stacks import describe_running_tasks, print_stacks
from sparkish.cli.kube.terminal import escape_control_characters

_LABEL_WIDTH = 11
_MAX_WARNING_COUNT = 5


@click.command()
@click.argument("app_name", metavar="APP")
@click.option(
    "--stacks",
    "show_stacks",
    is_flag=True,
    help="Also print the Python stacks of the driver and the longest-running tasks.",
)
@add_cluster_options
def status(cluster: ClusterClient, app_name: str, show_stacks: bool) -> None:
    """Print an app's state, progress, resource usage and warnings, or a schedule's state and runs."""
    target = get_app_or_schedule(cluster, app_name)
    if show_stacks and is_schedule(target):
        raise click.UsageError(f"--stacks needs an app, and {app_name} is a schedule. Name one of its runs.")
    build_rows = _build_schedule_rows if is_schedule(target) else _build_app_rows
    for label, text in build_rows(cluster, target):
        indented_text = textwrap.indent(escape_control_characters(text), " " * _LABEL_WIDTH).lstrip()
        click.echo(f"{label + ':':<{_LABEL_WIDTH}}{indented_text}")
    if show_stacks:
        print_stacks(cluster, target)


def _build_schedule_rows(cluster: ClusterClient, schedule: KubeObject) -> list[tuple[str, str]]:
    name, runs = schedule["metadata"]["name"], list_runs(cluster, schedule)
    rows = [("Schedule", f"{name}, in the namespace {cluster.namespace}"), *describe_schedule(schedule, runs)]
    rows += (("Warning", warning) for warning in _fetch_recent_warnings(cluster, schedule))
    if runs and has_script_started(runs[-1]):
        rows.append(("Output", f"sparkish logs {name}{cluster.flags}"))
    return rows


def _build_app_rows(cluster: ClusterClient, app: KubeObject) -> list[tuple[str, str]]:
    app_name = app["metadata"]["name"]
    rows = [
        ("App", f"{app_name}, in the namespace {cluster.namespace}"),
        *describe_app(app, datetime.now(UTC)),
        *describe_running_tasks(app.get("status", {}), datetime.now(UTC)),
        *describe_usage(app.get("status", {})),
    ]
    rows += (("Warning", warning) for warning in _fetch_recent_warnings(cluster, app))
    rows += describe_run_record(app)
    if "driverPod" in app.get("status", {}):
        rows.append(("Output", f"sparkish logs {app_name}{cluster.flags}"))
        if is_condition_true(app, "DriverReady"):
            rows.append(("Web view", f"sparkish ui {app_name}{cluster.flags}"))
    return rows


def _fetch_recent_warnings(cluster: ClusterClient, app: KubeObject) -> list[str]:
    """Return the latest distinct warning events that no condition repeats, such as an executor loss.

    Return none if the user is not allowed to list events.
    """
    selector = f"involvedObject.uid={app['metadata']['uid']},type=Warning"
    try:
        events = cluster.send_request("GET", "events", fieldSelector=selector)["items"]
    except ClusterError as error:
        if error.code != 403:
            raise
        return []
    condition_messages = {
        condition.get("message") for condition in app.get("status", {}).get("conditions", ())
    }
    events.sort(key=lambda event: event["metadata"]["creationTimestamp"])
    warnings = (
        f"{event['reason']}: {event['message']}"
        for event in events
        if event["message"] not in condition_messages and not is_history_error_shown(app, event)
    )
    return list(dict.fromkeys(warnings))[-_MAX_WARNING_COUNT:]
