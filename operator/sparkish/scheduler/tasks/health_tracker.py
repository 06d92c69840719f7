"""Application-level exclusion of executors and nodes, under `spark.excludeOnFailure.enabled`."""

import math

from sparkish.scheduler.cluster_state import ClusterState, Executor
from sparkish.scheduler.context import SchedulerContext
from sparkish.scheduler.internal_events import ExecutorRemovalRequested
from sparkish.scheduler.tasks.dispatcher import Dispatcher
from sparkish.scheduler.tasks.exclude_list import TaskSetExcludeList
from sparkish.scheduler.tasks.task_set_manager import TaskSetManager
from sparkish.scheduler.tasks.task_set_registry import TaskSetRegistry
from sparkish.settings.scheduler import ExclusionSettings


class HealthTracker:
    """Excludes executors and hosts from all offers until `spark.excludeOnFailure.timeout` expires.

    Only this class writes its fields. An excluded executor, or one on an excluded host, is not schedulable. A
    host's exclusion expires together with that of the executor that caused it.
    """

    def __init__(
        self,
        context: SchedulerContext,
        settings: ExclusionSettings,
        cluster: ClusterState,
        dispatcher: Dispatcher,
        registry: TaskSetRegistry,
    ) -> None:
        self._context = context
        self._settings = settings
        self._cluster = cluster
        self._dispatcher = dispatcher
        self._registry = registry
        # The recent task failures on each registered executor that is still below the limit.
        self._failure_times: dict[Executor, list[float]] = {}
        # Both map to the time at which the exclusion expires.
        self._excluded_executors: dict[Executor, float] = {}
        self.excluded_hosts: dict[str, float] = {}

    def is_excluded(self, executor: Executor) -> bool:
        return executor in self._excluded_executors or executor.host in self.excluded_hosts

    def handle_executor_added(self, executor: Executor) -> None:
        if executor.host in self.excluded_hosts:
            self._cluster.disable_offers(executor)
            reason = f"its node {executor.host} is excluded"
            self._context.event_queue.post_event(ExecutorRemovalRequested(executor.id, reason))

    def handle_executor_lost(self, executor: Executor) -> None:
        self._failure_times.pop(executor, None)

    def handle_successful_task_set(self, manager: TaskSetManager) -> None:
        """Count the set's task failures against their executors.

        Failed task sets are not counted, since their failures may be due to a task and not to an executor.
        """
        if not isinstance(manager.exclude_list, TaskSetExcludeList):
            return
        cutoff_time = self._context.clock() - self._settings.timeout_seconds
        for executor, times_by_partition in manager.exclude_list.failure_times.items():
            failure_times = [*self._failure_times.pop(executor, ()), *times_by_partition.values()]
            failure_times = [time for time in failure_times if time >= cutoff_time]
            if len(failure_times) >= self._settings.app_max_failed_tasks_per_executor:
                self._exclude_executor(executor, f"{len(failure_times)} tasks failed on it")
            elif executor.id in self._cluster.executors:
                self._failure_times[executor] = failure_times

    def handle_fetch_failure(self, server: Executor) -> None:
        """Handle a failure to fetch a shuffle block from `server`."""
        if self._settings.exclude_on_fetch_failure:
            self._exclude_executor(server, "a shuffle block could not be fetched from it")

    def _exclude_executor(self, executor: Executor, reason: str) -> None:
        """Exclude `executor`, and also its host if that reaches the limit of excluded executors."""
        if executor in self._excluded_executors:
            return
        context, host = self._context, executor.host
        expiry_time = self._excluded_executors[executor] = context.clock() + self._settings.timeout_seconds
        self._schedule_expiry(expiry_time)
        context.emit_warning(f"Executor {executor.id} on {host} is excluded: {reason}")
        excluded_count = sum(excluded.host == host for excluded in self._excluded_executors)
        if (
            excluded_count >= self._settings.app_max_failed_executors_per_node
            and host not in self.excluded_hosts
        ):
            self.excluded_hosts[host] = expiry_time
            context.emit_warning(f"Node {host} is excluded: it has {excluded_count} excluded executors")
        for host_executor in list(self._cluster.executors_by_host.get(host, {}).values()):
            if self.is_excluded(host_executor):
                self._cluster.disable_offers(host_executor)
                self._dispatcher.revoke_queued_tasks(host_executor)
                if self._settings.kill_excluded_executors:
                    context.event_queue.post_event(
                        ExecutorRemovalRequested(host_executor.id, "it is excluded")
                    )
        self._registry.handle_capacity_change()

    def _schedule_expiry(self, expiry_time: float) -> None:
        # As in Spark, an exclusion still holds at exactly its expiry time.
        self._context.timers.call_at(math.nextafter(expiry_time, math.inf), self._expire_exclusions)

    def _expire_exclusions(self) -> None:
        now = self._context.clock()
        self._excluded_executors = {
            executor: expiry_time
            for executor, expiry_time in self._excluded_executors.items()
            if expiry_time >= now
        }
        self.excluded_hosts = {
            host: expiry_time for host, expiry_time in self.excluded_hosts.items() if expiry_time >= now
        }
        # Hosts need no timer of their own: each shares its expiry time with one of its executors.
        if self._excluded_executors:
            self._schedule_expiry(min(self._excluded_executors.values()))
        for executor in self._cluster.executors.values():
            if not self.is_excluded(executor):
                self._cluster.enable_offers(executor)
        self._registry.recompute_locality_levels()
        self._context.revive_offers()
