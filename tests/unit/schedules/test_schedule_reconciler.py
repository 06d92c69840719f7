"""The runs, status, Events and metrics of a schedule, with a manual clock."""

import asyncio
import random
from datetime import timedelta

import pytest
from prometheus_client import CollectorRegistry

from sparkish.controller.schedules.metrics import ScheduleCollector
from sparkish.controller.schedules.reconciler import ScheduleContext
from sparkish.controller.schedules.runs import build_manual_run
from sparkish.controller.schedules.workqueue import ScheduleQueue
from sparkish.util.kube_api import KubeApiError
from tests.unit.controller.harness import START_TIME, build_app
from tests.unit.schedules.harness import OperatorKilled, ScheduleHarness

FIRST_RUN, SECOND_RUN = "job-20300101-010000", "job-20300101-020000"


def start_first_run(**spec):
    harness = ScheduleHarness(**spec)
    harness.run_at(60)
    assert harness.list_names() == [FIRST_RUN]
    return harness


def get_schedule(harness):
    (schedule,) = harness.store.iter_schedules()
    return schedule


def test_idle_schedule_writes_once_and_sleeps_until_its_time():
    harness = ScheduleHarness()

    assert [harness.run_at(minutes) for minutes in (0, 10, 59)] == [3600, 3000, 60]
    assert (harness.write_count, harness.status["nextScheduleTime"]) == (1, "2030-01-01T01:00:00Z")


def test_run_has_the_templates_fields_and_its_local_time():
    env = [{"name": "SPARKISH_SCHEDULED_TIME", "value": "x"}, {"name": "A", "value": "b"}]
    template = {"metadata": {"labels": {"team": "a"}}, "spec": build_app(env=env, newField=1)["spec"]}
    harness = start_first_run(timeZone="America/New_York", appTemplate=template)

    run = harness.objects[FIRST_RUN]
    assert [entry["value"] for entry in run["spec"]["env"]] == ["b", "2029-12-31T20:00:00-05:00"]
    assert run["spec"]["newField"] == 1
    assert {"team": "a", "sparkish.io/schedule-name": "job"}.items() <= run["metadata"]["labels"].items()
    assert [reference["name"] for reference in harness.status["active"]] == [FIRST_RUN]


def test_only_the_latest_missed_time_runs():
    harness = start_first_run()

    harness.run_at(100_000 * 60 + 30)

    assert harness.started_minutes == [60, 100_000 * 60]
    assert harness.event_reasons == ["RunCreated", "RunMissed", "RunCreated"]


@pytest.mark.parametrize(
    ("deadline", "delay", "expected_minutes"), [(0, 0.5, [60]), (60, 60, [60]), (60, 61, [])]
)
def test_starting_deadline_skips_a_late_run(deadline, delay, expected_minutes):
    harness = ScheduleHarness(startingDeadlineSeconds=deadline)
    for minutes in (0, 60 + delay / 60, 70):
        harness.run_at(minutes)

    assert harness.started_minutes == expected_minutes
    assert harness.event_reasons == ["RunCreated" if expected_minutes else "RunMissed"]


def test_forbid_delays_a_run_until_the_previous_one_has_finished():
    harness = start_first_run(concurrencyPolicy="Forbid")

    harness.run_at(120)
    assert (harness.ready_reason, harness.status["nextScheduleTime"]) == ("Waiting", "2030-01-01T02:00:00Z")
    harness.finish_run(FIRST_RUN)
    harness.run_at(130)

    assert (harness.started_minutes, harness.ready_reason) == ([60, 120], "Scheduled")


@pytest.mark.parametrize("is_node_down", [False, True])
def test_replace_waits_for_the_deleted_runs_pods_across_a_restart(is_node_down):
    harness = start_first_run(concurrencyPolicy="Replace")

    harness.run_at(120)
    harness.restart_operator()
    assert harness.run_at(121) == 90
    assert harness.list_names() == []
    if not is_node_down:
        harness.remove_object(*harness.list_names("Pod"))
    harness.run_at(122.5 if is_node_down else 121)

    assert harness.list_names() == [SECOND_RUN]


def test_history_limits_keep_the_newest_runs_of_each_outcome():
    harness = ScheduleHarness(successfulRunsHistoryLimit=0, failedRunsHistoryLimit=2)
    for hour, state in enumerate(("Failed", "Failed", "Complete", "Failed", "Complete"), start=1):
        harness.run_at(hour * 60)
        harness.finish_run(harness.list_names()[-1], state)
    harness.run_at(301)

    assert harness.list_names() == [SECOND_RUN, "job-20300101-040000"]
    assert harness.status["lastSuccessfulTime"] == "2030-01-01T05:00:00Z"
    assert harness.status["lastFailedTime"] == "2030-01-01T04:00:00Z"


