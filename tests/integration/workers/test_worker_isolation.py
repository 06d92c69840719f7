"""What a task does to its worker process does not affect other tasks, or the data that it saves."""

import ctypes
import gc
import io
import logging
import multiprocessing
import os
import random
import resource
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

from sparkish.errors import JobError


@pytest.fixture
def single_worker(make_context):
    return make_context("local[1]")


def run_task(sc, function):
    return sc.range(1, numSlices=1).map(lambda _: function()).collect()[0]


def read_lines(directory):
    return [line for path in sorted(directory.glob("part-*")) for line in path.read_text().splitlines()]


def create_state_reader():
    def get_state():
        umask = os.umask(0)
        os.umask(umask)
        print("the streams are usable", flush=True)
        return {
            "descriptors": [os.fstat(descriptor).st_ino for descriptor in range(3)],
            "streams": (sys.stdout is sys.__stdout__, sys.stderr is sys.__stderr__, sys.stdout.encoding),
            "directory": os.getcwd(),
            "umask": umask,
            "handlers": [repr(signal.getsignal(number)) for number in range(1, 32)],
            "mask": signal.pthread_sigmask(signal.SIG_BLOCK, []),
            "timer": signal.getitimer(signal.ITIMER_REAL),
            "recursion_limit": sys.getrecursionlimit(),
            "gc": (gc.isenabled(), gc.get_threshold()),
            "file_limit": resource.getrlimit(resource.RLIMIT_NOFILE),
            "priority": os.nice(0),
            "socket_timeout": socket.getdefaulttimeout(),
            "is_traced": sys.gettrace() is not None,
        }

    return get_state


REVERSIBLE_CHANGES = {
    "close stdin": lambda: os.close(0),
    "close stdout": lambda: os.close(1),
    "close stderr": lambda: os.close(2),
    "redirect stdout": lambda: os.dup2(os.open(os.devnull, os.O_WRONLY), 1),
    "replace sys.stdout": lambda: setattr(sys, "stdout", io.StringIO()),
    "remove sys.stderr": lambda: setattr(sys, "stderr", None),
    "chdir": lambda: os.chdir("/"),
    "umask": lambda: os.umask(0o777),
    "common handler": lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
    "rare handler": lambda: signal.signal(signal.SIGUSR1, print),
    "alarm": lambda: signal.alarm(1000),
    "recursion limit": lambda: sys.setrecursionlimit(60),
    "disable gc": lambda: gc.disable(),
    "gc threshold": lambda: gc.set_threshold(0),
    "soft limit": lambda: resource.setrlimit(
        resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    ),
    "socket timeout": lambda: socket.setdefaulttimeout(0.001),
    "trace function": lambda: sys.settrace(lambda *_: None),
}
IRREVERSIBLE_CHANGES = {
    "close sys.stdout": lambda: sys.stdout.close(),
    "wrap sys.stdout": lambda: setattr(sys, "stdout", io.TextIOWrapper(sys.stdout.buffer)),
    "detach sys.stdout": lambda: setattr(sys, "stdout", io.TextIOWrapper(sys.stdout.detach())),
    "reopen sys.stdout": lambda: setattr(sys, "stdout", os.fdopen(1, "w")),
    "reconfigure sys.stdout": lambda: sys.stdout.reconfigure(encoding="ascii"),
    "reuse stdout": lambda: (os.close(1), os.open(os.devnull, os.O_RDONLY)),
    "block signals": lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM]),
    "nice": lambda: os.nice(1),
}


@pytest.mark.parametrize(
    ("changes", "is_worker_kept"), [(REVERSIBLE_CHANGES, True), (IRREVERSIBLE_CHANGES, False)]
)
def test_the_next_task_has_the_original_process_state(single_worker, changes, is_worker_kept):
    get_state = create_state_reader()
    expected = run_task(single_worker, get_state)
    for name, change_state in changes.items():

        def run_partition(index, change_state=change_state):
            state = get_state()
            change_state()
            return state, os.getpid()

        states, pids = zip(*single_worker.range(3, numSlices=3).map(run_partition).collect(), strict=True)
        assert [*states, run_task(single_worker, get_state)] == [expected] * 4, name
        assert len(set(pids)) == (1 if is_worker_kept else 3), name


def test_state_is_restored_between_short_tasks(single_worker):
    def run_partition(index):
        state = os.getcwd(), os.umask(0o777), os.fstat(1).st_ino, gc.isenabled()
        os.chdir("/")
        os.close(1)
        gc.disable()
        return state

    assert len(set(single_worker.range(300, numSlices=300).map(run_partition).collect())) == 1


def test_a_change_by_the_last_short_task_does_not_reach_the_next_job(single_worker):
    expected = run_task(single_worker, lambda: os.nice(0))
    single_worker.range(100, numSlices=100).foreach(lambda index: index == 99 and os.nice(1))
    assert run_task(single_worker, lambda: os.nice(0)) == expected


