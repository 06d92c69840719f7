"""The statements that define and describe databases, tables and persistent views."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from sparkish.sql.syntax.commands import Command
from sparkish.sql.syntax.relations import Relation
from sparkish.sql.syntax.table_definition import TableChange, TableDefinition

Name = tuple[str, ...]
# The text of each named partition column's value. None is a null value.
PartitionSpec = Mapping[str, str | None]
CreateMode = Literal["create", "create_if_not_exists", "replace", "create_or_replace"]


class CreateDatabase(Command, frozen=True):
    """`properties` includes `comment` and `location`."""

    name: Name
    properties: Mapping[str, str]
    if_not_exists: bool = False


class AlterDatabase(Command, frozen=True):
    """A value of None removes the key."""

    name: Name
    properties: Mapping[str, str | None]


class DropDatabase(Command, frozen=True):
    name: Name
    if_exists: bool = False
    cascades: bool = False


class DescribeDatabase(Command, frozen=True):
    name: Name
    is_extended: bool = False


class UseCatalog(Command, frozen=True):
    name: str


class ShowCatalogs(Command, frozen=True):
    pattern: str | None = None


class ShowCurrentNamespace(Command, frozen=True):
    pass


class CreateTable(Command, frozen=True):
    """`CREATE TABLE` or `REPLACE TABLE`, without a query."""

    name: Name
    definition: TableDefinition
    mode: CreateMode = "create"


class CreateTableAsSelect(Command, frozen=True):
    """`CREATE TABLE` or `REPLACE TABLE` with a query. The schema of `definition` is None."""

    name: Name
    definition: TableDefinition
    query: Relation
    mode: CreateMode = "create"


class CreateTableLike(Command, frozen=True):
    """`definition` has only the clauses that the statement gives."""

    name: Name
    source_name: Name
    definition: TableDefinition
    mode: CreateMode = "create"


class DropTable(Command, frozen=True):
    name: Name
    if_exists: bool = False
    purges: bool = False


class RenameTable(Command, frozen=True):
    name: Name
    new_name: Name
    is_view: bool = False


class AlterTable(Command, frozen=True):
    """The columns in `changes` are spelled as in the statement. `if_exists` applies to dropped columns."""

    name: Name
    changes: tuple[TableChange, ...]
    if_exists: bool = False


class SetTableLocation(Command, frozen=True):
    name: Name
    location: str


class AddConstraint(Command, frozen=True):
    name: Name
    constraint_name: str
    predicate_text: str


class DropConstraint(Command, frozen=True):
    name: Name
    constraint_name: str
    if_exists: bool = False


class AddPartitions(Command, frozen=True):
    """Each partition has an optional location."""

    name: Name
    partitions: tuple[tuple[PartitionSpec, str | None], ...]
    if_not_exists: bool = False


class DropPartitions(Command, frozen=True):
    name: Name
    partitions: tuple[PartitionSpec, ...]
    if_exists: bool = False


class RepairTable(Command, frozen=True):
    """Adds the partitions that have a directory, and drops those that have none."""

    name: Name
    adds_partitions: bool = True
    drops_partitions: bool = False


class ShowPartitions(Command, frozen=True):
    name: Name
    partition: PartitionSpec


class AnalyzeTable(Command, frozen=True):
    name: Name
    counts_rows: bool = True
    column_names: tuple[str, ...] = ()


class DescribeTable(Command, frozen=True):
    name: Name
    is_extended: bool = False
    column: Name | None = None


class ShowTableProperties(Command, frozen=True):
    name: Name
    key: str | None = None


class ShowCreateTable(Command, frozen=True):
    name: Name


class CreatePersistentView(Command, frozen=True):
    """`CREATE VIEW`, or `ALTER VIEW ... AS` if `mode` is `replace`. A column has a name and a comment."""

    name: Name
    query: Relation
    query_text: str
    mode: CreateMode = "create"
    columns: tuple[tuple[str, str | None], ...] = ()
    comment: str | None = None
    properties: Mapping[str, str] = {}


class AlterViewProperties(Command, frozen=True):
    """A value of None removes the key."""

    name: Name
    properties: Mapping[str, str | None]
