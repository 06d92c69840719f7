"""Diagnoses why pods do not start. Each message names the object, the cause and the spec field to change.

`admission.workload` parses the API server's and the scheduler's text in these messages, so it is quoted
verbatim.
"""

import re

from sparkish.controller.state.snapshot import AttemptResources, get_crash_expiry_timer
from sparkish.controller.types import labels
from sparkish.controller.types.objects import ChildObject, ContainerStatus, Pod
from sparkish.controller.types.status import Cause

# The kubelet's reasons for a container in the Waiting state.
_IMAGE_ERROR_REASONS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_CONFIG_ERROR_REASONS = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
# The operator has checked the main container's own limits, so one that is too low comes from a LimitRange.
_DEFAULT_LIMIT_PATTERN = re.compile(
    r"spec\.containers\[0\]\.resources\.requests: [^,]* less than or equal to (cpu|ephemeral-storage) limit"
)
_FIELDS_BY_RESOURCE = {
    "cpu": ("cores (or coreRequest, if set)", "coreLimit"),
    "ephemeral-storage": ("disk", "diskLimit"),
}


def diagnose_driver(resources: AttemptResources) -> Cause | None:
    """Return why the driver pod has not started, or None if no error is known."""
    snapshot = resources.snapshot
    if resources.driver_pod:
        return _diagnose_pod(resources, resources.driver_pod)
    if resources.job:
        event = snapshot.warning_events.get(resources.job.uid)
        return diagnose_create_rejection(labels.DRIVER, event.message) if event else None
    if snapshot.create_backoff:
        return snapshot.create_backoff.cause
    crash_backoff = snapshot.crash_backoff
    return crash_backoff.cause if crash_backoff and crash_backoff.cause.reason == "DriverLost" else None


def diagnose_agents(resources: AttemptResources) -> Cause | None:
    """Return why an executor or a node data server is not running, or None if no error is known."""
    snapshot = resources.snapshot
    if (node_data := snapshot.app.spec.node_data) and not resources.data_nodes:
        return _diagnose_missing_data_nodes(node_data.node_selector)
    for pod in resources.active_data_server_pods + resources.active_executor_pods:
        if cause := _diagnose_pod(resources, pod):
            return cause
    if snapshot.create_backoff and resources.driver_pod:
        return snapshot.create_backoff.cause
    # A recent crash is reported only while it leaves the app without a running executor.
    crash_backoff = snapshot.crash_backoff
    has_running_executor = resources.attempt.is_startup_complete and any(
        pod.has_started for pod in resources.active_executor_pods
    )
    if crash_backoff is None or has_running_executor or not resources.desired_executor_count:
        return None
    if crash_backoff.cause.reason == "DriverLost":
        return None
    return None if get_crash_expiry_timer(crash_backoff).has_expired(snapshot.now) else crash_backoff.cause


def select_children_to_poll(resources: AttemptResources) -> list[ChildObject]:
    """Return the children whose errors, if they have any, Kubernetes reports only as Events.

    These are a Job without a pod, or else one pod per role that is scheduled but has not started.
    """
    if resources.driver_pod is None:
        return [resources.job] if resources.job and not resources.attempt.is_script_started else []
    pods_by_role: dict[str, ChildObject] = {}
    for pod in (resources.driver_pod, *resources.active_agent_pods):
        if pod is resources.driver_pod:
            is_connected = resources.driver_session is not None
        else:
            is_connected = str(pod.executor_id) in resources.snapshot.waiting_agents
        if pod.is_scheduled and not (pod.has_started or pod.has_terminated or is_connected):
            pods_by_role.setdefault(pod.role, pod)
    return list(pods_by_role.values())


def diagnose_create_rejection(role: str, api_message: str) -> Cause:
    """Classify `api_message`, with which the API server rejected a pod of `role`, and add the remedy."""
    role_field = _get_role_field(role)
    summary = f"The API server rejected the {role} pod: {api_message.rstrip('.')}."
    if "exceeded quota" in api_message:
        remedy = f"Increase the ResourceQuota, or reduce the resources in {role_field}."
        return Cause("QuotaExceeded", f"{summary} {remedy}")
    if "failed quota" in api_message:
        remedy = f"Set {role_field}.coreLimit or {role_field}.diskLimit, as the ResourceQuota requires."
        return Cause("QuotaNeedsLimits", f"{summary} {remedy}")
    if match := _DEFAULT_LIMIT_PATTERN.search(api_message):
        request_field, limit_field = _FIELDS_BY_RESOURCE[match[1]]
        remedy = (
            f"The namespace's LimitRange (`kubectl describe limitrange`) has a default {match[1]} limit that "
            f"is less than {role_field}.{request_field}. Set {role_field}.{limit_field}, or "
            "change the LimitRange."
        )
        return Cause("LimitRangeConflict", f"{summary} {remedy}")
    if "violates PodSecurity" in api_message:
        remedy = f"Change {role_field}.template, or the namespace's Pod Security level."
        if "node-data" in api_message:
            remedy = "spec.nodeData uses a hostPath volume, which requires the privileged Pod Security level."
        return Cause("PodSecurity", f"{summary} {remedy}")
    if "serviceaccount" in api_message and "not found" in api_message:
        return Cause("PodRefused", f"{summary} Create the ServiceAccount, or change spec.serviceAccount.")
    return Cause("PodRefused", summary)


