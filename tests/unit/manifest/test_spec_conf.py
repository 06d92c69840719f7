"""The mapping between spec fields and `spark.*` keys."""

import pytest

from sparkish.manifest.validation import load_app_schema
from sparkish.model.spec_conf import FIELDS_BY_CONF_KEY, build_resource_conf, count_whole_cores


@pytest.mark.parametrize("path", [field.path for field in FIELDS_BY_CONF_KEY.values()])
def test_mapped_field_exists_in_the_crd(path):
    schema = load_app_schema()["properties"]["spec"]
    for name in path.split("."):
        assert name in schema["properties"]
        schema = schema["properties"][name]


def test_resource_conf_uses_spark_notation():
    spec = {
        "executor": {"instances": 3, "cores": "1500m", "memory": "1.5Gi"},
        "dynamicAllocation": {"enabled": False, "minExecutors": 0, "maxExecutors": 10},
    }
    assert build_resource_conf(spec) == {
        "spark.executor.instances": "3",
        "spark.executor.cores": "2",
        "spark.executor.memory": "1536m",
        "spark.dynamicAllocation.enabled": "false",
        "spark.dynamicAllocation.minExecutors": "0",
        "spark.dynamicAllocation.maxExecutors": "10",
    }


@pytest.mark.parametrize(("cores", "expected"), [("100m", 1), (0.5, 1), (2, 2), ("2000m", 2), ("2001m", 3)])
def test_cores_are_rounded_up(cores, expected):
    assert count_whole_cores(cores) == expected
