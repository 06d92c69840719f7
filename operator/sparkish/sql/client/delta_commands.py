"""Converts the arguments of the `delta.tables` API to syntax, and runs its commands.

Workers import this module with a user's own, so the engine is imported inside the functions.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from pyspark.sql import Column

from sparkish.sql.connect.delta_api import find_delta_table, require_delta_table
from sparkish.sql.connect.errors import convert_errors
from sparkish.sql.parser.entry_points import parse_expression
from sparkish.sql.syntax import relations as rel
from sparkish.sql.syntax.column_names import split_column_name
from sparkish.sql.syntax.commands import Command
from sparkish.sql.syntax.expressions import Expression
from sparkish.sql.syntax.row_commands import Assignment
from sparkish.sql.tables.table import Table


class DeltaSession:
    """A `SparkSession` as the Delta API uses it. Each method raises PySpark's exceptions."""

    def __init__(self, spark: Any) -> None:
        if not hasattr(type(spark), "_sql_session"):
            raise TypeError(f"sparkSession must be a SparkSession, but is {type(spark).__name__}.")
        self._session = spark._sql_session

    def load_table(self, name: tuple[str, ...]) -> Table | None:
        """Return the table `name` if it is a Delta table."""
        with convert_errors():
            return find_delta_table(self._session.state, name)

    def require_table(self, name: tuple[str, ...]) -> None:
        with convert_errors():
            require_delta_table(self._session.state, name)

    def qualify_name(self, name: tuple[str, ...]) -> tuple[str, ...]:
        """Return a name that refers to the same table after `USE`."""
        full_name: tuple[str, ...] = self._session.state.catalog.expand_name(name)
        return full_name

    def read_table(self, name: tuple[str, ...]) -> Any:
        return self._session.create_frame(rel.TableReference(name))

    def run_command(self, command: Command) -> Any:
        """Run `command`, and return its result as a DataFrame."""
        from sparkish.sql.statements.dispatch import run_command

        with convert_errors():
            return self._session.create_frame(run_command(self._session.state, command))

    def convert_condition(self, condition: str | Column | None) -> tuple[Expression | None, str | None]:
        """Return an optional condition, and its text."""
        if condition is None:
            return None, None
        expression = self._convert_expression(condition, "condition")
        return expression, condition if isinstance(condition, str) else repr(condition._expr)

    def convert_assignments(
        self, values: Mapping[str, str | Column] | None, name: str
    ) -> tuple[Assignment, ...]:
        """Convert the argument `name`, which maps column names to SQL expressions or columns."""
        if values is None:
            raise ValueError(f"The argument {name} is required.")
        if not isinstance(values, Mapping) or not all(isinstance(key, str) for key in values):
            raise TypeError(f"{name} must be a dict whose keys are column names, but is {values!r}.")
        with convert_errors():
            return tuple(
                Assignment(split_column_name(key), self._convert_expression(value, f"{name}[{key!r}]"))
                for key, value in values.items()
            )

    def _convert_expression(self, value: str | Column, name: str) -> Expression:
        from pyspark.sql.connect.plan import Project, Range

        from sparkish.sql.connect.relations import convert_message

        if not isinstance(value, str | Column):
            raise TypeError(f"{name} must be a Column or a SQL expression, but is {type(value).__name__}.")
        with convert_errors():
            if isinstance(value, str):
                return parse_expression(value)
            # Only a plan's message includes the relations of its subqueries.
            message = Project(Range(0, 0, 1), [value]).plan(self._session.client)
            relation = convert_message(self._session.state, self._session.service.store, message)
        while isinstance(relation, rel.Tagged):
            relation = relation.child
        assert isinstance(relation, rel.Project)
        return relation.items[0]


def flatten_names(names: tuple[str | Iterable[str], ...], parameter: str) -> list[tuple[str, ...]]:
    """Return the column names of a method that takes either several names, or one list of them."""
    items = list(names[0] if len(names) == 1 and isinstance(names[0], list | tuple) else names)
    if not all(isinstance(item, str) for item in items):
        raise TypeError(f"{parameter} must be column names, but is {items!r}.")
    with convert_errors():
        return [split_column_name(str(item)) for item in items]
