"""The productions for `ALTER TABLE`, and for the other statements that change a table's definition."""

from collections.abc import Callable

from pyspark.sql.types import StructField

from sparkish.errors import UnsupportedError
from sparkish.sql.parser.query_parser import QueryParser
from sparkish.sql.parser.statements.columns import parse_column_type, parse_partition_spec, parse_transform
from sparkish.sql.parser.statements.create_table import parse_table_properties
from sparkish.sql.parser.token_parser import END
from sparkish.sql.syntax import catalog_commands as commands
from sparkish.sql.syntax import table_definition as changes
from sparkish.sql.syntax.catalog_commands import Name
from sparkish.sql.syntax.commands import Command
from sparkish.sql.types.char_types import CHAR_TYPE_KEY, replace_char_types

_COLUMN_KEYWORDS = ("COLUMN", "COLUMNS")
_ACTION_VERBS = ("ADD", "DROP", "SET", "RENAME", "REPLACE", "CREATE", "WRITE", "CLUSTER", "PARTITION")


def parse_alter_table(parser: QueryParser) -> Command:
    name = parser.parse_table_name()
    for words, parse_action in _ACTIONS.items():
        if parser.accept(*words.split()):
            return parse_action(parser, name)
    if parser.peek() not in (*_ACTION_VERBS, "CLUSTERED", "NOT", "SKEWED", "TOUCH", "COMPACT"):
        parser.raise_syntax_error("an action of ALTER TABLE")
    action = " ".join(key for key in (parser.peek(), parser.peek(1)) if key.isidentifier())
    raise UnsupportedError(f"ALTER TABLE ... {action} is not supported.")


def parse_table_comment(parser: QueryParser) -> Command:
    name = parser.parse_table_name()
    return commands.AlterTable(name, (changes.SetProperties({"comment": parse_comment_value(parser)}),))


def parse_column_comment(parser: QueryParser) -> Command:
    *name, column = parser.parse_table_name()
    if not name:
        parser.raise_syntax_error("a table's name and a column's name")
    change = changes.AlterColumn((column,), comment=parse_comment_value(parser) or "")
    return commands.AlterTable(tuple(name), (change,))


def parse_comment_value(parser: QueryParser) -> str | None:
    parser.expect("IS")
    return None if parser.accept("NULL") else parser.parse_string()


def parse_repair_table(parser: QueryParser) -> Command:
    name = parser.parse_table_name()
    action = parser.accept_any(("ADD", "DROP", "SYNC"))
    if action:
        parser.expect("PARTITIONS")
    return commands.RepairTable(name, action != "DROP", action in ("DROP", "SYNC"))


def parse_removed_properties(parser: QueryParser) -> dict[str, str | None]:
    """Parse the keys after `UNSET TBLPROPERTIES`. As in Spark, a missing key is never an error."""
    parser.accept("IF", "EXISTS")
    return dict.fromkeys(parser.parse_parenthesized_list(parser.parse_option_key))


def _parse_set_properties(parser: QueryParser, name: Name) -> Command:
    return commands.AlterTable(name, (changes.SetProperties(parse_table_properties(parser)),))


def _parse_unset_properties(parser: QueryParser, name: Name) -> Command:
    return commands.AlterTable(name, (changes.SetProperties(parse_removed_properties(parser)),))


def _parse_add_columns(parser: QueryParser, name: Name) -> Command:
    is_enclosed = parser.accept("(")
    groups = parser.parse_list(lambda: _parse_added_column(parser))
    if is_enclosed:
        parser.expect(")")
    return commands.AlterTable(name, tuple(change for group in groups for change in group))


def _parse_added_column(parser: QueryParser) -> list[changes.TableChange]:
    column = parser.parse_multipart_name()
    field = parse_column_type(parser, column[-1])
    return [changes.AddColumn(column[:-1], field), *_parse_position(parser, column)]


def _parse_position(parser: QueryParser, column: Name) -> list[changes.TableChange]:
    if parser.accept("FIRST"):
        return [changes.MoveColumn(column, None)]
    return [changes.MoveColumn(column, parser.parse_identifier())] if parser.accept("AFTER") else []


def _parse_drop_columns(parser: QueryParser, name: Name) -> Command:
    if_exists, is_enclosed = parser.accept("IF", "EXISTS"), parser.accept("(")
    columns = parser.parse_list(parser.parse_multipart_name)
    if is_enclosed:
        parser.expect(")")
    return commands.AlterTable(name, tuple(map(changes.DropColumn, columns)), if_exists)


def _parse_rename_column(parser: QueryParser, name: Name) -> Command:
    column = parser.parse_multipart_name()
    parser.expect("TO")
    return commands.AlterTable(name, (changes.RenameColumn(column, parser.parse_identifier()),))


def _parse_alter_columns(parser: QueryParser, name: Name) -> Command:
    parser.accept("COLUMN")
    groups = parser.parse_list(lambda: _parse_altered_column(parser))
    return commands.AlterTable(name, tuple(change for group in groups for change in group))


