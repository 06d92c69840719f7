"""Computes the informational part of the status: the conditions, and the counts that the driver reports."""

import heapq
from typing import NamedTuple

from msgspec.structs import replace

from sparkish.controller.reconcile.activity import update_running_status
from sparkish.controller.state.connectivity import diagnose_connectivity
from sparkish.controller.state.diagnostics import diagnose_agents, diagnose_driver
from sparkish.controller.state.preparation import describe_driver_preparation, describe_executor_preparation
from sparkish.controller.state.snapshot import AppSnapshot, AttemptResources
from sparkish.controller.state.termination import SUSPENDED
from sparkish.controller.types import labels
from sparkish.controller.types.status import (
    WAITING_FOR_APPS,
    WAITING_FOR_NODES,
    WAITING_FOR_QUOTA,
    AppStatus,
    Cause,
    Condition,
    ExecutorCounts,
    JobCounts,
    QueueStatus,
    ReadBytes,
    TaskCounts,
    clamp_count,
    truncate_message,
)
from sparkish.model.locality import Locality
from sparkish.wire.manager import Progress

_MAX_ZONES = 32
_MAX_ZONE_NAME_LENGTH = 63
# The key in `status.executors.byZone` for nodes without a zone label.
_NO_ZONE = "none"
_QUEUE_SUBJECTS = {
    WAITING_FOR_QUOTA: "the namespace's ResourceQuota",
    WAITING_FOR_NODES: "node capacity",
    WAITING_FOR_APPS: "the pods of the apps ahead of it to be scheduled",
}


class _ConditionValue(NamedTuple):
    is_true: bool
    cause: Cause


def update_conditions_and_counts(
    snapshot: AppSnapshot, status: AppStatus, resources: AttemptResources | None
) -> AppStatus:
    """Return `status`, whose attempt has `resources`, with its conditions, counts and generation updated."""
    app = snapshot.app
    session = resources.driver_session if resources else None
    if session and session.progress and not app.status.is_finished:
        status = apply_progress(update_running_status(status, session, snapshot.now), session.progress)
    if not (status.active_attempt and status.active_attempt.is_script_started):
        status = replace(status, running=None)
    selector = f"{labels.APP_UID_LABEL}={app.uid},{labels.ROLE_LABEL}={labels.EXECUTOR}"
    executors = ExecutorCounts(by_zone=status.executors.by_zone, selector=selector)
    if resources and status.active_attempt and not resources.attempt.queued_at:
        pod_count = len(resources.active_executor_pods)
        ready_count = min(status.executors.ready, pod_count)
        executors = replace(
            executors, desired=resources.desired_executor_count, pods=pod_count, ready=ready_count
        )
        driver_ready, executors_ready, summary = _evaluate_admitted_attempt(
            resources, executors, status.queue
        )
    else:
        summary = _summarize_inactive_app(status)
        driver_ready = executors_ready = _ConditionValue(False, summary)
    # A condition that has nothing to add has the state as its reason.
    not_applicable = _ConditionValue(False, Cause(status.state, ""))
    values = {
        "DriverReady": not_applicable if status.is_finished else driver_ready,
        "ExecutorsReady": not_applicable if status.is_finished else executors_ready,
        "Finished": _ConditionValue(status.is_finished, summary),
    }
    for state in ("Suspended", "Complete", "Failed"):
        values[state] = _ConditionValue(True, summary) if status.state == state else not_applicable
    conditions = [
        _build_condition(snapshot, status, condition_type, value) for condition_type, value in values.items()
    ]
    return replace(
        status, executors=executors, conditions=conditions, observed_generation=app.metadata.generation
    )


