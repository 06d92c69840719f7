"""Compares Sparkish with other engines: `python -m tests.bench --help`. See docs/performance.md."""

import dataclasses
import sys
import tempfile
import time
from fnmatch import fnmatch
from pathlib import Path

import click
import msgspec

from tests.bench import local_runner
from tests.bench.publish import publish_results
from tests.bench.results import Results, build_comparisons, describe_machine, find_errors
from tests.bench.suites import ENGINES, SUITES
from tests.bench.tables import render_results
from tests.sql.tpc.benchmarks import Benchmark

TPC_FILE_COUNT = 8


def _collect_samples(suite, engine, config):
    if not ENGINES[engine].needs_cluster:
        return local_runner.collect_samples(engine, suite, config)
    from tests.bench import cluster_runner

    return cluster_runner.collect_samples(engine, suite, config)


def _prepare_tpc_benchmark(suite, results, engines):
    """Generate the data and PySpark's answers unless they are cached, and return the Benchmark's fields."""
    benchmark = Benchmark(
        suite.tpc_name, f"{suite.tpc_scale * results.scale:g}", TPC_FILE_COUNT, results.seed
    )
    if not benchmark.is_prepared():
        click.echo(f"Generating the data and PySpark's answers in {benchmark.directory}", err=True)
        # PySpark's timed run saves the answers for random parameters.
        benchmark.prepare(records_answers=not (benchmark.has_random_parameters() and "pyspark" in engines))
    return dataclasses.astuple(benchmark)


def _run_suite(results, engines, path):
    """Add the missing runs of `engines` to `results`. Save it after each run, unless `path` is None."""
    suite, patterns = SUITES[results.suite], results.row_patterns
    workloads = [name for name in suite.workloads if any(fnmatch(name, pattern) for pattern in patterns)]
    if not suite.workloads:
        workloads = [pattern if "/" in pattern else f"{pattern}/*" for pattern in patterns]
    if not workloads:
        raise click.UsageError(
            f"--rows matches no workload of {results.suite}, which has: {', '.join(suite.workloads)}"
        )
    if suite.tpc_name:
        # The other engines' answers are compared with PySpark's.
        engines = sorted(engines, key=lambda engine: engine != "pyspark")
    with tempfile.TemporaryDirectory(prefix="bench-") as directory:
        # The fields of `RunConfig` in programs/inputs.py.
        config = {
            "module": suite.module,
            "workload_patterns": workloads,
            "seed": results.seed,
            "scale": results.scale,
            "directory": directory,
            "tpc_fields": suite.tpc_name and _prepare_tpc_benchmark(suite, results, engines),
        }
        if "start" in workloads or suite.module is None:
            # An untimed start, so that no engine is measured on cold files or without bytecode.
            for engine in engines:
                _collect_samples(suite, engine, config | {"workload_patterns": workloads[:1]})
        # The engines alternate, so that a temporary slowdown of the machine does not affect only one.
        for run_number in range(1, results.run_count + 1):
            for engine in engines:
                if (engine, run_number) in results.finished_runs:
                    continue
                started_at = time.monotonic()
                samples, error = _collect_samples(suite, engine, config)
                results.samples += [
                    msgspec.structs.replace(sample, engine=engine, run_number=run_number)
                    for sample in samples
                ]
                if error is None:
                    results.finished_runs.add((engine, run_number))
                else:
                    results.errors.append(f"{engine} failed:\n{error}")
                if path is not None:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(msgspec.json.format(msgspec.json.encode(results)))
                click.echo(
                    f"{results.suite}, run {run_number}, {engine}: {time.monotonic() - started_at:.0f} s",
                    err=True,
                )


def _load_results(path):
    return msgspec.json.decode(path.read_bytes(), type=Results)


