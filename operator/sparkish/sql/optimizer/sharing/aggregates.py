"""Merges global aggregations of one input, so that it is read once. Their filters move into their calls."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

from msgspec.structs import replace

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import build_and, split_conjuncts
from sparkish.sql.logical.traversal import (
    collect_attribute_ids,
    is_deterministic,
    substitute_attributes,
    walk_plans,
)
from sparkish.sql.optimizer.failures import can_fail
from sparkish.sql.optimizer.plans import add_filter
from sparkish.sql.optimizer.sharing.comparison import derive_common_filters, group_equal_plans


class Merge(NamedTuple):
    """`plan` outputs the columns of each original plan, at the indexes that `column_indexes` has for it."""

    plan: lp.LogicalPlan
    column_indexes: dict[lp.LogicalPlan, tuple[int, ...]]


class _Member(NamedTuple):
    """An aggregation, with its filters and calls rewritten to read the input of its group."""

    original: lp.Aggregate
    filters: list[ex.Expression]
    calls: list[ex.AggregateCall]


def merge_global_aggregates(nodes: Sequence[lp.LogicalPlan]) -> Iterator[Merge]:
    aggregates_by_input: dict[lp.LogicalPlan, list[lp.Aggregate]] = {}
    for node in nodes:
        if isinstance(node, lp.Aggregate) and not node.keys and node.grouping_sets is None:
            input_ = node.child.child if isinstance(node.child, lp.Filter) else node.child
            aggregates_by_input.setdefault(input_, []).append(node)
    for inputs in group_equal_plans(list(aggregates_by_input)):
        # Filters on different columns would keep each other from skipping any data.
        members_by_columns: dict[frozenset[int], list[_Member]] = {}
        for input_ in inputs:
            renames = {old.id: new for old, new in zip(input_.output, inputs[0].output, strict=True)}
            for aggregate in filter(_can_merge, aggregates_by_input[input_]):
                child = (
                    substitute_attributes(aggregate.child, renames) if aggregate.child is not input_ else None
                )
                filters = split_conjuncts(child.condition) if isinstance(child, lp.Filter) else []
                calls = [substitute_attributes(item.expression, renames) for item in aggregate.aggregates]
                member = _Member(aggregate, filters, cast(list[ex.AggregateCall], calls))
                members_by_columns.setdefault(
                    frozenset(collect_attribute_ids(build_and(*filters))), []
                ).append(member)
        yield from (
            _merge_members(inputs[0], group) for group in members_by_columns.values() if len(group) > 1
        )


def _can_merge(aggregate: lp.Aggregate) -> bool:
    # Filtered distinct calls are slower than separate scans. A call without `split` would send the rows of
    # the other aggregations to one task too.
    calls = (cast(ex.AggregateCall, item.expression) for item in aggregate.aggregates)
    return (
        all(call.split and not call.is_distinct for call in calls)
        and is_deterministic(aggregate)
        and is_deterministic(aggregate.child)
        and not any(map(can_fail, walk_plans(aggregate)))
    )


def _merge_members(input_: lp.LogicalPlan, members: Sequence[_Member]) -> Merge:
    common = [part for part in members[0].filters if all(part in member.filters for member in members)]
    remainders = [[part for part in member.filters if part not in common] for member in members]
    rows = add_filter(input_, [*common, *derive_common_filters(remainders)])
    # DuckDB would evaluate a condition again for each call that has it.
    conditions = dict.fromkeys(build_and(*parts) for parts in remainders if parts)
    flags = {condition: ex.create_alias(condition, "is_included") for condition in conditions}
    items: list[ex.Alias] = []
    column_indexes: dict[lp.LogicalPlan, tuple[int, ...]] = {}
    for member, remainder in zip(members, remainders, strict=True):
        column_indexes[member.original] = tuple(range(len(items), len(items) + len(member.calls)))
        for call in member.calls:
            if remainder:
                flag = flags[build_and(*remainder)].attribute
                call = replace(call, filter=build_and(flag, call.filter) if call.filter else flag)
            items.append(ex.create_alias(call, call.function))
    rows = lp.Project(rows, (*rows.output, *flags.values()))
    return Merge(lp.Aggregate(rows, (), tuple(items)), column_indexes)
