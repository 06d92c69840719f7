"""The findings that the web view derives from a run's events."""

import pytest

from sparkish.model import events
from sparkish.model.locality import Locality
from sparkish.model.reports import TaskMetrics
from sparkish.ui.web.diagnostics import collect_findings
from sparkish.ui.web.summary import Finding, build_summary
from tests.unit.status.event_builder import EventBuilder

MIB = 1 << 20


def list_findings(builder, state=None):
    snapshot = builder.build_snapshot()
    snapshot.state = state or snapshot.state
    return collect_findings(snapshot, build_summary(snapshot))


def get_findings(builder, state=None):
    """Return the detail of each finding by its title, in order."""
    return {finding.title: finding.detail for finding in list_findings(builder, state)}


def run_failing_job(builder, error="The task of stage 0 failed: KeyError: 3"):
    builder.start_job(1)
    builder.run_task(0, 1, "failed", error="KeyError: 3 (job.py, line 2)")
    builder.end_job(error=f"{error}\nmore")
    return builder


# The outcome


def test_healthy_run_reports_its_outcome_its_slowest_stage_and_its_time():
    builder = EventBuilder().run_job([1, 1, 1], name="small").run_job([3, 3, 3], name="large")
    assert list(get_findings(builder.end_application()).items()) == [
        ("The program succeeded after 12.0 s", ""),
        ("Stage 1 took 75% of the time in jobs", "large: 9.0 s of 12.0 s."),
        ("100% of the time was spent running jobs", "Of 12.0 s: 12.0 s running jobs."),
    ]


def test_job_failure_that_ended_the_program_follows_the_outcome():
    builder = run_failing_job(EventBuilder())
    traceback = "Traceback:\nKeyError: 3\nThe task of stage 0 failed: KeyError: 3\nmore"
    builder.end_application("failed", 1, error="KeyError: 3", traceback=traceback)
    outcome, job, *others = list_findings(builder)
    assert outcome == Finding("error", "The program failed after 1.0 s, with exit code 1", "KeyError: 3", 0)
    assert (job.level, job.title) == ("error", "Job 0 failed: collect at job.py:3")
    assert job.detail == "The task of stage 0 failed: KeyError: 3\nThis failure ended the program."
    assert {finding.level for finding in others} == {"note"}


@pytest.mark.parametrize(
    ("outcome", "exit_code", "error"), [("succeeded", 0, None), ("failed", 1, "OSError: disk full")]
)
def test_handled_job_failure_is_a_warning(outcome, exit_code, error):
    builder = run_failing_job(EventBuilder()).run_job([1])
    first, job, *_ = list_findings(builder.end_application(outcome, exit_code, error=error, traceback=error))
    assert first.title.startswith(f"The program {outcome}")
    assert (first.detail, first.stage_id) == (error or "", None)
    assert job.level == "warning" and job.detail.endswith("The program continued after this failure.")


# Time


def test_wait_for_an_executor_is_part_of_the_only_stage():
    builder = EventBuilder(executors=())
    builder.now += 1
    builder.start_job(1)
    builder.now += 5
    builder.add_event(events.ExecutorAdded, "1", "node1", None, 1)
    builder.run_task(0, 4)
    builder.end_job()
    assert get_findings(builder) == {
        "Stage 0 took 100% of the time in jobs": (
            "collect at job.py:3: 9.0 s of 9.0 s, including 5.0 s before a task started."
        ),
        "50% of the time was spent waiting for an executor": (
            "Of 10.0 s: 5.0 s waiting for an executor, 4.0 s running jobs, 1.0 s in the driver with no job."
        ),
    }


def test_driver_time_names_the_job_after_the_longest_gap():
    builder = EventBuilder().run_job([1])
    builder.now += 30
    builder.run_job([1], name="count at job.py:9")
    builder.now += 8
    detail = get_findings(builder.end_application())["95% of the time was spent in the driver with no job"]
    assert detail.endswith(
        "30.0 s between jobs, 8.0 s after the last job. "
        "The longest gap, 30.0 s, preceded job 1 (count at job.py:9)."
    )


def test_stage_that_waited_for_another_is_not_the_slowest():
    builder = EventBuilder()
    builder.start_job(1, name="queued")
    queued_ids = builder.job_id, builder.stage_id
    builder.run_job([3, 3, 3], name="slow")
    builder.job_id, builder.stage_id = queued_ids
    builder.run_task(0, 1)
    builder.end_job()
    assert get_findings(builder)["Stage 1 took 90% of the time in jobs"] == (
        "slow: 9.0 s of 10.0 s.\nqueued lasted longer, 10.0 s, but 9.0 s of that was before a task started."
    )


def test_stages_of_one_call_site_are_summed():
    builder = EventBuilder().run_job([0.5, 0.5, 1], name="once")
    for _ in range(8):
        builder.run_job([1], name="in a loop")
    assert "8 stages of one call site took 80% of the time in jobs" in get_findings(builder)


