"""`window`, `session_window` and `window_time`.

A window function adds a column to the input of its relation, and drops the rows whose time is null. All
occurrences in one relation refer to that column.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.analyzer.expressions.resolved import Resolved
from sparkish.sql.analyzer.plan_building import append_columns, extract_windows
from sparkish.sql.codegen.evaluation import evaluate_constant
from sparkish.sql.errors import AnalysisError, ParseError
from sparkish.sql.functions.call_site import check_argument_count
from sparkish.sql.functions.casts.coercion import cast_implicitly
from sparkish.sql.functions.collections.structs import build_field_access, build_struct
from sparkish.sql.functions.lowering import build_row_fallback
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import (
    build_and,
    build_call,
    build_comparison,
    build_is_not_null,
    build_literal,
)
from sparkish.sql.logical.traversal import is_constant
from sparkish.sql.parser.intervals import build_text_interval
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.types.constants import LONG, STRING, TIMESTAMP, TIMESTAMP_NTZ

if TYPE_CHECKING:
    from sparkish.sql.analyzer.context import Context
    from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver

# The metadata keys by which `window_time` recognizes a column.
_WINDOW_MARKER = "spark.timeWindow"
_SESSION_MARKER = "spark.sessionWindow"


class TimeWindow:
    """The column of windows that `node` adds."""

    def __init__(self, node: sx.FunctionCall, time: ex.Expression, is_nullable: bool) -> None:
        self.node = node
        self.time = time
        data_type = types.StructType([types.StructField(name, time.data_type) for name in ("start", "end")])
        self.attribute = ex.create_attribute(node.name.lower(), data_type, is_nullable)

    def extend_plan(self, plan: lp.LogicalPlan, keys: Sequence[ex.Expression]) -> lp.LogicalPlan:
        """Return `plan` with `attribute`. `keys` are the relation's grouping keys."""
        raise NotImplementedError


class _FixedWindow(TimeWindow):
    """Windows of `duration` microseconds, which start at `offset` and every `slide` microseconds."""

    def __init__(
        self, node: sx.FunctionCall, time: ex.Expression, duration: int, slide: int, offset: int
    ) -> None:
        super().__init__(node, time, is_nullable=duration != slide)
        self._duration, self._slide, self._offset = duration, slide, offset

    def extend_plan(self, plan: lp.LogicalPlan, keys: Sequence[ex.Expression]) -> lp.LogicalPlan:
        plan = lp.Filter(plan, build_is_not_null(self.time))
        duration, slide, offset = (
            build_literal(number, LONG) for number in (self._duration, self._slide, self._offset)
        )
        time = build_call("unix_micros", "epoch_us({0})", [self.time], LONG)
        # DuckDB's `%` has the sign of the dividend, so it is applied twice for times before the offset.
        last_start = build_call(
            "window_start", "{0} - (({0} - {2}) % {1} + {1}) % {1}", [time, slide, offset], LONG
        )
        window = "struct_pack(f0 := make_timestamp({start}), f1 := make_timestamp({start} + {{1}}))"
        if self._duration == self._slide:
            value = build_call(
                "window", window.format(start="{0}"), [last_start, duration], self.attribute.data_type
            )
            return append_columns(plan, [ex.Alias(value, self.attribute)])
        # Step back by `slide` while a window still contains the time.
        template = (
            f"list_transform(range({{0}}, {{3}} - {{1}}, -{{2}}), lambda x: {window.format(start='x')})"
        )
        array_type = types.ArrayType(self.attribute.data_type)
        windows = build_call("window", template, [last_start, duration, slide, time], array_type)
        return lp.Generate(plan, (ex.Alias(windows, self.attribute),))


class _SessionWindow(TimeWindow):
    """Each row has the window from `time` to `end`, and the overlapping windows of a group are merged."""

    def __init__(self, node: sx.FunctionCall, time: ex.Expression, end: ex.Expression) -> None:
        super().__init__(node, time, is_nullable=False)
        self._end = end

    def extend_plan(self, plan: lp.LogicalPlan, keys: Sequence[ex.Expression]) -> lp.LogicalPlan:
        plan = lp.Filter(
            plan, build_and(build_is_not_null(self.time), build_comparison(">", self._end, self.time))
        )
        start, end = self.time, self._end
        if self.attribute in keys:
            partition = tuple(key for key in keys if key != self.attribute)
            session = (*partition, self._build_session_start(partition))
            start, end = session[-1], _build_maximum(end, session, (), None)
        value = build_call(
            "session_window", "{0}", [build_struct(["start", "end"], [start, end])], self.attribute.data_type
        )
        plan, (window,) = extract_windows(plan, [value])
        return append_columns(plan, [ex.Alias(window, self.attribute)])

    def _build_session_start(self, partition: tuple[ex.Expression, ...]) -> ex.Expression:
        """Return the latest time, up to the row's, that no earlier row's window reaches."""
        order = (ex.SortOrder(self.time),)
        earlier_rows = ex.WindowFrame("rows", None, build_literal(-1, LONG))
        earlier_end = _build_maximum(self._end, partition, order, earlier_rows)
        template = "CASE WHEN {0} <= {1} THEN NULL ELSE {0} END"
        own_start = build_call("session_start", template, [self.time, earlier_end], self.time.data_type, True)
        return _build_maximum(own_start, partition, order, None)


