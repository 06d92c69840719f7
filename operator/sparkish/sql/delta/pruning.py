"""Excludes files by their partition values and statistics, with one array operation per filter."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types

from sparkish.sql.sources import filters as sf
from sparkish.sql.types.numbers import is_floating

_MAX_CHARACTER = "\U0010ffff"
# Writers append one of these to the prefix of a truncated maximum.
_TRUNCATION_MARKERS = f"\x7f\ufffd{_MAX_CHARACTER}"
# Some writers store the bounds of a decimal as doubles.
_DECIMAL_RELATIVE_ERROR = 1e-12
# A longer `IN` list is compared with statistics by its least and greatest values.
_MAX_COMPARED_VALUES = 100


class ColumnBounds(NamedTuple):
    """Arrays with an element per file. A null is unknown. The bounds are as `convert_values` returns them."""

    lower: pa.Array
    upper: pa.Array
    has_nulls: pa.Array
    has_values: pa.Array
    # Whether `lower` is the value of every row, as for a partition column.
    is_constant: bool = False


def convert_values(values: pa.Array) -> pa.Array:
    """Return `values`, which have the engine representation, with the types of a `Literal`'s value."""
    if pa.types.is_timestamp(values.type):
        return values.cast(pa.int64())
    if pa.types.is_date(values.type):
        return values.cast(pa.int32())
    if pa.types.is_floating(values.type):
        values = values.cast(pa.float64())
        return pc.if_else(pc.is_nan(values), None, pc.add(values, 0.0))
    return values


def build_partition_bounds(values: pa.Array) -> ColumnBounds:
    bounds = convert_values(values)
    return ColumnBounds(bounds, bounds, values.is_null(), values.is_valid(), is_constant=True)


def build_statistics_bounds(
    minimums: pa.Array, maximums: pa.Array, null_counts: pa.Array, row_counts: pa.Array
) -> ColumnBounds:
    """Return bounds that hold although writers truncate and round `minimums` and `maximums`."""
    lower, upper = convert_values(minimums), convert_values(maximums)
    if pa.types.is_timestamp(maximums.type):
        lower, upper = pc.subtract(lower, 1000), pc.add(upper, 1000)
    elif pa.types.is_string(maximums.type):
        prefixes = pc.utf8_rtrim(upper, _TRUNCATION_MARKERS)
        upper = pc.binary_join_element_wise(prefixes, _MAX_CHARACTER * 2, "")
    elif pa.types.is_decimal(maximums.type) and maximums.type.precision > 15:
        lower, upper = lower.cast(pa.float64()), upper.cast(pa.float64())
        lower = pc.subtract(lower, pc.multiply(pc.abs(lower), _DECIMAL_RELATIVE_ERROR))
        upper = pc.add(upper, pc.multiply(pc.abs(upper), _DECIMAL_RELATIVE_ERROR))
    return ColumnBounds(lower, upper, pc.not_equal(null_counts, 0), pc.not_equal(null_counts, row_counts))


def select_matching_files(
    filters: Sequence[sf.SourceFilter], file_count: int, get_bounds: Callable[[str], ColumnBounds]
) -> pa.Array:
    """Return the indexes of the files that may have a row for which all of `filters` are true."""
    unknown = pa.nulls(file_count, pa.bool_())
    get_bounds = functools.cache(get_bounds)

    def evaluate_filter(source_filter: sf.SourceFilter) -> pa.Array:
        """Return false for each file that has no matching row, and true or null for the others."""
        match source_filter:
            case sf.And():
                return functools.reduce(pc.and_kleene, map(evaluate_filter, source_filter.children), unknown)
            case sf.Or() if source_filter.children:
                return functools.reduce(pc.or_kleene, map(evaluate_filter, source_filter.children))
            case sf.IsNull():
                return get_bounds(source_filter.column.name).has_nulls
            case sf.IsNotNull():
                return get_bounds(source_filter.column.name).has_values
            case sf.Comparison() | sf.In() | sf.StartsWith():
                bounds = get_bounds(source_filter.column.name)
                matches = _compare_bounds(source_filter, bounds)
                return bounds.has_values if matches is None else pc.and_kleene(bounds.has_values, matches)
        return unknown

    return pc.indices_nonzero(evaluate_filter(sf.And(tuple(filters))).fill_null(True))


def _compare_bounds(
    source_filter: sf.Comparison | sf.In | sf.StartsWith, bounds: ColumnBounds
) -> pa.Array | None:
    """Return None if no file can be excluded."""
    if isinstance(source_filter, sf.StartsWith):
        prefix = source_filter.prefix
        lower_prefixes = pc.utf8_slice_codeunits(bounds.lower, 0, len(prefix))
        return _overlaps_range(bounds._replace(lower=lower_prefixes), prefix, prefix)
    data_type = source_filter.column.data_type
    values = source_filter.values if isinstance(source_filter, sf.In) else (source_filter.value,)
    if not values or (is_floating(data_type) and any(map(math.isnan, values))):
        return None
    if pa.types.is_floating(bounds.lower.type):
        values = tuple(_convert_to_double(value, data_type) for value in values)
    if isinstance(source_filter, sf.In):
        return _contains_any(bounds, values)
    operator, value = source_filter.operator, pa.scalar(values[0], bounds.lower.type)
    if operator == "=":
        return _overlaps_range(bounds, value, value)
    if operator in ("<", "<="):
        return (pc.less if operator == "<" else pc.less_equal)(bounds.lower, value)
    if is_floating(data_type) and not bounds.is_constant:
        # NaN satisfies the remaining operators, and most writers omit it from the maximum.
        return None
    if operator == "!=":
        return pc.or_kleene(pc.not_equal(bounds.lower, value), pc.not_equal(bounds.upper, value))
    return (pc.greater if operator == ">" else pc.greater_equal)(bounds.upper, value)


def _convert_to_double(value: Any, data_type: types.DataType) -> float:
    """Round `value` to `data_type` if that is FLOAT, and replace -0.0 with 0.0."""
    is_single = isinstance(data_type, types.FloatType)
    return float(pa.scalar(value, pa.float32()).as_py() if is_single else value) + 0.0


def _contains_any(bounds: ColumnBounds, values: Sequence[Any]) -> pa.Array:
    candidates = pa.array(sorted(values), bounds.lower.type)
    if bounds.is_constant:
        return pc.is_in(bounds.lower, candidates)
    if len(candidates) > _MAX_COMPARED_VALUES:
        return _overlaps_range(bounds, candidates[0], candidates[-1])
    return functools.reduce(pc.or_kleene, (_overlaps_range(bounds, value, value) for value in candidates))


def _overlaps_range(bounds: ColumnBounds, least: Any, greatest: Any) -> pa.Array:
    return pc.and_kleene(pc.less_equal(bounds.lower, greatest), pc.greater_equal(bounds.upper, least))
