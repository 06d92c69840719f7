"""Finds equal subtrees regardless of their attribute ids, and what their readers' filters have in common."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, cast

from msgspec.structs import astuple

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import build_and, build_or
from sparkish.sql.logical.traversal import (
    collect_attribute_ids,
    contains_class,
    get_children,
    is_deterministic,
    rewrite_plans,
)
from sparkish.sql.optimizer.failures import can_fail
from sparkish.sql.optimizer.predicates import derive_implied_predicate


def group_equal_plans(plans: Sequence[lp.LogicalPlan]) -> list[list[lp.LogicalPlan]]:
    """Return each group of at least two of `plans` that compute the same rows."""
    groups: list[list[lp.LogicalPlan]] = []
    # Comparing only the operators first rules out most plans cheaply.
    for describe in (_describe_operator, _describe_node):
        if len(plans) < 2:
            return []
        numbers = _number_plans(plans, describe)
        plans_by_number: dict[int, list[lp.LogicalPlan]] = {}
        for plan in plans:
            plans_by_number.setdefault(numbers[plan], []).append(plan)
        groups = [group for group in plans_by_number.values() if len(group) > 1]
        plans = [plan for group in groups for plan in group]
    return groups


def describe_filters(scan: lp.Scan) -> Hashable:
    """Return a value that is equal for scans of the same columns if they have the same filters."""
    return _describe_value(scan.filters, _index_ids(scan.attributes))


def derive_common_filters(filter_lists: Sequence[Sequence[ex.Expression]]) -> tuple[ex.Expression, ...]:
    """Return a predicate for each column that all of `filter_lists` restrict, which each of them implies."""
    if not all(filter_lists):
        return ()
    filters = []
    for id_ in sorted(collect_attribute_ids(build_and(*filter_lists[0]))):
        implied = [derive_implied_predicate(build_and(*conjuncts), {id_}) for conjuncts in filter_lists]
        if all(implied) and not any(map(can_fail, filter(None, implied))):
            filters.append(build_or(*filter(None, implied)))
    return tuple(filters)


def _number_plans(
    roots: Sequence[lp.LogicalPlan], describe: Callable[[lp.LogicalPlan], Hashable]
) -> dict[lp.LogicalPlan, int]:
    """Return a number for each subtree of `roots`. Subtrees share one if their nodes' descriptions match."""
    numbers: dict[lp.LogicalPlan, int] = {}
    numbers_by_key: dict[Hashable, int] = {}

    def number_node(node: lp.LogicalPlan) -> lp.LogicalPlan:
        key = describe(node), *(numbers[child] for child in get_children(node))
        numbers[node] = numbers_by_key.setdefault(key, len(numbers_by_key))
        return node

    for root in roots:
        rewrite_plans(root, number_node, lambda node: node if node in numbers else None)
    return numbers


def _describe_operator(node: lp.LogicalPlan) -> Hashable:
    return id(node.source) if isinstance(node, lp.Scan) else type(node)


def _describe_node(node: lp.LogicalPlan) -> Hashable:
    """Return a value that is equal for nodes that compute the same columns from the same inputs."""
    if (
        isinstance(node, lp.MapBatches | lp.Repartition)
        or contains_class(node, ex.PythonCall)
        or not is_deterministic(node)
    ):
        return node
    # A column that `node` passes through has its index in the input, which tells it from the other inputs.
    indexes = _index_ids(attribute for plan in (node, *get_children(node)) for attribute in plan.output)
    if isinstance(node, lp.Scan):
        return id(node.source), node.column_indexes, describe_filters(node), node.row_limit
    return type(node), _describe_value(astuple(node), indexes)


def _index_ids(attributes: Iterable[ex.Attribute]) -> dict[int, int]:
    return {attribute.id: index for index, attribute in enumerate(attributes)}


def _describe_value(value: Any, indexes_by_id: dict[int, int]) -> Hashable:
    """Return `value` without plans, and with an index for each attribute."""
    match value:
        case ex.Attribute():
            return ex.Attribute, indexes_by_id[value.id]
        case ex.Literal():
            # -0.0 equals 0.0, but is another value.
            return value.data_type, repr(value.value)
        case tuple():
            return tuple([_describe_value(item, indexes_by_id) for item in value])
        case ex.TreeNode():
            return type(value), _describe_value(astuple(value), indexes_by_id)
    return None if isinstance(value, lp.LogicalPlan) else cast(Hashable, value)
