"""Reads the change data feed: the rows that a range of commits inserted, updated and deleted."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql.types import StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.delta import schemas
from sparkish.sql.delta.actions import Action, AddFile, ChangeFile, RemoveFile, get_commit_info
from sparkish.sql.delta.deletion_vectors import UnchangedRowReader
from sparkish.sql.delta.history import CommitHistory
from sparkish.sql.delta.log import DeltaLog
from sparkish.sql.delta.options import parse_versions
from sparkish.sql.delta.partition_values import parse_partition_texts
from sparkish.sql.delta.snapshot import DeltaSnapshot, build_vector_reader, load_snapshot
from sparkish.sql.errors import AnalysisError
from sparkish.sql.execution.stage import CoalescedInput, Input, UnionInput
from sparkish.sql.functions.records.options import Options
from sparkish.sql.logical.plan import Scan
from sparkish.sql.logical.source import DataSource, Statistics
from sparkish.sql.sources.file_index import FileIndex
from sparkish.sql.sources.filters import SourceFilter
from sparkish.sql.tables.snapshot import DataFile, DeletedRowReader, SnapshotFiles
from sparkish.sql.tables.snapshot_source import build_files_scan
from sparkish.sql.tables.table import TableSession
from sparkish.sql.types.constants import INT
from sparkish.sql.types.engine import build_engine_schema
from sparkish.storage.input_file import InputFile

_MERGE_METRIC_NAMES = ("numTargetRowsInserted", "numTargetRowsUpdated", "numTargetRowsDeleted")


class _ChangedFile(NamedTuple):
    version: int
    action: AddFile | RemoveFile | ChangeFile
    # None for a change file, which has this column.
    change_type: str | None
    read_omitted_rows: DeletedRowReader | None = None


def load_change_feed(session: TableSession, latest: DeltaSnapshot, options: Options) -> DataSource:
    history = CommitHistory(latest)
    versions = _resolve_range(session, history, latest, options)
    # As in Delta, the columns are the latest ones, unless they may have been renamed or dropped.
    has_mapping = latest.metadata.mapping_mode != "none"
    snapshot = load_snapshot(latest.log, versions[-1]) if has_mapping else latest
    # A scan identifies files by path, so a file that changes again goes to another group.
    groups: dict[tuple[bool, int], list[_ChangedFile]] = defaultdict(list)
    path_counts: Counter[str] = Counter()
    for file in _list_changed_files(snapshot, versions):
        groups[file.change_type is None, path_counts[file.action.path]].append(file)
        path_counts[file.action.path] += 1
    feeds = [_FileGroup(snapshot, history, files) for files in groups.values() or [[]]]
    return _UnionSource([build_files_scan(session, feed, feed.list_files(())).source for feed in feeds])


def _resolve_range(
    session: TableSession, history: CommitHistory, latest: DeltaSnapshot, options: Options
) -> range:
    starts = parse_versions(options, "startingVersion", "startingTimestamp", session.settings)
    ends = parse_versions(options, "endingVersion", "endingTimestamp", session.settings)
    if len(starts) != 1 or len(ends) > 1:
        raise AnalysisError(
            "DELTA_MULTIPLE_CDC_BOUNDARY" if starts else "DELTA_NO_START_FOR_CDC_READ",
            "readChangeFeed needs one of startingVersion and startingTimestamp, and allows one of "
            "endingVersion and endingTimestamp.",
        )
    timestamp = starts[0].timestamp
    start = history.resolve_version(starts[0]) if timestamp is None else history.find_first_version(timestamp)
    end = latest.version
    for version, timestamp in ends:
        if timestamp is None:
            is_future = str(version).isdecimal() and int(str(version)) > end
        else:
            is_future = timestamp >= history.get_timestamp(end) * 1000
        end = end if is_future else history.resolve_version(ends[0])
    if start > end:
        raise AnalysisError(
            "DELTA_INVALID_CDC_RANGE", f"The change feed starts at version {start}, after its end, {end}."
        )
    return range(start, end + 1)


def _list_changed_files(snapshot: DeltaSnapshot, versions: range) -> Iterator[_ChangedFile]:
    log = snapshot.log
    for version in versions:
        actions = log.read_commit(version)
        if actions is None:
            raise AnalysisError(
                "DELTA_VERSIONS_NOT_CONTIGUOUS", f"The log of {log.url} lacks version {version}."
            )
        changes_metadata = any(action.meta_data for action in actions)
        if changes_metadata or version == versions[0]:
            _check_version(snapshot, version)
        if changes_metadata and version == versions[0] and any(action.remove for action in actions):
            # The removed files have the previous schema.
            _check_version(snapshot, version - 1, needs_feed=False)
        if change_files := [_ChangedFile(version, action.cdc, None) for action in actions if action.cdc]:
            yield from change_files
        elif not _is_merge_without_changes(actions):
            yield from _derive_changes(log, version, actions)


def _check_version(snapshot: DeltaSnapshot, version: int, needs_feed: bool = True) -> None:
    """Raise unless `version` recorded its changes, in files that fit the schema of `snapshot`."""
    old = load_snapshot(snapshot.log, version)
    if needs_feed and not old.metadata.has_change_feed:
        raise AnalysisError(
            "DELTA_MISSING_CHANGE_DATA",
            f"Version {version} of {snapshot.url} does not have the property delta.enableChangeDataFeed.",
        )
    try:
        allows_widening = any(
            schemas.TYPE_CHANGES_KEY in f.metadata for f in schemas.walk_fields(snapshot.metadata.schema)
        )
        schemas.evolve_schema(old.stored_schema, snapshot.stored_schema, allows_widening)
        is_compatible = old.metadata.physical_partition_names == snapshot.metadata.physical_partition_names
    except (AnalysisError, UnsupportedError):
        is_compatible = False
    if not is_compatible:
        raise AnalysisError(
            "DELTA_CHANGE_DATA_FEED_INCOMPATIBLE_DATA_SCHEMA",
            f"The changes of {snapshot.url} cannot be read across the schema change after version {version}.",
        )


def _is_merge_without_changes(actions: Sequence[Action]) -> bool:
    """Spark's `MERGE` may copy files although no clause applies, and then writes no change file."""
    metrics = get_commit_info(actions).get("operationMetrics") or {}
    return all(metrics.get(name) == "0" for name in _MERGE_METRIC_NAMES)


