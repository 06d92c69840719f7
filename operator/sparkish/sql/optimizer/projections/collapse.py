"""Merges adjacent projections, unless that would repeat an expensive expression or nest one too deeply."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.traversal import rewrite_plans, substitute_attributes, walk_expressions
from sparkish.sql.optimizer.plans import get_definitions
from sparkish.sql.optimizer.predicates import is_cheap

# A larger expression stays a column, so a long chain of updates gives expressions of bounded depth.
_MAX_INLINED_NODE_COUNT = 48


def collapse_projections(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    return rewrite_plans(plan, _collapse_projection)


def can_inline(
    definitions: Mapping[int, ex.Expression],
    consumers: Iterable[ex.Expression],
    output_ids: Iterable[int] = (),
) -> bool:
    """Return whether the attributes that `consumers` read may be replaced by their `definitions`.

    The definitions of `output_ids` are also evaluated as columns of their own.
    """
    use_counts: Counter[int] = Counter()
    for part in itertools.chain.from_iterable(map(walk_expressions, consumers)):
        if isinstance(part, ex.Attribute) and part.id in definitions:
            use_counts[part.id] += 1
        # The outer references of a subquery are not replaced.
        elif isinstance(part, ex.Subquery) or (
            isinstance(part, ex.Lambda)
            and any(
                isinstance(inner, ex.Attribute) and not is_leaf(definitions.get(inner.id, inner))
                for inner in walk_expressions(part)
            )
        ):
            return False
    if not all(is_small(definitions[id_]) for id_ in use_counts):
        return False
    use_counts.update(output_ids)
    return all(count == 1 or is_cheap(definitions[id_]) for id_, count in use_counts.items())


def _collapse_projection(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    if not isinstance(plan, lp.Project):
        return plan
    if isinstance(child := plan.child, lp.Project):
        definitions = get_definitions(child.items)
        consumers = [item.expression for item in plan.items if isinstance(item, ex.Alias)]
        output_ids = [
            item.id for item in plan.items if isinstance(item, ex.Attribute) and item.id in definitions
        ]
        if can_inline(definitions, consumers, output_ids):
            plan = lp.Project(
                child.child, tuple([_inline_definitions(item, definitions) for item in plan.items])
            )
    return plan.child if plan.items == plan.child.output else plan


def _inline_definitions(
    item: ex.Attribute | ex.Alias, definitions: Mapping[int, ex.Expression]
) -> ex.Attribute | ex.Alias:
    if isinstance(item, ex.Alias):
        return substitute_attributes(item, definitions)
    return ex.Alias(definitions[item.id], item) if item.id in definitions else item


def is_leaf(expression: ex.Expression) -> bool:
    return isinstance(expression, ex.Attribute | ex.Literal)


def is_small(expression: ex.Expression) -> bool:
    return next(itertools.islice(walk_expressions(expression), _MAX_INLINED_NODE_COUNT, None), None) is None
