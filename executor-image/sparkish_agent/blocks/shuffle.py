"""Writes and reads shuffle data.

A map task's output is one file, with its chunks grouped by reducer. A reducer reads one range of each file.
"""

import errno
import io
import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import BinaryIO

from sparkish.model.reports import MapOutput
from sparkish.wire.block_protocol import BlockRange, format_block_name
from sparkish.wire.executor_protocol import Peer
from sparkish_agent.blocks.block_client import BlockClient, BlockConnection
from sparkish_agent.blocks.block_io import CHUNK_HEADER, read_buffers, read_chunks
from sparkish_agent.blocks.temp_files import MAP_OUTPUT_SUFFIX, TempFiles
from sparkish_agent.driver_client import DriverClient, ShuffleBlock

# Bounds the sockets that one reader holds.
_MAX_CONCURRENT_PEERS = 32
_WRITE_BUFFER_BYTES = 64 << 10
_READ_BUFFER_BYTES = 1024
_MAX_SMALL_BLOCK_BYTES = 64 << 10
# A smaller chunk is appended to a buffer, which saves memory. A larger one is kept, which saves a copy.
_MIN_UNCOPIED_BYTES = 32 << 10


class ShuffleUnavailableError(Exception):
    """A fetch failure. `block` is the unreadable block, or None if no executor is at fault."""

    def __init__(self, message: str, block: ShuffleBlock | None = None) -> None:
        super().__init__(message)
        self.block = block


class ShuffleReader:
    """Streams reducers' blocks in map order, from the local disk and from several executors at once."""

    def __init__(
        self,
        executor_id: str,
        blocks_directory: str,
        block_client: BlockClient,
        driver: DriverClient,
        count_read: Callable[[Peer | None, int], None],
    ) -> None:
        self._executor_id = executor_id
        self._blocks_directory = blocks_directory
        self._block_client = block_client
        self._driver = driver
        self._count_read = count_read

    def read_range(self, shuffle_id: int, reducers: range, maps: range | None) -> Iterator[bytes]:
        """Yield the chunks of `reducers` from the map partitions `maps`, or from all if that is None.

        After an error it locates the blocks again and, if the map outputs are the same, resumes the read.
        Otherwise it raises `ShuffleUnavailableError`.
        """
        blocks = self._locate_blocks(shuffle_id, reducers, maps)
        if blocks is None:
            raise ShuffleUnavailableError(f"an output of shuffle {shuffle_id} has been lost")
        read_chunk_count = 0
        can_reconnect = True
        while True:
            try:
                for chunk in islice(self._read_blocks(shuffle_id, blocks), read_chunk_count, None):
                    read_chunk_count += 1
                    yield chunk
                return
            except ShuffleUnavailableError as error:
                # The same files may have migrated to another executor since they were located.
                current_blocks = self._locate_blocks(shuffle_id, reducers, maps, refresh=True)
                if current_blocks is None or _list_map_task_ids(current_blocks) != _list_map_task_ids(blocks):
                    if isinstance(error.__cause__, FileNotFoundError):
                        # The driver unregistered and deleted the file, so its executor is not at fault.
                        error.block = None
                    raise
                if current_blocks == blocks:
                    # Retry once: one connection reset must not invalidate a live executor's outputs.
                    if not can_reconnect or isinstance(error.__cause__, TimeoutError):
                        raise
                    can_reconnect = False
                blocks = current_blocks

    def _locate_blocks(
        self, shuffle_id: int, reducers: range, maps: range | None, refresh: bool = False
    ) -> list[ShuffleBlock] | None:
        """Return the blocks by reducer and then by map partition, or None if a map output is lost."""
        blocks: list[ShuffleBlock] = []
        for reducer in reducers:
            located = self._driver.locate_shuffle_blocks(
                shuffle_id, reducer, refresh and reducer == reducers[0]
            )
            if located is None:
                return None
            blocks += located if maps is None else [block for block in located if block[0] in maps]
        return blocks

    def _read_blocks(self, shuffle_id: int, blocks: list[ShuffleBlock]) -> Iterator[bytes]:
        """Yield the chunks of `blocks`, in windows that involve at most `_MAX_CONCURRENT_PEERS` executors."""
        start = 0
        while start < len(blocks):
            ranges_by_executor: dict[str, list[BlockRange]] = {}
            end = start
            while end < len(blocks) and len(ranges_by_executor) < _MAX_CONCURRENT_PEERS:
                _, executor_id, task_id, offset, size = blocks[end]
                if executor_id != self._executor_id:
                    name = format_block_name("shuffle", shuffle_id, task_id)
                    ranges_by_executor.setdefault(executor_id, []).append((name, offset, size))
                end += 1
            yield from self._read_window(shuffle_id, blocks[start:end], ranges_by_executor)
            start = end

    def _read_window(
        self, shuffle_id: int, blocks: list[ShuffleBlock], ranges_by_executor: dict[str, list[BlockRange]]
    ) -> Iterator[bytes]:
        """Yield the chunks of `blocks` in order. All requests are sent first, to be served in parallel."""
        connections: dict[str, BlockConnection] = {}
        block = blocks[0]
        try:
            with ExitStack() as exit_stack:
                for block in blocks if ranges_by_executor else ():
                    executor_id = block[1]
                    if executor_id in ranges_by_executor and executor_id not in connections:
                        request = self._block_client.request_ranges(
                            self._driver.get_peer(executor_id).address, ranges_by_executor[executor_id]
                        )
                        connections[executor_id] = exit_stack.enter_context(request)
                for block in blocks:
                    _, executor_id, task_id, offset, size = block
                    if executor_id in connections:
                        if connections[executor_id].read_range_header() != size:
                            raise OSError(f"the block is shorter than its {size} registered bytes")
                        self._count_read(self._driver.get_peer(executor_id), size)
                        yield from read_chunks(connections[executor_id].stream, size)
                    else:
                        self._count_read(None, size)
                        name = format_block_name("shuffle", shuffle_id, task_id)
                        with _open_block(f"{self._blocks_directory}/{name}", offset, size) as file:
                            yield from read_chunks(file, size)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                raise  # A local error: a fetch failure would discard a healthy executor's outputs.
            raise ShuffleUnavailableError(f"cannot read from executor {block[1]}: {error}", block) from error


