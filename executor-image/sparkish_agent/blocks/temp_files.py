"""Temporary files in the scratch directory, whose writers reserve space with the block manager first."""

from __future__ import annotations

import errno
import itertools
import mmap
import os
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO

from sparkish.util.scratch_file import ScratchFile
from sparkish.util.standard_descriptors import reserve_standard_descriptors

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

# Takes `used_bytes`, `requested_bytes` and `cache_id`, as `BlockManager.reserve_space` does.
ReserveSpace = Callable[[int, int, int | None], bool]

# The agent publishes the temporary file `{task_id}.{MAP_OUTPUT_SUFFIX}` when the task succeeds.
MAP_OUTPUT_SUFFIX = "map"
# An owner writes this much without a reservation, so that small tasks need no round trip to the agent.
_UNRESERVED_BYTES = 256 << 10
# A reservation is this fraction of the space in use, within these limits. Each one waits for the agent.
_RESERVATION_FRACTION = 1 / 16
_MIN_RESERVATION_BYTES, _MAX_RESERVATION_BYTES = 1 << 20, 16 << 20


class TempFiles:
    """Creates the temporary files of one task or download at a time, and accounts for their space.

    `open_files` has the files that `close_files` will close. Each file adds and removes itself.
    """

    def __init__(self, directory: str, reserve_space: ReserveSpace) -> None:
        self.directory = directory
        self.open_files: set[BinaryIO] = set()
        self._reserve_space = reserve_space
        self._file_ids = itertools.count()
        self._used_bytes = 0
        self._available_bytes = _UNRESERVED_BYTES

    def create_file(self, owner: int | str, suffix: str | None = None) -> TempFile:
        """Create the file `{owner}.{suffix}`. The default `suffix` is a sequence number."""
        return TempFile(self, f"{owner}.{suffix or next(self._file_ids)}")

    def create_unlinked_file(self, owner: int | str) -> TempFile:
        """Create a file without a name, whose space is freed even if the process is killed."""
        file = self.create_file(owner)
        file.unlink()
        return file

    def charge_bytes(self, byte_count: int, cache_id: int | None = None) -> bool:
        """Account for `byte_count` bytes that are about to be written, and reserve more space if necessary.

        Return False if the reservation is rejected, which happens only for the evictable cache `cache_id`.
        """
        if byte_count > self._available_bytes:
            proportional_bytes = min(int(self._used_bytes * _RESERVATION_FRACTION), _MAX_RESERVATION_BYTES)
            requested_bytes = max(byte_count, proportional_bytes, _MIN_RESERVATION_BYTES)
            if not self._reserve_space(self._used_bytes, requested_bytes, cache_id):
                self._available_bytes = 0
                return False
            self._available_bytes = requested_bytes
        self._available_bytes -= byte_count
        self._used_bytes += byte_count
        return True

    def refund_bytes(self, byte_count: int) -> None:
        self._used_bytes -= byte_count

    def close_files(self) -> None:
        """Close all files, delete those that the block manager does not own, and reset for the next owner."""
        while self.open_files:
            self.open_files.pop().close()
        self._used_bytes, self._available_bytes = 0, _UNRESERVED_BYTES


class TempFile(ScratchFile):
    """A file whose writes are charged to `temp_files`. Closing deletes it, until `transfer_ownership`."""

    def __init__(self, temp_files: TempFiles, temp_name: str) -> None:
        self.temp_name = temp_name
        self._charged_bytes = self._discarded_bytes = 0
        self._temp_files = temp_files
        self.path = f"{temp_files.directory}/{temp_name}"
        self._owns_name = True
        reserve_standard_descriptors()
        super().__init__(self.path, "w+")
        temp_files.open_files.add(self)

    def write(self, data: ReadableBuffer, /) -> int:
        self._charge_bytes(memoryview(data).nbytes, None)
        return super().write(data)

    def write_if_space(self, data: bytes, cache_id: int | None) -> bool:
        """Write `data`. Return False if `cache_id` names an evictable cache, and there is no space."""
        if cache_id is None:
            self.write(data)
            return True
        if not self._charge_bytes(len(data), cache_id):
            return False
        try:
            self.write_all(data, max_wait_count=0)
        except OSError as error:
            # Another process can use reserved space, and the free space does not reflect a quota.
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            return False
        return True

    def discard_prefix(self, length: int) -> None:
        """Free the disk space of the first `length` bytes, where the file system can punch holes."""
        start, end = self._discarded_bytes, length - length % mmap.PAGESIZE
        if end > start and hasattr(mmap, "MADV_REMOVE"):
            with suppress(OSError), mmap.mmap(self.fileno(), end - start, offset=start) as pages:
                pages.madvise(mmap.MADV_REMOVE)
                self._discarded_bytes = end
                self._refund_bytes(end - start)

    def unlink(self) -> None:
        if self._owns_name:
            self._owns_name = False
            with suppress(FileNotFoundError):
                os.unlink(self.path)

    def transfer_ownership(self) -> None:
        """Leave the file's deletion and accounting to the block manager. It can still be read."""
        self._owns_name = False
        self._refund_bytes(self._charged_bytes)

    def close(self) -> None:
        if not self.closed:
            self._temp_files.open_files.discard(self)
            self._refund_bytes(self._charged_bytes)
            self.unlink()
            super().close()

    def _charge_bytes(self, byte_count: int, cache_id: int | None) -> bool:
        is_granted = self._temp_files.charge_bytes(byte_count, cache_id)
        self._charged_bytes += byte_count * is_granted
        return is_granted

    def _refund_bytes(self, byte_count: int) -> None:
        self._charged_bytes -= byte_count
        self._temp_files.refund_bytes(byte_count)
