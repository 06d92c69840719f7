"""The client of the block protocol: reads byte ranges from other executors and from the driver."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, BinaryIO, cast

from sparkish.util.backoff import Backoff
from sparkish.util.standard_descriptors import reserve_standard_descriptors
from sparkish.wire.agent_config import AgentConfig
from sparkish.wire.block_protocol import MISSING_FILE_SIZE, RANGE_HEADER, BlockRange, ReadRanges
from sparkish.wire.sockets import connect_socket
from sparkish.wire.transport.blocking import connect_tls
from sparkish.wire.transport.framing import encode_frames
from sparkish_agent.blocks.block_io import read_exactly
from sparkish_agent.config import load_credentials

if TYPE_CHECKING:
    import socket

# The driver's record of a cached block is ahead of the executor while the block is published, and behind
# while it is evicted or moved. A reader that misses the block makes an attempt after each of these delays.
RETRY_DELAYS_SECONDS = (0.0, *Backoff(0.002, 1.0, factor=10).iter_delays(4))
_MAX_IDLE_CONNECTIONS = 64
_SOCKET_BUFFER_BYTES = 64 << 10


class BlockConnection:
    """A connection to a block server. Ranges arrive in request order, and each must be read to its end."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self.stream = cast(BinaryIO, sock.makefile("rb", _SOCKET_BUFFER_BYTES))
        # The size of the whole file that the current range is from.
        self.file_size = 0

    def read_range_header(self) -> int:
        """Return the length of the range that follows in `stream`.

        Raise `FileNotFoundError` if the server could not open the file. The connection then stays usable.
        """
        self.file_size, length = RANGE_HEADER.unpack(read_exactly(self.stream, RANGE_HEADER.size))
        if self.file_size == MISSING_FILE_SIZE:
            raise FileNotFoundError(read_exactly(self.stream, length).decode())
        return int(length)

    def close(self) -> None:
        self.stream.close()
        self.socket.close()


class BlockClient:
    """Makes blocking requests, and keeps one idle connection for each address for reuse."""

    def __init__(self, config: AgentConfig, timeout: float | None) -> None:
        self._credentials = load_credentials(config)
        self._timeout = timeout
        self._idle_connections: dict[str, BlockConnection] = {}

    @contextmanager
    def request_ranges(self, address: str, ranges: list[BlockRange]) -> Iterator[BlockConnection]:
        """Request `ranges` from `address`, and yield the connection from which to read them.

        Read all ranges before leaving the context without an exception, since the connection is then reused.
        """
        connection = self._idle_connections.pop(address, None) or BlockConnection(self._open_socket(address))
        try:
            connection.socket.sendall(encode_frames([ReadRanges(ranges)]))
            yield connection
        except BaseException:
            connection.close()
            raise
        if address in self._idle_connections or len(self._idle_connections) >= _MAX_IDLE_CONNECTIONS:
            connection.close()
        else:
            self._idle_connections[address] = connection

    def read_range(self, address: str, name: str, offset: int, length: int) -> tuple[bytes, int]:
        """Return the bytes of one range of the file `name`, and the size of the whole file."""
        with self.request_ranges(address, [(name, offset, length)]) as connection:
            return read_exactly(connection.stream, connection.read_range_header()), connection.file_size

    def close(self) -> None:
        while self._idle_connections:
            self._idle_connections.popitem()[1].close()

    def _open_socket(self, address: str) -> socket.socket:
        reserve_standard_descriptors()
        if self._credentials is None:
            return connect_socket(address)
        return connect_tls(
            address, self._credentials, self._credentials.identity.is_same_attempt, self._timeout
        )
