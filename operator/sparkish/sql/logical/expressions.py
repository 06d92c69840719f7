"""Resolved expressions: immutable, typed, and equal when they compute the same value.

Every node has `data_type` and `is_nullable`. Settings such as ANSI mode and the time zone were applied when
the node was built, so nothing after the analyzer reads them. Output column names are not part of these trees.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any
from typing import Literal as OneOf

import msgspec
from pyspark.sql.types import DataType

from sparkish.sql.settings import SqlSettings

if TYPE_CHECKING:
    from sparkish.sql.logical.plan import LogicalPlan

_attribute_ids = itertools.count()
_DEFAULT_SETTINGS = SqlSettings()


class TreeNode(msgspec.Struct, frozen=True, cache_hash=True):
    """An expression, or a part of a plan or expression that contains expressions."""


class Expression(TreeNode, frozen=True):
    data_type: DataType
    is_nullable: bool


class Literal(Expression, frozen=True):
    """A constant in the engine representation.

    `value` is None, or a bool, int, float, Decimal, str or bytes. Dates are days and timestamps are
    microseconds since the epoch. An array or struct is a tuple, a map is a tuple of pairs, and a calendar
    interval is `(months, days, microseconds)`.
    """

    value: Any


class Attribute(Expression, frozen=True):
    """A column of a plan, identified by `id` alone. An outer join changes `is_nullable` and keeps `id`.

    `name` is only for `explain`. The names that users see belong to the analyzer, so a rename needs no node.
    """

    id: int
    name: str


class OuterReference(Expression, frozen=True):
    """A column of an enclosing query, inside a subquery or the right side of a lateral join."""

    id: int
    name: str


class Call(Expression, frozen=True):
    """A scalar function that DuckDB evaluates.

    `template` is DuckDB SQL that contains no user text. `{0}`, `{1}`, ... stand for `arguments`, and literal
    braces are doubled. An argument whose placeholder is repeated is evaluated once, before the template. Code
    generation parenthesizes the template and casts its result to `data_type`.

    `name` is for `explain`. The optimizer recognizes operators by the templates in `builders.py`.
    """

    name: str
    template: str
    arguments: tuple[Expression, ...]


class FallbackCall(Expression, frozen=True):
    """A scalar function that Python evaluates, because DuckDB cannot match Spark.

    A task calls `function(*options, *arrays)` with one Arrow array per argument, nulls included. It returns
    an array of the same length. All arrays have the engine representation. `function` is defined at module
    level.

    If `is_row_function`, it is instead called as `function(*options, *values)` for each row with no null
    argument, with values as in `Literal`; other rows give null.
    """

    name: str
    function: Callable[..., Any]
    options: tuple[Hashable, ...]
    arguments: tuple[Expression, ...]
    is_row_function: bool = False


class PythonFunction(msgspec.Struct, frozen=True):
    """A user's function, as the client sent it."""

    name: str
    # One of `pyspark.util.PythonEvalType`.
    evaluation_type: int
    # The pickle of the function and its return type.
    command: bytes
    return_type: DataType
    is_deterministic: bool = True
    # The broadcasts that `command` refers to, which must live as long as it does.
    broadcasts: tuple[object, ...] = ()
    # True for the scalar form of a table function, whose result is an array of its rows.
    returns_rows: bool = False


class PythonCall(Expression, frozen=True):
    """A call of a user's function. The last `len(keywords)` arguments are passed by keyword."""

    function: PythonFunction
    arguments: tuple[Expression, ...]
    keywords: tuple[str, ...] = ()
    # They decide how values are converted for the function.
    settings: SqlSettings = _DEFAULT_SETTINGS


class LambdaVariable(Expression, frozen=True):
    """Parameter `index` of the lambda that is nested in `depth` other lambdas."""

    depth: int
    index: int


class Lambda(Expression, frozen=True):
    """An argument of a `Call`, generated as `lambda a, b: body`. Its type is that of `body`."""

    parameters: tuple[LambdaVariable, ...]
    body: Expression


class RowIndex(Expression, frozen=True):
    """The index of the row within its task, from 0, as a long. Random functions hash it with their seed.

    It is valid only in `Project` and `Filter`, and makes an expression nondeterministic.
    """


class PartitionId(Expression, frozen=True):
    """The task's partition, as an int. It makes an expression nondeterministic."""


class InputFileName(Expression, frozen=True):
    """The URL of the file that the row was read from, or an empty string."""


class QueryStartTime(Expression, frozen=True):
    """The timestamp at which an execution of the query started. The planner replaces it with a literal."""


class SortOrder(TreeNode, frozen=True):
    expression: Expression
    is_ascending: bool = True
    nulls_first: bool = True


class AggregateCall(Expression, frozen=True):
    """One DuckDB aggregate or window function. A Spark function is a scalar expression over one or more.

    `split(call, add_partial)` returns the expression that merges partial results. It passes each partial
    aggregate, or an expression over such, to `add_partial`, which returns the partial's column, and applies
    new `AggregateCall`s to those columns. It is picklable and hashable. Without it, all rows of a group are
    sent to one task.
    """

    function: str
    arguments: tuple[Expression, ...]
    split: Callable[[AggregateCall, Callable[[Expression], Attribute]], Expression] | None = None
    is_distinct: bool = False
    filter: Expression | None = None
    order: tuple[SortOrder, ...] = ()
    ignores_nulls: bool = False
    # Whether `split` is also correct with `is_distinct`. Otherwise the planner removes duplicates first.
    splits_distinct: bool = False
    # Whether the partial results hold every input value, so that they are no smaller than the input.
    has_unreduced_partials: bool = False


class WindowFrame(TreeNode, frozen=True):
    """A bound is None if unbounded, or else a signed offset in which 0 is the current row."""

    unit: OneOf["rows", "range"]
    lower: Literal | None
    upper: Literal | None


class WindowCall(Expression, frozen=True):
    """`function` over a window. Without `frame`, the default frame of SQL applies."""

    function: AggregateCall
    partition: tuple[Expression, ...]
    order: tuple[SortOrder, ...]
    frame: WindowFrame | None


class Subquery(Expression, frozen=True):
    """A subquery, which the optimizer replaces with a join. For `in`, its rows are compared to `values`."""

    kind: OneOf["scalar", "exists", "in"]
    plan: LogicalPlan
    values: tuple[Expression, ...] = ()


class Alias(TreeNode, frozen=True):
    """Defines the column `attribute` as the value of `expression`."""

    expression: Expression
    attribute: Attribute


def create_attribute(name: str, data_type: DataType, is_nullable: bool = True) -> Attribute:
    return Attribute(data_type, is_nullable, next(_attribute_ids), name)


def create_alias(expression: Expression, name: str) -> Alias:
    return Alias(expression, create_attribute(name, expression.data_type, expression.is_nullable))
