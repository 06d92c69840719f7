"""Determines whether a driver or an agent has terminated, and why."""

import signal
from typing import NamedTuple

import msgspec

from sparkish.controller.state.snapshot import NODE_LOST_TIMEOUT_SECONDS, AppSnapshot, AttemptResources
from sparkish.controller.types import labels
from sparkish.controller.types.objects import Pod
from sparkish.controller.types.status import Cause
from sparkish.wire.manager import Outcome

SUCCEEDED = Cause("Succeeded", "The script exited with code 0.")
SUSPENDED = Cause("Suspended", "The app is suspended because spec.suspend is true.")

_REASONS_BY_OUTCOME_CAUSE = {
    "exception": "UncaughtException",
    "dependencies": "DependenciesFailed",
    "main-file": "MainFileUnavailable",
    "driver-unreachable": "DriverUnreachable",
}
# These parts of the kubelet's message distinguish an eviction at the pod's own limit from node pressure.
_DISK_LIMIT_EVICTION_MARKERS = (
    "exceeds the limit",
    "exceeds the total limit",
    "exceeded its local ephemeral storage limit",
)
_MAX_EXIT_CODE = 255
_SIGKILL_EXIT_CODE = 128 + signal.SIGKILL
_SIGTERM_EXIT_CODE = 128 + signal.SIGTERM


class PodTermination(NamedTuple):
    """Why a pod has terminated."""

    cause: Cause
    # Whether it counts towards task failures, like `exitCausedByApp` in Spark.
    is_caused_by_app: bool
    # The container's termination message, which falls back to the last lines of its log.
    log_tail: str = ""

    @property
    def cause_with_log_tail(self) -> Cause:
        return Cause(self.cause.reason, f"{self.cause.message}\n{self.log_tail}".strip())


def detect_driver_termination(resources: AttemptResources) -> Cause | None:
    """Return why the attempt's driver has terminated, or None if it may still be running.

    The sources, in order of precedence, are the driver's `Outcome` message, the pod's status, and the Job's
    status, which outlives the pod.
    """
    snapshot, pod, job = resources.snapshot, resources.driver_pod, resources.job
    session, is_script_started = resources.driver_session, resources.attempt.is_script_started
    if session and session.outcome and (is_script_started or session.outcome.exit_code):
        if pod and pod.is_disrupted and session.outcome.exit_code:
            return _diagnose_disruption(pod).cause
        return _diagnose_outcome(snapshot, session.outcome, session.hello.pod_name)
    if pod and pod.has_terminated:
        termination = _diagnose_terminated_pod(snapshot, pod)
        if termination.cause == SUCCEEDED:
            return _diagnose_zero_exit_code(resources)
        return termination.cause_with_log_tail
    if job and job.has_succeeded:
        return _diagnose_zero_exit_code(resources)
    if pod is None and (job.has_failed if job else is_script_started):
        message = (
            f"The driver pod of attempt {resources.attempt.number} was deleted before the operator could "
            "read its exit code."
        )
        return Cause("DriverLost", message)
    if pod and session is None and snapshot.is_node_lost(pod):
        message = (
            f"Node {pod.spec.node_name} of driver pod {pod.name} has been NotReady for "
            f"{NODE_LOST_TIMEOUT_SECONDS} s."
        )
        return Cause("DriverLost", message)
    return None


def get_driver_exit_code(resources: AttemptResources) -> int | None:
    """Return the exit code of the attempt's driver, or None if it is running or was disrupted."""
    session, pod = resources.driver_session, resources.driver_pod
    if pod is None or pod.is_disrupted:
        return None
    result = (session and session.outcome) or pod.main_container.state.terminated
    return result.exit_code if result and 0 <= result.exit_code <= _MAX_EXIT_CODE else None


