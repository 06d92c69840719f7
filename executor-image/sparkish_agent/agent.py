"""The agent: registers with the driver, executes its commands, and serves blocks to other executors.

It runs no user code, so it stays responsive whatever the tasks do.
"""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

from sparkish.usage.meter import get_process_meter
from sparkish.usage.scratch import ScratchScanner
from sparkish.wire import executor_protocol, sockets
from sparkish.wire.agent_config import AgentConfig
from sparkish.wire.block_server import BlockServerConnection
from sparkish.wire.identity import Credentials
from sparkish.wire.transport.channel import Channel, connect_channel, get_callback_error, start_server
from sparkish.wire.transport.framing import ProtocolError
from sparkish_agent.blocks.block_service import BlockService
from sparkish_agent.config import load_credentials
from sparkish_agent.errors import DriverUnreachableError
from sparkish_agent.output_forwarder import OutputForwarder
from sparkish_agent.workers.fork_server import ForkServer
from sparkish_agent.workers.pool import WorkerPool
from sparkish_agent.workers.task_queue import TaskQueue

_PARENT_EXIT_TIMEOUT_SECONDS = 5.0
_PARENT_POLL_SECONDS = 0.01


class _FatalExecutorError(Exception):
    """The executor must exit with an error. The message gives the reason."""


async def run_agent(
    config: AgentConfig, queue: TaskQueue, fork_server: ForkServer, output_reader: int | None
) -> bool:
    """Serve the driver until the agent stops. Return True if the executor should connect again.

    `output_reader` is the pipe to which the workers print, if their output is to be forwarded.
    """
    loop = asyncio.get_running_loop()
    credentials = load_credentials(config)
    authorizer = credentials.identity.is_same_attempt if credentials else None
    listener = sockets.open_listener(config.listen_address)
    local_peer = executor_protocol.Peer(sockets.get_listener_address(listener), config.host, config.rack)
    block_server = await start_server(
        listener,
        credentials,
        lambda: BlockServerConnection(authorizer, config.blocks_directory, config.node_data_path),
    )
    agent = Agent(config, local_peer, credentials, queue, fork_server, output_reader)
    loop.set_exception_handler(agent.handle_loop_error)
    loop.add_signal_handler(signal.SIGTERM, agent.start_decommissioning)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    connect_task = asyncio.ensure_future(connect_channel(config.driver_address, credentials, agent))
    connect_task.add_done_callback(agent.handle_connect_result)
    try:
        return await agent.stop_future
    except _FatalExecutorError as error:
        sys.exit(f"{config.description} is exiting: {error}")
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        connect_task.cancel()
        block_server.close()
        agent.shut_down()


