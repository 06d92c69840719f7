"""Incremental summaries agree with a summary of the whole snapshot, and omit what the client has."""

from random import Random

import pytest

from sparkish.model.reports import TaskMetrics
from sparkish.status.store import AppStatusStore
from sparkish.ui.web.stage_cache import TASKS_PER_BLOCK, StageCache
from sparkish.ui.web.summary import build_summary
from tests.unit.status.event_builder import EventBuilder


def index_columns(summary):
    return {
        (summary.stages[block.stage_index].id, block.index): block.columns
        for block in summary.timeline.blocks
    }


@pytest.mark.parametrize("conf", [{}, {"spark.ui.retainedTasks": "2500", "spark.ui.retainedStages": "3"}])
def test_incremental_summaries_equal_complete_ones(conf):
    rng, builder, cache = Random(0), EventBuilder(), StageCache()
    store = AppStatusStore(conf, retain_history=True)
    cursor, client_columns = "", {}

    def refresh_client():
        nonlocal cursor, client_columns
        store.on_events(builder.pop_events())
        summary, expected = (
            build_summary(store.get_snapshot(), cache, cursor),
            build_summary(store.get_snapshot()),
        )
        cursor = summary.timeline.cursor
        client_columns = {
            key: columns or client_columns[key] for key, columns in index_columns(summary).items()
        }
        assert client_columns == index_columns(expected)
        assert summary.totals_by_executor == expected.totals_by_executor
        assert summary.totals_by_pool == expected.totals_by_pool
        for stage, expected_stage in zip(summary.stages, expected.stages, strict=True):
            assert stage.totals == expected_stage.totals
            assert stage.skew.slowest_tasks == expected_stage.skew.slowest_tasks
            if stage.end_time is not None:
                assert stage == expected_stage

    for batch_sizes in ([1, 2], [990, 10, 1, 1200, 50, 0, 700, 3], [5], [5], [1500, 20]):
        builder.start_job(sum(batch_sizes))
        partitions = iter(rng.sample(range(4096), 4096))
        for batch_size in batch_sizes:
            for _ in range(batch_size):
                # Distinct binary fractions, so that sums are exact and the order of the slowest is unique.
                partition = next(partitions)
                metrics = TaskMetrics(rng.randrange(100))
                builder.run_task(partition, partition / 1024, executor_id=rng.choice("12"), metrics=metrics)
            refresh_client()
        builder.end_job()
        refresh_client()


def test_response_has_only_the_changed_block_unless_the_cursor_is_foreign():
    builder, cache = EventBuilder(), StageCache()
    builder.run_job([0.5] * (2 * TASKS_PER_BLOCK + 5))
    store = AppStatusStore({}, retain_history=True)
    store.on_events(builder.pop_events())
    cursor = build_summary(store.get_snapshot(), cache).timeline.cursor
    store.on_events(builder.run_job([1, 1]).pop_events())

    def list_sent_counts(request_cursor):
        blocks = build_summary(store.get_snapshot(), cache, request_cursor).timeline.blocks
        return [len(block.columns.partitions) for block in blocks if block.columns]

    assert list_sent_counts(cursor) == [2]
    for foreign_cursor in ("", f"{StageCache().cursor}9", f"{cursor}x"):
        assert list_sent_counts(foreign_cursor) == [TASKS_PER_BLOCK, TASKS_PER_BLOCK, 5, 2]