def detect_driver_loss_before_start(resources: AttemptResources) -> Cause | None:
    """Return how the cluster has taken away a driver whose script has not started, or None if it has not.

    No user code has run, so the driver is recreated within the attempt.
    """
    pod = resources.driver_pod
    if resources.attempt.is_script_started:
        return None
    if pod and pod.is_disrupted:
        return _diagnose_disruption(pod).cause
    if pod and resources.snapshot.is_node_not_ready(pod):
        return Cause("DriverLost", f"Node {pod.spec.node_name} of driver pod {pod.name} is NotReady.")
    # A kubelet that shuts down reports the exit code before it marks the pod as disrupted.
    if pod and (state := pod.main_container.state.terminated) and state.exit_code == _SIGTERM_EXIT_CODE:
        return Cause("DriverLost", f"Pod {pod.name} received SIGTERM.")
    cause = detect_driver_termination(resources)
    return cause if cause and cause.reason == "DriverLost" else None


def detect_agent_termination(snapshot: AppSnapshot, pod: Pod) -> PodTermination | None:
    """Return why the agent in `pod` has terminated or is unreachable, or None if it is neither."""
    if pod.has_terminated:
        termination = _diagnose_terminated_pod(snapshot, pod)
        if termination.cause != SUCCEEDED:
            return termination
        message = f"Pod {pod.name} exited with code 0."
    elif snapshot.is_node_unresponsive(pod):
        message = f"Node {pod.spec.node_name} of pod {pod.name} is NotReady."
    else:
        return None
    return PodTermination(Cause("ExecutorLost", message), is_caused_by_app=False)


def is_oom_killed(snapshot: AppSnapshot, pod: Pod) -> bool:
    """Return whether the kernel has killed a process of the main container of `pod` at its memory limit."""
    terminated = pod.main_container.state.terminated
    # The reason is also that of a driver that has exited because a task was out of memory.
    return (
        terminated is not None
        and (terminated.reason == "OOMKilled" or terminated.exit_code == _SIGKILL_EXIT_CODE)
        and _diagnose_terminated_pod(snapshot, pod).cause.reason == "OutOfMemory"
    )


def _diagnose_terminated_pod(snapshot: AppSnapshot, pod: Pod) -> PodTermination:
    role, status = labels.get_base_role(pod.role), pod.status
    terminated = pod.main_container.state.terminated
    memory_limit = snapshot.app.spec.get_role_spec(role).memory
    if status.reason == "Evicted" and any(
        marker in status.message for marker in _DISK_LIMIT_EVICTION_MARKERS
    ):
        message = (
            f"Pod {pod.name} ran out of disk space and was evicted: {status.message.strip()} "
            f"Increase spec.{role}.diskLimit or, where the platform derives the limit from the request as "
            f"GKE Autopilot does, spec.{role}.disk."
        )
        return PodTermination(Cause("OutOfDisk", message), is_caused_by_app=True)
    # A drained executor also exits with code 0, and is reported as disrupted below.
    if terminated and terminated.exit_code == 0 and not (pod.is_disrupted and role == labels.EXECUTOR):
        return PodTermination(SUCCEEDED, is_caused_by_app=False)
    if terminated and terminated.reason == "OOMKilled":
        message = (
            f"Pod {pod.name} was OOMKilled at its memory limit of {memory_limit}. "
            f"Increase spec.{role}.memory."
        )
        return PodTermination(
            Cause("OutOfMemory", message), is_caused_by_app=True, log_tail=terminated.message
        )
    is_exit_status_unknown = terminated and terminated.reason in ("Unknown", "ContainerStatusUnknown")
    if pod.is_disrupted or status.reason or is_exit_status_unknown:
        return _diagnose_disruption(pod)
    if terminated is None:
        return _diagnose_init_container_failure(pod) or _diagnose_disruption(pod)
    try:
        # The pod's entry point writes its `Outcome` as the termination message, unless it crashes first.
        outcome = msgspec.json.decode(terminated.message, type=Outcome)
    except msgspec.DecodeError:
        pass
    else:
        return PodTermination(
            _diagnose_outcome(snapshot, outcome, pod.name), outcome.cause != "driver-unreachable"
        )
    # On cgroup v2, containerd can miss the OOM event of a container whose processes were all killed.
    if terminated.exit_code == _SIGKILL_EXIT_CODE:
        cause = Cause(
            "OutOfMemory",
            f"Pod {pod.name} was killed by SIGKILL (exit code {_SIGKILL_EXIT_CODE}), most likely at its "
            f"memory limit of {memory_limit}. Increase spec.{role}.memory.",
        )
    elif terminated.reason == "StartError" or "No module named 'sparkish" in terminated.message:
        cause = Cause(
            "UnsupportedImage",
            f"Pod {pod.name} cannot run `python -m sparkish.pod.{role}`. "
            "Set spec.image to an image with Python and Sparkish installed. "
            "An image of Apache Spark has no Sparkish: see docs/images.md.",
        )
    else:
        cause = Cause("NonZeroExit", f"Pod {pod.name} exited with code {terminated.exit_code}.")
    return PodTermination(cause, is_caused_by_app=True, log_tail=terminated.message)


