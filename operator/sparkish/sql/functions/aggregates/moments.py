"""Variances, covariances, linear regression, skewness and kurtosis.

Partial results are moments about their own means, so that a large mean does not cancel the digits of a small
variance when they are merged.
"""

from msgspec.structs import replace
from pyspark.sql.types import ArrayType, NumericType

from sparkish.errors import UnsupportedError
from sparkish.sql.functions.aggregates.splits import build_list, collect_partials
from sparkish.sql.functions.aggregates.sums import build_count
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.collections.structs import build_struct
from sparkish.sql.functions.lowering import number_placeholders
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_call, build_is_not_null, build_literal
from sparkish.sql.logical.expressions import AggregateCall, Expression
from sparkish.sql.logical.splits import AddPartial
from sparkish.sql.types.constants import DOUBLE, LONG
from sparkish.sql.types.engine import format_struct

# The merge templates read a list of structs, whose first field is a row count and whose second is a mean.
_TOTAL_COUNT = "list_sum(list_transform({0}, lambda s: (s).f0))"

# A variance is negative only after an overflow, for which DuckDB's `sqrt` would raise an error.
_SQUARE_ROOT = "CASE WHEN {0} < 0 THEN CAST('nan' AS DOUBLE) ELSE sqrt({0}) END"

_REGRESSION_TEMPLATES = {
    "regr_sxy": "{covariance} * {count}",
    "regr_syy": "{y_variance} * {count}",
    "regr_sxx": "{x_variance} * {count}",
    "regr_slope": "{covariance} / NULLIF({x_variance}, 0)",
    "regr_intercept": "{y_mean} - {covariance} / NULLIF({x_variance}, 0) * {x_mean}",
    "regr_r2": (
        "CASE WHEN {x_variance} = 0 THEN NULL WHEN {y_variance} = 0 THEN 1 "
        "ELSE {covariance} * {covariance} / ({x_variance} * {y_variance}) END"
    ),
}
# In terms of the struct of the row count, the mean, and the second to fourth central moments.
_SHAPE_TEMPLATES = {
    "skewness": "sqrt(({0}).f0) * ({0}).f3 / sqrt(({0}).f2 * ({0}).f2 * ({0}).f2)",
    "kurtosis": "({0}).f0 * ({0}).f4 / (({0}).f2 * ({0}).f2) - 3",
}


@register(
    "variance", "var_samp", "var_pop", "stddev", "std", "stddev_samp", "stddev_pop", arity=1, kind="aggregate"
)
def resolve_variance(call: CallSite) -> Expression:
    value = call.coerce_argument(0, DOUBLE)
    variance = _build_covariance(
        call, value, value, "covar_pop" if call.name.endswith("_pop") else "covar_samp"
    )
    return call.build(_SQUARE_ROOT, [variance], DOUBLE) if call.name.startswith("std") else variance


@register("covar_pop", "covar_samp", arity=2, kind="aggregate")
def resolve_covariance(call: CallSite) -> Expression:
    left, right = _mask_incomplete_pairs(call, *call.coerce(DOUBLE))
    return _build_covariance(call, left, right, call.name)


@register("corr", arity=2, kind="aggregate")
def resolve_correlation(call: CallSite) -> Expression:
    _refuse_distinct(call)
    left, right = _mask_incomplete_pairs(call, *call.coerce(DOUBLE))
    variances = [_build_covariance(call, value, value, "covar_samp") for value in (left, right)]
    scale = call.build(_SQUARE_ROOT, [call.build("{0} * {1}", variances, DOUBLE)], DOUBLE)
    return call.build(
        "{0} / NULLIF({1}, 0)", [_build_covariance(call, left, right, "covar_samp"), scale], DOUBLE
    )


@register("regr_count", "regr_avgx", "regr_avgy", arity=2, kind="aggregate")
def resolve_regression_summary(call: CallSite) -> Expression:
    _refuse_distinct(call)
    y, x = _mask_incomplete_pairs(call, *call.coerce(NumericType))
    if call.name == "regr_count":
        return build_count(call, x)
    return call.invoke("avg", x if call.name == "regr_avgx" else y)


@register(*_REGRESSION_TEMPLATES, arity=2, kind="aggregate")
def resolve_regression(call: CallSite) -> Expression:
    _refuse_distinct(call)
    y, x = _mask_incomplete_pairs(call, *call.coerce(DOUBLE))
    template, operands = number_placeholders(
        _REGRESSION_TEMPLATES[call.name],
        covariance=_build_covariance(call, y, x),
        y_variance=_build_covariance(call, y, y),
        x_variance=_build_covariance(call, x, x),
        count=build_count(call, x),
        y_mean=call.invoke("avg", y),
        x_mean=call.invoke("avg", x),
    )
    return call.build(template, operands, DOUBLE, True)


