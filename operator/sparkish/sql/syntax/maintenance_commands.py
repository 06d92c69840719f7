"""The statements that inspect or reorganize a table. The name of a Delta path is `("delta", path)`."""

from __future__ import annotations

from pyspark.sql.types import StructType

from sparkish.sql.syntax.commands import Command, QueryBinder
from sparkish.sql.syntax.expressions import Expression


class DescribeHistory(Command, frozen=True):
    name: tuple[str, ...]
    limit: int | None = None


class DescribeDetail(Command, frozen=True):
    name: tuple[str, ...]


class Vacuum(Command, frozen=True):
    name: tuple[str, ...]
    retention_hours: float | None = None
    is_dry_run: bool = False


class Optimize(Command, frozen=True):
    """`condition` selects partitions."""

    name: tuple[str, ...]
    condition: Expression | None = None
    z_order_columns: tuple[tuple[str, ...], ...] = ()


class Restore(Command, frozen=True):
    """Exactly one of `version` and `timestamp` is set."""

    name: tuple[str, ...]
    version: int | None = None
    timestamp: Expression | None = None


class ConvertToDelta(Command, frozen=True):
    """`name` is `("parquet", path)`."""

    name: tuple[str, ...]
    partition_schema: StructType | None = None


class CallProcedure(Command, frozen=True):
    """`CALL catalog.system.name(...)`. An argument may be a `NamedArgument`."""

    name: tuple[str, ...]
    arguments: tuple[Expression, ...]
    bind_query: QueryBinder = lambda query: query
