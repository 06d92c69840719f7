"""The scheduler's features, tested through the RDD API with real executor processes."""

import ctypes
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sparkish import TaskContext
from tests.integration.executor_processes import is_alive, list_agents, wait_for_executors
from tests.polling import wait_until


def find_agent_process(executor_id):
    return next(
        agent for agent in list_agents() if json.loads(agent.cmdline()[-1])["executor_id"] == executor_id
    )


def test_speculative_attempt_finishes_first_and_the_straggler_is_killed(make_context, tmp_path):
    sc = make_context("local-cluster[2,2,256]", {"spark.speculation": "true"})

    def hang_on_first_attempt(row):
        attempt_number = TaskContext.get().attemptNumber()
        if row == 7 and attempt_number == 0:
            (tmp_path / str(os.getpid())).touch()
            time.sleep(3600)
        if row == 7:
            wait_until(lambda: os.listdir(tmp_path))
        return attempt_number

    assert sc.range(20, numSlices=20).map(hang_on_first_attempt).collect()[7] >= 1
    wait_until(lambda: not is_alive(int(os.listdir(tmp_path)[0])), "the straggler's worker to exit")


@pytest.mark.parametrize(("mode", "expect_overtake"), [("FAIR", True), ("FIFO", False)])
def test_short_job_overtakes_a_long_one_only_in_fair_mode(make_context, tmp_path, mode, expect_overtake):
    sc = make_context("local[2]", {"spark.scheduler.mode": mode})
    started_directory, release_file = tmp_path / "started", tmp_path / "release"
    started_directory.mkdir()

    def run_long_task(row):
        (started_directory / str(row)).touch()
        wait_until(release_file.exists)
        time.sleep(0.02)

    def run_short_job():
        sc.setLocalProperty("spark.scheduler.pool", "short")
        return sc.range(1, numSlices=1).map(lambda _: len(os.listdir(started_directory))).collect()[0]

    with ThreadPoolExecutor() as thread_pool:
        long_job = thread_pool.submit(sc.range(40, numSlices=40).foreach, run_long_task)
        wait_until(lambda: len(os.listdir(started_directory)) == 2)
        short_job = thread_pool.submit(run_short_job)
        wait_until(lambda: len(sc.statusTracker().getActiveJobsIds()) == 2)
        release_file.touch()
        earlier_long_task_count = short_job.result()
        long_job.result()
    assert (earlier_long_task_count < 39) == expect_overtake


def test_script_that_holds_the_gil_causes_no_heartbeat_timeout(make_context):
    sc = make_context("local-cluster[2,1,256]", {"spark.network.timeout": "6s"})
    wait_for_executors(sc, 2)
    initial_executors = sc._driver.list_executors()
    # PyDLL calls C without releasing the GIL.
    ctypes.PyDLL(None).sleep(8)
    assert sc.range(10, numSlices=4).sum() == 45
    assert sc._driver.list_executors() == initial_executors


def test_suspended_executor_times_out_and_its_task_is_retried(make_context, tmp_path):
    sc = make_context("local-cluster[2,1,256]", {"spark.network.timeout": "2s"})

    def hang_on_first_attempt(_):
        task = TaskContext.get()
        if task.attemptNumber() == 0:
            (tmp_path / f"on-{task.executorId()}").touch()
            time.sleep(3600)
        return task.executorId()

    with ThreadPoolExecutor() as thread_pool:
        job = thread_pool.submit(sc.range(1, numSlices=1).map(hang_on_first_attempt).collect)
        executor_id = wait_until(lambda: list(tmp_path.glob("on-*")))[0].name.removeprefix("on-")
        find_agent_process(executor_id).suspend()
        assert job.result() != [executor_id]


def test_cancellation_kills_running_tasks_and_their_child_processes(sc, tmp_path):
    def spawn_child_and_hang(_):
        child_pid = os.spawnlp(os.P_NOWAIT, "sleep", "sleep", "3600")
        (tmp_path / f"{os.getpid()}-{child_pid}").touch()
        time.sleep(3600)

    with ThreadPoolExecutor() as thread_pool:
        job = thread_pool.submit(sc.range(6, numSlices=6).foreach, spawn_child_and_hang)
        wait_until(lambda: len(os.listdir(tmp_path)) == 2)
        sc.cancelAllJobs()
        with pytest.raises(Exception, match="cancelled"):
            job.result()
    pids = [int(pid) for name in os.listdir(tmp_path) for pid in name.split("-")]
    wait_until(lambda: not any(map(is_alive, pids)), "the tasks' processes to exit")
    assert sc.range(10).sum() == 45


def test_tasks_queued_behind_a_long_task_move_to_an_idle_executor(make_context, tmp_path):
    sc = make_context("local-cluster[2,1,256]")
    wait_for_executors(sc, 2)
    log_path = tmp_path / "log"

    def append_to_log(row):
        if row == 1000:
            wait_until(lambda: log_path.stat().st_size == 1999, "all other tasks to finish")
        with log_path.open("a") as log_file:
            log_file.write(".")

    sc.range(2000, numSlices=2000).foreach(append_to_log)
    assert log_path.stat().st_size == 2000


def test_decommissioned_executor_migrates_its_shuffle_and_cache_blocks(make_context):
    sc = make_context("local-cluster[2,1,256]")
    wait_for_executors(sc, 2)

    def add_executor_id_and_nonce(row):
        time.sleep(0.01)
        return row, (TaskContext.get().executorId(), os.urandom(8))

    cached = sc.range(8, numSlices=8).map(add_executor_id_and_nonce).cache()
    shuffled = sc.range(8, numSlices=8).map(add_executor_id_and_nonce).partitionBy(3)
    cached_rows, shuffled_rows = cached.collect(), shuffled.collect()
    _, (executor_id, _) = shuffled_rows[0]
    agent = find_agent_process(executor_id)
    agent.send_signal(signal.SIGTERM)
    wait_until(lambda: not is_alive(agent.pid), "the decommissioned agent to exit")
    assert (cached.collect(), shuffled.collect()) == (cached_rows, shuffled_rows)


def test_tasks_run_at_their_preferred_locations(make_context):
    sc = make_context("local-cluster[3,1,256]", {"spark.locality.wait": "60s"})
    wait_for_executors(sc, 3)
    locations = ["host-3", "host-1", "rack-2"] * 3
    rdd = sc.makeRDD([(index, [location]) for index, location in enumerate(locations)])
    assert rdd.map(lambda _: TaskContext.get().host()).collect() == ["host-3", "host-1", "host-2"] * 3


def test_task_cpus_limits_the_number_of_concurrent_tasks(make_context):
    sc = make_context("local[4]", {"spark.task.cpus": "2"})
    worker_pids = sc.range(40, numSlices=40).map(lambda _: time.sleep(0.005) or os.getpid()).collect()
    assert len(set(worker_pids)) <= 2


def test_dynamic_allocation_adds_and_removes_executors_with_the_load(make_context, tmp_path):
    conf = {"spark.dynamicAllocation.enabled": "true", "spark.dynamicAllocation.executorIdleTimeout": "1s"}
    sc = make_context("local-cluster[3,1,256]", conf)

    def wait_for_all_tasks(row):
        (tmp_path / str(row)).touch()
        wait_until(lambda: len(os.listdir(tmp_path)) == 3)
        return TaskContext.get().executorId()

    assert len(set(sc.range(3, numSlices=3).map(wait_for_all_tasks).collect())) == 3
    wait_until(lambda: not list_agents(), "all executors to exit")
    assert sc.range(10).sum() == 45
