"""The actions of `DataFrameWriter`: `save`, `saveAsTable` and `insertInto`."""

from collections.abc import Mapping
from typing import Literal

import msgspec
from msgspec.structs import replace

from sparkish.errors import UnsupportedError
from sparkish.settings import sql as sql_keys
from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.catalog.providers import normalize_format_name, require_extra
from sparkish.sql.catalog.warehouse import TableDirectory
from sparkish.sql.errors import AnalysisError
from sparkish.sql.execution.tasks import discard_batches
from sparkish.sql.functions.records.options import Options
from sparkish.sql.parser.entry_points import parse_expression, parse_multipart_name
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.column_assignment import check_column_count
from sparkish.sql.statements.dispatch import run_command
from sparkish.sql.statements.writes import creation, insert
from sparkish.sql.statements.writes.alignment import get_table_schema
from sparkish.sql.statements.writes.existing_table import (
    build_condition_checks,
    get_writable_table,
    is_dynamic_overwrite,
    write_to_table,
)
from sparkish.sql.statements.writes.request import OverwriteCondition, WriteRequest
from sparkish.sql.syntax.catalog_commands import CreateMode, RepairTable
from sparkish.sql.syntax.table_definition import TableDefinition, Transform
from sparkish.sql.syntax.write_commands import InsertDirectory
from sparkish.sql.tables.table import Table, VersionedTable, WriteMode
from sparkish.storage.filesystem import normalize_url
from sparkish.storage.urls import redact_url

SaveMode = Literal["append", "overwrite", "ignore", "errorifexists"]

_CREATE_MODES: dict[SaveMode, CreateMode] = {
    "append": "create",
    "overwrite": "create_or_replace",
    "ignore": "create_if_not_exists",
    "errorifexists": "create",
}


class Save(msgspec.Struct, frozen=True, kw_only=True):
    """The state of a `DataFrameWriter`."""

    data: AnalyzedRelation
    format: str | None
    mode: SaveMode
    options: Mapping[str, str]
    partition_names: tuple[str, ...] = ()


def save_to_path(session: SessionState, save: Save, path: str | None) -> None:
    provider, data = _get_provider_name(session, save), save.data
    path = path or Options(save.options).find("path")
    if provider == "delta":
        _save_to_delta_path(session, save, _require_path(path, provider))
    elif provider == "iceberg":
        _save_to_iceberg(session, save, _require_path(path, provider))
    elif provider == "noop":
        session.create_executor().build_rdd(data.plan, discard_batches, is_native=True).count()
    elif provider == "jdbc":
        with require_extra(provider):
            from sparkish.sql.jdbc.writer import save_plan as save_to_database

        save_to_database(session, data.plan, data.schema, save.mode, save.options)
    else:
        # Imported here: many programs write no files.
        from sparkish.sql.sources.writer import save_plan

        executor, names = session.create_executor(), save.partition_names
        save_plan(executor, data.plan, data.schema, provider, path, save.mode, save.options, names)
        session.refresh_path(_require_path(path, provider))


def run_insert_directory(session: SessionState, command: InsertDirectory) -> None:
    if normalize_format_name(command.format) in ("delta", "iceberg", "jdbc"):
        raise UnsupportedError(f"INSERT OVERWRITE DIRECTORY USING {command.format} is not supported.")
    data = session.analyze(command.query)
    save_to_path(
        session,
        Save(data=data, format=command.format, mode="overwrite", options=command.options),
        command.path,
    )


def save_as_table(session: SessionState, save: Save, name: tuple[str, ...]) -> None:
    table = session.catalog.load_table(name) or _register_delta_table(session, save, name)
    if table is None or save.mode not in ("append", "overwrite"):
        _create_table(session, save, name)
        return
    # A Delta or Iceberg table keeps its format unless the writer names another.
    if save.format is None and isinstance(table, VersionedTable):
        save = replace(save, format=table.definition.provider)
    if table.definition.provider == "delta" == _get_provider_name(session, save):
        _check_location(session, save, name, table)
        _write_to_delta(session, save, table)
    elif save.mode == "append":
        _check_location(session, save, name, table)
        _append_to_table(session, save, table)
    else:
        _create_table(session, save, name)


def insert_into_table(session: SessionState, save: Save, name: tuple[str, ...]) -> None:
    if save.partition_names:
        raise AnalysisError(
            "PARTITION_BY_NOT_ALLOWED_WITH_INSERT_INTO",
            "insertInto uses the table's partitioning. Remove partitionBy.",
        )
    table = get_writable_table(session, name, insert.VIEW_CONDITION)
    request = WriteRequest(matching="position", options=save.options)
    if save.mode == "overwrite":
        condition = _parse_replace_where(save) if table.definition.provider == "delta" else None
        mode = "overwrite" if condition else insert.select_overwrite_mode(session, table, save.options)
        request = replace(request, mode=mode, condition=condition)
    write_to_table(session, table, save.data, request)


