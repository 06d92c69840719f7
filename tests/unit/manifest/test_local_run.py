"""The conf, environment and warnings of a manifest's local run."""

import pytest
import yaml

from sparkish.manifest.loader import ManifestError
from sparkish.manifest.local_run import plan_local_run
from sparkish.manifest.validation import validate_app
from tests.unit.manifest.cases import build_manifest_yaml


def build_plan(spec="", conf=None, environment=None):
    return plan_local_run(
        validate_app(yaml.safe_load(build_manifest_yaml(spec))), conf or {}, environment or {}, core_count=8
    )


def test_executor_count_cores_and_memory_become_a_local_cluster():
    plan = build_plan("executor: {instances: 3, cores: 1500m, memory: 1.5Gi}")
    assert plan.conf["spark.master"] == "local-cluster[3,2,1536]"
    assert plan.warnings == []


def test_oversized_app_is_scaled_down_and_keeps_its_parallelism():
    plan = build_plan("executor: {instances: 100, cores: 4}")
    assert plan.conf["spark.master"] == "local-cluster[2,4,1024]"
    assert plan.conf["spark.default.parallelism"] == "400"
    assert "not 100 of 4" in plan.warnings[0]


def test_command_line_conf_overrides_the_spec():
    conf = {"spark.master": "local[2]", "a": "2"}
    assert build_plan("sparkConf: {a: '1', b: '1'}", conf).conf == {**conf, "b": "1", "spark.app.name": "app"}


def test_pod_only_fields_produce_one_warning():
    warnings = build_plan("image: x, driver: {memory: 2Gi}, executor: {template: {spec: {a: b}}}").warnings
    assert warnings == [
        "No effect without a cluster: spec.image, spec.driver.memory, spec.executor.template."
    ]


def test_value_from_is_read_from_the_inherited_environment():
    spec = "env: [{name: A, value: $(B)}, {name: B, valueFrom: {secretKeyRef: {name: s, key: k}}}]"
    assert build_plan(spec, environment={"A": "old", "B": "b"}).environment == {"A": "$(B)", "B": "b"}
    with pytest.raises(ManifestError, match="Export B"):
        build_plan(spec)


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ("suspend: true", "suspend"),
        ("executor: {instances: 0}", "executor.instances"),
        ("envFrom: [{secretRef: {name: s}}]", "envFrom"),
        ("volumeMounts: [{name: a, mountPath: /no/such/directory}]", "volumeMounts"),
        ("nodeData: {path: /no/such/directory}", "nodeData.path"),
    ],
)
def test_field_that_needs_a_cluster_is_rejected(spec, field):
    with pytest.raises(ManifestError, match=f"spec.{field}"):
        build_plan(spec)
