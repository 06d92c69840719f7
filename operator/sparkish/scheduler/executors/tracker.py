"""Executor registration, heartbeats and loss, and the limit on executor failures."""

from collections import deque

from sparkish.model.events import ExecutorAdded, ExecutorRemoved
from sparkish.model.reports import LossReason
from sparkish.model.slots import count_slots
from sparkish.scheduler.blocks.block_manager_master import BlockManagerMaster
from sparkish.scheduler.cluster_state import ClusterState, Executor, TaskAttempt
from sparkish.scheduler.context import SchedulerContext
from sparkish.scheduler.dag.recovery import RecoveryPolicy
from sparkish.scheduler.interfaces import JobFailure
from sparkish.scheduler.internal_events import ExecutorFailureLimitExceeded, ExecutorsChanged
from sparkish.scheduler.tasks.task_scheduler import TaskScheduler
from sparkish.settings.scheduler_keys import HEARTBEAT_TIMEOUT, MAX_EXECUTOR_FAILURES
from sparkish.util.recent_set import RecentSet

# How long the tasks of a disconnected executor wait for the cluster manager to report the loss reason.
LOSS_REASON_TIMEOUT_SECONDS = 10.0
# Consecutive losses without a reported reason count as the app's fault beyond this many per executor.
MAX_UNEXPLAINED_LOSSES_PER_EXECUTOR = 4
# A remaining time below this counts as expired: after rounding, such a timer might not advance the clock.
_MIN_TIMER_DELAY_SECONDS = 1e-6


class ExecutorFailureTracker:
    """Counts the executor losses caused by the app within `spark.executor.failuresValidityInterval`."""

    def __init__(self, context: SchedulerContext) -> None:
        self._context = context
        self._failure_times: deque[float] = deque()
        # The time and the description of the last OOM of an executor that had a single task.
        self._last_task_oom: tuple[float, str] | None = None

    def record_task_oom(self, attempt: TaskAttempt, reason: LossReason) -> None:
        """Record that an executor ran out of memory while `attempt` was its only task."""
        description = (
            f"The task for partition {attempt.partition} of stage {attempt.task_set.stage_id} ran out of "
            f"memory alone on executor {attempt.executor_id}: {reason.message}"
        )
        self._last_task_oom = self._context.clock(), description

    def record_failure(self, executor_id: str, reason: LossReason, app_executor_count: int) -> None:
        """Count a failure, and post an event if that exceeds `spark.executor.maxNumFailures`.

        The default limit is twice `app_executor_count`, and at least 3.
        """
        settings, now = self._context.settings, self._context.clock()
        self._failure_times.append(now)
        while self._failure_times[0] < now - settings.executor_failure_validity_seconds:
            self._failure_times.popleft()
        max_failures = settings.max_executor_failures
        if max_failures is None:
            max_failures = max(3, 2 * app_executor_count)
        if len(self._failure_times) > max_failures:
            cause = f"The last was executor {executor_id}: {reason.message}"
            # Several oversized partitions can exceed this limit before one reaches `spark.task.maxFailures`.
            if reason.is_out_of_memory and self._last_task_oom:
                oom_time, description = self._last_task_oom
                if oom_time >= self._failure_times[0]:
                    cause = description
            failure = JobFailure(
                f"{len(self._failure_times)} executors have failed, more than {MAX_EXECUTOR_FAILURES.key} "
                f"({max_failures}). {cause}",
                is_out_of_memory=reason.is_out_of_memory,
            )
            self._context.event_queue.post_event(ExecutorFailureLimitExceeded(failure))


