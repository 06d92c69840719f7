"""Resolves column names.

The precedence is: lambda parameters; the input's visible and then hidden columns; columns that a projection
dropped; the time window; functions without parentheses; aliases; the enclosing query's columns.
"""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from msgspec.structs import replace

from sparkish.sql.analyzer.expressions.fields import extract_path
from sparkish.sql.analyzer.expressions.resolved import Resolved, resolve_column
from sparkish.sql.analyzer.expressions.self_joins import choose_self_join_column
from sparkish.sql.analyzer.scope import AnalyzedRelation, Column
from sparkish.sql.errors import AnalysisError
from sparkish.sql.logical.expressions import Attribute, OuterReference
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.types.ddl import quote_name

if TYPE_CHECKING:
    from sparkish.sql.analyzer.context import Context
    from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver

_FUNCTIONS_WITHOUT_PARENTHESES = {
    "current_date": "current_date",
    "current_timestamp": "current_timestamp",
    "current_time": "current_time",
    "current_user": "current_user",
    "session_user": "current_user",
    "user": "current_user",
    "grouping__id": "grouping_id",
}
_SUGGESTION_COUNT = 5


class _Match(NamedTuple):
    root: Resolved
    # The number of name parts that `root` accounts for. The others are nested fields.
    part_count: int


def resolve_reference(node: sx.ColumnReference, resolver: ExpressionResolver) -> Resolved:
    result = find_reference(node, resolver)
    if result is None:
        if node.plan_id is not None:
            raise AnalysisError(
                "MISSING_ATTRIBUTES.RESOLVED_ATTRIBUTE_APPEAR_IN_OPERATION"
                if resolver.input.find_indexes(node.parts[0], resolver.context.settings.is_case_sensitive)
                else "MISSING_ATTRIBUTES.RESOLVED_ATTRIBUTE_MISSING_FROM_INPUT",
                f"The column {quote_name(node.parts)} belongs to a DataFrame that is not an input of this "
                "operation, or an earlier operation replaced or dropped it.",
            )
        reject_unresolved_column(node.parts, resolver.input.columns)
    return result


def find_reference(node: sx.ColumnReference, resolver: ExpressionResolver) -> Resolved | None:
    """Return the value that `node` names, or None if there is none."""
    if node.plan_id is not None:
        match = _find_data_frame_column(node, resolver) or _find_outer_column(node, resolver)
    else:
        match = (
            _find_lambda_parameter(node, resolver)
            or _find_alias(node, resolver, [] if resolver.is_in_aggregate else resolver.preferred_aliases)
            or _find_input_column(node, resolver)
            or _find_time_window(node, resolver)
            or _find_function(node, resolver)
            or _find_alias(node, resolver, resolver.lateral_aliases)
            or _find_alias_definition(node, resolver)
            or _find_outer_column(node, resolver)
        )
    return match and extract_path(match.root, node.parts[match.part_count :], resolver.context)


def find_column(
    parts: Sequence[str], relation: AnalyzedRelation, context: Context
) -> tuple[Column, int] | None:
    """Return the column of `relation` that a prefix of `parts` names, and the length of that prefix."""
    is_case_sensitive = context.settings.is_case_sensitive
    columns, part_count = relation.find_columns(parts, is_case_sensitive)
    if not columns:
        columns, part_count = relation.find_hidden_columns(parts, is_case_sensitive)
    if len(columns) > 1 and len({(column.identity, column.self_join_sides) for column in columns}) > 1:
        candidates = ", ".join(sorted(quote_name((*column.qualifier, column.name)) for column in columns))
        raise AnalysisError(
            "AMBIGUOUS_REFERENCE", f"The name {quote_name(parts)} matches several columns: [{candidates}]."
        )
    return (columns[0], part_count) if columns else None


def get_data_frame(plan_id: int, context: Context) -> AnalyzedRelation:
    data_frame = context.data_frames.get(plan_id)
    if data_frame is None:
        raise AnalysisError(
            "CANNOT_RESOLVE_DATAFRAME_COLUMN",
            "A column belongs to a DataFrame that is not an input of this operation.",
        )
    return data_frame


def find_by_identity(column: Column, plan_id: int, resolver: ExpressionResolver) -> Column | None:
    """Return the input's column that is `column` of the DataFrame `plan_id`."""
    if resolver.input is resolver.context.data_frames.get(plan_id) and resolver.grouping is None:
        return _record_use(column, resolver.input, resolver)
    for relation in _walk_inputs(resolver):
        for columns in (relation.columns, relation.hidden_columns):
            if candidates := [c for c in columns if c.identity == column.identity]:
                choice = choose_self_join_column(column, candidates, plan_id, resolver.join)
                return _record_use(choice, relation, resolver)
    return None


def reject_unresolved_column(parts: Sequence[str], columns: Sequence[Column]) -> NoReturn:
    message = f"The name {quote_name(parts)} cannot be resolved to a column or a lambda parameter."
    if parts[0].lower() == "_metadata":
        message += " The `_metadata` column of files is not supported: use input_file_name()."
    if not columns:
        raise AnalysisError("UNRESOLVED_COLUMN.WITHOUT_SUGGESTION", message)
    names = {
        column.lowercase_name: quote_name((*column.qualifier, column.name) if parts[1:] else [column.name])
        for column in columns
    }
    closest = difflib.get_close_matches(parts[-1].lower(), names, _SUGGESTION_COUNT, cutoff=0)
    suggestions = ", ".join(names[name] for name in closest)
    raise AnalysisError(
        "UNRESOLVED_COLUMN.WITH_SUGGESTION", f"{message} The closest names are [{suggestions}]."
    )


