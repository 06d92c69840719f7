"""Changes a table's columns, properties, constraints and location."""

from msgspec.structs import replace
from pyspark.sql.types import StructField, StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.catalog.definition_checks import find_field_path
from sparkish.sql.catalog.errors import build_operation_error
from sparkish.sql.errors import AnalysisError
from sparkish.sql.parser.entry_points import parse_expression
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.ddl.column_checks import analyze_expression, check_columns, is_row_expression
from sparkish.sql.syntax import catalog_commands as commands
from sparkish.sql.syntax import expressions as ex
from sparkish.sql.syntax import relations as rel
from sparkish.sql.syntax import table_definition as td
from sparkish.sql.tables.snapshot_source import SnapshotSource
from sparkish.sql.tables.table import Table, VersionedTable
from sparkish.sql.types.constants import BOOLEAN
from sparkish.sql.types.ddl import quote_name

_CONSTRAINT_PREFIX = "delta.constraints."


def alter_table(session: SessionState, command: commands.AlterTable) -> None:
    table = session.catalog.get_table(command.name)
    resolver = _ChangeResolver(session, table)
    changes = [
        resolver.resolve_change(change)
        for change in command.changes
        if not (command.if_exists and isinstance(change, td.DropColumn)) or resolver.has_column(change.column)
    ]
    _apply_changes(session, table, changes)


def add_constraint(session: SessionState, command: commands.AddConstraint) -> None:
    table = _get_delta_table(session, command.name, "ADD CONSTRAINT")
    name, text = command.constraint_name, command.predicate_text
    key = _CONSTRAINT_PREFIX + name.lower()
    if key in table.definition.properties:
        raise AnalysisError(
            "DELTA_CONSTRAINT_ALREADY_EXISTS", f"{table.name} already has the constraint {name}."
        )
    table.check_writable(removes_rows=False)
    snapshot = table.get_snapshot()
    check_constraint(session, name, text, snapshot.schema)
    is_violated = ex.FunctionCall(
        "not", (ex.FunctionCall("<=>", (parse_expression(text), ex.Literal(True, BOOLEAN))),)
    )
    # The commit conflicts with any write after this snapshot, so no row escapes the check.
    violations = rel.Filter(rel.Source(SnapshotSource(session, snapshot)), is_violated)
    if row_count := session.count_rows(rel.Query(violations)):
        raise AnalysisError(
            "DELTA_NEW_CHECK_CONSTRAINT_VIOLATION",
            f"{row_count} rows in {table.name} violate the new CHECK constraint ({text}).",
        )
    _apply_changes(session, table, [td.SetProperties({key: text})])


def drop_constraint(session: SessionState, command: commands.DropConstraint) -> None:
    table = _get_delta_table(session, command.name, "DROP CONSTRAINT")
    key = _CONSTRAINT_PREFIX + command.constraint_name.lower()
    if key in table.definition.properties:
        _apply_changes(session, table, [td.SetProperties({key: None})])
    elif not command.if_exists:
        raise AnalysisError(
            "DELTA_CONSTRAINT_DOES_NOT_EXIST", f"{table.name} has no constraint {command.constraint_name}."
        )


def set_table_location(session: SessionState, command: commands.SetTableLocation) -> None:
    table = session.catalog.get_table(command.name)
    catalog, identifier = session.catalog.resolve_table_name(command.name)
    if catalog is not session.catalog.memory_catalog or table.definition.location is None:
        raise build_operation_error(table.name, "SET LOCATION")
    session.catalog.memory_catalog.set_location(identifier, command.location)
    session.refresh_table(table)


def check_constraint(session: SessionState, name: str, text: str, schema: StructType) -> None:
    value = analyze_expression(session, text, schema)
    if value.schema[0].dataType != BOOLEAN or not is_row_expression(value):
        raise AnalysisError(
            "DELTA_NON_BOOLEAN_CHECK_CONSTRAINT",
            f"The constraint {name} ({text}) must be a deterministic boolean expression of one row.",
        )


