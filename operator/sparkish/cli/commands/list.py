"""`sparkish list`: prints the apps and the schedules of a namespace, or of the whole cluster."""

import json
from datetime import UTC, datetime

import click

from sparkish.cli.kube.app_status import get_creation_order, get_elapsed_seconds, get_reason
from sparkish.cli.kube.client import ClusterClient, KubeObject, add_cluster_options
from sparkish.cli.kube.schedules import get_ready_condition, list_schedules
from sparkish.cli.kube.terminal import escape_control_characters, format_table
from sparkish.controller.types.schedule import SCHEDULE_NAME_LABEL

# The state of an app that has no status yet.
_PENDING = "Pending"
_STATES = (_PENDING, "Queued", "Starting", "Running", "Retrying", "Suspended", "Complete", "Failed")
_SECONDS_BY_UNIT = {"d": 86400, "h": 3600, "m": 60, "s": 1}

# The text of each cell by its column's heading. None or an empty string is printed as a dash.
_Row = dict[str, str | None]


@click.command("list", short_help="List apps and schedules.")
@click.option("-A", "--all-namespaces", is_flag=True, help="List every namespace.")
@click.option("-l", "--selector", default="", metavar="SELECTOR", help="A label selector, as in kubectl.")
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice(_STATES, case_sensitive=False),
    help="Only apps in this state, and no schedules. Repeatable.",
)
@click.option("--schedule", "schedule_name", metavar="NAME", help="Only this schedule and its runs.")
@click.option(
    "-o",
    "--output",
    "output_format",
    type=click.Choice(["json", "name"]),
    help="Print a List of the objects, or only the names of the apps.",
)
@add_cluster_options
def list_apps(
    cluster: ClusterClient,
    all_namespaces: bool,
    selector: str,
    states: tuple[str, ...],
    schedule_name: str | None,
    output_format: str | None,
) -> None:
    """List the schedules, and then the apps with the newest last."""
    run_selector = "" if schedule_name is None else f"{SCHEDULE_NAME_LABEL}={schedule_name}"
    app_selector = ",".join(filter(None, (selector, run_selector)))
    apps = [
        app
        for app in cluster.iter_objects("sparkishapps", all_namespaces, labelSelector=app_selector)
        if not states or _get_state(app) in states
    ]
    apps.sort(key=get_creation_order)
    if output_format == "name":
        for app in apps:
            prefix = f"{app['metadata']['namespace']}/" if all_namespaces else ""
            click.echo(escape_control_characters(prefix + app["metadata"]["name"]))
        return
    schedules = [
        schedule
        for schedule in ([] if states else list_schedules(cluster, all_namespaces, labelSelector=selector))
        if schedule_name in (None, schedule["metadata"]["name"])
    ]
    if output_format == "json":
        click.echo(json.dumps({"apiVersion": "v1", "kind": "List", "items": schedules + apps}, indent=2))
    elif apps or schedules:
        now = datetime.now(UTC)
        tables = (
            format_table([_build_row(item, all_namespaces, build_cells(item, now), now) for item in items])
            for items, build_cells in ((schedules, _build_schedule_cells), (apps, _build_app_cells))
            if items
        )
        click.echo("\n\n".join(tables))
    else:
        scope = "any namespace" if all_namespaces else f"the namespace {cluster.namespace}"
        click.echo(f"No {'matching ' if app_selector or states else ''}apps in {scope}.", err=True)


def _get_state(app: KubeObject) -> str:
    return str(app.get("status", {}).get("state", _PENDING))


def _build_row(kube_object: KubeObject, all_namespaces: bool, cells: _Row, now: datetime) -> _Row:
    metadata = kube_object["metadata"]
    namespace_cell: _Row = {"NAMESPACE": metadata["namespace"]} if all_namespaces else {}
    return namespace_cell | cells | {"AGE": _format_age(metadata["creationTimestamp"], now)}


def _build_app_cells(app: KubeObject, now: datetime) -> _Row:
    status = app.get("status", {})
    executors, elapsed_seconds = status.get("executors", {}), get_elapsed_seconds(status, now)
    has_executors = executors.get("desired") or executors.get("ready") or _get_state(app) == "Running"
    return {
        "NAME": app["metadata"]["name"],
        "STATE": _get_state(app),
        "REASON": get_reason(app),
        "EXECUTORS": f"{executors.get('ready', 0)}/{executors.get('desired', 0)}" if has_executors else None,
        "PROGRESS": status.get("progress"),
        "DURATION": None if elapsed_seconds is None else _format_seconds(elapsed_seconds),
    }


def _build_schedule_cells(schedule: KubeObject, now: datetime) -> _Row:
    spec, status = schedule["spec"], schedule.get("status", {})
    return {
        "SCHEDULE": schedule["metadata"]["name"],
        "STATE": get_ready_condition(schedule).get("reason", _PENDING),
        "PERIOD": spec["schedule"],
        "TIMEZONE": spec["timeZone"],
        "ACTIVE": str(status.get("activeCount", 0)),
        "LAST": _format_age(status["lastScheduleTime"], now) if "lastScheduleTime" in status else None,
        "NEXT": status.get("nextScheduleTime"),
    }


def _format_age(timestamp: str, now: datetime) -> str:
    return _format_seconds((now - datetime.fromisoformat(timestamp)).total_seconds())


def _format_seconds(duration_seconds: float) -> str:
    """Return the two largest units, without a space so that `awk` sees one field: `45s`, `3m20s`, `2d4h`."""
    remaining_seconds, parts = max(0, int(duration_seconds)), list[str]()
    for unit, unit_seconds in _SECONDS_BY_UNIT.items():
        unit_count, remaining_seconds = divmod(remaining_seconds, unit_seconds)
        if unit_count or parts:
            parts.append(f"{unit_count}{unit}")
    return "".join(parts[:2]) or "0s"
