"""The measured program of recording_cost.py: runs each workload that its input names, and prints the time.

Each takes a few tenths of a second. The time is a total, so it includes the listeners' batched work.
"""

import os
import sys

import engines
import main_workloads
from inputs import PARTITION_COUNT, RunConfig, time_call


def run_dataframe_query(engine, config):
    spark, path = engine.spark, os.path.join(config.directory, "rows")
    if not os.path.exists(path):
        rows = spark.range(0, 1_000_000, 1, PARTITION_COUNT).selectExpr("id", "id % 50000 AS key")
        rows.write.parquet(path)
    # Without `repartition`, one task would run the whole query.
    facts = spark.read.parquet(path).repartition(PARTITION_COUNT, "key")
    groups = spark.range(50_000).selectExpr("id AS key", "id % 10 AS category")
    return sorted(map(tuple, facts.join(groups, "key").groupBy("category").sum("id").collect()))


WORKLOADS = {
    "Trivial tasks": lambda engine, config: sum(engine.compute_squares(5000)),
    "One-task jobs": lambda engine, config: [engine.compute_squares(1) for _ in range(200)][-1],
    "Word count": lambda engine, config: main_workloads.measure_word_count(engine, config)[1],
    "Passes over cached rows": lambda engine, config: main_workloads.measure_cached_passes(engine, config)[1],
    "DataFrame join and aggregation": run_dataframe_query,
    "SQL queries that run in the driver": lambda engine, config: [
        engine.spark.sql(f"SELECT 'a{index}' AS name").collect() for index in range(50)
    ][-1],
}


def main(engine_name, seed, directory):
    engine = engines.start_engine(engine_name, "local[2]")
    config = RunConfig(module="", workload_patterns=[], seed=int(seed), scale=0.1, directory=directory)
    print(*WORKLOADS, sep="\t", flush=True)
    for line in sys.stdin:
        seconds, output = time_call(lambda: WORKLOADS[line.strip()](engine, config))  # noqa: B023
        print(seconds, repr(output), flush=True)
    engine.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
