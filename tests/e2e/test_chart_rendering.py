"""The manifests that the chart renders, and the API server's validation of them."""

import json

import msgspec
import pytest
import yaml

from sparkish.controller.config import HistoryConfig, OperatorConfig
from tests.e2e.support.releases import CHART


def render_chart(cluster, **values):
    """Return the rendered objects by kind. A value of None removes the chart's default."""
    values["crd"] = {"install": False}
    rendered_yaml = cluster.run_helm("template", CHART, "-f", "-", stdin=json.dumps(values)).stdout
    return {item["kind"]: item for item in yaml.safe_load_all(rendered_yaml) if item}


def decode_config(objects):
    return msgspec.convert(yaml.safe_load(objects["ConfigMap"]["data"]["config.yaml"]), OperatorConfig)


def list_ingress_ports(objects):
    return [[port["port"] for port in rule["ports"]] for rule in objects["NetworkPolicy"]["spec"]["ingress"]]


def test_history_is_off_by_default_and_its_location_is_validated(cluster):
    assert decode_config(render_chart(cluster)).history is None
    assert decode_config(render_chart(cluster, history=None)).history is None
    history = decode_config(render_chart(cluster, history={"location": "s3://logs/spark/"})).history
    assert history == HistoryConfig(location="s3://logs/spark")
    for location in ("logs/spark", "s3://key:secret@logs"):
        with pytest.raises(AssertionError, match=r"[Dd]oes not match pattern"):
            render_chart(cluster, history={"location": location})


def test_default_is_one_linux_replica_outside_meshes(cluster):
    objects = render_chart(cluster, nodeSelector={"pool": "system"})

    template = objects["Deployment"]["spec"]["template"]
    assert template["spec"]["nodeSelector"] == {"kubernetes.io/os": "linux", "pool": "system"}
    assert template["metadata"]["labels"]["sidecar.istio.io/inject"] == "false"
    assert template["metadata"]["labels"]["istio.io/dataplane-mode"] == "none"
    assert template["metadata"]["annotations"]["linkerd.io/inject"] == "disabled"
    assert list_ingress_ports(objects) == [[7077], [8080]]
    assert decode_config(objects).leader_election is None
    assert "PodDisruptionBudget" not in objects


def test_joining_a_mesh_opens_the_ambient_tunnel_port_and_probe_addresses(cluster):
    labels = {"istio.io/dataplane-mode": "ambient", "sidecar.istio.io/inject": "true"}
    objects = render_chart(cluster, podLabels=labels, podAnnotations={"linkerd.io/inject": "enabled"})

    metadata = objects["Deployment"]["spec"]["template"]["metadata"]
    assert labels.items() <= metadata["labels"].items()
    assert metadata["annotations"]["linkerd.io/inject"] == "enabled"
    assert list_ingress_ports(objects) == [[7077, 15008], [8080, 15008], [8080]]
    assert {"ipBlock": {"cidr": "169.254.7.127/32"}} in objects["NetworkPolicy"]["spec"]["ingress"][2]["from"]
    cluster.run_kubectl("apply", "--dry-run=server", "-f", "-", stdin=json.dumps(objects["NetworkPolicy"]))


@pytest.mark.parametrize("pod_count", [0, 2_000_000])
def test_values_reach_the_operators_configuration(cluster, pod_count):
    app_defaults = {"podLabels": {"azure.workload.identity/use": "true"}}
    config = decode_config(render_chart(cluster, maxPlaceholderPods=pod_count, appDefaults=app_defaults))

    assert config.max_placeholder_pods == pod_count
    assert config.pod_defaults.pod_labels == app_defaults["podLabels"]


def test_spread_and_disruption_budget_can_be_overridden(cluster):
    constraints = [{"topologyKey": "rack", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
    objects = render_chart(
        cluster, replicas=3, topologySpreadConstraints=constraints, podDisruptionBudget={"enabled": False}
    )

    assert objects["Deployment"]["spec"]["replicas"] == 3
    assert objects["Deployment"]["spec"]["template"]["spec"]["topologySpreadConstraints"] == constraints
    assert "PodDisruptionBudget" not in objects


@pytest.mark.parametrize("replicas", [None, 2])
def test_values_that_release_0_1_0_lacked_may_be_absent(cluster, replicas):
    """`helm upgrade --reuse-values` replaces the chart's defaults with those of the installed chart."""
    new_keys = ("maxPlaceholderPods", "leaderElection", "podDisruptionBudget", "topologySpreadConstraints")
    objects = render_chart(cluster, replicas=replicas, **dict.fromkeys(new_keys))
    default_objects = render_chart(cluster, replicas=replicas or 1)

    assert decode_config(objects) == decode_config(default_objects)
    assert objects.keys() == default_objects.keys()


@pytest.mark.parametrize(
    "setting", ["replicas=0", "maxPlaceholderPods=-1", "leaderElection.leaseDurationSeconds=1"]
)
def test_value_out_of_range_is_rejected_by_name(cluster, setting):
    result = cluster.run_helm("template", CHART, "--set", setting, check=False)

    assert result.returncode
    assert setting.partition("=")[0].rpartition(".")[2] in result.stderr
