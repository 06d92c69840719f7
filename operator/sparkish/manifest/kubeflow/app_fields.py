"""The conversion rules for the fields of a SparkApplication's `spec`."""

import posixpath
import re
from dataclasses import dataclass, field
from typing import Any

from sparkish.manifest.kubeflow import shapes
from sparkish.manifest.kubeflow.role_fields import RULES_BY_ROLE, RoleDraft
from sparkish.manifest.kubeflow.rules import (
    Draft,
    JsonObject,
    Quantity,
    Rule,
    RuleTable,
    StringMap,
    apply_rules,
    format_conf_value,
    make_dropped_rule,
    make_rejected_rule,
    merge_into,
)
from sparkish.manifest.spec_patch import build_patch
from sparkish.settings.builtin_libraries import has_only_builtin_libraries
from sparkish.settings.setting import parse_comma_list

_SPARK_CONF_DIRECTORY = "/etc/spark/conf"
_FIRST_ANSI_MAJOR_VERSION = 4


@dataclass
class AppDraft(Draft):
    """The converted fields of a SparkApplication."""

    roles: dict[str, RoleDraft]
    # The fields of the SparkishApp that are set directly.
    spec: JsonObject = field(default_factory=dict)
    # A later rule overrides the keys of an earlier one, and those of `roles` override them all.
    conf: dict[str, str] = field(default_factory=dict)
    # The volumes that the roles may mount.
    volumes: list[JsonObject] = field(default_factory=list)
    is_retry_enabled: bool = False
    is_dynamic_allocation_enabled: bool = False


def _make_spec_rule(value_type: Any, dotted_path: str) -> Rule:
    return Rule(value_type, lambda draft, value, _: merge_into(draft.spec, build_patch(dotted_path, value)))


def _make_conf_rule(value_type: Any, key: str) -> Rule:
    return Rule(value_type, lambda draft, value, _: draft.conf.update({key: format_conf_value(value)}))


def _make_role_rule(role: str) -> Rule:
    return Rule(
        Any, lambda draft, value, path: apply_rules(RULES_BY_ROLE[role], value, draft.roles[role], path)
    )


def _make_file_list_rule(name: str, overridden_key: str) -> Rule:
    def convert_files(draft: AppDraft, locations: list[str], _: str) -> None:
        draft.conf.pop(overridden_key, None)
        # Kubeflow joins the items with commas, so one item may list several files.
        merge_into(draft.spec, {"deps": {name: parse_comma_list(",".join(locations))}})

    return Rule(list[str], convert_files)


def _make_allocation_rule(key_suffix: str) -> Rule:
    def set_key(draft: AppDraft, value: int, path: str) -> None:
        if draft.is_dynamic_allocation_enabled:
            draft.conf[f"spark.dynamicAllocation.{key_suffix}"] = str(value)
        else:
            draft.diagnostics.add_warning(path, "dropped, because Kubeflow uses it only with enabled: true.")

    return Rule(int, set_key)


def _enable_dynamic_allocation(draft: AppDraft, is_enabled: bool, _: str) -> None:
    # With `enabled: false`, Kubeflow sets no key, and `sparkConf` decides.
    if is_enabled:
        draft.is_dynamic_allocation_enabled = True
        draft.conf["spark.dynamicAllocation.enabled"] = "true"


def _convert_spark_version(draft: AppDraft, version: Quantity, path: str) -> None:
    match = re.match(r"v?(\d{1,3})", str(version))
    if not match:
        draft.diagnostics.add_warning(path, f"{version!r} is not a version, so Spark 4's defaults apply.")
    elif int(match[1]) < _FIRST_ANSI_MAJOR_VERSION:
        draft.conf["spark.sql.ansi.enabled"] = "false"


def _convert_pull_secrets(draft: AppDraft, names: list[str], _: str) -> None:
    draft.conf["spark.kubernetes.container.image.pullSecrets"] = ",".join(names)


def _convert_hadoop_conf(draft: AppDraft, conf: StringMap, _: str) -> None:
    draft.conf |= {f"spark.hadoop.{key}": value for key, value in conf.items()}


def _convert_spark_config_map(draft: AppDraft, name: str, path: str) -> None:
    for role_draft in draft.roles.values():
        role_draft.mount_config_map(name, _SPARK_CONF_DIRECTORY)
        role_draft.add_env_var("SPARK_CONF_DIR", value=_SPARK_CONF_DIRECTORY)
    draft.diagnostics.add_warning(
        path, "the ConfigMap is mounted, but its spark-env.sh, Log4j and metrics files have no effect."
    )


def _check_libraries(draft: AppDraft, libraries: list[str], path: str) -> None:
    items = parse_comma_list(",".join(libraries))
    if unknown_items := [item for item in items if not has_only_builtin_libraries("spark.jars", item)]:
        # The rest of a URL may have credentials.
        names = ", ".join(posixpath.basename(item.partition("?")[0]) for item in unknown_items)
        draft.diagnostics.add_error(
            path,
            f"there is no JVM to load {names}. Remove what the program does not use, and replace the rest "
            "with Python packages.",
        )
    else:
        draft.diagnostics.add_warning(path, "dropped, because Sparkish has these libraries built in.")


def _convert_restart_type(draft: AppDraft, restart_type: str, path: str) -> None:
    draft.is_retry_enabled = restart_type == "OnFailure"
    if restart_type not in ("Never", "OnFailure"):
        draft.diagnostics.add_error(
            path,
            f'"{restart_type}" has no equivalent: an app that succeeds is not run again. Use Never or '
            "OnFailure, and a schedule to repeat it.",
        )


