"""Parses whole texts. Plain names, simple types and flat schemas are parsed without importing the parser."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeVar

from pyspark.sql.types import DataType, StructField, StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import ParseError
from sparkish.sql.parser.names import split_multipart_name
from sparkish.sql.parser.set_command import parse_configuration_command
from sparkish.sql.parser.type_names import SIMPLE_TYPES, build_decimal_type
from sparkish.sql.syntax.commands import Command
from sparkish.sql.syntax.expressions import ColumnReference, Expression, Star
from sparkish.sql.syntax.relations import Relation
from sparkish.util.gc_pause import pause_gc_for_imports

if TYPE_CHECKING:
    from sparkish.sql.parser.statement_parser import StatementParser

_T = TypeVar("_T")

_DECIMAL_PATTERN = re.compile(r"DECIMAL\((\d+), ?(\d+)\)")
_FIELD_PATTERN = re.compile(r"\s*([A-Za-z_]\w*)(?:\s*:\s*|\s+)(\w+)\s*")
_COLUMN_PATTERN = re.compile(r"(?!(?:null|true|false)$)[a-z_]\w*", re.IGNORECASE)
_VARIABLE_PATTERN = re.compile(r"\$\{\S+?\}")


def parse_statement(
    text: str, parameters: Mapping[str | int, Expression] | None = None
) -> Relation | Command:
    """Parse a query or a command. Of `parameters`, only those inside `IDENTIFIER(...)` are read here."""
    _refuse_variables(text)
    return parse_configuration_command(text) or _parse_text(
        text, lambda parser: parser.parse_statement(), parameters
    )


def parse_expression(text: str) -> Expression:
    """Parse an expression with an optional alias."""
    if text == "*":
        return Star()
    if _COLUMN_PATTERN.fullmatch(text):
        return ColumnReference((text,))
    _refuse_variables(text)
    return _parse_text(text, lambda parser: parser.parse_named_expression())


def parse_data_type(text: str) -> DataType:
    """Parse a data type. A list of fields, such as `a INT, b STRING`, is a struct."""
    return (
        _find_simple_type(text)
        or _find_flat_schema(text)
        or _parse_text(text, lambda parser: parser.parse_type_or_fields())
    )


def parse_schema(text: str) -> StructType:
    """Parse a list of fields, or a struct type."""
    data_type = parse_data_type(text)
    if not isinstance(data_type, StructType):
        raise ParseError("PARSE_SYNTAX_ERROR", f"The schema '{text}' is not a list of names and types.")
    return data_type


def parse_multipart_name(text: str) -> tuple[str, ...]:
    """Parse the name of a table or a view."""
    return split_multipart_name(text)


def _parse_text(
    text: str,
    production: Callable[[StatementParser], _T],
    parameters: Mapping[str | int, Expression] | None = None,
) -> _T:
    parser = _load_parser_class()(text, parameters)
    try:
        result = production(parser)
    except RecursionError:
        raise ParseError("FAILED_TO_PARSE_TOO_COMPLEX", "The SQL text is nested too deeply.") from None
    parser.expect_end()
    return result


@functools.cache
def _load_parser_class() -> type[StatementParser]:
    with pause_gc_for_imports():
        from sparkish.sql.parser.statement_parser import StatementParser
    return StatementParser


def _refuse_variables(text: str) -> None:
    # Spark substitutes these before it parses, even inside strings.
    if variable := _VARIABLE_PATTERN.search(text):
        raise UnsupportedError(f"Variable substitution in SQL text is not supported: {variable[0]}")


def _find_simple_type(text: str) -> DataType | None:
    name = text.strip().upper()
    if decimal := _DECIMAL_PATTERN.fullmatch(name):
        return build_decimal_type(int(decimal[1]), int(decimal[2]))
    return SIMPLE_TYPES.get(name)


def _find_flat_schema(text: str) -> StructType | None:
    fields = []
    for definition in text.split(","):
        match = _FIELD_PATTERN.fullmatch(definition)
        data_type = match and SIMPLE_TYPES.get(match[2].upper())
        if not match or not data_type:
            return None
        fields.append(StructField(match[1], data_type))
    return StructType(fields)
