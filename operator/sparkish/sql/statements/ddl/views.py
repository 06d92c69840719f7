"""Creates, changes and drops temporary and persistent views."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from sparkish.errors import UnsupportedError
from sparkish.sql.analyzer.analyzer import Analyzer
from sparkish.sql.analyzer.context import Catalog
from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.catalog import errors
from sparkish.sql.catalog.metastore import GLOBAL_DATABASE, ViewRecord
from sparkish.sql.catalog.views import View, ViewDefinition, select_named_columns
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.records.schemas import require_unique_names
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.ddl.tables import remove_table
from sparkish.sql.syntax import catalog_commands, commands
from sparkish.sql.syntax import relations as rel


def create_temporary_view(session: SessionState, command: commands.CreateView) -> None:
    definition = _define_view(session, lambda: command.query)
    session.catalog.create_view(command.name, definition, command.is_global, command.replaces)


def create_view_using(session: SessionState, command: commands.CreateViewUsing) -> None:
    definition = _define_view(
        session, partial(session.load_files, command.format, [], command.schema, command.options)
    )
    session.catalog.create_view(command.name, definition, command.is_global, command.replaces)


def create_persistent_view(session: SessionState, command: catalog_commands.CreatePersistentView) -> None:
    catalog = session.catalog
    if command.mode == "replace" and (temporary_view := catalog.find_temporary_view(command.name)):
        is_global = temporary_view.database == GLOBAL_DATABASE
        create_temporary_view(
            session, commands.CreateView(temporary_view.name, command.query, is_global, True)
        )
        return
    table_catalog, identifier = catalog.resolve_table_name(command.name)
    if table_catalog is not catalog.memory_catalog:
        raise UnsupportedError(
            f"The persistent view {errors.format_name(command.name)} is not supported outside spark_catalog."
        )
    exists = catalog.find_record(command.name) is not None
    if exists and command.mode == "create_if_not_exists":
        return
    if exists and command.mode == "create":
        raise errors.build_existing_table_error(catalog.expand_name(command.name))
    previous = _get_view_record(session, command.name) if exists or command.mode == "replace" else None
    record = _build_view_record(session, command, identifier)
    if previous:
        record.view.check_replacement(previous.view)
        session.cache.unpersist(previous.view.last_analyzed.plan)
        if command.mode == "replace":
            record = replace(record, comment=previous.comment, properties=previous.properties)
    catalog.memory_catalog.put_view(identifier, record)


def alter_view_properties(session: SessionState, command: catalog_commands.AlterViewProperties) -> None:
    record = _get_view_record(session, command.name)
    merged = {**record.properties, "comment": record.comment, **command.properties}
    comment = merged.pop("comment")
    properties = {key: value for key, value in merged.items() if value is not None}
    _, identifier = session.catalog.resolve_table_name(command.name)
    session.catalog.memory_catalog.put_view(
        identifier, replace(record, comment=comment, properties=properties)
    )


def drop_view(session: SessionState, command: commands.DropView) -> None:
    if session.catalog.drop_temporary_view(command.name):
        return
    if session.catalog.find_view(command.name):
        remove_table(session, command.name, purges=False)
    elif session.catalog.load_table(command.name):
        raise AnalysisError(
            "WRONG_COMMAND_FOR_OBJECT_TYPE", f"{errors.format_name(command.name)} is a table. Use DROP TABLE."
        )
    elif not command.if_exists:
        raise errors.build_missing_table_error(command.name)


def _define_view(session: SessionState, build_query: Callable[[], rel.Relation]) -> ViewDefinition:
    """Return a definition that keeps the session's current settings."""
    settings = session.settings
    return lambda catalog: Analyzer(settings, catalog, session.collect).analyze(build_query())


def _build_view_record(
    session: SessionState, command: catalog_commands.CreatePersistentView, identifier: tuple[str, ...]
) -> ViewRecord:
    analyze_query = _define_view(session, lambda: command.query)
    query_column_names: list[str] = []

    def analyze_view(catalog: Catalog) -> AnalyzedRelation:
        analyzed = analyze_query(catalog)
        if not query_column_names:
            query_column_names.extend(analyzed.schema.names)
            _check_column_count(len(analyzed.columns), len(command.columns))
        if not command.columns:
            return analyzed
        if analyzed.schema.names != query_column_names:
            # A table under a star has changed. The view keeps the columns that it had.
            analyzed = select_named_columns(analyzed, query_column_names)
        columns = [
            replace(column.rename(name), metadata={} if comment is None else {"comment": comment})
            for column, (name, comment) in zip(analyzed.columns, command.columns, strict=False)
        ]
        return analyzed.project(analyzed.plan, columns)

    database, name = map(session.catalog.normalize_name, (identifier[0], identifier[-1]))
    view = View(name, database, analyze_view, session, is_temporary=False)
    require_unique_names(view.last_analyzed.schema, session.settings.is_case_sensitive)
    return ViewRecord(
        view=view,
        query_text=command.query_text,
        namespace=session.catalog.current_namespace,
        query_column_names=tuple(query_column_names),
        comment=command.comment,
        properties=command.properties,
    )


def _check_column_count(query_column_count: int, name_count: int) -> None:
    if name_count not in (0, query_column_count):
        subcondition = "TOO_MANY" if query_column_count > name_count else "NOT_ENOUGH"
        raise AnalysisError(
            f"CREATE_VIEW_COLUMN_ARITY_MISMATCH.{subcondition}_DATA_COLUMNS",
            f"The view has {name_count} column names, but its query has {query_column_count} columns.",
        )


def _get_view_record(session: SessionState, name: catalog_commands.Name) -> ViewRecord:
    if isinstance(record := session.catalog.find_record(name), ViewRecord):
        return record
    if session.catalog.find_temporary_view(name):
        raise AnalysisError(
            "EXPECT_PERMANENT_VIEW_NOT_TEMP", f"{errors.format_name(name)} is a temporary view."
        )
    if session.catalog.load_table(name):
        raise AnalysisError("EXPECT_VIEW_NOT_TABLE.NO_ALTERNATIVE", f"{errors.format_name(name)} is a table.")
    raise errors.build_missing_table_error(name)