def test_resuming_runs_the_latest_time_of_the_suspension():
    harness = ScheduleHarness(suspend=True)

    assert harness.run_at(130) is None
    assert (harness.ready_reason, harness.list_names()) == ("Suspended", [])
    harness.edit_spec(suspend=False)
    harness.run_at(131)

    assert harness.started_minutes == [120]


@pytest.mark.parametrize("is_suspended", [False, True])
def test_missed_time_is_reported_if_the_status_had_no_next_time(is_suspended):
    harness = ScheduleHarness(startingDeadlineSeconds=60, suspend=is_suspended)
    if is_suspended:
        harness.run_at(0)
        harness.edit_spec(suspend=False)

    harness.run_at(70)
    harness.run_at(71)

    assert harness.event_reasons.count("RunMissed") == 1
    assert "01:00:00" in harness.event_messages[-1]


def test_delayed_run_that_an_edit_drops_is_reported_with_that_cause():
    harness = start_first_run(concurrencyPolicy="Forbid")
    harness.run_at(120)

    harness.edit_spec(schedule="@daily")
    harness.run_at(121)

    assert harness.event_reasons[-1] == "RunMissed"
    assert "was edited" in harness.event_messages[-1]


@pytest.mark.parametrize(
    ("new_schedule", "edit_minute", "expected_minutes"),
    [
        ("30 * * * *", 100, [60, 150]),
        ("@every 45m", 100, [60, 145]),
        # The operator sees the edit only after a run has become due.
        ("0 1,2 * * *", 121, [60, 120]),
    ],
)
def test_edited_schedule_does_not_run_for_a_time_before_the_edit(new_schedule, edit_minute, expected_minutes):
    harness = start_first_run()

    harness.edit_spec(schedule=new_schedule)
    harness.run_at(edit_minute)
    harness.run_at(150)

    assert harness.started_minutes == expected_minutes


def test_schedule_that_is_being_deleted_creates_no_run_and_is_not_reported_as_suspended():
    harness = start_first_run()
    harness.objects["job"]["metadata"]["deletionTimestamp"] = harness.now
    harness.edit_spec()

    harness.run_at(120)

    assert (harness.started_minutes, harness.event_reasons) == ([60], ["RunCreated"])


def test_invalid_spec_is_reported_once_and_before_any_run():
    harness = ScheduleHarness(schedule="0 24 * * *")
    assert [harness.run_at(0), harness.run_at(1)] == [None, None]

    template = {"spec": build_app(driver={"cores": 2, "coreLimit": 1})["spec"]}
    harness.edit_spec(schedule="@hourly", appTemplate=template)
    harness.run_at(2)

    assert harness.event_reasons == ["InvalidSchedule", "InvalidTemplate"]
    assert "coreLimit" in harness.status["conditions"][0]["message"]


@pytest.mark.parametrize("code", [403, 500])
def test_rejected_run_is_reported_and_retried_with_backoff(code):
    harness = ScheduleHarness()

    def reject_create(method):
        if method == "POST":
            raise KubeApiError(code, "", "denied by a webhook")

    harness.inject_fault = reject_create
    assert [harness.run_at(minutes) for minutes in (60, 61, 62)] == [1, 2, 4]
    harness.restart_operator()
    harness.run_at(63)
    assert "denied by a webhook" in harness.status["conditions"][0]["message"]
    harness.inject_fault = lambda method: None
    harness.run_at(64)

    assert (harness.event_reasons, harness.ready_reason) == (["RunRejected", "RunCreated"], "Scheduled")


def test_foreign_app_with_a_runs_name_is_neither_adopted_nor_deleted():
    harness = ScheduleHarness(concurrencyPolicy="Replace")
    harness.add_run(build_app(FIRST_RUN) | {"kind": "SparkishApp"})

    harness.run_at(60)
    assert harness.ready_reason == "RunRejected"
    harness.run_at(120)

    assert harness.list_names() == [FIRST_RUN, SECOND_RUN]


def test_former_leader_does_not_repeat_a_run_that_has_been_deleted():
    harness = ScheduleHarness(successfulRunsHistoryLimit=0)
    harness.run_at(0)
    frozen_reconciler = harness.reconciler
    harness.restart_operator()
    harness.run_at(60)
    harness.finish_run(FIRST_RUN)
    harness.run_at(61)

    harness.reconciler = frozen_reconciler
    harness.run_at(62)

    assert (harness.started_minutes, harness.list_names()) == ([60], [])


