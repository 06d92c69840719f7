"""Decimal arithmetic with Spark's result types and rounding.

DuckDB computes a result wherever 38 digits hold its intermediate values, and a fallback does elsewhere.
"""

from pyspark.sql.types import DecimalType

from sparkish.sql.functions.casts.failures import OUT_OF_RANGE
from sparkish.sql.functions.casts.numbers import (
    format_decimal_from_unscaled,
    format_power_of_ten,
    format_unscaled_value,
)
from sparkish.sql.functions.casts.rules import CastMode, fits_decimal
from sparkish.sql.functions.lowering import format_error, require_result, share_operands
from sparkish.sql.functions.numeric.wide_decimals import compute_decimals
from sparkish.sql.logical.builders import build_call
from sparkish.sql.logical.expressions import Expression, FallbackCall
from sparkish.sql.types.ddl import format_type
from sparkish.sql.types.engine import format_engine_type
from sparkish.sql.types.numbers import (
    MAX_COMPACT_PRECISION,
    MAX_PRECISION,
    get_decimal_type,
    get_integer_digit_count,
    limit_precision,
)

# Spark shortens a result's scale to keep its integer digits, but not below this.
_MIN_ADJUSTED_SCALE = 6
_DIGITS_PER_STEP = 9


def get_result_type(operator: str, left: DecimalType, right: DecimalType) -> DecimalType:
    return limit_precision(*_get_exact_size(operator, left, right), _MIN_ADJUSTED_SCALE)


def build_decimal_operation(operator: str, left: Expression, right: Expression, mode: CastMode) -> Expression:
    """Return `left operator right`. A divisor is not zero. An overflow gives null unless `mode` is `ansi`."""
    left_type, right_type = _get_types(left, right)
    result_type = get_result_type(operator, left_type, right_type)
    if operator == "/":
        return build_decimal_division(left, right, result_type, mode)
    precision, scale = _get_exact_size(operator, left_type, right_type)
    if operator in ("%", "pmod", "div"):
        if (
            max(map(get_integer_digit_count, (left_type, right_type)))
            + max(left_type.scale, right_type.scale)
            >= 38
        ):
            return _build_checked(operator, "{2}", left, right, result_type, mode)
        return _build_remainder_operation(operator, left, right, result_type)
    template = _format_product(left_type, right_type) if operator == "*" else f"{{0}} {operator} {{1}}"
    if precision <= MAX_PRECISION:
        return build_call(operator, template, [left, right], result_type)
    operands_fit = operator == "*" or all(fits_decimal(part, result_type) for part in (left_type, right_type))
    if scale == result_type.scale and operands_fit:
        # DuckDB's own overflow check is then Spark's.
        return build_call(
            operator, template if mode == "ansi" else f"TRY({template})", [left, right], result_type
        )
    if scale >= MAX_PRECISION:
        return _build_checked(operator, "{2}", left, right, result_type, mode)
    combine = "*" if operator == "*" else "+"
    magnitude = f"abs(CAST({{0}} AS DOUBLE)) {combine} abs(CAST({{1}} AS DOUBLE))"
    template = (
        f"CASE WHEN {magnitude} > 9e{MAX_PRECISION - scale - 1} THEN {{2}} "
        f"ELSE CAST({template} AS {format_engine_type(result_type)}) END"
    )
    return _build_checked(operator, template, left, right, result_type, mode)


def build_decimal_division(
    left: Expression, right: Expression, result_type: DecimalType, mode: CastMode
) -> Expression:
    """Return `left / right` rounded half up to `result_type`.

    The operands are decimals or integers, and `right` is not zero. An overflow gives null unless `mode` is
    `ansi`.
    """
    left_type, right_type = _get_types(left, right)
    shift = result_type.scale - left_type.scale + right_type.scale
    if not 0 <= shift < MAX_PRECISION - 1:
        return _build_checked("/", "{2}", left, right, result_type, mode)

    def format_quotient(digit_count: int) -> str:
        """Return the quotient for a dividend of `digit_count` digits, which leaves one digit for rounding."""
        precision = min(left_type.precision, digit_count - shift)
        is_compact = max(precision + shift + 1, right_type.precision) <= MAX_COMPACT_PRECISION
        narrow_type = DecimalType(max(precision, left_type.scale), left_type.scale)
        unscaled = format_unscaled_value(f"CAST({{0}} AS {format_engine_type(narrow_type)})", narrow_type)
        quotient = (
            f"invoke(lambda dividend, divisor: {_format_rounded_quotient(shift, is_compact)}, "
            f"{unscaled}, {format_unscaled_value('{1}', right_type)})"
        )
        width = (
            MAX_COMPACT_PRECISION
            if is_compact and result_type.scale < MAX_COMPACT_PRECISION
            else MAX_PRECISION
        )
        value = format_decimal_from_unscaled(quotient, width, result_type.scale)
        return f"TRY_CAST({value} AS {format_engine_type(result_type)})"

    def format_is_too_large(digit_count: int) -> str:
        exponent = max(digit_count - shift, 0) - left_type.scale
        return f"abs({{0}}) >= {format_power_of_ten(exponent, left_type)}"

    digit_count = MAX_PRECISION - 1
    template = format_quotient(digit_count)
    if left_type.precision + shift > digit_count:
        template = f"CASE WHEN {format_is_too_large(digit_count)} THEN {{2}} ELSE {template} END"
    elif get_integer_digit_count(result_type) >= get_integer_digit_count(left_type) + right_type.scale:
        return build_call("/", template, [left, right], result_type)
    return _build_checked("/", template, left, right, result_type, mode)


