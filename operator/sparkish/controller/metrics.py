"""The operator's Prometheus metrics. No label names an app, which keeps their cardinality low."""

import collections
import math
from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from sparkish.controller.gateway.server import Gateway
from sparkish.controller.kube.store import ClusterStore
from sparkish.controller.types import labels
from sparkish.controller.types.objects import SparkishApp
from sparkish.controller.types.status import AppStatus
from sparkish.model.usage import AppUsage

_START_SECONDS_BUCKETS = (1, 2, 3, 5, 10, 30, 60, 300, 1800)
_PEAK_BYTES_BUCKETS = tuple(1 << exponent for exponent in range(28, 39, 2))
_MEMORY_RATIO_BUCKETS = (0.1, 0.25, 0.5, 0.75, 0.9)


class OperatorMetrics(Collector):
    """Owns the metrics registry.

    Reconcilers increment the counters. The gauges are computed from the store and the gateway at each scrape.
    A standby has an empty store and no reconcilers, so a sum over the replicas counts nothing twice.
    """

    def __init__(self, store: ClusterStore, gateway: Gateway) -> None:
        self._store = store
        self._gateway = gateway
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self._finished_apps = self._create_counter(
            "sparkish_apps_finished", "Finished apps, by the reason of the outcome.", "namespace", "reason"
        )
        self._tasks = self._create_counter(
            "sparkish_tasks", "Tasks, by locality level.", "namespace", "locality"
        )
        self._read_bytes = self._create_counter(
            "sparkish_read_bytes",
            "Bytes of shuffle, cache and node data read, by network distance.",
            "namespace",
            "distance",
        )
        self._requested_core_seconds = self._create_counter(
            "sparkish_requested_core_seconds",
            "The pods' CPU requests times their lifetimes, by whether their image measures its usage.",
            "namespace",
            "role",
            "measured",
        )
        self._used_core_seconds = self._create_counter(
            "sparkish_used_core_seconds", "The CPU time that the pods have used.", "namespace", "role"
        )
        self._peak_memory = self._create_peak_histogram("memory_bytes", "memory", _PEAK_BYTES_BUCKETS)
        self._peak_memory_ratio = self._create_peak_histogram(
            "memory_ratio", "memory, as a fraction of the limit,", _MEMORY_RATIO_BUCKETS
        )
        self._peak_scratch = self._create_peak_histogram(
            "scratch_bytes", "scratch space", _PEAK_BYTES_BUCKETS
        )
        self._reconcile_errors = self._create_counter(
            "sparkish_failed_passes", "Reconciles that failed and were requeued."
        )
        self._start_seconds = Histogram(
            "sparkish_start_seconds",
            "Seconds from the creation of an attempt to the start of its script.",
            buckets=_START_SECONDS_BUCKETS,
            registry=self.registry,
        )
        self._leader = Gauge(
            "sparkish_leader", "1 if this replica is the leader, and 0 if it is not.", registry=self.registry
        )

    def record_leadership(self) -> None:
        self._leader.set(1)

    def record_reconcile_error(self) -> None:
        self._reconcile_errors.inc()

    def record_status_update(self, app: SparkishApp, new_status: AppStatus, timestamp: float) -> None:
        """Add the increase from `app.status` to `new_status`, which was written at Unix time `timestamp`."""
        namespace, old_status, attempt = app.metadata.namespace, app.status, new_status.attempt
        if attempt and new_status.is_finished and not old_status.is_finished:
            self._finished_apps.labels(namespace, attempt.end_reason).inc()
        if attempt and new_status.state == "Running" and old_status.state != "Running":
            self._start_seconds.observe(timestamp - attempt.created_at.timestamp())
        for locality, task_count in new_status.tasks.by_locality.items():
            new_task_count = task_count - old_status.tasks.by_locality.get(locality, 0)
            self._tasks.labels(namespace, locality).inc(max(new_task_count, 0))
        for distance in new_status.bytes.__struct_fields__:
            new_bytes = getattr(new_status.bytes, distance) - getattr(old_status.bytes, distance)
            self._read_bytes.labels(namespace, distance).inc(max(new_bytes, 0))
        self._record_usage(namespace, old_status, new_status)

    def _record_usage(self, namespace: str, old_status: AppStatus, new_status: AppStatus) -> None:
        old_usage, usage = old_status.usage or AppUsage(), new_status.usage
        if usage is None or usage.allocation is None:
            return
        # A driver of release 0.1.0 reports its progress, but no usage.
        is_measured = usage.driver.used_core_seconds is not None or not new_status.progress
        for role in (labels.DRIVER, labels.EXECUTOR):
            old, new = getattr(old_usage, role), getattr(usage, role)
            if (increase := (new.requested_core_seconds or 0) - (old.requested_core_seconds or 0)) > 0:
                self._requested_core_seconds.labels(namespace, role, str(is_measured).lower()).inc(increase)
            if (increase := (new.used_core_seconds or 0) - (old.used_core_seconds or 0)) > 0:
                self._used_core_seconds.labels(namespace, role).inc(increase)
            if not new_status.is_finished or old_status.is_finished:
                continue
            if new.peak_memory_bytes is not None:
                limit_bytes = getattr(usage.allocation, role).memory_bytes
                self._peak_memory.labels(namespace, role).observe(new.peak_memory_bytes)
                self._peak_memory_ratio.labels(namespace, role).observe(new.peak_memory_bytes / limit_bytes)
            if new.peak_scratch_bytes is not None:
                self._peak_scratch.labels(namespace, role).observe(new.peak_scratch_bytes)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        app_counts: collections.Counter[tuple[str, str]] = collections.Counter()
        executor_counts: collections.Counter[str] = collections.Counter()
        waiting_since: dict[str, float] = {}
        for app in self._store.iter_apps():
            if (attempt := app.status.active_attempt) and not attempt.is_script_started:
                oldest_timestamp = waiting_since.get(app.metadata.namespace, math.inf)
                waiting_since[app.metadata.namespace] = min(oldest_timestamp, attempt.created_at.timestamp())
            app_counts[app.metadata.namespace, app.status.state or "Starting"] += 1
            executor_counts[app.metadata.namespace] += app.status.executors.ready
        app_gauge = GaugeMetricFamily(
            "sparkish_apps", "SparkishApp objects, by status.state.", labels=("namespace", "state")
        )
        for label_values, app_count in app_counts.items():
            app_gauge.add_metric(label_values, app_count)
        yield app_gauge
        executor_gauge = GaugeMetricFamily(
            "sparkish_executors", "Executors that are registered with a driver.", labels=("namespace",)
        )
        for namespace, executor_count in executor_counts.items():
            executor_gauge.add_metric((namespace,), executor_count)
        yield executor_gauge
        waiting_gauge = GaugeMetricFamily(
            "sparkish_waiting_since_timestamp_seconds",
            "The creation time of the oldest attempt whose script has not started.",
            labels=("namespace",),
        )
        for namespace, timestamp in waiting_since.items():
            waiting_gauge.add_metric((namespace,), timestamp)
        yield waiting_gauge
        yield GaugeMetricFamily(
            "sparkish_connections", "Pods connected to the operator.", self._gateway.count_connections()
        )

    def _create_peak_histogram(self, name: str, subject: str, buckets: Sequence[float]) -> Histogram:
        help_text = f"The peak {subject} of any one pod, observed once for each finished app and role."
        return Histogram(
            f"sparkish_peak_{name}", help_text, ("namespace", "role"), buckets=buckets, registry=self.registry
        )

    def _create_counter(self, name: str, help_text: str, *label_names: str) -> Counter:
        return Counter(name, help_text, label_names, registry=self.registry)
