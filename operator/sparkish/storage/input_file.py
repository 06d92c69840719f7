"""A listed input file, and the checks that a task reads the same content that the driver listed."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import BinaryIO, NamedTuple

from sparkish.compute.runtime import record_input
from sparkish.errors import MissingFileError
from sparkish.storage.compression import READ_SIZE
from sparkish.storage.filesystem import LocalFileSystem, ReadableFileSystem
from sparkish.storage.tail_checksum import compute_tail_checksum


class InputFile(NamedTuple):
    """A file with the `size`, `tail_checksum` and `etag` that it had when the driver listed it.

    Split offsets are valid only for that content. A file with a `tail_checksum` may have been appended to
    since, as a live log is. Any other change that the reading methods detect raises `OSError`. The bytes
    that they yield count as the running task's input.
    """

    filesystem: ReadableFileSystem
    path: str
    size: int
    tail_checksum: int | None = None
    etag: str | None = None
    modification_time: float | None = None

    @property
    def url(self) -> str:
        return self.filesystem.get_url(self.path)

    def open(self) -> BinaryIO:
        """Open the file for reading. Raise if its ETag differs from the listed one."""
        stream = self.filesystem.open(self.path)
        # An s3fs stream fails if the object changes after `details` were fetched.
        if self.etag and getattr(stream, "details", {}).get("ETag", "").strip('"') not in (self.etag, ""):
            raise self._build_changed_error()
        return stream

    def add_tail_checksum(self) -> "InputFile":
        """Return a copy with `tail_checksum` set, if the file is on the local disk.

        Remote objects cannot be appended to, and the listing of a node-local file includes its checksum.
        """
        if not isinstance(self.filesystem, LocalFileSystem):
            return self
        # The task that opens the file reports it as missing, or skips it.
        with suppress(MissingFileError), self.open() as stream:
            return self._replace(tail_checksum=compute_tail_checksum(stream, self.size))
        return self

    def require_unchanged(self, stream: BinaryIO, *, allow_append: bool = True) -> None:
        """Raise if the file open as `stream` was truncated or replaced. This moves the stream's position."""
        # The `seek` of some remote streams, such as SFTP's, returns None.
        size = stream.seek(0, os.SEEK_END) or stream.tell()
        if size != self.size and (size < self.size or self.tail_checksum is None or not allow_append):
            raise self._build_changed_error()
        if self.tail_checksum is not None and self.tail_checksum != compute_tail_checksum(stream, self.size):
            raise self._build_changed_error()

    def read_range(self, stream: BinaryIO, start: int, end: int) -> Iterator[bytes]:
        """Yield the bytes from offset `start` to `end` in blocks. Raise if the file ends before `end`."""
        stream.seek(start)
        while start < end:
            block = stream.read(min(READ_SIZE, end - start))
            if not block:
                raise self._build_changed_error()
            start += len(block)
            record_input(len(block))
            yield block

    def read_all(self, stream: BinaryIO) -> Iterator[bytes]:
        """Yield the first `size` bytes in blocks.

        Without a `tail_checksum` an append cannot be told from a replacement, so the whole file is yielded.
        """
        if self.tail_checksum is not None:
            self.require_unchanged(stream)
            yield from self.read_range(stream, 0, self.size)
            return
        read_size = 0
        for block in iter(partial(stream.read, READ_SIZE), b""):
            read_size += len(block)
            record_input(len(block))
            yield block
        self.require_listed_size(read_size)

    def require_listed_size(self, read_size: int) -> None:
        """Raise if `read_size`, the offset at which a read reached the end of the file, is below `size`."""
        if read_size < self.size:
            raise self._build_changed_error()

    def _build_changed_error(self) -> OSError:
        return OSError(
            f"{self.url} was truncated or replaced after it was listed with {self.size:,} bytes. "
            "Create the RDD or DataFrame again."
        )
