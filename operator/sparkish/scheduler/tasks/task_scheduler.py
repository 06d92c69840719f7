"""The task-level scheduler, like Spark's `TaskSchedulerImpl`."""

from collections.abc import Sequence

from sparkish.model.reports import LossReason, TaskReport, TaskSucceeded
from sparkish.scheduler.cluster_state import ClusterState, Executor, TaskAttempt
from sparkish.scheduler.context import SchedulerContext
from sparkish.scheduler.interfaces import TaskSet
from sparkish.scheduler.locality.preferred_locations import PreferredLocations
from sparkish.scheduler.tasks.barrier import BarrierCoordinator
from sparkish.scheduler.tasks.dispatcher import Dispatcher
from sparkish.scheduler.tasks.health_tracker import HealthTracker
from sparkish.scheduler.tasks.isolation import TaskIsolator
from sparkish.scheduler.tasks.offers import (
    PREFETCH_SECONDS_PER_SLOT,
    OfferRound,
    WorkerOffer,
    prefetch_tasks,
    select_executors_to_offer,
)
from sparkish.scheduler.tasks.task_results import TaskResultHandler
from sparkish.scheduler.tasks.task_set_manager import TaskSetManager
from sparkish.scheduler.tasks.task_set_registry import TaskSetRegistry
from sparkish.scheduler.tasks.unschedulable import StarvationMonitor, UnschedulableTaskSetTracker


