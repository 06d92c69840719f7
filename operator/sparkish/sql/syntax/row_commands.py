"""The statements that change or remove rows of a table: `MERGE`, `UPDATE`, `DELETE` and `TRUNCATE`."""

from __future__ import annotations

from typing import Literal

import msgspec

from sparkish.sql.syntax.catalog_commands import PartitionSpec
from sparkish.sql.syntax.commands import Command
from sparkish.sql.syntax.expressions import Expression
from sparkish.sql.syntax.relations import OneRow, Relation

MergeAction = Literal["update", "delete", "insert"]


class Target(msgspec.Struct, frozen=True):
    """The table that a command changes."""

    name: tuple[str, ...]
    alias: str | None = None
    # The DataFrame of a `DeltaTable`, whose columns the command's expressions may refer to as `df["a"]`.
    frame: Relation | None = None


class Assignment(msgspec.Struct, frozen=True):
    """`column` may start with the target's name or alias, and may end with the names of nested fields."""

    column: tuple[str, ...]
    value: Expression


class MergeClause(msgspec.Struct, frozen=True):
    """A `WHEN` clause. `assignments` is None for `UPDATE SET *` and `INSERT *`."""

    action: MergeAction
    condition: Expression | None = None
    assignments: tuple[Assignment, ...] | None = ()
    # The SQL text of `condition`, for the table's history.
    condition_text: str | None = None


class RowCommand(Command, frozen=True):
    """`condition` is the `WHERE` or `ON` clause."""

    target: Target
    condition: Expression | None = None
    condition_text: str | None = None
    # `OneRow` inside the statement's `WITH` clause and parameters, which all parts of the command can use.
    query: Relation = msgspec.field(default_factory=OneRow)


class Delete(RowCommand, frozen=True):
    pass


class Update(RowCommand, frozen=True, kw_only=True):
    assignments: tuple[Assignment, ...]


class Merge(RowCommand, frozen=True, kw_only=True):
    source: Relation
    matched: tuple[MergeClause, ...] = ()
    not_matched: tuple[MergeClause, ...] = ()
    not_matched_by_source: tuple[MergeClause, ...] = ()
    evolves_schema: bool = False


class Truncate(Command, frozen=True):
    name: tuple[str, ...]
    partition: PartitionSpec = msgspec.field(default_factory=dict)
