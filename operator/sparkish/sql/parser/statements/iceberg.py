"""The productions for Iceberg's SQL extensions: `CALL`, and `ALTER TABLE` for references and write orders."""

from typing import Literal

from sparkish.sql.parser.query_parser import QueryParser
from sparkish.sql.parser.statements.columns import parse_transform
from sparkish.sql.syntax import table_definition as changes
from sparkish.sql.syntax.catalog_commands import AlterTable
from sparkish.sql.syntax.commands import Command
from sparkish.sql.syntax.maintenance_commands import CallProcedure

_UNIT_MILLISECONDS = {"DAYS": 86_400_000, "HOURS": 3_600_000, "MINUTES": 60_000}
_REFERENCE_KINDS: dict[str, Literal["branch", "tag"]] = {"BRANCH": "branch", "TAG": "tag"}


def parse_call(parser: QueryParser) -> Command:
    name = parser.parse_multipart_name()
    has_arguments = not parser.accept("(", ")")
    return CallProcedure(
        name, parser.parse_parenthesized_list(parser.parse_argument) if has_arguments else ()
    )


def parse_alter_table(parser: QueryParser) -> Command | None:
    name = parser.parse_table_name()
    change = _parse_write_order(parser) if parser.accept("WRITE") else _parse_reference_change(parser)
    return None if change is None else AlterTable(name, (change,))


def _parse_reference_change(parser: QueryParser) -> changes.TableChange | None:
    verb = parser.accept_any(("CREATE", "REPLACE", "DROP"))
    replaces = verb == "REPLACE" or (verb == "CREATE" and parser.accept("OR", "REPLACE"))
    if verb is None or not (keyword := parser.accept_any(_REFERENCE_KINDS)):
        return None
    kind = _REFERENCE_KINDS[keyword]
    if verb == "DROP":
        if_exists = parser.accept("IF", "EXISTS")
        return changes.DropReference(kind, parser.parse_identifier(), if_exists)
    if_not_exists = not replaces and parser.accept("IF", "NOT", "EXISTS")
    name = parser.parse_identifier()
    snapshot_id = parser.parse_integer() if parser.accept("AS", "OF", "VERSION") else None
    max_age_ms = _parse_duration(parser) if parser.accept("RETAIN") else None
    min_snapshot_count = max_snapshot_age_ms = None
    if kind == "branch" and parser.accept("WITH", "SNAPSHOT", "RETENTION"):
        if parser.peek(1) == "SNAPSHOTS":
            min_snapshot_count = parser.parse_integer()
            parser.consume()
        if min_snapshot_count is None or parser.peek(1) in _UNIT_MILLISECONDS:
            max_snapshot_age_ms = _parse_duration(parser)
    return changes.SetReference(
        kind=kind,
        name=name,
        creates=verb == "CREATE",
        replaces=replaces,
        if_not_exists=if_not_exists,
        snapshot_id=snapshot_id,
        max_age_ms=max_age_ms,
        min_snapshot_count=min_snapshot_count,
        max_snapshot_age_ms=max_snapshot_age_ms,
    )


def _parse_duration(parser: QueryParser) -> int:
    return parser.parse_integer() * _UNIT_MILLISECONDS[parser.expect_any(*_UNIT_MILLISECONDS)]


def _parse_write_order(parser: QueryParser) -> changes.TableChange:
    is_distributed = parser.accept("DISTRIBUTED", "BY", "PARTITION")
    if parser.accept("UNORDERED") or (is_distributed and parser.peek() not in ("LOCALLY", "ORDERED")):
        return changes.SetWriteOrder((), "hash" if is_distributed else "none")
    is_local = parser.accept("LOCALLY")
    parser.expect("ORDERED", "BY")
    parse_keys = parser.parse_parenthesized_list if parser.peek() == "(" else parser.parse_list
    order = parse_keys(lambda: _parse_sort_key(parser))
    return changes.SetWriteOrder(order, "hash" if is_distributed else "none" if is_local else "range")


def _parse_sort_key(parser: QueryParser) -> tuple[changes.Transform, bool, bool]:
    transform = parse_transform(parser)
    is_ascending = parser.accept_any(("ASC", "DESC")) != "DESC"
    nulls_first = parser.expect_any("FIRST", "LAST") == "FIRST" if parser.accept("NULLS") else is_ascending
    return transform, is_ascending, nulls_first
