"""`status.history` and `status.logTail`, and what a history location adds to an attempt's objects."""

import asyncio
import base64
import dataclasses
import json

import msgspec
import pytest

from sparkish.controller.config import HistoryConfig
from sparkish.controller.resources.pod_template import build_pod_spec, compute_resource_requests
from sparkish.controller.types.archived_log import ArchivedLog
from sparkish.controller.types.objects import Pod
from sparkish.controller.types.spec import AppSpec
from sparkish.controller.types.status import LogTail
from sparkish.util.kube_api import KubeApiError
from sparkish.util.quantity import parse_quantity
from sparkish.wire import manager
from tests.unit.controller.fake_api import build_context
from tests.unit.controller.harness import APP_UID, CONFIG, AppHarness, build_app, build_terminated_state
from tests.unit.controller.test_reconciler import build_running_context, connect_driver, create_reconciler

HISTORY = HistoryConfig(location="s3://logs/spark", endpoint="http://s3.test", secret_name="history")
TIMESTAMP = b"2030-01-01T00:00:00.000000000Z "


def enable_history(context):
    return dataclasses.replace(context, config=msgspec.structs.replace(CONFIG, history=HISTORY))


async def reconcile_with_new_reconcilers(context):
    """Reconcile until nothing changes, and return the stored status."""
    for _ in range(3):
        await create_reconciler(context).reconcile_app()
        await asyncio.sleep(0)
    return context.store.get_app(APP_UID).status


def terminate_driver(context, harness, exit_code, message=""):
    metadata = harness.driver_pod["metadata"]
    metadata["resourceVersion"] = str(int(metadata["resourceVersion"]) + 1)
    harness.set_container_state(harness.driver_pod, build_terminated_state(exit_code, message=message))
    context.store.put_object(msgspec.convert(harness.driver_pod, Pod))


def list_created(context, kind):
    return [manifest for manifest in context.client.created_objects if manifest["kind"] == kind]


def list_history_events(context):
    return [event["message"] for event in list_created(context, "Event") if "History" in event["reason"]]


def test_attempt_gets_the_location_and_the_namespace_gets_a_config_map_without_an_owner():
    context = enable_history(build_context(build_app()))

    status = asyncio.run(reconcile_with_new_reconcilers(context))

    (secret,), (job,), (config_map,) = (
        list_created(context, kind) for kind in ("Secret", "Job", "ConfigMap")
    )
    target = json.loads(base64.b64decode(secret["data"]["config.json"]))["history"]
    assert status.history.url == f"s3://logs/spark/{target['run_path']}"
    assert target["run_path"].startswith(f"{secret['metadata']['namespace']}/app/")
    assert config_map["data"] == {"location": "s3://logs/spark", "endpoint": target["endpoint"]}
    assert "ownerReferences" not in config_map["metadata"]
    volume = job["spec"]["template"]["spec"]["volumes"][-1]
    assert volume["secret"] == {"secretName": "history", "optional": True}


@pytest.mark.parametrize(("memory", "expected_memory"), [("1Gi", "1120Mi"), ("1G", "1050Mi")])
def test_only_the_drivers_container_gets_memory_for_the_uploader(memory, expected_memory):
    config = msgspec.structs.replace(CONFIG, history=HISTORY)
    roles = {"driver": {"memory": memory}, "executor": {"memory": memory}}
    spec = msgspec.convert(build_app(**roles)["spec"], AppSpec)

    for role, expected in (("driver", expected_memory), ("executor", memory)):
        resources = build_pod_spec(config, spec, role, "image", "secret", ())["containers"][0]["resources"]
        assert resources["requests"]["memory"] == resources["limits"]["memory"] == expected
        assert compute_resource_requests(config, spec, role)["memory"] == parse_quantity(expected)


def test_rejected_config_map_is_only_a_warning():
    context = enable_history(build_context(build_app()))
    context.client.errors["POST", "configmaps"] = KubeApiError(403, "Forbidden", "exceeded quota")

    assert asyncio.run(reconcile_with_new_reconcilers(context)).state == "Starting"
    assert ["exceeded quota" in message for message in list_history_events(context)] == [True]


def test_upload_errors_reach_the_status_and_an_event_also_after_the_app_has_completed():
    harness = AppHarness().start_app()
    harness.driver_session.hello.keeps_history = True
    context = enable_history(build_running_context(harness))

    async def report_errors():
        connection = connect_driver(context, harness)
        for error in ("Access Denied", ""):
            report_connection = type(connection)(context.gateway)
            report_connection.peer, report_connection.transport = connection.peer, connection.transport
            report_connection.handle_open()
            report_connection.handle_messages([manager.HistoryReport(error)])
            assert (await reconcile_with_new_reconcilers(context)).history.error == error
        connection.handle_messages([manager.Outcome(0, "finished")])
        assert (await reconcile_with_new_reconcilers(context)).state == "Complete"
        outcome = manager.Outcome(0, "finished", history_error="Timeout")
        terminate_driver(context, harness, 0, msgspec.json.encode(outcome).decode())
        return await reconcile_with_new_reconcilers(context)

    status = asyncio.run(report_errors())

    assert (status.state, status.history.error) == ("Complete", "Timeout")
    assert list_history_events(context) == ["Access Denied", "Timeout"]


def test_image_without_history_is_named_in_the_status():
    harness = AppHarness().start_app()
    context = enable_history(build_running_context(harness))

    async def reconcile_with_driver():
        connection = connect_driver(context, harness)
        status = await reconcile_with_new_reconcilers(context)
        assert status.state == "Running" and "release 0.1.0" in status.history.error
        connection.handle_messages([outcome := manager.Outcome(0, "finished")])
        await reconcile_with_new_reconcilers(context)
        terminate_driver(context, harness, 0, msgspec.json.encode(outcome).decode())
        return await reconcile_with_new_reconcilers(context)

    status = asyncio.run(reconcile_with_driver())
    assert status.state == "Complete" and "release 0.1.0" in status.history.error


@pytest.mark.parametrize(
    ("exit_code", "backoff_limit", "expected_tail"),
    [(0, 0, None), (1, 0, LogTail(1, "loading\nKeyError")), (1, 1, LogTail(1, "loading\nKeyError"))],
)
def test_status_keeps_the_last_lines_of_a_failed_attempt_even_without_an_archive(
    exit_code, backoff_limit, expected_tail
):
    harness = AppHarness(backoffLimit=backoff_limit).start_app()
    context = build_running_context(harness)
    context.client.pod_log = TIMESTAMP + b"loading\n" + TIMESTAMP + b"\x1fKeyError\n"
    context.client.errors["POST", "configmaps"] = KubeApiError(403, "Forbidden", "exceeded quota")
    terminate_driver(context, harness, exit_code)

    status = asyncio.run(reconcile_with_new_reconcilers(context))

    assert (status.log_tail, status.history) == (expected_tail, None)
    assert not context.pending_log_tails


@pytest.mark.parametrize("line", [b"short", b"\xff" * 100_000], ids=["short", "long and binary"])
def test_last_lines_are_bounded(line):
    content = (TIMESTAMP + line + b"\n") * 50 + TIMESTAMP + b"end\n"
    text = ArchivedLog("pod", content, False, 1).format_tail()
    assert text.endswith("\nend") and len(text) <= 2000 and 5 < len(text.splitlines()) <= 20
