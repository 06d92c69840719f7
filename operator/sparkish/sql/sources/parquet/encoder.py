"""The `FileEncoder` of Parquet, whose files have the types and the schema key that Spark reads."""

import io
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, datetime

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.functions.records.options import Options
from sparkish.sql.functions.records.schemas import reject_types
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.settings import SqlSettings
from sparkish.sql.sources.file_format import FileEncoder
from sparkish.sql.sources.parquet.schema import (
    ARROW_FIELD_ID_KEY,
    FIELD_ID_KEY,
    NESTED_IDS_KEY,
    SPARK_SCHEMA_KEY,
)
from sparkish.sql.types.arrow import convert_from_engine
from sparkish.sql.types.constants import NULL
from sparkish.sql.types.engine import build_engine_arrow_type
from sparkish.sql.types.nested import make_nullable, walk_types

# By Spark's name: Arrow's name, and the infix of the file name.
_CODECS = {
    "none": ("none", ""),
    "uncompressed": ("none", ""),
    "snappy": ("snappy", ".snappy"),
    "gzip": ("gzip", ".gz"),
    "zstd": ("zstd", ".zstd"),
    "brotli": ("brotli", ".br"),
    "lz4": ("lz4", ".lz4raw"),
    "lz4_raw": ("lz4", ".lz4raw"),
}
# A row group is buffered in memory, and is the unit by which readers share a file.
_MAX_ROW_GROUP_BYTES = 32 << 20
_MAX_ROW_GROUP_ROWS = 1 << 20
# A column whose dictionary outgrows this is written plainly. Arrow's default wastes time on unique values.
_MAX_DICTIONARY_BYTES = 256 << 10
# Before these values, Spark 2's hybrid calendar and time zone rules store other numbers.
_LEGACY_CALENDAR_LIMITS = {
    pa.date32(): date(1582, 10, 15),
    pa.timestamp("us", "UTC"): datetime(1900, 1, 1, tzinfo=UTC),
}


class _ParquetEncoder(msgspec.Struct, frozen=True):
    schema: types.StructType
    codec: str
    rejects_ancient_values: bool

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[bytes]:
        arrow_schema = pa.schema(_build_stored_type(self.schema, {}))
        # Arrow counts the bytes that it writes, so the sink can be emptied after each row group.
        sink = io.BytesIO()
        with pq.ParquetWriter(
            sink,
            arrow_schema,
            compression=self.codec,
            store_schema=False,
            store_decimal_as_integer=True,
            dictionary_pagesize_limit=_MAX_DICTIONARY_BYTES,
        ) as writer:
            writer.add_key_value_metadata({SPARK_SCHEMA_KEY: self.schema.json()})
            for row_group in _group_batches(batches):
                stored_batches = [_convert_batch(batch, self.schema, arrow_schema) for batch in row_group]
                if self.rejects_ancient_values:
                    for batch in stored_batches:
                        _reject_ancient_values(batch.to_struct_array())
                writer.write_table(pa.Table.from_batches(stored_batches))
                yield sink.getvalue()
                sink.seek(0)
                sink.truncate()
        yield sink.getvalue()


def build_parquet_encoder(
    columns: Sequence[Expression], schema: types.StructType, options: Options, settings: SqlSettings
) -> FileEncoder:
    reject_types(schema, (types.CalendarIntervalType,), "parquet")
    name = options.get_string("compression", settings.parquet_codec).lower()
    if name not in _CODECS:
        raise UnsupportedError(
            f"The Parquet compression {name} is not supported. Use one of {', '.join(_CODECS)}."
        )
    codec, infix = _CODECS[name]
    rebase_modes = {settings.datetime_write_rebase_mode, settings.int96_write_rebase_mode}
    encoder = _ParquetEncoder(make_nullable(schema), codec, rebase_modes != {"CORRECTED"})
    return FileEncoder(f"{infix}.parquet", columns, encoder)


def _reject_ancient_values(values: pa.Array) -> None:
    """Raise `UnsupportedError` if `values` has, at any depth, a value that rebasing would change."""
    if pa.types.is_map(values.type):
        _reject_ancient_values(values.cast(pa.list_(values.type.field(0).type)))
    elif pa.types.is_list(values.type):
        _reject_ancient_values(values.flatten())
    elif pa.types.is_struct(values.type):
        for field_values in values.flatten():
            _reject_ancient_values(field_values)
    elif (limit := _LEGACY_CALENDAR_LIMITS.get(values.type)) and pc.any(pc.less(values, limit)).as_py():
        raise UnsupportedError(
            f"Writing a value before {limit} to Parquet is supported only if "
            "spark.sql.parquet.datetimeRebaseModeInWrite and int96RebaseModeInWrite are CORRECTED."
        )


def _group_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    group: list[pa.RecordBatch] = []
    byte_count = row_count = 0
    for batch in batches:
        if group and (byte_count >= _MAX_ROW_GROUP_BYTES or row_count + len(batch) > _MAX_ROW_GROUP_ROWS):
            yield group
            group, byte_count, row_count = [], 0, 0
        group.append(batch)
        byte_count += batch.nbytes
        row_count += len(batch)
    if group:
        yield group


def _convert_batch(
    batch: pa.RecordBatch, schema: types.StructType, arrow_schema: pa.Schema
) -> pa.RecordBatch:
    columns = [
        # Spark reads a null column only from Parquet's own null type, which has another layout.
        convert_from_engine(column, field.dataType).cast(arrow_type)
        if NULL in walk_types(field.dataType)
        else column.view(arrow_type)
        for column, field, arrow_type in zip(batch.columns, schema, arrow_schema.types, strict=True)
    ]
    return pa.record_batch(columns, schema=arrow_schema)


def _build_stored_field(
    name: str, data_type: types.DataType, field_id: int | None, nested_ids: Mapping[str, int]
) -> pa.Field:
    metadata = None if field_id is None else {ARROW_FIELD_ID_KEY: str(field_id)}
    return pa.field(name, _build_stored_type(data_type, nested_ids), metadata=metadata)


def _build_nested_field(name: str, data_type: types.DataType, nested_ids: Mapping[str, int]) -> pa.Field:
    inner_ids = {
        path.partition(".")[2]: id_ for path, id_ in nested_ids.items() if path.startswith(f"{name}.")
    }
    return _build_stored_field(name, data_type, nested_ids.get(name), inner_ids)


def _build_stored_type(data_type: types.DataType, nested_ids: Mapping[str, int]) -> pa.DataType:
    """Return the engine representation with field names and ids, UTC and the null type."""
    match data_type:
        case types.StructType():
            return pa.struct(
                _build_stored_field(
                    f.name, f.dataType, f.metadata.get(FIELD_ID_KEY), f.metadata.get(NESTED_IDS_KEY, {})
                )
                for f in data_type
            )
        case types.ArrayType():
            return pa.list_(_build_nested_field("element", data_type.elementType, nested_ids))
        case types.MapType():
            key = _build_nested_field("key", data_type.keyType, nested_ids).with_nullable(False)
            return pa.map_(key, _build_nested_field("value", data_type.valueType, nested_ids))
        case types.NullType():
            return pa.null()
        case types.TimestampType():
            return pa.timestamp("us", "UTC")
    return build_engine_arrow_type(data_type)
