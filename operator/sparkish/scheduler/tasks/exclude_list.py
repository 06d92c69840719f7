"""The two policies that keep a task set's retries off the executors and hosts where its tasks failed."""

from collections import Counter, defaultdict
from collections.abc import Callable

from sparkish.scheduler.cluster_state import ClusterState, Executor
from sparkish.settings.scheduler import ExclusionSettings
from sparkish.util.backoff import Backoff

# How long a retry waits for a slot on another host, by the number of earlier failures of its task.
OTHER_HOST_BACKOFF = Backoff(initial_delay=1.0, max_delay=64.0, factor=4.0)


class TaskSetExcludeList:
    """The exclusions within one task set under `spark.excludeOnFailure.enabled`. They never expire."""

    def __init__(self, settings: ExclusionSettings, clock: Callable[[], float]) -> None:
        self._settings = settings
        self._clock = clock
        # By (partition, executor id), and by (partition, host).
        self._failure_counts_by_executor: Counter[tuple[int, str]] = Counter()
        self._failure_counts_by_host: Counter[tuple[int, str]] = Counter()
        # The executors that are excluded for the whole task set.
        self._excluded_executor_ids_by_host: defaultdict[str, set[str]] = defaultdict(set)
        # By executor and partition: the time of the last failure. `HealthTracker` reads it.
        self.failure_times: defaultdict[Executor, dict[int, float]] = defaultdict(dict)

    def record_failure(self, partition: int, executor: Executor) -> None:
        self._failure_counts_by_executor[partition, executor.id] += 1
        self._failure_counts_by_host[partition, executor.host] += 1
        self.failure_times[executor][partition] = self._clock()
        if len(self.failure_times[executor]) >= self._settings.stage_max_failed_tasks_per_executor:
            self._excluded_executor_ids_by_host[executor.host].add(executor.id)

    def is_executor_excluded(self, executor: Executor) -> bool:
        """Return whether `executor` or its host is excluded for every task of the set."""
        excluded_ids = self._excluded_executor_ids_by_host.get(executor.host, ())
        return (
            executor.id in excluded_ids
            or len(excluded_ids) >= self._settings.stage_max_failed_executors_per_node
        )

    def is_task_excluded(self, partition: int, executor: Executor) -> bool:
        settings = self._settings
        return (
            self._failure_counts_by_executor[partition, executor.id]
            >= settings.max_task_attempts_per_executor
            or self._failure_counts_by_host[partition, executor.host] >= settings.max_task_attempts_per_node
            or self.is_executor_excluded(executor)
        )


class TemporaryExcludeList:
    """The default policy: a retry avoids the hosts where its task failed, until `OTHER_HOST_BACKOFF` expires.

    It never makes a task unschedulable: the exclusion applies only while some other host has an executor.
    """

    def __init__(self, cluster: ClusterState, clock: Callable[[], float]) -> None:
        self._cluster = cluster
        self._clock = clock
        # By partition: the host of each failure, and when the exclusion expires.
        self._failed_hosts: dict[int, list[str]] = {}
        self._expiry_times: dict[int, float] = {}

    def record_failure(self, partition: int, executor: Executor) -> None:
        failed_hosts = self._failed_hosts.setdefault(partition, [])
        self._expiry_times[partition] = self._clock() + OTHER_HOST_BACKOFF.get_delay(len(failed_hosts))
        failed_hosts.append(executor.host)

    def is_task_excluded(self, partition: int, executor: Executor) -> bool:
        failed_hosts = self._failed_hosts.get(partition)
        return (
            failed_hosts is not None
            and executor.host in failed_hosts
            and self._clock() < self._expiry_times[partition]
            and any(host not in failed_hosts for host in self._cluster.executors_by_host)
        )
