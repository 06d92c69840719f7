"""Measures what the event log and the web view cost a running job.

Run `python -m tests.bench.recording_cost`. It takes about 15 minutes.

The effect is far smaller than the machine's variation over seconds. Two drivers, with and without recording,
therefore take turns at short runs. The other one is suspended, so that its threads delay only its own runs.
"""

import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatch

import click

from tests.bench.local_runner import ENVIRONMENT, PROGRAMS_DIRECTORY, get_command_prefix


@contextmanager
def start_worker(engine, seed, directory):
    program = [sys.executable, PROGRAMS_DIRECTORY / "recording_worker.py", engine, str(seed), directory]
    with subprocess.Popen(
        [*get_command_prefix(), *program],
        cwd=directory,
        env=os.environ | ENVIRONMENT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGCONT)


def run_workload(process, workload):
    """Return the seconds and the output of one run."""
    process.send_signal(signal.SIGCONT)
    print(workload, file=process.stdin, flush=True)
    seconds, output = process.stdout.readline().split(" ", 1)
    process.send_signal(signal.SIGSTOP)
    return float(seconds), output


def measure_pair(engine, pattern, round_count, seed):
    """Yield each workload with its total time with recording, divided by that without."""
    with tempfile.TemporaryDirectory() as directory, ExitStack() as cleanup:
        plain, recorded = (
            cleanup.enter_context(start_worker(name, seed, directory)) for name in ("sparkish", engine)
        )
        # Each prints the names once its engine has started.
        workloads, _ = (process.stdout.readline().strip().split("\t") for process in (plain, recorded))
        for workload in (workload for workload in workloads if fnmatch(workload, pattern)):
            # These untimed runs create the inputs and import the code.
            outputs = {run_workload(process, workload)[1] for process in (plain, recorded)}
            total_seconds = dict.fromkeys((plain, recorded), 0.0)
            for process in (plain, recorded, recorded, plain) * (round_count // 2):
                seconds, output = run_workload(process, workload)
                total_seconds[process] += seconds
                outputs.add(output)
            if len(outputs) > 1:
                raise click.ClickException(f"The outputs of {workload!r} differ: {outputs}")
            yield workload, total_seconds[recorded] / total_seconds[plain]


@click.command()
@click.option("--rows", "pattern", default="*", help="A pattern of workload names.")
@click.option("--pairs", "pair_count", default=6, type=click.IntRange(2), help="Pairs of driver processes.")
@click.option("--rounds", "round_count", default=24, type=click.IntRange(2), help="Runs in each process.")
@click.option("--seed", default=1)
@click.option("--watched", "is_watched", is_flag=True, help="Also poll the web view, as an open page does.")
def main(pattern, pair_count, round_count, seed, is_watched):
    engine = "sparkish-watched" if is_watched else "sparkish-recorded"
    ratios_by_workload = defaultdict(list)
    for _ in range(pair_count):
        for workload, ratio in measure_pair(engine, pattern, round_count, seed):
            ratios_by_workload[workload].append(ratio)
    click.echo("| Workload | Added time | Standard error |\n|---|---|---|")
    for workload, ratios in ratios_by_workload.items():
        standard_error = statistics.stdev(ratios) / math.sqrt(pair_count)
        click.echo(f"| {workload} | {statistics.mean(ratios) - 1:+.1%} | {standard_error:.1%} |")


if __name__ == "__main__":
    main()