def test_replaced_workers_are_not_failures(single_worker):
    numbers = single_worker.range(40, numSlices=40)
    assert numbers.map(lambda number: sys.stdout.close() or number).collect() == list(range(40))


def test_prints_are_not_saved_after_an_earlier_task_closed_stdout(single_worker, tmp_path):
    run_task(single_worker, lambda: os.close(1))
    numbers = single_worker.range(3, numSlices=1).map(lambda number: print("noise") or number)
    numbers.saveAsTextFile(str(tmp_path / "output"))
    assert read_lines(tmp_path / "output") == ["0", "1", "2"]


@pytest.mark.parametrize("descriptor", [1, 2])
def test_prints_are_not_saved_by_the_task_that_closed_the_descriptor(single_worker, tmp_path, descriptor):
    def close_and_print(rows):
        os.close(descriptor)
        return (os.write(descriptor, b"noise\n") and row for row in rows)

    single_worker.range(3, numSlices=1).mapPartitions(close_and_print).saveAsTextFile(
        str(tmp_path / "output")
    )
    assert read_lines(tmp_path / "output") == ["0", "1", "2"]

    # One task closes the descriptor for its first input, and caches its second.
    closing_rdd = single_worker.range(1, numSlices=1).filter(lambda _: os.close(descriptor))
    # The block's file is open from its first chunk on.
    rows = single_worker.range(50_000, numSlices=1)
    cached = rows.map(lambda row: os.write(descriptor, b"noise\n") and row if row > 49_990 else row)
    assert closing_rdd.union(cached.cache()).coalesce(1).collect() == list(range(50_000))


@pytest.mark.parametrize(("low_descriptor", "high_descriptor"), [(3, 64), (3, 4096), (100, 4096), (0, 4096)])
def test_closing_the_workers_descriptors_fails_only_that_task(single_worker, low_descriptor, high_descriptor):
    with pytest.raises(JobError, match=r"os\.closerange"):
        run_task(single_worker, lambda: os.closerange(low_descriptor, high_descriptor))
    assert single_worker.range(4).sum() == 6


def test_modules_and_environment_persist_with_the_settings_made_at_import(single_worker, tmp_path):
    module_path = tmp_path / "configures_process.py"
    module_path.write_text(
        "import os, signal, sys\n"
        "sys.setrecursionlimit(4321)\n"
        "signal.signal(signal.SIGUSR1, lambda *_: signals.append(1))\n"
        "os.chdir('/')\n"
        "signals = []\n"
    )
    single_worker.addPyFile(str(module_path))

    def use_module(index):
        import configures_process

        signal.raise_signal(signal.SIGUSR1)
        os.environ["TASKS"] = os.environ.get("TASKS", "") + str(index)
        return len(configures_process.signals), os.environ["TASKS"], sys.getrecursionlimit(), os.getcwd()

    assert single_worker.range(3, numSlices=3).map(use_module).collect()[-1] == (3, "012", 4321, "/")


@pytest.mark.parametrize("is_daemon", [False, True])
def test_a_leftover_thread_does_not_add_to_later_tasks(single_worker, is_daemon):
    row_count = single_worker.accumulator(0)

    def start_reader(rows):
        def read_rows():
            for _ in rows:
                time.sleep(0.001)

        threading.Thread(target=read_rows, daemon=is_daemon).start()
        return []

    single_worker.range(10**9, numSlices=1).map(lambda _: row_count.add(1)).mapPartitions(
        start_reader
    ).count()
    expected = row_count.value
    assert run_task(single_worker, lambda: time.sleep(0.05) or threading.active_count()) == 1
    assert row_count.value == expected


def test_a_leftover_timer_does_not_add_to_later_tasks(single_worker):
    total = single_worker.accumulator(0)
    run_task(single_worker, lambda: threading.Timer(60, lambda: total.add(1)).start())
    assert run_task(single_worker, threading.active_count) == 1


def test_a_thread_that_outlives_its_task_finishes_its_file(single_worker, tmp_path):
    def start_writer():
        sys.can_write = can_write = threading.Event()
        sys.writer = threading.Thread(target=lambda: can_write.wait() and (tmp_path / "output").touch())
        sys.writer.start()

    run_task(single_worker, start_writer)
    run_task(single_worker, lambda: sys.can_write.set() or sys.writer.join())
    assert (tmp_path / "output").exists()


def test_idle_pools_and_background_threads_keep_their_worker(single_worker):
    def use_pools(index):
        if not hasattr(sys, "pools"):
            sys.pools = ThreadPoolExecutor(2), multiprocessing.get_context("fork").Pool(1)
            threading.Thread(target=threading.Event().wait, daemon=True).start()
        return os.getpid(), *(sum(pool.map(abs, [-1, -2])) for pool in sys.pools)

    results = single_worker.range(3, numSlices=3).map(use_pools).collect()
    assert results == [(results[0][0], 3, 3)] * 3


