"""Finds the records in a split of a CSV file, with and without `multiLine`."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from sparkish.sql.functions.java_strings import JAVA_WHITESPACE
from sparkish.sql.functions.records.csv_fields import (
    CsvSplitter,
    FieldColumns,
    find_multiline_records,
    remove_blank_lines,
)
from sparkish.sql.functions.records.settings import CsvSettings
from sparkish.sql.sources.text.chunks import TextLayout
from sparkish.storage.splits import Split

_LINE_END = re.compile(rb"\r\n?|\n")
# A chunk of a multiline file is cut at one of its last line ends, if that is outside of quotes.
_MAX_TRIED_LINE_ENDS = 100


def read_csv_chunks(layout: TextLayout, split: Split) -> Iterator[bytes]:
    """Return whole lines, or with `multiLine` any blocks of text in which lines end in LF."""
    if layout.is_whole_file:
        return _normalize_line_ends(layout.read_blocks(split.file), layout.line_separator)
    return layout.read_chunks(split)


class CsvRecords:
    """A cursor over the records in `chunks`, from `read_csv_chunks`. Blank lines and comments are skipped."""

    def __init__(self, layout: TextLayout, settings: CsvSettings, chunks: Iterable[bytes]) -> None:
        self._layout = layout
        self._settings = settings
        self._chunks = iter(chunks)

    def get_remaining_chunks(self) -> Iterator[bytes]:
        return self._chunks

    def read_first_record(self) -> str | None:
        """Consume the next record, and return its text."""
        return self._read_multiline_record() if self._layout.is_whole_file else self._read_line()

    def read_fields(self, splitter: CsvSplitter, skipped_line: str | None = None) -> Iterator[FieldColumns]:
        """Yield the fields of the remaining records, except for the lines that equal `skipped_line`."""
        if self._layout.is_whole_file:
            yield from self._read_multiline_fields(splitter)
            return
        for chunk in self._chunks:
            has_skipped_line = skipped_line is not None and skipped_line.encode() in chunk
            is_plain = not (has_skipped_line or self._layout.line_separator)
            if not (fields := is_plain and splitter.split_block(chunk, is_multiline=False)):
                lines = remove_blank_lines(self._layout.split_lines(chunk), self._settings.dialect.comment)
                fields = splitter.split_lines(
                    lines.filter(pc.not_equal(lines, skipped_line)) if has_skipped_line else lines
                )
            yield fields

    def _read_line(self) -> str | None:
        separator, comment = (self._layout.line_separator or "\n").encode(), self._settings.dialect.comment
        for chunk in self._chunks:
            position = 0
            while position < len(chunk):
                end = chunk.find(separator, position) % (len(chunk) + 1)
                line, position = chunk[position:end].decode(), end + len(separator)
                if line.strip(JAVA_WHITESPACE) and not (comment and line.startswith(comment)):
                    self._chunks = chain([chunk[position:]], self._chunks)
                    return line
        return None

    def _read_multiline_record(self) -> str | None:
        text = ""
        for chunk in chain(self._chunks, [None]):
            text += (chunk or b"").decode()
            records, text = find_multiline_records(text, self._settings, is_final=chunk is None, max_count=1)
            if records:
                self._chunks = chain([text.encode()], self._chunks)
                return records[0]
        return None

    def _read_multiline_fields(self, splitter: CsvSplitter) -> Iterator[FieldColumns]:
        pending = b""
        while True:
            # Doubling an unfinished record before each scan of it keeps the total time linear.
            chunk = _read_at_least(self._chunks, len(pending))
            data = pending + (chunk or b"")
            end = len(data) if chunk is None else _guess_record_end(data, self._settings.dialect.quote)
            if fields := splitter.split_block(data[:end], is_multiline=True):
                pending = data[end:]
                yield fields
            else:
                records, rest = find_multiline_records(data.decode(), self._settings, is_final=chunk is None)
                pending = rest.encode()
                yield splitter.split_lines(pa.array(records, pa.string()), is_multiline=True)
            if chunk is None:
                return


def _read_at_least(chunks: Iterator[bytes], byte_count: int) -> bytes | None:
    """Return the next `chunks` that total `byte_count` bytes or all that remain, or None if none does."""
    group = []
    for chunk in chunks:
        group.append(chunk)
        if (byte_count := byte_count - len(chunk)) <= 0:
            break
    return b"".join(group) if group else None


def _guess_record_end(data: bytes, quote: str) -> int:
    """Return the offset after the last line end that follows an even number of quotes, or else 0."""
    end, quote_bytes = len(data), quote.encode() or b"\0"
    quote_count = data.count(quote_bytes)
    for _ in range(_MAX_TRIED_LINE_ENDS):
        start = data.rfind(b"\n", 0, end)
        quote_count -= data.count(quote_bytes, max(0, start), end)
        if start < 0 or quote_count % 2 == 0:
            return start + 1
        end = start
    return 0


def _normalize_line_ends(blocks: Iterable[bytes], separator: str | None) -> Iterator[bytes]:
    """Replace `separator`, or else every line end that is like the first one, with LF."""
    line_end, carried = separator.encode() if separator else b"", b""
    for block in blocks:
        block = carried + block
        block, carried = (block[:-1], b"\r") if block.endswith(b"\r") else (block, b"")
        if not line_end and (match := _LINE_END.search(block)):
            line_end = match[0]
        yield block.replace(line_end, b"\n") if line_end not in (b"", b"\n") else block
    yield b"\n" if carried and line_end != b"\n" else carried
