"""Runs the SQL statements that are not queries. Each gives its result as a relation of local rows."""

import importlib

import msgspec

from sparkish.errors import UnsupportedError
from sparkish.sql.planner.tracking import track_query
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.results import build_result
from sparkish.sql.syntax import catalog_commands, commands, maintenance_commands, row_commands, write_commands
from sparkish.sql.syntax import relations as rel

# The runner of each command, as `module.function` in this package. It takes the session and the command, and
# returns the command's rows or None. Its module is imported on first use.
_RUNNERS: dict[type[commands.Command], str] = {
    row_commands.Delete: "row_changes.delete_rows",
    row_commands.Merge: "rewrites.merge.merge_rows",
    row_commands.Truncate: "row_changes.truncate_table",
    row_commands.Update: "row_changes.update_rows",
    commands.SetConfiguration: "session_commands.set_configuration",
    commands.SetTimeZone: "session_commands.set_time_zone",
    commands.ResetConfiguration: "session_commands.reset_configuration",
    commands.CacheTable: "session_commands.cache_table",
    commands.UncacheTable: "session_commands.uncache_table",
    commands.ClearCache: "session_commands.clear_cache",
    commands.RefreshTable: "session_commands.refresh_table",
    commands.RefreshPath: "session_commands.refresh_path",
    commands.Explain: "session_commands.explain_query",
    commands.CreateView: "ddl.views.create_temporary_view",
    commands.CreateViewUsing: "ddl.views.create_view_using",
    commands.DropView: "ddl.views.drop_view",
    commands.UseDatabase: "ddl.databases.use_database",
    commands.ShowDatabases: "ddl.databases.show_databases",
    commands.ShowTables: "ddl.listings.show_tables",
    commands.ShowViews: "ddl.listings.show_tables",
    commands.ShowFunctions: "ddl.listings.show_functions",
    commands.ShowColumns: "ddl.describe.show_columns",
    commands.DescribeQuery: "ddl.describe.describe_query",
    catalog_commands.CreateDatabase: "ddl.databases.create_database",
    catalog_commands.AlterDatabase: "ddl.databases.alter_database",
    catalog_commands.DropDatabase: "ddl.databases.drop_database",
    catalog_commands.DescribeDatabase: "ddl.databases.describe_database",
    catalog_commands.UseCatalog: "ddl.databases.use_catalog",
    catalog_commands.ShowCatalogs: "ddl.databases.show_catalogs",
    catalog_commands.ShowCurrentNamespace: "ddl.databases.show_current_namespace",
    catalog_commands.CreatePersistentView: "ddl.views.create_persistent_view",
    catalog_commands.AlterViewProperties: "ddl.views.alter_view_properties",
    catalog_commands.AlterTable: "ddl.alter_table.alter_table",
    catalog_commands.AddConstraint: "ddl.alter_table.add_constraint",
    catalog_commands.DropConstraint: "ddl.alter_table.drop_constraint",
    catalog_commands.SetTableLocation: "ddl.alter_table.set_table_location",
    catalog_commands.ShowPartitions: "ddl.file_tables.show_partitions",
    catalog_commands.AddPartitions: "ddl.file_tables.add_partitions",
    catalog_commands.DropPartitions: "ddl.file_tables.drop_partitions",
    catalog_commands.RepairTable: "ddl.file_tables.repair_table",
    catalog_commands.AnalyzeTable: "ddl.file_tables.analyze_table",
    catalog_commands.DescribeTable: "ddl.describe.describe_table",
    catalog_commands.ShowTableProperties: "ddl.describe.show_table_properties",
    catalog_commands.ShowCreateTable: "ddl.show_create.show_create_table",
    catalog_commands.DropTable: "ddl.tables.drop_table",
    catalog_commands.RenameTable: "ddl.tables.rename_table",
    catalog_commands.CreateTableLike: "ddl.tables.create_table_like",
    catalog_commands.CreateTable: "ddl.tables.create_table",
    catalog_commands.CreateTableAsSelect: "writes.creation.run_create_table_as_select",
    maintenance_commands.DescribeHistory: "maintenance.inspection.describe_history",
    maintenance_commands.DescribeDetail: "maintenance.inspection.describe_detail",
    maintenance_commands.CallProcedure: "maintenance.call.call_procedure",
    maintenance_commands.Optimize: "maintenance.optimize.optimize_table",
    maintenance_commands.Vacuum: "maintenance.versions.vacuum_table",
    maintenance_commands.Restore: "maintenance.versions.restore_table",
    maintenance_commands.ConvertToDelta: "maintenance.versions.convert_to_delta",
    write_commands.Insert: "writes.insert.run_insert",
    write_commands.InsertDirectory: "writes.save.run_insert_directory",
}


def run_command(
    session: SessionState, command: commands.Command, bind_query: commands.QueryBinder = lambda query: query
) -> rel.Relation:
    if (query := getattr(command, "query", None)) is not None:
        command = msgspec.structs.replace(command, query=bind_query(query))
    if hasattr(command, "bind_query"):
        command = msgspec.structs.replace(command, bind_query=bind_query)
    if type(command) not in _RUNNERS:
        raise UnsupportedError(f"The statement {type(command).__name__} is not supported.")
    module_name, _, function_name = _RUNNERS[type(command)].rpartition(".")
    run = getattr(importlib.import_module(f"{__package__}.{module_name}"), function_name)
    with track_query(session.context):
        return run(session, command) or build_result([], [])
