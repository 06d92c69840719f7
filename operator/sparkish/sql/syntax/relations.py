"""Unresolved relations: immutable, and equal only by identity, so the analyzer can cache them by object.

SQL clauses and DataFrame methods share a node wherever their meaning is the same.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from pyspark.sql.types import StructType

from sparkish.sql.logical.expressions import PythonFunction
from sparkish.sql.logical.plan import LogicalPlan
from sparkish.sql.syntax.expressions import Alias, Expression, FunctionCall, SortOrder

if TYPE_CHECKING:
    from sparkish.sql.logical.source import DataSource


class Relation(msgspec.Struct, frozen=True, eq=False, weakref=True):
    pass


class UnaryRelation(Relation, frozen=True):
    child: Relation


class Tagged(UnaryRelation, frozen=True):
    """A DataFrame, whose columns can be referenced by its `plan_id`."""

    plan_id: int


class Source(Relation, frozen=True):
    """Files, local rows, a range or an RDD, with a known schema."""

    source: DataSource


class Planned(Relation, frozen=True):
    """Rows that already have a logical plan, whose output has `schema`."""

    plan: LogicalPlan
    schema: StructType


class TableReference(Relation, frozen=True):
    """A table, a view, a common table expression, or a path with its format, as in parquet.`/data`."""

    parts: tuple[str, ...]
    options: Mapping[str, str] = {}
    # The operands of `VERSION AS OF` and `TIMESTAMP AS OF`.
    version: str | None = None
    timestamp: Expression | None = None


class OneRow(Relation, frozen=True):
    pass


class Values(Relation, frozen=True):
    rows: tuple[tuple[Expression, ...], ...]


class TableFunction(Relation, frozen=True):
    """`range(...)`, or a generator in `FROM`. With `function`, the call's name is not looked up."""

    call: FunctionCall
    function: PythonFunction | None = None


class Query(UnaryRelation, frozen=True):
    """The root of SQL text, with the values of its parameter markers."""

    parameters: Mapping[str | int, Expression] = {}
    # For the web view.
    text: str | None = None


class With(UnaryRelation, frozen=True):
    """Common table expressions. Each is visible to the later ones, and to itself if `is_recursive`."""

    tables: tuple[tuple[str, Relation], ...]
    is_recursive: bool = False


class SubqueryAlias(UnaryRelation, frozen=True):
    name: str


class ToDF(UnaryRelation, frozen=True):
    """Renames all columns by position."""

    names: tuple[str, ...]


class Project(UnaryRelation, frozen=True):
    """An aggregate function in `items` makes this a global aggregation."""

    items: tuple[Expression, ...]


class Filter(UnaryRelation, frozen=True):
    condition: Expression


class Pivot(msgspec.Struct, frozen=True):
    """Without `values`, a job finds them. A value may be an `Alias`, and a `struct` for several columns."""

    column: Expression
    values: tuple[Expression, ...] | None


class Aggregate(UnaryRelation, frozen=True):
    """`items` is the whole select list; for `groupBy().agg()` it starts with the keys.

    A grouping set lists indexes into `keys`. `keys` is None for `GROUP BY ALL`.
    """

    keys: tuple[Expression, ...] | None
    items: tuple[Expression, ...]
    grouping_sets: tuple[tuple[int, ...], ...] | None = None


class PivotAggregate(UnaryRelation, frozen=True):
    """`keys` is None for SQL's `PIVOT`, which groups by all columns that it does not use."""

    keys: tuple[Expression, ...] | None
    pivot: Pivot
    aggregates: tuple[Expression, ...]


class Unpivot(UnaryRelation, frozen=True):
    """Either `ids` or `values` may be None, meaning all other columns.

    Each element of `values` has one column per name in `value_names`, and an optional label.
    """

    ids: tuple[Expression, ...] | None
    values: tuple[tuple[tuple[Expression, ...], str | None], ...] | None
    variable_name: str
    value_names: tuple[str, ...]
    includes_nulls: bool = True


class Having(UnaryRelation, frozen=True):
    """`child` is the `Aggregate` or `Project` of the same query block."""

    condition: Expression


class Qualify(UnaryRelation, frozen=True):
    """`child` is the `Having`, `Aggregate` or `Project` of the same query block."""

    condition: Expression


class LateralView(UnaryRelation, frozen=True):
    generator: FunctionCall
    name: str | None
    column_names: tuple[str, ...]
    is_outer: bool


class Join(Relation, frozen=True):
    left: Relation
    right: Relation
    kind: Literal["inner", "left", "right", "full", "semi", "anti"]
    condition: Expression | None = None
    using: tuple[str, ...] = ()
    is_natural: bool = False
    is_lateral: bool = False


class SetOperation(Relation, frozen=True):
    left: Relation
    right: Relation
    kind: Literal["union", "intersect", "except"]
    is_all: bool
    is_by_name: bool = False
    allows_missing_columns: bool = False


class Deduplicate(UnaryRelation, frozen=True):
    """Without `names`, this is `DISTINCT`."""

    names: tuple[str, ...] | None = None


class Sort(UnaryRelation, frozen=True):
    """`order` may use columns that a projection below has dropped. `ORDER BY ALL` is a column named `all`."""

    order: tuple[SortOrder, ...]
    is_global: bool = True


class Limit(UnaryRelation, frozen=True):
    count: Expression | None
    offset: Expression | None = None


class Sample(UnaryRelation, frozen=True):
    """Keeps the rows whose random number is in `[lower_bound, upper_bound)`.

    `sorts_partitions` makes the row order deterministic first, as `randomSplit` needs.
    """

    lower_bound: float
    upper_bound: float
    seed: int
    with_replacement: bool = False
    sorts_partitions: bool = False


class Repartition(UnaryRelation, frozen=True):
    """Keys that are `SortOrder`s select range partitioning. Without `shuffles`, this is `coalesce`."""

    partition_count: int | None
    keys: tuple[Expression, ...] = ()
    shuffles: bool = True


class Hint(UnaryRelation, frozen=True):
    name: str
    parameters: tuple[Expression, ...] = ()


class WithColumns(UnaryRelation, frozen=True):
    columns: tuple[Alias, ...]


class RenameColumns(UnaryRelation, frozen=True):
    renames: tuple[tuple[str, str], ...]


class Drop(UnaryRelation, frozen=True):
    names: tuple[str, ...]
    columns: tuple[Expression, ...]


class ToSchema(UnaryRelation, frozen=True):
    schema: StructType


class MapPartitions(UnaryRelation, frozen=True):
    """`mapInPandas` or `mapInArrow`."""

    function: PythonFunction


class MapGroups(Relation, frozen=True):
    """`applyInPandas` or `applyInArrow`. Each input has its grouping keys; a cogroup has two inputs."""

    inputs: tuple[tuple[Relation, tuple[Expression, ...]], ...]
    function: PythonFunction


class DataFrameMethod(UnaryRelation, frozen=True):
    """A method that the analyzer defines in terms of other relations, such as `fillna` or `describe`.

    `analyzer/methods/` has one function per `name`, whose keyword parameters are `arguments`.
    """

    name: str
    arguments: Mapping[str, Any]