def _evaluate_admitted_attempt(
    resources: AttemptResources, executors: ExecutorCounts, queue: QueueStatus | None
) -> tuple[_ConditionValue, _ConditionValue, Cause]:
    """Return the values of `DriverReady` and `ExecutorsReady`, and the summary that `Finished` shows."""
    attempt = resources.attempt
    driver_error = None
    if not attempt.is_script_started:
        driver_error = describe_driver_preparation(resources) or diagnose_driver(resources)
    executor_preparation = describe_executor_preparation(resources)
    # While no executor is ready, the script waits for this step and not for the pods that cannot start.
    blocking_preparation = None if executors.ready else executor_preparation
    agent_error = blocking_preparation or diagnose_connectivity(resources) or diagnose_agents(resources)
    if attempt.is_script_started:
        driver_cause = Cause("Running", f"The driver of attempt {attempt.number} has started the script.")
    elif driver_error:
        driver_cause = driver_error
    elif resources.driver_session:
        driver_cause = Cause("Starting", "Waiting for an executor pod to be scheduled.")
    else:
        driver_cause = Cause("Starting", "Waiting for the driver pod to start and connect to the operator.")
    are_executors_ready = (
        attempt.is_script_started and executors.ready >= executors.desired and not agent_error
    )
    executors_cause = (
        agent_error
        or executor_preparation
        or Cause(
            "Ready" if are_executors_ready else "Starting",
            f"{executors.ready} of {executors.desired} desired executors have registered with the driver.",
        )
    )
    summary = driver_error or agent_error or driver_cause
    if attempt.waiting_since and queue:
        summary = Cause(summary.reason, f"{_describe_queue(queue)} {summary.message}")
    return (
        _ConditionValue(attempt.is_script_started, driver_cause),
        _ConditionValue(are_executors_ready, executors_cause),
        summary,
    )


def _summarize_inactive_app(status: AppStatus) -> Cause:
    """Return the summary of an app that is suspended, queued, finished or between attempts."""
    attempt = status.attempt
    if attempt is None or status.state == "Suspended":
        return SUSPENDED
    if attempt.ended_at is None:
        # Without a queue status, the app has been admitted and waits for its previous Job to be deleted.
        description = _describe_queue(status.queue or QueueStatus(1, WAITING_FOR_APPS))
        return Cause("WaitingForTurn", f"{description} Its script has not started.")
    if status.is_finished:
        return Cause(attempt.end_reason, attempt.end_message)
    summary = f"Attempt {attempt.number + 1} starts after the previous driver pod has terminated"
    if attempt.end_reason == SUSPENDED.reason:
        # `end_message` says that spec.suspend is true, which it no longer is.
        return Cause("Retrying", f"{summary}. Attempt {attempt.number} ended when the app was suspended.")
    message = (
        f"{summary} and the retry backoff has expired. "
        f"Attempt {attempt.number} failed with {attempt.end_reason}: {attempt.end_message}"
    )
    return Cause("Retrying", message)


def _describe_queue(queue: QueueStatus) -> str:
    subject = _QUEUE_SUBJECTS[queue.waiting_for]
    return f"The app is at position {queue.position} in the queue, and waits for {subject}."


def _build_condition(
    snapshot: AppSnapshot, status: AppStatus, condition_type: str, value: _ConditionValue
) -> Condition:
    """Build a condition. Its `lastTransitionTime` changes only when it flips between True and False."""
    condition_status, old_condition = str(value.is_true), status.get_condition(condition_type)
    if old_condition and old_condition.status == condition_status:
        transition_time = old_condition.last_transition_time
    else:
        transition_time = snapshot.now.replace(microsecond=0)
    return Condition(
        type=condition_type,
        status=condition_status,
        reason=value.cause.reason,
        message=truncate_message(value.cause.message),
        observed_generation=snapshot.app.metadata.generation,
        last_transition_time=transition_time,
    )


def apply_progress(status: AppStatus, progress: Progress) -> AppStatus:
    """Copy the driver's counts to `status`.

    A driver runs user code, so every value is bounded to a size that the status can always hold.
    """
    largest_zones = heapq.nlargest(_MAX_ZONES, progress.executors_by_zone.items(), key=lambda item: item[1])
    tasks = TaskCounts(
        total=clamp_count(progress.tasks_total),
        succeeded=clamp_count(progress.tasks_succeeded),
        failed=clamp_count(progress.tasks_failed),
        by_locality={
            locality: clamp_count(progress.tasks_by_locality[locality])
            for locality in Locality.__members__
            if locality in progress.tasks_by_locality
        },
    )
    return replace(
        status,
        progress=f"{tasks.succeeded}/{tasks.total}",
        jobs=JobCounts(clamp_count(progress.jobs_succeeded), clamp_count(progress.jobs_failed)),
        tasks=tasks,
        bytes=ReadBytes(
            within_node=clamp_count(progress.bytes_within_node),
            within_zone=clamp_count(progress.bytes_within_zone),
            across_zones=clamp_count(progress.bytes_across_zones),
        ),
        executors=ExecutorCounts(
            ready=clamp_count(progress.executors_ready),
            by_zone={
                zone[:_MAX_ZONE_NAME_LENGTH] or _NO_ZONE: clamp_count(executor_count)
                for zone, executor_count in largest_zones
            },
        ),
    )
