"""Derives an app's `Workload`, which is its entry in the admission queue, from its observed state."""

import re
from contextlib import suppress
from datetime import timedelta

import msgspec

from sparkish.controller.admission.queue import AdmissionState, Workload
from sparkish.controller.kube.topology import PodRequirements
from sparkish.controller.resources.pod_template import compute_resource_requests
from sparkish.controller.state.diagnostics import diagnose_agents, diagnose_driver
from sparkish.controller.state.snapshot import AppSnapshot, AttemptResources
from sparkish.controller.timers import Timer
from sparkish.controller.types import labels
from sparkish.controller.types.objects import SparkishApp
from sparkish.controller.types.status import AppStatus, AttemptStatus
from sparkish.controller.types.templates import (
    REQUIRED_AFFINITY_FIELD,
    get_priority_class_name,
    get_template_spec,
    merge_node_constraints,
)
from sparkish.util.quantity import parse_quantity

_MIN_BACKFILL_DELAY_SECONDS = 15
_MAX_BACKFILL_DELAY_SECONDS = 300
# An app that is neither scheduled nor rejected after this time is not blocked by a lack of capacity.
_SCHEDULING_TIMEOUT_SECONDS = 5
# These parts of the scheduler's message mean that nodes are full, rather than that none matches.
_FULL_NODE_MARKERS = ("Insufficient ", "Too many pods")
_ROLES = (labels.DRIVER, labels.EXECUTOR)
# A template is free-form until the API server has accepted a pod. Its rejection will name the fault.
_TEMPLATE_ERRORS = (AttributeError, KeyError, TypeError, ValueError)


def build_workload(
    snapshot: AppSnapshot, status: AppStatus, resources: AttemptResources | None
) -> Workload | None:
    """Return the workload of the app in `status`, whose attempt has `resources`.

    Return None if the app neither holds capacity that it will release, nor waits for capacity that other apps
    could release or that an autoscaler could add.
    """
    app, metadata = snapshot.app, snapshot.app.metadata
    priority = (_get_priority(snapshot, labels.DRIVER), _get_priority(snapshot, labels.EXECUTOR))
    workload = Workload(
        uid=app.uid,
        namespace=metadata.namespace,
        created_at=metadata.creation_timestamp,
        name=app.name,
        shape=(_compute_shape(app), priority),
        state=AdmissionState.NEW,
        priority=priority,
    )
    if status.is_finished or app.spec.suspend or status.state == "Retrying":
        occupied_nodes = _find_occupied_nodes(snapshot)
        workload = workload._replace(state=AdmissionState.SCHEDULED, occupied_nodes=occupied_nodes)
        return workload if occupied_nodes else None
    if resources is None or status.active_attempt is None:
        return workload._replace(feasible_nodes=_find_feasible_nodes(snapshot, *_ROLES))
    if not resources.is_driver_scheduled:
        with suppress(*_TEMPLATE_ERRORS):
            workload = workload._replace(pod_usage=_compute_pod_usage(snapshot))
    if backfill_timer := _get_backfill_timer(resources.attempt):
        can_backfill = backfill_timer.has_expired(snapshot.now)
        return workload._replace(
            state=AdmissionState.BACKFILL_ELIGIBLE if can_backfill else AdmissionState.QUEUED,
            missing_pod_count=1 + resources.desired_executor_count,
            occupied_nodes=_find_occupied_nodes(snapshot),
            feasible_nodes=_find_feasible_nodes(snapshot, *_ROLES),
        )
    pods = (resources.driver_pod, *resources.active_executor_pods)
    workload = workload._replace(
        is_script_started=resources.attempt.is_script_started,
        occupied_nodes=frozenset(pod.spec.node_name for pod in pods if pod and pod.is_scheduled),
        missing_pod_count=0 if resources.is_driver_scheduled else resources.desired_executor_count,
    )
    return _classify_admitted_workload(workload, resources)


def get_admission_timer(workload: Workload, resources: AttemptResources) -> Timer | None:
    """Return the timer at whose expiry `workload.state` changes without any event, if there is one."""
    if workload.state is AdmissionState.QUEUED:
        return _get_backfill_timer(resources.attempt)
    return _get_scheduling_timer(resources) if workload.state is AdmissionState.SCHEDULING else None


def _classify_admitted_workload(workload: Workload, resources: AttemptResources) -> Workload | None:
    """Return `workload` with the state that its pods show, or None if waiting for capacity cannot help."""
    snapshot = resources.snapshot
    if resources.has_minimum_capacity:
        backoff = snapshot.create_backoff
        is_quota_exceeded = backoff is not None and backoff.cause.reason == "QuotaExceeded"
        return workload._replace(state=AdmissionState.SCHEDULED, is_quota_exceeded=is_quota_exceeded)
    cause = diagnose_agents(resources) if resources.is_driver_scheduled else diagnose_driver(resources)
    if cause is None:
        timer = _get_scheduling_timer(resources)
        if workload.is_script_started or (timer and timer.has_expired(snapshot.now)):
            return None
        return workload._replace(state=AdmissionState.SCHEDULING)
    attempt = resources.attempt
    admitted_at = resources.job.metadata.creation_timestamp if resources.job else attempt.created_at
    backfill_duration = timedelta(seconds=snapshot.app.spec.start_timeout_seconds)
    workload = workload._replace(backfill_deadline=admitted_at + backfill_duration)
    if cause.reason == "QuotaExceeded" and _fits_empty_quota(cause.message):
        return workload._replace(state=AdmissionState.BLOCKED_BY_QUOTA, is_quota_exceeded=True)
    if cause.reason != "Unschedulable":
        return None
    if any(marker in cause.message for marker in _FULL_NODE_MARKERS):
        pending_role = labels.EXECUTOR if resources.is_driver_scheduled else labels.DRIVER
        if feasible_nodes := _find_feasible_nodes(snapshot, pending_role):
            return workload._replace(state=AdmissionState.BLOCKED_BY_NODES, feasible_nodes=feasible_nodes)
    return None if resources.is_driver_scheduled else workload._replace(state=AdmissionState.UNSCHEDULABLE)


