"""A pure function that plans the creates and deletes which make an app's children match its status."""

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

from sparkish.controller.admission.queue import AdmissionDecision
from sparkish.controller.resources import placeholders
from sparkish.controller.resources.affinity import (
    choose_node_preferences,
    get_host_term_timer,
    get_original_preference,
)
from sparkish.controller.resources.builders import build_data_server_pod, build_driver_job, build_executor_pod
from sparkish.controller.state.snapshot import AppSnapshot, AttemptResources, BackoffState
from sparkish.controller.state.termination import detect_agent_termination, detect_driver_loss_before_start
from sparkish.controller.timers import Timer
from sparkish.controller.types import labels
from sparkish.controller.types.kill_request import KILLED_REASON
from sparkish.controller.types.objects import DriverJob, KubeObject, Pod
from sparkish.controller.types.spec import JsonObject
from sparkish.controller.types.status import AppStatus, AttemptStatus, Cause
from sparkish.util.backoff import Backoff

# How long after its grace period the driver of an ended attempt is deleted, with its log, if it still runs.
_DRIVER_EXIT_MARGIN_SECONDS = 30
# The reasons for which the operator ends an attempt whose driver may be running.
_STOP_REASONS = (KILLED_REASON, "Suspended", "DeadlineExceeded", "StartTimeout", "ExecutorTimeout")
# How long a plain sidecar may outlast its driver. One that a service mesh has injected never exits.
_SIDECAR_EXIT_TIMEOUT_SECONDS = 10
# A restarted operator does not know which logs are saved, and tries those of recently finished apps.
_LOG_ARCHIVE_PERIOD_SECONDS = 300
# How long the first executors are delayed so that the node data servers can report their data sizes.
_DATA_SERVER_TIMEOUT_SECONDS = 15
# Without jitter, because every reconcile recomputes the delay from the `BackoffState`.
_CREATE_BACKOFF = Backoff(initial_delay=0.2, max_delay=20)
# This many consecutive crashed agents are replaced immediately.
_MAX_CRASHES_WITHOUT_BACKOFF = 2
# The shortest grace period that still waits for the kubelet, and the one that does not wait.
_MIN_GRACE_PERIOD_SECONDS = 1
_FORCE_GRACE_PERIOD_SECONDS = 0
# The minimum of a pod's `activeDeadlineSeconds`. The kubelet terminates a pod that is past its deadline as it
# does a deleted one, with SIGTERM and the grace period, but the pod and its log remain.
EXPIRED_DEADLINE_SECONDS = 1


class Deletion(NamedTuple):
    target: KubeObject
    # None applies the pod's own grace period, during which an executor migrates its blocks.
    grace_period_seconds: int | None = None


@dataclass
class Plan:
    """The API writes of one reconcile. Only this module writes the fields; `PlanApplier` executes them."""

    # The manifests to create.
    job: JsonObject | None = None
    pods: list[JsonObject] = field(default_factory=list)
    placeholder_pods: list[JsonObject] = field(default_factory=list)
    deletions: list[Deletion] = field(default_factory=list)
    # The running driver pods to terminate without deleting them, which keeps their logs.
    pods_to_stop: list[Pod] = field(default_factory=list)
    # The terminated driver pods whose logs to save.
    pods_to_archive: list[Pod] = field(default_factory=list)
    # The driver pod that is being deleted while it runs the script. Its log is saved when it exits.
    deleted_driver_pod: Pod | None = None
    # The causes of the deletions whose replacements may fail the same way, and therefore back off.
    crashes: list[Cause] = field(default_factory=list)
    # Nothing is created, because the backoff after a rejected create has not expired.
    is_backing_off: bool = False
    # The timers that delay further writes. The app must be requeued when the next one expires.
    timers: list[Timer] = field(default_factory=list)


