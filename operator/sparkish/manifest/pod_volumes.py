"""Translates Spark's volume keys, `spark.kubernetes.ROLE.volumes.TYPE.NAME.*`, and its local directories."""

import re
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from sparkish.manifest.spec_patch import Patch, build_patch, find_main_container, merge_patch
from sparkish.model.spec_conf import SCRATCH_VOLUME
from sparkish.settings.setting import parse_boolean
from sparkish.util.quantity import parse_quantity

LOCAL_DIR_PREFIX = "spark-local-dir-"

_MOUNT_PROPERTIES = ("mount.path", "mount.readOnly", "mount.subPath", "mount.subPathExpr")
_CLAIM_METADATA_FIELDS = {"label": "labels", "annotation": "annotations"}
_DNS_LABEL_PATTERN = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"


class _VolumeType(NamedTuple):
    required_options: tuple[str, ...]
    other_options: tuple[str, ...]


_VOLUME_TYPES = {
    "emptyDir": _VolumeType((), ("medium", "sizeLimit")),
    "hostPath": _VolumeType(("path",), ("type",)),
    "nfs": _VolumeType(("server", "path"), ()),
    "persistentVolumeClaim": _VolumeType(("claimName",), ("storageClass", "sizeLimit")),
}
_PROPERTY_PARSERS: dict[str, Callable[[str], Any]] = {
    "mount.readOnly": parse_boolean,
    "options.sizeLimit": parse_quantity,
}


def build_volume_patch(role: str, volume_type: str, name: str, properties: Mapping[str, str]) -> Patch:
    """Return the patch that mounts one volume. Raise ValueError if its `properties` are invalid.

    `properties` are the volume's keys without their common prefix, such as `mount.path`.
    """
    properties = {key: value.strip() for key, value in properties.items()}
    _check_volume(volume_type, name, properties)
    options, mount = _select_group(properties, "options"), _select_group(properties, "mount")
    is_claim = volume_type == "persistentVolumeClaim"
    source = _build_claim_source(properties) if is_claim else {volume_type: options}
    volume_mount: Patch = {"name": name, "mountPath": mount.pop("path"), **mount}
    if "readOnly" in mount:
        volume_mount["readOnly"] = parse_boolean(mount["readOnly"])
    return _build_mount_patch(role, {"name": name, **source}, volume_mount)


def build_secret_patch(role: str, secret_name: str, mount_path: str) -> Patch:
    """Return the patch that mounts a Secret. The volume has Spark's name, which a sidecar may refer to."""
    if not (mount_path := mount_path.strip()):
        raise ValueError("expected the path at which to mount the Secret")
    name = f"{secret_name}-volume"
    if not re.fullmatch(_DNS_LABEL_PATTERN, name):
        # A Secret's name may have dots, and be longer than a volume's.
        name = f"secret-{zlib.crc32(secret_name.encode(errors='replace')):08x}"
    volume = {"name": name, "secret": {"secretName": secret_name}}
    return _build_mount_patch(role, volume, {"name": name, "mountPath": mount_path})


def use_local_dir_as_scratch(spec: Patch, role: str) -> None:
    """Rename the `spark-local-dir-*` volume that the template of `role` mounts to the scratch volume.

    The volume is in that template or in `spec.volumes`, and stays mounted at its own path too. Raise
    ValueError, without changing `spec`, if it cannot be the scratch volume.
    """
    pod_spec = spec.get(role, {}).get("template", {}).get("spec", {})
    main_mounts = find_main_container(pod_spec, role).get("volumeMounts", ())
    names = sorted({mount["name"] for mount in main_mounts if mount["name"].startswith(LOCAL_DIR_PREFIX)})
    if not names:
        return
    if len(names) > 1:
        raise ValueError(
            f"the {role} has the local directories {', '.join(names)}, but a pod has one scratch volume. "
            "Keep one, with their total size"
        )
    (name,) = names
    volumes = {volume["name"]: volume for volume in (*spec.get("volumes", ()), *pod_spec.get("volumes", ()))}
    if name not in volumes:
        raise ValueError(f"the {role} mounts {name}, but no volume has that name")
    if not volumes[name].keys() & {"emptyDir", "ephemeral"}:
        raise ValueError(
            f"the local directory {name} would be shared by pods and outlive them, and each pod needs its "
            "own scratch volume. Use an emptyDir, or a persistentVolumeClaim with claimName=OnDemand"
        )
    pod_spec["volumes"] = [
        *(volume for volume in pod_spec.get("volumes", ()) if volume["name"] not in (name, SCRATCH_VOLUME)),
        volumes[name] | {"name": SCRATCH_VOLUME},
    ]
    for container in (*pod_spec.get("initContainers", ()), *pod_spec["containers"]):
        for mount in container.get("volumeMounts", ()):
            if mount["name"] == name:
                mount["name"] = SCRATCH_VOLUME


