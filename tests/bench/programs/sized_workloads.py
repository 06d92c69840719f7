"""Turns each case of a wide suite into two workloads: one at a small size, and one at a large size."""

import functools
import statistics
import zlib


def _compute_digest(result):
    """Return a summary of `result` that ignores the order of rows, which few operations define."""
    if isinstance(result, dict):
        result = list(result.items())
    if isinstance(result, list):
        return len(result), sum(zlib.crc32(repr(row).encode()) for row in result)
    return result


def build_sized_workloads(cases, time_case):
    """Return workloads by name. `time_case(engine, config, case, is_small)` returns `(seconds, result)`."""

    def measure_case(case, is_small, engine, config):
        runs = [time_case(engine, config, case, is_small) for _ in range(3 if is_small else 1)]
        return statistics.median(seconds for seconds, _ in runs), _compute_digest(runs[-1][1])

    return {
        f"{name}/{size}": functools.partial(measure_case, case, size == "small")
        for name, case in cases.items()
        for size in ("small", "large")
    }
