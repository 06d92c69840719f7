"""Finds and deletes the files in a table's directory that no retained version needs."""

import os
import posixpath
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import quote

import msgspec
import pyarrow.parquet as pq

from sparkish.settings.sql import DELTA_RETENTION_CHECK
from sparkish.sql.delta.actions import RemoveFile, decode_actions
from sparkish.sql.delta.deletion_vectors import get_relative_path
from sparkish.sql.delta.log import DeltaLog
from sparkish.sql.delta.properties import read_duration_seconds
from sparkish.sql.delta.snapshot import DeltaSnapshot, FileEntry
from sparkish.sql.errors import AnalysisError
from sparkish.storage.filesystem import FileStatus, LocalFileSystem

_RETENTION_KEY = "delta.deletedFileRetentionDuration"
# The one directory with a leading underscore that has data.
_CHANGE_DIRECTORY = "_change_data"
_TOMBSTONE_COLUMNS = [
    f"remove.{name}" for name in ("path", "dataChange", "deletionTimestamp", "deletionVector")
]
_MAX_CONCURRENT_READS = 16


def get_retention_seconds(snapshot: DeltaSnapshot, requested_hours: float | None, is_checked: bool) -> float:
    minimum = read_duration_seconds(snapshot.metadata.properties, _RETENTION_KEY, "1 week")
    if requested_hours is None:
        return minimum
    if requested_hours < 0 or (is_checked and requested_hours * 3600 < minimum):
        raise AnalysisError(
            "DELTA_VACUUM_RETENTION_PERIOD_TOO_SHORT",
            f"A retention of {requested_hours:g} hours is below the {minimum / 3600:g} hours of "
            f"{_RETENTION_KEY}, and may delete the files of a running job. If there is none, set "
            f"{DELTA_RETENTION_CHECK.key}=false.",
        )
    return requested_hours * 3600


def list_expired_files(snapshot: DeltaSnapshot, cutoff_time: float) -> list[str]:
    """Return the paths of the files that were written before `cutoff_time`, and not needed since."""
    log = snapshot.log
    # Listing first protects the files of a commit that happens meanwhile.
    candidates = [file.path for file in _walk_data_files(log, log.directory) if _is_older(file, cutoff_time)]
    entries = set(_list_retained_files(snapshot.load_latest(), cutoff_time))
    retained_paths = set(_list_relative_paths(log, (uri for entry in entries for uri in list_uris(entry))))
    prefix = f"{log.directory}/"
    return [
        path for path in candidates if posixpath.normpath(path.removeprefix(prefix)) not in retained_paths
    ]


def remove_files(log: DeltaLog, paths: list[str]) -> None:
    """Delete `paths`, and the partition directories that they leave empty."""
    log.filesystem.remove_files(paths)
    for directory in sorted({posixpath.dirname(path) for path in paths}, reverse=True):
        while directory.startswith(f"{log.directory}/"):
            log.filesystem.remove_if_empty(directory)
            directory = posixpath.dirname(directory)


def _is_older(file: FileStatus, cutoff_time: float) -> bool:
    return file.modification_time is not None and file.modification_time < cutoff_time


def _list_retained_files(snapshot: DeltaSnapshot, cutoff_time: float) -> Iterator[FileEntry]:
    """Yield the files of `snapshot`, and those that a commit since `cutoff_time` has added or removed."""
    log = snapshot.log
    yield from (file.entry for file in snapshot.list_files(()).data_files)
    commits = log.list_commits()
    versions = [version for version, status in commits.items() if not _is_older(status, cutoff_time)]
    with ThreadPoolExecutor(_MAX_CONCURRENT_READS) as pool:
        for entries in pool.map(partial(_list_commit_files, log), versions):
            yield from entries
    if len(versions) == len(commits) and 0 not in commits:
        # The log's own retention is shorter than this one.
        for file in _read_tombstones(log):
            if (file.deletion_timestamp or 0) >= cutoff_time * 1000:
                yield FileEntry(file.path, file.deletion_vector)


def _list_commit_files(log: DeltaLog, version: int) -> list[FileEntry]:
    actions = log.read_commit(version) or ()
    files = filter(None, (action.remove or action.add for action in actions))
    return [
        *(FileEntry(file.path, file.deletion_vector) for file in files),
        *(FileEntry(action.cdc.path, None) for action in actions if action.cdc),
    ]


def _read_tombstones(log: DeltaLog) -> Iterator[RemoveFile]:
    """Yield the `remove` actions of all checkpoints."""
    sidecars = log.filesystem.list_directory(f"{log.log_directory}/_sidecars")
    for file in (*(file for _, file in log.list_checkpoints()), *sidecars):
        with log.filesystem.open(file.path) as stream:
            if file.path.endswith(".json"):
                yield from (action.remove for action in decode_actions(stream.read()) if action.remove)
            elif file.path.endswith(".parquet"):
                rows = pq.ParquetFile(stream).read(_TOMBSTONE_COLUMNS).to_pylist()
                yield from (msgspec.convert(row["remove"], RemoveFile) for row in rows if row.get("remove"))


def list_uris(entry: FileEntry) -> Iterator[str]:
    """Yield the URI of a data file, and that of its deletion vector if that is in a file."""
    uri, vector = entry
    yield uri
    if vector and vector.storage_type != "i":
        yield quote(get_relative_path(vector)) if vector.storage_type == "u" else vector.path_or_inline_dv


def _list_relative_paths(log: DeltaLog, uris: Iterable[str]) -> Iterator[str]:
    """Yield each path, relative to the table's directory, that one of `uris` may name."""
    normalize = os.path.realpath if isinstance(log.filesystem, LocalFileSystem) else posixpath.normpath
    prefix = f"{normalize(log.directory)}/"
    for uri in uris:
        path = normalize(log.resolve_uri(uri)[1])
        if path.startswith(prefix):
            yield path.removeprefix(prefix)
        else:
            # Its writer may have reached this directory through another mount point or bucket alias.
            parts = path.split("/")
            yield from ("/".join(parts[index:]) for index in range(1, len(parts)))


def _walk_data_files(log: DeltaLog, directory: str) -> Iterator[FileStatus]:
    """Yield the files below `directory`, except hidden ones, links, and those of another table."""
    entries = log.filesystem.list_directory(directory)
    if directory != log.directory and any(entry.name == "_delta_log" for entry in entries):
        return
    directories = {entry.path for entry in entries if entry.is_directory}
    for entry in entries:
        is_hidden = (
            entry.name.startswith(("_", ".")) and "=" not in entry.name and entry.name != _CHANGE_DIRECTORY
        )
        if is_hidden or (isinstance(log.filesystem, LocalFileSystem) and os.path.islink(entry.path)):
            continue
        if entry.is_directory:
            yield from _walk_data_files(log, entry.path)
        # In an object store, an empty object may mark the directory of the same name.
        elif entry.path not in directories:
            yield entry
