"""Exact and approximate percentiles.

An aggregate sorts a list and applies Spark's own rank arithmetic, whose rounding DuckDB's quantile functions
do not share. A window uses those functions, because it would need a list per row.
"""

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql.types import AnsiIntervalType, ArrayType, DataType, IntegralType, NumericType

from sparkish.sql.errors import AnalysisError, EvaluationError
from sparkish.sql.functions.aggregates.splits import build_list, collect_partials
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.collections.arrays import build_sorted_array
from sparkish.sql.functions.collections.structs import build_struct
from sparkish.sql.functions.lowering import build_row_fallback
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_call, build_engine_cast, build_is_not_null, build_literal
from sparkish.sql.logical.expressions import AggregateCall, Expression, FallbackCall
from sparkish.sql.logical.splits import AddPartial
from sparkish.sql.types.constants import DATE, DOUBLE, INT, LONG, TIMESTAMP, TIMESTAMP_NTZ
from sparkish.sql.types.numbers import MAX_INT

_DEFAULT_ACCURACY = 10_000
# Sampling, merging and selecting each shift a rank by at most one sample interval.
_SAMPLES_PER_ACCURACY = 4

# Each template computes the percentile `p` of the list `sorted`.
_DISCRETE_PERCENTILE = "list_extract(sorted, greatest(CAST(ceil(p * len(sorted)) AS BIGINT), 1))"
_CONTINUOUS_PERCENTILE = (
    "invoke(lambda rank: invoke(lambda low, high: "
    "CASE WHEN low = high THEN low ELSE (ceil(rank) - rank) * low + (rank - floor(rank)) * high END, "
    "sorted[CAST(floor(rank) AS BIGINT) + 1], sorted[CAST(ceil(rank) AS BIGINT) + 1]), "
    "p * (len(sorted) - 1))"
)


class SampleSplit(msgspec.Struct, frozen=True):
    """Merges lists into one with the same distribution, sending at most `sample_size` values per task."""

    sample_size: int

    def __call__(self, call: AggregateCall, add_partial: AddPartial) -> Expression:
        size = self.sample_size
        indexes = f"list_transform(range({size}), lambda i: 1 + i * (len({{0}}) - 1) // {size - 1})"
        template = (
            f"CASE WHEN len({{0}}) > {size} THEN list_select(list_sort({{0}}), {indexes}) ELSE {{0}} END"
        )
        sample = add_partial(build_call("sample", template, [call], call.data_type))
        count = add_partial(build_call("count", "len({0})", [call], LONG))
        summaries = collect_partials(
            build_struct(["count", "sample"], [count, sample]), build_is_not_null(count)
        )
        merged = FallbackCall(call.data_type, True, "merge_samples", merge_samples, (size,), (summaries,))
        template = (
            f"CASE WHEN list_max(list_transform({{0}}, lambda s: (s).f0)) > {size} THEN {{1}} "
            "ELSE flatten(list_transform({0}, lambda s: (s).f1)) END"
        )
        return build_call("merge_samples", template, [summaries, merged], call.data_type)


@register("percentile_approx", "approx_percentile", arity=(2, 3), kind="aggregate")
def resolve_approximate_percentile(call: CallSite) -> Expression:
    if len(call.arguments) == 2:
        call.add_default(build_literal(_DEFAULT_ACCURACY, INT), str(_DEFAULT_ACCURACY))
    value = call.coerce_argument(0, (NumericType, DATE, TIMESTAMP, TIMESTAMP_NTZ, AnsiIntervalType))
    percentages, is_array = _get_percentages(call, 1)
    accuracy = call.get_constant(2, IntegralType)
    if accuracy is None:
        call.reject("UNEXPECTED_NULL", "the accuracy is null")
    if not 0 < accuracy <= MAX_INT:
        call.reject("VALUE_OUT_OF_RANGE", f"the accuracy must be from 1 to {MAX_INT}, but is {accuracy}")
    # Spark returns the minimum or the maximum for a percentage that is within its error of either.
    percentages = [0.0 if p <= 1 / accuracy else 1.0 if p >= 1 - 1 / accuracy else p for p in percentages]
    split = SampleSplit(_SAMPLES_PER_ACCURACY * max(accuracy, _DEFAULT_ACCURACY))
    results = _build_percentiles(call, value, percentages, is_discrete=True, split=split)
    return _finish_percentiles(call, results, value.data_type, is_array)


@register("median", arity=1, kind="aggregate")
def resolve_median(call: CallSite) -> Expression:
    value = call.coerce_argument(0, (NumericType, AnsiIntervalType))
    # Halving is exact, so DuckDB's interpolation equals Spark's here.
    arguments = [_cast_to_double(call, value), build_literal((0.5,), ArrayType(DOUBLE))]
    results = call.build_aggregate("quantile_cont", arguments, ArrayType(DOUBLE))
    return _finish_percentiles(call, results, _get_exact_result_type(value), is_array=False)


@register("percentile", arity=(2, 3), kind="aggregate")
def resolve_percentile(call: CallSite) -> Expression:
    if len(call.arguments) == 2:
        call.add_default(build_literal(1, LONG), "1")
    value = call.coerce_argument(0, (NumericType, AnsiIntervalType))
    percentages, is_array = _get_percentages(call, 1)
    number, frequency = _cast_to_double(call, value), call.coerce_argument(2, IntegralType)
    if frequency == build_literal(1, frequency.data_type):
        results = _build_percentiles(call, number, percentages, is_discrete=False)
    else:
        pairs = build_list(call, build_struct(["value", "frequency"], [number, frequency]), number, frequency)
        results = build_row_fallback(
            compute_weighted_percentiles, [build_sorted_array(pairs)], ArrayType(DOUBLE), tuple(percentages)
        )
    return _finish_percentiles(call, results, _get_exact_result_type(value), is_array)


