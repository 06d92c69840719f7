"""The findings of real programs, which depend on what tasks measure and on how actions raise errors."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

from sparkish.model.events import TaskEnded
from sparkish.status.store import AppStatusStore
from sparkish.ui.event_log.reader import EventLogReader
from sparkish.ui.web.diagnostics import collect_findings
from sparkish.ui.web.summary import build_summary

PREAMBLE = """\
from pyspark.sql import SparkSession
spark = SparkSession.builder.getOrCreate()
sc = spark.sparkContext
"""


def run_program(directory, source):
    """Run `source` in `directory`, and return its events."""
    (directory / "job.py").write_text(PREAMBLE + source)
    command = [sys.executable, "-m", "sparkish", "run", "--conf", "spark.eventLog.dir=logs", "job.py"]
    subprocess.run(command, cwd=directory, capture_output=True, check=False)
    return [event for batch in EventLogReader(str(directory / "logs"), {}).read_batches() for event in batch]


def list_findings(events):
    store = AppStatusStore({}, retain_history=True)
    store.on_events(events)
    snapshot = store.get_snapshot()
    return collect_findings(snapshot, build_summary(snapshot))


@pytest.mark.parametrize(
    "action",
    [
        "sc.range(1).foreach(lambda x: 1 / x)",
        "spark.createDataFrame(sc.parallelize([(0,)]), 'id int').selectExpr('1 / id').collect()",
        pytest.param(
            "spark.range(1).select(spark.udf.register('invert', lambda x: 1 / x)('id')).collect()",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_only_the_job_failure_that_ended_the_program_is_an_error(tmp_path, action):
    events = run_program(tmp_path, f"try: {action}\nexcept Exception: pass\n{action}")
    outcome, fatal_job, handled_job, *_ = list_findings(events)
    assert outcome.title.startswith("The program failed") and "zero" in outcome.detail
    assert "Traceback" not in outcome.detail + fatal_job.detail
    assert (fatal_job.level, fatal_job.title[:12], outcome.stage_id) == ("error", "Job 1 failed", 1)
    assert (handled_job.level, handled_job.title[:12]) == ("warning", "Job 0 failed")


def test_large_input_file_and_hot_key_are_named_as_causes_of_skew(tmp_path):
    for index, line_count in enumerate([100, 100, 6000, 100]):
        (tmp_path / f"{index}.txt").write_text("".join(f"{line:09}\n" for line in range(line_count)))
    source = """\
lines = sc.union([sc.textFile(f"{index}.txt", 1) for index in range(4)])
lines.keyBy(lambda line: int(line) % 4 if int(line) < 100 else 2).partitionBy(4, int).count()
"""
    # Only the durations are replaced, so that the test does not depend on timing.
    events = [
        replace(event, duration_seconds=1000 if event.partition == 2 else 50)
        if isinstance(event, TaskEnded)
        else event
        for event in run_program(tmp_path, source)
    ]
    details = {finding.title: finding.detail for finding in list_findings(events)}
    assert details["Partition 2 of stage 0 took 20 times the median"].endswith(
        "It had more input: it read 58.6 KiB, and the median is 1000 B."
    )
    assert "It had more shuffle or cached data" in details["Partition 2 of stage 1 took 20 times the median"]
