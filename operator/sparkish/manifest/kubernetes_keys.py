"""The table of Spark's Kubernetes keys that have an equivalent in a SparkishApp's spec.

`settings/spark_key_rules.py` classifies the keys that it lacks, and docs/settings.md lists both.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from sparkish.manifest.pod_volumes import (
    LOCAL_DIR_PREFIX,
    build_secret_patch,
    build_volume_patch,
    use_local_dir_as_scratch,
)
from sparkish.manifest.spec_patch import ROLES, Patch, build_patch, merge_patch
from sparkish.model.spec_conf import SCRATCH_VOLUME
from sparkish.settings.context import redact_value
from sparkish.settings.setting import make_int_parser, parse_boolean, parse_comma_list

_PULL_POLICIES = ("Always", "IfNotPresent", "Never")
_VOLUME_KEY_PATTERN = re.compile(
    r"spark\.kubernetes\.(?P<role>driver|executor)\.volumes"
    r"\.(?P<type>[^.]+)\.(?P<name>[^.]+)\.(?P<property>.+)"
)

# Takes the role, the part of the key that `NAME` matches, and the key's value.
PatchBuilder = Callable[[str, str, str], Patch]


class KeyMapping(NamedTuple):
    # The key without `spark.`. `ROLE` is `driver` or `executor`, and `NAME` is any text.
    pattern: str
    build: PatchBuilder
    # The roles whose pods it configures, if `pattern` has no `ROLE`.
    roles: tuple[str, ...] = ROLES


class Translation(NamedTuple):
    """The keys that describe one field or one volume, and a function that returns their patch."""

    keys: list[str]
    # The start of an error message about the keys.
    subject: str
    # Raises ValueError if a value is invalid.
    build: Callable[[], Patch]


def _map_to_field(path: str, parse: Callable[[str], Any]) -> PatchBuilder:
    return lambda role, _, value: build_patch(path, parse(value.strip()), role)


def _map_to_entry(path: str, parse: Callable[[str], str]) -> PatchBuilder:
    return lambda role, name, value: build_patch(path, {name: parse(value)}, role)


def _map_to_variable(name: str) -> PatchBuilder:
    return lambda role, _, value: _build_env_patch(role, name, value)


def _parse_name(text: str) -> str:
    if not re.fullmatch(r"\S+", text):
        raise ValueError("expected a name without whitespace")
    return text


def parse_cpu(text: str) -> str | int:
    """Return a CPU quantity as the spec has it. The CRD's schema validates it."""
    return int(text) if text.isdecimal() else text


def _parse_pull_policy(text: str) -> str:
    if text not in _PULL_POLICIES:
        raise ValueError(f"expected one of {', '.join(_PULL_POLICIES)}")
    return text


def _parse_pull_secrets(text: str) -> list[Patch]:
    return [{"name": name} for name in parse_comma_list(text)]


def _parse_grace_period(text: str) -> int:
    return make_int_parser(0)(text.removesuffix("s"))


def _parse_metadata_value(text: str) -> str:
    if match := re.search(r"\{\{(APP_ID|EXECUTOR_ID)\}\}", text):
        raise ValueError(
            f"{match[0]} is not substituted. Select pods by the labels sparkish.io/app-uid and "
            "sparkish.io/executor-id"
        )
    return text


def _build_env_patch(role: str, name: str, value: str) -> Patch:
    # In a template, Kubernetes expands `$(NAME)` and reduces `$$` to `$`.
    return build_patch("CONTAINER.env", [{"name": name, "value": value.replace("$", "$$")}], role)


def _build_secret_env_patch(role: str, name: str, value: str) -> Patch:
    if not (match := re.fullmatch(r"([^:\s]+):([^:\s]+)", value.strip())):
        raise ValueError("expected SECRET_NAME:KEY")
    source = {"secretKeyRef": {"name": match[1], "key": match[2]}}
    return build_patch("CONTAINER.env", [{"name": name, "valueFrom": source}], role)


def _build_tmpfs_patch(role: str, _: str, value: str) -> Patch:
    volume = {"name": SCRATCH_VOLUME, "emptyDir": {"medium": "Memory"}}
    return build_patch("POD.volumes", [volume], role) if parse_boolean(value.strip()) else {}


_build_scheduler_patch = _map_to_field("POD.schedulerName", _parse_name)
_build_escalation_patch = _map_to_field("CONTAINER.securityContext.allowPrivilegeEscalation", parse_boolean)

