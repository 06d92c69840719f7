"""Expands `*`, `t.*`, `struct.*`, `df["*"]` and column regexes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace
from pyspark.sql.types import StructType

from sparkish.sql.analyzer.expressions import references
from sparkish.sql.analyzer.expressions.fields import extract_field, update_field
from sparkish.sql.analyzer.expressions.resolved import Resolved, resolve_column
from sparkish.sql.analyzer.scope import Column, has_qualifier
from sparkish.sql.errors import AnalysisError
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.types.ddl import format_type, quote_name

if TYPE_CHECKING:
    from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver


def expand_star(node: sx.Star | sx.ColumnRegex, resolver: ExpressionResolver) -> list[Resolved]:
    if isinstance(node, sx.ColumnRegex):
        pattern = _compile_pattern(node.pattern, resolver.context.settings.is_case_sensitive)
        return [resolve_column(column) for column in resolver.input.columns if pattern.fullmatch(column.name)]
    if node.qualifier:
        results = _expand_qualified(node, resolver)
    elif node.plan_id is not None:
        results = _expand_data_frame(node.plan_id, resolver)
    else:
        results = [resolve_column(column) for column in resolver.input.columns]
    for reference in node.excluded:
        results = _exclude_column(reference.parts, results, resolver)
    return results


def _compile_pattern(pattern: str, is_case_sensitive: bool) -> re.Pattern[str]:
    # `colRegex` takes a pattern in backticks, and any other text as a name.
    is_quoted = len(pattern) > 1 and pattern[0] == pattern[-1] == "`"
    flags = re.ASCII | (0 if is_case_sensitive else re.IGNORECASE)
    return re.compile(pattern[1:-1] if is_quoted else re.escape(pattern), flags)


def _expand_data_frame(plan_id: int, resolver: ExpressionResolver) -> list[Resolved]:
    results = []
    for column in references.get_data_frame(plan_id, resolver.context).columns:
        match = references.find_by_identity(column, plan_id, resolver)
        results.append(
            resolve_column(match, column.name)
            if match
            else resolver.resolve(sx.ColumnReference((column.name,), plan_id))
        )
    return results


def _expand_qualified(node: sx.Star, resolver: ExpressionResolver) -> list[Resolved]:
    if columns := _find_qualified_columns(node.qualifier, resolver):
        return [resolve_column(column) for column in columns]
    struct = references.find_reference(sx.ColumnReference(node.qualifier, node.plan_id), resolver)
    if struct is None:
        outer = resolver.context.outer
        if outer and (columns := _find_qualified_columns(node.qualifier, outer)):
            return [references.refer_to_outer_column(resolve_column(column), outer) for column in columns]
        raise AnalysisError(
            "CANNOT_RESOLVE_STAR_EXPAND",
            f"No relation or struct column is named {quote_name(node.qualifier)}.",
        )
    data_type = struct.expression.data_type
    if not isinstance(data_type, StructType):
        raise AnalysisError(
            "_LEGACY_ERROR_TEMP_1050",
            f'A star expands only a struct, but "{struct.text}" is {format_type(data_type)}.',
        )
    return [
        replace(extract_field(struct, index, name), text=f"{struct.text}.{name} AS {name}", name=name)
        for index, name in enumerate(data_type.names)
    ]


def _find_qualified_columns(qualifier: Sequence[str], resolver: ExpressionResolver) -> list[Column]:
    is_case_sensitive = resolver.context.settings.is_case_sensitive
    hidden = [c for c in resolver.input.hidden_columns if has_qualifier(c, qualifier, is_case_sensitive)]
    resolver.missing_columns.update((column.attribute.id, column) for column in hidden)
    return hidden + [c for c in resolver.input.columns if has_qualifier(c, qualifier, is_case_sensitive)]


def _exclude_column(
    parts: Sequence[str], results: list[Resolved], resolver: ExpressionResolver
) -> list[Resolved]:
    """Return `results` without the column or the nested field that `parts` names."""
    context = resolver.context
    match = references.find_column(parts, resolver.input, context)
    for index, result in enumerate(results):
        if match and result.column is match[0]:
            path = parts[match[1] :]
        elif result.column is None and context.is_same_name(result.output_name, parts[0]):
            path = parts[1:]
        else:
            continue
        remainder = []
        if path:
            struct = update_field(result, path, None, context)
            remainder.append(replace(result, expression=struct, column=None))
        return results[:index] + remainder + results[index + 1 :]
    references.reject_unresolved_column(parts, resolver.input.columns)
