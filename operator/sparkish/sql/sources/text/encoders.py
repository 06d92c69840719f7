"""The `FileEncoder`s of CSV, JSON and text, which write one line per row."""

import codecs
from collections.abc import Iterable, Iterator, Sequence

import msgspec
import pyarrow as pa
from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.codegen.evaluation import evaluate_constant
from sparkish.sql.functions.records.arrays import get_string_bytes
from sparkish.sql.functions.records.formatting import build_csv_record, build_json_object
from sparkish.sql.functions.records.options import Options
from sparkish.sql.functions.records.schemas import NON_CSV_CLASSES, reject_types, require_text_schema
from sparkish.sql.functions.records.settings import (
    CsvSettings,
    parse_csv_settings,
    parse_json_settings,
    parse_line_separator,
)
from sparkish.sql.logical.builders import build_call, build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.settings import SqlSettings
from sparkish.sql.sources.file_format import FileEncoder
from sparkish.sql.types.constants import STRING
from sparkish.storage.compression import get_codec

_CODEC_ALIASES = {"zstd": "zstandard"}
# Java writes these big-endian, and UTF-16 with a byte order mark.
_JAVA_ENCODINGS = {"utf-16": ("utf-16-be", codecs.BOM_UTF16_BE), "utf-32": ("utf-32-be", b"")}


class _LineEncoder(msgspec.Struct, frozen=True):
    """Concatenates `header` and the strings of one column, which include their line ends."""

    header: str
    encoding: str
    codec_name: str | None

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterable[bytes]:
        blocks = self._encode_lines(batches)
        return get_codec(self.codec_name).compress(blocks) if self.codec_name else blocks

    def _encode_lines(self, batches: Iterator[pa.RecordBatch]) -> Iterator[bytes]:
        encoding, byte_order_mark = _JAVA_ENCODINGS.get(self.encoding, (self.encoding, b""))
        yield byte_order_mark + self.header.encode(encoding, "replace")
        for batch in batches:
            block = get_string_bytes(batch.column(0))
            yield block if encoding == "utf-8" else block.decode().encode(encoding, "replace")


def build_csv_encoder(
    columns: Sequence[Expression], schema: types.StructType, options: Options, settings: SqlSettings
) -> FileEncoder:
    reject_types(schema, NON_CSV_CLASSES, "csv")
    csv = parse_csv_settings(options, settings, is_writing=True)
    separator = csv.record.line_separator or "\n"
    header = _format_header(schema.names, csv) + separator if csv.has_header else ""
    # Spark writes no line for a record without text.
    line = _append_separator(
        "coalesce(nullif({0}, '') || {1}, '')", build_csv_record(columns, csv), separator
    )
    extension = options.get_string("extension", "csv")
    if not (len(extension) == 3 and extension.isalpha()):
        raise options.build_error("extension", "three letters")
    return _build_encoder(f".{extension}", line, header, csv.record.encoding, options)


def build_json_encoder(
    columns: Sequence[Expression], schema: types.StructType, options: Options, settings: SqlSettings
) -> FileEncoder:
    options.reject_unsupported({"pretty": ["false"]})
    json = parse_json_settings(options, settings)
    text = build_json_object(schema.names, columns, json)
    line = _append_separator("{0} || {1}", text, json.record.line_separator or "\n")
    return _build_encoder(".json", line, "", json.record.encoding, options)


def build_text_encoder(
    columns: Sequence[Expression], schema: types.StructType, options: Options, settings: SqlSettings
) -> FileEncoder:
    require_text_schema(schema)
    line = _append_separator("concat({0}, {1})", columns[0], parse_line_separator(options) or "\n")
    return _build_encoder(".txt", line, "", None, options)


def _format_header(names: Sequence[str], settings: CsvSettings) -> str:
    dialect = settings.dialect
    syntax = dialect.separator + dialect.quote + dialect.comment + (settings.record.line_separator or "")
    # A query would take longer than writing a small file.
    if (
        all(map(str.isidentifier, names))
        and set(syntax).isdisjoint("".join(names))
        and not settings.quotes_all
    ):
        return dialect.separator.join(names)
    header: str = evaluate_constant(
        build_csv_record([build_literal(name, STRING) for name in names], settings)
    )
    return header


def _append_separator(template: str, text: Expression, separator: str) -> Expression:
    return build_call("line", template, [text, build_literal(separator, STRING)], STRING, False)


def _build_encoder(
    extension: str, line: Expression, header: str, encoding: str | None, options: Options
) -> FileEncoder:
    name = (options.find("compression", "codec") or "none").lower()
    codec_name = None if name in ("none", "uncompressed") else _CODEC_ALIASES.get(name, name)
    if codec_name:
        try:
            extension += get_codec(codec_name).extension
        except UnsupportedError:
            raise UnsupportedError(
                f"The option compression={name} is not supported for text. Use gzip, bzip2, deflate or zstd."
            ) from None
    return FileEncoder(extension, [line], _LineEncoder(header, encoding or "utf-8", codec_name))
