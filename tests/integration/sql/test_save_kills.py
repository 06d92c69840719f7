"""DataFrame saves whose driver or executor gets SIGKILL, on the local disk and on S3."""

import json
import signal
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.integration.storage.fault_injection import create_store

# Overwrites the partitions `k=0` and `k=1`. The driver kills itself after the step `sys.argv[3]` of `Save`.
# An executor kills itself once, after its task has staged its files.
PROGRAM = """
import json, os, pathlib, signal, sys
import psutil
from sparkish import SparkSession
from sparkish.storage.save import Save

url, conf, step = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3]
marker, driver_pid = pathlib.Path("killed").absolute(), os.getpid()

def kill_executor_once(committer, task):
    if not marker.exists():
        marker.touch()
        next(parent for parent in psutil.Process().parents() if parent.ppid() == driver_pid).kill()
        os.kill(os.getpid(), signal.SIGKILL)

if step == "task":
    from sparkish.sql.sources import writer

    class KillingCommitter(writer.OutputCommitter):
        def commit_task(self, task):
            kill_executor_once(self, task)
            super().commit_task(task)

    writer.OutputCommitter = KillingCommitter
else:
    run_step = getattr(Save, step)

    def run_step_and_kill(*arguments):
        run_step(*arguments)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(Save, step, run_step_and_kill)

master = "local-cluster[2,1,1024]" if step == "task" else "local[2]"
spark = SparkSession.builder.master(master).config(map=conf).getOrCreate()
spark.range(4, numPartitions=2).selectExpr("id", "id % 2 AS k").write.parquet(url, "overwrite", "k")
"""
OLD_TABLE = [("k=0", b"old"), ("k=2", b"old")]


def run_program(request, tmp_path, store_name, step):
    output = create_store(request, store_name).create_output()
    output.save(("old", 1), "create", OLD_TABLE)
    (tmp_path / "app.py").write_text(PROGRAM)
    command = [sys.executable, "app.py", output.url, json.dumps(output.store.conf), step]
    return output, subprocess.run(command, cwd=tmp_path, check=False).returncode


def read_ids(content):
    tables = [pq.read_table(pa.BufferReader(data)) for _, data in content]
    return sorted(pa.concat_tables(tables)["id"].to_pylist())


@pytest.mark.parametrize("store_name", [pytest.param("local", marks=pytest.mark.slow), "s3"])
@pytest.mark.parametrize("step", [pytest.param("_write_file", marks=pytest.mark.slow), "commit"])
def test_a_killed_driver_leaves_a_whole_table(request, tmp_path, store_name, step):
    output, exit_code = run_program(request, tmp_path, store_name, step)
    assert exit_code == -signal.SIGKILL
    if step == "commit":
        assert read_ids(output.read()) == [0, 1, 2, 3]
    else:
        assert output.read() == OLD_TABLE
    output.save(("next", 1), "overwrite", [("k=5", b"next")])
    output.assert_clean([("k=5", b"next")])


@pytest.mark.slow
@pytest.mark.parametrize("store_name", ["local", "s3"])
def test_a_killed_executor_leaves_no_rows_and_no_uploads(request, tmp_path, store_name):
    output, exit_code = run_program(request, tmp_path, store_name, "task")
    assert exit_code == 0 and (tmp_path / "killed").exists()
    content = output.read()
    assert read_ids(content) == [0, 1, 2, 3]
    output.assert_clean(content)
