"""The productions for `CREATE VIEW`, `ALTER VIEW` and `DROP VIEW`."""

from sparkish.errors import UnsupportedError
from sparkish.sql.parser.query_parser import QueryParser
from sparkish.sql.parser.statements.alter_table import parse_removed_properties
from sparkish.sql.parser.statements.create_table import parse_table_properties
from sparkish.sql.syntax import catalog_commands, commands
from sparkish.sql.syntax import relations as rel


def parse_create_view(parser: QueryParser) -> commands.Command | None:
    replaces, is_global = parser.accept("OR", "REPLACE"), parser.accept("GLOBAL")
    is_temporary = parser.accept_any(("TEMP", "TEMPORARY"))
    if (is_global and not is_temporary) or not parser.accept("VIEW"):
        return None
    if is_temporary:
        return _parse_temporary_view(parser, is_global, replaces)
    mode: catalog_commands.CreateMode = "create_or_replace" if replaces else "create"
    if parser.accept("IF", "NOT", "EXISTS"):
        if replaces:
            parser.reject(
                "CREATE_OR_REPLACE_WITH_IF_NOT_EXISTS_IS_NOT_ALLOWED",
                "CREATE OR REPLACE VIEW cannot have IF NOT EXISTS.",
            )
        mode = "create_if_not_exists"
    name, columns = parser.parse_table_name(), _parse_view_columns(parser)
    comment, properties = None, {}
    while not parser.accept("AS"):
        if parser.accept("WITH", "SCHEMA", "COMPENSATION") or parser.accept("WITH", "SCHEMA", "BINDING"):
            continue
        if parser.is_at("WITH", "SCHEMA"):
            raise UnsupportedError("Schema evolution of a view is not supported.")
        if parser.expect_any("COMMENT", "TBLPROPERTIES") == "COMMENT":
            comment = parser.parse_string()
        else:
            properties = parse_table_properties(parser)
    query, text = parser.parse_with_text(parser.parse_query)
    return catalog_commands.CreatePersistentView(name, query, text, mode, columns, comment, properties)


def parse_alter_view(parser: QueryParser) -> commands.Command | None:
    name = parser.parse_table_name()
    if parser.accept("RENAME", "TO"):
        return catalog_commands.RenameTable(name, parser.parse_table_name(), is_view=True)
    if parser.accept("SET", "TBLPROPERTIES"):
        return catalog_commands.AlterViewProperties(name, parse_table_properties(parser))
    if parser.accept("UNSET", "TBLPROPERTIES"):
        return catalog_commands.AlterViewProperties(name, parse_removed_properties(parser))
    if parser.is_at("WITH", "SCHEMA"):
        return None
    parser.accept("AS")
    query, text = parser.parse_with_text(parser.parse_query)
    return catalog_commands.CreatePersistentView(name, query, text, "replace")


def parse_drop_view(parser: QueryParser) -> commands.Command:
    if_exists = parser.accept("IF", "EXISTS")
    return commands.DropView(parser.parse_table_name(), if_exists)


def _parse_temporary_view(parser: QueryParser, is_global: bool, replaces: bool) -> commands.Command:
    if parser.is_at("IF", "NOT", "EXISTS"):
        parser.reject(
            "INVALID_SQL_SYNTAX.TEMP_VIEW_WITH_IF_NOT_EXISTS", "A temporary view has no IF NOT EXISTS."
        )
    *qualifier, name = parser.parse_table_name()
    if qualifier:
        parser.reject("INVALID_TEMP_OBJ_QUALIFIER", f"The temporary view `{name}` cannot have a qualifier.")
    has_columns = parser.peek() == "("
    if parser.peek(parser.find_closing_offset() + 1 if has_columns else 0) == "USING":
        schema = parser.parse_parenthesized(parser.parse_fields) if has_columns else None
        parser.expect("USING")
        format_name = ".".join(parser.parse_multipart_name())
        options = parser.parse_options() if parser.accept("OPTIONS") else {}
        return commands.CreateViewUsing(name, format_name, schema, options, is_global, replaces)
    column_names = tuple(column_name for column_name, _ in _parse_view_columns(parser))
    _parse_optional_comment(parser)
    parser.expect("AS")
    query = parser.parse_query()
    return commands.CreateView(
        name, rel.ToDF(query, column_names) if has_columns else query, is_global, replaces
    )


def _parse_view_columns(parser: QueryParser) -> tuple[tuple[str, str | None], ...]:
    if parser.peek() != "(":
        return ()
    return parser.parse_parenthesized_list(
        lambda: (parser.parse_identifier(), _parse_optional_comment(parser))
    )


def _parse_optional_comment(parser: QueryParser) -> str | None:
    return parser.parse_string() if parser.accept("COMMENT") else None
