"""Detects a running attempt whose executors do not join its driver, or whose driver is disconnected.

Executors register only with a `SparkContext`, which a script may create late or never. An attempt therefore
times out only while its script needs an executor.
"""

from datetime import datetime

from sparkish.controller.state.diagnostics import diagnose_agents
from sparkish.controller.state.preparation import diagnose_preparation_timeout
from sparkish.controller.state.snapshot import AppSnapshot, AttemptResources, get_crash_expiry_timer
from sparkish.controller.state.wait_times import WaitTimes
from sparkish.controller.timers import Timer
from sparkish.controller.types.status import Cause
from sparkish.wire.manager import Progress

# A shorter wait is normal while a pod starts or reconnects, and is not reported.
_REPORT_DELAY_SECONDS = 15
_NETWORK_REMEDY = (
    "Check that no NetworkPolicy, and no service mesh with strict mTLS, blocks connections from the app's "
    "pods to each other or to the operator."
)


def has_executor_connected(resources: AttemptResources) -> bool:
    """Return whether an executor has reached the operator. `detect_executor_timeout` then takes over."""
    waiting_agents = resources.snapshot.waiting_agents
    return any(str(pod.executor_id) in waiting_agents for pod in resources.active_executor_pods)


def compute_wait_times(resources: AttemptResources | None, is_capacity_expected: bool) -> WaitTimes:
    """Return the wait times for the next snapshot.

    `is_capacity_expected` means that other apps will release capacity. That restarts the executor timeout,
    as does a scheduling gate.
    """
    if resources is None or not resources.attempt.is_script_started or resources.attempt.ended_at:
        return WaitTimes()
    previous_times, now = resources.snapshot.wait_times, resources.snapshot.now
    is_queued = is_capacity_expected or any(pod.is_gated for pod in resources.active_executor_pods)
    is_missing_executors = _is_missing_executors(resources) and not is_queued
    return WaitTimes(
        (previous_times.executors_missing_since or now) if is_missing_executors else None,
        None if resources.driver_session else (previous_times.driver_disconnected_since or now),
    )


def list_wait_timers(snapshot: AppSnapshot, wait_times: WaitTimes) -> list[Timer]:
    """Return the timers at whose expiry this module's results change without any event."""
    timers = [Timer(started_at, _REPORT_DELAY_SECONDS) for started_at in wait_times if started_at]
    if started_at := wait_times.executors_missing_since:
        timers.append(Timer(started_at, snapshot.app.spec.start_timeout_seconds))
    return timers


def diagnose_connectivity(resources: AttemptResources) -> Cause | None:
    """Return why a started script lacks executors, or None if `diagnose_agents` has the better answer."""
    return _diagnose_wait(resources, _REPORT_DELAY_SECONDS) if resources.attempt.is_script_started else None


def detect_executor_timeout(resources: AttemptResources) -> Cause | None:
    """Return why the attempt fails, if its script has lacked executors for `spec.startTimeoutSeconds`."""
    snapshot, session = resources.snapshot, resources.driver_session
    timeout_seconds = snapshot.app.spec.start_timeout_seconds
    has_expired = _has_waited(snapshot, snapshot.wait_times.executors_missing_since, timeout_seconds)
    if not has_expired or not _is_missing_executors(resources):
        return None
    diagnosis = (
        diagnose_preparation_timeout(resources)
        or _diagnose_wait(resources, report_delay_seconds=0)
        or diagnose_agents(resources)
    )
    detail = f" {diagnosis.reason}: {diagnosis.message}" if diagnosis else ""
    timeout_text = f"spec.startTimeoutSeconds ({timeout_seconds})"
    if session and session.progress and not session.progress.executors_by_zone:
        return Cause("StartTimeout", f"No executor joined the driver within {timeout_text}.{detail}")
    return Cause("ExecutorTimeout", f"The app had no executor for {timeout_text}.{detail}")


def _diagnose_wait(resources: AttemptResources, report_delay_seconds: float) -> Cause | None:
    snapshot, session = resources.snapshot, resources.driver_session
    if session is None:
        if not _has_waited(snapshot, snapshot.wait_times.driver_disconnected_since, report_delay_seconds):
            return None
        message = (
            f"Driver pod {snapshot.app.status.driver_pod} is not connected to the operator at "
            f"{snapshot.config.address}, so no executor is added or replaced, and the counts in the status "
            f"are stale. Check the pod's node. {_NETWORK_REMEDY}"
        )
        return Cause("DriverDisconnected", message)
    crash, ready_count = snapshot.crash_backoff, session.progress.executors_ready if session.progress else 0
    # Reported even while a replacement pod is running, which says nothing about its connectivity.
    if (
        crash
        and crash.cause.reason == "DriverUnreachable"
        and ready_count < resources.desired_executor_count
        and not get_crash_expiry_timer(crash).has_expired(snapshot.now)
    ):
        return crash.cause
    has_waited = _has_waited(snapshot, snapshot.wait_times.executors_missing_since, report_delay_seconds)
    if not has_waited or not _is_missing_executors(resources):
        return None
    # An executor of release 0.1.0 exits with code 0 when its connection is reset, which is `ExecutorLost`.
    agent_error = diagnose_agents(resources)
    if agent_error and agent_error.reason != "ExecutorLost":
        return None
    message = (
        "A job is waiting, and no executor has registered with the driver. The executor pods are still "
        f"starting, or cannot connect: see their logs. {_NETWORK_REMEDY}"
    )
    return Cause("WaitingForExecutors", f"{message} {agent_error.message}" if agent_error else message)


def _is_missing_executors(resources: AttemptResources) -> bool:
    """Return whether the script needs an executor and has none, as far as the operator can tell."""
    snapshot, session = resources.snapshot, resources.driver_session
    if snapshot.app.spec.max_executors == 0:
        # The app has been scaled to zero on purpose.
        return False
    if session:
        progress = session.progress
        return progress is not None and not progress.executors_ready and _has_active_job(progress)
    # A disconnected driver can finish with the executors that it has, but gets no others.
    status = snapshot.app.status
    if not status.executors.ready and not status.jobs.failed and status.tasks.total > status.tasks.succeeded:
        return True
    return not any(
        pod.has_started and str(pod.executor_id) not in snapshot.waiting_agents
        for pod in resources.active_executor_pods
    )


def _has_active_job(progress: Progress) -> bool:
    if progress.jobs_active is not None:
        return progress.jobs_active > 0
    # The unfinished tasks of a failed job stay in the total.
    return not progress.jobs_failed and progress.tasks_total > progress.tasks_succeeded


def _has_waited(snapshot: AppSnapshot, started_at: datetime | None, duration_seconds: float) -> bool:
    return started_at is not None and Timer(started_at, duration_seconds).has_expired(snapshot.now)
