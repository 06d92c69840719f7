"""A probe of a real process must not crash it, so it sends no signal while Python code runs."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from sparkish.stacks import probe
from sparkish.stacks.reporter import ReporterPaths
from tests.polling import wait_until

PROLOGUE = """\
import gc, resource, sys, threading
from sparkish.stacks.reporter import ReporterPaths, start_reporter
start_reporter(ReporterPaths(sys.argv[1]))
"""


@contextmanager
def start_script(tmp_path, source):
    """Yield the process and its `ReporterPaths`, once `source` has printed a line."""
    paths = ReporterPaths(f"{tmp_path}/stacks")
    command = [sys.executable, "-c", PROLOGUE + source, paths.prefix]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield process, paths
        finally:
            process.kill()


def test_a_process_without_free_descriptors_replies(tmp_path, monkeypatch):
    monkeypatch.setattr(probe, "_GIL_TIMEOUT_SECONDS", 30)
    source = "resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3)); print(flush=True); input()"
    with start_script(tmp_path, source) as (process, paths):
        stacks = probe.probe_process(process.pid, paths)
    assert [thread.name for thread in stacks.threads] == ["MainThread"]
    assert not stacks.is_gil_held


def test_a_late_reply_is_skipped_and_a_reply_may_exceed_the_fifo(tmp_path, monkeypatch):
    monkeypatch.setattr(probe, "_GIL_TIMEOUT_SECONDS", 30)
    source = "threading.current_thread().name = 'x' * 200_000; print(flush=True); input()"
    with start_script(tmp_path, source) as (process, paths):
        with open(paths.reply_fifo, "wb") as reply_file:
            reply_file.write(b'0123456789abcdef[["late", [["main.py", 1, "late"]]]]\n')
        [thread] = probe.probe_process(process.pid, paths).threads
    assert set(thread.name) == {"x"}


def test_a_recursive_finalizer_can_run_on_the_reporter_thread(tmp_path, monkeypatch):
    monkeypatch.setattr(probe, "_GIL_TIMEOUT_SECONDS", 30)
    source = """
def recurse(depth):
    return sorted([depth], key=lambda _: depth and recurse(depth - 1))
class Cycle:
    def __del__(self):
        recurse(200)
        print(threading.get_ident() != threading.main_thread().ident, flush=True)
gc.collect()
cycle = Cycle()
cycle.reference = cycle
del cycle
threading.enumerate = lambda: gc.collect() and []
print(flush=True); input()
"""
    with start_script(tmp_path, source) as (process, paths):
        assert probe.probe_process(process.pid, paths).error is None
        assert process.stdout.readline() == b"True\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs procfs")
def test_threads_that_compete_for_the_gil_get_no_signal(tmp_path, monkeypatch):
    source = """
def spin():
    barrier.wait()
    while True: pass
barrier = threading.Barrier(9)
for _ in range(8):
    threading.Thread(target=spin).start()
# The reporter's thread blocks, as if it never won the GIL.
threading.enumerate = threading.Event().wait
barrier.wait(); print(flush=True); input()
"""
    read_cpu_ticks = probe._read_cpu_ticks

    def wait_for_cpu_ticks(pid):
        """Make each interval long enough in CPU time, however loaded the machine is."""
        start_ticks = read_cpu_ticks(pid)
        wait_until(lambda: len(read_cpu_ticks(pid) - start_ticks) >= 8)
        wait_until(lambda: (read_cpu_ticks(pid) - start_ticks).total() >= 2 * probe._MIN_BUSY_TICKS)
        return read_cpu_ticks(pid)

    monkeypatch.setattr(probe, "_read_cpu_ticks", wait_for_cpu_ticks)
    monkeypatch.setattr(probe, "_GIL_TIMEOUT_SECONDS", 0.01)
    monkeypatch.setattr(probe, "_MAX_WAIT_COUNT", 1)
    with start_script(tmp_path, source) as (process, paths):
        stacks = probe.probe_process(process.pid, paths)
    assert stacks.error == "The process did not reply in time, because many of its threads are computing."
    assert (tmp_path / "stacks.dump").read_text() == ""
