"""`status.usage`, its metrics and the suggested resources, with a real operator and kubelet."""

import json
import re
import sys
import textwrap
from datetime import datetime

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.support.apps import App
from tests.e2e.support.driver_scripts import build_script, resume_script, wait_until_paused
from tests.e2e.support.kube import find_condition, get_name, run_command
from tests.e2e.test_released_images import RELEASED_EXECUTOR_IMAGE, released_checkout  # noqa: F401
from tests.polling import wait_until

MIB = 1 << 20
BURN_CPU = """
    def burn_cpu(seconds):
        end_time = time.process_time() + seconds
        while time.process_time() < end_time:
            pass
    """


def build_cpu_script(body):
    return build_script(textwrap.dedent(BURN_CPU) + textwrap.dedent(body))


def read_suggestion(app):
    """Return the output of `sparkish status`, and the YAML that it suggests."""
    output = app.kube.run_sparkish("status", app.name).stdout
    match = re.search(r"^Next run:  (.*(?:\n {11}.*)*)", output, re.MULTILINE)
    return output, textwrap.dedent(" " * 11 + match[1]) if match else ""


def compute_pod_seconds(pod):
    start_time = find_condition(pod, "PodScheduled")["lastTransitionTime"]
    end_time = pod["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"]
    return (datetime.fromisoformat(end_time) - datetime.fromisoformat(start_time)).total_seconds()


def read_counter(release, name, role):
    (pod,) = release.kube.list_objects("pods", release.selector)
    path = f"/api/v1/namespaces/{release.kube.namespace}/pods/{get_name(pod)}:8080/proxy/metrics"
    families = text_string_to_metric_families(release.kube.run_kubectl("get", "--raw", path).stdout)
    samples = (sample for family in families for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == name and sample.labels["role"] == role)


def test_oom_killed_driver_has_its_limit_as_its_peak_and_is_advised_more_memory(kube):
    source = "chunks = [b'x' * (1 << 20) for _ in range(1000)]"
    app = App.submit(kube, source, driver={"memory": "128Mi"}, executor={"instances": 0})

    assert app.wait_for_failure()["reason"] == "OutOfMemory"

    usage = app.status["usage"]["driver"]
    assert (usage["peakMemoryBytes"], usage["outOfMemoryLimitBytes"]) == (128 * MIB, 128 * MIB)
    output, suggestion = read_suggestion(app)
    assert "out of memory at 128.0 MiB" in output
    assert yaml.safe_load(suggestion) == {"spec": {"driver": {"memory": "256Mi"}}}


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_oversized_app_succeeds_without_a_spill_with_the_suggested_resources(
    kube, shared_directory, tmp_path
):
    directory, volume_spec = shared_directory
    source = build_script("""
        sc = SparkContext()
        rows = sc.range(200_000, numSlices=2).map(lambda x: (x % 1000, os.urandom(200)))
        print("rows", rows.groupByKey(2).mapValues(len).values().sum())
        sc.parallelize([float(sys.argv[1])] * 2, 2).foreach(time.sleep)
        sc.stop()
        """)
    spec = {
        "driver": {"cores": "500m", "memory": "2Gi"},
        "executor": {"instances": 3, "cores": 2, "coreRequest": "1", "memory": "4Gi", "disk": "3Gi"},
        "sparkConf": {"spark.eventLog.dir": "/shared"},
        **volume_spec,
    }
    oversized_app = App.submit(kube, source, "oversized", arguments=["30"], **spec)
    assert "rows 200000" in oversized_app.wait_for_output(timeout=240)
    output, suggestion = read_suggestion(oversized_app)
    print(output)
    run_command(sys.executable, "-m", "sparkish", "report", directory, "-o", tmp_path / "report.html")
    page_text = (tmp_path / "report.html").read_text()
    page_data = json.loads(re.search(r'type="application/json">(.*?)</script>', page_text)[1])

    fields = yaml.safe_load(suggestion)["spec"]
    assert fields["driver"].keys() >= {"memory"}
    assert fields["executor"].keys() >= {"instances", "memory", "disk"}
    assert yaml.safe_load(page_data["sizing"]["spec_yaml"])["spec"]["executor"] == fields["executor"]
    for name in ("usedCoreSeconds", "peakMemoryBytes", "peakScratchBytes"):
        assert page_data["usage"]["executor"][name] == oversized_app.status["usage"]["executor"][name]

    spec |= {role: spec[role] | role_fields for role, role_fields in fields.items()}
    resized_app = App.submit(kube, source, "resized", arguments=["0"], **spec)
    assert "rows 200000" in resized_app.wait_for_output(timeout=240)
    usage = resized_app.status["usage"]
    assert usage["allocation"]["executor"]["memoryBytes"] < 2048 * MIB
    assert not usage["workload"].keys() & {"hasSpilled", "hasExecutorFailed"}
    assert resized_app.status["tasks"]["failed"] == 0


