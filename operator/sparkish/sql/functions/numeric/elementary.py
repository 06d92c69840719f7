"""Powers, logarithms, trigonometry and other functions of doubles."""

import math

import numpy as np
import pyarrow as pa
from pyspark.sql import types

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.numeric.strict_math import format_exp, format_log
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import DOUBLE, INT, LONG

_SAME_NAME_FUNCTIONS = "acos acosh asin asinh atan atanh cos sin sinh sqrt tan tanh".split()  # noqa: SIM905
_UNARY_TEMPLATES = {
    **{name: f"{name}({{0}})" for name in _SAME_NAME_FUNCTIONS},
    # One Newton step corrects the C library's result, which is inexact even for some cubes.
    "cbrt": (
        "CASE WHEN {0} <> 0 AND isfinite({0}) "
        "THEN invoke(lambda root: root - (root - {0} / (root * root)) / 3, cbrt({0})) ELSE {0} END"
    ),
    "cot": "1 / tan({0})",
    "csc": "1 / sin({0})",
    "sec": "1 / cos({0})",
    "degrees": f"{{0}} * {math.degrees(1)!r}e0",
    "radians": f"{{0}} * {math.radians(1)!r}e0",
    "exp": format_exp("{0}"),
    "cosh": (
        "CASE WHEN abs({0}) BETWEEN ln(2e0) / 2 AND 22 "
        f"THEN invoke(lambda power: 5e-1 * power + 5e-1 / power, {format_exp('abs({0})')}) "
        "ELSE cosh({0}) END"
    ),
    "ln": format_log("{0}"),
    "log10": "CASE WHEN {0} > 0 THEN log10({0}) END",
    "log2": f"{format_log('{0}')} / ln(2e0)",
    "rint": "CASE WHEN abs({0} - trunc({0})) = 5e-1 THEN 2 * round({0} / 2) ELSE round({0}) END",
}
# Unlike C's, Java's power of 1 or -1 is NaN if the exponent is not finite.
_POWER_TEMPLATE = (
    "CASE WHEN abs({0}) = 1 AND NOT isfinite({1}) THEN CAST('nan' AS DOUBLE) ELSE pow({0}, {1}) END"
)
_BINARY_TEMPLATES = {"atan2": "atan2({0} + 0e0, {1} + 0e0)", "pow": _POWER_TEMPLATE, "power": _POWER_TEMPLATE}
_CONSTANTS = {"e": math.e, "pi": math.pi}
_LOWERCASE_NAMES = ("ln", "pow", "rint", "sign")
_MAX_FACTORIAL_ARGUMENT = 20


@register(*_CONSTANTS, arity=0)
def resolve_constant(call: CallSite) -> Expression:
    _set_display_name(call)
    return build_literal(_CONSTANTS[call.name], DOUBLE)


@register(*_UNARY_TEMPLATES, arity=1)
def resolve_unary_function(call: CallSite) -> Expression:
    _set_display_name(call)
    return call.build(_UNARY_TEMPLATES[call.name], call.coerce(DOUBLE), DOUBLE, True)


@register(*_BINARY_TEMPLATES, arity=2)
def resolve_binary_function(call: CallSite) -> Expression:
    _set_display_name(call)
    return call.build(_BINARY_TEMPLATES[call.name], call.coerce(DOUBLE), DOUBLE)


@register("expm1", "log1p", arity=1)
@register("hypot", arity=2)
def resolve_numpy_function(call: CallSite) -> Expression:
    _set_display_name(call)
    operands = call.coerce(DOUBLE)
    if call.name == "log1p":
        operands = [call.build("CASE WHEN {0} > -1 THEN {0} END", operands, DOUBLE)]
    is_nullable = None if call.name == "hypot" else True
    return call.build_fallback(apply_numpy_function, operands, DOUBLE, is_nullable, options=(call.name,))


@register("log", arity=(1, 2))
def resolve_log(call: CallSite) -> Expression:
    if len(call.arguments) == 1:
        call.display_name = f"LOG(E(), {call.argument_names[0]})"
        return call.invoke("ln", *call.arguments)
    _set_display_name(call)
    return call.build(f"{format_log('{1}')} / {format_log('{0}')}", call.coerce(DOUBLE), DOUBLE, True)


@register("sign", "signum", arity=1)
def resolve_signum(call: CallSite) -> Expression:
    _set_display_name(call)
    operands = call.coerce((DOUBLE, types.AnsiIntervalType))
    return call.build("CASE WHEN {0} = 0 OR isnan({0}) THEN {0} ELSE sign({0}) END", operands, DOUBLE, True)


@register("factorial", arity=1)
def resolve_factorial(call: CallSite) -> Expression:
    template = f"CASE WHEN {{0}} BETWEEN 0 AND {_MAX_FACTORIAL_ARGUMENT} THEN factorial({{0}}) END"
    return call.build(template, call.coerce(INT), LONG, True)


@register("width_bucket", arity=4)
def resolve_width_bucket(call: CallSite) -> Expression:
    value_type = call.arguments[0].data_type
    expected = type(value_type) if isinstance(value_type, types.AnsiIntervalType) else DOUBLE
    *values, bucket_count = call.coerce(expected, expected, expected, LONG)
    template = (
        f"CASE WHEN {{3}} > 0 AND {{3}} < {2**63 - 1} AND NOT isnan({{0}}) "
        "AND isfinite({1}) AND isfinite({2}) AND {1} <> {2} THEN CASE "
        "WHEN CASE WHEN {1} < {2} THEN {0} < {1} ELSE {0} > {1} END THEN 0 "
        "WHEN CASE WHEN {1} < {2} THEN {0} >= {2} ELSE {0} <= {2} END THEN {3} + 1 "
        "ELSE CAST(trunc({3} * ({0} - {1}) / ({2} - {1})) AS BIGINT) + 1 END END"
    )
    return call.build(
        template, [*[call.build("{0}", [value], DOUBLE) for value in values], bucket_count], LONG, True
    )


def apply_numpy_function(name: str, *arrays: pa.Array) -> pa.Array:
    is_null = np.logical_or.reduce([array.is_null().to_numpy(zero_copy_only=False) for array in arrays])
    with np.errstate(all="ignore"):
        values = getattr(np, name)(*[array.to_numpy(zero_copy_only=False) for array in arrays])
    return pa.array(values, mask=is_null)


def _set_display_name(call: CallSite) -> None:
    if call.name not in _LOWERCASE_NAMES:
        call.display_name = f"{call.name.upper()}({', '.join(call.argument_names)})"
