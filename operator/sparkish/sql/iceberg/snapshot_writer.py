"""Writes the manifests and the manifest list of a new snapshot.

`pyiceberg`'s snapshot producers are not used: they cannot drop delete files or commit a `replace`, and they
discard the retention settings of the branch.
"""

import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pyiceberg.manifest import (
    DataFile,
    ManifestContent,
    ManifestEntry,
    ManifestFile,
    ManifestWriter,
    ManifestWriterV1,
    ManifestWriterV2,
    manifest_entry_schema_with_data_file,
    write_manifest_list,
)
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import Operation, Snapshot, Summary, UpdateMetrics, update_snapshot_summaries
from pyiceberg.table.update import SetSnapshotRefUpdate
from pyiceberg.typedef import TableVersion
from pyiceberg.types import IntegerType, ListType, NestedField, StructType

from sparkish.sql.iceberg.manifests import LiveFile, ManifestReader, get_partition_key, has_live_files
from sparkish.sql.iceberg.metastores.interface import TableState
from sparkish.sql.iceberg.partition_specs import build_source_schema
from sparkish.sql.iceberg.schemas import list_child_fields
from sparkish.sql.iceberg.table_properties import get_boolean, get_integer

# The specification's type. `pyiceberg` declares a list of longs.
_EQUALITY_IDS_FIELD = NestedField(135, "equality_ids", ListType(136, IntegerType(), True), False)


class SnapshotChange(NamedTuple):
    snapshot_id: int
    parent: Snapshot | None
    added_files: Sequence[DataFile]
    # Data files of `parent`.
    removed_files: Sequence[LiveFile]
    # Whether the rows stay the same, as in a compaction.
    is_rewrite: bool
    properties: Mapping[str, str]

    @property
    def rewrites_only_manifests(self) -> bool:
        return self.is_rewrite and not self.removed_files


class _DeleteManifestWriter(ManifestWriterV2):
    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return {**super()._meta, "content": "deletes"}

    def _with_partition(self, format_version: TableVersion) -> Schema:
        file_type = super()._with_partition(format_version).find_type("data_file")
        fields = (
            _EQUALITY_IDS_FIELD if field.name == _EQUALITY_IDS_FIELD.name else field
            for field in list_child_fields(file_type)
        )
        return manifest_entry_schema_with_data_file(format_version, StructType(*fields))


