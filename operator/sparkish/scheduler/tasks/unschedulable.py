"""Detects task sets that cannot launch, for lack of slots or due to exclusion, and warns or aborts."""

from sparkish.scheduler.cluster_state import ClusterState, Executor
from sparkish.scheduler.context import SchedulerContext
from sparkish.scheduler.interfaces import JobFailure
from sparkish.scheduler.internal_events import ExecutorRemovalRequested
from sparkish.scheduler.tasks.dispatcher import Dispatcher
from sparkish.scheduler.tasks.task_set_manager import TaskSetManager
from sparkish.scheduler.tasks.task_set_registry import TaskSetRegistry
from sparkish.settings.scheduler import ExclusionSettings
from sparkish.settings.scheduler_keys import EXCLUSION_ENABLED, TASK_CPUS


class StarvationMonitor:
    """Warns every `spark.starvation.timeout` while tasks are pending and none runs.

    It aborts only barrier task sets. Its timer runs while any task set is open.
    """

    def __init__(
        self,
        context: SchedulerContext,
        cluster: ClusterState,
        dispatcher: Dispatcher,
        registry: TaskSetRegistry,
    ) -> None:
        self._context = context
        self._cluster = cluster
        self._dispatcher = dispatcher
        self._registry = registry
        self._is_timer_running = False
        # `Dispatcher.next_task_id` when the timer was started. If it is unchanged, no task was launched.
        self._initial_task_id = 0

    def start_timer(self) -> None:
        if not self._is_timer_running:
            self._is_timer_running = True
            self._initial_task_id = self._dispatcher.next_task_id
            self._context.call_later(
                self._context.settings.starvation_timeout_seconds, self._check_starvation
            )

    def _check_starvation(self) -> None:
        self._is_timer_running = False
        managers = self._registry.root_pool.get_sorted_task_sets()
        is_idle = not self._dispatcher.attempts and self._dispatcher.next_task_id == self._initial_task_id
        if managers and is_idle:
            stage_id, cause = managers[0].task_set.stage_id, self._describe_cause(managers[0])
            self._context.emit_warning(f"No task of stage {stage_id} can launch: {cause}")
        for manager in managers:
            self.check_barrier_slots(manager)
        if self._registry.managers_by_id:
            self.start_timer()

    def check_barrier_slots(self, manager: TaskSetManager) -> None:
        """Abort a barrier task set with more tasks than the app has slots, once no more are expected."""
        if not manager.task_set.is_barrier or manager.unfinished_count <= self._cluster.total_slots:
            return
        settings = self._context.settings
        elapsed_seconds = self._context.clock() - manager.submit_time
        if elapsed_seconds >= settings.barrier_slots_timeout_seconds or (
            settings.is_local and self._cluster.executors
        ):
            message = f"Stage {manager.task_set.stage_id} cannot run: {self._describe_cause(manager)}"
            self._registry.abort_task_set(manager, JobFailure(message))

    def _describe_cause(self, manager: TaskSetManager) -> str:
        """Return why the tasks of `manager` cannot launch."""
        cluster = self._cluster
        if not cluster.executors:
            return "no executor has registered. Check that the cluster has the resources for one"
        if not any(executor.slot_count for executor in cluster.executors.values()):
            return (
                f"no executor has the {self._context.settings.task_cpus} cores that {TASK_CPUS.key} requires"
            )
        if not cluster.schedulable_executors:
            return "every executor is decommissioning or excluded"
        if manager.task_set.is_barrier:
            return (
                f"a barrier stage needs a slot for each of its {manager.unfinished_count} tasks at once, "
                f"and the app has {cluster.total_slots}"
            )
        return "its tasks are excluded from the free executors, or are waiting for better locality"


class UnschedulableTaskSetTracker:
    """Requests a new executor for a task that is excluded on all, and aborts its task set after a timeout.

    Only this class writes `abort_deadlines`. As in Spark, a launch by any task set cancels all deadlines.
    """

    def __init__(
        self,
        context: SchedulerContext,
        settings: ExclusionSettings,
        cluster: ClusterState,
        registry: TaskSetRegistry,
    ) -> None:
        self._context = context
        self._settings = settings
        self._cluster = cluster
        self._registry = registry
        # By task set id. Dynamic allocation requests additional executors for these sets.
        self.abort_deadlines: dict[int, float] = {}

    def finish_offer_round(self, managers: list[TaskSetManager], has_launched: bool) -> None:
        """Check the `managers` that took part in a round, unless the round launched a task."""
        if has_launched:
            self.abort_deadlines.clear()
            return
        for manager in managers:
            if manager.task_set.id not in self.abort_deadlines and self._is_unschedulable(manager):
                self._request_executor(manager)

    def _is_unschedulable(self, manager: TaskSetManager) -> bool:
        """Return whether the app has executors, and the set's next task is excluded on all of them."""
        partition, is_excluded = manager.pending_tasks.peek_next_task(), manager.is_task_excluded
        if manager.is_zombie or partition is None:
            return False
        executors = self._cluster.schedulable_executors.values()
        is_excluded_everywhere = all(
            is_excluded and is_excluded(partition, executor) for executor in executors
        )
        return is_excluded_everywhere and bool(self._list_executors_with_slots())

    def _list_executors_with_slots(self) -> list[Executor]:
        return [executor for executor in self._cluster.list_active_executors() if executor.slot_count]

    def _request_executor(self, manager: TaskSetManager) -> None:
        """Have an idle executor replaced, or rely on dynamic allocation. Abort if neither is possible."""
        context, executors = self._context, self._list_executors_with_slots()
        idle_executor = next((executor for executor in executors if not executor.running_tasks), None)
        if idle_executor is None and context.settings.allocation is None:
            self._abort_task_set(manager)
            return
        deadline = context.clock() + self._settings.unschedulable_timeout_seconds
        self.abort_deadlines[manager.task_set.id] = deadline
        context.timers.call_at(deadline, self._abort_expired_task_sets)
        if idle_executor is not None:
            reason = "a pending task is excluded on every executor"
            context.event_queue.post_event(ExecutorRemovalRequested(idle_executor.id, reason))

    def _abort_expired_task_sets(self) -> None:
        for task_set_id, deadline in list(self.abort_deadlines.items()):
            if deadline > self._context.clock():
                self._context.timers.call_at(deadline, self._abort_expired_task_sets)
                continue
            del self.abort_deadlines[task_set_id]
            manager = self._registry.managers_by_id.get(task_set_id)
            if manager and not manager.is_zombie and manager.pending_tasks.all_tasks.pending_count:
                self._abort_task_set(manager)

    def _abort_task_set(self, manager: TaskSetManager) -> None:
        partition, last_failure = manager.pending_tasks.peek_next_task(), manager.last_failure
        message = (
            f"The task for partition {partition} of stage {manager.task_set.stage_id} is unschedulable: "
            f"it is excluded on every executor (see {EXCLUSION_ENABLED.key})"
        )
        if last_failure:
            message += f". Most recent failure in the stage: {last_failure.message}"
        task_report = last_failure.task_report if last_failure else None
        is_out_of_memory = last_failure is not None and last_failure.is_out_of_memory
        self._registry.abort_task_set(
            manager,
            JobFailure(
                message, task_report=task_report, partition=partition, is_out_of_memory=is_out_of_memory
            ),
        )