def test_manual_run_counts_as_active_but_not_as_a_scheduled_run():
    harness = ScheduleHarness(concurrencyPolicy="Forbid")
    harness.add_run(build_manual_run(get_schedule(harness), START_TIME + timedelta(hours=1)))

    harness.run_at(60)
    assert harness.ready_reason == "Waiting"
    harness.finish_run("job-manual-")
    harness.run_at(61)

    assert harness.started_minutes == [60]


def test_gauges_show_a_failure_and_an_overdue_run():
    harness, registry = start_first_run(startingDeadlineSeconds=10), CollectorRegistry()
    registry.register(ScheduleCollector(harness.store))
    harness.finish_run(FIRST_RUN, "Failed")
    harness.run_at(200)

    samples = {sample.name: sample.value for metric in registry.collect() for sample in metric.samples}

    assert samples == {
        "sparkish_schedule_ready": 1,
        "sparkish_schedule_last_run_failed": 1,
        "sparkish_schedule_last_run_timestamp_seconds": START_TIME.timestamp() + 3600,
        "sparkish_schedule_next_run_timestamp_seconds": START_TIME.timestamp() + 7200,
    }


def test_queue_records_a_run_that_its_ttl_deleted_and_reacts_to_a_pods_removal():
    async def deliver_events():
        harness.deliver_events()
        # The worker runs in the next iteration of the event loop, and never waits for a request.
        await asyncio.sleep(0)

    async def run_queue():
        context = ScheduleContext(harness, harness.store, harness, lambda: harness.now)
        queue = ScheduleQueue(context, on_error=lambda: pytest.fail("a reconcile failed"))
        queue.start()
        harness.now += timedelta(hours=1)
        await deliver_events()
        assert harness.list_names() == []
        harness.remove_object(*harness.list_names("Pod"))
        await deliver_events()
        harness.start_runs()
        harness.finish_run(SECOND_RUN)
        harness.remove_object(SECOND_RUN)
        await deliver_events()
        queue.stop()

    harness = start_first_run(concurrencyPolicy="Replace")
    asyncio.run(run_queue())

    assert harness.status["lastSuccessfulTime"] == "2030-01-01T02:00:00Z"


@pytest.mark.parametrize("policy", ["Allow", "Forbid", "Replace"])
def test_each_time_starts_once_despite_kills_lost_responses_and_deletions(policy):
    for seed in range(25):
        simulate_faults(policy, seed)


def simulate_faults(policy, seed):
    """Inject a random event before and after each write. Every third hour ends without faults."""
    rng = random.Random(seed)
    history_limit = rng.choice((0, 2))
    harness = ScheduleHarness(concurrencyPolicy=policy, successfulRunsHistoryLimit=history_limit)

    def change_cluster():
        if rng.random() < 0.3:
            harness.deliver_events()
        harness.start_runs()
        assert policy == "Allow" or len(harness.list_names("Pod")) <= 1, seed
        for name in harness.list_names():
            if rng.random() < 0.2 and harness.objects[name].get("status") == {"state": "Running"}:
                harness.finish_run(name, rng.choice(("Complete", "Failed")))
            if rng.random() < 0.2:
                harness.remove_object(name)

    def inject_fault(method):
        change_cluster()
        if rng.random() < 0.3:
            raise rng.choice((OperatorKilled(), KubeApiError(0, "", "no response")))

    def stop_runs():
        for name in harness.list_names():
            if harness.objects[name].get("status") == {"state": "Running"}:
                harness.finish_run(name)
        for name in harness.list_names("Pod"):
            harness.remove_object(name)

    for hour in range(1, 10):
        harness.now, harness.inject_fault = START_TIME + timedelta(hours=hour), inject_fault
        for _ in range(rng.randint(1, 6)):
            try:
                harness.reconcile_schedule()
            except OperatorKilled:
                harness.restart_operator()
            except KubeApiError:
                pass
            change_cluster()
        for name in harness.list_names("Pod"):
            if "deletionTimestamp" in harness.objects[name]["metadata"]:
                harness.remove_object(name)
        if hour % 3 == 0:
            harness.inject_fault = lambda method: None
            for minute in (1, 2, 3):
                stop_runs()
                harness.run_at(hour * 60 + minute)
            assert harness.status["lastScheduleTime"] == f"2030-01-01T{hour:02}:00:00Z", seed
    assert len(harness.started_minutes) == len(set(harness.started_minutes)), seed
    assert harness.started_minutes, seed
