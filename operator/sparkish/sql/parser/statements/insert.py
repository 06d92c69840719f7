"""The productions for `INSERT`."""

import itertools
from typing import Any

from msgspec.structs import asdict, replace

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import AnalysisError
from sparkish.sql.parser.query_parser import QueryParser
from sparkish.sql.parser.statements.columns import parse_partition_constant
from sparkish.sql.parser.tokenizer import STRING_TOKEN
from sparkish.sql.syntax import expressions as ex
from sparkish.sql.syntax.write_commands import Insert, InsertDirectory
from sparkish.sql.types.constants import STRING


def parse_insert(parser: QueryParser) -> Insert | InsertDirectory:
    evolves_schema = parser.accept("WITH", "SCHEMA", "EVOLUTION")
    overwrites = parser.expect_any("INTO", "OVERWRITE") == "OVERWRITE"
    if overwrites and _is_at_directory(parser):
        return _parse_directory(parser)
    parser.accept("TABLE")
    name = parser.parse_table_name()
    options = {}
    if parser.is_at("WITH", "("):
        parser.consume()
        options = parser.parse_options()
    partition = _parse_partition(parser) if parser.accept("PARTITION") else {}
    if_partition_not_exists = parser.accept("IF", "NOT", "EXISTS")
    if if_partition_not_exists and not (overwrites and partition and None not in partition.values()):
        parser.reject(
            "INVALID_SQL_SYNTAX.INSERT_IF_NOT_EXISTS",
            "IF NOT EXISTS needs INSERT OVERWRITE with a constant for each partition column.",
        )
    is_by_name = parser.accept("BY", "NAME")
    has_columns = not is_by_name and parser.peek() == "(" and not parser.is_at_subquery()
    columns = parser.parse_parenthesized_list(parser.parse_identifier) if has_columns else ()
    condition, condition_text = None, ""
    if not (overwrites or partition) and parser.accept("REPLACE"):
        if parser.peek() in ("ON", "USING"):
            raise UnsupportedError(f"INSERT with REPLACE {parser.peek()} is not supported. Use MERGE.")
        parser.expect("WHERE")
        condition, condition_text = parser.parse_with_text(parser.parse_expression)
    return Insert(
        name=name,
        query=parser.parse_query(),
        overwrites=overwrites,
        columns=columns,
        is_by_name=is_by_name,
        partition=partition,
        if_partition_not_exists=if_partition_not_exists,
        condition=_bind_parameters(parser, condition),
        condition_text=condition_text,
        options=options,
        evolves_schema=evolves_schema,
    )


def parse_insert_after_with(parser: QueryParser) -> Insert | InsertDirectory | None:
    """Parse an `INSERT` whose common table expressions precede it."""
    if "INSERT" not in parser.keys:
        return None
    add_tables = parser.parse_common_tables()
    if not parser.accept("INSERT"):
        return None
    command = parse_insert(parser)
    return replace(command, query=add_tables(command.query))


def refuse_insert_after_from(parser: QueryParser) -> None:
    if any(pair in (("INSERT", "INTO"), ("INSERT", "OVERWRITE")) for pair in itertools.pairwise(parser.keys)):
        raise UnsupportedError("FROM ... INSERT is not supported. Use one INSERT ... SELECT for each table.")


def _is_at_directory(parser: QueryParser) -> bool:
    return parser.is_at("LOCAL", "DIRECTORY") or (
        parser.peek() == "DIRECTORY" and parser.peek(1) in (STRING_TOKEN, "USING")
    )


def _parse_directory(parser: QueryParser) -> InsertDirectory:
    if parser.accept("LOCAL"):
        raise UnsupportedError("INSERT OVERWRITE LOCAL DIRECTORY is not supported.")
    parser.expect("DIRECTORY")
    path = parser.parse_string() if parser.peek() == STRING_TOKEN else None
    if not parser.accept("USING"):
        raise UnsupportedError("INSERT OVERWRITE DIRECTORY in a Hive format is not supported. Add USING.")
    format_name = ".".join(parser.parse_multipart_name())
    options = parser.parse_options() if parser.accept("OPTIONS") else {}
    if (path is None) != any(key.lower() == "path" for key in options):
        parser.reject(
            "INVALID_SQL_SYNTAX.DIRECTORY_PATH",
            "Give the directory either as a string or as the option path.",
        )
    return InsertDirectory(path=path, format=format_name, options=options, query=parser.parse_query())


def _parse_partition(parser: QueryParser) -> dict[str, ex.Expression | None]:
    def parse_column() -> tuple[str, ex.Expression | None]:
        name = parser.parse_identifier()
        if not parser.accept("="):
            return name, None
        if parser.peek() in ("?", ":"):
            return name, _bind_parameters(parser, parser.parse_parameter())
        return name, ex.Literal(parse_partition_constant(parser), STRING)

    pairs = parser.parse_parenthesized_list(parse_column)
    if len({name.lower() for name, _ in pairs}) < len(pairs):
        parser.reject("DUPLICATE_KEY", "A partition column is given twice.")
    return dict(pairs)


def _bind_parameters(parser: QueryParser, node: Any) -> Any:
    """Return `node` with values for its parameter markers, since it is resolved apart from the query."""
    match node:
        case ex.Parameter(key):
            if key not in parser.parameters:
                raise AnalysisError(
                    "UNBOUND_SQL_PARAMETER", f"`args` has no value for the parameter {key!r}."
                )
            return parser.parameters[key]
        case ex.Expression() if not isinstance(node, ex.Literal):
            return replace(
                node, **{name: _bind_parameters(parser, part) for name, part in asdict(node).items()}
            )
        case tuple():
            return tuple(_bind_parameters(parser, part) for part in node)
    return node
