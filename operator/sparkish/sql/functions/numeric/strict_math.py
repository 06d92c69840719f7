"""Templates for Java's `StrictMath.exp` and `StrictMath.log`.

Java specifies their polynomials and order of operations. DuckDB's functions are more accurate, so they differ
in the last digit for about a tenth of all arguments, such as `exp(1)` and `ln(3)`.
"""

import math

# The product of the high part of ln(2) and an exponent is exact.
_LN2_HIGH = "6.93147180369123816490e-01"
_LN2_LOW = "1.90821492927058770002e-10"
_EXP_COEFFICIENTS = (
    1.66666666666666019037e-01,
    -2.77777777770155933842e-03,
    6.61375632143793436117e-05,
    -1.65339022054652515390e-06,
    4.13813679705723846039e-08,
)
_LOG_COEFFICIENTS = (
    6.666666666666735130e-01,
    3.999999999940941908e-01,
    2.857142874366239149e-01,
    2.222219843214978396e-01,
    1.818357216161805012e-01,
    1.531383769920937332e-01,
    1.479819860511658591e-01,
)
# A mantissa of at least this, which is about sqrt(2), is halved.
_MAX_MANTISSA = float.fromhex("0x1.6a09cp0")
# Outside this range of mantissas, the logarithm uses a formula with a smaller rounding error.
_CENTRAL_MANTISSAS = float.fromhex("0x1.6b852p-1"), float.fromhex("0x1.6147ap0")


def format_exp(value: str) -> str:
    """Return SQL for `2^k * exp(r)`, where `value = k * ln(2) + r`."""
    result = _bind_variables(
        f"(1 - ((k * {_LN2_LOW} - r * c / (2 - c)) - high)) * pow(2e0, k)",
        k=f"round({value} * {1 / math.log(2):.17e})",
        high=f"{value} - k * {_LN2_HIGH}",
        r=f"high - k * {_LN2_LOW}",
        c=f"r - {_format_polynomial('(r * r)', _EXP_COEFFICIENTS)}",
    )
    return f"CASE WHEN abs({value}) BETWEEN {2**-28:.17e} AND 700 THEN {result} ELSE exp({value}) END"


def format_log(value: str) -> str:
    """Return SQL for `k * ln(2) + ln(1 + f)`, where `value = 2^k * (1 + f)`."""
    low, half_square = f"k * {_LN2_LOW}", "5e-1 * f * f"
    even_terms = _format_polynomial("w", _LOG_COEFFICIENTS[1::2])
    odd_terms = f"s * s * ({_LOG_COEFFICIENTS[0]:.17e} + {_format_polynomial('w', _LOG_COEFFICIENTS[2::2])})"
    lower, upper = (f"{mantissa - 1:.17e}" for mantissa in _CENTRAL_MANTISSAS)
    correction = (
        f"CASE WHEN abs(f) < {2**-20:.17e} THEN f * f * (5e-1 - {1 / 3:.17e} * f) - {low} "
        f"WHEN f >= {lower} AND f < {upper} THEN s * (f - series) - {low} "
        f"ELSE {half_square} - (s * ({half_square} + series) + {low}) END"
    )
    result = _bind_variables(
        f"k * {_LN2_HIGH} - ({correction} - f)",
        k=f"floor(log2({value} / {_MAX_MANTISSA:.17e})) + 1",
        f=f"{value} / pow(2e0, k) - 1",
        s="f / (2 + f)",
        w="(s * s) * (s * s)",
        series=f"{odd_terms} + {even_terms}",
    )
    return f"CASE WHEN {value} BETWEEN 1e-300 AND 1e300 THEN {result} WHEN {value} > 0 THEN ln({value}) END"


def _format_polynomial(variable: str, coefficients: tuple[float, ...]) -> str:
    """Return Horner's form of the polynomial whose coefficients start with that of the linear term."""
    first, *rest = coefficients
    tail = f" + {_format_polynomial(variable, tuple(rest))}" if rest else ""
    return f"{variable} * ({first:.17e}{tail})"


def _bind_variables(body: str, **definitions: str) -> str:
    """Return `body` with variables, each of whose definitions may use the earlier ones."""
    for name, definition in reversed(definitions.items()):
        body = f"invoke(lambda {name}: {body}, {definition})"
    return body
