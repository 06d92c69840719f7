"""ScheduledSparkishApps on the cluster."""

import asyncio
import json
import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from kubernetes.aio import config as kube_config
from kubernetes.aio.client import Configuration

from sparkish.controller.config import OperatorConfig
from sparkish.controller.kube.client import KubeClient, create_api_client
from sparkish.controller.kube.events import EventRecorder
from sparkish.controller.kube.informer import Informer
from sparkish.controller.kube.store import ClusterStore
from sparkish.controller.schedules.reconciler import ScheduleContext, ScheduleReconciler
from tests.checkout import ROOT
from tests.e2e.support.apps import App, build_manifest
from tests.e2e.support.kube import find_condition, get_name, make_unique_name
from tests.e2e.support.releases import OPERATOR_IMAGE
from tests.polling import wait_until

NO_EXECUTORS = {"instances": 0}
PRINT_TIME_SCRIPT = "import os\nprint(os.environ['SPARKISH_SCHEDULED_TIME'])\n"


def build_schedule(schedule, source=PRINT_TIME_SCRIPT, name="job", app_spec=None, **spec):
    template = {"spec": build_manifest(source, executor=NO_EXECUTORS, **(app_spec or {}))["spec"]}
    return {
        "apiVersion": "sparkish.io/v1alpha1",
        "kind": "ScheduledSparkishApp",
        "metadata": {"name": name},
        "spec": {"schedule": schedule, "appTemplate": template, **spec},
    }


def list_runs(kube, name="job"):
    return sorted(kube.list_objects("sparkishapps", f"sparkish.io/schedule-name={name}"), key=get_name)


def get_scheduled_timestamp(run):
    return int(run["metadata"]["labels"]["sparkish.io/scheduled-time"])


def get_status(kube, name="job"):
    return kube.get_object("sska", name).get("status", {})


def wait_for_ready_reason(kube, reason, name="job"):
    def get_matching_condition():
        condition = find_condition(kube.get_object("sska", name), "Ready")
        return condition.get("reason") == reason and condition

    return wait_until(get_matching_condition, f"the reason {reason}")


@pytest.fixture
def unwatched_kube(cluster):
    """A namespace that no operator watches."""
    kube = cluster.with_namespace(make_unique_name("e2e"))
    kube.create_namespaces(kube.namespace)
    yield kube
    kube.delete_namespaces(kube.namespace)


def test_api_server_rejects_an_invalid_schedule_and_accepts_a_template_edit(unwatched_kube):
    invalid_schedules = {
        "five cron fields": build_schedule("0 2 * *", name="a"),
        "IANA time zone": build_schedule("@daily", name="b", timeZone="Europe/Berln"),
        "exactly one of source": build_schedule("@daily", None, name="c"),
        "Kubernetes quantity": build_schedule("@daily", name="d", app_spec={"driver": {"memory": "2g"}}),
        "appTemplate.spec.imag": build_schedule("@daily", name="e", app_spec={"imag": "python"}),
    }
    invalid_schedules["each key"] = build_schedule("@daily", name="f")
    invalid_schedules["each key"]["spec"]["appTemplate"]["metadata"] = {"labels": {"a b": "c"}}
    documents = "\n---\n".join(map(json.dumps, invalid_schedules.values()))
    errors = unwatched_kube.run_kubectl("apply", "-f", "-", stdin=f"---\n{documents}", check=False).stderr

    assert [text for text in invalid_schedules if text not in errors] == []
    assert unwatched_kube.list_objects("sska") == []
    unwatched_kube.apply_objects(build_schedule("@daily", "print(1)"))
    unwatched_kube.apply_objects(build_schedule("@daily", "print(2)"))


async def reconcile_with_manual_clock(kube, times):
    """Reconcile the namespace's schedule at each of `times`, each time as a newly started operator."""
    configuration = Configuration()
    await kube_config.load_kube_config(kube.kubeconfig, client_configuration=configuration)
    config = OperatorConfig(
        namespace="", authority_secret="", address="", executor_image="", namespaces=[kube.namespace]
    )
    async with create_api_client(configuration) as api_client:
        client = KubeClient(api_client)
        for now in times:
            store = ClusterStore(config)
            informer = Informer(config, client, store)
            informer.include_schedules()
            await informer.build_relist_steps()[-1]()
            context = ScheduleContext(client, store, EventRecorder(client), lambda now=now: now)
            (schedule,) = store.iter_schedules()
            await ScheduleReconciler(context, schedule).reconcile_schedule()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})


