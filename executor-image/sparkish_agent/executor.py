"""The life cycle of an executor: its scratch directory, its fork server and its agent's event loop."""

import gc
import os
import signal

from sparkish.model.slots import MAX_SLOTS_PER_EXECUTOR
from sparkish.wire.agent_config import AgentConfig
from sparkish_agent.workers.fork_server import ForkServer
from sparkish_agent.workers.task_queue import TaskQueue


def run_executor(config: AgentConfig) -> bool:
    """Serve one `SparkContext`. Return True if the driver process may create another, to reconnect to."""
    # The agent unblocks SIGTERM while it has a handler. At other times it would orphan the fork server.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    os.makedirs(config.blocks_directory)
    os.mkdir(config.temp_directory)
    queue = TaskQueue(config.scratch, MAX_SLOTS_PER_EXECUTOR)
    # An executor on the driver's machine shares its standard error. Others forward the tasks' output.
    output_reader, output_writer = (None, None) if config.driver_pid else os.pipe()
    # Forked before the agent's imports, while this process is small and has no threads.
    fork_server = ForkServer(config, queue, output_writer)
    if os.getpid() == 1:
        # A container's first process inherits the children of killed workers. This reaps them.
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        import uvloop

        from sparkish_agent.agent import run_agent

        if not gc.isenabled():
            # Collections skip frozen objects, and so do not copy the pages that are shared with workers.
            gc.freeze()
            gc.enable()
        return uvloop.run(run_agent(config, queue, fork_server, output_reader))
    finally:
        import shutil

        fork_server.close()
        queue.close_agent_ends()
        for descriptor in (
            queue.worker_reader,
            queue.nonblocking_worker_reader,
            output_reader,
            output_writer,
        ):
            if descriptor is not None:
                os.close(descriptor)
        shutil.rmtree(config.scratch, ignore_errors=True)
