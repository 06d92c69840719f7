"""The conversion rules for the fields of `spec.driver` and `spec.executor`.

As in Kubeflow, a field becomes either a `spark.*` key, which overrides `sparkConf`, or a part of the pod.
"""

import posixpath
import re
import zlib
from dataclasses import dataclass, field
from typing import Any

from sparkish.manifest.kubeflow import shapes
from sparkish.manifest.kubeflow.rules import (
    Draft,
    JsonObject,
    Quantity,
    Rule,
    RuleTable,
    StringMap,
    format_conf_value,
    make_dropped_rule,
    merge_into,
)
from sparkish.manifest.spec_patch import build_patch
from sparkish.settings.setting import make_size_parser

# The variable that each `secretType` sets, and the file in the Secret that it names.
_VARIABLES_BY_SECRET_TYPE = {
    "GCPServiceAccount": ("GOOGLE_APPLICATION_CREDENTIALS", "key.json"),
    "HadoopDelegationToken": ("HADOOP_TOKEN_FILE_LOCATION", "hadoop.token"),
}
# Early releases of the v1beta2 API used `securityContext` for the pod's context.
_POD_ONLY_SECURITY_FIELDS = ("fsGroup", "fsGroupChangePolicy", "supplementalGroups", "sysctls")


@dataclass
class RoleDraft(Draft):
    """The converted fields of one role."""

    role: str
    conf: dict[str, str] = field(default_factory=dict)
    # The role's own `template`, which `conf` and `pod` override.
    template: JsonObject = field(default_factory=dict)
    # `metadata` and `spec` are those of the pod, and `container` is its main container.
    pod: JsonObject = field(default_factory=dict)
    image: str = ""
    memory_limit_bytes: int = 0

    def add_to_pod(self, dotted_path: str, value: Any) -> None:
        merge_into(self.pod, build_patch(dotted_path, value))

    def add_env_var(self, name: str, **source: Any) -> None:
        self.add_to_pod("container.env", [{"name": name, **source}])

    def mount_config_map(self, name: str, mount_path: str) -> None:
        # Kubeflow's name, which a sidecar may refer to. A ConfigMap's name need not be valid in it.
        volume_name = f"{name}-vol"
        if not re.fullmatch("[-a-z0-9]{1,63}", volume_name):
            volume_name = f"config-{zlib.crc32(name.encode(errors='replace')):08x}"
        self.add_to_pod("spec.volumes", [{"name": volume_name, "configMap": {"name": name}}])
        mount = {"name": volume_name, "mountPath": mount_path, "readOnly": True}
        self.add_to_pod("container.volumeMounts", [mount])


def _make_conf_rule(value_type: Any, key: str) -> Rule:
    """Return a rule that sets `key`, in which `ROLE` stands for the role."""

    def set_key(draft: RoleDraft, value: Any, _: str) -> None:
        draft.conf[key.replace("ROLE", draft.role)] = format_conf_value(value)

    return Rule(value_type, set_key)


def _make_pod_rule(value_type: Any, dotted_path: str) -> Rule:
    return Rule(value_type, lambda draft, value, _: draft.add_to_pod(dotted_path, value))


def _make_attribute_rule(value_type: Any, attribute: str) -> Rule:
    return Rule(value_type, lambda draft, value, _: setattr(draft, attribute, value))


def _convert_memory_limit(draft: RoleDraft, size: str | int, path: str) -> None:
    try:
        draft.memory_limit_bytes = make_size_parser("b")(str(size))
    except ValueError as error:
        draft.diagnostics.add_error(path, f"{size!r} is not valid: {error}.")


def _convert_gpu(draft: RoleDraft, gpu: JsonObject, _: str) -> None:
    if gpu["name"] and gpu["quantity"] > 0:
        draft.add_to_pod("container.resources.limits", {gpu["name"]: gpu["quantity"]})


def _convert_config_maps(draft: RoleDraft, config_maps: list[JsonObject], _: str) -> None:
    for config_map in config_maps:
        draft.mount_config_map(config_map["name"], config_map["path"])


def _convert_secrets(draft: RoleDraft, secrets: list[JsonObject], path: str) -> None:
    for index, secret in enumerate(secrets):
        draft.conf[f"spark.kubernetes.{draft.role}.secrets.{secret['name']}"] = secret["path"]
        secret_type = secret.get("secretType", "")
        if secret_type in _VARIABLES_BY_SECRET_TYPE:
            variable, file_name = _VARIABLES_BY_SECRET_TYPE[secret_type]
            draft.add_env_var(variable, value=posixpath.join(secret["path"], file_name))
        if secret_type == "HadoopDelegationToken":
            draft.diagnostics.add_warning(
                f"{path}[{index}]", "the token is mounted, but Sparkish's own storage clients do not use it."
            )


