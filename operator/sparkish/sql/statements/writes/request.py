"""A write to an existing table, in the one form to which SQL and both DataFrame writers translate."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import msgspec

from sparkish.sql.logical.expressions import Expression
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.tables.table import WriteMode

# How the data's columns are matched with the table's. `column_list` matches columns by name, but nested
# fields by position. `data_frame` is `name`, except that Delta does not cast.
Matching = Literal["position", "name", "column_list", "data_frame"]


class OverwriteCondition(NamedTuple):
    """Selects the rows that a write replaces."""

    predicate: sx.Expression
    # For messages.
    text: str


class WriteRequest(msgspec.Struct, frozen=True, kw_only=True):
    matching: Matching
    mode: WriteMode = "append"
    # Limits the mode `overwrite`.
    condition: OverwriteCondition | None = None
    # The constants of a `PARTITION` clause, by the table's column name. They also limit the mode `overwrite`.
    static_partition: Mapping[str, Expression] = {}
    options: Mapping[str, str] = {}
    # `INSERT WITH SCHEMA EVOLUTION`.
    evolves_schema: bool = False
