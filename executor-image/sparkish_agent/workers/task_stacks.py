"""Captures the stacks of a running task, in the agent and without blocking its event loop."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress

from sparkish.model.stacks import ProcessStacks
from sparkish.wire.agent_config import AgentConfig
from sparkish_agent.workers.memory_monitor import WorkerInfo

_NOT_RUNNING = ProcessStacks(error="The task has ended, or has not reached a worker.")

StacksCallback = Callable[[ProcessStacks], None]


class TaskStackProber:
    """Probes each worker on a thread of its own. Concurrent requests for one task share a probe.

    A result is used only if the task was in its slot both before and after the probe, so it never has the
    stack of the worker's next task.
    """

    def __init__(self, config: AgentConfig, list_workers: Callable[[], list[WorkerInfo]]) -> None:
        self._config = config
        self._list_workers = list_workers
        self._loop = asyncio.get_running_loop()
        # By slot: `(task ID, callback)` of each request that waits for the slot's probe.
        self._requests: dict[int, list[tuple[int, StacksCallback]]] = {}

    def close(self) -> None:
        self._requests.clear()

    def probe_task(self, task_id: int, callback: StacksCallback) -> None:
        """Call `callback` on the event loop, with the stacks of `task_id` or the reason for their absence."""
        worker = next((worker for worker in self._list_workers() if worker.task_id == task_id), None)
        # The pid is 0 from a worker's exit until its task is reported.
        if worker is None or not worker.pid:
            callback(_NOT_RUNNING)
        elif worker.slot in self._requests:
            self._requests[worker.slot].append((task_id, callback))
        else:
            self._requests[worker.slot] = [(task_id, callback)]
            threading.Thread(target=self._probe_worker, args=(worker,), daemon=True).start()

    def _probe_worker(self, worker: WorkerInfo) -> None:
        from sparkish.stacks.probe import probe_process
        from sparkish.stacks.reporter import ReporterPaths

        stacks = ProcessStacks(error="The executor failed to capture it; see its log.")
        try:
            stacks = probe_process(worker.pid, ReporterPaths(self._config.get_stacks_prefix(worker.slot)))
        finally:
            # The event loop may have closed.
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._finish_probe, worker, stacks)

    def _finish_probe(self, worker: WorkerInfo, stacks: ProcessStacks) -> None:
        is_same_task = worker in self._list_workers()
        for task_id, callback in self._requests.pop(worker.slot, ()):
            if task_id == worker.task_id:
                callback(stacks if is_same_task else _NOT_RUNNING)
            else:
                self.probe_task(task_id, callback)
