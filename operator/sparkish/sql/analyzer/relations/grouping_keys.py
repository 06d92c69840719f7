"""Resolves the keys of `GROUP BY`: expressions, aliases, positions and `ALL`."""

from collections.abc import Sequence

from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.expressions.resolved import Resolved
from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver
from sparkish.sql.errors import AnalysisError
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.syntax import relations as sr
from sparkish.sql.types.constants import INT


def resolve_keys(node: sr.Aggregate, resolver: ExpressionResolver) -> list[tuple[sx.Expression, Resolved]]:
    """Return each key, with the syntax by which a select item can repeat it."""
    aliases = [item for item in node.items if isinstance(item, sx.Alias)]
    keys = []
    with resolver.override(alias_definitions=aliases):
        for key in _infer_keys(node.items, resolver) if node.keys is None else node.keys:
            key_node = _find_select_item(key, node.items, resolver)
            keys += [(key_node, result) for result in resolver.resolve_all([key_node])]
            if resolver.has_aggregate and isinstance(key, sx.ColumnOrdinal):
                raise AnalysisError(
                    "GROUP_BY_POS_AGGREGATE", f"GROUP BY {key.position} refers to an aggregate function."
                )
    resolver.reject_aggregates_and_windows("GROUP BY", "GROUP_BY_AGGREGATE")
    return keys


def convert_to_ordinal(node: sx.Expression, context: Context) -> sx.Expression:
    """Return a key of `groupBy` or `orderBy`, in which an integer literal is a position as it is in SQL."""
    if (
        isinstance(node, sx.Literal)
        and node.data_type == INT
        and node.value is not None
        and not context.is_sql_text
    ):
        return sx.ColumnOrdinal(node.value)
    return node


def _find_select_item(
    key: sx.Expression, items: Sequence[sx.Expression], resolver: ExpressionResolver
) -> sx.Expression:
    """Return the expression that `key` stands for, without an alias."""
    context = resolver.context
    match convert_to_ordinal(key, context):
        case sx.ColumnOrdinal(position):
            if any(isinstance(item, sx.Star) for item in items):
                raise AnalysisError(
                    "STAR_GROUP_BY_POS", "GROUP BY cannot have a position if a select item is a star."
                )
            if not 1 <= position <= len(items):
                raise AnalysisError(
                    "GROUP_BY_POS_OUT_OF_RANGE", f"GROUP BY {position} is not in the range 1 to {len(items)}."
                )
            key = items[position - 1]
        case sx.ColumnReference((name,), None) if not resolver.input.find_indexes(
            name, context.settings.is_case_sensitive
        ):
            key = next((a for a in resolver.alias_definitions if context.is_same_name(a.names[0], name)), key)
    while isinstance(key, sx.Alias):
        key = key.operand
    return key


def _infer_keys(items: Sequence[sx.Expression], resolver: ExpressionResolver) -> list[sx.Expression]:
    """Return the keys of `GROUP BY ALL`: the select items that have no aggregate."""
    if resolver.input.find_indexes("all", resolver.context.settings.is_case_sensitive):
        return [sx.ColumnReference(("all",))]
    keys = []
    for item in items:
        with resolver.override(has_aggregate=False, has_window=False):
            resolver.resolve_all([item])
            if not resolver.has_aggregate and not resolver.has_window:
                keys.append(item)
    return keys
