"""Reads and writes a database's table with either engine, and prints the measurements as a JSON line."""

import json
import sys
import time
from functools import partial

from process_stats import list_process_tree, read_cpu_seconds, read_peak_mib, reset_peak_memory
from pyspark.sql import SparkSession


def measure_action(action):
    reset_peak_memory()
    cpu_seconds, started_at = read_cpu_seconds(list_process_tree()), time.perf_counter()
    action()
    return {
        "seconds": time.perf_counter() - started_at,
        "cpu_seconds": read_cpu_seconds(list_process_tree()) - cpu_seconds,
        # The driver's Python process is excluded.
        "peak_mib": sum(read_peak_mib()[1:]),
    }


def run_workloads(conf, options, row_counts, directory):
    spark = SparkSession.builder.config(map=conf).getOrCreate()

    def write_table(count):
        frame = spark.range(0, count, 1, 2).selectExpr(
            "id",
            "cast(id % 100000 / 100 AS decimal(10, 2)) AS amount",
            "id / 7 AS ratio",
            "concat('customer ', id % 50000) AS customer",
            "timestamp_seconds(1700000000 + id) AS created_at",
        )
        frame.write.format("jdbc").options(**options).mode("overwrite").save()

    def copy_to_parquet():
        spark.read.format("jdbc").options(**options).load().write.mode("overwrite").parquet(directory)

    # Starts the workers, or compiles the JVM's code.
    write_table(min(max(row_counts), 100_000))
    copy_to_parquet()
    results = []
    for row_count in row_counts:
        write = measure_action(partial(write_table, row_count))
        read = measure_action(copy_to_parquet)
        checksum = spark.read.parquet(directory).selectExpr("count(*)", "bit_xor(xxhash64(*))").first()
        results.append({"write": write, "read": read, "checksum": list(checksum)})
    print(json.dumps(results))
    spark.stop()


if __name__ == "__main__":
    run_workloads(**json.load(sys.stdin))
