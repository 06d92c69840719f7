"""`sparkish ui` on a real cluster."""

import re
import subprocess
import sys
from subprocess import PIPE

import pytest
from playwright.sync_api import expect

from tests.e2e.support.apps import App
from tests.e2e.support.driver_scripts import build_script, resume_script
from tests.integration.browser import launch_chromium, open_checked_page

PAUSING_SCRIPT = build_script("""
pause_at("start")
sc = SparkContext()
sc.setJobDescription("<i>squares</i>")
sc.range(100, numSlices=4).map(lambda x: (x % 3, x * x)).reduceByKey(max).collect()
pause_at("finish")
""")
DATAFRAME_SCRIPT = build_script("""
from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()
spark.sql("SELECT id % 7, count(*) FROM range(2000000) GROUP BY 1").collect()
pause_at("finish")
""")


@pytest.mark.slow
def test_ui_shows_a_running_app_and_exits_when_it_finishes(kube):
    app = App.submit(kube, PAUSING_SCRIPT, executor={"instances": 1})
    command = [sys.executable, "-m", "sparkish", "ui", *kube.flags, app.name]
    with launch_chromium() as browser, subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True) as ui:
        try:
            assert any("Waiting for the script" in line for line in ui.stderr)
            resume_script(app, "start")
            url = ui.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            with open_checked_page(browser) as page:
                page.goto(url)
                expect(page.locator("#jobs")).to_contain_text("succeeded", timeout=90_000)
                expect(page.locator("#jobs")).to_contain_text("<i>squares</i>")
                expect(page.locator("#executors")).to_contain_text(
                    app.list_pods("executor")[0]["spec"]["nodeName"]
                )
                assert page.request.get(url, headers={"Host": "example.test"}).status == 403
            resume_script(app, "finish", check=False)
            assert ui.wait(90) == 0
        finally:
            ui.kill()

    app.wait_for_condition("Finished")
    result = kube.run_sparkish("ui", app.name, check=False)
    assert result.returncode == 1
    assert "has finished" in result.stderr and "spark.eventLog.dir" in result.stderr


def test_ui_shows_the_queries_of_a_dataframe_job(kube):
    app = App.submit(kube, DATAFRAME_SCRIPT, executor={"instances": 1})
    command = [sys.executable, "-m", "sparkish", "ui", *kube.flags, app.name]
    with launch_chromium() as browser, subprocess.Popen(command, stdout=PIPE, text=True) as ui:
        try:
            url = ui.stdout.readline().strip()
            with open_checked_page(browser) as page:
                page.goto(url)
                details = page.locator("#query-details")
                expect(details.locator("h3")).to_contain_text(
                    re.compile(r"collect at \w+\.py:\d+ · succeeded"), timeout=120_000
                )
                expect(details).to_contain_text("GROUP BY 1")
                expect(details).to_contain_text("Coalesced")
                stages = details.locator(".query-stage")
                expect(stages.first).to_contain_text("Input2,000,000 rows")
                expect(stages.last).to_contain_text("Produced7 rows")
                expect(page.locator("#jobs")).to_contain_text(re.compile(r"collect at \w+\.py:\d+"))
            resume_script(app, "finish", check=False)
            assert ui.wait(90) == 0
        finally:
            ui.kill()


def test_ui_reports_a_disabled_web_view_and_a_missing_app(kube):
    App.submit(kube, "pass", sparkConf={"spark.ui.enabled": "false"}, suspend=True)
    assert "sets spark.ui.enabled to false" in kube.run_sparkish("ui", "app", check=False).stderr
    assert "There is no SparkishApp other" in kube.run_sparkish("ui", "other", check=False).stderr
