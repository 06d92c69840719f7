"""Evaluates a query in the driver, if it is so small that a job would take longer than the work."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import pyarrow as pa

from sparkish.settings.scheduler_keys import MAX_RESULT_SIZE
from sparkish.sql.codegen.evaluation import evaluate_plan
from sparkish.sql.execution.local_sources import RangeSource, TableSource
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.source import FileSourceBase
from sparkish.sql.logical.traversal import walk_plans
from sparkish.sql.planner.recording import DRIVER_DESTINATION, PlanRecorder
from sparkish.sql.planner.single_task import SingleTaskPolicy

if TYPE_CHECKING:
    from sparkish.driver.driver import Driver

# Dictionary encoding can hide the size of a file's strings from the estimates.
_MAX_FILE_RESULT_BYTES = 32 << 20


def evaluate_in_driver(
    plan: lp.LogicalPlan, policy: SingleTaskPolicy, driver: Driver, recorder: PlanRecorder | None
) -> pa.Table | None:
    """Return the rows of `plan`, or None if a job must compute them."""
    if not policy.is_trivial(plan, reads_files=True):
        return None
    sources = [
        node.source
        for node in walk_plans(plan)
        if isinstance(node, lp.Scan) and not isinstance(node.source, TableSource | RangeSource)
    ]
    if not sources:
        return _evaluate_stage(plan, recorder) if policy.is_trivial(plan) else None
    # Other executors may see other files.
    if driver.is_single_executor and all(
        isinstance(source, FileSourceBase) and source.is_readable_in_driver() for source in sources
    ):
        max_bytes = min(MAX_RESULT_SIZE.read(driver.conf) or _MAX_FILE_RESULT_BYTES, _MAX_FILE_RESULT_BYTES)
        # The job then succeeds, since it can spill and retry, or raises the error that larger files would.
        with suppress(Exception):
            return _evaluate_stage(plan, recorder, max_bytes)
        if recorder is not None:
            recorder.query.finish_stage(row_count=0, byte_count=0)
            recorder.query.add_change(
                DRIVER_DESTINATION, "Failed or had too large a result, and ran again as a job."
            )
    return None


def _evaluate_stage(
    plan: lp.LogicalPlan, recorder: PlanRecorder | None, max_bytes: int | None = None
) -> pa.Table:
    if recorder is None:
        return evaluate_plan(plan, max_bytes)
    recorder.record_stage(plan, DRIVER_DESTINATION, task_count=0)
    table = evaluate_plan(plan, max_bytes)
    # Measuring the table's size would add 1% to the time of the smallest queries.
    recorder.query.finish_stage(len(table), byte_count=0)
    return table
