"""Starts and stops the Spark Connect server."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc

from sparkish.api.context import SparkContext
from sparkish.sql.client.hooks import allow_deep_plans
from sparkish.sql.server.handlers import ConnectHandler
from sparkish.sql.server.idle_timer import Clock, IdleTimer
from sparkish.sql.server.sessions import SessionManager

_POLL_INTERVAL_SECONDS = 0.25
_MIN_SESSION_TIMEOUT_SECONDS = 3600.0
# For a server without an idle timeout.
_DEFAULT_SESSION_TIMEOUT_SECONDS = 24 * 3600.0
# Each open stream occupies a thread, and `Interrupt` needs another. Threads start on demand.
_MAX_THREAD_COUNT = 1024
_SERVER_OPTIONS = {
    # Otherwise a second server on the same port would receive some of the connections.
    "grpc.so_reuseport": 0,
    # The client's limit for what it sends.
    "grpc.max_receive_message_length": 128 << 20,
    # A port-forward keeps its end of the connection open after the client has become unreachable.
    "grpc.keepalive_time_ms": 60_000,
    "grpc.http2.max_pings_without_data": 0,
    # The client pings an idle connection every minute, which gRPC's defaults answer by closing it.
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.max_ping_strikes": 0,
}


class ConnectServer:
    """Serves sessions on `context` at 127.0.0.1:`port`, from its construction until `close`."""

    def __init__(
        self,
        context: SparkContext,
        port: int,
        token: str,
        idle_timeout_seconds: float | None,
        clock: Clock = time.monotonic,
    ) -> None:
        if not token:
            raise ValueError("The token of a Spark Connect server must not be empty.")
        allow_deep_plans()
        self._idle_timeout_seconds = idle_timeout_seconds
        # The only session of a server does not expire before the server does.
        self._session_timeout_seconds = max(
            _MIN_SESSION_TIMEOUT_SECONDS, idle_timeout_seconds or _DEFAULT_SESSION_TIMEOUT_SECONDS
        )
        self._timer = IdleTimer(clock)
        self._sessions = SessionManager(context, clock, self._timer)
        self._server = grpc.server(
            ThreadPoolExecutor(_MAX_THREAD_COUNT, "connect-rpc"),
            handlers=[ConnectHandler(self._sessions, token)],
            options=list(_SERVER_OPTIONS.items()),
        )
        self.port: int = self._server.add_insecure_port(f"127.0.0.1:{port}")
        self._server.start()

    def has_timed_out(self) -> bool:
        """Return whether no request has arrived or run for `idle_timeout_seconds`."""
        timeout_seconds = self._idle_timeout_seconds
        return timeout_seconds is not None and self._timer.get_idle_seconds() >= timeout_seconds

    def release_expired_resources(self) -> None:
        self._sessions.collect_garbage()
        self._sessions.release_idle_sessions(self._session_timeout_seconds)

    def close(self) -> None:
        self._server.stop(grace=None).wait()
        self._sessions.release_idle_sessions(0)


def serve_connect(
    port: int, token: str, idle_timeout_seconds: float | None, on_ready: Callable[[int], None]
) -> None:
    """Serve the process's context at 127.0.0.1:`port` until it stops, or the idle timeout expires.

    `on_ready` receives the bound port, which is any free one if `port` is 0.
    """
    context = SparkContext.getOrCreate()
    with closing(ConnectServer(context, port, token, idle_timeout_seconds)) as server:
        on_ready(server.port)
        while not (server.has_timed_out() or context._is_stopped):
            time.sleep(_POLL_INTERVAL_SECONDS)
            server.release_expired_resources()
