"""Decides whether an expression may be evaluated for rows that the query as written removes first.

DuckDB raises errors that no template shows, so only operations that are known not to fail are accepted.
"""

import re

from pyspark.sql.types import DecimalType, FractionalType, NumericType

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import CAST_TEMPLATE
from sparkish.sql.logical.traversal import can_overflow, can_raise, walk_expressions
from sparkish.sql.types.numbers import MAX_PRECISION

# Comparisons, boolean operators, conditionals and substrings.
_SAFE_TEMPLATE_PATTERN = re.compile(
    r"(\{\d+\}|[ (),<=>]|AND|OR|NOT|IS|IN|DISTINCT|FROM|CASE|WHEN|THEN|ELSE|END|COALESCE|NULLIF|NULL|false"
    r"|substring)+"
)
_ARITHMETIC_OPERATORS = frozenset("+-*/")
# The sum of wider decimals can overflow.
_MAX_TERM_PRECISION = MAX_PRECISION - 10


def can_fail(node: ex.Expression | lp.LogicalPlan) -> bool:
    """Return whether an expression in `node` may raise an error for some rows."""
    return not all(map(_is_safe_operation, walk_expressions(node)))


def _is_safe_operation(part: ex.Expression) -> bool:
    match part:
        case ex.AggregateCall(function="sum", arguments=(ex.Expression(DecimalType() as term_type),)):
            return term_type.precision <= _MAX_TERM_PRECISION
        case ex.Call() if part.template == CAST_TEMPLATE:
            return all(isinstance(value.data_type, NumericType) for value in (part, *part.arguments))
        case ex.Call() if part.name in _ARITHMETIC_OPERATORS:
            return isinstance(part.data_type, FractionalType) and not (can_raise(part) or can_overflow(part))
        case ex.Call():
            return bool(_SAFE_TEMPLATE_PATTERN.fullmatch(part.template))
    return not isinstance(part, ex.FallbackCall | ex.PythonCall)