def _parse_altered_column(parser: QueryParser) -> list[changes.TableChange]:
    column = parser.parse_multipart_name()
    if parser.accept("TYPE"):
        return [_build_alteration(column, replace_char_types(StructField("", parser.parse_data_type())))]
    if parser.accept("COMMENT"):
        return [changes.AlterColumn(column, comment=parser.parse_string())]
    if parser.accept("SET", "NOT", "NULL"):
        return [changes.AlterColumn(column, is_nullable=False)]
    if parser.accept("DROP", "NOT", "NULL"):
        return [changes.AlterColumn(column, is_nullable=True)]
    if parser.peek() in ("SET", "DROP", "SYNC"):
        raise UnsupportedError(f"ALTER COLUMN ... {parser.peek()} {parser.peek(1)} is not supported.")
    if position := _parse_position(parser, column):
        return position
    if parser.peek() == END:
        parser.raise_syntax_error("TYPE, COMMENT, SET, DROP, FIRST or AFTER")
    # Hive's form repeats the name, and then defines the column.
    field = parse_column_type(parser, parser.parse_identifier())
    if field.name.lower() != column[-1].lower():
        parser.reject("_LEGACY_ERROR_TEMP_0034", "CHANGE COLUMN cannot rename a column. Use RENAME COLUMN.")
    return [_build_alteration(column, field), *_parse_position(parser, column)]


def _build_alteration(column: Name, field: StructField) -> changes.TableChange:
    if CHAR_TYPE_KEY in field.metadata:
        raise UnsupportedError("Changing the type of a column to CHAR or VARCHAR is not supported.")
    if not field.nullable or field.metadata.keys() - {"comment"}:
        raise UnsupportedError("CHANGE COLUMN with NOT NULL, DEFAULT or GENERATED is not supported.")
    return changes.AlterColumn(column, field.dataType, comment=field.metadata.get("comment"))


def _parse_add_constraint(parser: QueryParser, name: Name) -> Command:
    constraint_name = parser.parse_identifier()
    if parser.peek() in ("PRIMARY", "FOREIGN", "UNIQUE"):
        raise UnsupportedError(f"A {parser.peek()} KEY constraint is not supported.")
    parser.expect("CHECK")
    _, text = parser.parse_parenthesized(lambda: parser.parse_with_text(parser.parse_expression))
    return commands.AddConstraint(name, constraint_name, text)


def _parse_drop_constraint(parser: QueryParser, name: Name) -> Command:
    if_exists = parser.accept("IF", "EXISTS")
    return commands.DropConstraint(name, parser.parse_identifier(), if_exists)


def _parse_partition_field(parser: QueryParser, name: Name, drops: bool, adds: bool) -> Command:
    dropped = parse_transform(parser) if drops else None
    if drops and adds:
        parser.expect("WITH")
    added = parse_transform(parser) if adds else None
    if parser.is_at("AS"):
        raise UnsupportedError("Naming a partition field with AS is not supported.")
    return commands.AlterTable(name, (changes.ChangePartitioning(dropped, added),))


def _parse_add_partitions(parser: QueryParser, name: Name) -> Command:
    if_not_exists = parser.accept("IF", "NOT", "EXISTS")
    if not parser.is_at("PARTITION"):
        raise UnsupportedError(f"ALTER TABLE ... ADD {parser.peek()} is not supported.")
    partitions = []
    while parser.is_at("PARTITION"):
        spec = parse_partition_spec(parser)
        partitions.append((spec, parser.parse_string() if parser.accept("LOCATION") else None))
    return commands.AddPartitions(name, tuple(partitions), if_not_exists)


def _parse_drop_partitions(parser: QueryParser, name: Name) -> Command:
    if_exists = parser.accept("IF", "EXISTS")
    if not parser.is_at("PARTITION"):
        raise UnsupportedError(f"ALTER TABLE ... DROP {parser.peek()} is not supported.")
    specs = parser.parse_list(lambda: parse_partition_spec(parser))
    # There is no trash directory for PURGE to bypass.
    parser.accept("PURGE")
    return commands.DropPartitions(name, specs, if_exists)


# By the words that follow the table's name. The first match applies.
_ACTIONS: dict[str, Callable[[QueryParser, Name], Command]] = {
    "RENAME TO": lambda parser, name: commands.RenameTable(name, parser.parse_table_name()),
    "SET TBLPROPERTIES": _parse_set_properties,
    "UNSET TBLPROPERTIES": _parse_unset_properties,
    "SET LOCATION": lambda parser, name: commands.SetTableLocation(name, parser.parse_string()),
    **{f"ADD {keyword}": _parse_add_columns for keyword in _COLUMN_KEYWORDS},
    **{f"DROP {keyword}": _parse_drop_columns for keyword in _COLUMN_KEYWORDS},
    "RENAME COLUMN": _parse_rename_column,
    "ALTER": _parse_alter_columns,
    "CHANGE": _parse_alter_columns,
    "ADD CONSTRAINT": _parse_add_constraint,
    "DROP CONSTRAINT": _parse_drop_constraint,
    "ADD PARTITION FIELD": lambda parser, name: _parse_partition_field(parser, name, False, True),
    "DROP PARTITION FIELD": lambda parser, name: _parse_partition_field(parser, name, True, False),
    "REPLACE PARTITION FIELD": lambda parser, name: _parse_partition_field(parser, name, True, True),
    "RECOVER PARTITIONS": lambda parser, name: commands.RepairTable(name),
    "ADD": _parse_add_partitions,
    "DROP": _parse_drop_partitions,
}
