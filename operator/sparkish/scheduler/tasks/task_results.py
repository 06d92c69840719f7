"""Decides the effect of an ended task attempt: a finished partition, a retry, or a failed task set."""

from sparkish.model.events import TaskOutcome
from sparkish.model.reports import (
    CommitDenied,
    FetchFailed,
    LossReason,
    TaskFailed,
    TaskKilled,
    TaskReport,
    TaskRevoked,
    TaskSucceeded,
)
from sparkish.scheduler.cluster_state import Executor, TaskAttempt
from sparkish.scheduler.context import SchedulerContext
from sparkish.scheduler.interfaces import JobFailure
from sparkish.scheduler.internal_events import BarrierTaskFailed, ShuffleFetchFailed
from sparkish.scheduler.tasks.dispatcher import Dispatcher
from sparkish.scheduler.tasks.task_set_manager import TaskSetManager
from sparkish.scheduler.tasks.task_set_registry import TaskSetRegistry
from sparkish.settings.scheduler_keys import MAX_RESULT_SIZE


class TaskResultHandler:
    """The retry policy. It has no state, and exactly one of its public methods ends each attempt.

    Only `TaskFailed` reports and executor losses caused by the app count toward `spark.task.maxFailures`.
    An OOM that a task shared with others counts only if the task runs out of memory again in isolation.
    """

    def __init__(self, context: SchedulerContext, dispatcher: Dispatcher, registry: TaskSetRegistry) -> None:
        self._context = context
        self._dispatcher = dispatcher
        self._registry = registry

    def handle_partial_result(self, manager: TaskSetManager, attempt: TaskAttempt, byte_count: int) -> None:
        """Abort the task set if its results, with the first `byte_count` bytes of this one, are too large."""
        manager.partial_result_bytes[attempt.partition] = byte_count
        total_bytes = manager.total_result_bytes + sum(manager.partial_result_bytes.values())
        if 0 < self._context.settings.max_result_bytes < total_bytes and attempt.task_set.shuffle_id is None:
            self._abort_for_result_size(manager, total_bytes)

    def _abort_for_result_size(self, manager: TaskSetManager, total_bytes: int) -> None:
        message = (
            f"The results of stage {manager.task_set.stage_id} total {total_bytes:,} bytes so far, "
            f"more than {MAX_RESULT_SIZE.key} ({self._context.settings.max_result_bytes:,} bytes)"
        )
        self._registry.abort_task_set(manager, JobFailure(message))

    def handle_successful_task(
        self, manager: TaskSetManager, attempt: TaskAttempt, report: TaskSucceeded, now: float
    ) -> bool:
        """Finish the partition in every task set of the stage, and kill its other attempts.

        Return False, and abort the task set instead, if its results exceed `spark.driver.maxResultSize`.
        """
        self._dispatcher.emit_task_end(attempt, now, "succeeded", report.duration_seconds, report.metrics)
        manager.record_success(attempt, report)
        task_set, max_result_bytes = manager.task_set, self._context.settings.max_result_bytes
        if 0 < max_result_bytes < manager.total_result_bytes and task_set.shuffle_id is None:
            manager.reject_result(attempt)
            self._abort_for_result_size(manager, manager.total_result_bytes)
            return False
        for stage_manager in tuple(self._registry.managers_by_stage[task_set.stage_id].values()):
            unfinished_count = stage_manager.unfinished_count
            live_attempts = stage_manager.finish_partition(attempt.partition)
            if stage_manager is not manager and stage_manager.unfinished_count < unfinished_count:
                stage_manager.emit_resize(-1)
            if stage_manager is not manager and attempt.partition in stage_manager.oom_counts:
                # The round releases the executor that may be reserved for the task.
                self._context.revive_offers()
            # In its own task set, `attempt` is one of the live attempts.
            if len(live_attempts) > (1 if stage_manager is manager else 0):
                other_attempts = [other for other in live_attempts if other is not attempt]
                self._dispatcher.kill_tasks(other_attempts, "another attempt succeeded")
            if not stage_manager.unfinished_count:
                self._registry.retire_task_set(stage_manager)
        return True

    def handle_failed_task(
        self,
        manager: TaskSetManager,
        attempt: TaskAttempt,
        executor: Executor,
        report: TaskReport,
        now: float,
    ) -> None:
        """Handle a `report` other than success, or any report of an attempt that the driver has killed."""
        manager.record_unsuccessful_end()
        duration_seconds = 0.0 if attempt.start_time is None else now - attempt.start_time
        metrics = None if isinstance(report, TaskKilled | TaskRevoked) else report.metrics

        def emit_end(outcome: TaskOutcome, error: str | None = None, traceback: str | None = None) -> None:
            self._dispatcher.emit_task_end(attempt, now, outcome, duration_seconds, metrics, error, traceback)

        if isinstance(report, TaskRevoked) or attempt.is_killed:
            # A queued attempt has had no `TaskStarted` event, so it gets no `TaskEnded`.
            if attempt.start_time is not None and isinstance(report, TaskRevoked):
                self._dispatcher.retract_task_start(attempt, now)
            elif attempt.start_time is not None:
                emit_end("killed", report.reason if isinstance(report, TaskKilled) else None)
            self._retry_task(manager, attempt, executor, "it was revoked", has_run=False)
        elif isinstance(report, TaskFailed):
            duration_seconds = report.duration_seconds
            emit_end("failed", report.summary, report.traceback)
            if report.is_out_of_memory:
                # An isolated attempt always counts, which bounds the task's retries.
                is_shared = (
                    report.is_memory_shared and executor.id not in self._dispatcher.exclusive_executor_ids
                )
                self._retry_in_isolation(manager, attempt, executor, report.summary, is_shared, report)
            else:
                self._retry_task(manager, attempt, executor, report.summary, is_app_fault=True, report=report)
        elif isinstance(report, FetchFailed):
            duration_seconds = report.duration_seconds
            emit_end("fetch-failed", report.message)
            manager.handle_failed_attempt(attempt, executor, has_run=True)
            self._context.event_queue.post_event(ShuffleFetchFailed(manager.task_set, report))
            self._registry.retire_task_set(manager)
        elif isinstance(report, CommitDenied):
            emit_end("commit-denied")
            self._retry_task(manager, attempt, executor, "another attempt holds the commit lock")
        elif isinstance(report, TaskKilled):
            emit_end("killed", report.reason)
            self._retry_task(manager, attempt, executor, report.reason)
            self._registry.record_interruption(manager, attempt.partition, report.reason)

    def handle_lost_task(
        self,
        manager: TaskSetManager,
        attempt: TaskAttempt,
        executor: Executor,
        reason: LossReason,
        is_memory_shared: bool,
    ) -> None:
        """Handle an attempt that was running or queued on `executor` when that was lost.

        `is_memory_shared` is whether the executor had other attempts too.
        """
        manager.record_unsuccessful_end()
        cause = f"its executor was lost: {reason.message}"
        if attempt.start_time is None:
            # Reports lag, so an attempt that seems queued may have caused the crash. A retry is never queued,
            # so marking it as one attributes a second crash to the right task.
            self._retry_task(manager, attempt, executor, cause, has_run=reason.app_fault)
            return
        now = self._context.clock()
        self._dispatcher.emit_task_end(
            attempt, now, "executor-lost", now - attempt.start_time, None, reason.message
        )
        if reason.app_fault and reason.is_out_of_memory:
            self._retry_in_isolation(manager, attempt, executor, cause, is_memory_shared)
        else:
            self._retry_task(manager, attempt, executor, cause, is_app_fault=reason.app_fault)
        if not attempt.is_killed:
            self._registry.record_interruption(manager, attempt.partition, cause)

    def _retry_in_isolation(
        self,
        manager: TaskSetManager,
        attempt: TaskAttempt,
        executor: Executor,
        cause: str,
        is_memory_shared: bool,
        report: TaskFailed | None = None,
    ) -> None:
        """Handle an attempt that ended in an OOM. The tasks of a barrier stage cannot be isolated."""
        if attempt.is_killed or attempt.task_set.is_barrier:
            self._retry_task(
                manager, attempt, executor, cause, is_app_fault=True, report=report, is_out_of_memory=True
            )
            return
        oom_count = self._registry.record_oom(attempt.task_set.stage_id, attempt.partition)
        self._retry_task(
            manager,
            attempt,
            executor,
            cause,
            is_app_fault=not is_memory_shared,
            report=report,
            is_out_of_memory=True,
            oom_count=oom_count,
        )

    def _retry_task(
        self,
        manager: TaskSetManager,
        attempt: TaskAttempt,
        executor: Executor,
        cause: str,
        *,
        has_run: bool = True,
        is_app_fault: bool = False,
        report: TaskFailed | None = None,
        is_out_of_memory: bool = False,
        oom_count: int = 0,
    ) -> None:
        """Make the task pending again, or fail its task set if the task cannot be retried on its own.

        The failure counts toward `spark.task.maxFailures` only if `is_app_fault`. The task has then failed
        at least `oom_count` times, which includes shared OOMs and those of earlier stage attempts.
        """
        if attempt.is_killed:
            return
        failure_count = (
            max(manager.count_failure(attempt.partition, executor), oom_count) if is_app_fault else 0
        )
        manager.handle_failed_attempt(attempt, executor, has_run=has_run)
        task_set = manager.task_set
        if manager.is_zombie or not (is_app_fault or task_set.is_barrier):
            return
        count_text = f" {failure_count} times, last" if failure_count > 1 else ""
        message = (
            f"The task for partition {attempt.partition} of stage {task_set.stage_id} failed{count_text} "
            f"on executor {executor.id} ({executor.host}): {cause}"
        )
        failure = JobFailure(
            message, task_report=report, partition=attempt.partition, is_out_of_memory=is_out_of_memory
        )
        manager.set_last_failure(failure)
        is_retryable = report is None or report.retryable
        if task_set.is_barrier and is_retryable:
            self._context.event_queue.post_event(BarrierTaskFailed(task_set, failure, is_app_fault))
            self._registry.kill_task_set(manager, "another task of its barrier stage failed")
        elif not is_retryable or failure_count >= self._context.settings.max_task_failures:
            self._registry.abort_task_set(manager, failure)
