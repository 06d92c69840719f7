"""Spark's numbers: the ranges of integers, the precision and scale of decimals, and the text of doubles."""

import decimal
import math

from pyspark.sql import types

MAX_INT = 2**31 - 1
MAX_PRECISION = 38
# DuckDB stores a decimal of at most this precision in 64 bits.
MAX_COMPACT_PRECISION = 18
DEFAULT_DECIMAL = types.DecimalType(38, 18)

_BIT_COUNTS: dict[type, int] = {
    types.ByteType: 8,
    types.ShortType: 16,
    types.IntegerType: 32,
    types.LongType: 64,
}
_EQUIVALENT_DECIMALS: dict[type, tuple[int, int]] = {
    types.BooleanType: (1, 0),
    types.ByteType: (3, 0),
    types.ShortType: (5, 0),
    types.IntegerType: (10, 0),
    types.LongType: (20, 0),
    types.FloatType: (14, 7),
    types.DoubleType: (30, 15),
}


def is_floating(data_type: types.DataType) -> bool:
    return isinstance(data_type, types.FloatType | types.DoubleType)


def get_bit_count(data_type: types.DataType) -> int:
    return _BIT_COUNTS[type(data_type)]


def get_integer_range(data_type: types.DataType) -> tuple[int, int]:
    """Return the minimum and the maximum of an integral type."""
    limit = 1 << (get_bit_count(data_type) - 1)
    return -limit, limit - 1


def wrap_integer(value: int, bit_count: int) -> int:
    """Return the low `bit_count` bits of `value` as a signed integer."""
    sign_bit = 1 << (bit_count - 1)
    return ((value + sign_bit) & (2 * sign_bit - 1)) - sign_bit


def format_wrapped_integer(value: str, bit_count: int) -> str:
    """Return `wrap_integer` as SQL. `value` is SQL of an integer type with more than `bit_count` bits."""
    sign_bit = 1 << (bit_count - 1)
    suffix = "::HUGEINT" if bit_count == 64 else ""
    return f"(xor(({value}) & {2 * sign_bit - 1}{suffix}, {sign_bit}{suffix}) - {sign_bit}{suffix})"


def get_decimal_type(data_type: types.DataType) -> types.DecimalType:
    """Return the decimal type that Spark converts the numeric `data_type` to."""
    if isinstance(data_type, types.DecimalType):
        return data_type
    return types.DecimalType(*_EQUIVALENT_DECIMALS[type(data_type)])


def get_integer_digit_count(data_type: types.DecimalType) -> int:
    return data_type.precision - data_type.scale


def round_decimal(value: decimal.Decimal, precision: int, scale: int) -> decimal.Decimal | None:
    """Return `value` rounded half up to `scale`, or None if it then exceeds `precision`."""
    context = decimal.Context(precision, decimal.ROUND_HALF_UP, traps=[])
    result = value.quantize(decimal.Decimal((0, (1,), -scale)), context=context)
    return result if result.is_finite() else None


def limit_precision(precision: int, scale: int, min_scale: int) -> types.DecimalType:
    """Return a valid decimal type. Excess digits are removed from the scale, down to `min_scale`."""
    if precision <= MAX_PRECISION:
        return types.DecimalType(precision, scale)
    return types.DecimalType(MAX_PRECISION, max(scale - (precision - MAX_PRECISION), min(scale, min_scale)))


def format_double(value: float) -> str:
    """Return the text of Java's `Double.toString`."""
    if not math.isfinite(value):
        return str(decimal.Decimal(value))
    if not value or 1e-3 <= abs(value) < 1e7:
        return float.__repr__(value)
    digits, _, exponent = f"{decimal.Decimal(float.__repr__(value)).normalize():E}".partition("E")
    return f"{digits if '.' in digits else f'{digits}.0'}E{int(exponent)}"
