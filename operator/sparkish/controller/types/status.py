"""The status of a SparkishApp: what users read, and all the state that must survive an operator restart.

Stored objects outlive releases, so a JSON field is never renamed or removed, and a new one has a default.
"""

from datetime import datetime
from typing import NamedTuple

from msgspec import field

from sparkish.controller.types.spec import KubeStruct
from sparkish.model.usage import AppUsage

WAITING_FOR_QUOTA = "ResourceQuota"
WAITING_FOR_NODES = "NodeCapacity"
WAITING_FOR_APPS = "AppsAhead"

_MAX_MESSAGE_LENGTH = 2000


class Cause(NamedTuple):
    """The reason and the message of a condition or an Event. docs/conditions.md lists the reasons."""

    reason: str
    message: str


def truncate_message(message: str) -> str:
    """Cut the middle out of a long `message`: an error starts with its cause, and a log ends with it."""
    if len(message) <= _MAX_MESSAGE_LENGTH:
        return message
    half_length = _MAX_MESSAGE_LENGTH // 2
    return f"{message[: half_length - 5]} ... {message[-half_length:]}"


def clamp_count(count: int) -> int:
    """Clamp `count` to the non-negative range of an int64."""
    return min(max(count, 0), 2**63 - 1)


class Condition(KubeStruct):
    type: str
    status: str
    reason: str
    message: str
    observed_generation: int
    last_transition_time: datetime


class AttemptStatus(KubeStruct):
    """The app's latest attempt: one run of the script, with its own driver Job, executors and Secret.

    Only `reconcile.lifecycle` computes it, and each change is written to the API before it is acted on.
    """

    number: int
    # Pinned, so that an upgrade of the chart's default image does not mix builds in one attempt.
    image: str
    created_at: datetime
    # `AppSpec.compute_checksum()` at creation. It covers the fields that can be edited only while suspended.
    spec_checksum: int = 0
    # Set while the attempt is in the admission queue and has no pods.
    queued_at: datetime | None = None
    # The start of the current wait for admission or for capacity that other apps use, and the total of the
    # earlier waits. The start timeout excludes both.
    waiting_since: datetime | None = None
    waited_seconds: float = 0
    # Identifies the only driver process that may run the script. Written before that process is notified.
    driver_address: str | None = None
    # The loopback port on which that driver's pod serves its stacks, or 0.
    stack_port: int = 0
    # The script has started, and an executor has connected or none is desired. This ends the start timeout.
    is_startup_complete: bool = field(default=False, name="underWay")
    # Written before an executor is assigned to the driver, so that the driver never sees an id twice.
    last_executor_id: int = 0
    # `role/name` of the sidecars that exit by themselves. As native sidecars they would block pod start-up.
    short_lived_sidecars: list[str] = []
    # New executors are expected on nodes without `spec.nodeData`, and therefore do not mount it.
    omits_node_data_mount: bool = False
    ended_at: datetime | None = None
    end_reason: str = ""
    end_message: str = ""
    # The driver's, if its exit has ended the attempt. A short TTL deletes its pod before a client reads it.
    exit_code: int | None = None

    @property
    def is_script_started(self) -> bool:
        return self.driver_address is not None


class ExecutorCounts(KubeStruct, omit_defaults=False):
    desired: int = 0
    pods: int = 0
    # Registered with the driver.
    ready: int = 0
    by_zone: dict[str, int] = {}
    # The label selector of the executor pods, for the scale subresource.
    selector: str = ""


class JobCounts(KubeStruct, omit_defaults=False):
    """Counts Spark jobs, not Kubernetes Jobs."""

    succeeded: int = 0
    failed: int = 0


class TaskCounts(KubeStruct, omit_defaults=False):
    total: int = 0
    succeeded: int = 0
    failed: int = 0
    by_locality: dict[str, int] = {}


class ReadBytes(KubeStruct, omit_defaults=False):
    """Bytes of shuffle, cache and node data that tasks have read, by network distance."""

    within_node: int = 0
    within_zone: int = 0
    across_zones: int = 0


class RunningTaskStatus(KubeStruct):
    stage: int
    call_site: str
    partition: int
    # Starts at 1.
    attempt: int
    executor: str
    node: str
    start_time: datetime


class RunningStatus(KubeStruct):
    """The active attempt's jobs and tasks. The lists have only those that started first."""

    job_count: int
    # Call sites.
    jobs: list[str]
    task_count: int
    tasks: list[RunningTaskStatus]
    # The time of the report, if the driver has stopped sending them.
    stale_since: datetime | None = None


class QueueStatus(KubeStruct):
    """An app's entry in the admission queue."""

    # Among the apps that wait for the same thing, starting at 1.
    position: int
    # WAITING_FOR_QUOTA, WAITING_FOR_NODES or WAITING_FOR_APPS.
    waiting_for: str


class HistoryStatus(KubeStruct):
    # The directory of this app's attempts in the history location.
    url: str
    # Why the latest attempt's history is not being written, or is incomplete.
    error: str = ""


class LogTail(KubeStruct):
    """The last lines of a driver's log."""

    attempt: int
    text: str


class UsageStatus(AppUsage, kw_only=True, frozen=True):
    """The usage of all attempts. Only `reconcile.usage` computes it."""

    # The requested core-seconds count up to this time.
    updated_at: datetime | None = None


class AppStatus(KubeStruct):
    """A SparkishApp's `status`. It is never mutated: each change makes a copy with `replace`."""

    state: str = ""
    # `SUCCEEDED/TOTAL` tasks, for a column of `kubectl get`.
    progress: str = ""
    observed_generation: int = 0
    start_time: datetime | None = None
    completion_time: datetime | None = None
    # The number of failed attempts, which is compared with `spec.backoffLimit`.
    failures: int = 0
    queue: QueueStatus | None = None
    conditions: list[Condition] = []
    driver_pod: str = ""
    executors: ExecutorCounts = field(default_factory=ExecutorCounts)
    jobs: JobCounts = field(default_factory=JobCounts)
    tasks: TaskCounts = field(default_factory=TaskCounts)
    bytes: ReadBytes = field(default_factory=ReadBytes)
    running: RunningStatus | None = None
    usage: UsageStatus | None = None
    attempt: AttemptStatus | None = None
    history: HistoryStatus | None = None
    # Of the latest attempt that has failed.
    log_tail: LogTail | None = None

    @property
    def is_finished(self) -> bool:
        return self.completion_time is not None

    @property
    def active_attempt(self) -> AttemptStatus | None:
        """The latest attempt, unless it has ended."""
        return self.attempt if self.attempt and self.attempt.ended_at is None else None

    def get_condition(self, condition_type: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == condition_type), None)
