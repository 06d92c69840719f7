"""Which cached blocks the scheduler accepts, and when it deletes blocks."""

from sparkish.model.reports import MapOutput, TaskSucceeded
from tests.simulation.harness import PREEMPTED
from tests.simulation.lineage import FakeRDD
from tests.unit.scheduler.harness import ManualTaskHarness


def test_first_copy_of_a_block_is_accepted_unless_it_is_unreadable():
    harness = ManualTaskHarness("e1", "e2")
    cached = FakeRDD(1, is_persisted=True)
    harness.submit_job(cached.union(cached))
    first, second = harness.active_tasks
    block = (cached.cache_id, 0)
    assert harness.scheduler.commit_cached_block(first.task_id, block)
    assert not harness.scheduler.commit_cached_block(second.task_id, block)
    harness.fail_task(first)
    assert harness.scheduler.locate_cached_block(*block) == first.executor_id
    assert harness.scheduler.commit_cached_block(second.task_id, block, unreadable_location=first.executor_id)
    assert harness.deleted_blocks == [(first.executor_id, "cache", block)]
    harness.scheduler.remove_evicted_blocks(first.executor_id, [block])
    assert harness.scheduler.locate_cached_block(*block) == second.executor_id


def test_released_cache_is_deleted_after_the_jobs_that_can_read_it():
    harness = ManualTaskHarness("e1")
    cached = FakeRDD(1, is_persisted=True)
    harness.finish_job(harness.submit_job(cached), cached_blocks=[(cached.cache_id, 0)])
    job = harness.submit_job(FakeRDD(1).shuffle().zip(cached))
    harness.scheduler.release_storage(("cache", cached.cache_id))
    harness.finish_active_tasks()
    assert harness.deleted_cache_ids == []
    harness.finish_job(job)
    assert harness.deleted_cache_ids == [cached.cache_id]


def test_map_output_of_a_killed_task_is_deleted():
    harness = ManualTaskHarness("e1")
    shuffled = FakeRDD(1).shuffle()
    job = harness.submit_job(shuffled)
    (task,) = harness.active_tasks
    harness.scheduler.cancel_job(job.id, "test")
    harness.send_report(task, TaskSucceeded(task.task_id, 1.0, map_output=MapOutput([0], [10], 0)))
    assert harness.deleted_blocks == [("e1", "shuffle", (shuffled.shuffle_id, task.task_id))]


def test_changed_output_of_a_cleaned_shuffle_invalidates_its_partly_evicted_cache():
    harness = ManualTaskHarness("e1")
    cached = FakeRDD(1).shuffle(2, is_persisted=True)
    blocks = [(cached.cache_id, 0), (cached.cache_id, 1)]
    harness.finish_job(harness.submit_job(cached), cached_blocks=blocks)
    harness.scheduler.clean_shuffle(cached.shuffle_id)
    harness.scheduler.remove_evicted_blocks("e1", blocks[:1])
    harness.finish_job(harness.submit_job(cached), checksum=1)
    assert harness.deleted_cache_ids == [cached.cache_id]


def test_changed_shuffle_keeps_its_checkpoint_and_fails_a_job_with_the_old_lineage():
    harness = ManualTaskHarness("e1", cores=2)
    shuffled = FakeRDD(1).shuffle()
    checkpointed = shuffled.map(is_persisted=True)
    harness.finish_job(
        harness.submit_job(checkpointed, is_checkpoint=True), cached_blocks=[(checkpointed.cache_id, 0)]
    )
    harness.scheduler.clean_shuffle(shuffled.shuffle_id)
    old_job = harness.submit_job(checkpointed.zip(shuffled))
    new_job = harness.submit_job(FakeRDD(1, cache_id=checkpointed.cache_id).zip(shuffled))
    harness.finish_job(new_job, checksum=1)
    assert (new_job.succeeded, harness.deleted_cache_ids) == (True, [])
    assert "a concurrent job checkpointed an RDD from the first run" in old_job.failure.message


def test_local_checkpoint_is_complete_only_after_executors_confirm_the_pin():
    harness = ManualTaskHarness("e1")
    cached = FakeRDD(1, is_persisted=True)
    harness.finish_job(harness.submit_job(cached), cached_blocks=[(cached.cache_id, 0)])
    harness.scheduler.pin_cache(cached.cache_id)
    harness.finish_job(harness.submit_job(cached, is_checkpoint=True))
    assert not harness.scheduler.is_cache_checkpointed(cached.cache_id)
    harness.scheduler.confirm_pin("e1", cached.cache_id)
    harness.finish_job(harness.submit_job(cached, is_checkpoint=True))
    assert harness.scheduler.is_cache_checkpointed(cached.cache_id)


def test_barrier_stage_deletes_the_partial_caches_downstream_of_its_barrier():
    harness = ManualTaskHarness("e1", cores=2)
    upstream = FakeRDD(2, is_persisted=True)
    barrier = upstream.map(is_barrier=True, is_persisted=True)
    downstream = barrier.map(is_persisted=True)
    harness.finish_job(
        harness.submit_job(downstream),
        cached_blocks=[(rdd.cache_id, 0) for rdd in (upstream, barrier, downstream)],
    )
    harness.submit_job(downstream)
    assert harness.deleted_cache_ids == [barrier.cache_id, downstream.cache_id]


def test_idle_executor_with_a_local_checkpoint_is_not_removed():
    conf = {"dynamicAllocation.enabled": "true", "dynamicAllocation.cachedExecutorIdleTimeout": "1s"}
    harness = ManualTaskHarness("e1", "e2", conf=conf)
    cached = FakeRDD(2, is_persisted=True)
    harness.scheduler.pin_cache(cached.cache_id)
    harness.submit_job(cached)
    for task in harness.active_tasks:
        harness.scheduler.commit_cached_block(task.task_id, (cached.cache_id, task.partition))
    harness.finish_active_tasks()
    harness.lose_executor("e2", PREEMPTED)
    harness.advance_by(1000)
    assert harness.removed_executor_ids == []
    harness.scheduler.release_storage(("cache", cached.cache_id))
    harness.advance_by(1)
    assert harness.removed_executor_ids == ["e1"]
