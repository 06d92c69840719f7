"""Plan rewrites with which resolvers keep the invariants of `logical/plan.py`."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from sparkish.sql.analyzer.scope import Column
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.traversal import (
    collect_attribute_ids,
    contains_class,
    get_operands,
    map_operands,
    rewrite_expressions,
    rewrite_plans,
)

_PROJECTION_ONLY_CLASSES = (ex.RowIndex, ex.PartitionId, ex.InputFileName, ex.Subquery)


def append_columns(plan: lp.LogicalPlan, aliases: Iterable[ex.Alias]) -> lp.LogicalPlan:
    aliases = tuple(aliases)
    return lp.Project(plan, plan.output + aliases) if aliases else plan


def expose_attribute(
    plan: lp.LogicalPlan, attribute_id: int, join_path: Sequence[int] = ()
) -> lp.LogicalPlan:
    """Return `plan` with an attribute that its projections drop. `join_path` is as in `Column`."""
    ancestors: list[tuple[lp.LogicalPlan, str]] = []
    sides = iter(join_path)
    while all(attribute.id != attribute_id for attribute in plan.output):
        field = ("left", "right")[next(sides)] if isinstance(plan, lp.Join) else "child"
        ancestors.append((plan, field))
        plan = getattr(plan, field)
    for parent, field in reversed(ancestors):
        changes: dict[str, object] = {field: plan}
        if isinstance(parent, lp.Project):
            changes["items"] = (*parent.items, next(a for a in plan.output if a.id == attribute_id))
        plan = replace(parent, **changes)
    return plan


def extend_aggregate(
    plan: lp.LogicalPlan, aggregates: Sequence[ex.Alias], hidden_columns: Sequence[Column]
) -> lp.LogicalPlan:
    """Return `plan` with `aggregates` added to the first `Aggregate` in its chain of unary nodes.

    The aggregates may read `hidden_columns` of that node's input.
    """
    ancestors = []
    while not isinstance(plan, lp.Aggregate):
        assert isinstance(plan, lp.UnaryPlan)
        ancestors.append(plan)
        plan = plan.child
    child, attribute_ids = plan.child, set().union(*map(collect_attribute_ids, aggregates))
    for column in hidden_columns:
        if column.attribute.id in attribute_ids:
            child = expose_attribute(child, column.attribute.id, column.join_path)
    plan = project_operands(replace(plan, child=child, aggregates=(*plan.aggregates, *aggregates)))
    for parent in reversed(ancestors):
        plan = replace(parent, child=plan)
    return plan


def project_operands(node: lp.UnaryPlan) -> lp.LogicalPlan:
    """Return `node` with the expressions that only a projection can evaluate moved to one below it."""
    aliases: dict[ex.Expression, ex.Alias] = {}

    def replace_operand(part: ex.Expression) -> ex.Expression | None:
        if not isinstance(part, _PROJECTION_ONLY_CLASSES):
            return None
        return aliases.setdefault(part, ex.create_alias(part, type(part).__name__.lower())).attribute

    node = rewrite_expressions(node, replace_operand)
    return replace(node, child=append_columns(node.child, aliases.values())) if aliases else node


def extract_windows(
    plan: lp.LogicalPlan, expressions: Sequence[ex.Expression]
) -> tuple[lp.LogicalPlan, list[ex.Expression]]:
    """Return `plan` with the window calls in `expressions` appended, and the expressions over its output."""
    aliases: dict[ex.Expression, ex.Alias] = {}

    def replace_innermost_call(part: ex.Expression) -> ex.Expression | None:
        if not isinstance(part, ex.WindowCall) or any(
            contains_class(operand, ex.WindowCall) for operand in get_operands(part)
        ):
            return None
        return aliases.setdefault(part, ex.create_alias(part, part.function.function)).attribute

    while True:
        expressions = [rewrite_expressions(expression, replace_innermost_call) for expression in expressions]
        if not aliases:
            return plan, expressions
        plan = project_operands(lp.Window(plan, tuple(aliases.values())))
        aliases.clear()


def contains_aggregate(expression: ex.Expression) -> bool:
    """Return whether `expression` has an `AggregateCall` other than the function of a window."""
    pending = [expression]
    while pending:
        part = pending.pop()
        if isinstance(part, ex.AggregateCall):
            return True
        operands = get_operands(part)
        pending += operands[1:] + get_operands(part.function) if isinstance(part, ex.WindowCall) else operands
    return False


def rewrite_outer_references(
    plan: lp.LogicalPlan, rule: Callable[[ex.OuterReference], ex.Expression]
) -> lp.LogicalPlan:
    """Apply `rule` to every outer reference in `plan`, except in the plans of its own subqueries."""

    def rewrite_part(part: ex.Expression) -> ex.Expression:
        return rule(part) if isinstance(part, ex.OuterReference) else map_operands(part, rewrite_part)

    return rewrite_plans(plan, lambda node: map_operands(node, rewrite_part))