def _build_maximum(
    value: ex.Expression,
    partition: tuple[ex.Expression, ...],
    order: tuple[ex.SortOrder, ...],
    frame: ex.WindowFrame | None,
) -> ex.Expression:
    function = ex.AggregateCall(value.data_type, True, "max", (value,))
    return ex.WindowCall(value.data_type, True, function, partition, order, frame)


def resolve_window(node: sx.FunctionCall, resolver: ExpressionResolver) -> Resolved:
    if not _has_window(node, resolver):
        time, *arguments = _resolve_arguments(node, resolver, 2, 4)
        duration, *options = map(_evaluate_duration, arguments)
        slide = options[0] if options else duration
        offset = options[1] if len(options) > 1 else 0
        if min(duration, slide) <= 0:
            raise AnalysisError(
                "DATATYPE_MISMATCH.VALUE_OUT_OF_RANGE", "The durations of `window` must be positive."
            )
        if slide > duration or abs(offset) >= slide:
            raise AnalysisError(
                "DATATYPE_MISMATCH.PARAMETER_CONSTRAINT_VIOLATION",
                "`window` requires abs(startTime) < slideDuration <= windowDuration.",
            )
        resolver.time_window = _FixedWindow(
            node, _coerce_time(time, resolver.context), duration, slide, offset
        )
    return _refer_to_window(resolver, _WINDOW_MARKER)


def resolve_session_window(node: sx.FunctionCall, resolver: ExpressionResolver) -> Resolved:
    if not _has_window(node, resolver):
        context = resolver.context
        argument, gap = _resolve_arguments(node, resolver, 2, 2)
        time = _coerce_time(argument, context)
        interval = gap.expression
        if is_constant(interval) and interval.data_type == STRING:
            interval = build_literal(_evaluate_duration(gap), types.DayTimeIntervalType())
        elif interval.data_type == STRING:
            interval = build_row_fallback(parse_duration, [interval], types.DayTimeIntervalType())
        resolver.time_window = _SessionWindow(node, time, context.invoke("+", time, interval))
    return _refer_to_window(resolver, _SESSION_MARKER)


def resolve_window_time(node: sx.FunctionCall, resolver: ExpressionResolver) -> Resolved:
    (window,) = _resolve_arguments(node, resolver, 1, 1)
    if not _is_window(window):
        raise AnalysisError(
            "DATATYPE_MISMATCH.UNEXPECTED_INPUT_TYPE", f'"{window.text}" is not a result of `window`.'
        )
    return Resolved(_build_window_time(window.expression), f"window_time({window.text})")


def _has_window(node: sx.FunctionCall, resolver: ExpressionResolver) -> bool:
    if resolver.time_window is not None and resolver.time_window.node != node:
        raise AnalysisError("_LEGACY_ERROR_TEMP_1039", "A relation can have only one time or session window.")
    return resolver.time_window is not None


def _refer_to_window(resolver: ExpressionResolver, marker: str) -> Resolved:
    assert resolver.time_window is not None
    attribute = resolver.time_window.attribute
    return Resolved(attribute, attribute.name, attribute.name, attribute.name, metadata={marker: True})


def _resolve_arguments(
    node: sx.FunctionCall, resolver: ExpressionResolver, min_count: int, max_count: int
) -> list[Resolved]:
    check_argument_count(node.name, len(node.arguments), min_count, max_count)
    return [resolver.resolve(argument) for argument in node.arguments]


def _is_window(value: Resolved) -> bool:
    return bool(value.metadata and value.metadata.keys() & {_WINDOW_MARKER, _SESSION_MARKER})


def _build_window_time(window: ex.Expression) -> ex.Expression:
    end = build_field_access(window, 1)
    return build_call("window_time", "{0} - INTERVAL 1 MICROSECOND", [end], end.data_type)


def _coerce_time(argument: Resolved, context: Context) -> ex.Expression:
    if _is_window(argument):
        return _build_window_time(argument.expression)
    time = cast_implicitly(argument.expression, (TIMESTAMP, TIMESTAMP_NTZ), context.settings)
    if time is None:
        raise AnalysisError(
            "DATATYPE_MISMATCH.UNEXPECTED_INPUT_TYPE", f'The time "{argument.text}" must be a timestamp.'
        )
    return time


def _evaluate_duration(argument: Resolved) -> int:
    """Return a constant duration in microseconds."""
    duration = argument.expression
    if not is_constant(duration):
        raise AnalysisError("_LEGACY_ERROR_TEMP_1209", f'The duration "{argument.text}" must be a constant.')
    if isinstance(duration.data_type, types.IntegralType | types.DayTimeIntervalType):
        return int(evaluate_constant(duration))
    return parse_duration(str(evaluate_constant(duration)))


def parse_duration(text: str) -> int:
    """Return a duration such as `10 minutes` in microseconds."""
    try:
        interval = build_text_interval(text)
    except ParseError:
        raise AnalysisError("CANNOT_PARSE_INTERVAL", f"The duration {text!r} is not an interval.") from None
    if not isinstance(interval.data_type, types.DayTimeIntervalType):
        raise UnsupportedError(f"The duration {text!r} has months, which have no fixed length.")
    return int(interval.value)
