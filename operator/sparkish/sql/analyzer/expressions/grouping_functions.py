"""`grouping` and `grouping_id`, which tell the keys that a row's grouping set omits."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sparkish.sql.analyzer.expressions.resolved import Resolved
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.call_site import check_argument_count
from sparkish.sql.logical.builders import build_call
from sparkish.sql.logical.expressions import Attribute, Expression
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.types.constants import BYTE

if TYPE_CHECKING:
    from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver


def resolve_grouping(node: sx.FunctionCall, resolver: ExpressionResolver) -> Resolved:
    check_argument_count(node.name, len(node.arguments), 1, 1)
    grouping_id, keys, (argument,) = _resolve_arguments(node, resolver)
    if argument.expression not in keys:
        raise AnalysisError("GROUPING_COLUMN_MISMATCH", f'"{argument.text}" is not a grouping key.')
    shift = len(keys) - 1 - keys.index(argument.expression)
    bit = build_call("grouping", f"({{0}} >> {shift:d}) & 1", [grouping_id], BYTE)
    return Resolved(bit, f"grouping({argument.text})")


def resolve_grouping_id(node: sx.FunctionCall, resolver: ExpressionResolver) -> Resolved:
    grouping_id, keys, arguments = _resolve_arguments(node, resolver)
    text = f"grouping_id({', '.join(argument.text for argument in arguments)})"
    if arguments and [argument.expression for argument in arguments] != keys:
        raise AnalysisError(
            "GROUPING_ID_COLUMN_MISMATCH", f'The arguments of "{text}" must be all grouping keys, in order.'
        )
    return Resolved(grouping_id, text)


def _resolve_arguments(
    node: sx.FunctionCall, resolver: ExpressionResolver
) -> tuple[Attribute, list[Expression], list[Resolved]]:
    """Return the grouping id, the grouping keys, and the arguments over the aggregation's input."""
    grouping = resolver.grouping
    if grouping is None or grouping.grouping_id is None:
        raise AnalysisError(
            "UNSUPPORTED_GROUPING_EXPRESSION", f"`{node.name}` requires GROUPING SETS, CUBE or ROLLUP."
        )
    with resolver.override(prefers_grouping_input=True, preferred_aliases=[]):
        arguments = [resolver.resolve_ungrouped(argument) for argument in node.arguments]
    return grouping.grouping_id, list(grouping.key_attributes), arguments
