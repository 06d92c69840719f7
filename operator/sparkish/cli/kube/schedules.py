"""Reads ScheduledSparkishApps and their runs, for the commands that also take a schedule's name."""

from collections.abc import Iterator

from sparkish.cli.kube.app_status import get_creation_order, get_reason
from sparkish.cli.kube.client import ClusterClient, ClusterError, KubeObject
from sparkish.controller.types.schedule import SCHEDULE_NAME_LABEL

SCHEDULE_RESOURCE = "scheduledsparkishapps"
# The CRD may be missing, and a Role that was written for apps does not cover schedules.
_UNAVAILABLE_CODES = (403, 404)


def get_app_or_schedule(cluster: ClusterClient, name: str) -> KubeObject:
    """Return the app `name`, or else the schedule `name`. Raise ClusterError if neither exists."""
    try:
        return cluster.get_app(name)
    except ClusterError as error:
        if error.code == 404 and (
            schedules := list_schedules(cluster, fieldSelector=f"metadata.name={name}")
        ):
            return schedules[0]
        raise


def is_schedule(kube_object: KubeObject) -> bool:
    return kube_object.get("kind") == "ScheduledSparkishApp"


def list_schedules(cluster: ClusterClient, all_namespaces: bool = False, **query: str) -> list[KubeObject]:
    """Return the matching schedules, oldest first, or none if their CRD is missing or forbidden."""
    try:
        schedules = cluster.iter_objects(SCHEDULE_RESOURCE, all_namespaces, **query)
        return sorted(schedules, key=get_creation_order)
    except ClusterError as error:
        if error.code in _UNAVAILABLE_CODES:
            return []
        raise


def list_runs(cluster: ClusterClient, schedule: KubeObject) -> list[KubeObject]:
    """Return the apps that have the label of `schedule`, oldest first."""
    selector = f"{SCHEDULE_NAME_LABEL}={schedule['metadata']['name']}"
    return sorted(cluster.iter_objects("sparkishapps", labelSelector=selector), key=get_creation_order)


def get_ready_condition(schedule: KubeObject) -> KubeObject:
    """Return the condition whose reason is the state of `schedule`. It is empty without a status."""
    conditions = schedule.get("status", {}).get("conditions", ())
    return next((condition for condition in conditions if condition["type"] == "Ready"), {})


def describe_schedule(schedule: KubeObject, runs: list[KubeObject]) -> Iterator[tuple[str, str]]:
    """Yield the `(label, text)` rows that describe `schedule` and its `runs`."""
    spec, status, ready = schedule["spec"], schedule.get("status", {}), get_ready_condition(schedule)
    if ready:
        yield "State", ": ".join(filter(None, (ready.get("reason"), ready.get("message"))))
    else:
        yield "State", "No operator has reconciled this schedule."
    yield "Period", f"{spec['schedule']} ({spec['timeZone']})"
    for label, key in (
        ("Next run", "nextScheduleTime"),
        ("Succeeded", "lastSuccessfulTime"),
        ("Failed", "lastFailedTime"),
    ):
        if key in status:
            yield label, status[key]
    for run in runs:
        state, reason = run.get("status", {}).get("state", "Pending"), get_reason(run)
        yield "Run", f"{run['metadata']['name']}: {state}{'' if reason in ('', state) else f' ({reason})'}"
