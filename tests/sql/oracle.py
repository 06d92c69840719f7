"""Computes the answers of cases in real PySpark, which runs in another process.

By default that process is started from the virtual environment that `scripts/test-oracle` creates. If
`SPARKISH_ORACLE_COMMAND` is set, that command is run instead, once per short batch. It must execute the
Python source on its standard input in a PySpark process, with the global `spark`, and print the output.
"""

import functools
import json
import math
import os
import shlex
import subprocess
import sys
import tempfile
import time

from tests.checkout import ROOT
from tests.sql.answers import split_details
from tests.sql.harness import load_cases
from tests.sql.runner import CaseRunner, list_ansi_confs

_ORACLE_PYTHON = ROOT / ".venv-oracle" / "bin" / "python"
_BATCH_SECONDS = 5
_ANSWER_PREFIX = "ANSWER "
# A long-lived process must not keep these modules, which may change or come from another checkout.
_BOOTSTRAP_SOURCE = """
import sys
sys.path.insert(0, {root!r})
try:
    from tests.sql.oracle import print_answers
    print_answers(globals().get("spark"), {requests!r}, float("{timeout_seconds}"))
finally:
    sys.path.remove({root!r})
    for name in [name for name in sys.modules if name.partition(".")[0] == "tests"]:
        del sys.modules[name]
"""
PYSPARK_CONF = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.python.unix.domain.socket.enabled": "true",
}
# These shorten small queries. Programs run without them, because they can observe settings and partitions.
_FAST_QUERY_CONF = {
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.shuffle.partitions": "1",
}


def is_oracle_available():
    return bool(os.environ.get("SPARKISH_ORACLE_COMMAND")) or _ORACLE_PYTHON.exists()


def fetch_answers(requests):
    """Yield `(answers, error details)` for each `(module path, case digest)` of `requests`, in order."""
    command = shlex.split(os.environ.get("SPARKISH_ORACLE_COMMAND", ""))
    if not is_oracle_available():
        raise FileNotFoundError(f"{_ORACLE_PYTHON} does not exist. Run scripts/test-oracle to create it.")
    timeout_seconds = _BATCH_SECONDS if command else math.inf
    pending = [(str(path), digest) for path, digest in requests]
    while pending:
        source = _BOOTSTRAP_SOURCE.format(root=str(ROOT), requests=pending, timeout_seconds=timeout_seconds)
        with tempfile.TemporaryDirectory() as working_directory:
            process = subprocess.run(
                command or [_ORACLE_PYTHON, "-"],
                input=source,
                capture_output=True,
                text=True,
                cwd=working_directory,
            )
        lines = [line for line in process.stdout.split("\n") if line.startswith(_ANSWER_PREFIX)]
        if not lines:
            raise RuntimeError(f"PySpark returned no answer:\n{process.stdout}\n{process.stderr[-3000:]}")
        yield from (json.loads(line.removeprefix(_ANSWER_PREFIX)) for line in lines)
        del pending[: len(lines)]


def print_answers(spark, requests, timeout_seconds):
    """In the PySpark process, print the answers of `requests` until `timeout_seconds` have passed."""
    runner = _OracleRunner(spark or _start_session())
    load_by_digest = functools.cache(lambda path: {case.digest: case for case in load_cases(path)})
    deadline = time.monotonic() + timeout_seconds
    for path, digest in requests:
        case = load_by_digest(path)[digest]
        base_conf = _FAST_QUERY_CONF if case.kind in ("aggregate", "window", "query") else {}
        answers, details = split_details(
            [runner.run_case(case, base_conf | c) for c in list_ansi_confs(case)]
        )
        distinct_answers = answers[:1] if repr(answers[0]) == repr(answers[-1]) else answers
        print(f"\n{_ANSWER_PREFIX}{json.dumps([distinct_answers, details])}")
        if time.monotonic() > deadline:
            break


class _OracleRunner(CaseRunner):
    """Keeps each table in the JVM as a local relation, whose scans start no Python worker."""

    def __init__(self, spark):
        super().__init__(spark)
        self._java_tables = {}

    def create_frame(self, spark, table, row_index=None):
        from pyspark.sql import DataFrame

        if table not in self._java_tables:
            java_frame = table.create_frame(self.spark).coalesce(1)._jdf
            self._java_tables[table] = java_frame.collectAsList(), java_frame.schema()
        rows, schema = self._java_tables[table]
        if row_index is not None:
            rows = rows.subList(row_index, row_index + 1)
        return DataFrame(spark._jsparkSession.createDataFrame(rows, schema), spark)


def _start_session():
    from pyspark.sql import SparkSession

    os.environ.update(TZ="UTC", PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    time.tzset()
    conf = {**PYSPARK_CONF, "spark.sql.session.timeZone": "UTC", "spark.sql.shuffle.partitions": "2"}
    spark = SparkSession.builder.master("local[2]").config(map=conf).getOrCreate()
    spark.sparkContext.setLogLevel("OFF")
    return spark