def _walk_inputs(resolver: ExpressionResolver) -> Iterator[AnalyzedRelation]:
    """Yield the relations whose columns are visible, in order of precedence."""
    grouping = resolver.grouping
    if grouping and (resolver.is_in_aggregate or resolver.prefers_grouping_input):
        yield grouping.input
        if resolver.is_in_aggregate:
            return
    if not resolver.sees_dropped_columns:
        yield resolver.input
        return
    yield from resolver.input.walk_projection_inputs()
    if grouping:
        yield grouping.input


def _record_use(column: Column, relation: AnalyzedRelation, resolver: ExpressionResolver) -> Column:
    """Note that the input's plan must output `column` of `relation`, if it may not already do so."""
    if relation is resolver.input:
        is_missing = any(column is hidden for hidden in relation.hidden_columns)
    else:
        # The caller replaces a column of an aggregation's input with a key or an aggregate.
        is_missing = resolver.grouping is None or relation is not resolver.grouping.input
    if is_missing:
        resolver.missing_columns[column.attribute.id] = column
    return column


def _find_input_column(node: sx.ColumnReference, resolver: ExpressionResolver) -> _Match | None:
    for relation in _walk_inputs(resolver):
        if match := find_column(node.parts, relation, resolver.context):
            column, part_count = match
            _record_use(column, relation, resolver)
            return _Match(resolve_column(column, node.parts[part_count - 1]), part_count)
    return None


def _find_data_frame_column(node: sx.ColumnReference, resolver: ExpressionResolver) -> _Match | None:
    assert node.plan_id is not None
    data_frame = get_data_frame(node.plan_id, resolver.context)
    match = find_column(node.parts, data_frame, resolver.context)
    if match is None:
        reject_unresolved_column(node.parts, data_frame.columns)
    column, part_count = find_by_identity(match[0], node.plan_id, resolver), match[1]
    return _Match(resolve_column(column, node.parts[part_count - 1]), part_count) if column else None


def _find_lambda_parameter(node: sx.ColumnReference, resolver: ExpressionResolver) -> _Match | None:
    for parameters in reversed(resolver.lambda_scopes):
        if variable := parameters.get(resolver.context.normalize_name(node.parts[0])):
            return _Match(Resolved(variable, "namedlambdavariable()", field_name=node.parts[0]), 1)
    return None


def _find_time_window(node: sx.ColumnReference, resolver: ExpressionResolver) -> _Match | None:
    window = resolver.time_window
    if window is None or not resolver.context.is_same_name(window.attribute.name, node.parts[0]):
        return None
    return _Match(resolver.resolve(window.node), 1)


def _find_function(node: sx.ColumnReference, resolver: ExpressionResolver) -> _Match | None:
    name = _FUNCTIONS_WITHOUT_PARENTHESES.get(node.parts[0].lower())
    if name is None or len(node.parts) > 1:
        return None
    result = resolver.resolve(sx.FunctionCall(name, ()))
    return _Match(replace(result, name="grouping__id") if name == "grouping_id" else result, 1)


def _find_alias(
    node: sx.ColumnReference, resolver: ExpressionResolver, aliases: list[Column]
) -> _Match | None:
    name = node.parts[0]
    matches = [alias for alias in aliases if resolver.context.is_same_name(alias.name, name)]
    if not matches:
        return None
    if len(matches) > 1:
        raise AnalysisError(
            "AMBIGUOUS_LATERAL_COLUMN_ALIAS", f"The select list has {len(matches)} aliases named `{name}`."
        )
    if resolver.is_in_aggregate:
        raise AnalysisError(
            "UNSUPPORTED_FEATURE.LATERAL_COLUMN_ALIAS_IN_AGGREGATE_FUNC",
            f"The alias `{name}` cannot be used in an aggregate function of the same select list.",
        )
    resolver.used_alias_ids.add(matches[0].attribute.id)
    return _Match(Resolved(matches[0].attribute, f"lateralAliasReference({name})", name, name), 1)


def _find_alias_definition(node: sx.ColumnReference, resolver: ExpressionResolver) -> _Match | None:
    """Return the expression of a select item, for a name in `GROUP BY`."""
    for index, alias in enumerate(resolver.alias_definitions):
        if resolver.context.is_same_name(alias.names[0], node.parts[0]):
            with resolver.override(alias_definitions=resolver.alias_definitions[:index]):
                return _Match(resolver.resolve(alias.operand), 1)
    return None


def _find_outer_column(node: sx.ColumnReference, resolver: ExpressionResolver) -> _Match | None:
    """Return a column of the directly enclosing query. As in Spark, queries further out are not visible."""
    outer = resolver.context.outer
    if outer is None:
        return None
    match = (_find_input_column if node.plan_id is None else _find_data_frame_column)(node, outer)
    return match and _Match(refer_to_outer_column(match.root, outer), match.part_count)


def refer_to_outer_column(column: Resolved, outer: ExpressionResolver) -> Resolved:
    attribute = column.expression
    assert isinstance(attribute, Attribute)
    outer.outer_reference_names.append(column.text)
    reference = OuterReference(attribute.data_type, attribute.is_nullable, attribute.id, attribute.name)
    return replace(column, expression=reference, text=f"outer({column.text})", column=None)
