"""The forms in which users' functions get and return columns: Python values, pandas and Arrow.

PySpark's own converters define these forms, and are called with the options that its workers use.
"""

from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any

import pyarrow as pa
from pyspark.sql import types
from pyspark.sql.conversion import (
    ArrowArrayToPandasConversion,
    ArrowBatchTransformer,
    LocalDataToArrowConversion,
    PandasToArrowConversion,
)

from sparkish.sql.settings import SqlSettings
from sparkish.sql.types.arrow import build_user_arrow_type, convert_from_engine, convert_to_engine
from sparkish.sql.udf.python_values import list_row_values


def list_python_values(array: pa.Array, data_type: types.DataType, settings: SqlSettings) -> list[Any]:
    """Return the elements of `array` as the values that a `Row` has."""
    return list_row_values(convert_from_engine(array, data_type), data_type, settings.has_binary_as_bytes)


def convert_python_values(
    values: Sequence[Any], data_type: types.DataType, settings: SqlSettings
) -> pa.Array:
    """Return the results of an Arrow-optimized UDF in the engine representation."""
    if not (isinstance(data_type, types.StringType) and set(map(type, values)) <= {str, NoneType}):
        convert: Callable[[Any], Any] | None = LocalDataToArrowConversion._create_converter(
            data_type, none_on_identity=True
        )
        values = values if convert is None else list(map(convert, values))
    arrow_type = build_user_arrow_type(data_type)
    try:
        array = pa.array(values, arrow_type)
    except pa.ArrowInvalid:
        array = pa.array(values).cast(arrow_type, safe=settings.converts_pandas_safely)
    return convert_to_engine(array, data_type)


class ColumnFormat:
    """Converts columns and tables between the engine representation and the objects of one library."""

    def __init__(self, settings: SqlSettings) -> None:
        self._settings = settings

    def export_column(self, array: pa.Array, data_type: types.DataType, name: str) -> Any:
        """Return `array` with one element per row."""
        raise NotImplementedError

    def export_argument(self, array: pa.Array, data_type: types.DataType, name: str) -> Any:
        """Return `array` as the argument of a scalar function."""
        return self.export_column(array, data_type, name)

    def import_column(self, column: Any, data_type: types.DataType) -> pa.Array:
        """Return the result of a scalar function."""
        raise NotImplementedError

    def import_values(self, values: list[Any], data_type: types.DataType) -> pa.Array:
        """Return the results of several calls of an aggregate function."""
        raise NotImplementedError

    def export_table(self, batch: pa.RecordBatch, schema: types.StructType) -> Any:
        raise NotImplementedError

    def import_table(self, table: Any, schema: types.StructType, is_group: bool) -> list[pa.RecordBatch]:
        """Return the result of a function of one group, or else of a function of a partition."""
        raise NotImplementedError

    def _export_array(self, array: pa.Array, data_type: types.DataType) -> pa.Array:
        """Return `array` with the user's Arrow type, in which timestamps have the session's zone."""
        array = convert_from_engine(array, data_type)
        local_type = _replace_time_zone(array.type, self._settings.time_zone)
        return array if local_type == array.type else array.cast(local_type)


class PandasFormat(ColumnFormat):
    def export_column(self, array: pa.Array, data_type: types.DataType, name: str) -> Any:
        return self._convert_array(array, data_type, name, is_struct_frame=False)

    def export_argument(self, array: pa.Array, data_type: types.DataType, name: str) -> Any:
        return self._convert_array(array, data_type, name, is_struct_frame=True)

    def import_column(self, column: Any, data_type: types.DataType) -> pa.Array:
        import pandas as pd

        _require_class(column, pd.DataFrame if isinstance(data_type, types.StructType) else pd.Series)
        return self._convert_pandas(column, data_type)

    def import_values(self, values: list[Any], data_type: types.DataType) -> pa.Array:
        import pandas as pd

        # A series of all results would turn large integers into floats if one result were None.
        if any(value is None for value in values) and len(values) > 1:
            return pa.concat_arrays([self.import_values([value], data_type) for value in values])
        return self._convert_pandas(pd.Series(values), data_type)

    def export_table(self, batch: pa.RecordBatch, schema: types.StructType) -> Any:
        import pandas as pd

        columns = [self.export_column(batch[i], field.dataType, field.name) for i, field in enumerate(schema)]
        return pd.concat(columns, axis=1) if columns else pd.DataFrame(index=range(len(batch)))

    def import_table(self, table: Any, schema: types.StructType, is_group: bool) -> list[pa.RecordBatch]:
        import pandas as pd

        _require_class(table, pd.DataFrame)
        if table.empty and not len(table.columns):
            return []
        if not is_group:
            table = table.iloc[:, : len(schema)]
        labels = list(table.columns)
        if any(isinstance(label, str) for label in labels) and set(labels) != set(schema.names):
            message = f"The returned columns are {labels}; expected {schema.names}."
            raise ValueError(f"[RESULT_COLUMN_NAMES_MISMATCH] {message}")
        if len(labels) != len(schema):
            message = f"The result has {len(labels)} columns; expected {len(schema)}."
            raise ValueError(f"[RESULT_COLUMN_SCHEMA_MISMATCH] {message}")
        return [_flatten_struct(self._convert_pandas(table, schema), schema)]

    def _convert_array(
        self, array: pa.Array, data_type: types.DataType, name: str, is_struct_frame: bool
    ) -> Any:
        column = ArrowArrayToPandasConversion.convert(
            self._export_array(array, data_type),
            data_type,
            timezone=self._settings.time_zone,
            df_for_struct=is_struct_frame,
        )
        if column.ndim == 1:
            column.name = name
        return column

    def _convert_pandas(self, column: Any, data_type: types.DataType) -> pa.Array:
        # Reordering the columns of a frame takes a quarter of the time that a small group needs.
        is_ordered = column.ndim == 2 and list(column.columns) == getattr(data_type, "names", None)
        batch = PandasToArrowConversion.convert(
            [column],
            types.StructType([types.StructField("_0", data_type)]),
            timezone=self._settings.time_zone,
            safecheck=self._settings.converts_pandas_safely,
            arrow_cast=True,
            assign_cols_by_name=not is_ordered,
        )
        return convert_to_engine(batch.column(0), data_type)


