"""The productions for the parts of table definitions: columns, partition transforms and partition values."""

from typing import Any, get_args

from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.parser.query_parser import QueryParser
from sparkish.sql.parser.tokenizer import NUMBER_TOKEN, STRING_TOKEN
from sparkish.sql.syntax import expressions as ex
from sparkish.sql.syntax.catalog_commands import PartitionSpec
from sparkish.sql.syntax.table_definition import (
    DEFAULT_VALUE_KEY,
    GENERATION_EXPRESSION_KEY,
    Transform,
    TransformKind,
)
from sparkish.sql.types.char_types import replace_char_types

# Iceberg's other names for Spark's transforms.
_TRANSFORM_ALIASES = {"year": "years", "month": "months", "day": "days", "date": "days", "hour": "hours"}
_TRANSFORM_KINDS: dict[str, TransformKind] = {kind: kind for kind in get_args(TransformKind)}
_CONSTRAINT_KEYS = ("CONSTRAINT", "PRIMARY", "UNIQUE", "FOREIGN", "REFERENCES", "CHECK")


def parse_column_definition(parser: QueryParser) -> types.StructField:
    if parser.peek() in _CONSTRAINT_KEYS and (parser.peek(1) in ("(", "KEY") or parser.is_at("CONSTRAINT")):
        _refuse_constraint(parser)
    return parse_column_type(parser, parser.parse_identifier())


def parse_column_type(parser: QueryParser, name: str) -> types.StructField:
    """Parse what follows the name in a column definition."""
    data_type, is_nullable = parser.parse_data_type(), True
    metadata: dict[str, Any] = {}
    while True:
        if parser.accept("NOT", "NULL"):
            is_nullable = False
        elif parser.accept("COMMENT"):
            metadata["comment"] = parser.parse_string()
        elif parser.accept("DEFAULT"):
            _, text = parser.parse_with_text(parser.parse_expression)
            metadata |= {DEFAULT_VALUE_KEY: text, "EXISTS_DEFAULT": text}
        elif parser.accept("GENERATED"):
            if not parser.accept("ALWAYS", "AS", "("):
                raise UnsupportedError(f"The identity column `{name}` is not supported.")
            _, metadata[GENERATION_EXPRESSION_KEY] = parser.parse_with_text(parser.parse_expression)
            parser.expect(")")
        elif parser.peek() in _CONSTRAINT_KEYS:
            _refuse_constraint(parser)
        else:
            return replace_char_types(types.StructField(name, data_type, is_nullable, metadata))


def parse_transform(parser: QueryParser) -> Transform:
    if parser.peek(1) != "(":
        return Transform("identity", parser.parse_multipart_name())
    name = parser.parse_identifier().lower()
    kind = _TRANSFORM_KINDS.get(_TRANSFORM_ALIASES.get(name, name))
    if kind is None:
        raise UnsupportedError(f"The partition transform {name} is not supported.")
    arguments = parser.parse_parenthesized_list(
        lambda: parser.parse_integer() if parser.peek() == NUMBER_TOKEN else parser.parse_multipart_name()
    )
    columns = [argument for argument in arguments if isinstance(argument, tuple)]
    numbers = [argument for argument in arguments if isinstance(argument, int)]
    has_number = kind in ("bucket", "truncate")
    if len(columns) != 1 or len(numbers) != has_number:
        expected = "a number and one column" if has_number else "one column"
        parser.reject(
            "INVALID_SQL_SYNTAX.INVALID_COLUMN_REFERENCE", f"The transform {name} needs {expected}."
        )
    return Transform(kind, columns[0], numbers[0] if numbers else None)


def parse_partition_spec(parser: QueryParser) -> PartitionSpec:
    """Parse `PARTITION (name = value, ...)`."""
    parser.expect("PARTITION")
    pairs = parser.parse_parenthesized_list(lambda: _parse_partition_value(parser))
    if len({name.lower() for name, _ in pairs}) < len(pairs):
        parser.reject("DUPLICATE_KEY", "A partition column is given twice.")
    return dict(pairs)


def _parse_partition_value(parser: QueryParser) -> tuple[str, str | None]:
    name = parser.parse_identifier()
    if not parser.accept("="):
        parser.reject(
            "INVALID_SQL_SYNTAX.EMPTY_PARTITION_VALUE", f"The partition column {name} has no value."
        )
    return name, parse_partition_constant(parser)


def parse_partition_constant(parser: QueryParser) -> str | None:
    """Parse the value of a partition column, as text."""
    if parser.accept("NULL"):
        return None
    if parser.peek(1) == STRING_TOKEN:
        parser.accept_any(("DATE", "TIMESTAMP", "TIMESTAMP_NTZ"))
    if parser.peek() == STRING_TOKEN:
        return parser.parse_string()
    value, text = parser.parse_with_text(parser.parse_value_expression)
    if not isinstance(value, ex.Literal):
        parser.raise_syntax_error("a constant")
    return text.lower() if isinstance(value.value, bool) else text.rstrip("LSYBDFlsybdf")


def _refuse_constraint(parser: QueryParser) -> None:
    raise UnsupportedError(
        f"{parser.peek()} in a column list is not supported. For a Delta table, use ALTER TABLE ... "
        "ADD CONSTRAINT ... CHECK."
    )
