"""Converts between the values of partition columns and their texts in the log."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.codegen.evaluation import evaluate_plan
from sparkish.sql.errors import EvaluationError
from sparkish.sql.execution.local_sources import TableSource
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.logical.builders import build_call
from sparkish.sql.logical.expressions import Expression, create_alias
from sparkish.sql.logical.plan import Project
from sparkish.sql.logical.source import build_scan
from sparkish.sql.settings import SqlSettings
from sparkish.sql.sources.file_index import FileIndex
from sparkish.sql.sources.partition_discovery import cast_partition_values
from sparkish.sql.types.arrow import convert_to_engine
from sparkish.sql.types.constants import BINARY, STRING, TIMESTAMP

PartitionTexts = tuple[str | None, ...]

# The texts do not depend on the session.
_SETTINGS = SqlSettings(is_ansi=True, time_zone="UTC")
# Spark stores a binary value as UTF-8, and delta-rs as one escape sequence per byte.
_ESCAPED_BYTES = re.compile(r"(\\u00[0-9A-F]{2})+")
_BINARY_TEMPLATE = r"nullif(coalesce(try(decode({0})), regexp_replace(hex({0}), '(..)', '\\u00\1', 'g')), '')"
_TIMESTAMP_WITHOUT_ZONE = re.compile(r"[0-9-]+ [0-9:]+(\.(?P<decimals>[0-9]+))?")
_DATETIME_CLASSES = (types.DateType, types.TimestampType, types.TimestampNTZType)


def build_partition_text(value: Expression) -> Expression:
    """Return the text that the log has for `value`. The protocol reads an empty string as null."""
    if value.data_type == BINARY:
        return build_call("partition_text", _BINARY_TEMPLATE, [value], STRING, True)
    template = "replace({0}, ' ', 'T') || 'Z'" if value.data_type == TIMESTAMP else "nullif({0}, '')"
    return build_call("partition_text", template, [build_cast(value, STRING, _SETTINGS)], STRING, True)


def check_partition_texts(fields: Sequence[types.StructField], texts: PartitionTexts) -> None:
    """Raise if a reader could not restore the values of `fields` from `texts`."""
    for field, text in zip(fields, texts, strict=True):
        if text is None:
            if not field.nullable:
                raise EvaluationError(
                    "DELTA_NOT_NULL_CONSTRAINT_VIOLATED",
                    f"The partition column `{field.name}` is NOT NULL, and an empty value is stored as null.",
                )
        elif field.dataType == BINARY and _ESCAPED_BYTES.fullmatch(text):
            raise UnsupportedError(
                f"The binary partition column `{field.name}` needs UTF-8 values, not {text}."
            )
        elif isinstance(field.dataType, _DATETIME_CLASSES) and text.startswith(("+", "-", "0000")):
            raise UnsupportedError(
                f"The partition column `{field.name}` needs years from 1 to 9999, not {text}."
            )


def format_partition_texts(index: FileIndex) -> list[PartitionTexts]:
    """Return the texts of each file's partition values, as a write would store them."""
    if not (index.files and index.partition_values):
        return [()] * len(index.files)
    table = pa.table({f"c{position}": values for position, values in enumerate(index.partition_values)})
    scan = build_scan(TableSource(table, index.partition_schema))
    texts = tuple(create_alias(build_partition_text(column), "text") for column in scan.output)
    return list(
        zip(*(column.to_pylist() for column in evaluate_plan(Project(scan, texts)).columns), strict=True)
    )


def convert_partition_values(values: pa.Array, data_type: types.DataType) -> pa.Array:
    """Return `values`, as `deltalake` parsed them, in the engine representation."""
    if data_type == BINARY:
        return pa.array(
            [_unescape_bytes(value) if value else None for value in values.to_pylist()], pa.binary()
        )
    return convert_to_engine(values, data_type)


def parse_partition_texts(
    field: types.StructField, texts: Sequence[str | None], uris: Sequence[str], time_zone: str
) -> pa.Array:
    """Return the values of one partition column for the files `uris`, in the engine representation."""
    values = cast_partition_values([text or None for text in texts], field, _SETTINGS)
    if field.dataType == TIMESTAMP:
        return apply_time_zone(values, texts, uris, time_zone)
    return convert_partition_values(values, field.dataType)


def apply_time_zone(
    values: pa.Array, texts: Sequence[str | None], uris: Sequence[str], time_zone: str
) -> pa.Array:
    """Return the timestamps `values`, with those whose `texts` are local times read in `time_zone`.

    Before Delta 3.3, Spark stored the session's local time without a zone. `deltalake` takes that as UTC.
    """
    local_texts = [text if _is_local_time(text, uri) else None for text, uri in zip(texts, uris, strict=True)]
    field, settings = types.StructField("timestamp", TIMESTAMP), SqlSettings(time_zone=time_zone)
    return pc.coalesce(cast_partition_values(local_texts, field, settings), values)


def _is_local_time(text: str | None, uri: str) -> bool:
    match = _TIMESTAMP_WITHOUT_ZONE.fullmatch(text or "")
    if match is None:
        return False
    # delta-rs stores UTC without a zone. It always has six decimals, and escapes a directory name's space.
    return len(match["decimals"] or "") != 6 or " " in unquote(uri)


def _unescape_bytes(value: bytes) -> bytes:
    text = value.decode()
    return bytes.fromhex(text.replace("\\u00", "")) if _ESCAPED_BYTES.fullmatch(text) else value
