"""Builds Kubeflow's objects, and reads the results of their conversion."""

import pytest

from sparkish.manifest.kubeflow.objects import convert_object
from sparkish.manifest.loader import ManifestError

API_VERSION = "sparkoperator.k8s.io/v1beta2"


def build_application(**fields):
    spec = {"type": "Python", "mainApplicationFile": "local:///app/job.py", **fields}
    return {"apiVersion": API_VERSION, "kind": "SparkApplication", "metadata": {"name": "job"}, "spec": spec}


def build_schedule(**fields):
    spec = {"schedule": "0 3 * * *", "template": build_application()["spec"], **fields}
    return build_application() | {"kind": "ScheduledSparkApplication", "spec": spec}


def convert_fields(**fields):
    """Return the SparkishApp's spec for a SparkApplication with `fields`."""
    return convert_object(build_application(**fields)).manifest["spec"]


def list_warnings(**fields):
    return convert_object(build_application(**fields)).warnings


def list_errors(source):
    with pytest.raises(ManifestError) as error_info:
        convert_object(source)
    return [line.strip() for line in str(error_info.value).splitlines()[1:]]


def get_pod_spec(spec, role):
    return spec[role]["template"]["spec"]


def get_main_container(spec, role):
    container = get_pod_spec(spec, role)["containers"][0]
    assert container["name"] == role
    return container
