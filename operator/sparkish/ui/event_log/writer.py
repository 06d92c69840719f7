"""Writes the event log from its own thread, so that slow storage never blocks the scheduler.

S3 cannot append, so the newest segment is rewritten every second until it is full. A driver that is killed
loses only about its last second of events. Heartbeats show how long it lived while nothing else happened.
"""

import gzip
import logging
import queue
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence

import msgspec

from sparkish.model.events import (
    ApplicationEnded,
    Event,
    Heartbeat,
    SchedulerWarning,
    TaskEnded,
    TaskStarted,
    TaskStartRetracted,
)
from sparkish.settings.runtime import APP_ID, APP_NAME
from sparkish.settings.setting import SettingError
from sparkish.settings.ui import EVENT_LOG_DIR
from sparkish.storage.filesystem import LocalFileSystem, resolve_url
from sparkish.storage.urls import qualify_url, redact_url
from sparkish.ui.event_log.reader import (
    FORMAT_VERSION,
    SegmentHeader,
    format_segment_name,
    get_heartbeat_interval,
)
from sparkish.ui.json_encoding import encode_json

_log = logging.getLogger("sparkish")

_EVENTS_PER_BATCH = 500
_SEGMENT_BYTES = 256 << 10
_FLUSH_INTERVAL_SECONDS = 1.0
# While storage is unavailable, task events are dropped above this size, and all but the end above twice this.
_MAX_BUFFERED_BYTES = 64 << 20
_DROPPABLE_EVENT_TYPES = (TaskStarted, TaskStartRetracted, TaskEnded)
_DROPPED_EVENTS_WARNING = "The event log could not be written and dropped events: its counts are too low."


class EventBatcher:
    """Collects events into batches, because encoding hundreds at once costs far less than a few per task.

    `handle_batch` receives the events in order, and is never called from two threads at once.
    """

    def __init__(self, handle_batch: Callable[[Sequence[Event]], None]) -> None:
        self._handle_batch = handle_batch
        self._pending_events: list[Event] = []
        self._lock = threading.Lock()

    def add_events(self, events: Sequence[Event]) -> None:
        self._pending_events += events
        if len(self._pending_events) >= _EVENTS_PER_BATCH:
            self.flush_events()

    def flush_events(self) -> None:
        """Pass on the pending events, from any thread. Events added concurrently go in the next batch."""
        with self._lock:
            if batch := self._pending_events[:]:
                del self._pending_events[: len(batch)]
                self._handle_batch(batch)


