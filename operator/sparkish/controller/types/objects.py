"""The Kubernetes objects that the operator caches. Decoding drops every field that is not declared here."""

from __future__ import annotations

from datetime import datetime
from typing import ClassVar

from msgspec import field

from sparkish.controller.types import labels
from sparkish.controller.types.kill_request import KILL_ANNOTATION, parse_kill_requester
from sparkish.controller.types.spec import AppSpec, JsonObject, KubeStruct
from sparkish.controller.types.status import AppStatus


class OwnerReference(KubeStruct):
    uid: str
    kind: str = ""


class ObjectMeta(KubeStruct):
    name: str
    uid: str
    resource_version: str
    creation_timestamp: datetime
    namespace: str = ""
    generation: int = 0
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    owner_references: list[OwnerReference] = []


class AnnotatedObjectMeta(ObjectMeta):
    """Metadata with annotations, which can be large and are decoded only for the kinds that need them."""

    annotations: dict[str, str] = {}


class AppAnnotations(KubeStruct):
    """The annotations that the operator reads. Others, such as kubectl's copy of the spec, are not cached."""

    kill_request: str = field(default="", name=KILL_ANNOTATION)


class AppMeta(ObjectMeta):
    annotations: AppAnnotations = field(default_factory=AppAnnotations)


class KubeObject(KubeStruct):
    """Base class for top-level objects. `API_VERSION` and `PLURAL` locate a kind in the REST API."""

    API_VERSION: ClassVar[str]
    PLURAL: ClassVar[str]

    metadata: ObjectMeta

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def resource_version(self) -> int:
        """Within one kind, resource versions are monotonically increasing integers."""
        return int(self.metadata.resource_version)

    @property
    def is_deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None


class ObjectCondition(KubeStruct):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class ObjectStatus(KubeStruct):
    """The part of the status that Jobs, pods and nodes have in common."""

    conditions: list[ObjectCondition] = []

    def find_condition(self, condition_type: str, status: str = "True") -> ObjectCondition | None:
        """Return the condition of `condition_type`, provided that it has `status`."""
        for condition in self.conditions:
            if condition.type == condition_type and condition.status == status:
                return condition
        return None


class SparkishApp(KubeObject):
    API_VERSION = "sparkish.io/v1alpha1"
    PLURAL = "sparkishapps"
    KIND: ClassVar[str] = "SparkishApp"

    metadata: AppMeta
    spec: AppSpec
    status: AppStatus = field(default_factory=AppStatus)

    @property
    def kill_requester(self) -> str | None:
        """Who or what has asked to kill the app, or None if nothing has."""
        return parse_kill_requester(self.metadata.annotations.kill_request, self.uid)

    @property
    def object_reference(self) -> JsonObject:
        return {"apiVersion": self.API_VERSION, "kind": self.KIND, "name": self.name, "uid": self.uid}


class ChildObject(KubeObject):
    """A Job or a pod whose labels assign it to an attempt of an app."""

    @property
    def app_uid(self) -> str:
        return self.metadata.labels.get(labels.APP_UID_LABEL, "")

    @property
    def attempt_number(self) -> int:
        return self._parse_integer_label(labels.ATTEMPT_LABEL)

    def _parse_integer_label(self, key: str) -> int:
        """Return the value of the label `key`, or 0 if it is missing or not a decimal number."""
        value = self.metadata.labels.get(key, "")
        return int(value) if value.isdecimal() else 0


class DriverJob(ChildObject):
    API_VERSION = "batch/v1"
    PLURAL = "jobs"

    status: ObjectStatus = field(default_factory=ObjectStatus)

    @property
    def has_succeeded(self) -> bool:
        status = self.status
        return bool(status.find_condition("Complete") or status.find_condition("SuccessCriteriaMet"))

    @property
    def has_failed(self) -> bool:
        return bool(self.status.find_condition("Failed") or self.status.find_condition("FailureTarget"))


class ContainerStateDetail(KubeStruct):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    finished_at: datetime | None = None


class ContainerState(KubeStruct):
    waiting: ContainerStateDetail | None = None
    running: ContainerStateDetail | None = None
    terminated: ContainerStateDetail | None = None


