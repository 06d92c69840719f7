"""The builders of `delta.tables`, which collect the parts of `MERGE`, `OPTIMIZE` and `CREATE TABLE`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace
from pyspark.sql import Column
from pyspark.sql.types import DataType, StructField, StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.client.delta_commands import DeltaSession, flatten_names
from sparkish.sql.client.hooks import build_unsupported_member
from sparkish.sql.connect.delta_api import build_column, build_create_command
from sparkish.sql.connect.errors import convert_errors
from sparkish.sql.parser.entry_points import parse_data_type, parse_multipart_name
from sparkish.sql.syntax import row_commands as rows
from sparkish.sql.syntax.catalog_commands import CreateMode
from sparkish.sql.syntax.expressions import FunctionCall
from sparkish.sql.syntax.maintenance_commands import Optimize
from sparkish.sql.syntax.table_definition import TableDefinition, Transform
from sparkish.sql.types.char_types import replace_char_types

if TYPE_CHECKING:
    from sparkish.sql.client.delta_table import DeltaTable

_Condition = str | Column | None
_Values = Mapping[str, str | Column] | None


class DeltaMergeBuilder:
    """The result of `DeltaTable.merge`. It is immutable: each method returns a new builder."""

    def __init__(
        self,
        session: DeltaSession,
        command: rows.Merge,
        build_target: Callable[[], rows.Target],
        arguments: tuple[object, ...],
    ) -> None:
        """`arguments` keeps alive the DataFrames whose columns `command` refers to."""
        self._session = session
        self._command = command
        self._build_target = build_target
        self._arguments = arguments

    def whenMatchedUpdate(self, condition: _Condition = None, set: _Values = None) -> DeltaMergeBuilder:
        return self._add_clause(
            "matched", "update", condition, self._session.convert_assignments(set, "set"), set
        )

    def whenMatchedUpdateAll(self, condition: _Condition = None) -> DeltaMergeBuilder:
        return self._add_clause("matched", "update", condition, None)

    def whenMatchedDelete(self, condition: _Condition = None) -> DeltaMergeBuilder:
        return self._add_clause("matched", "delete", condition, ())

    def whenNotMatchedInsert(self, condition: _Condition = None, values: _Values = None) -> DeltaMergeBuilder:
        assignments = self._session.convert_assignments(values, "values")
        return self._add_clause("not_matched", "insert", condition, assignments, values)

    def whenNotMatchedInsertAll(self, condition: _Condition = None) -> DeltaMergeBuilder:
        return self._add_clause("not_matched", "insert", condition, None)

    def whenNotMatchedBySourceUpdate(
        self, condition: _Condition = None, set: _Values = None
    ) -> DeltaMergeBuilder:
        assignments = self._session.convert_assignments(set, "set")
        return self._add_clause("not_matched_by_source", "update", condition, assignments, set)

    def whenNotMatchedBySourceDelete(self, condition: _Condition = None) -> DeltaMergeBuilder:
        return self._add_clause("not_matched_by_source", "delete", condition, ())

    def withSchemaEvolution(self) -> DeltaMergeBuilder:
        return self._replace_command(replace(self._command, evolves_schema=True))

    def execute(self) -> Any:
        """Run the merge, and return a DataFrame with its row counts."""
        return self._session.run_command(replace(self._command, target=self._build_target()))

    def _add_clause(
        self,
        kind: str,
        action: rows.MergeAction,
        condition: _Condition,
        assignments: tuple[rows.Assignment, ...] | None,
        values: _Values = None,
    ) -> DeltaMergeBuilder:
        """Append a clause to the field `kind` of the command. `assignments` was converted from `values`."""
        expression, text = self._session.convert_condition(condition)
        clauses = (*getattr(self._command, kind), rows.MergeClause(action, expression, assignments, text))
        return self._replace_command(replace(self._command, **{kind: clauses}), condition, values)

    def _replace_command(self, command: rows.Merge, *arguments: object) -> DeltaMergeBuilder:
        return DeltaMergeBuilder(self._session, command, self._build_target, self._arguments + arguments)


class DeltaOptimizeBuilder:
    """The result of `DeltaTable.optimize`."""

    def __init__(self, session: DeltaSession, command: Optimize) -> None:
        self._session = session
        self._command = command

    def where(self, partitionFilter: str) -> Self:
        """Select partitions. Several calls select those that satisfy all of their filters."""
        condition, _ = self._session.convert_condition(partitionFilter)
        if condition and self._command.condition:
            condition = FunctionCall("and", (self._command.condition, condition))
        self._command = replace(self._command, condition=condition)
        return self

    def executeCompaction(self) -> Any:
        return self._session.run_command(self._command)

    def executeZOrderBy(self, *cols: str | Iterable[str]) -> Any:
        columns = tuple(flatten_names(cols, "cols"))
        return self._session.run_command(replace(self._command, z_order_columns=columns))


class DeltaTableBuilder:
    """The result of `DeltaTable.create`, `createIfNotExists`, `replace` and `createOrReplace`."""

    def __init__(
        self, session: DeltaSession, mode: CreateMode, load_table: Callable[[tuple[str, ...]], DeltaTable]
    ) -> None:
        self._session = session
        self._mode = mode
        self._load_table = load_table
        self._name: tuple[str, ...] | None = None
        self._definition = TableDefinition(schema=None, provider="delta")

    def tableName(self, identifier: str) -> Self:
        with convert_errors():
            self._name = parse_multipart_name(identifier)
        return self

    def location(self, location: str) -> Self:
        return self._update_definition(location=os.fspath(location))

    def comment(self, comment: str) -> Self:
        return self._update_definition(comment=comment)

    def addColumn(
        self,
        colName: str,
        dataType: str | DataType,
        nullable: bool = True,
        generatedAlwaysAs: str | None = None,
        generatedByDefaultAs: Any = None,
        comment: str | None = None,
    ) -> Self:
        if generatedByDefaultAs is not None or not isinstance(generatedAlwaysAs, str | None):
            raise UnsupportedError(f"The identity column `{colName}` is not supported.")
        with convert_errors():
            data_type = parse_data_type(dataType) if isinstance(dataType, str) else dataType
        return self.addColumns([build_column(colName, data_type, nullable, generatedAlwaysAs, comment)])

    def addColumns(self, cols: StructType | Iterable[StructField]) -> Self:
        fields = [*(self._definition.schema or ()), *map(replace_char_types, cols)]
        return self._update_definition(schema=StructType(fields))

    def partitionedBy(self, *cols: str | Iterable[str]) -> Self:
        partitioning = tuple(Transform("identity", name) for name in flatten_names(cols, "cols"))
        return self._update_definition(partitioning=partitioning)

    clusterBy = build_unsupported_member(
        "DeltaTableBuilder.clusterBy", "Use partitionedBy, or optimize().executeZOrderBy."
    )

    def property(self, key: str, value: str) -> Self:
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError(f"key and value must be strings, but are {key!r} and {value!r}.")
        return self._update_definition(properties={**self._definition.properties, key: value})

    def execute(self) -> DeltaTable:
        with convert_errors():
            command = build_create_command(self._name, self._definition, self._mode)
        self._session.run_command(command)
        return self._load_table(command.name)

    def _update_definition(self, **changes: Any) -> Self:
        self._definition = replace(self._definition, **changes)
        return self
