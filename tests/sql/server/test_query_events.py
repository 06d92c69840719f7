"""The events of queries: their limits, cancellation, remote sessions, and their absence without a view."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from sparkish.errors import JobCancelledError
from sparkish.model.events import QueryEnded, QueryStagePlanned, QueryStarted
from sparkish.sql.planner import tracking
from tests.polling import wait_until


@pytest.fixture
def events(spark, monkeypatch):
    """Return a list that receives the query events of the shared context, as if it had a web view."""
    driver, posted_events = spark.sparkContext._driver, []
    monkeypatch.setattr(driver, "is_recording", True)
    monkeypatch.setattr(
        driver, "post_listener_event", lambda build_event: posted_events.append(build_event())
    )
    return posted_events


def select_events(events, event_type):
    return [event for event in events if isinstance(event, event_type)]


def test_nothing_is_posted_without_a_view_or_a_log(spark, events, monkeypatch):
    monkeypatch.setattr(spark.sparkContext._driver, "is_recording", False)
    assert spark.range(10).repartition(2).count() == 10
    assert events == []


def test_remote_queries_and_jobs_name_their_session(spark, events, run_remotely):
    def run_query(spark):
        frame = spark.sql("SELECT /*+ REPARTITION(2) */ id FROM range(7)")
        return spark.session_id, len(frame.collect())

    session_id, row_count = run_remotely(run_query)
    [started], [ended] = select_events(events, QueryStarted), select_events(events, QueryEnded)
    assert started.name == f"query from Connect session {session_id[:8]}"
    assert started.sql_text.endswith("FROM range(7)")
    assert (ended.outcome, events[-2].row_count) == ("succeeded", row_count)
    assert spark.sparkContext._driver.status_store.get_jobs()[-1].name.startswith(started.name)


def test_an_interrupted_query_is_cancelled(spark, events):
    frame = spark.range(10**14).selectExpr("max(hash(id))")
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(frame.collect)
        wait_until(lambda: select_events(events, QueryStagePlanned))
        spark.interruptAll()
        with pytest.raises(JobCancelledError):
            future.result()
    assert events[-1].outcome == "cancelled"


def test_an_abandoned_iterator_is_cancelled(spark, events):
    rows = spark.range(0, 10, 1, 2).toLocalIterator()
    next(rows)
    rows.close()
    wait_until(lambda: select_events(events, QueryEnded))
    assert (events[-1].outcome, events[-1].error) == ("cancelled", "The caller stopped reading the result.")


def test_long_sql_and_plans_are_truncated(spark, events):
    branches = (f"SELECT '{str(index) * 1000}' AS text FROM range(1)" for index in range(30))
    assert len(spark.sql(" UNION ALL ".join(branches)).collect()) == 30
    [started], [stage] = select_events(events, QueryStarted), select_events(events, QueryStagePlanned)
    assert re.fullmatch(r".{10000} \[\.\.\. [\d,]+ more characters]", started.sql_text)
    assert sum(len(line) for line, _ in stage.plan) < 9000
    assert stage.plan[-1] == ("[... more operators]", None)


def test_stages_beyond_the_limit_are_only_counted(spark, events, monkeypatch):
    monkeypatch.setattr(tracking, "_MAX_STAGE_COUNT", 1)
    spark.range(10).repartition(2).collect()
    assert len(select_events(events, QueryStagePlanned)) == events[-1].omitted_stage_count == 1
