"""The scheduler's entry point: it constructs the components, and routes each call of the driver to them."""

from collections.abc import Callable, Mapping, Sequence
from random import Random

from sparkish.model.blocks import CacheBlock, StorageKey
from sparkish.model.events import Event
from sparkish.model.lineage import GROUP_PROPERTY, TAGS_PROPERTY, JobRequest
from sparkish.model.reports import LossReason, TaskReport, TaskSucceeded
from sparkish.scheduler.blocks.block_manager_master import BlockManagerMaster
from sparkish.scheduler.blocks.map_output_tracker import BlockLocation
from sparkish.scheduler.cluster_state import ClusterState
from sparkish.scheduler.context import SchedulerContext
from sparkish.scheduler.dag.dag_scheduler import DAGScheduler
from sparkish.scheduler.dag.stage import Job
from sparkish.scheduler.executors.allocation import ExecutorAllocationManager
from sparkish.scheduler.executors.decommission import DecommissionManager
from sparkish.scheduler.executors.demand import DemandPlanner
from sparkish.scheduler.executors.relocation import RelocationManager
from sparkish.scheduler.executors.tracker import ExecutorTracker
from sparkish.scheduler.interfaces import BlockMigration, JobFailure, JobListener, SchedulerBackend
from sparkish.scheduler.internal_events import (
    ExecutorFailureLimitExceeded,
    ExecutorRemovalRequested,
    ExecutorsChanged,
    Priority,
)
from sparkish.scheduler.tasks.task_scheduler import TaskScheduler
from sparkish.settings.scheduler import SchedulerSettings


