"""However a plain `python job.py` exits, it leaves no process, scratch file or partial output."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.integration.executor_processes import is_alive
from tests.polling import wait_until

SCRIPT_PREFIX = """
import os, sys, threading, time
from sparkish import SparkConf, SparkContext
sc = SparkContext("local[2]", conf=SparkConf().set("spark.ui.showConsoleProgress", "false"))
sc.broadcast(1), sc.range(9).map(lambda n: (n, n)).groupByKey().cache().count()
print("ready", flush=True)
input()
"""


@pytest.fixture
def start_driver(tmp_path):
    """Yield a function that runs a script after SCRIPT_PREFIX. Teardown checks for leaks."""
    scratch_directory = tmp_path / "tmp"
    scratch_directory.mkdir()
    processes = []

    def start_driver(script_suffix):
        (tmp_path / "job.py").write_text(SCRIPT_PREFIX + script_suffix)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        driver = psutil.Popen(
            [sys.executable, "job.py"],
            cwd=tmp_path,
            env={**os.environ, "TMPDIR": str(scratch_directory)},
            text=True,
            start_new_session=True,
            # A shell's background jobs, as in some CI systems, inherit an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **pipes,
        )
        assert driver.stdout.readline() == "ready\n"
        processes.extend(driver.children(recursive=True))
        assert processes and os.listdir(scratch_directory)
        print(file=driver.stdin, flush=True)
        return driver

    yield start_driver
    wait_until(lambda: not any(is_alive(process.pid) for process in processes), "the executors to exit")
    assert os.listdir(scratch_directory) == []


@pytest.mark.parametrize(("last_statement", "exit_code"), [("", 0), ("sys.exit(3)", 3), ("1 / 0", 1)])
def test_unstopped_context_is_cleaned_up_at_exit(start_driver, last_statement, exit_code):
    driver = start_driver(last_statement)
    driver.communicate()
    assert driver.returncode == exit_code


def test_sigint_during_a_save_removes_the_partial_output(start_driver, tmp_path):
    driver = start_driver("sc.range(2).map(lambda n: time.sleep(600)).saveAsTextFile('out')")
    wait_until(lambda: list(tmp_path.glob("out/*/part-*")), "a task to write")
    # A terminal signals the whole process group.
    os.killpg(driver.pid, signal.SIGINT)
    stderr = driver.communicate()[1]
    assert stderr.count("Traceback") == 1 and stderr.rstrip().endswith("KeyboardInterrupt")
    assert not (tmp_path / "out").exists()


def test_thread_that_outlives_the_main_thread_can_save(start_driver, tmp_path):
    driver = start_driver("""
def save_after_main_thread():
    threading.main_thread().join()
    sc.range(2).saveAsTextFile("out")
threading.Thread(target=save_after_main_thread).start()
""")
    assert driver.communicate() == ("", "")
    assert (tmp_path / "out/_SUCCESS").exists()


def test_exit_of_a_forked_child_does_not_stop_the_context(start_driver):
    driver = start_driver("""
if not os.fork():
    sys.exit()
os.wait()
print(sc.range(4).sum())
""")
    assert driver.communicate()[0] == "6\n"
