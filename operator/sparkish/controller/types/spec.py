"""The spec of a SparkishApp. The API server has validated it and applied the CRD's defaults.

docs/spec.md describes each field.
"""

import zlib
from typing import Any

from msgspec import Struct, field, json
from msgspec.structs import replace

JsonObject = dict[str, Any]
Quantity = int | float | str


class KubeStruct(Struct, rename="camel", kw_only=True, omit_defaults=True):
    """Base class for Kubernetes objects and their parts, whose JSON field names are in camelCase."""


class CommonPodFields(KubeStruct):
    """The fields that apply to every pod of an app. The chart's `podDefaults` have the same schema."""

    env: list[JsonObject] = []
    env_from: list[JsonObject] = []
    service_account: str = ""
    image_pull_secrets: list[JsonObject] = []
    node_selector: dict[str, str] = {}
    tolerations: list[JsonObject] = []
    volumes: list[JsonObject] = []
    volume_mounts: list[JsonObject] = []
    priority_class_name: str = ""
    pod_labels: dict[str, str] = {}
    pod_annotations: dict[str, str] = {}
    pod_security_context: JsonObject = {}
    # Of the main container.
    security_context: JsonObject = {}


class RoleSpec(KubeStruct, kw_only=True):
    """The resources and the pod template in `spec.driver` or `spec.executor`."""

    cores: Quantity
    memory: Quantity
    core_limit: Quantity | None = None
    disk: Quantity | None = None
    disk_limit: Quantity | None = None
    template: JsonObject = {}
    core_request: Quantity | None = None

    @property
    def cpu_request(self) -> Quantity:
        return self.cores if self.core_request is None else self.core_request


class ExecutorSpec(RoleSpec, kw_only=True):
    instances: int


class DependenciesSpec(KubeStruct):
    py_files: list[str] = []
    files: list[str] = []
    pip: list[str] = []
    archives: list[str] = []


class NodeDataSpec(KubeStruct):
    """A host directory with input files, and the nodes that have it."""

    path: str
    node_selector: dict[str, str] = {}


class DynamicAllocationSpec(KubeStruct, kw_only=True):
    enabled: bool
    min_executors: int
    max_executors: int


class AppSpec(CommonPodFields, kw_only=True):
    """A SparkishApp's `spec`. The order of the fields is part of the stored checksum."""

    source: str | None = None
    main_application_file: str | None = None
    arguments: list[str] = []
    image: str = ""
    image_pull_policy: str = ""
    deps: DependenciesSpec = field(default_factory=DependenciesSpec)
    spark_conf: dict[str, str] = {}
    driver: RoleSpec
    executor: ExecutorSpec
    node_data: NodeDataSpec | None = None
    dynamic_allocation: DynamicAllocationSpec
    backoff_limit: int
    start_timeout_seconds: int
    active_deadline_seconds: int | None = None
    ttl_seconds_after_finished: int | None = None
    suspend: bool = False

    @property
    def min_executors(self) -> int:
        allocation = self.dynamic_allocation
        return allocation.min_executors if allocation.enabled else self.executor.instances

    @property
    def max_executors(self) -> int:
        allocation = self.dynamic_allocation
        return allocation.max_executors if allocation.enabled else self.executor.instances

    def compute_checksum(self) -> int:
        """Return the CRC-32 of the fields that are immutable while an attempt is active."""
        immutable_fields = replace(
            self,
            executor=replace(self.executor, instances=0),
            dynamic_allocation=replace(self.dynamic_allocation, min_executors=0, max_executors=0),
            backoff_limit=0,
            start_timeout_seconds=0,
            active_deadline_seconds=None,
            ttl_seconds_after_finished=None,
            suspend=False,
        )
        return zlib.crc32(json.encode(immutable_fields))

    def get_role_spec(self, role: str) -> RoleSpec:
        """Return `spec.driver` for the driver, and `spec.executor` for executors and node data servers."""
        return self.driver if role == "driver" else self.executor