@pytest.mark.parametrize(
    ("change_time", "expected_times"),
    [
        ("2060-03-28T01:00Z", ["03-27T02:30:00+01:00", "03-28T03:00:00+02:00", "03-29T02:30:00+02:00"]),
        ("2060-10-31T01:00Z", ["10-30T02:30:00+02:00", "10-31T02:30:00+02:00", "11-01T02:30:00+01:00"]),
    ],
)
def test_daily_schedule_runs_once_a_day_across_a_clock_change(unwatched_kube, change_time, expected_times):
    kube, change_time = unwatched_kube, datetime.fromisoformat(change_time)
    kube.apply_objects(build_schedule("30 2 * * *", timeZone="Europe/Berlin"))
    hour_offsets = (-12, -1, -0.5, -0.01, 0, 0.25, 0.5, 1, 2, 23, 25)

    asyncio.run(reconcile_with_manual_clock(kube, [change_time + timedelta(hours=n) for n in hour_offsets]))

    runs = list_runs(kube)
    assert [run["spec"]["env"][0]["value"] for run in runs] == [f"2060-{time}" for time in expected_times]
    next_time = datetime.fromisoformat(get_status(kube)["nextScheduleTime"])
    assert f"{next_time.astimezone(ZoneInfo('Europe/Berlin')):%H:%M}" == "02:30"


def test_failed_run_keeps_its_status_and_log_until_the_schedule_is_deleted(kube):
    source = PRINT_TIME_SCRIPT + "raise ValueError('bad input')"
    kube.apply_objects(
        build_schedule("@every 1s", source, concurrencyPolicy="Forbid", failedRunsHistoryLimit=9)
    )
    first_run = wait_until(lambda: list_runs(kube), "a run")[0]
    kube.patch_object("sska", "job", {"spec": {"suspend": True}})

    app = App(kube, get_name(first_run))
    assert "bad input" in app.wait_for_failure()["message"]
    scheduled_time = datetime.fromtimestamp(get_scheduled_timestamp(first_run), UTC)
    assert app.read_logs().startswith(scheduled_time.isoformat())
    wait_until(lambda: "lastFailedTime" in get_status(kube), "the failure in the schedule's status")
    assert re.search(r"job +@every 1s +UTC +Suspended", kube.run_kubectl("get", "sska").stdout)
    wait_until(lambda: "RunFailed" in kube.run_kubectl("events", "--for=sska/job").stdout, "the Event")
    kube.run_kubectl("delete", "sska", "job")
    wait_until(lambda: not kube.list_objects("sparkishapps,jobs,pods"), "the runs to be deleted")


@pytest.mark.slow
def test_rejected_run_and_invalid_schedule_are_reported_and_recover(kube):
    kube.set_quota({"count/sparkishapps.sparkish.io": "0"})
    kube.apply_objects(build_schedule("61 * * * *", concurrencyPolicy="Forbid"))
    assert "minute" in wait_for_ready_reason(kube, "InvalidSchedule")["message"]

    kube.patch_object("sska", "job", {"spec": {"schedule": "@every 2s"}})
    assert "quota" in wait_for_ready_reason(kube, "RunRejected")["message"]

    kube.run_kubectl("delete", "quota", "limits")
    wait_until(lambda: "lastSuccessfulTime" in get_status(kube), "a complete run")


@pytest.mark.slow
def test_replace_creates_the_next_run_after_the_previous_pods_have_stopped(kube):
    source = (
        "import signal, time\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\nprint('up')\ntime.sleep(600)"
    )
    driver = {"template": {"spec": {"terminationGracePeriodSeconds": 5}}}
    kube.apply_objects(
        build_schedule("@every 1s", source, app_spec={"driver": driver}, concurrencyPolicy="Forbid")
    )
    first_run = wait_until(lambda: list_runs(kube), "a run")[0]
    App(kube, get_name(first_run)).wait_for_log("up")

    kube.patch_object("sska", "job", {"spec": {"concurrencyPolicy": "Replace"}})

    wait_until(lambda: set(map(get_name, list_runs(kube))) - {get_name(first_run)}, "the next run")
    for pod in kube.list_objects("pods", f"sparkish.io/app-uid={first_run['metadata']['uid']}"):
        assert "terminated" in pod["status"]["containerStatuses"][0]["state"]


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_schedule_starts_one_run_per_period_through_operator_kills(release, shared_directory):
    """Runs are deleted as they finish, so only the files that they write show how often each has started."""
    kube, (directory, volume_spec), period_seconds = release.apps, shared_directory, 25
    source = """
        import os, tempfile
        tempfile.mkstemp(dir="/shared", prefix=os.environ["SPARKISH_SCHEDULED_TIME"] + "_")
    """
    every = f"@every {period_seconds}s"
    kube.apply_objects(
        build_schedule(every, source, app_spec=volume_spec | {"ttlSecondsAfterFinished": 0}),
        build_schedule(every, "print('the log')\nraise ValueError('bad input')", name="failing"),
    )
    created_at = datetime.fromisoformat(kube.get_object("sska", "job")["metadata"]["creationTimestamp"])
    expected_times = [created_at + timedelta(seconds=period_seconds * index) for index in (1, 2, 3, 4)]

    def list_start_times():
        return sorted(datetime.fromisoformat(path.name.partition("_")[0]) for path in directory.iterdir())

    # The operator is down at the first and the third time, and is killed just after the other two.
    for index, time in enumerate(expected_times):
        kill_time = time + timedelta(seconds=0.1 if index % 2 else -1)
        wait_until(lambda kill_time=kill_time: datetime.now(UTC) >= kill_time, "the time of the kill")
        release.kube.run_kubectl("delete", "pod", "-l", release.selector, "--force", "--grace-period=0")
    wait_until(lambda: expected_times[-1] in list_start_times(), "the last run to start")
    for name in ("job", "failing"):
        kube.patch_object("sska", name, {"spec": {"suspend": True}})
    wait_until(lambda: not list_runs(kube), "every run to finish")

    start_times = list_start_times()
    assert start_times[:4] == expected_times
    assert len(set(start_times)) == len(start_times)
    wait_until(lambda: get_status(kube, "failing")["activeCount"] == 0, "the failing runs to finish")
    wait_until(lambda: len(list_runs(kube, "failing")) == 1, "the history limit")
    failed_app = App(kube, get_name(list_runs(kube, "failing")[0]))
    assert "bad input" in failed_app.wait_for_failure()["message"]
    assert "the log" in kube.run_sparkish("logs", failed_app.name).stdout