def _resume_results(results, path):
    """Copy the finished runs that are saved in `path` into `results`."""
    saved_results = _load_results(path)
    for name in "seed", "scale", "row_patterns":
        if getattr(saved_results, name) != getattr(results, name):
            raise click.UsageError(f"Cannot resume {path}, whose {name} is {getattr(saved_results, name)}")
    saved_results.discard_unfinished_runs()
    results.samples, results.finished_runs = saved_results.samples, saved_results.finished_runs
    results.run_count = max([results.run_count, *(number for _, number in results.finished_runs)])


def _select_engines(name, requested_engines, has_cluster):
    engines = [
        engine
        for engine in SUITES[name].engines
        if (not requested_engines or engine in requested_engines.split(","))
        and (has_cluster or not ENGINES[engine].needs_cluster)
    ]
    if not engines:
        raise click.UsageError(f"{name} has no engine to run; some need --cluster")
    for engine in engines:
        if not ENGINES[engine].python.exists():
            raise click.UsageError(f"{ENGINES[engine].python} does not exist. scripts/bench creates it.")
    return engines


def _report_results(results, should_publish):
    """Print `results`, publish them if requested, and return whether the run is valid."""
    click.echo(f"\n{render_results(results)}\n")
    errors = find_errors(results)
    for error in errors:
        click.echo(error, err=True)
    if errors or not build_comparisons(results):
        return False
    if should_publish:
        if results.has_saved_baselines or results.scale != 1:
            raise click.ClickException("--publish needs a run with --scale 1 and without --against")
        publish_results(results)
    return True


_SAVED_FILE_TYPE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
@click.option("--rows", default="*", help="Comma-separated workload names or patterns, such as 'sort,join*'.")
@click.option("--engines", help=f"A comma-separated subset of: {', '.join(ENGINES)}.")
@click.option("--runs", type=click.IntRange(1), help="The number of runs. Each suite has its own default.")
@click.option("--seed", default=1, show_default=True)
@click.option("--scale", default=1.0, type=click.FloatRange(0, min_open=True), help="Multiplies input sizes.")
@click.option("--cluster", is_flag=True, help="Also measure on the end-to-end tests' cluster.")
@click.option(
    "--out", type=click.Path(path_type=Path), default="dist/bench", help="Directory for SUITE.json."
)
@click.option(
    "--against", type=_SAVED_FILE_TYPE, help="Run only Sparkish, with the baselines of a saved run."
)
@click.option(
    "--resume", is_flag=True, help="Keep the finished runs in SUITE.json, and add the missing ones."
)
@click.option("--saved", type=_SAVED_FILE_TYPE, help="Print a saved run instead of measuring.")
@click.option("--publish", "should_publish", is_flag=True, help="Write the results into docs/performance.md.")
def main(suites, rows, engines, runs, seed, scale, cluster, out, against, resume, saved, should_publish):
    """Run SUITES (default: main). Fail if outputs differ or an engine fails, but not for a missed goal."""
    if saved:
        sys.exit(not _report_results(_load_results(saved), should_publish))
    saved_results = _load_results(against) if against else None
    if saved_results:
        suites, engines = [saved_results.suite], engines or "sparkish"
        seed, scale = saved_results.seed, saved_results.scale
    are_all_valid = True
    for name in suites or ["main"]:
        selected_engines = _select_engines(name, engines, cluster)
        results = Results(name, seed, scale, runs or SUITES[name].run_count, "", row_patterns=rows.split(","))
        is_whole_suite = rows == "*" and (resume or not engines)
        path = None if against else out / (f"{name}.json" if is_whole_suite else f"{name}-part.json")
        if resume and path and path.exists():
            _resume_results(results, path)
        results.machine = describe_machine(
            {*selected_engines, *(engine for engine, _ in results.finished_runs)}
        )
        _run_suite(results, selected_engines, path)
        if saved_results:
            measured_workloads = {sample.workload for sample in results.samples}
            results.samples += [
                sample
                for sample in saved_results.samples
                if sample.engine not in selected_engines and sample.workload in measured_workloads
            ]
            results.has_saved_baselines = True
        are_all_valid &= _report_results(results, should_publish)
    sys.exit(not are_all_valid)


main()