def _format_rounded_quotient(shift: int, is_compact: bool) -> str:
    """Return SQL for `dividend * 10^shift / divisor` rounded half up, where both variables are integers."""
    shifted = f"dividend * CAST({10**shift} AS {'BIGINT' if is_compact else 'HUGEINT'})"
    single_step = f"({shifted} + sign(dividend) * (abs(divisor) >> 1)) // divisor"
    if is_compact:
        return single_step
    # Long division in 64 bits is several times faster than DuckDB's 128-bit division.
    quotient, remainder = "CAST(a // b AS HUGEINT)", "a % b"
    for start in range(0, shift, _DIGITS_PER_STEP):
        factor = 10 ** min(_DIGITS_PER_STEP, shift - start)
        quotient, remainder = (
            f"({quotient} * {factor} + {remainder} * {factor} // b)",
            f"{remainder} * {factor} % b",
        )
    return (
        f"CASE WHEN abs(dividend) > {10**18} OR abs(divisor) > {9 * 10**_DIGITS_PER_STEP} THEN {single_step} "
        f"ELSE sign(dividend) * sign(divisor) * invoke(lambda a, b: "
        f"{quotient} + CAST({remainder} * 2 >= b AS BIGINT), "
        "CAST(abs(dividend) AS BIGINT), CAST(abs(divisor) AS BIGINT)) END"
    )


def _get_types(left: Expression, right: Expression) -> tuple[DecimalType, DecimalType]:
    return get_decimal_type(left.data_type), get_decimal_type(right.data_type)


def _get_exact_size(operator: str, left: DecimalType, right: DecimalType) -> tuple[int, int]:
    """Return the precision and the scale of a result, before the limit of 38 digits applies."""
    digit_counts, scale = list(map(get_integer_digit_count, (left, right))), max(left.scale, right.scale)
    match operator:
        case "+" | "-":
            return max(digit_counts) + scale + 1, scale
        case "*":
            return left.precision + right.precision + 1, left.scale + right.scale
        case "/":
            scale = max(_MIN_ADJUSTED_SCALE, left.scale + right.precision + 1)
            return digit_counts[0] + right.scale + scale, scale
        case "div":
            return max(digit_counts[0] + right.scale, 1), 0
    return min(digit_counts) + scale, scale


def _format_product(left: DecimalType, right: DecimalType) -> str:
    if max(left.precision, right.precision) <= MAX_COMPACT_PRECISION < left.precision + right.precision:
        # DuckDB would keep this product in 64 bits, and raise an error if it overflowed.
        return f"CAST({{0}} AS DECIMAL({MAX_COMPACT_PRECISION + 1}, {left.scale})) * {{1}}"
    return "{0} * {1}"


def _build_remainder_operation(
    operator: str, left: Expression, right: Expression, result_type: DecimalType
) -> Expression:
    template = "{0} % {1}"
    if operator == "div":
        left_type, right_type = _get_types(left, right)
        scale = max(left_type.scale, right_type.scale)
        common = DecimalType(max(map(get_integer_digit_count, (left_type, right_type))) + scale, scale)
        operands = (f"CAST({{{index}}} AS {format_engine_type(common)})" for index in range(2))
        template = " // ".join(format_unscaled_value(operand, common) for operand in operands)
    elif operator == "pmod":
        template = "CASE WHEN {0} % {1} < 0 AND {1} > 0 THEN {0} % {1} + {1} ELSE {0} % {1} END"
        template = f"TRY_CAST({template} AS {format_engine_type(result_type)})"
    return build_call(operator, template, [left, right], result_type)


def _build_checked(
    operator: str,
    template: str,
    left: Expression,
    right: Expression,
    result_type: DecimalType,
    mode: CastMode,
) -> Expression:
    """Return `template`, in which `{2}` is the fallback's result. Null stands for an overflow."""

    def build_result(*operands: Expression) -> Expression:
        options = (operator, result_type.precision, result_type.scale)
        fallback = FallbackCall(result_type, True, operator, compute_decimals, options, operands)
        result = build_call(
            operator, template, [*operands, fallback] if "{2}" in template else operands, result_type
        )
        if mode != "ansi":
            return result
        message = f"{{0}} {operator} {{1}} is out of the range of {format_type(result_type)}."
        return require_result(result, operands, format_error(OUT_OF_RANGE, message))

    return share_operands([left, right], build_result)
