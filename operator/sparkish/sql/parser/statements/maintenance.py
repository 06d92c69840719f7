"""The productions for Delta's maintenance statements."""

from sparkish.errors import UnsupportedError
from sparkish.sql.parser.query_parser import QueryParser
from sparkish.sql.parser.token_parser import END
from sparkish.sql.parser.tokenizer import NUMBER_TOKEN, STRING_TOKEN
from sparkish.sql.syntax import maintenance_commands as commands
from sparkish.sql.syntax.commands import Command


def parse_describe(parser: QueryParser) -> Command | None:
    # A table may itself be named `history` or `detail`.
    if parser.peek(1) in (END, "."):
        return None
    if parser.accept("DETAIL"):
        return commands.DescribeDetail(_parse_target(parser))
    if parser.accept("HISTORY"):
        name = _parse_target(parser)
        return commands.DescribeHistory(name, parser.parse_integer() if parser.accept("LIMIT") else None)
    return None


def parse_vacuum(parser: QueryParser) -> Command:
    name, retention_hours, is_dry_run = _parse_target(parser), None, False
    while parser.peek() != END:
        if parser.accept("RETAIN"):
            if parser.peek() != NUMBER_TOKEN:
                parser.raise_syntax_error("a number of hours")
            retention_hours = float(parser.consume())
            parser.expect("HOURS")
        elif parser.accept("DRY", "RUN"):
            is_dry_run = True
        elif parser.peek() in ("LITE", "USING"):
            raise UnsupportedError(f"VACUUM ... {parser.peek()} is not supported.")
        elif not parser.accept("FULL"):
            break
    return commands.Vacuum(name, retention_hours, is_dry_run)


def parse_optimize(parser: QueryParser) -> Command:
    name = _parse_target(parser)
    if parser.peek() == "FULL":
        raise UnsupportedError("OPTIMIZE ... FULL is not supported: it applies to clustered tables.")
    condition = parser.parse_expression() if parser.accept("WHERE") else None
    if not parser.accept("ZORDER", "BY"):
        return commands.Optimize(name, condition)
    parse_columns = parser.parse_parenthesized_list if parser.peek() == "(" else parser.parse_list
    return commands.Optimize(name, condition, parse_columns(parser.parse_multipart_name))


def parse_restore(parser: QueryParser) -> Command:
    parser.accept("TABLE")
    name = _parse_target(parser)
    parser.accept("TO")
    parser.accept("FOR")
    kind = parser.expect_any("VERSION", "SYSTEM_VERSION", "TIMESTAMP", "SYSTEM_TIME")
    parser.expect("AS", "OF")
    if kind.endswith("VERSION"):
        return commands.Restore(name, version=parser.parse_integer())
    return commands.Restore(name, timestamp=parser.parse_value_expression())


def parse_convert(parser: QueryParser) -> Command:
    name = parser.parse_table_name()
    parser.accept("NO", "STATISTICS")
    has_partitions = parser.accept("PARTITIONED", "BY")
    return commands.ConvertToDelta(
        name, parser.parse_parenthesized(parser.parse_fields) if has_partitions else None
    )


def _parse_target(parser: QueryParser) -> tuple[str, ...]:
    return ("delta", parser.parse_string()) if parser.peek() == STRING_TOKEN else parser.parse_table_name()