def _open_block(path: str, offset: int, size: int) -> BinaryIO:
    """Return a stream of the `size` bytes at `offset`. A small block is read at once, with fewer calls."""
    if size > _MAX_SMALL_BLOCK_BYTES:
        file = open(path, "rb", _READ_BUFFER_BYTES)  # noqa: SIM115
        file.seek(offset)
        return file
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return io.BytesIO(os.pread(descriptor, size, offset))
    finally:
        os.close(descriptor)


def _list_map_task_ids(blocks: list[ShuffleBlock]) -> list[int]:
    return [block[2] for block in blocks]


class MapOutputWriter:
    """The `ShuffleWriter` of one map task.

    It buffers chunks by reducer, and moves all buffers to a spill file when they exceed `max_buffered_bytes`.
    """

    def __init__(
        self,
        shuffle_id: int,
        task_id: int,
        temp_files: TempFiles,
        max_buffered_bytes: int,
        on_commit: Callable[[MapOutput], None],
    ) -> None:
        self._shuffle_id = shuffle_id
        self._task_id = task_id
        self._temp_files = temp_files
        self._max_buffered_bytes = max_buffered_bytes
        self._on_commit = on_commit
        # By reducer: the data that follows its last large chunk, and all data up to the end of that chunk.
        self._buffers: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._earlier_pieces: defaultdict[int, list[bytes | bytearray]] = defaultdict(list)
        self._buffered_bytes = 0
        self._spill_file: BinaryIO | None = None
        # (offset, length) in the spill file, by reducer
        self._spilled_ranges: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)

    def write(self, reducer: int, chunk: bytes) -> None:
        buffer = self._buffers[reducer]
        buffer += CHUNK_HEADER.pack(len(chunk))
        self._buffered_bytes += len(chunk)
        if len(chunk) < _MIN_UNCOPIED_BYTES:
            buffer += chunk
        else:
            self._earlier_pieces[reducer] += buffer, chunk
            self._buffers[reducer] = bytearray()
        if self._buffered_bytes > self._max_buffered_bytes:
            self._spill_buffers()

    def commit(self, row_count: int = 0, uncompressed_bytes: int = 0) -> None:
        """Write the output file in reducer order, and pass its sizes and checksum to `on_commit`."""
        reducers = sorted(self._buffers.keys() | self._spilled_ranges.keys())
        sizes = []
        checksum = 0
        if reducers:
            temp_file = self._temp_files.create_file(self._task_id, MAP_OUTPUT_SUFFIX)
            with io.BufferedWriter(temp_file, _WRITE_BUFFER_BYTES) as file:
                for reducer in reducers:
                    size = 0
                    for offset, length in self._spilled_ranges.get(reducer, ()):
                        assert self._spill_file is not None
                        self._spill_file.seek(offset)
                        for data in read_buffers(self._spill_file, length):
                            size += file.write(data)
                            checksum = zlib.crc32(data, checksum)
                    for piece in self._pop_pieces(reducer):
                        size += file.write(piece)
                        checksum = zlib.crc32(piece, checksum)
                    sizes.append(size)
                    # Mixed with the reducer, so the checksum differs if the same rows go to other reducers.
                    checksum ^= reducer
                file.flush()
                temp_file.transfer_ownership()
        if self._spill_file is not None:
            self._spill_file.close()
        self._on_commit(MapOutput(reducers, sizes, checksum, self._shuffle_id, row_count, uncompressed_bytes))

    def _pop_pieces(self, reducer: int) -> list[bytes | bytearray]:
        """Remove and return the data that is buffered for `reducer`."""
        return [*self._earlier_pieces.pop(reducer, ()), self._buffers.pop(reducer, b"")]

    def _spill_buffers(self) -> None:
        if self._spill_file is None:
            self._spill_file = io.BufferedRandom(self._temp_files.create_unlinked_file(self._task_id))
        for reducer in list(self._buffers):
            offset = self._spill_file.tell()
            length = sum(map(self._spill_file.write, self._pop_pieces(reducer)))
            self._spilled_ranges[reducer].append((offset, length))
        self._buffered_bytes = 0
