"""Measures the scheduler's own CPU time and memory, with executors that report at once.

Run `python -m tests.bench.scheduler_scale`. It takes about a minute of CPU.
"""

import time
import tracemalloc
from collections import deque
from random import Random

from sparkish.model.reports import MapOutput, TaskSucceeded
from tests.simulation.harness import SchedulerHarness
from tests.simulation.lineage import FakeRDD

SLOTS_PER_EXECUTOR = 4
ZONE_COUNT = 3


class InstantHarness(SchedulerHarness):
    """Tasks succeed in launch order, and report `task_seconds`. Those under 10 ms report in batches."""

    def __init__(self, executor_count, conf=None, *, task_seconds=1.0, is_local=False):
        super().__init__(conf, is_local=is_local)
        self.task_seconds = task_seconds
        self.num_reducers = 1
        self.launch_count = 0
        self._task_batches = deque()
        for index in range(executor_count):
            zone = f"zone{index % ZONE_COUNT}"
            self.scheduler.register_executor(f"e{index}", f"node{index}", zone, SLOTS_PER_EXECUTOR)

    def emit_event(self, event):
        pass

    def close_task_set(self, task_set):
        pass

    def launch_tasks(self, executor_id, tasks):
        self.launch_count += len(tasks)
        self._task_batches += [tasks] if self.task_seconds < 0.01 else ([task] for task in tasks)

    def run_job(self, rdd):
        job = self.submit_job(rdd)
        while job.end_time is None:
            self.flush_offers()
            if not self._task_batches:
                self.advance_to(self.scheduler.get_next_deadline())
                continue
            tasks = self._task_batches.popleft()
            self.scheduler.handle_task_reports(
                tasks[0].executor_id, [self._build_report(task) for task in tasks]
            )
        assert job.succeeded

    def _build_report(self, task):
        if task.task_set.shuffle_id is None:
            return TaskSucceeded(task.task_id, self.task_seconds)
        reducers = sorted({task.partition % self.num_reducers, task.partition * 7919 % self.num_reducers})
        return TaskSucceeded(
            task.task_id, self.task_seconds, map_output=MapOutput(reducers, [9000, 1000][: len(reducers)], 0)
        )


def make_scattered_rdd(num_partitions, node_count):
    """Return a source RDD whose partitions each prefer a random node."""
    locations = [[f"node{index}"] for index in range(node_count)]
    return FakeRDD(num_partitions, preferred_locations=Random(0).choices(locations, k=num_partitions))


def measure_cpu_seconds(function, *arguments):
    start_seconds = time.process_time()
    function(*arguments)
    return time.process_time() - start_seconds


def measure_launch_microseconds(task_count, executor_count, conf=None):
    """Return the CPU time per task.

    Half are map tasks that prefer a random node, and half are reducers that prefer the node of their input.
    """
    harness = InstantHarness(executor_count, conf)
    harness.num_reducers = task_count // 2
    seconds = measure_cpu_seconds(
        harness.run_job, make_scattered_rdd(task_count // 2, executor_count).shuffle()
    )
    assert harness.launch_count == task_count
    return seconds / task_count * 1e6


def measure_prefetched_task_microseconds(task_count=200_000):
    harness = InstantHarness(1, task_seconds=1e-5, is_local=True)
    return measure_cpu_seconds(harness.run_job, FakeRDD(task_count)) / task_count * 1e6


def measure_one_task_job_microseconds(executor_count, job_count=5000):
    harness, rdd = InstantHarness(executor_count, is_local=executor_count == 1), FakeRDD(1).map()
    return sum(measure_cpu_seconds(harness.run_job, rdd) for _ in range(job_count)) / job_count * 1e6


def measure_pending_task_bytes(task_count=100_000, node_count=1000):
    harness, rdd = InstantHarness(0), make_scattered_rdd(task_count, node_count)
    harness.scheduler.set_topology(
        {f"node{index}": f"zone{index % ZONE_COUNT}" for index in range(node_count)}
    )
    tracemalloc.start()
    harness.submit_job(rdd)
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return allocated_bytes / task_count


def measure_lineage_milliseconds(transformation, depth):
    rdd = make_scattered_rdd(4, 2)
    for _ in range(depth):
        rdd = transformation(rdd)
    return measure_cpu_seconds(InstantHarness(2).run_job, rdd) * 1e3


def main():
    print(f"prefetched: {measure_prefetched_task_microseconds():.1f} us per task")
    for executor_count in (1, 10_000):
        microseconds = measure_one_task_job_microseconds(executor_count)
        print(f"one-task job, {executor_count:,} idle executors: {microseconds:.0f} us")
    print(f"pending task with a preferred location: {measure_pending_task_bytes():.0f} bytes")
    for name, transformation, depth in (("maps", FakeRDD.map, 5000), ("shuffles", FakeRDD.shuffle, 1000)):
        base_ms, deep_ms = (
            measure_lineage_milliseconds(transformation, factor * depth) for factor in (1, 10)
        )
        print(f"lineage of {depth:,} {name}: {base_ms:.0f} ms, and {deep_ms / base_ms:.1f}x at 10x the depth")
    # These run last, since their garbage would slow the other measurements.
    for name, conf in (("adaptive wait", None), ("3 s wait", {"locality.wait": "3s"})):
        small_us, large_us = (
            measure_launch_microseconds(100 * executor_count, executor_count, conf)
            for executor_count in (1000, 10_000)
        )
        print(f"{name}: {small_us:.1f} us per task for 100,000 on 1,000 executors,", end=" ")
        print(f"{large_us:.1f} us for 1,000,000 on 10,000: {large_us / small_us:.2f}x")


if __name__ == "__main__":
    main()
