"""Builds the PodSpec of a role.

It merges three sources, and a later one wins: the chart's `podDefaults`, the app-wide fields of the spec,
and the role's template. The fields that Sparkish itself depends on override all three.
"""

import math
from collections.abc import Collection, Iterable

from sparkish.controller.config import OperatorConfig
from sparkish.controller.types import labels
from sparkish.controller.types.spec import AppSpec, CommonPodFields, JsonObject, Quantity
from sparkish.controller.types.templates import (
    get_priority_class_name,
    get_template_main_container,
    get_template_sidecars,
    get_template_spec,
    merge_node_constraints,
)
from sparkish.model.extended_resources import build_extended_limits
from sparkish.model.spec_conf import SCRATCH_VOLUME, count_whole_cores
from sparkish.model.usage import MAX_FIGURE, Allocation, PodRequest
from sparkish.pod import config as pod_config
from sparkish.util.quantity import parse_quantity
from sparkish.wire.identity import CA_FILE, CERTIFICATE_FILE, KEY_FILE

_SECRET_VOLUME = "sparkish-identity"
_HISTORY_VOLUME = "sparkish-history"
# The storage client takes about 45 MiB, and the output that is buffered or being uploaded up to 48 MiB.
_HISTORY_MEMORY_MIB = 96
_SHARED_MEMORY_VOLUME = "sparkish-shm"
_SHARED_MEMORY_PATH = "/dev/shm"
_DOWNWARD_API_FIELDS = {
    pod_config.POD_IP_VARIABLE: "status.podIP",
    pod_config.NODE_NAME_VARIABLE: "spec.nodeName",
    pod_config.POD_NAME_VARIABLE: "metadata.name",
}


def build_pod_spec(
    config: OperatorConfig,
    spec: AppSpec,
    role: str,
    image: str,
    secret_name: str,
    short_lived_sidecars: Collection[str],
) -> JsonObject:
    """Return the PodSpec of `role`, with the main container first in `containers`.

    The template's other containers become native sidecars, except those whose `role/name` is in
    `short_lived_sidecars`. Nested values may be shared with `spec` and `config`, and must not be mutated.
    """
    defaults, template = config.pod_defaults, get_template_spec(spec, role)
    volumes = _build_volumes(config, spec, role, secret_name)
    main_container = _build_main_container(config, spec, role, image)
    if role == labels.DRIVER and config.history and config.history.secret_name:
        # Optional, so that an app starts in a namespace that lacks the Secret.
        secret = {"secretName": config.history.secret_name, "optional": True}
        volumes = _merge_by_key("name", volumes, [{"name": _HISTORY_VOLUME, "secret": secret}])
        mount = {"name": _HISTORY_VOLUME, "mountPath": pod_config.HISTORY_SECRET_DIR, "readOnly": True}
        main_container["volumeMounts"].append(mount)
    init_containers, sidecars = template.get("initContainers", ()), get_template_sidecars(spec, role)
    if not template.get("hostIPC") and not _has_shared_memory_mount(main_container):
        # The runtime's own /dev/shm has 64 MB. Like that one, the volume is shared by all containers.
        empty_dir = {"medium": "Memory", "sizeLimit": str(spec.get_role_spec(role).memory)}
        volumes = _merge_by_key("name", [{"name": _SHARED_MEMORY_VOLUME, "emptyDir": empty_dir}], volumes)
        main_container, *sidecars = map(_add_shared_memory_mount, (main_container, *sidecars))
        init_containers = list(map(_add_shared_memory_mount, init_containers))
    plain_sidecars = [sidecar for sidecar in sidecars if f"{role}/{sidecar['name']}" in short_lived_sidecars]
    # The kubelet stops a native sidecar when the main container exits, and ignores its exit code.
    native_sidecars = [
        {**sidecar, "restartPolicy": "Always"} for sidecar in sidecars if sidecar not in plain_sidecars
    ]
    node_selector, tolerations = merge_node_constraints(defaults, spec, role)
    if role == labels.EXECUTOR:
        main_container["env"] += _build_disk_limit_env(volumes, spec.executor.disk_limit)
    service_account = spec.service_account or defaults.service_account
    priority_class_name = get_priority_class_name(defaults, spec, role)
    return {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        **({"serviceAccountName": service_account} if service_account else {}),
        **template,
        **({"priorityClassName": priority_class_name} if priority_class_name else {}),
        "restartPolicy": "Never",
        "securityContext": _build_pod_security_context(defaults, spec, role),
        "nodeSelector": node_selector,
        "tolerations": tolerations,
        "imagePullSecrets": _merge_by_key(
            "name", defaults.image_pull_secrets, spec.image_pull_secrets, template.get("imagePullSecrets", ())
        ),
        "volumes": volumes,
        "initContainers": [*init_containers, *native_sidecars],
        "containers": [main_container, *plain_sidecars],
    }


