"""The server side of the block protocol, used by agents for blocks and by the driver for blobs."""

import asyncio
import os
from collections import deque
from collections.abc import Iterator

from sparkish.wire.block_protocol import (
    BLOCK_NAME_PATTERN,
    MISSING_FILE_SIZE,
    NODE_FILE_PREFIX,
    RANGE_HEADER,
    BlockRange,
    ReadRanges,
)
from sparkish.wire.tls.authorization import Authorizer
from sparkish.wire.transport.channel import Channel
from sparkish.wire.transport.framing import ProtocolError

_CHUNK_BYTES = 256 << 10
# A client sends its next request only after it has read the previous reply.
_MAX_PENDING_REQUESTS = 2


class BlockServerConnection(Channel[ReadRanges]):
    """Serves one client ranges of the blocks in `directory`, and of the files under `node_data_path`.

    It writes one chunk per event-loop iteration and respects the transport's backpressure, so a large read
    delays neither tasks nor heartbeats.
    """

    def __init__(
        self, authorizer: Authorizer | None, directory: str, node_data_path: str | None = None
    ) -> None:
        super().__init__(ReadRanges, authorizer)
        self._directory = directory
        self._node_data_path = node_data_path
        self._pending_replies: deque[Iterator[bytes]] = deque()
        self._is_paused = False

    def handle_messages(self, messages: list[ReadRanges]) -> None:
        was_idle = not self._pending_replies
        if len(self._pending_replies) + len(messages) > _MAX_PENDING_REQUESTS:
            raise ProtocolError(f"more than {_MAX_PENDING_REQUESTS} block requests are pending")
        self._pending_replies.extend(self._generate_reply(request.ranges) for request in messages)
        if was_idle:
            self._write_next_chunk()

    def handle_close(self, error: Exception | None) -> None:
        self._pending_replies.clear()

    def pause_writing(self) -> None:
        self._is_paused = True

    def resume_writing(self) -> None:
        self._is_paused = False
        asyncio.get_running_loop().call_soon(self._write_next_chunk)

    def _write_next_chunk(self) -> None:
        """Write about `_CHUNK_BYTES` of the oldest reply, and schedule the next write."""
        transport = self.transport
        if self._is_paused or not self._pending_replies or transport is None or transport.is_closing():
            return
        chunk = bytearray()
        try:
            for data in self._pending_replies[0]:
                chunk += data
                if len(chunk) >= _CHUNK_BYTES:
                    break
            else:
                self._pending_replies.popleft()
        except OSError as error:
            self.abort(error)
            return
        transport.write(chunk)
        if self._pending_replies and not self._is_paused:
            asyncio.get_running_loop().call_soon(self._write_next_chunk)

    def _generate_reply(self, ranges: list[BlockRange]) -> Iterator[bytes]:
        """Yield the header and the data of each range, which is clamped to the file's size."""
        for name, offset, length in ranges:
            try:
                file = open(self._resolve_path(name), "rb", buffering=0)  # noqa: SIM115
            except (OSError, ValueError) as error:
                error_message = str(error).encode(errors="replace")
                yield RANGE_HEADER.pack(MISSING_FILE_SIZE, len(error_message)) + error_message
                continue
            with file:
                file_size = os.fstat(file.fileno()).st_size
                offset = min(max(offset, 0), file_size)
                end_offset = file_size if length < 0 else min(file_size, offset + length)
                yield RANGE_HEADER.pack(file_size, end_offset - offset)
                while offset < end_offset:
                    data = os.pread(file.fileno(), min(_CHUNK_BYTES, end_offset - offset), offset)
                    if not data:
                        raise OSError(f"{name} was truncated while it was being read")
                    offset += len(data)
                    yield data

    def _resolve_path(self, name: str) -> str:
        """Return the path of `name`. Raise ValueError if it would be outside the served directories."""
        if BLOCK_NAME_PATTERN.fullmatch(name):
            return f"{self._directory}/{name}"
        if self._node_data_path is not None and name.startswith(NODE_FILE_PREFIX):
            path = os.path.normpath(name.removeprefix(NODE_FILE_PREFIX))
            if path.startswith(os.path.join(self._node_data_path, "")):
                return path
        raise ValueError(f"{name!r} is neither a block name nor a node data file")
