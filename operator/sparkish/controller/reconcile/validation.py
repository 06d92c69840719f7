"""Validates the parts of a spec that the CRD's schema cannot check, such as free-form pod templates."""

import msgspec
from msgspec import field

from sparkish.controller.types import labels
from sparkish.controller.types.spec import AppSpec, JsonObject, KubeStruct, RoleSpec
from sparkish.controller.types.status import Cause
from sparkish.controller.types.templates import get_template_spec, is_main_container
from sparkish.model.extended_resources import build_pod_resource_conf
from sparkish.model.resources import ResourceError, count_resource_slots
from sparkish.settings.spark_key_rules import list_pod_keys
from sparkish.util.quantity import parse_quantity

# The resources of the main container that the spec's own fields set.
_MANAGED_RESOURCES = {"cpu", "memory", "ephemeral-storage"}


class _NamedItem(KubeStruct):
    name: str


class _EnvVar(_NamedItem):
    value: str = ""


class _VolumeMount(KubeStruct):
    mount_path: str


class _ResourceRequirements(KubeStruct):
    requests: JsonObject = {}
    limits: JsonObject = {}


class _Container(_NamedItem):
    command: list[str] = []
    args: list[str] = []
    env: list[_EnvVar] = []
    env_from: list[JsonObject] = []
    volume_mounts: list[_VolumeMount] = []
    resources: _ResourceRequirements = field(default_factory=_ResourceRequirements)
    security_context: JsonObject = {}


class _NodeAffinity(KubeStruct):
    preferred_during_scheduling_ignored_during_execution: list[JsonObject] = []


class _Affinity(KubeStruct):
    node_affinity: _NodeAffinity = field(default_factory=_NodeAffinity)


class _TemplatePodSpec(KubeStruct):
    """The schema of the template fields that the operator merges into. The API server validates the rest."""

    containers: list[_Container] = []
    init_containers: list[_NamedItem] = []
    volumes: list[_NamedItem] = []
    image_pull_secrets: list[_NamedItem] = []
    node_selector: dict[str, str] = {}
    tolerations: list[JsonObject] = []
    security_context: JsonObject = {}
    affinity: _Affinity = field(default_factory=_Affinity)
    restart_policy: str = "Never"


def find_validation_error(spec: AppSpec) -> str | None:
    """Return a message for the first invalid field of `spec`, or None if it is valid."""
    for role in (labels.DRIVER, labels.EXECUTOR):
        message = _find_core_limit_error(spec.get_role_spec(role), role) or _find_template_error(spec, role)
        if message:
            return message
    return _find_resource_error(spec)


def diagnose_ignored_conf(spec: AppSpec) -> Cause | None:
    """Name the keys in `spec.sparkConf` that only `sparkish submit` applies. They do not fail the app."""
    if not (keys := list_pod_keys(spec.spark_conf)):
        return None
    return Cause(
        "IgnoredSparkConf",
        "The operator does not apply Spark's pod settings in spec.sparkConf. `sparkish submit --dry-run` "
        f"prints the manifest with the equivalent fields. These keys have no effect: {', '.join(keys)}.",
    )


def _find_resource_error(spec: AppSpec) -> str | None:
    try:
        count_resource_slots(spec.spark_conf | build_pod_resource_conf(msgspec.to_builtins(spec)))
    except ResourceError as error:
        return f"spec.sparkConf: {error}"
    return None


def _find_core_limit_error(role_spec: RoleSpec, role: str) -> str | None:
    # Each quantity may be a number or a string, which the CRD's validation rules cannot compare.
    request, limit = role_spec.cpu_request, role_spec.core_limit
    if limit is not None and parse_quantity(limit) < parse_quantity(request):
        request_field = "cores" if role_spec.core_request is None else "coreRequest"
        return (
            f"spec.{role}.coreLimit ({limit}) must not be less than spec.{role}.{request_field} ({request})."
        )
    return None


def _find_template_error(spec: AppSpec, role: str) -> str | None:
    template_field = f"spec.{role}.template"
    try:
        pod_spec = msgspec.convert(get_template_spec(spec, role), _TemplatePodSpec)
    except msgspec.ValidationError as error:
        return f"{template_field}.spec is not a valid PodSpec: {error}."
    if pod_spec.restart_policy != "Never":
        return (
            f"{template_field}.spec.restartPolicy is {pod_spec.restart_policy}, but must be Never. "
            "Use spec.backoffLimit for retries."
        )
    main_containers = [
        container for container in pod_spec.containers if is_main_container(container.name, role)
    ]
    if not main_containers:
        return None
    if len(main_containers) > 1:
        container_names = ", ".join(container.name for container in main_containers)
        return f"{template_field} has more than one main container ({container_names}). Keep only one."
    container = main_containers[0]
    if container.command or container.args:
        return (
            f"{template_field} must not set command or args on the main container {container.name}. "
            "Use spec.arguments."
        )
    if resources := _MANAGED_RESOURCES & {*container.resources.requests, *container.resources.limits}:
        return (
            f"{template_field} must not set the resources {', '.join(sorted(resources))} on the main "
            f"container {container.name}. Use spec.{role}.cores, memory and disk."
        )
    return None
