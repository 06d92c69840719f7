"""The mapping between the fields of a SparkishApp's spec and the equivalent `spark.*` keys.

`sparkish submit` applies it from keys to fields. The operator and a manifest's local run apply it from fields
to keys.
"""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from sparkish.util.quantity import parse_quantity

# An app replaces the scratch volume of its pods with a volume of this name.
SCRATCH_VOLUME = "sparkish-scratch"

ValueType = Literal["count", "positive_count", "cores", "memory", "boolean", "string"]


class SpecField(NamedTuple):
    """A field of the spec, given as a dotted `path`, and the `spark.*` key that means the same."""

    path: str
    conf_key: str
    value_type: ValueType

    def format_conf_value(self, spec_value: Any) -> str:
        """Convert a value of this field to Spark's notation: `1500m` cores to `2`, `1Gi` to `1024m`."""
        match self.value_type:
            case "cores":
                return str(count_whole_cores(spec_value))
            case "memory":
                return f"{convert_to_mebibytes(spec_value)}m"
            case "boolean":
                return str(spec_value).lower()
            case _:
                return str(spec_value)


EXECUTOR_INSTANCES = SpecField("executor.instances", "spark.executor.instances", "count")
EXECUTOR_CORES = SpecField("executor.cores", "spark.executor.cores", "cores")
EXECUTOR_MEMORY = SpecField("executor.memory", "spark.executor.memory", "memory")
DRIVER_CORES = SpecField("driver.cores", "spark.driver.cores", "cores")
DRIVER_MEMORY = SpecField("driver.memory", "spark.driver.memory", "memory")
DYNAMIC_ALLOCATION = SpecField("dynamicAllocation.enabled", "spark.dynamicAllocation.enabled", "boolean")
MIN_EXECUTORS = SpecField("dynamicAllocation.minExecutors", "spark.dynamicAllocation.minExecutors", "count")
MAX_EXECUTORS = SpecField(
    "dynamicAllocation.maxExecutors", "spark.dynamicAllocation.maxExecutors", "positive_count"
)
IMAGE = SpecField("image", "spark.kubernetes.container.image", "string")
SERVICE_ACCOUNT = SpecField(
    "serviceAccount", "spark.kubernetes.authenticate.driver.serviceAccountName", "string"
)

# The fields that the operator passes to the pods, in `PodConfig.resources`.
_RESOURCE_FIELDS = (
    EXECUTOR_INSTANCES,
    EXECUTOR_CORES,
    EXECUTOR_MEMORY,
    DYNAMIC_ALLOCATION,
    MIN_EXECUTORS,
    MAX_EXECUTORS,
)
FIELDS_BY_CONF_KEY = {
    field.conf_key: field
    for field in (*_RESOURCE_FIELDS, DRIVER_CORES, DRIVER_MEMORY, IMAGE, SERVICE_ACCOUNT)
}
# The keys that a driver reads, but that a script cannot set in a pod because the spec takes precedence.
SPEC_CONTROLLED_KEYS = tuple(field.conf_key for field in (*_RESOURCE_FIELDS, DRIVER_MEMORY))


def build_resource_conf(spec: Mapping[str, Any]) -> dict[str, str]:
    """Return the `spark.executor.*` and `spark.dynamicAllocation.*` settings that `spec` implies.

    `spec` is in its JSON form, with camelCase names and with the CRD's defaults filled in.
    """
    conf = {}
    for field in _RESOURCE_FIELDS:
        section, _, name = field.path.partition(".")
        conf[field.conf_key] = field.format_conf_value(spec[section][name])
    return conf


def is_main_container_name(container_name: str, role: str) -> bool:
    """Return whether `container_name` names the main container of `role`, here or in Spark on Kubernetes."""
    return container_name.removeprefix("spark-kubernetes-") == role


def count_whole_cores(cores: str | float) -> int:
    """Return an executor's task slots for the quantity `cores`: rounded up, and at least 1."""
    return max(1, math.ceil(parse_quantity(cores)))


def convert_to_mebibytes(memory: str | float) -> int:
    """Return the quantity `memory` in MiB, rounded down."""
    return int(parse_quantity(memory)) >> 20
