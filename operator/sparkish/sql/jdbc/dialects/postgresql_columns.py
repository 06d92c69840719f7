"""Spark's type for each of PostgreSQL's, and the comparisons on which both agree."""

from msgspec.structs import replace
from pyspark.sql import types

from sparkish.sql.jdbc.columns import UNBOUNDED_DECIMAL, Column, build_decimal_type
from sparkish.sql.types import constants

# PostgreSQL orders NaN and negative zero as Spark does.
_ORDERED_TYPES = {
    "bool": constants.BOOLEAN,
    "int2": constants.SHORT,
    "int4": constants.INT,
    "int8": constants.LONG,
    "float4": constants.FLOAT,
    "float8": constants.DOUBLE,
    "date": constants.DATE,
    "timestamptz": constants.TIMESTAMP,
}
_UNORDERED_TYPES = {"oid": types.DecimalType(20, 0), "timetz": constants.TIMESTAMP}
_UUID_PATTERN = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# In UTF-8, the order of bytes is the order of code points.
_CODE_POINT_ORDER = 'CAST({0} AS text) COLLATE "C"'
# The modifier of a numeric or character type includes the size of the value's header.
_HEADER_BYTES = 4


def build_column(name: str, type_name: str, modifier: int, is_utf8: bool, prefers_ntz: bool) -> Column:
    """`type_name` is `enum`, or the name in `pg_type` of a type that is neither an array nor a domain."""
    column = Column(name=name, data_type=constants.STRING)
    match type_name:
        case _ if type_name in _ORDERED_TYPES:
            return replace(column, data_type=_ORDERED_TYPES[type_name], order_template="{0}")
        case _ if type_name in _UNORDERED_TYPES:
            return replace(column, data_type=_UNORDERED_TYPES[type_name])
        case "timestamp" | "time":
            return replace(
                column,
                data_type=constants.TIMESTAMP_NTZ if prefers_ntz else constants.TIMESTAMP,
                order_template="{0}" if type_name == "timestamp" else None,
                is_local_time=True,
            )
        case "numeric":
            data_type, is_rounded = _convert_numeric_modifier(modifier)
            return replace(column, data_type=data_type, order_template="{0}", is_approximate=is_rounded)
        case "bytea":
            return replace(column, data_type=constants.BINARY, is_hexadecimal=True)
        case "bit":
            return replace(column, data_type=constants.BOOLEAN if modifier == 1 else constants.BINARY)
        case "bpchar" if modifier >= _HEADER_BYTES:
            column = replace(column, char_length=modifier - _HEADER_BYTES)
    return _add_string_comparisons(column, type_name, is_utf8)


def wrap_in_array(element: Column, dimension_count: int) -> Column:
    data_type = element.data_type
    for _ in range(dimension_count):
        data_type = types.ArrayType(data_type)
    return replace(
        element,
        data_type=data_type,
        select_template="to_json(CAST({0} AS text[]))",
        order_template=None,
        equality_template=None,
    )


def _convert_numeric_modifier(modifier: int) -> tuple[types.DecimalType, bool]:
    """Return the type, and whether it has fewer fraction digits than the column."""
    if modifier < _HEADER_BYTES:
        return UNBOUNDED_DECIMAL, True
    precision, scale_bits = divmod(modifier - _HEADER_BYTES, 1 << 16)
    # The scale is a signed integer of 11 bits.
    scale = (scale_bits ^ 1024) - 1024
    data_type = build_decimal_type(precision - min(scale, 0), max(scale, 0))
    return data_type, data_type.scale < scale


def _add_string_comparisons(column: Column, type_name: str, is_utf8: bool) -> Column:
    if type_name == "uuid":
        return replace(
            column, order_template=_CODE_POINT_ORDER, equality_template="{0}", equality_pattern=_UUID_PATTERN
        )
    if type_name not in ("text", "varchar", "bpchar", "enum"):
        return column
    # Under any collation, equal strings compare equal. Another encoding may lack a literal's characters.
    return replace(
        column,
        order_template=_CODE_POINT_ORDER if is_utf8 and type_name != "bpchar" else None,
        equality_template=None if type_name == "enum" else "{0}",
        equality_pattern=column.equality_pattern if is_utf8 else "[ -~]*",
    )
