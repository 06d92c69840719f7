"""Replaces subquery expressions and lateral joins with ordinary joins.

As in Spark, `IN (subquery)` is false where standard SQL makes it null, and so is `NOT IN (subquery)`.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from sparkish.errors import UnsupportedError
from sparkish.sql.logical import builders
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.splits import split_by_repeating, split_count
from sparkish.sql.logical.traversal import (
    can_raise,
    collect_attribute_ids,
    contains_class,
    is_deterministic,
    rewrite_expressions,
    rewrite_plans,
    substitute_attributes,
    walk_plans,
)
from sparkish.sql.optimizer.constants import fold_operand
from sparkish.sql.optimizer.decorrelation import (
    bind_outer_references,
    collect_outer_ids,
    decorrelate,
    fill_empty_aggregate,
)
from sparkish.sql.optimizer.plans import add_filter, get_definitions, get_output_ids, select_attributes
from sparkish.sql.optimizer.sorts import expose_order
from sparkish.sql.optimizer.unique_ids import copy_with_new_ids
from sparkish.sql.types.constants import BOOLEAN, LONG

_SINGLE_ROW_TEMPLATE = (
    "CASE WHEN {0} > 1 THEN error('[SCALAR_SUBQUERY_TOO_MANY_ROWS] A scalar subquery has several rows.') "
    "ELSE {1} END"
)
_NEGATED_CONNECTIVES = {builders.AND_TEMPLATE: builders.build_or, builders.OR_TEMPLATE: builders.build_and}


def replace_subqueries(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    return rewrite_plans(plan, _rewrite_node)


def _rewrite_node(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    if isinstance(plan, lp.Join) and plan.is_lateral:
        return select_attributes(_rewrite_node(_rewrite_lateral_join(plan)), plan.output)
    if not contains_class(plan, ex.Subquery):
        return plan
    output = plan.output
    order: tuple[ex.SortOrder, ...] = ()
    if isinstance(plan, lp.Project | lp.Filter):
        # A join does not keep the order of its input, but these operators must.
        plan, order = expose_order(plan)
    match rewrite_expressions(plan, _prepare_subquery):
        case lp.Filter(child, condition):
            result = _apply_conjuncts(child, builders.split_conjuncts(condition))
        case lp.Join(left, right, "inner", condition):
            result = _apply_conjuncts(
                lp.Join(left, right, "inner", builders.TRUE), builders.split_conjuncts(condition)
            )
        case lp.Join() as join:
            result = _rewrite_join_condition(join)
        case lp.UnaryPlan() as node:
            joiner = _SubqueryJoiner(node.child)
            result = replace(rewrite_expressions(node, joiner.replace_subquery), child=joiner.plan)
    return select_attributes(lp.Sort(result, order) if order else result, output)


def _get_negated_operand(expression: ex.Expression) -> ex.Expression | None:
    if isinstance(expression, ex.Call) and expression.template == builders.NOT_TEMPLATE:
        return expression.arguments[0]
    return None


def _prepare_subquery(expression: ex.Expression) -> ex.Expression | None:
    """Replace the subqueries inside a subquery's plan, and move each `NOT` down to its subquery."""
    if isinstance(expression, ex.Subquery):
        values = tuple(rewrite_expressions(value, _prepare_subquery) for value in expression.values)
        return replace(expression, plan=replace_subqueries(expression.plan), values=values)
    operand = _get_negated_operand(expression)
    if not isinstance(operand, ex.Call) or not contains_class(operand, ex.Subquery):
        return None
    if connective := _NEGATED_CONNECTIVES.get(operand.template):
        return rewrite_expressions(connective(*map(builders.build_not, operand.arguments)), _prepare_subquery)
    if inner_operand := _get_negated_operand(operand):
        return rewrite_expressions(inner_operand, _prepare_subquery)
    return None


def _apply_conjuncts(plan: lp.LogicalPlan, conjuncts: Sequence[ex.Expression]) -> lp.LogicalPlan:
    """Return the rows of `plan` that satisfy `conjuncts`, possibly with additional columns."""
    # The plain conjuncts come first, because they reduce a domain and connect the tables of a cross join.
    first_index = next(
        index for index, conjunct in enumerate(conjuncts) if contains_class(conjunct, ex.Subquery)
    )
    early = [
        conjunct
        for index, conjunct in enumerate(conjuncts)
        if index < first_index or not (contains_class(conjunct, ex.Subquery) or can_raise(conjunct))
    ]
    joiner = _SubqueryJoiner(add_filter(plan, early))
    for conjunct in conjuncts:
        if conjunct not in early:
            joiner.apply_filter(conjunct)
    return joiner.plan


