"""The reconcile of one app: take a snapshot, write the next status, and only then act on that status.

This module does the I/O around the pure decisions. A failed request aborts the reconcile, and the next one
starts again from the observed state.
"""

from __future__ import annotations

import asyncio
import logging
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from sparkish.controller.admission.queue import AdmissionDecision, AdmissionQueue, get_queue_status_interval
from sparkish.controller.admission.workload import build_workload, get_admission_timer
from sparkish.controller.config import OperatorConfig
from sparkish.controller.gateway.responses import build_agent_responses, build_driver_responses
from sparkish.controller.gateway.server import Gateway, PodConnection
from sparkish.controller.kube.client import KubeClient, build_object_path
from sparkish.controller.kube.events import EventRecorder, WarningEventPoller
from sparkish.controller.kube.log_archive import DeletedPodArchiver, archive_driver_log
from sparkish.controller.kube.store import ClusterStore
from sparkish.controller.metrics import OperatorMetrics
from sparkish.controller.reconcile.apply import PlanApplier
from sparkish.controller.reconcile.lifecycle import compute_next_status, list_status_timers
from sparkish.controller.reconcile.plan import build_plan
from sparkish.controller.reconcile.usage import compute_usage
from sparkish.controller.reconcile.validation import diagnose_ignored_conf
from sparkish.controller.state.connectivity import compute_wait_times, list_wait_timers
from sparkish.controller.state.diagnostics import select_children_to_poll
from sparkish.controller.state.run_record import is_log_tail_due, update_history_status
from sparkish.controller.state.snapshot import AppSnapshot, AttemptResources, build_attempt_resources
from sparkish.controller.state.wait_times import WaitTimes
from sparkish.controller.timers import Timer, compute_requeue_after
from sparkish.controller.types.history_location import build_location_config_map
from sparkish.controller.types.objects import DriverJob, Pod, SparkishApp
from sparkish.controller.types.spec import KubeStruct
from sparkish.controller.types.status import AppStatus, Cause, LogTail
from sparkish.util.backoff import Backoff
from sparkish.util.kube_api import KubeApiError, is_server_unavailable
from sparkish.util.recent_set import RecentSet
from sparkish.wire.tls.certificate_authority import CertificateAuthority

_STATUS_WRITE_INTERVAL_SECONDS = 2
# The usage changes for as long as an app has pods. Any other write includes it.
_USAGE_WRITE_INTERVAL_SECONDS = 60
_LOG_ARCHIVE_TRY_COUNT = 3
_LOG_ARCHIVE_BACKOFF = Backoff(initial_delay=0.5, max_delay=2)

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ControllerContext:
    """The components that all reconcilers share."""

    config: OperatorConfig
    client: KubeClient
    store: ClusterStore
    gateway: Gateway
    admission_queue: AdmissionQueue
    authority: CertificateAuthority
    event_recorder: EventRecorder
    metrics: OperatorMetrics
    # Shared, because a finished app's reconciler is discarded between events.
    archived_pod_uids: RecentSet = field(default_factory=RecentSet)
    deleted_pod_archiver: DeletedPodArchiver = field(default_factory=DeletedPodArchiver)
    # By app UID, the last lines of a driver whose attempt may yet turn out to have failed.
    pending_log_tails: dict[str, LogTail] = field(default_factory=dict)


class ReconcileResult(NamedTuple):
    # The seconds until the next reconcile if no event triggers one earlier. None waits for an event.
    requeue_after: float | None = None
    # The CPU time of the decisions, by which the work queue throttles a large app.
    cpu_seconds: float = 0.0


