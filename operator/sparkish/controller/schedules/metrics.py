"""The Prometheus gauges of each schedule, for alerts. They are computed from the store at each scrape."""

from collections.abc import Iterator
from datetime import datetime

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from sparkish.controller.kube.store import ClusterStore
from sparkish.controller.schedules.plan import find_first_unstarted_time
from sparkish.controller.types.schedule import ScheduledSparkishApp

_HELP_TEXTS = {
    "ready": "1 if the Ready condition is true, and 0 if it is false.",
    "last_run_failed": "1 if the latest finished run failed, and 0 if it completed.",
    "last_run_timestamp_seconds": "The scheduled time of the latest run.",
    "last_success_timestamp_seconds": "When a run last completed.",
    "next_run_timestamp_seconds": "The first scheduled time after the latest run, even if overdue.",
}


class ScheduleCollector(Collector):
    def __init__(self, store: ClusterStore) -> None:
        self._store = store

    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauges = {
            name: GaugeMetricFamily(f"sparkish_schedule_{name}", help_text, labels=("namespace", "schedule"))
            for name, help_text in _HELP_TEXTS.items()
        }
        for schedule in self._store.iter_schedules():
            for name, value in _compute_samples(schedule).items():
                if value is not None:
                    number = value.timestamp() if isinstance(value, datetime) else float(value)
                    gauges[name].add_metric((schedule.metadata.namespace, schedule.name), number)
        yield from gauges.values()


def _compute_samples(schedule: ScheduledSparkishApp) -> dict[str, bool | datetime | None]:
    status, condition = schedule.status, schedule.status.ready_condition
    end_time = max(filter(None, (status.last_failed_time, status.last_successful_time)), default=None)
    return {
        "ready": condition.status == "True" if condition else None,
        "last_run_failed": end_time == status.last_failed_time if end_time else None,
        "last_run_timestamp_seconds": status.last_schedule_time,
        "last_success_timestamp_seconds": status.last_successful_time,
        "next_run_timestamp_seconds": find_first_unstarted_time(schedule),
    }
