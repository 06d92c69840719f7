"""Every app runs exactly once and finishes, despite operator restarts, upgrades and failed API calls."""

import pytest

from tests.e2e.support.apps import (
    ONE_EXECUTOR,
    App,
    build_manifest,
    list_children,
    wait_until_all_finished,
    wait_until_children_deleted,
)
from tests.e2e.support.driver_scripts import (
    TWO_JOBS,
    TWO_JOBS_OUTPUT,
    build_script,
    resume_script,
    wait_until_paused,
)
from tests.e2e.support.fault_injection import ApiFaultProxy, kill_operator
from tests.e2e.support.kube import get_name, make_unique_name
from tests.e2e.support.recording_server import RecordingServer
from tests.e2e.support.releases import EXECUTOR_IMAGE, OPERATOR_IMAGE, REGISTRY
from tests.polling import wait_until

RECORD_APP_NAME = build_script("record_event(sys.argv[1])")
FAULTS = ("409", "429", "500", "lost")
# Status updates, the creation of the Secret, Job, executor pod and Events, and the clean-up.
API_CALLS_PER_APP = 10


def apply_recording_apps(kube, names, **spec):
    kube.apply_objects(
        *(
            build_manifest(RECORD_APP_NAME, name, arguments=[name], executor=ONE_EXECUTOR, **spec)
            for name in names
        )
    )


def assert_apps_ran_once(kube, recorder, names):
    apps = wait_until_all_finished(kube, len(names))
    assert {get_name(app): app["status"]["state"] for app in apps} == dict.fromkeys(names, "Complete")
    assert sorted(recorder.read_events()) == sorted(names)


def wait_until_all_reconciled(release):
    """Wait for a new app's status: a restarted operator reconciles all stored apps before any new one."""
    probe_app = App.submit(release.apps, "pass", make_unique_name("probe"), suspend=True)
    probe_app.wait_for_condition("Suspended")
    release.apps.run_kubectl("delete", "sparkishapp", probe_app.name)


@pytest.mark.parametrize("app_count", [4, pytest.param(20, marks=pytest.mark.slow)])
def test_a_restart_runs_no_app_twice(release, app_count):
    kube, names = release.apps, [f"app-{n}" for n in range(app_count)]
    recorder = RecordingServer(kube)

    apply_recording_apps(kube, names)
    kill_operator(release)
    assert_apps_ran_once(kube, recorder, names)
    kube.run_kubectl("delete", "jobs,pods", "-l", "sparkish.io/app-uid")
    resource_versions = [app["metadata"]["resourceVersion"] for app in kube.list_objects("sparkishapps")]
    kill_operator(release)
    wait_until_all_reconciled(release)

    assert [
        app["metadata"]["resourceVersion"] for app in kube.list_objects("sparkishapps")
    ] == resource_versions
    assert kube.list_objects("jobs") == []
    assert sorted(recorder.read_events()) == sorted(names)


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "failing_calls",
    [["odd"], pytest.param(range(1, API_CALLS_PER_APP + 1), marks=pytest.mark.slow)],
    ids=["odd", "each"],
)
def test_failed_api_calls_change_no_outcome_and_leak_nothing(release, failing_calls):
    kube, names = release.apps, []
    api_proxy, recorder = ApiFaultProxy(release), RecordingServer(kube)

    for call in failing_calls:
        batch = [f"fail-{call}-{fault}" for fault in FAULTS]
        apply_recording_apps(kube, batch)
        names += batch
        assert_apps_ran_once(kube, recorder, names)

    wait_until(
        lambda: len(list_children(kube)) == 3 * len(names),
        "a Secret, a Job and a driver for each app",
    )
    apply_recording_apps(kube, names, ttlSecondsAfterFinished=0)
    wait_until_children_deleted(kube)
    assert {line.split()[1] for line in api_proxy.read_log_lines() if line.startswith("failed")} == set(
        FAULTS
    )


@pytest.mark.parametrize("fault", ["reset", pytest.param("hang", marks=pytest.mark.slow)])
def test_app_starts_after_the_watches_break(release, fault):
    api_proxy = ApiFaultProxy(release)
    wait_until_all_reconciled(release)

    api_proxy.set_faults(watches=fault)
    wait_until(
        lambda: any(line.endswith("sparkishapps") for line in api_proxy.read_log_lines()), "a broken watch"
    )
    app = App.submit(release.apps, "print('started')", executor=ONE_EXECUTOR)

    assert "started" in app.wait_for_output()
    assert release.kube.list_objects("pods")[0]["status"]["containerStatuses"][0]["restartCount"] == 0


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_liveness_probe_fails_when_all_watches_stay_stalled(release):
    api_proxy = ApiFaultProxy(release)
    wait_until_all_reconciled(release)

    api_proxy.set_faults(watches="hang-all")
    wait_until(api_proxy.read_log_lines, "a stalled watch")
    App.submit(release.apps, "pass", suspend=True).wait_for_condition("Suspended")

    wait_until(
        lambda: "Liveness probe failed" in release.kube.run_kubectl("events").stdout,
        "a failed probe",
        timeout=240,
    )


