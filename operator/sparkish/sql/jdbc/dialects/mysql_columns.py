"""Spark's type for each of MySQL's, and the comparisons on which both agree."""

from typing import Any

from msgspec.structs import replace
from pymysql.constants import FIELD_TYPE, FLAG
from pyspark.sql import types

from sparkish.sql.jdbc.columns import Column, build_decimal_type
from sparkish.sql.tables.jdbc_properties import DriverBehavior
from sparkish.sql.types import constants

# The signed type, and the unsigned one.
_NUMBER_TYPES = {
    FIELD_TYPE.TINY: (constants.BYTE, constants.SHORT),
    FIELD_TYPE.SHORT: (constants.SHORT, constants.INT),
    FIELD_TYPE.INT24: (constants.INT, constants.INT),
    FIELD_TYPE.LONG: (constants.INT, constants.LONG),
    FIELD_TYPE.LONGLONG: (constants.LONG, types.DecimalType(20, 0)),
    FIELD_TYPE.FLOAT: (constants.FLOAT, constants.DOUBLE),
    FIELD_TYPE.DOUBLE: (constants.DOUBLE, constants.DOUBLE),
}
_BINARY_CHARACTER_SET = 63
_UTF8_BYTES_PER_CHARACTER = 4
# A collation may ignore case, accents and trailing spaces. The order of UTF-8 bytes is that of code points.
_CODE_POINT_ORDER = "CAST(CONVERT({0} USING utf8mb4) AS BINARY)"
# Comparing a column with a literal that its character set lacks is an error.
_ASCII_PATTERN = "[ -~]*"


def build_column(field: Any, behavior: DriverBehavior, prefers_ntz: bool) -> Column:
    """`field` is PyMySQL's description of a result's column."""
    column = Column(name=field.name, data_type=constants.STRING)
    is_unsigned = bool(field.flags & FLAG.UNSIGNED)
    local_time_type = constants.TIMESTAMP_NTZ if prefers_ntz else constants.TIMESTAMP
    date_column = replace(
        column, order_template="{0}", is_local_time=True, has_zero_dates=behavior.reads_zero_date_as_null
    )
    match field.type_code:
        case FIELD_TYPE.TINY if field.length == 1 and behavior.reads_tinyint1_as_boolean:
            return replace(column, data_type=constants.BOOLEAN, order_template="({0} <> 0)")
        case FIELD_TYPE.BIT if field.length == 1:
            return replace(
                column, data_type=constants.BOOLEAN, select_template="{0} + 0", order_template="({0} <> 0)"
            )
        case FIELD_TYPE.FLOAT | FIELD_TYPE.DOUBLE:
            # The text of a FLOAT has only six digits. FLOAT(M, D) is compared with a tolerance.
            data_type = _NUMBER_TYPES[field.type_code][is_unsigned]
            return replace(
                column, data_type=data_type, select_template="{0} + 0e0", order_template="({0} + 0e0)"
            )
        case code if code in _NUMBER_TYPES:
            return replace(column, data_type=_NUMBER_TYPES[code][is_unsigned], order_template="{0}")
        case FIELD_TYPE.DECIMAL | FIELD_TYPE.NEWDECIMAL:
            # The length counts the decimal point and the sign.
            decimal_type = build_decimal_type(
                field.length - (field.scale > 0) - (not is_unsigned), field.scale
            )
            is_rounded = decimal_type.scale < field.scale
            return replace(column, data_type=decimal_type, order_template="{0}", is_approximate=is_rounded)
        case FIELD_TYPE.YEAR if behavior.reads_year_as_date:
            template = "CONCAT({0}, IF({0} = 0, '-00-00', '-01-01'))"
            return replace(
                date_column, data_type=constants.DATE, select_template=template, order_template=None
            )
        case FIELD_TYPE.YEAR:
            return replace(column, data_type=constants.SHORT)
        case FIELD_TYPE.DATE | FIELD_TYPE.NEWDATE:
            return replace(date_column, data_type=constants.DATE)
        case FIELD_TYPE.DATETIME:
            return replace(date_column, data_type=local_time_type)
        case FIELD_TYPE.TIMESTAMP:
            # An index compares instants, whose order is not that of local times where clocks are set back.
            return replace(date_column, data_type=constants.TIMESTAMP, is_approximate=True)
        case FIELD_TYPE.TIME:
            return replace(column, data_type=local_time_type, is_local_time=True)
        case FIELD_TYPE.JSON:
            return column
        case code if code == FIELD_TYPE.BIT or field.charsetnr == _BINARY_CHARACTER_SET:
            return replace(column, data_type=constants.BINARY)
    column = replace(column, equality_template="{0}", equality_pattern=_ASCII_PATTERN)
    if field.type_code == FIELD_TYPE.STRING and not field.flags & (FLAG.ENUM | FLAG.SET):
        return replace(column, char_length=field.length // _UTF8_BYTES_PER_CHARACTER)
    return replace(column, order_template=_CODE_POINT_ORDER)
