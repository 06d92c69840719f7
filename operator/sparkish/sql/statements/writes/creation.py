"""Creates or replaces a table with the rows of a query."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from sparkish.settings import sql as sql_keys
from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.catalog.providers import find_provider
from sparkish.sql.functions.records.schemas import require_unique_names
from sparkish.sql.logical.expressions import create_alias
from sparkish.sql.logical.plan import Project
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.column_assignment import ColumnAssigner
from sparkish.sql.statements.row_checks import RowCheck, add_row_checks
from sparkish.sql.statements.schema_evolution import derive_table_schema
from sparkish.sql.syntax.catalog_commands import CreateMode, CreateTableAsSelect
from sparkish.sql.syntax.table_definition import TableDefinition, Transform
from sparkish.sql.tables.catalog import TableProvider
from sparkish.sql.tables.table import RowRules, Table, TableWrite

_DELTA_CONSTRAINT_PREFIX = "delta.constraints."


def run_create_table_as_select(session: SessionState, command: CreateTableAsSelect) -> None:
    definition, data = command.definition, session.analyze(command.query)
    create_table(session, command.name, definition, data, command.mode, definition.options)


def create_table(
    session: SessionState,
    name: tuple[str, ...],
    definition: TableDefinition,
    data: AnalyzedRelation,
    mode: CreateMode,
    options: Mapping[str, str],
    checks: Sequence[RowCheck] = (),
) -> None:
    """Create the table `name` with the schema and the rows of `data`."""
    if definition.provider is None and len(name) == 2 and name[0].lower() == "delta" and "/" in name[1]:
        definition = replace(definition, provider="delta")
    session.catalog.create_table(name, *prepare_creation(session, definition, data, options, checks), mode)


def overwrite_delta_schema(
    session: SessionState,
    table: Table,
    data: AnalyzedRelation,
    partitioning: tuple[Transform, ...],
    options: Mapping[str, str],
) -> None:
    """Replace the rows, the schema and the partitioning of `table`. It keeps its properties."""
    definition = replace(table.definition, partitioning=partitioning)
    definition, write = prepare_creation(session, definition, data, options)
    if partitioning == table.definition.partitioning:
        table.write_rows(replace(write, mode="overwrite"))
    else:
        write = replace(write, save_mode="overwrite")
        get_delta_provider().create_table(session, definition, write, replaces=True)
    session.refresh_table(table)


def get_delta_provider() -> TableProvider:
    provider = find_provider("delta")
    assert provider is not None
    return provider


def prepare_creation(
    session: SessionState,
    definition: TableDefinition,
    data: AnalyzedRelation,
    options: Mapping[str, str],
    checks: Sequence[RowCheck] = (),
) -> tuple[TableDefinition, TableWrite]:
    """Return `definition` with the schema that `data` implies, and the write of its rows."""
    provider = definition.provider or sql_keys.DEFAULT_SOURCE.read(session.conf.values).lower()
    require_unique_names(data.schema, session.settings.is_case_sensitive)
    schema = derive_table_schema(data.schema, provider)
    assigner = ColumnAssigner(session, "the new table", provider)
    values = dict(zip(data.schema.names, data.plan.output, strict=True))
    plan = Project(
        data.plan, tuple(create_alias(assigner.assign_value(values[f.name], f), f.name) for f in schema)
    )
    constraints = {
        key[len(_DELTA_CONSTRAINT_PREFIX) :]: text
        for key, text in definition.properties.items()
        if provider == "delta" and key.lower().startswith(_DELTA_CONSTRAINT_PREFIX)
    }
    checked_plan = add_row_checks(session, plan, schema, RowRules(constraints), provider, checks)
    write = TableWrite(plan=checked_plan, schema=schema, options=options)
    return replace(definition, schema=schema), write