class AppReconciler:
    """Reconciles one app. The work queue never runs two reconciles of the same app concurrently.

    None of its state needs to survive a restart: a new reconciler at worst retries a request early.
    """

    def __init__(self, context: ControllerContext, app: SparkishApp) -> None:
        self._context = context
        self._app_uid = app.uid
        self._applier = PlanApplier(context.client, context.store, context.authority)
        self._event_poller = WarningEventPoller(context.client)
        # The status in the API, and the latest computed one. After a successful reconcile they differ only
        # in conditions and counts whose write is being delayed.
        self._stored_status = self._computed_status = app.status
        self._status_written_at = datetime.min.replace(tzinfo=UTC)
        self._wait_times = WaitTimes()

    def reset_quota_backoff(self) -> bool:
        """Shorten the backoff after a pod has released quota. Return whether the app is waiting for quota."""
        return self._applier.reset_quota_backoff()

    async def reconcile_app(self) -> ReconcileResult:
        """Run one reconcile. Raise KubeApiError if a request fails, in which case the caller must retry."""
        app = self._context.store.get_app(self._app_uid)
        self._close_stale_connections(app)
        if app is None or app.is_deleting:
            self._context.admission_queue.update_workload(self._app_uid, None)
            self._context.pending_log_tails.pop(self._app_uid, None)
            return ReconcileResult()
        if app.status != self._stored_status:
            # Another writer has changed the status, or the response to an earlier write was lost.
            self._stored_status = self._computed_status = app.status
        connections = self._context.gateway.get_connections(self._app_uid)

        cpu_start = time.thread_time()
        snapshot = self._build_snapshot(app, connections)
        status, resources, decision, timers = self._advance_status(snapshot)
        cpu_seconds = time.thread_time() - cpu_start

        if status != app.status:
            write_timer = Timer(self._status_written_at, _get_write_interval(app.status, status))
            if _has_lifecycle_change(app.status, status) or write_timer.has_expired(snapshot.now):
                await self._write_status(app, status)
            else:
                timers.append(write_timer)

        # The gateway marks the app as dirty for each message that arrived during the write, so a `Demand`
        # that is newer than `resources.demand` is applied by the next reconcile.
        cpu_start = time.thread_time()
        if resources:
            _send_responses(status, resources, connections)
        max_new_pods = self._applier.batch_size
        if rate_limit_delay := self._applier.get_rate_limit_delay():
            max_new_pods = 0
            timers.append(Timer(snapshot.now, rate_limit_delay))
        plan = build_plan(snapshot, status, resources, decision, max_new_pods)
        timers += plan.timers
        cpu_seconds += time.thread_time() - cpu_start

        if pod_to_stream := plan.deleted_driver_pod:
            self._context.deleted_pod_archiver.start_archiving(
                self._context.client, app, pod_to_stream, self._add_log_tail
            )
        active_resources = resources if status.active_attempt else None
        await self._applier.apply_plan(plan, active_resources)
        if plan.job:
            await self._publish_history_location(app)
        for pod in plan.pods_to_archive:
            await self._archive_log(app, pod)
        if plan.pods_to_archive:
            return ReconcileResult(0.0, cpu_seconds)
        if active_resources:
            children = select_children_to_poll(active_resources)
            timers += await self._event_poller.poll_children(children, snapshot.now)
        return ReconcileResult(self._compute_requeue_after(snapshot, timers), cpu_seconds)

    def _close_stale_connections(self, app: SparkishApp | None) -> None:
        """Reject the pods of attempts that are not active, or disconnect all pods if `app` is unknown."""
        gateway = self._context.gateway
        for connection in gateway.get_connections(self._app_uid):
            if app is None:
                connection.abort()
            elif rejection := gateway.get_rejection(connection.peer):
                connection.send_response(rejection)

    def _build_snapshot(self, app: SparkishApp, connections: list[PodConnection]) -> AppSnapshot:
        children = self._context.store.get_children(app)
        driver_sessions = (connection.driver_session for connection in connections)
        agent_hellos = (connection.agent_hello for connection in connections)
        preparations = (connection.preparation for connection in connections)
        return AppSnapshot(
            config=self._context.config,
            now=datetime.now(UTC),
            topology=self._context.store.get_topology(),
            priorities=self._context.store.get_priorities(),
            app=app,
            jobs=[child for child in children if isinstance(child, DriverJob)],
            pods=[child for child in children if isinstance(child, Pod)],
            driver_sessions={session.hello.pod_name: session for session in driver_sessions if session},
            waiting_agents={hello.executor_id: hello for hello in agent_hellos if hello},
            preparation_steps={message.pod_name: message.step for message in preparations if message},
            create_backoff=self._applier.create_backoff,
            crash_backoff=self._applier.crash_backoff,
            placeholder_timer=self._applier.placeholder_timer,
            archived_pod_uids=self._context.archived_pod_uids,
            wait_times=self._wait_times,
            warning_events=self._event_poller.warning_events,
        )

    def _advance_status(
        self, snapshot: AppSnapshot
    ) -> tuple[AppStatus, AttemptResources | None, AdmissionDecision, list[Timer]]:
        """Update the app's admission workload and `_computed_status`.

        Return that status, its attempt's resources, the admission decision, and the timers of both updates.
        """
        admission_queue, old_status = self._context.admission_queue, self._computed_status
        resources = build_attempt_resources(snapshot, old_status)
        workload = build_workload(snapshot, old_status, resources)
        decision = admission_queue.update_workload(self._app_uid, workload)
        old_resources = resources
        status, resources = compute_next_status(snapshot, old_status, resources, decision)
        status = self._apply_log_tail(update_history_status(status, resources))
        status = replace(status, usage=compute_usage(snapshot, old_status, old_resources, status))
        self._computed_status = status
        if _has_lifecycle_change(old_status, status):
            # Other apps are reconciled while the status is being written, and must see the new workload.
            workload = build_workload(snapshot, status, resources)
            decision = admission_queue.update_workload(self._app_uid, workload)
        self._wait_times = compute_wait_times(resources, decision.is_capacity_expected)
        timers = list_status_timers(snapshot, status) + list_wait_timers(snapshot, self._wait_times)
        if status.active_attempt and resources and resources.is_driver_scheduled:
            timers.append(Timer(snapshot.now, _USAGE_WRITE_INTERVAL_SECONDS))
        if workload and resources and (admission_timer := get_admission_timer(workload, resources)):
            timers.append(admission_timer)
        return status, resources, decision, timers

    def _add_log_tail(self, log_tail: LogTail) -> None:
        if self._context.store.get_app(self._app_uid):
            self._context.pending_log_tails[self._app_uid] = log_tail
            self._context.gateway.notify_handlers(self._app_uid)

    def _apply_log_tail(self, status: AppStatus) -> AppStatus:
        """Add the pending log tail to `status` if it is due. Forget it once it is stored or cannot be due."""
        if (log_tail := self._context.pending_log_tails.get(self._app_uid)) is None:
            return status
        if is_log_tail_due(status, log_tail):
            return msgspec.structs.replace(status, log_tail=log_tail)
        is_attempt_active = status.active_attempt and status.active_attempt.number == log_tail.attempt
        if not is_attempt_active and status.log_tail == self._stored_status.log_tail:
            del self._context.pending_log_tails[self._app_uid]
        return status

    async def _publish_history_location(self, app: SparkishApp) -> None:
        """Create the ConfigMap that names the history location. A failure must not delay the app."""
        if (history := self._context.config.history) is None:
            return
        manifest = build_location_config_map(app.metadata.namespace, history.location, history.endpoint)
        try:
            await self._context.client.create_object(manifest, KubeStruct)
        except KubeApiError as error:
            if error.reason != "AlreadyExists":
                message = f"Pass --history {history.location} to `sparkish logs` and `report`: {error}"
                cause = Cause("HistoryLocationUnpublished", message)
                self._context.event_recorder.record_event(app, cause, is_warning=True)

    async def _write_status(self, app: SparkishApp, status: AppStatus) -> None:
        """Write `status`, and record the change in the store, the metrics, the log and an Event.

        The `resourceVersion` precondition rejects a decision that was based on a stale cache, or that races
        with a second operator.
        """
        client, store, path = self._context.client, self._context.store, build_object_path(app)
        body = {
            "apiVersion": SparkishApp.API_VERSION,
            "kind": SparkishApp.KIND,
            "metadata": {"name": app.name, "uid": app.uid, "resourceVersion": app.metadata.resource_version},
            "status": msgspec.to_builtins(status),
        }
        try:
            updated_app = await client.send_request("PUT", f"{path}/status", SparkishApp, body)
        except KubeApiError as error:
            if error.code == 409:
                store.put_object(await client.send_request("GET", path, SparkishApp))
            elif is_server_unavailable(error.code):
                # No executor can be created during an outage, so it must not count towards their timeout.
                self._wait_times = WaitTimes()
            raise
        self._stored_status, self._status_written_at = updated_app.status, datetime.now(UTC)
        store.put_object(updated_app)
        self._context.metrics.record_status_update(app, status, self._status_written_at.timestamp())
        if status.state != app.status.state:
            _log.info("SparkishApp %s/%s changed state to %s", app.metadata.namespace, app.name, status.state)
        self._context.event_recorder.record_status_update(app, status)
        if status.history and status.history.error and not (app.status.history and app.status.history.error):
            history_cause = Cause("HistoryUnavailable", status.history.error)
            self._context.event_recorder.record_event(app, history_cause, is_warning=True)
        if status.start_time and not app.status.start_time and (cause := diagnose_ignored_conf(app.spec)):
            self._context.event_recorder.record_event(app, cause, is_warning=True)

    async def _archive_log(self, app: SparkishApp, pod: Pod) -> None:
        """Save the log of the driver `pod`. A failure must not keep the app from its next attempt."""
        for try_index in range(_LOG_ARCHIVE_TRY_COUNT):
            try:
                await archive_driver_log(self._context.client, app, pod, self._add_log_tail)
                break
            except KubeApiError as error:
                _log.warning(
                    "Failed to save the log of pod %s/%s: %s", app.metadata.namespace, pod.name, error
                )
                if error.code in (403, 404):
                    break
                await asyncio.sleep(_LOG_ARCHIVE_BACKOFF.get_delay(try_index))
        self._context.archived_pod_uids.add(pod.uid)

    def _compute_requeue_after(self, snapshot: AppSnapshot, timers: list[Timer]) -> float | None:
        """Return the seconds from now until the next of `timers`, or 0 if `snapshot` is already outdated."""
        # These inputs change without an event from the store or the gateway.
        if (
            self._applier.create_backoff != snapshot.create_backoff
            or self._applier.crash_backoff != snapshot.crash_backoff
            or self._applier.placeholder_timer != snapshot.placeholder_timer
            or self._event_poller.warning_events != snapshot.warning_events
        ):
            return 0.0
        # Measured from the snapshot, so that a timer that has expired during this reconcile is not missed.
        delay = compute_requeue_after(timers, snapshot.now)
        elapsed_seconds = (datetime.now(UTC) - snapshot.now).total_seconds()
        return None if delay is None else max(delay - elapsed_seconds, 0.0)


