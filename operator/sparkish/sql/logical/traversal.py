"""Generic traversal and rewriting of expressions and plans. A rewrite returns unchanged nodes themselves.

A subquery's plan is not a child of its expression, and the attribute that an `Alias` defines is not a child
of the alias.
"""

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from msgspec.structs import replace
from pyspark.sql.types import DecimalType, IntegralType

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.types.numbers import MAX_PRECISION

_Node = TypeVar("_Node", bound=ex.TreeNode | lp.LogicalPlan)

# The fields that contain expressions, by node class.
_EXPRESSION_FIELDS: dict[type, tuple[str, ...]] = {
    ex.Call: ("arguments",),
    ex.FallbackCall: ("arguments",),
    ex.PythonCall: ("arguments",),
    ex.Lambda: ("body",),
    ex.SortOrder: ("expression",),
    ex.AggregateCall: ("arguments", "filter", "order"),
    ex.WindowCall: ("function", "partition", "order"),
    ex.Subquery: ("values",),
    ex.Alias: ("expression",),
    lp.Scan: ("filters",),
    lp.Project: ("items",),
    lp.Filter: ("condition",),
    lp.Aggregate: ("keys", "aggregates"),
    lp.Deduplicate: ("keys",),
    lp.Window: ("items",),
    lp.Generate: ("items",),
    lp.Join: ("condition",),
    lp.Sort: ("order",),
    lp.Repartition: ("keys",),
    lp.MapBatches: ("group_keys",),
}
_POSITION_CLASSES = frozenset([ex.RowIndex, ex.PartitionId, ex.InputFileName])
# Their templates have no explicit error.
_OVERFLOWING_FUNCTIONS = frozenset(["+", "-", "*", "div", "abs", "negative"])
# By DuckDB's names.
_ORDER_SENSITIVE_FUNCTIONS = frozenset(
    [
        *("first", "last", "any_value", "list", "string_agg"),
        *("first_value", "last_value", "nth_value", "lag", "lead", "row_number", "ntile"),
    ]
)


def get_operands(node: ex.TreeNode | lp.LogicalPlan) -> list[ex.Expression]:
    """Return the expressions directly inside an expression or a plan node."""
    operands: list[ex.Expression] = []
    for field in _EXPRESSION_FIELDS.get(type(node), ()):
        value = getattr(node, field)
        for part in value if isinstance(value, tuple) else (value,):
            if part is not None:
                operands.append(part if isinstance(part, ex.Expression) else part.expression)
    return operands


def map_operands(node: _Node, function: Callable[[ex.Expression], ex.Expression]) -> _Node:
    """Return `node` with `function` applied to each expression directly inside it.

    An attribute in a `Project` that becomes another expression keeps its id, through an alias.
    """
    if type(node) not in _EXPRESSION_FIELDS:
        return node

    def map_part(part: Any) -> Any:
        if not isinstance(part, ex.Expression):
            return part and map_operands(part, function)
        result = function(part)
        return ex.Alias(result, part) if result is not part and is_project else result  # type: ignore[arg-type]

    is_project = isinstance(node, lp.Project)
    changes = {}
    for field in _EXPRESSION_FIELDS.get(type(node), ()):
        value = getattr(node, field)
        if isinstance(value, tuple):
            parts = tuple([map_part(part) for part in value])
            if any(map(operator.is_not, parts, value)):
                changes[field] = parts
        elif (part := map_part(value)) is not value:
            changes[field] = part
    return replace(node, **changes) if changes else node


def walk_expressions(node: ex.TreeNode | lp.LogicalPlan) -> Iterator[ex.Expression]:
    """Yield `node` if it is an expression, and every expression inside it, parents first."""
    pending = [node] if isinstance(node, ex.Expression) else get_operands(node)[::-1]
    while pending:
        expression = pending.pop()
        yield expression
        if type(expression) is ex.Call:
            pending += expression.arguments[::-1]
        elif type(expression) in _EXPRESSION_FIELDS:
            pending += reversed(get_operands(expression))


def rewrite_expressions(node: _Node, rule: Callable[[ex.Expression], ex.Expression | None]) -> _Node:
    """Replace each outermost expression in `node` for which `rule` returns a replacement."""

    def rewrite(expression: ex.Expression) -> ex.Expression:
        replacement = rule(expression)
        return map_operands(expression, rewrite) if replacement is None else replacement

    return rewrite(node) if isinstance(node, ex.Expression) else map_operands(node, rewrite)  # type: ignore[return-value]


def substitute_attributes(node: _Node, replacements: Mapping[int, ex.Expression]) -> _Node:
    """Replace the attributes whose ids are keys of `replacements`."""
    return rewrite_expressions(
        node, lambda part: replacements.get(part.id, part) if isinstance(part, ex.Attribute) else None
    )


