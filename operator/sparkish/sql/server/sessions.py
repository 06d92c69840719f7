"""The sessions of remote clients. Each has its own settings, views, functions and executions."""

import gc
import threading
import uuid
from typing import Any

from pyspark.sql.connect import proto

from sparkish.api.context import SparkContext
from sparkish.api.runtime_config import RuntimeConfig
from sparkish.sql.connect.service import get_shared_state
from sparkish.sql.server.errors import ProtocolError
from sparkish.sql.server.execution import Execution
from sparkish.sql.server.idle_timer import Clock, IdleTimer
from sparkish.sql.server.recent_items import RecentItems
from sparkish.sql.server.service import RemoteService
from sparkish.sql.session_state import SessionState

# An execution is cancelled once it has had no stream for this long. The value is Spark's default.
DETACHED_TIMEOUT_SECONDS = 300.0
_RELEASED_ID_COUNT = 10_000


class RemoteSession:
    """Any thread may call any method."""

    def __init__(self, context: SparkContext, clock: Clock, server_timer: IdleTimer) -> None:
        self.server_side_id = str(uuid.uuid4())
        self.service = RemoteService(
            SessionState(context, RuntimeConfig(context), get_shared_state(context)[0])
        )
        self.timer = IdleTimer(clock, server_timer)
        self._clock = clock
        self._lock = threading.Lock()
        self._is_closed = False
        self._executions: dict[str, Execution] = {}
        # A client sends its plan again if the operation is not found, which must not repeat a write.
        self._released_ids = RecentItems[str, bool](_RELEASED_ID_COUNT)

    def start_execution(self, request: proto.ExecutePlanRequest) -> Execution:
        """Return the execution of `request`. A repeated request does not start a second one."""
        with self._lock:
            self._check_not_released(request.operation_id)
            if request.operation_id not in self._executions:
                self._executions[request.operation_id] = Execution(
                    self.service, request, self.timer, self._clock
                )
            return self._executions[request.operation_id]

    def find_execution(self, operation_id: str) -> Execution | None:
        return self._executions.get(operation_id)

    def require_execution(self, operation_id: str) -> Execution:
        with self._lock:
            self._check_not_released(operation_id)
            if operation_id not in self._executions:
                raise ProtocolError(
                    "INVALID_HANDLE.OPERATION_NOT_FOUND", f"There is no operation {operation_id}."
                )
            return self._executions[operation_id]

    def release_execution(self, operation_id: str) -> None:
        with self._lock:
            self._released_ids.add_item(operation_id, True)
            execution = self._executions.pop(operation_id, None)
        if execution:
            execution.close()

    def release_detached_executions(self) -> None:
        for operation_id, execution in self._executions.copy().items():
            if execution.get_detached_seconds() >= DETACHED_TIMEOUT_SECONDS:
                self.release_execution(operation_id)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for operation_id in self._executions.copy():
            self.release_execution(operation_id)
        self.service.operations.interrupt_operations(lambda _: True)
        self.service.close()

    def _check_not_released(self, operation_id: str) -> None:
        if self._is_closed or self._released_ids.get_item(operation_id):
            raise ProtocolError(
                "INVALID_HANDLE.OPERATION_ABANDONED",
                f"The operation {operation_id} was released, or its client was disconnected for "
                f"{DETACHED_TIMEOUT_SECONDS:.0f} seconds.",
            )


class SessionManager:
    """Finds the session of a request by its user id and session id. Any thread may call any method."""

    def __init__(self, context: SparkContext, clock: Clock, server_timer: IdleTimer) -> None:
        self._context = context
        self._clock = clock
        self._server_timer = server_timer
        self._lock = threading.Lock()
        self._sessions: dict[tuple[str, str], RemoteSession] = {}
        self._has_garbage = False

    def find_session(self, request: Any) -> RemoteSession | None:
        return self._sessions.get(_get_session_key(request))

    def get_or_create_session(self, request: Any) -> RemoteSession:
        """Raise `ProtocolError` if the client has seen a session with this id that no longer exists."""
        key, observed_id = _get_session_key(request), request.client_observed_server_side_session_id
        with self._lock:
            session = self._sessions.get(key)
            if session is None and not observed_id:
                session = self._sessions[key] = RemoteSession(self._context, self._clock, self._server_timer)
            if session is None or observed_id not in ("", session.server_side_id):
                # On this condition the client marks its session as stopped, so `getOrCreate` replaces it.
                raise ProtocolError(
                    "INVALID_HANDLE.SESSION_CHANGED",
                    f"The session {request.session_id} was stopped or has expired, or the server has "
                    "restarted. Create a new session with SparkSession.builder.",
                )
            session.timer.reset()
            return session

    def release_session(self, request: Any) -> None:
        with self._lock:
            session = self._sessions.pop(_get_session_key(request), None)
        if session:
            self._close_session(session)

    def release_idle_sessions(self, timeout_seconds: float) -> None:
        """Release the sessions that have been idle for `timeout_seconds`, and abandoned executions."""
        with self._lock:
            sessions = self._sessions
            self._sessions = {
                key: session
                for key, session in sessions.items()
                if session.timer.get_idle_seconds() < timeout_seconds
            }
            entries = [(session, key in self._sessions) for key, session in sessions.items()]
        for session, is_retained in entries:
            if is_retained:
                session.release_detached_executions()
            else:
                self._close_session(session)

    def collect_garbage(self) -> None:
        """Free the closed sessions. They have reference cycles, and an idle process starts no collection."""
        if self._has_garbage:
            self._has_garbage = False
            gc.collect()

    def _close_session(self, session: RemoteSession) -> None:
        session.close()
        self._has_garbage = True


def _get_session_key(request: Any) -> tuple[str, str]:
    return request.user_context.user_id, request.session_id
