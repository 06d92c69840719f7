"""The operator's side of the manager protocol (`wire.manager`), for connections from drivers and agents.

These pods run user code, so their connection count, message size and bandwidth are all limited. The gateway
records what they send. The reconciler reads that state, and sends each response that needs more than the
app's stored status.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

import msgspec

from sparkish.controller.gateway.responses import build_rejection
from sparkish.controller.kube.store import ClusterStore
from sparkish.controller.state.session import DriverSession
from sparkish.model.demand import Demand
from sparkish.util.rate_limit import TokenBucket
from sparkish.wire import manager
from sparkish.wire.identity import Identity
from sparkish.wire.transport.channel import Channel
from sparkish.wire.transport.framing import FRAME_HEADER, FrameDecoder, ProtocolError

_HELLO_TIMEOUT_SECONDS = 10.0
_TCP_USER_TIMEOUT_MILLISECONDS = 30_000
# Per app. Agents may have one connection per child object, plus the extra ones.
_MAX_DRIVER_CONNECTIONS = 4
_EXTRA_AGENT_CONNECTIONS = 4
_MAX_AGENT_FRAME_BYTES = 4096
_MAX_MESSAGE_ITEMS = 20_000
_MAX_ADDRESS_LENGTH = 64
# The rate limit shared by the driver connections of one attempt.
_DRIVER_BYTES_PER_SECOND = 128 << 10
_DRIVER_BURST_BYTES = 2 * manager.MAX_FRAME_BYTES_TO_MANAGER
# A smaller read is charged this size, which also limits the number of reads per second.
_MIN_CHARGED_BYTES = 4 << 10

_log = logging.getLogger(__name__)


class PodConnection(Channel[manager.ToManager]):
    """One connection from a driver or an agent.

    The first message sets `driver_session`, `agent_hello` or `preparation`; until then all are None.
    The connection is registered with the gateway from its handshake until it closes or gets a final response.
    """

    peer: Identity

    def __init__(self, gateway: Gateway) -> None:
        super().__init__(manager.ToManager, gateway.is_authorized, manager.MAX_FRAME_BYTES_TO_MANAGER)
        self.driver_session: DriverSession | None = None
        self.agent_hello: manager.ExecutorHello | None = None
        self.preparation: manager.Preparation | None = None
        self._gateway = gateway
        self._received_bytes = 0
        self._loop = asyncio.get_running_loop()
        self._is_registered = False
        self._hello_timeout: asyncio.TimerHandle | None = None

    def handle_open(self) -> None:
        self.set_tcp_user_timeout(_TCP_USER_TIMEOUT_MILLISECONDS)
        if self.peer.role != "driver":
            self._decoder = FrameDecoder(manager.ExecutorHello | manager.Preparation, _MAX_AGENT_FRAME_BYTES)
        if rejection := self._gateway.get_rejection(self.peer):
            self.send_response(rejection)
        else:
            self._hello_timeout = self._loop.call_later(_HELLO_TIMEOUT_SECONDS, self.abort)
            self._is_registered = True
            self._gateway.register_connection(self)

    def data_received(self, data: bytes) -> None:
        if not self._is_registered or self.transport is None:
            return
        self._received_bytes += len(data)
        if self.peer.role != "driver" and self._received_bytes > FRAME_HEADER.size + _MAX_AGENT_FRAME_BYTES:
            message = f"an executor may send only one ExecutorHello of up to {_MAX_AGENT_FRAME_BYTES} bytes"
            self.abort(ProtocolError(message))
            return
        pause_seconds = self._gateway.charge_read(self.peer, len(data))
        super().data_received(data)
        if pause_seconds and self.transport:
            self.transport.pause_reading()
            self._loop.call_later(pause_seconds, self._resume_reading)

    def handle_messages(self, messages: list[manager.ToManager]) -> None:
        for message in messages:
            _validate_message_size(message)
            match message, self.driver_session:
                case manager.DriverHello(), None:
                    self._gateway.abort_driver_sessions(self.peer)
                    self.driver_session = DriverSession(message, known_executor_ids=set(message.executor_ids))
                case manager.ExecutorHello(), None if self.peer.role == "executor" and not self.agent_hello:
                    self.agent_hello = message
                case manager.Preparation(), None if not (self.agent_hello or self.preparation):
                    self.preparation = message
                case manager.CheckAttempt(), None:
                    self.send_response(self._gateway.get_rejection(self.peer) or manager.AttemptActive())
                    return
                case manager.HistoryReport(), None:
                    if self._gateway.record_history_error(self.peer, message.error):
                        self.send_response(manager.AttemptActive())
                    else:
                        self.abort()
                    return
                case Demand(), DriverSession() as session:
                    session.demand = message
                case manager.Progress(), DriverSession() as session:
                    session.progress, session.progress_time = message, datetime.now(UTC)
                case manager.Outcome(), DriverSession() as session:
                    session.outcome = message
                case _:
                    raise ProtocolError(f"unexpected {type(message).__name__} from role {self.peer.role}")
        if messages and self._is_registered:
            self._cancel_hello_timeout()
            self._gateway.notify_handlers(self.peer.app_uid)

    def handle_close(self, error: Exception | None) -> None:
        if isinstance(error, ProtocolError):
            _log.warning("Closed the connection from %s after a protocol error: %s", self.peer.uri, error)
        self._unregister_from_gateway()

    def send_response(self, message: manager.FromManager) -> None:
        """Send `message` and record it in the driver's session, or close the connection if it is final."""
        self.send(message)
        match message, self.driver_session:
            case manager.StartApplication(), DriverSession() as session:
                session.start_message = message
            case manager.DrainNotice(), DriverSession() as session:
                session.draining_executor_ids.add(message.executor_id)
            case manager.ExecutorEnded(), DriverSession() as session:
                session.ended_executor_ids.add(message.executor_id)
            case _:
                self._unregister_from_gateway()
                self.close()

    def add_known_executors(self, executor_ids: Iterable[str]) -> None:
        """Record that these agents are getting a response, and may then register with this driver."""
        assert self.driver_session is not None
        self.driver_session.known_executor_ids.update(executor_ids)

    def _unregister_from_gateway(self) -> None:
        if self._is_registered:
            self._is_registered = False
            self._cancel_hello_timeout()
            self._gateway.unregister_connection(self)

    def _cancel_hello_timeout(self) -> None:
        if self._hello_timeout:
            self._hello_timeout.cancel()
            self._hello_timeout = None

    def _resume_reading(self) -> None:
        if self.transport and not self.transport.is_closing():
            self.transport.resume_reading()