@pytest.mark.slow
def test_app_that_ends_during_an_operator_outage_is_counted_once_and_completely(release):
    source = build_cpu_script("""
        sc = SparkContext()
        sc.range(1).foreach(lambda _: burn_cpu(1))
        pause_at("before-outage")
        sc.parallelize([2], 1).foreach(burn_cpu)
        sc.stop()
        ballast = b"x" * (200 << 20)
        """)
    app = App.submit(
        release.apps, source, driver={"cores": 2, "coreRequest": "50m"}, executor={"instances": 1}
    )
    wait_until_paused(app, "before-outage")
    wait_until(lambda: app.status["usage"]["driver"].get("usedCoreSeconds"), "the first usage")
    release.scale_operator(0)
    stored_usage = app.status["usage"]
    resume_script(app, "before-outage", check=False)
    wait_until(lambda: app.list_pods("driver")[0]["status"]["phase"] == "Succeeded", "the driver's exit")
    release.scale_operator(1)

    app.wait_for_output()

    usage, (driver_pod,) = app.status["usage"], app.list_pods("driver")
    assert usage["driver"]["requestedCoreSeconds"] == pytest.approx(0.05 * compute_pod_seconds(driver_pod))
    assert usage["driver"]["peakMemoryBytes"] > 200 * MIB
    assert "isLowerBound" not in usage["driver"]
    assert usage["executor"]["usedCoreSeconds"] > stored_usage["executor"].get("usedCoreSeconds", 0) + 2
    for role in ("driver", "executor"):
        for kind in ("requested", "used"):
            increase = usage[role][f"{kind}CoreSeconds"] - stored_usage[role].get(f"{kind}CoreSeconds", 0)
            assert read_counter(release, f"sparkish_{kind}_core_seconds_total", role) == pytest.approx(
                increase
            )


@pytest.mark.slow
def test_usage_is_summed_over_attempts_and_includes_a_deleted_executor(kube, shared_directory):
    _, volume_spec = shared_directory
    source = build_cpu_script("""
        sc = SparkContext()
        sc.parallelize([2], 1).foreach(burn_cpu)
        if not os.path.exists("/shared/retried"):
            open("/shared/retried", "w").close()
            pause_at("first-executor")
            sc.parallelize([2], 1).foreach(burn_cpu)
            sys.exit(1)
        """)
    app = App.submit(kube, source, backoffLimit=1, executor={"instances": 1}, **volume_spec)
    wait_until_paused(app, "first-executor")
    kube.run_kubectl("delete", "pod", get_name(app.list_pods("executor")[0]))
    resume_script(app, "first-executor")

    app.wait_for_output()

    usage = app.status["usage"]["executor"]
    assert usage["earlierCoreSeconds"] > 4
    assert 2 < usage["usedCoreSeconds"] - usage["earlierCoreSeconds"] < usage["earlierCoreSeconds"]
    assert "because the run had several attempts" in read_suggestion(app)[0]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_usage_of_a_released_image_is_unknown(kube, released_checkout):  # noqa: F811
    source = build_script("SparkContext().range(1, numSlices=1).foreach(lambda _: time.sleep(2))")
    app = App.submit(kube, source, image=RELEASED_EXECUTOR_IMAGE, executor={"instances": 1})

    app.wait_for_output()

    for role in ("driver", "executor"):
        assert app.status["usage"][role]["requestedCoreSeconds"] > 0
        assert not app.status["usage"][role].keys() & {"usedCoreSeconds", "peakMemoryBytes"}
    output, suggestion = read_suggestion(app)
    assert (output.count("use unknown"), suggestion) == (2, "")
