"""A page that watches a driver pod through `sparkish ui` gets the program's outcome before the pod ends."""

import subprocess
import sys

import pytest

from tests.e2e.support.apps import App
from tests.e2e.support.driver_scripts import build_script, resume_script
from tests.integration.ui.end_stream import subscribe_to_end

FAILING_SCRIPT = build_script("""
with SparkContext():
    pause_at("finish")
    raise ValueError("bad input")
""")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_killed", "expected_states", "error_prefix"),
    [(False, ["stopped", "failed"], "ValueError: bad input"), (True, ["interrupted"], "The driver received")],
)
def test_subscriber_gets_the_outcome_of_a_driver_pod(kube, is_killed, expected_states, error_prefix):
    app = App.submit(kube, FAILING_SCRIPT, executor={"instances": 1})
    command = [sys.executable, "-m", "sparkish", "ui", *kube.flags, app.name]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ui:
        try:
            with subscribe_to_end(ui.stdout.readline()) as stream:
                if is_killed:
                    kube.run_sparkish("kill", app.name)
                else:
                    resume_script(app, "finish", check=False)
                messages = list(stream)
        finally:
            ui.kill()
    assert [page_data["state"] for page_data in messages] == expected_states
    assert messages[-1]["error"].startswith(error_prefix)
