"""The format of the event log, and its reader.

A log is a directory of numbered segments. Each is gzipped JSON Lines: a header, then one event per line.
Within a version, event types and fields with defaults may be added; a reader skips the unknown ones.
"""

import gzip
import io
import re
import time
import zlib
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import BinaryIO, get_args

import msgspec

from sparkish.model.events import Event
from sparkish.storage.filesystem import (
    FileStatus,
    FileSystem,
    LocalFileSystem,
    read_replaceable_file,
    resolve_url,
)

FORMAT_VERSION = 2
_SEGMENT_NAME_PATTERN = re.compile(r"events-(\d+)\.jsonl\.gz")
_EVENT_TAGS = {event_type.__struct_config__.tag for event_type in get_args(Event)}
_MAX_LINE_BYTES = 64 << 20
_EVENTS_PER_BATCH = 2000
_FIRST_VERSION_WITH_HEARTBEATS = 2
# A log that is older has no writer. This allows for the difference between two machines' clocks.
_MAX_LIVE_LOG_AGE_SECONDS = 120
# Added to two heartbeat intervals, for a slow write or a busy driver.
_HEARTBEAT_GRACE_SECONDS = 4.0
_POLL_INTERVAL_SECONDS = 0.25


class EventLogError(Exception):
    """An event log is missing, incomplete or corrupt."""


class SegmentHeader(msgspec.Struct, tag="SparkishEventLog"):
    version: int


class _EventTag(msgspec.Struct):
    """Decodes only the tag of an event."""

    type: str


def format_segment_name(segment_number: int) -> str:
    return f"events-{segment_number:06}.jsonl.gz"


def get_heartbeat_interval(filesystem: FileSystem) -> float:
    """Return the seconds between heartbeats. On remote storage, each one costs a request."""
    return 1.0 if isinstance(filesystem, LocalFileSystem) else 5.0


class EventLogReader:
    """Reads the segments that one application's log had at construction, or at `wait_for_write`."""

    def __init__(self, url: str, conf: Mapping[str, str], *, has_driver_exited: bool = False) -> None:
        """Open the log at `url`. If `url` is a directory of logs, open the newest."""
        self._has_driver_exited = has_driver_exited
        self._filesystem, directory = resolve_url(url, conf)
        # `read_batches` sets this if the last segment is truncated.
        self.truncated_segment_url: str | None = None
        # `read_batches` sets this if the log's format predates heartbeats.
        self.lacks_heartbeats = False
        # A log's directory name starts with the application ID, which sorts by the second of its start.
        log_directories = [
            entry.path
            for entry in self._filesystem.list_directory(directory)
            if entry.name.startswith("app-")
        ]
        groups = [list(group) for _, group in groupby(reversed(log_directories), _get_start_second)]
        for candidates in [[directory], *groups]:
            logs = [
                (path, segments)
                for path in candidates
                if (segments := _list_segments(self._filesystem, path))
            ]
            if logs:
                # Of a program's contexts, the last one is written last, and has the program's outcome.
                self._directory, self._segments = max(
                    logs, key=lambda log: log[1][-1][1].modification_time or 0
                )
                self.url = self._filesystem.get_url(self._directory)
                return
        raise EventLogError(f"{url} contains no event log. Pass the directory set in spark.eventLog.dir.")

    def read_batches(self) -> Iterator[list[Event]]:
        """Yield all events in order. Raise `EventLogError` for any damage but a truncated last segment."""
        for expected_number, (segment_number, segment) in enumerate(self._segments, 1):
            if segment_number != expected_number:
                raise EventLogError(f"{self.url} is missing segment {format_segment_name(expected_number)}")
            segment_url = self._filesystem.get_url(segment.path)
            try:
                lines = _read_lines(io.BytesIO(read_replaceable_file(self._filesystem, segment.path)))
                self.lacks_heartbeats = _read_version(lines) < _FIRST_VERSION_WITH_HEARTBEATS
                yield from _decode_events(lines)
            except (EOFError, gzip.BadGzipFile, zlib.error, ValueError) as error:
                # A log that was copied during a write, or truncated by a power failure, is still useful.
                if not isinstance(error, EOFError) or segment_number < len(self._segments):
                    raise EventLogError(f"{segment_url} cannot be read: {error}") from None
                self.truncated_segment_url = segment_url

    def wait_for_write(self) -> bool:
        """Return whether a driver is writing the log. If it may be, wait for up to two of its heartbeats."""
        if self._has_driver_exited:
            return False
        last_segment = self._segments[-1][1]
        timeout_seconds = 2 * get_heartbeat_interval(self._filesystem) + _HEARTBEAT_GRACE_SECONDS
        if time.time() - (last_segment.modification_time or time.time()) > _MAX_LIVE_LOG_AGE_SECONDS:
            timeout_seconds = 0
        deadline = time.monotonic() + timeout_seconds
        while (segments := _list_segments(self._filesystem, self._directory)) == self._segments:
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_INTERVAL_SECONDS)
        self._segments = segments
        return True


def _get_start_second(log_directory: str) -> list[str]:
    """Return the first two parts of a directory name such as `app-20270108120000-0a1b2c-name`."""
    return log_directory.rpartition("/")[2].split("-")[:2]


def _list_segments(filesystem: FileSystem, directory: str) -> list[tuple[int, FileStatus]]:
    """Return the segments in `directory` with their numbers, in order."""
    return sorted(
        (int(match[1]), entry)
        for entry in filesystem.list_directory(directory)
        if (match := _SEGMENT_NAME_PATTERN.fullmatch(entry.name))
    )


def _read_lines(file: BinaryIO) -> Iterator[bytes]:
    with gzip.open(file) as decompressed_file:
        while line := decompressed_file.readline(_MAX_LINE_BYTES):
            yield line


def _read_version(lines: Iterator[bytes]) -> int:
    """Consume the header of a segment, and return its format version."""
    if (header_line := next(lines, None)) is None:
        raise EOFError("the segment is empty")
    if (version := msgspec.json.decode(header_line, type=SegmentHeader).version) > FORMAT_VERSION:
        raise ValueError(f"format version {version} requires a newer Sparkish")
    return version


def _decode_events(lines: Iterator[bytes]) -> Iterator[list[Event]]:
    """Yield batches of events. For a truncated segment, yield its complete events and raise `EOFError`."""
    decode_event = msgspec.json.Decoder(Event).decode
    batch: list[Event] = []
    try:
        for line in lines:
            try:
                batch.append(decode_event(line))
            except msgspec.ValidationError:
                # An unknown tag is an event type of a later release.
                if msgspec.json.decode(line, type=_EventTag).type in _EVENT_TAGS:
                    raise
            if len(batch) == _EVENTS_PER_BATCH:
                yield batch
                batch = []
    except EOFError:
        yield batch
        raise
    yield batch
