"""Predicates over the target's columns alone, which exclude the files that a command cannot change."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace
from pyspark.sql import types

from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.methods.building import aggregate_all_rows
from sparkish.sql.analyzer.scope import build_relation
from sparkish.sql.execution.values import convert_scalar
from sparkish.sql.logical import builders
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.traversal import contains_class, is_deterministic, rewrite_expressions
from sparkish.sql.optimizer.predicates import derive_implied_predicate
from sparkish.sql.types.constants import LONG

# The limit of a key's distinct values that prune files. Beyond it, only their range does.
_MAX_KEY_VALUE_COUNT = 1000
# Names the `IN` list of those values.
_KEY_VALUES_NAME = "in_key_values"
# Floating-point types are absent, because file statistics may omit NaN.
_ORDERED_TYPES = (
    types.IntegralType,
    types.DecimalType,
    types.StringType,
    types.BooleanType,
    types.DateType,
    types.TimestampType,
    types.TimestampNTZType,
)


class JoinKey(NamedTuple):
    """An expression of the target that must equal one of the source."""

    target: ex.Expression
    source: ex.Expression
    # True for `<=>`.
    matches_nulls: bool = False


def is_row_local(expression: ex.Expression) -> bool:
    """Return whether each evaluation of `expression` for a row has the same result, and runs no user code."""
    return is_deterministic(expression) and not any(
        contains_class(expression, kind) for kind in (ex.Subquery, ex.PythonCall)
    )


def derive_target_predicate(predicate: ex.Expression, target_ids: frozenset[int]) -> ex.Expression:
    """Return a predicate over `target_ids` that cannot raise, and that is true whenever `predicate` is."""
    conjuncts = filter(is_row_local, builders.split_conjuncts(predicate))
    return builders.build_and(*filter(None, (derive_implied_predicate(c, target_ids) for c in conjuncts)))


def build_disjunction(predicates: Sequence[ex.Expression]) -> ex.Expression:
    """Return the `OR` of `predicates`, which is `TRUE` or `FALSE` if their literals decide it."""
    operands = [predicate for predicate in predicates if not is_unsatisfiable(predicate)]
    return builders.build_or(*operands) if all(map(builders.split_conjuncts, operands)) else builders.TRUE


def is_unsatisfiable(predicate: ex.Expression) -> bool:
    return builders.FALSE in builders.split_conjuncts(predicate)


def build_key_predicate(
    context: Context, source: lp.LogicalPlan, keys: Sequence[JoinKey], max_row_count: float
) -> ex.Expression:
    """Return a predicate that is true for each target row whose `keys` equal those of a row of `source`.

    The driver gets each key's range, and its values if there are few. `source` is read once if it has few
    rows, and else up to twice.
    """
    keys = [key for key in keys if isinstance(key.source.data_type, _ORDERED_TYPES)]
    summary_groups = [_build_summary(context, key.source) for key in keys]
    set_groups = {key: [_build_small_set(context, key.source)] for key in keys}
    if max_row_count <= _MAX_KEY_VALUE_COUNT:
        groups = _aggregate_values(context, source, [*summary_groups, *set_groups.values()])
        summaries, sets = groups[: len(keys)], groups[len(keys) :]
    else:
        summaries = _aggregate_values(context, source, summary_groups)
        set_groups = {
            key: set_groups[key]
            for key, (minimum, maximum, distinct_count, _) in zip(keys, summaries, strict=True)
            if minimum != maximum and distinct_count <= _MAX_KEY_VALUE_COUNT
        }
        sets = _aggregate_values(context, source, list(set_groups.values()))
    values_by_key = {key: values for key, (values,) in zip(set_groups, sets, strict=True)}
    predicates = []
    for key, (minimum, maximum, _, has_null) in zip(keys, summaries, strict=True):
        disjuncts: list[ex.Expression] = []
        if key.matches_nulls and has_null:
            disjuncts.append(builders.build_is_null(key.target))
        if minimum is not None:
            disjuncts.append(_build_bounds(key.target, minimum, maximum, values_by_key.get(key)))
        predicates.append(builders.build_or(*disjuncts))
    return builders.build_and(*predicates)


def remove_key_values(predicate: ex.Expression) -> ex.Expression:
    """Return `predicate` without the lists of `build_key_predicate`, which the join tests faster for rows."""
    return rewrite_expressions(
        predicate,
        lambda part: builders.TRUE if isinstance(part, ex.Call) and part.name == _KEY_VALUES_NAME else None,
    )


def derive_survivor_predicate(predicate: ex.Expression) -> ex.Expression:
    """Return a predicate that is true whenever `predicate` is false or null.

    If statistics exclude a file by the result, `predicate` is true for all rows of that file.
    """
    if len(parts := builders.split_conjuncts(predicate)) != 1:
        return build_disjunction([derive_survivor_predicate(part) for part in parts])
    predicate = parts[0]
    if len(parts := builders.split_disjuncts(predicate)) > 1:
        return builders.build_and(*map(derive_survivor_predicate, parts))
    if not isinstance(predicate, ex.Call):
        return builders.TRUE
    if predicate.template.startswith(builders.IN_TEMPLATE_PREFIX):
        operand, *candidates = predicate.arguments
        equalities = (builders.build_comparison("=", operand, candidate) for candidate in candidates)
        return builders.build_and(*map(derive_survivor_predicate, equalities))
    if predicate.template in (builders.IS_NULL_TEMPLATE, builders.IS_NOT_NULL_TEMPLATE):
        return builders.build_not(predicate) if _is_column(predicate.arguments[0]) else builders.TRUE
    if operator := builders.get_comparison_operator(predicate):
        for column, constant in (predicate.arguments, predicate.arguments[::-1]):
            if _is_column(column) and isinstance(constant, ex.Literal) and constant.value is not None:
                comparison = builders.build_comparison(operator.replace("<=>", "="), *predicate.arguments)
                return builders.build_or(builders.build_not(comparison), builders.build_is_null(column))
    return builders.TRUE


def _is_column(operand: ex.Expression) -> bool:
    """Return whether `operand` is a column with an ordered type, or a lossless cast of one."""
    if isinstance(operand, ex.Call) and operand.template == builders.CAST_TEMPLATE:
        operand = operand.arguments[0]
    return isinstance(operand, ex.Attribute) and isinstance(operand.data_type, _ORDERED_TYPES)


def _build_summary(context: Context, key: ex.Expression) -> list[ex.Expression]:
    """Return the minimum, the maximum, the most distinct values in one task, and whether a value is null."""
    # DuckDB's own estimate is much faster than Spark's.
    distinct_count = ex.AggregateCall(LONG, False, "approx_count_distinct", (key,), _take_largest_partial)
    has_null = context.invoke("bool_or", builders.build_is_null(key))
    return [context.invoke("min", key), context.invoke("max", key), distinct_count, has_null]


def _take_largest_partial(
    call: ex.AggregateCall, add_partial: Callable[[ex.Expression], ex.Attribute]
) -> ex.Expression:
    return ex.AggregateCall(call.data_type, call.is_nullable, "max", (add_partial(call),))


def _build_small_set(context: Context, key: ex.Expression) -> ex.Expression:
    """Return the distinct values of `key`, or null if there are too many."""
    values = context.invoke("collect_set", key)
    template = f"CASE WHEN len({{0}}) <= {_MAX_KEY_VALUE_COUNT} THEN {{0}} END"
    return builders.build_call("small_set", template, [values], values.data_type, True)


def _build_bounds(
    key: ex.Expression, minimum: Any, maximum: Any, values: Sequence[Any] | None
) -> ex.Expression:
    lower, upper = (builders.build_literal(value, key.data_type) for value in (minimum, maximum))
    conjuncts = [builders.build_comparison(">=", key, lower), builders.build_comparison("<=", key, upper)]
    if values and minimum != maximum:
        literals = [builders.build_literal(value, key.data_type) for value in sorted(values)]
        conjuncts.append(replace(builders.build_in(key, literals), name=_KEY_VALUES_NAME))
    return builders.build_and(*conjuncts)


def _aggregate_values(
    context: Context, plan: lp.LogicalPlan, groups: Sequence[Sequence[ex.Expression]]
) -> list[list[Any]]:
    """Return the values of the aggregate expressions in `groups` over all rows of `plan`."""
    if not groups:
        return []
    items = [("value", aggregate) for group in groups for aggregate in group]
    columns = iter(context.collect(aggregate_all_rows(build_relation(plan), items)).columns)
    return [[convert_scalar(next(columns)[0]) for _ in group] for group in groups]
