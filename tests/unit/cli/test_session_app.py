"""The SparkishApp that `sparkish connect` and `sparkish shell` build from their options."""

import json

import click
import pytest
from click.testing import CliRunner

from sparkish.cli.commands.connect import connect
from sparkish.cli.interactive.options import add_session_options
from sparkish.cli.interactive.session_app import build_session_app


@pytest.fixture
def build_app(tmp_path):
    def build_app(*arguments):
        apps = []

        @click.command()
        @add_session_options(is_local_by_default=False)
        def build(cluster, options):
            apps.append(build_session_app(str(tmp_path), "connect", "pass", options)[0])

        result = CliRunner().invoke(build, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return apps[0]

    return build_app


def test_session_scales_between_zero_and_its_executor_count_even_with_stored_data(build_app):
    spec = build_app("--num-executors", "4")["spec"]
    assert spec["dynamicAllocation"] == {"enabled": True, "maxExecutors": 4}
    assert spec["sparkConf"] == {
        "spark.dynamicAllocation.cachedExecutorIdleTimeout": "10min",
        "spark.dynamicAllocation.shuffleTracking.timeout": "10min",
        "spark.driver.maxResultSize": "256m",
    }
    spec = build_app("--num-executors", "4", "--conf", "spark.dynamicAllocation.enabled=false")["spec"]
    assert (spec["dynamicAllocation"], spec["executor"]["instances"]) == ({"enabled": False}, 4)


@pytest.mark.parametrize(
    ("arguments", "memory", "limit"),
    [
        ((), "1Gi", "256m"),
        (("--driver-memory", "4g"), "4Gi", "1280m"),
        (("--driver-memory", "200m"), "200Mi", "16m"),
        (("--conf", "spark.driver.maxResultSize=0"), "1Gi", "0"),
    ],
)
def test_result_size_limit_follows_the_driver_memory(build_app, arguments, memory, limit):
    spec = build_app(*arguments)["spec"]
    assert (spec["driver"]["memory"], spec["sparkConf"]["spark.driver.maxResultSize"]) == (memory, limit)


def test_help_has_the_defaults_of_a_session():
    help_by_name = {parameter.name: getattr(parameter, "help", "") for parameter in connect.params}
    assert "random" in help_by_name["name"] and "[default: 10]" in help_by_name["num_executors"]


def test_batch_manifest_keeps_its_pod_fields_but_not_its_name_program_or_retries(build_app, tmp_path):
    data_mount = {"name": "data", "mountPath": "/data"}
    pod_spec = {
        "volumes": [{"name": "data", "emptyDir": {}}],
        "containers": [{"name": "proxy", "image": "proxy"}, {"name": "driver", "volumeMounts": [data_mount]}],
    }
    spec = {"mainApplicationFile": "etl.py", "arguments": ["x"], "backoffLimit": 3, "image": "ours"}
    header = {"apiVersion": "sparkish.io/v1alpha1", "kind": "SparkishApp", "metadata": {"name": "etl"}}
    manifest_path = tmp_path / "etl.json"
    manifest_path.write_text(
        json.dumps({**header, "spec": spec | {"driver": {"template": {"spec": pod_spec}}}})
    )

    app = build_app(str(manifest_path))
    spec = app["spec"]
    assert app["metadata"]["name"].startswith("connect-")
    assert (spec["source"], spec["image"], spec["backoffLimit"]) == ("pass", "ours", 0)
    assert not {"mainApplicationFile", "arguments"} & spec.keys()
    sidecar, driver = spec["driver"]["template"]["spec"]["containers"]
    assert "volumeMounts" not in sidecar
    assert [mount["name"] for mount in driver["volumeMounts"]] == ["data", "sparkish-session"]