# A later row overrides an earlier one that sets the same field.
KEY_MAPPINGS = (
    KeyMapping("kubernetes.ROLE.container.image", _map_to_field("CONTAINER.image", _parse_name)),
    KeyMapping("kubernetes.container.image.pullPolicy", _map_to_field("imagePullPolicy", _parse_pull_policy)),
    KeyMapping(
        "kubernetes.container.image.pullSecrets", _map_to_field("imagePullSecrets", _parse_pull_secrets)
    ),
    KeyMapping(
        "kubernetes.authenticate.executor.serviceAccountName",
        _map_to_field("POD.serviceAccountName", _parse_name),
        roles=("executor",),
    ),
    KeyMapping("kubernetes.ROLE.request.cores", _map_to_field("ROLE.coreRequest", parse_cpu)),
    KeyMapping("kubernetes.ROLE.limit.cores", _map_to_field("ROLE.coreLimit", parse_cpu)),
    KeyMapping(
        "kubernetes.ROLE.label.NAME", _map_to_entry("ROLE.template.metadata.labels", _parse_metadata_value)
    ),
    KeyMapping(
        "kubernetes.ROLE.annotation.NAME",
        _map_to_entry("ROLE.template.metadata.annotations", _parse_metadata_value),
    ),
    KeyMapping("kubernetes.node.selector.NAME", _map_to_entry("nodeSelector", str.strip)),
    KeyMapping("kubernetes.ROLE.node.selector.NAME", _map_to_entry("POD.nodeSelector", str.strip)),
    KeyMapping("kubernetes.scheduler.name", _build_scheduler_patch),
    KeyMapping("kubernetes.ROLE.scheduler.name", _build_scheduler_patch),
    KeyMapping("kubernetes.driverEnv.NAME", _build_env_patch, roles=("driver",)),
    # Workers apply the other variables themselves, but the dynamic loader reads these only at exec.
    KeyMapping("executorEnv.LD_LIBRARY_PATH", _map_to_variable("LD_LIBRARY_PATH"), roles=("executor",)),
    KeyMapping("executorEnv.LD_PRELOAD", _map_to_variable("LD_PRELOAD"), roles=("executor",)),
    KeyMapping("kubernetes.ROLE.secretKeyRef.NAME", _build_secret_env_patch),
    KeyMapping("kubernetes.ROLE.secrets.NAME", build_secret_patch),
    KeyMapping("kubernetes.local.dirs.tmpfs", _build_tmpfs_patch),
    KeyMapping("kubernetes.securityContext.allowPrivilegeEscalation", _build_escalation_patch),
    KeyMapping("kubernetes.ROLE.securityContext.allowPrivilegeEscalation", _build_escalation_patch),
    KeyMapping(
        "kubernetes.executor.terminationGracePeriodSeconds",
        _map_to_field("POD.terminationGracePeriodSeconds", _parse_grace_period),
        roles=("executor",),
    ),
)


def iter_translations(conf: Mapping[str, str]) -> Iterator[Translation]:
    """Yield the translations of the keys in `conf` that have one, in ascending order of precedence."""
    for mapping in KEY_MAPPINGS:
        pattern = re.escape(f"spark.{mapping.pattern}")
        pattern = pattern.replace("ROLE", "(?P<role>driver|executor)").replace("NAME", "(?P<name>.+)")
        for key, value in conf.items():
            if match := re.fullmatch(pattern, key):
                subject = f"{key} is {redact_value(key, value, conf)!r}"
                yield Translation([key], subject, partial(_build_key_patch, mapping, match, value))
    for role in ROLES:
        yield from _iter_volume_translations(conf, role)


def _build_key_patch(mapping: KeyMapping, match: re.Match[str], value: str) -> Patch:
    groups = match.groupdict()
    patch: Patch = {}
    for role in [groups["role"]] if "role" in groups else mapping.roles:
        merge_patch(patch, mapping.build(role, groups.get("name", ""), value))
    return patch


def _iter_volume_translations(conf: Mapping[str, str], role: str) -> Iterator[Translation]:
    """Yield one translation for each volume of `role`, and one for all of its local directories."""
    keys_by_group: dict[str, list[str]] = {}
    for key in conf:
        if (match := _VOLUME_KEY_PATTERN.fullmatch(key)) and match["role"] == role:
            is_local_dir = match["name"].startswith(LOCAL_DIR_PREFIX)
            group = f"*.{LOCAL_DIR_PREFIX}*" if is_local_dir else f"{match['type']}.{match['name']}.*"
            keys_by_group.setdefault(group, []).append(key)
    for group, keys in keys_by_group.items():
        build = partial(_build_volumes_patch, role, {key: conf[key] for key in keys})
        yield Translation(keys, f"spark.kubernetes.{role}.volumes.{group}", build)


def _build_volumes_patch(role: str, volume_conf: Mapping[str, str]) -> Patch:
    properties_by_volume: dict[tuple[str, str], dict[str, str]] = {}
    for match in filter(None, map(_VOLUME_KEY_PATTERN.fullmatch, volume_conf)):
        properties = properties_by_volume.setdefault((match["type"], match["name"]), {})
        properties[match["property"]] = volume_conf[match.string]
    patch: Patch = {}
    for (volume_type, name), properties in properties_by_volume.items():
        merge_patch(patch, build_volume_patch(role, volume_type, name, properties))
    use_local_dir_as_scratch(patch, role)
    return patch