def _rewrite_join_condition(join: lp.Join) -> lp.Join:
    """Compute each subquery of an outer or semi join's condition on the side whose columns it reads."""
    left, right = _SubqueryJoiner(join.left), _SubqueryJoiner(join.right)

    def replace_subquery(part: ex.Expression) -> ex.Expression | None:
        subquery = _get_negated_operand(part) or part
        if not isinstance(subquery, ex.Subquery):
            return None
        ids = collect_attribute_ids(subquery).union(*map(collect_outer_ids, walk_plans(subquery.plan)))
        if ids.isdisjoint(get_output_ids(join.left)):
            return rewrite_expressions(part, right.replace_subquery)
        if ids.isdisjoint(get_output_ids(join.right)):
            return rewrite_expressions(part, left.replace_subquery)
        raise UnsupportedError(f"A subquery that reads both sides of a {join.kind} join is not supported.")

    condition = rewrite_expressions(join.condition, replace_subquery)
    return replace(join, left=left.plan, right=right.plan, condition=condition)


def _rewrite_lateral_join(join: lp.Join) -> lp.LogicalPlan:
    chain, base = [], join.right
    while isinstance(base, lp.Project | lp.Filter | lp.Generate):
        chain.append(base)
        base = base.child
    if isinstance(base, lp.OneRow) and join.kind == "inner":
        # Operators without a table of their own apply directly to the left rows.
        plan, columns = join.left, {attribute.id: attribute for attribute in join.left.output}
        for node in reversed(chain):
            plan = bind_outer_references(replace(node, child=plan), columns)
            if isinstance(plan, lp.Project):
                plan = replace(plan, items=(*join.left.output, *plan.items))
        return add_filter(plan, builders.split_conjuncts(join.condition))
    right = decorrelate(join.right, join.left)
    return lp.Join(join.left, right.plan, join.kind, builders.build_and(*right.conjuncts, join.condition))


class _SubqueryJoiner:
    """Extends `plan` with one join per subquery."""

    def __init__(self, plan: lp.LogicalPlan) -> None:
        self.plan = plan

    def apply_filter(self, conjunct: ex.Expression) -> None:
        negated_operand = _get_negated_operand(conjunct)
        subquery = negated_operand or conjunct
        if isinstance(subquery, ex.Subquery) and subquery.kind != "scalar":
            conjunct = self._join_predicate(
                subquery, "anti" if negated_operand else "semi", bool(negated_operand)
            )
        else:
            conjunct = rewrite_expressions(conjunct, self.replace_subquery)
        self.plan = add_filter(self.plan, builders.split_conjuncts(conjunct))

    def replace_subquery(self, expression: ex.Expression) -> ex.Expression | None:
        """Return the value of a subquery or of a negated predicate subquery, and None for anything else."""
        if isinstance(expression, ex.Subquery) and expression.kind == "scalar":
            return self._join_scalar(expression.plan)
        negated_operand = _get_negated_operand(expression)
        subquery = negated_operand or expression
        if isinstance(subquery, ex.Subquery) and subquery.kind != "scalar":
            return self._join_predicate(subquery, "mark", is_negated=bool(negated_operand))
        return None

    def _join_predicate(self, subquery: ex.Subquery, kind: lp.JoinKind, is_negated: bool) -> ex.Expression:
        """Join an `EXISTS` or `IN` subquery, and return its value for the rows that the join keeps."""
        values = [self._store_value(value) for value in subquery.values]
        plan = subquery.plan if values else _strip_for_existence(subquery.plan)
        pairs = list(zip(values, plan.output, strict=False))
        has_nulls = is_negated and any(value.is_nullable or column.is_nullable for value, column in pairs)
        right = decorrelate(plan, self.plan)
        conjuncts = [
            builders.build_comparison("=", value, column) for value, column in pairs
        ] + right.conjuncts
        if has_nulls and len(pairs) > 1:
            # A null in any column matches, so these comparisons cannot be join keys.
            conjuncts[: len(pairs)] = [
                builders.build_or(equality, builders.build_is_null(equality))
                for equality in conjuncts[: len(pairs)]
            ]
        mark = ex.create_attribute("exists", BOOLEAN, is_nullable=False) if kind == "mark" else None
        right_plan = right.plan if conjuncts else lp.Limit(right.plan, 1)
        self.plan = lp.Join(self.plan, right_plan, kind, builders.build_and(*conjuncts), mark)
        results: list[ex.Expression] = [builders.build_not(mark) if is_negated else mark] if mark else []
        if has_nulls and len(pairs) == 1:
            results.append(self._join_null_check(values[0], copy_with_new_ids(plan)))
        return builders.build_and(*results)

    def _store_value(self, value: ex.Expression) -> ex.Expression:
        """Return an operand of `IN` that a join condition can contain."""
        value = rewrite_expressions(value, self.replace_subquery)
        if is_deterministic(value):
            return value
        item = ex.create_alias(value, "value")
        self.plan = lp.Project(self.plan, (*self.plan.output, item))
        return item.attribute

    def _join_null_check(self, value: ex.Expression, candidates: lp.LogicalPlan) -> ex.Expression:
        """Return whether no comparison of `value` with one of `candidates` is null."""
        counts = _build_aggregate("count_star"), _build_aggregate("count", candidates.output[0])
        row_count, value_count = self._join_aggregate(lp.Aggregate(candidates, (), counts))
        return builders.build_or(
            builders.build_comparison("=", row_count, builders.build_literal(0, LONG)),
            builders.build_and(
                builders.build_is_not_null(value), builders.build_comparison("=", row_count, value_count)
            ),
        )

    def _join_scalar(self, plan: lp.LogicalPlan) -> ex.Expression:
        aggregate, value = _split_scalar_subquery(plan)
        columns = {column.id: column for column in self.plan.output}
        if aggregate is None:
            return bind_outer_references(value, columns)
        if not any(map(collect_outer_ids, walk_plans(plan))):
            item = ex.create_alias(value, "scalar_subquery")
            self.plan = lp.Join(self.plan, lp.Project(aggregate, (item,)), "inner", builders.TRUE)
            return item.attribute
        if _can_compute_per_group(aggregate, value):
            right, item = (
                decorrelate(aggregate, self.plan, omits_empty_group=True),
                ex.create_alias(value, "scalar_subquery"),
            )
            groups = lp.Project(right.plan, (*right.plan.output, item))
            self.plan = lp.Join(self.plan, groups, "left", builders.build_and(*right.conjuncts))
            return replace(item.attribute, is_nullable=True)
        results = zip(aggregate.output, self._join_aggregate(aggregate), strict=True)
        return bind_outer_references(
            substitute_attributes(value, {old.id: new for old, new in results}), columns
        )

    def _join_aggregate(self, aggregate: lp.Aggregate) -> list[ex.Expression]:
        """Join a global aggregate, and return its columns."""
        right = decorrelate(aggregate, self.plan, omits_empty_group=True)
        if not right.conjuncts:
            self.plan = lp.Join(self.plan, right.plan, "inner", builders.TRUE)
            return list(aggregate.output)
        self.plan = lp.Join(self.plan, right.plan, "left", builders.build_and(*right.conjuncts))
        return [fill_empty_aggregate(item) for item in aggregate.aggregates]


