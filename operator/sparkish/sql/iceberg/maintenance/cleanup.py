"""Expires snapshots, and deletes the files that no snapshot needs."""

import re
import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import ancestors_of
from pyiceberg.table.update import RemoveSnapshotRefUpdate, RemoveSnapshotsUpdate, TableUpdate

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import AnalysisError
from sparkish.sql.iceberg.commits import commit_updates
from sparkish.sql.iceberg.manifests import ManifestReader
from sparkish.sql.iceberg.metastores.interface import TableState
from sparkish.sql.iceberg.metastores.metadata_files import read_metadata
from sparkish.sql.iceberg.storage import walk_files
from sparkish.sql.iceberg.table_properties import get_integer, require_garbage_collection
from sparkish.sql.iceberg.writes import check_format_version

_DAY_MS = 86_400_000
_UNLIMITED_MS = 1 << 62
# The name of a hidden file or directory, unless it is a partition's.
_HIDDEN_PART = re.compile(r"/[._][^/=]*(/|$)")


def expire_snapshots(
    table: TableState, older_than_ms: int | None, retain_count: int | None, snapshot_ids: Collection[int]
) -> Counter[str]:
    """Return the number of deleted files of each kind. None defers to the table's properties."""
    check_format_version(table)
    require_garbage_collection(table.metadata.properties, "expire_snapshots")
    if retain_count is not None and retain_count < 1:
        raise AnalysisError("INVALID_PARAMETER_VALUE", f"retain_last must be at least 1, not {retain_count}.")
    bases = []

    def build_updates(latest: TableState) -> Sequence[TableUpdate]:
        bases.append(latest)
        return _plan_expiry(latest.metadata, older_than_ms, retain_count, snapshot_ids)

    committed, reader = commit_updates(table, build_updates), ManifestReader()
    kept_ids = {snapshot.snapshot_id for snapshot in committed.metadata.snapshots}
    expired = [snapshot for snapshot in bases[-1].metadata.snapshots if snapshot.snapshot_id not in kept_ids]
    if not expired:
        return Counter()
    kinds = reader.list_reachable_files(committed, expired)
    locations = kinds.keys() - reader.list_reachable_files(committed, committed.metadata.snapshots)
    committed.storage.remove_unused_files(locations)
    return Counter(kinds[location] for location in locations)


def _plan_expiry(
    metadata: TableMetadata,
    older_than_ms: int | None,
    retain_count: int | None,
    snapshot_ids: Collection[int],
) -> list[TableUpdate]:
    """Apply the retention policy of Iceberg's specification."""
    now_ms, properties = time.time_ns() // 1_000_000, metadata.properties
    if older_than_ms is None:
        older_than_ms = now_ms - get_integer(properties, "history.expire.max-snapshot-age-ms", 5 * _DAY_MS)
    retain_count = retain_count or max(1, get_integer(properties, "history.expire.min-snapshots-to-keep", 1))
    max_ref_age_ms = get_integer(properties, "history.expire.max-ref-age-ms", _UNLIMITED_MS)
    updates: list[TableUpdate] = []
    kept_ids, referenced_ids = set(), set()
    for name, ref in metadata.refs.items():
        ancestors = list(ancestors_of(metadata.snapshot_by_id(ref.snapshot_id), metadata))
        if name != MAIN_BRANCH and now_ms - ancestors[0].timestamp_ms > (
            ref.max_ref_age_ms or max_ref_age_ms
        ):
            updates.append(RemoveSnapshotRefUpdate(ref_name=name))
            continue
        if ref.snapshot_id in snapshot_ids:
            raise AnalysisError(
                "INVALID_PARAMETER_VALUE",
                f"The snapshot {ref.snapshot_id} cannot expire: `{name}` refers to it.",
            )
        history = ancestors if ref.snapshot_ref_type == SnapshotRefType.BRANCH else ancestors[:1]
        limit_ms = now_ms - ref.max_snapshot_age_ms if ref.max_snapshot_age_ms else older_than_ms
        for index, snapshot in enumerate(history):
            referenced_ids.add(snapshot.snapshot_id)
            if index < (ref.min_snapshots_to_keep or retain_count) or snapshot.timestamp_ms >= limit_ms:
                kept_ids.add(snapshot.snapshot_id)
    expired_ids = [
        id_
        for id_, timestamp_ms in ((item.snapshot_id, item.timestamp_ms) for item in metadata.snapshots)
        if id_ in snapshot_ids
        or (id_ not in kept_ids if id_ in referenced_ids else timestamp_ms < older_than_ms)
    ]
    return [*updates, RemoveSnapshotsUpdate(snapshot_ids=expired_ids)] if expired_ids else updates


def remove_orphan_files(table: TableState, older_than_ms: int | None, is_dry_run: bool) -> list[str]:
    """Delete the old files in the table's directory that its metadata does not list. Return their URLs."""
    check_format_version(table)
    require_garbage_collection(table.metadata.properties, "remove_orphan_files")
    now_ms = time.time_ns() // 1_000_000
    older_than_ms = now_ms - 3 * _DAY_MS if older_than_ms is None else older_than_ms
    if older_than_ms > now_ms - _DAY_MS:
        raise AnalysisError(
            "INVALID_PARAMETER_VALUE", "older_than must be at least 24 hours ago: a write may be in progress."
        )
    metadata, storage = table.metadata, table.storage
    locations = {
        *ManifestReader().list_reachable_files(table, metadata.snapshots),
        *table.list_metadata_files(),
        f"{table.get_metadata_directory()}/version-hint.text",
    }
    # Paths are compared, since one file may be named by `s3://` and by `s3a://`.
    used_paths = {storage.resolve_file(location)[1] for location in locations}
    filesystem, directory = storage.resolve_directory(metadata.location)
    files = [
        file
        for file in walk_files(filesystem, directory)
        if not _HIDDEN_PART.search(file.path, len(directory))
    ]
    _require_own_metadata(
        table, (filesystem.get_url(file.path) for file in files if file.path not in used_paths)
    )
    orphans = [
        file.path
        for file in files
        if file.path not in used_paths and (file.modification_time or now_ms) * 1000 < older_than_ms
    ]
    if not is_dry_run:
        filesystem.remove_files(orphans)
    return list(map(filesystem.get_url, orphans))


def _require_own_metadata(table: TableState, locations: Iterable[str]) -> None:
    """Raise if another table shares the directory, as a renamed table does with a new one of its old name."""
    for location in (location for location in locations if location.endswith(".metadata.json")):
        # A killed writer may have left an empty file.
        is_empty = not table.storage.read_file(location)
        if not is_empty and read_metadata(table.storage, location).table_uuid != table.metadata.table_uuid:
            raise UnsupportedError(
                f"remove_orphan_files is not safe: {location} belongs to another table. If that table was "
                "dropped, delete its metadata files first."
            )