def build_plan(
    snapshot: AppSnapshot,
    status: AppStatus,
    resources: AttemptResources | None,
    decision: AdmissionDecision,
    max_new_pods: int,
) -> Plan:
    """Return the plan for `status`, whose attempt has `resources`. It creates at most `max_new_pods` pods."""
    plan = Plan()
    _plan_ttl_deletion(plan, snapshot, status)
    plan.pods_to_archive = _select_pods_to_archive(snapshot, status)
    plan.deleted_driver_pod = _find_deleted_driver(resources) if resources else None
    attempt = status.active_attempt
    # Only an active attempt that is not queued may have pods.
    admitted_attempt_number = attempt.number if attempt and not attempt.queued_at else None
    for pod in snapshot.pods:
        if snapshot.is_node_not_ready(pod) and (pod.is_deleting or pod.executor_id):
            _plan_not_ready_pod_deletion(plan, snapshot, pod)
        elif pod.executor_id and pod.attempt_number != admitted_attempt_number and not pod.is_deleting:
            plan.deletions.append(Deletion(pod, _MIN_GRACE_PERIOD_SECONDS))
    for job in snapshot.jobs:
        if status.attempt and job.attempt_number != admitted_attempt_number and not job.is_deleting:
            _plan_job_deletion(plan, snapshot, status.attempt, job)
    _plan_placeholders(plan, snapshot, resources if attempt else None, decision, max_new_pods)
    if resources is None or admitted_attempt_number is None:
        return plan
    # While the driver is disconnected, terminated pods are kept: only they record why an executor was lost.
    if resources.driver_session or not resources.attempt.is_script_started:
        _plan_pod_deletions(plan, resources)
        if not any(deletion.target is resources.job for deletion in plan.deletions):
            _plan_creations(plan, resources, max_new_pods)
    return plan


def _plan_ttl_deletion(plan: Plan, snapshot: AppSnapshot, status: AppStatus) -> None:
    ttl_seconds = snapshot.app.spec.ttl_seconds_after_finished
    if status.completion_time is None or ttl_seconds is None:
        return
    # `completionTime` is rounded down to whole seconds, and the app must not be deleted early.
    timer = Timer(status.completion_time, ttl_seconds + 1 if ttl_seconds else 0)
    _plan_delayed_deletion(plan, snapshot, Deletion(snapshot.app), timer)


def _select_pods_to_archive(snapshot: AppSnapshot, status: AppStatus) -> list[Pod]:
    """Return the terminated drivers of ended attempts whose logs may not have been saved yet."""
    finished_at, attempt = status.completion_time, status.active_attempt
    if finished_at and Timer(finished_at, _LOG_ARCHIVE_PERIOD_SECONDS).has_expired(snapshot.now):
        return []
    return [
        pod
        for pod in snapshot.pods
        if pod.role == labels.DRIVER
        and pod.main_container.state.terminated
        and pod.uid not in snapshot.archived_pod_uids
        and (attempt is None or pod.attempt_number < attempt.number)
        # Any other pod that is being deleted may have been replaced before the script started.
        and (not pod.is_deleting or pod.name == status.driver_pod)
        and not snapshot.is_node_unresponsive(pod)
    ]


def _find_deleted_driver(resources: AttemptResources) -> Pod | None:
    pod = resources.driver_pod
    if pod is None or not pod.is_deleting or pod.has_terminated or not resources.attempt.is_script_started:
        return None
    return None if resources.snapshot.is_node_unresponsive(pod) else pod


def _plan_not_ready_pod_deletion(plan: Plan, snapshot: AppSnapshot, pod: Pod) -> None:
    """Delete `pod` from its NotReady node, in the end by force: the kubelet may never confirm a deletion."""
    timer = snapshot.get_node_lost_timer(pod)
    if timer is None or pod.metadata.deletion_grace_period_seconds == _FORCE_GRACE_PERIOD_SECONDS:
        return
    # A driver may still be running until its node counts as lost, and its pod blocks the next attempt.
    if pod.role != labels.DRIVER:
        # The scheduler keeps choosing a NotReady node until it is tainted.
        if not pod.is_deleting and pod.metadata.creation_timestamp > timer.started_at:
            message = f"Pod {pod.name} was scheduled on node {pod.spec.node_name}, which is NotReady."
            plan.crashes.append(Cause("ExecutorLost", message))
        if pod.has_terminated or snapshot.is_node_unresponsive(pod):
            timer = None
        elif not pod.is_deleting:
            # The node may be shutting down, which leaves the agent time to migrate its blocks.
            plan.deletions.append(Deletion(pod))
    _plan_delayed_deletion(plan, snapshot, Deletion(pod, _FORCE_GRACE_PERIOD_SECONDS), timer)


