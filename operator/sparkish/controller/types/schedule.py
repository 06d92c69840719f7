"""A ScheduledSparkishApp, and the labels of its runs. docs/schedules.md describes each field."""

from datetime import UTC, datetime
from typing import ClassVar

from msgspec import field

from sparkish.controller.types.objects import KubeObject, SparkishApp
from sparkish.controller.types.spec import JsonObject, KubeStruct
from sparkish.controller.types.status import Condition

SCHEDULE_NAME_LABEL = "sparkish.io/schedule-name"
# Unix time. A run that a user has triggered does not have it.
SCHEDULED_TIME_LABEL = "sparkish.io/scheduled-time"


class TemplateMeta(KubeStruct):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class AppTemplate(KubeStruct):
    # Not decoded, so that a run gets every field, even one that this operator does not know.
    spec: JsonObject
    metadata: TemplateMeta = field(default_factory=TemplateMeta)


class ScheduleSpec(KubeStruct, kw_only=True):
    schedule: str
    time_zone: str
    concurrency_policy: str
    starting_deadline_seconds: int | None = None
    suspend: bool
    successful_runs_history_limit: int
    failed_runs_history_limit: int
    app_template: AppTemplate


class RunReference(KubeStruct):
    name: str
    uid: str


class ObservedSchedule(KubeStruct):
    schedule: str
    time_zone: str
    # Only later times start a run, and `@every` counts from it.
    since: datetime


class ScheduleStatus(KubeStruct, omit_defaults=False):
    observed_generation: int = 0
    active: list[RunReference] = []
    active_count: int = 0
    # Never decreases. No run is created for this time or an earlier one, and none for a later one starts.
    last_schedule_time: datetime | None = None
    last_successful_time: datetime | None = None
    last_failed_time: datetime | None = None
    next_schedule_time: datetime | None = None
    observed_schedule: ObservedSchedule | None = None
    conditions: list[Condition] = []

    @property
    def ready_condition(self) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == "Ready"), None)


class ScheduledSparkishApp(KubeObject):
    API_VERSION = "sparkish.io/v1alpha1"
    PLURAL = "scheduledsparkishapps"
    KIND: ClassVar[str] = "ScheduledSparkishApp"

    spec: ScheduleSpec
    status: ScheduleStatus = field(default_factory=ScheduleStatus)

    @property
    def object_reference(self) -> JsonObject:
        return {"apiVersion": self.API_VERSION, "kind": self.KIND, "name": self.name, "uid": self.uid}


def get_schedule_uid(app: SparkishApp) -> str | None:
    """Return the UID of the schedule that owns `app`, or None if `app` is not a run."""
    for reference in app.metadata.owner_references:
        if reference.kind == ScheduledSparkishApp.KIND:
            return reference.uid
    return None


def get_scheduled_time(run: SparkishApp) -> datetime | None:
    """Return the time for which the operator created `run`, or None if a user triggered it."""
    value = run.metadata.labels.get(SCHEDULED_TIME_LABEL, "")
    return datetime.fromtimestamp(int(value), UTC) if value.isdecimal() and len(value) <= 10 else None
