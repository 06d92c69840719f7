"""The event log and the live view record how a real program ended, however it was started."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

from sparkish.model.events import Heartbeat, TaskEnded
from sparkish.ui.event_log import reader as reader_module
from sparkish.ui.event_log.reader import EventLogReader
from sparkish.ui.web.report import load_snapshot
from tests.integration.ui.end_stream import subscribe_to_end
from tests.polling import wait_until

PREAMBLE = """\
import os, signal, sys, time
from sparkish import SparkConf, SparkContext
from sparkish.ui import exit_hooks
exit_hooks._SIGTERM_TIMEOUT_SECONDS = 60

def create_context(name="test"):
    conf = {"spark.eventLog.dir": "logs", "spark.ui.enabled": "true", "spark.ui.port": "0"}
    return SparkContext("local[2]", name, conf=SparkConf().setAll(conf.items()))

"""
LAUNCHERS = {
    "python": [sys.executable, "job.py"],
    "python -m": [sys.executable, "-m", "job"],
    "sparkish run": [sys.executable, "-m", "sparkish", "run", "job.py"],
}
SUCCEEDED = ("succeeded", 0, "")
VALUE_ERROR = ("failed", 1, "ValueError: bad input (job.py, line ")
EXIT_CODE_3 = ("failed", 3, "The script exited with code 3")
SIGTERM = ("interrupted", 143, "The driver received SIGTERM")
# By name: the script, and the expected state, exit code and prefix of the error.
ENDINGS = {
    "return": ("create_context()", SUCCEEDED),
    "stop": ("create_context().stop()", SUCCEEDED),
    "exception": ("create_context()\nraise ValueError('bad input')", VALUE_ERROR),
    "stop, then exception": ("create_context().stop()\nraise ValueError('bad input')", VALUE_ERROR),
    "with": ("with create_context():\n raise ValueError('bad input')", VALUE_ERROR),
    "finally": ("sc = create_context()\ntry: raise ValueError('bad input')\nfinally: sc.stop()", VALUE_ERROR),
    "handled outside with": ("try:\n with create_context(): 1 / 0\nexcept Exception: pass", SUCCEEDED),
    "handled job failure": (
        "try: create_context().range(1).foreach(lambda _: 1 / 0)\nexcept Exception: pass",
        SUCCEEDED,
    ),
    "custom excepthook": (
        "create_context()\nsys.excepthook = print\nraise ValueError('bad input')",
        VALUE_ERROR,
    ),
    "exit 0": ("create_context()\nsys.exit()", SUCCEEDED),
    "stop, then exit": ("create_context().stop()\nsys.exit(3)", EXIT_CODE_3),
    "exit builtin": ("create_context()\nexit(3)", EXIT_CODE_3),
    "exit message": (
        "create_context()\nexit('empty')",
        ("failed", 1, "The script exited with: empty"),
    ),
    "exit in with": ("with create_context():\n raise SystemExit(3)", EXIT_CODE_3),
    "caught exit": ("create_context()\ntry: sys.exit(3)\nexcept SystemExit: pass", SUCCEEDED),
    "exit in a thread": (
        "import threading\ncreate_context()\nthreading.Thread(target=sys.exit, args=[3]).start()",
        SUCCEEDED,
    ),
    "failed forked child": ("create_context().stop()\nos.fork() or sys.exit(3)\nos.wait()", SUCCEEDED),
    "terminated forked child": (
        "create_context()\nif pid := os.fork():\n os.kill(pid, 15)\n"
        " assert os.waitpid(pid, 0)[1] == 15\nelse: time.sleep(600)",
        SUCCEEDED,
    ),
    "SIGINT": (
        "with create_context(): signal.raise_signal(signal.SIGINT)",
        ("interrupted", 130, "KeyboardInterrupt"),
    ),
    "SIGTERM after stop": ("create_context().stop()\nsignal.raise_signal(signal.SIGTERM)", SIGTERM),
    "SIGTERM in a C call": ("create_context()\nos.system(f'kill {os.getpid()}; exec cat')", SIGTERM),
    "SIGTERM in Python code": (
        "create_context()\nos.system(f'kill {os.getpid()} &')\nwhile True: (lambda: None)()",
        SIGTERM,
    ),
    "SIGTERM on another thread": (
        "import threading\ncreate_context()\n"
        "thread = threading.Timer(0, lambda: signal.raise_signal(15))\nthread.start()\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [15])\ninput()",
        SIGTERM,
    ),
    "SIGTERM in an event loop": (
        "import asyncio\ncreate_context()\nloop = asyncio.new_event_loop()\n"
        "loop.add_signal_handler(signal.SIGUSR1, print)\nloop.call_soon(signal.raise_signal, 15)\n"
        "loop.run_forever()",
        SIGTERM,
    ),
    "SIGTERM handler that restores its predecessor": (
        "create_context()\nprevious = signal.signal(15, lambda *_: signal.signal(15, previous))\n"
        "assert previous is signal.SIG_DFL\nsignal.raise_signal(15)\n"
        "SparkContext.getOrCreate().range(1).count()",
        SUCCEEDED,
    ),
    "SIGTERM handler": (
        "signal.signal(15, lambda *_: sys.exit(3))\ncreate_context()\nsignal.raise_signal(15)",
        EXIT_CODE_3,
    ),
    "later SIGTERM handler": (
        "create_context()\nsignal.signal(15, lambda *_: None)\nsignal.raise_signal(15)",
        SUCCEEDED,
    ),
}
FAST_CASES = {
    ("python", "handled outside with"),
    ("python", "finally"),
    ("python", "stop, then exit"),
    ("python", "SIGTERM in a C call"),
    ("sparkish run", "SIGINT"),
}
HUNG_JOB = """
sc = create_context()
print(sc.uiWebUrl, flush=True)
sc.range(4, numSlices=4).foreach(lambda number: number >= 2 and time.sleep(600))
"""


@pytest.fixture
def start_script(tmp_path):
    with ExitStack() as cleanup:

        def start(source, command=LAUNCHERS["python"]):
            (tmp_path / "job.py").write_text(PREAMBLE + source + "\n")
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            environment = os.environ | {"TMPDIR": str(tmp_path)}
            process = subprocess.Popen(command, cwd=tmp_path, env=environment, text=True, **pipes)
            cleanup.enter_context(process)
            cleanup.callback(process.kill)
            return process

        yield start


def load_log(tmp_path, name="test"):
    [directory] = tmp_path.glob(f"logs/app-*-{name}")
    return load_snapshot(EventLogReader(str(directory), {}), {})


def read_events(tmp_path, event_type):
    batches = EventLogReader(str(tmp_path / "logs"), {}).read_batches()
    return [event for batch in batches for event in batch if isinstance(event, event_type)]


def wait_for_hung_tasks(tmp_path):
    wait_until(lambda: len(read_events(tmp_path, TaskEnded)) == 2)


@pytest.mark.parametrize(
    ("launcher", "ending"),
    [
        pytest.param(launcher, ending, marks=() if (launcher, ending) in FAST_CASES else pytest.mark.slow)
        for launcher in LAUNCHERS
        for ending in ENDINGS
        if launcher != "python -m" or ending in ("stop", "finally", "stop, then exit")
    ],
)
def test_log_has_the_outcome_of_the_process(start_script, tmp_path, launcher, ending):
    source, (state, exit_code, error_prefix) = ENDINGS[ending]
    return_code = start_script(source, LAUNCHERS[launcher]).wait()

    snapshot = load_log(tmp_path)
    assert (snapshot.state, snapshot.end.exit_code) == (state, exit_code)
    assert exit_code == (return_code if return_code >= 0 else 128 - return_code)
    assert (snapshot.end.error or "").startswith(error_prefix)
    assert (snapshot.end.error is None) == (state == "succeeded")
    if error_prefix.startswith("ValueError"):
        assert "raise ValueError('bad input')" in snapshot.end.traceback
        assert "launch/script.py" not in snapshot.end.traceback
    if exit_code == 143:
        assert return_code == -signal.SIGTERM


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        "create_context()\ntry: sys.exit(0)\nexcept SystemExit: pass\nraise SystemExit(3)",
        "def main():\n create_context().stop()\n return 3\nsys.exit(main())",
        "create_context().stop()\nos._exit(3)",
        "create_context().stop()\nsignal.raise_signal(signal.SIGKILL)",
    ],
)
def test_log_claims_no_outcome_that_the_process_cannot_observe(start_script, tmp_path, source):
    assert start_script(source).wait() != 0
    assert load_log(tmp_path).state == "stopped"


@pytest.mark.slow
def test_only_the_last_context_gets_the_outcome(start_script, tmp_path):
    source = "try:\n with create_context('first'): {}['key']\nexcept KeyError: pass\ncreate_context()\n1 / 0"
    start_script(source).wait()
    first_log = load_log(tmp_path, "first")
    assert (first_log.state, first_log.end.error.partition(":")[0]) == ("stopped", "KeyError")
    assert load_log(tmp_path).state == "failed"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "states"),
    [
        # The test's exception is not the program's, although pytest sets `sys.last_value`.
        ([sys.executable, "-m", "pytest", "-q", "job.py"], {"stopped"}),
        ([*LAUNCHERS["sparkish run"][:-1], "-m", "pytest", "-q", "job.py"], {"succeeded"}),
    ],
)
def test_expected_failure_under_pytest_is_not_the_outcome(start_script, tmp_path, command, states):
    source = "import pytest\n@pytest.mark.xfail\ndef test_job():\n create_context()\n 1 / 0"
    assert start_script(source, command).wait() == 0
    assert load_log(tmp_path).state in states


@pytest.mark.slow
def test_failed_statement_at_an_interactive_prompt_is_not_the_outcome(start_script, tmp_path):
    process = start_script("", [sys.executable, "-i"])
    process.communicate("from job import *; sc = create_context(); 1 / 0\n")
    assert (process.returncode, load_log(tmp_path).state) == (0, "stopped")


def test_context_that_records_nothing_leaves_exit_functions_unchanged():
    program = """
