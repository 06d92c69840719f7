"""Commits a change by creating the next commit file, with Delta's optimistic concurrency control.

The Python API of `deltalake` cannot name an operation, remove a file that has a deletion vector, or tell its
conflict check what was read. So every commit is written here, by one conditional write.
"""

from __future__ import annotations

import logging
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from sparkish.errors import OutputError, UnsupportedError
from sparkish.settings.registry import warn_once
from sparkish.sql.delta.actions import (
    Action,
    AddFile,
    ChangeFile,
    RemoveFile,
    SetTransaction,
    encode_actions,
    get_commit_info,
)
from sparkish.sql.delta.history import ENABLEMENT_TIMESTAMP_KEY, ENABLEMENT_VERSION_KEY
from sparkish.sql.delta.log import DeltaLog
from sparkish.sql.delta.metadata import TableMetadata
from sparkish.sql.delta.properties import is_enabled, is_retention_misread
from sparkish.sql.delta.snapshot import DeltaSnapshot, load_snapshot
from sparkish.sql.errors import SqlError
from sparkish.sql.tables.snapshot import SnapshotFiles
from sparkish.util.backoff import Backoff

_DEFAULT_CHECKPOINT_INTERVAL = 10
_WRITE_BACKOFF = Backoff(initial_delay=0.05, max_delay=2, factor=4, jitter=0.5)
_MAX_WRITE_RETRIES = 4


class ConflictError(SqlError):
    """A concurrent commit made this one invalid. Nothing was committed."""


class ReadSet(NamedTuple):
    """What a transaction read: `files`, which `select_files` chose from the version that it started from."""

    files: SnapshotFiles
    select_files: Callable[[DeltaSnapshot], SnapshotFiles]


class Commit(msgspec.Struct, frozen=True, kw_only=True):
    """A change to a table, and its entry in the history."""

    operation: str
    parameters: Mapping[str, str] = {}
    metrics: Mapping[str, int] = {}
    user_metadata: str | None = None
    # None if it is unchanged.
    metadata: TableMetadata | None = None
    added_files: Sequence[AddFile] = ()
    removed_files: Sequence[RemoveFile] = ()
    change_files: Sequence[ChangeFile] = ()
    app_transaction: SetTransaction | None = None
    # None if the transaction read no file of the table.
    read_set: ReadSet | None = None


def get_time_millis() -> int:
    return time.time_ns() // 1_000_000


