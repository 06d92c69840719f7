"""SQL statements other than queries. A name is a tuple of its dot-separated parts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Literal

import msgspec
from pyspark.sql.types import StructType

from sparkish.sql.syntax.relations import Relation

# Supplies a relation with the values of the statement's parameter markers, and with its DataFrames.
QueryBinder = Callable[[Relation], Relation]


class Command(msgspec.Struct, frozen=True):
    """Before it runs, its field `query` is bound, and its field `bind_query` is set to the `QueryBinder`."""


class CreateView(Command, frozen=True):
    """`CREATE TEMPORARY VIEW ... AS`. A column list is a `ToDF` in `query`."""

    name: str
    query: Relation
    is_global: bool = False
    replaces: bool = False


class CreateViewUsing(Command, frozen=True):
    """`CREATE TEMPORARY VIEW ... USING format OPTIONS (...)`. The option `path` names the files."""

    name: str
    format: str
    schema: StructType | None
    options: Mapping[str, str]
    is_global: bool = False
    replaces: bool = False


class DropView(Command, frozen=True):
    name: tuple[str, ...]
    if_exists: bool = False


class SetConfiguration(Command, frozen=True):
    """`SET key=value`. Without `value` it shows the key, and without `key` all keys that are set."""

    key: str | None = None
    value: str | None = None


class SetTimeZone(Command, frozen=True):
    """`zone` is None for `LOCAL`, the system's zone."""

    zone: str | None


class ResetConfiguration(Command, frozen=True):
    """Without `key`, this resets all keys."""

    key: str | None = None


class CacheTable(Command, frozen=True):
    """With `query`, this first creates the temporary view `name`. `storage_level` is uppercase."""

    name: tuple[str, ...]
    query: Relation | None = None
    is_lazy: bool = False
    storage_level: str | None = None


class UncacheTable(Command, frozen=True):
    name: tuple[str, ...]
    if_exists: bool = False


class ClearCache(Command, frozen=True):
    pass


class RefreshTable(Command, frozen=True):
    name: tuple[str, ...]


class RefreshPath(Command, frozen=True):
    path: str


class Explain(Command, frozen=True):
    query: Relation
    mode: Literal["simple", "extended", "codegen", "cost", "formatted"] = "simple"


class DescribeQuery(Command, frozen=True):
    query: Relation


class ShowTables(Command, frozen=True):
    """In the `pattern` of any `SHOW`, `*` matches any text and `|` separates alternatives."""

    database: tuple[str, ...] | None = None
    pattern: str | None = None


class ShowViews(Command, frozen=True):
    database: tuple[str, ...] | None = None
    pattern: str | None = None


class ShowDatabases(Command, frozen=True):
    catalog: tuple[str, ...] | None = None
    pattern: str | None = None


class ShowFunctions(Command, frozen=True):
    scope: Literal["all", "user", "system"] = "all"
    database: tuple[str, ...] | None = None
    pattern: str | None = None


class ShowColumns(Command, frozen=True):
    name: tuple[str, ...]


class UseDatabase(Command, frozen=True):
    """`name` may be, or start with, a catalog's name."""

    name: tuple[str, ...]
