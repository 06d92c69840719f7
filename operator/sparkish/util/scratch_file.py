"""Writes files on a scratch disk that executors' cached blocks may have filled."""

from __future__ import annotations

import errno
import io
import time
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

# How often each executor checks free disk space, and evicts blocks to offset other processes' writes.
DISK_CHECK_INTERVAL_SECONDS = 0.25
_MAX_WAIT_COUNT = 6


class ScratchFile(io.FileIO):
    """An unbuffered file that writes all bytes of each call, and waits for evictions if the disk is full."""

    def write(self, data: ReadableBuffer, /) -> int:
        return self.write_all(data, _MAX_WAIT_COUNT)

    def write_all(self, data: ReadableBuffer, max_wait_count: int) -> int:
        """Write all of `data`. Raise ENOSPC after `max_wait_count` consecutive waits without progress."""
        view = memoryview(data).cast("B")
        byte_count, wait_count = len(view), 0
        while view:
            try:
                view, wait_count = view[super().write(view) :], 0
            except OSError as error:
                if error.errno != errno.ENOSPC or wait_count == max_wait_count:
                    raise
                wait_count += 1
                time.sleep(DISK_CHECK_INTERVAL_SECONDS)
        return byte_count


def create_scratch_file(path: str) -> BinaryIO:
    """Return a buffered `ScratchFile` that writes to `path`."""
    return io.BufferedWriter(ScratchFile(path, "w"))
