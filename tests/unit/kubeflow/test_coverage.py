"""The manifests that run on the cluster use the common fields, and the docs name every field."""

import re

import yaml

from sparkish.manifest.kubeflow.app_fields import APP_RULES
from sparkish.manifest.kubeflow.objects import convert_object
from sparkish.manifest.kubeflow.role_fields import RULES_BY_ROLE
from sparkish.manifest.kubeflow.schedule import SCHEDULE_RULES
from sparkish.manifest.loader import read_documents
from tests.checkout import ROOT

MANIFEST_PATHS = sorted((ROOT / "tests" / "e2e" / "kubeflow").glob("*.yaml"))
# The fields that a sample of public PySpark jobs uses.
COMMON_APP_FIELDS = {
    *("type", "mode", "sparkVersion", "image", "imagePullPolicy", "mainApplicationFile", "restartPolicy"),
    *("sparkConf", "pythonVersion", "volumes", "arguments", "hadoopConf", "timeToLiveSeconds", "deps"),
    *("dynamicAllocation", "monitoring", "nodeSelector"),
}
COMMON_ROLE_FIELDS = {
    *("cores", "memory", "serviceAccount", "coreLimit", "labels", "volumeMounts", "env", "envFrom"),
    *(
        "securityContext",
        "coreRequest",
        "envSecretKeyRefs",
        "memoryOverhead",
        "secrets",
        "ports",
        "javaOptions",
    ),
}


def test_cluster_manifests_use_every_common_field():
    specs = [yaml.safe_load(path.read_text())["spec"] for path in MANIFEST_PATHS]

    assert len(specs) == 5
    assert {name for spec in specs for name in spec} >= COMMON_APP_FIELDS
    assert {name for spec in specs for name in spec["driver"]} >= COMMON_ROLE_FIELDS
    assert {name for spec in specs for name in spec["executor"]} >= COMMON_ROLE_FIELDS | {"instances"}


def test_cluster_manifests_convert_with_only_another_image():
    for path in MANIFEST_PATHS:
        with path.open("rb") as file:
            (source,) = read_documents(file, path.name)

        assert convert_object(source, image="ours:1").manifest["spec"]["image"] == "ours:1"


def test_reference_names_every_field():
    code_spans = re.findall(r"`[^`\n]+`", (ROOT / "docs" / "kubeflow.md").read_text())
    nested_tables = [rule for rule in APP_RULES.values() if isinstance(rule, dict)]
    tables = [APP_RULES, SCHEDULE_RULES, *RULES_BY_ROLE.values(), *nested_tables]

    assert {name for table in tables for name in table} - set(
        re.findall(r"\w+", " ".join(code_spans))
    ) == set()
