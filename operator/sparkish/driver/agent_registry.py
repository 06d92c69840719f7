"""The driver's connection to each agent, and the registry of the agents that have registered."""

from __future__ import annotations

import asyncio
import io
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from sparkish.model.reports import TaskReport, TaskSucceeded
from sparkish.model.stacks import ProcessStacks
from sparkish.wire.executor_protocol import (
    AddFile,
    GetTaskStacks,
    NodeFileList,
    Peer,
    PreloadSqlEngine,
    RegisterExecutor,
    ResultChunk,
    StopExecutor,
    TaskStacksReply,
    ToDriver,
)
from sparkish.wire.tls.authorization import Authorizer
from sparkish.wire.transport.channel import Channel


class AgentHandler(Protocol):
    """Receives the input of all `AgentConnection`s."""

    def handle_messages(self, agent: AgentConnection, messages: list[ToDriver]) -> None: ...

    def handle_disconnect(self, agent: AgentConnection) -> None: ...


class AgentConnection(Channel[ToDriver]):
    """The driver's end of one agent's connection, with the state that is discarded when it closes.

    Only its own methods write its fields.
    """

    def __init__(self, handler: AgentHandler, authorizer: Authorizer | None) -> None:
        super().__init__(ToDriver, authorizer)
        # These three come from the agent's registration. `executor_id` is empty until then.
        self.executor_id = ""
        self.location = Peer("", "", None)
        self.cores = 0
        # True once `StopExecutor` has been sent. Of the agent's later messages, only its usage counts.
        self.is_stopped = False
        # `(result, accumulator updates)` by task ID, for tasks whose report has yet to arrive.
        self.result_buffers: dict[int, tuple[io.BytesIO, io.BytesIO]] = {}
        self._handler = handler
        self._request_ids = itertools.count()
        self._listing_queues: dict[int, asyncio.Queue[NodeFileList | None]] = {}
        self._stack_futures: dict[int, asyncio.Future[ProcessStacks | None]] = {}

    def handle_messages(self, messages: list[ToDriver]) -> None:
        self._handler.handle_messages(self, messages)

    def handle_close(self, error: Exception | None) -> None:
        for page_queue in self._listing_queues.values():
            page_queue.put_nowait(None)
        for request_id in list(self._stack_futures):
            self._resolve_stack_request(request_id, None)
        self._handler.handle_disconnect(self)

    def record_registration(self, message: RegisterExecutor) -> None:
        self.executor_id, self.location, self.cores = message.executor_id, message.peer, message.cores

    def stop_agent(self, reason: str, *, should_reconnect: bool = False) -> None:
        """Send `StopExecutor`. The agent closes the connection, which guarantees that it reads `reason`."""
        self.is_stopped = True
        self.send(StopExecutor(reason, should_reconnect))
        self.flush()

    def add_result_chunk(self, chunk: ResultChunk) -> int:
        """Return the number of bytes of the task's result that have arrived."""
        result, accumulator_updates = self.result_buffers.setdefault(
            chunk.task_id, (io.BytesIO(), io.BytesIO())
        )
        (result if chunk.is_result else accumulator_updates).write(chunk.data)
        return result.tell()

    def attach_result_chunks(self, report: TaskReport) -> None:
        """Move the task's buffered chunks into `report`, or discard them if the task did not succeed."""
        buffers = self.result_buffers.pop(report.task_id, None)
        if buffers is not None and isinstance(report, TaskSucceeded):
            # `getvalue` does not copy, which would block the event loop and double the result's memory.
            report.result, report.accumulator_updates = (buffer.getvalue() for buffer in buffers)

    @contextmanager
    def open_listing(self) -> Iterator[tuple[int, asyncio.Queue[NodeFileList | None]]]:
        """Yield an ID for a `ListNodeFiles` request, and the queue of its pages. None means a disconnect."""
        request_id = next(self._request_ids)
        self._listing_queues[request_id] = asyncio.Queue()
        try:
            yield request_id, self._listing_queues[request_id]
        finally:
            del self._listing_queues[request_id]

    def add_listing_page(self, page: NodeFileList) -> None:
        """Queue `page` for its request, unless that has been cancelled."""
        if (page_queue := self._listing_queues.get(page.request_id)) is not None:
            page_queue.put_nowait(page)

    async def fetch_task_stacks(self, task_id: int) -> ProcessStacks | None:
        """Return the agent's reply for `task_id`, or None if it disconnects first."""
        request_id = next(self._request_ids)
        self._stack_futures[request_id] = asyncio.get_running_loop().create_future()
        self.send(GetTaskStacks(request_id, task_id))
        try:
            return await self._stack_futures[request_id]
        finally:
            del self._stack_futures[request_id]

    def handle_stacks_reply(self, reply: TaskStacksReply) -> None:
        self._resolve_stack_request(reply.request_id, reply.stacks)

    def _resolve_stack_request(self, request_id: int, stacks: ProcessStacks | None) -> None:
        if (future := self._stack_futures.get(request_id)) is not None and not future.done():
            future.set_result(stacks)


class AgentRegistry:
    """The agents that have registered, and have neither disconnected nor been removed.

    Only its own methods write its fields, on the scheduler's thread. Every executor is sent every setup
    message, in order: at its registration or when the message is added.
    """

    def __init__(self) -> None:
        self.executors: dict[str, AgentConnection] = {}
        # Agents without cores, by host.
        self.node_data_servers: dict[str, AgentConnection] = {}
        self._node_data_server_added = asyncio.Event()
        self._setup_messages: list[AddFile | PreloadSqlEngine] = []

    def add_executor(self, agent: AgentConnection) -> None:
        for message in self._setup_messages:
            agent.send(message)
        self.executors[agent.executor_id] = agent

    def add_node_data_server(self, agent: AgentConnection) -> None:
        self.node_data_servers[agent.location.host] = agent
        self._node_data_server_added.set()

    def remove_agent(self, agent: AgentConnection) -> bool:
        """Remove `agent` unless another has replaced it. Return whether it was a registered executor."""
        if self.node_data_servers.get(agent.location.host) is agent:
            del self.node_data_servers[agent.location.host]
        if self.executors.get(agent.executor_id) is not agent:
            return False
        del self.executors[agent.executor_id]
        return True

    def remove_all_agents(self) -> None:
        self.executors.clear()
        self.node_data_servers.clear()

    def stop_executor(self, executor_id: str, reason: str) -> None:
        """Remove the executor and send it `StopExecutor`, if it is registered."""
        if agent := self.executors.pop(executor_id, None):
            agent.stop_agent(reason)

    def send_to_executors(self, message: object) -> None:
        for agent in self.executors.values():
            agent.send(message)

    def add_setup_message(self, message: AddFile | PreloadSqlEngine) -> None:
        """Send `message` to all current and future executors."""
        self._setup_messages.append(message)
        self.send_to_executors(message)

    async def wait_for_node_data_server(self, host: str) -> AgentConnection:
        while host not in self.node_data_servers:
            self._node_data_server_added.clear()
            await self._node_data_server_added.wait()
        return self.node_data_servers[host]
