"""Builds the pod template of each role, and moves what both roles share to the app-wide fields."""

import copy
import json
from collections.abc import Collection
from typing import Any

from sparkish.manifest.kubeflow.role_fields import RoleDraft
from sparkish.manifest.kubeflow.rules import Diagnostics, JsonObject, merge_into
from sparkish.manifest.pod_template_file import build_template_patch
from sparkish.manifest.pod_volumes import LOCAL_DIR_PREFIX, use_local_dir_as_scratch
from sparkish.manifest.spec_patch import build_patch, find_main_container, merge_patch
from sparkish.model.spec_conf import SCRATCH_VOLUME

# Kubeflow's parser discards these from a pod's context, but the API server would reject them.
_CONTAINER_ONLY_SECURITY_FIELDS = (
    "allowPrivilegeEscalation",
    "capabilities",
    "privileged",
    "procMount",
    "readOnlyRootFilesystem",
)
# Sparkish's equivalent of each label that Spark or Kubeflow adds to pods.
_LABEL_REPLACEMENTS = {
    "spark-role": "sparkish.io/role",
    "spark-app-name": "sparkish.io/app-name",
    "spark-app-selector": "sparkish.io/app-uid",
    "spark-exec-id": "sparkish.io/executor-id",
    "sparkoperator.k8s.io/app-name": "sparkish.io/app-name",
    "sparkoperator.k8s.io/submission-id": "sparkish.io/app-uid",
    "sparkoperator.k8s.io/launched-by-spark-operator": "sparkish.io/role",
}
_SPARK_WORK_DIRECTORY = "/opt/spark/work-dir"
# The app-wide field for each field of a template's `metadata`, pod `spec` or main `container`.
_SHARED_FIELDS = {
    ("metadata", "labels"): "podLabels",
    ("metadata", "annotations"): "podAnnotations",
    ("container", "env"): "env",
    ("container", "envFrom"): "envFrom",
    ("spec", "volumes"): "volumes",
    ("container", "volumeMounts"): "volumeMounts",
    ("spec", "nodeSelector"): "nodeSelector",
    ("spec", "tolerations"): "tolerations",
    ("spec", "priorityClassName"): "priorityClassName",
    ("spec", "securityContext"): "podSecurityContext",
    ("container", "securityContext"): "securityContext",
}


def apply_own_template(spec: JsonObject, draft: RoleDraft, path: str) -> None:
    """Merge the role's `template` into `spec`, with the lowest precedence."""
    template = copy.deepcopy(draft.template)
    container_name = find_main_container(template.get("spec", {}), draft.role).get("name")
    try:
        patch = build_template_patch(template, draft.role, container_name, spec)
    except ValueError as error:
        draft.diagnostics.add_error(path, f"{error}.")
        return
    container = find_main_container(patch[draft.role]["template"]["spec"], draft.role)
    # Spark overwrites these.
    container.pop("args", None)
    if "command" in container:
        draft.diagnostics.add_error(path, "the main container's command has no equivalent. Remove it.")
    merge_patch(spec, patch, overwrite=False)


def build_pod(template: JsonObject, draft: RoleDraft, app_volumes: list[JsonObject], path: str) -> JsonObject:
    """Return `template` with the role's fields applied, in the form of `RoleDraft.pod`."""
    containers = template.get("spec", {}).get("containers", [])
    container = find_main_container({"containers": containers}, draft.role)
    pod: JsonObject = {
        "metadata": template.get("metadata", {}),
        "spec": template.get("spec", {})
        | {"containers": [other for other in containers if other is not container]},
        "container": container,
    }
    if "affinity" in draft.pod.get("spec", ()):
        pod["spec"].pop("affinity", None)
    merge_into(pod, copy.deepcopy(draft.pod))
    container = pod["container"]
    container["env"] = _remove_overridden_variables(container.get("env", []))
    _add_mounted_volumes(pod, copy.deepcopy(app_volumes), draft, path)
    _select_scratch_volume(pod, draft, path)
    for name in _CONTAINER_ONLY_SECURITY_FIELDS:
        if pod["spec"].get("securityContext", {}).pop(name, None) is not None:
            draft.diagnostics.add_warning(
                path, f"{name} is dropped: a pod's security context has no such field."
            )
    # A program reaches such a mount by a relative path, because Spark's images start in this directory.
    if any(f"{mount['mountPath']}/".startswith(f"{_SPARK_WORK_DIRECTORY}/") for mount in _list_mounts(pod)):
        container.setdefault("workingDir", _SPARK_WORK_DIRECTORY)
    return pod


def _remove_overridden_variables(env: list[JsonObject]) -> list[JsonObject]:
    """Keep the last entry of each name, at its own position, so that its references still resolve."""
    last_indexes = {variable["name"]: index for index, variable in enumerate(env)}
    return [env[index] for index in sorted(last_indexes.values())]