def compute_resource_requests(config: OperatorConfig, spec: AppSpec, role: str) -> dict[str, float]:
    """Return the requests of the role's main container. As in Kubernetes, a request defaults to its limit."""
    resources = _build_resource_requirements(config, spec, role)
    quantities = resources["limits"] | resources["requests"]
    return {resource: parse_quantity(quantity) for resource, quantity in quantities.items()}


def build_allocation(config: OperatorConfig, spec: AppSpec, attempt_number: int) -> Allocation:
    """Return the requests with which the usage of an attempt's pods is compared."""

    def build_request(role: str) -> PodRequest:
        role_spec = spec.get_role_spec(role)
        volumes = (
            *config.pod_defaults.volumes,
            *spec.volumes,
            *get_template_spec(spec, role).get("volumes", ()),
        )
        return PodRequest(
            cores=parse_quantity(role_spec.cpu_request),
            memory_bytes=_parse_bytes(role_spec.memory),
            disk_bytes=_parse_bytes(role_spec.disk) if role_spec.disk else None,
            disk_limit_bytes=_parse_bytes(role_spec.disk_limit) if role_spec.disk_limit else None,
            has_scratch_volume=any(volume.get("name") == SCRATCH_VOLUME for volume in volumes),
        )

    return Allocation(
        attempt=attempt_number,
        driver=build_request(labels.DRIVER),
        executor=build_request(labels.EXECUTOR),
        instances=None if spec.dynamic_allocation.enabled else spec.executor.instances,
    )


def _parse_bytes(quantity: Quantity) -> int:
    return min(int(parse_quantity(quantity)), MAX_FIGURE)


def get_secret_key(role: str, file_name: str) -> str:
    """Return the key in the attempt's Secret of the file that `role` mounts as `file_name`.

    The roles share one Secret, and each mounts only its own certificate and private key from it.
    """
    is_role_specific = file_name in (CERTIFICATE_FILE, KEY_FILE)
    return f"{labels.get_base_role(role)}.{file_name}" if is_role_specific else file_name


def _build_volumes(config: OperatorConfig, spec: AppSpec, role: str, secret_name: str) -> list[JsonObject]:
    """Return the pod's volumes. A user's volume can replace the scratch volume, but not the Secret's."""
    disk_limit = spec.get_role_spec(role).disk_limit
    scratch_volume = {"name": SCRATCH_VOLUME, "emptyDir": {"sizeLimit": disk_limit} if disk_limit else {}}
    file_names = (CA_FILE, CERTIFICATE_FILE, KEY_FILE, pod_config.CONFIG_FILE)
    items = [{"key": get_secret_key(role, file_name), "path": file_name} for file_name in file_names]
    secret_volume = {"name": _SECRET_VOLUME, "secret": {"secretName": secret_name, "items": items}}
    template_volumes = get_template_spec(spec, role).get("volumes", ())
    return _merge_by_key(
        "name", [scratch_volume], config.pod_defaults.volumes, spec.volumes, template_volumes, [secret_volume]
    )


def _has_shared_memory_mount(container: JsonObject) -> bool:
    mounts = container.get("volumeMounts", ())
    return any(mount["mountPath"].rstrip("/") == _SHARED_MEMORY_PATH for mount in mounts)


def _add_shared_memory_mount(container: JsonObject) -> JsonObject:
    """Return `container` with the shared memory volume mounted, unless it mounts its own."""
    if _has_shared_memory_mount(container):
        return container
    mount = {"name": _SHARED_MEMORY_VOLUME, "mountPath": _SHARED_MEMORY_PATH}
    return container | {"volumeMounts": [*container.get("volumeMounts", ()), mount]}


def _build_disk_limit_env(volumes: list[JsonObject], disk_limit: Quantity | None) -> list[JsonObject]:
    """Pass the scratch usage at which the kubelet evicts the pod, so that the agent evicts blocks first."""
    empty_dir = next(volume for volume in volumes if volume["name"] == SCRATCH_VOLUME).get("emptyDir")
    # The agent reads the size of any other volume from its file system.
    if empty_dir is None or empty_dir.get("medium"):
        return []
    if limits := [parse_quantity(limit) for limit in (empty_dir.get("sizeLimit"), disk_limit) if limit]:
        return [{"name": pod_config.DISK_LIMIT_VARIABLE, "value": str(int(min(limits)))}]
    # A LimitRange may set a limit. Without one, this is the node's allocatable storage.
    value_source = {"resourceFieldRef": {"resource": "limits.ephemeral-storage"}}
    return [{"name": pod_config.DISK_LIMIT_VARIABLE, "valueFrom": value_source}]


