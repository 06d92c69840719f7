"""The methods of `DataFrame.stat` that aggregate or sample."""

import functools
import math
from collections.abc import Sequence

from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver
from sparkish.sql.analyzer.grouping import AggregateCollector, Grouping
from sparkish.sql.analyzer.methods.building import aggregate_all_rows, resolve_name
from sparkish.sql.analyzer.methods.missing_values import build_is_present
from sparkish.sql.analyzer.scope import AnalyzedRelation, build_relation
from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.numeric.random import build_uniform_random
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import TRUE, build_call, build_comparison, build_literal
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.types.constants import DOUBLE, INT
from sparkish.sql.types.ddl import format_type
from sparkish.sql.types.numbers import MAX_INT

_ZERO = build_literal(0.0, DOUBLE)
_MIN_SUPPORT = 1e-4


def compute_covariance(child: AnalyzedRelation, context: Context, col1: str, col2: str) -> AnalyzedRelation:
    return _aggregate_pairs(child, context, "covar_samp", (col1, col2), default=0.0)


def compute_correlation(
    child: AnalyzedRelation, context: Context, col1: str, col2: str, method: str
) -> AnalyzedRelation:
    if method not in ("", "pearson"):
        raise UnsupportedError(f"corr() supports only the method 'pearson', but got {method!r}.")
    return _aggregate_pairs(child, context, "corr", (col1, col2), default=math.nan)


def _aggregate_pairs(
    child: AnalyzedRelation, context: Context, function: str, names: Sequence[str], default: float
) -> AnalyzedRelation:
    """As in Spark, a null counts as 0. `default` replaces a null result."""
    values = [context.invoke("coalesce", _resolve_number(name, child, context), _ZERO) for name in names]
    result = context.invoke("coalesce", context.invoke(function, *values), build_literal(default, DOUBLE))
    return build_relation(aggregate_all_rows(child, [(function, result)]))


def compute_quantiles(
    child: AnalyzedRelation,
    context: Context,
    col: Sequence[str],
    probabilities: Sequence[float],
    relativeError: float,
) -> AnalyzedRelation:
    """Return one row, with an array of the quantiles of each column. A column of no values has none."""
    array_type = types.ArrayType(DOUBLE, False)
    accuracy = min(math.ceil(1 / relativeError), MAX_INT) if relativeError else MAX_INT
    parameters = build_literal(tuple(map(float, probabilities)), array_type), build_literal(accuracy, INT)
    arrays = []
    for name in col:
        value = _resolve_number(name, child, context)
        quantiles = context.invoke(
            "percentile_approx", value, *parameters, filter=build_is_present(value, context)
        )
        arrays.append(context.invoke("coalesce", quantiles, build_literal((), array_type)))
    return build_relation(aggregate_all_rows(child, [("approx_quantile", context.invoke("array", *arrays))]))


def _resolve_number(name: str, child: AnalyzedRelation, context: Context) -> ex.Expression:
    value = resolve_name(name, child, context).expression
    if not isinstance(value.data_type, types.NumericType):
        raise EvaluationError(
            "INVALID_PARAMETER_VALUE",
            f"The column `{name}` must be numeric, but is {format_type(value.data_type)}.",
        )
    return context.cast(value, DOUBLE)


def find_frequent_items(
    child: AnalyzedRelation, context: Context, cols: Sequence[str], support: float
) -> AnalyzedRelation:
    """Return each column's `1 / support` most frequent values, which include all that reach `support`."""
    if not _MIN_SUPPORT <= support <= 1:
        raise EvaluationError(
            "INVALID_PARAMETER_VALUE", f"`support` must be from 1e-4 to 1, but is {support}."
        )
    plans = [_collect_most_frequent(child, name, int(1 / support), context) for name in cols]
    return build_relation(functools.reduce(lambda left, right: lp.Join(left, right, "inner", TRUE), plans))


def _collect_most_frequent(
    child: AnalyzedRelation, name: str, value_count: int, context: Context
) -> lp.LogicalPlan:
    value = resolve_name(name, child, context).expression
    grouping = Grouping(child, [value])
    collector = AggregateCollector(grouping)
    frequency, key = collector.rewrite(context.invoke("count", TRUE)), grouping.key_attributes[value]
    order = (ex.SortOrder(frequency, is_ascending=False), ex.SortOrder(key))
    plan = lp.Limit(lp.Sort(grouping.build_plan(child.plan, collector.aggregates), order), value_count)
    array_type = types.ArrayType(value.data_type, value.is_nullable)
    values = ex.AggregateCall(array_type, True, "list", (key,), order=order)
    result = build_call("coalesce", "coalesce({0}, [])", [values], array_type, False)
    return aggregate_all_rows(build_relation(plan), [(f"{name}_freqItems", result)])


def sample_strata(
    child: AnalyzedRelation,
    context: Context,
    col: sx.Expression,
    fractions: Sequence[tuple[sx.Literal, float]],
    seed: int,
) -> AnalyzedRelation:
    if not all(0 <= fraction <= 1 for _, fraction in fractions):
        raise EvaluationError("INVALID_PARAMETER_VALUE", "Each value of `fractions` must be from 0 to 1.")
    resolver = ExpressionResolver(context, child)
    stratum = resolver.resolve(col).expression
    branches = []
    for literal, fraction in fractions:
        branches.append(context.invoke("<=>", stratum, resolver.resolve(literal).expression))
        branches.append(build_literal(float(fraction), DOUBLE))
    threshold = context.invoke("when", *branches, _ZERO) if branches else _ZERO
    condition = build_comparison("<", build_uniform_random(seed), threshold)
    return child.replace_plan(lp.Filter(resolver.build_input_plan(), condition))
