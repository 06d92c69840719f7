"""The scheduler's inbound side: it accepts agents' connections, and turns their messages into calls."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast, get_args
from weakref import WeakSet

from sparkish.backends.base import ExecutorBackend, print_executor_output
from sparkish.driver.agent_registry import AgentConnection, AgentRegistry
from sparkish.driver.event_loop import SchedulerEventLoop
from sparkish.driver.scheduler_backend import RpcSchedulerBackend
from sparkish.model.events import ResourceUsage
from sparkish.model.reports import LossReason, TaskReport
from sparkish.scheduler.scheduler import Scheduler
from sparkish.wire import executor_protocol as protocol
from sparkish.wire.block_protocol import format_block_name
from sparkish.wire.block_server import BlockServerConnection
from sparkish.wire.tls.authorization import Authorizer
from sparkish.wire.transport.channel import Channel, start_server
from sparkish.wire.transport.framing import ProtocolError

C = TypeVar("C", bound=Channel[Any])

# An agent closes its connection as soon as it reads `StopExecutor`.
_DISCONNECT_TIMEOUT_SECONDS = 1.0
_DISCONNECT_POLL_SECONDS = 0.001
_TASK_REPORT_TYPES = frozenset(get_args(TaskReport))


class DriverEndpoint:
    """The driver's RPC server, on the sockets of `executor_backend`. It runs on the scheduler's thread.

    It registers agents, passes their task reports to the scheduler, and responds to their workers' requests.

    Invariants:
    - Over TLS, only executors of this attempt of this app can connect.
    - An agent's messages reach the scheduler in order, and none does after the agent has been stopped.
    - An executor ID registers once per context.
    """

    def __init__(
        self,
        executor_backend: ExecutorBackend,
        registry: AgentRegistry,
        scheduler_backend: RpcSchedulerBackend,
        scheduler: Scheduler,
        event_loop: SchedulerEventLoop,
        post_usage: Callable[[ResourceUsage], None],
        build_registration_reply: Callable[[], protocol.RegistrationReply],
    ) -> None:
        self._executor_backend = executor_backend
        self._registry = registry
        self._scheduler_backend = scheduler_backend
        self._scheduler = scheduler
        self._event_loop = event_loop
        self._post_usage = post_usage
        self._build_registration_reply = build_registration_reply
        self._servers: list[asyncio.Server] = []
        # All accepted connections, including unregistered agents and blob clients.
        self._channels: WeakSet[Channel[Any]] = WeakSet()

    async def start_servers(self, blob_directory: str) -> None:
        """Accept agents on one socket, and serve the blobs in `blob_directory` on the other."""
        tasks_socket, blobs_socket, credentials = self._executor_backend.sockets
        authorizer: Authorizer | None = None
        if credentials is not None:
            executor_identity = credentials.identity._replace(role="executor")
            authorizer = lambda peer: peer == executor_identity  # noqa: E731

        def create_agent_connection() -> AgentConnection:
            return self._track_channel(AgentConnection(self, authorizer))

        def create_blob_connection() -> BlockServerConnection:
            return self._track_channel(BlockServerConnection(authorizer, blob_directory))

        # A server closes its socket, and a driver pod's sockets must outlive each context.
        self._servers = [
            await start_server(tasks_socket.dup(), credentials, create_agent_connection),
            await start_server(blobs_socket.dup(), credentials, create_blob_connection),
        ]

    async def close(self) -> None:
        """Stop all agents, wait briefly for them to disconnect, and abort the remaining connections."""
        for server in self._servers:
            server.close()
        self._registry.remove_all_agents()
        agents = [channel for channel in self._channels if isinstance(channel, AgentConnection)]
        for agent in agents:
            agent.stop_agent("the context has stopped", should_reconnect=True)
        with suppress(TimeoutError):
            async with asyncio.timeout(_DISCONNECT_TIMEOUT_SECONDS):
                while any(agent.transport for agent in agents):
                    await asyncio.sleep(_DISCONNECT_POLL_SECONDS)
        for channel in list(self._channels):
            channel.abort()

    def handle_messages(self, agent: AgentConnection, messages: list[protocol.ToDriver]) -> None:
        """Handle `messages` in order. Consecutive task reports reach the scheduler as one batch."""
        reports: list[Any] = []
        for message in messages:
            if agent.is_stopped:
                if type(message) is protocol.UsageReport:
                    self._post_usage(message.usage)
            elif not agent.executor_id:
                self._register_agent(agent, message)
            elif type(message) in _TASK_REPORT_TYPES:
                if agent.result_buffers:
                    agent.attach_result_chunks(cast(TaskReport, message))
                reports.append(message)
            else:
                # A request may depend on the reports before it.
                if reports:
                    self._scheduler.handle_task_reports(agent.executor_id, reports)
                    reports = []
                self._handle_message(agent, message)
        if agent.cores and not agent.is_stopped:
            self._scheduler.record_heartbeat(agent.executor_id)
            if reports:
                self._scheduler.handle_task_reports(agent.executor_id, reports)
        self._event_loop.schedule_flush()

    def handle_disconnect(self, agent: AgentConnection) -> None:
        """Report the disconnect to the scheduler. The executor backend reports its cause separately."""
        if agent.cores:
            self._scheduler_backend.discard_pending_requests(agent.executor_id)
        if self._registry.remove_agent(agent):
            self._scheduler.handle_executor_disconnected(agent.executor_id)
            self._event_loop.schedule_flush()

    def _track_channel(self, channel: C) -> C:
        self._channels.add(channel)
        return channel

    def _register_agent(self, agent: AgentConnection, message: protocol.ToDriver) -> None:
        """Handle a connection's first message: register the agent, or stop it."""
        if not isinstance(message, protocol.RegisterExecutor) or not message.executor_id:
            raise ProtocolError("an agent's first message must be a RegisterExecutor with an executor_id")
        executor_id, location = message.executor_id, message.peer
        if message.build_version != protocol.BUILD_VERSION:
            reason = f"the executor runs {message.build_version}, and the driver {protocol.BUILD_VERSION}"
            self._scheduler.handle_executor_lost(executor_id, LossReason(reason, app_fault=True))
            agent.stop_agent(reason)
            return
        # An executor whose tasks have been rescheduled must never return under the same ID.
        if message.cores and self._scheduler.is_known_executor(executor_id):
            agent.stop_agent(f"the executor ID {executor_id} is already registered, or was removed as lost")
            return
        agent.record_registration(message)
        agent.send(self._build_registration_reply())
        if not agent.cores:
            self._registry.add_node_data_server(agent)
            return
        self._registry.add_executor(agent)
        self._executor_backend.handle_executor_registered(executor_id)
        self._scheduler.register_executor(executor_id, location.host, location.rack, agent.cores)

    def _handle_message(self, agent: AgentConnection, message: protocol.ToDriver) -> None:
        """Handle a registered agent's message, other than a task report."""
        scheduler, scheduler_backend = self._scheduler, self._scheduler_backend
        match message:
            case protocol.LocateShuffleBlocks():
                agent.send(protocol.Response(message.worker_id, self._locate_shuffle_blocks(message)))
            case protocol.ResultChunk():
                if not scheduler.accept_partial_result(message.task_id, agent.add_result_chunk(message)):
                    del agent.result_buffers[message.task_id]
            case protocol.LocateCachedBlock():
                agent.send(protocol.Response(message.worker_id, self._locate_cached_block(message)))
            case protocol.CommitCachedBlock():
                self._commit_cached_block(agent, message)
            case protocol.CachePinned():
                scheduler.confirm_pin(agent.executor_id, message.cache_id)
            case protocol.BlocksEvicted():
                scheduler.remove_evicted_blocks(agent.executor_id, message.blocks)
            case protocol.LocateNodeDataServer():
                server = self._registry.node_data_servers.get(message.host)
                agent.send(protocol.Response(message.worker_id, server and server.location))
            case protocol.RequestCommitPermission():
                agent.send(protocol.Response(message.worker_id, scheduler.can_commit(message.task_id)))
            case protocol.RequestBarrierSync():
                scheduler_backend.add_barrier_waiter(agent.executor_id, message.task_id, message.worker_id)
                scheduler.handle_barrier_request(message.task_id, message.message)
            case protocol.GetBarrierHosts():
                hosts = scheduler_backend.get_barrier_hosts(message.task_set_id)
                agent.send(protocol.Response(message.worker_id, hosts))
            case protocol.UsageReport():
                self._post_usage(message.usage)
            case protocol.TaskOutput():
                print_executor_output(agent.executor_id, message.text)
            case protocol.ExecutorDecommissioning() if agent.cores:
                scheduler.decommission_executor(agent.executor_id)
            case protocol.ExecutorDecommissioning():
                # A node data server has no tasks to finish and no blocks to migrate.
                agent.stop_agent("the agent requested its own shutdown")
            case protocol.BlocksPulled():
                if migration := scheduler_backend.pop_migration(agent.executor_id, message.request_id):
                    scheduler.handle_migration_result(migration, message.succeeded)
            case protocol.NodeFileList():
                agent.add_listing_page(message)
            case protocol.TaskStacksReply():
                agent.handle_stacks_reply(message)

    def _locate_shuffle_blocks(self, request: protocol.LocateShuffleBlocks) -> object:
        """Return the block locations, and the `Peer` of each connected executor that they name."""
        locations_by_reducer = self._scheduler.locate_shuffle_blocks(request.shuffle_id, request.reducer)
        executor_ids = {location[1] for locations in locations_by_reducer or () for location in locations}
        executors = self._registry.executors
        peers = {
            executor_id: executors[executor_id].location
            for executor_id in executor_ids
            if executor_id in executors
        }
        return locations_by_reducer, peers

    def _locate_cached_block(self, request: protocol.LocateCachedBlock) -> tuple[str, protocol.Peer] | None:
        executor_id = self._scheduler.locate_cached_block(request.cache_id, request.partition)
        owner = self._registry.executors.get(executor_id or "")
        return None if owner is None else (owner.executor_id, owner.location)

    def _commit_cached_block(self, agent: AgentConnection, request: protocol.CommitCachedBlock) -> None:
        """Have the agent publish or discard the block as the scheduler decides, before the worker resumes."""
        is_accepted = self._scheduler.commit_cached_block(
            request.task_id, request.block, request.unreadable_location
        )
        names = [format_block_name("cache", *request.block)] if is_accepted else []
        pinned_cache_ids = self._scheduler.select_pinned_caches([request.block])
        agent.send(protocol.PublishBlocks(request.temp_name, names, pinned_cache_ids))
        agent.send(protocol.Response(request.worker_id, is_accepted))
