"""Turns a plan with `OuterReference`s into an independent plan and a join condition.

Where possible, the correlated predicates move up into the condition. Otherwise the plan is computed for each
distinct value of the outer columns, their *domain*, as in Neumann and Kemper, "Unnesting Arbitrary Queries".
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from sparkish.errors import UnsupportedError
from sparkish.sql.logical import builders
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.traversal import (
    collect_attribute_ids,
    find_sort,
    get_children,
    is_deterministic,
    rewrite_expressions,
    rewrite_plans,
    walk_expressions,
    walk_plans,
)
from sparkish.sql.optimizer.plans import add_filter, get_output_ids
from sparkish.sql.optimizer.predicates import factor_conjuncts, get_equality_operands
from sparkish.sql.optimizer.unique_ids import copy_with_new_ids
from sparkish.sql.types.constants import LONG

_Node = TypeVar("_Node", bound=ex.TreeNode | lp.LogicalPlan)

# The DuckDB aggregates that give zero for no rows. All others give null.
_COUNTING_AGGREGATES = frozenset({"count", "count_star", "approx_count_distinct", "regr_count"})


class Decorrelated(NamedTuple):
    """For each outer row, the original plan gives the rows of `plan` that satisfy `conjuncts`."""

    plan: lp.LogicalPlan
    conjuncts: list[ex.Expression]


class _DomainPlan(NamedTuple):
    """A plan that also outputs the outer columns that each row is for, given by their outer id."""

    plan: lp.LogicalPlan
    columns: Mapping[int, ex.Attribute]


def bind_outer_references(node: _Node, columns: Mapping[int, ex.Attribute]) -> _Node:
    """Replace the references to the outer ids in `columns`. Those to more distant queries remain."""
    return rewrite_expressions(
        node, lambda part: columns.get(part.id) if isinstance(part, ex.OuterReference) else None
    )


def collect_outer_ids(node: ex.TreeNode | lp.LogicalPlan) -> set[int]:
    return {part.id for part in walk_expressions(node) if isinstance(part, ex.OuterReference)}


def fill_empty_aggregate(item: ex.Alias) -> ex.Expression:
    """Return the value of the aggregate `item` after an outer join, in which an empty group has no match."""
    call, column = item.expression, replace(item.attribute, is_nullable=True)
    if isinstance(call, ex.AggregateCall) and call.function in _COUNTING_AGGREGATES:
        return builders.build_call("coalesce", "COALESCE({0}, 0)", [column], column.data_type, False)
    return column


def decorrelate(plan: lp.LogicalPlan, outer: lp.LogicalPlan, omits_empty_group: bool = False) -> Decorrelated:
    """Remove the references of `plan` to `outer`. The result outputs at least the columns of `plan`.

    If `omits_empty_group`, `plan` is a global aggregate, whose row may be missing if its input is empty.
    """
    outer_columns = {attribute.id: attribute for attribute in outer.output}
    correlated_nodes: set[lp.LogicalPlan] = set()
    referenced_ids: set[int] = set()

    def find_correlation(node: lp.LogicalPlan) -> lp.LogicalPlan:
        ids = collect_outer_ids(node) & outer_columns.keys()
        if ids or not correlated_nodes.isdisjoint(get_children(node)):
            correlated_nodes.add(node)
            referenced_ids.update(ids)
        return node

    rewrite_plans(plan, find_correlation)
    optional_aggregate = plan if omits_empty_group else None
    try:
        result = _PredicateExtractor(correlated_nodes, referenced_ids, optional_aggregate).extract(plan)
        return Decorrelated(result.plan, [bind_outer_references(p, outer_columns) for p in result.conjuncts])
    except _NeedsDomain:
        columns = [outer_columns[id_] for id_ in sorted(referenced_ids)]
        joined = _DomainJoiner(correlated_nodes, outer, columns).join(plan)
        return Decorrelated(joined.plan, _match_columns(outer_columns, joined.columns))


class _NeedsDomain(Exception):
    """The correlation cannot be expressed by moving predicates."""


class _PredicateExtractor:
    """Moves correlated predicates to the top of a plan. They keep their `OuterReference`s."""

    def __init__(
        self,
        correlated_nodes: set[lp.LogicalPlan],
        outer_ids: set[int],
        optional_aggregate: lp.LogicalPlan | None,
    ) -> None:
        self._correlated_nodes = correlated_nodes
        self._outer_ids = outer_ids
        self._optional_aggregate = optional_aggregate

    def extract(self, plan: lp.LogicalPlan) -> Decorrelated:
        if plan not in self._correlated_nodes:
            return Decorrelated(plan, [])
        match plan:
            case lp.Filter():
                child = self.extract(plan.child)
                local, correlated = self._split_condition(plan.condition)
                return Decorrelated(add_filter(child.plan, local), child.conjuncts + correlated)
            case lp.Join(kind="inner"):
                left, right = self.extract(plan.left), self.extract(plan.right)
                local, correlated = self._split_condition(plan.condition)
                join = lp.Join(left.plan, right.plan, "inner", builders.build_and(*local))
                return Decorrelated(join, left.conjuncts + right.conjuncts + correlated)
            case _ if self._is_correlated(plan):
                raise _NeedsDomain
            case lp.Join(kind="left" | "semi" | "anti" | "mark") if plan.right not in self._correlated_nodes:
                left = self.extract(plan.left)
                return Decorrelated(replace(plan, left=left.plan), left.conjuncts)
            case lp.Project():
                child = self.extract(plan.child)
                missing_ids = set().union(*map(collect_attribute_ids, child.conjuncts)) - get_output_ids(plan)
                missing = [attribute for attribute in child.plan.output if attribute.id in missing_ids]
                return Decorrelated(lp.Project(child.plan, (*plan.items, *missing)), child.conjuncts)
            case lp.Aggregate(grouping_sets=None) if plan.keys or plan is self._optional_aggregate:
                rows, keys, conjuncts = self._extract_keys(plan.child)
                return Decorrelated(replace(plan, child=rows, keys=(*plan.keys, *keys)), conjuncts)
            case lp.Deduplicate():
                rows, keys, conjuncts = self._extract_keys(plan.child)
                key_columns = (*plan.keys, *(key.attribute for key in keys))
                return Decorrelated(
                    lp.Deduplicate(lp.Project(rows, (*rows.output, *keys)), key_columns), conjuncts
                )
            case lp.Sort() | lp.Generate() | lp.BroadcastHint():
                child = self.extract(plan.child)
                return Decorrelated(replace(plan, child=child.plan), child.conjuncts)
        raise _NeedsDomain

    def _is_correlated(self, node: ex.TreeNode | lp.LogicalPlan) -> bool:
        return not self._outer_ids.isdisjoint(collect_outer_ids(node))

    def _split_condition(self, condition: ex.Expression) -> tuple[list[ex.Expression], list[ex.Expression]]:
        conjuncts = factor_conjuncts(condition)
        correlated = [conjunct for conjunct in conjuncts if self._is_correlated(conjunct)]
        if not all(map(is_deterministic, correlated)):
            raise _NeedsDomain
        return [conjunct for conjunct in conjuncts if conjunct not in correlated], correlated

    def _extract_keys(
        self, plan: lp.LogicalPlan
    ) -> tuple[lp.LogicalPlan, list[ex.Alias], list[ex.Expression]]:
        """Extract equalities from the input of a grouping. Their inner operands become additional keys."""
        extracted = self.extract(plan)
        keys, conjuncts = [], []
        for conjunct in extracted.conjuncts:
            if not collect_attribute_ids(conjunct):
                conjuncts.append(conjunct)
                continue
            operands = sorted(get_equality_operands(conjunct) or (), key=self._is_correlated)
            if not operands or self._is_correlated(operands[0]) or collect_attribute_ids(operands[1]):
                raise _NeedsDomain
            keys.append(ex.create_alias(operands[0], "correlation_key"))
            conjuncts.append(replace(conjunct, arguments=(keys[-1].attribute, operands[1])))
        return extracted.plan, keys, conjuncts


class _DomainJoiner:
    """Joins the domain to the lowest correlated nodes of a plan, and carries its columns to the top."""

    def __init__(
        self, correlated_nodes: set[lp.LogicalPlan], outer: lp.LogicalPlan, columns: Sequence[ex.Attribute]
    ) -> None:
        # The domain evaluates `outer` again, and must get the same rows.
        if not all(map(is_deterministic, walk_plans(outer))):
            raise UnsupportedError("This correlated subquery over a nondeterministic query is not supported.")
        self._correlated_nodes = correlated_nodes
        self._outer_ids = [column.id for column in columns]
        self._domain = lp.Aggregate(
            outer, tuple(ex.create_alias(column, column.name) for column in columns), ()
        )

    def join(self, plan: lp.LogicalPlan) -> _DomainPlan:
        if plan not in self._correlated_nodes:
            domain = self._create_domain()
            if isinstance(plan, lp.OneRow):
                return domain
            return _DomainPlan(lp.Join(plan, domain.plan, "inner", builders.TRUE), domain.columns)
        match plan:
            case lp.Join():
                return self._join_sides(plan)
            case lp.Union():
                return self._join_union(plan)
            case lp.Limit():
                return self._join_limit(plan)
            case lp.UnaryPlan() if not isinstance(plan, lp.MapBatches):
                child = self.join(plan.child)
                bound = bind_outer_references(replace(plan, child=child.plan), child.columns)
                return self._carry_columns(bound, child.columns)
        raise UnsupportedError(
            "A correlated subquery that applies a Python function to batches is not supported."
        )

    def _create_domain(self) -> _DomainPlan:
        plan = copy_with_new_ids(self._domain)
        return _DomainPlan(plan, dict(zip(self._outer_ids, plan.output, strict=True)))

    def _carry_columns(self, plan: lp.UnaryPlan, columns: Mapping[int, ex.Attribute]) -> _DomainPlan:
        attributes = tuple(columns.values())
        match plan:
            case lp.Aggregate():
                return self._group_by_columns(plan, columns)
            case lp.Project():
                plan = replace(plan, items=(*plan.items, *attributes))
            case lp.Deduplicate():
                plan = replace(plan, keys=(*plan.keys, *attributes))
            case lp.Window():
                plan = rewrite_expressions(plan, lambda call: _partition_window(call, attributes))
        return _DomainPlan(plan, columns)

    def _group_by_columns(self, plan: lp.Aggregate, columns: Mapping[int, ex.Attribute]) -> _DomainPlan:
        keys = {id_: ex.create_alias(column, column.name) for id_, column in columns.items()}
        key_columns = {id_: key.attribute for id_, key in keys.items()}
        # The new keys come first and are in every grouping set, so they do not change the grouping id.
        sets = plan.grouping_sets and tuple(
            (*range(len(keys)), *(index + len(keys) for index in indexes)) for indexes in plan.grouping_sets
        )
        grouped = replace(plan, keys=(*keys.values(), *plan.keys), grouping_sets=sets)
        if plan.keys or sets:
            return _DomainPlan(grouped, key_columns)
        # A global aggregate also has a row for each outer value whose input is empty.
        items = tuple(ex.create_alias(item.expression, item.attribute.name) for item in plan.aggregates)
        domain = self._create_domain()
        condition = builders.build_and(*_match_columns(domain.columns, key_columns))
        join = lp.Join(domain.plan, replace(grouped, aggregates=items), "left", condition)
        results = map(ex.Alias, map(fill_empty_aggregate, items), plan.output)
        return _DomainPlan(lp.Project(join, (*results, *domain.plan.output)), domain.columns)

    def _join_sides(self, join: lp.Join) -> _DomainPlan:
        if join.kind == "full":
            raise UnsupportedError("An outer column in or below a subquery's full join is not supported.")
        if join.right not in self._correlated_nodes and join.kind != "right":
            left = self.join(join.left)
            return _DomainPlan(
                bind_outer_references(replace(join, left=left.plan), left.columns), left.columns
            )
        right = self.join(join.right)
        if join.left not in self._correlated_nodes and join.kind in ("inner", "right"):
            return _DomainPlan(
                bind_outer_references(replace(join, right=right.plan), right.columns), right.columns
            )
        left = self.join(join.left)
        condition = builders.build_and(
            *_match_columns(left.columns, right.columns), bind_outer_references(join.condition, left.columns)
        )
        plan = replace(join, left=left.plan, right=right.plan, condition=condition)
        return _DomainPlan(plan, right.columns if join.kind == "right" else left.columns)

    def _join_union(self, union: lp.Union) -> _DomainPlan:
        children = []
        for child in union.children:
            joined = self.join(child)
            children.append(lp.Project(joined.plan, (*child.output, *joined.columns.values())))
        columns = self._create_domain().columns
        return _DomainPlan(lp.Union(tuple(children), (*union.attributes, *columns.values())), columns)

    def _join_limit(self, limit: lp.Limit) -> _DomainPlan:
        """Apply `limit` to the rows of each outer value, by numbering them in the order of the sort below."""
        projections, sort = find_sort(limit.child)
        order: tuple[ex.SortOrder, ...] = ()
        if sort is None:
            projections, joined = [], self.join(limit.child)
        else:
            joined = self.join(sort.child)
            order = tuple(bind_outer_references(key, joined.columns) for key in sort.order)
        row_number = ex.AggregateCall(LONG, False, "row_number", ())
        item = ex.create_alias(
            ex.WindowCall(LONG, False, row_number, tuple(joined.columns.values()), order, None), "row"
        )
        bounds = [(">", limit.offset)] + ([] if limit.count is None else [("<=", limit.offset + limit.count)])
        conjuncts = [
            builders.build_comparison(operator, item.attribute, builders.build_literal(bound, LONG))
            for operator, bound in bounds
        ]
        result = _DomainPlan(add_filter(lp.Window(joined.plan, (item,)), conjuncts), joined.columns)
        for projection in reversed(projections):
            bound_projection = bind_outer_references(replace(projection, child=result.plan), result.columns)
            result = self._carry_columns(bound_projection, result.columns)
        return result


def _match_columns(
    left: Mapping[int, ex.Attribute], right: Mapping[int, ex.Attribute]
) -> list[ex.Expression]:
    return [builders.build_comparison("<=>", left[id_], column) for id_, column in right.items()]


def _partition_window(call: ex.Expression, keys: Sequence[ex.Attribute]) -> ex.Expression | None:
    return replace(call, partition=(*keys, *call.partition)) if isinstance(call, ex.WindowCall) else None