def _convert_retry_count(draft: AppDraft, retry_count: int, path: str) -> None:
    if draft.is_retry_enabled:
        draft.spec["backoffLimit"] = retry_count
    elif retry_count:
        draft.diagnostics.add_warning(path, "dropped, because Kubeflow uses it only with type: OnFailure.")


_MAVEN_RULE = make_dropped_rule("no Maven package is downloaded.")
_SUBMISSION_RETRY_RULE = make_dropped_rule("the operator retries pod creation until startTimeoutSeconds.")
_UNUSED_RETRY_RULE = make_dropped_rule("Kubeflow does not use it either. Retries come from restartPolicy.")

APP_RULES: RuleTable = {
    "type": make_rejected_rule("Sparkish runs only Python programs.", "Python"),
    "pythonVersion": make_rejected_rule('Port the program to Python 3, and set "3".', "3", 3),
    "mode": make_dropped_rule("the driver always runs in its own pod.", "cluster"),
    "mainClass": make_dropped_rule("a Python program has no main class."),
    "mainApplicationFile": _make_spec_rule(str, "mainApplicationFile"),
    "arguments": _make_spec_rule(list[str], "arguments"),
    # `sparkConf` overrides the keys of the fields before it.
    "sparkVersion": Rule(Quantity, _convert_spark_version),
    "imagePullPolicy": _make_conf_rule(str, "spark.kubernetes.container.image.pullPolicy"),
    "imagePullSecrets": Rule(list[str], _convert_pull_secrets),
    "memoryOverheadFactor": _make_conf_rule(Quantity, "spark.kubernetes.memoryOverheadFactor"),
    "sparkConf": Rule(StringMap, lambda draft, conf, _: draft.conf.update(conf)),
    "hadoopConf": Rule(StringMap, _convert_hadoop_conf),
    "image": _make_spec_rule(str, "image"),
    "sparkConfigMap": Rule(str, _convert_spark_config_map),
    "hadoopConfigMap": make_rejected_rule(
        "Hadoop's XML files are not read. Move their properties to hadoopConf, and credentials to env."
    ),
    "proxyUser": make_rejected_rule("There is no impersonation. Grant access to the serviceAccount instead."),
    "deps": {
        "pyFiles": _make_file_list_rule("pyFiles", "spark.submit.pyFiles"),
        "files": _make_file_list_rule("files", "spark.files"),
        "archives": _make_file_list_rule("archives", "spark.archives"),
        "jars": Rule(list[str], _check_libraries),
        "packages": Rule(list[str], _check_libraries),
        "excludePackages": _MAVEN_RULE,
        "repositories": _MAVEN_RULE,
    },
    "volumes": Rule(list[shapes.Named], lambda draft, volumes, _: draft.volumes.extend(volumes)),
    "nodeSelector": Rule(
        StringMap,
        lambda draft, labels, _: draft.conf.update(
            {f"spark.kubernetes.node.selector.{key}": value for key, value in labels.items()}
        ),
    ),
    "driver": _make_role_rule("driver"),
    "executor": _make_role_rule("executor"),
    "dynamicAllocation": {
        "enabled": Rule(bool, _enable_dynamic_allocation),
        "initialExecutors": _make_allocation_rule("initialExecutors"),
        "minExecutors": _make_allocation_rule("minExecutors"),
        "maxExecutors": _make_allocation_rule("maxExecutors"),
        "shuffleTrackingTimeout": _make_allocation_rule("shuffleTracking.timeout"),
        "shuffleTrackingEnabled": make_dropped_rule("shuffle files are always tracked.", True),
    },
    "restartPolicy": {
        "type": Rule(str, _convert_restart_type),
        "onFailureRetries": Rule(int, _convert_retry_count),
        "onFailureRetryInterval": make_dropped_rule("retries back off exponentially, from 2 s to 6 minutes."),
        "onSubmissionFailureRetries": _SUBMISSION_RETRY_RULE,
        "onSubmissionFailureRetryInterval": _SUBMISSION_RETRY_RULE,
    },
    "failureRetries": _UNUSED_RETRY_RULE,
    "retryInterval": _UNUSED_RETRY_RULE,
    "timeToLiveSeconds": _make_spec_rule(int, "ttlSecondsAfterFinished"),
    "suspend": _make_spec_rule(bool, "suspend"),
    "batchScheduler": make_rejected_rule(
        "Sparkish queues apps itself, and creates no PodGroup. Remove it. To keep the scheduler without "
        "gang scheduling, set schedulerName in both roles."
    ),
    "batchSchedulerOptions": {
        "priorityClassName": _make_spec_rule(str, "priorityClassName"),
        "queue": make_rejected_rule(
            "Use a ResourceQuota, or name the queue in both roles' labels or annotations."
        ),
        "resources": make_dropped_rule("there is no PodGroup whose minimum resources it would set."),
    },
    "monitoring": make_dropped_rule("there is no JVM to export metrics. The operator exports its own."),
    "sparkUIOptions": make_dropped_rule("the web view has no Service or Ingress. Use `sparkish ui`."),
    "driverIngressOptions": make_rejected_rule(
        "Create the Service and Ingress yourself, with the selector sparkish.io/app-name=NAME,"
        "sparkish.io/role=driver."
    ),
    "driverPodDisruptionBudget": make_rejected_rule(
        "Create a PodDisruptionBudget with the selector sparkish.io/role=driver.", False, {"enabled": False}
    ),
}
