"""The scheduler's `spark.*` keys. `settings.scheduler` reads them into one object."""

import math
from collections.abc import Callable

from sparkish.settings.pool_file import parse_scheduling_mode
from sparkish.settings.setting import (
    Setting,
    make_duration_parser,
    make_int_parser,
    make_interval_parser,
    make_optional_parser,
    make_size_parser,
    parse_boolean,
    parse_fraction,
)


def _make_number_parser(max_value: float) -> Callable[[str], float]:
    def parse_number(text: str) -> float:
        if not 0 <= float(text) <= max_value:
            raise ValueError(f"expected a number from 0 to {max_value}")
        return float(text)

    return parse_number


def _parse_task_cpus(text: str) -> float:
    cpus = round(float(text), 9)
    if not 0 < cpus < 2**31:
        raise ValueError("expected a number above 0, such as 2 or 0.5")
    return int(cpus) if cpus.is_integer() else cpus


# Pools and offers
SCHEDULING_MODE = Setting(
    "spark.scheduler.mode",
    parse_scheduling_mode,
    "FIFO",
    "`FIFO` runs jobs in order of submission; `FAIR` shares cores among pools.",
)
POOL_FILE = Setting(
    "spark.scheduler.allocation.file",
    str,
    "",
    "The file that defines the FAIR pools. Unset: `fairscheduler.xml` in the working directory or the "
    "configuration directory.",
)
REVIVE_INTERVAL = Setting(
    "spark.scheduler.revive.interval",
    make_interval_parser("ms"),
    "1s",
    "The interval at which free slots are offered again while tasks are pending.",
)
TASK_CPUS = Setting(
    "spark.task.cpus",
    _parse_task_cpus,
    "1",
    "The number of cores per task. With `0.5`, two tasks share a core.",
)
STARVATION_TIMEOUT = Setting(
    "spark.starvation.timeout",
    make_interval_parser("ms"),
    "15s",
    "The interval between warnings while no task can launch.",
)
BARRIER_CHECK_INTERVAL = Setting(
    "spark.scheduler.barrier.maxConcurrentTasksCheck.interval",
    make_duration_parser("s"),
    "15s",
    "A barrier stage waits for enough slots for up to `maxConcurrentTasksCheck.maxFailures` such intervals.",
)
BARRIER_MAX_CHECK_FAILURES = Setting(
    "spark.scheduler.barrier.maxConcurrentTasksCheck.maxFailures",
    make_int_parser(1),
    "40",
    "The number of check intervals after which a barrier stage without enough slots fails.",
)

# Locality
LOCALITY_WAIT = Setting(
    "spark.locality.wait",
    make_optional_parser(make_duration_parser("ms")),
    "",
    "A fixed wait at each locality level, as in Spark's delay scheduling. Unset: a task waits while the "
    "estimated queue time is below the cost of a remote read.",
)
LOCALITY_WAIT_PROCESS = Setting(
    "spark.locality.wait.process",
    make_optional_parser(make_duration_parser("ms")),
    "",
    "The fixed wait for a preferred executor.",
)
LOCALITY_WAIT_NODE = Setting(
    "spark.locality.wait.node",
    make_optional_parser(make_duration_parser("ms")),
    "",
    "The fixed wait for a preferred node.",
)
LOCALITY_WAIT_RACK = Setting(
    "spark.locality.wait.rack",
    make_optional_parser(make_duration_parser("ms")),
    "",
    "The fixed wait for a preferred zone.",
)
REDUCE_LOCALITY_ENABLED = Setting(
    "spark.shuffle.reduceLocality.enabled",
    parse_boolean,
    "true",
    "Whether a reduce task prefers the locations of its map outputs.",
)
TOPOLOGY_ENABLED = Setting(
    "spark.sparkish.topology.enabled",
    parse_boolean,
    "true",
    "Whether the placement of reduce tasks and executors considers nodes and zones. Set it to false to "
    "measure the effect.",
)

