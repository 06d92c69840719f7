"""Appends to a table, or overwrites all of it, some partitions, or the rows that a predicate selects."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from sparkish.settings import sql as sql_keys
from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.catalog.provider_reads import find_jdbc_table
from sparkish.sql.codegen.evaluation import evaluate_constant
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.records.options import Options
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.row_checks import RowCheck, add_row_checks
from sparkish.sql.statements.writes.alignment import align_rows
from sparkish.sql.statements.writes.request import OverwriteCondition, WriteRequest
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.tables.table import Table, TableWrite, VersionedTable
from sparkish.sql.types.constants import STRING


def write_to_table(
    session: SessionState, table: Table, data: AnalyzedRelation, request: WriteRequest
) -> None:
    provider = table.definition.provider
    if request.mode == "overwrite_partitions" and not table.definition.partitioning and provider != "iceberg":
        request = replace(request, mode="overwrite")
    if isinstance(table, VersionedTable):
        table.check_writable(removes_rows=request.mode != "append")
    elif request.condition is not None:
        raise AnalysisError(
            "UNSUPPORTED_FEATURE.TABLE_OPERATION",
            f"An overwrite by condition needs a Delta or Iceberg table, which {table.name} is not.",
        )
    rows = align_rows(session, table, data, request)
    checks = build_condition_checks(session, request.condition) if provider == "delta" else []
    plan = add_row_checks(session, rows.plan, rows.schema, rows.rules, provider, checks)
    write = TableWrite(plan=plan, schema=rows.schema, mode=request.mode, options=request.options)
    if request.mode != "overwrite" or not (request.condition or request.static_partition):
        table.write_rows(write)
    elif not isinstance(table, VersionedTable):
        values = [request.static_partition.get(column.column[0]) for column in table.definition.partitioning]
        texts = [evaluate_constant(build_cast(value, STRING, session.settings)) for value in values if value]
        table.write_rows(replace(write, static_partition=tuple(texts)))
    else:
        # Imported here: most writes replace no rows.
        from sparkish.sql.statements.row_changes import overwrite_rows

        condition = request.condition
        predicate = condition.predicate if condition else build_partition_predicate(request.static_partition)
        overwrite_rows(session, table, predicate, replace(write, mode="append"), condition and condition.text)
    session.refresh_table(table)


def get_writable_table(session: SessionState, name: tuple[str, ...], view_condition: str) -> Table:
    """Return the table `name`. If it is a view, raise `view_condition`."""
    if (view := session.catalog.find_view(name)) is not None:
        if view.is_temporary and (table := find_jdbc_table(session, view.analyzed.plan)):
            return table
        raise AnalysisError(view_condition, f"Cannot write to {'.'.join(name)}, which is a view.")
    return session.catalog.get_table(name)


def is_dynamic_overwrite(session: SessionState, options: Mapping[str, str]) -> bool:
    """Return whether an overwrite with `options` replaces only the partitions that get new rows."""
    default = session.settings.partition_overwrite_mode
    return Options(options).get_choice("partitionOverwriteMode", ("static", "dynamic"), default) == "dynamic"


def build_condition_checks(session: SessionState, condition: OverwriteCondition | None) -> Sequence[RowCheck]:
    """Return Delta's check that each new row satisfies `condition`."""
    if condition is None or not sql_keys.DELTA_REPLACE_WHERE_CHECK.read(session.conf.values):
        return []
    message = f"A written row does not satisfy the overwrite condition {condition.text}."
    return [RowCheck(condition.predicate, "DELTA_REPLACE_WHERE_MISMATCH", message)]


def build_partition_predicate(values: Mapping[str, Expression]) -> sx.Expression:
    predicate: sx.Expression | None = None
    for name, value in values.items():
        column, constant = sx.ColumnReference((name,)), evaluate_constant(value)
        if constant is None:
            term = sx.FunctionCall("isnull", (column,))
        else:
            term = sx.FunctionCall("==", (column, sx.Literal(constant, value.data_type)))
        predicate = term if predicate is None else sx.FunctionCall("and", (predicate, term))
    assert predicate is not None
    return predicate
