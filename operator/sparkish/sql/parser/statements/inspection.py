"""The productions for `SHOW`, `DESCRIBE` and `ANALYZE TABLE`."""

from typing import Literal, get_args

from sparkish.errors import UnsupportedError
from sparkish.sql.parser.query_parser import QUERY_KEYS, QueryParser
from sparkish.sql.parser.statements.columns import parse_partition_spec
from sparkish.sql.parser.statements.databases import DATABASE_KEYWORDS
from sparkish.sql.parser.token_parser import END
from sparkish.sql.syntax import catalog_commands, commands

_FunctionScope = Literal["all", "user", "system"]
_FUNCTION_SCOPES: dict[str, _FunctionScope] = {scope.upper(): scope for scope in get_args(_FunctionScope)}


def parse_show(parser: QueryParser) -> commands.Command | None:
    if parser.accept("TABLES"):
        return commands.ShowTables(_parse_container_name(parser), _parse_name_pattern(parser))
    if parser.accept("VIEWS"):
        return commands.ShowViews(_parse_container_name(parser), _parse_name_pattern(parser))
    if parser.accept_any(("DATABASES", "SCHEMAS", "NAMESPACES")):
        return commands.ShowDatabases(_parse_container_name(parser), _parse_name_pattern(parser))
    if parser.accept("CATALOGS"):
        return catalog_commands.ShowCatalogs(_parse_name_pattern(parser))
    if parser.accept("CURRENT"):
        parser.expect_any(*DATABASE_KEYWORDS)
        return catalog_commands.ShowCurrentNamespace()
    if parser.accept("COLUMNS"):
        name = _parse_container_name(parser) or parser.raise_syntax_error("FROM or IN")
        return commands.ShowColumns((_parse_container_name(parser) or ()) + name)
    if parser.accept("TBLPROPERTIES"):
        name = parser.parse_table_name()
        key = parser.parse_parenthesized(parser.parse_option_key) if parser.peek() == "(" else None
        return catalog_commands.ShowTableProperties(name, key)
    if parser.accept("PARTITIONS"):
        name = parser.parse_table_name()
        return catalog_commands.ShowPartitions(
            name, {} if parser.peek() == END else parse_partition_spec(parser)
        )
    if parser.accept("CREATE", "TABLE"):
        command = catalog_commands.ShowCreateTable(parser.parse_table_name())
        _refuse_clause(parser, "SHOW CREATE TABLE", "AS", "SERDE")
        return command
    scope = _FUNCTION_SCOPES[parser.accept_any(_FUNCTION_SCOPES) or "ALL"]
    if parser.accept("FUNCTIONS"):
        return commands.ShowFunctions(scope, _parse_container_name(parser), _parse_name_pattern(parser))
    return None


def parse_describe(parser: QueryParser) -> commands.Command | None:
    if parser.peek(1) not in (END, "."):
        if parser.accept("QUERY") or parser.peek() in set(QUERY_KEYS) - {"TABLE"}:
            return commands.DescribeQuery(parser.parse_query())
        if parser.accept_any(DATABASE_KEYWORDS):
            is_extended = _parse_extended(parser)
            return catalog_commands.DescribeDatabase(parser.parse_table_name(), is_extended)
        if parser.peek() in ("FUNCTION", "PROCEDURE", "CATALOG", "HISTORY", "DETAIL"):
            return None
        parser.accept("TABLE")
    is_extended, name = _parse_extended(parser), parser.parse_table_name()
    _refuse_clause(parser, "DESCRIBE TABLE", "PARTITION")
    _refuse_clause(parser, "DESCRIBE TABLE", "AS", "JSON")
    column = None if parser.peek() == END else parser.parse_multipart_name()
    return catalog_commands.DescribeTable(name, is_extended, column)


def parse_analyze_table(parser: QueryParser) -> commands.Command:
    name = parser.parse_table_name()
    _refuse_clause(parser, "ANALYZE TABLE", "PARTITION")
    parser.expect("COMPUTE", "STATISTICS")
    if parser.accept("FOR", "COLUMNS"):
        return catalog_commands.AnalyzeTable(name, column_names=parser.parse_list(parser.parse_identifier))
    parser.accept("FOR", "ALL", "COLUMNS")
    return catalog_commands.AnalyzeTable(name, counts_rows=not parser.accept("NOSCAN"))


def _parse_extended(parser: QueryParser) -> bool:
    return parser.is_at_identifier(1) and parser.accept_any(("EXTENDED", "FORMATTED")) is not None


def _refuse_clause(parser: QueryParser, statement: str, *keys: str) -> None:
    if parser.is_at(*keys):
        raise UnsupportedError(f"{statement} ... {' '.join(keys)} is not supported.")


def _parse_container_name(parser: QueryParser) -> tuple[str, ...] | None:
    return parser.parse_table_name() if parser.accept_any(("FROM", "IN")) else None


def _parse_name_pattern(parser: QueryParser) -> str | None:
    if not parser.accept("LIKE") and parser.peek() == END:
        return None
    return parser.parse_identifier() if parser.is_at_identifier() else parser.parse_string()
