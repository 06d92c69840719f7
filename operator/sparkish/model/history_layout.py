"""The stored format of a history location, which driver pods write and the CLI reads.

    LOCATION/NAMESPACE/NAME/CREATED_APP_RUNID/attempt-NUMBER-STARTED/
        attempt.json
        driver-000001.log.gz, ...
        contexts/STARTED/<an event log's directory>

The namespace comes first, so that a bucket policy can confine a tenant to its prefix. NAME is the app's, or
its schedule's, so that one listing finds all runs of either. Within a version, files and fields with defaults
may be added.
"""

import re
from datetime import UTC, datetime
from typing import NamedTuple, Self

from msgspec import Struct

FORMAT_VERSION = 1
RECORD_FILE = "attempt.json"
CONTEXTS_DIRECTORY = "contexts"
LOG_SEGMENT_PATTERN = re.compile(r"driver-(\d+)\.log\.gz")
# STARTED is in milliseconds since the epoch. A pod that is replaced before its script starts has its own.
ATTEMPT_DIRECTORY_PATTERN = re.compile(r"attempt-(\d+)-(\d+)")

_RUN_ID_LENGTH = 8
_TIME_FORMAT = "%Y%m%dT%H%M%SZ"
_RUN_DIRECTORY_PATTERN = re.compile(r"(\d{8}T\d{6}Z)_([a-z0-9.-]+)_([a-z0-9-]+)")
# What a schedule, or `sparkish trigger`, appends to the schedule's name.
_SCHEDULED_RUN_SUFFIX = re.compile(r"-(\d{8}-\d{6}|manual-[a-z0-9]{5})$")


class RunKey(NamedTuple):
    """Identifies one SparkishApp object, among all that have had its name. Keys sort by creation time."""

    created_at: datetime
    app_name: str
    run_id: str

    @classmethod
    def from_metadata(cls, created_at: datetime, app_name: str, app_uid: str) -> Self:
        return cls(created_at.astimezone(UTC), app_name, build_run_id(app_uid))

    @classmethod
    def parse_directory_name(cls, name: str) -> Self | None:
        """Return the key of the run directory `name`, or None if it is not one."""
        if not (match := _RUN_DIRECTORY_PATTERN.fullmatch(name)):
            return None
        try:
            return cls(datetime.fromisoformat(match[1]), match[2], match[3])
        except ValueError:
            return None

    def build_path(self, namespace: str) -> str:
        """Return the run's directory, relative to the location."""
        directory_name = f"{self.created_at:{_TIME_FORMAT}}_{self.app_name}_{self.run_id}"
        return f"{build_runs_path(namespace, self.app_name)}/{directory_name}"


class AttemptRecord(Struct, kw_only=True, rename="camel"):
    """The content of RECORD_FILE. It is written before an attempt's other files, and again after them."""

    version: int
    pod_name: str
    # Seconds since the epoch. `ended_at` is None while the driver runs, or if it was lost with its container.
    started_at: float
    ended_at: float | None = None
    # Negative for a script that was killed by that signal.
    exit_code: int | None = None
    message: str = ""
    # The location was unwritable for so long that the ends of the event logs were discarded.
    is_event_log_truncated: bool = False


def build_run_id(app_uid: str) -> str:
    return app_uid[:_RUN_ID_LENGTH]


def build_runs_path(namespace: str, app_name: str) -> str:
    """Return the directory, relative to the location, that has the runs of the app or schedule `app_name`."""
    return f"{namespace}/{_SCHEDULED_RUN_SUFFIX.sub('', app_name)}"


def format_attempt_directory_name(attempt_number: int, started_at: float) -> str:
    return f"attempt-{attempt_number}-{int(started_at * 1000)}"


def format_log_segment_name(segment_number: int) -> str:
    return f"driver-{segment_number:06}.log.gz"
