"""Finds the order of a plan's rows, and removes the sorts whose order no operator can observe."""

from msgspec.structs import replace

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.traversal import collect_attribute_ids, is_deterministic
from sparkish.sql.optimizer.plans import get_output_ids
from sparkish.sql.optimizer.recursion import Visit, rewrite_top_down, visit_children
from sparkish.sql.types.numbers import is_floating

_ORDER_INDEPENDENT_AGGREGATES = frozenset({"count", "count_star", "min", "max", "sum", "bool_and", "bool_or"})


def remove_sorts(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    return rewrite_top_down(plan, True, _visit_node)


def expose_order(plan: lp.LogicalPlan) -> tuple[lp.LogicalPlan, tuple[ex.SortOrder, ...]]:
    """Return the global order of the rows of `plan`, if any, and `plan` with the columns that it reads."""
    chain, sort = [], plan
    while isinstance(sort, lp.Project | lp.Filter | lp.Limit):
        chain.append(sort)
        sort = sort.child
    if not (isinstance(sort, lp.Sort) and sort.is_global and is_deterministic(sort)):
        return plan, ()
    key_ids = collect_attribute_ids(sort)
    plan = sort
    for node in reversed(chain):
        if isinstance(node, lp.Project):
            missing_ids = key_ids - get_output_ids(node)
            plan = lp.Project(plan, (*node.items, *(key for key in plan.output if key.id in missing_ids)))
        else:
            plan = replace(node, child=plan)
    return plan, sort.order


def _visit_node(plan: lp.LogicalPlan, is_order_observed: bool) -> Visit[bool]:
    match plan:
        case lp.Sort() if not is_order_observed:
            return (yield plan.child, False)
        case lp.Sort():
            is_order_observed = not plan.is_global
        case lp.Join():
            is_order_observed = False
        case lp.Aggregate():
            is_order_observed = any(_depends_on_order(item.expression) for item in plan.aggregates)
        case lp.Project() | lp.Filter():
            is_order_observed = is_order_observed or not is_deterministic(plan)
        case lp.BroadcastHint() | lp.Union() | lp.Generate():
            pass
        case _:
            is_order_observed = True
    return (yield from visit_children(plan, is_order_observed))


def _depends_on_order(call: ex.Expression) -> bool:
    assert isinstance(call, ex.AggregateCall)
    is_float_sum = call.function == "sum" and is_floating(call.data_type)
    return is_float_sum or call.function not in _ORDER_INDEPENDENT_AGGREGATES
