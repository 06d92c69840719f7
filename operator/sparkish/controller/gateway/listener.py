"""Accepts the gateway's connections, and limits concurrent TLS handshakes.

A client has no identity until its handshake completes, so the limits apply per source IP address.
"""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import partial

_HANDSHAKE_TIMEOUT_SECONDS = 10.0
_MAX_HANDSHAKES_PER_ADDRESS = 16
_MAX_HANDSHAKES = 256
# A finished handshake counts towards both limits for this much longer, which bounds the handshake rate.
_HANDSHAKE_COOLDOWN_SECONDS = 0.5
_ACCEPT_ERROR_PAUSE_SECONDS = 0.5

_log = logging.getLogger(__name__)


async def accept_connections(
    listener: socket.socket, tls_context: ssl.SSLContext, protocol_factory: Callable[[], asyncio.Protocol]
) -> None:
    """Accept connections on `listener` until cancelled, and serve each with a new `protocol_factory()`."""
    loop = asyncio.get_running_loop()
    # Each list is ordered oldest first.
    handshakes_by_address: dict[str, list[asyncio.Task[None]]] = {}

    async def run_handshake(client_socket: socket.socket) -> None:
        with suppress(OSError):
            await loop.connect_accepted_socket(
                protocol_factory,
                client_socket,
                ssl=tls_context,
                ssl_handshake_timeout=_HANDSHAKE_TIMEOUT_SECONDS,
                ssl_shutdown_timeout=1,
            )
        await asyncio.sleep(_HANDSHAKE_COOLDOWN_SECONDS)

    def remove_handshake(address: str, handshake: asyncio.Task[None]) -> None:
        handshakes_by_address[address].remove(handshake)
        if not handshakes_by_address[address]:
            del handshakes_by_address[address]

    listener.setblocking(False)
    async with asyncio.TaskGroup() as group:
        while True:
            # `sock_accept` does not yield to the event loop while the backlog has connections.
            await asyncio.sleep(0)
            try:
                client_socket, (address, *_) = await loop.sock_accept(listener)
            except OSError as error:
                _log.warning("Failed to accept a connection: %s", error)
                await asyncio.sleep(_ACCEPT_ERROR_PAUSE_SECONDS)
                continue
            if len(handshakes_by_address.get(address, ())) >= _MAX_HANDSHAKES_PER_ADDRESS:
                client_socket.close()
                continue
            if sum(map(len, handshakes_by_address.values())) >= _MAX_HANDSHAKES:
                # Cancel the oldest handshake of the busiest address. Rejecting the new connection instead
                # would let a few idle clients lock out all others.
                oldest_handshake = max(handshakes_by_address.values(), key=len)[0]
                oldest_handshake.cancel()
                await asyncio.wait([oldest_handshake])
            handshake = group.create_task(run_handshake(client_socket))
            handshakes_by_address.setdefault(address, []).append(handshake)
            handshake.add_done_callback(partial(remove_handshake, address))
