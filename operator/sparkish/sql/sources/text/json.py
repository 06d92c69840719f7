"""The `json` format: one record per line, or one document per file with `multiLine`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql.types import DataType, StructType

from sparkish.sql.functions.records.arrays import has_match, wrap_text
from sparkish.sql.functions.records.json_blocks import parse_json_lines
from sparkish.sql.functions.records.json_inference import (
    build_json_schema,
    infer_lines_type,
    merge_all_types,
)
from sparkish.sql.functions.records.json_values import check_json_type
from sparkish.sql.functions.records.options import Options
from sparkish.sql.functions.records.parsed_records import (
    ParsedRecords,
    remove_corrupt_column,
)
from sparkish.sql.functions.records.settings import JsonSettings, parse_json_settings, reject_sampling
from sparkish.sql.settings import SqlSettings
from sparkish.sql.sources.file_format import FileErrorPolicy, SplitReader
from sparkish.sql.sources.text.base import TextualFormat, select_columns
from sparkish.sql.sources.text.chunks import TextLayout
from sparkish.sql.sources.text.reader import RecordReader
from sparkish.storage.input_file import InputFile
from sparkish.storage.splits import Split

if TYPE_CHECKING:
    from sparkish.api.context import SparkContext


class JsonFormat(TextualFormat):
    name = "json"

    def __init__(
        self, context: SparkContext, settings: SqlSettings, options: Options, error_policy: FileErrorPolicy
    ) -> None:
        self._json = parse_json_settings(options, settings)
        self._options = options
        record = self._json.record
        layout = TextLayout(record.encoding, record.line_separator, record.is_multiline)
        super().__init__(context, settings, layout, error_policy)

    def infer_schema(self, files: Sequence[InputFile]) -> StructType | None:
        if not files:
            return None
        reject_sampling(self._options)
        read_chunks = partial(_read_chunks, self._layout)
        infer = partial(_infer_chunks_type, self._layout, self._json)
        split_types = self._infer_types("JSON schema", files, read_chunks, infer)
        return build_json_schema(split_types, self._json)

    def check_schema(self, schema: StructType) -> None:
        check_json_type(remove_corrupt_column(schema, self._json.record), self._json)

    def build_reader(self, schema: StructType, column_indexes: Sequence[int]) -> SplitReader:
        selected = select_columns(schema, column_indexes, self._json.record)
        return RecordReader(selected, _JsonParser(self._layout, self._json, selected), self._error_policy)


class _JsonParser(NamedTuple):
    layout: TextLayout
    settings: JsonSettings
    schema: StructType

    def read_chunks(self, split: Split) -> Iterator[bytes]:
        return _read_chunks(self.layout, split)

    def parse_chunks(self, chunks: Iterable[bytes]) -> Iterator[ParsedRecords]:
        keeps_source = self.layout.encoding is None
        for lines in _split_records(self.layout, chunks):
            yield from parse_json_lines(lines, self.schema, self.settings, keeps_source)

    def may_expand_lines(self, chunk: bytes) -> bool:
        return not chunk.startswith(b"{") or has_match(chunk, r"\n[^{]")


def _read_chunks(layout: TextLayout, split: Split) -> Iterator[bytes]:
    return layout.read_blocks(split.file) if layout.is_whole_file else layout.read_chunks(split)


def _split_records(layout: TextLayout, chunks: Iterable[bytes]) -> Iterator[pa.Array]:
    if layout.is_whole_file:
        yield wrap_text(b"".join(chunks))
        return
    for chunk in chunks:
        lines = layout.split_lines(chunk)
        has_text = pc.binary_length(lines).cast(pa.bool_())
        yield lines.filter(has_text) if has_text.false_count else lines


def _infer_chunks_type(layout: TextLayout, settings: JsonSettings, chunks: Iterable[bytes]) -> DataType:
    return merge_all_types(infer_lines_type(lines, settings) for lines in _split_records(layout, chunks))