@pytest.mark.slow
def test_operator_runs_apps_without_access_to_schedules_and_recovers(new_release):
    release, kube = new_release, new_release.apps
    release.install_chart()
    role_name = f"{release.name}.{release.kube.namespace}.cluster"
    rules = kube.get_object("clusterrole", role_name)["rules"]
    released_rules = json.loads(json.dumps(rules).replace(', "scheduledsparkishapps.sparkish.io"', ""))
    release.scale_operator(0)
    kube.patch_object("clusterrole", role_name, {"rules": released_rules})
    release.scale_operator(1)

    kube.apply_objects(build_schedule("@daily"))
    assert App.submit(kube, "print(1)", executor=NO_EXECUTORS).wait_for_output() == "1\n"
    assert "Schedules are disabled" in release.read_logs()
    assert get_status(kube) == {}

    kube.patch_object("clusterrole", role_name, {"rules": rules})
    wait_for_ready_reason(kube, "Scheduled")


@pytest.mark.slow
def test_editor_cannot_use_a_schedule_to_reach_beyond_its_namespace(kube):
    kube.run_kubectl("create", "rolebinding", "editor", "--clusterrole=edit", "--user=editor")

    def apply_as_editor(schedule):
        return kube.run_kubectl("apply", "--as=editor", "-f", "-", stdin=json.dumps(schedule), check=False)

    schedule = build_schedule("0 0 29 2 *")
    wait_until(lambda: apply_as_editor(schedule).returncode == 0, "the aggregated role")
    for key, value in (("namespace", "default"), ("ownerReferences", []), ("finalizers", [])):
        schedule["spec"]["appTemplate"]["metadata"] = {key: value}
        assert f'unknown field "spec.appTemplate.metadata.{key}"' in apply_as_editor(schedule).stderr
    status_access = kube.run_kubectl(
        "auth", "can-i", "update", "sska", "--subresource=status", "--as=editor", check=False
    )
    assert status_access.stdout.startswith("no")


@pytest.mark.slow
def test_cronjob_example_of_release_0_1_0_keeps_its_failed_job(kube):
    example = (ROOT / "tests" / "fixtures" / "nightly_cronjob.yaml").read_text()
    example = example.replace("sparkish-operator:0.1.0", OPERATOR_IMAGE).replace(".sum())", ".sum()); 1 / 0")
    kube.run_kubectl("apply", "-f", "-", stdin=example)
    kube.run_kubectl("create", "job", "first-run", "--from=cronjob/nightly")
    kube.run_kubectl("wait", "--for=condition=Failed", "job/first-run", "--timeout=120s")
    kube.run_kubectl("wait", "--for=condition=Failed", "job", "-l", "sparkish.io/app-uid", "--timeout=60s")

    # The CronJob's controller applies its history limits before it reports a Job that it did not create.
    marker_job = json.loads(
        kube.run_kubectl(
            "create", "job", "marker", "--from=cronjob/nightly", "--dry-run=client", "-o=json"
        ).stdout
    )
    marker_job["spec"]["suspend"] = True
    kube.apply_objects(marker_job)
    wait_until(lambda: "marker" in kube.run_kubectl("events", "--for=cronjob/nightly").stdout, "a sync")

    log = kube.run_kubectl("logs", "job/first-run").stdout
    assert "total: 499999500000" in log
    assert "ZeroDivisionError" in log