def _get_backfill_timer(attempt: AttemptStatus) -> Timer | None:
    """Return a queued attempt's delay. It grows with each preemption, which has cost the attempt's pods."""
    if attempt.queued_at is None:
        return None
    delay = (attempt.queued_at - attempt.created_at).total_seconds() / 2
    return Timer(attempt.queued_at, min(max(delay, _MIN_BACKFILL_DELAY_SECONDS), _MAX_BACKFILL_DELAY_SECONDS))


def _get_scheduling_timer(resources: AttemptResources) -> Timer | None:
    """Return a timer from the attempt's latest step, so that it stays in the queue between two steps."""
    if resources.job is None:
        return None
    children = (resources.job, resources.driver_pod, *resources.active_executor_pods[:1])
    step_times = [child.metadata.creation_timestamp for child in children if child]
    condition = resources.driver_pod and resources.driver_pod.status.find_condition("PodScheduled")
    if condition and condition.last_transition_time:
        step_times.append(condition.last_transition_time)
    return Timer(max(step_times), _SCHEDULING_TIMEOUT_SECONDS)


def _fits_empty_quota(quota_message: str) -> bool:
    """Return whether the rejected pod would fit in the ResourceQuota if nothing else used it.

    `quota_message` contains text such as `requested: cpu=2,pods=1, used: ..., limited: cpu=8,pods=4`.
    """
    requests = _parse_quota_section(quota_message, "requested")
    limits = _parse_quota_section(quota_message, "limited")
    return all(request <= limits.get(resource, request) for resource, request in requests.items())


def _parse_quota_section(quota_message: str, section_name: str) -> dict[str, float]:
    section = quota_message.partition(f"{section_name}: ")[2].partition(" ")[0]
    pairs = re.findall(r"([^,=]+)=([\w.]*\w)", section)
    return {resource: parse_quantity(quantity) for resource, quantity in pairs}


def _find_occupied_nodes(snapshot: AppSnapshot) -> frozenset[str]:
    """Return the names of the Ready nodes on which a pod of any attempt holds capacity."""
    return frozenset(
        pod.spec.node_name
        for pod in snapshot.pods
        if pod.holds_capacity and not snapshot.is_node_not_ready(pod)
    )


def _find_feasible_nodes(snapshot: AppSnapshot, *roles: str) -> frozenset[str]:
    """Return the names of the nodes on which, if they were empty, a pod of any of `roles` would fit."""
    with suppress(*_TEMPLATE_ERRORS):
        return snapshot.topology.find_feasible_nodes([_build_requirements(snapshot, role) for role in roles])
    return frozenset()


def _compute_pod_usage(snapshot: AppSnapshot) -> dict[str, float]:
    """Estimate `Workload.pod_usage` from the main containers' requests and CPU limits."""
    spec, usage = snapshot.app.spec, {"pods": 1.0}
    for role in _ROLES:
        requests = compute_resource_requests(snapshot.config, spec, role)
        limits = requests | {"cpu": parse_quantity(spec.get_role_spec(role).core_limit or requests["cpu"])}
        for prefix, amounts in (("requests", requests), ("limits", limits)):
            for resource, amount in amounts.items():
                usage[f"{prefix}.{resource}"] = max(amount, usage.get(f"{prefix}.{resource}", 0))
    return usage


def _build_requirements(snapshot: AppSnapshot, role: str) -> PodRequirements:
    spec = snapshot.app.spec
    node_affinity = get_template_spec(spec, role).get("affinity", {}).get("nodeAffinity", {})
    return PodRequirements(
        *merge_node_constraints(snapshot.config.pod_defaults, spec, role),
        affinity_terms=node_affinity.get(REQUIRED_AFFINITY_FIELD, {}).get("nodeSelectorTerms", []),
        requests=compute_resource_requests(snapshot.config, spec, role),
    )


def _get_priority(snapshot: AppSnapshot, role: str) -> int:
    """Return the priority that the pods of `role` will have. The API server rejects an unknown class."""
    class_name = get_priority_class_name(snapshot.config.pod_defaults, snapshot.app.spec, role)
    return snapshot.priorities.get(str(class_name), 0)


def _compute_shape(app: SparkishApp) -> int:
    """Hash the namespace and the spec fields that determine where the app's pods fit."""
    spec = app.spec
    fields = (spec.driver, spec.executor, spec.node_selector, spec.tolerations, spec.volumes, spec.node_data)
    resource_conf = sorted(item for item in spec.spark_conf.items() if ".resource." in item[0])
    return hash((app.metadata.namespace, msgspec.json.encode((fields, resource_conf))))
