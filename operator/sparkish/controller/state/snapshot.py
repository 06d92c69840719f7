"""The input of one reconcile: an app, its child objects, and the messages received from its pods."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from sparkish.controller.config import OperatorConfig
from sparkish.controller.kube.topology import NodeInfo, Topology
from sparkish.controller.state.session import DriverSession
from sparkish.controller.state.wait_times import WaitTimes
from sparkish.controller.timers import Timer
from sparkish.controller.types import labels
from sparkish.controller.types.objects import DriverJob, Pod, SparkishApp
from sparkish.controller.types.status import AppStatus, AttemptStatus, Cause
from sparkish.controller.types.templates import OS_LABEL, merge_node_constraints
from sparkish.model.demand import Demand
from sparkish.wire.manager import ExecutorHello, PreparationStep

# How long a node must be NotReady before its containers are assumed to have terminated.
NODE_LOST_TIMEOUT_SECONDS = 60
# After this time an agent crash is no longer reported, and the next crash does not count as consecutive.
_CRASH_EXPIRY_SECONDS = 120


class BackoffState(NamedTuple):
    """The latest of a series of rejected creates or of agent crashes, from which the retry delay follows."""

    cause: Cause
    failed_at: datetime
    consecutive_failures: int


def get_crash_expiry_timer(crash_backoff: BackoffState) -> Timer:
    return Timer(crash_backoff.failed_at, _CRASH_EXPIRY_SECONDS)


@dataclass(frozen=True, kw_only=True)
class AppSnapshot:
    """The observed state of one app at the time `now`. The reconciler's decisions read no other state."""

    config: OperatorConfig
    now: datetime
    topology: Topology
    # See `ClusterStore.get_priorities`.
    priorities: dict[str, int] = field(default_factory=dict)
    app: SparkishApp
    # The children of every attempt.
    jobs: list[DriverJob] = field(default_factory=list)
    pods: list[Pod] = field(default_factory=list)
    # The current attempt's connected drivers, by pod name.
    driver_sessions: dict[str, DriverSession] = field(default_factory=dict)
    # The connected agents, by executor id. An agent disconnects once it has the driver's address.
    waiting_agents: dict[str, ExecutorHello] = field(default_factory=dict)
    # What the pods that are installing or downloading dependencies have reported, by pod name.
    preparation_steps: dict[str, PreparationStep] = field(default_factory=dict)
    # Set while the API server rejects creates, and after an agent pod has crashed.
    create_backoff: BackoffState | None = None
    crash_backoff: BackoffState | None = None
    # Delays new placeholder pods after one was deleted or rejected.
    placeholder_timer: Timer | None = None
    # The driver pods whose logs have been archived, or could not be.
    archived_pod_uids: Container[str] = ()
    # As of the previous reconcile.
    wait_times: WaitTimes = field(default_factory=WaitTimes)
    # The latest Warning Event of each pending child, by its UID.
    warning_events: dict[str, Cause] = field(default_factory=dict)

    def is_node_not_ready(self, pod: Pod) -> bool:
        return self.topology.get_not_ready_time(pod.spec.node_name) is not None

    def get_node_lost_timer(self, pod: Pod) -> Timer | None:
        """Return the timer after which the node of `pod` counts as lost, or None unless it is NotReady."""
        not_ready_since = self.topology.get_not_ready_time(pod.spec.node_name)
        return Timer(not_ready_since, NODE_LOST_TIMEOUT_SECONDS) if not_ready_since else None

    def is_node_lost(self, pod: Pod) -> bool:
        timer = self.get_node_lost_timer(pod)
        return timer is not None and timer.has_expired(self.now)

    def is_node_unresponsive(self, pod: Pod) -> bool:
        """Return whether the node of `pod` is NotReady for another reason than a shutdown in progress."""
        node = self.topology.nodes.get(pod.spec.node_name)
        return node is not None and (node.is_unreachable or self.is_node_lost(pod))


