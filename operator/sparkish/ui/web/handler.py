"""Handles one HTTP connection to the live web view.

`/` is the page, `/run.json` is its data, and `/end` streams that data when the application ends.
"""

import gzip
import re
import socket
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit
from weakref import WeakKeyDictionary

from sparkish.model.stacks import STACKS_HEADER, STACKS_PATH, AppStacks
from sparkish.status.store import AppStatusStore
from sparkish.ui.json_encoding import encode_json
from sparkish.ui.web.page import encode_page_data, render_page
from sparkish.ui.web.stage_cache import StageCache
from sparkish.ui.web.subscribers import Subscribers

# Any port is valid, because it may be forwarded. Any other host name would allow DNS rebinding: a foreign
# site could read the page by pointing its own name at loopback.
_LOOPBACK_HOST_PATTERN = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
# The page's refresh interval as a multiple of the CPU time of its data. This bounds the driver's overhead.
_REFRESH_INTERVAL_FACTOR = 60
_MIN_REFRESH_INTERVAL_SECONDS = 1
# Only one summary is built at a time, however many browsers are connected.
_summary_lock = threading.Lock()
_stage_caches: WeakKeyDictionary[AppStatusStore, StageCache] = WeakKeyDictionary()


class WebViewHandler(BaseHTTPRequestHandler):
    """Serves `connection` from within `__init__`, as every `socketserver` handler does."""

    timeout = 30

    def __init__(
        self,
        connection: socket.socket,
        store: AppStatusStore,
        subscribers: Subscribers,
        collect_stacks: Callable[[], AppStacks] | None,
    ) -> None:
        self._collect_stacks = collect_stacks
        self._store = store
        self._subscribers = subscribers
        super().__init__(connection, connection.getpeername(), None)  # type: ignore[arg-type]

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if not _LOOPBACK_HOST_PATTERN.fullmatch(self.headers.get("Host", "")):
            self.send_error(HTTPStatus.FORBIDDEN, "The Host header must be localhost, 127.0.0.1 or [::1]")
        elif path == "/":
            self._send_body(render_page(None), {"Content-Type": "text/html; charset=utf-8"})
        elif path == "/run.json":
            self._send_page_data()
        elif path == "/end":
            self._subscribers.add_connection(self.connection)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        is_loopback = _LOOPBACK_HOST_PATTERN.fullmatch(self.headers.get("Host", ""))
        if self.path != STACKS_PATH or self._collect_stacks is None:
            self.send_error(HTTPStatus.NOT_FOUND)
        elif not is_loopback or STACKS_HEADER not in self.headers:
            self.send_error(HTTPStatus.FORBIDDEN, f"Expected a loopback Host and the header {STACKS_HEADER}")
        else:
            self._send_body(encode_json(self._collect_stacks()), {"Content-Type": "application/json"})

    def log_message(self, format: str, *args: object) -> None:
        """Disable the access log, which would go to the standard error of the user's program."""

    def _send_page_data(self) -> None:
        headers = {"Content-Type": "application/json"}
        cursor = dict(parse_qsl(urlsplit(self.path).query)).get("cursor", "")
        with _summary_lock:
            cache = _stage_caches.setdefault(self._store, StageCache())
            start_cpu_seconds = time.thread_time()
            snapshot = self._store.get_snapshot()
            if snapshot.has_started and not snapshot.has_ended:
                # Running tasks and stages last until now, not until the latest event.
                snapshot.elapsed_seconds = time.monotonic() - snapshot.application.time
            body = encode_page_data(snapshot, cache, cursor)
            if "gzip" in self.headers.get("Accept-Encoding", ""):
                body = gzip.compress(body, compresslevel=1)
                headers["Content-Encoding"] = "gzip"
            cpu_seconds = time.thread_time() - start_cpu_seconds
        refresh_seconds = max(_MIN_REFRESH_INTERVAL_SECONDS, _REFRESH_INTERVAL_FACTOR * cpu_seconds)
        self._send_body(body, headers | {"Sparkish-Pause-Seconds": f"{refresh_seconds:.1f}"})

    def _send_body(self, body: bytes, headers: dict[str, str]) -> None:
        self.send_response(HTTPStatus.OK)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(body)
