"""`PortForwardServer` against a WebSocket server that speaks the API server's port-forward protocol."""

import asyncio
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from aiohttp import WSMsgType, web
from kubernetes import client

from sparkish.cli.kube import port_forward


@pytest.fixture
def start_forwarder():
    """A function that forwards a port to `handle_request`, an aiohttp handler, and returns its address."""
    loop, runners, servers = asyncio.new_event_loop(), [], []
    threading.Thread(target=loop.run_forever, daemon=True).start()

    async def start_api_server(handle_request):
        application = web.Application()
        application.router.add_get("/api/v1/namespaces/team/pods/driver/portforward", handle_request)
        runners.append(web.AppRunner(application, shutdown_timeout=0.1))
        await runners[-1].setup()
        await web.TCPSite(runners[-1], "127.0.0.1", 0).start()
        return runners[-1].addresses[0][1]

    def start_forwarder(handle_request):
        port = asyncio.run_coroutine_threadsafe(start_api_server(handle_request), loop).result()
        configuration = client.Configuration(f"http://127.0.0.1:{port}", api_key={"BearerToken": "Bearer t"})
        configuration.proxy = None
        cluster = SimpleNamespace(namespace="team", api_client=client.ApiClient(configuration))
        servers.append(port_forward.PortForwardServer(cluster, 4040, 0))
        servers[-1].start_forwarding(lambda: "driver")
        return servers[-1].server_address

    yield start_forwarder
    for server in servers:
        server.shutdown()
        server.server_close()
    for runner in runners:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
    loop.call_soon_threadsafe(loop.stop)


async def accept_tunnel(request, **options):
    assert (request.query["ports"], request.headers["Authorization"]) == ("4040", "Bearer t")
    websocket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"], **options)
    await websocket.prepare(request)
    for channel in (b"\x00", b"\x01"):
        await websocket.send_bytes(channel + (4040).to_bytes(2, "little"))
    return websocket


def exchange_bytes(address, request=b""):
    with socket.create_connection(address, timeout=60) as connection, connection.makefile("rb") as reader:
        connection.sendall(request)
        return reader.read()


def test_concurrent_connections_receive_all_data_that_precedes_the_close(start_forwarder):
    async def repeat_request(request):
        websocket = await accept_tunnel(request)
        message = await websocket.receive_bytes()
        for _ in range(200):
            await websocket.send_bytes(b"\x00" + message[1:] * 2000)
        await websocket.close()
        return websocket

    address, requests = start_forwarder(repeat_request), [os.urandom(16) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(lambda request: exchange_bytes(address, request), requests))
    assert responses == [request * 400_000 for request in requests]


@pytest.mark.slow
def test_idle_tunnel_is_closed_only_when_a_ping_is_not_answered(start_forwarder, monkeypatch):
    monkeypatch.setattr(port_forward, "_PING_INTERVAL_SECONDS", 2.0)

    async def answer_first_ping(request):
        websocket, ping_count = await accept_tunnel(request, autoping=False), 0
        async for message in websocket:
            ping_count += message.type == WSMsgType.PING
            if ping_count == 1:
                await websocket.send_bytes(b"\x00open")
        return websocket

    assert exchange_bytes(start_forwarder(answer_first_ping)) == b"open"


def test_missing_permission_is_reported_once(start_forwarder, capsys):
    async def refuse_request(request):
        return web.Response(status=403)

    address = start_forwarder(refuse_request)
    assert exchange_bytes(address) == exchange_bytes(address) == b""
    assert capsys.readouterr().err.count("get and create on pods/portforward") == 1
