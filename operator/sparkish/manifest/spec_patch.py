"""Builds and merges patches: partial specs in JSON form, whose lists merge by key as in a pod spec."""

import copy
from typing import Any

from sparkish.model.spec_conf import is_main_container_name

Patch = dict[str, Any]

ROLES = ("driver", "executor")

# The field that identifies an item, by the name of its list. Other lists are replaced as a whole.
_MERGE_KEYS = {
    "containers": "name",
    "env": "name",
    "imagePullSecrets": "name",
    "volumeMounts": "mountPath",
    "volumes": "name",
}


def build_patch(path: str, value: Any, role: str = "") -> Patch:
    """Return a patch that sets the field at the dotted `path` of the spec to `value`.

    `path` may start with `ROLE` for the section of `role`, with `POD` for the PodSpec in its template, or
    with `CONTAINER` for the main container in that PodSpec.
    """
    root, *names = path.split(".")
    for name in reversed(names):
        value = {name: value}
    if root == "CONTAINER":
        return build_patch("POD.containers", [{"name": role, **value}], role)
    if root == "POD":
        return build_patch("ROLE.template.spec", value, role)
    return {role if root == "ROLE" else root: value}


def merge_patch(target: Patch, patch: Patch, *, overwrite: bool = True) -> None:
    """Merge a copy of `patch` into `target`. Without `overwrite`, the values in `target` take precedence."""
    for name, value in copy.deepcopy(patch).items():
        current_value = target.get(name)
        if isinstance(current_value, dict) and isinstance(value, dict):
            merge_patch(current_value, value, overwrite=overwrite)
        elif name in _MERGE_KEYS and isinstance(current_value, list) and isinstance(value, list):
            for item in value:
                _merge_item(current_value, item, name, overwrite)
        elif overwrite or name not in target:
            target[name] = value


def find_main_container(pod_spec: Patch, role: str) -> Patch:
    """Return the main container of `role` in `pod_spec`, or an empty dict if it has none."""
    containers = pod_spec.get("containers", ())
    return next((item for item in containers if is_main_container_name(item.get("name", ""), role)), {})


def _merge_item(items: list[Any], new_item: Patch, list_name: str, overwrite: bool) -> None:
    """Append `new_item`, or resolve its conflict with the item of `items` that has the same merge key."""
    keys = [_get_merge_key(item, list_name) for item in items]
    if (key := _get_merge_key(new_item, list_name)) not in keys:
        items.append(new_item)
    elif list_name == "containers":
        fields = {name: value for name, value in new_item.items() if name != "name"}
        merge_patch(items[keys.index(key)], fields, overwrite=overwrite)
    elif overwrite:
        # Merging the fields could give a variable both `value` and `valueFrom`, or a volume two sources.
        items[keys.index(key)] = new_item


def _get_merge_key(item: Any, list_name: str) -> Any:
    # A template is free-form, and the operator reports an item that is not an object.
    key = item.get(_MERGE_KEYS[list_name]) if isinstance(item, dict) else None
    if list_name == "containers" and isinstance(key, str):
        return next((role for role in ROLES if is_main_container_name(key, role)), key)
    return key
