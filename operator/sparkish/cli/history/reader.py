"""Reads one history location, in the format of `model.history_layout`.

The storage layer is imported on first use, because most commands that could read a history never do.
"""

from __future__ import annotations

import gzip
import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import click
import msgspec

from sparkish.cli.kube.terminal import escape_control_characters
from sparkish.model import history_layout
from sparkish.model.history_layout import AttemptRecord, RunKey

if TYPE_CHECKING:
    from sparkish.storage.filesystem import FileStatus

_MAX_LINE_BYTES = 16 << 20


class HistoryError(click.ClickException):
    """A history location cannot be read, or lacks what was requested."""


class _RecordVersion(msgspec.Struct):
    version: int


class HistoryReader:
    """The files under `location`. Paths are relative to it, and every method raises HistoryError."""

    def __init__(self, location: str, conf: Mapping[str, str]) -> None:
        from sparkish.storage.filesystem import resolve_url

        self.location = location.rstrip("/")
        self.conf = conf
        with self._convert_errors(""):
            self._filesystem, self._root = resolve_url(location, conf)

    def list_runs(self, namespace: str, name: str) -> list[StoredRun]:
        """Return the runs of the app or the schedule `name`."""
        runs_path = history_layout.build_runs_path(namespace, name)
        is_schedule_name = runs_path == f"{namespace}/{name}"
        return [
            StoredRun(self, f"{runs_path}/{entry.name}", key)
            for entry in self.list_directory(runs_path)
            if (key := RunKey.parse_directory_name(entry.name)) and (is_schedule_name or key.app_name == name)
        ]

    def list_directory(self, path: str) -> list[FileStatus]:
        with self._convert_errors(path):
            return self._filesystem.list_directory(f"{self._root}/{path}")

    def read_record(self, path: str) -> AttemptRecord | None:
        """Return the record at `path`, or None if it has expired before the attempt's other files."""
        with self._convert_errors(path):
            try:
                content = self._read_file(path)
            except FileNotFoundError:
                return None
            version = msgspec.json.decode(content, type=_RecordVersion).version
            if version > history_layout.FORMAT_VERSION:
                raise ValueError(f"format version {version} requires a newer Sparkish")
            return msgspec.json.decode(content, type=AttemptRecord)

    def iter_compressed_lines(self, path: str) -> Iterator[bytes]:
        with self._convert_errors(path), gzip.open(io.BytesIO(self._read_file(path))) as file:
            while line := file.readline(_MAX_LINE_BYTES):
                yield line

    def _read_file(self, path: str) -> bytes:
        from sparkish.storage.filesystem import read_replaceable_file

        return read_replaceable_file(self._filesystem, f"{self._root}/{path}")

    @contextmanager
    def _convert_errors(self, path: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each storage library has its own exception types.
            message = f"Cannot read the history at {self.location}/{path}: {error}"
            raise HistoryError(escape_control_characters(message)) from None


@dataclass(frozen=True)
class StoredRun:
    reader: HistoryReader
    path: str
    key: RunKey

    def list_attempts(self) -> list[StoredAttempt]:
        """Return the attempts in order. Of one whose driver pod was replaced, only the last pod counts."""
        matches = (
            history_layout.ATTEMPT_DIRECTORY_PATTERN.fullmatch(entry.name)
            for entry in self.reader.list_directory(self.path)
        )
        directories = sorted((int(match[1]), int(match[2]), match[0]) for match in matches if match)
        names_by_number = {number: name for number, _, name in directories}
        return [
            StoredAttempt(self, f"{self.path}/{name}", number) for number, name in names_by_number.items()
        ]


@dataclass(frozen=True)
class StoredAttempt:
    run: StoredRun
    path: str
    number: int

    def read_record(self) -> AttemptRecord | None:
        return self.run.reader.read_record(f"{self.path}/{history_layout.RECORD_FILE}")

    def iter_log_lines(self) -> Iterator[bytes | None]:
        """Yield the lines of the driver's log, and None where a segment is missing, as an expired one is."""
        matches = (
            history_layout.LOG_SEGMENT_PATTERN.fullmatch(entry.name)
            for entry in self.run.reader.list_directory(self.path)
        )
        previous_number = 0
        for segment_number, name in sorted((int(match[1]), match[0]) for match in matches if match):
            if segment_number != previous_number + 1:
                yield None
            previous_number = segment_number
            yield from self.run.reader.iter_compressed_lines(f"{self.path}/{name}")

    def list_event_log_urls(self) -> list[str]:
        """Return the URL of each `SparkContext`'s event log, in the order of their start."""
        reader, path = self.run.reader, f"{self.path}/{history_layout.CONTEXTS_DIRECTORY}"
        entries = reader.list_directory(path)
        return [f"{reader.location}/{path}/{entry.name}" for entry in entries if entry.name.isdecimal()]


def describe_outcome(record: AttemptRecord | None) -> str:
    if record is None:
        return f"unknown: {history_layout.RECORD_FILE} is missing"
    if record.exit_code is None:
        return "no end recorded: still running, or lost with its container or node"
    if record.exit_code == 0:
        return "succeeded"
    first_line = record.message.partition("\n")[0]
    return f"failed: {first_line or f'The script exited with code {record.exit_code}'}"
