"""The retention of queries, and the totals of their stages."""

from sparkish.model.events import JobStarted, QueryEnded, QueryStagePlanned, QueryStarted, TaskEnded
from sparkish.model.locality import Locality
from sparkish.model.reports import TaskMetrics
from sparkish.status.store import AppStatusStore


def replay_events(events, conf=None):
    store = AppStatusStore(conf or {}, retain_history=True)
    store.on_events(events)
    return store.get_snapshot().queries


def build_query_events(query_id, outcome="succeeded", duration_seconds=1, sql_text=None):
    return [QueryStarted(0, query_id, "q", sql_text), QueryEnded(duration_seconds, query_id, outcome)]


def test_running_failed_slow_and_recent_queries_are_retained():
    events = [
        QueryStarted(0, 0, "q"),
        *build_query_events(1, "failed"),
        *build_query_events(2, "succeeded", 9),
    ]
    events += [event for query_id in range(3, 100) for event in build_query_events(query_id)]
    queries = replay_events(events, {"spark.sql.ui.retainedExecutions": "10"})
    ids = [query.id for query in queries.records]
    assert ids[:3] == [0, 1, 2] and ids[-1] == 99
    assert len(ids) <= 11 and queries.evicted_count == 100 - len(ids)


def test_the_retained_text_is_bounded():
    events = [event for index in range(100) for event in build_query_events(index, sql_text="x" * 100_000)]
    assert 10 < len(replay_events(events).records) <= 20


def test_a_partition_that_succeeds_twice_is_counted_once():
    metrics = TaskMetrics(input_rows=5)
    tasks = [
        TaskEnded(1, task_id, stage_id, 0, 0, 0, "0", Locality(0), outcome, 1, metrics=metrics)
        for task_id, (stage_id, outcome) in enumerate(
            [(3, "succeeded"), (4, "failed"), (4, "succeeded"), (4, "succeeded")]
        )
    ]
    job = JobStarted(0, 0, "q", [3, 4], "default", query_id=0, query_stage_index=0)
    queries = replay_events(
        [QueryStarted(0, 0, "q"), QueryStagePlanned(0, 0, 0, "Driver", [], 1), job, *tasks]
    )
    [stage] = queries.records[0].stages
    assert (stage.input_rows, stage.succeeded_task_count, stage.failed_task_count) == (5, 1, 1)
    assert stage.task_seconds == 3


def test_events_of_an_unknown_query_are_ignored():
    events = [QueryStagePlanned(0, 7, 0, "Driver", [], 1), QueryEnded(1, 7, "failed")]
    assert replay_events(events).records == []