import sys
get_exit_functions = lambda: (sys.exit, sys.exit.__module__, type(exit).__call__)
expected_functions = get_exit_functions()
from sparkish import SparkContext
try:
    with SparkContext("local[1]"):
        sys.exit(3)
except SystemExit as system_exit:
    assert vars(system_exit) == {}
assert get_exit_functions() == expected_functions
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.slow
def test_mock_of_sys_exit_stays_in_place(start_script, tmp_path):
    source = """
from unittest import mock
with mock.patch("sys.exit") as exit_mock, create_context():
    assert sys.exit is exit_mock
"""
    assert start_script(source).wait() == 0
    assert load_log(tmp_path).state == "succeeded"


@pytest.mark.slow
def test_watching_the_exit_keeps_globals_finalized_and_exit_functions_picklable(start_script):
    source = """
import pickle
from sys import exit
create_context().stop()
assert pickle.loads(pickle.dumps([exit, sys.exit])) == [exit, sys.exit] != [exit, exit]

class Resource:
    def __del__(self):
        print("finalized")

resource = Resource()
"""
    assert start_script(source).communicate()[0] == "finalized\n"


def test_log_is_running_during_a_hang_and_lost_after_sigkill(start_script, tmp_path, monkeypatch):
    process = start_script(HUNG_JOB)
    process.stdout.readline()
    wait_for_hung_tasks(tmp_path)
    last_task_time = read_events(tmp_path, TaskEnded)[-1].time
    wait_until(lambda: any(event.time > last_task_time for event in read_events(tmp_path, Heartbeat)))
    monkeypatch.setattr(reader_module, "_HEARTBEAT_GRACE_SECONDS", 90)
    assert load_log(tmp_path).state == "running"

    process.kill()
    process.wait()
    monkeypatch.setattr(reader_module, "_MAX_LIVE_LOG_AGE_SECONDS", -1)
    snapshot = load_log(tmp_path)
    assert snapshot.state == "lost"
    assert sorted(task.partition for task in snapshot.running_tasks) == [2, 3]
    assert snapshot.elapsed_seconds == read_events(tmp_path, Heartbeat)[-1].time - snapshot.application.time


