"""Reads a split of a text file as UTF-8, in chunks that are large enough for vectorized parsing."""

import codecs
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from sparkish.errors import CorruptFileError
from sparkish.sql.functions.records.arrays import split_text, wrap_text
from sparkish.storage.compression import decompress_blocks, is_compressed
from sparkish.storage.formats.text import group_records, read_chunks
from sparkish.storage.input_file import InputFile
from sparkish.storage.splits import Split

CHUNK_BYTES = 2 << 20
# Copying a larger chunk, and counting its lines, would cost more than parsing it with others saves.
_MAX_GROUPED_BYTES = 256 << 10
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}

# Chunks of lines, each with the index of its split.
ChunkGroup = list[tuple[int, bytes]]


class TextLayout(NamedTuple):
    """How the bytes of a file form records."""

    # None for UTF-8, or for the encoding of a byte order mark if `is_whole_file`.
    encoding: str | None
    # None for any of LF, CRLF and CR.
    line_separator: str | None
    # Whether a record may span lines, so that one task must read the file.
    is_whole_file: bool
    chunk_bytes: int = CHUNK_BYTES

    def is_splittable(self, file: InputFile) -> bool:
        return not (self.is_whole_file or self._is_wide or is_compressed(file.url))

    def read_chunks(self, split: Split) -> Iterator[bytes]:
        """Yield the lines of `split` in chunks, in which `line_separator` or else LF separates them."""
        separator = (self.line_separator or "\n").encode()
        if self._is_wide:
            chunks = group_records(self.read_blocks(split.file), separator if self.line_separator else None)
            return _join_small_chunks(chunks, separator, self.chunk_bytes)
        stored_separator = (self.line_separator or "\n").encode(self.encoding or "utf-8")
        chunks = read_chunks(split, stored_separator if self.line_separator else None)
        chunks = _join_small_chunks(chunks, stored_separator, self.chunk_bytes)
        return self._transcode_chunks(chunks, split.file)

    def split_lines(self, chunk: bytes) -> pa.Array:
        return split_text(chunk, self.line_separator or "\n")

    def read_blocks(self, file: InputFile) -> Iterator[bytes]:
        """Yield all of `file` without its byte order mark, in blocks of whole characters."""
        with file.open() as stream:
            blocks = _join_small_chunks(
                decompress_blocks(file.read_all(stream), file.url), b"", self.chunk_bytes
            )
            first_block = next(blocks, b"")
            encoding = self.encoding
            if encoding in (None, "utf-16", "utf-32"):
                marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if first_block.startswith(mark))
                encoding = next(marked, f"{encoding}-be" if encoding else "utf-8")
            texts = codecs.iterdecode(chain([first_block], blocks), encoding, "replace")
            yield next(texts, "").removeprefix("\ufeff").encode()
            yield from map(str.encode, texts)

    @property
    def _is_wide(self) -> bool:
        """Whether a line end cannot be found without decoding."""
        return "\n".encode(self.encoding or "utf-8") != b"\n"

    def _transcode_chunks(self, chunks: Iterable[bytes], file: InputFile) -> Iterator[bytes]:
        encoding, has_warned = self.encoding or "utf-8", False
        for chunk in chunks:
            if encoding == "utf-8" and _is_utf8(chunk):
                yield chunk
                continue
            if encoding == "utf-8" and not has_warned:
                has_warned = True
                logging.getLogger("sparkish").warning(
                    "%s is not UTF-8, so some characters are read as U+FFFD. Set the option encoding.",
                    file.url,
                )
            yield chunk.decode(encoding, "replace").encode()


def group_chunks(
    layout: TextLayout, splits: Sequence[Split], read_chunks: Callable[[Split], Iterable[bytes]]
) -> Iterator[ChunkGroup]:
    """Yield the chunks of `splits` in order. Those of small files share a group, and may be joined with LF.

    Each call of a vectorized parser costs as much as a thousand records.
    """
    max_bytes = 0 if layout.line_separator else layout.chunk_bytes
    group: ChunkGroup = []
    byte_count = 0
    try:
        for index, split in enumerate(splits):
            for chunk in read_chunks(split):
                if len(chunk) >= _MAX_GROUPED_BYTES and group:
                    yield group
                    group, byte_count = [], 0
                group.append((index, chunk))
                byte_count += len(chunk) + 1
                if byte_count > max_bytes or len(chunk) >= _MAX_GROUPED_BYTES:
                    yield group
                    group, byte_count = [], 0
    except Exception:
        # A query with a limit may need only the rows before the error.
        if group:
            yield group
        raise
    if group:
        yield group


def _is_utf8(data: bytes) -> bool:
    try:
        wrap_text(data).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _join_small_chunks(chunks: Iterable[bytes], separator: bytes, min_bytes: int) -> Iterator[bytes]:
    group: list[bytes] = []
    byte_count = 0
    try:
        for chunk in chunks:
            group.append(chunk)
            byte_count += len(chunk)
            if byte_count >= min_bytes:
                yield separator.join(group)
                group, byte_count = [], 0
    except CorruptFileError:
        # With `ignoreCorruptFiles`, the records before the damage are kept.
        if group:
            yield separator.join(group)
        raise
    if group:
        yield separator.join(group)
