"""A pure function that computes `status.usage` from the app's pods and from its driver's reports.

The requested core-seconds come from the pods' timestamps, so they need no cooperation from the driver. They
are stored with the time up to which they count. The driver's reports are cumulative within an attempt.
Neither is therefore counted twice when a write is lost or the operator restarts.
"""

from datetime import datetime

import msgspec
from msgspec.structs import replace

from sparkish.controller.resources.pod_template import build_allocation
from sparkish.controller.state.snapshot import AppSnapshot, AttemptResources
from sparkish.controller.state.termination import is_oom_killed
from sparkish.controller.types import labels
from sparkish.controller.types.objects import Pod
from sparkish.controller.types.status import AppStatus, UsageStatus
from sparkish.model.usage import MAX_FIGURE, AppUsage, RoleUsage, Workload
from sparkish.wire.manager import Outcome

# The roles with a CPU request, which are also the names of the fields of `AppUsage` and `Allocation`.
_ROLES = (labels.DRIVER, labels.EXECUTOR)


def compute_usage(
    snapshot: AppSnapshot, old_status: AppStatus, old_resources: AttemptResources | None, status: AppStatus
) -> UsageStatus | None:
    """Return the usage of `status`, which follows `old_status`, whose attempt has `old_resources`."""
    usage = old_status.usage
    if old_status.is_finished or status.attempt is None:
        return usage
    if old_resources and old_status.active_attempt:
        # There is no usage yet if an earlier release has started the attempt.
        usage = usage or _start_attempt(snapshot, None, old_resources.attempt.number)
        has_ended = status.active_attempt is None or status.attempt.number != old_resources.attempt.number
        usage = _apply_driver_report(usage, old_resources, has_ended)
        usage = _record_oom_kills(usage, old_resources)
    if usage:
        usage = _add_requested_core_seconds(usage, snapshot)
    if status.active_attempt is None:
        return usage
    if usage is None or usage.allocation is None or usage.allocation.attempt != status.attempt.number:
        return _start_attempt(snapshot, usage, status.attempt.number)
    if status.observed_generation != old_status.observed_generation:
        allocation = build_allocation(snapshot.config, snapshot.app.spec, status.attempt.number)
        return replace(usage, allocation=allocation)
    return usage


def _start_attempt(snapshot: AppSnapshot, usage: UsageStatus | None, attempt_number: int) -> UsageStatus:
    if usage is None:
        no_usage = RoleUsage(requested_core_seconds=0)
        usage = UsageStatus(driver=no_usage, executor=no_usage)
    return replace(
        usage,
        driver=replace(usage.driver, earlier_core_seconds=usage.driver.used_core_seconds or 0),
        executor=replace(usage.executor, earlier_core_seconds=usage.executor.used_core_seconds or 0),
        allocation=build_allocation(snapshot.config, snapshot.app.spec, attempt_number),
        workload=None,
    )


def _add_requested_core_seconds(usage: UsageStatus, snapshot: AppSnapshot) -> UsageStatus:
    """Add the pods' requests from `usage.updated_at` until now, in the whole seconds of their timestamps."""
    now = snapshot.now.replace(microsecond=0)
    if usage.allocation is None or (usage.updated_at and usage.updated_at >= now):
        return usage
    pod_seconds = dict.fromkeys(_ROLES, 0.0)
    for pod in snapshot.pods:
        if pod.role in pod_seconds and pod.is_scheduled:
            pod_seconds[pod.role] += _compute_pod_seconds(pod, usage.updated_at, now)
    if not any(pod_seconds.values()):
        return usage
    roles = {}
    for role in _ROLES:
        role_usage, cores = getattr(usage, role), getattr(usage.allocation, role).cores
        core_seconds = (role_usage.requested_core_seconds or 0) + cores * pod_seconds[role]
        roles[role] = replace(role_usage, requested_core_seconds=round(core_seconds, 3))
    return replace(usage, updated_at=now, **roles)


