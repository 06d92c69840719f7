"""The interface between commands and table formats.

Commands resolve names, cast columns and check constraints. A format lists files and commits changes. It
raises `UnsupportedError` for a feature that it cannot handle, before it writes anything.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, runtime_checkable

import msgspec
from pyspark.sql.types import StructType

if TYPE_CHECKING:
    from sparkish.api.context import SparkContext
    from sparkish.api.runtime_config import RuntimeConfig
    from sparkish.sql.logical.plan import LogicalPlan
    from sparkish.sql.logical.source import DataSource
    from sparkish.sql.planner.executor import QueryExecutor
    from sparkish.sql.settings import SqlSettings
    from sparkish.sql.syntax.table_definition import TableChange, TableDefinition
    from sparkish.sql.tables.snapshot import Snapshot, SnapshotFiles


class TableSession(Protocol):
    """The part of `SessionState` that a format uses."""

    context: SparkContext
    conf: RuntimeConfig

    @property
    def settings(self) -> SqlSettings: ...

    def create_executor(self) -> QueryExecutor: ...


class TimeTravel(NamedTuple):
    """Exactly one field is set."""

    # A version number, a snapshot id, a branch or a tag.
    version: str | None = None
    # Microseconds since the epoch.
    timestamp: int | None = None


# `overwrite_partitions` replaces only the partitions that get new rows.
WriteMode = Literal["append", "overwrite", "overwrite_partitions"]


class TableWrite(msgspec.Struct, frozen=True, kw_only=True):
    """Rows to write. The output of `plan` has the order and the types of `schema`, and passes all checks."""

    plan: LogicalPlan
    # The table's schema after the write. If it differs from the current one, both change in one commit.
    schema: StructType
    mode: WriteMode = "append"
    options: Mapping[str, str] = {}
    # Only for plain files: limits `overwrite` to these text values of the leading partition columns.
    static_partition: tuple[str | None, ...] = ()
    # The mode of `DataFrameWriter.save`, if that call creates or replaces the table. It is for the history.
    save_mode: str | None = None


class Table(Protocol):
    """A table as of the time it was loaded. A write conflicts with the commits that followed."""

    @property
    def name(self) -> str:
        """The identifier or the location, for messages. It has no secret."""

    @property
    def definition(self) -> TableDefinition:
        """It has a schema and a provider."""

    def create_source(self, options: Mapping[str, str], time_travel: TimeTravel | None) -> DataSource:
        """Without time travel, here or in `options`, each query reads the version that is then current."""

    def write_rows(self, write: TableWrite) -> None: ...

    def alter_table(self, changes: Sequence[TableChange]) -> None:
        """Apply all of `changes`, or none."""


class RowRules(NamedTuple):
    """SQL expressions that each written row must satisfy, besides `NOT NULL` in the schema."""

    # Predicates by constraint name. A row for which one is false or null is rejected.
    checks: Mapping[str, str] = {}
    # By column name. A write computes the column if it omits it, and otherwise must give the same value.
    generation_expressions: Mapping[str, str] = {}


class RowChanges(NamedTuple):
    """Rows that a command changes in one way, for Delta's change data feed."""

    change_type: Literal["insert", "delete", "update_preimage", "update_postimage"]
    # It has the schema that the table has after the command.
    plan: LogicalPlan


class FileReplacement(msgspec.Struct, frozen=True, kw_only=True):
    """A copy-on-write change, which removes some files and adds rows in one commit."""

    # `WRITE` is an overwrite by predicate. `OPTIMIZE` keeps the same rows.
    operation: Literal["MERGE", "UPDATE", "DELETE", "WRITE", "OPTIMIZE"]
    # The files that the operation read. A concurrent commit conflicts if it removes or changes one of them,
    # or if it adds a file that their `filters` do not exclude.
    read_files: SnapshotFiles
    removed_files: SnapshotFiles
    # Its mode is `append`. None if the operation only removes files.
    write: TableWrite | None
    # For the table's history, such as `predicate` and `numTargetRowsUpdated`.
    parameters: Mapping[str, str] = {}
    metrics: Mapping[str, int] = {}
    # All changed rows, if the table has `delta.enableChangeDataFeed` and a removed file is rewritten.
    changes: Sequence[RowChanges] = ()


@runtime_checkable
class VersionedTable(Table, Protocol):
    """A table whose commits are atomic, and which therefore supports `MERGE`, `UPDATE` and `DELETE`."""

    def get_snapshot(self) -> Snapshot:
        """Return the loaded version."""

    def get_row_rules(self) -> RowRules: ...

    def check_writable(self, removes_rows: bool) -> None:
        """Raise if a write would be refused, so that no job runs in vain."""

    def replace_files(self, replacement: FileReplacement) -> None: ...
