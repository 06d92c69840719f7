"""The stacks of hung tasks and of their driver, requested from the live view of a real context."""

import ctypes
import os
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection

import msgspec
import psutil
import pytest

from sparkish import SparkSession
from sparkish.driver import stack_collector
from sparkish.model.stacks import AppStacks
from sparkish.stacks.reporter import DUMP_SIGNAL
from tests.integration.executor_processes import list_agents
from tests.polling import wait_until

WEB_VIEW_CONF = {"spark.ui.enabled": "true", "spark.ui.port": "0"}


def send_request(sc, method="POST", headers=None):
    connection = HTTPConnection(sc.uiWebUrl.removeprefix("http://"))
    connection.request(
        method, "/stacks.json", headers={"Sparkish-Stacks": "1"} if headers is None else headers
    )
    with connection.getresponse() as response:
        return response, response.read()


def fetch_stacks(sc):
    return msgspec.json.decode(send_request(sc)[1], type=AppStacks)


def list_user_frames(stacks):
    return [frame for thread in stacks.threads for frame in thread.frames if frame.origin == "user"]


def wait_for_sources(sc, sources_by_partition, condition=bool):
    """Return the first reply in which each partition's stacks have a user frame with the given source."""

    def fetch_if_matching():
        reply = fetch_stacks(sc)
        actual = {
            (entry.task.partition, frame.source)
            for entry in reply.tasks
            for frame in list_user_frames(entry.stacks)
        }
        return actual >= set(sources_by_partition.items()) and condition(reply) and reply

    return wait_until(fetch_if_matching)


@contextmanager
def run_in_background(sc, action):
    """Yield the future of `action`, and cancel its jobs at the end."""
    with ThreadPoolExecutor(1, "submitter") as pool:
        future = pool.submit(action)
        try:
            yield future
        finally:
            wait_until(lambda: sc.cancelAllJobs() or future.done())


def test_each_kind_of_hang_has_its_own_stack(make_context):
    sc = make_context("local[6]", WEB_VIEW_CONF)

    def hang(kind):
        if kind == "sleep":
            time.sleep(600)
        elif kind == "lock":
            threading.Semaphore(0).acquire()
        elif kind == "socket":
            reader, _writer = socket.socketpair()
            reader.recv(1)
        elif kind == "spin":
            any(False for _ in iter(int, 1))
        elif kind == "regex":
            re.match("(a+)+$", "a" * 80 + "b")
        else:
            list(ThreadPoolExecutor(3).map(lambda _: wait_in_pool(), range(3)))

    def wait_in_pool():
        time.sleep(601)

    def has_reached_hangs(reply):
        stacks = {entry.task.partition: entry.stacks for entry in reply.tasks}
        return (
            stacks[1].threads[0].frames[-1].function == "wait"
            and stacks[4].is_gil_held
            and not stacks[5].is_gil_held
            and [thread.thread_count for thread in stacks[5].threads] == [1, 3]
        )

    sources = {
        "sleep": "time.sleep(600)",
        "lock": "threading.Semaphore(0).acquire()",
        "socket": "reader.recv(1)",
        "spin": "any(False for _ in iter(int, 1))",
        "regex": 're.match("(a+)+$", "a" * 80 + "b")',
        "threads": "time.sleep(601)",
    }
    with run_in_background(sc, lambda: sc.parallelize(list(sources), 6).foreach(hang)):
        reply = wait_for_sources(sc, dict(enumerate(sources.values())), has_reached_hangs)

    assert reply.running_task_count == 6
    stacks = {list(sources)[entry.task.partition]: entry.stacks for entry in reply.tasks}
    for kind, source in sources.items():
        assert {frame.source for frame in list_user_frames(stacks[kind])} & {*sources.values()} == {source}
        assert stacks[kind].threads[0].frames[0].function == "hang"
        assert len(stacks[kind].threads) == (2 if kind == "threads" else 1)
    assert stacks["lock"].threads[0].frames[-1].origin == "library"
    assert stacks["threads"].threads[1].name == "ThreadPoolExecutor-0_0"
    task = reply.tasks[0].task
    assert (task.stage_id, task.attempt) == (0, 1)
    assert task.call_site.startswith("foreach at test_task_stacks.py:")
    [submitter] = [thread for thread in reply.driver.threads if thread.name == "submitter_0"]
    assert "foreach(hang)" in submitter.frames[0].source
    assert not any(thread.name.startswith("sparkish") for thread in reply.driver.threads)


