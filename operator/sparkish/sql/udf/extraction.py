"""Moves calls of users' functions out of expressions, into `MapBatches` nodes that append their results."""

from collections.abc import Sequence
from typing import TypeVar

from msgspec.structs import replace

from sparkish.sql.errors import AnalysisError
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import build_and, build_is_not_null, split_conjuncts
from sparkish.sql.logical.expressions import (
    Alias,
    Attribute,
    Expression,
    PythonCall,
    WindowCall,
    create_alias,
    create_attribute,
)
from sparkish.sql.logical.traversal import (
    collect_attribute_ids,
    contains_class,
    is_deterministic,
    rewrite_expressions,
    rewrite_plans,
    walk_expressions,
)
from sparkish.sql.udf.column_functions import BoundCall, ColumnAppender, WindowAppender
from sparkish.sql.udf.groups import create_group_id
from sparkish.sql.udf.kinds import get_kind

_Node = TypeVar("_Node", bound=lp.LogicalPlan)
# A call, and the column that holds its result.
_NamedCall = tuple[PythonCall, Attribute]


def extract_python_calls(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    """Return an equivalent of the optimized `plan` that has no `PythonCall`."""
    return rewrite_plans(plan, _extract_from_node)


def _extract_from_node(node: lp.LogicalPlan) -> lp.LogicalPlan:
    if not _has_call(node):
        return node
    if isinstance(node, lp.Scan):
        return replace(node, filters=tuple(filter_ for filter_ in node.filters if not _has_call(filter_)))
    result: lp.LogicalPlan
    if isinstance(node, lp.Join):
        result = _extract_from_join(node)
    else:
        assert isinstance(node, lp.UnaryPlan)
        unary = (
            _extract_whole_window_calls(node)
            if isinstance(node, lp.Project)
            else _filter_natively_first(node)
        )
        unary, child = _move_calls(unary, _drop_empty_global_group(unary))
        result = replace(unary, child=child)
    return result if result.output == node.output else lp.Project(result, node.output)


def _has_call(node: Expression | lp.LogicalPlan) -> bool:
    return contains_class(node, PythonCall)


def _filter_natively_first(node: lp.UnaryPlan) -> lp.UnaryPlan:
    """Split a filter, so that functions do not get the rows that its other conditions reject, as in Spark."""
    if not isinstance(node, lp.Filter):
        return node
    conjuncts = split_conjuncts(node.condition)
    native = [conjunct for conjunct in conjuncts if not _has_call(conjunct) and is_deterministic(conjunct)]
    if not native:
        return node
    remaining = [conjunct for conjunct in conjuncts if conjunct not in native]
    return lp.Filter(lp.Filter(node.child, build_and(*native)), build_and(*remaining))


def _drop_empty_global_group(node: lp.UnaryPlan) -> lp.LogicalPlan:
    """Return the child of `node`. As in Spark, an aggregate function of no rows at all gives no row."""
    if isinstance(node.child, lp.Aggregate) and not node.child.keys:
        for part in walk_expressions(node):
            if isinstance(part, PythonCall) and get_kind(part.function).unit == "aggregate":
                return lp.Filter(node.child, build_is_not_null(part.arguments[0]))
    return node.child


def _extract_from_join(join: lp.Join) -> lp.LogicalPlan:
    """Evaluate a call below the join if it reads one side, and otherwise in a filter above it."""
    join, left = _move_calls(join, join.left)
    join, right = _move_calls(join, join.right)
    join = replace(join, left=left, right=right)
    if not _has_call(join):
        return join
    if join.kind != "inner":
        message = f"A Python function cannot read both sides in the condition of a {join.kind} join."
        raise AnalysisError("UNSUPPORTED_FEATURE.PYTHON_UDF_IN_ON_CLAUSE", message)
    conjuncts = split_conjuncts(join.condition)
    native_join = replace(join, condition=build_and(*(c for c in conjuncts if not _has_call(c))))
    return _extract_from_node(lp.Filter(native_join, build_and(*filter(_has_call, conjuncts))))


def _move_calls(node: _Node, child: lp.LogicalPlan) -> tuple[_Node, lp.LogicalPlan]:
    """Replace the calls in `node` that read only `child` with columns, and return both nodes."""
    while True:
        node, calls = _replace_innermost_calls(node, {attribute.id for attribute in child.output})
        if not calls:
            return node, child
        child, bound_calls = _project_arguments(child, [call for call, _ in calls])
        appender = ColumnAppender(bound_calls, len(child.output), calls[0][0].settings)
        child = _append_results(child, appender, calls, None)


def _replace_innermost_calls(node: _Node, available_ids: set[int]) -> tuple[_Node, list[_NamedCall]]:
    calls: list[_NamedCall] = []

    def replace_call(part: Expression) -> Expression | None:
        if not isinstance(part, PythonCall) or any(map(_has_call, part.arguments)):
            return None
        return _name_call(part, calls) if collect_attribute_ids(part) <= available_ids else None

    return rewrite_expressions(node, replace_call), calls


def _name_call(call: PythonCall, calls: list[_NamedCall]) -> Attribute:
    """Return the column of `call`. Add it to `calls` unless it is deterministic and already there."""
    for other, attribute in calls:
        if other == call and call.function.is_deterministic:
            return attribute
    calls.append((call, create_attribute(call.function.name, call.data_type)))
    return calls[-1][1]


def _project_arguments(
    child: lp.LogicalPlan, calls: Sequence[PythonCall], *last_items: Alias
) -> tuple[lp.LogicalPlan, list[BoundCall]]:
    """Return `child` with a column for each argument and then `last_items`, and the calls on them."""
    indexes: dict[Expression, int] = {attribute: index for index, attribute in enumerate(child.output)}
    items: list[Attribute | Alias] = list(child.output)
    for argument in (argument for call in calls for argument in call.arguments):
        if argument not in indexes:
            indexes[argument] = len(items)
            items.append(create_alias(argument, "argument"))
    bound_calls = [
        BoundCall(
            call.function,
            tuple(indexes[argument] for argument in call.arguments),
            tuple(argument.data_type for argument in call.arguments),
            call.keywords,
        )
        for call in calls
    ]
    return lp.Project(child, (*items, *last_items)), bound_calls


def _append_results(
    child: lp.LogicalPlan,
    function: lp.BatchFunction,
    calls: Sequence[_NamedCall],
    group_keys: tuple[Attribute, ...] | None,
) -> lp.MapBatches:
    name = ", ".join(call.function.name for call, _ in calls)
    return lp.MapBatches(child, name, function, tuple(attribute for _, attribute in calls), group_keys, True)


def _extract_whole_window_calls(project: lp.Project) -> lp.UnaryPlan:
    """Call each aggregate function over unordered window partitions once per partition.

    Otherwise each row would carry the values of its whole partition, which takes quadratic time.
    """
    window = project.child
    if not isinstance(window, lp.Window):
        return project
    definitions: dict[Expression, Expression] = {item.attribute: item.expression for item in window.items}
    calls_by_partition: dict[tuple[Expression, ...], list[_NamedCall]] = {}

    def replace_call(part: Expression) -> Expression | None:
        if not isinstance(part, PythonCall) or get_kind(part.function).unit != "aggregate":
            return None
        lists = [call for call in map(definitions.get, part.arguments) if isinstance(call, WindowCall)]
        if not lists or len(lists) < len(part.arguments) or not all(map(_covers_partition, lists)):
            return None
        call = replace(part, arguments=tuple(list_.function.arguments[0] for list_ in lists))
        return _name_call(call, calls_by_partition.setdefault(lists[0].partition, []))

    project = rewrite_expressions(project, replace_call)
    used_ids = collect_attribute_ids(project)
    items = tuple(item for item in window.items if item.attribute.id in used_ids)
    child = lp.Window(window.child, items) if items else window.child
    for keys, calls in calls_by_partition.items():
        group_id = create_group_id(keys)
        child, bound_calls = _project_arguments(child, [call for call, _ in calls], group_id)
        appender = WindowAppender(bound_calls, calls[0][0].settings)
        child = _append_results(child, appender, calls, (group_id.attribute,) if keys else ())
    return replace(project, child=child)


def _covers_partition(call: WindowCall) -> bool:
    return not call.order and (call.frame is None or (call.frame.lower is None and call.frame.upper is None))
