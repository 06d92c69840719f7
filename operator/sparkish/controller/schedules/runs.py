"""Builds the SparkishApp of one run, for the operator and for `sparkish trigger`."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from sparkish.controller.types.schedule import SCHEDULE_NAME_LABEL, SCHEDULED_TIME_LABEL, ScheduledSparkishApp
from sparkish.controller.types.spec import JsonObject

SCHEDULED_TIME_VARIABLE = "SPARKISH_SCHEDULED_TIME"


def build_scheduled_run(schedule: ScheduledSparkishApp, scheduled_time: datetime) -> JsonObject:
    """Return the run for `scheduled_time`. Its name is deterministic, so a repeated create fails."""
    run = _build_run(schedule, scheduled_time)
    run["metadata"]["name"] = f"{schedule.name}-{scheduled_time.astimezone(UTC):%Y%m%d-%H%M%S}"
    run["metadata"]["labels"][SCHEDULED_TIME_LABEL] = str(int(scheduled_time.timestamp()))
    return run


def build_manual_run(schedule: ScheduledSparkishApp, scheduled_time: datetime) -> JsonObject:
    """Return an extra run, whose program sees `scheduled_time`. It does not stand in for a scheduled one."""
    run = _build_run(schedule, scheduled_time)
    run["metadata"]["generateName"] = f"{schedule.name}-manual-"
    run["metadata"]["labels"].pop(SCHEDULED_TIME_LABEL, None)
    return run


def _build_run(schedule: ScheduledSparkishApp, scheduled_time: datetime) -> JsonObject:
    template = schedule.spec.app_template
    local_time = scheduled_time.astimezone(ZoneInfo(schedule.spec.time_zone))
    env = [
        *(
            variable
            for variable in template.spec.get("env", ())
            if variable["name"] != SCHEDULED_TIME_VARIABLE
        ),
        {"name": SCHEDULED_TIME_VARIABLE, "value": local_time.isoformat(timespec="seconds")},
    ]
    return {
        "apiVersion": schedule.API_VERSION,
        "kind": "SparkishApp",
        "metadata": {
            "namespace": schedule.metadata.namespace,
            "labels": template.metadata.labels | {SCHEDULE_NAME_LABEL: schedule.name},
            "annotations": template.metadata.annotations,
            "ownerReferences": [schedule.object_reference | {"controller": True}],
        },
        "spec": template.spec | {"env": env},
    }
