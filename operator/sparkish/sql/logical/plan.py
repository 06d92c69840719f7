"""Logical plans: immutable, and equal only by identity.

Invariants:

- The attributes in a node's expressions are outputs of its children.
- The outputs of a join's two sides have distinct ids. Otherwise a subtree and its ids may be repeated.
- `AggregateCall` occurs only at the top of an `Aggregate`'s `aggregates`, and `WindowCall` only at the top of
  a `Window`'s `items`.
- A plan may have no output columns.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import msgspec
import pyarrow as pa

from sparkish.sql.logical.expressions import Alias, Attribute, Expression, SortOrder

if TYPE_CHECKING:
    from sparkish.sql.logical.source import DataSource

JoinKind = Literal["inner", "left", "right", "full", "semi", "anti", "mark"]
BatchFunction = Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]]


class LogicalPlan(msgspec.Struct, frozen=True, eq=False, dict=True):
    @cached_property
    def output(self) -> tuple[Attribute, ...]:
        return self._compute_output()

    def _compute_output(self) -> tuple[Attribute, ...]:
        raise NotImplementedError


class LeafPlan(LogicalPlan, frozen=True):
    attributes: tuple[Attribute, ...]

    def _compute_output(self) -> tuple[Attribute, ...]:
        return self.attributes


class UnaryPlan(LogicalPlan, frozen=True):
    child: LogicalPlan

    def __post_init__(self) -> None:
        # Caching the child's output first keeps a long chain from recursing.
        self.child.output  # noqa: B018

    def _compute_output(self) -> tuple[Attribute, ...]:
        return self.child.output


class Scan(LeafPlan, frozen=True):
    """Reads the columns `column_indexes` of `source`: files, local rows, an RDD or a cached plan.

    `filters` let the source skip data. The `Filter` that they came from stays in the plan.
    """

    source: DataSource
    column_indexes: tuple[int, ...]
    filters: tuple[Expression, ...] = ()
    # The query uses at most this many of the first rows of each partition. Its `Limit` stays in the plan.
    row_limit: int | None = None
    # The program cannot observe the partitions, so the source should put more small files in each.
    merges_small_files: bool = False
    # The source should merge its partitions into this many, because each task has a high fixed cost.
    max_partition_count: int | None = None


class OneRow(LogicalPlan, frozen=True):
    """One row with no columns: the input of a query without `FROM`."""

    def _compute_output(self) -> tuple[Attribute, ...]:
        return ()


class Project(UnaryPlan, frozen=True):
    """An attribute may be repeated in `items`."""

    items: tuple[Attribute | Alias, ...]

    def _compute_output(self) -> tuple[Attribute, ...]:
        return tuple([item.attribute if isinstance(item, Alias) else item for item in self.items])


class Filter(UnaryPlan, frozen=True):
    condition: Expression


class Aggregate(UnaryPlan, frozen=True):
    """Outputs `keys`, then `aggregates`, then `grouping_id` if there are grouping sets.

    A grouping set lists indexes into `keys`. `grouping_id` is a long with one bit per key, the last key
    lowest, which is 1 if the row's grouping set omits the key.
    """

    keys: tuple[Alias, ...]
    aggregates: tuple[Alias, ...]
    grouping_sets: tuple[tuple[int, ...], ...] | None = None
    grouping_id: Attribute | None = None

    def _compute_output(self) -> tuple[Attribute, ...]:
        attributes = tuple(item.attribute for item in self.keys + self.aggregates)
        return (*attributes, self.grouping_id) if self.grouping_id else attributes


class Deduplicate(UnaryPlan, frozen=True):
    """Keeps the first row for each value of `keys`."""

    keys: tuple[Attribute, ...]


class Window(UnaryPlan, frozen=True):
    """Appends `items`, whose expressions are `WindowCall`s."""

    items: tuple[Alias, ...]

    def _compute_output(self) -> tuple[Attribute, ...]:
        return self.child.output + tuple(item.attribute for item in self.items)


class Generate(UnaryPlan, frozen=True):
    """Repeats each row once per element of its longest array, and appends one element of each array.

    The expression of an item is an array, and its attribute has the element's type. Shorter arrays are padded
    with nulls. If `is_outer`, a row without elements is kept, with nulls.
    """

    items: tuple[Alias, ...]
    is_outer: bool = False

    def _compute_output(self) -> tuple[Attribute, ...]:
        return self.child.output + tuple(item.attribute for item in self.items)


class Join(LogicalPlan, frozen=True):
    """A cross join is an inner join whose condition is true.

    A `mark` join outputs each left row and `mark`, which is whether any right row matches. If `is_lateral`,
    `right` has `OuterReference`s to `left`, which the optimizer removes.
    """

    left: LogicalPlan
    right: LogicalPlan
    kind: JoinKind
    condition: Expression
    mark: Attribute | None = None
    is_lateral: bool = False
    # Set by the planner for a `semi` or `anti` join whose hash table should have the rows of `left`.
    builds_left: bool = False

    def _compute_output(self) -> tuple[Attribute, ...]:
        left, right = self.left.output, self.right.output
        if self.kind in ("semi", "anti", "mark"):
            return (*left, self.mark) if self.mark else left
        if self.kind in ("right", "full"):
            left = _make_nullable(left)
        return left + (_make_nullable(right) if self.kind in ("left", "full") else right)


class Union(LogicalPlan, frozen=True):
    """Concatenates `children`, whose columns match `attributes` by position and type."""

    children: tuple[LogicalPlan, ...]
    attributes: tuple[Attribute, ...]

    def _compute_output(self) -> tuple[Attribute, ...]:
        return self.attributes


class Sort(UnaryPlan, frozen=True):
    """Sorts all rows, or each partition if not `is_global`."""

    order: tuple[SortOrder, ...]
    is_global: bool = True


class Limit(UnaryPlan, frozen=True):
    """Skips `offset` rows, and keeps the next `count`, or all if it is None."""

    count: int | None
    offset: int = 0


class Repartition(UnaryPlan, frozen=True):
    """A partitioning that the user requested. Without `partition_count`, the planner chooses one.

    `hash` ignores the directions of `keys`; `round_robin` and `coalesce` have no keys.
    """

    kind: Literal["hash", "range", "round_robin", "coalesce"]
    partition_count: int | None
    keys: tuple[SortOrder, ...] = ()


class BroadcastHint(UnaryPlan, frozen=True):
    """Requests that the nearest join above broadcasts this side."""


class Shared(UnaryPlan, frozen=True):
    """Computes `child` once for all `Shared` nodes of the query that have this very plan as their child."""


class MapBatches(UnaryPlan, frozen=True):
    """Applies a picklable Python function to each partition, as batches in the engine representation.

    With `group_keys`, rows whose keys are equal are consecutive in one partition. An empty tuple makes one
    group. If `appends_columns`, the function returns each input row in order, with `attributes` appended.
    """

    name: str
    function: BatchFunction
    attributes: tuple[Attribute, ...]
    group_keys: tuple[Attribute, ...] | None = None
    appends_columns: bool = False

    def _compute_output(self) -> tuple[Attribute, ...]:
        return self.child.output + self.attributes if self.appends_columns else self.attributes


def _make_nullable(attributes: tuple[Attribute, ...]) -> tuple[Attribute, ...]:
    return tuple(msgspec.structs.replace(attribute, is_nullable=True) for attribute in attributes)
