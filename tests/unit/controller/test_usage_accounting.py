"""`status.usage` and its metrics, through retries, lost pods, lost writes and operator restarts."""

import asyncio
import math
from datetime import datetime, timedelta
from types import SimpleNamespace

import msgspec
import pytest
from msgspec.structs import replace

from sparkish.controller.gateway.server import Gateway
from sparkish.controller.kube.store import ClusterStore
from sparkish.controller.metrics import OperatorMetrics
from sparkish.controller.reconcile import reconciler
from sparkish.controller.reconcile.usage import compute_usage
from sparkish.controller.state.snapshot import build_attempt_resources
from sparkish.controller.types import labels
from sparkish.controller.types.kill_request import KILL_ANNOTATION, build_kill_request
from sparkish.controller.types.objects import SparkishApp
from sparkish.controller.types.status import AppStatus
from sparkish.model.demand import Demand
from sparkish.model.usage import MAX_FIGURE, AppUsage, RoleUsage, Workload
from sparkish.util.kube_api import KubeApiError
from sparkish.wire import manager
from tests.unit.controller.harness import APP_UID, CONFIG, AppHarness, build_terminated_state
from tests.unit.controller.test_reconciler import build_running_context, connect_driver, create_reconciler

MIB, GIB = 1 << 20, 1 << 30


class UsageHarness(AppHarness):
    """Also computes the usage and records the metrics in each reconcile, as the reconciler does."""

    def __init__(self, **spec):
        super().__init__(**spec)
        store = ClusterStore(CONFIG)
        self.metrics = OperatorMetrics(store, Gateway(store))

    @property
    def usage(self):
        return self.status.usage

    def reconcile_app(self, after_seconds=0):
        self.now += timedelta(seconds=after_seconds)
        snapshot, old_status = self.build_snapshot(), self.status
        super().reconcile_app()
        usage = compute_usage(
            snapshot, old_status, build_attempt_resources(snapshot, old_status), self.status
        )
        self.status = msgspec.json.decode(
            msgspec.json.encode(replace(self.status, usage=usage)), type=AppStatus
        )
        self.metrics.record_status_update(snapshot.app, self.status, self.now.timestamp())
        return self

    def terminate_pod(self, pod, exit_code, after_seconds=0, **state):
        self.now += timedelta(seconds=after_seconds)
        container_state = build_terminated_state(exit_code, **state)
        container_state["terminated"]["finishedAt"] = self.now
        self.set_container_state(pod, container_state)

    def get_sample(self, name, role, **label_values):
        label_values |= {"namespace": "team", "role": role}
        return self.metrics.registry.get_sample_value(f"sparkish_{name}", label_values)


def build_report(core_seconds, peak_memory_bytes=100 * MIB):
    role = RoleUsage(
        used_core_seconds=core_seconds, peak_memory_bytes=peak_memory_bytes, peak_scratch_bytes=MIB
    )
    return AppUsage(driver=role, executor=role, workload=Workload(run_seconds=40))


def test_requests_count_from_scheduling_to_termination_at_the_core_request():
    harness = UsageHarness(executor={"cores": 4, "coreRequest": "500m"}).create_pods()
    first_pod, second_pod = harness.executor_pods
    harness.reconcile_app(after_seconds=10)
    assert (harness.usage.driver.requested_core_seconds, harness.usage.executor.requested_core_seconds) == (
        1,
        0,
    )

    harness.now += timedelta(seconds=5)
    for pod in (first_pod, second_pod):
        harness.schedule_pod(pod)
        pod["status"] = {
            "conditions": [{"type": "PodScheduled", "status": "True", "lastTransitionTime": harness.now}]
        }
    harness.reconcile_app(after_seconds=20)
    assert harness.usage.executor.requested_core_seconds == 2 * 0.5 * 20

    harness.terminate_pod(first_pod, 1, after_seconds=4)
    harness.reconcile_app(after_seconds=6)
    assert harness.usage.executor.requested_core_seconds == 0.5 * (24 + 30)


def test_requests_do_not_depend_on_the_frequency_of_reconciles():
    harness = UsageHarness().start_app()

    for _ in range(200):
        harness.reconcile_app(after_seconds=0.15)

    assert (harness.usage.driver.requested_core_seconds, harness.usage.executor.requested_core_seconds) == (
        3,
        60,
    )


