"""Reads a node-local input file: from the disk on its own node, and through that node's agent elsewhere."""

import errno
import io
import os
import time
from collections.abc import Callable
from typing import Any

from sparkish.errors import MissingFileError
from sparkish.wire.block_protocol import NODE_FILE_PREFIX
from sparkish.wire.executor_protocol import Peer
from sparkish_agent.blocks.block_client import BlockClient
from sparkish_agent.driver_client import DriverClient

CountRead = Callable[[Peer | None, int], None]

# Long enough for the pod of a deleted node data server to be replaced.
_SERVER_TIMEOUT_SECONDS = 5.0
_SERVER_POLL_SECONDS = 0.2
_READ_ALL_BYTES = 1 << 20


class LocalNodeFile(io.FileIO):
    """A file on this worker's node, whose reads are added to the task's metrics."""

    def __init__(self, path: str, count_read: CountRead) -> None:
        try:
            super().__init__(path)
        except FileNotFoundError:
            raise MissingFileError(f"{path} does not exist on this node.") from None
        self._count_read = count_read

    def readinto(self, buffer: Any) -> int:
        length = super().readinto(buffer) or 0
        self._count_read(None, length)
        return length

    def readall(self) -> bytes:
        data = super().readall()
        self._count_read(None, len(data))
        return data


class RemoteNodeFile(io.RawIOBase):
    """A seekable file on the node `host`. Each read is a range request to that node's data server."""

    def __init__(
        self, host: str, path: str, block_client: BlockClient, driver: DriverClient, count_read: CountRead
    ) -> None:
        self._host = host
        self._path = path
        self._block_client = block_client
        self._driver = driver
        self._count_read = count_read
        self._server: Peer | None = None
        self._position = self._size = 0
        # Gets the size, and raises now if the file is missing.
        self._fetch_range(0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._fetch_range(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._fetch_range(_READ_ALL_BYTES), b""))

    def _fetch_range(self, length: int) -> bytes:
        """Read up to `length` bytes at the current position. Retry while the server is unreachable."""
        deadline = time.monotonic() + _SERVER_TIMEOUT_SECONDS
        name = NODE_FILE_PREFIX + self._path
        while True:
            try:
                self._server = self._server or self._driver.locate_node_data_server(self._host)
                if self._server is None:
                    raise ConnectionError("no agent serves its files")
                data, size = self._block_client.read_range(self._server.address, name, self._position, length)
            except OSError as error:
                if isinstance(error, FileNotFoundError) or time.monotonic() > deadline:
                    # The agent reports every failure to open, such as EACCES, as a missing block.
                    is_missing = str(error).startswith(f"[Errno {errno.ENOENT}]") and self._server
                    error_type = MissingFileError if is_missing else OSError
                    raise error_type(f"cannot read {self._path} from node {self._host}: {error}") from None
                self._server = None
                time.sleep(_SERVER_POLL_SECONDS)
            else:
                # The agent reopens the file for each request.
                if size < self._size:
                    raise OSError(
                        f"{self._path} on node {self._host} was truncated or replaced during the read."
                    )
                self._size = size
                self._position += len(data)
                self._count_read(self._server, len(data))
                return data