def collect_attribute_ids(node: ex.TreeNode | lp.LogicalPlan) -> set[int]:
    """Return the ids of the attributes that the expressions in `node` read."""
    return {part.id for part in walk_expressions(node) if type(part) is ex.Attribute}


def contains_class(node: ex.TreeNode | lp.LogicalPlan, expression_class: type[ex.Expression]) -> bool:
    """Return whether an expression in `node` has the class `expression_class`."""
    return expression_class in map(type, walk_expressions(node))


def is_deterministic(node: ex.TreeNode | lp.LogicalPlan) -> bool:
    """Return whether the expressions in `node` depend only on the values in the row."""
    return not any(
        type(part) in _POSITION_CLASSES
        or (type(part) is ex.PythonCall and not part.function.is_deterministic)
        for part in walk_expressions(node)
    )


def can_raise(expression: ex.Expression) -> bool:
    """Return whether `expression` calls Python or has an explicit error, and so may fail for some rows."""
    return any(
        isinstance(part, ex.FallbackCall | ex.PythonCall)
        or (isinstance(part, ex.Call) and "error(" in part.template)
        for part in walk_expressions(expression)
    )


def can_overflow(expression: ex.Expression) -> bool:
    """Return whether `expression` has arithmetic for which DuckDB raises its own overflow error."""
    return any(
        isinstance(part, ex.Call)
        and part.name in _OVERFLOWING_FUNCTIONS
        and (
            isinstance(part.data_type, IntegralType)
            # A narrower result type has the digits for every result.
            or (isinstance(part.data_type, DecimalType) and part.data_type.precision == MAX_PRECISION)
        )
        for part in walk_expressions(expression)
    )


def depends_on_row_order(call: ex.AggregateCall) -> bool:
    """Return whether the result of an aggregate or window function follows the order of its input rows."""
    return call.function in _ORDER_SENSITIVE_FUNCTIONS and not call.order


def is_constant(expression: ex.Expression) -> bool:
    """Return whether the driver can evaluate `expression` without a row."""
    if isinstance(expression, ex.LambdaVariable):
        return False
    parts = list(walk_expressions(expression))
    bound_depths = {part.parameters[0].depth for part in parts if isinstance(part, ex.Lambda)}
    return all(
        part.depth in bound_depths
        if isinstance(part, ex.LambdaVariable)
        else isinstance(part, ex.Literal | ex.Call | ex.FallbackCall | ex.Lambda)
        for part in parts
    )


def get_children(plan: lp.LogicalPlan) -> tuple[lp.LogicalPlan, ...]:
    if isinstance(plan, lp.UnaryPlan):
        return (plan.child,)
    if isinstance(plan, lp.Join):
        return plan.left, plan.right
    return plan.children if isinstance(plan, lp.Union) else ()


def map_children(
    plan: lp.LogicalPlan, function: Callable[[lp.LogicalPlan], lp.LogicalPlan]
) -> lp.LogicalPlan:
    """Return `plan` with `function` applied to each child."""
    if isinstance(plan, lp.UnaryPlan):
        child = function(plan.child)
        return plan if child is plan.child else replace(plan, child=child)
    old_children = get_children(plan)
    children = tuple([function(child) for child in old_children])
    if children == old_children:
        return plan
    if isinstance(plan, lp.Join):
        return replace(plan, left=children[0], right=children[1])
    return replace(plan, children=children)


def walk_plans(plan: lp.LogicalPlan) -> Iterator[lp.LogicalPlan]:
    """Yield each distinct node of `plan` once, parents first."""
    pending, visited = [plan], set()
    while pending:
        node = pending.pop()
        if node not in visited:
            visited.add(node)
            yield node
            pending += reversed(get_children(node))


def rewrite_plans(
    plan: lp.LogicalPlan,
    rule: Callable[[lp.LogicalPlan], lp.LogicalPlan],
    replace_subtree: Callable[[lp.LogicalPlan], lp.LogicalPlan | None] | None = None,
) -> lp.LogicalPlan:
    """Apply `rule` to each distinct node of `plan`, children first, without recursion.

    A subtree for which `replace_subtree` returns a plan is replaced by it, and is not visited.
    """
    results: dict[lp.LogicalPlan, lp.LogicalPlan] = {}
    pending = [(plan, False)]
    while pending:
        node, has_visited_children = pending.pop()
        if node in results:
            continue
        if has_visited_children:
            results[node] = rule(map_children(node, results.__getitem__))
        elif replace_subtree and (replacement := replace_subtree(node)):
            results[node] = replacement
        else:
            pending.append((node, True))
            pending += [(child, False) for child in reversed(get_children(node))]
    return results[plan]


def find_sort(plan: lp.LogicalPlan) -> tuple[list[lp.Project], lp.Sort | None]:
    """Return the global sort that only projections separate from the top of `plan`, and those projections."""
    projections = []
    while isinstance(plan, lp.Project):
        projections.append(plan)
        plan = plan.child
    return projections, plan if isinstance(plan, lp.Sort) and plan.is_global else None
