"""Runs `INSERT` and `DataFrameWriter.insertInto`."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace
from pyspark.sql.types import StructField

from sparkish.settings import sql as sql_keys
from sparkish.sql.analyzer.scope import AnalyzedRelation, is_same_name
from sparkish.sql.errors import AnalysisError
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.column_assignment import ColumnAssigner, check_column_count, parse_default
from sparkish.sql.statements.writes.alignment import get_table_schema
from sparkish.sql.statements.writes.existing_table import (
    build_partition_predicate,
    get_writable_table,
    is_dynamic_overwrite,
    write_to_table,
)
from sparkish.sql.statements.writes.request import Matching, OverwriteCondition, WriteRequest
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.syntax import relations as rel
from sparkish.sql.syntax.write_commands import Insert
from sparkish.sql.tables.table import Table, VersionedTable, WriteMode
from sparkish.sql.types.constants import INT
from sparkish.sql.types.ddl import quote_name

VIEW_CONDITION = "UNSUPPORTED_INSERT.RDD_BASED"


def run_insert(session: SessionState, command: Insert) -> None:
    table = get_writable_table(session, command.name, VIEW_CONDITION)
    static_partition = _resolve_partition(session, table, command.partition)
    fields = _find_target_fields(session, table, command.columns, static_partition)
    data = _analyze_query(session, command.query, fields)
    matching: Matching = "name" if command.is_by_name else "position"
    if command.columns:
        names = tuple(field.name for field in fields)
        check_column_count(table.name, data.schema.names, names)
        data, matching = session.analyze(rel.ToDF(rel.Planned(data.plan, data.schema), names)), "column_list"
    elif static_partition and not command.is_by_name and not isinstance(table, VersionedTable):
        _check_dynamic_column_count(table, data, fields)
    request = WriteRequest(
        matching=matching,
        static_partition=static_partition,
        options=command.options,
        evolves_schema=command.evolves_schema,
    )
    if command.condition is not None:
        condition = OverwriteCondition(command.condition, command.condition_text)
        request = replace(request, mode="overwrite", condition=condition)
    elif command.overwrites:
        if command.if_partition_not_exists and _has_partition(session, table, static_partition):
            return
        mode = select_overwrite_mode(session, table, command.options, len(static_partition))
        request = replace(request, mode=mode)
    write_to_table(session, table, data, request)


def select_overwrite_mode(
    session: SessionState, table: Table, options: Mapping[str, str], static_column_count: int = 0
) -> WriteMode:
    """Return the mode of `INSERT OVERWRITE` with constants for `static_column_count` partition columns."""
    if not isinstance(table, VersionedTable) and static_column_count == len(table.definition.partitioning):
        return "overwrite"
    is_dynamic = is_dynamic_overwrite(session, {**table.definition.options, **options})
    return "overwrite_partitions" if is_dynamic else "overwrite"


def _find_field(session: SessionState, fields: Sequence[StructField], name: str) -> StructField | None:
    is_case_sensitive = session.settings.is_case_sensitive
    return next((field for field in fields if is_same_name(field.name, name, is_case_sensitive)), None)


def _find_target_fields(
    session: SessionState, table: Table, names: Sequence[str], static_partition: Mapping[str, Expression]
) -> list[StructField]:
    """Return the columns to which the query's columns are assigned, in order."""
    schema = get_table_schema(table)
    if not names:
        return [field for field in schema if field.name not in static_partition]
    fields = []
    for name in names:
        field = _find_field(session, schema.fields, name)
        if field is None:
            raise AnalysisError(
                "UNRESOLVED_COLUMN.WITH_SUGGESTION",
                f"{table.name} has no column {quote_name([name])}; it has {schema.names}.",
            )
        if field in fields:
            raise AnalysisError("COLUMN_ALREADY_EXISTS", f"The column {quote_name([name])} is listed twice.")
        fields.append(field)
    return fields


