"""Infers predicates across the equalities of a join: `a = b AND a < 5` implies `b < 5`."""

from sparkish.sql.logical import builders
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.traversal import collect_attribute_ids, substitute_attributes
from sparkish.sql.optimizer.predicates import group_equal_attributes

# Bounds the search for known predicates, so that a long chain of joins takes linear time.
_MAX_VISITED_NODE_COUNT = 64
_CONNECTIVE_TEMPLATES = (builders.AND_TEMPLATE, builders.OR_TEMPLATE, builders.NOT_TEMPLATE)


def infer_predicates(join: lp.Join, conjuncts: list[ex.Expression]) -> list[ex.Expression]:
    """Return new single-column predicates that hold for each pair of rows that satisfies `conjuncts`."""
    facts = conjuncts + _collect_facts(join.left) + _collect_facts(join.right)
    classes = {member.id: members for members in group_equal_attributes(facts) for member in members}
    predicates_by_id: dict[int, list[ex.Expression]] = {}
    for fact in facts:
        if _compares_to_literals(fact) and len(ids := collect_attribute_ids(fact)) == 1:
            predicates_by_id.setdefault(ids.pop(), []).append(fact)
    inferred = (
        substitute_attributes(predicate, {id_: member})
        for id_, predicates in predicates_by_id.items()
        for member in classes.get(id_, ())
        if member.id != id_
        for predicate in predicates
    )
    return [predicate for predicate in inferred if predicate not in facts]


def _collect_facts(root: lp.LogicalPlan) -> list[ex.Expression]:
    """Return predicates that hold for every row of `root`. They may read columns that it does not output."""
    facts: list[ex.Expression] = []
    pending = [root]
    for _ in range(_MAX_VISITED_NODE_COUNT):
        match pending.pop() if pending else None:
            case lp.Filter(child, condition):
                facts += builders.split_conjuncts(condition)
                pending.append(child)
            case lp.Join(left, right, "inner", condition):
                facts += builders.split_conjuncts(condition)
                pending += [left, right]
            case (
                lp.Join(child, _, "left" | "semi" | "anti" | "mark")
                | lp.Project(child)
                | lp.BroadcastHint(child)
            ):
                pending.append(child)
            case None:
                break
    return facts


def _compares_to_literals(predicate: ex.Expression) -> bool:
    """Return whether `predicate` has the same value for all values that `=` considers equal."""
    if not isinstance(predicate, ex.Call):
        return False
    if predicate.template in _CONNECTIVE_TEMPLATES:
        return all(map(_compares_to_literals, predicate.arguments))
    return (
        builders.get_comparison_operator(predicate) is not None
        or predicate.template.startswith(builders.IN_TEMPLATE_PREFIX)
    ) and all(isinstance(argument, ex.Attribute | ex.Literal) for argument in predicate.arguments)
