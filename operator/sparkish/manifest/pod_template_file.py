"""Converts the Pod that `spark.kubernetes.ROLE.podTemplateFile` names to the template of a role."""

from typing import Any

import msgspec

from sparkish.manifest.loader import read_documents
from sparkish.manifest.pod_volumes import use_local_dir_as_scratch
from sparkish.manifest.spec_patch import Patch, build_patch, merge_patch

# The fields of the role that take over the main container's resources. Spark overwrites the others.
_ROLE_FIELDS_BY_RESOURCE = {
    ("requests", "cpu"): None,
    ("requests", "memory"): None,
    ("requests", "ephemeral-storage"): "disk",
    ("limits", "cpu"): "coreLimit",
    ("limits", "memory"): None,
    ("limits", "ephemeral-storage"): "diskLimit",
}


class _NamedItem(msgspec.Struct):
    name: str


class _Container(msgspec.Struct, rename="camel"):
    name: str = ""
    resources: dict[str, Any] = {}
    volume_mounts: list[_NamedItem] = []


class _PodSpec(msgspec.Struct, rename="camel"):
    containers: list[_Container] = []
    init_containers: list[_Container] = []
    volumes: list[_NamedItem] = []
    node_selector: dict[str, str] = {}


class _Metadata(msgspec.Struct):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Pod(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    """The schema of the fields that this module reads. The operator and the API server validate the rest."""

    api_version: str = "v1"
    kind: str = "Pod"
    metadata: _Metadata | None = None
    spec: _PodSpec | None = None
    status: Any = None
    # The examples in Spark's docs have this spelling.
    capitalized_kind: Any = msgspec.field(default=None, name="Kind")


def read_template_patch(location: str, role: str, container_name: str | None, spec: Patch) -> Patch:
    """Return the patch for the Pod in the file at `location`. Raise ValueError if it cannot be used."""
    return build_template_patch(_read_pod(location), role, container_name, spec)


def build_template_patch(pod: Patch, role: str, container_name: str | None, spec: Patch) -> Patch:
    """Return the patch for `pod`, which is modified. Raise ValueError if it cannot be used.

    The main container is `container_name`, or else the first. As in Spark, the Pod has the lowest
    precedence, so the patch omits what would override an app-wide field of `spec`.
    """
    pod_spec = pod.get("spec", {})
    pod_spec.pop("restartPolicy", None)
    if spec.get("serviceAccount"):
        pod_spec.pop("serviceAccount", None)
        pod_spec.pop("serviceAccountName", None)
    for key in spec.get("nodeSelector", ()):
        pod_spec.get("nodeSelector", {}).pop(key, None)
    metadata = {
        key: value for key, value in pod.get("metadata", {}).items() if key in _Metadata.__struct_fields__
    }
    patch = build_patch(
        "ROLE.template", {**({"metadata": metadata} if metadata else {}), "spec": pod_spec}, role
    )
    if containers := pod_spec.get("containers"):
        names = [container.get("name") for container in containers]
        if container_name and container_name not in names:
            raise ValueError(
                f"it has no container named {container_name}, which podTemplateContainerName names"
            )
        container = containers[names.index(container_name) if container_name else 0]
        container["name"] = role
        container.pop("image", None)
        if "imagePullPolicy" in spec:
            container.pop("imagePullPolicy", None)
        merge_patch(patch, {role: _pop_role_resources(container)})
    use_local_dir_as_scratch(patch, role)
    return patch


def _read_pod(location: str) -> Patch:
    path = location.removeprefix("file://").removeprefix("local://")
    if "://" in path:
        raise ValueError("expected a file on this machine. Download it, and pass its path")
    try:
        with open(path, "rb") as file:
            documents = read_documents(file, path)
    except OSError as error:
        raise ValueError(f"cannot read it on this machine: {error.strerror}") from None
    if len(documents) != 1:
        raise ValueError(f"expected one Pod, but it has {len(documents)} YAML documents")
    try:
        kind = msgspec.convert(documents[0], _Pod).kind
    except msgspec.ValidationError as error:
        raise ValueError(f"it is not a valid Pod: {error}") from None
    if kind != "Pod":
        raise ValueError(f"expected `kind: Pod`, not {kind}")
    pod: Patch = documents[0]
    return pod


def _pop_role_resources(container: Patch) -> Patch:
    """Remove the resources that a template may not set from `container`, and return the role's fields."""
    role_fields = {}
    for (section, resource), field in _ROLE_FIELDS_BY_RESOURCE.items():
        quantities = container.get("resources", {}).get(section)
        if isinstance(quantities, dict) and (quantity := quantities.pop(resource, None)) and field:
            role_fields[field] = quantity
    return role_fields