# Failures
TASK_MAX_FAILURES = Setting(
    "spark.task.maxFailures",
    make_int_parser(1),
    "4",
    "The number of failures of one task that fails its job. With `local` or `local[N]`, the default is 1. "
    "`local[N,F]` overrides it with F.",
)
MAX_CONSECUTIVE_ATTEMPTS = Setting(
    "spark.stage.maxConsecutiveAttempts",
    make_int_parser(1),
    "4",
    "The number of consecutive failed attempts that aborts a stage. Attempts that fail because an executor "
    "was lost do not count.",
)
MAX_STAGE_ATTEMPTS = Setting(
    "spark.stage.maxAttempts",
    make_int_parser(1),
    "100",
    "The maximum attempts of one stage within a job, for any cause. A value below "
    "`spark.stage.maxConsecutiveAttempts` is raised to it.",
)
MAX_RESULT_SIZE = Setting(
    "spark.driver.maxResultSize",
    make_size_parser("b"),
    "1g",
    "The maximum total size of one stage's results. 0: no limit.",
)
HEARTBEAT_TIMEOUT = Setting(
    "spark.network.timeout",
    make_interval_parser("s"),
    "120s",
    "The time without a heartbeat after which an executor is considered lost.",
)
MAX_EXECUTOR_FAILURES = Setting(
    "spark.executor.maxNumFailures",
    make_optional_parser(make_int_parser(0)),
    "",
    "The number of executor failures that the app tolerates. Unset: twice the number of executors, and at "
    "least 3.",
    alias="spark.yarn.max.executor.failures",
)
EXECUTOR_FAILURE_VALIDITY_INTERVAL = Setting(
    "spark.executor.failuresValidityInterval",
    make_optional_parser(make_duration_parser("ms")),
    "",
    "The time after which an executor failure no longer counts. Unset: never.",
    alias="spark.yarn.executor.failuresValidityInterval",
)

# Speculation
SPECULATION_ENABLED = Setting(
    "spark.speculation",
    parse_boolean,
    "false",
    "Whether to launch a speculative copy of a slow task on another node.",
)
SPECULATION_INTERVAL = Setting(
    "spark.speculation.interval",
    make_interval_parser("ms"),
    "100ms",
    "The interval between checks for slow tasks.",
)
SPECULATION_MULTIPLIER = Setting(
    "spark.speculation.multiplier",
    _make_number_parser(math.inf),
    "3",
    "A task is slow once it has run this multiple of the median duration.",
)
SPECULATION_QUANTILE = Setting(
    "spark.speculation.quantile",
    _make_number_parser(1),
    "0.9",
    "The fraction of a stage's tasks that must finish before speculation starts.",
)
SPECULATION_MIN_RUNTIME = Setting(
    "spark.speculation.minTaskRuntime",
    make_duration_parser("ms"),
    "100ms",
    "The minimum time that a task runs before it is considered slow.",
)
SPECULATION_DURATION_THRESHOLD = Setting(
    "spark.speculation.task.duration.threshold",
    make_optional_parser(make_duration_parser("ms")),
    "",
    "In a stage that fits on one executor, the duration after which a task is slow.",
)
DECOMMISSION_KILL_INTERVAL = Setting(
    "spark.executor.decommission.killInterval",
    make_optional_parser(make_duration_parser("s")),
    "",
    "The time after which a decommissioning executor is expected to be killed. Tasks that would not finish "
    "by then get a speculative copy.",
)

