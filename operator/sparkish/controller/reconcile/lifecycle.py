"""The state machine of a SparkishApp: a pure function from the previous status and a snapshot to the next.

An attempt goes from Queued (if it has to wait for admission) through Starting to Running. When it ends, the
app becomes Complete or Failed, which are final, or Retrying or Suspended, after which a new attempt follows.
A kill request makes an unfinished app Failed, in any state.
"""

from datetime import datetime

from msgspec.structs import replace

from sparkish.controller.admission.queue import AdmissionDecision
from sparkish.controller.reconcile.activity import (
    describe_activity,
    get_stale_report_timer,
    update_running_status,
)
from sparkish.controller.reconcile.conditions import apply_progress, update_conditions_and_counts
from sparkish.controller.reconcile.validation import find_validation_error
from sparkish.controller.state.connectivity import detect_executor_timeout, has_executor_connected
from sparkish.controller.state.diagnostics import diagnose_agents, diagnose_driver
from sparkish.controller.state.preparation import diagnose_preparation_timeout
from sparkish.controller.state.session import DriverSession
from sparkish.controller.state.snapshot import (
    AppSnapshot,
    AttemptResources,
    build_attempt_resources,
    get_crash_expiry_timer,
)
from sparkish.controller.state.termination import (
    SUCCEEDED,
    SUSPENDED,
    detect_driver_loss_before_start,
    detect_driver_termination,
    get_driver_exit_code,
)
from sparkish.controller.timers import Timer
from sparkish.controller.types import labels
from sparkish.controller.types.kill_request import KILLED_REASON
from sparkish.controller.types.objects import Pod
from sparkish.controller.types.spec import AppSpec
from sparkish.controller.types.status import AppStatus, AttemptStatus, Cause, clamp_count, truncate_message
from sparkish.controller.types.templates import get_template_sidecars
from sparkish.util.backoff import Backoff
from sparkish.wire.manager import MIN_PROTOCOL_VERSION, PROTOCOL_VERSION

# These finish the app regardless of `spec.backoffLimit`, because another attempt would end the same way.
_NON_RETRYABLE_REASONS = ("Succeeded", "StartTimeout", "DeadlineExceeded", "InvalidSpec", "UnsupportedImage")
# Without jitter, because every reconcile recomputes the delay from the status.
_ATTEMPT_BACKOFF = Backoff(initial_delay=2, max_delay=360)


def compute_next_status(
    snapshot: AppSnapshot, status: AppStatus, resources: AttemptResources | None, decision: AdmissionDecision
) -> tuple[AppStatus, AttemptResources | None]:
    """Return the status that follows `status`, and the resources of its attempt.

    `resources` are those of `status.attempt`, and `decision` is the admission queue's for this app.
    """
    if not status.is_finished:
        if resources and status.active_attempt:
            status = _advance_attempt(status, resources, decision)
        if not status.is_finished:
            status = _advance_app(snapshot, status, decision)
        if resources and status.attempt:
            resources = resources.with_attempt(status.attempt)
        else:
            resources = build_attempt_resources(snapshot, status)
        if status.state == "Starting" and resources and resources.is_gated:
            status = replace(status, state="Queued")
        status = replace(status, queue=decision.queue if status.active_attempt else None)
    elif status.observed_generation == snapshot.app.metadata.generation:
        # Otherwise a release with new message texts would cost one write for every finished app.
        return status, resources
    return update_conditions_and_counts(snapshot, status, resources), resources


def list_status_timers(snapshot: AppSnapshot, status: AppStatus) -> list[Timer]:
    """Return every timer at whose expiry `compute_next_status` may change `status` without any event."""
    if status.is_finished:
        return []
    spec = snapshot.app.spec
    timers = [_get_active_deadline_timer(spec, status), _get_retry_timer(status)]
    timers += map(snapshot.get_node_lost_timer, _list_unterminated_drivers(snapshot))
    if attempt := status.active_attempt:
        timers.append(_get_start_timer(spec, attempt))
        timers += map(get_stale_report_timer, snapshot.driver_sessions.values())
        if snapshot.crash_backoff:
            timers.append(get_crash_expiry_timer(snapshot.crash_backoff))
    return [timer for timer in timers if timer]


