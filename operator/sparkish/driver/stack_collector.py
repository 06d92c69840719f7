"""Collects the stacks of the driver and of its longest-running tasks."""

import asyncio
import time

from msgspec.structs import replace

from sparkish.driver.agent_registry import AgentRegistry
from sparkish.model.stacks import AppStacks, ProcessStacks, RunningTask, TaskStacks
from sparkish.stacks.reporter import capture_threads
from sparkish.stacks.summary import add_source_lines, summarize_threads
from sparkish.status.running_tasks import list_longest_tasks
from sparkish.status.store import AppStatusStore

_MAX_TASK_COUNT = 10
# Longer than a probe of a worker, whose failure has a more specific message.
_EXECUTOR_TIMEOUT_SECONDS = 8.0


def collect_stacks(
    app_uid: str, store: AppStatusStore, registry: AgentRegistry, loop: asyncio.AbstractEventLoop
) -> AppStacks:
    """Return the current stacks. `loop` is the scheduler's, and the caller must be on another thread."""
    tasks, running_task_count = list_longest_tasks(store, _MAX_TASK_COUNT)
    now = store.get_unix_time(time.monotonic())
    driver_stacks = ProcessStacks(summarize_threads(capture_threads(), is_driver=True))
    app_stacks = AppStacks(driver_stacks, [], running_task_count, app_uid)
    futures = [asyncio.run_coroutine_threadsafe(_fetch_task_stacks(registry, task), loop) for task in tasks]
    deadline = time.monotonic() + _EXECUTOR_TIMEOUT_SECONDS
    for task, future in zip(tasks, futures, strict=True):
        try:
            stacks = future.result(max(deadline - time.monotonic(), 0))
        except TimeoutError:
            future.cancel()
            stacks = ProcessStacks(
                error=f"Executor {task.executor_id} did not reply within {_EXECUTOR_TIMEOUT_SECONDS:g} s. "
                "It may be frozen or unreachable."
            )
        # An executor usually lacks the script's file.
        stacks = replace(stacks, threads=add_source_lines(stacks.threads))
        app_stacks.tasks.append(TaskStacks(task, now - task.start_unix_time, stacks))
    return app_stacks


async def _fetch_task_stacks(registry: AgentRegistry, task: RunningTask) -> ProcessStacks:
    agent = registry.executors.get(task.executor_id)
    stacks = await agent.fetch_task_stacks(task.task_id) if agent else None
    return stacks or ProcessStacks(error=f"Executor {task.executor_id} has disconnected.")
