"""Adds delete files to a table by the specification, since pyiceberg writes none."""

import json
import uuid
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import manifest as ice
from pyiceberg.avro.file import AvroOutputFile
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyroaring import BitMap64


class _DeleteManifestWriter(ice.ManifestWriterV2):
    """Writes the fields of format version 3, which has deletion vectors."""

    def content(self):
        return ice.ManifestContent.DELETES

    def new_writer(self):
        return AvroOutputFile(
            self._output_file, self._with_partition(3), "manifest_entry", metadata=self._meta
        )


def list_data_files(table):
    """Return the data files, oldest first and then by partition."""
    manifests = [item for item in table.current_snapshot().manifests(table.io) if item.content == 0]
    entries = [entry for item in manifests for entry in item.fetch_manifest_entry(table.io)]
    entries.sort(key=lambda entry: (entry.sequence_number, repr(entry.data_file.partition)))
    return [entry.data_file for entry in entries]


def add_position_deletes(table, positions_by_file):
    """Add one delete file for the data files of one partition."""
    rows = sorted((file.file_path, index) for file, indexes in positions_by_file.items() for index in indexes)
    path = f"{table.location()}/data/{uuid.uuid4()}-deletes.parquet"
    pq.write_table(pa.table(list(zip(*rows, strict=True)), ["file_path", "pos"]), path, row_group_size=2)
    _commit_deletes(table, [_describe_file(table, path, next(iter(positions_by_file)), len(rows))])


def add_equality_deletes(table, data_file, ids):
    path = f"{table.location()}/data/{uuid.uuid4()}-deletes.parquet"
    pq.write_table(pa.table({"id": ids}), path)
    content = ice.DataFileContent.EQUALITY_DELETES
    _commit_deletes(
        table, [_describe_file(table, path, data_file, len(ids), content=content, equality_ids=[1])]
    )


def add_deletion_vectors(table, positions_by_file):
    """Add one Puffin file with a vector for each data file, and return its path."""
    path, content, blobs = f"{table.location()}/data/{uuid.uuid4()}.puffin", b"PFA1", []
    for file, positions in positions_by_file.items():
        vector = b"\xd1\xd3\x39\x64" + BitMap64(positions).serialize()
        blob = len(vector).to_bytes(4, "big") + vector + zlib.crc32(vector).to_bytes(4, "big")
        blobs.append(
            {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1}
            | {
                "offset": len(content),
                "length": len(blob),
                "properties": {"referenced-data-file": file.file_path},
            }
        )
        content += blob
    footer = json.dumps({"blobs": blobs}).encode()
    with open(path, "wb") as stream:
        stream.write(content + b"PFA1" + footer + len(footer).to_bytes(4, "little") + bytes(4) + b"PFA1")
    files = [
        _describe_file(
            *(table, path, file, len(positions)),
            file_format=ice.FileFormat.PUFFIN,
            referenced_data_file=file.file_path,
            content_offset=blob["offset"],
            content_size_in_bytes=blob["length"],
        )
        for (file, positions), blob in zip(positions_by_file.items(), blobs, strict=True)
    ]
    _commit_deletes(table, files)
    return path


def _describe_file(table, path, data_file, row_count, **fields):
    defaults = {"content": ice.DataFileContent.POSITION_DELETES, "file_format": ice.FileFormat.PARQUET}
    return ice.DataFile.from_args(
        3,
        file_path=path,
        partition=data_file.partition,
        record_count=row_count,
        file_size_in_bytes=len(table.io.new_input(path)),
        **defaults | fields,
    )


def _commit_deletes(table, files):
    parent, prefix = table.current_snapshot(), f"{table.location()}/metadata/{uuid.uuid4()}"
    snapshot_id, sequence_number = table.metadata.new_snapshot_id(), table.metadata.next_sequence_number()
    output = table.io.new_output(f"{prefix}-m0.avro")
    with _DeleteManifestWriter(table.spec(), table.schema(), output, snapshot_id, "gzip") as writer:
        for file in files:
            writer.add(ice.ManifestEntry.from_args(data_file=file))
    output = table.io.new_output(f"{prefix}-list.avro")
    with ice.write_manifest_list(
        2, output, snapshot_id, parent.snapshot_id, sequence_number, "gzip"
    ) as manifests:
        manifests.add_manifests([writer.to_manifest_file(), *parent.manifests(table.io)])
    snapshot = Snapshot(
        snapshot_id=snapshot_id,
        parent_snapshot_id=parent.snapshot_id,
        sequence_number=sequence_number,
        manifest_list=output.location,
        summary=Summary(Operation.DELETE),
    )
    branch_update = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=snapshot_id)
    table.catalog.commit_table(table, (), (AddSnapshotUpdate(snapshot=snapshot), branch_update))
    table.refresh()