def test_slowest_stage_lists_its_calls():
    builder = EventBuilder()
    builder.start_job(1)
    builder.events[-1].call_sites = ["map at job.py:2", "collect at job.py:3"]
    builder.run_task(0, 1)
    detail = get_findings(builder)["Stage 0 has taken 100% of the time in jobs"]
    assert detail.endswith("Stage 0 runs map at job.py:2, collect at job.py:3.")


@pytest.mark.parametrize(
    ("name", "cpu_seconds", "is_reported"),
    [("count at a.py:1", 10, True), ("count at a.py:1", 35, False), ("take at a.py:1", 10, False)],
)
def test_idle_slots_are_reported_unless_threads_used_them_or_the_action_is_partial(
    name, cpu_seconds, is_reported
):
    builder = EventBuilder()
    builder.start_job(1, name=name)
    builder.run_task(0, 10, metrics=TaskMetrics(cpu_seconds=cpu_seconds))
    builder.end_job()
    assert ("Stage 0 had 1 task for 4 task slots" in get_findings(builder)) == is_reported


@pytest.mark.parametrize(("slot_count", "task_count", "is_reported"), [(1, 2, False), (8, 4, True)])
def test_idle_slots_follow_the_slot_count_and_not_the_cores(slot_count, task_count, is_reported):
    builder = EventBuilder()
    for event in builder.events[1:]:
        event.slot_count = slot_count
    builder.start_job(task_count)
    for partition in range(task_count):
        builder.start_task(partition)
    builder.now += 10
    builder.add_event(events.Heartbeat, 0)
    titles = [title for title in get_findings(builder) if title.startswith("Stage 0 had")]
    assert titles == (["Stage 0 had 4 tasks for 16 task slots"] if is_reported else [])


@pytest.mark.parametrize(("parent_ids", "is_reported"), [([], True), ([7], False)])
def test_reducer_in_its_preferred_zone_is_not_reported_as_nonlocal(parent_ids, is_reported):
    builder = EventBuilder()
    builder.start_job(1)
    builder.events[-1].parent_ids = parent_ids
    builder.run_task(0, 1, locality=Locality.RACK_LOCAL, metrics=TaskMetrics(bytes_read_within_zone=MIB))
    assert any("preferred location" in title for title in get_findings(builder)) == is_reported


# Skew


def get_skew_cause(slow_metrics, other_metrics, node2_seconds=0.5):
    """Run a 5 s task on node2, beside two more tasks there and five tasks of 0.5 s on node1."""
    builder = EventBuilder()
    builder.start_job(8)
    for partition in range(7):
        executor_id, seconds = ("1", 0.5) if partition < 5 else ("2", node2_seconds)
        builder.run_task(partition, seconds, executor_id=executor_id, metrics=other_metrics)
    builder.run_task(7, 5, executor_id="2", metrics=slow_metrics)
    builder.end_job()
    detail = get_findings(builder)["Partition 7 of stage 0 took 10 times the median"]
    return detail.removeprefix("5.0 s; the median is 500 ms. ")


@pytest.mark.parametrize(
    ("slow_fields", "expected_cause"),
    [
        ({"input_bytes": 60 * MIB}, "It had more input: it read 60.0 MiB, and the median is 1.0 MiB."),
        ({"input_rows": 1000}, "It had more input: it read 1,000 rows, and the median is 100."),
        ({"bytes_read_within_zone": 39 * MIB}, "It had more shuffle or cached data: it read 40.0 MiB"),
        ({"cpu_seconds": 0.6}, "It used only 600 ms of CPU time, so it was waiting"),
        ({}, "It used 4.9 s of CPU time. The cause is unknown"),
        ({"input_bytes": 2 * MIB}, "It used 4.9 s of CPU time. The cause is unknown"),
    ],
)
def test_skew_names_the_cause_that_the_metrics_show(slow_fields, expected_cause):
    fields = {"input_bytes": MIB, "input_rows": 100}
    slow_metrics = TaskMetrics(**fields | {"cpu_seconds": 4.9} | slow_fields)
    assert get_skew_cause(slow_metrics, TaskMetrics(**fields, cpu_seconds=0.5)).startswith(expected_cause)


def test_node_is_named_only_if_its_other_tasks_were_slow_too():
    metrics = TaskMetrics(input_bytes=MIB, cpu_seconds=0.5)
    assert "node2" not in get_skew_cause(metrics, metrics)
    assert get_skew_cause(metrics, metrics, node2_seconds=4) == (
        "Node node2 was slow: its 2 other tasks of the stage typically took 8.0 times the median, "
        "without more data.\nOther skewed partitions include 5, 6."
    )


@pytest.mark.parametrize(
    ("first_durations", "is_warm_up"),
    [([5, 4, 4, 4], True), ([5, 0.1, 0.1, 0.1], False), ([4, 4, 4, 4, 5], False)],
)
def test_one_time_cost_is_suggested_only_if_the_first_task_of_each_slot_was_slow(first_durations, is_warm_up):
    findings = get_findings(EventBuilder().run_job(first_durations + [0.1] * 20))
    detail = next(detail for title, detail in findings.items() if "times the median" in title)
    assert ("one-time cost" in detail) == is_warm_up