def _diagnose_missing_data_nodes(node_selector: dict[str, str]) -> Cause:
    if node_selector:
        selector_text = ",".join(f"{key}={value}" for key, value in node_selector.items())
        message = (
            f"No node matches spec.nodeData.nodeSelector ({selector_text}). "
            "Label the nodes that have the data, or change the selector."
        )
    else:
        message = (
            "No node is eligible for spec.nodeData: every node has a taint that executors do not tolerate. "
            "Add the taints of the nodes that have the data to spec.tolerations."
        )
    return Cause("NoDataNodes", message)


def _diagnose_pod(resources: AttemptResources, pod: Pod) -> Cause | None:
    """Check the scheduler's condition, then the container statuses, then the latest Warning Event."""
    if pod.has_started:
        return None
    if pod.is_gated:
        gate_names = ", ".join(gate.name for gate in pod.spec.scheduling_gates)
        message = (
            f"Pod {pod.name} waits for another controller, such as Kueue, to remove its scheduling gates "
            f"({gate_names})."
        )
        return Cause("SchedulingGated", message)
    # The condition outlasts the gates until the scheduler has tried the pod.
    condition = pod.status.find_condition("PodScheduled", "False")
    if condition and condition.reason != "SchedulingGated":
        return _diagnose_unschedulable_pod(pod, condition.message)
    for container in pod.status.init_container_statuses + pod.status.container_statuses:
        if cause := _diagnose_container(pod, container):
            return cause
    if event := resources.snapshot.warning_events.get(pod.uid):
        if event.reason in ("FailedMount", "FailedAttachVolume"):
            return _diagnose_volume_error(pod, event.message)
        if event.reason == "FailedCreatePodSandBox":
            summary = f"Node {pod.spec.node_name} failed to create the sandbox of pod {pod.name}"
            return Cause("SandboxFailed", f"{summary}: {event.message}")
    return None


def _diagnose_unschedulable_pod(pod: Pod, scheduler_message: str) -> Cause:
    # Drop the suffix about resource claims and preemption candidates.
    detail = re.split(" no new claims| preemption:", scheduler_message)[0].rstrip(".,")
    if "persistentvolumeclaim" in detail.lower():
        return _diagnose_volume_error(pod, detail)
    if pod.role == labels.NODE_DATA_SERVER:
        # It is pinned to one node, and has neither the executors' requests nor their node selector.
        node_name = pod.metadata.annotations.get(labels.PREFERRED_NODE_ANNOTATION)
        remedy = (
            f"It must run on node {node_name} to serve spec.nodeData. Free capacity on that node, add its "
            "taints to spec.tolerations, or exclude it with spec.nodeData.nodeSelector."
        )
    elif device_names := re.findall(r"Insufficient ([\w.-]+/[\w.-]*\w)", detail):
        role = labels.get_base_role(pod.role)
        remedy = (
            f"Add nodes with a free {' and '.join(device_names)}, or request fewer in "
            f"spark.{role}.resource.NAME.amount or spec.{role}.template."
        )
    else:
        role_field = _get_role_field(pod.role)
        remedy = (
            f"Add nodes, or change {role_field}.cores (or coreRequest, if set), {role_field}.memory, "
            "spec.nodeSelector or spec.tolerations."
        )
    return Cause("Unschedulable", f"Pod {pod.name} cannot be scheduled: {detail}. {remedy}")


def _diagnose_container(pod: Pod, container: ContainerStatus) -> Cause | None:
    subject = f"Container {container.name} of pod {pod.name}"
    template_field = f"{_get_role_field(pod.role)}.template"
    waiting, last_termination = container.state.waiting, container.last_state.terminated
    if waiting and waiting.reason in _IMAGE_ERROR_REASONS:
        remedy = f"Check spec.image, {template_field} and spec.imagePullSecrets."
        return Cause("ImagePullFailed", f"{subject} cannot pull its image: {waiting.message}. {remedy}")
    if waiting and waiting.reason in _CONFIG_ERROR_REASONS:
        remedy = f"Check spec.env, spec.envFrom and {template_field}."
        if "runAsNonRoot" in waiting.message:
            remedy = f"Set a numeric USER in the image, or securityContext.runAsUser in {template_field}."
        return Cause("ContainerConfigError", f"{subject} cannot start: {waiting.message}. {remedy}")
    if last_termination and last_termination.exit_code:
        message = (
            f"{subject} exited with code {last_termination.exit_code} before the main container started. "
            f"Check its log and {template_field}."
        )
        return Cause("SidecarFailed", message)
    return None


def _diagnose_volume_error(pod: Pod, detail: str) -> Cause:
    volume_field = "spec.nodeData" if '"node-data"' in detail else "spec.volumes"
    location = f" on node {pod.spec.node_name}" if pod.is_scheduled else ""
    message = (
        f"A volume of pod {pod.name}{location} is unavailable: {detail}. "
        f"Create the volume's source, or change {volume_field}."
    )
    return Cause("VolumeUnavailable", message)


def _get_role_field(role: str) -> str:
    return f"spec.{labels.get_base_role(role)}"