def _advance_attempt(
    status: AppStatus, resources: AttemptResources, decision: AdmissionDecision
) -> AppStatus:
    """End or update the active attempt, and record its driver pod."""
    if cause := _detect_attempt_end(status, resources):
        attempt = replace(resources.attempt, exit_code=get_driver_exit_code(resources))
        status = _end_attempt(resources.snapshot, status, attempt, cause)
    else:
        status = replace(status, attempt=_update_attempt(resources, decision))
    if resources.driver_pod:
        return replace(status, driver_pod=resources.driver_pod.name)
    # The name of the pod that ran the script is kept after that pod is deleted.
    return status if resources.attempt.is_script_started else replace(status, driver_pod="")


def _advance_app(snapshot: AppSnapshot, status: AppStatus, decision: AdmissionDecision) -> AppStatus:
    """Set the state of an unfinished app, and create its next attempt when one is due."""
    spec = snapshot.app.spec
    if cause := _detect_kill_request(snapshot, status):
        # An app that has never started needs an attempt, which is the record of its outcome.
        last_attempt = status.attempt or _create_attempt(snapshot, status, decision)
        return _end_attempt(snapshot, status, last_attempt, cause)
    if spec.suspend:
        return replace(status, state="Suspended", start_time=None)
    status = replace(status, start_time=status.start_time or _truncate_to_seconds(snapshot.now))
    if status.attempt and status.attempt.ended_at:
        if cause := _detect_deadline_exceeded(snapshot, status):
            return _end_attempt(snapshot, status, status.attempt, cause)
        # `spec.backoffLimit` may have been lowered since the attempt ended.
        if status.failures > spec.backoff_limit:
            return replace(status, state="Failed", completion_time=_truncate_to_seconds(snapshot.now))
        if not _can_create_next_attempt(snapshot, status):
            return replace(status, state="Retrying")
    if (attempt := status.active_attempt) is None:
        attempt = _create_attempt(snapshot, status, decision)
        # The counts and the driver pod belong to the previous attempt, and are reset.
        status = AppStatus(
            attempt=attempt,
            start_time=status.start_time,
            failures=status.failures,
            conditions=status.conditions,
            log_tail=status.log_tail,
        )
        if validation_error := find_validation_error(spec):
            return _end_attempt(snapshot, status, attempt, Cause("InvalidSpec", validation_error))
    if attempt.is_script_started:
        return replace(status, state="Running")
    return replace(status, state="Queued" if attempt.queued_at else "Starting")


def _create_attempt(snapshot: AppSnapshot, status: AppStatus, decision: AdmissionDecision) -> AttemptStatus:
    queued_at = None if decision.is_admitted else snapshot.now
    return AttemptStatus(
        number=status.attempt.number + 1 if status.attempt else 1,
        image=snapshot.app.spec.image or snapshot.config.executor_image,
        created_at=snapshot.now,
        spec_checksum=snapshot.app.spec.compute_checksum(),
        queued_at=queued_at,
        waiting_since=queued_at,
    )


def _can_create_next_attempt(snapshot: AppSnapshot, status: AppStatus) -> bool:
    """Return whether the backoff has expired and no earlier driver can still be running."""
    retry_timer = _get_retry_timer(status)
    if retry_timer and not retry_timer.has_expired(snapshot.now):
        return False
    return all(map(snapshot.is_node_lost, _list_unterminated_drivers(snapshot)))


def _list_unterminated_drivers(snapshot: AppSnapshot) -> list[Pod]:
    return [pod for pod in snapshot.pods if pod.role == labels.DRIVER and not pod.has_terminated]


def _update_attempt(resources: AttemptResources, decision: AdmissionDecision) -> AttemptStatus:
    """Record the progress of an attempt that continues, and start its script once it is ready."""
    attempt = resources.attempt
    if not attempt.is_script_started:
        attempt = _apply_admission_decision(resources, decision)
    attempt = replace(attempt, short_lived_sidecars=_detect_short_lived_sidecars(resources))
    attempt = replace(attempt, omits_node_data_mount=_should_omit_node_data_mount(resources))
    session = resources.driver_session
    is_awaiting_start = not attempt.is_script_started and not attempt.queued_at
    # A sidecar that was detected just now may rule out pods that `resources` still counts.
    if session and is_awaiting_start and _can_start_script(resources.with_attempt(attempt)):
        hello = session.hello
        attempt = replace(attempt, driver_address=hello.address, stack_port=clamp_count(hello.stack_port))
    if not attempt.is_script_started:
        return attempt
    is_startup_complete = (
        attempt.is_startup_complete
        or has_executor_connected(resources)
        or resources.desired_executor_count == 0
    )
    return replace(
        attempt, is_startup_complete=is_startup_complete, last_executor_id=resources.last_executor_id
    )


