"""Compatibility with the images of release 0.1.0, which are built from that release's commit."""

import shutil

import pytest

from tests.checkout import ROOT
from tests.e2e.support.apps import ONE_EXECUTOR, App
from tests.e2e.support.driver_scripts import (
    TWO_JOBS,
    TWO_JOBS_OUTPUT,
    build_script,
    resume_script,
    wait_until_paused,
)
from tests.e2e.support.kube import get_name, run_command
from tests.e2e.support.nodes import CLUSTER
from tests.e2e.support.pod_firewall import RESET_AFTER_ACCEPT, PodFirewall
from tests.e2e.support.releases import CHART, REGISTRY, TAG, apply_crd
from tests.polling import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

RELEASE_COMMIT = "95ce334"
RELEASE_TAG = "release-0.1.0"
RELEASED_EXECUTOR_IMAGE = f"{REGISTRY}/sparkish-executor:{RELEASE_TAG}"


@pytest.fixture
def released_checkout(nodes, tmp_path):
    """The release's source, after both of its images have been built and loaded on the nodes."""
    archive = tmp_path / "release.tar"
    run_command("git", "-C", ROOT, "archive", "--output", archive, RELEASE_COMMIT)
    run_command("tar", "-xf", archive, "-C", tmp_path)
    run_command(CLUSTER, "images", RELEASE_TAG, tmp_path)
    return tmp_path


def test_operator_runs_apps_whose_image_is_the_released_one(kube, released_checkout):
    app = App.submit(kube, build_script(TWO_JOBS), image=RELEASED_EXECUTOR_IMAGE)
    failing_app = App.submit(
        kube,
        build_script("SparkContext().range(1).map(lambda x: 1 / x).sum()"),
        "failing",
        image=RELEASED_EXECUTOR_IMAGE,
        executor=ONE_EXECUTOR,
    )
    wait_until_paused(app, "mapped")

    kube.run_kubectl("delete", "pod", get_name(app.list_pods("executor")[0]))
    resume_script(app, "mapped")

    assert TWO_JOBS_OUTPUT in app.wait_for_output()
    assert app.status["attempt"]["image"] == RELEASED_EXECUTOR_IMAGE
    assert app.status["tasks"]["succeeded"] > 0
    assert app.status["tasks"]["failed"] == 0
    assert TWO_JOBS_OUTPUT in kube.run_sparkish("logs", app.name).stdout
    failure = failing_app.wait_for_failure()
    assert failure["reason"] == "UncaughtException"
    assert "ZeroDivisionError" in failure["message"]


def test_submitted_project_runs_on_the_released_image(kube, released_checkout, tmp_path):
    project = tmp_path / "project"
    (project / "lib").mkdir(parents=True)
    files = {"helper.py": "A = 1", "lib/extra.py": "B = 2", "data.txt": "3"}
    files["job.py"] = """
import extra, helper
from pyspark import SparkContext, SparkFiles
read = lambda name: open(SparkFiles.get(name)).read()
read_inputs = lambda _: (helper.A, extra.B, read("data.txt"), read("x/extra.py"))
print(SparkContext().range(1).map(read_inputs).first())
"""
    for name, text in files.items():
        (project / name).write_text(text)
    shutil.make_archive(tmp_path / "lib", "zip", project / "lib")
    result = kube.run_sparkish(
        *("submit", f"--image={RELEASED_EXECUTOR_IMAGE}", "--num-executors=1", "--executor-cores=100m"),
        *(f"--py-files={project}/lib", f"--files={project}/data.txt", f"--archives={tmp_path}/lib.zip#x"),
        str(project / "job.py"),
    )
    assert result.stdout == "(1, 2, '3', 'B = 2')\n"


def test_released_executors_whose_connections_are_reset_end_in_a_start_timeout(kube, released_checkout):
    with PodFirewall() as firewall:
        driver = {"template": firewall.template}
        app = App.submit(
            kube, build_script(TWO_JOBS), image=RELEASED_EXECUTOR_IMAGE, driver=driver, executor=ONE_EXECUTOR
        )
        firewall.start_pods(rule=RESET_AFTER_ACCEPT)
    app.wait_for_reason("Finished", "WaitingForExecutors")

    app.patch_spec(startTimeoutSeconds=1)

    failure = app.wait_for_failure()
    assert failure["reason"] == "StartTimeout"
    assert "service mesh" in failure["message"]


@pytest.mark.parametrize("replica_settings", [[], ["--set=replicas=2"]], ids=["one-replica", "two-replicas"])
def test_upgrade_from_the_released_operator_continues_its_running_app(
    new_release, released_checkout, replica_settings
):
    released_tags = {"image.tag": RELEASE_TAG, "executorImage.tag": RELEASE_TAG}
    new_release.install_chart(released_tags, chart=released_checkout / "charts" / "sparkish")
    app = App.submit(new_release.apps, build_script(TWO_JOBS))
    wait_until_paused(app, "mapped")
    driver_pod = app.status["driverPod"]

    flags = ("--reuse-values", "--wait", f"--set-string=image.tag={TAG},executorImage.tag={TAG}")
    new_release.kube.run_helm("upgrade", new_release.name, CHART, *flags, *replica_settings)
    new_release.apps.run_kubectl("delete", "pods", "-l", "sparkish.io/role=executor")
    resume_script(app, "mapped")

    assert TWO_JOBS_OUTPUT in app.wait_for_output()
    assert app.status["driverPod"] == driver_pod
    assert app.status["attempt"]["image"] == RELEASED_EXECUTOR_IMAGE


@pytest.fixture
def cluster_without_crds(new_release, nodes, cluster):
    """Deletes both CRDs. Afterwards, it restores them as objects that no release owns."""
    list_command = ("get", "sparkishapps,sska", "--all-namespaces", "-o=name")
    wait_until(
        lambda: not cluster.run_kubectl(*list_command).stdout,
        "a cluster without apps or schedules",
        timeout=30,
    )
    cluster.run_kubectl("delete", "-f", ROOT / "crds")
    yield
    cluster.run_kubectl("delete", "--ignore-not-found", "-f", ROOT / "crds")
    apply_crd(cluster)


@pytest.mark.exclusive
@pytest.mark.parametrize("is_upgrade", [False, True], ids=["install", "upgrade"])
def test_chart_installs_the_crd_of_schedules_and_restores_a_deleted_one(
    new_release, released_checkout, cluster_without_crds, is_upgrade
):
    release, kube = new_release, new_release.apps

    def run_example_schedule():
        kube.run_kubectl("apply", "-f", ROOT / "examples" / "nightly.yaml")
        kube.run_kubectl("wait", "--for=condition=Ready", "sska/nightly", "--timeout=90s")
        assert "total: 499999500000" in kube.run_sparkish("trigger", "nightly").stdout

    if is_upgrade:
        released_tags = {"image.tag": RELEASE_TAG, "executorImage.tag": RELEASE_TAG}
        release.install_chart(released_tags, chart=released_checkout / "charts" / "sparkish")
    release.install_chart()
    run_example_schedule()
    if is_upgrade:
        return

    kube.run_kubectl("delete", "crd", "scheduledsparkishapps.sparkish.io")
    wait_until(lambda: "Schedules are disabled" in release.read_logs(), "the operator to restart")
    assert App.submit(kube, "print(1)", executor=ONE_EXECUTOR).wait_for_output() == "1\n"
    release.install_chart()
    run_example_schedule()
