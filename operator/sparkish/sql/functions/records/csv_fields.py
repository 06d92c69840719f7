"""Divides many CSV records into columns of text: with Arrow's reader where it agrees with `CsvScanner`."""

import codecs
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.java_strings import JAVA_WHITESPACE
from sparkish.sql.functions.records.arrays import (
    escape_pattern,
    has_match,
    interleave,
    join_lines,
    replace_text,
    split_text,
)
from sparkish.sql.functions.records.csv_syntax import CsvScanner
from sparkish.sql.functions.records.settings import CsvSettings

# Stands in for a separator that Arrow cannot take: one of several bytes.
_SUBSTITUTE_SEPARATOR = "\x1f"
# The limit of a repetition in Arrow's regular expressions.
_MAX_MATCHED_COLUMNS = 1000


class FieldColumns(NamedTuple):
    """The fields of some records, after `nullValue` and `emptyValue`. A field that a record lacks is null."""

    columns: Sequence[pa.Array]
    row_count: int
    # Returns the text of each record. Only malformed records need it.
    get_texts: Callable[[], pa.Array]
    # Whether each record has another number of fields than expected, or None if none has.
    is_ragged: pa.Array | None = None


class CsvSplitter:
    """Extracts the fields `column_indexes` from records that should have `column_count` fields."""

    def __init__(self, settings: CsvSettings, column_count: int, column_indexes: Sequence[int]) -> None:
        self._settings = settings
        self._dialect = dialect = settings.dialect
        self._column_count = column_count
        self._column_indexes = column_indexes
        is_single_byte = len(dialect.separator.encode()) == 1
        self._separator = dialect.separator if is_single_byte else _SUBSTITUTE_SEPARATOR
        self._trims = dialect.trims_leading or dialect.trims_trailing
        special_characters = dialect.quote + dialect.escape
        self._is_arrow_usable = (
            0 < column_count <= settings.max_column_count
            and special_characters.isascii()
            and set(special_characters + "\r\n").isdisjoint(dialect.separator)
            and dialect.escape_escape in ("", dialect.escape)
        )

    def split_block(self, data: bytes, is_multiline: bool) -> FieldColumns | None:
        """Split records that end in LF, or return None unless all are regular. Empty lines are skipped."""
        dialect = self._dialect
        if not self._is_arrow_usable or b"\r" in data or (block := self._substitute_separator(data)) is None:
            return None
        # Arrow would remove this character from the first field.
        if data.startswith(codecs.BOM_UTF8):
            return None
        if dialect.comment and f"\n{dialect.comment}".encode() in b"\n" + data:
            return None
        has_blank_records = self._column_count == 1 or dialect.separator.strip(JAVA_WHITESPACE) == ""
        if has_blank_records and has_match(data, r"(^|\n)[\x00-\x09\x0b-\x20]+(\n|$)"):
            return None
        has_quotes = bool(dialect.quote) and dialect.quote.encode() in data
        has_escapes = (
            has_quotes and dialect.escape not in ("", dialect.quote) and dialect.escape.encode() in data
        )
        if has_quotes:
            field = self._format_field_pattern(has_escapes, is_multiline)
            if not has_match(block, rf"^{field}(?:[{escape_pattern(self._separator)}\n]{field})*$"):
                return None
        with suppress(pa.ArrowInvalid):
            columns, row_count = self._read_with_arrow(block, has_quotes, has_escapes)
            return FieldColumns(columns, row_count, lambda: _list_records(data, self._settings, is_multiline))
        return None

    def split_lines(self, lines: pa.Array, is_multiline: bool = False) -> FieldColumns:
        """Split one record per string. None of them is null."""
        if not self._is_arrow_usable or self._column_count > _MAX_MATCHED_COLUMNS:
            return self._split_in_python(lines, is_multiline)
        substituted = lines
        if self._separator != self._dialect.separator:
            substituted = pc.replace_substring(lines, self._dialect.separator, self._separator)
        field = self._format_field_pattern(has_escapes=True, is_multiline=False)
        pattern = f"^{field}(?:{escape_pattern(self._separator)}{field}){{{self._column_count - 1}}}$"
        is_regular = pc.and_not(
            pc.match_substring_regex(substituted, pattern),
            pc.match_substring_regex(lines, r"^$|^\x{feff}|\x1f"),
        )
        if not is_regular.true_count:
            return self._split_in_python(lines, is_multiline)
        has_escapes = self._dialect.escape not in ("", self._dialect.quote)
        regular, _ = self._read_with_arrow(
            bytes(join_lines(substituted.filter(is_regular))), True, has_escapes
        )
        if not is_regular.false_count:
            return FieldColumns(regular, len(lines), lambda: lines)
        others = self._split_in_python(lines.filter(pc.invert(is_regular)), is_multiline)
        return FieldColumns(
            [interleave(is_regular, *pair) for pair in zip(regular, others.columns, strict=True)],
            len(lines),
            lambda: lines,
            interleave(is_regular, pa.repeat(False, is_regular.true_count), others.is_ragged),
        )

    def _split_in_python(self, lines: pa.Array, is_multiline: bool) -> FieldColumns:
        scanner = CsvScanner(self._dialect, "\n" if is_multiline else None)
        records = [scanner.split_record(line) for line in lines.to_pylist()]
        if (field_count := max(map(len, records), default=0)) > self._settings.max_column_count:
            raise EvaluationError(
                "MALFORMED_CSV_RECORD",
                f"A record has {field_count} fields, but maxColumns is {self._settings.max_column_count}.",
            )
        columns = [
            pa.array([fields[index] if index < len(fields) else None for fields in records], pa.string())
            for index in self._column_indexes
        ]
        is_ragged = pa.array([len(fields) != self._column_count for fields in records], pa.bool_())
        return FieldColumns(list(map(self._apply_null_text, columns)), len(lines), lambda: lines, is_ragged)

    def _substitute_separator(self, data: bytes) -> bytes | None:
        if self._separator == self._dialect.separator:
            return data
        substitute = self._separator.encode()
        return None if substitute in data else data.replace(self._dialect.separator.encode(), substitute)

    def _format_field_pattern(self, has_escapes: bool, is_multiline: bool) -> str:
        """Return a regular expression for the fields that `_read_with_arrow` reads as Spark does."""
        dialect = self._dialect
        quote, escape = escape_pattern(dialect.quote), escape_pattern(dialect.escape) * has_escapes
        excluded = escape_pattern(self._separator) + r"\r\n" + escape * (dialect.escape != dialect.quote)
        # After a leading space is trimmed, a quote would open a quoted field.
        unquoted = f"[^{excluded}{quote}][^{excluded}{quote * self._trims}]*"
        if not quote:
            return f"(?:{unquoted})?"
        characters = [rf"[^{quote}{escape}\r" + ("]" if is_multiline else r"\n]")]
        if dialect.escape == dialect.quote:
            characters.append(quote + quote)
        elif escape:
            characters.append(f"{escape}[{quote}{escape * bool(dialect.escape_escape)}]")
        content = f"(?:{'|'.join(characters)})*"
        if self._trims:
            # All fields are trimmed after reading, which must not change a quoted one.
            edge = rf"[^\x00-\x20{quote}{escape}]"
            content = f"{edge}(?:{content}{edge})?"
        return f"(?:{quote}{content}{quote}|{unquoted})?"

    def _read_with_arrow(
        self, data: bytes, has_quotes: bool, has_escapes: bool
    ) -> tuple[list[pa.Array], int]:
        dialect = self._dialect
        names = [str(index) for index in range(self._column_count)]
        selected_names = [names[index] for index in self._column_indexes]
        has_default_nulls = not (self._settings.null_text or self._settings.empty_text)
        table = csv.read_csv(
            # Without a line end, Arrow takes an empty last field for a quoted one if the one before it is.
            pa.BufferReader(data if has_default_nulls else data + b"\n"),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 2, column_names=names),
            csv.ParseOptions(
                delimiter=self._separator,
                quote_char=has_quotes and (dialect.quote or False),
                escape_char=has_escapes and dialect.escape,
                newlines_in_values=has_quotes,
            ),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=list(dict.fromkeys(selected_names)) or names[:1],
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=has_default_nulls,
            ),
        )
        columns = [self._restore_field(table.column(name).combine_chunks()) for name in selected_names]
        return (columns if has_default_nulls else list(map(self._apply_null_text, columns))), table.num_rows

    def _restore_field(self, column: pa.Array) -> pa.Array:
        dialect = self._dialect
        if self._separator != dialect.separator:
            column = pc.replace_substring(column, self._separator, dialect.separator)
        if dialect.trims_leading:
            column = pc.ascii_ltrim(column, JAVA_WHITESPACE)
        if dialect.trims_trailing:
            column = pc.ascii_rtrim(column, JAVA_WHITESPACE)
        return replace_text(column, "", None) if self._trims else column

    def _apply_null_text(self, column: pa.Array) -> pa.Array:
        if self._settings.empty_text:
            column = replace_text(column, "", self._settings.empty_text)
        return replace_text(column, self._settings.null_text, None)


