"""Creates the files, or the provider's metadata, of a new table of the session catalog."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import replace
from pyspark.sql.types import StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.catalog.file_table import FileTable
from sparkish.sql.catalog.metastore import TableRecord
from sparkish.sql.catalog.warehouse import TableDirectory
from sparkish.sql.errors import AnalysisError
from sparkish.sql.logical.plan import Project
from sparkish.sql.sources.file_index import list_file_index
from sparkish.sql.sources.formats import load_source, parse_options, resolve_format_name
from sparkish.sql.syntax.table_definition import TableDefinition, Transform
from sparkish.sql.tables.catalog import Identifier
from sparkish.sql.tables.table import TableWrite
from sparkish.sql.types.nested import make_nullable
from sparkish.storage.urls import redact_url

if TYPE_CHECKING:
    from sparkish.sql.session_state import SessionState


def create_file_table(
    session: SessionState,
    identifier: Identifier,
    record: TableRecord,
    write: TableWrite | None,
    replaces: bool,
) -> TableRecord:
    """Return `record`, completed. With `replaces`, the new rows replace the directory's files."""
    definition = replace(record.definition, provider=resolve_format_name(record.definition.provider or ""))
    if write is not None:
        # The table's readers need the options that its files are written with, such as `sep`.
        options = {key: value for key, value in write.options.items() if key.lower() != "path"}
        definition = replace(definition, options={**definition.options, **options})
    if not record.is_managed:
        _reject_delta_location(session, definition)
    if definition.schema is None:
        definition = _infer_definition(session, definition, record.is_managed)
    definition, column_indexes = _move_partition_columns(session, definition)
    table = FileTable(session, identifier, replace(record, definition=definition))
    if record.definition.schema is not None:
        table.check_schema()
    if write is not None:
        plan = Project(write.plan, tuple(write.plan.output[index] for index in column_indexes))
        _write_first_rows(table, replace(write, plan=plan, schema=table.schema), replaces)
        return replace(table.record, partitions=table.discover_partitions())
    if record.is_managed:
        table.directory.remove()
        table.directory.create()
    return table.record


def _reject_delta_location(session: SessionState, definition: TableDefinition) -> None:
    """As plain files, a Delta table would show its deleted rows, and lose its log in an overwrite."""
    assert definition.location
    if TableDirectory(definition.location, session.context).has_delta_log():
        raise AnalysisError(
            "DELTA_INVALID_FORMAT",
            f"{redact_url(definition.location)} is a Delta table, but the new table's format is "
            f'{definition.provider}. Write USING delta, or format("delta").',
        )


def _write_first_rows(table: FileTable, write: TableWrite, replaces: bool) -> None:
    default_scope = table.session.settings.partition_overwrite_mode
    options = parse_options(table.merge_options({}))
    is_dynamic = (
        options.get_choice("partitionOverwriteMode", ("static", "dynamic"), default_scope) == "dynamic"
    )
    # As in Spark, a dynamic overwrite keeps the other partitions of an external table.
    keeps_partitions = is_dynamic and not table.record.is_managed
    write = replace(write, mode="overwrite_partitions" if keeps_partitions else "overwrite")
    # `errorifexists` accepts the output of an earlier attempt of the app, but no empty directory.
    may_overwrite = replaces or (table.directory.exists() and not table.directory.has_data())
    table.save_rows(write, save_mode=None if may_overwrite else "errorifexists")


def _infer_definition(
    session: SessionState, definition: TableDefinition, is_managed: bool
) -> TableDefinition:
    assert definition.location and definition.provider
    if definition.partitioning:
        raise AnalysisError("SPECIFY_PARTITION_IS_NOT_ALLOWED", "PARTITIONED BY needs a list of columns.")
    if is_managed:
        raise AnalysisError(
            "UNABLE_TO_INFER_SCHEMA", "A table needs columns, a query or a LOCATION with data."
        )
    context, settings, paths = session.context, session.settings, [definition.location]
    try:
        file_index = list_file_index(context, settings, paths, None, parse_options(definition.options))
    except AnalysisError as error:
        if error.condition != "PATH_NOT_FOUND":
            raise
        raise AnalysisError(
            "UNABLE_TO_INFER_SCHEMA", f"A table needs columns or data. {error.message}"
        ) from None
    source = load_source(context, settings, definition.provider, paths, None, definition.options, file_index)
    partitioning = tuple(Transform("identity", (name,)) for name in file_index.partition_schema.names)
    return replace(definition, schema=source.schema, partitioning=partitioning)


def _move_partition_columns(
    session: SessionState, definition: TableDefinition
) -> tuple[TableDefinition, list[int]]:
    """Return `definition` with its partition columns last, and each column's previous index."""
    assert definition.schema is not None
    names = list(map(session.catalog.normalize_name, definition.schema.names))
    partition_indexes = []
    for transform in definition.partitioning:
        if transform.kind != "identity" or len(transform.column) > 1:
            raise UnsupportedError(
                f"The partition transform {transform.kind}({'.'.join(transform.column)}) is not supported "
                f"for {definition.provider} tables. Partition by a top-level column."
            )
        partition_indexes.append(names.index(session.catalog.normalize_name(transform.column[0])))
    indexes = [index for index in range(len(names)) if index not in partition_indexes] + partition_indexes
    schema = make_nullable(StructType([definition.schema[index] for index in indexes]))
    partitioning = tuple(Transform("identity", (definition.schema[i].name,)) for i in partition_indexes)
    return replace(definition, schema=schema, partitioning=partitioning), indexes