def _plan_job_deletion(
    plan: Plan, snapshot: AppSnapshot, latest_attempt: AttemptStatus, job: DriverJob
) -> None:
    """Delete the Job of a queued or ended attempt, or else stop its driver and keep it for its log."""
    is_latest = job.attempt_number == latest_attempt.number
    if is_latest and latest_attempt.ended_at is None:
        # The attempt has been preempted.
        plan.deletions.append(Deletion(job))
        return
    pod = next((pod for pod in snapshot.pods if pod.is_owned_by(job)), None)
    if pod in plan.pods_to_archive:
        return
    is_held_by_sidecar = pod is not None and pod.is_kept_running_by_sidecar
    if not is_held_by_sidecar and (job.has_succeeded or job.has_failed or (pod and pod.has_terminated)):
        return
    exit_timer = None
    if is_held_by_sidecar and is_latest and latest_attempt.ended_at:
        exit_timer = Timer(latest_attempt.ended_at, _SIDECAR_EXIT_TIMEOUT_SECONDS)
    elif pod and is_latest and latest_attempt.ended_at and latest_attempt.end_reason != "DriverLost":
        must_stop = latest_attempt.end_reason in _STOP_REASONS
        # The script can start before the kubelet reports the container. A pod without either has no log.
        if not must_stop or pod.has_started or latest_attempt.is_script_started:
            timeout_seconds = pod.spec.termination_grace_period_seconds + _DRIVER_EXIT_MARGIN_SECONDS
            exit_timer = Timer(latest_attempt.ended_at, timeout_seconds)
            if must_stop and pod.spec.active_deadline_seconds != EXPIRED_DEADLINE_SECONDS:
                plan.pods_to_stop.append(pod)
    _plan_delayed_deletion(plan, snapshot, Deletion(job), exit_timer)


def _plan_delayed_deletion(
    plan: Plan, snapshot: AppSnapshot, deletion: Deletion, timer: Timer | None
) -> None:
    """Add `timer` to the plan if it is still running, and otherwise `deletion`."""
    if timer and not timer.has_expired(snapshot.now):
        plan.timers.append(timer)
    else:
        plan.deletions.append(deletion)


def _plan_placeholders(
    plan: Plan,
    snapshot: AppSnapshot,
    resources: AttemptResources | None,
    decision: AdmissionDecision,
    max_new_pods: int,
) -> None:
    """Keep a placeholder for each pod that the active attempt, which has `resources`, may not create yet."""
    indices, indices_by_name = range(0), {}
    if resources and not resources.is_driver_scheduled and not resources.attempt.is_script_started:
        first_index = placeholders.DRIVER_INDEX + (0 if resources.attempt.queued_at else 1)
        indices = range(first_index, resources.desired_executor_count + 1)[: decision.max_placeholder_count]
        indices_by_name = {placeholders.build_placeholder_name(resources, index): index for index in indices}
    for pod in snapshot.pods:
        if pod.role == labels.PLACEHOLDER:
            # One that is not unschedulable was never marked, or an admission webhook has changed it.
            is_desired = indices_by_name.pop(pod.name, None) is not None and pod.is_unschedulable
            if not is_desired and not pod.is_deleting:
                plan.deletions.append(Deletion(pod))
    new_indices = [
        index for index in indices_by_name.values() if index in indices[: decision.desired_placeholder_count]
    ]
    if resources is None or not new_indices:
        return
    if (timer := snapshot.placeholder_timer) and not timer.has_expired(snapshot.now):
        plan.timers.append(timer)
        return
    for index in new_indices[:max_new_pods]:
        plan.placeholder_pods.append(placeholders.build_placeholder_pod(resources, index))


def _plan_pod_deletions(plan: Plan, resources: AttemptResources) -> None:
    """Delete the admitted attempt's pods that cannot run, are released or are surplus."""
    snapshot, released_ids = resources.snapshot, set(resources.demand.release)
    if resources.job and not resources.attempt.is_script_started:
        driver_loss = detect_driver_loss_before_start(resources)
        if driver_loss or resources.is_driver_blocked_by_sidecar:
            plan.deletions.append(Deletion(resources.job))
            plan.crashes += filter(None, [driver_loss])
            # Otherwise the app's own executors could take the capacity that its next driver needs.
            for pod in resources.active_agent_pods:
                plan.deletions.append(Deletion(pod, _MIN_GRACE_PERIOD_SECONDS))
            return
    for pod in resources.agent_pods:
        if pod.is_deleting or snapshot.is_node_not_ready(pod):
            continue
        if str(pod.executor_id) in released_ids or resources.is_blocked_by_sidecar(pod):
            plan.deletions.append(Deletion(pod, _MIN_GRACE_PERIOD_SECONDS))
        elif termination := detect_agent_termination(snapshot, pod):
            plan.deletions.append(Deletion(pod, _MIN_GRACE_PERIOD_SECONDS))
            if not pod.is_disrupted:
                plan.crashes.append(termination.cause_with_log_tail)
        elif resources.has_node_data_mismatch(pod):
            # A forced deletion frees the node for the replacement, which would otherwise go elsewhere.
            plan.deletions.append(Deletion(pod, None if pod.has_started else _FORCE_GRACE_PERIOD_SECONDS))
    # Unscheduled pods are removed first, and then the youngest. A scheduled executor is removed only above
    # the spec's maximum: otherwise the driver chooses, because only it knows which executors are idle.
    candidates = sorted(resources.active_executor_pods, key=lambda pod: (pod.is_scheduled, -pod.executor_id))
    above_max_count = len(candidates) - snapshot.app.spec.max_executors
    above_desired_count = len(candidates) - resources.desired_executor_count
    for index, pod in enumerate(candidates):
        if index < above_max_count or (index < above_desired_count and not pod.is_scheduled):
            plan.deletions.append(Deletion(pod))


