"""Runs the calls of Delta's Connect client as the commands that SQL and the embedded `DeltaTable` use."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, cast

from pyspark.sql.connect import proto
from pyspark.sql.types import StructField, StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.connect import delta_api
from sparkish.sql.connect.expressions import ExpressionConverter
from sparkish.sql.connect.merge import convert_assignment
from sparkish.sql.connect.values import convert_data_type
from sparkish.sql.parser.entry_points import parse_expression, parse_multipart_name, parse_schema
from sparkish.sql.server.delta_messages import get_optional_field, parse_extension
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.dispatch import run_command
from sparkish.sql.statements.results import build_result
from sparkish.sql.syntax import expressions as ex
from sparkish.sql.syntax import maintenance_commands as maintenance
from sparkish.sql.syntax import relations as rel
from sparkish.sql.syntax import row_commands as rows
from sparkish.sql.syntax.catalog_commands import CreateMode
from sparkish.sql.syntax.column_names import split_column_name
from sparkish.sql.syntax.commands import Command
from sparkish.sql.syntax.table_definition import TableDefinition, Transform
from sparkish.sql.types.char_types import replace_char_types
from sparkish.sql.types.constants import BOOLEAN, STRING
from sparkish.sql.types.ddl import format_multipart_name

_CREATE_MODES: dict[int, CreateMode] = {
    1: "create",
    2: "create_if_not_exists",
    3: "replace",
    4: "create_or_replace",
}


class DeltaRelationConverter:
    """Converts a `DeltaRelation`. For all but a scan, that runs a command and gives its result."""

    def __init__(
        self,
        session: SessionState,
        convert_relation: Callable[[proto.Relation], rel.Relation],
        expressions: ExpressionConverter,
    ) -> None:
        self._session = session
        self._convert_relation = convert_relation
        self._expressions = expressions

    def convert(self, extension: Any) -> rel.Relation:
        kind, message = parse_extension(extension, "DeltaRelation")
        match kind:
            case "scan":
                return rel.TableReference(_resolve_name(self._session, message.table))
            case "is_delta_table":
                table = delta_api.find_delta_table(self._session, ("delta", message.path))
                return build_result([StructField("value", BOOLEAN, False)], [[table is not None]])
            case "convert_to_delta":
                name = parse_multipart_name(message.identifier)
                run_command(
                    self._session, maintenance.ConvertToDelta(name, _convert_partition_schema(message))
                )
                return build_result(["value"], [[format_multipart_name(delta_api.get_converted_name(name))]])
            case "delete_from_table" | "update_table" | "merge_into_table":
                return run_command(self._session, self._build_row_command(kind, message))
        name = _resolve_name(self._session, message.table)
        return run_command(self._session, _build_maintenance_command(kind, name, message))

    def _build_row_command(self, kind: str, message: Any) -> Command:
        arguments = self._convert_target(message.target), *self._convert_condition(message)
        if kind == "delete_from_table":
            return rows.Delete(*arguments)
        if kind == "update_table":
            return rows.Update(*arguments, assignments=self._convert_assignments(message))
        return rows.Merge(
            *arguments,
            source=self._convert_relation(message.source),
            matched=self._convert_clauses(message.matched),
            not_matched=self._convert_clauses(message.not_matched),
            not_matched_by_source=self._convert_clauses(message.not_matched_by_source),
            evolves_schema=message.evolves_schema,
        )

    def _convert_target(self, message: proto.Relation) -> rows.Target:
        scan = message
        while scan.HasField("subquery_alias"):
            scan = scan.subquery_alias.input
        name = _resolve_name(self._session, parse_extension(scan.extension, "DeltaRelation")[1].table)
        return rows.Target(name, message.subquery_alias.alias or None, self._convert_relation(message))

    def _convert_condition(self, message: Any) -> tuple[ex.Expression | None, str | None]:
        """Return the optional condition of `message`, and its text if it was given as SQL."""
        if not message.HasField("condition"):
            return None, None
        return self._expressions.convert(
            message.condition
        ), message.condition.expression_string.expression or None

    def _convert_assignments(self, message: Any) -> tuple[rows.Assignment, ...]:
        return tuple(convert_assignment(item, self._expressions) for item in message.assignments)

    def _convert_clauses(self, messages: Iterable[Any]) -> tuple[rows.MergeClause, ...]:
        clauses = []
        for message in messages:
            field, details = message.ListFields()[-1]
            action = field.name.removesuffix("_star")
            assignments = self._convert_assignments(details) if action == field.name else None
            condition, text = self._convert_condition(message)
            clauses.append(rows.MergeClause(cast(rows.MergeAction, action), condition, assignments, text))
        return tuple(clauses)


def run_delta_command(session: SessionState, extension: Any) -> None:
    kind, message = parse_extension(extension, "DeltaCommand")
    if kind == "vacuum_table":
        hours = get_optional_field(message, "retention_hours")
        run_command(session, maintenance.Vacuum(_resolve_name(session, message.table), hours))
    elif kind == "create_delta_table":
        run_command(session, _build_create_command(message))
    else:
        raise UnsupportedError(f"The Delta command {kind} is not supported.")


def _resolve_name(session: SessionState, table: Any) -> tuple[str, ...]:
    if table.path.hadoop_conf:
        raise UnsupportedError(
            "The argument hadoopConf of DeltaTable.forPath is not supported. Set spark.hadoop.* keys."
        )
    name = ("delta", table.path.path) if table.HasField("path") else parse_multipart_name(table.name)
    delta_api.require_delta_table(session, name)
    return name


def _convert_partition_schema(message: Any) -> StructType | None:
    if message.HasField("schema"):
        return cast(StructType, convert_data_type(message.schema))
    return parse_schema(message.schema_text) if message.schema_text else None


def _build_maintenance_command(kind: str, name: tuple[str, ...], message: Any) -> Command:
    match kind:
        case "describe_history":
            return maintenance.DescribeHistory(name)
        case "describe_detail":
            return maintenance.DescribeDetail(name)
        case "restore_table" if message.HasField("version"):
            return maintenance.Restore(name, version=message.version)
        case "restore_table":
            return maintenance.Restore(name, timestamp=ex.Literal(message.timestamp, STRING))
    filters = [parse_expression(text) for text in message.partition_filters]
    condition = (
        reduce(lambda left, right: ex.FunctionCall("and", (left, right)), filters) if filters else None
    )
    return maintenance.Optimize(name, condition, tuple(map(split_column_name, message.z_order_columns)))


def _build_create_command(message: Any) -> Command:
    if message.clustering_columns:
        raise UnsupportedError("DeltaTableBuilder.clusterBy is not supported. Use partitionedBy.")
    definition = TableDefinition(
        schema=StructType(list(map(_convert_column, message.columns))) if message.columns else None,
        provider="delta",
        location=get_optional_field(message, "location"),
        comment=get_optional_field(message, "comment"),
        partitioning=tuple(
            Transform("identity", split_column_name(name)) for name in message.partitioning_columns
        ),
        properties={entry.key: entry.value for entry in message.properties},
    )
    name = parse_multipart_name(message.name) if message.HasField("name") else None
    return delta_api.build_create_command(name, definition, _CREATE_MODES[message.mode])


def _convert_column(message: Any) -> StructField:
    if message.HasField("identity_info"):
        raise UnsupportedError(f"The identity column `{message.name}` is not supported.")
    expression, comment = (get_optional_field(message, name) for name in ("generation_expression", "comment"))
    data_type = convert_data_type(message.data_type)
    return replace_char_types(
        delta_api.build_column(message.name, data_type, message.nullable, expression, comment)
    )
