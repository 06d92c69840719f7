"""Checks the numbers in the findings of random runs against the tables, which are recomputed from the JSON.

Time advances in ticks of 0.25 s, so that the expected values can be counted tick by tick.
"""

import json
import random
import re
from itertools import count

import pytest

from sparkish.model import events
from sparkish.model.reports import TaskMetrics
from sparkish.status.store import AppStatusStore
from sparkish.ui.formatting import format_bytes, format_duration
from sparkish.ui.web.page import encode_page_data
from tests.unit.status.event_builder import EventBuilder

TICK_SECONDS = 0.25
LOW_LIMITS = {"spark.ui.retainedJobs": "4", "spark.ui.retainedStages": "4", "spark.ui.retainedTasks": "10"}


class RandomRun(EventBuilder):
    """Concurrent one-stage jobs on executors that come and go. The run ends at a random tick."""

    def __init__(self, seed):
        super().__init__(executors=())
        self.rng = random.Random(seed)
        self.executor_ids, self.new_executor_ids = [], map(str, count())
        # By job ID: the partitions without a running or successful task. By task's fields: its start and end.
        self.pending_partitions, self.running_tasks = {}, {}
        job_probability = self.rng.choice([0.01, 0.05, 0.15])
        for _ in range(self.rng.randint(20, 400)):
            self.end_tasks()
            self.change_executors()
            if self.rng.random() < job_probability:
                task_count = self.rng.choice([1, 3, 8])
                self.start_job(task_count, name=f"collect at job.py:{self.rng.randint(1, 6)}")
                self.pending_partitions[self.job_id] = list(range(task_count))
            self.launch_tasks()
            self.now += TICK_SECONDS
        self.add_event(events.Heartbeat, 0)

    def change_executors(self):
        if len(self.executor_ids) < 3 and self.rng.random() < 0.06:
            self.executor_ids.append(executor_id := next(self.new_executor_ids))
            self.add_event(events.ExecutorAdded, executor_id, f"node{executor_id}", None, 2)
        elif self.executor_ids and self.rng.random() < 0.02:
            executor_id = self.executor_ids.pop()
            for task in [task for task in self.running_tasks if task[5] == executor_id]:
                self.end_task(task, "executor-lost", error="Its node was deleted")
            self.add_event(events.ExecutorRemoved, executor_id, "Its node was deleted", False)

    def launch_tasks(self):
        for executor_id in self.executor_ids:
            job_ids = [job_id for job_id, partitions in self.pending_partitions.items() if partitions]
            if job_ids and sum(task[5] == executor_id for task in self.running_tasks) < 2:
                self.stage_id = self.rng.choice(job_ids)
                task = self.start_task(self.pending_partitions[self.stage_id].pop(), executor_id)
                tick_count = self.rng.choice([1, 1, 1, 2, 2, 3, 30])
                self.running_tasks[task] = self.now, self.now + tick_count * TICK_SECONDS

    def end_tasks(self):
        for task in [task for task, (_, end_time) in self.running_tasks.items() if end_time <= self.now]:
            if self.rng.random() < 0.1:
                self.end_task(task, "failed", error=f"KeyError: {self.rng.randint(0, 2)}", traceback="text")
            else:
                metrics = TaskMetrics(bytes_spilled=self.rng.choice([0, 1 << 20]), cpu_seconds=0.1)
                self.end_task(task, "succeeded", metrics=metrics)
        busy_job_ids = {task[1] for task in self.running_tasks}
        for job_id in [job_id for job_id in self.pending_partitions if job_id not in busy_job_ids]:
            if not self.pending_partitions[job_id] or self.rng.random() < 0.02:
                self.job_id = self.stage_id = job_id
                self.end_job(error="It failed" if self.pending_partitions.pop(job_id) else None)

    def end_task(self, task, outcome, **fields):
        start_time, _ = self.running_tasks.pop(task)
        self.add_event(events.TaskEnded, *task, outcome, self.now - start_time, **fields)
        if outcome != "succeeded":
            self.pending_partitions[task[1]].append(task[3])


def load_page_data(run, conf):
    store = AppStatusStore(conf, retain_history=True)
    for event in run.events:
        store.on_events([event])
    return json.loads(encode_page_data(store.get_snapshot()))


def get_active_ticks(app, rows):
    """Return the ticks during which one of the table's `rows` was active."""
    spans = [(row["start"], app["seconds"] if row["end"] is None else row["end"]) for row in rows]
    return {
        tick for start, end in spans for tick in range(int(start / TICK_SECONDS), int(end / TICK_SECONDS))
    }


def list_stage_tasks(stage_id, run):
    """Return (partition, seconds, outcome) for each attempt of the stage, including the running ones."""
    return [
        (event.partition, event.duration_seconds, event.outcome)
        for event in run.events
        if isinstance(event, events.TaskEnded) and event.stage_id == stage_id
    ] + [
        (task[3], run.now - start_time, "running")
        for task, (start_time, _) in run.running_tasks.items()
        if task[1] == stage_id
    ]