class AttemptResources:
    """The children and the driver session of one attempt, selected from a snapshot and classified.

    It is immutable. The reconciler builds one per reconcile and passes it to every decision; only a change to
    `status.attempt` during that reconcile derives another, through `with_attempt`.
    """

    def __init__(self, snapshot: AppSnapshot, attempt: AttemptStatus, driver_pod_name: str) -> None:
        self.snapshot = snapshot
        self.attempt = attempt
        self.job = next((job for job in snapshot.jobs if job.attempt_number == attempt.number), None)
        pods = [pod for pod in snapshot.pods if pod.attempt_number == attempt.number]
        # Executor and node data server pods in any state, oldest first.
        self.agent_pods = sorted((pod for pod in pods if pod.executor_id), key=lambda pod: pod.executor_id)
        driver_pods = (pod for pod in pods if pod.role == labels.DRIVER)
        # Once the script has started, the driver is the pod that runs it. Until then, the Job may be
        # recreated, and the driver is the pod of the current Job.
        if attempt.is_script_started:
            self.driver_pod = next((pod for pod in driver_pods if pod.name == driver_pod_name), None)
        else:
            self.driver_pod = next(
                (pod for pod in driver_pods if self.job and pod.is_owned_by(self.job)), None
            )
            driver_pod_name = self.driver_pod.name if self.driver_pod else ""
        self._driver_pod_name = driver_pod_name
        session = snapshot.driver_sessions.get(driver_pod_name)
        is_recorded_driver = session and attempt.driver_address in (None, session.hello.address)
        self.driver_session = session if is_recorded_driver else None
        self.demand = self.driver_session.demand if self.driver_session else Demand()

    def with_attempt(self, attempt: AttemptStatus) -> AttemptResources:
        """Return the resources of `attempt` in the same snapshot: `self` if the attempt is unchanged."""
        if attempt == self.attempt:
            return self
        return AttemptResources(self.snapshot, attempt, self._driver_pod_name)

    @cached_property
    def active_agent_pods(self) -> list[Pod]:
        """The agent pods that are running or pending, and that nothing is about to remove."""
        released_ids = set(self.demand.release)
        return [
            pod
            for pod in self.agent_pods
            if not (
                pod.has_terminated
                or pod.is_disrupted
                or str(pod.executor_id) in released_ids
                or self.is_blocked_by_sidecar(pod)
                or self.has_node_data_mismatch(pod)
                or self.snapshot.is_node_not_ready(pod)
            )
        ]

    @cached_property
    def active_executor_pods(self) -> list[Pod]:
        return [pod for pod in self.active_agent_pods if pod.role == labels.EXECUTOR]

    @cached_property
    def active_data_server_pods(self) -> list[Pod]:
        return [pod for pod in self.active_agent_pods if pod.role == labels.NODE_DATA_SERVER]

    @cached_property
    def data_nodes(self) -> list[NodeInfo]:
        """The nodes that have the files of `spec.nodeData`.

        A NotReady node is included, as is a tainted one that the selector matches, so that a read fails with
        the node's name instead of silently omitting its files.
        """
        snapshot, spec = self.snapshot, self.snapshot.app.spec
        if spec.node_data is None:
            return []
        nodes = snapshot.topology.nodes.values()
        if spec.node_data.node_selector:
            return [node for node in nodes if node.matches_selector(spec.node_data.node_selector)]
        selector, tolerations = merge_node_constraints(
            snapshot.config.pod_defaults, spec, labels.NODE_DATA_SERVER
        )
        os_name = selector[OS_LABEL]
        return [
            node
            for node in nodes
            if node.labels.get(OS_LABEL, os_name) == os_name and node.is_eligible({}, tolerations)
        ]

    @cached_property
    def _data_node_names(self) -> set[str]:
        return {node.name for node in self.data_nodes}

    def has_node_data_mismatch(self, pod: Pod) -> bool:
        """Return whether `pod` is an executor whose `spec.nodeData` mount does not suit its node.

        A hostPath volume is either required or created, and is fixed before the pod's node is known. An
        executor therefore mounts the directory or omits it, and is recreated if the scheduler decides
        otherwise.
        """
        node_name = pod.spec.node_name
        if not self.snapshot.app.spec.node_data or pod.role != labels.EXECUTOR:
            return False
        if labels.NO_NODE_DATA_MOUNT_ANNOTATION in pod.metadata.annotations:
            return node_name in self._data_node_names
        is_node_known = node_name in self.snapshot.topology.nodes
        return is_node_known and node_name not in self._data_node_names and not pod.has_started

    @property
    def last_executor_id(self) -> int:
        return max([self.attempt.last_executor_id, *(pod.executor_id for pod in self.agent_pods)])

    @property
    def desired_executor_count(self) -> int:
        """The driver's demand, or else the current count, clamped to the spec's bounds."""
        spec = self.snapshot.app.spec
        min_count = spec.min_executors
        if not self.attempt.is_startup_complete:
            # Even an app that scales from zero starts only after one executor has been scheduled.
            min_count = max(min_count, 1)
        requested_count = len(self.active_executor_pods) if self.demand.total is None else self.demand.total
        return min(max(requested_count, min_count), spec.max_executors)

    @property
    def is_driver_scheduled(self) -> bool:
        return self.driver_pod is not None and self.driver_pod.is_scheduled

    @property
    def has_minimum_capacity(self) -> bool:
        """Whether the app can finish with its scheduled pods: the driver and, if desired, one executor."""
        has_scheduled_executor = any(pod.is_scheduled for pod in self.active_executor_pods)
        return self.is_driver_scheduled and (has_scheduled_executor or self.desired_executor_count == 0)

    @property
    def is_gated(self) -> bool:
        """Whether the script waits for a pod that a scheduling gate holds."""
        if self.attempt.is_script_started or self.has_minimum_capacity:
            return False
        return any(pod and pod.is_gated for pod in (self.driver_pod, *self.active_agent_pods))

    @property
    def is_driver_blocked_by_sidecar(self) -> bool:
        return self.driver_pod is not None and self.is_blocked_by_sidecar(self.driver_pod)

    def is_blocked_by_sidecar(self, pod: Pod) -> bool:
        """Return whether `pod` has a short-lived native sidecar, and must be recreated in order to start."""
        sidecar_keys = (f"{pod.role}/{container.name}" for container in pod.status.init_container_statuses)
        return not pod.has_started and any(key in self.attempt.short_lived_sidecars for key in sidecar_keys)


def build_attempt_resources(snapshot: AppSnapshot, status: AppStatus) -> AttemptResources | None:
    """Return the resources of `status.attempt`, or None before the first attempt."""
    return AttemptResources(snapshot, status.attempt, status.driver_pod) if status.attempt else None
