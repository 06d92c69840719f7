"""The operator's HTTP server: the liveness and readiness probes, and the metrics endpoint."""

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from sparkish.controller.config import HTTP_PORT
from sparkish.controller.kube.informer import Informer
from sparkish.controller.metrics import OperatorMetrics


class ProbeServer:
    """Serves `/healthz`, `/readyz` and `/metrics`.

    It runs on the event loop of the reconcilers, so a blocked loop also fails the liveness probe.
    """

    def __init__(self, informer: Informer, metrics: OperatorMetrics) -> None:
        self._informer = informer
        self._metrics = metrics
        self._is_ready = False

    async def start(self) -> None:
        application = web.Application()
        application.router.add_get("/healthz", self._handle_liveness_probe)
        application.router.add_get("/readyz", self._handle_readiness_probe)
        application.router.add_get("/metrics", self._handle_metrics_request)
        runner = web.AppRunner(application, access_log=None, keepalive_timeout=30)
        await runner.setup()
        await web.TCPSite(runner, port=HTTP_PORT).start()

    def mark_ready(self) -> None:
        self._is_ready = True

    async def _handle_liveness_probe(self, _: web.Request) -> web.Response:
        if stalled_watches := self._informer.get_stalled_watches():
            return web.Response(status=503, text=f"stalled watches: {', '.join(stalled_watches)}")
        return web.Response(text="ok")

    async def _handle_readiness_probe(self, _: web.Request) -> web.Response:
        return web.Response(text="ok") if self._is_ready else web.Response(status=503, text="starting")

    async def _handle_metrics_request(self, _: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(self._metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )
