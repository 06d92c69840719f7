"""A worker's reads and writes of cached blocks."""

import errno
import io
import os
import time
from collections.abc import Callable, Iterator
from itertools import chain
from typing import BinaryIO

from sparkish.model.blocks import CacheBlock
from sparkish.wire.agent_config import AgentConfig
from sparkish.wire.block_protocol import READ_TO_END, format_block_name
from sparkish.wire.executor_protocol import Peer
from sparkish_agent.blocks.block_client import RETRY_DELAYS_SECONDS, BlockClient
from sparkish_agent.blocks.block_io import CHUNK_HEADER, read_buffers, read_chunks
from sparkish_agent.blocks.temp_files import TempFile, TempFiles
from sparkish_agent.driver_client import DriverClient


class CacheClient:
    """Reads and writes cached blocks for one worker.

    Every task gets the one copy of a block that the driver accepted, for as long as that copy exists.
    """

    def __init__(
        self,
        config: AgentConfig,
        driver: DriverClient,
        block_client: BlockClient,
        temp_files: TempFiles,
        count_read: Callable[[Peer | None, int], None],
    ) -> None:
        self._config = config
        self._driver = driver
        self._block_client = block_client
        self._temp_files = temp_files
        self._count_read = count_read
        # The executor on which each block was last unreadable, until this worker offers a replacement.
        self._unreadable_locations: dict[CacheBlock, str] = {}

    def has_block(self, block: CacheBlock) -> bool:
        """Return whether any executor has `block`."""
        return os.path.exists(self._get_path(block)) or self._driver.locate_cached_block(block) is not None

    def read_block(self, task_id: int, block: CacheBlock) -> Iterator[bytes] | None:
        """Return the chunks of `block` from this executor or another, or None if it must be computed."""
        self._unreadable_locations.pop(block, None)
        if (chunks := self._read_local_block(block)) is not None:
            return chunks
        connection_failure_count = 0
        for delay in RETRY_DELAYS_SECONDS:
            if delay:
                time.sleep(delay)
            if (location := self._driver.locate_cached_block(block)) is None:
                return None
            executor_id, peer = location
            try:
                is_local = executor_id == self._config.executor_id
                chunks = (
                    self._read_local_block(block) if is_local else self._download_block(task_id, block, peer)
                )
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EMFILE):
                    raise  # A local resource error, which does not mean that the block is lost.
                # Retry once, so that one connection reset does not cause a recomputation.
                connection_failure_count += 1
                if connection_failure_count > 1 or isinstance(error, TimeoutError):
                    break
            if chunks is not None:
                return chunks
        self._unreadable_locations[block] = executor_id
        return None

    def write_block(
        self, task_id: int, block: CacheBlock, is_pinned: bool, chunks: Iterator[bytes]
    ) -> Iterator[bytes]:
        """Store `chunks` as `block` if there is space, and return the chunks that the task must use.

        They are those of another task's copy if the driver accepted that one first.
        """
        unreadable_location = self._unreadable_locations.pop(block, None)
        # Read before the file is opened: this computes the upstream caches, of which there may be hundreds.
        first_chunk = next(chunks, None)
        file = self._temp_files.create_file(task_id)
        size, evictable_cache_id = 0, None if is_pinned else block[0]
        for chunk in () if first_chunk is None else chain([first_chunk], chunks):
            if not all(
                file.write_if_space(data, evictable_cache_id)
                for data in (CHUNK_HEADER.pack(len(chunk)), chunk)
            ):
                file.unlink()
                return chain(self._consume_chunks(file, size), [chunk], chunks)
            size += CHUNK_HEADER.size + len(chunk)
        file.transfer_ownership()
        is_published = self._driver.commit_cached_block(
            task_id, block, file.temp_name, is_pinned, unreadable_location
        )
        if not is_published and (accepted_chunks := self.read_block(task_id, block)) is not None:
            file.close()
            return accepted_chunks
        self._count_read(None, size)
        return self._open_chunks(file, size)

    def _get_path(self, block: CacheBlock) -> str:
        return f"{self._config.blocks_directory}/{format_block_name('cache', *block)}"

    def _read_local_block(self, block: CacheBlock) -> Iterator[bytes] | None:
        try:
            file = io.FileIO(self._get_path(block))
        except FileNotFoundError:
            return None
        size = os.fstat(file.fileno()).st_size
        self._count_read(None, size)
        return self._open_chunks(file, size)

    def _download_block(self, task_id: int, block: CacheBlock, peer: Peer) -> Iterator[bytes] | None:
        """Copy `block` from `peer` to a temporary file, and return its chunks, or None if it is missing.

        The copy completes before any row is used, so that a lost peer only causes a recomputation.
        """
        ranges = [(format_block_name("cache", *block), 0, READ_TO_END)]
        with self._block_client.request_ranges(peer.address, ranges) as connection:
            try:
                size = connection.read_range_header()
            except FileNotFoundError:
                return None
            file = self._temp_files.create_unlinked_file(task_id)
            try:
                file.writelines(read_buffers(connection.stream, size))
            except OSError:
                file.close()
                raise
        self._count_read(peer, size)
        return self._open_chunks(file, size)

    def _consume_chunks(self, file: TempFile, size: int) -> Iterator[bytes]:
        """Read back a block that did not fit, freeing its space for what the task writes meanwhile."""
        offset = 0
        for chunk in self._open_chunks(file, size):
            offset += CHUNK_HEADER.size + len(chunk)
            file.discard_prefix(offset)
            yield chunk

    def _open_chunks(self, file: io.FileIO, size: int) -> Iterator[bytes]:
        """Return the chunks in the first `size` bytes of `file`.

        The file is closed when the iterator is exhausted or dropped, or else when the task ends.
        """
        open_files = self._temp_files.open_files

        def iterate_chunks() -> Iterator[bytes]:
            try:
                file.seek(0)
                stream: BinaryIO = io.BufferedReader(file)
                yield b""
                yield from read_chunks(stream, size)
            finally:
                open_files.discard(file)
                file.close()

        open_files.add(file)
        chunks = iterate_chunks()
        # A generator that has not started would skip its `finally` clause.
        next(chunks)
        return chunks
