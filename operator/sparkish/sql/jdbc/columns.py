"""A column of a database's table: its Spark type, and how a query selects and compares it."""

import msgspec
from pyspark.sql import types

from sparkish.sql.types.char_types import CHAR_TYPE_KEY

_MAX_PRECISION = 38
UNBOUNDED_DECIMAL = types.DecimalType(_MAX_PRECISION, 18)


class Column(msgspec.Struct, frozen=True, kw_only=True):
    """In each SQL template, `{0}` is the quoted name. The defaults push down only tests for null."""

    name: str
    data_type: types.DataType
    # Gives the text that `decoding` converts. For an array, that is JSON with a string for each element.
    select_template: str = "{0}"
    # Compares as Spark compares the values that are read.
    order_template: str | None = None
    # Equals a literal in at least the rows where Spark's value does. Unlike the former, it can use an index.
    equality_template: str | None = None
    # A regular expression for the strings with which `equality_template` may be compared.
    equality_pattern: str = "(?s).*"
    # True if the value that is read may be a rounding of the one that the database compares.
    is_approximate: bool = False
    # True if a timestamp is stored as a local time.
    is_local_time: bool = False
    # True if a date with only zeros is read as null.
    has_zero_dates: bool = False
    # True if the text of a binary value is `\x` and hexadecimal digits.
    is_hexadecimal: bool = False
    # True if `customSchema` set the type. As in Spark, an integer type then drops a fraction.
    is_custom: bool = False
    # Of CHAR(n), whose values Spark pads with spaces.
    char_length: int | None = None

    def build_field(self) -> types.StructField:
        is_padded = self.char_length is not None and isinstance(self.data_type, types.StringType)
        metadata = {CHAR_TYPE_KEY: f"char({self.char_length})"} if is_padded else {}
        return types.StructField(self.name, self.data_type, True, metadata)

    def replace_type(self, data_type: types.DataType) -> "Column":
        """Return a column whose text is converted to `data_type`, and which is therefore not compared."""
        if data_type == self.data_type:
            return self
        return msgspec.structs.replace(
            self, data_type=data_type, order_template=None, equality_template=None, is_custom=True
        )


def build_decimal_type(precision: int, scale: int) -> types.DecimalType:
    """Return the type for DECIMAL(precision, scale). Beyond 38 digits, Spark keeps the integer digits."""
    precision = max(precision, scale)
    excess_digit_count = max(0, precision - _MAX_PRECISION)
    return types.DecimalType(precision - excess_digit_count, max(0, scale - excess_digit_count))