@register("percentile_cont", "percentile_disc", arity=1, kind="aggregate")
def resolve_inverse_distribution(call: CallSite) -> Expression:
    if len(call.order) != 1 or call.is_distinct:
        order_reason = "WRONG_NUM_ORDERINGS" if call.order else "WITHIN_GROUP_MISSING"
        reason = "DISTINCT_UNSUPPORTED" if call.is_distinct else order_reason
        raise AnalysisError(
            f"INVALID_WITHIN_GROUP_EXPRESSION.{reason}",
            f"`{call.name}` needs WITHIN GROUP with one sort key, and no DISTINCT.",
        )
    key, name = call.order[0], call.order_names[0]
    call.display_name = (
        f"{call.format_name()} WITHIN GROUP (ORDER BY {name}{' DESC' * (not key.is_ascending)})"
    )
    call.add_default(key.expression, name)
    value = call.coerce_argument(1, (NumericType, AnsiIntervalType))
    percentages, is_array = _get_percentages(call, 0)
    number = _cast_to_double(call, value)
    if not key.is_ascending:
        number = call.build("-{0}", [number], DOUBLE)
    results = _build_percentiles(call, number, percentages, call.name == "percentile_disc")
    if not key.is_ascending:
        results = call.build("list_transform({0}, lambda x: 0 - x)", [results], results.data_type)
    return _finish_percentiles(call, results, _get_exact_result_type(value), is_array)


def merge_samples(sample_size: int, summary_lists: pa.Array) -> pa.Array:
    """Return `sample_size` evenly ranked values for each list of `(row count, sample of those rows)`."""
    results = []
    for summaries in summary_lists:
        counts, samples = summaries.values.flatten()
        lengths = pc.list_value_length(samples).to_numpy()
        values, weights = samples.flatten(), np.repeat(counts.to_numpy() / lengths, lengths)
        order = pc.sort_indices(values).to_numpy()
        ranks = np.cumsum(weights[order])
        results.append(values.take(order[np.searchsorted(ranks, np.linspace(0, ranks[-1], sample_size))]))
    return pa.ListArray.from_arrays(
        pa.array(np.arange(len(results) + 1) * sample_size), pa.concat_arrays(results)
    )


def compute_weighted_percentiles(
    percentages: Sequence[float], pairs: Sequence[tuple[float, int]]
) -> tuple[float, ...] | None:
    """Return the interpolated percentiles of sorted `(value, frequency)` pairs."""
    if (min_frequency := min(frequency for _, frequency in pairs)) < 0:
        raise EvaluationError(
            "NEGATIVE_VALUES_IN_FREQUENCY_EXPRESSION", f"The frequency {min_frequency} is negative."
        )
    ends = list(itertools.accumulate(frequency for _, frequency in pairs))

    def interpolate_rank(rank: float) -> float:
        low, high = (
            pairs[bisect.bisect_right(ends, index)][0] for index in (math.floor(rank), math.ceil(rank))
        )
        return low if low == high else (math.ceil(rank) - rank) * low + (rank - math.floor(rank)) * high

    return tuple(interpolate_rank(p * (ends[-1] - 1)) for p in percentages) if ends[-1] else None


def _get_percentages(call: CallSite, index: int) -> tuple[list[float], bool]:
    """Return the percentages of the argument at `index`, and whether it is an array."""
    argument = call.arguments[index]
    is_array = isinstance(argument.data_type, ArrayType)
    constant = call.get_constant(index, ArrayType(DOUBLE) if is_array else DOUBLE)
    if constant is None:
        call.reject("UNEXPECTED_NULL", "the percentage is null")
    percentages = list(constant) if is_array else [constant]
    if None in percentages:
        call.reject_argument(index, "an ARRAY without nulls")
    if not all(0 <= percentage <= 1 for percentage in percentages):
        call.reject("VALUE_OUT_OF_RANGE", f"a percentage must be from 0 to 1, but the argument is {constant}")
    return percentages, is_array


def _build_percentiles(
    call: CallSite, value: Expression, percentages: Sequence[float], is_discrete: bool, **fields: Any
) -> Expression:
    """Return the array of the `percentages` of `value`, or null if there is no value."""
    array_type, constants = ArrayType(value.data_type), build_literal(tuple(percentages), ArrayType(DOUBLE))
    if call.is_windowed:
        return call.build_aggregate(
            "quantile_disc" if is_discrete else "quantile_cont", [value, constants], array_type
        )
    percentile = _DISCRETE_PERCENTILE if is_discrete else _CONTINUOUS_PERCENTILE
    template = f"list_transform({{1}}, lambda p: {percentile})"
    template = f"invoke(lambda sorted: CASE WHEN sorted IS NOT NULL THEN {template} END, list_sort({{0}}))"
    return call.build(template, [build_list(call, value, value, **fields), constants], array_type, True)


def _cast_to_double(call: CallSite, value: Expression) -> Expression:
    if isinstance(value.data_type, AnsiIntervalType):
        return build_engine_cast(value, DOUBLE)
    return build_cast(value, DOUBLE, call.settings)


def _get_exact_result_type(value: Expression) -> DataType:
    return type(value.data_type)() if isinstance(value.data_type, AnsiIntervalType) else DOUBLE


def _finish_percentiles(
    call: CallSite, results: Expression, data_type: DataType, is_array: bool
) -> Expression:
    if results.data_type != ArrayType(data_type):
        results = call.build("list_transform({0}, lambda x: trunc(x))", [results], ArrayType(data_type))
    if is_array:
        return call.build("CASE WHEN len({0}) > 0 THEN {0} END", [results], ArrayType(data_type, False), True)
    return call.build("list_extract({0}, 1)", [results], data_type, True)
