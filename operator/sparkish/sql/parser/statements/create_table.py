"""The productions for `CREATE TABLE`, `REPLACE TABLE` and `DROP TABLE`."""

from collections.abc import Callable
from typing import Any

from pyspark.sql.types import StructField, StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.parser.query_parser import QUERY_KEYS, QueryParser
from sparkish.sql.parser.statements.columns import parse_column_definition, parse_transform
from sparkish.sql.syntax import catalog_commands as commands
from sparkish.sql.syntax.commands import Command
from sparkish.sql.syntax.table_definition import TableDefinition, Transform

_HIVE_ADVICE = "Hive tables are not supported. Write USING parquet, or another format, instead."
_REFUSED_CLAUSES = {
    ("CLUSTERED", "BY"): "Bucketing (CLUSTERED BY) is not supported.",
    ("CLUSTER", "BY"): "Clustering (CLUSTER BY) is not supported.",
    ("SKEWED", "BY"): f"SKEWED BY is not supported. {_HIVE_ADVICE}",
    ("ROW", "FORMAT"): f"A Hive SerDe (ROW FORMAT) is not supported. {_HIVE_ADVICE}",
    ("STORED",): f"A Hive SerDe (STORED AS) is not supported. {_HIVE_ADVICE}",
    ("DEFAULT", "COLLATION"): "DEFAULT COLLATION is not supported.",
    ("SHALLOW", "CLONE"): "SHALLOW CLONE is not supported.",
    ("DEEP", "CLONE"): "DEEP CLONE is not supported.",
    ("CLONE",): "CLONE is not supported.",
}
_RESERVED_PROPERTIES = ("provider", "location", "owner", "external", "is_managed_location")


def parse_create_table(parser: QueryParser) -> Command | None:
    if parser.accept("OR", "REPLACE", "TABLE"):
        return _parse_table(parser, "create_or_replace")
    is_external = parser.accept("EXTERNAL")
    if not parser.accept("TABLE"):
        return None
    mode: commands.CreateMode = "create_if_not_exists" if parser.accept("IF", "NOT", "EXISTS") else "create"
    return _parse_table(parser, mode, is_external)


def parse_replace_table(parser: QueryParser) -> Command:
    return _parse_table(parser, "replace")


def parse_drop_table(parser: QueryParser) -> Command:
    if_exists = parser.accept("IF", "EXISTS")
    return commands.DropTable(parser.parse_table_name(), if_exists, parser.accept("PURGE"))


def parse_table_properties(parser: QueryParser) -> dict[str, str]:
    properties = parser.parse_options()
    for key in _RESERVED_PROPERTIES:
        if key in properties:
            parser.reject("UNSUPPORTED_FEATURE.SET_TABLE_PROPERTY", f"The table property {key} is reserved.")
    return properties


def _parse_table(parser: QueryParser, mode: commands.CreateMode, is_external: bool = False) -> Command:
    name = parser.parse_table_name()
    if parser.accept("LIKE"):
        source_name = parser.parse_table_name()
        return commands.CreateTableLike(name, source_name, _parse_definition(parser, ()), mode)
    has_columns = parser.peek() == "(" and not (parser.peek(1) in QUERY_KEYS and parser.is_at_subquery())
    fields = parser.parse_parenthesized_list(lambda: parse_column_definition(parser)) if has_columns else ()
    definition = _parse_definition(parser, fields)
    if is_external and definition.location is None:
        parser.reject("INVALID_STATEMENT_OR_CLAUSE", "CREATE EXTERNAL TABLE needs a LOCATION.")
    if not parser.accept("AS") and parser.peek() not in QUERY_KEYS:
        return commands.CreateTable(name, definition, mode)
    if definition.schema is not None:
        parser.reject(
            "_LEGACY_ERROR_TEMP_0035", "A table that a query defines cannot also list column types."
        )
    return commands.CreateTableAsSelect(name, definition, parser.parse_query(), mode)


def _parse_definition(parser: QueryParser, fields: tuple[StructField, ...]) -> TableDefinition:
    clauses = _parse_clauses(parser)
    partitioning = clauses.get("PARTITIONED BY", ())
    partition_fields = [item for item in partitioning if isinstance(item, StructField)]
    if 0 < len(partition_fields) < len(partitioning):
        parser.reject(
            "_LEGACY_ERROR_TEMP_0035", "PARTITIONED BY cannot mix column definitions and transforms."
        )
    options, location = clauses.get("OPTIONS", {}), clauses.get("LOCATION")
    for key in [key for key in options if key.lower() == "path"]:
        if location is not None:
            parser.reject("_LEGACY_ERROR_TEMP_0032", "A table cannot have both LOCATION and the option path.")
        location = options.pop(key)
    if location == "":
        parser.reject("_LEGACY_ERROR_TEMP_0035", "The location of a table cannot be empty.")
    properties = clauses.get("TBLPROPERTIES", {})
    comment = properties.pop("comment", None)
    return TableDefinition(
        schema=StructType([*fields, *partition_fields]) if fields or partition_fields else None,
        provider=clauses.get("USING"),
        partitioning=tuple(Transform("identity", (f.name,)) for f in partition_fields) or partitioning,
        location=location,
        properties=properties,
        options=options,
        comment=clauses.get("COMMENT", comment),
    )


def _parse_clauses(parser: QueryParser) -> dict[str, Any]:
    """Parse the clauses after the column list, in any order. Return their values by their words."""
    productions: dict[str, Callable[[], Any]] = {
        "USING": lambda: ".".join(parser.parse_multipart_name()).lower(),
        "OPTIONS": parser.parse_options,
        "PARTITIONED BY": lambda: parser.parse_parenthesized_list(lambda: _parse_partition_item(parser)),
        "LOCATION": parser.parse_string,
        "COMMENT": parser.parse_string,
        "TBLPROPERTIES": lambda: parse_table_properties(parser),
    }
    clauses = {}
    while words := next((words for words in productions if parser.accept(*words.split())), None):
        if words in clauses:
            parser.reject("DUPLICATE_CLAUSES", f"The clause {words} is given twice.")
        clauses[words] = productions[words]()
    for keys, message in _REFUSED_CLAUSES.items():
        if parser.is_at(*keys):
            raise UnsupportedError(message)
    return clauses


def _parse_partition_item(parser: QueryParser) -> StructField | Transform:
    return parse_column_definition(parser) if parser.is_at_identifier(1) else parse_transform(parser)