class SnapshotWriter:
    """Serves one attempt to commit `change`. `written_locations` lists its files, even after an error."""

    def __init__(self, table: TableState, reader: ManifestReader, change: SnapshotChange) -> None:
        self._table = table
        self._reader = reader
        self._change = change
        self._attempt_id = uuid.uuid4()
        self._codec: Any = table.metadata.properties.get("write.avro.compression-codec", "gzip")
        self.written_locations: list[str] = []

    def write_snapshot(self) -> Snapshot:
        metadata, change = self._table.metadata, self._change
        old_manifests = list(filter(has_live_files, self._reader.list_manifests(self._table, change.parent)))
        removed_files = [*change.removed_files, *self._find_unused_deletes(old_manifests)]
        manifests = [*self._write_added_files(), *self._rewrite_manifests(old_manifests, removed_files)]
        parent_id = change.parent.snapshot_id if change.parent else None
        location = self._reserve_location(f"snap-{change.snapshot_id}-1-{self._attempt_id}.avro")
        with write_manifest_list(
            metadata.format_version,
            self._table.storage.new_output(location),
            change.snapshot_id,
            parent_id,
            metadata.next_sequence_number(),
            self._codec,
        ) as writer:
            writer.add_manifests(manifests)
        return Snapshot(
            snapshot_id=change.snapshot_id,
            parent_snapshot_id=parent_id,
            sequence_number=metadata.next_sequence_number(),
            # Time travel needs increasing timestamps, even if the writers' clocks differ.
            timestamp_ms=max(time.time_ns() // 1_000_000, metadata.last_updated_ms + 1),
            manifest_list=location,
            summary=_build_summary(change, [removed.file for removed in removed_files]),
            schema_id=metadata.current_schema_id,
        )

    def _find_unused_deletes(self, manifests: Sequence[ManifestFile]) -> list[LiveFile]:
        """Return the delete files that apply to none of the remaining data files."""
        delete_manifests = [manifest for manifest in manifests if manifest.content == ManifestContent.DELETES]
        removed_keys = {file.key for file in self._change.removed_files}
        if not (delete_manifests and removed_keys):
            return []
        used_keys = {
            delete.key
            for file in self._reader.list_data_files(self._table, self._change.parent)
            if file.key not in removed_keys
            for delete in file.deletes
        }
        deletes = self._reader.read_manifests(self._table, delete_manifests)
        return [delete for delete in deletes if delete.key not in used_keys]

    def _write_added_files(self) -> list[ManifestFile]:
        files = self._change.added_files
        if not files:
            return []
        with self._create_writer(files[0].spec_id, ManifestContent.DATA) as writer:
            for file in files:
                writer.add(ManifestEntry.from_args(data_file=file))
        return [writer.to_manifest_file()]

    def _rewrite_manifests(
        self, manifests: Sequence[ManifestFile], removed_files: Sequence[LiveFile]
    ) -> list[ManifestFile]:
        """Return `manifests`, with `removed_files` marked as deleted and with small manifests merged."""
        changed_manifests = {file.manifest for file in removed_files}
        removed_keys = {file.key for file in removed_files}
        rewritten = []
        properties = self._table.metadata.properties
        merges = self._change.rewrites_only_manifests or _is_merge_due(manifests, properties)
        for group in group_manifests(manifests, properties) if merges else ([item] for item in manifests):
            if len(group) == 1 and group[0] not in changed_manifests:
                rewritten.append(group[0])
                continue
            with self._create_writer(group[0].partition_spec_id, group[0].content) as writer:
                for file in self._reader.read_manifests(self._table, group):
                    (writer.delete if file.key in removed_keys else writer.existing)(file.entry)
            rewritten.append(writer.to_manifest_file())
        return rewritten

    def _create_writer(self, spec_id: int, content: ManifestContent) -> ManifestWriter:
        metadata = self._table.metadata
        spec = metadata.specs()[spec_id]
        writer_class: Any = ManifestWriterV1 if metadata.format_version == 1 else ManifestWriterV2
        if content == ManifestContent.DELETES:
            writer_class = _DeleteManifestWriter
        location = self._reserve_location(f"{self._attempt_id}-m{len(self.written_locations)}.avro")
        output, schema = self._table.storage.new_output(location), build_source_schema(metadata, spec)
        writer: ManifestWriter = writer_class(spec, schema, output, self._change.snapshot_id, self._codec)
        return writer

    def _reserve_location(self, name: str) -> str:
        self.written_locations.append(f"{self._table.get_metadata_directory()}/{name}")
        return self.written_locations[-1]


def build_branch_update(metadata: TableMetadata, branch: str, snapshot_id: int) -> SetSnapshotRefUpdate:
    """Return the update that moves `branch` to `snapshot_id` and keeps its retention settings."""
    ref = metadata.refs.get(branch)
    return SetSnapshotRefUpdate(
        ref_name=branch,
        type=SnapshotRefType.BRANCH,
        snapshot_id=snapshot_id,
        max_ref_age_ms=ref.max_ref_age_ms if ref else None,
        max_snapshot_age_ms=ref.max_snapshot_age_ms if ref else None,
        min_snapshots_to_keep=ref.min_snapshots_to_keep if ref else None,
    )


def _get_target_manifest_size(properties: Mapping[str, str]) -> int:
    return get_integer(properties, "commit.manifest.target-size-bytes", 8 << 20)


def _is_merge_due(manifests: Sequence[ManifestFile], properties: Mapping[str, str]) -> bool:
    """Merging keeps the number of manifests from growing with every append."""
    target_size = _get_target_manifest_size(properties)
    small_count = sum(manifest.manifest_length < target_size / 2 for manifest in manifests)
    is_enabled = get_boolean(properties, "commit.manifest-merge.enabled", True)
    return is_enabled and small_count >= get_integer(properties, "commit.manifest.min-count-to-merge", 100)


def group_manifests(
    manifests: Iterable[ManifestFile], properties: Mapping[str, str]
) -> list[list[ManifestFile]]:
    """Return the groups that each become one manifest in a merge."""
    target_size = _get_target_manifest_size(properties)
    groups: list[list[ManifestFile]] = []
    open_groups: dict[tuple[int, ManifestContent], list[ManifestFile]] = {}
    for manifest in manifests:
        key = manifest.partition_spec_id, manifest.content
        if key not in open_groups or _sum_lengths([*open_groups[key], manifest]) > target_size:
            open_groups[key] = []
            groups.append(open_groups[key])
        open_groups[key].append(manifest)
    return groups


def _sum_lengths(manifests: Iterable[ManifestFile]) -> int:
    return sum(manifest.manifest_length for manifest in manifests)


def _build_summary(change: SnapshotChange, removed_files: Sequence[DataFile]) -> Summary:
    metrics = UpdateMetrics()
    for file in change.added_files:
        metrics.add_file(file)
    for file in removed_files:
        metrics.remove_file(file)
    partition_count = len(set(map(get_partition_key, (*change.added_files, *removed_files))))
    counts = Summary(Operation.OVERWRITE, **metrics.to_dict())
    totals = update_snapshot_summaries(counts, change.parent.summary if change.parent else None)
    if change.is_rewrite:
        operation = Operation.REPLACE
    elif removed_files:
        operation = Operation.OVERWRITE if change.added_files else Operation.DELETE
    else:
        operation = Operation.APPEND
    entries = {
        **change.properties,
        **totals.additional_properties,
        "changed-partition-count": str(partition_count),
    }
    entries.pop("operation", None)
    return Summary(operation, **entries)
