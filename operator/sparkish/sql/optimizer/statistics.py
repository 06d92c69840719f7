"""Estimates the size of any plan from the statistics of its sources. Each node is estimated once."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyspark.sql import types

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import split_conjuncts
from sparkish.sql.logical.source import Statistics
from sparkish.sql.logical.traversal import collect_attribute_ids, get_children
from sparkish.sql.optimizer.predicates import get_join_key
from sparkish.sql.optimizer.selectivity import ColumnEstimate, apply_conjuncts, get_column_id

# The key of a node's estimate in its `__dict__`.
_CACHE_KEY = "estimate"
_FIXED_VALUE_BYTES: dict[type, int] = {
    **dict.fromkeys((types.BooleanType, types.ByteType), 1),
    types.ShortType: 2,
    **dict.fromkeys((types.NullType, types.IntegerType, types.FloatType, types.DateType), 4),
    **dict.fromkeys((types.LongType, types.DoubleType, types.TimestampType, types.TimestampNTZType), 8),
    types.DecimalType: 16,
}
_VARIABLE_VALUE_BYTES = 24
_ELEMENTS_PER_ARRAY = 4
# Assumed for a grouping key whose distinct count is unknown.
_ROWS_PER_GROUP = 4
_MIN_ANTI_JOIN_SELECTIVITY = 0.2
# Keeps the product of many cross joins finite.
_MAX_ROW_COUNT = 1e30


class Estimate(NamedTuple):
    row_count: float
    # By the id of each output attribute.
    columns: Mapping[int, ColumnEstimate]

    @property
    def byte_count(self) -> float:
        return self.row_count * sum([column.value_bytes for column in self.columns.values()])


def estimate_statistics(plan: lp.LogicalPlan) -> Statistics:
    if isinstance(plan, lp.Scan):
        return plan.source.estimate_statistics(plan)
    estimate = estimate_plan(plan)
    columns = estimate.columns.items()
    return Statistics(
        estimate.row_count,
        estimate.byte_count,
        {
            id_: min(column.distinct_count, estimate.row_count)
            for id_, column in columns
            if column.distinct_count
        },
        {id_: column.value_range for id_, column in columns if column.value_range},
    )


def estimate_plan(plan: lp.LogicalPlan) -> Estimate:
    pending = [plan]
    while _CACHE_KEY not in plan.__dict__:
        node = pending[-1]
        if children := [child for child in get_children(node) if _CACHE_KEY not in child.__dict__]:
            pending += children
        elif _CACHE_KEY not in pending.pop().__dict__:
            node.__dict__[_CACHE_KEY] = _estimate_node(node)
    estimate: Estimate = plan.__dict__[_CACHE_KEY]
    return estimate


def _estimate_node(plan: lp.LogicalPlan) -> Estimate:
    match plan:
        case lp.Scan():
            return _estimate_scan(plan)
        case lp.Join():
            return _estimate_join(plan)
        case lp.Union():
            return _estimate_union(plan)
        case lp.UnaryPlan():
            return _estimate_unary(plan, estimate_plan(plan.child))
    return Estimate(1, {})


def _estimate_unary(plan: lp.UnaryPlan, child: Estimate) -> Estimate:
    row_count, columns = child.row_count, dict(child.columns)
    match plan:
        case lp.Filter():
            selectivity = apply_conjuncts(split_conjuncts(plan.condition), columns)
            row_count = max(row_count * selectivity, min(row_count, 1))
            return Estimate(row_count, _limit_distinct_counts(columns, row_count))
        case lp.Limit():
            row_count = min(max(0, row_count - plan.offset), math.inf if plan.count is None else plan.count)
            return Estimate(row_count, _limit_distinct_counts(columns, row_count))
        case lp.Project():
            columns |= _estimate_aliases([item for item in plan.items if isinstance(item, ex.Alias)], child)
        case lp.Aggregate():
            columns = _estimate_aliases(plan.keys, child)
            key_columns = [columns[key.attribute.id] for key in plan.keys]
            sets = plan.grouping_sets or [range(len(key_columns))]
            row_count = sum(_count_groups([key_columns[i] for i in indexes], row_count) for indexes in sets)
            columns = _limit_distinct_counts(columns, row_count)
        case lp.Deduplicate():
            row_count = _count_groups([columns[key.id] for key in plan.keys], row_count)
        case lp.Generate():
            row_count *= _ELEMENTS_PER_ARRAY
    return _select_output(plan, row_count, columns)


def _select_output(plan: lp.LogicalPlan, row_count: float, columns: Mapping[int, ColumnEstimate]) -> Estimate:
    return Estimate(
        row_count,
        {
            attribute.id: columns.get(attribute.id) or ColumnEstimate(_get_value_bytes(attribute), row_count)
            for attribute in plan.output
        },
    )


def _get_value_bytes(expression: ex.Expression) -> float:
    return _FIXED_VALUE_BYTES.get(type(expression.data_type), _VARIABLE_VALUE_BYTES)


def _estimate_scan(scan: lp.Scan) -> Estimate:
    statistics = scan.source.estimate_statistics(scan)
    # The columns of variable size share the bytes that the others do not account for.
    sizes = [_FIXED_VALUE_BYTES.get(type(attribute.data_type), 0) for attribute in scan.attributes]
    row_bytes = statistics.byte_count / max(1, statistics.row_count)
    variable_bytes = max(4, (row_bytes - sum(sizes)) / max(1, sizes.count(0)))
    columns = {
        attribute.id: ColumnEstimate(
            size or variable_bytes,
            statistics.row_count,
            statistics.distinct_counts.get(attribute.id),
            statistics.value_ranges.get(attribute.id),
            statistics.distinct_counts.get(attribute.id, 0),
        )
        for attribute, size in zip(scan.attributes, sizes, strict=True)
    }
    return Estimate(statistics.row_count, columns)


def _estimate_aliases(items: Sequence[ex.Alias], child: Estimate) -> dict[int, ColumnEstimate]:
    return {item.attribute.id: _estimate_expression(item.expression, child) for item in items}


def _estimate_expression(expression: ex.Expression, child: Estimate) -> ColumnEstimate:
    if (id_ := get_column_id(expression)) is not None:
        return child.columns[id_]
    inputs = [child.columns[id_] for id_ in collect_attribute_ids(expression)]
    counts = [column.distinct_count or 0 for column in inputs]
    value_bytes = _FIXED_VALUE_BYTES.get(type(expression.data_type)) or max(
        [_VARIABLE_VALUE_BYTES, *(column.value_bytes for column in inputs)]
    )
    distinct_count = (
        min(math.prod(counts), child.row_count) if inputs or isinstance(expression, ex.Literal) else 0
    )
    table_row_count = max((column.table_row_count for column in inputs), default=child.row_count)
    return ColumnEstimate(value_bytes, table_row_count, distinct_count or None)


def _limit_distinct_counts(columns: dict[int, ColumnEstimate], row_count: float) -> dict[int, ColumnEstimate]:
    return {
        id_: column._replace(distinct_count=row_count) if (column.distinct_count or 0) > row_count else column
        for id_, column in columns.items()
    }


def _count_groups(keys: Sequence[ColumnEstimate], row_count: float) -> float:
    counts = (key.distinct_count or max(1, key.table_row_count / _ROWS_PER_GROUP) for key in keys)
    return min(row_count, math.prod(counts)) if keys else 1


def _estimate_union(union: lp.Union) -> Estimate:
    children = {child: estimate_plan(child) for child in union.children}
    row_count = sum(children[child].row_count for child in union.children)
    columns = {}
    for index, attribute in enumerate(union.attributes):
        parts = [estimate.columns[child.output[index].id] for child, estimate in children.items()]
        counts = [part.distinct_count or 0 for part in parts]
        columns[attribute.id] = ColumnEstimate(
            max(part.value_bytes for part in parts),
            max(row_count, *(part.table_row_count for part in parts)),
            max(counts) if all(counts) else None,
        )
    return Estimate(row_count, columns)


def _estimate_join(join: lp.Join) -> Estimate:
    left, right = estimate_plan(join.left), estimate_plan(join.right)
    columns = {**left.columns, **right.columns}
    keys, residuals = [], []
    for conjunct in split_conjuncts(join.condition):
        if operands := get_join_key(conjunct, left.columns.keys(), right.columns.keys()):
            keys.append((_estimate_expression(operands[0], left), _estimate_expression(operands[1], right)))
            if join.kind == "inner":
                _merge_key_columns(operands, columns)
        else:
            residuals.append(conjunct)
    key_value_count = _count_key_values(keys)
    selectivity = apply_conjuncts(residuals, dict(columns))
    match_count = min(_MAX_ROW_COUNT, left.row_count * right.row_count * selectivity / key_value_count)
    right_key_count = min(right.row_count, math.prod(key.distinct_count or math.inf for _, key in keys))
    matched_fraction = min(1, right_key_count / key_value_count, match_count / max(1, left.row_count))
    row_count = {
        "inner": match_count,
        "left": max(match_count, left.row_count),
        "right": max(match_count, right.row_count),
        "full": max(match_count, left.row_count, right.row_count),
        "semi": left.row_count * matched_fraction,
        "anti": left.row_count * max(_MIN_ANTI_JOIN_SELECTIVITY, 1 - matched_fraction),
        "mark": left.row_count,
    }[join.kind]
    if join.kind in ("semi", "anti", "mark"):
        return _select_output(join, max(1, row_count), columns)
    return Estimate(max(1, row_count), columns)


def _merge_key_columns(operands: Sequence[ex.Expression], columns: dict[int, ColumnEstimate]) -> None:
    """Record that after an inner join, two equal columns have only the values that both had."""
    ids = [id_ for id_ in map(get_column_id, operands) if id_ is not None]
    counts = [columns[id_].distinct_count or 0 for id_ in ids]
    if len(ids) == 2 and all(counts):
        for id_ in ids:
            columns[id_] = columns[id_]._replace(distinct_count=min(counts))


def _count_key_values(keys: Sequence[tuple[ColumnEstimate, ColumnEstimate]]) -> float:
    """Return the number of distinct join keys in the side that has more of them."""
    if not keys:
        return 1
    counts = [_count_column_values(*pair) for pair in keys]
    # The columns of a composite key are not independent: they usually identify a row of the smaller table.
    table_row_count = min(max(column.table_row_count for column in side) for side in zip(*keys, strict=True))
    return max(1, *counts, min(math.prod(counts), table_row_count))


def _count_column_values(*pair: ColumnEstimate) -> float:
    small, large = sorted(pair, key=lambda column: column.table_row_count)
    # Without other evidence, the larger table's column is a foreign key of the smaller table.
    counts = [small.distinct_count or 1, large.distinct_count or small.table_row_count]
    if small.value_range and large.value_range:
        # A filtered side is assumed to keep its rows in the range that both sides cover.
        (small_low, small_high), (large_low, large_high) = small.value_range, large.value_range
        overlap = min(small_high, large_high) - max(small_low, large_low)
        for column, width in ((small, small_high - small_low), (large, large_high - large_low)):
            counts.append(column.domain_count * overlap / width if width > 0 else 1)
    else:
        counts += [small.domain_count, large.domain_count]
    return max(counts)
