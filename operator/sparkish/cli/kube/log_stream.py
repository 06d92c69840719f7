"""Copies a driver pod's log to the terminal, across reconnections, or else from its archive or history."""

import io
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

from sparkish.cli.history.log_output import print_stored_log
from sparkish.cli.history.lookup import NamespaceHistory, NoHistoryError
from sparkish.cli.history.reader import HistoryError
from sparkish.cli.kube.client import ClusterClient, ClusterError, KubeObject
from sparkish.cli.kube.log_cursor import LogCursor
from sparkish.cli.kube.terminal import Terminal
from sparkish.controller.types.archived_log import ArchivedLog, build_archive_name
from sparkish.controller.types.labels import DRIVER
from sparkish.util.backoff import Backoff

# A followed stream that is idle for this long is checked against the end of the log.
_IDLE_CHECK_SECONDS = 10.0
# The idle timeout of any other log request, and the time for which one without a response is retried.
_READ_TIMEOUT_SECONDS = 15.0
# The kubelet may need this long to serve the log of a container that started and exited quickly.
_KUBELET_LAG_SECONDS = 5.0
_RETRY_INTERVAL_SECONDS = 0.3
_RECONNECT_BACKOFF = Backoff(initial_delay=0.3, max_delay=3.0, factor=1.1)
_MAX_BUFFERED_ENTRY_COUNT = 4096
_FULL_BUFFER_POLL_SECONDS = 0.01


def fetch_archived_log(
    cluster: ClusterClient, app: KubeObject, attempt_number: int, pod_name: str
) -> ArchivedLog | None:
    """Return the archived log of an attempt's driver `pod_name`, or of any if that is empty, or None."""
    name = build_archive_name(app["metadata"]["name"], app["metadata"]["uid"], attempt_number)
    config_map = cluster.find_object("configmaps", name)
    archive = ArchivedLog.decode(config_map) if config_map else None
    return archive if archive and pod_name in ("", archive.pod_name) else None


def get_attempt_number(app: KubeObject) -> int:
    return int(app.get("status", {}).get("attempt", {}).get("number", 0))


