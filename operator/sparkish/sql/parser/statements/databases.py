"""The productions for the statements that define databases, and that select a database or a catalog."""

from collections.abc import Mapping

from sparkish.sql.parser.query_parser import QueryParser
from sparkish.sql.parser.statements.alter_table import parse_comment_value, parse_removed_properties
from sparkish.sql.syntax import catalog_commands as commands
from sparkish.sql.syntax.commands import Command, UseDatabase

DATABASE_KEYWORDS = ("DATABASE", "SCHEMA", "NAMESPACE")
_PROPERTY_KEYWORDS = ("DBPROPERTIES", "PROPERTIES")


def parse_create_database(parser: QueryParser) -> Command | None:
    if not parser.accept_any(DATABASE_KEYWORDS):
        return None
    if_not_exists, name = parser.accept("IF", "NOT", "EXISTS"), parser.parse_table_name()
    properties: dict[str, str] = {}
    while keyword := parser.accept_any(("COMMENT", "LOCATION", "WITH")):
        if keyword == "WITH":
            properties |= _parse_properties(parser)
        else:
            properties[keyword.lower()] = parser.parse_string()
    return commands.CreateDatabase(name, properties, if_not_exists)


def parse_alter_database(parser: QueryParser) -> Command | None:
    if not parser.accept_any(DATABASE_KEYWORDS):
        return None
    name = parser.parse_table_name()
    if parser.expect_any("SET", "UNSET") == "UNSET":
        parser.expect_any(*_PROPERTY_KEYWORDS)
        return commands.AlterDatabase(name, _check_properties(parser, parse_removed_properties(parser)))
    if parser.accept("LOCATION"):
        return commands.AlterDatabase(name, {"location": parser.parse_string()})
    return commands.AlterDatabase(name, _parse_properties(parser))


def parse_database_comment(parser: QueryParser) -> Command | None:
    if not parser.accept_any(DATABASE_KEYWORDS):
        return None
    return commands.AlterDatabase(parser.parse_table_name(), {"comment": parse_comment_value(parser)})


def parse_drop_database(parser: QueryParser) -> Command | None:
    if not parser.accept_any(DATABASE_KEYWORDS):
        return None
    if_exists, name = parser.accept("IF", "EXISTS"), parser.parse_table_name()
    return commands.DropDatabase(name, if_exists, parser.accept_any(("CASCADE", "RESTRICT")) == "CASCADE")


def parse_use(parser: QueryParser) -> Command:
    if parser.is_at_identifier(1):
        if parser.accept("CATALOG"):
            return parse_set_catalog(parser)
        parser.accept_any(DATABASE_KEYWORDS)
    return UseDatabase(parser.parse_table_name())


def parse_set_catalog(parser: QueryParser) -> Command:
    is_identifier = parser.is_at_identifier()
    return commands.UseCatalog(
        ".".join(parser.parse_table_name()) if is_identifier else parser.parse_string()
    )


def _parse_properties(parser: QueryParser) -> dict[str, str]:
    parser.expect_any(*_PROPERTY_KEYWORDS)
    properties = parser.parse_options()
    _check_properties(parser, properties)
    return properties


def _check_properties(parser: QueryParser, properties: Mapping[str, str | None]) -> Mapping[str, str | None]:
    for key in ("location", "owner"):
        if key in properties:
            parser.reject("UNSUPPORTED_FEATURE.SET_NAMESPACE_PROPERTY", f"The property {key} is reserved.")
    return properties