def find_multiline_records(
    text: str, settings: CsvSettings, is_final: bool, max_count: int | None = None
) -> tuple[list[str], str]:
    """Return the first records of `text`, whose lines end in LF, and the text after them.

    Empty lines and comments are skipped. Unless `is_final`, a record without a line end is unfinished.
    """
    scanner, comment = CsvScanner(settings.dialect, "\n"), settings.dialect.comment
    records: list[str] = []
    position = 0
    while position < len(text) and len(records) != max_count:
        is_comment = bool(comment) and text.startswith(comment, position)
        line_end = text.find("\n", position) % (len(text) + 1)
        needs_scan = not is_comment and text.find(settings.dialect.quote or "\n", position, line_end) >= 0
        end = scanner.read_record(text, position)[1] if needs_scan else line_end
        if end == len(text) and not is_final:
            break
        if end > position and not is_comment:
            records.append(text[position:end])
        position = end + 1
    return records, text[position:]


def remove_blank_lines(lines: pa.Array, comment: str) -> pa.Array:
    pattern = r"^[\x00-\x20]*$" + (f"|^{escape_pattern(comment)}" if comment else "")
    return lines.filter(pc.invert(pc.match_substring_regex(lines, pattern)))


def _list_records(data: bytes, settings: CsvSettings, is_multiline: bool) -> pa.Array:
    if is_multiline:
        return pa.array(find_multiline_records(data.decode(), settings, is_final=True)[0], pa.string())
    return remove_blank_lines(split_text(data, "\n"), "")
