"""Builds sequences of scheduler events, for tests of the status store and the views."""

from itertools import count

from sparkish.model import events
from sparkish.model.locality import Locality
from sparkish.status.store import AppStatusStore


class EventBuilder:
    """Appends events to `events`. Tasks belong to the job and stage in `job_id` and `stage_id`.

    The clock `now` starts at `start_time`, so that a test fails if a view does not subtract it.
    """

    def __init__(
        self,
        app_name="test",
        executors=(("1", "node1", "zone-a"), ("2", "node2", "zone-b")),
        start_time=100.0,
    ):
        self.now = start_time
        self.events = [events.ApplicationStarted(self.now, "app-1", app_name, "local", 1_700_000_000.0)]
        self.events += [events.ExecutorAdded(self.now, *executor, 2) for executor in executors]
        self.job_id = self.stage_id = None
        self.job_ids, self.stage_ids, self._task_ids = count(), count(), count()

    def add_event(self, event_type, *fields, **named_fields):
        self.events.append(event_type(self.now, *fields, **named_fields))

    def start_job(self, task_count, name="collect at job.py:3", pool="default", **job_fields):
        """Start a job with one stage."""
        self.job_id, self.stage_id = next(self.job_ids), next(self.stage_ids)
        self.add_event(events.JobStarted, self.job_id, name, [self.stage_id], pool, **job_fields)
        self.add_event(events.StageSubmitted, self.stage_id, 0, self.job_id, name, task_count, [], pool)

    def start_task(self, partition, executor_id="1", attempt=0, locality=Locality.NO_PREF):
        """Return the fields that `TaskStarted` and `TaskEnded` share."""
        fields = (next(self._task_ids), self.stage_id, 0, partition, attempt, executor_id, locality)
        self.add_event(events.TaskStarted, *fields)
        return fields

    def run_task(
        self,
        partition,
        seconds,
        outcome="succeeded",
        executor_id="1",
        attempt=0,
        locality=Locality.NO_PREF,
        **end_fields,
    ):
        fields = self.start_task(partition, executor_id, attempt, locality)
        self.now += seconds
        self.add_event(events.TaskEnded, *fields, outcome, seconds, **end_fields)

    def end_job(self, error=None):
        self.add_event(events.StageEnded, self.stage_id, 0, error)
        self.add_event(events.JobEnded, self.job_id, "failed" if error else "succeeded", error)

    def run_job(self, task_durations, **job_fields):
        """Run a job whose tasks run in sequence, alternately on executors 1 and 2."""
        self.start_job(len(task_durations), **job_fields)
        for partition, seconds in enumerate(task_durations):
            self.run_task(partition, seconds, executor_id=str(1 + partition % 2))
        self.end_job()
        return self

    def end_application(self, outcome="succeeded", exit_code=0, **end_fields):
        self.add_event(events.ApplicationEnded, outcome, exit_code, **end_fields)
        return self

    def pop_events(self):
        """Return the events that were added since the last call."""
        new_events, self.events = self.events, []
        return new_events

    def build_snapshot(self):
        store = AppStatusStore({}, retain_history=True)
        store.on_events(self.events)
        return store.get_snapshot()