@pytest.mark.slow
def test_apps_finish_without_the_operator_and_their_outcomes_are_kept(release):
    kube = release.apps
    deleted_driver_app = App.submit(
        kube, build_script("pause_at('end')"), "deleted", executor=ONE_EXECUTOR, backoffLimit=1
    )
    failing_app = App.submit(
        kube, build_script("pause_at('end'); raise KeyError('late')"), "raising", executor=ONE_EXECUTOR
    )
    lost_executor_app = App.submit(kube, build_script(TWO_JOBS), "degraded")
    wait_until_paused(lost_executor_app, "mapped")
    wait_until_paused(deleted_driver_app, "end")
    wait_until_paused(failing_app, "end")
    release.scale_operator(0)

    kube.run_kubectl(
        "delete", "pod", get_name(lost_executor_app.list_pods("executor")[0]), "--grace-period=0", "--force"
    )
    resume_script(deleted_driver_app, "end")
    resume_script(failing_app, "end")
    resume_script(lost_executor_app, "mapped")
    lost_executor_app.wait_for_log(TWO_JOBS_OUTPUT)
    pod = deleted_driver_app.status["driverPod"]
    kube.run_kubectl("wait", f"pod/{pod}", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=60s")
    kube.run_kubectl("delete", "pod", pod)
    release.scale_operator(1)

    deleted_driver_app.wait_for_condition("Complete")
    lost_executor_app.wait_for_condition("Complete")
    assert deleted_driver_app.status["attempt"]["number"] == 1
    assert deleted_driver_app.list_pods("driver") == []
    assert "KeyError: 'late'" in failing_app.wait_for_condition("Failed")["message"]


def test_executor_killed_during_operator_downtime_is_replaced_afterwards(release):
    source = """
        def crash_first_executor(_):
            if TaskContext.get().executorId() == "1":
                print("paused at task")
                while not os.path.exists("/var/sparkish/crash"):
                    time.sleep(0.1)
                # The agent exits when its fork server dies.
                os.kill(os.getppid(), 9)
                os._exit(1)
            return TaskContext.get().executorId()
        print("ran on", SparkContext().range(1, numSlices=1).map(crash_first_executor).first())
        """
    app = App.submit(release.apps, build_script(source), executor=ONE_EXECUTOR)
    wait_until_paused(app, "task")
    release.scale_operator(0)

    release.apps.run_kubectl(
        "exec", get_name(app.list_pods("executor")[0]), "--", "touch", "/var/sparkish/crash", check=False
    )
    wait_until(lambda: app.list_pods("executor")[0]["status"]["phase"] == "Failed", "the executor to fail")
    release.scale_operator(1)

    assert "ran on 2" in app.wait_for_output()


@pytest.mark.slow
def test_ttl_deletes_apps_of_every_outcome_across_a_restart(release):
    kube, spec = release.apps, {"ttlSecondsAfterFinished": 10, "executor": ONE_EXECUTOR}

    def list_all_objects():
        return {
            (item["kind"], get_name(item))
            for item in kube.list_objects("all,secrets,configmaps,sparkishapps")
        }

    initial_objects = wait_until(list_all_objects)
    apps = [
        App.submit(kube, "pass", "succeeds", **spec),
        App.submit(kube, "import os; os.abort()", "crashes", **spec),
        App.submit(kube, "pass", "never-starts", nodeSelector={"no": "node"}, startTimeoutSeconds=2, **spec),
    ]
    apps[0].wait_for_condition("Complete")
    assert apps[0].get_object() is not None
    kill_operator(release)

    wait_until(lambda: list_all_objects() == initial_objects, "the namespace to return to its initial state")


@pytest.mark.slow
def test_an_upgrade_to_another_build_leaves_a_running_job_on_its_own_image(release, nodes, tmp_path):
    tag = make_unique_name("next")
    for name, base in (("operator", OPERATOR_IMAGE), ("executor", EXECUTOR_IMAGE)):
        # The next build has newer protocol versions, so its executors cannot join this build's driver.
        (tmp_path / "Dockerfile").write_text(
            f"FROM {base}\nUSER 0\n"
            "RUN cd $(python -c 'import sparkish.wire as wire; print(*wire.__path__)') && "
            r"sed -Ei 's/^((EXECUTOR_)?PROTOCOL_VERSION) = .*/\1 = 77/' manager.py executor_protocol.py"
            "\nUSER 65532\n"
        )
        nodes.build_image(f"{REGISTRY}/sparkish-{name}:{tag}", tmp_path)
    app = App.submit(release.apps, build_script(TWO_JOBS))
    wait_until_paused(app, "mapped")

    release.install_chart({"image.tag": tag, "executorImage.tag": tag})
    release.apps.run_kubectl("delete", "pods", "-l", "sparkish.io/role=executor")
    newer_app = App.submit(
        release.apps, build_script("print(SparkContext().range(100).sum())"), "newer", executor=ONE_EXECUTOR
    )
    resume_script(app, "mapped")

    assert TWO_JOBS_OUTPUT in app.wait_for_output()
    assert "4950" in newer_app.wait_for_output()
    assert app.status["attempt"]["image"] == EXECUTOR_IMAGE
    assert newer_app.status["attempt"]["image"].endswith(tag)


@pytest.mark.slow
def test_deleting_a_listed_namespace_does_not_affect_the_others(new_release, cluster):
    deleted_namespace = make_unique_name("removed")
    cluster.create_namespaces(deleted_namespace)
    new_release.install_chart({"namespaces": [deleted_namespace, new_release.apps.namespace]})

    cluster.with_namespace(deleted_namespace).run_kubectl("delete", "rolebindings", "--all")
    cluster.delete_namespaces(deleted_namespace)
    kill_operator(new_release)

    wait_until_all_reconciled(new_release)