@register(*_SHAPE_TEMPLATES, arity=1, kind="aggregate")
def resolve_shape(call: CallSite) -> Expression:
    # DuckDB's own functions use sums of powers, which lose all digits if the mean is large.
    value, zero = call.coerce_argument(0, DOUBLE), build_literal(0.0, DOUBLE)
    state = build_struct(
        ["n", "mean", "m2", "m3", "m4"], [build_literal(1.0, DOUBLE), value, zero, zero, zero]
    )
    moments = _merge_moments(build_list(call, state, value, split=split_moments), is_scaled=True)
    return call.build(
        f"CASE WHEN ({{0}}).f2 <> 0 THEN {_SHAPE_TEMPLATES[call.name]} END", [moments], DOUBLE, True
    )


def split_covariance(call: AggregateCall, add_partial: AddPartial) -> Expression:
    """Merge covariances whose two arguments are null in the same rows."""
    count = AggregateCall(LONG, False, "count", call.arguments[:1], filter=call.filter)
    fields = [count, *[_build_partial_mean(value, call.filter) for value in call.arguments]]
    fields.append(replace(call, function="covar_pop"))
    partials = [add_partial(field) for field in fields]
    state = build_struct(["n", "x_mean", "y_mean", "covariance"], partials)
    states = collect_partials(state, build_is_not_null(partials[-1]))
    comoment = _format_sum(
        f"(s).f0 * ((s).f3 + ({_format_offset(1)} - x_mean) * ({_format_offset(2)} - y_mean))"
    )
    divisor = _TOTAL_COUNT if call.function == "covar_pop" else f"NULLIF({_TOTAL_COUNT} - 1, 0)"
    template = f"invoke(lambda x_mean, y_mean: {comoment}, {_format_mean(1)}, {_format_mean(2)}) / {divisor}"
    return build_call(call.function, template, [states], DOUBLE, True)


def split_moments(call: AggregateCall, add_partial: AddPartial) -> Expression:
    return collect_partials(add_partial(_merge_moments(call)))


def _build_covariance(
    call: CallSite, left: Expression, right: Expression, function: str = "covar_pop"
) -> Expression:
    return call.build_aggregate(function, [left, right], DOUBLE, split=split_covariance)


def _mask_incomplete_pairs(call: CallSite, left: Expression, right: Expression) -> list[Expression]:
    """Return the two values, each null in the rows where the other is."""
    return [
        call.build("CASE WHEN {1} IS NOT NULL THEN {0} END", [value, other], value.data_type)
        if other.is_nullable
        else value
        for value, other in ((left, right), (right, left))
    ]


def _refuse_distinct(call: CallSite) -> None:
    if call.is_distinct:
        raise UnsupportedError(f"`{call.name}` with DISTINCT is not supported.")


def _build_partial_mean(value: Expression, condition: Expression | None) -> Expression:
    """Return the mean of `value`. It is exact for a constant, whose merged variance must be exactly 0."""
    calls = [AggregateCall(DOUBLE, True, name, (value,), filter=condition) for name in ("min", "max", "avg")]
    return build_call("avg", "CASE WHEN {0} = {1} THEN {0} ELSE {2} END", calls, DOUBLE)


def _merge_moments(states: Expression, is_scaled: bool = False) -> Expression:
    """Return the merged state. If `is_scaled`, its moments are those of the values times the row count.

    That avoids a division, so the moments of small integers are exact.
    """
    assert isinstance(states.data_type, ArrayType)
    # Each state's moments about the merged mean, by the binomial theorem. `k` is the scale, and `d` is the
    # scaled distance between the state's mean and the merged one.
    terms = [
        "(s).f2 * k * k + (s).f0 * d * d",
        "(s).f3 * k * k * k + 3 * d * (s).f2 * k * k + (s).f0 * d * d * d",
        "(s).f4 * k * k * k * k + (4 * (s).f3 * k + 6 * d * (s).f2) * d * k * k + (s).f0 * d * d * d * d",
    ]
    moments = [_format_sum(f"invoke(lambda d: {term}, {_format_offset(1)} * k - mean)") for term in terms]
    state = format_struct([_TOTAL_COUNT, "(list_extract({0}, 1)).f1 + mean / k", *moments])
    scale, mean = (_TOTAL_COUNT, _format_offset_sum(1)) if is_scaled else ("1", _format_mean(1))
    merged = f"invoke(lambda k, mean: {state}, {scale}, {mean})"
    return build_call(
        "moments", f"CASE WHEN {{0}} IS NOT NULL THEN {merged} END", [states], states.data_type.elementType
    )


def _format_sum(term: str) -> str:
    return f"list_sum(list_transform({{0}}, lambda s: {term}))"


def _format_mean(index: int) -> str:
    """Return a template for the weighted mean of `_format_offset(index)`. It is exactly 0 for a constant."""
    return f"{_format_offset_sum(index)} / {_TOTAL_COUNT}"


def _format_offset_sum(index: int) -> str:
    return _format_sum(f"(s).f0 * {_format_offset(index)}")


def _format_offset(index: int) -> str:
    """Return a template for the field at `index` of the state `s`, relative to that of the first state."""
    return f"((s).f{index} - (list_extract({{0}}, 1)).f{index})"
