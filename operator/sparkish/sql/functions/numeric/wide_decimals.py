"""Decimal arithmetic whose intermediate values exceed DuckDB's 38 digits.

It uses arrays of Python integers, because Arrow's 256-bit division and rounding are wrong for some values.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkish.sql.types.containers import view_values

_VALUE_BYTES = 16
_Integers = NDArray[Any]


def compute_decimals(operator: str, precision: int, scale: int, left: pa.Array, right: pa.Array) -> pa.Array:
    """Return `left operator right` rounded half up to `scale`, with null where it exceeds `precision`."""
    is_valid = np.logical_and(*[array.is_valid().to_numpy(zero_copy_only=False) for array in (left, right)])
    left_scale, right_scale = (getattr(array.type, "scale", 0) for array in (left, right))
    first, second = (
        np.array(list_unscaled_values(array.filter(is_valid)), object) for array in (left, right)
    )
    numerators, denominators = _compute_fractions(operator, first, left_scale, second, right_scale)
    magnitudes = (abs(numerators) * (2 * 10**scale) + abs(denominators)) // (2 * abs(denominators))
    is_in_range = magnitudes < 10**precision
    results = np.where((numerators < 0) == (denominators < 0), magnitudes, -magnitudes)[is_in_range]
    is_valid[is_valid] = is_in_range
    values = np.zeros(len(left), f"V{_VALUE_BYTES}")
    encoded = b"".join([result.to_bytes(_VALUE_BYTES, "little", signed=True) for result in results])
    values[is_valid] = np.frombuffer(encoded, values.dtype)
    buffers = [pa.array(is_valid).buffers()[1], pa.py_buffer(values.tobytes())]
    return pa.Array.from_buffers(pa.decimal128(precision, scale), len(left), buffers)


def list_unscaled_values(array: pa.Array) -> list[int]:
    """Return the digits of each value of a decimal or integer array without nulls, as an integer."""
    if not pa.types.is_decimal(array.type) or not len(array):
        return list(array.to_pylist())
    values = view_values(array, f"V{_VALUE_BYTES}")
    return [int.from_bytes(value, "little", signed=True) for value in values.tolist()]


def _compute_fractions(
    operator: str, left: _Integers, left_scale: int, right: _Integers, right_scale: int
) -> tuple[_Integers, Any]:
    """Return the exact results as numerators, and as denominators or one common denominator."""
    if operator == "*":
        return left * right, 10 ** (left_scale + right_scale)
    scale = max(left_scale, right_scale)
    left, right = left * 10 ** (scale - left_scale), right * 10 ** (scale - right_scale)
    match operator:
        case "+":
            return left + right, 10**scale
        case "-":
            return left - right, 10**scale
        case "/":
            return left, right
    remainders = np.sign(left) * (abs(left) % abs(right))
    if operator == "div":
        return left - remainders, right
    if operator == "pmod":
        remainders = np.where((remainders < 0) & (right > 0), remainders + right, remainders)
    return remainders, 10**scale
