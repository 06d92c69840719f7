"""Estimates the fraction of rows that a predicate keeps, assuming uniform and independent columns."""

import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import NamedTuple

from sparkish.sql.logical import builders
from sparkish.sql.logical import expressions as ex

_EQUALITY_SELECTIVITY = 0.1
_NULL_SELECTIVITY = 0.1
_DEFAULT_SELECTIVITY = 0.3
_MIRRORED_OPERATORS = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


class ColumnEstimate(NamedTuple):
    value_bytes: float
    # The number of rows of the table that the column comes from, before any filter.
    table_row_count: float
    distinct_count: float | None = None
    value_range: tuple[float, float] | None = None
    # The distinct count before the filters on other columns: the values that those filters choose from.
    domain_count: float = 0


def apply_conjuncts(conjuncts: Iterable[ex.Expression], columns: dict[int, ColumnEstimate]) -> float:
    """Return the selectivity of `conjuncts`, and narrow the estimates in `columns` to the rows they keep."""
    selectivity = 1.0
    for conjunct in conjuncts:
        selectivity *= _apply_predicate(conjunct, columns)
    return selectivity


def get_column_id(expression: ex.Expression) -> int | None:
    """Return the id of an attribute, or of one that is cast without loss."""
    while isinstance(expression, ex.Call) and expression.template == builders.CAST_TEMPLATE:
        expression = expression.arguments[0]
    return expression.id if isinstance(expression, ex.Attribute) else None


def _estimate_selectivity(predicate: ex.Expression, columns: Mapping[int, ColumnEstimate]) -> float:
    return apply_conjuncts(builders.split_conjuncts(predicate), dict(columns))


def _apply_predicate(predicate: ex.Expression, columns: dict[int, ColumnEstimate]) -> float:
    if isinstance(predicate, ex.Literal):
        return 1.0 if predicate.value else 0.0
    if not isinstance(predicate, ex.Call):
        return _DEFAULT_SELECTIVITY
    match predicate.template:
        case builders.OR_TEMPLATE:
            disjuncts = builders.split_disjuncts(predicate)
            return 1 - math.prod(1 - _estimate_selectivity(disjunct, columns) for disjunct in disjuncts)
        case builders.NOT_TEMPLATE:
            return max(_NULL_SELECTIVITY, 1 - _estimate_selectivity(predicate.arguments[0], columns))
        case builders.IS_NULL_TEMPLATE:
            return _NULL_SELECTIVITY
        case builders.IS_NOT_NULL_TEMPLATE:
            return 1 - _NULL_SELECTIVITY
        case template if template.startswith(builders.IN_TEMPLATE_PREFIX):
            return _apply_membership(
                get_column_id(predicate.arguments[0]), len(predicate.arguments) - 1, columns
            )
    operator = builders.get_comparison_operator(predicate)
    if operator is None:
        return _DEFAULT_SELECTIVITY
    operand, bound = predicate.arguments
    if isinstance(operand, ex.Literal):
        operand, bound, operator = bound, operand, _MIRRORED_OPERATORS.get(operator, operator)
    if operator not in _MIRRORED_OPERATORS:
        return _apply_membership(
            get_column_id(operand), 1, columns if isinstance(bound, ex.Literal) else dict(columns)
        )
    if isinstance(bound, ex.Literal) and isinstance(bound.value, int | float | Decimal):
        return _apply_bound(get_column_id(operand), operator, bound.value, columns)
    return _DEFAULT_SELECTIVITY


def _apply_membership(id_: int | None, value_count: int, columns: dict[int, ColumnEstimate]) -> float:
    if id_ is None or id_ not in columns:
        return 1 - (1 - _EQUALITY_SELECTIVITY) ** value_count
    distinct_count = columns[id_].distinct_count
    kept_count = min(value_count, distinct_count or value_count)
    columns[id_] = columns[id_]._replace(distinct_count=kept_count, domain_count=kept_count)
    return (
        min(1, value_count / distinct_count)
        if distinct_count
        else _apply_membership(None, value_count, columns)
    )


def _apply_bound(
    id_: int | None, operator: str, bound: int | float | Decimal, columns: dict[int, ColumnEstimate]
) -> float:
    column = None if id_ is None else columns.get(id_)
    if id_ is None or column is None or column.value_range is None or not math.isfinite(bound):
        return _DEFAULT_SELECTIVITY
    low, high = column.value_range
    # An integer occupies a unit interval, so that a range of one value is not empty.
    step = 1 if isinstance(bound, int) else 0
    margin = 0 if "=" in operator else step
    if operator[0] == "<":
        new_range = low, min(high, float(bound) - margin)
    else:
        new_range = max(low, float(bound) + margin), high
    width, new_width = high - low + step, new_range[1] - new_range[0] + step
    fraction = min(1, max(0, new_width / width)) if width > 0 else 1
    distinct_count = column.distinct_count and max(1, column.distinct_count * fraction)
    columns[id_] = column._replace(
        distinct_count=distinct_count, value_range=new_range, domain_count=column.domain_count * fraction
    )
    return fraction