# Exclusion
EXCLUSION_ENABLED = Setting(
    "spark.excludeOnFailure.enabled",
    parse_boolean,
    "false",
    "Whether to exclude executors and nodes on which tasks fail.",
    alias="spark.blacklist.enabled",
)
STAGE_EXCLUSION_ENABLED = Setting(
    "spark.excludeOnFailure.taskAndStage.enabled",
    make_optional_parser(parse_boolean),
    "",
    "Overrides `spark.excludeOnFailure.enabled` for exclusion from one task or stage.",
)
APP_EXCLUSION_ENABLED = Setting(
    "spark.excludeOnFailure.application.enabled",
    make_optional_parser(parse_boolean),
    "",
    "Overrides `spark.excludeOnFailure.enabled` for exclusion from the whole app.",
)
EXCLUSION_TIMEOUT = Setting(
    "spark.excludeOnFailure.timeout",
    make_interval_parser("ms"),
    "1h",
    "The time for which an executor or node is excluded from the whole app.",
    alias="spark.blacklist.timeout",
)
MAX_TASK_ATTEMPTS_PER_EXECUTOR = Setting(
    "spark.excludeOnFailure.task.maxTaskAttemptsPerExecutor",
    make_int_parser(1),
    "1",
    "The number of a task's failures on an executor that excludes the executor for that task.",
    alias="spark.blacklist.task.maxTaskAttemptsPerExecutor",
)
MAX_TASK_ATTEMPTS_PER_NODE = Setting(
    "spark.excludeOnFailure.task.maxTaskAttemptsPerNode",
    make_int_parser(1),
    "2",
    "The number of a task's failures on a node that excludes the node for that task.",
    alias="spark.blacklist.task.maxTaskAttemptsPerNode",
)
STAGE_MAX_FAILED_TASKS_PER_EXECUTOR = Setting(
    "spark.excludeOnFailure.stage.maxFailedTasksPerExecutor",
    make_int_parser(1),
    "2",
    "The number of failed tasks that excludes an executor for a stage.",
    alias="spark.blacklist.stage.maxFailedTasksPerExecutor",
)
STAGE_MAX_FAILED_EXECUTORS_PER_NODE = Setting(
    "spark.excludeOnFailure.stage.maxFailedExecutorsPerNode",
    make_int_parser(1),
    "2",
    "The number of excluded executors that excludes their node for a stage.",
    alias="spark.blacklist.stage.maxFailedExecutorsPerNode",
)
APP_MAX_FAILED_TASKS_PER_EXECUTOR = Setting(
    "spark.excludeOnFailure.application.maxFailedTasksPerExecutor",
    make_int_parser(1),
    "2",
    "The number of failed tasks, in stages that succeeded, that excludes an executor for the app.",
    alias="spark.blacklist.application.maxFailedTasksPerExecutor",
)
APP_MAX_FAILED_EXECUTORS_PER_NODE = Setting(
    "spark.excludeOnFailure.application.maxFailedExecutorsPerNode",
    make_int_parser(1),
    "2",
    "The number of excluded executors that excludes their node for the app.",
    alias="spark.blacklist.application.maxFailedExecutorsPerNode",
)
EXCLUDE_ON_FETCH_FAILURE = Setting(
    "spark.excludeOnFailure.application.fetchFailure.enabled",
    parse_boolean,
    "false",
    "Whether a single fetch failure excludes the executor that served the block for the app.",
    alias="spark.blacklist.application.fetchFailure.enabled",
)
KILL_EXCLUDED_EXECUTORS = Setting(
    "spark.excludeOnFailure.killExcludedExecutors",
    parse_boolean,
    "false",
    "Whether to replace an executor that is excluded for the app.",
    alias="spark.blacklist.killBlacklistedExecutors",
)
UNSCHEDULABLE_TIMEOUT = Setting(
    "spark.scheduler.excludeOnFailure.unschedulableTaskSetTimeout",
    make_duration_parser("s"),
    "120s",
    "The time that a task which is excluded on every executor waits for a new executor.",
    alias="spark.scheduler.blacklist.unschedulableTaskSetTimeout",
)

# Dynamic allocation
DYNAMIC_ALLOCATION_ENABLED = Setting(
    "spark.dynamicAllocation.enabled",
    parse_boolean,
    "false",
    "Whether to scale the number of executors with the number of pending and running tasks.",
)
MIN_EXECUTORS = Setting(
    "spark.dynamicAllocation.minExecutors", make_int_parser(0), "0", "The minimum number of executors."
)
MAX_EXECUTORS = Setting(
    "spark.dynamicAllocation.maxExecutors",
    make_optional_parser(make_int_parser(1)),
    "",
    "The maximum number of executors. Unset: no limit.",
)
INITIAL_EXECUTORS = Setting(
    "spark.dynamicAllocation.initialExecutors",
    make_int_parser(0),
    "1",
    "The initial number of executors, if it is above the minimum.",
)
ALLOCATION_RATIO = Setting(
    "spark.dynamicAllocation.executorAllocationRatio",
    parse_fraction,
    "1",
    "The fraction of pending and running tasks to request slots for.",
)
BACKLOG_TIMEOUT = Setting(
    "spark.dynamicAllocation.schedulerBacklogTimeout",
    make_duration_parser("s"),
    "1s",
    "The time that tasks are pending before more executors are requested. An app without executors "
    "requests them immediately.",
)
IDLE_TIMEOUT = Setting(
    "spark.dynamicAllocation.executorIdleTimeout",
    make_duration_parser("s"),
    "60s",
    "The idle time after which an executor is removed.",
)
CACHED_IDLE_TIMEOUT = Setting(
    "spark.dynamicAllocation.cachedExecutorIdleTimeout",
    make_optional_parser(make_duration_parser("s")),
    "",
    "The idle timeout of an executor that has cached blocks. Unset: never.",
)
SHUFFLE_IDLE_TIMEOUT = Setting(
    "spark.dynamicAllocation.shuffleTracking.timeout",
    make_optional_parser(make_duration_parser("ms")),
    "",
    "The idle timeout of an executor that has shuffle output which an RDD still references. Unset: never.",
)
