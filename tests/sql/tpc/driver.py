"""Runs TPC queries in a process of their own, because a process can have only one `SparkContext`."""

import functools

from tests.sql.tpc.benchmarks import Benchmark


def run_query(master, benchmark_name, number):
    try:
        return Benchmark(benchmark_name).run_query(_start_session(master, benchmark_name), number)
    except Exception as error:
        # PySpark's exceptions cannot be unpickled.
        raise RuntimeError(f"{type(error).__name__}: {error}") from error


def stop_session(master, benchmark_name):
    _start_session(master, benchmark_name).stop()


@functools.cache
def _start_session(master, benchmark_name):
    from sparkish import SparkSession

    spark = SparkSession.builder.master(master).getOrCreate()
    Benchmark(benchmark_name).create_views(spark)
    return spark
