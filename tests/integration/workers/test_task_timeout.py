"""`spark.sparkish.task.timeout`, with real workers."""

import re
import time
from contextlib import suppress

import pytest

from sparkish import TaskContext
from sparkish.errors import JobError
from sparkish.settings.setting import SettingError

TIMEOUT_KEY = "spark.sparkish.task.timeout"
# A new worker's imports count toward the timeout. If a loaded machine exceeds one, a test uses the next.
TIMEOUTS = ("0.5s", "2s", "8s", "32s")


def test_a_hung_attempt_is_retried_and_counts_as_failed(make_context):
    def hang_once(value):
        if value == 1 and TaskContext.get().attemptNumber() == 0:
            time.sleep(600)
        return value

    for timeout in TIMEOUTS:
        with make_context("local[2, 2]", {TIMEOUT_KEY: timeout}) as sc, suppress(JobError):
            assert sc.parallelize(range(4), 4).map(hang_once).collect() == [0, 1, 2, 3]
            assert sc.statusTracker().getStageInfo(0).numFailedTasks >= 1
            return
    pytest.fail("the job failed with every timeout")


@pytest.mark.parametrize("holds_gil", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_error_has_the_setting_and_the_stack(make_context, holds_gil):
    def hang(_):
        re.match("(a+)+$", "a" * 80 + "b") if holds_gil else time.sleep(600)

    for timeout in TIMEOUTS:
        with make_context("local[1, 2]", {TIMEOUT_KEY: timeout}) as sc:
            with pytest.raises(JobError, match="failed 2 times") as raised:
                sc.parallelize([0], 1).foreach(hang)
            text = str(raised.value)
            if "in hang" in text and ("holds the GIL" in text or not holds_gil):
                break
    location = f"test_task_timeout.py, line {hang.__code__.co_firstlineno + 1}"
    assert f"longer than {TIMEOUT_KEY} ({timeout}) ({location})" in text
    assert "if holds_gil else time.sleep(600)" in text
    assert "holds the GIL" in text or not holds_gil


@pytest.mark.slow
def test_time_in_the_queue_is_not_counted(make_context):
    sc = make_context("local[1, 1]", {TIMEOUT_KEY: "10s"})
    # The short tasks start prefetching, so the others wait in the executor's queue for up to 12 s.
    durations = [0] * 200 + [0.5] * 25
    assert sc.parallelize(durations, len(durations)).map(time.sleep).count() == len(durations)


def test_an_invalid_timeout_is_rejected(make_context):
    with pytest.raises(SettingError, match=f"{TIMEOUT_KEY} is '-1'"):
        make_context(conf={TIMEOUT_KEY: "-1"})
