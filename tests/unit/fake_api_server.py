"""An HTTP or HTTPS server on loopback whose responses a test supplies, in place of the API server."""

import http.server
import json
import threading
from contextlib import contextmanager, suppress
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit


class Request(NamedTuple):
    method: str
    path: str
    query: dict
    body: dict | None
    authorization: str | None


class Response(NamedTuple):
    # JSON as a dict, bytes, or an iterable of chunks. If that raises ConnectionError, the connection closes.
    body: object
    status: int = 200
    headers: dict | None = None


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            super().handle()

    def handle_api_request(self):
        url = urlsplit(self.path)
        request_body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        query = dict(parse_qsl(url.query))
        request = Request(self.command, url.path, query, request_body, self.headers["Authorization"])
        self.server.requests.append(request)
        body, status, headers = self.server.build_response(request)
        self.send_response(status)
        for name, value in {
            "Transfer-Encoding": "chunked",
            "Content-Type": "application/json",
            **(headers or {}),
        }.items():
            self.send_header(name, value)
        self.end_headers()
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        for chunk in filter(None, [body] if isinstance(body, bytes) else body):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_api_request

    def log_message(self, format, *args):
        """Keep the access log out of a command's captured stderr."""


@contextmanager
def serve_responses(build_response, tls_context=None):
    """Yield a server that answers with `build_response(request)`. It has a `url`, and records `requests`."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        server.build_response, server.requests = build_response, []
        server.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def write_kubeconfig(path, server_url, cluster=None, user=None):
    """Write a kubeconfig with these fields in its only cluster and user, and return `path` as a string."""
    kubeconfig = {
        "current-context": "fake",
        "contexts": [{"name": "fake", "context": {"cluster": "fake", "user": "fake"}}],
        "clusters": [{"name": "fake", "cluster": {"server": server_url, **(cluster or {})}}],
        "users": [{"name": "fake", "user": user or {}}],
    }
    path.write_text(json.dumps(kubeconfig))
    return str(path)
