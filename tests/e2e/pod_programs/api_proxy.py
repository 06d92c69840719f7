"""An API server proxy that runs as the operator's sidecar, and injects the faults set in /tmp/faults.json.

  failure_rate  the fraction of all calls that fail, chosen at random
  watches       "reset" aborts the open watches, "hang" keeps them open without events, and "hang-all"
                also hangs all later ones

For an app named `fail-N-FAULT`, its Nth call fails; for `fail-odd-FAULT`, every other call to each path.
FAULT is an HTTP status code, or `lost`: the call takes effect, but its response is a 500.
"""

import asyncio
import contextlib
import json
import os
import random
import re
import ssl
from collections import Counter
from pathlib import Path

import aiohttp
from aiohttp import web

SERVICE_ACCOUNT_DIRECTORY = Path("/var/run/secrets/kubernetes.io/serviceaccount")
SERVER_URL = f"https://{os.environ['KUBERNETES_SERVICE_HOST']}:{os.environ['KUBERNETES_SERVICE_PORT']}"
SSL_CONTEXT = ssl.create_default_context(cafile=SERVICE_ACCOUNT_DIRECTORY / "ca.crt")
CONFIG_PATH = Path("/tmp/faults.json")
FAULTS = ("409", "429", "500", "lost")

call_counts = Counter()
rng = random.Random(0)


def read_config():
    with contextlib.suppress(OSError, ValueError):
        return json.loads(CONFIG_PATH.read_text())
    return {}


def choose_fault(request, body):
    if match := re.search(r"fail-(\d+|odd)-(\d+|lost)", f"{request.path} {body.decode()}"):
        app, endpoint_key = match[0], (match[0], request.method, request.path)
        call_counts.update((app, endpoint_key))
        if match[1] == str(call_counts[app]) or (match[1] == "odd" and call_counts[endpoint_key] % 2):
            return match[2]
    if rng.random() < read_config().get("failure_rate", 0):
        # The API server never responds to a GET with 409 Conflict.
        return rng.choice(FAULTS[1:] if request.method == "GET" else FAULTS)
    return None


async def relay_request(request):
    body = await request.read()
    fault = choose_fault(request, body)
    if fault in (None, "lost"):
        headers = {
            "Authorization": f"Bearer {(SERVICE_ACCOUNT_DIRECTORY / 'token').read_text()}",
            "Content-Type": "application/json",
        }
        async with request.app["session"].request(
            request.method, SERVER_URL + request.path_qs, data=body, headers=headers, ssl=SSL_CONTEXT
        ) as upstream_response:
            if fault is None and "watch" in request.query:
                return await relay_watch(request, upstream_response)
            if fault is None:
                return web.Response(
                    status=upstream_response.status,
                    body=await upstream_response.read(),
                    content_type="application/json",
                )
    print("failed", fault, request.method, request.path, flush=True)
    code = 500 if fault == "lost" else int(fault)
    return web.json_response(
        {"kind": "Status", "code": code, "message": "fault injected by the API proxy"}, status=code
    )


async def relay_watch(request, upstream_response):
    response = web.StreamResponse(status=upstream_response.status)
    await response.prepare(request)
    initial_config = read_config()
    while True:
        chunk = b""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.5):
                if not (chunk := await upstream_response.content.readany()):
                    return response
        config = read_config()
        if config.get("watches") == "hang-all" or (config != initial_config and config.get("watches")):
            print(config["watches"], request.path, flush=True)
            if config["watches"] == "reset":
                request.transport.abort()
            await asyncio.Future()
        await response.write(chunk)


async def make_application():
    application = web.Application(client_max_size=4 << 20)
    application["session"] = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout())
    application.router.add_route("*", "/{path:.*}", relay_request)
    return application


Path("/tmp/kubeconfig").write_text(
    json.dumps(
        {
            "clusters": [{"name": "proxy", "cluster": {"server": "http://127.0.0.1:8001"}}],
            "users": [{"name": "proxy", "user": {}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "proxy"}}],
            "current-context": "proxy",
        }
    )
)
web.run_app(
    make_application(), host="127.0.0.1", port=8001, handler_cancellation=True, shutdown_timeout=0, print=None
)