def check_time_breakdown(app, run, finding, percent, activity):
    job_ticks = get_active_ticks(app, app["jobs"])
    wait_ticks = job_ticks - get_active_ticks(app, app["executors"])
    parts = {
        "waiting for an executor": len(wait_ticks) * TICK_SECONDS,
        "running jobs": len(job_ticks - wait_ticks) * TICK_SECONDS,
        "in the driver with no job": app["seconds"] - len(job_ticks) * TICK_SECONDS,
    }
    assert parts[activity] == max(parts.values())
    assert percent == f"{parts[activity] / app['seconds']:.0%}"
    listed_parts = ", ".join(
        f"{format_duration(seconds)} {label}" for label, seconds in parts.items() if seconds
    )
    assert finding["detail"].startswith(f"Of {format_duration(app['seconds'])}: {listed_parts}.")


def check_slowest_call_site(app, run, finding, stage_id, stage_count, percent):
    stages = [stage for stage in app["stages"] if finding["detail"].startswith(f"{stage['name']}: ")]
    assert len(stages) == int(stage_count or 1) and stage_id in (None, str(stages[0]["id"]))
    seconds = len(get_active_ticks(app, stages)) * TICK_SECONDS
    job_seconds = len(get_active_ticks(app, app["jobs"])) * TICK_SECONDS
    assert percent == f"{seconds / job_seconds:.0%}"
    assert f": {format_duration(seconds)} of {format_duration(job_seconds)}" in finding["detail"]
    running_rows = [stage | {"start": stage["start"] + stage["wait_seconds"]} for stage in app["stages"]]
    tick_counts = {
        stage["name"]: len(
            get_active_ticks(app, [row for row in running_rows if row["name"] == stage["name"]])
        )
        for stage in app["stages"]
    }
    assert tick_counts[stages[0]["name"]] == max(tick_counts.values())


def check_slowest_task(app, run, finding, partition, stage_id, running_duration):
    tasks = [task for task in list_stage_tasks(int(stage_id), run) if task[2] in ("succeeded", "running")]
    max_seconds = max(
        seconds for _, seconds, outcome in tasks if not running_duration or outcome == "running"
    )
    assert (int(partition), max_seconds, "running" if running_duration else "succeeded") in tasks
    assert (running_duration or finding["detail"].partition(";")[0]) == format_duration(max_seconds)


def check_failed_attempts(app, run, finding, attempt_count):
    assert int(attempt_count) == sum(stage["work"]["failed"] for stage in app["stages"])
    assert int(attempt_count) == sum(map(int, re.findall(r"^\d+", finding["detail"], re.MULTILINE)))


def check_failed_job(app, run, finding, job_id):
    assert app["jobs"][int(job_id)]["outcome"] == "failed" and finding["level"] == "warning"


def check_other_failed_jobs(app, run, finding, job_count, listed_count):
    assert int(job_count) + listed_count == sum(job["outcome"] == "failed" for job in app["jobs"])


def check_lost_executors(app, run, finding, executor_count):
    tasks = [event for event in run.events if isinstance(event, events.TaskEnded)]
    assert int(executor_count) == len({task.executor_id for task in tasks if task.outcome == "executor-lost"})


def check_spill(app, run, finding, size):
    assert size == format_bytes(sum(stage["work"]["spilled"] for stage in app["stages"]))
    if (stage_id := finding["stage_id"]) is not None:
        assert f"spilled {format_bytes(app['stages'][stage_id]['work']['spilled'])}." in finding["detail"]


def check_idle_slots(app, run, finding, stage_id, task_count):
    assert app["stages"][int(stage_id)]["num_tasks"] == int(task_count)


CHECKS = {
    r"(\d+%) of the time was spent (.+)": check_time_breakdown,
    r"(?:Stage (\d+)|(\d+) stages? of one call site) [a-z ]+ (\d+%) .+ in jobs": check_slowest_call_site,
    r"Partition (\d+) of stage (\d+) (?:took .+|is still running after (.+))": check_slowest_task,
    r"(\d+) task attempts? failed": check_failed_attempts,
    r"Job (\d+) failed: .+": check_failed_job,
    r"(\d+) (?:other )?jobs? failed": check_other_failed_jobs,
    r"(\d+) executors? lost": check_lost_executors,
    r"Tasks spilled (.+) to disk": check_spill,
    r"Stage (\d+) had (\d+) tasks? for \d+ task slots": check_idle_slots,
}


@pytest.mark.parametrize("conf", [{}, LOW_LIMITS], ids=["all retained", "evicted"])
def test_findings_agree_with_the_complete_tables(conf):
    used_checks = set()
    for seed in range(60):
        run = RandomRun(seed)
        app, findings = load_page_data(run, {}), load_page_data(run, conf)["findings"]
        for finding in findings if app["stages"] else ():
            matches = [(re.fullmatch(pattern, finding["title"]), check) for pattern, check in CHECKS.items()]
            ((arguments, check),) = [(match.groups(), check) for match, check in matches if match]
            if check is check_other_failed_jobs:
                arguments += (sum(other["title"].startswith("Job ") for other in findings),)
            check(app, run, finding, *arguments)
            used_checks.add(check)
        for executor in app["executors"]:
            check_task_time(app, run, executor["id"])
    assert used_checks == set(CHECKS.values())


def check_task_time(app, run, executor_id):
    ended_tasks = [event for event in run.events if isinstance(event, events.TaskEnded)]
    seconds = sum(task.duration_seconds for task in ended_tasks if task.executor_id == executor_id)
    seconds += sum(
        run.now - start for task, (start, _) in run.running_tasks.items() if task[5] == executor_id
    )
    assert app["work_by_executor"].get(executor_id, {"seconds": 0})["seconds"] == seconds