class Agent(Channel[executor_protocol.ToAgent]):
    """The connection to the driver, which routes its messages to the worker pool and the block service.

    All methods run on the event loop. There is no worker pool until the driver accepts the registration.
    `stop_future` completes once: with whether to reconnect, or with the error that ends the executor.
    """

    def __init__(
        self,
        config: AgentConfig,
        local_peer: executor_protocol.Peer,
        credentials: Credentials | None,
        queue: TaskQueue,
        fork_server: ForkServer,
        output_reader: int | None,
    ) -> None:
        driver_identity = credentials.identity._replace(role="driver") if credentials else None
        authorizer = (lambda identity: identity == driver_identity) if driver_identity else None
        super().__init__(executor_protocol.ToAgent, authorizer)
        self._loop = asyncio.get_running_loop()
        self.stop_future: asyncio.Future[bool] = self._loop.create_future()
        self._config = config
        self._local_peer = local_peer
        self._queue = queue
        self._fork_server = fork_server
        self._pool: WorkerPool | None = None
        self._is_decommissioning = False
        self._meter = get_process_meter(config.executor_id, config.memory_cgroup)
        self._stop_sampling: Callable[[], None] = lambda: None
        self._output_forwarder = None
        if output_reader is not None:
            self._output_forwarder = OutputForwarder(output_reader, self.send, self._loop.time)
            self._loop.add_reader(output_reader, self._output_forwarder.forward_lines)

    def handle_connect_result(self, connect_task: asyncio.Future[None]) -> None:
        if not connect_task.cancelled() and connect_task.exception() is not None:
            self._handle_disconnect(connect_task.exception())

    def handle_loop_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """Fail the executor: after a callback raises, a worker or the driver may never get a response."""
        if not self.stop_future.done() and (error := get_callback_error(context)) is not None:
            loop.default_exception_handler(context)
            self._fail_executor(f"its agent failed with {type(error).__name__}: {error}")

    def handle_open(self) -> None:
        self.send(
            executor_protocol.RegisterExecutor(
                executor_protocol.BUILD_VERSION,
                self._config.executor_id,
                self._local_peer,
                self._config.cores,
            )
        )

    def handle_close(self, error: Exception | None) -> None:
        self._handle_disconnect(error)

    def start_decommissioning(self) -> None:
        """Handle SIGTERM: request decommissioning from the driver, or stop at once if not yet registered."""
        self._is_decommissioning = True
        if self._pool is None:
            self._stop_executor(should_reconnect=False)
        self.send(executor_protocol.ExecutorDecommissioning())

    def shut_down(self) -> None:
        """Close the connections to the workers and to the driver."""
        self._stop_sampling()
        if self._pool is not None:
            self._pool.close()
        self.abort()

    def flush(self) -> None:
        # A task's output must reach the driver before its result ends the job.
        if self._output_forwarder is not None:
            self._output_forwarder.flush()
        super().flush()

    def pause_writing(self) -> None:
        if self._pool is not None:
            self._pool.set_reading(False)

    def resume_writing(self) -> None:
        if self._pool is not None:
            self._pool.set_reading(True)

    def handle_messages(self, messages: list[executor_protocol.ToAgent]) -> None:
        kill_reasons: dict[int, str] = {}
        for message in messages:
            if isinstance(message, executor_protocol.StopExecutor):
                if not message.should_reconnect and not self._config.driver_pid:
                    print(f"Stopping: {message.reason}", file=sys.stderr)
                self._send_final_usage()
                self._stop_executor(message.should_reconnect and not self._is_decommissioning)
            elif self._pool is None:
                assert isinstance(message, executor_protocol.RegistrationReply)
                self._handle_registration(message)
            elif isinstance(message, executor_protocol.KillTask):
                kill_reasons[message.task_id] = message.reason
            else:
                self._dispatch_message(message, self._pool)
        # In one batch, since each call scans the whole task queue.
        if kill_reasons and self._pool is not None:
            self._pool.kill_tasks(kill_reasons)

    def _handle_registration(self, registration: executor_protocol.RegistrationReply) -> None:
        block_service = BlockService(self._config, registration, self.send)
        self._pool = WorkerPool(
            self._config,
            registration,
            self._queue,
            self._fork_server,
            block_service,
            self.send,
            self._fail_executor,
            self._meter.record_memory_kill,
        )
        if self._config.cores and registration.is_usage_sampled:
            self._start_usage_reports(block_service)
        self._send_heartbeats(registration.heartbeat_interval)

    def _start_usage_reports(self, block_service: BlockService) -> None:
        config = self._config
        self._meter.scratch_scanner = ScratchScanner(
            config.disk_root or config.scratch,
            (config.blocks_directory, config.temp_directory),
            block_service.manager.pop_peak_disk_bytes,
        )
        self._meter.set_subscriber(lambda: self._loop.call_soon_threadsafe(self._send_usage))
        self._stop_sampling = self._meter.start_sampling()

    def _send_usage(self) -> None:
        assert self._meter.usage is not None
        self.send(executor_protocol.UsageReport(self._meter.usage))

    def _send_final_usage(self) -> None:
        self._stop_sampling()
        if self._pool is not None and self._config.cores and self._meter.read_usage():
            self._send_usage()
            self.flush()

    def _dispatch_message(self, message: executor_protocol.ToAgent, pool: WorkerPool) -> None:
        match message:
            case executor_protocol.LaunchTasks():
                pool.launch_tasks(message.records)
            case executor_protocol.OpenTaskSet():
                pool.open_task_set(message)
            case executor_protocol.CloseTaskSet():
                pool.close_task_set(message.id)
            case executor_protocol.Response():
                pool.forward_response(message)
            case executor_protocol.RevokeTasks():
                pool.revoke_tasks(set(message.task_ids))
            case executor_protocol.AddFile():
                pool.add_file(message)
            case executor_protocol.PreloadSqlEngine():
                pool.preload_sql_engine()
            case _ if isinstance(message, executor_protocol.BlockInstruction):
                pool.block_service.handle_driver_message(message)
            case executor_protocol.ListNodeFiles():
                self._start_node_listing(message)
            case executor_protocol.GetTaskStacks():
                pool.send_task_stacks(message)

    def _start_node_listing(self, request: executor_protocol.ListNodeFiles) -> None:
        """List the node's files on another thread, and then send the result to the driver."""
        from sparkish_agent.blocks.node_listing import list_node_files

        def send_listing(listing: asyncio.Future[list[executor_protocol.NodeFileList]]) -> None:
            for message in listing.result():
                self.send(message)

        listing = self._loop.run_in_executor(None, list_node_files, request, self._config.host)
        listing.add_done_callback(send_listing)

    def _send_heartbeats(self, interval_seconds: float) -> None:
        self.send(executor_protocol.Heartbeat())
        self._loop.call_later(interval_seconds, self._send_heartbeats, interval_seconds)

    def _handle_disconnect(self, error: BaseException | None) -> None:
        """Stop normally if the driver has exited. Any other loss of the connection is a failure."""
        if self.stop_future.done():
            return
        cause = error or "it closed the connection"
        if self._config.driver_pid is not None:
            has_driver_exited = _wait_for_parent_exit(self._config.driver_pid)
            import shutil

            for directory in self._config.driver_directories if has_driver_exited else ():
                shutil.rmtree(directory, ignore_errors=True)
        elif self._pool is None and not isinstance(error, ProtocolError):
            self.stop_future.set_exception(DriverUnreachableError(str(cause) or type(cause).__name__))
            return
        elif has_driver_exited := not isinstance(error, ProtocolError):
            print(f"Stopping: the driver has exited ({cause})", file=sys.stderr)
        if has_driver_exited:
            self._stop_executor(should_reconnect=False)
        else:
            self._fail_executor(f"no connection to the driver at {self._config.driver_address}: {cause}")

    def _stop_executor(self, should_reconnect: bool) -> None:
        if not self.stop_future.done():
            self.stop_future.set_result(should_reconnect)

    def _fail_executor(self, reason: str) -> None:
        if not self.stop_future.done():
            self._send_final_usage()
            self.stop_future.set_exception(_FatalExecutorError(reason))


def _wait_for_parent_exit(parent_pid: int) -> bool:
    """Return whether the parent process exits within the timeout.

    An exiting process closes its sockets before its children are reparented, so one check is too early.
    """
    deadline = time.monotonic() + _PARENT_EXIT_TIMEOUT_SECONDS
    while os.getppid() == parent_pid and time.monotonic() < deadline:
        time.sleep(_PARENT_POLL_SECONDS)
    return os.getppid() != parent_pid
