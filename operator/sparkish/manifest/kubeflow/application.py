"""Converts the `spec` of a SparkApplication to that of a SparkishApp."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from sparkish.manifest.kubeflow import pods
from sparkish.manifest.kubeflow.app_fields import APP_RULES, AppDraft
from sparkish.manifest.kubeflow.conf import prepare_conf
from sparkish.manifest.kubeflow.images import apply_images
from sparkish.manifest.kubeflow.role_fields import RULES_BY_ROLE, RoleDraft
from sparkish.manifest.kubeflow.rules import Diagnostics, JsonObject, apply_rules, merge_into
from sparkish.manifest.memory_overhead import format_mebibytes
from sparkish.manifest.spark_conf import apply_conf
from sparkish.manifest.template_env import expand_references, find_references
from sparkish.settings.registry import validate_conf
from sparkish.settings.runtime import EXECUTOR_ENV_PREFIX
from sparkish.settings.setting import SettingError
from sparkish.util.quantity import parse_quantity

_ENV_PREFIXES_BY_ROLE = {"driver": "spark.kubernetes.driverEnv.", "executor": EXECUTOR_ENV_PREFIX}


class Overrides(NamedTuple):
    """The command line's values, which take precedence over the manifest's."""

    # Replaces all images. "" selects the chart's.
    image: str | None
    conf: Mapping[str, str]


def convert_app_spec(
    source: Any, path: str, diagnostics: Diagnostics, overrides: Overrides, is_local_run: bool = False
) -> JsonObject:
    """Return the spec for `source`, the field at `path`. It is incomplete if `diagnostics` gets an error.

    With `is_local_run`, the pods' fields stay in the templates, where a local run needs none of the volumes
    and Secrets that they name.
    """
    draft = AppDraft(diagnostics, {role: RoleDraft(diagnostics, role) for role in RULES_BY_ROLE})
    apply_rules(APP_RULES, source, draft, path)
    if isinstance(source, dict) and not source.get("mainApplicationFile"):
        diagnostics.add_error(f"{path}.mainApplicationFile", "is required.")
    apply_images(draft, overrides.image)
    spec: JsonObject = draft.spec | {role: {} for role in draft.roles}
    conf = draft.conf
    for role_draft in draft.roles.values():
        conf |= role_draft.conf
        _move_conf_variables(conf, role_draft)
    conf |= overrides.conf
    _apply_conf(spec, prepare_conf(conf, diagnostics), diagnostics, is_local_run)
    for role, role_draft in draft.roles.items():
        pods.apply_own_template(spec, role_draft, f"{path}.{role}.template")

    pods_by_role = {
        role: pods.build_pod(spec[role].pop("template", {}), role_draft, draft.volumes, f"{path}.{role}")
        for role, role_draft in draft.roles.items()
    }
    pods.check_label_references(pods_by_role.values(), path, diagnostics)
    _expand_arguments(spec, pods_by_role["driver"]["container"], path, diagnostics)
    # Executors default to the app's account, which `--service-account` then replaces for both roles.
    if pods_by_role["executor"]["spec"].get("serviceAccountName") == spec.get("serviceAccount", ""):
        del pods_by_role["executor"]["spec"]["serviceAccountName"]
    if not is_local_run:
        merge_into(spec, pods.extract_shared_fields(pods_by_role["driver"], pods_by_role["executor"]))
    for role, pod in pods_by_role.items():
        # The roles come last in the output, after the app-wide fields.
        spec[role] = spec.pop(role)
        _apply_memory_limit(spec[role], draft.roles[role], f"{path}.{role}.memoryLimit")
        if template := pods.build_template(pod, role):
            spec[role]["template"] = template
    return spec


def _move_conf_variables(conf: dict[str, str], draft: RoleDraft) -> None:
    """Move to the container each variable of `conf` that `env` overrides, or that a `$(NAME)` involves.

    Spark puts them all there, where Kubernetes expands references. Sparkish takes a key's value as text, and
    applies `spark.executorEnv` only in a worker, after `env`.
    """
    prefix = _ENV_PREFIXES_BY_ROLE[draft.role]
    env = draft.pod.get("container", {}).get("env", [])
    conf_values = {key.removeprefix(prefix): value for key, value in conf.items() if key.startswith(prefix)}
    values = {name: value for name, value in conf_values.items() if find_references(value)}
    names = []
    for name, value in (*values.items(), *((item["name"], item.get("value", "")) for item in env)):
        names += [*find_references(value), name]
    moved_variables = [
        {"name": name, "value": conf.pop(prefix + name)} for name in names if prefix + name in conf
    ]
    draft.pod.setdefault("container", {})["env"] = [*moved_variables, *env]


def _apply_conf(spec: JsonObject, conf: dict[str, str], diagnostics: Diagnostics, is_local_run: bool) -> None:
    try:
        apply_conf(spec, conf, strict=not is_local_run)
    except SettingError as error:
        diagnostics.errors += str(error).splitlines()
        # Fills in `sparkConf`, so that its errors are reported too.
        apply_conf(spec, conf, strict=False)
    try:
        validate_conf(spec.get("sparkConf", {}))
    except SettingError as error:
        diagnostics.errors += str(error).splitlines()


def _apply_memory_limit(role_spec: JsonObject, draft: RoleDraft, path: str) -> None:
    if "memory" in role_spec and draft.memory_limit_bytes > parse_quantity(role_spec["memory"]):
        role_spec["memory"] = format_mebibytes(math.ceil(draft.memory_limit_bytes / 2**20))
        draft.diagnostics.add_warning(path, f"{role_spec['memory']} is the pod's memory request too.")


def _expand_arguments(spec: JsonObject, container: JsonObject, path: str, diagnostics: Diagnostics) -> None:
    """Expand `$(NAME)` in `arguments`. Spark passes them as the container's `args`, where Kubernetes does."""
    constants: dict[str, str] = {}
    runtime_names: set[str] = set()

    def list_runtime_references(text: str) -> list[str]:
        return [
            name
            for name in find_references(text)
            if name in runtime_names or (name not in constants and container.get("envFrom"))
        ]

    for variable in container["env"]:
        if "valueFrom" in variable or list_runtime_references(variable.get("value", "")):
            runtime_names.add(variable["name"])
        else:
            constants[variable["name"]] = expand_references(variable.get("value", ""), constants)
    for index, argument in enumerate(spec.get("arguments", ())):
        for name in list_runtime_references(argument):
            diagnostics.add_error(
                f"{path}.arguments[{index}]",
                f"$({name}) has a value only in the pod, where arguments are not expanded. "
                f"Read os.environ[{name!r}] in the program.",
            )
    if "arguments" in spec:
        spec["arguments"] = [expand_references(argument, constants) for argument in spec["arguments"]]
