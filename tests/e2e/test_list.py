"""`sparkish list`, `status` and `logs` with a real schedule."""

import json

import pytest

from tests.e2e.support.apps import App
from tests.e2e.support.kube import get_name
from tests.e2e.test_schedules import build_schedule, list_runs
from tests.polling import wait_until


@pytest.mark.slow
def test_schedule_is_listed_with_its_runs_and_its_name_gives_the_latest_log(kube):
    App.submit(kube, "pass", "other", suspend=True)
    kube.apply_objects(build_schedule("@every 1s", "print('from the run')", concurrencyPolicy="Forbid"))
    wait_until(lambda: list_runs(kube), "a run")
    kube.patch_object("sska", "job", {"spec": {"suspend": True}})
    wait_until(lambda: "State:     Suspended" in kube.run_sparkish("status", "job").stdout, "the suspension")
    run_names = list(map(get_name, list_runs(kube)))

    assert kube.run_sparkish("logs", "-f", "job").stdout == "from the run\n"
    assert f"{run_names[-1]}: Complete (Succeeded)" in kube.run_sparkish("status", "job").stdout
    rows = [line.split()[:2] for line in kube.run_sparkish("list").stdout.splitlines()]
    assert ["job", "Suspended"] in rows and ["other", "Suspended"] in rows
    assert kube.run_sparkish("list", "--schedule=job", "-o", "name").stdout.split() == run_names
    all_names = kube.run_sparkish("list", "-A", "--state=suspended", "-o", "name").stdout.split()
    assert f"{kube.namespace}/other" in all_names
    items = json.loads(kube.run_sparkish("list", "-l", "!sparkish.io/schedule-name", "-o", "json").stdout)[
        "items"
    ]
    assert [(item["kind"], get_name(item)) for item in items] == [
        ("ScheduledSparkishApp", "job"),
        ("SparkishApp", "other"),
    ]