def _validate_message_size(message: manager.ToManager) -> None:
    """Limit the memory that a session retains: many tiny items decode to many times their frame's size."""
    fields = msgspec.structs.astuple(message)
    if sum(len(field) for field in fields if isinstance(field, list | dict)) > _MAX_MESSAGE_ITEMS:
        raise ProtocolError(f"a {type(message).__name__} message has more than {_MAX_MESSAGE_ITEMS} items")
    if isinstance(message, manager.DriverHello) and len(message.address) > _MAX_ADDRESS_LENGTH:
        raise ProtocolError(f"DriverHello.address is longer than {_MAX_ADDRESS_LENGTH} characters")


class Gateway:
    """The registry of pod connections. It authorizes peers, and enforces the limits that span connections.

    Each `PodConnection` registers and unregisters itself. An attempt has at most one open driver session.
    """

    def __init__(self, store: ClusterStore) -> None:
        self._store = store
        self._event_handlers: list[Callable[[str], None]] = []
        # By app UID, oldest first.
        self._connections: dict[str, list[PodConnection]] = {}
        # These outlive connections, so that reconnecting does not reset the limit.
        self._rate_limiters: dict[Identity, TokenBucket] = {}

    def add_event_handler(self, handler: Callable[[str], None]) -> None:
        """Call `handler` with an app's UID when one of its pods sends a message or its driver disconnects."""
        self._event_handlers.append(handler)

    def notify_handlers(self, app_uid: str) -> None:
        for handler in self._event_handlers:
            handler(app_uid)

    def get_connections(self, app_uid: str) -> list[PodConnection]:
        """Return a copy of the app's connection list, oldest first."""
        return list(self._connections.get(app_uid, ()))

    def count_connections(self) -> int:
        return sum(map(len, self._connections.values()))

    def is_authorized(self, peer: Identity) -> bool:
        """Return whether `peer` is a pod of a cached app.

        Any other peer is disconnected without a `Rejection`, which would make it exit: its namespace may only
        be unsynced for the moment.
        """
        return peer.role != "manager" and self._store.get_app(peer.app_uid) is not None

    def get_rejection(self, peer: Identity) -> manager.Rejection | None:
        """Return the final response for `peer` if its attempt is not active in the app's stored status."""
        app = self._store.get_app(peer.app_uid)
        return build_rejection(app.status, peer.attempt) if app else None

    def register_connection(self, connection: PodConnection) -> None:
        """Add `connection`. Above the limit for its role, abort the oldest one, which may be half-open."""
        peer = connection.peer
        connections = self._connections.setdefault(peer.app_uid, [])
        connections.append(connection)
        if peer.role == "driver":
            max_connections = _MAX_DRIVER_CONNECTIONS
        else:
            app = self._store.get_app(peer.app_uid)
            child_count = len(self._store.get_children(app)) if app else 0
            max_connections = child_count + _EXTRA_AGENT_CONNECTIONS
        role_connections = [
            other for other in connections if other.peer.role == peer.role and other.transport
        ]
        if len(role_connections) > max_connections:
            role_connections[0].abort()

    def unregister_connection(self, connection: PodConnection) -> None:
        app_uid = connection.peer.app_uid
        self._connections[app_uid].remove(connection)
        if not self._connections[app_uid]:
            del self._connections[app_uid]
        if connection.driver_session or connection.preparation:
            self.notify_handlers(app_uid)

    def abort_driver_sessions(self, driver: Identity) -> None:
        """Abort the sessions of `driver` before a new one opens, since an attempt has only one driver."""
        for connection in self.get_connections(driver.app_uid):
            if connection.driver_session and connection.peer == driver:
                connection.abort()

    def record_history_error(self, driver: Identity, error: str) -> bool:
        """Store `error` in the session of `driver`. Return False if it has none."""
        for connection in self.get_connections(driver.app_uid):
            if connection.driver_session and connection.peer == driver:
                connection.driver_session.history_error = error
                self.notify_handlers(driver.app_uid)
                return True
        return False

    def charge_read(self, peer: Identity, byte_count: int) -> float:
        """Charge a read to the rate limit of `peer`, and return the seconds for which to pause reading."""
        # An agent needs no rate limit, because it may send only one short message.
        if peer.role != "driver":
            return 0
        now = asyncio.get_running_loop().time()
        if peer not in self._rate_limiters:
            self._rate_limiters[peer] = TokenBucket(_DRIVER_BYTES_PER_SECOND, _DRIVER_BURST_BYTES, now)
        return self._rate_limiters[peer].consume_tokens(max(byte_count, _MIN_CHARGED_BYTES), now)

    def remove_rate_limiters(self, app_uid: str) -> None:
        """Free the rate limiters of an app that has finished or was deleted."""
        self._rate_limiters = {
            peer: rate_limiter
            for peer, rate_limiter in self._rate_limiters.items()
            if peer.app_uid != app_uid
        }
