"""The readers of `binaryFiles` and `binaryRecords`: whole files, and fixed-length records."""

from collections.abc import Iterator

from sparkish.compute.runtime import record_input
from sparkish.errors import CorruptFileError
from sparkish.storage.compression import decompress_blocks, is_compressed
from sparkish.storage.splits import Split


def read_whole_file(split: Split) -> Iterator[tuple[str, bytes]]:
    """Yield one `(url, content)` row for the file of `split`, without decompressing it."""
    with split.file.open() as stream:
        content = stream.read()
    split.file.require_listed_size(len(content))
    record_input(len(content), 1)
    yield split.file.url, content


def read_records(split: Split, length: int) -> Iterator[bytes]:
    """Yield the records of `length` bytes in `split`, which must start at a record boundary."""
    file, start, end = split
    buffer = bytearray()
    with file.open() as stream:
        if is_compressed(file.url):
            blocks = decompress_blocks(file.read_all(stream), file.url)
        else:
            file.require_unchanged(stream)
            blocks = file.read_range(stream, start, end)
        for block in blocks:
            buffer += block
            records = bytes(buffer[: len(buffer) - len(buffer) % length])
            del buffer[: len(records)]
            record_input(row_count=len(records) // length)
            yield from (records[offset : offset + length] for offset in range(0, len(records), length))
    if buffer:
        raise CorruptFileError(
            f"{file.url} ends with {len(buffer)} bytes, which is less than the record length {length}."
        )