class Transaction:
    """Commits `commit` once, on top of `snapshot` and of later versions that do not conflict with it.

    `snapshot` is None for a new table.
    """

    def __init__(self, log: DeltaLog, snapshot: DeltaSnapshot | None, commit: Commit) -> None:
        metadata = commit.metadata or (snapshot and snapshot.metadata)
        assert metadata
        self._log = log
        self._snapshot = snapshot
        self._commit = commit
        self._metadata: TableMetadata = metadata
        # Identifies the commit file as ours if the response to its creation is lost.
        self._id = str(uuid.uuid4())
        self._isolation_level = self._select_isolation_level()

    def run(self) -> int:
        """Return the new version. Only `ConflictError` and `UnsupportedError` rule out a commit."""
        version = self._snapshot.version + 1 if self._snapshot else 0
        if self._snapshot is None:
            self._log.filesystem.make_directory(self._log.log_directory)
        elif not self._snapshot.is_in_log():
            raise ConflictError(
                "DELTA_METADATA_CHANGED",
                f"{self._log.url} was deleted or replaced during the write, or version "
                f"{self._snapshot.version} expired under delta.logRetentionDuration. Nothing was committed.",
            )
        while winner := self._create_commit_file(version):
            # Every pass follows a commit of another writer, so the loop cannot spin.
            while winner:
                self._check_conflict(version, winner)
                version += 1
                winner = self._log.read_commit(version)
        self._write_checkpoint(version)
        return version

    def _create_commit_file(self, version: int) -> list[Action] | None:
        """Return None if `version` is now ours, or else the actions that another writer committed as it."""
        path, content = self._log.get_commit_path(version), encode_actions(self._build_actions(version))
        delays = _WRITE_BACKOFF.iter_delays(_MAX_WRITE_RETRIES)
        while True:
            cause = None
            try:
                if self._log.filesystem.create_exclusive(path, content, must_be_atomic=True):
                    return None
                # The client's own retry of a request that succeeded also finds that the file exists.
                if (actions := self._log.read_commit(version)) is not None:
                    return (
                        None if get_commit_info(actions).get("txnId") == self._id else actions or [Action()]
                    )
            except (PermissionError, UnsupportedError):
                raise
            except Exception as error:
                cause = error
            if (delay := next(delays, None)) is None:
                raise OutputError(
                    f"It is unknown whether version {version} of {self._log.url} was committed: "
                    f"{cause or 'the store reports a concurrent write'}. Look for txnId {self._id} in the "
                    "table's log before repeating the write."
                ) from cause
            time.sleep(delay)

    def _build_actions(self, version: int) -> Iterator[Action]:
        commit, metadata = self._commit, self._metadata
        old_metadata = self._snapshot.metadata if self._snapshot else None
        commit_info = self._build_commit_info()
        if metadata.has_commit_timestamps:
            timestamp = max(get_time_millis(), self._read_previous_timestamp(version) + 1)
            commit_info = {"inCommitTimestamp": timestamp, **commit_info, "timestamp": timestamp}
            if old_metadata:
                metadata = _record_enablement(old_metadata, metadata, version, timestamp)
        yield Action(commit_info=commit_info)
        if old_metadata is None or metadata.protocol != old_metadata.protocol:
            yield Action(protocol=metadata.protocol)
        if commit.metadata:
            yield Action(meta_data=metadata.action)
        if commit.app_transaction:
            yield Action(txn=commit.app_transaction)
        yield from (Action(remove=file) for file in commit.removed_files)
        yield from (Action(add=file) for file in commit.added_files)
        yield from (Action(cdc=file) for file in commit.change_files)

    def _build_commit_info(self) -> dict[str, object]:
        commit = self._commit
        commit_info = {
            "timestamp": get_time_millis(),
            "operation": commit.operation,
            "operationParameters": dict(commit.parameters),
            "readVersion": self._snapshot.version if self._snapshot else None,
            "isolationLevel": self._isolation_level,
            "isBlindAppend": commit.read_set is None and not commit.removed_files,
            "operationMetrics": {name: str(value) for name, value in commit.metrics.items()},
            "userMetadata": commit.user_metadata,
            "engineInfo": "Sparkish",
            "txnId": self._id,
        }
        return {key: value for key, value in commit_info.items() if value is not None}

    def _read_previous_timestamp(self, version: int) -> int:
        if not version:
            return 0
        if timestamp := get_commit_info(self._log.read_commit(version - 1) or ()).get("inCommitTimestamp"):
            return int(timestamp)
        status = self._log.get_commit_status(version - 1)
        return int((status.modification_time or 0) * 1000) if status else 0

    def _select_isolation_level(self) -> str:
        files: list[AddFile | RemoveFile] = [*self._commit.added_files, *self._commit.removed_files]
        if files and not any(file.data_change for file in files):
            return "SnapshotIsolation"
        return self._metadata.properties.get("delta.isolationLevel", "Serializable")

    def _check_conflict(self, version: int, winner: Sequence[Action]) -> None:
        """Raise `ConflictError` unless this transaction may follow `winner`, the commit of `version`."""
        if conflict := self._find_conflict(version, winner):
            condition, description = conflict
            operation = get_commit_info(winner).get("operation", "write")
            raise ConflictError(
                condition,
                f"A concurrent {operation} {description} in version {version} of {self._log.url}. "
                f"This {self._commit.operation} changed nothing. Run it again.",
            )

    def _find_conflict(self, version: int, winner: Sequence[Action]) -> tuple[str, str] | None:
        commit = self._commit
        if any(action.protocol for action in winner):
            return "DELTA_PROTOCOL_CHANGED", "changed the protocol" if version else "created the table"
        if any(action.meta_data for action in winner):
            return "DELTA_METADATA_CHANGED", "changed the schema or the properties"
        if self._has_unread_files(version, winner):
            return "DELTA_CONCURRENT_APPEND", "added rows that this operation would have read"
        removed_paths = {action.remove.path for action in winner if action.remove}
        if commit.read_set and not removed_paths.isdisjoint(_list_paths(commit.read_set.files)):
            return "DELTA_CONCURRENT_DELETE_READ", "removed a file that this operation read"
        if not removed_paths.isdisjoint(file.path for file in commit.removed_files):
            return "DELTA_CONCURRENT_DELETE_DELETE", "removed a file that this operation also removes"
        app_ids = {action.txn.app_id for action in winner if action.txn}
        if commit.app_transaction and commit.app_transaction.app_id in app_ids:
            return "DELTA_CONCURRENT_TRANSACTION", "used the same txnAppId"
        return None

    def _has_unread_files(self, version: int, winner: Sequence[Action]) -> bool:
        """Return whether `winner` added a file that this transaction would have had to read."""
        read_set, level = self._commit.read_set, self._isolation_level.lower()
        added_paths = {action.add.path for action in winner if action.add and action.add.data_change}
        if read_set is None or not added_paths or level == "snapshotisolation":
            return False
        # A blind append can be ordered after this transaction, unless its rows must obey the new metadata.
        if (
            level == "writeserializable"
            and not self._commit.metadata
            and get_commit_info(winner).get("isBlindAppend")
        ):
            return False
        return not added_paths.isdisjoint(
            _list_paths(read_set.select_files(load_snapshot(self._log, version)))
        )

    def _write_checkpoint(self, version: int) -> None:
        """Write the checkpoint of `version` if one is due. An error is only logged: the commit succeeded."""
        properties = self._metadata.properties
        try:
            interval = int(properties.get("delta.checkpointInterval", _DEFAULT_CHECKPOINT_INTERVAL))
            if not version or version % interval:
                return
            # A checkpoint without a tombstone would let VACUUM delete that file too early.
            if self._check_retention("delta.deletedFileRetentionDuration", 7, "checkpoints"):
                cleans_up = is_enabled(
                    properties, "delta.enableExpiredLogCleanup", default=True
                ) and self._check_retention("delta.logRetentionDuration", 30, "log cleanup")
                self._log.write_checkpoint(version, cleans_up)
        except Exception as error:
            logging.getLogger("sparkish").warning(
                "Could not write the checkpoint of version %d of %s: %s", version, self._log.url, error
            )

    def _check_retention(self, key: str, default_days: int, skipped_step: str) -> bool:
        """Return whether `deltalake` honours the retention property `key`. Warn if it does not."""
        properties = self._metadata.properties
        if is_misread := is_retention_misread(properties, key, default_days):
            warn_once(
                f"Skipping {skipped_step} for {self._log.url}: deltalake cannot parse {key}="
                f"{properties[key]!r}. Set it with ALTER TABLE in the form 'interval 90 days'."
            )
        return not is_misread


def _list_paths(files: SnapshotFiles) -> Iterator[str]:
    return (file.entry.path for file in files.data_files)


def _record_enablement(old: TableMetadata, new: TableMetadata, version: int, timestamp: int) -> TableMetadata:
    """Return `new` with the properties that tell from which commit on the table has in-commit timestamps."""
    enablement = {ENABLEMENT_VERSION_KEY: str(version), ENABLEMENT_TIMESTAMP_KEY: str(timestamp)}
    if old.has_commit_timestamps:
        enablement = {key: old.properties[key] for key in enablement if key in old.properties}
    return new._replace(action=replace(new.action, configuration={**new.properties, **enablement}))
