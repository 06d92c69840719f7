"""The `INSERT` statements."""

from collections.abc import Mapping

from sparkish.sql.syntax.commands import Command
from sparkish.sql.syntax.expressions import Expression
from sparkish.sql.syntax.relations import Relation


class Insert(Command, frozen=True, kw_only=True):
    name: tuple[str, ...]
    query: Relation
    overwrites: bool = False
    columns: tuple[str, ...] = ()
    is_by_name: bool = False
    # The `PARTITION` clause. The value of a dynamic partition column is None.
    partition: Mapping[str, Expression | None] = {}
    if_partition_not_exists: bool = False
    # `REPLACE WHERE`.
    condition: Expression | None = None
    condition_text: str = ""
    options: Mapping[str, str] = {}
    evolves_schema: bool = False


class InsertDirectory(Command, frozen=True, kw_only=True):
    """`INSERT OVERWRITE DIRECTORY`. Without `path`, the option of that name has the directory."""

    path: str | None
    format: str
    options: Mapping[str, str]
    query: Relation
