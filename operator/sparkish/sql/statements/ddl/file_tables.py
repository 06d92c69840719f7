"""The statements for tables of plain files: those about partitions, and `ANALYZE TABLE`."""

from msgspec.structs import replace

from sparkish.sql.catalog.definition_checks import find_field_path
from sparkish.sql.catalog.file_table import FileTable
from sparkish.sql.catalog.file_table_source import index_table_files
from sparkish.sql.errors import AnalysisError
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.results import build_result
from sparkish.sql.syntax import catalog_commands as commands
from sparkish.sql.syntax import relations as rel


def show_partitions(session: SessionState, command: commands.ShowPartitions) -> rel.Relation:
    return build_result(
        ["partition"], zip(get_file_table(session, command.name).list_partitions(command.partition or {}))
    )


def add_partitions(session: SessionState, command: commands.AddPartitions) -> None:
    table = get_file_table(session, command.name)
    table.add_partitions(command.partitions, command.if_not_exists)
    session.refresh_table(table)


def drop_partitions(session: SessionState, command: commands.DropPartitions) -> None:
    table = get_file_table(session, command.name)
    table.drop_partitions(command.partitions, command.if_exists)
    session.refresh_table(table)


def repair_table(session: SessionState, command: commands.RepairTable) -> None:
    table = get_file_table(session, command.name)
    table.repair_partitions(command.adds_partitions, command.drops_partitions)
    session.refresh_table(table)


def analyze_table(session: SessionState, command: commands.AnalyzeTable) -> None:
    """Record the statistics that `DESCRIBE` shows. The planner takes its own from the files."""
    table = session.catalog.get_table(command.name)
    for name in command.column_names:
        assert table.definition.schema is not None
        if find_field_path(table.definition.schema, [name], session.settings) is None:
            raise AnalysisError("COLUMN_NOT_FOUND", f"{table.name} has no column `{name}`.")
    if not isinstance(table, FileTable):
        return
    statistics = f"{sum(file.size for file in index_table_files(table, table.merge_options({})).files)} bytes"
    if command.counts_rows:
        statistics += f", {session.count_rows(rel.TableReference(command.name))} rows"
    session.catalog.memory_catalog.update_record(
        table.identifier, lambda record: replace(record, statistics=statistics)
    )


def get_file_table(session: SessionState, name: commands.Name) -> FileTable:
    table = session.catalog.get_table(name)
    if not isinstance(table, FileTable):
        raise AnalysisError(
            "INVALID_PARTITION_OPERATION.PARTITION_MANAGEMENT_IS_UNSUPPORTED",
            f"The {table.definition.provider} table {table.name} manages its own partitions.",
        )
    return table