class ArrowFormat(ColumnFormat):
    def export_column(self, array: pa.Array, data_type: types.DataType, name: str) -> Any:
        return self._export_array(array, data_type)

    def import_column(self, column: Any, data_type: types.DataType) -> pa.Array:
        if isinstance(column, pa.ChunkedArray):
            column = column.combine_chunks()
        _require_class(column, pa.Array)
        arrow_type = build_user_arrow_type(data_type)
        return convert_to_engine(column if column.type == arrow_type else column.cast(arrow_type), data_type)

    def import_values(self, values: list[Any], data_type: types.DataType) -> pa.Array:
        return pa.concat_arrays([self.import_column(pa.array([value]), data_type) for value in values])

    def export_table(self, batch: pa.RecordBatch, schema: types.StructType) -> Any:
        if not schema.fields:
            return batch.select([])
        columns = [self._export_array(batch[index], field.dataType) for index, field in enumerate(schema)]
        return pa.record_batch(columns, schema=self._build_arrow_schema(schema))

    def import_table(self, table: Any, schema: types.StructType, is_group: bool) -> list[pa.RecordBatch]:
        _require_class(table, pa.RecordBatch, pa.Table)
        if not (table.num_columns or table.num_rows):
            return []
        if is_group:
            table = ArrowBatchTransformer.enforce_schema(
                table, self._build_arrow_schema(schema), arrow_cast=False
            )
        elif table.num_columns != len(schema):
            raise ValueError(f"The result has {table.num_columns} columns; expected {len(schema)}.")
        batches = table.to_batches() if isinstance(table, pa.Table) else [table]
        return [_require_values(convert_to_engine(batch, schema), schema) for batch in batches]

    def _build_arrow_schema(self, schema: types.StructType) -> pa.Schema:
        return pa.schema(list(_replace_time_zone(build_user_arrow_type(schema), self._settings.time_zone)))


def _replace_time_zone(arrow_type: pa.DataType, zone: str) -> pa.DataType:
    """Return `arrow_type` with `zone` in each timestamp type that has a zone."""
    if pa.types.is_timestamp(arrow_type) and arrow_type.tz:
        return pa.timestamp(arrow_type.unit, zone)
    if not pa.types.is_nested(arrow_type):
        return arrow_type
    is_map = pa.types.is_map(arrow_type)
    parent_type = arrow_type.field(0).type if is_map else arrow_type
    fields = [parent_type.field(index) for index in range(parent_type.num_fields)]
    fields = [field.with_type(_replace_time_zone(field.type, zone)) for field in fields]
    if pa.types.is_struct(arrow_type):
        return pa.struct(fields)
    return pa.map_(*fields) if is_map else pa.list_(*fields)


def _flatten_struct(array: pa.StructArray, schema: types.StructType) -> pa.RecordBatch:
    names = [f"c{index}" for index in range(len(schema))]
    return _require_values(pa.RecordBatch.from_arrays(array.flatten(), names), schema)


def _require_values(batch: pa.RecordBatch, schema: types.StructType) -> pa.RecordBatch:
    """Return `batch` if it has no null where `schema` forbids one, which the optimizer relies on."""
    for field, column in zip(schema, batch.columns, strict=True):
        if not field.nullable and column.null_count:
            raise ValueError(f"The returned column {field.name} has a null, but it is declared NOT NULL.")
    return batch


def _require_class(result: Any, *classes: type) -> None:
    if not isinstance(result, classes):
        expected = " or ".join(f"{cls.__module__.partition('.')[0]}.{cls.__name__}" for cls in classes)
        raise TypeError(
            f"[UDF_RETURN_TYPE] The function returned a {type(result).__name__}; expected {expected}."
        )
