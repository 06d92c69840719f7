"""Compatibility with the `sparkish.io/v1alpha1` objects that an earlier operator has stored.

The operator code of commit 95ce334 wrote the files in tests/fixtures/v1alpha1, driven by that commit's
simulated cluster (tests/unit/controller/world.py), which also supplied the specs, the nodes and the pod
statuses. Each file holds an app with its status, its Jobs and pods, the `config.json` from its Secret, and
the time `now` of the last reconcile. Together they set every spec, status and attempt field of that commit.
Never regenerate them: a failure here means that an upgrade would break stored apps.
"""

import asyncio
import json
from datetime import datetime
from types import SimpleNamespace

import msgspec
import pytest

from sparkish.controller.reconcile import reconciler
from sparkish.controller.resources.builders import build_pod_config
from sparkish.controller.state.session import DriverSession
from sparkish.controller.state.snapshot import build_attempt_resources
from sparkish.controller.types.objects import DriverJob, Node, Pod, SparkishApp
from sparkish.controller.types.status import AppStatus
from sparkish.wire import manager
from sparkish.wire.identity import Identity
from tests.checkout import ROOT
from tests.unit.controller.fake_api import build_context
from tests.unit.controller.harness import AppHarness

RUNNING_FIXTURES = ["running", "running-full-spec"]
FIXTURES_WITH_CHILDREN = [*RUNNING_FIXTURES, "retrying", "suspended", "complete", "failed"]
ALL_FIXTURES = ["queued", *FIXTURES_WITH_CHILDREN]


def load_fixture(name):
    return json.loads((ROOT / "tests/fixtures/v1alpha1" / f"{name}.json").read_text())


def encode_as_json(struct):
    return json.loads(msgspec.json.encode(struct))


class FakeDriverConnection:
    """The connection of a driver that has reconnected after an operator upgrade."""

    agent_hello = preparation = None

    def __init__(self, app):
        attempt = app.status.attempt
        hello = manager.DriverHello(1, attempt.driver_address, pod_name=app.status.driver_pod)
        self.peer = Identity(app.uid, attempt.number, "driver")
        self.driver_session = DriverSession(hello)
        self.transport = object()
        self.responses = []

    def add_known_executors(self, executor_ids):
        self.driver_session.known_executor_ids.update(executor_ids)

    def send_response(self, message):
        self.responses.append(message)


@pytest.mark.parametrize("name", ALL_FIXTURES)
def test_stored_app_is_decoded_without_losing_a_field(name):
    stored_app = load_fixture(name)["app"]

    app = msgspec.json.decode(json.dumps(stored_app), type=SparkishApp)

    # Encoding adds an empty `deps` where the stored spec omits it.
    assert encode_as_json(app.spec) == {"deps": {}} | stored_app["spec"]
    assert encode_as_json(app.status) == stored_app["status"]


@pytest.mark.parametrize("name", ALL_FIXTURES)
def test_stored_spec_checksum_is_reproduced(name):
    app = msgspec.convert(load_fixture(name)["app"], SparkishApp)

    assert app.spec.compute_checksum() == app.status.attempt.spec_checksum


@pytest.mark.parametrize("name", FIXTURES_WITH_CHILDREN)
def test_stored_children_are_recognized_and_their_pod_config_is_reproduced(name):
    fixture, harness = load_fixture(name), AppHarness()
    harness.app, harness.status = fixture["app"], msgspec.convert(fixture["app"]["status"], AppStatus)
    harness.jobs = {job["metadata"]["name"]: job for job in fixture["jobs"]}
    harness.pods = {pod["metadata"]["name"]: pod for pod in fixture["pods"]}

    resources = build_attempt_resources(harness.build_snapshot(), harness.status)

    assert {pod.name for pod in (resources.driver_pod, *resources.agent_pods)} == harness.pods.keys()
    assert ([resources.job.name] if resources.job else []) == list(harness.jobs)
    assert fixture["podConfig"].items() <= encode_as_json(build_pod_config(resources)).items()


@pytest.mark.parametrize("name", RUNNING_FIXTURES)
def test_running_app_is_adopted_without_creating_or_deleting_a_child(name, monkeypatch):
    fixture = load_fixture(name)
    now = datetime.fromisoformat(fixture["now"])
    monkeypatch.setattr(reconciler, "datetime", SimpleNamespace(now=lambda _: now, min=datetime.min))
    context = build_context(fixture["app"])
    for kind in (Node, DriverJob, Pod):
        for stored_object in fixture[kind.PLURAL]:
            context.store.put_object(msgspec.convert(stored_object, kind))
    (app,) = context.store.iter_apps()
    app_reconciler, connection = reconciler.AppReconciler(context, app), FakeDriverConnection(app)

    asyncio.run(app_reconciler.reconcile_app())
    context.gateway.register_connection(connection)
    asyncio.run(app_reconciler.reconcile_app())

    assert set(context.client.requests) <= {("PUT", "status")}
    assert [type(response) for response in connection.responses] == [manager.StartApplication]
    # Only the usage, which is new, and the texts of the condition messages may differ.
    status = msgspec.structs.replace(context.store.get_app(app.uid).status, usage=None)
    assert remove_messages(encode_as_json(status)) == remove_messages(fixture["app"]["status"])


def remove_messages(status):
    return status | {"conditions": [condition | {"message": ""} for condition in status["conditions"]]}
