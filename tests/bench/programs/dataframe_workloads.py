"""Runs each case of the DataFrame suite at a small and a large size.

A small result is collected, and compared row by row. A large one is reduced to aggregates of every column,
so that no engine can prune a column.
"""

import math

from dataframe_cases import COMPUTE_CASES
from dataframe_data import FrameInputs
from dataframe_io_cases import IO_CASES
from inputs import time_call
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from sized_workloads import build_sized_workloads


def _list_aggregates(column, data_type):
    match data_type:
        case T.StructType():
            return [
                item for field in data_type for item in _list_aggregates(column[field.name], field.dataType)
            ]
        case T.ArrayType():
            return [F.sum(F.size(column)), *_list_aggregates(F.get(column, 0), data_type.elementType)]
        case T.MapType():
            return _list_aggregates(F.map_values(column), T.ArrayType(data_type.valueType))
        case T.StringType() | T.BinaryType():
            return [F.sum(F.octet_length(column))]
        case T.DateType():
            return [F.sum(F.unix_date(column))]
        case T.TimestampType():
            return [F.sum(F.unix_seconds(column))]
        case T.NumericType() | T.BooleanType():
            return [F.sum(column.cast("double"))]
    return [F.max(column)]


def _evaluate_result(result, is_small):
    if not isinstance(result, DataFrame):
        return result
    if is_small:
        return result.collect()
    aggregates = [
        item for field in result.schema for item in _list_aggregates(result[field.name], field.dataType)
    ]
    return result.agg(F.count("*"), *aggregates).collect()


def _normalize_answer(value):
    """Return `value` with plain containers and rounded floats, whose last digits depend on row order."""
    if isinstance(value, float):
        # The irrational factor keeps sums of decimal fractions away from rounding ties.
        return f"{value * math.pi + 0.0:.7e}"
    if isinstance(value, dict):
        return sorted((key, _normalize_answer(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_normalize_answer, value))
    return value


def _time_case(engine, config, case, is_small):
    row_count = case.small_row_count
    if not is_small:
        row_count = config.scale_count(case.large_row_count, row_count)
    inputs = FrameInputs(engine, config, row_count)
    if case.prepare:
        inputs.prepared = case.prepare(inputs)
    inputs.generation_seconds = 0.0
    seconds, result = time_call(lambda: _evaluate_result(case.run(inputs), is_small))
    seconds -= inputs.generation_seconds
    if case.read_answer:
        result = _evaluate_result(case.read_answer(inputs, result), is_small)
    engine.spark.catalog.clearCache()
    return seconds, _normalize_answer(result)


def prepare_workloads(engine):
    engine.spark.conf.set("spark.sql.session.timeZone", "UTC")
    # Start the workers, and make the engine load its code for shuffles and pandas UDFs.
    numbers = engine.spark.range(100_000, numPartitions=4).mapInPandas(lambda frames: frames, "id long")
    numbers.groupBy(F.col("id") % 100).count().collect()
    return build_sized_workloads(COMPUTE_CASES | IO_CASES, _time_case)