def _get_write_interval(old_status: AppStatus, new_status: AppStatus) -> float:
    """Return the minimum seconds before a status write that changes only conditions, counts and usage."""
    if replace(new_status, usage=old_status.usage) == old_status:
        return _USAGE_WRITE_INTERVAL_SECONDS
    if old_status.queue is None or new_status.queue is None:
        return _STATUS_WRITE_INTERVAL_SECONDS
    return max(_STATUS_WRITE_INTERVAL_SECONDS, get_queue_status_interval(new_status.queue))


def _has_lifecycle_change(old_status: AppStatus, new_status: AppStatus) -> bool:
    """Return whether the statuses differ in a field that must be written before it is acted on."""
    return (
        old_status.state != new_status.state
        or old_status.observed_generation != new_status.observed_generation
        or old_status.attempt != new_status.attempt
        # Not acted on, but a user who has just seen the failure is about to read it.
        or old_status.log_tail != new_status.log_tail
    )


def _send_responses(status: AppStatus, resources: AttemptResources, connections: list[PodConnection]) -> None:
    agent_responses = build_agent_responses(status, resources)
    snapshot_sessions = resources.snapshot.driver_sessions
    for connection in connections:
        session, agent_hello = connection.driver_session, connection.agent_hello
        # A session that was opened while the status was being written is left to the next reconcile.
        if session and snapshot_sessions.get(session.hello.pod_name) is session:
            connection.add_known_executors(agent_responses)
            for response in build_driver_responses(status, resources, session):
                connection.send_response(response)
        elif agent_hello and agent_hello.executor_id in agent_responses:
            connection.send_response(agent_responses[agent_hello.executor_id])
