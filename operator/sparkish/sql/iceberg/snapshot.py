"""The `Snapshot` of an Iceberg table: its data files as the shared Parquet scan needs them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import pyarrow as pa
from pyiceberg import manifest, types
from pyiceberg.schema import Schema
from pyiceberg.table import snapshots
from pyiceberg.transforms import IdentityTransform
from pyspark.sql.types import StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.iceberg.manifests import LiveFile, ManifestReader, get_file_field
from sparkish.sql.iceberg.metastores.interface import TableState
from sparkish.sql.iceberg.pruning import FilePruner
from sparkish.sql.iceberg.schemas import build_stored_schema, convert_to_spark_schema
from sparkish.sql.iceberg.tasks.deleted_rows import DeletionVectorReader, PositionDeleteReader
from sparkish.sql.sources.file_index import FileIndex
from sparkish.sql.sources.filters import SourceFilter
from sparkish.sql.tables.snapshot import DataFile, DeletedRowReader, SnapshotFiles
from sparkish.sql.types.engine import build_engine_arrow_type
from sparkish.storage.input_file import InputFile


class IcebergSnapshot:
    """The rows of `snapshot`, or none if it is None, with the columns of `schema`."""

    def __init__(
        self,
        table: TableState,
        reader: ManifestReader,
        snapshot: snapshots.Snapshot | None,
        schema: Schema,
        branch: str | None = None,
    ) -> None:
        self._table = table
        self._reader = reader
        self._snapshot = snapshot
        self._schema = schema
        self.name = f"Iceberg {table.name}" + (f" branch {branch}" if branch else "")
        self.schema = convert_to_spark_schema(schema)

    @property
    def summary(self) -> Mapping[str, str]:
        summary = self._snapshot.summary if self._snapshot else None
        return summary.additional_properties if summary else {}

    @cached_property
    def url(self) -> str:
        filesystem, path = self._table.storage.resolve_directory(self._table.metadata.location)
        return filesystem.get_url(path)

    @cached_property
    def stored_schema(self) -> StructType:
        return build_stored_schema(self._schema, self._table.metadata.name_mapping())

    def list_files(self, filters: Sequence[SourceFilter]) -> SnapshotFiles:
        files = self._list_live_files(FilePruner(self._table.metadata, self._schema, filters))
        data_files = [
            DataFile(file, file.file.record_count, self._build_delete_reader(file)) for file in files
        ]
        input_files = [self._locate_file(file.file, "data") for file in files]
        index = FileIndex(self.name, input_files, *self._collect_constant_columns(files))
        return SnapshotFiles(index, data_files, filters)

    def _list_live_files(self, pruner: FilePruner) -> list[LiveFile]:
        return self._reader.list_data_files(self._table, self._snapshot, pruner)

    def _locate_file(self, file: manifest.DataFile, role: str) -> InputFile:
        if file.file_format not in (manifest.FileFormat.PARQUET, manifest.FileFormat.PUFFIN):
            raise self._build_unsupported_error(f"{file.file_format.value} {role} files")
        if file.key_metadata:
            raise self._build_unsupported_error("encrypted files")
        return InputFile(*self._table.storage.resolve_file(file.file_path), file.file_size_in_bytes)

    def _build_delete_reader(self, data: LiveFile) -> DeletedRowReader | None:
        deletes = [delete.file for delete in data.deletes]
        if any(file.content == manifest.DataFileContent.EQUALITY_DELETES for file in deletes):
            raise self._build_unsupported_error("equality deletes")
        if not deletes:
            return None
        inputs = [self._locate_file(file, "delete") for file in deletes]
        if deletes[0].file_format != manifest.FileFormat.PUFFIN:
            return PositionDeleteReader(data.file.file_path, inputs)
        if len(deletes) > 1:
            raise self._build_unsupported_error("several deletion vectors for one data file")
        offset, size = (
            get_file_field(deletes[0], name) for name in ("content_offset", "content_size_in_bytes")
        )
        return DeletionVectorReader(inputs[0], offset, size)

    def _collect_constant_columns(self, files: Sequence[LiveFile]) -> tuple[StructType, list[pa.Array]]:
        """Return the columns that are identity partitions of all of `files`, and their values.

        A file that was imported from a Hive table does not store them.
        """
        specs = self._table.metadata.specs()
        indexes_by_spec = {
            spec_id: {
                field.source_id: index
                for index, field in enumerate(specs[spec_id].fields)
                if isinstance(field.transform, IdentityTransform)
            }
            for spec_id in {file.file.spec_id for file in files}
        }
        fields, arrays = [], []
        for source, field in zip(self._schema.fields, self.schema, strict=True):
            indexes = {spec_id: by_id.get(source.field_id) for spec_id, by_id in indexes_by_spec.items()}
            if set(indexes.values()) <= {None} or isinstance(source.field_type, types.UUIDType):
                continue
            if None in indexes.values():
                self._require_stored_column(
                    source, (f.file for f in files if indexes[f.file.spec_id] is not None)
                )
                continue
            values = [file.file.partition[indexes[file.file.spec_id] or 0] for file in files]
            fields.append(field)
            arrays.append(pa.array(values, build_engine_arrow_type(field.dataType)))
        return StructType(fields), arrays

    def _require_stored_column(self, column: types.NestedField, files: Iterable[manifest.DataFile]) -> None:
        is_imported = "schema.name-mapping.default" in self._table.metadata.properties
        if is_imported and any(column.field_id not in (file.column_sizes or ()) for file in files):
            raise self._build_unsupported_error(
                f"imported files without the column `{column.name}`, which is no longer a partition field"
            )

    def _build_unsupported_error(self, feature: str) -> UnsupportedError:
        return UnsupportedError(
            f"The Iceberg table {self._table.name} has {feature}, which are not supported."
        )


class AppendedRows(IcebergSnapshot):
    """The rows that `appends`, which are snapshots, have added: an incremental read."""

    def __init__(
        self, table: TableState, reader: ManifestReader, appends: Sequence[snapshots.Snapshot], schema: Schema
    ) -> None:
        super().__init__(table, reader, None, schema)
        self._appends = appends

    def _list_live_files(self, pruner: FilePruner) -> list[LiveFile]:
        manifests = [
            item
            for snapshot in self._appends
            for item in self._reader.list_manifests(self._table, snapshot)
            if item.added_snapshot_id == snapshot.snapshot_id and pruner.may_match_manifest(item)
        ]
        return [
            file
            for file in self._reader.read_manifests(self._table, manifests)
            if file.entry.status == manifest.ManifestEntryStatus.ADDED and pruner.may_match_file(file.file)
        ]