class EventLogWriter:
    """A listener that writes every event to a new directory under `spark.eventLog.dir`.

    Events pass from the batcher to `_encoded_lines`, which a lock guards, and then to `_segment`, which only
    the writer thread changes. After a storage error they stay in `_segment`, and the next flush retries.
    """

    def __init__(self, conf: Mapping[str, str]) -> None:
        url = EVENT_LOG_DIR.read(conf)
        if url is None:
            raise SettingError(f"The event log is enabled without a directory: set {EVENT_LOG_DIR.key}")
        self._encoder = msgspec.json.Encoder()
        self._compressed_header = gzip.compress(encode_json(SegmentHeader(FORMAT_VERSION)) + b"\n")
        self._segment_number = 1
        # The compressed content of the newest segment.
        self._segment = self._compressed_header
        safe_app_name = re.sub(r"[^A-Za-z0-9._-]+", "-", APP_NAME.read(conf))[:60]
        try:
            self._filesystem, parent_directory = resolve_url(qualify_url(url, conf), conf)
            self._directory = f"{parent_directory}/{APP_ID.read(conf)}-{safe_app_name}"
            self._filesystem.make_directory(self._directory)
            # An unwritable directory must fail the start of the context, and not surface after the run.
            self._write_segment()
        except Exception as error:
            raise SettingError(
                f"{EVENT_LOG_DIR.key} is {redact_url(url)!r}, which cannot be written: {error}"
            ) from error
        self._is_segment_written = True
        self._has_dropped_events = False
        self._batcher = EventBatcher(self._encode_events)
        self._encoded_lines = bytearray()
        self._lock = threading.Lock()
        # Each request is an event that the writer thread sets after its next flush.
        self._flush_requests: queue.SimpleQueue[threading.Event] = queue.SimpleQueue()
        self._is_closed = False
        self._has_warned_incomplete = False
        self._heartbeat_interval_seconds = get_heartbeat_interval(self._filesystem)
        self._next_heartbeat_time = time.monotonic() + self._heartbeat_interval_seconds
        self._is_heartbeat_enabled = True
        # Ensures that no heartbeat follows `ApplicationEnded`.
        self._heartbeat_lock = threading.Lock()
        self._thread = threading.Thread(target=self._run_flush_loop, name="sparkish-event-log", daemon=True)
        self._thread.start()

    def on_events(self, events: Sequence[Event]) -> None:
        if events and type(events[-1]) is ApplicationEnded:
            with self._heartbeat_lock:
                self._is_heartbeat_enabled = False
        self._batcher.add_events(events)

    def flush_events(self, timeout_seconds: float) -> None:
        """Wait until the events so far are written. Warn once if they are not."""
        self._flush_requests.put(is_flushed := threading.Event())
        is_complete = is_flushed.wait(timeout_seconds) and self._is_segment_written
        if (self._has_dropped_events or not is_complete) and not self._has_warned_incomplete:
            self._has_warned_incomplete = True
            _log.warning("The event log %s is incomplete.", self._filesystem.get_url(self._directory))

    def close(self, timeout_seconds: float = 60.0) -> None:
        """Flush, and end the writer thread. Idempotent."""
        if not self._is_closed:
            self.flush_events(timeout_seconds)
            self._is_closed = True
            self._flush_requests.put(threading.Event())

    def _encode_events(self, events: Sequence[Event]) -> None:
        if (buffered_bytes := len(self._encoded_lines) + len(self._segment)) > _MAX_BUFFERED_BYTES:
            events = self._drop_events(events, buffered_bytes)
        try:
            lines = self._encoder.encode_lines(events)
        except UnicodeEncodeError:
            lines = b"".join(encode_json(event) + b"\n" for event in events)
        with self._lock:
            self._encoded_lines += lines

    def _drop_events(self, events: Sequence[Event], buffered_bytes: int) -> list[Event]:
        """Return the `events` to log although the buffer is full. The first call prepends a warning."""
        retained_events: list[Event] = []
        if events and not self._has_dropped_events:
            self._has_dropped_events = True
            retained_events.append(SchedulerWarning(events[0].time, _DROPPED_EVENTS_WARNING))
        if buffered_bytes <= 2 * _MAX_BUFFERED_BYTES:
            retained_events += (event for event in events if not isinstance(event, _DROPPABLE_EVENT_TYPES))
        else:
            retained_events += (event for event in events if isinstance(event, ApplicationEnded))
        return retained_events

    def _run_flush_loop(self) -> None:
        has_warned = False
        while True:
            try:
                flush_request = self._flush_requests.get(timeout=_FLUSH_INTERVAL_SECONDS)
            except queue.Empty:
                flush_request = None
            if self._is_closed:
                return
            self._add_heartbeat_if_due()
            try:
                self._flush_segment()
            except Exception as error:  # Each file system has its own exception types.
                if not has_warned:
                    _log.warning("The event log cannot be written, and the write will be retried: %s", error)
                has_warned = True
            if flush_request is not None:
                flush_request.set()

    def _add_heartbeat_if_due(self) -> None:
        now = time.monotonic()
        with self._heartbeat_lock:
            if self._is_heartbeat_enabled and now >= self._next_heartbeat_time:
                self._next_heartbeat_time = now + self._heartbeat_interval_seconds
                self._batcher.add_events([Heartbeat(now, time.time())])

    def _flush_segment(self) -> None:
        """Append the pending events to the newest segment and write it. Start a new one if it is full."""
        self._batcher.flush_events()
        with self._lock:
            lines, self._encoded_lines = self._encoded_lines, bytearray()
        if lines:
            self._is_segment_written = False
            # Gzip members can be concatenated, so earlier events are not compressed again.
            self._segment += gzip.compress(lines, compresslevel=1)
        if not self._is_segment_written:
            self._write_segment()
            self._is_segment_written = True
            if len(self._segment) >= _SEGMENT_BYTES:
                self._segment_number += 1
                self._segment = self._compressed_header

    def _write_segment(self) -> None:
        path = f"{self._directory}/{format_segment_name(self._segment_number)}"
        # An object store replaces a file atomically. A local disk needs a temporary file and a rename.
        write_path = f"{self._directory}/.tmp" if isinstance(self._filesystem, LocalFileSystem) else path
        with self._filesystem.create_file(write_path) as file:
            file.write(self._segment)
        if write_path != path:
            self._filesystem.move_file(write_path, path)