def _plan_creations(plan: Plan, resources: AttemptResources, max_new_pods: int) -> None:
    """Create the admitted attempt's driver Job or its missing agent pods, unless a backoff delays them."""
    snapshot = resources.snapshot
    if timer := _get_running_backoff_timer(snapshot, snapshot.create_backoff):
        plan.timers.append(timer)
        plan.is_backing_off = True
    elif timer := _get_running_backoff_timer(snapshot, snapshot.crash_backoff, _MAX_CRASHES_WITHOUT_BACKOFF):
        plan.timers.append(timer)
    elif resources.job is None and not resources.attempt.is_script_started:
        plan.job = build_driver_job(resources)
    # The driver is scheduled first, or its own executors could take the last free capacity.
    elif resources.is_driver_scheduled and not plan.crashes:
        _plan_pod_creations(plan, resources, max_new_pods)
        _plan_host_term_removals(plan, resources, max_new_pods)


def _plan_pod_creations(plan: Plan, resources: AttemptResources, max_new_pods: int) -> None:
    """Create the missing node data servers, and then the missing executors."""
    executor_ids = itertools.count(resources.last_executor_id + 1)
    served_nodes = {
        pod.metadata.annotations.get(labels.PREFERRED_NODE_ANNOTATION)
        for pod in resources.active_data_server_pods
    }
    unserved_nodes = [
        node.name
        for node in resources.data_nodes
        if node.name not in served_nodes and not node.not_ready_since
    ]
    for node_name in unserved_nodes[:max_new_pods]:
        plan.pods.append(build_data_server_pod(resources, next(executor_ids), node_name))
    missing_executor_count = resources.desired_executor_count - len(resources.active_executor_pods)
    new_executor_count = min(missing_executor_count, max_new_pods - len(plan.pods))
    if new_executor_count <= 0:
        return
    snapshot, driver_pod = resources.snapshot, resources.driver_pod
    if snapshot.app.spec.node_data and driver_pod and not resources.attempt.is_script_started:
        unconnected_servers = [
            pod
            for pod in resources.active_data_server_pods
            if str(pod.executor_id) not in snapshot.waiting_agents
        ]
        if not resources.data_nodes:
            return
        timer = Timer(driver_pod.metadata.creation_timestamp, _DATA_SERVER_TIMEOUT_SECONDS)
        if (unconnected_servers or unserved_nodes) and not timer.has_expired(snapshot.now):
            plan.timers.append(timer)
            return
    for preference in choose_node_preferences(resources, new_executor_count):
        plan.pods.append(build_executor_pod(resources, next(executor_ids), preference))


def _plan_host_term_removals(plan: Plan, resources: AttemptResources, max_new_pods: int) -> None:
    """Recreate executors that stay unschedulable without their host terms, which can block an autoscaler."""
    deleted_uids = {deletion.target.uid for deletion in plan.deletions}
    for pod in resources.active_executor_pods:
        timer = get_host_term_timer(pod)
        if timer is None or pod.uid in deleted_uids:
            continue
        if not timer.has_expired(resources.snapshot.now):
            plan.timers.append(timer)
        elif len(plan.pods) < max_new_pods:
            executor_id = resources.last_executor_id + len(plan.pods) + 1
            plan.deletions.append(Deletion(pod))
            plan.pods.append(build_executor_pod(resources, executor_id, get_original_preference(pod)))


def _get_running_backoff_timer(
    snapshot: AppSnapshot, backoff: BackoffState | None, max_failures_without_delay: int = 0
) -> Timer | None:
    """Return the timer that delays creates after the failures in `backoff`, or None if there is no delay."""
    if backoff is None or backoff.consecutive_failures <= max_failures_without_delay:
        return None
    timer = Timer(backoff.failed_at, _CREATE_BACKOFF.get_delay(backoff.consecutive_failures - 1))
    return None if timer.has_expired(snapshot.now) else timer