def test_a_request_interrupts_no_system_call_and_calls_no_signal_handler(make_context, tmp_path):
    sc = make_context("local[1]", WEB_VIEW_CONF)
    fifo_path = tmp_path / "fifo"
    os.mkfifo(fifo_path)
    writer = os.open(fifo_path, os.O_RDWR)

    def wait_for_input(_):
        received_signals = []
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, lambda number, _: received_signals.append(number))
        # A `struct pollfd`. Any handled signal makes `poll` return -1.
        poll_request = (ctypes.c_int * 2)(os.open(fifo_path, os.O_RDONLY), 1)
        ready_count = ctypes.CDLL(None).poll(poll_request, 1, -1)
        return ready_count, received_signals, threading.active_count()

    with run_in_background(sc, sc.parallelize([0], 1).map(wait_for_input).collect) as future:
        for _ in range(3):
            wait_for_sources(sc, {0: "ready_count = ctypes.CDLL(None).poll(poll_request, 1, -1)"})
        os.write(writer, b"x")
        assert future.result() == [(1, [], 1)]
    os.close(writer)


@pytest.mark.slow
def test_a_frozen_worker_or_executor_is_named(make_context, monkeypatch):
    sc = make_context("local[1]", WEB_VIEW_CONF)

    def freeze_worker(_):
        os.kill(os.getpid(), signal.SIGSTOP)

    def fetch_errors():
        return [entry.stacks.error or "" for entry in fetch_stacks(sc).tasks]

    with run_in_background(sc, lambda: sc.parallelize([0], 1).foreach(freeze_worker)):
        wait_until(lambda: any("is stopped" in error for error in fetch_errors()))
        monkeypatch.setattr(stack_collector, "_EXECUTOR_TIMEOUT_SECONDS", 0.1)
        [agent] = list_agents()
        agent.suspend()
        try:
            [error] = fetch_errors()
        finally:
            agent.resume()
    assert re.match(r"Executor \S+ did not reply within 0.1 s", error)


@pytest.mark.slow
def test_a_task_that_resets_the_dump_signal_is_not_killed_by_it(make_context, tmp_path):
    sc = make_context("local[1]", WEB_VIEW_CONF)

    def hold_gil(_):
        signal.signal(DUMP_SIGNAL, signal.SIG_DFL)
        (tmp_path / "pid").write_text(str(os.getpid()))
        ctypes.PyDLL(None).pause()

    with run_in_background(sc, lambda: sc.parallelize([0], 1).foreach(hold_gil)):
        wait_until(
            lambda: any("reset the handler" in (entry.stacks.error or "") for entry in fetch_stacks(sc).tasks)
        )
        assert psutil.Process(int((tmp_path / "pid").read_text())).status() == psutil.STATUS_SLEEPING


def test_only_a_same_origin_post_gets_stacks(make_context):
    sc = make_context("local[1]", WEB_VIEW_CONF)
    assert send_request(sc, headers={})[0].status == 403
    assert send_request(sc, headers={"Sparkish-Stacks": "1", "Host": "site.example"})[0].status == 403
    assert send_request(sc, "GET")[0].status == 404
    preflight, _ = send_request(sc, "OPTIONS", {"Access-Control-Request-Headers": "sparkish-stacks"})
    assert (preflight.status, preflight.getheader("Access-Control-Allow-Origin")) == (501, None)
    # Outside any job, the reply has the driver's stack alone.
    reply = fetch_stacks(sc)
    assert reply.tasks == []
    assert "reply = fetch_stacks(sc)" in [frame.source for frame in list_user_frames(reply.driver)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("use_arrow", "holds_gil"),
    [(False, False), (False, True), (True, False)],
)
def test_a_python_udf_is_in_the_stack_of_its_task(make_context, use_arrow, holds_gil):
    sc = make_context("local[1]", WEB_VIEW_CONF)

    spark = SparkSession.builder.getOrCreate()
    from pyspark.sql.functions import udf

    @udf("long", useArrow=use_arrow)
    def hang(_):
        re.match("(a+)+$", "a" * 80 + "b") if holds_gil else time.sleep(600)

    with run_in_background(sc, lambda: spark.range(1, numPartitions=1).select(hang("id")).collect()):
        reply = wait_for_sources(
            sc, {0: 're.match("(a+)+$", "a" * 80 + "b") if holds_gil else time.sleep(600)'}
        )
    spark.stop()
    [entry] = reply.tasks
    assert entry.stacks.threads[0].frames[0].function == "hang"
    assert entry.task.call_site.count("collect at test_task_stacks.py:") == 1
