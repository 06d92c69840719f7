"""The productions for `MERGE`, `UPDATE`, `DELETE` and `TRUNCATE`."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from sparkish.errors import UnsupportedError
from sparkish.sql.parser.query_parser import QueryParser
from sparkish.sql.parser.statements.columns import parse_partition_spec
from sparkish.sql.syntax import relations as rel
from sparkish.sql.syntax import row_commands as rows
from sparkish.sql.syntax.expressions import Expression

# The words that can follow the target's name, and so are no alias without `AS`.
_TARGET_TERMINATORS = ("SET", "USING", "WHERE")


def parse_delete(parser: QueryParser) -> rows.Delete:
    parser.expect("FROM")
    return rows.Delete(_parse_target(parser), *_parse_condition(parser, "WHERE"))


def parse_update(parser: QueryParser) -> rows.Update:
    target = _parse_target(parser)
    parser.expect("SET")
    assignments = _parse_assignments(parser)
    return rows.Update(target, *_parse_condition(parser, "WHERE"), assignments=assignments)


def parse_merge(parser: QueryParser) -> rows.Merge:
    evolves_schema = parser.accept("WITH", "SCHEMA", "EVOLUTION")
    parser.expect("INTO")
    target = _parse_target(parser)
    parser.expect("USING")
    source = parser.parse_primary_table()
    parser.expect("ON")
    condition, text = parser.parse_with_text(parser.parse_expression)
    clauses: dict[str, Any] = {"matched": (), "not_matched": (), "not_matched_by_source": ()}
    while parser.accept("WHEN"):
        kind = _parse_clause_kind(parser)
        clauses[kind] += (_parse_clause(parser, kind),)
    return rows.Merge(target, condition, text, source=source, evolves_schema=evolves_schema, **clauses)


def parse_truncate(parser: QueryParser) -> rows.Truncate:
    name = parser.parse_table_name()
    return rows.Truncate(name, parse_partition_spec(parser) if parser.peek() == "PARTITION" else {})


_COMMAND_PARSERS: dict[str, Callable[[QueryParser], rows.RowCommand]] = {
    "DELETE": parse_delete,
    "MERGE": parse_merge,
    "UPDATE": parse_update,
}


def parse_with_common_tables(parser: QueryParser) -> rows.RowCommand | None:
    """Parse a row command that follows common table expressions."""
    if _COMMAND_PARSERS.keys().isdisjoint(parser.keys):
        return None
    add_tables = parser.parse_common_tables()
    if (key := parser.accept_any(_COMMAND_PARSERS)) is None:
        return None
    return replace(_COMMAND_PARSERS[key](parser), query=add_tables(rel.OneRow()))


def _parse_target(parser: QueryParser) -> rows.Target:
    name = parser.parse_table_name()
    if parser.is_at("WITH", "("):
        raise UnsupportedError("Table options, as in `table WITH (...)`, are not supported.")
    if not (parser.accept("AS") or (parser.is_at_identifier() and parser.peek() not in _TARGET_TERMINATORS)):
        return rows.Target(name)
    alias = parser.parse_identifier()
    if parser.peek() == "(":
        parser.reject("COLUMN_ALIASES_NOT_ALLOWED", f"The target's alias {alias} cannot rename its columns.")
    return rows.Target(name, alias)


def _parse_condition(parser: QueryParser, keyword: str) -> tuple[Expression | None, str | None]:
    return parser.parse_with_text(parser.parse_expression) if parser.accept(keyword) else (None, None)


def _parse_assignments(parser: QueryParser) -> tuple[rows.Assignment, ...]:
    def parse_assignment() -> rows.Assignment:
        column = parser.parse_multipart_name()
        parser.expect_any("=", "==")
        return rows.Assignment(column, parser.parse_expression())

    return parser.parse_list(parse_assignment)


def _parse_clause_kind(parser: QueryParser) -> str:
    """Return the field of `Merge` that the clause belongs to."""
    if parser.accept("MATCHED"):
        return "matched"
    parser.expect("NOT", "MATCHED")
    is_by_source = parser.accept("BY") and parser.expect_any("SOURCE", "TARGET") == "SOURCE"
    return "not_matched_by_source" if is_by_source else "not_matched"


def _parse_clause(parser: QueryParser, kind: str) -> rows.MergeClause:
    condition, text = _parse_condition(parser, "AND")
    parser.expect("THEN")
    if kind == "not_matched":
        parser.expect("INSERT")
        return rows.MergeClause("insert", condition, _parse_inserted_values(parser), text)
    if parser.expect_any("UPDATE", "DELETE") == "DELETE":
        return rows.MergeClause("delete", condition, (), text)
    parser.expect("SET")
    has_star = kind == "matched" and parser.accept("*")
    return rows.MergeClause("update", condition, None if has_star else _parse_assignments(parser), text)


def _parse_inserted_values(parser: QueryParser) -> tuple[rows.Assignment, ...] | None:
    if parser.accept("*"):
        return None
    columns = parser.parse_parenthesized_list(parser.parse_multipart_name)
    parser.expect("VALUES")
    values = parser.parse_parenthesized_list(parser.parse_expression)
    if len(columns) != len(values):
        parser.reject(
            "MERGE_INSERT_VALUE_COUNT_MISMATCH",
            f"INSERT has {len(columns)} columns, but {len(values)} values.",
        )
    return tuple(map(rows.Assignment, columns, values))
