"""Writes one attempt's files to the history location, in the format of `model.history_layout`."""

import functools
import gzip
import os
from pathlib import Path

import msgspec

from sparkish.model import history_layout
from sparkish.model.history_layout import AttemptRecord
from sparkish.pod.config import HistoryTarget
from sparkish.pod.output_capture import LogBuffer
from sparkish.settings.storage import S3_ENDPOINT
from sparkish.storage.filesystem import FileSystem, LocalFileSystem, resolve_url

# An object store cannot append, so the newest segment is rewritten until it has this compressed size.
_LOG_SEGMENT_BYTES = 256 << 10
# Event log segments that wait for their upload count towards the pod's disk limit.
MAX_SPOOLED_BYTES = 64 << 20
_SEGMENT_GLOB = "events-*"


class HistoryWriter:
    """Uploads the record, the output in `buffer`, and the event logs under `spool_directory`.

    One thread calls its methods. After a storage error, the next `write_changes` repeats the failed write.
    """

    def __init__(
        self, target: HistoryTarget, directory_name: str, buffer: LogBuffer, spool_directory: Path
    ) -> None:
        self._target = target
        self._attempt_path = f"{target.run_path}/{directory_name}"
        self._buffer = buffer
        self._spool_directory = spool_directory
        self._written_record: AttemptRecord | None = None
        self._log_segment_number = 1
        self._log_segment = b""
        self._is_log_segment_written = True
        # The uploaded size of each spooled segment. A segment only grows.
        self._uploaded_sizes: dict[Path, int] = {}
        # By event log, the last segment to upload. Set once the spool has exceeded its limit.
        self._last_segments: dict[Path, Path] = {}

    def write_changes(self, record: AttemptRecord) -> None:
        """Write all that has changed. An ended `record` is written last, so that it implies complete logs."""
        self._trim_spool()
        record = msgspec.structs.replace(record, is_event_log_truncated=bool(self._last_segments))
        if self._written_record is None:
            self._write_record(msgspec.structs.replace(record, ended_at=None, exit_code=None, message=""))
        self._write_log()
        self._write_event_logs()
        if record != self._written_record:
            self._write_record(record)

    @functools.cached_property
    def _location(self) -> tuple[FileSystem, str]:
        """Resolved on first use, so that the spool is trimmed even if the location is invalid."""
        endpoint = self._target.endpoint
        return resolve_url(self._target.location, {S3_ENDPOINT.key: endpoint} if endpoint else {})

    def _write_record(self, record: AttemptRecord) -> None:
        filesystem, root = self._location
        # Otherwise the history would be written to the container's own file system, and lost with it.
        if isinstance(filesystem, LocalFileSystem) and not os.path.isdir(root):
            raise FileNotFoundError(f"No volume is mounted at {root}.")
        self._write_file(history_layout.RECORD_FILE, msgspec.json.encode(record))
        self._written_record = record

    def _write_log(self) -> None:
        self._write_log_segment()
        if lines := self._buffer.take_lines():
            # Gzip members can be concatenated, so earlier lines are not compressed again.
            self._log_segment += gzip.compress(lines, compresslevel=1)
            self._is_log_segment_written = False
            del lines
            self._write_log_segment()

    def _write_log_segment(self) -> None:
        if not self._is_log_segment_written:
            name = history_layout.format_log_segment_name(self._log_segment_number)
            self._write_file(name, self._log_segment)
            self._is_log_segment_written = True
            if len(self._log_segment) >= _LOG_SEGMENT_BYTES:
                self._log_segment_number += 1
                self._log_segment = b""

    def _list_spooled_logs(self) -> list[list[Path]]:
        """Return the segments of each event log that has any, in order."""
        logs = (sorted(directory.glob(_SEGMENT_GLOB)) for directory in self._spool_directory.glob("*/*"))
        return list(filter(None, logs))

    def _write_event_logs(self) -> None:
        for segments in self._list_spooled_logs():
            last_segment = self._last_segments.get(segments[0].parent, segments[-1])
            for path in segments:
                if path <= last_segment and path.stat().st_size != self._uploaded_sizes.get(path):
                    content, relative_path = path.read_bytes(), path.relative_to(self._spool_directory)
                    self._write_file(f"{history_layout.CONTEXTS_DIRECTORY}/{relative_path}", content)
                    self._uploaded_sizes[path] = len(content)
                # A segment that had a successor before it was read is final.
                if path != segments[-1]:
                    path.unlink()
                    self._uploaded_sizes.pop(path, None)

    def _trim_spool(self) -> None:
        """Above `MAX_SPOOLED_BYTES`, discard all later segments: a log with a gap cannot be replayed."""
        logs = self._list_spooled_logs()
        # The last segment of each log stays in the spool after its upload.
        is_full = sum(path.stat().st_size for segments in logs for path in segments[:-1]) > MAX_SPOOLED_BYTES
        for segments in logs:
            if is_full and len(segments) > 1:
                self._last_segments.setdefault(segments[0].parent, segments[-2])
            for path in segments[:-1]:
                if path > self._last_segments.get(path.parent, path):
                    path.unlink()

    def _write_file(self, relative_path: str, content: bytes) -> None:
        filesystem, root = self._location
        path = f"{root}/{self._attempt_path}/{relative_path}"
        directory = path.rpartition("/")[0]
        filesystem.make_directory(directory)
        # An object store replaces a file atomically. A volume needs a temporary file and a rename.
        write_path = path if filesystem.object_store else f"{directory}/.tmp"
        with filesystem.create_file(write_path) as file:
            file.write(content)
        if write_path != path:
            filesystem.move_file(write_path, path)
