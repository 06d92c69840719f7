"""Describes the stages of the current query, and how adaptive planning departed from the estimates."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from sparkish.sql.execution.shuffle import MapOutput
from sparkish.sql.logical.expressions import SortOrder
from sparkish.sql.logical.plan import Join, LogicalPlan, Scan
from sparkish.sql.logical.traversal import walk_plans
from sparkish.sql.planner.explain import describe_node, format_expressions, iterate_plan_lines
from sparkish.sql.planner.partitioned import get_map_output
from sparkish.sql.planner.tracking import Query
from sparkish.sql.settings import SqlSettings
from sparkish.ui.formatting import format_bytes, format_count

SIDE_NAMES = ("left", "right")
_MAX_NAME_LENGTH = 30
DRIVER_DESTINATION = "Driver"
# A database driver does not report the bytes that it transfers, so those of JDBC are sizes in memory.
JDBC_DESTINATION = "Write to JDBC table"


class JoinDecision(NamedTuple):
    """The strategy of one join, and the sizes of its left and right side when it was chosen."""

    # A noun phrase, such as `a shuffle join`.
    strategy: str
    side_bytes: Sequence[float]
    # For each side, whether its size is that of a finished shuffle.
    is_measured: Sequence[bool]
    broadcast_side: int | None


# Plans the query without running it. Returns that plan, and the decision for each of its joins.
EstimatePlanner = Callable[[], tuple[LogicalPlan, Mapping[Join, JoinDecision]]]


class PlanRecorder:
    """Reports the planning of one optimized plan to `query`."""

    def __init__(self, query: Query, settings: SqlSettings, plan_from_estimates: EstimatePlanner) -> None:
        self.query = query
        self._settings = settings
        self._plan_from_estimates = plan_from_estimates
        self._estimated: tuple[LogicalPlan, Mapping[Join, JoinDecision]] | None = None
        self._has_posted_estimated_plan = False

    def record_stage(
        self, plan: LogicalPlan, destination: str, task_count: int, estimated_row_count: float | None = None
    ) -> None:
        writers = self.query.shuffle_writers
        estimated_metrics = ["output_bytes"] if destination.startswith(JDBC_DESTINATION) else []
        # The driver reads no database itself.
        if task_count and any(
            isinstance(node, Scan) and node.source.name.startswith("JDBC") for node in walk_plans(plan)
        ):
            estimated_metrics.append("input_bytes")
        lines = (
            (line, writers.get(output.edge.shuffle_id) if (output := get_map_output(node)) else None)
            for line, node in iterate_plan_lines(plan, crosses_exchanges=False)
        )
        is_estimated = estimated_row_count is not None and math.isfinite(estimated_row_count)
        row_count = min(round(estimated_row_count or 0), 2**53) if is_estimated else None
        self.query.add_stage(destination, lines, task_count, row_count, estimated_metrics)

    def record_map_output(self, output: MapOutput) -> None:
        self.query.finish_stage(output.row_count, sum(map(sum, output.block_bytes)), output.edge.shuffle_id)

    def record_result(self, tables: Iterable[pa.Table]) -> None:
        for _ in self.count_result(tables):
            pass

    def count_result(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Yield `tables`, and then report their total as the output of the latest stage."""
        row_count = byte_count = 0
        for table in tables:
            row_count, byte_count = row_count + len(table), byte_count + table.nbytes
            yield table
        self.query.finish_stage(row_count, byte_count)

    def record_coalescing(self, name: str, reducer_bytes: Sequence[int], partition_count: int) -> None:
        """Report that `partition_count` tasks read the reducers of the exchanges `name`."""
        if partition_count < len(reducer_bytes):
            self.query.add_change(
                name,
                f"Coalesced {format_count(len(reducer_bytes), 'shuffle partition')} into "
                f"{partition_count:,}, because they had {format_bytes(sum(reducer_bytes))} in total.",
            )

    def record_sort(self, order: Sequence[SortOrder], estimated_bytes: float, measured_bytes: float) -> None:
        self.query.add_change(
            f"Sort [{format_expressions(order)}]",
            f"Planned as one task, and ran with range partitioning. Its input was estimated at "
            f"{format_bytes(estimated_bytes)}, and had {format_bytes(measured_bytes)}. "
            f"The advisory partition size is {format_bytes(self._settings.advisory_partition_bytes)}.",
        )

    def record_skew_split(
        self, join: Join, side: int, reducer_bytes: Sequence[int], splits: Mapping[int, Sequence[range]]
    ) -> None:
        """Report the reducers of one side of `join` that `splits` divides among several tasks."""
        if counts := {reducer: len(parts) for reducer, parts in splits.items() if len(parts) > 1}:
            largest = max(counts, key=reducer_bytes.__getitem__)
            self.query.add_change(
                describe_node(join),
                f"Split {format_count(len(counts), 'skewed partition')} of the {SIDE_NAMES[side]} side into "
                f"{sum(counts.values()):,} parts. Partition {largest} had "
                f"{format_bytes(reducer_bytes[largest])}, and the median was "
                f"{format_bytes(statistics.median(reducer_bytes))}.",
            )

    def record_join(self, join: Join, decision: JoinDecision) -> None:
        """Report `decision` if the plan on estimates, which `explain` prints, has another strategy."""
        if not (self._settings.is_adaptive and self.query.shuffle_writers):
            return
        self._estimated = self._estimated or self._plan_from_estimates()
        estimated_plan, estimated_decisions = self._estimated
        planned = estimated_decisions.get(join)
        if planned is None or planned.strategy == decision.strategy:
            return
        sides = {decision.broadcast_side, planned.broadcast_side} - {None} or {0, 1}
        sizes = [_describe_side(join, side, planned, decision) for side in (0, 1) if side in sides]
        lines = () if self._has_posted_estimated_plan else iterate_plan_lines(estimated_plan)
        self._has_posted_estimated_plan = True
        self.query.add_change(
            describe_node(join),
            f"Planned as {planned.strategy}, and ran as {decision.strategy}. {' '.join(sizes)} "
            f"The broadcast threshold is {format_bytes(self._settings.broadcast_threshold_bytes)}.",
            ((line, None) for line, _ in lines),
        )


def _describe_side(join: Join, side: int, planned: JoinDecision, decision: JoinDecision) -> str:
    """Name the side's columns too: the executed plan may show it on the other side."""
    names = [attribute.name[:_MAX_NAME_LENGTH] for attribute in (join.left, join.right)[side].output]
    columns = ", ".join([*names[:2], "..."] if len(names) > 2 else names)
    estimate, size = format_bytes(planned.side_bytes[side]), format_bytes(decision.side_bytes[side])
    text = f"The {SIDE_NAMES[side]} side ({columns}) was estimated at {estimate}"
    if decision.is_measured[side]:
        return f"{text}, and had {size}."
    return f"{text}." if size == estimate else f"{text}, and at {size} once its inputs had run."
