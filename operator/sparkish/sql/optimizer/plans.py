"""Small constructors and accessors of plans that several rules share."""

from collections.abc import Iterable, Sequence

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import build_and


def get_output_ids(plan: lp.LogicalPlan) -> frozenset[int]:
    return frozenset([attribute.id for attribute in plan.output])


def get_definitions(items: Iterable[ex.Attribute | ex.Alias]) -> dict[int, ex.Expression]:
    """Return the expression of each alias in `items`, by the id that it defines."""
    return {item.attribute.id: item.expression for item in items if isinstance(item, ex.Alias)}


def add_filter(plan: lp.LogicalPlan, conjuncts: Sequence[ex.Expression]) -> lp.LogicalPlan:
    return lp.Filter(plan, build_and(*conjuncts)) if conjuncts else plan


def select_attributes(plan: lp.LogicalPlan, attributes: Sequence[ex.Attribute]) -> lp.LogicalPlan:
    """Return a plan whose output has exactly the ids of `attributes`, in their order."""
    if [attribute.id for attribute in plan.output] == [attribute.id for attribute in attributes]:
        return plan
    return lp.Project(plan, tuple(attributes))


def rename_output(plan: lp.LogicalPlan, attributes: Sequence[ex.Attribute]) -> lp.LogicalPlan:
    """Return a plan whose columns are those of `plan`, identified by `attributes`."""
    if plan.output == tuple(attributes):
        return plan
    pairs = zip(plan.output, attributes, strict=True)
    return lp.Project(plan, tuple([new if old.id == new.id else ex.Alias(old, new) for old, new in pairs]))
