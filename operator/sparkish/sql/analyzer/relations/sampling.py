"""Resolves `sample`, `randomSplit` and `TABLESAMPLE`."""

import itertools
import math

from pyspark.sql.types import ArrayType

from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.plan_building import append_columns
from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.numeric.random import build_uniform_random
from sparkish.sql.functions.ordering import build_ordering_key
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import build_and, build_call, build_comparison, build_literal
from sparkish.sql.syntax import relations as sr
from sparkish.sql.types.constants import DOUBLE
from sparkish.sql.types.nested import is_orderable

_ROUNDING_TOLERANCE = 1e-6
# The Poisson distribution is cut off this many standard deviations above its mean.
_POISSON_DEVIATION_COUNT = 12


def resolve_sample(node: sr.Sample, context: Context) -> AnalyzedRelation:
    child = context.resolve(node.child)
    fraction = node.upper_bound - node.lower_bound
    if fraction < -_ROUNDING_TOLERANCE or (fraction > 1 + _ROUNDING_TOLERANCE and not node.with_replacement):
        raise EvaluationError(
            "INVALID_PARAMETER_VALUE",
            f"The sampling fraction must be from 0 to 1 without replacement, but is {fraction}.",
        )
    plan = child.plan
    if node.sorts_partitions and (
        order := tuple(ex.SortOrder(build_ordering_key(a)) for a in plan.output if is_orderable(a.data_type))
    ):
        plan = lp.Sort(plan, order, is_global=False)
    draw = ex.create_alias(build_uniform_random(node.seed), "draw")
    plan = append_columns(plan, [draw])
    if node.with_replacement:
        return child.replace_plan(_repeat_rows(plan, draw.attribute, fraction))
    condition = build_and(
        build_comparison(">=", draw.attribute, build_literal(float(node.lower_bound), DOUBLE)),
        build_comparison("<", draw.attribute, build_literal(float(node.upper_bound), DOUBLE)),
    )
    return child.replace_plan(lp.Filter(plan, condition))


def _repeat_rows(plan: lp.LogicalPlan, draw: ex.Attribute, mean: float) -> lp.LogicalPlan:
    """Repeat each row a Poisson-distributed number of times: once per cumulative probability up to `draw`."""
    if mean <= 0:
        return lp.Limit(plan, 0)
    counts = range(math.ceil(mean + _POISSON_DEVIATION_COUNT * (math.sqrt(mean) + 1)))
    probabilities = (math.exp(count * math.log(mean) - mean - math.lgamma(count + 1)) for count in counts)
    thresholds = build_literal(tuple(itertools.accumulate(probabilities)), ArrayType(DOUBLE, False))
    copies = build_call(
        "poisson", "list_filter({0}, lambda x: x <= {1})", [thresholds, draw], thresholds.data_type
    )
    return lp.Generate(plan, (ex.Alias(copies, ex.create_attribute("copy", DOUBLE, False)),))
