"""The measured program: it starts one engine, runs workloads on it, and prints a sample line for each.

The harness runs it in a new process, under `sparkish run`, or in a driver pod. It imports nothing before the
engine, so that the startup time includes all of the engine's imports.
"""

import sys
import time

SAMPLE_PREFIX = "MEASURED "


def main(engine_name, master, config_json, numbers_directory=None):
    """With `numbers_directory`, the first result is a query over its Parquet file instead of two tasks."""
    started_at = time.perf_counter()
    import engines

    engine = engines.start_engine(engine_name, master)
    if numbers_directory:
        engine.create_view("numbers", numbers_directory)
        first_output = tuple(engine.run_sql("SELECT count(DISTINCT bucket), sum(id) FROM numbers")[0])
    else:
        first_output = engine.compute_squares(2)
    start_seconds = time.perf_counter() - started_at

    import process_stats

    start_mib = process_stats.read_pss_mib(process_stats.list_process_tree())

    import importlib
    import json
    from fnmatch import fnmatch

    from inputs import RunConfig

    config = RunConfig(**json.loads(config_json))

    def is_selected(workload):
        return any(fnmatch(workload, pattern) for pattern in config.workload_patterns)

    def print_sample(workload, value, output, memory=None):
        # The encoded form of `Sample` in results.py.
        fields = {"row": workload, "value": value, "answer": repr(output), "memory": memory}
        print(SAMPLE_PREFIX + json.dumps(fields), flush=True)

    try:
        for workload, value in (("start", start_seconds), ("memory", start_mib)):
            if is_selected(workload):
                print_sample(workload, value, first_output)
        for workload, run_workload in (
            importlib.import_module(config.module).prepare_workloads(engine).items()
        ):
            if is_selected(workload):
                process_stats.reset_peak_memory()
                value, output = run_workload(engine, config)
                print_sample(workload, value, output, process_stats.read_peak_mib())
    finally:
        engine.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
