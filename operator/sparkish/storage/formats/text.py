"""Reads and writes lines, a block at a time, so that the work per line is done in C.

As in Hadoop, a line ends at LF, CRLF or CR, and a split owns the lines that start after its first byte and
no later than the byte after its last. The first split also owns the first line. `delimited` has the
rules for other record delimiters.
"""

import codecs
import logging
import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, BinaryIO

from sparkish.compute.runtime import count_input_rows, record_input, record_output
from sparkish.compute.sizing.batches import TARGET_BATCH_BYTES
from sparkish.compute.sizing.estimator import STR_BYTES
from sparkish.errors import InputFormatError
from sparkish.storage.compression import READ_SIZE, decompress_blocks, is_compressed
from sparkish.storage.formats.delimited import find_record_range, join_whole_records
from sparkish.storage.input_file import InputFile
from sparkish.storage.splits import Split

_LINE_END = re.compile(rb"\r\n?|\n")


def read_lines(split: Split, use_unicode: bool, delimiter: str | None = None) -> Iterator[Any]:
    """Return the lines of `split`, or its records if there is a `delimiter`.

    They are `str` if `use_unicode`, and otherwise `bytes`.
    """
    separator = delimiter or "\n"
    encoded_separator = separator.encode()
    chunks = read_chunks(split, encoded_separator if delimiter else None)
    if not use_unicode:
        return chain.from_iterable(count_input_rows(chunk.split(encoded_separator)) for chunk in chunks)
    return chain.from_iterable(
        count_input_rows(text.split(separator)) for text in _decode_chunks(chunks, split.file)
    )


def read_chunks(split: Split, delimiter: bytes | None) -> Iterator[bytes]:
    """Return the records of `split` as `group_records` does, without a byte order mark."""
    chunks = group_records(read_split_blocks(split, delimiter), delimiter)
    return _strip_byte_order_mark(chunks, split.file) if split.start == 0 else chunks


def group_records(blocks: Iterable[bytes], delimiter: bytes | None) -> Iterator[bytes]:
    """Regroup `blocks` into chunks of whole records, which are separated by `delimiter` or else by LF."""
    return (
        join_whole_records(blocks, delimiter)
        if delimiter
        else _join_whole_lines(_normalize_line_ends(blocks))
    )


def read_whole_text(split: Split, use_unicode: bool) -> Iterator[tuple[Any, Any]]:
    """Yield one `(url, content)` row for the file of `split`: as `str` if `use_unicode`, else `bytes`."""
    with split.file.open() as stream:
        content = b"".join(decompress_blocks(split.file.read_all(stream), split.file.url))
    if use_unicode:
        (text,) = _decode_chunks(_strip_byte_order_mark(iter([content]), split.file), split.file)
        yield split.file.url, text
    else:
        yield os.fsencode(split.file.url), content


def read_whole_text_row(split: Split, use_unicode: bool) -> Iterator[tuple[Any, Any]]:
    """Like `read_whole_text`, but count the row as the task's input, which a DataFrame scan does itself."""
    record_input(row_count=1)
    return read_whole_text(split, use_unicode)


def encode_lines(rows: Iterable[Any]) -> Iterator[bytes]:
    """Yield `rows` as blocks of UTF-8 lines. A row that is neither `str` nor `bytes` goes through `str`."""
    lines: list[str] = []
    size = 0
    for row in rows:
        line = (
            row if type(row) is str else _convert_to_str(row) if isinstance(row, (str, bytes)) else str(row)
        )
        lines.append(line)
        size += STR_BYTES + len(line)
        if size >= TARGET_BATCH_BYTES:
            yield _join_lines(lines)
            lines, size = [], 0
    if lines:
        yield _join_lines(lines)


def _join_lines(lines: list[str]) -> bytes:
    record_output(row_count=len(lines))
    # `surrogateescape` preserves bytes that are not UTF-8, from a `bytes` row or from a file name.
    return "\n".join([*lines, ""]).encode(errors="surrogateescape")


