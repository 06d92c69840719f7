"""Aggregates one side of a join by its join keys first, if that leaves far fewer rows to join and to group.

A partial result that matches several rows is merged once for each, as its own rows would have been.
"""

from typing import cast

from msgspec.structs import replace
from pyspark.sql import types

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.splits import split_by_repeating
from sparkish.sql.logical.traversal import (
    collect_attribute_ids,
    get_operands,
    is_deterministic,
    rewrite_expressions,
    rewrite_plans,
    substitute_attributes,
    walk_plans,
)
from sparkish.sql.optimizer.failures import can_fail
from sparkish.sql.optimizer.plans import get_definitions, get_output_ids
from sparkish.sql.optimizer.projections.collapse import can_inline
from sparkish.sql.optimizer.statistics import estimate_plan

_FUNCTIONS = frozenset(["count", "sum", "min", "max"])
# Equal values of these types are identical, unlike -0.0 and 0.0.
_KEY_CLASSES = (types.IntegralType, types.DecimalType, types.DateType, types.StringType, types.BooleanType)
_MIN_ROW_COUNT = 100_000
_MIN_ROWS_PER_GROUP = 5
# A more selective join removes rows faster than an aggregation does.
_MIN_JOIN_SELECTIVITY = 0.5


def push_aggregates(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    return rewrite_plans(plan, _push_aggregate)


def _push_aggregate(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    if not isinstance(plan, lp.Aggregate):
        return plan
    operators: list[lp.LogicalPlan] = [plan]
    join = plan.child
    if isinstance(join, lp.Project):
        operators.append(join)
        join = join.child
    if not (isinstance(join, lp.Join) and join.kind in ("inner", "left", "right")):
        return plan
    if not all(map(is_deterministic, [*operators, join])):
        return plan
    definitions = get_definitions(plan.child.items) if isinstance(plan.child, lp.Project) else {}
    if not can_inline(definitions, get_operands(plan)):
        return plan
    aggregate = substitute_attributes(replace(plan, child=join), definitions)
    return _push_into_side(aggregate, join, "left") or _push_into_side(aggregate, join, "right") or plan


def _push_into_side(aggregate: lp.Aggregate, join: lp.Join, side_name: str) -> lp.LogicalPlan | None:
    """Return `aggregate` of `join` with a partial aggregation of one side, if that is valid and cheaper."""
    side: lp.LogicalPlan = getattr(join, side_name)
    calls = [cast(ex.AggregateCall, item.expression) for item in aggregate.aggregates]
    has_null_rows = join.kind not in ("inner", side_name)
    if not all(_can_push_call(call, side, has_null_rows) for call in calls):
        return None
    key_ids = collect_attribute_ids(join).union(*map(collect_attribute_ids, aggregate.keys))
    columns = [column for column in dict.fromkeys(side.output) if column.id in key_ids]
    if not columns or not all(isinstance(column.data_type, _KEY_CLASSES) for column in columns):
        return None
    keys = tuple(ex.create_alias(column, column.name) for column in columns)
    if not _is_worthwhile(lp.Aggregate(side, keys, ()), join):
        return None

    partials: list[ex.Alias] = []
    merges: list[ex.Alias] = []

    def add_partial(call: ex.Expression) -> ex.Attribute:
        partials.append(ex.create_alias(call, "partial"))
        return replace(partials[-1].attribute, is_nullable=True)

    def extract_merge(part: ex.Expression) -> ex.Expression | None:
        if not isinstance(part, ex.AggregateCall):
            return None
        merges.append(ex.create_alias(replace(part, split=split_by_repeating), part.function))
        return merges[-1].attribute

    results = {
        item.attribute: rewrite_expressions(call.split(call, add_partial), extract_merge)
        for item, call in zip(aggregate.aggregates, calls, strict=True)
        if call.split
    }
    renames = {column.id: key.attribute for column, key in zip(columns, keys, strict=True)}
    partial = _push_aggregate(lp.Aggregate(side, keys, tuple(partials)))
    join = substitute_attributes(replace(join, **{side_name: partial}), renames)
    final = substitute_attributes(replace(aggregate, child=join, aggregates=tuple(merges)), renames)
    items = (
        ex.Alias(results[column], column) if column in results else column for column in aggregate.output
    )
    return lp.Project(final, tuple(items))


def _can_push_call(call: ex.AggregateCall, side: lp.LogicalPlan, has_null_rows: bool) -> bool:
    if call.function not in _FUNCTIONS or call.is_distinct or call.order or not call.split:
        return False
    # The call must ignore the rows of nulls that an outer join adds, which no partial result includes.
    if has_null_rows and not (call.arguments and isinstance(call.arguments[0], ex.Attribute)):
        return False
    return collect_attribute_ids(call) <= get_output_ids(side) and not can_fail(call)


def _is_worthwhile(partial: lp.Aggregate, join: lp.Join) -> bool:
    row_count = estimate_plan(partial.child).row_count
    return (
        row_count >= max(_MIN_ROW_COUNT, _MIN_ROWS_PER_GROUP * estimate_plan(partial).row_count)
        and estimate_plan(join).row_count >= _MIN_JOIN_SELECTIVITY * row_count
        and not any(isinstance(node, lp.BroadcastHint) for node in walk_plans(partial.child))
    )
