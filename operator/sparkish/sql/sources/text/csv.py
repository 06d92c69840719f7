"""The `csv` format: the header, schema inference, and the records of a split."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import msgspec
from pyspark.sql.types import DataType, StructType

from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.records.csv_fields import CsvSplitter
from sparkish.sql.functions.records.csv_syntax import CsvScanner
from sparkish.sql.functions.records.csv_values import (
    build_csv_schema,
    check_csv_schema,
    convert_fields,
    infer_column_type,
)
from sparkish.sql.functions.records.options import Options
from sparkish.sql.functions.records.parsed_records import (
    ParsedRecords,
    apply_parse_mode,
    remove_corrupt_column,
)
from sparkish.sql.functions.records.settings import CsvSettings, parse_csv_settings, reject_sampling
from sparkish.sql.settings import SqlSettings
from sparkish.sql.sources.file_format import FileErrorPolicy, SplitReader
from sparkish.sql.sources.packing import IndexedSplit, map_splits
from sparkish.sql.sources.text.base import TextualFormat, select_columns
from sparkish.sql.sources.text.chunks import CHUNK_BYTES, TextLayout
from sparkish.sql.sources.text.csv_records import CsvRecords, read_csv_chunks
from sparkish.sql.sources.text.reader import RecordReader
from sparkish.sql.types.constants import NULL
from sparkish.storage.input_file import InputFile
from sparkish.storage.splits import Split

if TYPE_CHECKING:
    from sparkish.api.context import SparkContext

_COLUMN_BYTES = 16 << 10
_MAX_CHUNK_BYTES = 8 << 20


class CsvFormat(TextualFormat):
    name = "csv"

    def __init__(
        self, context: SparkContext, settings: SqlSettings, options: Options, error_policy: FileErrorPolicy
    ) -> None:
        self._csv = parse_csv_settings(options, settings)
        self._options = options
        self._infers_types = options.get_boolean("inferSchema", False)
        self._checks_header = not options.get_boolean("enforceSchema", True)
        record = self._csv.record
        layout = TextLayout(record.encoding or "utf-8", record.line_separator, record.is_multiline)
        super().__init__(context, settings, layout, error_policy)

    def infer_schema(self, files: Sequence[InputFile]) -> StructType | None:
        if not files:
            return None
        if self._infers_types:
            reject_sampling(self._options)
        first_record = self._find_first_record(files)
        if first_record is None:
            return StructType()
        header = CsvScanner(self._csv.dialect, None).split_record(first_record)
        layout = _scale_chunks(self._layout, len(header))
        # As in Spark, the lines that equal the header are skipped, and not the first line of each file.
        skipped_line = first_record if self._csv.has_header and not layout.is_whole_file else None
        read_chunks = partial(_read_inferred_chunks, layout, self._csv, skipped_line)
        infer = partial(_infer_chunk_types, layout, self._csv, skipped_line, len(header))
        split_types = self._infer_types("CSV schema", files, read_chunks, infer) if self._infers_types else []
        return build_csv_schema(header, split_types, self._csv, self._settings.is_case_sensitive)

    def check_schema(self, schema: StructType) -> None:
        check_csv_schema(schema, self._csv)

    def build_reader(self, schema: StructType, column_indexes: Sequence[int]) -> SplitReader:
        selected = select_columns(schema, column_indexes, self._csv.record)
        layout, is_case_sensitive = _scale_chunks(self._layout, len(schema)), self._settings.is_case_sensitive
        stored_schema = remove_corrupt_column(schema, self._csv.record)
        parser = _CsvParser(
            layout, self._csv, stored_schema, selected, self._checks_header, is_case_sensitive
        )
        return RecordReader(selected, parser, self._error_policy)

    def _find_first_record(self, files: Sequence[InputFile]) -> str | None:
        """Return the record that defines the columns. As in Spark, it is from the largest file."""
        read = partial(_read_first_record, self._layout, self._csv)
        for file in sorted(files, key=lambda file: -file.size):
            split = Split(file, 0, file.size)
            guarded = partial(self._error_policy.call, read)
            if file.filesystem.host:
                [record] = map_splits(self._context, "CSV header", [[IndexedSplit(0, split)]], guarded)
            else:
                record = guarded(split) if file.size else None
            if record is not None:
                return record
        return None


class _CsvParser(msgspec.Struct, frozen=True):
    layout: TextLayout
    settings: CsvSettings
    stored_schema: StructType
    selected_schema: StructType
    checks_header: bool
    is_case_sensitive: bool

    def read_chunks(self, split: Split) -> Iterator[bytes]:
        records = CsvRecords(self.layout, self.settings, read_csv_chunks(self.layout, split))
        if self.settings.has_header and not split.start:
            self._check_header(records.read_first_record(), self.stored_schema.names)
        yield from filter(None, records.get_remaining_chunks())

    def may_expand_lines(self, chunk: bytes) -> bool:
        return False

    def parse_chunks(self, chunks: Iterable[bytes]) -> Iterator[ParsedRecords]:
        settings, stored_schema = self.settings, self.stored_schema
        parsed_schema = remove_corrupt_column(self.selected_schema, settings.record)
        if not settings.prunes_columns:
            parsed_schema = stored_schema
        stored_indexes = {name: index for index, name in enumerate(stored_schema.names)}
        splitter = CsvSplitter(settings, len(stored_schema), [stored_indexes[n] for n in parsed_schema.names])
        has_all_columns = len(parsed_schema) == len(stored_schema)
        for fields in CsvRecords(self.layout, settings, chunks).read_fields(splitter):
            parsed = convert_fields(fields, parsed_schema, settings.record.values, has_all_columns)
            by_name = dict(zip(parsed_schema.names, parsed.columns, strict=True))
            columns = [by_name[name] for name in self.selected_schema.names if name in by_name]
            yield apply_parse_mode(parsed._replace(columns=columns), self.selected_schema, settings.record)

    def _check_header(self, record: str | None, names: Sequence[str]) -> None:
        if record is None or not self.checks_header:
            return
        normalize = str if self.is_case_sensitive else str.lower
        header = [name or "" for name in CsvScanner(self.settings.dialect, None).split_record(record)]
        if list(map(normalize, header)) != list(map(normalize, names)):
            raise EvaluationError(
                "CSV_HEADER_MISMATCH", f"With enforceSchema=false, the header {header} must equal {names}."
            )


def _scale_chunks(layout: TextLayout, column_count: int) -> TextLayout:
    """Return `layout` with larger chunks for many columns, since each column of a chunk has a fixed cost."""
    return layout._replace(chunk_bytes=min(max(CHUNK_BYTES, column_count * _COLUMN_BYTES), _MAX_CHUNK_BYTES))


def _read_first_record(layout: TextLayout, settings: CsvSettings, split: Split) -> str | None:
    return CsvRecords(layout, settings, read_csv_chunks(layout, split)).read_first_record()


def _read_inferred_chunks(
    layout: TextLayout, settings: CsvSettings, skipped_line: str | None, split: Split
) -> Iterator[bytes]:
    """Return the chunks of `split`, without a header where that is cheaper to remove here than later."""
    chunks = read_csv_chunks(layout, split)
    if settings.has_header and layout.is_whole_file:
        records = CsvRecords(layout, settings, chunks)
        records.read_first_record()
        return records.get_remaining_chunks()
    if skipped_line is None or layout.line_separator:
        return chunks
    return (chunk.removeprefix(f"{skipped_line}\n".encode()) for chunk in chunks)


def _infer_chunk_types(
    layout: TextLayout,
    settings: CsvSettings,
    skipped_line: str | None,
    column_count: int,
    chunks: Iterable[bytes],
) -> list[DataType]:
    records = CsvRecords(layout, settings, chunks)
    data_types: list[DataType] = [NULL] * column_count
    for fields in records.read_fields(CsvSplitter(settings, column_count, range(column_count)), skipped_line):
        data_types = [
            infer_column_type(*pair, settings) for pair in zip(fields.columns, data_types, strict=True)
        ]
    return data_types
