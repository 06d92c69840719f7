"""Regroups a long chain of projections, as a loop of `withColumn` calls builds, by its dependencies.

Each projection of such a chain lists every column, so rules that visit all items would take quadratic time.
"""

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.traversal import collect_attribute_ids, walk_expressions
from sparkish.sql.optimizer.recursion import Visit, rewrite_top_down, visit_children

_MIN_CHAIN_LENGTH = 8


def regroup_projection_chains(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    return rewrite_top_down(plan, None, _visit_node)


def _visit_node(plan: lp.LogicalPlan, _: None) -> Visit[None]:
    # From the top down, so a definition precedes those that it reads.
    definitions: list[ex.Alias] = []
    base, chain_length = plan, 0
    while isinstance(base, lp.Project):
        aliases = [item for item in base.items if type(item) is ex.Alias]
        # The columns that a subquery reads are not operands of its expression.
        if any(isinstance(part, ex.Subquery) for alias in aliases for part in walk_expressions(alias)):
            break
        definitions += aliases
        base, chain_length = base.child, chain_length + 1
    defined_ids = [attribute.id for attribute in (*base.output, *(item.attribute for item in definitions))]
    if chain_length < _MIN_CHAIN_LENGTH or len(set(defined_ids)) < len(defined_ids):
        return (yield from visit_children(plan, None))
    return _build_levels((yield base, None), definitions, plan.output)


def _build_levels(
    base: lp.LogicalPlan, definitions: list[ex.Alias], output: tuple[ex.Attribute, ...]
) -> lp.LogicalPlan:
    """Return `output` from one projection per level. Each definition is as high as its readers allow.

    Level 0 is the top, and definitions that nothing reads are dropped.
    """
    levels: list[list[ex.Alias]] = []
    # By attribute id: the deepest and the highest level whose projection must output the attribute.
    deepest_levels = dict.fromkeys((attribute.id for attribute in output), 0)
    highest_levels = dict(deepest_levels)
    for definition in definitions:
        level = deepest_levels.get(definition.attribute.id)
        if level is not None:
            if level == len(levels):
                levels.append([])
            levels[level].append(definition)
            for id_ in collect_attribute_ids(definition):
                deepest_levels[id_] = max(deepest_levels.get(id_, 0), level + 1)
                highest_levels[id_] = min(highest_levels.get(id_, level + 1), level + 1)
    plan = base
    for level in reversed(range(len(levels))):
        kept = [
            attribute for attribute in plan.output if highest_levels.get(attribute.id, level + 1) <= level
        ]
        plan = lp.Project(plan, (*kept, *reversed(levels[level])))
    return lp.Project(plan, output)