def _build_main_container(config: OperatorConfig, spec: AppSpec, role: str, image: str) -> JsonObject:
    defaults, base_role = config.pod_defaults, labels.get_base_role(role)
    template_container = get_template_main_container(spec, role)
    downward_api_env = [
        {"name": name, "valueFrom": {"fieldRef": {"fieldPath": field_path}}}
        for name, field_path in _DOWNWARD_API_FIELDS.items()
    ]
    core_count = 0 if role == labels.NODE_DATA_SERVER else count_whole_cores(spec.get_role_spec(role).cores)
    cores_env: list[JsonObject] = [{"name": pod_config.CORES_VARIABLE, "value": str(core_count)}]
    required_mounts: list[JsonObject] = [
        {"name": _SECRET_VOLUME, "mountPath": pod_config.SECRET_DIR, "readOnly": True},
        {"name": SCRATCH_VOLUME, "mountPath": pod_config.SCRATCH_DIR},
    ]
    spec_env, template_env = map(_escape_env_var, spec.env), template_container.get("env", ())
    template_mounts = template_container.get("volumeMounts", ())
    pull_policy = spec.image_pull_policy or config.image_pull_policy
    return {
        "image": image,
        **({"imagePullPolicy": pull_policy} if pull_policy else {}),
        **template_container,
        "name": base_role,
        "command": ["python", "-m", f"sparkish.pod.{base_role}"],
        "env": _merge_by_key("name", defaults.env, spec_env, template_env, downward_api_env, cores_env),
        "envFrom": [*defaults.env_from, *spec.env_from, *template_container.get("envFrom", ())],
        "volumeMounts": _merge_by_key(
            "mountPath", defaults.volume_mounts, spec.volume_mounts, template_mounts, required_mounts
        ),
        "resources": _build_resource_requirements(config, spec, role),
        "securityContext": _build_container_security_context(defaults, spec, role),
        # The log tail of a crash then appears in the pod's status.
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "terminationMessagePath": pod_config.TERMINATION_LOG,
    }


def _build_resource_requirements(config: OperatorConfig, spec: AppSpec, role: str) -> JsonObject:
    """Add the role's CPU, memory and disk, and the devices in `spec.sparkConf`, to its template's."""
    role_spec, template_container = spec.get_role_spec(role), get_template_main_container(spec, role)
    memory = role_spec.memory
    if role == labels.DRIVER and config.history:
        # The uploader shares the container, and must not take memory that the script was given.
        memory = f"{math.ceil(_parse_bytes(memory) / 2**20) + _HISTORY_MEMORY_MIB}Mi"

    def build_resource_list(cores: Quantity | None, disk: Quantity | None) -> JsonObject:
        quantities = {"cpu": cores, "memory": memory, "ephemeral-storage": disk}
        return {resource: str(quantity) for resource, quantity in quantities.items() if quantity is not None}

    template_resources = template_container.get("resources", {})
    requests = build_resource_list(role_spec.cpu_request, role_spec.disk)
    limits = build_resource_list(role_spec.core_limit, role_spec.disk_limit)
    limits |= build_extended_limits(
        spec.spark_conf, labels.get_base_role(role), template_resources.get("limits", {})
    )
    return {
        **template_resources,
        "requests": {**template_resources.get("requests", {}), **requests},
        "limits": {**template_resources.get("limits", {}), **limits},
    }


def _build_pod_security_context(defaults: CommonPodFields, spec: AppSpec, role: str) -> JsonObject:
    """Return the pod's context. It has no default `fsGroup`, since OpenShift admits only those it assigns."""
    return {
        "seccompProfile": {"type": "RuntimeDefault"},
        **defaults.pod_security_context,
        **spec.pod_security_context,
        **get_template_spec(spec, role).get("securityContext", {}),
    }


def _build_container_security_context(defaults: CommonPodFields, spec: AppSpec, role: str) -> JsonObject:
    """Return a context that meets the restricted Pod Security level, except where a source opts out."""
    container_context = {
        **defaults.security_context,
        **spec.security_context,
        **get_template_main_container(spec, role).get("securityContext", {}),
    }
    requested_context = _build_pod_security_context(defaults, spec, role) | container_context
    default_context: JsonObject = {}
    if not requested_context.get("privileged"):
        default_context |= {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    if requested_context.get("runAsUser") != 0 and "runAsNonRoot" not in requested_context:
        default_context["runAsNonRoot"] = True
    return default_context | container_context


def _escape_env_var(env_var: JsonObject) -> JsonObject:
    """Double each `$` in the value, because Kubernetes expands `$(NAME)` and reduces `$$` to `$`."""
    return {**env_var, "value": env_var["value"].replace("$", "$$")} if "value" in env_var else env_var


def _merge_by_key(key: str, *sources: Iterable[JsonObject]) -> list[JsonObject]:
    """Concatenate `sources`. An item replaces an earlier one that has the same value for `key`."""
    return list({item[key]: item for source in sources for item in source}.values())
