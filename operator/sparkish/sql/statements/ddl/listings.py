"""Lists the tables, views and functions of a database."""

from typing import NamedTuple

from pyspark.sql.types import StructField

from sparkish.sql.catalog.metastore import GLOBAL_DATABASE
from sparkish.sql.catalog.session_catalog import filter_names
from sparkish.sql.functions.builtins import load_functions
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.results import build_result
from sparkish.sql.syntax import commands
from sparkish.sql.syntax.catalog_commands import Name
from sparkish.sql.syntax.relations import Relation
from sparkish.sql.types.constants import BOOLEAN
from sparkish.sql.types.ddl import format_multipart_name

_IS_TEMPORARY = StructField("isTemporary", BOOLEAN, False)


class ListedTable(NamedTuple):
    # A name that resolves to this table or view.
    name: Name
    namespace: str
    is_temporary: bool


def list_tables(
    session: SessionState, database: Name | None, pattern: str | None, is_views_only: bool
) -> list[ListedTable]:
    """Return the tables and views of `database`, and then the temporary views."""
    catalog, tables = session.catalog, []
    is_global = database is not None and catalog.normalize_name(database[-1]) == GLOBAL_DATABASE
    table_catalog, namespace = catalog.resolve_namespace(database)
    is_session_catalog = table_catalog is catalog.memory_catalog
    if is_session_catalog:
        namespace = tuple(map(catalog.normalize_name, namespace))
    if not is_global:
        if not is_views_only:
            catalog.record_miss(catalog.expand_namespace(database))
        for name in filter_names(table_catalog.list_tables(namespace), pattern):
            full_name = (catalog.expand_namespace(database)[0], *namespace, name)
            if not is_views_only or catalog.find_view(full_name):
                tables.append(ListedTable(full_name, format_multipart_name(namespace), False))
    for view in catalog.list_temporary_views(is_global, pattern) if is_session_catalog else ():
        name = catalog.normalize_name(view.name)
        tables.append(ListedTable((view.database, name) if view.database else (name,), view.database, True))
    return tables


def show_tables(session: SessionState, command: commands.ShowTables | commands.ShowViews) -> Relation:
    is_views_only = isinstance(command, commands.ShowViews)
    tables = list_tables(session, command.database, command.pattern, is_views_only)
    return build_result(
        ["namespace", "viewName" if is_views_only else "tableName", _IS_TEMPORARY],
        [(table.namespace, table.name[-1], table.is_temporary) for table in tables],
    )


def show_functions(session: SessionState, command: commands.ShowFunctions) -> Relation:
    if command.database:
        session.catalog.get_namespace_properties(command.database)
    return build_result(
        ["function"], zip(filter_names(list_function_names(session, command.scope), command.pattern))
    )


def list_function_names(session: SessionState, scope: str = "all") -> set[str]:
    user_names = session.catalog.list_function_names() if scope != "system" else []
    return {*user_names, *(load_functions() if scope != "user" else ())}