def _split_scalar_subquery(plan: lp.LogicalPlan) -> tuple[lp.Aggregate | None, ex.Expression]:
    """Return the value of a scalar subquery, and the global aggregate that it reads, if it has a table."""
    base, column = plan, plan.output[0]
    value: ex.Expression = column
    while isinstance(base, lp.Project | lp.Filter) and is_deterministic(base):
        if isinstance(base, lp.Project):
            value = substitute_attributes(value, get_definitions(base.items))
        else:
            template = "CASE WHEN {0} THEN {1} END"
            value = builders.build_call("if", template, [base.condition, value], value.data_type, True)
        base = base.child
    if isinstance(base, lp.OneRow):
        return None, value
    if isinstance(base, lp.Aggregate) and not base.keys and base.grouping_sets is None:
        return base, value
    # Any aggregate could select the only value. `min` does not depend on row order, so threads can share it.
    aggregate = lp.Aggregate(plan, (), (_build_aggregate("count_star"), _build_aggregate("min", column)))
    return aggregate, builders.build_call(
        "scalar_subquery", _SINGLE_ROW_TEMPLATE, aggregate.output, column.data_type, True
    )


def _can_compute_per_group(aggregate: lp.Aggregate, value: ex.Expression) -> bool:
    """Return whether `value` needs no outer row, and is null for an empty group, as after an outer join."""
    if isinstance(value, ex.Call) and value.template == _SINGLE_ROW_TEMPLATE:
        # A group that no outer row reads may have several rows.
        return False
    nulls = {column.id: builders.build_literal(None, column.data_type) for column in aggregate.output}
    empty_results = {item.attribute.id: fill_empty_aggregate(item) for item in aggregate.aggregates}
    empty_value = fold_operand(substitute_attributes(substitute_attributes(value, empty_results), nulls))
    return isinstance(empty_value, ex.Literal) and empty_value.value is None


def _strip_for_existence(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    """Return `plan` without the operators at its top that cannot change whether it is empty."""
    while isinstance(plan, lp.Project | lp.Sort | lp.Deduplicate) or (
        isinstance(plan, lp.Limit) and plan.count != 0 and not plan.offset
    ):
        plan = plan.child
    return plan


def _build_aggregate(function: str, *arguments: ex.Expression) -> ex.Alias:
    is_count = function != "min"
    data_type = LONG if is_count else arguments[0].data_type
    split = split_count if is_count else split_by_repeating
    return ex.create_alias(ex.AggregateCall(data_type, not is_count, function, arguments, split), function)