def _can_start_script(resources: AttemptResources) -> bool:
    return resources.has_minimum_capacity and not _needs_new_driver(resources)


def _needs_new_driver(resources: AttemptResources) -> bool:
    return resources.is_driver_blocked_by_sidecar or detect_driver_loss_before_start(resources) is not None


def _apply_admission_decision(resources: AttemptResources, decision: AdmissionDecision) -> AttemptStatus:
    """Queue or admit the attempt, and account for the time that the start timeout excludes."""
    attempt, now = resources.attempt, resources.snapshot.now
    if not decision.is_admitted:
        attempt = replace(attempt, queued_at=attempt.queued_at or now)
    elif resources.job is None:
        # A preempted attempt leaves the queue only after its previous Job has been deleted.
        attempt = replace(attempt, queued_at=None)
    if attempt.queued_at or decision.is_capacity_expected or resources.is_gated:
        return replace(attempt, waiting_since=attempt.waiting_since or now)
    waited_seconds = attempt.waited_seconds + (now - (attempt.waiting_since or now)).total_seconds()
    return replace(attempt, waiting_since=None, waited_seconds=round(waited_seconds, 3))


def _detect_short_lived_sidecars(resources: AttemptResources) -> list[str]:
    """Return the known short-lived sidecars, plus any that exited with code 0 before their pod started."""
    attempt, spec = resources.attempt, resources.snapshot.app.spec
    sidecar_keys = set(attempt.short_lived_sidecars)
    driver_pods = [resources.driver_pod] if resources.driver_pod and not attempt.is_script_started else []
    for pod in driver_pods + resources.active_agent_pods:
        for container in pod.status.init_container_statuses:
            terminated = container.state.terminated or container.last_state.terminated
            if terminated is None or terminated.exit_code or pod.has_started or pod.is_disrupted:
                continue
            if any(sidecar["name"] == container.name for sidecar in get_template_sidecars(spec, pod.role)):
                sidecar_keys.add(f"{pod.role}/{container.name}")
    return sorted(sidecar_keys)


def _should_omit_node_data_mount(resources: AttemptResources) -> bool:
    """Expect the scheduler to place new executors as it placed the latest one with a mismatched mount."""
    for pod in reversed(resources.agent_pods):
        if not pod.is_deleting and resources.has_node_data_mismatch(pod):
            return labels.NO_NODE_DATA_MOUNT_ANNOTATION not in pod.metadata.annotations
    return resources.attempt.omits_node_data_mount


def _end_attempt(snapshot: AppSnapshot, status: AppStatus, attempt: AttemptStatus, cause: Cause) -> AppStatus:
    """Record `cause` as the end of `attempt`, and finish the app unless another attempt may follow."""
    attempt = replace(
        attempt, ended_at=snapshot.now, end_reason=cause.reason, end_message=truncate_message(cause.message)
    )
    if cause == SUSPENDED:
        return replace(status, attempt=attempt, start_time=None)
    if cause.reason == KILLED_REASON:
        completion_time = _truncate_to_seconds(snapshot.now)
        return replace(status, attempt=attempt, state="Failed", completion_time=completion_time)
    # The active deadline can also expire between attempts, which is not one more failed attempt.
    is_new_failure = cause != SUCCEEDED and status.active_attempt is not None
    status = replace(status, attempt=attempt, failures=status.failures + is_new_failure)
    if cause.reason in _NON_RETRYABLE_REASONS or status.failures > snapshot.app.spec.backoff_limit:
        state = "Complete" if cause == SUCCEEDED else "Failed"
        return replace(status, state=state, completion_time=_truncate_to_seconds(snapshot.now))
    return status


def _detect_attempt_end(status: AppStatus, resources: AttemptResources) -> Cause | None:
    """Return why the active attempt ends now, or None if it continues."""
    snapshot = resources.snapshot
    if _has_unobserved_suspension(snapshot, status, resources.attempt):
        return SUSPENDED
    # A driver that the operator itself deletes, to preempt or to recreate it, has not failed.
    is_driver_being_replaced = resources.attempt.queued_at or _needs_new_driver(resources)
    if not is_driver_being_replaced and (cause := detect_driver_termination(resources)):
        return cause
    if cause := _detect_kill_request(snapshot, status):
        return cause
    if snapshot.app.spec.suspend:
        return SUSPENDED
    if snapshot.create_backoff and snapshot.create_backoff.cause.reason == "InvalidSpec":
        return snapshot.create_backoff.cause
    return (
        _detect_deadline_exceeded(snapshot, status, resources.driver_session)
        or _detect_unsupported_protocol(resources)
        or _detect_start_timeout(resources)
        or detect_executor_timeout(resources)
    )


