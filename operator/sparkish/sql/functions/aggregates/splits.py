"""The common ways to merge partial aggregates. See `AggregateCall.split`."""

from typing import Any

from pyspark.sql.types import ArrayType, MapType

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.collections.search import build_distinct_array
from sparkish.sql.logical.builders import build_and, build_call, build_is_not_null, normalize_zero
from sparkish.sql.logical.expressions import AggregateCall, Expression
from sparkish.sql.logical.splits import AddPartial
from sparkish.sql.types.constants import LONG


def split_list(call: AggregateCall, add_partial: AddPartial) -> Expression:
    return build_call("flatten", "flatten({0})", [collect_partials(add_partial(call))], call.data_type)


def split_set(call: AggregateCall, add_partial: AddPartial) -> Expression:
    return build_distinct_array(split_list(call, add_partial))


def split_histogram(call: AggregateCall, add_partial: AddPartial) -> Expression:
    """Sort the entries of all partial histograms, and add the counts of each run of equal keys."""
    entries = "list_sort(flatten(list_transform({0}, lambda counts: map_entries(counts))))"
    # `e` is the sorted entries. `starts` has the index of each run, and ends with the index after the last.
    starts = "list_filter(range(1, len(e) + 2), lambda i: (e[i]).key IS DISTINCT FROM (e[i - 1]).key)"
    run_total = "list_sum(list_transform(range(start, starts[i + 1]), lambda j: (e[j]).value))"
    runs = f"list_transform(starts[:-2], lambda start, i: row((e[start]).key, {run_total}))"
    template = f"invoke(lambda e: invoke(lambda starts: map_from_entries({runs}), {starts}), {entries})"
    return build_call("histogram", template, [collect_partials(add_partial(call))], call.data_type)


def collect_partials(partial: Expression, condition: Expression | None = None) -> Expression:
    """Return the array of the values of `partial` that satisfy `condition`, or else that are not null."""
    condition = condition or build_is_not_null(partial)
    return AggregateCall(ArrayType(partial.data_type), True, "list", (partial,), filter=condition)


def add_condition(call: CallSite, *conditions: Expression) -> Expression | None:
    """Return the conjunction of the `FILTER` of `call` and `conditions`, or None if it has no operand."""
    operands = [*([call.filter] if call.filter else []), *conditions]
    return build_and(*operands) if operands else None


def skip_nulls(call: CallSite, *values: Expression) -> Expression | None:
    """Return the `FILTER` of `call`, extended to skip the rows in which any of `values` is null."""
    return add_condition(call, *[build_is_not_null(value) for value in values if value.is_nullable])


def build_list(call: CallSite, element: Expression, *required: Expression, **fields: Any) -> AggregateCall:
    """Return the array of `element` in the rows in which no `required` value is null. It is null if empty.

    `element` must not be null in those rows, unless there is no `required` value.
    """
    fields = {"split": split_list, "filter": skip_nulls(call, *required), **fields}
    return call.build_aggregate(
        "list", [element], ArrayType(element.data_type, element.is_nullable and not required), **fields
    )


def build_set(call: CallSite, element: Expression, *required: Expression) -> AggregateCall:
    """Return what `build_list` does, without duplicates."""
    return build_list(
        call, normalize_zero(element), *required, is_distinct=True, splits_distinct=True, split=split_set
    )


def build_histogram(call: CallSite, value: Expression) -> AggregateCall:
    """Return the map from each value that is not null to its number of rows."""
    return call.build_aggregate("histogram", [value], MapType(value.data_type, LONG), split=split_histogram)


def replace_null_list(values: Expression) -> Expression:
    """Return an empty array where `values`, a result of `build_list`, is null."""
    return build_call("coalesce", "COALESCE({0}, [])", [values], values.data_type, False)
