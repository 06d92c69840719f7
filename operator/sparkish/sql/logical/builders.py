"""Constructors of literals and of the operators that the optimizer, the planner and data sources recognize.

The operands of a comparison have the same type, and DuckDB's operator has Spark's meaning for them.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from pyspark.sql.types import DataType

from sparkish.sql.logical.expressions import Call, Expression, Literal
from sparkish.sql.types.constants import BOOLEAN
from sparkish.sql.types.numbers import is_floating

_COMPARISON_TEMPLATES = {
    "=": "{0} = {1}",
    "<": "{0} < {1}",
    "<=": "{0} <= {1}",
    ">": "{0} > {1}",
    ">=": "{0} >= {1}",
    "<=>": "{0} IS NOT DISTINCT FROM {1}",
}
_COMPARISON_OPERATORS = {template: operator for operator, template in _COMPARISON_TEMPLATES.items()}
AND_TEMPLATE = "{0} AND {1}"
OR_TEMPLATE = "{0} OR {1}"
NOT_TEMPLATE = "NOT {0}"
IS_NULL_TEMPLATE = "{0} IS NULL"
IS_NOT_NULL_TEMPLATE = "{0} IS NOT NULL"
IN_TEMPLATE_PREFIX = "{0} IN ("
# Code generation adds the cast.
CAST_TEMPLATE = "{0}"


def build_literal(value: Any, data_type: DataType) -> Literal:
    return Literal(data_type, value is None, value)


TRUE = build_literal(True, BOOLEAN)
FALSE = build_literal(False, BOOLEAN)


def build_call(
    name: str,
    template: str,
    arguments: Iterable[Expression],
    data_type: DataType,
    is_nullable: bool | None = None,
) -> Call:
    """Return a `Call`. By default it is nullable if any argument is."""
    arguments = tuple(arguments)
    if is_nullable is None:
        is_nullable = any(argument.is_nullable for argument in arguments)
    return Call(data_type, is_nullable, name, template, arguments)


def list_placeholders(count: int, start: int = 0) -> list[str]:
    """Return `count` template placeholders, numbered from `start`."""
    return [f"{{{index}}}" for index in range(start, start + count)]


def format_placeholders(count: int, start: int = 0) -> str:
    """Return `count` comma-separated template placeholders, numbered from `start`."""
    return ", ".join(list_placeholders(count, start))


def build_engine_cast(operand: Expression, data_type: DataType) -> Expression:
    """Return DuckDB's own cast, for a conversion that is lossless or that keeps the engine representation."""
    if operand.data_type == data_type:
        return operand
    return build_call("cast", CAST_TEMPLATE, [operand], data_type)


def normalize_zero(key: Expression) -> Expression:
    """Return `key` with -0.0 replaced by 0.0, which is the value that Spark shows for their group."""
    if is_floating(key.data_type):
        return build_call("normalize", "{0} + 0.0", [key], key.data_type)
    return key


def build_comparison(operator: str, left: Expression, right: Expression) -> Call:
    """Return `left operator right`, where `operator` is one of `=`, `<`, `<=`, `>`, `>=` and `<=>`."""
    template = _COMPARISON_TEMPLATES[operator]
    return build_call(operator, template, [left, right], BOOLEAN, False if operator == "<=>" else None)


def get_comparison_operator(expression: Expression) -> str | None:
    """Return the operator that `build_comparison` built `expression` with, or None."""
    return _COMPARISON_OPERATORS.get(expression.template) if isinstance(expression, Call) else None


def build_not(operand: Expression) -> Call:
    return build_call("not", NOT_TEMPLATE, [operand], BOOLEAN)


def build_is_null(operand: Expression) -> Call:
    return build_call("isnull", IS_NULL_TEMPLATE, [operand], BOOLEAN, False)


def build_is_not_null(operand: Expression) -> Call:
    return build_call("isnotnull", IS_NOT_NULL_TEMPLATE, [operand], BOOLEAN, False)


def build_in(operand: Expression, candidates: Sequence[Expression]) -> Call:
    template = f"{IN_TEMPLATE_PREFIX}{format_placeholders(len(candidates), 1)})"
    return build_call("in", template, [operand, *candidates], BOOLEAN)


def build_and(*operands: Expression) -> Expression:
    return _build_balanced_tree("and", AND_TEMPLATE, operands) if operands else TRUE


def build_or(*operands: Expression) -> Expression:
    return _build_balanced_tree("or", OR_TEMPLATE, operands) if operands else FALSE


def split_conjuncts(predicate: Expression) -> list[Expression]:
    return [operand for operand in _flatten_operands(predicate, AND_TEMPLATE) if operand != TRUE]


def split_disjuncts(predicate: Expression) -> list[Expression]:
    return _flatten_operands(predicate, OR_TEMPLATE)


def _build_balanced_tree(name: str, template: str, operands: Sequence[Expression]) -> Expression:
    if len(operands) == 1:
        return operands[0]
    middle = len(operands) // 2
    halves = [_build_balanced_tree(name, template, half) for half in (operands[:middle], operands[middle:])]
    return build_call(name, template, halves, BOOLEAN)


def _flatten_operands(expression: Expression, template: str) -> list[Expression]:
    operands, pending = [], [expression]
    while pending:
        operand = pending.pop()
        if isinstance(operand, Call) and operand.template == template:
            pending += reversed(operand.arguments)
        else:
            operands.append(operand)
    return operands
