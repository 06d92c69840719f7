"""Creates, changes, selects and describes databases and catalogs."""

from pyspark.sql.types import StructField

from sparkish.sql.catalog.errors import format_name
from sparkish.sql.catalog.redaction import redact_values
from sparkish.sql.catalog.session_catalog import filter_names
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.misc import get_user_name
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.ddl.tables import remove_table
from sparkish.sql.statements.results import build_result
from sparkish.sql.syntax import catalog_commands as commands
from sparkish.sql.syntax.commands import ShowDatabases, UseDatabase
from sparkish.sql.syntax.relations import Relation
from sparkish.sql.types.constants import STRING
from sparkish.sql.types.ddl import format_multipart_name
from sparkish.storage.urls import redact_url


def create_database(session: SessionState, command: commands.CreateDatabase) -> None:
    catalog, namespace = session.catalog.resolve_namespace(command.name)
    if not namespace:
        raise AnalysisError(
            "INVALID_SCHEMA_OR_RELATION_NAME", f"{format_name(command.name)} is a catalog's name."
        )
    try:
        if not command.if_not_exists or catalog.find_namespace(namespace) is None:
            catalog.create_namespace(namespace, command.properties)
    except AnalysisError as error:
        # Another app may have created it first.
        if not command.if_not_exists or error.condition != "SCHEMA_ALREADY_EXISTS":
            raise


def alter_database(session: SessionState, command: commands.AlterDatabase) -> None:
    catalog, namespace = session.catalog.resolve_namespace(command.name)
    session.catalog.get_namespace_properties(command.name)
    catalog.alter_namespace(namespace, command.properties)


def drop_database(session: SessionState, command: commands.DropDatabase) -> None:
    catalog, namespace = session.catalog.resolve_namespace(command.name)
    full_name = session.catalog.expand_namespace(command.name)
    if command.if_exists and catalog.find_namespace(namespace) is None:
        if command.cascades:
            session.catalog.record_drop(full_name)
        return
    session.catalog.get_namespace_properties(command.name)
    if catalog is session.catalog.memory_catalog:
        session.catalog.memory_catalog.check_droppable(namespace)
    if command.cascades:
        for child in catalog.list_namespaces(namespace):
            drop_database(session, commands.DropDatabase((full_name[0], *child), True, True))
        for name in catalog.list_tables(namespace):
            remove_table(session, (*full_name, name), purges=False)
    catalog.drop_namespace(namespace)


def use_database(session: SessionState, command: UseDatabase) -> None:
    session.catalog.use_namespace(command.name)


def use_catalog(session: SessionState, command: commands.UseCatalog) -> None:
    session.catalog.use_catalog(command.name)


def show_catalogs(session: SessionState, command: commands.ShowCatalogs) -> Relation:
    return build_result(
        ["catalog"], zip(filter_names(session.catalog.catalogs.list_names(), command.pattern))
    )


def show_current_namespace(session: SessionState, command: commands.ShowCurrentNamespace) -> Relation:
    catalog_name, *namespace = session.catalog.current_namespace
    return build_result(["catalog", "namespace"], [(catalog_name, format_multipart_name(namespace))])


def show_databases(session: SessionState, command: ShowDatabases) -> Relation:
    return build_result(["namespace"], zip(list_database_names(session, command.catalog, command.pattern)))


def list_database_names(
    session: SessionState, parent: commands.Name | None, pattern: str | None
) -> list[str]:
    catalog, namespace = session.catalog.resolve_namespace(parent or session.catalog.current_namespace[:1])
    return filter_names(map(format_multipart_name, catalog.list_namespaces(namespace)), pattern)


def describe_database(session: SessionState, command: commands.DescribeDatabase) -> Relation:
    properties = dict(session.catalog.get_namespace_properties(command.name))
    catalog_name, *namespace = session.catalog.expand_namespace(command.name)
    if session.catalog.catalogs.get_catalog(catalog_name) is session.catalog.memory_catalog:
        namespace = list(map(session.catalog.normalize_name, namespace))
        properties = {"comment": "", "owner": get_user_name(), **properties}
    rows = [("Catalog Name", catalog_name), ("Namespace Name", format_multipart_name(namespace))]
    for key in ("comment", "location", "owner"):
        if key in properties:
            rows.append((key.capitalize(), redact_url(properties.pop(key))))
    if command.is_extended:
        pairs = sorted(redact_values(properties, session.conf.values).items())
        text = ", ".join(f"({key},{value})" for key, value in pairs)
        rows.append(("Properties", text and f"({text})"))
    return build_result(["info_name", StructField("info_value", STRING)], rows)
