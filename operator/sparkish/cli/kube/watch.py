"""Watches one SparkishApp. Polling could miss its final status, when a short TTL deletes the app at once."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue

from sparkish.cli.kube.client import ClusterClient, ClusterError, KubeObject

# Shorter than the idle timeout of any proxy.
_WATCH_TIMEOUT_SECONDS = 30
# A watch that the server has not ended this long after its timeout has been dropped silently.
_IDLE_MARGIN_SECONDS = 10.0
_RETRY_INTERVAL_SECONDS = 1.0
_MAX_OUTAGE_SECONDS = 600.0

# A new version of the app, None once it is deleted, or the exception that has ended the watch.
AppUpdate = KubeObject | Exception | None


@contextmanager
def watch_app(
    cluster: ClusterClient, app: KubeObject, on_warning: Callable[[str], None]
) -> Iterator[SimpleQueue[AppUpdate]]:
    """Watch `app` on a daemon thread, and yield the queue of its updates.

    A transient error is passed to `on_warning` and retried, for up to `_MAX_OUTAGE_SECONDS`.
    """
    updates: SimpleQueue[AppUpdate] = SimpleQueue()
    name, uid = app["metadata"]["name"], app["metadata"]["uid"]
    # Each request resumes after this version, so it receives the events of an interruption.
    resource_version = app["metadata"].get("resourceVersion", "")
    last_success_time, is_closed = time.monotonic(), threading.Event()

    def put_update(current_app: KubeObject | None) -> None:
        # Another UID means that the app was deleted and another was created under its name.
        updates.put(current_app if current_app and current_app["metadata"]["uid"] == uid else None)

    def run_watch_request() -> None:
        nonlocal resource_version, last_success_time
        for line in cluster.stream_lines(
            "sparkishapps",
            idle_timeout_seconds=_WATCH_TIMEOUT_SECONDS + _IDLE_MARGIN_SECONDS,
            watch="true",
            fieldSelector=f"metadata.name={name}",
            timeoutSeconds=str(_WATCH_TIMEOUT_SECONDS),
            resourceVersion=resource_version,
        ):
            if not line.endswith(b"\n"):
                # A proxy has ended the response within an event, which the next request receives again.
                return
            event, last_success_time = json.loads(line), time.monotonic()
            if event["type"] == "ERROR":
                # `resource_version` has expired, so the next request starts at the current state.
                resource_version = ""
            else:
                resource_version = event["object"]["metadata"].get("resourceVersion", "")
                put_update(event["object"])
            if event["type"] == "DELETED":
                put_update(None)
        if not resource_version:
            # A watch that starts after the deletion receives no event for it.
            put_update(cluster.find_object("sparkishapps", name))

    def run_watch_loop() -> None:
        nonlocal last_success_time
        while not is_closed.is_set():
            next_request_time = time.monotonic() + _RETRY_INTERVAL_SECONDS
            try:
                run_watch_request()
                last_success_time = time.monotonic()
            except Exception as error:
                is_transient = isinstance(error, ClusterError) and error.is_transient
                if not is_transient or time.monotonic() - last_success_time > _MAX_OUTAGE_SECONDS:
                    updates.put(error)
                    return
                if not is_closed.is_set():
                    on_warning(f"{error}. Retrying.")
            time.sleep(max(next_request_time - time.monotonic(), 0))

    threading.Thread(target=run_watch_loop, daemon=True).start()
    try:
        yield updates
    finally:
        is_closed.set()