@pytest.mark.slow
def test_sigterm_records_the_running_tasks_and_the_main_thread_stack(start_script, tmp_path):
    process = start_script(HUNG_JOB)
    with subscribe_to_end(process.stdout.readline()) as messages:
        wait_for_hung_tasks(tmp_path)
        process.terminate()
        assert [page_data["state"] for page_data in messages] == ["interrupted"]
    assert process.wait() == -signal.SIGTERM
    snapshot = load_log(tmp_path)
    assert sorted(task.partition for task in snapshot.running_tasks) == [2, 3]
    assert "sc.range(4, numSlices=4).foreach" in snapshot.end.traceback


@pytest.mark.slow
def test_sigint_ends_the_running_tasks_as_killed(start_script, tmp_path):
    process = start_script(HUNG_JOB)
    process.stdout.readline()
    wait_for_hung_tasks(tmp_path)
    process.send_signal(signal.SIGINT)
    process.wait()
    snapshot = load_log(tmp_path)
    assert (snapshot.state, snapshot.running_tasks) == ("interrupted", [])
    assert sorted(task.partition for task in snapshot.stages[0].tasks if task.outcome == "killed") == [2, 3]


def test_subscribed_page_gets_the_stop_and_then_the_outcome(start_script):
    process = start_script(
        "sc = create_context()\nprint(sc.uiWebUrl, flush=True)\ninput()\nsc.stop()\ninput()\nsys.exit(3)"
    )
    with subscribe_to_end(process.stdout.readline()) as messages:
        print(file=process.stdin, flush=True)
        stopped_data = next(messages)
        print(file=process.stdin, flush=True)
        [final_data] = messages
    assert (stopped_data["state"], final_data["state"], final_data["exit_code"]) == ("stopped", "failed", 3)
    assert final_data["seconds"] == stopped_data["seconds"]
