"""Orders the inner joins of each connected group of joins by estimated cost.

The search is greedy: it repeatedly performs the cheapest join that a predicate allows. Semi, anti, mark and
left joins take part as operations on whichever input has the columns that their condition reads.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import build_and, build_comparison, split_conjuncts
from sparkish.sql.optimizer.joins.aggregate_reduction import reduce_aggregate_inputs
from sparkish.sql.optimizer.joins.graph import Attachment, Component, JoinGraph, is_reorderable
from sparkish.sql.optimizer.plans import add_filter, select_attributes
from sparkish.sql.optimizer.predicates import get_join_key, group_equal_attributes
from sparkish.sql.optimizer.recursion import Visit, rewrite_top_down, visit_children
from sparkish.sql.optimizer.statistics import estimate_plan


class _Step(NamedTuple):
    result: Component
    # The rows that the step produces, or the pairs that it compares if it has no keys.
    cost: float
    input_row_count: float


class _GreedySearch:
    def __init__(self, graph: JoinGraph) -> None:
        self._graph = graph
        self._classes = group_equal_attributes(graph.equalities)
        self._class_relations = [
            sum({graph.bits_by_id[member.id] for member in members}) for members in self._classes
        ]
        # By the plans of the inputs. The searches share these, because they start with the same candidates.
        self._steps: dict[tuple[lp.LogicalPlan, lp.LogicalPlan], _Step | None] = {}
        self._leaves = [self._filter_leaf(leaf) for leaf in graph.leaves]

    def find_plan(self) -> lp.LogicalPlan:
        """Return the cheaper of two searches: for the smallest outputs, and for the best reductions."""
        results = [self._search_order(lambda step: step.cost)]
        if len(self._leaves) + len(self._graph.attachments) > 3:
            results.append(self._search_order(lambda step: step.cost / max(1, step.input_row_count)))
        return min(results, key=lambda result: result[1])[0]

    def _search_order(self, rank: Callable[[_Step], float]) -> tuple[lp.LogicalPlan, float]:
        components, total_cost = self._leaves, 0.0
        while step := min(self._list_steps(components), key=rank, default=None) or self._cross_join(
            components
        ):
            total_cost += step.cost
            others = [
                component for component in components if not component.relations & step.result.relations
            ]
            components = [step.result, *others]
        return components[0].plan, total_cost

    def _list_steps(self, components: list[Component]) -> Iterator[_Step]:
        joined = sum(component.relations for component in components)
        for index, left in enumerate(components):
            for right in components[index + 1 :]:
                key = left.plan, right.plan
                if key not in self._steps:
                    conjuncts = self._find_conjuncts(left, right)
                    self._steps[key] = self._join_components(left, right, conjuncts) if conjuncts else None
                if step := self._steps[key]:
                    yield step
            for attachment in self._graph.attachments:
                if not attachment.bit & joined and not attachment.required & ~left.relations:
                    yield self._apply_attachment(left, attachment)

    def _cross_join(self, components: list[Component]) -> _Step | None:
        if len(components) == 1:
            return None
        left, right, *_ = sorted(components, key=lambda component: estimate_plan(component.plan).row_count)
        return self._join_components(left, right, [])

    def _filter_leaf(self, leaf: Component) -> Component:
        """Apply the predicates that read only `leaf`, including the implied equalities of its columns."""
        conjuncts = self._find_predicates(leaf.relations)
        for members in self._classes:
            local = self._select_members(members, leaf)
            conjuncts += [build_comparison("=", local[0], member) for member in local[1:]]
        return leaf._replace(plan=add_filter(leaf.plan, conjuncts))

    def _find_predicates(self, relations: int, *inputs: Component) -> list[ex.Expression]:
        """Return the predicates that `relations` suffice for, and that none of `inputs` has applied."""
        return [
            predicate.expression
            for predicate in self._graph.predicates
            if not predicate.required & ~relations
            and all(predicate.required & ~component.relations for component in inputs)
        ]

    def _select_members(self, members: list[ex.Attribute], component: Component) -> list[ex.Attribute]:
        return [member for member in members if self._graph.bits_by_id[member.id] & component.relations]

    def _find_conjuncts(self, left: Component, right: Component) -> list[ex.Expression]:
        equalities: list[ex.Expression] = [
            build_comparison("=", self._choose_member(members, left), self._choose_member(members, right))
            for members, relations in zip(self._classes, self._class_relations, strict=True)
            if relations & left.relations and relations & right.relations
        ]
        return equalities + self._find_predicates(left.relations | right.relations, left, right)

    def _choose_member(self, members: list[ex.Attribute], component: Component) -> ex.Attribute:
        """Return the member from the largest table, whose estimate also covers a composite key."""
        columns = estimate_plan(component.plan).columns
        return max(
            self._select_members(members, component), key=lambda member: columns[member.id].table_row_count
        )

    def _join_components(self, left: Component, right: Component, conjuncts: list[ex.Expression]) -> _Step:
        # The right side is the one that is hashed or broadcast.
        if estimate_plan(left.plan).byte_count < estimate_plan(right.plan).byte_count:
            left, right = right, left
        join = lp.Join(left.plan, right.plan, "inner", build_and(*conjuncts))
        return _build_step(join, Component(join, left.relations | right.relations))

    def _apply_attachment(self, left: Component, attachment: Attachment) -> _Step:
        key = left.plan, attachment.join
        if (step := self._steps.get(key)) is None:
            join, relations = replace(attachment.join, left=left.plan), left.relations | attachment.bit
            plan = add_filter(join, self._find_predicates(relations, left))
            step = self._steps[key] = _build_step(join, Component(plan, relations))
        return step


def order_joins(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    return rewrite_top_down(plan, None, _visit_node)


def _visit_node(plan: lp.LogicalPlan, _: None) -> Visit[None]:
    if not (isinstance(plan, lp.Join) and is_reorderable(plan)):
        return (yield from visit_children(plan, None))
    graph = JoinGraph(plan)
    reduce_aggregate_inputs(graph)
    for index, leaf in enumerate(graph.leaves):
        graph.leaves[index] = leaf._replace(plan=(yield leaf.plan, None))
    for index, attachment in enumerate(graph.attachments):
        join = replace(attachment.join, right=(yield attachment.join.right, None))
        graph.attachments[index] = attachment._replace(join=join)
    return select_attributes(_GreedySearch(graph).find_plan(), plan.output)


def _build_step(join: lp.Join, result: Component) -> _Step:
    left, right = estimate_plan(join.left), estimate_plan(join.right)
    has_keys = any(
        get_join_key(conjunct, left.columns.keys(), right.columns.keys())
        for conjunct in split_conjuncts(join.condition)
    )
    cost = estimate_plan(result.plan).row_count
    if not has_keys and min(left.row_count, right.row_count) > 1:
        cost = left.row_count * right.row_count
    return _Step(
        result, cost, max(left.row_count, right.row_count) if join.kind == "inner" else left.row_count
    )
