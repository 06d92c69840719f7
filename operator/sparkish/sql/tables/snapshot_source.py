"""Scans of a `Snapshot`: of the files that a query's filters select, or of a given list of its files."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa
from msgspec.structs import replace
from pyspark.sql.types import StructField, StructType

from sparkish.sql.errors import AnalysisError
from sparkish.sql.execution.stage import Input
from sparkish.sql.functions.records.options import Options
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.logical.source import (
    ClusteredSource,
    KeyLayout,
    KeyRange,
    Statistics,
    VersionedSource,
    build_scan,
)
from sparkish.sql.optimizer.constants import fold_constants
from sparkish.sql.sources.file_format import ColumnStatistics, FileErrorPolicy, SplitReader
from sparkish.sql.sources.file_source import FileSource
from sparkish.sql.sources.filters import SourceFilter, translate_filters
from sparkish.sql.sources.packing import IndexedSplit
from sparkish.sql.sources.parquet.conversion import ROW_INDEX_FIELD
from sparkish.sql.sources.parquet.format import ParquetFormat
from sparkish.sql.sources.parquet.reader import ParquetReader
from sparkish.sql.tables.snapshot import DataFile, Snapshot, SnapshotFiles
from sparkish.sql.tables.table import TableSession
from sparkish.sql.types.constants import INT, STRING
from sparkish.storage.input_file import InputFile
from sparkish.storage.urls import is_inside

_FILE_INDEX_FIELD = StructField("\0file_index", INT, False)
_FILE_NAME_FIELD = StructField("\0file_name", STRING, False)


class SnapshotSource(VersionedSource, ClusteredSource):
    """The `DataSource` of `snapshot`. With `load_latest`, each query reads the version that it returns.

    Two such sources whose snapshots have the same name and URL read the same version within a query.
    """

    def __init__(
        self,
        session: TableSession,
        snapshot: Snapshot,
        load_latest: Callable[[], Snapshot] | None = None,
        has_file_names: bool = False,
    ) -> None:
        self._session = session
        self._snapshot = snapshot
        self._load_latest = load_latest
        self._has_file_names = has_file_names
        self._sources: dict[tuple[SourceFilter, ...], FileSource] = {}
        self.name = f"Scan {snapshot.name}"
        self.schema = StructType([*snapshot.schema, _FILE_NAME_FIELD]) if has_file_names else snapshot.schema

    @property
    def has_parallel_reader(self) -> bool:
        """This holds for the scans whose statistics have been estimated."""
        return all(source.has_parallel_reader for source in self._sources.values())

    def estimate_statistics(self, scan: lp.Scan) -> Statistics:
        return self._get_file_source(translate_filters(scan)).estimate_statistics(scan)

    def plan_input(self, scan: lp.Scan, slot_count: int | None) -> Input:
        return self._get_file_source(translate_filters(scan)).plan_input(scan, slot_count)

    def read_key_layout(self, scan: lp.Scan, column: int) -> KeyLayout | None:
        return self._get_file_source(translate_filters(scan)).read_key_layout(scan, column)

    def pin_scan(self, scan: lp.Scan, pinned_versions: dict[Any, Any]) -> lp.Scan:
        if self._load_latest is None:
            return scan
        key = self._snapshot.name, self._snapshot.url
        if key not in pinned_versions:
            pinned_versions[key] = SnapshotSource(self._session, self._load_latest())
        source = pinned_versions[key]
        indexes = tuple(self._find_column(source.schema, self.schema[index]) for index in scan.column_indexes)
        return replace(scan, source=source, column_indexes=indexes)

    def find_updatable_snapshot(self) -> Snapshot | None:
        """Return the snapshot at the time of analysis, unless this source reads a fixed version."""
        return self._snapshot if self._load_latest else None

    def append_file_name_column(self) -> SnapshotSource:
        return SnapshotSource(self._session, self._snapshot, has_file_names=True)

    def list_input_files(self) -> list[str]:
        snapshot = self._load_latest() if self._load_latest else self._snapshot
        return _DataFileSource(self._session, snapshot, snapshot.list_files(())).list_input_files()

    def is_inside(self, directory_url: str) -> bool:
        return is_inside(self._snapshot.url, directory_url)

    def refresh_files(self) -> None:
        """Do nothing: a snapshot never changes, and each query loads the latest one."""

    def _get_file_source(self, filters: Sequence[SourceFilter]) -> FileSource:
        if (key := tuple(filters)) not in self._sources:
            source = _DataFileSource(self._session, self._snapshot, self._snapshot.list_files(key))
            self._sources[key] = source.append_file_name_column() if self._has_file_names else source
        return self._sources[key]

    def _find_column(self, schema: StructType, field: StructField) -> int:
        """Return the index in `schema` of the column that was analyzed as `field`."""
        if field.name in schema.names:
            current = schema[field.name]
            is_same_type = current.dataType.simpleString() == field.dataType.simpleString()
            if is_same_type and field.nullable >= current.nullable:
                return schema.names.index(field.name)
        raise AnalysisError(
            "INCOMPATIBLE_COLUMN_CHANGES_AFTER_ANALYSIS",
            f"The column `{field.name}` of {self._snapshot.name} has changed since this DataFrame was "
            "created. Read the table again.",
        )


def select_files(
    session: TableSession, snapshot: Snapshot, scan: lp.Scan, predicate: Expression
) -> SnapshotFiles:
    """Return the files that may have a row for which `predicate` is true.

    `scan` reads `snapshot`. The conjuncts of `predicate` that refer to other relations exclude no file.
    The result is exact if `predicate` reads only partition columns, and the driver can evaluate it.
    """
    folded = fold_constants(lp.Filter(scan, predicate))
    assert isinstance(folded, lp.Filter)
    scan = replace(scan, filters=(folded.condition,))
    files = snapshot.list_files(translate_filters(scan))
    return files.select_files(_DataFileSource(session, snapshot, files).select_file_indexes(scan))


def build_files_scan(
    session: TableSession, snapshot: Snapshot, files: SnapshotFiles, has_row_ids: bool = False
) -> lp.Scan:
    """Return a scan of all columns of `files`.

    With `has_row_ids`, two more columns follow: the file's index in `files`, and the row's index in its file.
    """
    return build_scan(_DataFileSource(session, snapshot, files, has_row_ids))


class _DataFileSource(FileSource):
    """Reads `files`, without their deleted rows."""

    def __init__(
        self, session: TableSession, snapshot: Snapshot, files: SnapshotFiles, has_row_ids: bool = False
    ) -> None:
        index, id_fields = files.file_index, []
        if has_row_ids:
            id_fields = [_FILE_INDEX_FIELD, ROW_INDEX_FIELD]
            index = index._replace(
                partition_schema=StructType([*index.partition_schema, _FILE_INDEX_FIELD]),
                partition_values=[*index.partition_values, pa.arange(0, len(index.files)).cast(pa.int32())],
            )
        self._data_files = {file.path: data for file, data in zip(index.files, files.data_files, strict=True)}
        file_format = _DataFileFormat(
            session, StructType([*snapshot.stored_schema, *id_fields]), self._data_files
        )
        schema = StructType([*snapshot.schema, *id_fields])
        super().__init__(file_format, index, schema, session.settings, [snapshot.url], lambda _: index)
        self.name = f"Scan {snapshot.name}"

    def _bind_reader(self, read_splits: SplitReader, partition: Sequence[IndexedSplit]) -> SplitReader:
        assert isinstance(read_splits, ParquetReader)
        paths = (item.split.file.path for item in partition)
        readers = {path: read for path in paths if (read := self._data_files[path].read_deleted_rows)}
        return read_splits._replace(deleted_row_readers=readers)


class _DataFileFormat(ParquetFormat):
    """Reads the columns of `stored_schema` in place of those with the same indexes in a table's schema."""

    def __init__(
        self, session: TableSession, stored_schema: StructType, data_files: Mapping[str, DataFile]
    ) -> None:
        # No setting may skip a file: a table without it would be a version that never existed.
        super().__init__(session.context, session.settings, Options({}), FileErrorPolicy())
        self._stored_schema = stored_schema
        self._data_files = data_files

    def has_parallel_reader(self, files: Sequence[InputFile]) -> bool:
        # With several threads, the join that omits deleted rows would not keep their order.
        has_deleted_rows = any(self._data_files[file.path].read_deleted_rows for file in files)
        return not has_deleted_rows and super().has_parallel_reader(files)

    def estimate_rows(
        self, files: Sequence[InputFile], schema: StructType, column_indexes: Sequence[int]
    ) -> tuple[float, Sequence[ColumnStatistics]]:
        row_count, columns = super().estimate_rows(files, self._stored_schema, column_indexes)
        counts = [self._data_files[file.path].row_count for file in files]
        return row_count if None in counts else sum(filter(None, counts)), columns

    def read_key_ranges(
        self, file: InputFile, schema: StructType, column_index: int
    ) -> Sequence[KeyRange] | None:
        return super().read_key_ranges(file, self._stored_schema, column_index)

    def build_reader(self, schema: StructType, column_indexes: Sequence[int]) -> SplitReader:
        return super().build_reader(self._stored_schema, column_indexes)