def _list_mounts(pod: JsonObject) -> list[JsonObject]:
    """Return the `volumeMounts` of all containers of `pod`."""
    containers = (pod["container"], *pod["spec"]["containers"], *pod["spec"].get("initContainers", ()))
    return [mount for container in containers for mount in container.get("volumeMounts", ())]


def _add_mounted_volumes(pod: JsonObject, app_volumes: list[JsonObject], draft: RoleDraft, path: str) -> None:
    """Add only the volumes that the role mounts: attaching another role's claim could block the pod."""
    mounted_names = {mount["name"] for mount in _list_mounts(pod)}
    volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", ())}
    volumes |= {volume["name"]: volume for volume in app_volumes if volume["name"] in mounted_names}
    pod["spec"]["volumes"] = list(volumes.values())
    mounts = pod["container"].get("volumeMounts", [])
    pod["container"]["volumeMounts"] = [mount for mount in mounts if mount["name"] in volumes]
    for mount in mounts:
        if mount["name"] not in volumes:
            draft.diagnostics.add_warning(
                f"{path}.volumeMounts", f"{mount['name']} is dropped, as in Kubeflow: it is not in volumes."
            )


def _select_scratch_volume(pod: JsonObject, draft: RoleDraft, path: str) -> None:
    containers = [pod["container"] | {"name": draft.role}, *pod["spec"]["containers"]]
    pod_spec = pod["spec"] | {"containers": containers}
    try:
        # This renames the mounts in place.
        use_local_dir_as_scratch(build_patch("POD", pod_spec, draft.role), draft.role)
    except ValueError as error:
        draft.diagnostics.add_error(f"{path}.volumeMounts", f"{error}.")
    pod["spec"]["volumes"] = pod_spec["volumes"]
    # A local directory in `sparkConf` was renamed before the pod had its init containers and sidecars.
    volume_names = {volume["name"] for volume in pod_spec["volumes"]}
    for mount in _list_mounts(pod):
        if mount["name"].startswith(LOCAL_DIR_PREFIX) and mount["name"] not in volume_names:
            mount["name"] = SCRATCH_VOLUME


def check_label_references(pods: Collection[JsonObject], path: str, diagnostics: Diagnostics) -> None:
    """Add an error for each label of Spark's that a selector or a `fieldRef` names, and that no pod has."""
    # A node's label or taint may have the same name, so node selectors and tolerations are not searched.
    affinities = (pod["spec"].get("affinity", {}) | {"nodeAffinity": None} for pod in pods)
    names = ("topologySpreadConstraints", "volumes", "containers", "initContainers")
    fields = [pod["spec"].get(name) for pod in pods for name in names]
    text = json.dumps([*affinities, *fields, *(pod["container"] for pod in pods)], default=str)
    for label, replacement in _LABEL_REPLACEMENTS.items():
        is_set = any(label in pod["metadata"].get("labels", ()) for pod in pods)
        # As a key of `matchLabels`, in `matchExpressions` and in a `fieldPath`.
        references = (f'"{label}":', f'"key": "{label}"', f"metadata.labels['{label}']")
        if not is_set and any(reference in text for reference in references):
            diagnostics.add_error(
                path, f"pods do not have the label {label}. Refer to {replacement} instead."
            )


def extract_shared_fields(driver_pod: JsonObject, executor_pod: JsonObject) -> JsonObject:
    """Remove what the pods have in common, and return it as app-wide fields of the spec."""
    shared_fields = {}
    for (section, name), field_name in _SHARED_FIELDS.items():
        sections = driver_pod[section], executor_pod[section]
        first, second = (fields.get(name) for fields in sections)
        if not (first and second):
            continue
        shared: Any
        if isinstance(first, dict):
            shared = {key: value for key, value in first.items() if second.get(key) == value}
            for fields in sections:
                fields[name] = {key: value for key, value in fields[name].items() if key not in shared}
        # The order of `envFrom` decides its precedence, so it moves only as a whole.
        elif isinstance(first, list) and name != "envFrom":
            # Kubernetes expands `$(NAME)` only in a template's variables.
            shared = [item for item in first if item in second and "$" not in str(item.get("value"))]
            for fields in sections:
                fields[name] = [item for item in fields[name] if item not in shared]
        else:
            shared = first if first == second else None
            for fields in sections if shared else ():
                del fields[name]
        if shared:
            shared_fields[field_name] = shared
    return shared_fields


def build_template(pod: JsonObject, role: str) -> JsonObject:
    """Return the pod template for `pod`, without its empty fields."""
    container = _remove_empty_fields(pod["container"] | {"name": None})
    if resources := _remove_empty_fields(container.pop("resources", {})):
        container["resources"] = resources
    containers = [*([{"name": role, **container}] if container else []), *pod["spec"]["containers"]]
    pod_spec = _remove_empty_fields(pod["spec"] | {"containers": containers})
    return _remove_empty_fields({"metadata": _remove_empty_fields(pod["metadata"]), "spec": pod_spec})


def _remove_empty_fields(fields: JsonObject) -> JsonObject:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}
