"""Resolves `function OVER (...)`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from sparkish.sql.analyzer.data_types import check_orderable
from sparkish.sql.analyzer.expressions.calls import resolve_call
from sparkish.sql.analyzer.expressions.frames import resolve_frame
from sparkish.sql.analyzer.expressions.resolved import Resolved
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.builtins import load_functions
from sparkish.sql.functions.ordering import build_ordering_key
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical.traversal import rewrite_expressions, walk_expressions
from sparkish.sql.syntax import expressions as sx

if TYPE_CHECKING:
    from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver

_WHOLE_PARTITION_FRAME = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
_RUNNING_RANGE_FRAME = "RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"
_RUNNING_ROWS_FRAME = "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"
# The only frame that each ranking function accepts.
_REQUIRED_FRAMES = {
    **dict.fromkeys(("row_number", "rank", "dense_rank", "percent_rank", "ntile"), _RUNNING_ROWS_FRAME),
    "cume_dist": _RUNNING_RANGE_FRAME,
    "counter_diff": _RUNNING_ROWS_FRAME,
}
_OFFSET_SIGNS = {"lag": -1, "lead": 1}


def resolve_window_call(node: sx.WindowCall, resolver: ExpressionResolver) -> Resolved:
    if resolver.is_in_aggregate:
        raise AnalysisError("_LEGACY_ERROR_TEMP_1033", "A window function is inside an aggregate function.")
    if not isinstance(node.function, sx.FunctionCall | sx.PythonCall):
        raise AnalysisError(
            "UNSUPPORTED_EXPR_FOR_WINDOW", "OVER must follow an aggregate or window function."
        )
    function, arguments = resolve_call(node.function, resolver, is_windowed=True)
    partition = resolver.resolve_all(node.partition)
    order = [resolver.resolve_sort_order(item) for item in node.order]
    for key in partition:
        check_orderable(key.expression.data_type, key.text, "EXPRESSION_TYPE_IS_NOT_ORDERABLE")
    name = node.function.name.lower() if isinstance(node.function, sx.FunctionCall) else ""
    _check_function(name, node)
    sort_orders = [replace(item, expression=build_ordering_key(item.expression)) for item, _ in order]
    frame, frame_text = None, _RUNNING_RANGE_FRAME if order else _WHOLE_PARTITION_FRAME
    if node.frame is not None:
        frame, frame_text = resolve_frame(node.frame, sort_orders, resolver)
    if required_text := _get_required_frame(name, function.expression):
        if node.frame is not None and frame_text != required_text:
            condition = "_LEGACY_ERROR_TEMP_1035" if name in _OFFSET_SIGNS else "_LEGACY_ERROR_TEMP_1036"
            raise AnalysisError(
                condition, f"`{name}` requires the frame {required_text}, but has {frame_text}."
            )
        frame, frame_text = None, required_text

    resolver.has_window = True
    keys = tuple(key.expression for key in partition)
    result = _apply_window(function.expression, arguments, keys, tuple(sort_orders), frame)
    clauses = [
        f"PARTITION BY {', '.join(key.text for key in partition)} " * bool(partition),
        f"ORDER BY {', '.join(text for _, text in order)} " * bool(order),
    ]
    return Resolved(result, f"{function.text} OVER ({''.join(clauses)}{frame_text})")


def _check_function(name: str, node: sx.WindowCall) -> None:
    entry = load_functions().get(name)
    if entry is not None and entry.kind == "window" and not node.order:
        raise AnalysisError("WINDOW_FUNCTION_FRAME_NOT_ORDERED", f"`{name}` requires a window with ORDER BY.")
    if isinstance(node.function, sx.FunctionCall) and node.function.is_distinct:
        raise AnalysisError(
            "DISTINCT_WINDOW_FUNCTION_UNSUPPORTED", f"`{name}` with OVER does not accept DISTINCT."
        )


def _get_required_frame(name: str, function: ex.Expression) -> str | None:
    if name not in _OFFSET_SIGNS:
        return _REQUIRED_FRAMES.get(name)
    call = next(part for part in walk_expressions(function) if isinstance(part, ex.AggregateCall))
    offset = call.arguments[1]
    assert isinstance(offset, ex.Literal)
    bound = f"{_OFFSET_SIGNS[name] * offset.value} FOLLOWING"
    return f"ROWS BETWEEN {bound} AND {bound}"


def _apply_window(
    function: ex.Expression,
    arguments: Sequence[ex.Expression],
    partition: tuple[ex.Expression, ...],
    order: tuple[ex.SortOrder, ...],
    frame: ex.WindowFrame | None,
) -> ex.Expression:
    """Evaluate each aggregate call of `function` over the window, except those inside its `arguments`."""
    argument_part_ids = {id(part) for argument in arguments for part in walk_expressions(argument)}

    def wrap_call(part: ex.Expression) -> ex.Expression | None:
        if id(part) in argument_part_ids:
            return part
        if isinstance(part, ex.AggregateCall):
            return ex.WindowCall(part.data_type, part.is_nullable, part, partition, order, frame)
        return None

    return rewrite_expressions(function, wrap_call)
