"""Recursion without Python's stack, for top-down rules on plans that are deeper than the recursion limit."""

from collections.abc import Callable, Generator, Hashable
from typing import Any, TypeVar

from sparkish.sql.logical.plan import LogicalPlan
from sparkish.sql.logical.traversal import get_children, map_children

_Context = TypeVar("_Context", bound=Hashable)

# A visit of one node. To recurse, it yields a plan with its context, and receives the rewritten plan.
Visit = Generator[tuple[LogicalPlan, _Context], LogicalPlan, LogicalPlan]


def rewrite_top_down(
    root: LogicalPlan, context: _Context, visit: Callable[[LogicalPlan, _Context], Visit[_Context]]
) -> LogicalPlan:
    """Return the result of `visit(root, context)`. A repeated subtree is visited once per context."""
    results: dict[tuple[LogicalPlan, _Context], LogicalPlan] = {}
    stack = [((root, context), visit(root, context))]
    result: Any = None
    while stack:
        arguments, generator = stack[-1]
        try:
            request = generator.send(result)
        except StopIteration as stop:
            result = results[arguments] = stop.value
            stack.pop()
        else:
            result = results.get(request)
            if result is None:
                stack.append((request, visit(*request)))
    return result  # type: ignore[no-any-return]


def visit_children(plan: LogicalPlan, context: _Context) -> Visit[_Context]:
    """Return `plan` with each child rewritten in `context`."""
    children = []
    for child in get_children(plan):
        children.append((yield child, context))
    return replace_children(plan, children)


def replace_children(plan: LogicalPlan, children: list[LogicalPlan]) -> LogicalPlan:
    remaining = iter(children)
    return map_children(plan, lambda _: next(remaining))
