"""The times of a table's commits, and time travel."""

import bisect
import datetime
from collections.abc import Iterator
from typing import Any, NamedTuple

from sparkish.errors import UnsupportedError
from sparkish.sql.delta.actions import get_commit_info
from sparkish.sql.delta.snapshot import DeltaSnapshot, load_snapshot
from sparkish.sql.errors import AnalysisError
from sparkish.sql.tables.table import TimeTravel

ENABLEMENT_VERSION_KEY = "delta.inCommitTimestampEnablementVersion"
ENABLEMENT_TIMESTAMP_KEY = "delta.inCommitTimestampEnablementTimestamp"


class CommitRecord(NamedTuple):
    version: int
    # Milliseconds since the epoch. Time travel to this timestamp reads this version.
    timestamp: int
    # The `commitInfo` action, whose keys depend on the writer.
    commit_info: dict[str, Any]


class CommitHistory:
    """The commits up to `snapshot` that are still in the log."""

    def __init__(self, snapshot: DeltaSnapshot) -> None:
        self._snapshot = snapshot
        self._log = snapshot.log
        self._file_times: dict[int, int] = {}
        timestamp = 0
        for version, file in self._log.list_commits().items():
            if version <= snapshot.version:
                # As in Delta, each commit counts as later than the one before, whatever the clocks said.
                timestamp = max(timestamp + 1, int((file.modification_time or 0) * 1000))
                self._file_times[version] = timestamp

    def get_timestamp(self, version: int) -> int:
        metadata = self._snapshot.metadata
        if metadata.has_commit_timestamps and version >= int(
            metadata.properties.get(ENABLEMENT_VERSION_KEY, 0)
        ):
            return int(self._read_commit_info(version)["inCommitTimestamp"])
        return self._file_times[version]

    def read_commits(self) -> Iterator[CommitRecord]:
        """Yield the commits from the newest to the oldest."""
        for version in reversed(self._file_times):
            yield CommitRecord(version, self.get_timestamp(version), self._read_commit_info(version))

    def resolve_version(self, time_travel: TimeTravel) -> int:
        """Return the version that `time_travel` selects. Raise if it cannot be read."""
        versions = self._list_readable_versions()
        if time_travel.timestamp is not None:
            return self._find_version_at(time_travel.timestamp // 1000, versions)
        text = str(time_travel.version)
        if not text.removeprefix("-").isdecimal():
            raise UnsupportedError(f"A version of a Delta table is a number, not {text!r}.")
        if int(text) not in versions:
            raise AnalysisError(
                "DELTA_VERSION_NOT_FOUND",
                f"{self._log.url} has no version {text}. "
                f"The available versions are [{versions[0]}, {versions[-1]}].",
            )
        return int(text)

    def find_first_version(self, timestamp: int) -> int:
        """Return the oldest version that was committed at or after `timestamp`, in microseconds."""
        versions = self._list_readable_versions()
        if timestamp <= self.get_timestamp(versions[0]) * 1000 and versions[0] == 0:
            return 0
        version = self._find_version_at(timestamp // 1000, versions)
        return version + (self.get_timestamp(version) * 1000 < timestamp)

    def _list_readable_versions(self) -> range:
        """Return the versions from the first commit on, or else from the oldest checkpoint on."""
        starts = [0] if 0 in self._file_times else [version for version, _ in self._log.list_checkpoints()]
        first = next((version for version in starts if version in self._file_times), self._snapshot.version)
        return range(first, self._snapshot.version + 1)

    def _find_version_at(self, timestamp: int, versions: range) -> int:
        index = bisect.bisect_right(versions, timestamp, key=self.get_timestamp)
        if index == 0:
            condition, relation, version = "EARLIER_THAN_COMMIT_RETENTION", "before the earliest", versions[0]
        elif timestamp > self.get_timestamp(versions[-1]):
            # A later commit could change the answer.
            condition, relation, version = "GREATER_THAN_COMMIT", "after the latest", versions[-1]
        else:
            return versions[index - 1]
        commit_time = datetime.datetime.fromtimestamp(self.get_timestamp(version) / 1000, datetime.UTC)
        raise AnalysisError(
            f"DELTA_TIMESTAMP_{condition}",
            f"The timestamp is {relation} version of {self._log.url}: version {version} was committed at "
            f"{commit_time.isoformat(' ', 'milliseconds')}.",
        )

    def _read_commit_info(self, version: int) -> dict[str, Any]:
        return get_commit_info(self._log.read_commit(version) or ())


def load_past_snapshot(latest: DeltaSnapshot, time_travel: TimeTravel) -> DeltaSnapshot:
    version = CommitHistory(latest).resolve_version(time_travel)
    return latest if version == latest.version else load_snapshot(latest.log, version)