def test_released_executors_keep_their_share_and_node_data_servers_have_none():
    harness = UsageHarness(
        dynamicAllocation={"enabled": True, "minExecutors": 0, "maxExecutors": 5}
    ).start_app()
    (pod,) = harness.executor_pods
    server_labels = pod["metadata"]["labels"] | {labels.ROLE_LABEL: labels.NODE_DATA_SERVER}
    harness.pods["server"] = pod | {"metadata": pod["metadata"] | {"name": "server", "labels": server_labels}}
    harness.driver_session.demand = Demand(0, release=["1"])
    harness.reconcile_app(after_seconds=30)
    harness.remove_pod(pod)

    harness.reconcile_app(after_seconds=100)

    assert (harness.usage.executor.requested_core_seconds, harness.usage.allocation.instances) == (30, None)


def test_attempts_are_summed_once_in_the_status_and_in_the_counters():
    harness = UsageHarness(backoffLimit=1).start_app()
    harness.driver_session.progress = manager.Progress(usage=build_report(4))
    harness.reconcile_app(after_seconds=5).reconcile_app()
    harness.driver_session.outcome = manager.Outcome(1, "exception", usage=build_report(7, 300 * MIB))
    harness.reconcile_app(after_seconds=5)
    harness.terminate_pod(harness.driver_pod, 1)
    for pod in harness.list_pods("executor"):
        harness.remove_pod(pod)
    # The first driver's session outlasts its attempt.
    harness.reconcile_app(after_seconds=1).reconcile_app(after_seconds=100).start_app()
    assert (harness.status.attempt.number, harness.usage.workload) == (2, None)

    harness.driver_session.outcome = manager.Outcome(0, "finished", usage=build_report(2))
    harness.reconcile_app(after_seconds=20)
    harness.app["metadata"]["generation"] += 1
    harness.reconcile_app(after_seconds=500)

    assert harness.usage.executor == RoleUsage(
        requested_core_seconds=2 * (10 + 20),
        used_core_seconds=7 + 2,
        earlier_core_seconds=7,
        peak_memory_bytes=300 * MIB,
        peak_scratch_bytes=MIB,
    )
    assert harness.get_sample("used_core_seconds_total", "executor") == 9
    assert harness.get_sample("requested_core_seconds_total", "executor", measured="true") == 60
    assert harness.get_sample("peak_memory_bytes_count", "executor") == 1
    assert harness.get_sample("peak_memory_ratio_sum", "executor") == 300 / 1024
    assert harness.get_sample("peak_scratch_bytes_sum", "driver") == MIB


def test_app_that_ends_during_an_outage_is_read_from_its_pods():
    harness = UsageHarness().start_app()
    harness.driver_session.progress = manager.Progress(usage=build_report(1))
    harness.reconcile_app(after_seconds=10).driver_sessions.clear()
    message = msgspec.json.encode(manager.Outcome(0, "finished", usage=build_report(50))).decode()
    harness.terminate_pod(harness.driver_pod, 0, after_seconds=90, message=message)
    for pod in harness.executor_pods:
        harness.terminate_pod(pod, 0)

    usage = harness.reconcile_app(after_seconds=3600).usage

    assert (usage.driver.requested_core_seconds, usage.executor.requested_core_seconds) == (10, 200)
    assert (usage.executor.used_core_seconds, usage.executor.is_lower_bound) == (50, False)


@pytest.mark.parametrize("expected_reason", ["Killed", "DeadlineExceeded"])
def test_stopped_app_keeps_its_last_report_as_a_lower_bound(expected_reason):
    harness = UsageHarness(activeDeadlineSeconds=30).start_app()
    harness.driver_session.progress = manager.Progress(usage=build_report(8))
    if expected_reason == "Killed":
        harness.app["metadata"]["annotations"] = {KILL_ANNOTATION: build_kill_request(APP_UID, "a user")}

    usage = harness.reconcile_app(after_seconds=30).usage.executor

    assert harness.get_reason() == expected_reason
    assert (usage.requested_core_seconds, usage.used_core_seconds, usage.is_lower_bound) == (60, 8, True)


