"""Aggregates that summarize frequencies: `histogram_numeric` and `approx_top_k`."""

import bisect
import itertools
from collections.abc import Iterator, Sequence

from pyspark.sql.types import (
    AnsiIntervalType,
    ArrayType,
    AtomicType,
    DataType,
    DecimalType,
    NumericType,
    StructField,
    StructType,
)

from sparkish.sql.functions.aggregates.splits import build_histogram, build_list
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.collections.structs import build_struct
from sparkish.sql.functions.lowering import build_row_fallback
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import BINARY, DATE, DOUBLE, INT, LONG, TIMESTAMP, TIMESTAMP_NTZ
from sparkish.sql.types.engine import format_struct
from sparkish.sql.types.numbers import is_floating

# Spark breaks ties between pairs of bins with a `java.util.Random` that has this seed.
_TIE_SEED = 31183
_JAVA_RANDOM_MULTIPLIER = 0x5DEECE66D
_JAVA_RANDOM_ADDEND = 11
# The default number of results and of tracked items.
_TOP_K_DEFAULTS = (5, 10_000)
# The templates that convert a value to the double `x` of a bin, and back.
_BIN_CONVERSIONS: dict[DataType, tuple[str, str]] = {
    DATE: ("{0} - DATE '1970-01-01'", "DATE '1970-01-01' + CAST(trunc(x) AS INTEGER)"),
    TIMESTAMP: ("epoch_us({0})", "make_timestamp(CAST(trunc(x) AS BIGINT))"),
    TIMESTAMP_NTZ: ("epoch_us({0})", "make_timestamp(CAST(trunc(x) AS BIGINT))"),
}


@register("histogram_numeric", arity=2, kind="aggregate")
def resolve_histogram_numeric(call: CallSite) -> Expression:
    value = call.coerce_argument(0, (NumericType, *_BIN_CONVERSIONS, AnsiIntervalType))
    data_type, bin_count = value.data_type, call.get_bounded_constant(1, minimum=2)
    has_fraction = is_floating(data_type) or isinstance(data_type, DecimalType)
    to_double, from_double = _BIN_CONVERSIONS.get(data_type, ("{0}", "x" if has_fraction else "trunc(x)"))
    numbers = build_list(call, call.build(to_double, [value], DOUBLE), value)
    bins = build_row_fallback(compute_bins, [numbers], ArrayType(ArrayType(DOUBLE)), bin_count)
    entry = format_struct([f"invoke(lambda x: {from_double}, bin[1])", "bin[2]"])
    template = f"list_transform({{0}}, lambda bin: {entry})"
    return call.build(
        template, [bins], ArrayType(StructType([StructField("x", data_type), StructField("y", DOUBLE)]))
    )


@register("approx_top_k", arity=(1, 3), kind="aggregate")
def resolve_top_k(call: CallSite) -> Expression:
    """The counts are exact."""
    for default in _TOP_K_DEFAULTS[len(call.arguments) - 1 :]:
        call.add_default(build_literal(default, INT), str(default))
    value, item_count = call.arguments[0], call.get_bounded_constant(1, minimum=1)
    call.get_bounded_constant(2, minimum=item_count)
    if not isinstance(value.data_type, AtomicType) or value.data_type == BINARY:
        call.reject_argument(0, "a number, string, boolean, date or timestamp")
    # A struct makes DuckDB count nulls too.
    item = build_struct(["item"], [value])
    counts = build_histogram(call, item)
    # Negated counts sort the most frequent items first.
    entries = "list_transform(map_entries({0}), lambda e: struct_pack(n := -(e).value, item := (e).key))"
    entry = format_struct(["((e).item).f0", "-(e).n"])
    template = f"list_transform(list_slice(list_sort({entries}), 1, {{1}}), lambda e: {entry})"
    entry_type = StructType([StructField("item", value.data_type), StructField("count", LONG, False)])
    return call.build(
        f"COALESCE({template}, [])",
        [counts, build_literal(item_count, INT)],
        ArrayType(entry_type, False),
        False,
    )


def compute_bins(bin_count: int, values: Sequence[float]) -> tuple[tuple[float, float], ...]:
    """Return the center and the height of each bin of Ben-Haim and Tom-Tov's streaming histogram."""
    centers: list[float] = []
    heights: list[float] = []
    draws = _generate_java_doubles(_TIE_SEED)
    for value in values:
        index = bisect.bisect_left(centers, value)
        if index < len(centers) and centers[index] == value:
            heights[index] += 1
            continue
        centers.insert(index, value)
        heights.insert(index, 1.0)
        if len(centers) > bin_count:
            index = _find_closest_pair(centers, draws)
            right_center, right_height = centers.pop(index + 1), heights.pop(index + 1)
            height = heights[index] + right_height
            centers[index] = centers[index] * (heights[index] / height) + right_center / height * right_height
            heights[index] = height
    return tuple(zip(centers, heights, strict=True))


def _find_closest_pair(centers: Sequence[float], draws: Iterator[float]) -> int:
    """Return the index of the first of the two closest centers. Ties are broken at random."""
    gaps = [right - left for left, right in itertools.pairwise(centers)]
    closest, tie_count = 0, 1
    for index in range(1, len(gaps)):
        if gaps[index] < gaps[closest]:
            closest, tie_count = index, 1
        elif gaps[index] == gaps[closest]:
            tie_count += 1
            if next(draws) <= 1 / tie_count:
                closest = index
    return closest


def _generate_java_doubles(seed: int) -> Iterator[float]:
    """Yield the results of `new java.util.Random(seed).nextDouble()`."""
    state = seed ^ _JAVA_RANDOM_MULTIPLIER
    while True:
        high = (state * _JAVA_RANDOM_MULTIPLIER + _JAVA_RANDOM_ADDEND) % 2**48
        state = (high * _JAVA_RANDOM_MULTIPLIER + _JAVA_RANDOM_ADDEND) % 2**48
        # The top 26 and 27 bits of two 48-bit states form the mantissa.
        yield ((high >> 22 << 27) + (state >> 21)) / 2**53