def _convert_to_str(row: str | bytes) -> str:
    return row.decode(errors="surrogateescape") if isinstance(row, bytes) else row


def read_split_blocks(split: Split, delimiter: bytes | None) -> Iterator[bytes]:
    """Yield the decompressed bytes of the records that `split` owns, in blocks of any alignment."""
    file = split.file
    with file.open() as stream:
        if is_compressed(file.url):
            yield from decompress_blocks(file.read_all(stream), file.url)
            return
        file.require_unchanged(stream)
        if delimiter:
            yield from file.read_range(stream, *find_record_range(stream, split, delimiter))
        else:
            yield from _read_line_range(stream, split)
        if split.end - split.start > READ_SIZE:
            # Log rotation may have truncated and refilled the file between two reads.
            file.require_unchanged(stream)


def _read_line_range(stream: BinaryIO, split: Split) -> Iterator[bytes]:
    """Yield the bytes of the lines that `split` owns, with their line ends."""
    file, start, end = split
    # If the file has grown, its last line is read to its end, and later lines are not read.
    end = min(end, file.size - 1)
    if start:
        for block in _read_to_line_end(stream, file, start):
            start += len(block)
            if start > end:
                return
    yield from file.read_range(stream, start, end)
    for block in _read_to_line_end(stream, file, end):
        record_input(len(block))
        yield block


def _read_to_line_end(stream: BinaryIO, file: InputFile, position: int) -> Iterator[bytes]:
    """Yield the bytes from `position` through the next line end, or to the end of the file."""
    stream.seek(position)
    blocks = iter(partial(stream.read, READ_SIZE), b"")
    for block in blocks:
        if line_end := _LINE_END.search(block):
            yield block[: line_end.end()]
            if line_end.end() == len(block) and line_end[0] == b"\r" and next(blocks, b"")[:1] == b"\n":
                yield b"\n"
            return
        position += len(block)
        yield block
    file.require_listed_size(position)


def _normalize_line_ends(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Replace CRLF and CR with LF, also where a CRLF spans two of `blocks`."""
    after_carriage_return = False
    for block in filter(None, blocks):
        if after_carriage_return:
            block = block.removeprefix(b"\n")
        after_carriage_return = block.endswith(b"\r")
        yield block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block


def _join_whole_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Regroup `blocks` into chunks of complete lines, each without its trailing LF."""
    partial_line: list[bytes] = []
    for block in blocks:
        lines, line_end, remainder = block.rpartition(b"\n")
        if line_end:
            yield b"".join([*partial_line, lines])
            partial_line.clear()
        partial_line.append(remainder)
    if any(partial_line):
        yield b"".join(partial_line)


def _strip_byte_order_mark(chunks: Iterator[bytes], file: InputFile) -> Iterator[bytes]:
    """Remove a UTF-8 byte order mark from the first of `chunks`. Raise at a UTF-16 one."""
    for first_chunk in islice(chunks, 1):
        if first_chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise InputFormatError(
                f"{file.url} is UTF-16 text. Save it as UTF-8, or read it with binaryFiles and decode it."
            )
        yield first_chunk.removeprefix(codecs.BOM_UTF8)
    yield from chunks


def _decode_chunks(chunks: Iterable[bytes], file: InputFile) -> Iterator[str]:
    """Decode `chunks` as UTF-8. At the first invalid byte, warn once and use U+FFFD from then on."""
    errors = "strict"
    for chunk in chunks:
        try:
            text = chunk.decode(errors=errors)
        except UnicodeDecodeError:
            logging.getLogger("sparkish").warning(
                "%s is not UTF-8, so some characters are read as U+FFFD. "
                "Pass use_unicode=False and decode it yourself.",
                file.url,
            )
            errors = "replace"
            text = chunk.decode(errors=errors)
        yield text
