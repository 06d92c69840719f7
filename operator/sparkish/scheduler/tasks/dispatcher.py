"""Mirrors each executor's task queue, and makes the backend calls that launch, kill and revoke tasks."""

from sparkish.model.events import TaskEnded, TaskOutcome, TaskStarted, TaskStartRetracted
from sparkish.model.reports import TaskMetrics
from sparkish.scheduler.cluster_state import ClusterState, Executor, TaskAttempt
from sparkish.scheduler.context import SchedulerContext


class Dispatcher:
    """Tracks each task attempt from its launch until its report, and emits its start and end events.

    Executors do not report when a task starts. Their slots take tasks in FIFO order, so the oldest
    `slot_count` unreported attempts of an executor are running, and the rest are queued.

    Only this class writes its fields, the task fields of `Executor`, and the mutable fields of `TaskAttempt`.
    Each of `attempts` is in exactly one executor's `running_tasks` or `queued_tasks`.
    """

    def __init__(self, context: SchedulerContext, cluster: ClusterState) -> None:
        self._context = context
        self._cluster = cluster
        # By task id.
        self.attempts: dict[int, TaskAttempt] = {}
        self.next_task_id = 0
        # Executors with queued tasks for which no revocation has been sent.
        self.revocable_executors: dict[str, Executor] = {}
        # Executors whose only task is an isolated one. They get no other task until it ends.
        self.exclusive_executor_ids: set[str] = set()
        self._unsent_attempts: dict[str, list[TaskAttempt]] = {}
        # The queued attempts that have taken a slot since the last `emit_deferred_starts`.
        self._deferred_starts: list[TaskAttempt] = []

    def assign_task(self, executor: Executor, attempt: TaskAttempt, now: float) -> None:
        """Start or queue `attempt`, whose id must be `next_task_id`. The next `flush_launches` sends it."""
        self.next_task_id += 1
        self.attempts[attempt.task_id] = attempt
        self._unsent_attempts.setdefault(executor.id, []).append(attempt)
        free_slot_count = executor.slot_count - len(executor.running_tasks)
        if free_slot_count > 0:
            executor.running_tasks[attempt.task_id], attempt.start_time = attempt, now
            self._emit_task_start(attempt, now)
            if free_slot_count == 1:
                self._cluster.mark_busy(executor)
        else:
            executor.queued_tasks[attempt.task_id] = attempt
            self.revocable_executors[executor.id] = executor

    def assign_exclusive_task(self, executor: Executor, attempt: TaskAttempt, now: float) -> None:
        """Start `attempt` on the idle `executor`, and mark that as exclusive until the attempt ends."""
        self.exclusive_executor_ids.add(executor.id)
        self.assign_task(executor, attempt, now)

    def flush_launches(self) -> None:
        """Send the newly assigned attempts to the backend, in one call per executor."""
        if self._unsent_attempts:
            unsent_attempts, self._unsent_attempts = self._unsent_attempts, {}
            for executor_id, attempts in unsent_attempts.items():
                self._context.backend.launch_tasks(executor_id, attempts)

    def remove_task(self, executor: Executor, attempt: TaskAttempt, now: float) -> None:
        """Remove `attempt`, which has ended. If it was running, the next queued attempt takes its slot."""
        del self.attempts[attempt.task_id]
        queued_tasks = executor.queued_tasks
        if executor.running_tasks.pop(attempt.task_id, None) is None:
            del queued_tasks[attempt.task_id]
        elif queued_tasks:
            next_attempt = queued_tasks.pop(next(iter(queued_tasks)))
            executor.running_tasks[next_attempt.task_id], next_attempt.start_time = next_attempt, now
            self._deferred_starts.append(next_attempt)
        else:
            executor.idle_since = now
            self.exclusive_executor_ids.discard(executor.id)
            self._cluster.mark_free(executor)
            return
        if not queued_tasks:
            self.revocable_executors.pop(executor.id, None)

    def emit_deferred_starts(self, now: float) -> None:
        """After a batch of reports, emit the start of each attempt that took a slot and is still running."""
        for attempt in self._deferred_starts:
            if attempt.task_id in self.attempts:
                self._emit_task_start(attempt, now)
        self._deferred_starts.clear()

    def _emit_task_start(self, attempt: TaskAttempt, now: float) -> None:
        task_set = attempt.task_set
        self._context.emit_event(
            TaskStarted(
                now,
                attempt.task_id,
                task_set.stage_id,
                task_set.stage_attempt,
                attempt.partition,
                attempt.attempt,
                attempt.executor_id,
                attempt.locality,
                attempt.is_speculative,
            )
        )

    def retract_task_start(self, attempt: TaskAttempt, now: float) -> None:
        """Cancel the `TaskStarted` of `attempt`, which its executor had still queued when it was revoked."""
        self._context.emit_event(TaskStartRetracted(now, attempt.task_id))

    def emit_task_end(
        self,
        attempt: TaskAttempt,
        now: float,
        outcome: TaskOutcome,
        duration_seconds: float,
        metrics: TaskMetrics | None = None,
        error: str | None = None,
        traceback: str | None = None,
    ) -> None:
        task_set = attempt.task_set
        self._context.emit_event(
            TaskEnded(
                now,
                attempt.task_id,
                task_set.stage_id,
                task_set.stage_attempt,
                attempt.partition,
                attempt.attempt,
                attempt.executor_id,
                attempt.locality,
                outcome,
                duration_seconds,
                attempt.is_speculative,
                metrics,
                error,
                traceback,
            )
        )

    def kill_tasks(self, attempts: list[TaskAttempt], reason: str) -> None:
        """Kill `attempts`. Each keeps its slot until its report arrives or its executor is lost."""
        # Newest first. Otherwise the slot freed by one kill would start a queued task that is killed next.
        for attempt in sorted(attempts, key=lambda attempt: -attempt.task_id):
            attempt.is_killed = True
            if attempt.executor_id in self._cluster.executors:
                self._context.backend.kill_task(attempt.executor_id, attempt.task_id, reason)

    def revoke_queued_tasks(self, executor: Executor) -> None:
        """Request that `executor` dequeue its queued tasks, so that they can be scheduled again."""
        if self.revocable_executors.pop(executor.id, None):
            self._context.backend.revoke_queued_tasks(executor.id, list(executor.queued_tasks))

    def revoke_all_queued_tasks(self) -> None:
        for executor in list(self.revocable_executors.values()):
            self.revoke_queued_tasks(executor)

    def handle_executor_disconnected(self, executor: Executor) -> None:
        """Send no revocation to `executor`. Its attempts stay until the reason for its loss is known."""
        self.revocable_executors.pop(executor.id, None)
