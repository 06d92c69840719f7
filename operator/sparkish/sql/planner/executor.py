"""Runs analyzed plans: substitutes cached plans, optimizes, plans the stages and runs the last one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa
from msgspec.structs import replace

from sparkish.sql.execution.runner import StageRunner
from sparkish.sql.execution.stage import Input, TaskSession
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.traversal import (
    rewrite_expressions,
    rewrite_plans,
)
from sparkish.sql.optimizer.pipeline import optimize_plan
from sparkish.sql.optimizer.statistics import estimate_statistics
from sparkish.sql.planner.cache import CachedSource, CacheManager, build_cached_scan, encode_batches
from sparkish.sql.planner.driver_evaluation import evaluate_in_driver
from sparkish.sql.planner.exchanges import Exchanger
from sparkish.sql.planner.explain import format_plan
from sparkish.sql.planner.partitioned import Partitioned
from sparkish.sql.planner.planner import Planner
from sparkish.sql.planner.recording import DRIVER_DESTINATION, JoinDecision, PlanRecorder
from sparkish.sql.planner.single_task import SingleTaskPolicy
from sparkish.sql.planner.tracking import current_query, track_query
from sparkish.sql.settings import SqlSettings
from sparkish.sql.udf.extraction import extract_python_calls

if TYPE_CHECKING:
    from sparkish.api.context import SparkContext
    from sparkish.api.rdd.rdd import RDD

T = TypeVar("T")

# Each job for a limit reads this many times the partitions of the jobs before it.
_LIMIT_SCALE_UP_FACTOR = 4


class QueryExecutor:
    """Runs queries with one snapshot of a session's settings. Results have the engine representation."""

    def __init__(self, context: SparkContext, settings: SqlSettings, cache: CacheManager) -> None:
        self.context = context
        self.settings = settings
        self._cache = cache
        self._runner = StageRunner(context)

    def collect(self, plan: lp.LogicalPlan) -> pa.Table:
        # The analyzer also collects, as for the values of a pivot.
        with track_query(self.context):
            table = pa.concat_tables(self._collect_tables(plan, self._runner.collect))
        return table if plan.output else table.select([])

    def iterate_chunks(self, plan: lp.LogicalPlan) -> Iterator[pa.Table]:
        """Yield the rows of `collect` in parts, so that they are never all decompressed at once."""
        for table in self._collect_tables(plan, self._runner.iterate_chunks):
            yield table if plan.output else table.select([])

    def _collect_tables(
        self, plan: lp.LogicalPlan, run_stage: Callable[[Input, str, int], Iterable[pa.Table]]
    ) -> Iterable[pa.Table]:
        plan = self._prepare_plan(plan)
        planner, exchanger, policy = self._create_planner(plan, is_native=True)
        if (table := evaluate_in_driver(plan, policy, self.context._driver, exchanger.recorder)) is not None:
            return [table]
        if isinstance(plan, lp.Limit) and plan.count is not None and not policy.plan_single_task(plan):
            return _count_result(
                [self._collect_limit(plan, planner.limit_partitions(plan), exchanger)], exchanger
            )
        return _count_result(
            run_stage(*exchanger.bind_stage(planner.partition_plan(plan), DRIVER_DESTINATION)), exchanger
        )

    def iterate_tables(self, plan: lp.LogicalPlan) -> Iterator[pa.Table]:
        """Yield the partitions of `plan` in order, with one job for each."""
        plan = self._prepare_plan(plan)
        planner, exchanger, _ = self._create_planner(plan, is_native=False)
        input_, name, thread_count = exchanger.bind_stage(planner.partition_plan(plan), DRIVER_DESTINATION)
        tables = (
            self._runner.collect(input_, name, thread_count, [partition])[0]
            for partition in range(input_.partition_count)
        )
        for table in _count_result(tables, exchanger):
            yield table if plan.output else table.select([])

    def build_rdd(
        self,
        plan: lp.LogicalPlan,
        consume: Callable[[TaskSession, str], Iterable[T]],
        is_native: bool = False,
        destination: str = "RDD",
    ) -> RDD[T]:
        """Run the map stages of `plan`, and return an RDD of `consume(session, sql)` for each partition.

        `is_native` states that `consume` has no per-row Python, so one task may consume a large result.
        `destination` tells the web view what `consume` does.
        """
        with track_query(self.context):
            return self._build_rdd(self._prepare_plan(plan), consume, is_native, destination)

    def explain(self, plan: lp.LogicalPlan, extended: bool) -> str:
        """Return the plan that the estimates select. It runs no job, so real sizes may change the plan."""
        optimized = self._prepare_plan(plan, is_explained=True)
        planner, _, _ = self._create_planner(optimized, is_native=True, is_explained=True)
        sections = {"Analyzed Logical Plan": plan, "Optimized Logical Plan": optimized} if extended else {}
        sections["Physical Plan"] = planner.partition_plan(optimized).plan
        return "\n".join(f"== {title} ==\n{format_plan(root)}\n" for title, root in sections.items())

    def _build_rdd(
        self,
        optimized: lp.LogicalPlan,
        consume: Callable[[TaskSession, str], Iterable[T]],
        is_native: bool,
        destination: str,
    ) -> RDD[T]:
        planner, exchanger, _ = self._create_planner(optimized, is_native)
        input_, name, thread_count = exchanger.bind_stage(planner.partition_plan(optimized), destination)
        return self._runner.build_rdd(input_, consume, name, thread_count)

    def _create_planner(
        self, plan: lp.LogicalPlan, is_native: bool, is_explained: bool = False
    ) -> tuple[Planner, Exchanger, SingleTaskPolicy]:
        slot_count, is_single_executor = self._runner.get_slot_count(), self._runner.is_single_executor
        policy = SingleTaskPolicy(self.settings, is_single_executor, plan, is_native)
        recorder = None
        if not is_explained and (query := current_query.get()):
            plan_from_estimates = partial(_plan_from_estimates, plan, policy, self.settings, slot_count)
            recorder = PlanRecorder(query, self.settings, plan_from_estimates)
        exchanger = Exchanger(None if is_explained else self._runner, self.settings, slot_count, recorder)
        return Planner(exchanger, policy), exchanger, policy

    def _prepare_plan(self, plan: lp.LogicalPlan, is_explained: bool = False) -> lp.LogicalPlan:
        return _optimize_for_execution(self._substitute_cached_plans(plan, is_explained))

    def _substitute_cached_plans(
        self, root: lp.LogicalPlan, is_explained: bool, is_root_excluded: bool = False
    ) -> lp.LogicalPlan:
        """Return `root` with each outermost persisted subtree replaced by a scan of its cache."""
        if self._cache.is_empty:
            return root

        def create_source(plan: lp.LogicalPlan) -> CachedSource:
            optimized = _optimize_for_execution(
                self._substitute_cached_plans(plan, is_explained, is_root_excluded=True)
            )
            rdd = (
                None
                if is_explained
                else self._build_rdd(optimized, encode_batches, is_native=False, destination="Cache")
            )
            return CachedSource(optimized, estimate_statistics(optimized), rdd)

        def find_cached_scan(plan: lp.LogicalPlan) -> lp.LogicalPlan | None:
            if self._cache.get_level(plan) is None or (is_root_excluded and plan is root):
                return None
            source = (
                create_source(plan)
                if is_explained
                else self._cache.get_source(plan, lambda: create_source(plan))
            )
            return build_cached_scan(source, plan.output)

        def rewrite_subquery(part: ex.Expression) -> ex.Expression | None:
            if isinstance(part, ex.Subquery):
                return replace(part, plan=self._substitute_cached_plans(part.plan, is_explained))
            return None

        return rewrite_plans(root, lambda plan: rewrite_expressions(plan, rewrite_subquery), find_cached_scan)

    def _collect_limit(self, limit: lp.Limit, stage: Partitioned, exchanger: Exchanger) -> pa.Table:
        """Run more and more partitions of `stage`, until they have given the rows of `limit`."""
        assert limit.count is not None
        input_, name, thread_count = exchanger.bind_stage(stage, DRIVER_DESTINATION)
        tables: list[pa.Table] = []
        while not tables or (
            len(tables) < input_.partition_count and sum(map(len, tables)) < limit.offset + limit.count
        ):
            end = min(input_.partition_count, max(1, len(tables) * (1 + _LIMIT_SCALE_UP_FACTOR)))
            tables += self._runner.collect(input_, name, thread_count, range(len(tables), end))
        return pa.concat_tables(tables).slice(limit.offset, limit.count)


def _plan_from_estimates(
    plan: lp.LogicalPlan, policy: SingleTaskPolicy, settings: SqlSettings, slot_count: int
) -> tuple[lp.LogicalPlan, dict[lp.Join, JoinDecision]]:
    exchanger = Exchanger(None, settings, slot_count)
    return Planner(exchanger, policy).partition_plan(plan).plan, exchanger.join_decisions


def _count_result(tables: Iterable[pa.Table], exchanger: Exchanger) -> Iterable[pa.Table]:
    return exchanger.recorder.count_result(tables) if exchanger.recorder else tables


def _optimize_for_execution(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    return extract_python_calls(optimize_plan(plan))