class DriverLogStream:
    """Prints each line of the log of `status.driverPod` of `app` once, however often it reconnects.

    `earlier_driver` selects an earlier attempt's number and pod name instead. The name is empty if the pod is
    gone. One thread calls one of the `copy_` methods or `follow_log`, which raise ClusterError if the end of
    the log cannot be read. Other threads may call `stop_following`.
    """

    def __init__(
        self,
        cluster: ClusterClient,
        app: KubeObject,
        terminal: Terminal,
        history: NamespaceHistory,
        earlier_driver: tuple[int, str] | None = None,
    ) -> None:
        driver: tuple[int, str] = earlier_driver or (get_attempt_number(app), app["status"]["driverPod"])
        self.attempt_number, self.pod_name = driver
        self._history = history
        self._has_printed_history = False
        # Whether the terminal has been told that lines may be missing before those that were printed.
        self.has_gap = False
        self._cluster = cluster
        self._terminal = terminal
        self._app = app
        self._cursor = LogCursor(terminal.print_log_line, self._report_gap)
        self._stop_requested = threading.Event()
        # The cursor's line count and unterminated line at the end of the last response that had no error.
        self._response_end: tuple[int, bytes] | None = None
        # Whether the server ended the followed stream when the attempt ended, as it does at a container exit.
        self._has_ended_with_attempt = False
        # The log's last entry at the latest idle check.
        self._checked_entry = b""

    @property
    def is_empty(self) -> bool:
        has_pod_lines = self._cursor.line_count or self._cursor.unterminated_line
        return not (has_pod_lines or self._has_printed_history or self.has_gap)

    def copy_available_lines(self, has_started: bool) -> None:
        """Copy the log up to its current end. Retry an error only if the driver `has_started`."""
        self._copy_with_fallback(self._copy_response, should_retry=has_started)

    def copy_final_lines(self) -> None:
        """Copy the rest of the log of a driver that has exited."""
        self._copy_with_fallback(self._copy_until_unchanged, should_retry=True)

    def follow_log(self) -> None:
        """Copy lines as they are written until `stop_following` is called, and then copy the remainder.

        Reconnect after a slow container start, a broken or stalled connection, or a log rotation.
        """
        delays = _RECONNECT_BACKOFF.iter_delays()
        while not self._stop_requested.is_set():
            has_ended = False
            try:
                has_ended = self._copy_response(follow=True)
            except ClusterError as error:
                if error.code in (401, 403):
                    raise
            self._has_ended_with_attempt = self._stop_requested.wait(next(delays)) and has_ended
        self.copy_final_lines()

    def stop_following(self) -> None:
        """Make `follow_log` finish once its current request has ended or is idle."""
        self._stop_requested.set()

    def _copy_with_fallback(self, copy_from_pod: Callable[[], object], should_retry: bool) -> None:
        try:
            if not self.pod_name:
                raise ClusterError("its driver pod has been deleted", 404)
            if should_retry:
                self._retry_while_unavailable(copy_from_pod)
            else:
                copy_from_pod()
        except ClusterError as error:
            message, archive = error.message, None
            try:
                archive = fetch_archived_log(self._cluster, self._app, self.attempt_number, self.pod_name)
            except ClusterError as archive_error:
                message += f". Its archive is also unreadable: {archive_error}"
            if self._copy_history(archive) or (archive and self._copy_archive(archive)):
                return
            # A short TTL deletes the pod and the archive, but the followed stream had the whole log.
            if not (error.code == 404 and self._has_ended_with_attempt):
                raise ClusterError(message, error.code) from None
        finally:
            self._cursor.flush_unterminated_line()

    def _retry_while_unavailable(self, copy_from_pod: Callable[[], object]) -> None:
        progress_time, line_count = time.monotonic(), self._cursor.line_count
        while True:
            try:
                copy_from_pod()
                return
            except ClusterError as error:
                if self._cursor.line_count > line_count:
                    progress_time, line_count = time.monotonic(), self._cursor.line_count
                timeout_seconds = _KUBELET_LAG_SECONDS if error.code else _READ_TIMEOUT_SECONDS
                # The status is 400 while the container has not started.
                is_retryable = error.is_transient or error.code == 400
                if not is_retryable or time.monotonic() - progress_time > timeout_seconds:
                    raise
                time.sleep(_RETRY_INTERVAL_SECONDS)

    def _copy_until_unchanged(self) -> None:
        """Read until two responses end at the same byte, since a proxy can end one early without an error."""
        while True:
            previous_end = self._response_end
            if not self._copy_response() and not self._has_ended_with_attempt:
                raise ClusterError("the log ends before the last line that was read from it")
            if self._response_end == previous_end:
                return

    def _copy_response(self, follow: bool = False) -> bool:
        """Send one log request and print its new lines. Return False if it ends before the printed ones."""
        query = self._cursor.build_resume_query()
        entries = (
            self._follow_entries(query) if follow else self._read_entries(_READ_TIMEOUT_SECONDS, **query)
        )
        if not self._cursor.write_new_lines(entries):
            return False
        self._response_end = self._cursor.line_count, self._cursor.unterminated_line
        return True

    def _read_entries(self, idle_timeout_seconds: float | None, **query: str) -> Iterator[bytes]:
        query |= {"container": DRIVER, "timestamps": "true"}
        return self._cluster.stream_lines(
            "pods", self.pod_name, "log", idle_timeout_seconds=idle_timeout_seconds, **query
        )

    def _follow_entries(self, query: dict[str, str]) -> Iterator[bytes]:
        """Yield the entries of a followed stream. Raise ClusterError if it stalls.

        A proxy that has lost its upstream connection still answers keepalive probes. A read timeout would
        also close healthy streams, and a log rotation before the reconnection would then look like a gap.
        """
        # None is the end of the stream. A bounded `Queue` would triple the CPU time per line.
        entries: SimpleQueue[bytes | Exception | None] = SimpleQueue()
        is_abandoned = threading.Event()

        def read_stream() -> None:
            try:
                for entry in self._read_entries(None, follow="true", **query):
                    if is_abandoned.is_set():
                        return
                    entries.put(entry)
                    while entries.qsize() > _MAX_BUFFERED_ENTRY_COUNT:
                        time.sleep(_FULL_BUFFER_POLL_SECONDS)
                entries.put(None)
            except Exception as error:
                entries.put(error)

        threading.Thread(target=read_stream, daemon=True).start()
        while True:
            was_stop_requested = self._stop_requested.is_set()
            try:
                item = entries.get(timeout=_IDLE_CHECK_SECONDS)
            except Empty:
                if (was_stop_requested or self._has_unread_lines()) and entries.empty():
                    is_abandoned.set()
                    raise ClusterError("the log stream has stalled") from None
                continue
            if item is None:
                return
            if isinstance(item, Exception):
                raise item
            yield item

    def _has_unread_lines(self) -> bool:
        """Return whether the log's last line is newer than the printed ones, and new since the last check."""
        with suppress(ClusterError):
            entry = b"".join(self._read_entries(_READ_TIMEOUT_SECONDS, tailLines="1"))
            # The last 16 KiB of a longer line have their own timestamp, so they look new even once printed.
            previous_entry, self._checked_entry = self._checked_entry, entry
            return entry != previous_entry and self._cursor.is_behind(entry)
        return False

    def _copy_history(self, archive: ArchivedLog | None) -> bool:
        """Print the log from the history, and return True, unless it has no more to offer than `archive`.

        A whole archive is preferred, because it needs no storage credentials. The history has no timestamps,
        so it cannot continue a log that is partly printed.
        """
        has_whole_archive = archive and not archive.is_truncated
        if "history" not in self._app["status"] or has_whole_archive or self._cursor.line_count:
            return False
        try:
            attempt = self._history.find_app_attempt(self._app, self.attempt_number)
            record = attempt.read_record()
            if record and self.pod_name not in ("", record.pod_name):
                return False
            self.has_gap = not print_stored_log(attempt, self._terminal, archive)
        except NoHistoryError:
            return False
        except HistoryError as error:
            self._terminal.print_message(error.message)
            return False
        self._has_printed_history = True
        self._cursor.unterminated_line = b""
        return True

    def _copy_archive(self, archive: ArchivedLog) -> bool:
        """Print the archive's new lines. Return False if it lacks the log's end."""
        entries = io.BytesIO(archive.content)
        if archive.is_truncated:
            partial_line = entries.readline()
            if not self._cursor.line_count:
                self.has_gap = True
                # Its stream is unknown, since the marker of stderr is at the start of a line.
                self._terminal.print_message(
                    f"The log of pod {archive.pod_name} is unavailable, and its archive has only its end:\n"
                    f"...{partial_line.decode(errors='replace').rstrip()}"
                )
        return self._cursor.write_new_lines(entries)

    def _report_gap(self) -> None:
        self.has_gap = True
        self._terminal.print_message(
            f"Lines may be missing here: the log of pod {self.pod_name} was rotated, or its archive was "
            "truncated, after the last line that was read."
        )
