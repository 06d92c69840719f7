"""The latency of small queries. Each query has a different literal, so that no result can be cached."""

import functools
import statistics

from engines import NUMBERS_BUCKET_COUNT, NUMBERS_ROW_COUNT
from inputs import time_call


def measure_latency(template, compute_expected, engine, config):
    def run_query(index):
        seconds, rows = time_call(lambda: engine.run_sql(template.format(index)))
        return seconds, list(map(tuple, rows)) == [(compute_expected(index),)]

    query_count = min(config.scale_count(NUMBERS_BUCKET_COUNT, minimum=5), NUMBERS_BUCKET_COUNT)
    durations, checks = zip(*map(run_query, range(query_count)), strict=True)
    return statistics.median(durations), all(checks)


def prepare_workloads(engine):
    return {
        "constant-query": functools.partial(measure_latency, "SELECT {} + 1 AS n", lambda index: index + 1),
        "parquet-query": functools.partial(
            measure_latency,
            "SELECT sum(id) AS total FROM numbers WHERE bucket = {}",
            lambda index: sum(range(index, NUMBERS_ROW_COUNT, NUMBERS_BUCKET_COUNT)),
        ),
    }
