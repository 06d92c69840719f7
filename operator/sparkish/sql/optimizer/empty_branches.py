"""Removes the children of a union that a constant predicate makes empty.

A filter on a column that labels each child with a literal becomes such a predicate when it is pushed down.
"""

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import get_comparison_operator, split_conjuncts
from sparkish.sql.logical.traversal import get_children, rewrite_plans
from sparkish.sql.optimizer.plans import add_filter, rename_output


def remove_empty_branches(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    empty_nodes: set[lp.LogicalPlan] = set()

    def rewrite_node(node: lp.LogicalPlan) -> lp.LogicalPlan:
        is_empty = False
        match node:
            case lp.Filter():
                conjuncts = split_conjuncts(node.condition)
                values = [_evaluate_predicate(conjunct) for conjunct in conjuncts]
                is_empty = False in values or node.child in empty_nodes
                if True in values:
                    node = add_filter(node.child, [p for p in conjuncts if not _evaluate_predicate(p)])
            case lp.Project() | lp.Sort() | lp.Deduplicate() | lp.Window() | lp.Join(kind="inner" | "semi"):
                is_empty = not empty_nodes.isdisjoint(get_children(node))
            case lp.Aggregate():
                is_empty = bool(node.keys) and node.child in empty_nodes
            case lp.Union():
                children = tuple(child for child in node.children if child not in empty_nodes)
                if len(children) > 1:
                    return lp.Union(children, node.attributes)
                node, is_empty = rename_output((children or node.children)[0], node.attributes), not children
        if is_empty:
            empty_nodes.add(node)
        return node

    return rewrite_plans(plan, rewrite_node)


def _evaluate_predicate(predicate: ex.Expression) -> bool | None:
    """Return whether a literal, or an equality of string or integer literals, is true. Otherwise None."""
    if isinstance(predicate, ex.Literal):
        return bool(predicate.value)
    if isinstance(predicate, ex.Call) and get_comparison_operator(predicate) == "=":
        left, right = predicate.arguments
        if (
            isinstance(left, ex.Literal)
            and isinstance(right, ex.Literal)
            and isinstance(left.value, str | int)
        ):
            return bool(left.value == right.value)
    return None
