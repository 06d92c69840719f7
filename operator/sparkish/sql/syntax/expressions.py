"""Unresolved expressions. Names are as the user wrote them.

Operators are function calls with the names that the Connect client sends: `+`, `-`, `*`, `/`, `%`, `div`,
`negative`, `positive`, `==`, `<=>`, `<`, `and`, `or`, `not`, `&`, `|`, `^`, `~`, `in`, `like`, `ilike`,
`rlike`, `isnull`, `isnotnull`, `between`, and `when` (condition, value, ..., optional default).
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from typing import Literal as OneOf

import msgspec
from pyspark.sql.types import DataType

from sparkish.sql.logical.expressions import PythonFunction

if TYPE_CHECKING:
    from sparkish.sql.syntax.relations import Relation


class Expression(msgspec.Struct, frozen=True):
    pass


class Literal(Expression, frozen=True):
    """`value` is as in the resolved `Literal`."""

    value: Any
    data_type: DataType


class DatetimeLiteral(Expression, frozen=True):
    """`DATE '...'` or `TIMESTAMP '...'`, whose value may depend on the session's time zone."""

    text: str
    data_type: DataType


class Parameter(Expression, frozen=True):
    """A parameter marker: `:name`, or the `?` with this zero-based index."""

    key: str | int


class ColumnReference(Expression, frozen=True):
    """A column, a lambda parameter, or a field of either. `df["a"]` has the `plan_id` of `df`."""

    parts: tuple[str, ...]
    plan_id: int | None = None


class ColumnOrdinal(Expression, frozen=True):
    """An integer in `GROUP BY` or `ORDER BY`: the select item at this one-based position."""

    position: int


class Star(Expression, frozen=True):
    """All columns, those of a relation, or the fields of a struct, except `excluded`."""

    qualifier: tuple[str, ...] = ()
    plan_id: int | None = None
    excluded: tuple[ColumnReference, ...] = ()


class ColumnRegex(Expression, frozen=True):
    pattern: str
    plan_id: int | None = None


class FunctionCall(Expression, frozen=True):
    """`ignores_nulls` is None without `IGNORE NULLS` or `RESPECT NULLS`. `order` is `WITHIN GROUP`."""

    name: str
    arguments: tuple[Expression, ...]
    is_distinct: bool = False
    filter: Expression | None = None
    ignores_nulls: bool | None = None
    order: tuple[SortOrder, ...] = ()


class PythonCall(Expression, frozen=True):
    function: PythonFunction
    arguments: tuple[Expression, ...]


class NamedArgument(Expression, frozen=True):
    name: str
    value: Expression


class Cast(Expression, frozen=True):
    """Without `mode`, the session's ANSI setting applies."""

    operand: Expression
    data_type: DataType
    mode: OneOf["ansi", "legacy", "try"] | None = None


class Alias(Expression, frozen=True):
    """Only a generator can have several names."""

    operand: Expression
    names: tuple[str, ...]
    metadata: dict[str, Any] | None = None


class SortOrder(Expression, frozen=True):
    operand: Expression
    is_ascending: bool = True
    nulls_first: bool = True


class ExtractValue(Expression, frozen=True):
    """`operand[key]` or `operand.key`: a struct's field, an array's element or a map's value."""

    operand: Expression
    key: Expression


class UpdateField(Expression, frozen=True):
    """`withField`, or `dropFields` if `value` is None."""

    operand: Expression
    path: tuple[str, ...]
    value: Expression | None


class Lambda(Expression, frozen=True):
    parameters: tuple[str, ...]
    body: Expression


class WindowFrame(msgspec.Struct, frozen=True):
    """A bound is `unbounded`, `current`, or an offset, which is negative for `PRECEDING`."""

    unit: OneOf["rows", "range"]
    lower: Expression | OneOf["unbounded", "current"]
    upper: Expression | OneOf["unbounded", "current"]


class WindowCall(Expression, frozen=True):
    """The parser has already replaced the names of a `WINDOW` clause."""

    function: Expression
    partition: tuple[Expression, ...] = ()
    order: tuple[SortOrder, ...] = ()
    frame: WindowFrame | None = None


class Subquery(Expression, frozen=True):
    kind: OneOf["scalar", "exists", "in"]
    relation: Relation
    values: tuple[Expression, ...] = ()
