"""Rewrites of an aggregation into steps that tasks can run before an exchange."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from msgspec.structs import replace
from pyspark.sql.types import ArrayType

from sparkish.sql.logical.builders import build_and, build_call, build_comparison, build_in, build_literal
from sparkish.sql.logical.expressions import (
    AggregateCall,
    Alias,
    Attribute,
    Expression,
    create_alias,
    create_attribute,
)
from sparkish.sql.logical.plan import Aggregate, Generate, LogicalPlan, Project
from sparkish.sql.logical.traversal import rewrite_expressions
from sparkish.sql.optimizer.statistics import estimate_plan
from sparkish.sql.types.constants import INT, LONG

# With fewer groups, an exchange of the input rows would load its reducers unevenly.
_MIN_UNSPLIT_GROUP_COUNT = 1000


class SplitAggregate(NamedTuple):
    partial: LogicalPlan
    keys: tuple[Attribute, ...]
    # Returns the original aggregation's output, given the rows of `partial` for whole groups.
    build_final: Callable[[LogicalPlan], LogicalPlan]


def get_calls(aggregate: Aggregate) -> list[AggregateCall]:
    return [cast(AggregateCall, item.expression) for item in aggregate.aggregates]


def is_splittable(aggregate: Aggregate) -> bool:
    sets = aggregate.grouping_sets or ()
    # Equal grouping sets have one id but separate rows.
    return len(set(map(frozenset, sets))) == len(sets) and not any(
        _needs_deduplication(call) or call.split is None for call in get_calls(aggregate)
    )


def is_faster_unsplit(aggregate: Aggregate) -> bool:
    """Return whether a partial step would mostly copy its input, into the lists of many groups."""
    if not any(call.has_unreduced_partials for call in get_calls(aggregate)):
        return False
    columns = estimate_plan(aggregate).columns
    # The count of a key without a `value_range` is a guess, which is often as large as the row count.
    return any(
        column.value_range and (column.distinct_count or 0) >= _MIN_UNSPLIT_GROUP_COUNT
        for column in (columns[key.attribute.id] for key in aggregate.keys)
    )


def split_aggregate(aggregate: Aggregate) -> SplitAggregate | None:
    """Return the partial and final steps of an aggregation, or None unless it `is_splittable`."""
    if not is_splittable(aggregate):
        return None
    partials: dict[Expression, Alias] = {}
    results = [_merge_call(call, partials) for call in get_calls(aggregate)]
    keys = tuple(create_alias(key.expression, key.attribute.name) for key in aggregate.keys)
    sets, grouping_id = aggregate.grouping_sets, aggregate.grouping_id
    if grouping_id is None:
        return SplitAggregate(
            _build_aggregation(aggregate.child, keys, tuple(partials.values())),
            tuple(key.attribute for key in keys),
            lambda child: _build_final(child, aggregate, keys, results),
        )
    # The final step is a plain aggregation, whose last key is the id of the grouping set.
    id_key = create_alias(grouping_id, grouping_id.name)
    plain = Aggregate(
        aggregate.child, (*aggregate.keys, Alias(id_key.attribute, grouping_id)), aggregate.aggregates
    )
    return SplitAggregate(
        _build_aggregation(aggregate.child, keys, tuple(partials.values()), sets, id_key.attribute),
        tuple(key.attribute for key in (*keys, id_key)),
        lambda child: Project(_build_final(child, plain, (*keys, id_key), results), aggregate.output),
    )


def expand_grouping_sets(aggregate: Aggregate) -> LogicalPlan:
    """Return an equivalent plain aggregation, over one copy of each row per grouping set."""
    sets, grouping_id = aggregate.grouping_sets, aggregate.grouping_id
    assert sets is not None and grouping_id is not None
    child, set_index, keys = _expand_rows(aggregate.child, aggregate.keys, sets)
    key_count = len(keys)
    ids = tuple(
        sum(1 << (key_count - 1 - i) for i in range(key_count) if i not in indexes) for indexes in sets
    )
    id_of_set = build_call(
        "grouping_id", "{0}[{1} + 1]", [build_literal(ids, ArrayType(LONG)), set_index], LONG
    )
    # Equal grouping sets have one id but separate rows, so the index is a key too.
    keys += (Alias(id_of_set, grouping_id), create_alias(set_index, "set_index"))
    return Project(Aggregate(child, keys, aggregate.aggregates), aggregate.output)


def rewrite_distinct_calls(aggregate: Aggregate) -> LogicalPlan | None:
    """Return two aggregations without `DISTINCT`, of which the first also groups by the distinct arguments.

    Return None if there is no distinct call, or if another call cannot be split.
    """
    calls = get_calls(aggregate)
    if not any(_needs_deduplication(call) for call in calls) or any(
        call.order or not (_needs_deduplication(call) or call.split) for call in calls
    ):
        return None
    keys = tuple(create_alias(key.expression, key.attribute.name) for key in aggregate.keys)
    operand_lists = list(dict.fromkeys(_list_operands(call) for call in calls if _needs_deduplication(call)))
    operands = {operand: create_alias(operand, "distinct") for group in operand_lists for operand in group}
    child, operand_keys = aggregate.child, tuple(operands.values())
    # With several lists of operands, each has its own copy of the rows, and its calls see only that copy.
    row_filters: list[Expression] = []
    group_filters: list[Expression] = []
    if len(operand_lists) > 1:
        sets = [[list(operands).index(operand) for operand in group] for group in operand_lists]
        child, set_index, operand_keys = _expand_rows(child, operand_keys, sets)
        set_key = create_alias(set_index, "set_index")
        operand_keys += (set_key,)
        row_filters = [build_comparison("=", set_index, build_literal(0, INT))]
        group_filters = [
            build_comparison("=", set_key.attribute, build_literal(i, INT)) for i in range(len(sets))
        ]

    partials: dict[Expression, Alias] = {}
    results = []
    for call in calls:
        if not _needs_deduplication(call):
            results.append(_merge_call(_add_filters(call, row_filters), partials))
            continue
        columns = [operands[operand].attribute for operand in _list_operands(call)]
        arguments = tuple(columns[: len(call.arguments)])
        plain = replace(call, arguments=arguments, is_distinct=False, filter=call.filter and columns[-1])
        index = operand_lists.index(_list_operands(call))
        results.append(_add_filters(plain, group_filters[index : index + 1]))
    return _build_final(
        _build_aggregation(child, keys + operand_keys, tuple(partials.values())), aggregate, keys, results
    )


def _needs_deduplication(call: AggregateCall) -> bool:
    return call.is_distinct and not call.splits_distinct


def _list_operands(call: AggregateCall) -> tuple[Expression, ...]:
    """Return what a distinct call must see each combination of once: its arguments, then its filter."""
    if call.filter is None:
        return call.arguments
    # A null and a false filter must not be separate groups.
    return (*call.arguments, build_call("filter", "{0} IS TRUE", [call.filter], call.filter.data_type, False))


def _add_filters(call: AggregateCall, filters: Sequence[Expression]) -> AggregateCall:
    if not filters:
        return call
    return replace(call, filter=build_and(*filters, *([call.filter] if call.filter else [])))


def _expand_rows(
    child: LogicalPlan, keys: Sequence[Alias], sets: Sequence[Sequence[int]]
) -> tuple[LogicalPlan, Attribute, tuple[Alias, ...]]:
    """Return each row once per set, the set's index, and `keys` changed to be null outside their sets."""
    set_index = create_attribute("set_index", INT, False)
    indexes = build_literal(tuple(range(len(sets))), ArrayType(INT))
    masked_keys = []
    for key_index, key in enumerate(keys):
        members = [build_literal(index, INT) for index, set_ in enumerate(sets) if key_index in set_]
        operands = [build_in(set_index, members or [build_literal(-1, INT)]), key.expression]
        masked = build_call("mask", "CASE WHEN {0} THEN {1} END", operands, key.expression.data_type, True)
        masked_keys.append(Alias(masked, key.attribute))
    return Generate(child, (Alias(indexes, set_index),)), set_index, tuple(masked_keys)