def _check_volume(volume_type: str, name: str, properties: Mapping[str, str]) -> None:
    if volume_type not in _VOLUME_TYPES:
        raise ValueError(f"the volume type must be one of {', '.join(_VOLUME_TYPES)}. Use spec.volumes")
    if not re.fullmatch(_DNS_LABEL_PATTERN, name):
        raise ValueError(f"the volume name {name!r} must have at most 63 lower-case letters, digits and '-'")
    required_keys, other_keys = ([f"options.{key}" for key in keys] for keys in _VOLUME_TYPES[volume_type])
    valid_keys = [*_MOUNT_PROPERTIES, *required_keys, *other_keys]
    for key, value in properties.items():
        is_claim_metadata = (
            volume_type == "persistentVolumeClaim" and key.partition(".")[0] in _CLAIM_METADATA_FIELDS
        )
        if key not in valid_keys and not is_claim_metadata:
            raise ValueError(f"{key} is not one of {', '.join(valid_keys)}")
        try:
            _PROPERTY_PARSERS.get(key, str)(value)
        except ValueError as error:
            raise ValueError(f"{key} is {value!r}: {error}") from None
    if missing_keys := [key for key in ("mount.path", *required_keys) if not properties.get(key)]:
        raise ValueError(f"{' and '.join(missing_keys)} must be set")


def _build_claim_source(properties: Mapping[str, str]) -> Patch:
    """Return an existing claim, or an ephemeral volume where Spark creates a claim for each pod."""
    options = _select_group(properties, "options")
    claim_name = options.pop("claimName")
    metadata = {
        field: entries
        for group, field in _CLAIM_METADATA_FIELDS.items()
        if (entries := _select_group(properties, group))
    }
    if "OnDemand" not in claim_name and "SPARK_EXECUTOR_ID" not in claim_name:
        # Spark creates the claim only if both options are set, and otherwise ignores them.
        if len(options) == 2 or metadata:
            raise ValueError(
                f"the claim {claim_name} is not created for an app. Create it and remove "
                "options.storageClass, options.sizeLimit, label.* and annotation.*, or set "
                "options.claimName=OnDemand"
            )
        return {"persistentVolumeClaim": {"claimName": claim_name}}
    if "sizeLimit" not in options:
        raise ValueError(
            f"options.sizeLimit must be set, because claimName={claim_name} creates a claim per pod"
        )
    claim_spec = {
        "accessModes": ["ReadWriteOnce"],
        **({"storageClassName": options["storageClass"]} if "storageClass" in options else {}),
        "resources": {"requests": {"storage": options["sizeLimit"]}},
    }
    template = {**({"metadata": metadata} if metadata else {}), "spec": claim_spec}
    return {"ephemeral": {"volumeClaimTemplate": template}}


def _select_group(properties: Mapping[str, str], group: str) -> dict[str, str]:
    """Return the entries whose keys start with `group` and a dot, without that prefix."""
    prefix = f"{group}."
    return {key.removeprefix(prefix): value for key, value in properties.items() if key.startswith(prefix)}


def _build_mount_patch(role: str, volume: Patch, mount: Patch) -> Patch:
    patch = build_patch("POD.volumes", [volume], role)
    merge_patch(patch, build_patch("CONTAINER.volumeMounts", [mount], role))
    return patch
