"""What defines a table, and the changes of `ALTER TABLE`. Commands and table formats share these."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

import msgspec
from pyspark.sql.types import DataType, StructField, StructType

# Keys of a column's metadata, as Spark and Delta store them. Each value is SQL text.
DEFAULT_VALUE_KEY = "CURRENT_DEFAULT"
GENERATION_EXPRESSION_KEY = "delta.generationExpression"

TransformKind = Literal["identity", "years", "months", "days", "hours", "bucket", "truncate"]


class Transform(msgspec.Struct, frozen=True):
    """An item of `PARTITIONED BY`. `argument` is the bucket count or the truncation width."""

    kind: TransformKind
    column: tuple[str, ...]
    argument: int | None = None


class TableDefinition(msgspec.Struct, frozen=True, kw_only=True):
    """A table without its rows. A column's comment is the key `comment` of its field's metadata."""

    # None only in a request to create a table, if existing data or a query supplies it.
    schema: StructType | None
    # The lowercase format, such as `parquet`, `delta` or `iceberg`. None selects the catalog's default.
    provider: str | None = None
    partitioning: tuple[Transform, ...] = ()
    # A URL or a path. None lets the catalog choose.
    location: str | None = None
    properties: Mapping[str, str] = {}
    options: Mapping[str, str] = {}
    comment: str | None = None


class TableChange(msgspec.Struct, frozen=True):
    """One change. A `column` is a path through nested structs, spelled as in the table's schema."""


class SetProperties(TableChange, frozen=True):
    """A value of None removes the key. The key `comment` is the table's comment."""

    properties: Mapping[str, str | None]


class AddColumn(TableChange, frozen=True):
    """Appends `field` to the struct at `parent`, which is empty for the table itself."""

    parent: tuple[str, ...]
    field: StructField


class DropColumn(TableChange, frozen=True):
    column: tuple[str, ...]


class RenameColumn(TableChange, frozen=True):
    column: tuple[str, ...]
    new_name: str


class MoveColumn(TableChange, frozen=True):
    """Moves `column` after its sibling `after`, or to the first position if that is None."""

    column: tuple[str, ...]
    after: str | None


class AlterColumn(TableChange, frozen=True):
    """A field that is None leaves that property unchanged."""

    column: tuple[str, ...]
    data_type: DataType | None = None
    is_nullable: bool | None = None
    comment: str | None = None


class ChangePartitioning(TableChange, frozen=True):
    """Iceberg's `ADD`, `DROP` and `REPLACE PARTITION FIELD`."""

    dropped: Transform | None = None
    added: Transform | None = None


class SetReference(TableChange, frozen=True, kw_only=True):
    """Creates or replaces an Iceberg branch or tag. None is the current snapshot, or the old retention."""

    kind: Literal["branch", "tag"]
    name: str
    creates: bool
    replaces: bool
    if_not_exists: bool
    snapshot_id: int | None
    max_age_ms: int | None
    min_snapshot_count: int | None
    max_snapshot_age_ms: int | None


class DropReference(TableChange, frozen=True):
    kind: Literal["branch", "tag"]
    name: str
    if_exists: bool


class SetWriteOrder(TableChange, frozen=True):
    """Iceberg's `WRITE ORDERED BY` and its variants."""

    # Each key with whether it is ascending, and whether nulls are first.
    order: tuple[tuple[Transform, bool, bool], ...]
    distribution_mode: Literal["none", "hash", "range"]
