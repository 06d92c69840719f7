"""Translates a validated SparkishApp into the conf and environment of a run on this machine."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sparkish.manifest.loader import ManifestError
from sparkish.manifest.template_env import apply_template_env
from sparkish.manifest.validation import load_app_schema
from sparkish.model.extended_resources import build_pod_resource_conf
from sparkish.model.spec_conf import (
    DYNAMIC_ALLOCATION,
    MAX_EXECUTORS,
    MIN_EXECUTORS,
    convert_to_mebibytes,
    count_whole_cores,
)
from sparkish.settings.scheduler_keys import INITIAL_EXECUTORS

# Fields that only configure pods, and have no effect in a local run.
_POD_ONLY_FIELDS = (
    *("image", "serviceAccount", "imagePullSecrets", "nodeSelector", "tolerations", "nodeData.nodeSelector"),
    *("priorityClassName", "podLabels", "podAnnotations", "podSecurityContext", "securityContext"),
    *("startTimeoutSeconds", "ttlSecondsAfterFinished", "imagePullPolicy", "driver.cores", "driver.memory"),
    *(
        f"{role}.{name}"
        for role in ("driver", "executor")
        for name in ("coreRequest", "coreLimit", "disk", "diskLimit", "template")
    ),
)
# An app with up to this many task slots is not scaled down, even on a machine with fewer cores.
_MIN_SLOT_LIMIT = 8


@dataclass
class LocalRunPlan:
    """The conf and the complete environment of the script's process. Only `plan_local_run` writes it."""

    conf: dict[str, str]
    environment: dict[str, str]
    # Messages for the user on how this run differs from one on a cluster.
    warnings: list[str] = field(default_factory=list)


def plan_local_run(
    app: Mapping[str, Any],
    command_line_conf: Mapping[str, str],
    inherited_environment: Mapping[str, str],
    core_count: int,
) -> LocalRunPlan:
    """Plan a run of `app` on a machine with `core_count` cores. `command_line_conf` overrides the spec.

    Raise ManifestError if the spec needs something that only a cluster provides.
    """
    spec = app["spec"]
    if spec["suspend"]:
        raise ManifestError("spec.suspend: the app is suspended. Remove the field to run it.")
    _check_mount_paths_exist(spec)
    app_name = app["metadata"].get("name") or app["metadata"]["generateName"]
    plan = LocalRunPlan(
        conf={"spark.app.name": app_name, **spec.get("sparkConf", {})},
        environment=_build_environment(spec, inherited_environment),
    )
    apply_template_env(spec, plan.environment, plan.conf, plan.warnings)
    _configure_devices(plan, spec)
    if "spark.master" not in command_line_conf:
        _configure_executors(plan, spec, slot_limit=max(core_count, _MIN_SLOT_LIMIT))
    plan.conf |= command_line_conf
    if ignored_fields := [f"spec.{path}" for path in _POD_ONLY_FIELDS if _has_non_default_value(spec, path)]:
        plan.warnings.append(f"No effect without a cluster: {', '.join(ignored_fields)}.")
    return plan


def _has_non_default_value(spec: Mapping[str, Any], dotted_path: str) -> bool:
    """Return whether the field at `dotted_path` is non-empty and differs from the CRD's default."""
    value: Any = spec
    schema = load_app_schema()["properties"]["spec"]
    for name in dotted_path.split("."):
        value, schema = value.get(name, {}), schema["properties"][name]
    return value not in ({}, [], "", schema.get("default"))


def _configure_executors(plan: LocalRunPlan, spec: Mapping[str, Any], slot_limit: int) -> None:
    """Set a `local-cluster` master with the spec's executors, scaled down to `slot_limit` slots in total."""
    executor, allocation = spec["executor"], spec["dynamicAllocation"]
    executor_count = allocation["maxExecutors"] if allocation["enabled"] else executor["instances"]
    if executor_count == 0:
        raise ManifestError("spec.executor.instances: with 0 executors, no task can run.")
    slots_per_executor = count_whole_cores(executor["cores"])
    local_slots_per_executor = min(slots_per_executor, slot_limit)
    local_executor_count = min(executor_count, slot_limit // local_slots_per_executor)
    if (local_executor_count, local_slots_per_executor) != (executor_count, slots_per_executor):
        plan.warnings.append(
            f"Running {local_executor_count} executors of {local_slots_per_executor} slots, "
            f"not {executor_count} of {slots_per_executor}, to fit this machine. Override this with --master."
        )
        # RDDs get the same number of partitions as on the cluster.
        plan.conf.setdefault("spark.default.parallelism", str(executor_count * slots_per_executor))
    memory_mebibytes = convert_to_mebibytes(executor["memory"])
    plan.conf["spark.master"] = (
        f"local-cluster[{local_executor_count},{local_slots_per_executor},{memory_mebibytes}]"
    )
    plan.conf[DYNAMIC_ALLOCATION.conf_key] = DYNAMIC_ALLOCATION.format_conf_value(allocation["enabled"])
    if allocation["enabled"]:
        plan.conf[MIN_EXECUTORS.conf_key] = str(min(allocation["minExecutors"], local_executor_count))
        plan.conf[MAX_EXECUTORS.conf_key] = str(local_executor_count)
        if INITIAL_EXECUTORS.read(plan.conf) > local_executor_count:
            plan.conf[INITIAL_EXECUTORS.key] = str(local_executor_count)


def _configure_devices(plan: LocalRunPlan, spec: Mapping[str, Any]) -> None:
    """Request the devices that the pods would have. A discovery script may exist only in the app's image."""
    for key, value in build_pod_resource_conf(spec).items():
        plan.conf[key] = value
        if key.endswith(".discoveryScript") and not os.path.exists(value):
            del plan.conf[key]
            plan.warnings.append(f"Skipping {key}: {value} does not exist on this machine.")


def _check_mount_paths_exist(spec: Mapping[str, Any]) -> None:
    """Raise ManifestError if a mount path is missing on this machine, since a local run mounts nothing."""
    paths_by_field = {
        f"volumeMounts[{index}].mountPath": mount["mountPath"]
        for index, mount in enumerate(spec.get("volumeMounts", ()))
    }
    if "nodeData" in spec:
        paths_by_field["nodeData.path"] = spec["nodeData"]["path"]
    for field_path, path in paths_by_field.items():
        if not os.path.exists(path):
            raise ManifestError(
                f"spec.{field_path}: {path} does not exist on this machine, and a local run mounts nothing."
            )


def _build_environment(spec: Mapping[str, Any], inherited_environment: Mapping[str, str]) -> dict[str, str]:
    """Return `inherited_environment` with `spec.env` applied. It must supply each required `valueFrom`."""
    for index, source in enumerate(spec.get("envFrom", ())):
        if not (source.get("secretRef") or source["configMapRef"]).get("optional"):
            raise ManifestError(
                f"spec.envFrom[{index}]: a local run cannot read Secrets or ConfigMaps. "
                "Export the variables in your shell, and mark the reference `optional: true`."
            )
    environment = dict(inherited_environment)
    for index, variable in enumerate(spec.get("env", ())):
        name = variable["name"]
        if "valueFrom" not in variable:
            environment[name] = variable.get("value", "")
            continue
        is_optional = any(selector.get("optional") for selector in variable["valueFrom"].values())
        if name not in inherited_environment and not is_optional:
            raise ManifestError(
                f"spec.env[{index}].valueFrom: a local run cannot read a cluster's objects. "
                f"Export {name} in your shell."
            )
    return environment