def _derive_changes(log: DeltaLog, version: int, actions: Sequence[Action]) -> Iterator[_ChangedFile]:
    """Yield the changes of a commit without change files, from the files that it adds and removes."""
    added = {action.add.path: action.add for action in actions if action.add and action.add.data_change}
    removed = {a.remove.path: a.remove for a in actions if a.remove and a.remove.data_change}
    for path in removed | added:
        old, new = (
            build_vector_reader(log, file.deletion_vector) if file and file.deletion_vector else None
            for file in (removed.get(path), added.get(path))
        )
        if path not in added:
            yield _ChangedFile(version, removed[path], "delete", old)
        elif path not in removed:
            yield _ChangedFile(version, added[path], "insert", new)
        else:
            # Only the file's deletion vector changed.
            for change_type, included, excluded in (("delete", new, old), ("insert", old, new)):
                if included:
                    row_count = json.loads(added[path].stats or "{}")["numRecords"]
                    reader = UnchangedRowReader(included, excluded, row_count)
                    yield _ChangedFile(version, added[path], change_type, reader)


class _FileGroup:
    """A `Snapshot` of `files`, which are all change files or all data files, and have distinct paths."""

    def __init__(
        self, snapshot: DeltaSnapshot, history: CommitHistory, files: Sequence[_ChangedFile]
    ) -> None:
        self.name = f"changes of {snapshot.name}"
        self.url = snapshot.url
        self.schema = StructType([*snapshot.schema, *schemas.CHANGE_FEED_FIELDS])
        self.stored_schema = StructType([*snapshot.stored_schema, *schemas.CHANGE_FEED_FIELDS])
        self._snapshot = snapshot
        self._history = history
        self._files = files

    def list_files(self, filters: Sequence[SourceFilter]) -> SnapshotFiles:
        log, inputs = self._snapshot.log, []
        for file in self._files:
            if file.action.size is None or file.action.partition_values is None:
                raise UnsupportedError(
                    f"The changes of version {file.version} of {self.url} cannot be read: its remove actions "
                    "lack extendedFileMetadata."
                )
            inputs.append(InputFile(*log.resolve_uri(file.action.path), file.action.size))
        constants = self._build_constant_columns()
        schema = StructType([self.schema[name] for name in constants])
        data_files = [DataFile(file.action, None, file.read_omitted_rows) for file in self._files]
        return SnapshotFiles(
            FileIndex(self.url, inputs, schema, list(constants.values())), data_files, filters
        )

    def _build_constant_columns(self) -> dict[str, pa.Array]:
        """Return the columns that have one value per file."""
        files, metadata, columns = self._files, self._snapshot.metadata, {}
        uris = [file.action.path for file in files]
        for field, name in zip(metadata.partition_fields, metadata.physical_partition_names, strict=True):
            texts = [(file.action.partition_values or {}).get(name) for file in files]
            columns[field.name] = parse_partition_texts(field, texts, uris, self._snapshot.log.time_zone)
        if all(file.change_type for file in files):
            columns["_change_type"] = pa.array([file.change_type for file in files], pa.string())
        versions = [file.version for file in files]
        timestamps = {version: self._history.get_timestamp(version) * 1000 for version in set(versions)}
        columns["_commit_version"] = pa.array(versions, pa.int64())
        columns["_commit_timestamp"] = pa.array(map(timestamps.get, versions), pa.timestamp("us"))
        return columns


class _UnionSource:
    """The rows of all `sources`, which have the same schema."""

    has_parallel_reader = False

    def __init__(self, sources: Sequence[DataSource]) -> None:
        self._sources = sources
        self.name = sources[0].name
        self.schema = sources[0].schema

    def estimate_statistics(self, scan: Scan) -> Statistics:
        estimates = [source.estimate_statistics(scan) for source in self._sources]
        return Statistics(sum(e.row_count for e in estimates), sum(e.byte_count for e in estimates))

    def plan_input(self, scan: Scan, slot_count: int | None) -> Input:
        union = UnionInput([source.plan_input(scan, slot_count) for source in self._sources])
        if slot_count is not None:
            return union
        schema = build_engine_schema([attribute.data_type for attribute in scan.attributes] or [INT])
        return CoalescedInput(union, [range(union.partition_count)], schema)