def _compute_pod_seconds(pod: Pod, since: datetime | None, now: datetime) -> float:
    """Return the seconds between `since` and `now` for which the scheduled `pod` has held its request."""
    if pod.holds_capacity:
        end_time = now
    elif (terminated := pod.main_container.state.terminated) and terminated.finished_at:
        end_time = min(terminated.finished_at, now)
    else:
        return 0
    condition = pod.status.find_condition("PodScheduled")
    start_time = (condition and condition.last_transition_time) or pod.metadata.creation_timestamp
    return max((end_time - max(start_time, since or start_time)).total_seconds(), 0)


def _apply_driver_report(usage: UsageStatus, resources: AttemptResources, has_ended: bool) -> UsageStatus:
    session, final_report = resources.driver_session, _find_final_report(resources)
    report = final_report or (session.progress.usage if session and session.progress else None)
    is_truncated = has_ended and resources.attempt.is_script_started and final_report is None
    if report is None and not is_truncated:
        return usage
    report = report or AppUsage()
    return replace(
        usage,
        driver=_merge_role_report(usage.driver, report.driver, is_truncated),
        executor=_merge_role_report(usage.executor, report.executor, is_truncated),
        workload=_clamp_workload(report.workload) if report.workload else usage.workload,
    )


def _find_final_report(resources: AttemptResources) -> AppUsage | None:
    """Return the usage in the driver's `Outcome`, which after an outage is only in its pod's status."""
    session, pod = resources.driver_session, resources.driver_pod
    if session and session.outcome:
        return session.outcome.usage
    if pod is None or (terminated := pod.main_container.state.terminated) is None:
        return None
    try:
        return msgspec.json.decode(terminated.message, type=Outcome).usage
    except msgspec.DecodeError:
        return None


def _merge_role_report(usage: RoleUsage, report: RoleUsage, is_truncated: bool) -> RoleUsage:
    """Merge the latest attempt's `report` into `usage`. No figure decreases."""
    usage = replace(usage, is_lower_bound=usage.is_lower_bound or is_truncated)
    if report.used_core_seconds is None:
        return usage
    used_core_seconds = round(usage.earlier_core_seconds + _clamp_figure(report.used_core_seconds), 3)
    peaks = {
        name: max(getattr(usage, name) or 0, int(_clamp_figure(getattr(report, name) or 0)))
        for name in ("peak_memory_bytes", "peak_scratch_bytes", "out_of_memory_limit_bytes")
    }
    return replace(usage, used_core_seconds=max(usage.used_core_seconds or 0, used_core_seconds), **peaks)


def _record_oom_kills(usage: UsageStatus, resources: AttemptResources) -> UsageStatus:
    """Record that a container has reached its limit, which it cannot report once the kernel has killed it."""
    active_uids = {pod.uid for pod in resources.active_agent_pods}
    for pod in (resources.driver_pod, *resources.agent_pods):
        if (
            pod
            and pod.uid not in active_uids
            and pod.role in _ROLES
            and is_oom_killed(resources.snapshot, pod)
        ):
            role_usage, limit_bytes = (
                getattr(usage, pod.role),
                getattr(usage.allocation, pod.role).memory_bytes,
            )
            role_usage = replace(
                role_usage,
                peak_memory_bytes=max(role_usage.peak_memory_bytes or 0, limit_bytes),
                out_of_memory_limit_bytes=max(role_usage.out_of_memory_limit_bytes, limit_bytes),
            )
            usage = replace(usage, **{pod.role: role_usage})
    return usage


def _clamp_workload(workload: Workload) -> Workload:
    fields = msgspec.structs.asdict(workload).items()
    return Workload(**{name: value and type(value)(_clamp_figure(value)) for name, value in fields})


def _clamp_figure(figure: float) -> float:
    """Clamp a figure from a driver, which runs user code, to what a status can hold. NaN becomes 0."""
    return min(max(0, figure), MAX_FIGURE)
