"""Converts the message of `DataFrame.mergeInto` to a `Merge` command."""

from collections.abc import Iterable
from typing import Any

from pyspark.sql.connect import proto

from sparkish.sql.connect.expressions import ExpressionConverter
from sparkish.sql.errors import AnalysisError
from sparkish.sql.parser.entry_points import parse_multipart_name
from sparkish.sql.syntax.expressions import ColumnReference
from sparkish.sql.syntax.relations import Relation
from sparkish.sql.syntax.row_commands import Assignment, Merge, MergeAction, MergeClause, Target

# The action of each type, and whether it assigns all columns.
_ACTIONS: dict[int, tuple[MergeAction, bool]] = {
    proto.MergeAction.ACTION_TYPE_DELETE: ("delete", False),
    proto.MergeAction.ACTION_TYPE_INSERT: ("insert", False),
    proto.MergeAction.ACTION_TYPE_INSERT_STAR: ("insert", True),
    proto.MergeAction.ACTION_TYPE_UPDATE: ("update", False),
    proto.MergeAction.ACTION_TYPE_UPDATE_STAR: ("update", True),
}


def convert_merge(message: proto.MergeIntoTableCommand, source: Relation) -> Merge:
    converter = ExpressionConverter({})
    return Merge(
        Target(parse_multipart_name(message.target_table_name)),
        converter.convert(message.merge_condition),
        source=source,
        matched=_convert_clauses(message.match_actions, converter),
        not_matched=_convert_clauses(message.not_matched_actions, converter),
        not_matched_by_source=_convert_clauses(message.not_matched_by_source_actions, converter),
        evolves_schema=message.with_schema_evolution,
    )


def _convert_clauses(
    messages: Iterable[proto.Expression], converter: ExpressionConverter
) -> tuple[MergeClause, ...]:
    clauses = []
    for message in (expression.merge_action for expression in messages):
        action, has_star = _ACTIONS[message.action_type]
        condition = converter.convert(message.condition) if message.HasField("condition") else None
        assignments = tuple(convert_assignment(item, converter) for item in message.assignments)
        clauses.append(MergeClause(action, condition, None if has_star else assignments))
    return tuple(clauses)


def convert_assignment(message: Any, converter: ExpressionConverter) -> Assignment:
    column = converter.convert(message.key)
    if not isinstance(column, ColumnReference):
        raise AnalysisError(
            "DATATYPE_MISMATCH.INVALID_ROW_LEVEL_OPERATION_ASSIGNMENTS",
            f"The key {message.key.expression_string.expression!r} of an assignment is not a column's name.",
        )
    return Assignment(column.parts, converter.convert(message.value))
