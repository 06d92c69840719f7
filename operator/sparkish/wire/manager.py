"""The protocol between an app's processes and its cluster manager: the operator or a standalone master.

Running apps outlive an upgrade of their manager, so the protocol only grows. A new field has a default, and
a new message is sent only to a peer whose hello has a protocol version that includes it. Tags and `name=`
arguments are the wire format and never change; tests/unit/wire/test_released_protocol.py pins them.
"""

from typing import Literal

from msgspec import Struct, field

from sparkish.model.demand import Demand
from sparkish.model.reports import LossReason
from sparkish.model.stacks import RunningTask
from sparkish.model.usage import AppUsage

PROTOCOL_VERSION = 1
MIN_PROTOCOL_VERSION = 1
MAX_FRAME_BYTES_TO_MANAGER = 1 << 20
MAX_REPORTED_JOBS = 3
MAX_REPORTED_TASKS = 5
# A client's timeouts, which are short because a manager whose machine has failed sends no reset.
CONNECT_TIMEOUT_SECONDS = 3.0
TCP_USER_TIMEOUT_MILLISECONDS = 20_000


class DriverHello(Struct, tag="DriverHello"):
    """A driver's first message on each connection."""

    # The sender's `PROTOCOL_VERSION`.
    protocol: int
    # The address at which executors register with the driver.
    address: str
    # Executors that have registered, and for which the driver has received no `ExecutorEnded`.
    executor_ids: list[str] = field(default_factory=list, name="executors")
    # The exact package versions that the driver installed. Executors install the same.
    pinned_packages: list[str] = []
    # Empty outside Kubernetes.
    pod_name: str = ""
    # Whether the pod uploads its logs to a history location. False from an image of release 0.1.0.
    keeps_history: bool = False
    # The loopback port of `pod.stack_server`, or 0 without one.
    stack_port: int = 0


class ExecutorHello(Struct, tag="ExecutorHello"):
    """Requests an `ExecutorAssignment`. The connection is closed after the reply."""

    # The sender's `PROTOCOL_VERSION`.
    protocol: int
    executor_id: str
    node_name: str
    # From a node data server: the size of its data, so that the first executors can be placed near it.
    node_data_bytes: int = field(default=0, name="data_bytes")


class Activity(Struct):
    """What a driver is running."""

    job_count: int = 0
    # The call sites of the oldest `MAX_REPORTED_JOBS` jobs.
    job_names: list[str] = []
    task_count: int = 0
    # Up to `MAX_REPORTED_TASKS`, longest first.
    longest_tasks: list[RunningTask] = []


class Progress(Struct, tag="Progress"):
    """Counters since the driver process started, summed over all of its contexts."""

    jobs_succeeded: int = 0
    jobs_failed: int = 0
    tasks_total: int = 0
    tasks_succeeded: int = 0
    tasks_failed: int = 0
    tasks_by_locality: dict[str, int] = {}
    bytes_within_node: int = 0
    bytes_within_zone: int = 0
    bytes_across_zones: int = 0
    executors_ready: int = 0
    # Counts every executor that has ever registered. The key for nodes without a zone is "".
    executors_by_zone: dict[str, int] = {}
    # The jobs that have started and not ended. None from a driver of release 0.1.0.
    jobs_active: int | None = None
    # These two are None from a driver of release 0.1.0.
    activity: Activity | None = None
    usage: AppUsage | None = None


class Outcome(Struct, tag="Outcome"):
    """The result of the user's program. Sent after its process has exited.

    An executor pod that cannot start writes one as its termination message.
    """

    exit_code: int
    cause: Literal["finished", "exception", "exit-code", "dependencies", "main-file", "driver-unreachable"]
    message: str = ""
    # The exception is that of a job whose task exceeded its executor's memory. This is not a value of
    # `cause`, because an older manager cannot decode a new one.
    is_executor_out_of_memory: bool = False
    # Why the final upload to the history location failed. It follows the report to the manager, so only a
    # pod's termination message has it.
    history_error: str = ""
    # The driver's final `Progress.usage`. The termination message keeps it through a manager's outage.
    usage: AppUsage | None = None


class SwitchingManager(Struct, tag="Moving"):
    """The sender is reconnecting to a manager earlier in its address list, so it must not count as lost."""


class CheckAttempt(Struct, tag="CheckAttempt"):
    """Asks whether the sender's attempt is active. Sent instead of a hello, and only after `is_retryable`."""


PreparationStep = Literal["pip", "download"]


class Preparation(Struct, tag="Preparation"):
    """The sender's pod is in `step` until it closes this connection. Sent instead of a hello.

    An operator of release 0.1.0 closes the connection, which the sender tolerates.
    """

    pod_name: str
    step: PreparationStep


class HistoryReport(Struct, tag="HistoryReport"):
    """A change in the result of a driver pod's uploads. Sent instead of a hello, and only with a history.

    The reply is that to `CheckAttempt`. There is none while the pod's script is not connected.
    """

    # Empty once uploads succeed again.
    error: str


ToManager = (
    DriverHello | ExecutorHello | Demand | Progress | Outcome | CheckAttempt | Preparation | HistoryReport
)


class StartApplication(Struct, tag="Go"):
    """Lets the driver run the script. Sent again after each reconnection, and when a field changes."""

    # The app's configured number of executors. With dynamic allocation, the minimum.
    executor_count: int = field(name="executors")
    # The zone of each node, by host name.
    topology: dict[str, str | None] = {}
    # Hosts that have a node data server.
    node_data_hosts: list[str] = field(default_factory=list, name="data_holders")
    # With dynamic allocation, the current maximum.
    max_executors: int | None = field(default=None, name="most_executors")
    # Why no executor can start. The driver logs it, because a standalone app has no status conditions.
    capacity_warning: str = field(default="", name="shortage")
    # Whether the manager would start another attempt if it lost this driver.
    is_retryable: bool = False


class ExecutorAssignment(Struct, tag="Assignment"):
    """The reply to `ExecutorHello`: the driver to register with, and the location to register as."""

    driver_address: str
    host: str
    rack: str | None
    pinned_packages: list[str] = []


class ExecutorEnded(Struct, tag="ExecutorEnded"):
    """Reports to the driver why an executor has terminated. It may be repeated after a reconnection."""

    executor_id: str
    reason: LossReason
    log_tail: str = field(default="", name="last_lines")


class DrainNotice(Struct, tag="DrainNotice"):
    """Instructs the driver to decommission an executor."""

    executor_id: str


class OutcomeRecorded(Struct, tag="OutcomeRecorded"):
    """Acknowledges an `Outcome`."""


class AttemptActive(Struct, tag="AttemptActive"):
    """The reply to `CheckAttempt`, unless that is a `Rejection`. The connection is closed after it."""


class Rejection(Struct, tag="Refused"):
    """A permanent rejection: the receiving process should exit instead of reconnecting."""

    reason: str


FromManager = (
    StartApplication
    | ExecutorAssignment
    | ExecutorEnded
    | DrainNotice
    | OutcomeRecorded
    | AttemptActive
    | Rejection
)