class Scheduler:
    """The facade through which the driver makes every change to the scheduler's state, from a single thread.

    Each method updates the state, and before it returns makes the resulting calls on `backend`, on job
    listeners and on `emit_event`. Nothing here blocks or does I/O. The caller must call `make_offers` after
    `SchedulerBackend.revive_offers`, and `run_due_timers` once `clock` reaches `get_next_deadline()`.

    The internal event queue is empty whenever a method returns.
    """

    def __init__(
        self,
        settings: SchedulerSettings,
        backend: SchedulerBackend,
        clock: Callable[[], float],
        rng: Random,
        emit_event: Callable[[Event], None],
    ) -> None:
        context = self._context = SchedulerContext(settings, backend, clock, rng, emit_event)
        self._event_queue = context.event_queue
        cluster = self.cluster = ClusterState()
        master = self.block_manager_master = BlockManagerMaster(backend)
        task_scheduler = self.task_scheduler = TaskScheduler(context, cluster)
        self.dag_scheduler = DAGScheduler(context, cluster, master, task_scheduler)
        graph, recovery = self.dag_scheduler.graph, self.dag_scheduler.recovery
        tracker = self._executor_tracker = ExecutorTracker(context, cluster, master, task_scheduler, recovery)
        self._decommission_manager = DecommissionManager(context, cluster, master, task_scheduler, tracker)
        allocation_manager = None
        if settings.allocation:
            allocation_manager = ExecutorAllocationManager(
                settings.allocation, cluster, master, task_scheduler, graph, clock()
            )
        relocation_manager = RelocationManager(cluster, master, self._decommission_manager)
        self._demand_planner = DemandPlanner(
            context, cluster, task_scheduler, graph, tracker, relocation_manager, allocation_manager
        )
        # Set after `stop` or too many executor failures. Every later job fails with it.
        self._job_rejection: JobFailure | None = None

    def start(self) -> None:
        self._context.backend.start()

    def stop(self) -> None:
        """Cancel all live and later jobs."""
        self._job_rejection = JobFailure("The SparkContext was stopped", cancelled=True)
        self.cancel_all_jobs("the SparkContext was stopped")

    # Jobs

    def submit_job(self, job_id: int, request: JobRequest, listener: JobListener) -> None:
        self.dag_scheduler.submit_job(Job(job_id, request, listener), self._job_rejection)
        self._demand_planner.handle_job_submitted()

    def cancel_job(self, job_id: int, reason: str) -> None:
        self.dag_scheduler.end_job(job_id, JobFailure(f"Job {job_id} cancelled: {reason}", cancelled=True))

    def cancel_job_group(self, group: str, reason: str) -> None:
        self._cancel_matching_jobs(lambda properties: properties.get(GROUP_PROPERTY) == group, reason)

    def cancel_jobs_with_tag(self, tag: str, reason: str) -> None:
        self._cancel_matching_jobs(
            lambda properties: tag in properties.get(TAGS_PROPERTY, "").split(","), reason
        )

    def cancel_all_jobs(self, reason: str) -> None:
        self._cancel_matching_jobs(lambda _: True, reason)

    def _cancel_matching_jobs(self, predicate: Callable[[Mapping[str, str]], bool], reason: str) -> None:
        """Cancel the live jobs whose local properties satisfy `predicate`."""
        for job in list(self.dag_scheduler.graph.jobs.values()):
            if predicate(job.request.properties):
                self.cancel_job(job.id, reason)

    # Executors

    @property
    def total_slots(self) -> int:
        """The slots of the executors that are neither decommissioning nor excluded."""
        return self.cluster.total_slots

    def is_known_executor(self, executor_id: str) -> bool:
        """Return whether the executor is registered, disconnected or recently lost."""
        return executor_id in self.cluster.executors or self._executor_tracker.is_disconnected_or_lost(
            executor_id
        )

    def get_executor_host(self, executor_id: str) -> str:
        return self.cluster.executors[executor_id].host

    def register_executor(self, executor_id: str, host: str, rack: str | None, cores: int) -> None:
        self._executor_tracker.register_executor(executor_id, host, rack, cores)
        self._decommission_manager.handle_executor_registered(executor_id)
        self._dispatch_events()

    def record_heartbeat(self, executor_id: str) -> None:
        """Reset the executor's heartbeat timeout. Any message from it counts as a heartbeat."""
        if executor := self.cluster.executors.get(executor_id):
            self._executor_tracker.record_heartbeat(executor, self._context.clock())

    def handle_executor_disconnected(self, executor_id: str) -> None:
        """Unregister the executor and its blocks. Its tasks wait for `handle_executor_lost`, or a timeout."""
        self._executor_tracker.handle_executor_disconnected(executor_id)
        self._dispatch_events()

    def handle_executor_lost(self, executor_id: str, reason: LossReason) -> None:
        """Unregister the executor and retry its tasks. They count as failed if `reason.app_fault` is set."""
        self._executor_tracker.handle_executor_lost(executor_id, reason)
        self._collect_garbage()
        self._dispatch_events()

    def decommission_executor(self, executor_id: str) -> None:
        """Stop offering the executor, migrate its blocks, and remove it once its tasks have finished."""
        self._decommission_manager.decommission_executor(executor_id)
        self._dispatch_events()

    def handle_migration_result(self, migration: BlockMigration, is_copied: bool) -> None:
        """Complete a `SchedulerBackend.migrate_blocks` call. `is_copied` is whether the copy succeeded."""
        self._decommission_manager.handle_migration_result(migration, is_copied)
        self._collect_garbage()
        self._dispatch_events()

    def set_topology(self, rack_by_host: Mapping[str, str | None]) -> None:
        """Set the cluster's nodes, each with its zone or None."""
        self.cluster.set_topology(rack_by_host)

    def set_executor_count(self, count: int) -> None:
        """Set the number of executors that the app should have. Dynamic allocation ignores it."""
        self._demand_planner.set_executor_count(count)

    def set_executor_bounds(self, min_executors: int, max_executors: int) -> None:
        """Set the bounds for dynamic allocation, if it is enabled."""
        self._demand_planner.set_executor_bounds(min_executors, max_executors)

    # Tasks

    def make_offers(self) -> None:
        """Offer the free slots of all executors to the pending tasks."""
        self.task_scheduler.make_offers()
        if self._event_queue.heap:
            self._dispatch_events()

    def handle_task_reports(self, executor_id: str, reports: Sequence[TaskReport]) -> None:
        """Process one executor's `reports` in order, and then offer its free slots."""
        executor = self.cluster.executors.get(executor_id)
        if executor is None:
            return
        task_scheduler, queued_events, now = (
            self.task_scheduler,
            self._event_queue.heap,
            self._context.clock(),
        )
        self._executor_tracker.record_heartbeat(executor, now)
        for report in reports:
            if type(report) is not TaskSucceeded:
                task_scheduler.handle_task_report(executor, report, now)
            else:
                if report.map_output is not None:
                    self._discard_output_if_killed(executor_id, report.task_id)
                if attempt := task_scheduler.handle_task_report(executor, report, now):
                    self.dag_scheduler.handle_task_success(attempt, report, executor)
            if queued_events:
                # The other events wait for the end of the batch, since they may remove this executor.
                self._dispatch_events(Priority.TASK_SET)
        task_scheduler.dispatcher.emit_deferred_starts(now)
        task_scheduler.offer_executor(executor)
        if queued_events:
            self._dispatch_events()

    def accept_partial_result(self, task_id: int, byte_count: int) -> bool:
        """Return whether the task's result, of which `byte_count` bytes have arrived, is still needed.

        Concurrent results that together exceed `spark.driver.maxResultSize` fail the job before they are
        complete, so that they cannot exhaust the driver's memory.
        """
        attempt = self.task_scheduler.dispatcher.attempts.get(task_id)
        if attempt is not None and not attempt.is_killed:
            self.task_scheduler.handle_partial_result(attempt, byte_count)
            self._dispatch_events()
        return attempt is not None and not attempt.is_killed

    def _discard_output_if_killed(self, executor_id: str, task_id: int) -> None:
        """Delete the file of a map task that succeeded before its kill arrived."""
        attempt = self.task_scheduler.dispatcher.attempts.get(task_id)
        if attempt is not None and attempt.is_killed and attempt.task_set.shuffle_id is not None:
            self.block_manager_master.discard_map_output(executor_id, attempt.task_set.shuffle_id, task_id)

    def can_commit(self, task_id: int) -> bool:
        """Return whether the task may commit its partition's output, and if so grant it the commit lock."""
        attempt = self.task_scheduler.dispatcher.attempts.get(task_id)
        return attempt is not None and self.dag_scheduler.can_commit(attempt)

    def handle_barrier_request(self, task_id: int, message: str) -> None:
        """Record that the task is blocked at a barrier, until `SchedulerBackend.release_barrier`."""
        if attempt := self.task_scheduler.dispatcher.attempts.get(task_id):
            self.task_scheduler.barrier_coordinator.handle_barrier_request(attempt, message)
            self._dispatch_events()

    # Blocks

    def locate_shuffle_blocks(self, shuffle_id: int, reducer: int) -> list[list[BlockLocation]] | None:
        """Return the blocks of `reducer` and of some later reducers, or None if a map output is missing."""
        return self.block_manager_master.map_output_tracker.locate_blocks(shuffle_id, reducer)

    def locate_cached_block(self, cache_id: int, partition: int) -> str | None:
        """Return the id of the executor that stores the block, or None if it is not cached."""
        return self.block_manager_master.cache_tracker.locate_block(cache_id, partition)

    def commit_cached_block(
        self, task_id: int, block: CacheBlock, unreadable_location: str | None = None
    ) -> bool:
        """Return whether the task's executor must publish its copy of `block`, and if so register that copy.

        `unreadable_location` is the executor from which the task failed to read a registered copy, if any.
        """
        attempt = self.task_scheduler.dispatcher.attempts.get(task_id)
        if attempt is None or attempt.executor_id not in self.cluster.executors:
            return False
        if not self.dag_scheduler.can_cache(attempt, block):
            return False
        return self.block_manager_master.commit_cached_block(block, attempt.executor_id, unreadable_location)

    def pin_cache(self, cache_id: int) -> None:
        """Disable eviction of the cache's blocks, for a local checkpoint."""
        self.block_manager_master.pin_cache(cache_id)

    def confirm_pin(self, executor_id: str, cache_id: int) -> None:
        """Complete a `SchedulerBackend.pin_cache` call. The executor has reported all earlier evictions."""
        self.block_manager_master.confirm_pin(executor_id, cache_id)

    def select_pinned_caches(self, blocks: Sequence[CacheBlock]) -> list[int]:
        """Return the sorted ids of the pinned caches that `blocks` belong to."""
        return self.block_manager_master.select_pinned_caches(blocks)

    def is_cache_checkpointed(self, cache_id: int) -> bool:
        """Return whether the cache was complete, with all pins confirmed, when its checkpoint job ended."""
        return cache_id in self.block_manager_master.checkpointed_cache_ids

    def remove_evicted_blocks(self, executor_id: str, blocks: Sequence[CacheBlock]) -> None:
        self.block_manager_master.remove_evicted_blocks(executor_id, blocks)
        self._demand_planner.schedule_update()

    def release_storage(self, key: StorageKey) -> None:
        """Delete a cache or a shuffle permanently, once the jobs submitted so far no longer use it."""
        self.block_manager_master.release_storage(key)
        self._collect_garbage()

    def clean_shuffle(self, shuffle_id: int) -> None:
        """Delete a shuffle's files once no stage uses them. A later job may recompute them."""
        self.block_manager_master.clean_shuffle(shuffle_id)
        self._collect_garbage()

    def _collect_garbage(self) -> None:
        self.block_manager_master.collect_garbage(self.dag_scheduler.graph)
        # An executor that lost its last block may now be removable.
        self._demand_planner.schedule_update()

    # Timers and internal events

    def get_next_deadline(self) -> float | None:
        """Return the clock time at which `run_due_timers` must next be called, or None if no timer is set."""
        return self._context.timers.get_next_deadline()

    def run_due_timers(self) -> None:
        for callback in self._context.timers.pop_due_callbacks(self._context.clock()):
            callback()
            self._dispatch_events()

    def discount_stall(self, stall_seconds: float) -> None:
        """Exclude `stall_seconds`, in which the driver could not receive messages, from executor timeouts."""
        self._executor_tracker.discount_stall(stall_seconds)

    def _dispatch_events(self, last_priority: Priority = Priority.APPLICATION) -> None:
        """Dispatch the queued events up to `last_priority`, including those that their handlers post."""
        while (event := self._event_queue.pop_event(last_priority)) is not None:
            match event:
                case ExecutorRemovalRequested():
                    self._executor_tracker.remove_executor(event.executor_id, event.reason)
                case ExecutorsChanged():
                    self._demand_planner.schedule_update()
                case ExecutorFailureLimitExceeded():
                    self._fail_application(event.failure)
                case _:
                    self.dag_scheduler.handle_task_set_failure(event)

    def _fail_application(self, failure: JobFailure) -> None:
        """Fail all live and later jobs with `failure`, unless jobs are already being rejected."""
        if self._job_rejection is None:
            self._job_rejection = failure
            for job_id in list(self.dag_scheduler.graph.jobs):
                self.dag_scheduler.end_job(job_id, failure)
