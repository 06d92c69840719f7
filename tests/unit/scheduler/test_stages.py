"""How jobs are split into stages, which stages are skipped, and how map outputs are located."""

import gc
import weakref

from sparkish.model.events import JobStarted, StageSubmitted
from tests.simulation.lineage import FakeRDD
from tests.unit.scheduler.harness import ManualTaskHarness


def test_parent_stages_run_first_and_have_lower_ids():
    harness = ManualTaskHarness("e1", cores=8)
    source = FakeRDD(1).shuffle(2)
    job = harness.submit_job(source.shuffle(3).shuffle(4, source))
    harness.finish_job(job)
    assert harness.get_events(JobStarted)[0].stage_ids == [0, 1, 2, 3, 4]
    submitted = {
        event.stage_id: (event.num_tasks, event.parent_ids) for event in harness.get_events(StageSubmitted)
    }
    assert submitted == {0: (1, []), 1: (2, [0]), 2: (3, [1]), 3: (2, [0]), 4: (4, [2, 3])}


def test_job_stage_and_task_events_are_nested():
    harness = ManualTaskHarness("e1")
    harness.finish_job(harness.submit_job(FakeRDD(1)))
    assert [type(event).__name__ for event in harness.events] == [
        *("ExecutorAdded", "JobStarted", "StageSubmitted", "TaskStarted"),
        *("TaskEnded", "StageEnded", "JobEnded"),
    ]


def test_job_or_shuffle_without_partitions_runs_no_task():
    harness = ManualTaskHarness("e1")
    assert harness.submit_job(FakeRDD(0)).succeeded
    reduced = FakeRDD(0).shuffle(1)
    harness.submit_job(reduced)
    assert harness.stage_attempts == [(0, 0, 1)]
    assert harness.scheduler.locate_shuffle_blocks(reduced.shuffle_id, 0) == [[]]


def test_lineage_upstream_of_an_available_shuffle_or_a_fully_cached_rdd_is_not_read():
    harness = ManualTaskHarness("e1", cores=2)
    before_shuffle, before_cache = FakeRDD(1), FakeRDD(1)
    shuffled, cached = before_shuffle.shuffle(), before_cache.map(is_persisted=True)
    harness.finish_job(harness.submit_job(shuffled.zip(cached)), cached_blocks=[(cached.id, 0)])
    for rdd in (before_shuffle, before_cache):
        rdd.narrow_dependencies = rdd.shuffle_dependencies = 1
    job = harness.submit_job(cached.zip(shuffled))
    harness.finish_job(job)
    assert job.succeeded


def test_cleaned_shuffle_is_unregistered_only_after_the_job_that_reads_it():
    harness = ManualTaskHarness("e1")
    shuffled = FakeRDD(1).shuffle()
    job = harness.submit_job(shuffled)
    harness.finish_active_tasks()
    harness.scheduler.clean_shuffle(shuffled.shuffle_id)
    assert harness.scheduler.locate_shuffle_blocks(shuffled.shuffle_id, 0) is not None
    harness.finish_job(job)
    assert harness.scheduler.locate_shuffle_blocks(shuffled.shuffle_id, 0) is None


def test_finished_job_retains_no_rdd_even_without_the_garbage_collector():
    harness = ManualTaskHarness("e1")
    source = FakeRDD(2)
    gc.disable()
    try:
        harness.finish_job(harness.submit_job(source.shuffle()))
        source_reference = weakref.ref(source)
        del source
        assert source_reference() is None
    finally:
        gc.enable()


def test_block_locations_are_in_map_order_and_include_the_following_reducers():
    harness = ManualTaskHarness("e1", "e2")
    shuffled = FakeRDD(2).shuffle(3)
    harness.submit_job(shuffled)
    harness.finish_task(harness.get_task(1), block_sizes={0: 5, 2: 7})
    assert harness.scheduler.locate_shuffle_blocks(shuffled.shuffle_id, 0) is None
    harness.finish_task(harness.get_task(0), block_sizes={2: 3})
    assert harness.scheduler.locate_shuffle_blocks(shuffled.shuffle_id, 0) == [
        [(1, "e2", 1, 0, 5)],
        [],
        [(0, "e1", 0, 0, 3), (1, "e2", 1, 5, 7)],
    ]


def test_block_location_response_is_bounded():
    harness = ManualTaskHarness("e1")
    shuffled = FakeRDD(1).shuffle(5000)
    harness.submit_job(shuffled)
    harness.finish_active_tasks(block_sizes=dict.fromkeys(range(1000), 1))
    assert len(harness.scheduler.locate_shuffle_blocks(shuffled.shuffle_id, 0)) == 256
    assert len(harness.scheduler.locate_shuffle_blocks(shuffled.shuffle_id, 1000)) == 1024


def test_lineage_thousands_of_rdds_deep_needs_no_recursion():
    harness = ManualTaskHarness("e1@h1")
    rdd = FakeRDD(1, preferred_locations=[["h1"]])
    for _ in range(5000):
        rdd = rdd.zip(rdd)
    for _ in range(1000):
        rdd = rdd.shuffle()
    job = harness.submit_job(rdd)
    harness.finish_job(job)
    assert job.succeeded
    assert len(harness.launched_tasks) == 1001


def test_sparse_dense_and_huge_map_outputs_mix_in_one_shuffle():
    harness = ManualTaskHarness("e1", cores=3)
    shuffled = FakeRDD(3).shuffle(40)
    harness.submit_job(shuffled)
    for block_sizes in ({5: 2, 7: 3}, dict.fromkeys(range(6, 16), 2**32), {7: 9}):
        harness.finish_task(harness.active_tasks[0], block_sizes=block_sizes)
    response = harness.scheduler.locate_shuffle_blocks(shuffled.shuffle_id, 7)
    assert response[0] == [(0, "e1", 0, 2, 3), (1, "e1", 1, 2**32, 2**32), (2, "e1", 2, 0, 9)]
    assert response[9:] == [[]] * 24
