"""Runs programs/measure.py in a new process, in a network namespace that has only loopback."""

import functools
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from tests.bench.programs.engines import NUMBERS_BUCKET_COUNT, NUMBERS_ROW_COUNT, SLOT_COUNT
from tests.bench.programs.measure import SAMPLE_PREFIX
from tests.bench.results import Sample
from tests.bench.suites import ENGINES
from tests.checkout import ROOT

PROGRAMS_DIRECTORY = Path(__file__).parent / "programs"
TIMEOUT_SECONDS = 3600

_UNSHARE_COMMAND = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
ENVIRONMENT = {
    "PYTHONPATH": f"{PROGRAMS_DIRECTORY}{os.pathsep}{ROOT}",
    "PYTHONDONTWRITEBYTECODE": "",
    "SPARK_LOCAL_IP": "127.0.0.1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
    "OPENBLAS_NUM_THREADS": "1",
    "SAIL_EXECUTION__DEFAULT_PARALLELISM": str(SLOT_COUNT),
    "SAIL_OPTIMIZER__ENABLE_JOIN_REORDER": "true",
}


@functools.cache
def get_command_prefix():
    if (
        shutil.which("unshare")
        and subprocess.run([*_UNSHARE_COMMAND, "true"], capture_output=True).returncode == 0
    ):
        return _UNSHARE_COMMAND
    print("Cannot create a network namespace, so engines use the host's loopback.", file=sys.stderr)
    return []


def read_samples(output):
    lines = [
        line.removeprefix(SAMPLE_PREFIX) for line in output.splitlines() if line.startswith(SAMPLE_PREFIX)
    ]
    return [msgspec.json.decode(line, type=Sample) for line in lines]


def write_numbers_table(directory):
    """Write the table `numbers` of SQL suites into a subdirectory of that name."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    ids = range(NUMBERS_ROW_COUNT)
    table = pa.table({"id": ids, "bucket": [number % NUMBERS_BUCKET_COUNT for number in ids]})
    Path(directory, "numbers").mkdir(exist_ok=True)
    pq.write_table(table, Path(directory, "numbers/part-0.parquet"))


def collect_samples(engine, suite, config):
    """Return `(samples, error)`, where `error` is the end of the program's log if it failed."""
    program = str(PROGRAMS_DIRECTORY / "measure.py")
    python, master = ENGINES[engine].python, ENGINES[engine].master or suite.master
    arguments = [msgspec.json.encode(config).decode()]
    if suite.is_sql:
        write_numbers_table(config["directory"])
        arguments.append(f"{config['directory']}/numbers")
    if engine == "sparkish-run":
        launcher = [python.with_name("sparkish"), "run", "--master", master]
        command = [*launcher, program, "sparkish", "", *arguments]
    else:
        command = [python, program, engine, master, *arguments]
    output_path, log_path = Path(config["directory"], "output"), Path(config["directory"], "log")
    with output_path.open("w") as stdout, log_path.open("w") as stderr:
        process = subprocess.Popen(
            [*get_command_prefix(), *command],
            cwd=config["directory"],
            env=os.environ | ENVIRONMENT | {"PYSPARK_PYTHON": str(python)},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
    try:
        exit_status = process.wait(TIMEOUT_SECONDS)
    finally:
        # A process that an engine leaves running would slow down the next engine.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return read_samples(output_path.read_text()), log_path.read_text()[-3000:] if exit_status else None