def _diagnose_zero_exit_code(resources: AttemptResources) -> Cause:
    """Return SUCCEEDED, unless the driver container exited before it was allowed to start the script."""
    if resources.attempt.is_script_started:
        return SUCCEEDED
    message = (
        "The driver pod exited with code 0 without running the script. "
        "Check that `python -m sparkish.pod.driver` runs Sparkish in spec.image."
    )
    return Cause("UnsupportedImage", message)


def _diagnose_outcome(snapshot: AppSnapshot, outcome: Outcome, pod_name: str) -> Cause:
    if outcome.exit_code == 0:
        return SUCCEEDED
    message = outcome.message or f"The script exited with code {outcome.exit_code}"
    if outcome.is_executor_out_of_memory:
        summary = (
            f"A task exceeded the executors' memory of {snapshot.app.spec.executor.memory}. "
            "Increase spec.executor.memory, or use more partitions."
        )
        return Cause("OutOfMemory", f"{summary} {message} [pod {pod_name}]")
    return Cause(_REASONS_BY_OUTCOME_CAUSE.get(outcome.cause, "NonZeroExit"), f"{message} [pod {pod_name}]")


def _diagnose_disruption(pod: Pod) -> PodTermination:
    """Describe a termination that the cluster caused: an eviction, preemption, deletion or node restart."""
    if pod.status.reason:
        message = f"Pod {pod.name} was terminated by the kubelet ({pod.status.reason}): {pod.status.message}"
        if pod.status.reason == "Evicted" and "ephemeral-storage" in pod.status.message:
            message += (
                f" Request the space that the pod needs with spec.{labels.get_base_role(pod.role)}.disk."
            )
    elif condition := pod.status.find_condition("DisruptionTarget"):
        message = f"Pod {pod.name} was disrupted ({condition.reason}): {condition.message}"
    elif pod.is_deleting:
        message = f"Pod {pod.name} was deleted."
    else:
        message = f"Pod {pod.name} was lost when node {pod.spec.node_name} restarted."
    reason = "DriverLost" if pod.role == labels.DRIVER else "ExecutorLost"
    return PodTermination(Cause(reason, message), is_caused_by_app=False)


def _diagnose_init_container_failure(pod: Pod) -> PodTermination | None:
    for container in pod.status.init_container_statuses:
        if (terminated := container.state.terminated) and terminated.exit_code:
            cause = Cause(
                "SidecarFailed",
                f"Init container {container.name} of pod {pod.name} exited with code {terminated.exit_code}. "
                f"Check its log and spec.{labels.get_base_role(pod.role)}.template.",
            )
            return PodTermination(cause, is_caused_by_app=True, log_tail=terminated.message)
    return None
