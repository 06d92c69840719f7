"""The CRD of ScheduledSparkishApp, and validation against it without a cluster."""

import subprocess
import sys

import pytest

from sparkish.manifest.loader import ManifestError
from sparkish.manifest.validation import validate_schedule
from tests.checkout import ROOT


def build_manifest(name="nightly", **fields):
    spec = {"schedule": "0 2 * * *", "appTemplate": {"spec": {"source": "print(1)"}}} | fields
    header = {"apiVersion": "sparkish.io/v1alpha1", "kind": "ScheduledSparkishApp"}
    return header | {"metadata": {"name": name}, "spec": spec}


def test_embedded_app_schema_is_current():
    subprocess.run([sys.executable, ROOT / "scripts" / "generate-crds", "--check"], check=True)


def test_defaults_are_those_of_a_cronjob():
    spec = validate_schedule(build_manifest())["spec"]

    assert (spec["timeZone"], spec["concurrencyPolicy"], spec["suspend"]) == ("UTC", "Allow", False)
    assert (spec["successfulRunsHistoryLimit"], spec["failedRunsHistoryLimit"]) == (3, 1)


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"name": "n" * 64}, "metadata.name"),
        ({"schedule": "CRON_TZ=UTC 0 2 * * *"}, "set a time zone in timeZone"),
        ({"timeZone": "Europe/Berln"}, "spec.timeZone: must be an IANA time zone"),
        ({"appTemplate": {"metadata": {"labels": {"a b": "c"}}, "spec": {"source": "1"}}}, "each key"),
        ({"appTemplate": {"spec": {}}}, "spec.appTemplate.spec: set exactly one of source"),
        ({"appTemplate": {"spec": {"source": "1", "imag": "a"}}}, "did you mean image"),
    ],
)
def test_invalid_field_is_named(fields, expected_message):
    with pytest.raises(ManifestError, match=expected_message):
        validate_schedule(build_manifest(**fields))