class TaskScheduler:
    """Runs task sets on executors: it makes resource offers, and retries the tasks that fail.

    It has no knowledge of lineage or stage inputs. It posts a failure that a retry cannot fix as a
    `TaskSetFailure` event, for the `DAGScheduler`. Its state is in the components that it constructs.

    Invariants, whenever no full round is pending:

    - No executor runs more tasks than it has slots.
    - While a slot is free, every queued task is being revoked, and a task stays pending only due to its
      locality wait, an exclusion, its barrier or an isolated task. A timer then repeats the offer.
    - Each launched attempt ends exactly once, by its report or by the loss of its executor.
    """

    def __init__(self, context: SchedulerContext, cluster: ClusterState) -> None:
        self._context = context
        self._cluster = cluster
        dispatcher = self.dispatcher = Dispatcher(context, cluster)
        registry = self.registry = TaskSetRegistry(context, cluster, dispatcher)
        self.barrier_coordinator = BarrierCoordinator(context.backend, registry)
        self._result_handler = TaskResultHandler(context, dispatcher, registry)
        self.isolator = TaskIsolator(context, cluster, dispatcher, registry)
        self._starvation_monitor = StarvationMonitor(context, cluster, dispatcher, registry)
        # Both are None unless exclusion is enabled.
        self.health_tracker: HealthTracker | None = None
        self.unschedulable_tracker: UnschedulableTaskSetTracker | None = None
        if exclusion := context.settings.exclusion:
            self.health_tracker = HealthTracker(context, exclusion, cluster, dispatcher, registry)
            self.unschedulable_tracker = UnschedulableTaskSetTracker(context, exclusion, cluster, registry)

    def submit_tasks(
        self,
        task_set: TaskSet,
        task_locations: Sequence[PreferredLocations] | None,
        input_bytes: float | None = None,
    ) -> TaskSetManager:
        """Add `task_set` to its pool, revive offers, and return its manager.

        `task_locations` is parallel to `task_set.partitions`, or None if no task has a preference.
        `input_bytes` is the mean input size of a task, if known.
        """
        context = self._context
        manager = self.registry.open_task_set(task_set, task_locations, input_bytes)
        if self.dispatcher.revocable_executors and self._may_precede_queued_tasks(manager):
            self.dispatcher.revoke_all_queued_tasks()
        self._starvation_monitor.start_timer()
        if context.settings.speculation:
            context.call_later(context.settings.speculation.interval_seconds, self._check_speculatable_tasks)
        context.revive_offers()
        return manager

    def _may_precede_queued_tasks(self, manager: TaskSetManager) -> bool:
        """Return whether the new `manager` may have a higher priority than an older task set."""
        root_pool = self.registry.root_pool
        return root_pool.spec.mode == "FAIR" or root_pool.managers[-1] is not manager

    # Offers

    def make_offers(self) -> None:
        """Run a full round, over the free executors in random order."""
        self._context.begin_full_round()
        managers = self.registry.managers_by_id.values()
        offers = [
            WorkerOffer(executor, executor.slot_count - len(executor.running_tasks))
            for executor in select_executors_to_offer(self._cluster, managers, self.isolator.is_active)
        ]
        if len(offers) > 1:
            self._context.rng.shuffle(offers)
        self.run_offer_round(offers, is_full_round=True)

    def offer_executor(self, executor: Executor) -> None:
        """Run a partial round for `executor`, unless a full round, with better locality, is pending."""
        if (
            not self._context.is_full_round_pending
            and executor.is_schedulable
            and self.registry.managers_by_id
        ):
            offer = WorkerOffer(executor, executor.slot_count - len(executor.running_tasks))
            self.run_offer_round([offer], is_full_round=False)

    def run_offer_round(self, offers: list[WorkerOffer], *, is_full_round: bool) -> None:
        """Launch tasks on `offers`, like Spark's `resourceOffers`, and then prefetch or revoke tasks."""
        dispatcher, cluster, now = self.dispatcher, self._cluster, self._context.clock()
        first_task_id = dispatcher.next_task_id
        if self.isolator.is_active:
            offers = self.isolator.filter_offers(offers, is_full_round, now)
        if managers := OfferRound(dispatcher, offers, is_full_round, now).assign_tasks(
            self.registry.root_pool
        ):
            if not cluster.free_executors and managers[0].estimated_task_seconds <= PREFETCH_SECONDS_PER_SLOT:
                self._prefetch_tasks(managers, offers, now)
            dispatcher.flush_launches()
            if cluster.free_executors or not cluster.schedulable_executors:
                self._schedule_next_round(managers, is_full_round, now)
            if self.unschedulable_tracker:
                has_launched = dispatcher.next_task_id > first_task_id
                self.unschedulable_tracker.finish_offer_round(managers, has_launched)
        if dispatcher.revocable_executors and cluster.free_executors:
            dispatcher.revoke_all_queued_tasks()

    def _prefetch_tasks(self, managers: list[TaskSetManager], offers: list[WorkerOffer], now: float) -> None:
        """Queue tasks of the first of `managers` on the executors of `offers`."""
        # Prefetching assigns future slots now, but the fair shares may differ by the time they are free.
        if len(managers) > 1 and self._context.settings.scheduling_mode == "FAIR":
            return
        for offer in offers:
            prefetch_tasks(managers[0], offer.executor, self._cluster, self.dispatcher, now)

    def _schedule_next_round(self, managers: list[TaskSetManager], is_full_round: bool, now: float) -> None:
        """Schedule a full round if any of `managers` still has launchable tasks after this round."""
        context = self._context
        for manager in managers:
            if not manager.has_launchable_tasks:
                continue
            if manager.task_set.is_barrier:
                self._starvation_monitor.check_barrier_slots(manager)
                if not is_full_round:
                    context.revive_offers()
            round_time = now + context.settings.revive_interval_seconds
            if now < manager.locality_wait.next_offer_time < round_time:
                round_time = manager.locality_wait.next_offer_time
            context.timers.call_at(round_time, context.revive_offers)

    def _check_speculatable_tasks(self) -> None:
        context, managers = self._context, self.registry.managers_by_id
        now = context.clock()
        for manager in managers.values():
            if manager.check_speculatable_tasks(now):
                context.revive_offers()
        if managers and context.settings.speculation:
            context.call_later(context.settings.speculation.interval_seconds, self._check_speculatable_tasks)

    # Task reports and executors

    def handle_partial_result(self, attempt: TaskAttempt, byte_count: int) -> None:
        manager = self.registry.managers_by_id[attempt.task_set.id]
        self._result_handler.handle_partial_result(manager, attempt, byte_count)

    def handle_task_report(self, executor: Executor, report: TaskReport, now: float) -> TaskAttempt | None:
        """End the attempt that `report` is for. Return it if it finished its partition, and otherwise None.

        Ignore a duplicate report, and one for an attempt that does not run on `executor`.
        """
        attempt = self.dispatcher.attempts.get(report.task_id)
        if attempt is None or attempt.executor_id != executor.id:
            return None
        manager = self.registry.managers_by_id[attempt.task_set.id]
        if type(report) is TaskSucceeded and not attempt.is_killed:
            is_accepted = self._result_handler.handle_successful_task(manager, attempt, report, now)
            if self.health_tracker and not manager.unfinished_count:
                self.health_tracker.handle_successful_task_set(manager)
            elif attempt.task_set.is_barrier:
                self.barrier_coordinator.abort_if_deadlocked(manager)
        else:
            is_accepted = False
            self._result_handler.handle_failed_task(manager, attempt, executor, report, now)
            if manager.has_launchable_tasks:
                self._context.revive_offers()
        self.dispatcher.remove_task(executor, attempt, now)
        if manager.is_zombie:
            self.registry.close_if_done(manager)
        return attempt if is_accepted else None

    def handle_executor_added(self, executor: Executor) -> None:
        if self.health_tracker:
            self.health_tracker.handle_executor_added(executor)
        self.registry.recompute_locality_levels()
        # Other executors may be idle only because the locality wait reserved tasks for the missing ones.
        is_target_reached = len(self._cluster.executors) == self._cluster.target_executor_count
        if is_target_reached and self.registry.managers_by_id:
            self._context.revive_offers()
        self.offer_executor(executor)

    def handle_executor_disconnected(self, executor: Executor) -> None:
        """Handle the removal of `executor` from the cluster. Its tasks stay until `handle_executor_lost`."""
        self.dispatcher.handle_executor_disconnected(executor)
        self.registry.handle_capacity_change()

    def handle_executor_lost(self, executor: Executor, reason: LossReason) -> None:
        """End and retry the attempts of the disconnected `executor`."""
        if self.health_tracker:
            self.health_tracker.handle_executor_lost(executor)
        is_memory_shared = len(executor.running_tasks) + len(executor.queued_tasks) > 1
        # Newest first, so that removing a running attempt does not start a queued one.
        for attempt in [
            *reversed(executor.queued_tasks.values()),
            *reversed(executor.running_tasks.values()),
        ]:
            manager = self.registry.managers_by_id[attempt.task_set.id]
            self._result_handler.handle_lost_task(manager, attempt, executor, reason, is_memory_shared)
            self.dispatcher.remove_task(executor, attempt, self._context.clock())
            self.registry.close_if_done(manager)
            self._context.revive_offers()