def _resolve_partition(
    session: SessionState, table: Table, partition: Mapping[str, sx.Expression | None]
) -> dict[str, Expression]:
    """Return the constants of a `PARTITION` clause, with the names and the types of their columns."""
    schema = get_table_schema(table)
    partition_names = [t.column[0] for t in table.definition.partitioning if t.kind == "identity"]
    partition_fields = [schema[name] for name in partition_names]
    is_legacy = sql_keys.STORE_ASSIGNMENT_POLICY.read(session.conf.values) == "LEGACY"
    assigner = ColumnAssigner(session, table.name, table.definition.provider)
    values = {}
    for name, value in partition.items():
        field = _find_field(session, partition_fields, name)
        if field is None:
            raise AnalysisError(
                "NON_PARTITION_COLUMN" if isinstance(table, VersionedTable) else "PARTITIONS_NOT_FOUND",
                f"{quote_name([name])} is not a partition column of {table.name}; it has {partition_names}.",
            )
        if value is not None:
            constant = sx.Cast(value, field.dataType, "legacy" if is_legacy else "ansi")
            values[field.name] = assigner.assign_constant(constant, field)
    is_complete = len(partition) == len(partition_names) and set(partition_names[: len(values)]) == set(
        values
    )
    if partition and not is_complete and not isinstance(table, VersionedTable):
        raise AnalysisError(
            "INVALID_PARTITION_SPEC",
            f"The PARTITION clause must list all of {partition_names}, which are the partition columns of "
            f"{table.name}, and only the leading ones can have a constant.",
        )
    return values


def _check_dynamic_column_count(table: Table, data: AnalyzedRelation, fields: Sequence[StructField]) -> None:
    if len(data.schema) != len(fields):
        raise AnalysisError(
            "INSERT_PARTITION_COLUMN_ARITY_MISMATCH",
            f"Cannot write the columns {data.schema.names} to {[field.name for field in fields]}, which are "
            f"the columns of {table.name} that have no constant in the PARTITION clause.",
        )


def _has_partition(session: SessionState, table: Table, values: Mapping[str, Expression]) -> bool:
    if isinstance(table, VersionedTable):
        raise AnalysisError(
            "UNSUPPORTED_FEATURE.INSERT_PARTITION_SPEC_IF_NOT_EXISTS",
            f"INSERT with IF NOT EXISTS needs a table of plain files, which {table.name} is not.",
        )
    rows = rel.Filter(rel.Source(table.create_source({}, None)), build_partition_predicate(values))
    return len(session.collect(session.analyze(rel.Limit(rows, sx.Literal(1, INT))).plan)) > 0


def _analyze_query(
    session: SessionState, query: rel.Relation, fields: Sequence[StructField]
) -> AnalyzedRelation:
    """Analyze `query`, in which `DEFAULT` is a column if one has that name, and otherwise the keyword."""
    try:
        return session.analyze(query)
    except AnalysisError as error:
        if not error.condition.startswith("UNRESOLVED_COLUMN"):
            raise
    return session.analyze(_replace_defaults(query, fields))


def _replace_defaults(query: rel.Relation, fields: Sequence[StructField]) -> rel.Relation:
    """Return `query` with the defaults of `fields` for the `DEFAULT` items of its select list or rows."""

    def replace_items(items: Sequence[sx.Expression]) -> tuple[sx.Expression, ...]:
        return tuple(
            _replace_default(item, fields[index]) if index < len(fields) else item
            for index, item in enumerate(items)
        )

    match query:
        case rel.Values():
            return rel.Values(tuple(map(replace_items, query.rows)))
        case rel.Project() if not any(isinstance(item, sx.Star) for item in query.items[:-1]):
            return replace(query, items=replace_items(query.items))
        case rel.Query() | rel.With() | rel.SubqueryAlias() | rel.ToDF() | rel.Sort() | rel.Limit():
            return replace(query, child=_replace_defaults(query.child, fields))
    return query


def _replace_default(item: sx.Expression, field: StructField) -> sx.Expression:
    is_default = isinstance(item, sx.ColumnReference) and [part.lower() for part in item.parts] == ["default"]
    return parse_default(field) if is_default else item