def _get_provider_name(session: SessionState, save: Save) -> str:
    return normalize_format_name(save.format or sql_keys.DEFAULT_SOURCE.read(session.conf.values))


def _require_path(path: str | None, provider: str) -> str:
    if not path:
        raise AnalysisError("INVALID_OPTIONS.MISSING_PATH", f"Saving as {provider} needs a path.")
    return path


def _define_table(save: Save, provider: str | None, location: str | None) -> TableDefinition:
    partitioning = tuple(Transform("identity", (name,)) for name in save.partition_names)
    return TableDefinition(schema=None, provider=provider, partitioning=partitioning, location=location)


def _find_location(session: SessionState, name: tuple[str, ...], path: str | None) -> str | None:
    """Return the URL that the session catalog gives a table `name` at `path`. Other catalogs give none."""
    catalog, identifier = session.catalog.resolve_table_name(name)
    memory_catalog = session.catalog.memory_catalog
    return memory_catalog.resolve_location(identifier, path) if catalog is memory_catalog else None


def _register_delta_table(session: SessionState, save: Save, name: tuple[str, ...]) -> Table | None:
    """Give `name` to the Delta table that an earlier run has left at its location, if any.

    The write then follows that table's rules. Replacing it would lose the rows outside `replaceWhere`.
    """
    path = Options(save.options).find("path")
    if path:
        may_exist = save.mode != "errorifexists"
    else:
        may_exist = save.mode == "overwrite" and not session.catalog.is_dropped(name)
    if not may_exist or normalize_format_name(save.format or "delta") != "delta":
        return None
    location = _find_location(session, name, path)
    # The first test needs no import of the Delta package.
    if location is None or not TableDirectory(location, session.context).has_delta_log():
        return None
    if creation.get_delta_provider().find_table(session, location, {}) is None:
        return None
    definition = TableDefinition(schema=None, provider="delta", location=path)
    session.catalog.create_table(name, definition, None, _CREATE_MODES[save.mode])
    return session.catalog.load_table(name)


def _create_table(session: SessionState, save: Save, name: tuple[str, ...]) -> None:
    provider = _get_provider_name(session, save)
    definition = _define_table(save, save.format and provider, Options(save.options).find("path"))
    if provider not in ("delta", "iceberg"):
        options = {key: value for key, value in save.options.items() if key.lower() != "path"}
        definition = replace(definition, options=options)
        if save.mode in ("append", "ignore") and _register_existing_files(session, save, name, definition):
            if save.mode == "append":
                _append_to_table(session, save, session.catalog.get_table(name))
            return
    checks = build_condition_checks(session, _parse_replace_where(save)) if provider == "delta" else ()
    creation.create_table(
        session, name, definition, save.data, _CREATE_MODES[save.mode], save.options, checks
    )


def _register_existing_files(
    session: SessionState, save: Save, name: tuple[str, ...], definition: TableDefinition
) -> bool:
    """Create the table `name` over any files of other apps at its location. Return whether it was created.

    An append does so even if there are none yet, so that it never replaces those of a concurrent append.
    """
    if not definition.location or session.catalog.find_record(name):
        return False
    url = _find_location(session, name, definition.location)
    if url is None:
        return False
    directory = TableDirectory(url, session.context)
    if save.mode == "ignore" and not directory.has_data():
        return False
    # With other partition columns, the table would read either the old files or the new ones.
    names, expected = directory.find_partition_columns(), [name.lower() for name in save.partition_names]
    if names is not None and list(map(str.lower, names)) != expected:
        raise AnalysisError(
            "TABLE_PARTITIONING_MISMATCH",
            f"partitionBy has {list(save.partition_names)}, but the files in {redact_url(url)} are "
            f"partitioned by {names}.",
        )
    session.catalog.create_table(name, replace(definition, schema=save.data.schema), None, "create")
    if definition.partitioning:
        run_command(session, RepairTable(name))
    return True


def _append_to_table(session: SessionState, save: Save, table: Table) -> None:
    definition = table.definition
    is_iceberg = definition.provider == "iceberg"
    if not is_iceberg and _get_provider_name(session, save).rpartition(".")[2] != definition.provider:
        raise AnalysisError(
            "TABLE_FORMAT_MISMATCH",
            f"The format of the existing table {table.name} is {definition.provider}, but the writer's is "
            f"{_get_provider_name(session, save)}.",
        )
    if (save.partition_names or not is_iceberg) and not _has_same_partitioning(save, table):
        raise _build_partitioning_error("TABLE_PARTITIONING_MISMATCH", save, table)
    if not is_iceberg:
        check_column_count(table.name, save.data.schema.names, get_table_schema(table).names)
    request = WriteRequest(matching="data_frame", options=save.options)
    write_to_table(session, table, save.data, request)


