"""One workload for each query of TPC-H or TPC-DS. Its output is whether the rows equal PySpark's."""

import functools
import sys

from engines import PEER_DIFFERS, PEER_FAILS, Spark
from inputs import time_call

from tests.sql.tpc.benchmarks import QUERY_COUNTS, Benchmark
from tests.sql.tpc.comparison import assert_same_rows


@functools.cache
def _open_benchmark(engine, *fields):
    benchmark = Benchmark(*fields)
    for name, path in benchmark.list_tables().items():
        engine.create_view(name, str(path))
    return benchmark


def measure_query(number, engine, config):
    benchmark = _open_benchmark(engine, *config.tpc_fields)
    statements, is_peer = benchmark.read_statements(number), not isinstance(engine, Spark)
    try:
        seconds, results = time_call(lambda: [engine.run_sql(statement) for statement in statements])
    except Exception as error:
        if not is_peer:
            raise
        print(f"q{number}: {error}", file=sys.stderr)
        return 0, PEER_FAILS
    # Statements that create or drop a view have no answer.
    results = [
        rows
        for statement, rows in zip(statements, results, strict=True)
        if not statement.startswith(("create", "drop"))
    ]
    if not is_peer and engine.package.__name__ == "pyspark" and benchmark.has_random_parameters():
        # Only the tests compare column types, and they use the standard parameters.
        benchmark.write_missing_answer(number, [(None, list(map(tuple, rows))) for rows in results])
    try:
        for (_, expected_rows), rows in zip(benchmark.read_answer(number), results, strict=True):
            assert_same_rows(expected_rows, list(map(tuple, rows)), are_decimals_exact=not is_peer)
    except AssertionError as error:
        print(f"q{number}: {error}", file=sys.stderr)
        return seconds, PEER_DIFFERS if is_peer else False
    return seconds, True


def prepare_workloads(engine):
    numbers = range(1, max(QUERY_COUNTS.values()) + 1)
    return {f"q{number}": functools.partial(measure_query, number) for number in numbers}
