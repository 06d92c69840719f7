"""`pipe` returns all rows or raises the original error, and leaves no process running."""

import shlex
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sparkish.errors import JobCancelledError, JobError
from tests.integration.executor_processes import is_alive
from tests.polling import wait_until


def build_command(script):
    return f"sh -c {shlex.quote(script)}"


def build_failing_rows(sc, error_type):
    def check_row(number):
        if number == 500:
            raise error_type("upstream failed")
        return number

    return sc.range(1000, numSlices=1).map(check_row)


@pytest.mark.parametrize("error_type", [BrokenPipeError, ConnectionResetError, ValueError])
@pytest.mark.parametrize("command", ["cat", "true", "sleep 1000", "yes"])
def test_an_upstream_error_fails_the_job(sc, error_type, command):
    with pytest.raises(error_type, match="upstream failed"):
        build_failing_rows(sc, error_type).pipe(command).count()


@pytest.mark.parametrize("error_type", [StopIteration, GeneratorExit, SystemExit])
def test_an_upstream_exit_is_not_the_end_of_input(sc, error_type):
    with pytest.raises((JobError, RuntimeError), match=error_type.__name__):
        build_failing_rows(sc, error_type).pipe("cat").count()


def test_take_gets_no_result_computed_from_partial_input(sc):
    with pytest.raises(ValueError, match="upstream failed"):
        build_failing_rows(sc, ValueError).pipe("wc -l").take(1)


def test_take_kills_the_commands_children(sc):
    command = build_command("sleep 1000 <&0 & echo $!; wait")
    (pid,) = sc.range(10**9, numSlices=1).pipe(command).take(1)
    wait_until(lambda: not is_alive(int(pid)), "the child's exit")
    assert sc.range(1, numSlices=1).pipe("yes").pipe("cat").take(2) == ["y", "y"]


def test_take_does_not_wait_for_blocked_upstream_code(sc):
    rows = sc.range(1, numSlices=1).map(lambda _: threading.Event().wait())
    assert rows.pipe("yes").take(1) == ["y"]
    assert sc.range(4).sum() == 6


def test_a_child_that_keeps_stdin_open_does_not_block_the_task(sc):
    command = build_command("exec 3<&0; sleep 1000 <&3 >/dev/null & echo done")
    assert sc.range(10**6, numSlices=1).pipe(command).collect() == ["done"]


def test_a_cancelled_task_leaves_no_process(sc, tmp_path):
    pid_path = tmp_path / "pids"
    command = build_command(f"sleep 1000 & echo $$ $! > {pid_path}; wait")
    with ThreadPoolExecutor() as pool:
        job = pool.submit(sc.range(1, numSlices=1).pipe(command).collect)
        pids = wait_until(lambda: pid_path.exists() and pid_path.read_text().split(), "the command's start")
        sc.cancelAllJobs()
        assert isinstance(job.exception(), JobCancelledError)
    wait_until(lambda: not any(is_alive(int(pid)) for pid in pids), "the command's exit")


@pytest.mark.parametrize("target", ["$$", "0"])
def test_a_command_killed_by_a_signal_fails_the_job(sc, target):
    with pytest.raises(RuntimeError, match="killed by signal 9"):
        sc.range(3, numSlices=1).pipe(build_command(f"cat; kill -KILL {target}")).collect()
    assert sc.range(4, numSlices=4).pipe(build_command("cat; exit 3")).collect() == ["0", "1", "2", "3"]


def test_output_that_is_not_utf8_names_the_command(sc):
    with pytest.raises(UnicodeDecodeError, match=r"`printf .*` printed bytes that are not UTF-8"):
        sc.range(1, numSlices=1).pipe(r"printf 'a\377'").collect()


def test_long_empty_and_unterminated_lines_are_preserved(sc):
    rows = ["", "é" * 200_000, "", "a\r", "last"]
    assert sc.parallelize(rows, 1).pipe("cat").collect() == rows
    assert sc.range(1, numSlices=1).pipe(r"printf '\na'").collect() == ["", "a"]


def test_an_empty_command_is_rejected(sc):
    with pytest.raises(ValueError, match="needs a non-empty command"):
        sc.range(1).pipe(" ").collect()


def test_a_worker_imports_subprocess_only_for_a_pipe():
    script = """
import sys
from sparkish import SparkContext
rows = SparkContext("local[1]").range(1, numSlices=1)
for rdd in rows, rows.pipe("cat"):
    print(rdd.map(lambda _: "subprocess" in sys.modules).first())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "True"]