def _has_unobserved_suspension(snapshot: AppSnapshot, status: AppStatus, attempt: AttemptStatus) -> bool:
    """Return whether the app was suspended, edited and resumed between two reconciles.

    That takes at least two generations. Requiring them keeps a release that computes the checksum differently
    from ending every attempt.
    """
    unobserved_generation_count = snapshot.app.metadata.generation - status.observed_generation
    return unobserved_generation_count >= 2 and attempt.spec_checksum != snapshot.app.spec.compute_checksum()


def _detect_kill_request(snapshot: AppSnapshot, status: AppStatus) -> Cause | None:
    if (requester := snapshot.app.kill_requester) is None:
        return None
    message, attempt = f"The app was killed by {requester}.", status.attempt
    if attempt and attempt.end_reason not in ("", SUSPENDED.reason):
        message += f" Attempt {attempt.number} had failed with {attempt.end_reason}: {attempt.end_message}"
    return Cause(KILLED_REASON, message)


def _detect_deadline_exceeded(
    snapshot: AppSnapshot, status: AppStatus, session: DriverSession | None = None
) -> Cause | None:
    spec = snapshot.app.spec
    timer = _get_active_deadline_timer(spec, status)
    if timer is None or not timer.has_expired(snapshot.now):
        return None
    message = (
        f"The app was active for longer than spec.activeDeadlineSeconds ({spec.active_deadline_seconds})."
    )
    if session and session.progress:
        status = apply_progress(update_running_status(status, session, snapshot.now), session.progress)
    return Cause("DeadlineExceeded", f"{message} {describe_activity(status, snapshot.now)}")


def _detect_start_timeout(resources: AttemptResources) -> Cause | None:
    snapshot, spec = resources.snapshot, resources.snapshot.app.spec
    timer = _get_start_timer(spec, resources.attempt)
    if timer is None or not timer.has_expired(snapshot.now):
        return None
    if (
        diagnosis := diagnose_preparation_timeout(resources)
        or diagnose_driver(resources)
        or diagnose_agents(resources)
    ):
        detail = f"{diagnosis.reason}: {diagnosis.message}"
    else:
        subject = "No executor pod has" if resources.driver_session else "The driver pod has not"
        detail = (
            f"{subject} connected to the operator at {snapshot.config.address}. "
            "Check the pod's log, the namespace's NetworkPolicies and any service mesh."
        )
    summary = f"The app did not start within spec.startTimeoutSeconds ({spec.start_timeout_seconds})."
    return Cause("StartTimeout", f"{summary} {detail}")


def _detect_unsupported_protocol(resources: AttemptResources) -> Cause | None:
    session = resources.driver_session
    versions = [(labels.DRIVER, session.hello.protocol)] if session else []
    versions += [(labels.EXECUTOR, hello.protocol) for hello in resources.snapshot.waiting_agents.values()]
    for role, version in versions:
        if not MIN_PROTOCOL_VERSION <= version <= PROTOCOL_VERSION:
            message = (
                f"The {role} pod's image uses protocol {version}, but this operator supports protocols "
                f"{MIN_PROTOCOL_VERSION} to {PROTOCOL_VERSION}. Build spec.image with the operator's "
                "release of Sparkish, or upgrade the operator."
            )
            return Cause("UnsupportedImage", message)
    return None


def _get_active_deadline_timer(spec: AppSpec, status: AppStatus) -> Timer | None:
    if spec.active_deadline_seconds is None or status.start_time is None:
        return None
    return Timer(status.start_time, spec.active_deadline_seconds)


def _get_start_timer(spec: AppSpec, attempt: AttemptStatus) -> Timer | None:
    """Return the start timeout's timer, or None after start-up and while the attempt waits for capacity."""
    if attempt.is_startup_complete or attempt.waiting_since:
        return None
    return Timer(attempt.created_at, spec.start_timeout_seconds + attempt.waited_seconds)


def _get_retry_timer(status: AppStatus) -> Timer | None:
    """Return the backoff timer that follows a failed attempt. A suspension has no backoff."""
    attempt = status.attempt
    if attempt is None or attempt.ended_at is None or attempt.end_reason == SUSPENDED.reason:
        return None
    return Timer(attempt.ended_at, _ATTEMPT_BACKOFF.get_delay(status.failures - 1))


def _truncate_to_seconds(timestamp: datetime) -> datetime:
    return timestamp.replace(microsecond=0)
