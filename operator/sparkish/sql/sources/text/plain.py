"""The `text` format: one string per line, or per file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from pyspark.sql.types import StructType

from sparkish.sql.functions.records.arrays import wrap_text
from sparkish.sql.functions.records.options import Options
from sparkish.sql.functions.records.parsed_records import ParsedRecords
from sparkish.sql.functions.records.schemas import require_text_schema
from sparkish.sql.functions.records.settings import parse_line_separator
from sparkish.sql.settings import SqlSettings
from sparkish.sql.sources.file_format import FileErrorPolicy, SplitReader
from sparkish.sql.sources.text.base import TextualFormat
from sparkish.sql.sources.text.chunks import TextLayout
from sparkish.sql.sources.text.reader import RecordReader
from sparkish.sql.types.constants import STRING
from sparkish.storage.formats.text import read_whole_text
from sparkish.storage.input_file import InputFile
from sparkish.storage.splits import Split

if TYPE_CHECKING:
    from sparkish.api.context import SparkContext


class TextFormat(TextualFormat):
    name = "text"

    def __init__(
        self, context: SparkContext, settings: SqlSettings, options: Options, error_policy: FileErrorPolicy
    ) -> None:
        # Spark does not decode text files.
        options.reject_unsupported({"encoding": ["utf-8", "utf8"]})
        layout = TextLayout(None, parse_line_separator(options), options.get_boolean("wholetext", False))
        super().__init__(context, settings, layout, error_policy)

    def infer_schema(self, files: Sequence[InputFile]) -> StructType:
        return StructType().add("value", STRING)

    def check_schema(self, schema: StructType) -> None:
        require_text_schema(schema)

    def build_reader(self, schema: StructType, column_indexes: Sequence[int]) -> SplitReader:
        selected = StructType([schema[index] for index in column_indexes])
        return RecordReader(selected, _TextParser(self._layout, len(selected)), self._error_policy)


class _TextParser(NamedTuple):
    layout: TextLayout
    column_count: int

    def read_chunks(self, split: Split) -> Iterator[bytes]:
        if self.layout.is_whole_file:
            return (text.encode() for _, text in read_whole_text(split, use_unicode=True))
        return self.layout.read_chunks(split)

    def parse_chunks(self, chunks: Iterable[bytes]) -> Iterator[ParsedRecords]:
        arrays = map(wrap_text if self.layout.is_whole_file else self.layout.split_lines, chunks)
        return (ParsedRecords([values] * self.column_count, len(values)) for values in arrays)

    def may_expand_lines(self, chunk: bytes) -> bool:
        return False
