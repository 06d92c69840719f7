"""Spark's type for a column of SQLite, which may hold values of any storage class.

A value that the type cannot represent is an error when it is read, so a comparison need not allow for it.
"""

import re
from collections.abc import Collection

from msgspec.structs import replace
from pyspark.sql import types

from sparkish.sql.jdbc.columns import UNBOUNDED_DECIMAL, Column, build_decimal_type
from sparkish.sql.types import constants

# A DECIMAL column stores doubles. A column whose type name contains TEXT stores the digits.
DECIMAL_TEXT = "DECIMAL_TEXT"

# The first pattern that matches a declared type applies. From `INT` on, they are SQLite's affinity rules.
_DECLARED_TYPES = {
    r"^(BOOL|BIT\(1\))": constants.BOOLEAN,
    r"^(TINYINT|SMALLINT|INT2)\b": constants.INT,
    "^(TIMESTAMP|DATETIME)": constants.TIMESTAMP,
    "^DATE$": constants.DATE,
    "^FLOAT$": constants.FLOAT,
    "INT": constants.LONG,
    "CHAR|CLOB|TEXT": constants.STRING,
    "BINARY|BLOB": constants.BINARY,
    "REAL|FLOA|DOUB": constants.DOUBLE,
}
_DECIMAL = re.compile(rf"(DECIMAL|NUMERIC|{DECIMAL_TEXT}) *(?:\( *(\d+) *(?:, *(\d+) *)?\))?")
# In the order in which one class can represent the next.
_STORAGE_CLASSES = {
    "blob": constants.BINARY,
    "text": constants.STRING,
    "real": constants.DOUBLE,
    "integer": constants.LONG,
}
# As in SQLite's JDBC driver, an integer counts milliseconds since 1970, and a real is a Julian day.
_TIME_TEXT = (
    "coalesce(CASE typeof({0}) WHEN 'integer' THEN strftime('%Y-%m-%d %H:%M:%fZ', {0} / 1000.0, 'unixepoch') "
    "WHEN 'real' THEN strftime('%Y-%m-%d %H:%M:%fZ', {0}) END, CAST({0} AS TEXT))"
)
_TEXT = "CAST({0} AS TEXT)"
# Without the column's affinity, a text value is compared as the number that is read from it.
_NUMBER = "({0} + 0)"
# SQLite reads the texts for NaN and infinity as zero.
_DOUBLE = "(CASE WHEN {0} LIKE '-inf%' THEN -9e999 WHEN {0} LIKE '%n%' THEN 9e999 ELSE {0} + 0 END)"


def find_declared_type(type_name: str) -> types.DataType | None:
    type_name = type_name.upper()
    if match := _DECIMAL.fullmatch(type_name):
        return build_decimal_type(int(match[2]), int(match[3] or 0)) if match[2] else UNBOUNDED_DECIMAL
    return next((type_ for pattern, type_ in _DECLARED_TYPES.items() if re.search(pattern, type_name)), None)


def infer_type(storage_classes: Collection[str]) -> types.DataType:
    """Return the type of a column that declares none, given `typeof` of some of its values."""
    return next(
        (type_ for name, type_ in _STORAGE_CLASSES.items() if name in storage_classes), constants.STRING
    )


def build_column(name: str, type_name: str, data_type: types.DataType, prefers_ntz: bool) -> Column:
    column = Column(name=name, data_type=data_type)
    match data_type:
        case types.IntegralType():
            # Integer affinity has converted each text that is a number, and allows the use of an index.
            return replace(column, order_template="{0}" if "INT" in type_name.upper() else _NUMBER)
        case types.FractionalType():
            # Converting between text and a double is not exact in SQLite.
            template = _NUMBER if isinstance(data_type, types.DecimalType) else _DOUBLE
            return replace(column, order_template=template, is_approximate=True)
        case types.StringType():
            # The file's encoding decides the order of strings.
            return replace(column, select_template=_TEXT, equality_template=_TEXT)
        case types.DateType() | types.TimestampType():
            if prefers_ntz and data_type == constants.TIMESTAMP:
                data_type = constants.TIMESTAMP_NTZ
            return replace(column, data_type=data_type, select_template=_TIME_TEXT, is_local_time=True)
    return column
