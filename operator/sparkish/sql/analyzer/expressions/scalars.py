"""Resolves literals, parameter markers, casts and aliases."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import replace

from sparkish.sql.analyzer.expressions.literal_names import format_literal_name
from sparkish.sql.analyzer.expressions.resolved import Resolved
from sparkish.sql.codegen.evaluation import evaluate_constant
from sparkish.sql.errors import AnalysisError, ParseError
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.types.constants import STRING
from sparkish.sql.types.ddl import format_type
from sparkish.sql.types.nested import is_nested

if TYPE_CHECKING:
    from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver


def resolve_literal(node: sx.Literal, resolver: ExpressionResolver) -> Resolved:
    literal = build_literal(node.value, node.data_type)
    return Resolved(literal, format_literal_name(literal, resolver.context.settings))


def resolve_datetime_literal(node: sx.DatetimeLiteral, resolver: ExpressionResolver) -> Resolved:
    text = build_literal(node.text, STRING)
    value = evaluate_constant(build_cast(text, node.data_type, resolver.context.settings, "try"))
    if value is None:
        raise ParseError(
            "INVALID_TYPED_LITERAL", f"{node.text!r} is not a valid {format_type(node.data_type)}."
        )
    return resolve_literal(sx.Literal(value, node.data_type), resolver)


def resolve_parameter(node: sx.Parameter, resolver: ExpressionResolver) -> Resolved:
    value = resolver.context.parameters.get(node.key)
    if value is None:
        raise AnalysisError("UNBOUND_SQL_PARAMETER", f"`args` has no value for the parameter {node.key!r}.")
    return resolver.resolve(value)


def resolve_cast(node: sx.Cast, resolver: ExpressionResolver) -> Resolved:
    context = resolver.context
    operand = resolver.resolve(node.operand)
    result = build_cast(operand.expression, node.data_type, context.settings, node.mode)
    text = f"{'TRY_' * (node.mode == 'try')}CAST({operand.text} AS {format_type(node.data_type)})"
    if is_nested(node.data_type):
        text = operand.text
    # A cast keeps the name of a column or an alias. In the DataFrame API, so does a cast of such a cast.
    keeps_name = (
        not context.is_sql_text
        if isinstance(node.operand, sx.Cast)
        else isinstance(node.operand, sx.Alias) or operand.name == operand.text
    )
    return Resolved(result, text, operand.name if keeps_name else None)


def resolve_alias(node: sx.Alias, resolver: ExpressionResolver) -> Resolved:
    return apply_alias(resolver.resolve(node.operand), node)


def apply_alias(operand: Resolved, node: sx.Alias) -> Resolved:
    if len(node.names) != 1:
        raise AnalysisError(
            "MULTI_ALIAS_WITHOUT_GENERATOR",
            f"Only a generator can have the several names {list(node.names)}.",
        )
    name = node.names[0]
    metadata = operand.metadata if node.metadata is None else node.metadata
    text = f"{operand.text} AS {name if name.isidentifier() else f'`{name}`'}"
    return replace(operand, text=text, name=name, field_name=name, column=None, metadata=metadata)
