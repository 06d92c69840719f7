"""Blocking request-response calls from a pod to the operator, over mutual TLS.

An executor pod uses one to get its driver's address, and a driver pod to report its outcome.
"""

import socket
import sys
import time
from collections.abc import Sequence

from sparkish.pod.config import SECRET_DIR, PodConfig
from sparkish.util.backoff import Backoff
from sparkish.wire.identity import MANAGER_IDENTITY, Credentials, Identity, Role
from sparkish.wire.manager import CONNECT_TIMEOUT_SECONDS, TCP_USER_TIMEOUT_MILLISECONDS, FromManager
from sparkish.wire.sockets import connect_socket, set_tcp_user_timeout
from sparkish.wire.transport.blocking import BlockingChannel, connect_tls
from sparkish.wire.transport.framing import encode_frames

_RECONNECT_BACKOFF = Backoff(initial_delay=0.05, max_delay=1.0, jitter=0.2)
# These retries take about as long as a restart of the operator. The next failure is logged, once.
_UNLOGGED_RETRY_COUNT = 30


def load_credentials(config: PodConfig, role: Role) -> Credentials:
    return Credentials(SECRET_DIR, Identity(config.app_uid, config.attempt, role))


def open_operator_connection(config: PodConfig, role: Role, timeout_seconds: float | None) -> socket.socket:
    """Return a TLS socket to the operator, on which each call has `timeout_seconds`. Raise OSError."""
    return connect_tls(
        config.manager_address,
        load_credentials(config, role),
        lambda peer: peer == MANAGER_IDENTITY,
        timeout_seconds,
        _connect_to_operator,
    )


def send_operator_request(
    config: PodConfig,
    role: Role,
    messages: Sequence[object],
    response_types: tuple[type, ...],
    timeout_seconds: float | None = None,
) -> FromManager:
    """Send `messages` as `role`, and return the first response that has one of `response_types`.

    After a connection error, reconnect and send `messages` again. Raise that OSError once `timeout_seconds`
    have passed, or retry without limit if it is None.
    """
    deadline = None if timeout_seconds is None else time.monotonic() + timeout_seconds
    address = config.manager_address
    retry_index = 0
    while True:
        try:
            with open_operator_connection(config, role, timeout_seconds) as tls_socket:
                channel: BlockingChannel[FromManager] = BlockingChannel(tls_socket, FromManager)
                tls_socket.sendall(encode_frames(messages))
                while not isinstance(response := channel.receive_message(), response_types):
                    pass
                return response
        except OSError as error:
            if deadline is not None and time.monotonic() > deadline:
                raise
            if retry_index == _UNLOGGED_RETRY_COUNT:
                print(f"Cannot reach the operator at {address}: {error}", file=sys.stderr)
            time.sleep(_RECONNECT_BACKOFF.get_delay(retry_index))
            retry_index += 1


def _connect_to_operator(address: str) -> socket.socket:
    tcp_socket = connect_socket(address, CONNECT_TIMEOUT_SECONDS)
    set_tcp_user_timeout(tcp_socket, TCP_USER_TIMEOUT_MILLISECONDS)
    return tcp_socket