@pytest.mark.parametrize(("role", "limit_bytes"), [("driver", 512 * MIB), ("executor", GIB)])
def test_oom_killed_container_has_its_limit_as_its_peak(role, limit_bytes):
    harness = UsageHarness().start_app()
    harness.driver_session.progress = manager.Progress(usage=build_report(1))
    pod = harness.list_pods(role)[0]
    harness.terminate_pod(pod, 137, reason="OOMKilled")
    harness.reconcile_app().remove_pod(pod)

    usage = harness.reconcile_app(after_seconds=1).usage

    assert (
        getattr(usage, role).peak_memory_bytes
        == getattr(usage, role).out_of_memory_limit_bytes
        == limit_bytes
    )
    assert usage.driver.out_of_memory_limit_bytes + usage.executor.out_of_memory_limit_bytes == limit_bytes


def test_deleted_executor_and_driver_of_a_task_that_was_out_of_memory_are_not_oom_killed():
    harness = UsageHarness().start_app()
    harness.executor_pods[0]["metadata"]["deletionTimestamp"] = harness.now
    harness.terminate_pod(harness.list_pods("executor")[0], 137)
    outcome = manager.Outcome(1, "exception", is_executor_out_of_memory=True)
    harness.terminate_pod(harness.driver_pod, 1, message=msgspec.json.encode(outcome).decode())

    usage = harness.reconcile_app().usage

    assert harness.get_reason() == "OutOfMemory"
    assert (usage.driver.peak_memory_bytes, usage.executor.peak_memory_bytes) == (None, None)


def test_use_by_a_released_driver_is_unknown():
    harness = UsageHarness().start_app()
    harness.driver_session.progress = manager.Progress(tasks_total=1)
    harness.driver_session.outcome = manager.Outcome(0, "finished")

    usage = harness.reconcile_app(after_seconds=10).usage

    assert usage.executor == RoleUsage(requested_core_seconds=20, is_lower_bound=True)
    assert harness.get_sample("requested_core_seconds_total", "executor", measured="false") == 20
    assert harness.get_sample("used_core_seconds_total", "executor") is None
    assert harness.get_sample("peak_memory_bytes_count", "executor") is None


@pytest.mark.parametrize(("figure", "expected"), [(math.nan, 0), (-1, 0), (math.inf, MAX_FIGURE)])
def test_invalid_figure_from_a_driver_is_clamped(figure, expected):
    harness = UsageHarness().start_app()
    report = replace(build_report(figure, 2**64 - 1), workload=Workload(task_seconds=float(figure)))
    harness.driver_session.progress = manager.Progress(usage=report)

    usage = harness.reconcile_app().usage

    assert (usage.driver.used_core_seconds, usage.workload.task_seconds) == (expected, expected)
    assert usage.driver.peak_memory_bytes == MAX_FIGURE


def test_queued_app_has_a_constant_status():
    harness = UsageHarness().reconcile_app().reconcile_app()

    assert harness.status == harness.reconcile_app(after_seconds=100).status


def test_idle_app_is_written_once_a_minute_and_a_restart_or_a_lost_response_adds_nothing(monkeypatch):
    harness = AppHarness().start_app()
    start_time, context = harness.now, build_running_context(harness)
    monkeypatch.setattr(reconciler, "datetime", SimpleNamespace(now=lambda _: harness.now, min=datetime.min))

    async def reconcile_until(end_seconds, app_reconciler, connection):
        while (seconds := (harness.now - start_time).total_seconds()) < end_seconds:
            connection.handle_messages([manager.Progress(usage=build_report(seconds))])
            await app_reconciler.reconcile_app()
            harness.now += timedelta(seconds=5)

    async def run_operators():
        connection = connect_driver(context, harness)
        await reconcile_until(300, create_reconciler(context), connection)
        assert context.client.requests == [("PUT", "status")] * 5

        # The API server applies the first write of the next operator, whose response is lost.
        app_reconciler, send_request = create_reconciler(context), context.client.send_request

        async def lose_response(*arguments):
            await send_request(*arguments)
            raise KubeApiError(0, "", "connection reset")

        with monkeypatch.context() as patch, pytest.raises(KubeApiError):
            patch.setattr(context.client, "send_request", lose_response)
            await app_reconciler.reconcile_app()
        context.store.put_object(msgspec.convert(context.client.app, SparkishApp))
        harness.now += timedelta(seconds=5)
        await reconcile_until(370, app_reconciler, connection)

    asyncio.run(run_operators())

    usage = context.store.get_app(APP_UID).status.usage
    assert usage.updated_at == start_time + timedelta(seconds=365)
    assert (usage.executor.requested_core_seconds, usage.executor.used_core_seconds) == (2 * 365, 365)
