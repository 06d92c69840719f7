"""Any kind of task failure reaches the caller with its cause, and the context remains usable."""

import os
import signal
import sys
import threading
import traceback

import pytest

from sparkish.errors import ClosureError, JobError


def run_failing_job(sc, function, error_type):
    """Run a job whose partition 2 calls `function`, and return the formatted exception that it raises."""
    with pytest.raises(error_type) as error_info:
        sc.range(3, numSlices=3).map(lambda number: function() if number == 2 else number).collect()
    assert sc.range(4).sum() == 6
    return "".join(traceback.format_exception(error_info.value))


def test_an_error_has_its_type_message_traceback_and_partition(sc):
    class BadRow(Exception):
        def __init__(self, row, reason):
            super().__init__(f"{row}: {reason}")

    def parse_row():
        try:
            int("x")
        except ValueError as error:
            raise BadRow(7, "no number") from error

    report = run_failing_job(sc, parse_row, BadRow)
    for fragment in ("7: no number", 'raise BadRow(7, "no number")', "invalid literal", "partition 2"):
        assert fragment in report


@pytest.mark.parametrize(
    "function",
    [lambda: b"\xff".decode(), lambda: compile("a b", "rule", "exec"), lambda: os.stat("/missing")],
)
def test_built_in_errors_keep_their_fields(sc, function):
    with pytest.raises(Exception) as local_error:
        function()
    with pytest.raises(local_error.type) as task_error:
        sc.range(1).map(lambda _: function()).collect()
    assert str(task_error.value) == str(local_error.value)


def test_an_unpicklable_exception_becomes_a_job_error(sc):
    def raise_unpicklable_error():
        raise ValueError("contains a lock", threading.Lock())

    report = run_failing_job(sc, raise_unpicklable_error, JobError)
    assert "ValueError" in report and "contains a lock" in report and "in raise_unpicklable_error" in report


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda: sys.exit(3), "SystemExit: 3"),
        (lambda: os._exit(4), "4"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "SIGKILL"),
        (lambda: os.kill(os.getpid(), signal.SIGSEGV), "SIGSEGV"),
    ],
    ids=["sys.exit", "os._exit", "killed", "segfault"],
)
def test_the_exit_of_a_worker_process_is_reported_with_its_cause(sc, function, cause):
    report = run_failing_job(sc, function, JobError).rpartition("JobError: ")[2]
    assert cause in report and "partition 2" in report


def test_stop_iteration_does_not_truncate_a_partition(sc):
    assert "StopIteration" in run_failing_job(sc, lambda: next(iter(())), (RuntimeError, JobError))


def test_a_closure_error_names_the_captured_lock(sc):
    lock = threading.Lock()
    assert "`lock`" in run_failing_job(sc, lambda: lock.locked(), ClosureError)


def test_an_unpicklable_result_fails_the_job(sc):
    assert "lock" in run_failing_job(sc, lambda: threading.Lock(), (TypeError, ClosureError))
