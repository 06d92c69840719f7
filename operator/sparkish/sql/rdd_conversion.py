"""Converts between RDDs and DataFrames in tasks. The driver sees only rows to infer a schema from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
from pyspark.errors import PySparkTypeError, PySparkValueError
from pyspark.sql import types
from pyspark.sql.types import DataType, StructField, StructType

from sparkish.api.rdd.rdd import RDD
from sparkish.api.row import Row
from sparkish.sql.codegen.fragments import build_schema
from sparkish.sql.connect.errors import convert_error
from sparkish.sql.errors import EvaluationError, SqlError
from sparkish.sql.execution.stage import CoalescedInput, Input, RddInput, TaskSession
from sparkish.sql.logical.plan import Scan
from sparkish.sql.logical.source import Statistics
from sparkish.sql.settings import SqlSettings
from sparkish.sql.types.arrow import convert_from_engine
from sparkish.sql.types.engine import build_engine_schema
from sparkish.sql.udf.coercion import coerce_values, split_fields
from sparkish.sql.udf.invocation import build_python_error
from sparkish.sql.udf.local_rows import verify_rows
from sparkish.sql.udf.python_values import list_rows

# Without `samplingRatio`, this many rows are read to find the types of fields that are null in the first.
_MAX_INFERENCE_ROWS = 100
# Python rows take several times the memory of Arrow's, so their batches are smaller.
_BATCH_ROWS = 2048
# The size of an RDD is unknown. A large estimate keeps it from being broadcast or read by one task.
_ASSUMED_STATISTICS = Statistics(1e9, 1e11)


class RddSource:
    """The elements of `rdd`, which are rows of `element_type` if it is a struct, or else single values."""

    name = "Scan ExistingRDD"
    has_parallel_reader = False

    def __init__(self, rdd: RDD[Any], element_type: DataType, schema: StructType, is_verified: bool) -> None:
        """`schema` may rename the fields of `element_type`, whose own names select the items of a dict."""
        # This raises for a type that the engine lacks.
        build_engine_schema(field.dataType for field in schema)
        self.schema = schema
        self._rdd = rdd
        self._element_type = element_type
        self._is_verified = is_verified

    def estimate_statistics(self, scan: Scan) -> Statistics:
        return _ASSUMED_STATISTICS

    def plan_input(self, scan: Scan, slot_count: int | None) -> Input:
        schema = build_schema(scan.attributes)
        decode = partial(_build_batches, self._element_type, self._is_verified, scan.column_indexes, schema)
        input_ = RddInput(self._rdd, decode, schema)
        if slot_count and input_.partition_count:
            return input_
        return CoalescedInput(input_, [range(input_.partition_count)], schema)


def create_rdd_source(
    rdd: RDD[Any],
    schema: DataType | Sequence[str] | None,
    sampling_ratio: float | None,
    verifies_schema: bool,
    settings: SqlSettings,
) -> RddSource:
    """Return the source of `createDataFrame(rdd)`. Inferring a schema runs a job."""
    if isinstance(schema, DataType):
        columns = schema if isinstance(schema, StructType) else StructType([StructField("value", schema)])
        return RddSource(rdd, schema, columns, verifies_schema)
    if not isinstance(schema, list | tuple | None):
        raise PySparkTypeError(f"The schema must be a type, a DDL string or a list of names, not {schema!r}.")
    names = list(schema or ())
    row_type = _infer_row_type(rdd, names, sampling_ratio, settings)
    if len(names) > len(row_type):
        raise IndexError(f"The schema has {len(names)} names, but the rows have {len(row_type)} fields.")
    names += row_type.names[len(names) :]
    fields = [StructField(name, field.dataType) for name, field in zip(names, row_type, strict=True)]
    return RddSource(rdd, row_type, StructType(fields), is_verified=False)


def _infer_row_type(
    rdd: RDD[Any], names: list[str], sampling_ratio: float | None, settings: SqlSettings
) -> StructType:
    options = {
        "infer_dict_as_struct": settings.infers_dict_as_struct,
        "infer_array_from_first_element": settings.infers_array_from_first_element,
        "infer_map_from_first_pair": settings.infers_map_from_first_pair,
    }

    def infer_type(row: Any) -> StructType:
        # PySpark extends the list of names that it is given.
        return types._infer_schema(row, list(names) or None, **options)

    row_type = infer_type(rdd.first())
    if sampling_ratio is not None:
        sample = rdd.sample(False, float(sampling_ratio)) if sampling_ratio < 0.99 else rdd
        return sample.map(infer_type).reduce(types._merge_type)
    for row in rdd.take(_MAX_INFERENCE_ROWS)[1:] if types._has_nulltype(row_type) else ():
        row_type = types._merge_type(row_type, infer_type(row))
        if not types._has_nulltype(row_type):
            break
    if types._has_nulltype(row_type):
        raise PySparkValueError(errorClass="CANNOT_DETERMINE_TYPE", messageParameters={})
    return row_type


def _build_batches(
    element_type: DataType,
    is_verified: bool,
    column_indexes: Sequence[int],
    schema: pa.Schema,
    elements: Iterator[Any],
) -> Iterator[pa.RecordBatch]:
    fields = (
        element_type.fields if isinstance(element_type, StructType) else [StructField("value", element_type)]
    )
    while rows := list(islice(elements, _BATCH_ROWS)):
        if is_verified:
            _verify_rows(rows, element_type)
        columns = split_fields(rows, element_type) if isinstance(element_type, StructType) else [rows]
        arrays = [_build_column(columns[index], fields[index]) for index in column_indexes]
        yield pa.record_batch(arrays or [pa.nulls(len(rows), pa.int32())], schema=schema)


def _verify_rows(rows: list[Any], element_type: DataType) -> None:
    try:
        verify_rows(rows, element_type, None if isinstance(element_type, StructType) else "field value")
    except (TypeError, ValueError) as error:
        raise build_python_error(error) from None


def _build_column(values: Sequence[Any], field: StructField) -> pa.Array:
    array = coerce_values(values, field.dataType)
    if array.null_count and not field.nullable:
        raise EvaluationError(
            "NOT_NULL_ASSERT_VIOLATION", f"The field {field.name} is NOT NULL, but has a null."
        )
    return array


def _convert_batch_errors(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Raise PySpark's exception classes in the task, since an RDD's actions re-raise what they get."""
    try:
        yield from batches
    except SqlError as error:
        converted: Any = convert_error(error)
        converted.retryable = error.retryable
        raise converted from None


def read_rows(schema: StructType, settings: SqlSettings, session: TaskSession, sql: str) -> Iterator[Row]:
    """Yield the result of `sql`, which has `schema`, as the elements of `DataFrame.rdd`."""
    for batch in _convert_batch_errors(session.read_batches(sql)):
        yield from list_rows(convert_from_engine(batch, schema), schema, settings.has_binary_as_bytes)
