"""The resources that an app has requested and used.

The driver reports these types to the operator, and they are stored in `status.usage` and in the event log, so
they change only by addition. A figure of None is unknown, which differs from zero.
"""

from msgspec import Struct, field

# The largest integer that both JSON's floating-point numbers and an int64 hold exactly.
MAX_FIGURE = 2**53


class _UsageStruct(Struct, rename="camel", kw_only=True, omit_defaults=True, frozen=True):
    pass


class PodRequest(_UsageStruct, frozen=True):
    """The resources of one role's main container."""

    # `coreRequest` if it is set, and otherwise `cores`.
    cores: float
    memory_bytes: int
    disk_bytes: int | None = None
    disk_limit_bytes: int | None = None
    # The scratch directory is on a volume of the user's, to which `disk` and `diskLimit` may not apply.
    has_scratch_volume: bool = False


class Allocation(_UsageStruct, frozen=True):
    """What the spec of a SparkishApp requests for one attempt."""

    attempt: int
    driver: PodRequest
    executor: PodRequest
    # None with dynamic allocation.
    instances: int | None = None


class RoleUsage(_UsageStruct, frozen=True):
    """The usage of the driver, or of the executors. Core-seconds are sums, and a peak is that of one pod."""

    requested_core_seconds: float | None = None
    used_core_seconds: float | None = None
    peak_memory_bytes: int | None = None
    peak_scratch_bytes: int | None = None
    # The highest memory limit at which a container or a worker was killed, or 0 if none was.
    out_of_memory_limit_bytes: int = 0
    # The last measurements are missing, so the used core-seconds and the peaks may have been higher.
    is_lower_bound: bool = False
    # In the status only: the part of `used_core_seconds` that earlier attempts used.
    earlier_core_seconds: float = 0


class Workload(_UsageStruct, frozen=True):
    """What the tasks of one attempt have demanded of their executors."""

    # From the start of the first context to the latest measurement.
    run_seconds: float = 0
    # The sum of the durations of all task attempts that have ended.
    task_seconds: float = 0
    # The most tasks that the running stages had at one time.
    peak_task_count: int = 0
    peak_worker_memory_bytes: int | None = None
    has_spilled: bool = False
    # An executor has crashed, or has exceeded a limit.
    has_executor_failed: bool = False
    slots_per_executor: int = 1
    # `spark.memory.fraction`.
    memory_fraction: float = 1


class AppUsage(_UsageStruct, frozen=True):
    """The figures that `sparkish status` and the web view show, and from which they suggest resources."""

    driver: RoleUsage = field(default_factory=RoleUsage)
    executor: RoleUsage = field(default_factory=RoleUsage)
    # These two describe the latest attempt. There is no `allocation` outside Kubernetes.
    allocation: Allocation | None = None
    workload: Workload | None = None