@pytest.mark.parametrize("child_exit", ["return", "exit", "raise"])
def test_a_forked_child_ends_when_it_leaves_the_function(single_worker, tmp_path, child_exit):
    lines = [f"line {number}" for number in range(20_000)]
    (tmp_path / "input").write_text("\n".join(lines))
    exit_codes = single_worker.accumulator(0)

    def fork_once(line):
        if line == "line 5000":
            if pid := os.fork():
                exit_codes.add(100 + os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            elif child_exit == "exit":
                sys.exit(7)
            elif child_exit == "raise":
                raise ValueError("in the child")
        return line

    rows = single_worker.textFile(str(tmp_path / "input"), 1).map(fork_once)
    rows.saveAsTextFile(str(tmp_path / "output"))
    assert read_lines(tmp_path / "output") == lines
    assert sorted(rows.repartition(2).collect()) == sorted(lines)
    assert rows.cache().collect() == lines
    assert exit_codes.value == 3 * {"return": 100, "exit": 107, "raise": 101}[child_exit]


def test_a_forked_child_does_not_consume_the_tasks_input(single_worker, tmp_path):
    (tmp_path / "input").write_text("0123456789\n" * 400_000)

    def count_after_fork(rows):
        next(rows)
        if pid := os.fork():
            os.waitpid(pid, 0)
        return [1 + sum(1 for _ in rows)]

    assert single_worker.textFile(str(tmp_path / "input"), 1).mapPartitions(count_after_fork).sum() == 400_000


def test_a_forked_child_can_log_and_read_a_broadcast(single_worker, monkeypatch):
    log = logging.getLogger("forked")
    monkeypatch.setattr(log, "handlers", [logging.StreamHandler()])
    exit_code = single_worker.broadcast(5)

    def run_child():
        if pid := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        log.warning("in the child")
        os._exit(exit_code.value)

    assert run_task(single_worker, run_child) == 5


def test_forked_children_take_no_tasks(single_worker):
    worker_pid = run_task(single_worker, os.getpid)
    for fork_process in (os.fork, lambda: ctypes.PyDLL(None).fork()):
        single_worker.range(3, numSlices=3).foreach(lambda _, fork_process=fork_process: fork_process())
        assert set(single_worker.range(50, numSlices=50).map(lambda _: os.getpid()).collect()) == {worker_pid}


def test_a_child_forked_by_a_reduce_function_does_not_call_it_again(single_worker, tmp_path):
    def add_and_fork(left, right):
        with open(tmp_path / "calls", "a") as file:
            file.write("x")
        if pid := os.fork():
            os.waitpid(pid, 0)
        return left + right

    assert single_worker.range(5, numSlices=1).reduce(add_and_fork) == 10
    assert (tmp_path / "calls").read_text() == "xxxx"


@pytest.mark.parametrize("start_method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_works_in_a_task(single_worker, start_method):
    def map_in_pool(rows):
        with multiprocessing.get_context(start_method).Pool(1) as pool:
            return list(pool.imap(abs, rows))

    assert single_worker.range(-4, 0, numSlices=2).mapPartitions(map_in_pool).collect() == [4, 3, 2, 1]


def test_functions_of_the_global_generators_differ_between_partitions(sc):
    for draw in (random.random, numpy.random.rand, numpy.random.normal):
        assert len(set(sc.range(8, numSlices=8).map(lambda _, draw=draw: draw()).collect())) == 8
    randint = random.randint
    assert len(set(sc.range(8, numSlices=8).map(lambda _: randint(0, 2**64)).collect())) == 8


def test_an_import_succeeds_while_numpy_random_is_partially_imported(single_worker):
    def import_module():
        sys.modules["numpy.random"] = type(sys)("numpy.random")
        import colorsys

        return colorsys.__name__

    assert run_task(single_worker, import_module) == "colorsys"


@pytest.mark.parametrize("module", [random, numpy.random])
def test_a_seed_applies_only_to_its_own_task(single_worker, module):
    seed, draw = module.seed, module.random

    def draw_number(index):
        if index % 2 == 0:
            seed(1)
        return draw()

    numbers = single_worker.range(40, numSlices=40).map(draw_number).collect()
    assert len(set(numbers[::2])) == 1
    assert len(set(numbers[1::2])) == 20


@pytest.mark.parametrize(
    "generator_type", [random.Random, numpy.random.RandomState, numpy.random.default_rng]
)
def test_a_users_own_generator_keeps_its_state(sc, generator_type):
    draw = generator_type(7).random
    assert sc.range(4, numSlices=4).map(lambda _: draw()).collect() == [generator_type(7).random()] * 4
