"""The benchmark suites: their workloads, their engines, and the goal of each workload."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from sparkish.ui.formatting import format_duration
from tests.checkout import ROOT
from tests.sql.tpc.benchmarks import QUERY_COUNTS

EXECUTOR_MIB = 1024
# Two of these equal PySpark's heap.
LARGE_EXECUTOR_MIB = 4096


@dataclass(frozen=True)
class Engine:
    """A column of a results table."""

    title: str
    # scripts/bench installs the interpreters.
    python: Path = Path(sys.executable)
    # The installed package whose version is published.
    distribution: str | None = None
    # Overrides the suite's master.
    master: str | None = None
    needs_cluster: bool = False


ENGINES = {
    "sparkish": Engine("Sparkish"),
    "pyspark": Engine("PySpark", ROOT / ".venv-oracle/bin/python", "pyspark"),
    "sail": Engine("Sail", ROOT / ".venv-sail/bin/python", "pysail"),
    "duckdb": Engine("DuckDB", distribution="duckdb"),
    "dask": Engine("Dask", ROOT / ".venv-bench/bin/python", "dask"),
    "ray": Engine("Ray", ROOT / ".venv-bench/bin/python", "ray"),
    "sparkish-run": Engine("sparkish run"),
    "sparkish-executors": Engine("Two executors", master=f"local-cluster[2,1,{LARGE_EXECUTOR_MIB}]"),
    "sparkish-cluster": Engine("On the cluster", needs_cluster=True),
    "bare-job": Engine("Bare Job", needs_cluster=True),
}


def format_seconds(value):
    if value >= 1:
        return f"{value:.2f} s"
    return format_duration(value) if value >= 0.001 else f"{value * 1000:.2f} ms"


def format_mib(value):
    return f"{value:,.0f} MiB"


def format_factor(value):
    return f"{value:.2f}x" if value < 10 else f"{value:.0f}x"


@dataclass(frozen=True)
class Workload:
    """A row of a results table. Its value is a cost, so lower is better.

    The goal is a cost that is `min_ratio` times lower than on the `baseline` engine, or at most `max_value`.
    """

    title: str
    baseline: str | None = None
    min_ratio: float | None = None
    max_value: float | None = None
    format_value: Callable[[float], str] = format_seconds


@dataclass(frozen=True)
class TotalGoal:
    """The goal that the total time of all queries is `min_ratio` times lower than on `baseline`."""

    engine: str
    baseline: str
    min_ratio: float


@dataclass(frozen=True)
class Suite:
    """A set of workloads, the engines that run them, and the default number of runs."""

    # The module in programs/ that implements the workloads. None if cluster_runner.py measures them itself.
    module: str | None
    # Goals apply to the first engine.
    engines: tuple[str, ...]
    run_count: int
    workloads: dict[str, Workload] = field(default_factory=dict)
    master: str = "local[2]"
    executor_pod_count: int = 2
    # Whether the first result comes from a query over Parquet, instead of two tasks.
    is_sql: bool = False
    # The goal of each workload, for a suite whose module alone lists them.
    default_workload: Workload | None = None
    # For a wide suite, the goal of the geometric mean of the ratios at the large size.
    min_mean_ratio: float | None = None
    # For a TPC suite, the benchmark, its scale factor, and the goals.
    tpc_name: str | None = None
    tpc_scale: float = 1
    total_goals: tuple[TotalGoal, ...] = ()

    def get_workload(self, name):
        return self.workloads.get(name) or replace(self.default_workload, title=f"`{name}`")


def _build_tpc_suite(name, scale, sparkish_engines, *total_goals):
    workloads = {f"q{number}": Workload(f"q{number}") for number in range(1, QUERY_COUNTS[name] + 1)}
    return Suite(
        "tpc_workloads",
        (*sparkish_engines, "pyspark", "sail", "duckdb"),
        3,
        workloads,
        is_sql=True,
        tpc_name=name,
        tpc_scale=scale,
        total_goals=total_goals,
    )


DATA_WORKLOADS = {
    "word-count": Workload("Word count, 66 MB", "pyspark", 4.5),
    "sort": Workload("sortByKey, 2M pairs", "pyspark", 4.5),
    "group": Workload("groupByKey, 2M pairs", "pyspark", 5),
    "join": Workload("join, 1M with 0.5M", "pyspark", 12),
    "small-partitions": Workload("Shuffle of 200 by 200 partitions", "pyspark", 45),
    "pagerank": Workload("PageRank, 200,000 edges, 8 iterations", "pyspark", 8),
    "cached-passes": Workload("30 passes over 200,000 cached rows", "pyspark", 10),
}
TASK_WORKLOADS = {
    "tasks": Workload("Trivial tasks per second", "ray", 45, format_value=lambda cost: f"{1 / cost:,.0f}"),
    "round-trip": Workload("One-task job, round trip", "ray", 4),
}
START_WORKLOADS = {
    "start": Workload("Import to first result", "dask", 5.4),
    "memory": Workload("Memory after startup, all processes", "dask", 2.7, format_value=format_mib),
}
IDLE_WORKLOADS = {
    "idle-memory": Workload("Memory of an idle one-slot executor", max_value=40, format_value=format_mib),
    "idle-cpu": Workload(
        "CPU of an idle executor", max_value=0.5, format_value=lambda percent: f"{percent:.1f}% of a core"
    ),
}
UNIT_COST = Workload("", max_value=1.5, format_value=format_factor)
SCALING_WORKLOADS = {
    f"10x-{name}": replace(UNIT_COST, title=f"Unit cost at 10x input: {workload.title}")
    for name, workload in ({"tasks": Workload("30,000 trivial tasks")} | DATA_WORKLOADS).items()
}
# One case of the DataFrame suite for each kind of operator that must spill or stream.
SCALED_CASES = (
    "group-by",
    "distinct",
    "sort",
    "join-large",
    "window-ranking",
    "collect-list",
    "explode",
    "udf-pandas",
    "apply-in-pandas",
)
LATENCY_WORKLOADS = {
    "start": Workload("Import to first result over Parquet", "sail", 1),
    "constant-query": Workload("Query without a table", "sail"),
    "parquet-query": Workload("Filter and sum of 100,000 rows of Parquet", "sail"),
}

SUITES = {
    "main": Suite(
        "main_workloads",
        ("sparkish", "pyspark", "dask", "ray"),
        3,
        TASK_WORKLOADS | START_WORKLOADS | DATA_WORKLOADS,
    ),
    # Every RDD operation, at two sizes.
    "wide": Suite(
        "wide_workloads",
        ("sparkish", "pyspark"),
        1,
        default_workload=Workload("", "pyspark", 1 / 1.1),
        min_mean_ratio=2,
    ),
    "tpch-1": _build_tpc_suite(
        "tpch", 1, ["sparkish"], TotalGoal("sparkish", "pyspark", 15), TotalGoal("sparkish", "sail", 1)
    ),
    "tpch-10": _build_tpc_suite(
        "tpch",
        10,
        ["sparkish", "sparkish-executors", "sparkish-cluster"],
        TotalGoal("sparkish", "sail", 2),
        TotalGoal("sparkish-executors", "pyspark", 6),
        TotalGoal("sparkish-cluster", "pyspark", 6),
    ),
    "tpcds-1": _build_tpc_suite("tpcds", 1, ["sparkish"]),
    "latency": Suite(
        "latency_workloads", ("sparkish", "pyspark", "sail", "duckdb"), 3, LATENCY_WORKLOADS, is_sql=True
    ),
    # DataFrame operations that TPC does not cover, at two sizes.
    "dataframes": Suite(
        "dataframe_workloads",
        ("sparkish", "pyspark"),
        3,
        is_sql=True,
        default_workload=Workload("", "pyspark", 1),
        min_mean_ratio=5,
    ),
    "dataframe-growth": Suite(
        "dataframe_growth_workloads",
        ("sparkish",),
        3,
        {
            f"10x-{name}": replace(UNIT_COST, title=f"Unit cost at 10x input: `{name}`")
            for name in SCALED_CASES
        },
        master=f"local-cluster[2,1,{EXECUTOR_MIB}]",
        is_sql=True,
    ),
    # The cost at 10x input, and memory growth over many jobs.
    "growth": Suite(
        "growth_workloads",
        ("sparkish",),
        3,
        {
            "many-jobs": Workload(
                "Memory growth over 100,000 small jobs", max_value=1.1, format_value=format_factor
            )
        }
        | SCALING_WORKLOADS,
        master=f"local-cluster[2,1,{EXECUTOR_MIB}]",
    ),
    "idle": Suite(
        "growth_workloads",
        ("sparkish-cluster", "sparkish"),
        1,
        IDLE_WORKLOADS,
        master="local-cluster[1,1,1024]",
        executor_pod_count=1,
    ),
    # The main workloads under each launcher: `python`, `sparkish run` and the operator.
    "paths": Suite(
        "main_workloads",
        ("sparkish", "sparkish-run", "sparkish-cluster"),
        1,
        {
            name: Workload(workload.title, format_value=workload.format_value)
            for name, workload in (TASK_WORKLOADS | DATA_WORKLOADS).items()
        },
    ),
    # The time from `kubectl apply` to the Complete condition.
    "apply": Suite(
        None,
        ("sparkish-cluster", "bare-job"),
        3,
        {
            "apply": Workload("Apply to Complete, RDD job", "bare-job", 2.2),
            "apply-dataframe": Workload("Apply to Complete, DataFrame job", "bare-job", 1),
        },
    ),
}