def _convert_env_vars(draft: RoleDraft, variables: StringMap, _: str) -> None:
    for name, value in variables.items():
        draft.add_env_var(name, value=value)


def _convert_secret_key_refs(draft: RoleDraft, references: JsonObject, _: str) -> None:
    for name, reference in references.items():
        draft.add_env_var(name, valueFrom={"secretKeyRef": reference})


def _convert_security_context(draft: RoleDraft, context: JsonObject, _: str) -> None:
    for name, value in context.items():
        owner = "spec" if name in _POD_ONLY_SECURITY_FIELDS else "container"
        draft.add_to_pod(f"{owner}.securityContext", {name: value})


def _convert_host_network(draft: RoleDraft, is_enabled: bool, _: str) -> None:
    if is_enabled:
        draft.add_to_pod("spec", {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"})


def _convert_sidecars(draft: RoleDraft, sidecars: list[JsonObject], path: str) -> None:
    if any(sidecar["name"] == draft.role for sidecar in sidecars):
        draft.diagnostics.add_error(path, f"{draft.role} is the main container's name. Rename the sidecar.")
    draft.add_to_pod("spec.containers", sidecars)


_COMMON_RULES: RuleTable = {
    "template": _make_attribute_rule(shapes.PodTemplate, "template"),
    "image": _make_attribute_rule(str, "image"),
    "cores": _make_conf_rule(Quantity, "spark.ROLE.cores"),
    "coreRequest": _make_conf_rule(Quantity, "spark.kubernetes.ROLE.request.cores"),
    "coreLimit": _make_conf_rule(Quantity, "spark.kubernetes.ROLE.limit.cores"),
    "memory": _make_conf_rule(str | int, "spark.ROLE.memory"),
    "memoryOverhead": _make_conf_rule(str | int, "spark.ROLE.memoryOverhead"),
    "memoryLimit": Rule(str | int, _convert_memory_limit),
    "gpu": Rule(shapes.Gpu, _convert_gpu),
    "serviceAccount": _make_conf_rule(str, "spark.kubernetes.authenticate.ROLE.serviceAccountName"),
    "javaOptions": _make_conf_rule(str, "spark.ROLE.extraJavaOptions"),
    "labels": _make_pod_rule(StringMap, "metadata.labels"),
    "annotations": _make_pod_rule(StringMap, "metadata.annotations"),
    # `env` comes last, so that it overrides the other variables and can refer to them with `$(NAME)`.
    "envVars": Rule(StringMap, _convert_env_vars),
    "envSecretKeyRefs": Rule(dict[str, shapes.SecretKey], _convert_secret_key_refs),
    "secrets": Rule(list[shapes.SecretMount], _convert_secrets),
    "env": _make_pod_rule(list[shapes.EnvVar], "container.env"),
    "envFrom": _make_pod_rule(list[JsonObject], "container.envFrom"),
    "configMaps": Rule(list[shapes.NamePath], _convert_config_maps),
    "volumeMounts": _make_pod_rule(list[shapes.VolumeMount], "container.volumeMounts"),
    "ports": _make_pod_rule(list[JsonObject], "container.ports"),
    "lifecycle": _make_pod_rule(JsonObject, "container.lifecycle"),
    "securityContext": Rule(JsonObject, _convert_security_context),
    "podSecurityContext": _make_pod_rule(JsonObject, "spec.securityContext"),
    "sidecars": Rule(list[shapes.Container], _convert_sidecars),
    "hostNetwork": Rule(bool, _convert_host_network),
    **{
        name: _make_pod_rule(value_type, f"spec.{name}")
        for name, value_type in {
            "initContainers": list[shapes.Container],
            "nodeSelector": StringMap,
            "affinity": JsonObject,
            "tolerations": list[JsonObject],
            "schedulerName": str,
            "priorityClassName": str,
            "dnsConfig": JsonObject,
            "hostAliases": list[JsonObject],
            "terminationGracePeriodSeconds": int,
            "shareProcessNamespace": bool,
        }.items()
    },
}
_NO_SERVICE_RULE = make_dropped_rule("the driver has no Service: executors connect to its pod's address.")

RULES_BY_ROLE: dict[str, RuleTable] = {
    "driver": {
        **_COMMON_RULES,
        "podName": make_dropped_rule("the operator names pods. The name is in status.driverPod."),
        "kubernetesMaster": make_dropped_rule("the driver does not call the Kubernetes API."),
        "serviceAnnotations": _NO_SERVICE_RULE,
        "serviceLabels": _NO_SERVICE_RULE,
    },
    "executor": {
        **_COMMON_RULES,
        "instances": _make_conf_rule(int, "spark.executor.instances"),
        "deleteOnTermination": make_dropped_rule(
            "executor pods are always deleted. Their output is in the driver's log.", True
        ),
    },
}
