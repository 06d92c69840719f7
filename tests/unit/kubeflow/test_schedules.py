"""The conversion of ScheduledSparkApplications."""

import pytest

from sparkish.manifest.kubeflow.objects import convert_object
from sparkish.manifest.loader import dump_yaml, read_schedule
from tests.unit.kubeflow.manifests import build_application, build_schedule, convert_fields, list_errors


def test_schedule_gets_kubeflows_defaults_and_passes_its_labels_to_runs():
    source = build_schedule()
    source["metadata"]["labels"] = {"team": "data"}

    manifest, warnings = convert_object(source)

    assert manifest["kind"] == "ScheduledSparkishApp"
    assert manifest["spec"] == {
        "schedule": "0 3 * * *",
        "timeZone": "UTC",
        "successfulRunsHistoryLimit": 1,
        "failedRunsHistoryLimit": 1,
        "appTemplate": {"metadata": {"labels": {"team": "data"}}, "spec": convert_fields()},
    }
    assert [warning.partition(":")[0] for warning in warnings] == ["spec.timeZone"]


def test_schedule_keeps_its_fields():
    fields = {
        "schedule": "@every 90m",
        "timeZone": "Asia/Tokyo",
        "concurrencyPolicy": "Forbid",
        "suspend": True,
    }
    source = build_schedule(**fields, successfulRunHistoryLimit=0, failedRunHistoryLimit=5)

    manifest, warnings = convert_object(source)

    expected_fields = fields | {"successfulRunsHistoryLimit": 0, "failedRunsHistoryLimit": 5}
    assert manifest["spec"].items() >= expected_fields.items()
    assert warnings == []


@pytest.mark.parametrize("prefix", ["CRON_TZ", "TZ"])
def test_time_zone_prefix_overrides_the_field(prefix):
    source = build_schedule(schedule=f"{prefix}=Europe/Oslo 0 3 * * *", timeZone="Asia/Tokyo")

    spec = convert_object(source).manifest["spec"]

    assert (spec["schedule"], spec["timeZone"]) == ("0 3 * * *", "Europe/Oslo")


@pytest.mark.parametrize(
    ("fields", "expected_text"),
    [
        ({"schedule": "0 25 * * *"}, "spec.schedule"),
        ({"timeZone": "Europe/Nowhere"}, "spec.timeZone"),
        ({"concurrencyPolicy": "Queue"}, "spec.concurrencyPolicy"),
        ({"template": build_application(proxyUser="etl")["spec"]}, "spec.template.proxyUser"),
        ({"template": {}}, "spec.template: is required"),
    ],
)
def test_invalid_field_is_reported_by_name(fields, expected_text):
    (error,) = list_errors(build_schedule(**fields))

    assert expected_text in error


def test_reading_a_schedule_converts_it_and_ignores_an_app(tmp_path):
    (tmp_path / "schedule.yaml").write_text(dump_yaml([build_schedule()]))
    (tmp_path / "app.yaml").write_text(dump_yaml([build_application()]))

    schedule, _ = read_schedule(
        str(tmp_path / "schedule.yaml"), {"spark.kubernetes.container.image": "ours:1"}
    )

    assert schedule["spec"]["appTemplate"]["spec"]["image"] == "ours:1"
    assert read_schedule(str(tmp_path / "app.yaml"), {}) is None