class ContainerStatus(KubeStruct):
    name: str
    image_id: str = field(default="", name="imageID")
    state: ContainerState = field(default_factory=ContainerState)
    last_state: ContainerState = field(default_factory=ContainerState)


class SchedulingGate(KubeStruct):
    name: str


class PodSpec(KubeStruct):
    # Empty until the pod is scheduled.
    node_name: str = ""
    scheduling_gates: list[SchedulingGate] = []
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int = 30


class PodStatus(ObjectStatus):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    init_container_statuses: list[ContainerStatus] = []
    container_statuses: list[ContainerStatus] = []


class Pod(ChildObject):
    API_VERSION = "v1"
    PLURAL = "pods"

    metadata: AnnotatedObjectMeta
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def role(self) -> str:
        return self.metadata.labels.get(labels.ROLE_LABEL, "")

    @property
    def executor_id(self) -> int:
        """Positive for an agent pod, and 0 for a driver pod."""
        return self._parse_integer_label(labels.EXECUTOR_ID_LABEL)

    @property
    def main_container(self) -> ContainerStatus:
        """The status of the driver or executor container. It is empty until the kubelet reports one."""
        name = labels.get_base_role(self.role)
        matches = (container for container in self.status.container_statuses if container.name == name)
        return next(matches, None) or ContainerStatus(name)

    @property
    def is_scheduled(self) -> bool:
        return bool(self.spec.node_name)

    @property
    def is_unschedulable(self) -> bool:
        condition = None if self.is_scheduled else self.status.find_condition("PodScheduled", "False")
        return condition is not None and condition.reason == "Unschedulable"

    @property
    def is_gated(self) -> bool:
        """Whether a scheduling gate holds the pod, as Kueue's does until it is the pod's turn."""
        return bool(self.spec.scheduling_gates)

    @property
    def has_started(self) -> bool:
        """Whether the main container is running or has run."""
        state = self.main_container.state
        return bool(state.running or state.terminated)

    @property
    def has_terminated(self) -> bool:
        """Whether the pod is in a terminal phase or its main container has exited."""
        is_terminal_phase = self.status.phase in ("Succeeded", "Failed")
        return is_terminal_phase or self.main_container.state.terminated is not None

    @property
    def is_kept_running_by_sidecar(self) -> bool:
        """Whether the main container has exited, but another that the kubelet does not stop has not."""
        return (
            self.has_terminated
            and self.status.phase not in ("Succeeded", "Failed")
            and any(not container.state.terminated for container in self.status.container_statuses)
        )

    @property
    def holds_capacity(self) -> bool:
        return self.is_scheduled and (not self.has_terminated or self.is_kept_running_by_sidecar)

    @property
    def is_disrupted(self) -> bool:
        """Whether the pod is being deleted, evicted or preempted."""
        return self.is_deleting or self.status.find_condition("DisruptionTarget") is not None

    def is_owned_by(self, owner: KubeObject) -> bool:
        return any(reference.uid == owner.uid for reference in self.metadata.owner_references)


class PriorityClass(KubeObject):
    API_VERSION = "scheduling.k8s.io/v1"
    PLURAL = "priorityclasses"

    value: int = 0
    global_default: bool = False


class ResourceQuotaStatus(KubeStruct):
    hard: dict[str, str] = {}
    used: dict[str, str] = {}


class ResourceQuota(KubeObject):
    API_VERSION = "v1"
    PLURAL = "resourcequotas"

    status: ResourceQuotaStatus = field(default_factory=ResourceQuotaStatus)


class NodeSpec(KubeStruct):
    taints: list[JsonObject] = []


class NodeStatus(ObjectStatus):
    allocatable: dict[str, str] = {}


class Node(KubeObject):
    API_VERSION = "v1"
    PLURAL = "nodes"

    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)

    @property
    def not_ready_since(self) -> datetime | None:
        status = self.status
        condition = status.find_condition("Ready", "Unknown") or status.find_condition("Ready", "False")
        return condition.last_transition_time if condition else None

    @property
    def is_unreachable(self) -> bool:
        """Whether the kubelet has stopped reporting. One that shuts down reports NotReady itself."""
        return self.status.find_condition("Ready", "Unknown") is not None
