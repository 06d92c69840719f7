"""The state of one task set: its pending, live and finished tasks, and the task to launch for an offer."""

import math
from collections.abc import Sequence

from sparkish.model.events import StageResized
from sparkish.model.locality import ANY, Locality
from sparkish.model.reports import TaskSucceeded
from sparkish.scheduler.cluster_state import ClusterState, Executor, TaskAttempt
from sparkish.scheduler.context import SchedulerContext
from sparkish.scheduler.interfaces import JobFailure, TaskSet
from sparkish.scheduler.locality.delay_scheduling import LocalityWait
from sparkish.scheduler.locality.pending_tasks import ExclusionPredicate, PendingTasks, TaskSelection
from sparkish.scheduler.locality.preferred_locations import NO_PREFERENCE
from sparkish.scheduler.tasks.exclude_list import TaskSetExcludeList, TemporaryExcludeList
from sparkish.scheduler.tasks.speculation import SpeculationTracker


class TaskSetManager:
    """Tracks the tasks of one stage attempt, and selects a task for each offer. A task is its partition.

    It makes no backend call. Only this class writes its fields. Invariants, until it becomes a zombie:

    - Each task is in exactly one state: pending (`pending_tasks`), live (`live_attempts`) or finished.
      `unfinished_count` counts the first two.
    - A task has one live attempt, or two if one is speculative.

    A zombie launches no tasks, but its live attempts may still finish their partitions. It stays registered
    until `outstanding_count` is 0.
    """

    def __init__(
        self,
        context: SchedulerContext,
        cluster: ClusterState,
        task_set: TaskSet,
        pending_tasks: PendingTasks,
        locality_wait: LocalityWait,
        oom_counts: dict[int, int] | None,
    ) -> None:
        self._context = context
        self._cluster = cluster
        self.task_set = task_set
        self.pending_tasks = pending_tasks
        self.locality_wait = locality_wait
        # The FIFO sort key: lower goes first.
        self.priority = (task_set.job_id, task_set.stage_id, task_set.stage_attempt)
        self.submit_time = context.clock()
        self.is_zombie = False
        self.unfinished_count = len(task_set.partitions)
        self._is_finished = bytearray(task_set.num_partitions)
        # By partition: the running or queued attempts that have not been killed.
        self.live_attempts: dict[int, list[TaskAttempt]] = {}
        # The attempts that were launched and have not ended, including the killed ones.
        self.outstanding_count = 0
        # By partition. These three have entries only for tasks that need more than one attempt.
        self.next_attempt_numbers: dict[int, int] = {}
        self.failure_counts: dict[int, int] = {}
        self._interruption_counts: dict[int, int] = {}
        # Both are None until a task fails, so that the usual launch has no exclusion check.
        self.exclude_list: TaskSetExcludeList | TemporaryExcludeList | None = None
        self.is_task_excluded: ExclusionPredicate | None = None
        # The stage's entry in `TaskSetRegistry.oom_counts_by_stage`, if it has one.
        self.oom_counts: dict[int, int] = {}
        # Whether an ordinary offer skips a task, because it is excluded or isolated. None if no task is.
        self.is_task_skipped: ExclusionPredicate | None = None
        if oom_counts is not None:
            self.share_oom_counts(oom_counts)
        self.last_failure: JobFailure | None = None
        self.total_result_bytes = 0
        # By partition: the received size of each large result whose task has not been reported yet.
        self.partial_result_bytes: dict[int, int] = {}
        # By partition: the message of each task that is blocked at the current barrier.
        self.barrier_messages: dict[int, str] = {}
        # A moving average that jumps up to a longer duration and decays slowly, so that it overestimates.
        self.estimated_task_seconds = math.inf
        settings = None if task_set.is_barrier else context.settings.speculation
        self.speculation = SpeculationTracker(settings, cluster, self.unfinished_count) if settings else None

    # Offers

    @property
    def has_launchable_tasks(self) -> bool:
        """Whether it is not a zombie, and has a pending task or a pending speculative attempt."""
        if self.is_zombie:
            return False
        return self.pending_tasks.all_tasks.pending_count > 0 or (
            self.speculation is not None and bool(self.speculation.pending_partitions)
        )

    def select_task(self, executor: Executor, max_locality: Locality, now: float) -> TaskSelection | None:
        """Return a task for a free slot of `executor`, up to `max_locality`, or None to decline the offer."""
        is_excluded = self.is_task_skipped
        selection = self.locality_wait.select_task(executor, max_locality, now, is_excluded)
        if selection is None and max_locality is ANY and self.speculation:
            # A speculative attempt skips the locality wait: its preferred host is usually the slow one.
            for partition in self.speculation.pending_partitions:
                if is_excluded and is_excluded(partition, executor):
                    continue
                if self.speculation.can_speculate_on(partition, executor):
                    locations = self.pending_tasks.get_preferred_locations(partition)
                    return partition, locations.get_locality(executor)
        return selection

    def _is_isolated_or_excluded(self, partition: int, executor: Executor) -> bool:
        is_excluded = self.is_task_excluded
        return partition in self.oom_counts or (is_excluded is not None and is_excluded(partition, executor))

    def is_executor_excluded(self, executor: Executor) -> bool:
        """Return whether `executor` is excluded for every task of this set."""
        exclude_list = self.exclude_list
        return isinstance(exclude_list, TaskSetExcludeList) and exclude_list.is_executor_excluded(executor)

    def create_attempt(self, task_id: int, selection: TaskSelection, executor: Executor) -> TaskAttempt:
        """Return a new live attempt of the selected task. The caller assigns it to `executor`."""
        partition, locality = selection
        is_speculative = partition in self.live_attempts
        attempt_number = self.next_attempt_numbers.get(partition, 1 if is_speculative else 0)
        if attempt_number:
            self.next_attempt_numbers[partition] = attempt_number + 1
        attempt = TaskAttempt(
            task_id, self.task_set, partition, attempt_number, locality, is_speculative, executor.id
        )
        if is_speculative and self.speculation:
            self.speculation.discard_pending_task(partition)
            self.live_attempts[partition].append(attempt)
        else:
            self.pending_tasks.remove_task(partition)
            self.live_attempts[partition] = [attempt]
        self.outstanding_count += 1
        return attempt

    def recompute_locality_levels(self) -> None:
        self.locality_wait.set_valid_levels(self.pending_tasks.compute_valid_levels(self._cluster))

    def check_speculatable_tasks(self, now: float) -> bool:
        """Mark slow tasks for a speculative attempt. Return whether any task was newly marked."""
        if self.is_zombie or self.speculation is None:
            return False
        sole_attempts = (attempts[0] for attempts in self.live_attempts.values() if len(attempts) == 1)
        return self.speculation.mark_speculatable_tasks(sole_attempts, now)

    # Successful attempts

    def record_success(self, attempt: TaskAttempt, report: TaskSucceeded) -> None:
        """Count the end of `attempt`, with its duration and result size. `finish_partition` follows."""
        self.outstanding_count -= 1
        self.total_result_bytes += len(report.result)
        if self.partial_result_bytes:
            self.partial_result_bytes.pop(attempt.partition, None)
        duration, estimate = report.duration_seconds, self.estimated_task_seconds
        self.estimated_task_seconds = (
            0.75 * estimate + 0.25 * duration if duration < estimate < math.inf else duration
        )
        self.locality_wait.record_task_duration(attempt.locality, duration)
        if self.speculation:
            self.speculation.record_duration(duration)

    def finish_partition(self, partition: int) -> Sequence[TaskAttempt]:
        """Mark `partition` as finished by an attempt of this or another task set of the stage.

        Return this set's live attempts of it. Do nothing if the set has no unfinished task for `partition`.
        """
        attempts = self.live_attempts.pop(partition, ())
        if not attempts:
            if not self.pending_tasks.is_pending[partition]:
                return ()
            self.pending_tasks.remove_task(partition)
        self._is_finished[partition] = True
        self.unfinished_count -= 1
        if self.failure_counts:
            self.failure_counts.pop(partition, None)
        if self.speculation:
            self.speculation.discard_pending_task(partition)
        return attempts

    def reject_result(self, attempt: TaskAttempt) -> None:
        """Remove the successful `attempt` from the live ones, unfinished. The caller aborts the task set."""
        self.live_attempts[attempt.partition].remove(attempt)

    # Unsuccessful attempts

    def record_unsuccessful_end(self) -> None:
        """Count the end of an attempt that failed or was killed, revoked or lost."""
        self.outstanding_count -= 1

    def count_failure(self, partition: int, executor: Executor) -> int:
        """Count a failure toward `spark.task.maxFailures` and exclusion. Return the task's failure count."""
        if self.exclude_list is None:
            settings, clock = self._context.settings.exclusion, self._context.clock
            self.exclude_list = (
                TaskSetExcludeList(settings, clock)
                if settings
                else TemporaryExcludeList(self._cluster, clock)
            )
            self.is_task_excluded = self.exclude_list.is_task_excluded
            self.is_task_skipped = self._is_isolated_or_excluded
        self.exclude_list.record_failure(partition, executor)
        self.failure_counts[partition] = self.failure_counts.get(partition, 0) + 1
        return self.failure_counts[partition]

    def share_oom_counts(self, oom_counts: dict[int, int]) -> None:
        """Leave the tasks in `oom_counts`, which `TaskSetRegistry` writes, to the `TaskIsolator`."""
        self.oom_counts = oom_counts
        self.is_task_skipped = self._is_isolated_or_excluded

    def count_interruption(self, partition: int) -> int:
        """Count a rerun that is not the task's fault. Return the task's interruption count."""
        self._interruption_counts[partition] = self._interruption_counts.get(partition, 0) + 1
        return self._interruption_counts[partition]

    def set_last_failure(self, failure: JobFailure) -> None:
        self.last_failure = failure

    def handle_failed_attempt(self, attempt: TaskAttempt, executor: Executor, *, has_run: bool) -> None:
        """Remove the live `attempt`, and make its task pending again unless it has another live attempt.

        If `has_run` is false, the attempt was only queued, and the next one does not count as a retry.
        """
        partition = attempt.partition
        if has_run:
            self.next_attempt_numbers.setdefault(partition, 1)
            if self.speculation:
                self.speculation.record_host(partition, executor.host)
        self.live_attempts[partition].remove(attempt)
        if not self.live_attempts[partition]:
            del self.live_attempts[partition]
            self._requeue_task(partition)

    def handle_lost_output(self, partition: int) -> None:
        """Make the map task for `partition` pending again, if it has finished in this task set."""
        if self._is_finished[partition]:
            self._is_finished[partition] = False
            self.unfinished_count += 1
            self.emit_resize(1)
            self.next_attempt_numbers.setdefault(partition, 1)
            self._requeue_task(partition)

    def emit_resize(self, task_count_delta: int) -> None:
        """Report a change of `unfinished_count` that no success of this set's own attempts accounts for."""
        context, task_set = self._context, self.task_set
        context.emit_event(
            StageResized(context.clock(), task_set.stage_id, task_set.stage_attempt, task_count_delta)
        )

    def _requeue_task(self, partition: int) -> None:
        if self.speculation:
            self.speculation.discard_pending_task(partition)
        locations = self.pending_tasks.get_preferred_locations(partition)
        if self._is_excluded_from_hosts(partition, locations.hosts):
            # It would otherwise sit out the locality wait for hosts on which it cannot run.
            self.pending_tasks.add_task(partition, NO_PREFERENCE)
            self.recompute_locality_levels()
        else:
            self.pending_tasks.add_task(partition, locations)
            self.locality_wait.invalidate_backlogs()

    def _is_excluded_from_hosts(self, partition: int, hosts: Sequence[str]) -> bool:
        """Return whether `hosts` have schedulable executors, and the task is excluded from all of them."""
        if self.is_task_excluded is None:
            return False
        executors_by_host = self._cluster.executors_by_host
        executors = [executor for host in hosts for executor in executors_by_host.get(host, {}).values()]
        return bool(executors) and all(self.is_task_excluded(partition, executor) for executor in executors)

    # Barriers and termination

    def add_barrier_message(self, partition: int, message: str) -> list[str] | None:
        """Record that a task reached the barrier. Once all have, reset it and return their messages."""
        self.barrier_messages[partition] = message
        if len(self.barrier_messages) < len(self.task_set.partitions):
            return None
        messages = [message for _, message in sorted(self.barrier_messages.items())]
        self.barrier_messages.clear()
        return messages

    def mark_zombie(self) -> None:
        self.is_zombie = True

    def pop_live_attempts(self) -> list[TaskAttempt]:
        """Remove and return all live attempts. The caller kills them and makes the task set a zombie."""
        attempts = [attempt for task_attempts in self.live_attempts.values() for attempt in task_attempts]
        self.live_attempts.clear()
        return attempts
