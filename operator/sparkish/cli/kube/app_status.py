"""Reads a SparkishApp's conditions, and formats its status for `sparkish status`, `submit` and `logs`."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from sparkish.cli.kube.client import KubeObject
from sparkish.controller.types.kill_request import KILL_ANNOTATION, parse_kill_requester
from sparkish.ui.formatting import format_bytes, format_duration

NOT_RECONCILED_MESSAGE = (
    "No operator has reconciled this app. Check that the operator is running and watches this namespace."
)
_TRAFFIC_LABELS = {
    "withinNode": "within a node",
    "withinZone": "within a zone",
    "acrossZones": "across zones",
}
_QUEUE_CAUSES = {
    "ResourceQuota": "the namespace's ResourceQuota",
    "NodeCapacity": "node capacity",
    "AppsAhead": "the apps ahead of it",
}


def _get_conditions_by_type(app: KubeObject) -> dict[str, KubeObject]:
    return {condition["type"]: condition for condition in app.get("status", {}).get("conditions", ())}


def is_condition_true(app: KubeObject, condition_type: str) -> bool:
    return _get_conditions_by_type(app).get(condition_type, {}).get("status") == "True"


def get_reason(app: KubeObject) -> str:
    """Return the outcome of a finished app, and otherwise what it waits for. Empty without a status."""
    return str(_get_conditions_by_type(app).get("Finished", {}).get("reason", ""))


def has_script_started(app: KubeObject) -> bool:
    """Return whether the latest attempt of `app` is running its script or has run it."""
    return "driverAddress" in app.get("status", {}).get("attempt", {})


def get_creation_order(kube_object: KubeObject) -> tuple[str, str]:
    """Return a sort key. Timestamps are in UTC and have a fixed width, so they compare as text."""
    return kube_object["metadata"]["creationTimestamp"], kube_object["metadata"]["name"]


def get_elapsed_seconds(status: KubeObject, now: datetime) -> float | None:
    """Return how long an app with `status` has been active, or None if it is suspended or has not started."""
    if "startTime" not in status:
        return None
    end_time = datetime.fromisoformat(status["completionTime"]) if "completionTime" in status else now
    return max(0.0, (end_time - datetime.fromisoformat(status["startTime"])).total_seconds())


def get_kill_requester(app: KubeObject) -> str | None:
    """Return who or what has asked to kill `app`, or None if nothing has."""
    metadata = app["metadata"]
    return parse_kill_requester(metadata.get("annotations", {}).get(KILL_ANNOTATION, ""), metadata["uid"])


def get_diagnosis(app: KubeObject) -> str | None:
    """Return the reason and message for an app that is failed, pending or degraded, and otherwise None."""
    # The Finished condition summarizes the others, also while its status is False.
    finished = _get_conditions_by_type(app).get("Finished")
    if finished is None or finished["reason"] == "Running" or is_condition_true(app, "Complete"):
        return None
    return f"{finished['reason']}: {finished.get('message', '')}"


def describe_queue(status: KubeObject) -> str:
    """Return the position and the cause in `status.queue`, which is empty unless the app is queued."""
    queue, parts = status.get("queue", {}), []
    if position := queue.get("position"):
        parts.append(f"position {position}")
    if cause := queue.get("waitingFor"):
        parts.append(f"waiting for {_QUEUE_CAUSES.get(cause, cause)}")
    return ", ".join(parts)


def describe_app(app: KubeObject, now: datetime) -> Iterator[tuple[str, str]]:
    """Yield the `(label, text)` rows that describe the status of `app`. Rows without data are omitted."""
    status = app.get("status")
    if not status:
        yield "State", NOT_RECONCILED_MESSAGE
        return
    yield "State", status.get("state", "")
    if diagnosis := get_diagnosis(app):
        yield "Reason", diagnosis
    if KILL_ANNOTATION in app["metadata"].get("annotations", {}) and not is_condition_true(app, "Finished"):
        if requester := get_kill_requester(app):
            yield "Kill", f"Requested by {requester}. The operator is down, or is of release 0.1.0."
        else:
            yield "Kill", f"The annotation {KILL_ANNOTATION} is ignored, because it lacks this app's UID."
    if queue_description := describe_queue(status):
        yield "Queue", queue_description
    if (elapsed_seconds := get_elapsed_seconds(status, now)) is not None:
        yield "Time", f"{format_duration(elapsed_seconds)}, from {status['startTime']}"
    if status.get("failures"):
        yield "Attempts", f"{status['failures']} failed, with a backoffLimit of {app['spec']['backoffLimit']}"
    if "driverPod" in status:
        yield "Driver", status["driverPod"]
    yield from _describe_progress(status, is_condition_true(app, "Finished"))


def _describe_progress(status: KubeObject, is_finished: bool) -> Iterator[tuple[str, str]]:
    executors, tasks, traffic = (status.get(section, {}) for section in ("executors", "tasks", "bytes"))
    if not is_finished:
        yield "Executors", f"{executors.get('ready', 0)} ready of {executors.get('desired', 0)} desired"
    if zones := _format_counts(executors.get("byZone", {})):
        yield "Zones", zones
    if jobs := _format_counts(status.get("jobs", {})):
        yield "Jobs", jobs
    if tasks.get("total"):
        failures = f", {tasks['failed']:,} failed" if tasks.get("failed") else ""
        yield "Tasks", f"{tasks.get('succeeded', 0):,} of {tasks['total']:,} done{failures}"
    if locality := _format_counts(tasks.get("byLocality", {})):
        yield "Locality", locality
    if any(traffic.values()):
        volumes = (f"{format_bytes(traffic.get(key, 0))} {label}" for key, label in _TRAFFIC_LABELS.items())
        yield "Traffic", ", ".join(volumes)


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
