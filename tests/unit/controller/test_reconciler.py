"""The reconciler and the work queue against an in-memory API server: request order, requeues and retries."""

import asyncio
from datetime import UTC, datetime, timedelta
from unittest.mock import Mock

import msgspec
import pytest

from sparkish.controller.gateway.server import PodConnection
from sparkish.controller.reconcile.reconciler import AppReconciler
from sparkish.controller.reconcile.workqueue import WorkQueue
from sparkish.controller.types.objects import DriverJob, Node, Pod
from sparkish.model.demand import Demand
from sparkish.util.kube_api import KubeApiError
from sparkish.wire import manager
from sparkish.wire.identity import Identity
from tests.polling import wait_until
from tests.unit.controller.fake_api import build_context
from tests.unit.controller.harness import APP_UID, AppHarness, build_app


def create_reconciler(context):
    return AppReconciler(context, context.store.get_app(APP_UID))


def run_work_queue_until(context, condition):
    async def run_work_queue():
        work_queue = WorkQueue(context)
        work_queue.start()
        await asyncio.to_thread(wait_until, condition, timeout=20)
        work_queue.stop()

    asyncio.run(run_work_queue())


def build_running_context(harness):
    """Return a context whose store holds the running app of `harness`, its children and the nodes."""
    context = build_context(harness.app | {"status": msgspec.to_builtins(harness.reconcile_app().status)})
    for kind, objects_by_name in ((Node, harness.nodes), (DriverJob, harness.jobs), (Pod, harness.pods)):
        for kube_object in objects_by_name.values():
            context.store.put_object(msgspec.convert(kube_object, kind))
    return context


def connect_driver(context, harness):
    """Return a gateway connection, on a mock transport, that has received the hello of the app's driver."""
    connection = PodConnection(context.gateway)
    connection.peer, connection.transport = Identity(APP_UID, 1, "driver"), Mock()
    connection.handle_open()
    connection.handle_messages([harness.driver_session.hello])
    return connection


def test_status_is_written_before_any_child_is_created():
    context = build_context(build_app())

    asyncio.run(create_reconciler(context).reconcile_app())

    assert context.client.requests == [("PUT", "status"), ("POST", "secrets"), ("POST", "jobs")]


def test_failed_status_write_aborts_the_reconcile():
    context = build_context(build_app())
    context.client.errors["PUT", "status"] = KubeApiError(503, "", "unavailable")

    with pytest.raises(KubeApiError):
        asyncio.run(create_reconciler(context).reconcile_app())

    assert context.client.requests == [("PUT", "status")]


def test_outage_of_the_api_server_does_not_count_towards_the_executor_timeout(monkeypatch):
    harness = AppHarness(startTimeoutSeconds=600).start_app()
    context = build_running_context(harness)
    reconciler, clock = create_reconciler(context), Mock(wraps=datetime)
    monkeypatch.setattr("sparkish.controller.reconcile.reconciler.datetime", clock)

    async def reconcile_during_outage():
        connect_driver(context, harness).handle_messages([manager.Progress(tasks_total=4, jobs_active=1)])
        for minute in range(12):
            clock.now.return_value = datetime.now(UTC) + timedelta(minutes=minute)
            context.client.errors["PUT", "status"] = KubeApiError(503, "", "unavailable")
            with pytest.raises(KubeApiError):
                await reconciler.reconcile_app()
        await reconciler.reconcile_app()

    asyncio.run(reconcile_during_outage())

    assert context.store.get_app(APP_UID).status.state == "Running"


def test_requeue_after_is_the_time_until_the_start_timeout():
    context = build_context(build_app(startTimeoutSeconds=600))

    result = asyncio.run(create_reconciler(context).reconcile_app())

    assert 500 < result.requeue_after <= 600


def test_rejected_create_requeues_immediately():
    context = build_context(build_app())
    context.client.errors["POST", "jobs"] = KubeApiError(403, "Forbidden", "exceeded quota: limits")

    assert asyncio.run(create_reconciler(context).reconcile_app()).requeue_after == 0


def test_work_queue_retries_a_failed_reconcile_and_a_rejected_create():
    context = build_context(build_app())
    context.client.errors["PUT", "status"] = KubeApiError(503, "", "unavailable")
    context.client.errors["POST", "jobs"] = KubeApiError(403, "Forbidden", "exceeded quota: limits")

    run_work_queue_until(context, lambda: context.client.requests.count(("POST", "jobs")) == 2)

    assert context.client.requests.count(("POST", "secrets")) == 1
    assert context.metrics.registry.get_sample_value("sparkish_failed_passes_total") == 1


def test_work_queue_enforces_a_timeout_without_any_event():
    context = build_context(build_app(startTimeoutSeconds=1))

    run_work_queue_until(context, lambda: context.store.get_app(APP_UID).status.is_finished)

    assert context.store.get_app(APP_UID).status.attempt.end_reason == "StartTimeout"


def test_demand_that_arrives_during_a_status_write_enqueues_another_reconcile():
    allocation = {"enabled": True, "minExecutors": 0, "maxExecutors": 6}
    harness = AppHarness(dynamicAllocation=allocation).start_app()
    context = build_running_context(harness)
    # The store's event for the written status would also enqueue the app, and hide a lost gateway event.
    context.store.add_event_handler = Mock()

    async def run_work_queue():
        connection = connect_driver(context, harness)
        connection.handle_messages([manager.Progress(tasks_total=1)])
        context.client.callbacks["PUT", "status"] = lambda: connection.handle_messages([Demand(total=3)])
        WorkQueue(context).start()
        await asyncio.to_thread(wait_until, lambda: ("POST", "pods") in context.client.requests, timeout=20)

    asyncio.run(run_work_queue())

    assert context.client.requests[:3] == [("PUT", "status"), ("POST", "pods"), ("POST", "pods")]


def test_delayed_status_write_is_requeued_and_an_unchanged_app_waits_for_its_usage_write():
    harness = AppHarness().start_app()
    context = build_running_context(harness)
    reconciler = create_reconciler(context)

    async def reconcile_progress_reports():
        connection, requeue_delays = connect_driver(context, harness), []
        for task_count in (1, 1, 2):
            connection.handle_messages([manager.Progress(tasks_total=task_count, jobs_active=0)])
            requeue_delays.append((await reconciler.reconcile_app()).requeue_after)
        return requeue_delays

    after_write, after_no_change, after_delayed_write = asyncio.run(reconcile_progress_reports())

    assert 2 < after_write <= 60
    assert 2 < after_no_change <= 60
    assert 0 < after_delayed_write <= 2
    assert context.client.requests == [("PUT", "status")]


def test_work_queue_polls_the_events_of_a_job_without_a_pod():
    context = build_context(build_app())

    run_work_queue_until(context, lambda: context.client.requests.count(("GET", "events")) >= 2)

    assert context.client.requests.count(("POST", "jobs")) == 1
