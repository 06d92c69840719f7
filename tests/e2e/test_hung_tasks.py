"""A hung app on a real cluster: its status, its stacks, the task timeout and `DeadlineExceeded`."""

import re

import pytest

from tests.e2e.support.apps import ONE_EXECUTOR, App
from tests.e2e.support.driver_scripts import build_script, resume_script, wait_until_paused
from tests.e2e.support.nodes import PAUSE_IMAGE
from tests.polling import wait_until

HUNG_SCRIPT = """\
import time
from sparkish import SparkContext
def wait_forever(_):
    time.sleep(3600)
SparkContext().range(1, numSlices=1).foreach(wait_forever)
"""


def wait_for_stacks(app, text):
    def read_matching_output():
        output = app.kube.run_sparkish("status", "--stacks", app.name, check=False).stdout
        return text in output and output

    return wait_until(read_matching_output, f"{text!r} in the stacks")


def test_a_hung_task_is_named_with_its_stack_and_at_the_deadline(kube):
    app = App.submit(kube, HUNG_SCRIPT, executor=ONE_EXECUTOR)
    [task] = wait_until(lambda: app.status.get("running", {}).get("tasks"), "a running task")
    node = app.list_pods("executor")[0]["spec"]["nodeName"]

    output = wait_for_stacks(app, "line 4, in wait_forever")
    description = f"stage 0 (foreach at main.py:5), partition 0, attempt 1, executor 1 on {node}"
    assert re.search(rf"Running: +1 task:\n .* s, {re.escape(description)}", output)
    driver_section, task_section = output.split("\nDriver:\n")[1].split("\nTask: ")
    assert ">   SparkContext().range(1, numSlices=1).foreach(wait_forever)" in driver_section
    assert ">   time.sleep(3600)" in task_section
    assert app.status["running"]["tasks"] == [task]
    assert app.status["attempt"]["stackPort"] > 0

    app.patch_spec(activeDeadlineSeconds=1)
    finished = app.wait_for_failure()
    assert finished["reason"] == "DeadlineExceeded"
    assert (
        f"1 task was running: stage 0 (foreach at main.py:5), partition 0, attempt 1, on executor 1 ({node})"
        in finished["message"]
    )
    assert "running" not in app.status
    assert (
        "its script is not running" in kube.run_sparkish("status", "--stacks", app.name, check=False).stderr
    )


@pytest.mark.slow
def test_a_driver_has_a_stack_without_a_context_and_while_it_holds_the_gil(kube):
    script = build_script("""
        import ctypes
        pause_at("start")
        SparkContext().range(10).count()
        pause_at("counted")
        while True: ctypes.PyDLL(None).pause()
    """)
    app = App.submit(kube, script, executor=ONE_EXECUTOR)
    wait_until_paused(app, "start")
    assert "no active SparkContext" in wait_for_stacks(app, '>   pause_at("start")')
    resume_script(app, "start")
    wait_until(lambda: app.status["jobs"]["succeeded"], "the job's end")
    resume_script(app, "counted")

    output = wait_for_stacks(app, "holds the GIL")
    assert ">   while True: ctypes.PyDLL(None).pause()" in output
    assert "Running:   No job" in output
    wait_until(lambda: "staleSince" in app.status["running"], "a stale report")
    assert "has not reported since" in kube.run_sparkish("status", app.name).stdout
    app.patch_spec(activeDeadlineSeconds=1)
    message = app.wait_for_failure()["message"]
    assert "had not reported for" in message and "No job was running, after 1 had ended" in message


@pytest.mark.slow
def test_the_timeout_fails_a_task_with_its_stack(kube):
    conf = {"spark.sparkish.task.timeout": "2s", "spark.task.maxFailures": "2"}
    app = App.submit(kube, HUNG_SCRIPT, executor=ONE_EXECUTOR, sparkConf=conf)
    message = app.wait_for_failure()["message"]
    assert "spark.sparkish.task.timeout (2s) (main.py, line 4)" in message
    assert "line 4, in wait_forever" in app.read_logs()
    assert app.status["tasks"]["failed"] == 2


@pytest.mark.slow
def test_the_deadline_says_that_a_job_waited_for_executors(kube):
    container = {"name": "block", "image": PAUSE_IMAGE}
    app = App.submit(
        kube, HUNG_SCRIPT, executor=ONE_EXECUTOR | {"template": {"spec": {"initContainers": [container]}}}
    )
    wait_until(lambda: app.status.get("running", {}).get("jobs"), "an active job")
    app.patch_spec(activeDeadlineSeconds=1)
    assert "1 job was waiting for executors: foreach at main.py:5. " in app.wait_for_failure()["message"]
