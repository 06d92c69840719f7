"""An in-memory API server, and a `ControllerContext` that uses it, for testing the reconciler's I/O."""

import msgspec

from sparkish.controller.admission.queue import AdmissionQueue
from sparkish.controller.gateway.server import Gateway
from sparkish.controller.kube.client import KubeClient
from sparkish.controller.kube.events import EventRecorder
from sparkish.controller.kube.store import ClusterStore
from sparkish.controller.metrics import OperatorMetrics
from sparkish.controller.reconcile.reconciler import ControllerContext
from sparkish.controller.types.objects import SparkishApp
from sparkish.wire.tls.certificate_authority import CertificateAuthority
from tests.unit.controller.harness import CONFIG, build_metadata


class FakeKubeClient(KubeClient):
    """Serves the status updates of one app, accepts every create and delete, and lists no Events."""

    def __init__(self, app):
        self.app = app
        # The `(method, resource)` of each request, such as `("POST", "jobs")` or `("PUT", "status")`.
        self.requests = []
        # Errors to raise instead of responding, each once, by `(method, resource)`.
        self.errors = {}
        # Functions to call while a request is in flight, each once, by `(method, resource)`.
        self.callbacks = {}
        self.pod_log = b""
        # The body of each create.
        self.created_objects = []

    async def send_request(self, method, path, response_type, body=None, **query):
        request = (method, path.rpartition("/")[2])
        self.requests.append(request)
        if request in self.callbacks:
            self.callbacks.pop(request)()
        if request in self.errors:
            raise self.errors.pop(request)
        if request == ("PUT", "status"):
            metadata = self.app["metadata"]
            metadata = metadata | {"resourceVersion": str(int(metadata["resourceVersion"]) + 1)}
            response = self.app = self.app | {"metadata": metadata, "status": body["status"]}
        elif method == "POST":
            self.created_objects.append(body)
            response = {"metadata": build_metadata("generated") | body["metadata"]}
        else:
            response = {"metadata": {"resourceVersion": "1"}, "items": []}
        return msgspec.convert(response, response_type)

    async def read_response_tail(self, path, tail_bytes, extra_seconds, **query):
        await self.send_request("GET", path, dict)
        return self.pod_log


def build_context(app):
    """Return a context whose store and fake API server hold `app`, a SparkishApp as JSON."""
    context = build_empty_context(FakeKubeClient(app))
    context.store.put_object(msgspec.convert(app, SparkishApp))
    return context


def build_empty_context(client):
    store = ClusterStore(CONFIG)
    gateway = Gateway(store)
    return ControllerContext(
        config=CONFIG,
        client=client,
        store=store,
        gateway=gateway,
        admission_queue=AdmissionQueue(CONFIG.max_placeholder_pods),
        authority=CertificateAuthority.create(),
        event_recorder=EventRecorder(client),
        metrics=OperatorMetrics(store, gateway),
    )