def test_skew_without_cpu_times_is_not_attributed_to_waiting():
    assert get_skew_cause(TaskMetrics(), TaskMetrics()).startswith("The cause is unknown")


def test_skew_below_the_minimum_delay_is_not_reported():
    findings = list_findings(EventBuilder().run_job([0.001, 0.001, 0.001, 0.05]))
    assert {finding.level for finding in findings} == {"note"}


# Running tasks


def build_hung_run():
    """Return a run whose second stage has had partition 3 running for 87 s, and that task's fields."""
    builder = EventBuilder().run_job([9], name="earlier")
    builder.start_job(4)
    hung_task = builder.start_task(3, executor_id="2")
    for partition, seconds in enumerate([1, 1, 20]):
        builder.run_task(partition, seconds)
    builder.now += 65
    builder.add_event(events.Heartbeat, 0)
    return builder, hung_task


def test_hung_task_is_the_slowest_and_its_executor_is_busy():
    builder, _ = build_hung_run()
    summary = build_summary(builder.build_snapshot())
    assert summary.totals_by_executor["2"].duration_seconds == 87
    assert (summary.stages[1].running_count, summary.stages[1].slowest_unfinished.partition) == (1, 3)
    assert list(get_findings(builder))[:2] == [
        "Partition 3 of stage 1 is still running after 1 min 27 s",
        "Stage 1 has taken 91% of the time in jobs",
    ]


def test_lost_driver_is_followed_by_what_was_running():
    outcome, running, *_ = list_findings(build_hung_run()[0], "lost")
    assert outcome.title == "The driver was lost after 1 min 36 s"
    assert (running.title, running.stage_id) == ("1 job and 1 task were running at the end", 1)
    assert "Partition 3 of stage 1 (collect at job.py:3), for 1 min 27 s on executor 2" in running.detail


def test_hung_task_that_an_interrupt_killed_is_named():
    builder, hung_task = build_hung_run()
    builder.add_event(events.StageEnded, 1, 0, "cancelled")
    builder.add_event(events.JobEnded, 1, "cancelled", "cancelled")
    builder.add_event(events.TaskEnded, *hung_task, "killed", 87)
    assert list(get_findings(builder.end_application("interrupted", 130)))[:2] == [
        "The program was interrupted after 1 min 36 s, with exit code 130",
        "Partition 3 of stage 1 was killed after 1 min 27 s",
    ]


# Recovered failures and data movement


def test_failures_that_a_job_recovered_from_are_reported():
    builder = EventBuilder()
    builder.add_event(events.SchedulerWarning, "No executor has a free slot")
    builder.start_job(3)
    builder.run_task(0, 1, "failed", error="OSError: busy (job.py, line 2)")
    builder.run_task(0, 1, attempt=1, metrics=TaskMetrics(MIB, 0, 3 * MIB, 0, 8 * MIB), locality=Locality.ANY)
    builder.run_task(1, 1, "executor-lost", executor_id="2", error="Executor 2 was lost")
    builder.add_event(events.ExecutorRemoved, "2", "Its node was drained", False)
    builder.run_task(1, 1, speculative=True)
    builder.end_job()
    builder.add_event(events.StageSubmitted, 0, 1, 0, "resubmitted", 2, [], "default")
    assert get_findings(builder).items() >= {
        ("Scheduler warning", "No executor has a free slot"),
        ("1 executor lost", "Executor 2 on node2: Its node was drained"),
        ("2 task attempts failed", "1 in stage 0: OSError: busy (job.py, line 2)\n1 more: see Failures."),
        ("1 stage resubmitted", "Stage 0, for 2 tasks: its shuffle output was missing"),
        ("1 slow task got a speculative copy", "The copy finished first in 1 case."),
        ("3.0 MiB moved between zones", "That is 75% of the shuffle, cache and node data read."),
        ("1 of 1 task with a preferred location ran elsewhere", "1 of those ran in another zone."),
    }
    assert get_findings(builder)["Tasks spilled 8.0 MiB to disk"].startswith("Stage 0 spilled 8.0 MiB.")


def test_every_executor_that_lost_a_task_is_counted():
    builder = EventBuilder()
    builder.start_job(1)
    for executor_id in "12":
        builder.run_task(0, 1, "executor-lost", executor_id, error="Its node was deleted")
        builder.add_event(events.ExecutorRemoved, executor_id, "Its node was deleted", False)
    assert "2 executors lost" in get_findings(builder)


def test_executor_removed_while_idle_is_not_reported_as_lost():
    builder = EventBuilder()
    builder.start_job(1)
    builder.run_task(0, 1, "fetch-failed", "2", error="Executor 1 did not answer")
    builder.add_event(events.ExecutorRemoved, "2", "It was idle", False)
    assert not any("lost" in title for title in get_findings(builder))
