"""Splits text at a custom record delimiter, with the same result as `bytes.split` on the whole file.

As in Hadoop, a split owns the records that follow the delimiters that start in it, and the first split also
owns the first record. Unlike in Hadoop, a delimiter that can overlap itself, such as `;;` in `a;;;b`, gives
the same records at every split size.
"""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

from sparkish.storage.compression import READ_SIZE
from sparkish.storage.input_file import InputFile
from sparkish.storage.splits import Split


def find_record_range(stream: BinaryIO, split: Split, delimiter: bytes) -> tuple[int, int]:
    """Return the start and end offsets of the records that `split` owns, with their trailing delimiters."""
    file, start, end = split
    # If the file has grown, records that start after its listed size are not read.
    end = max(0, min(end, file.size - len(delimiter)))
    if start:
        start = _find_record_start(stream, file, delimiter, start, limit=end)
        if start >= end + len(delimiter) or split.start >= end:
            return 0, 0
    return start, _find_record_start(stream, file, delimiter, end)


def _find_record_start(
    stream: BinaryIO, file: InputFile, delimiter: bytes, offset: int, limit: int | None = None
) -> int:
    """Return the end of the first delimiter that starts at or after `offset`, or else the end of the file.

    If no delimiter starts before `limit`, any offset from `limit + len(delimiter)` on may be returned.
    """
    position = _find_unambiguous_offset(stream, file, delimiter, offset)
    stream.seek(position)
    # The bytes from `position` on.
    window = b""
    while block := stream.read(READ_SIZE):
        window += block
        index = 0
        while (match_index := window.find(delimiter, index)) >= 0:
            index = match_index + len(delimiter)
            if position + match_index >= offset:
                return position + index
        index = max(index, len(window) - len(delimiter) + 1)
        position, window = position + index, window[index:]
        if limit is not None and position >= limit:
            return position + len(delimiter)
    file.require_listed_size(position + len(window))
    return position + len(window)


def _find_unambiguous_offset(stream: BinaryIO, file: InputFile, delimiter: bytes, offset: int) -> int:
    """Return an offset, at most `offset`, that no occurrence of `delimiter` spans.

    A search from there finds the same delimiters as a search from the start of the file.
    """
    overlap = len(delimiter) - 1
    while offset and overlap:
        window_start = max(0, offset - READ_SIZE - overlap)
        window = b"".join(file.read_range(stream, window_start, min(offset + overlap, file.size)))
        index = offset - window_start
        while index >= overlap or not window_start:
            match_index = window.find(delimiter, max(0, index - overlap), index + overlap)
            if match_index < 0:
                return window_start + index
            index = match_index
        offset = window_start + index
    return offset


def join_whole_records(blocks: Iterable[bytes], delimiter: bytes) -> Iterator[bytes]:
    """Regroup `blocks` into chunks of complete records, each without its trailing `delimiter`."""
    # The unfinished record is `fragments` and then `tail`, in which a delimiter may start.
    fragments: list[bytes] = []
    tail = b""
    for block in blocks:
        data = tail + block
        # Not `rpartition`, which can match an overlapping delimiter at another offset.
        tail = data.split(delimiter)[-1]
        if len(tail) < len(data):
            yield b"".join([*fragments, data[: -len(tail) - len(delimiter)]])
            fragments.clear()
        index = max(0, len(tail) - len(delimiter) + 1)
        fragments.append(tail[:index])
        tail = tail[index:]
    if last_record := b"".join([*fragments, tail]):
        yield last_record
