"""The driver's side of `BarrierTaskContext.barrier()` and `allGather()`."""

from sparkish.scheduler.cluster_state import TaskAttempt
from sparkish.scheduler.interfaces import JobFailure, SchedulerBackend
from sparkish.scheduler.tasks.task_set_manager import TaskSetManager
from sparkish.scheduler.tasks.task_set_registry import TaskSetRegistry


class BarrierCoordinator:
    """Releases a barrier once all tasks of the set have reached it. The state is in the `TaskSetManager`."""

    def __init__(self, backend: SchedulerBackend, registry: TaskSetRegistry) -> None:
        self._backend = backend
        self._registry = registry

    def handle_barrier_request(self, attempt: TaskAttempt, message: str) -> None:
        """Record that `attempt` is blocked at a barrier, with `message` for `allGather()`."""
        manager = self._registry.managers_by_id[attempt.task_set.id]
        if manager.is_zombie:
            return
        messages = manager.add_barrier_message(attempt.partition, message)
        if messages is None:
            self.abort_if_deadlocked(manager)
            return
        # A barrier task has no speculative attempt.
        for (blocked_attempt,) in manager.live_attempts.values():
            self._backend.release_barrier(blocked_attempt.executor_id, blocked_attempt.task_id, messages)

    def abort_if_deadlocked(self, manager: TaskSetManager) -> None:
        """Abort the task set if one task is blocked at a barrier and another has already finished."""
        task_set = manager.task_set
        if manager.barrier_messages and 0 < manager.unfinished_count < len(task_set.partitions):
            message = (
                f"A task of barrier stage {task_set.stage_id} finished while another is blocked at a "
                "barrier. Every task must call barrier() and allGather() the same number of times"
            )
            self._registry.abort_task_set(manager, JobFailure(message))