def _apply_changes(session: SessionState, table: Table, changes: list[td.TableChange]) -> None:
    if changes:
        table.alter_table(changes)
        session.refresh_table(table)


def _get_delta_table(session: SessionState, name: commands.Name, operation: str) -> VersionedTable:
    table = session.catalog.get_table(name)
    if table.definition.provider != "delta" or not isinstance(table, VersionedTable):
        raise build_operation_error(table.name, operation)
    return table


class _ChangeResolver:
    """Spells the columns of one statement's changes as the table's schema does."""

    def __init__(self, session: SessionState, table: Table) -> None:
        assert table.definition.schema is not None
        self._session = session
        self._table = table
        self._schema = table.definition.schema
        # The columns that the statement has added so far, by their normalized paths.
        self._added_columns: dict[commands.Name, commands.Name] = {}

    def has_column(self, column: commands.Name) -> bool:
        return self._find_column(column) is not None

    def resolve_change(self, change: td.TableChange) -> td.TableChange:
        match change:
            case td.SetProperties():
                if any(
                    key.lower().startswith(_CONSTRAINT_PREFIX) for key, v in change.properties.items() if v
                ):
                    raise UnsupportedError(
                        "A property cannot add a constraint. Use ALTER TABLE ... ADD CONSTRAINT."
                    )
            case td.AddColumn():
                parent = self._get_column(change.parent)
                self._check_new_field(change.field)
                column = (*parent, change.field.name)
                self._check_unused_name(column)
                self._added_columns[self._normalize_path(column)] = column
                return replace(change, parent=parent)
            case td.MoveColumn():
                column = self._get_column(change.column)
                return td.MoveColumn(
                    column, change.after and self._get_column((*column[:-1], change.after))[-1]
                )
            case td.RenameColumn():
                column = self._get_column(change.column)
                self._check_unused_name((*column[:-1], change.new_name))
                return replace(change, column=column)
            case td.DropColumn() | td.AlterColumn():
                return replace(change, column=self._get_column(change.column))
            case td.ChangePartitioning():
                return td.ChangePartitioning(*map(self._resolve_transform, (change.dropped, change.added)))
        return change

    def _resolve_transform(self, transform: td.Transform | None) -> td.Transform | None:
        """A name that is not a column's may be that of a partition field, which the format resolves."""
        return transform and replace(
            transform, column=self._find_column(transform.column) or transform.column
        )

    def _check_new_field(self, field: StructField) -> None:
        if field.metadata.keys() & {td.DEFAULT_VALUE_KEY, td.GENERATION_EXPRESSION_KEY}:
            raise UnsupportedError(
                f"Adding the column `{field.name}` with DEFAULT or GENERATED is not supported."
            )
        check_columns(self._session, [field], self._schema, self._table.definition.provider or "")

    def _check_unused_name(self, column: commands.Name) -> None:
        if self.has_column(column):
            is_versioned = isinstance(self._table, VersionedTable)
            raise AnalysisError(
                "FIELD_ALREADY_EXISTS" if is_versioned else "COLUMN_ALREADY_EXISTS",
                f"The column {quote_name(column)} already exists in {self._table.name}.",
            )

    def _find_column(self, column: commands.Name) -> commands.Name | None:
        is_iceberg = self._table.definition.provider == "iceberg"
        if (fields := find_field_path(self._schema, column, self._session.settings, is_iceberg)) is not None:
            return tuple(field.name for field in fields)
        return self._added_columns.get(self._normalize_path(column))

    def _get_column(self, column: commands.Name) -> commands.Name:
        if (resolved := self._find_column(column)) is not None:
            return resolved
        raise AnalysisError(
            "UNRESOLVED_COLUMN.WITH_SUGGESTION",
            f"{self._table.name} has no column {quote_name(column)}. "
            f"Its columns are {', '.join(self._schema.names)}.",
        )

    def _normalize_path(self, column: commands.Name) -> commands.Name:
        return tuple(map(self._session.catalog.normalize_name, column))
