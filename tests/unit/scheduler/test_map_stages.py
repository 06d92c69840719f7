"""Jobs that run only a map stage, their statistics, and the locality of tasks that read shuffle ranges."""

import pytest

from sparkish.model.events import JobStarted
from sparkish.model.locality import NO_PREF, NODE_LOCAL
from tests.simulation.harness import PREEMPTED
from tests.simulation.lineage import FakeRDD
from tests.unit.scheduler.harness import ManualTaskHarness


def list_block_sizes(job, reducer_count):
    return [output.list_block_sizes(reducer_count) for output in job.map_statistics]


@pytest.mark.parametrize("reducer_count", [3, 40], ids=["dense", "sparse"])
def test_map_stage_job_ends_with_block_sizes_and_runs_no_result_stage(reducer_count):
    harness = ManualTaskHarness("a", "b")
    job = harness.submit_map_stage(FakeRDD(2).shuffle(reducer_count).shuffle_dependencies[0])
    harness.finish_task(harness.get_task(1), block_sizes={2: 7})
    assert job.end_time is None
    harness.finish_task(harness.get_task(0), block_sizes={0: 5, 2: 6})
    padding = [0] * (reducer_count - 3)
    assert job.succeeded and list_block_sizes(job, reducer_count) == [
        [5, 0, 6, *padding],
        [0, 0, 7, *padding],
    ]
    assert harness.stage_attempts == [(0, 0, 2)] and harness.get_events(JobStarted)[0].stage_ids == [0]


def test_later_jobs_reuse_the_output_of_a_map_stage_job():
    harness, reader = ManualTaskHarness("a"), FakeRDD(2).shuffle(3)
    harness.finish_job(harness.submit_map_stage(reader.shuffle_dependencies[0]), block_sizes={1: 4})
    repeated_job = harness.submit_map_stage(reader.shuffle_dependencies[0])
    assert repeated_job.succeeded and list_block_sizes(repeated_job, 3) == [[0, 4, 0]] * 2
    harness.finish_job(harness.submit_job(reader))
    assert harness.stage_attempts == [(0, 0, 2), (1, 0, 3)]


def test_map_stage_without_partitions_ends_at_once():
    job = ManualTaskHarness("a").submit_map_stage(FakeRDD(0).shuffle(2).shuffle_dependencies[0])
    assert job.succeeded and job.map_statistics == []


def test_map_stage_job_recomputes_outputs_that_are_lost_while_it_runs():
    harness = ManualTaskHarness("a", "b")
    job = harness.submit_map_stage(FakeRDD(2).shuffle(1).shuffle_dependencies[0])
    first_task = harness.get_task(0)
    harness.finish_task(first_task, block_sizes={0: 1})
    harness.lose_executor(first_task.executor_id, PREEMPTED)
    harness.finish_task(harness.get_task(1), block_sizes={0: 2})
    assert job.end_time is None
    harness.finish_job(job, block_sizes={0: 1})
    assert list_block_sizes(job, 1) == [[1], [2]]


def test_map_stage_job_ends_only_with_its_own_shuffle():
    harness, first = ManualTaskHarness("a"), FakeRDD(1).shuffle(1)
    jobs = [harness.submit_map_stage(rdd.shuffle_dependencies[0]) for rdd in (first.shuffle(1), first)]
    harness.finish_active_tasks()
    assert [job.succeeded for job in jobs] == [False, True]
    harness.finish_active_tasks()
    assert jobs[0].succeeded and len(harness.launched_tasks) == 2


def test_cancelling_a_map_stage_job_keeps_a_stage_that_another_job_needs():
    harness, reader = ManualTaskHarness("a"), FakeRDD(1).shuffle(1)
    map_job, result_job = harness.submit_map_stage(reader.shuffle_dependencies[0]), harness.submit_job(reader)
    harness.scheduler.cancel_job(map_job.id, "test")
    harness.finish_job(result_job)
    assert map_job.failure.cancelled and map_job.map_statistics is None
    assert result_job.succeeded and not harness.killed_task_ids


def run_range_readers(reducer_count, read_ranges):
    """Return the executor and locality of each reader. Both map outputs have a small third block."""
    harness = ManualTaskHarness("a@host-a", "b@host-b", cores=4, conf={"locality.wait": "3s"})
    source = FakeRDD(2, preferred_locations=[["host-a"], ["host-b"]])
    harness.submit_job(source.shuffle_into_ranges(reducer_count, read_ranges))
    harness.finish_task(harness.get_task(0), block_sizes={0: 900, 2: 100})
    harness.finish_task(harness.get_task(1), block_sizes={1: 500, 2: 100})
    tasks = [harness.get_task(partition) for partition in range(len(read_ranges))]
    return [(task.executor_id, task.locality) for task in tasks]


@pytest.mark.parametrize("reducer_count", [3, 40], ids=["dense", "sparse"])
def test_task_prefers_the_host_with_most_of_its_range(reducer_count):
    ranges = [(range(1, 3), range(2)), (range(2), range(2)), (range(2, 3), range(1, 2))]
    assert run_range_readers(reducer_count, ranges) == [
        ("b", NODE_LOCAL),
        ("a", NODE_LOCAL),
        ("b", NODE_LOCAL),
    ]


def test_tasks_that_read_a_broadcast_have_no_preference():
    placements = run_range_readers(3, [(range(1), range(2))] * 2)
    assert sorted(placements) == [("a", NO_PREF), ("b", NO_PREF)]
