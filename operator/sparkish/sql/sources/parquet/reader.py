"""Reads splits of Parquet files in a task, with DuckDB's `read_parquet`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql.types import StructType

from sparkish.sql.codegen.literals import format_literal, format_string
from sparkish.sql.execution.stage import TaskSession
from sparkish.sql.sources.duckdb_files import expose_file, is_native_file
from sparkish.sql.sources.file_format import FileErrorPolicy
from sparkish.sql.sources.parquet.conversion import ColumnConverter
from sparkish.sql.sources.parquet.footers import list_row_group_offsets, read_footer
from sparkish.sql.sources.parquet.schema import convert_stored_schema
from sparkish.storage.splits import Split

_SCAN_OPTIONS = "hive_partitioning = false, can_have_nan = true, utf8_validation = 'replace'"
_DELETED_ROWS_SCHEMA = pa.schema([("c0", pa.int32()), ("c1", pa.int64())])


class _Layout(NamedTuple):
    """What consecutive splits must share to be read by one scan."""

    stored_schema: StructType
    has_legacy_calendar: bool
    # None for whole files.
    row_range: range | None
    # A skipped split ends a scan, so that `file_index` maps to the index of the split by an offset.
    skipped_count: int


class ParquetReader(NamedTuple):
    """The `SplitReader` of the columns `schema`. A split has the row groups that start in it."""

    schema: StructType
    is_case_sensitive: bool
    error_policy: FileErrorPolicy
    # Applies to files that do not name the Spark version that wrote them.
    assumes_legacy_calendar: bool
    # By path. Each returns the indexes of the rows of that file that are omitted.
    deleted_row_readers: Mapping[str, Callable[[], pa.Array]] = {}

    def __call__(self, session: TaskSession, splits: Sequence[Split]) -> str:
        session.enable_scan_counters()
        scans = []
        for layout, group in groupby(self._read_layouts(session, splits), lambda item: item[1]):
            indexes = [index for index, _ in group]
            scans.append(self._format_scan(session, [splits[index] for index in indexes], indexes[0], layout))
        nulls = [format_literal(None, field.dataType) for field in self.schema]
        return " UNION ALL ".join(scans) or f"SELECT {', '.join([*nulls, '0'])} WHERE false"

    def _read_layouts(self, session: TaskSession, splits: Sequence[Split]) -> Iterator[tuple[int, _Layout]]:
        """Yield the index and layout of each split that has rows."""
        yielded_count = 0
        last_schemas, stored_schema = None, StructType()
        for index, split in enumerate(splits):
            with self.error_policy.handle_errors():
                footer = read_footer(split.file)
                if not (rows := _find_row_range(footer, split)):
                    continue
                # Parquet's own comparison ignores the names and ids of structs, and Arrow's ignores INT96.
                schemas = footer.schema, footer.schema.to_arrow_schema().remove_metadata()
                if not (
                    last_schemas
                    and schemas[0].equals(last_schemas[0])
                    and schemas[1].equals(last_schemas[1], check_metadata=True)
                ):
                    last_schemas, stored_schema = schemas, convert_stored_schema(footer, keeps_ids=True)
                row_range = None if len(rows) == footer.num_rows else rows
                is_legacy = _has_legacy_calendar(footer, self.assumes_legacy_calendar)
                session.add_footer_rows(len(rows))
                session.add_footer(
                    split.file.path if is_native_file(split.file) else None, footer.serialized_size
                )
                yield index, _Layout(stored_schema, is_legacy, row_range, index - yielded_count)
                yielded_count += 1

    def _format_scan(
        self, session: TaskSession, splits: Sequence[Split], first_index: int, layout: _Layout
    ) -> str:
        converter = ColumnConverter(splits[0].file.url, self.is_case_sensitive, layout.has_legacy_calendar)
        items = converter.format_fields("p{}", layout.stored_schema, self.schema)
        items.append(f"CAST(file_index AS INTEGER) + {first_index}")
        has_deleted_rows = any(split.file.path in self.deleted_row_readers for split in splits)
        if has_deleted_rows:
            items.append("file_row_number")
        paths = ", ".join(format_string(expose_file(session, split.file)) for split in splits)
        # Columns are renamed by position, so that their names cannot collide with each other or DuckDB's.
        names = ", ".join(f"p{index + 1}" for index in range(len(layout.stored_schema)))
        sql = f"SELECT {', '.join(items)} FROM read_parquet([{paths}], {_SCAN_OPTIONS}) AS stored({names})"
        if rows := layout.row_range:
            sql += f" WHERE file_row_number >= {rows.start} AND file_row_number < {rows.stop}"
        return self._exclude_deleted_rows(session, sql, splits, first_index) if has_deleted_rows else sql

    def _exclude_deleted_rows(
        self, session: TaskSession, sql: str, splits: Sequence[Split], first_index: int
    ) -> str:
        """`sql` ends with the index of the split and that of the row. The result omits the latter."""
        names = ", ".join([*(f"d{index}" for index in range(len(self.schema))), "split_index"])
        deleted_rows = session.register_batches(
            self._read_deleted_rows(splits, first_index), _DELETED_ROWS_SCHEMA
        )
        return (
            f"SELECT {names} FROM ({sql}) AS stored_rows({names}, row_index) "
            f"ANTI JOIN ({deleted_rows}) AS deleted_rows(c0, c1) ON split_index = c0 AND row_index = c1"
        )

    def _read_deleted_rows(self, splits: Sequence[Split], first_index: int) -> Iterator[pa.RecordBatch]:
        # Slow to import.
        import pyarrow.compute as pc

        for index, split in enumerate(splits, first_index):
            if read_rows := self.deleted_row_readers.get(split.file.path):
                rows, row_range = read_rows(), _find_row_range(read_footer(split.file), split)
                rows = rows.filter(
                    pc.and_(pc.greater_equal(rows, row_range.start), pc.less(rows, row_range.stop))
                )
                split_indexes = pa.repeat(pa.scalar(index, pa.int32()), len(rows))
                yield pa.record_batch([split_indexes, rows], schema=_DELETED_ROWS_SCHEMA)


def _find_row_range(footer: pq.FileMetaData, split: Split) -> range:
    if split.start == 0 and split.end == split.file.size:
        return range(footer.num_rows)
    start = end = max_offset = 0
    for index, offset in enumerate(list_row_group_offsets(footer)):
        # The maximum keeps the ranges of a file's splits disjoint even if its row groups are out of order.
        max_offset, row_count = max(max_offset, offset), footer.row_group(index).num_rows
        start += row_count * (max_offset < split.start)
        end += row_count * (max_offset < split.end)
    return range(start, end)


def _has_legacy_calendar(footer: pq.FileMetaData, default: bool) -> bool:
    metadata = footer.metadata or {}
    if (version := metadata.get(b"org.apache.spark.version")) is None:
        return default
    return (
        version.startswith((b"1.", b"2."))
        or b"org.apache.spark.legacyDateTime" in metadata
        or b"org.apache.spark.legacyINT96" in metadata
    )