def _intern_call(call: Expression, aliases: dict[Expression, Alias]) -> Attribute:
    if call not in aliases:
        aliases[call] = create_alias(call, call.function if isinstance(call, AggregateCall) else "partial")
    return aliases[call].attribute


def _merge_call(call: AggregateCall, partials: dict[Expression, Alias]) -> Expression:
    """Add the partial aggregates of `call` to `partials`, and return the expression that merges them."""
    assert call.split is not None
    return call.split(call, lambda partial: _intern_call(partial, partials))


def _build_final(
    child: LogicalPlan, original: Aggregate, keys: Sequence[Alias], results: Sequence[Expression]
) -> LogicalPlan:
    """Return the output of `original` from `child`, which has `keys` and the columns that `results` read."""
    final_keys = tuple(
        Alias(new.attribute, old.attribute) for new, old in zip(keys, original.keys, strict=True)
    )
    items = [Alias(result, item.attribute) for result, item in zip(results, original.aggregates, strict=True)]
    return _build_aggregation(child, final_keys, items)


def _build_aggregation(
    child: LogicalPlan,
    keys: tuple[Alias, ...],
    items: Sequence[Alias],
    grouping_sets: tuple[tuple[int, ...], ...] | None = None,
    grouping_id: Attribute | None = None,
) -> LogicalPlan:
    """Return `keys` and `items` for each group of `child`. An item is an expression over aggregate calls."""
    if all(isinstance(item.expression, AggregateCall) for item in items):
        return Aggregate(child, keys, tuple(items), grouping_sets, grouping_id)
    calls: dict[Expression, Alias] = {}

    def extract_call(part: Expression) -> Expression | None:
        return _intern_call(part, calls) if isinstance(part, AggregateCall) else None

    items = [rewrite_expressions(item, extract_call) for item in items]
    aggregate = Aggregate(child, keys, tuple(calls.values()), grouping_sets, grouping_id)
    return Project(aggregate, (*(key.attribute for key in keys), *items, *filter(None, [grouping_id])))
