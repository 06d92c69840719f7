"""The data types that one word names, and the limits of decimal types."""

from pyspark.sql.types import DataType, DecimalType

from sparkish.sql.errors import EvaluationError, ParseError
from sparkish.sql.types import constants as types

_MAX_PRECISION = 38
DECIMAL_NAMES = ("DECIMAL", "DEC", "NUMERIC")
SIMPLE_TYPES: dict[str, DataType] = {
    "VOID": types.NULL,
    "BOOLEAN": types.BOOLEAN,
    "TINYINT": types.BYTE,
    "BYTE": types.BYTE,
    "SMALLINT": types.SHORT,
    "SHORT": types.SHORT,
    "INT": types.INT,
    "INTEGER": types.INT,
    "BIGINT": types.LONG,
    "LONG": types.LONG,
    "FLOAT": types.FLOAT,
    "REAL": types.FLOAT,
    "DOUBLE": types.DOUBLE,
    "STRING": types.STRING,
    "BINARY": types.BINARY,
    "DATE": types.DATE,
    "TIMESTAMP": types.TIMESTAMP,
    "TIMESTAMP_LTZ": types.TIMESTAMP,
    "TIMESTAMP_NTZ": types.TIMESTAMP_NTZ,
    "INTERVAL": types.CALENDAR_INTERVAL,
    "VARIANT": types.VARIANT,
    **dict.fromkeys(DECIMAL_NAMES, DecimalType(10, 0)),
}


def build_decimal_type(precision: int, scale: int = 0) -> DecimalType:
    if precision > _MAX_PRECISION:
        raise EvaluationError(
            "DECIMAL_PRECISION_EXCEEDS_MAX_PRECISION",
            f"The decimal precision {precision} exceeds the maximum, {_MAX_PRECISION}.",
        )
    if scale > precision or precision == 0:
        raise ParseError(
            "DECIMAL_SCALE_EXCEEDS_PRECISION",
            f"The decimal precision {precision} must be positive, and at least the scale {scale}.",
        )
    return DecimalType(precision, scale)
