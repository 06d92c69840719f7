"""The agent attributes a worker's stacks only to the task that was in its slot throughout the probe."""

import asyncio
import queue

from sparkish.model.stacks import ProcessStacks, ThreadStack
from sparkish.stacks import probe
from sparkish.wire.agent_config import AgentConfig
from sparkish_agent.workers.memory_monitor import WorkerInfo
from sparkish_agent.workers.task_stacks import TaskStackProber

CONFIG = AgentConfig(
    executor_id="1",
    host="",
    rack=None,
    cores=1,
    driver_address="",
    listen_address="",
    scratch="",
    description="",
)


def test_the_stack_of_the_next_task_is_discarded_and_requests_share_a_probe(monkeypatch):
    probe_results = queue.SimpleQueue()
    monkeypatch.setattr(probe, "probe_process", lambda *_: probe_results.get())
    first_stacks, second_stacks = (ProcessStacks([ThreadStack(name, [])]) for name in ("first", "second"))

    async def request_stacks():
        workers = [WorkerInfo(slot=0, pid=1, task_id=7)]
        prober = TaskStackProber(CONFIG, workers.copy)
        futures = [asyncio.Future() for _ in range(4)]
        prober.probe_task(7, futures[0].set_result)
        workers[0] = WorkerInfo(slot=0, pid=1, task_id=8)
        for task_id, future in zip((7, 8, 8), futures[1:], strict=True):
            prober.probe_task(task_id, future.set_result)
        probe_results.put(first_stacks)
        probe_results.put(second_stacks)
        return await asyncio.wait_for(asyncio.gather(*futures), 90)

    replies = asyncio.run(request_stacks())
    assert [reply.threads for reply in replies[:2]] == [[], []]
    assert replies[0].error.startswith("The task has ended")
    assert replies[2:] == [second_stacks, second_stacks]
