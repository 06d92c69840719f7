"""The blocking and the asynchronous request function, against an HTTP server on loopback."""

import asyncio
import http.server
import json
import threading

import pytest
from kubernetes import client
from kubernetes.aio import client as aio_client

from sparkish.util.kube_api import KubeApiError, KubeRequest, build_resource_path, open_response, send_request

ERROR_RESPONSES = {
    "/conflict": (409, b'{"reason": "AlreadyExists", "message": "it exists"}'),
    "/proxy-error": (502, b"bad gateway"),
    "/empty-error": (503, b""),
}


class EchoHandler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        request_body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/disconnect":
            return
        echo = [self.path, self.headers["Content-Type"], json.loads(request_body)]
        code, body = ERROR_RESPONSES.get(self.path, (201, json.dumps(echo).encode()))
        self.send_response(code)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def send_blocking_request(host, request):
    with open_response(client.ApiClient(client.Configuration(host)), request, 30, 30) as response:
        return response.data


def send_async_request(host, request):
    async def send_with_new_client():
        async with aio_client.ApiClient(aio_client.Configuration(host)) as api_client:
            return await send_request(api_client, request, 30)

    return asyncio.run(send_with_new_client())


@pytest.fixture(params=[send_blocking_request, send_async_request])
def post_json(request):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), EchoHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        host = f"http://127.0.0.1:{server.server_port}"
        yield lambda path, **query: request.param(host, KubeRequest("POST", path, query, {"a": None}))
        server.shutdown()


def test_query_and_json_body_are_sent(post_json):
    assert json.loads(post_json("/pods", dryRun="All")) == [
        "/pods?dryRun=All",
        "application/json",
        {"a": None},
    ]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/conflict", (409, "AlreadyExists", "it exists", True)),
        ("/proxy-error", (502, "", "bad gateway", False)),
        ("/empty-error", (503, "", "HTTP status 503", False)),
    ],
)
def test_error_response_is_parsed(post_json, path, expected):
    with pytest.raises(KubeApiError) as raised:
        post_json(path)
    error = raised.value
    assert (error.code, error.reason, str(error), error.has_status_body) == expected


def test_missing_response_has_code_zero(post_json):
    with pytest.raises(KubeApiError) as raised:
        post_json("/disconnect")
    assert raised.value.code == 0


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("v1", "nodes"), "/api/v1/nodes"),
        (("v1", "pods", "team", "a/b", "log"), "/api/v1/namespaces/team/pods/a%2Fb/log"),
        (("batch/v1", "jobs", "team"), "/apis/batch/v1/namespaces/team/jobs"),
    ],
)
def test_resource_path_has_group_namespace_and_escaped_name(arguments, expected):
    assert build_resource_path(*arguments) == expected