class ExecutorTracker:
    """Adds executors to the `ClusterState` and removes them. It includes Spark's `HeartbeatReceiver`.

    An executor goes through three states, and never back:

    - Registered: it is in the `ClusterState`.
    - Disconnected: its blocks are unregistered. Its tasks wait for the loss reason, which decides whether
      they count as failed.
    - Lost: its tasks have been retried. Its id is remembered, so that late messages about it are ignored.

    Only this class writes its fields and `Executor.last_heartbeat_time`. Its timeouts use the active time,
    which excludes the driver's stalls, since a stalled driver receives no messages.
    """

    def __init__(
        self,
        context: SchedulerContext,
        cluster: ClusterState,
        block_manager_master: BlockManagerMaster,
        task_scheduler: TaskScheduler,
        recovery: RecoveryPolicy,
    ) -> None:
        self._context = context
        self._cluster = cluster
        self._block_manager_master = block_manager_master
        self._task_scheduler = task_scheduler
        self._recovery = recovery
        self._failure_tracker = ExecutorFailureTracker(context)
        self._total_stall_seconds = 0.0
        # By executor id, oldest first: the executor and the active time of its disconnection.
        self._disconnected_executors: dict[str, tuple[Executor, float]] = {}
        self._lost_executor_ids = RecentSet()
        # An ordered set: executors that the driver removed and the cluster manager has not yet reported lost.
        self.pending_removal_ids: dict[str, None] = {}
        self._peak_executor_count = 1
        self._unexplained_loss_count = 0

    def register_executor(self, executor_id: str, host: str, rack: str | None, cores: int) -> None:
        """Add the executor and offer its slots. Ignore a duplicate, and terminate a lost one."""
        context = self._context
        if executor_id in self._cluster.executors:
            return
        if self.is_disconnected_or_lost(executor_id):
            context.backend.remove_executor(executor_id, "it registered after it was marked as lost")
            return
        now = context.clock()
        slot_count = count_slots(cores, context.settings.task_cpus, context.settings.resource_slots)
        executor = Executor(executor_id, host, rack, slot_count, idle_since=now)
        self.record_heartbeat(executor, now)
        self._cluster.add_executor(executor, now)
        self._peak_executor_count = max(self._peak_executor_count, len(self._cluster.executors))
        context.event_queue.post_event(ExecutorsChanged())
        context.call_later(context.settings.heartbeat_timeout_seconds, self._check_heartbeat_timeouts)
        context.emit_event(ExecutorAdded(now, executor_id, host, rack, cores, slot_count))
        self._task_scheduler.handle_executor_added(executor)

    def is_disconnected_or_lost(self, executor_id: str) -> bool:
        return executor_id in self._lost_executor_ids or executor_id in self._disconnected_executors

    def record_heartbeat(self, executor: Executor, now: float) -> None:
        executor.last_heartbeat_time = now - self._total_stall_seconds

    def discount_stall(self, stall_seconds: float) -> None:
        self._total_stall_seconds += stall_seconds

    def handle_executor_disconnected(self, executor_id: str) -> None:
        """Move the executor to the disconnected state, if it is registered."""
        executor = self._cluster.executors.get(executor_id)
        if executor is None:
            return
        self._cluster.remove_executor(executor)
        self._disconnected_executors[executor_id] = executor, self._get_active_time()
        self._context.call_later(LOSS_REASON_TIMEOUT_SECONDS, self._check_loss_reason_timeouts)
        self._block_manager_master.unregister_cached_blocks(executor_id)
        self._recovery.unregister_executor_outputs(executor_id)
        self._task_scheduler.handle_executor_disconnected(executor)

    def handle_executor_lost(self, executor_id: str, reason: LossReason) -> None:
        """Handle a loss that the backend reports. The executor may be in any state, or unregistered."""
        self.pending_removal_ids.pop(executor_id, None)
        self._context.event_queue.post_event(ExecutorsChanged())
        if executor_id not in self._lost_executor_ids:
            self._unexplained_loss_count = 0
            self._mark_lost(executor_id, reason)

    def remove_executor(self, executor_id: str, reason: str, *, is_app_fault: bool = False) -> None:
        """Mark the executor as lost on the driver's initiative, and have the backend terminate it."""
        if executor_id not in self._lost_executor_ids:
            self._mark_lost(executor_id, LossReason(reason, is_app_fault))
            self.pending_removal_ids[executor_id] = None
            self._context.event_queue.post_event(ExecutorsChanged())
            self._cluster.extend_registration_deadline(self._context.clock())
            self._context.backend.remove_executor(executor_id, reason)

    def _mark_lost(self, executor_id: str, reason: LossReason) -> None:
        self.handle_executor_disconnected(executor_id)
        self._lost_executor_ids.add(executor_id)
        if executor_id in self._disconnected_executors:
            executor, _ = self._disconnected_executors.pop(executor_id)
            attempts = [*executor.running_tasks.values(), *executor.queued_tasks.values()]
            if reason.is_out_of_memory and len(attempts) == 1:
                self._failure_tracker.record_task_oom(attempts[0], reason)
            # `reason` applies even to a decommissioning executor: the kubelet also sends SIGTERM to a pod
            # that exceeds its disk limit.
            self._task_scheduler.handle_executor_lost(executor, reason)
            now = self._context.clock()
            self._context.emit_event(
                ExecutorRemoved(now, executor_id, reason.message, reason.app_fault, reason.is_out_of_memory)
            )
        if reason.app_fault:
            app_executor_count = max(self._peak_executor_count, self._cluster.target_executor_count)
            self._failure_tracker.record_failure(executor_id, reason, app_executor_count)

    # Timeouts

    def _get_active_time(self) -> float:
        return self._context.clock() - self._total_stall_seconds

    def _check_loss_reason_timeouts(self) -> None:
        for executor_id, (_, disconnect_time) in list(self._disconnected_executors.items()):
            remaining_seconds = disconnect_time + LOSS_REASON_TIMEOUT_SECONDS - self._get_active_time()
            if remaining_seconds > _MIN_TIMER_DELAY_SECONDS:
                self._context.call_later(remaining_seconds, self._check_loss_reason_timeouts)
                return
            self._remove_timed_out_executor(executor_id, "its connection closed, and no reason was reported")

    def _check_heartbeat_timeouts(self) -> None:
        timeout = self._context.settings.heartbeat_timeout_seconds
        for executor_id, executor in list(self._cluster.executors.items()):
            remaining_seconds = executor.last_heartbeat_time + timeout - self._get_active_time()
            if remaining_seconds > _MIN_TIMER_DELAY_SECONDS:
                self._context.call_later(remaining_seconds, self._check_heartbeat_timeouts)
            else:
                reason = f"it sent no heartbeat for {timeout:g} s ({HEARTBEAT_TIMEOUT.key})"
                self._remove_timed_out_executor(executor_id, reason)

    def _remove_timed_out_executor(self, executor_id: str, reason: str) -> None:
        self._unexplained_loss_count += 1
        max_losses = MAX_UNEXPLAINED_LOSSES_PER_EXECUTOR * self._peak_executor_count
        self.remove_executor(executor_id, reason, is_app_fault=self._unexplained_loss_count > max_losses)
