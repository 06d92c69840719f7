"""A resolved expression, with the names that Spark derives from its syntax."""

from typing import Any

import msgspec

from sparkish.sql.analyzer.scope import Column
from sparkish.sql.logical.expressions import Expression


class Resolved(msgspec.Struct, frozen=True):
    expression: Expression
    # The expression as the name of an enclosing expression shows it, such as `s.a` or `a AS b`.
    text: str
    # The name of the output column, if it is not `text`.
    name: str | None = None
    # The name of the field in `struct(...)`, if the expression is a column, a field or an alias.
    field_name: str | None = None
    # Set if the expression is a column of the input, which a projection passes through.
    column: Column | None = None
    metadata: dict[str, Any] | None = None

    @property
    def output_name(self) -> str:
        return self.text if self.name is None else self.name


def resolve_column(column: Column, name: str | None = None) -> Resolved:
    """Return a reference to `column`. `name` is its name as the query spells it."""
    name = column.name if name is None else name
    return Resolved(column.attribute, name, name, name, column, column.metadata)