def _check_location(session: SessionState, save: Save, name: tuple[str, ...], table: Table) -> None:
    path, location = Options(save.options).find("path"), table.definition.location
    if not (path and location):
        return
    conf = session.context._driver.conf
    if normalize_url(_find_location(session, name, path) or path, conf) != normalize_url(location, conf):
        raise AnalysisError(
            "TABLE_LOCATION_MISMATCH",
            f"The existing table {table.name} is at {redact_url(location)}, not at {redact_url(path)}.",
        )


def _has_same_partitioning(save: Save, table: Table) -> bool:
    expected = [(t.kind, ".".join(t.column).lower()) for t in table.definition.partitioning]
    return [("identity", name.lower()) for name in save.partition_names] == expected


def _build_partitioning_error(condition: str, save: Save, table: Table) -> AnalysisError:
    names = [".".join(transform.column) for transform in table.definition.partitioning]
    return AnalysisError(
        condition,
        f"partitionBy has {list(save.partition_names)}, but the existing table {table.name} is partitioned "
        f"by {names}.",
    )


def _save_to_iceberg(session: SessionState, save: Save, path: str) -> None:
    """Save to a table's name or directory. Unlike `saveAsTable`, an overwrite keeps the schema."""
    name = ("iceberg", path) if "/" in path else parse_multipart_name(path)
    if save.mode not in ("append", "overwrite"):
        definition = _define_table(save, "iceberg", None)
        creation.create_table(session, name, definition, save.data, _CREATE_MODES[save.mode], save.options)
        return
    table = session.catalog.get_table(name)
    if save.mode == "append":
        _append_to_table(session, save, table)
        return
    # Spark ignores the session's partitionOverwriteMode here.
    scope = Options(save.options).find("overwrite-mode", "partitionOverwriteMode") or "static"
    is_dynamic = is_dynamic_overwrite(session, {"partitionOverwriteMode": scope})
    request = WriteRequest(
        matching="data_frame",
        mode="overwrite_partitions" if is_dynamic else "overwrite",
        options=save.options,
    )
    write_to_table(session, table, save.data, request)


def _save_to_delta_path(session: SessionState, save: Save, path: str) -> None:
    provider = creation.get_delta_provider()
    table = provider.find_table(session, path, save.options)
    if table is None:
        checks = build_condition_checks(session, _parse_replace_where(save))
        definition, write = creation.prepare_creation(
            session, _define_table(save, "delta", path), save.data, save.options, checks
        )
        provider.create_table(session, definition, replace(write, save_mode=save.mode), replaces=False)
    elif save.mode == "errorifexists":
        raise AnalysisError(
            "DELTA_PATH_EXISTS",
            f'A Delta table already exists at {redact_url(path)}. Use mode("append") or mode("overwrite").',
        )
    elif save.mode != "ignore":
        _write_to_delta(session, save, table)


def _write_to_delta(session: SessionState, save: Save, table: Table) -> None:
    request = WriteRequest(matching="data_frame", options=save.options)
    if save.mode == "overwrite":
        options, condition = Options(save.options), _parse_replace_where(save)
        replaces_schema = condition is None and options.get_boolean("overwriteSchema", False)
        is_partitioned = bool(save.partition_names if replaces_schema else table.definition.partitioning)
        is_dynamic = is_partitioned and is_dynamic_overwrite(session, save.options)
        if is_dynamic and condition and options.find("partitionOverwriteMode"):
            raise AnalysisError(
                "DELTA_REPLACE_WHERE_WITH_DYNAMIC_PARTITION_OVERWRITE",
                "The options replaceWhere and partitionOverwriteMode=dynamic exclude each other.",
            )
        if is_dynamic and replaces_schema:
            raise AnalysisError(
                "DELTA_OVERWRITE_SCHEMA_WITH_DYNAMIC_PARTITION_OVERWRITE",
                "The option overwriteSchema needs partitionOverwriteMode=static.",
            )
        if replaces_schema:
            partitioning = _define_table(save, "delta", None).partitioning
            creation.overwrite_delta_schema(session, table, save.data, partitioning, save.options)
            return
        mode: WriteMode = "overwrite_partitions" if is_dynamic and not condition else "overwrite"
        request = replace(request, mode=mode, condition=condition)
    if save.partition_names and not _has_same_partitioning(save, table):
        raise _build_partitioning_error("DELTA_METADATA_MISMATCH", save, table)
    write_to_table(session, table, save.data, request)


def _parse_replace_where(save: Save) -> OverwriteCondition | None:
    text = Options(save.options).find("replaceWhere")
    if text is None or save.mode != "overwrite":
        return None
    return OverwriteCondition(parse_expression(text), text)
