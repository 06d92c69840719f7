"""Driver start-up and shutdown, and the delivery of large messages and of worker crashes."""

import ctypes
import os
import subprocess
import sys
import textwrap

import psutil
import pytest

from sparkish import BarrierTaskContext, TaskContext
from tests.integration.executor_processes import is_alive, list_agents
from tests.polling import wait_until


@pytest.mark.parametrize(
    ("master", "conf", "error_pattern"),
    [
        ("k8s://https://example.invalid", {}, "sparkish submit"),
        ("yarn", {}, r"local\[N\].*spark://"),
        ("mesos://example.invalid:5050", {}, r"local\[N\].*spark://"),
        ("local[0]", {}, "1 or more"),
        ("local[100000]", {}, "more than 1024 processes"),
        ("spark://nowhere", {}, "spark://host:port"),
        ("local", {"spark.submit.deployMode": "cluster"}, "cannot be cluster"),
        ("local[1]", {"spark.task.cpus": "2"}, "an executor has 1 cores"),
        ("local", {"spark.executor.memory": "lots"}, "spark.executor.memory is 'lots'"),
    ],
)
def test_failed_start_reports_its_cause_and_leaks_nothing(
    make_context, tmp_path, master, conf, error_pattern
):
    with pytest.raises(ValueError, match=error_pattern):
        make_context(master, {"spark.local.dir": str(tmp_path), **conf})
    assert not os.listdir(tmp_path)
    assert not list_agents()
    assert make_context("local").range(3).sum() == 3


def test_stop_immediately_after_start_prints_nothing(make_context, capfd):
    for _ in range(20):
        make_context().stop()
    assert capfd.readouterr() == ("", "")


def test_stop_leaks_no_process_file_or_descriptor(make_context, tmp_path):
    def run_context():
        """Return the number of open descriptors after the context has stopped."""
        sc = make_context("local-cluster[2,2,256]", {"spark.local.dir": str(tmp_path)})
        assert sc.range(100).keyBy(lambda number: number % 3).groupByKey().cache().count() == 3
        # The servers of other tests are also children of this process.
        processes = [
            process for agent in list_agents() for process in (agent, *agent.children(recursive=True))
        ]
        assert len(processes) > 2
        sc.stop()
        assert not [process for process in processes if is_alive(process.pid)]
        assert not os.listdir(tmp_path)
        return psutil.Process().num_fds()

    assert run_context() == run_context()


def test_stop_waits_for_an_executor_that_is_still_starting(make_context):
    sc = make_context("local")
    (agent,) = list_agents()
    (fork_server,) = wait_until(agent.children, "the fork server")
    sc.stop()
    assert not is_alive(fork_server.pid)


def test_killed_driver_leaks_no_process_or_file(tmp_path):
    script = """
        import time, sparkish
        sparkish.SparkContext("local[2]").range(2).foreach(lambda _: print("started") or time.sleep(3600))
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    with subprocess.Popen(
        command, env={**os.environ, "TMPDIR": str(tmp_path)}, stderr=subprocess.PIPE
    ) as driver:
        while b"started" not in driver.stderr.readline():
            assert driver.poll() is None
        processes = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
    wait_until(lambda: not any(is_alive(process.pid) for process in processes), "the executors to exit")
    assert not os.listdir(tmp_path)


def test_worker_crash_fails_only_the_running_task_and_reports_its_source_line(make_context):
    sc = make_context("local[2,2]")

    def crash_once(number):
        if number == 3000 and TaskContext.get().attemptNumber() == 0:
            os._exit(7)
        return TaskContext.get().attemptNumber()

    attempt_numbers = sc.range(5000, numSlices=5000).map(crash_once).collect()
    assert [number for number, attempt in enumerate(attempt_numbers) if attempt] == [3000]
    with pytest.raises(Exception, match=r"(?s)SIGSEGV.*test_driver_lifecycle\.py"):
        sc.range(1).foreach(lambda _: ctypes.string_at(0))


def test_results_and_code_larger_than_a_frame_arrive_intact(make_context):
    sc = make_context("local-cluster[1,1,1024]")
    payload = os.urandom(1 << 20) * 70
    assert sc.range(1, numSlices=1).map(lambda _: payload).collect() == [payload]


def test_result_over_max_result_size_fails_without_retries(make_context):
    sc = make_context("local[1,4]", {"spark.driver.maxResultSize": "1m"})
    with pytest.raises(Exception, match=r"spark\.driver\.maxResultSize"):
        sc.range(1).map(lambda _: os.urandom(2 << 20)).collect()


def test_job_description_with_surrogates_is_escaped(sc):
    sc.setJobDescription(os.fsdecode(b"caf\xe9.txt"))
    description = (
        sc.range(1).map(lambda _: TaskContext.get().getLocalProperty("spark.job.description")).first()
    )
    assert description == "caf\\udce9.txt"


def test_barrier_messages_over_the_size_limit_are_rejected(sc):
    def send_oversized_message(_):
        return BarrierTaskContext.get().allGather("x" * (17 << 20))

    with pytest.raises(Exception, match="over this barrier stage's limit"):
        sc.range(2, numSlices=2).barrier().mapPartitions(send_oversized_message).collect()
