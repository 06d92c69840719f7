"""The `DataSource` of a list of files in one format, with a value of each partition column per file."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import msgspec
import pyarrow as pa
from pyspark.sql.types import DataType, StructField, StructType

from sparkish.sql.codegen.evaluation import evaluate_plan
from sparkish.sql.codegen.literals import format_literal
from sparkish.sql.errors import AnalysisError
from sparkish.sql.execution.local_sources import TableSource
from sparkish.sql.execution.stage import Input, ReaderInput
from sparkish.sql.execution.values import convert_scalar
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical.builders import build_and, split_conjuncts
from sparkish.sql.logical.plan import Filter, Project, Scan
from sparkish.sql.logical.source import ClusteredSource, FileSourceBase, KeyLayout, Statistics
from sparkish.sql.logical.traversal import collect_attribute_ids, is_deterministic, walk_expressions
from sparkish.sql.settings import SqlSettings
from sparkish.sql.sources.file_format import ColumnStatistics, FileFormat, FilePartitionReader, SplitReader
from sparkish.sql.sources.file_index import FileIndex, format_file_uri
from sparkish.sql.sources.key_layout import read_clustered_ranges
from sparkish.sql.sources.packing import IndexedSplit, pack_files
from sparkish.sql.types.constants import LONG, STRING
from sparkish.sql.types.engine import build_engine_schema
from sparkish.storage.splits import Split
from sparkish.storage.urls import is_inside

# Each file costs a footer and a scan, which several tasks would share.
_MAX_DRIVER_FILES = 8


class _Column(msgspec.Struct, frozen=True):
    """An output column: column `index` of the partition values if `is_partition`, or else of the files."""

    field: StructField
    is_partition: bool
    index: int


class FileSource(ClusteredSource, FileSourceBase):
    """Reads `data_schema` from the files of `file_index`, and appends the partition columns.

    A partition column that is also in `data_schema` replaces that column.
    """

    def __init__(
        self,
        file_format: FileFormat,
        file_index: FileIndex,
        data_schema: StructType,
        settings: SqlSettings,
        root_urls: Sequence[str],
        list_files: Callable[[StructType], FileIndex],
    ) -> None:
        """`list_files` lists `root_urls` again, given a schema with the types of the partition columns."""
        self._root_urls = root_urls
        self._list_files = list_files
        self._format = file_format
        self._data_schema = data_schema
        self._settings = settings
        self.name = f"FileScan {file_format.name} {file_index.location}"
        self._set_file_index(file_index)

    def _set_file_index(self, file_index: FileIndex) -> None:
        self._file_index = file_index
        self._columns = _merge_columns(self._data_schema, file_index.partition_schema, self._settings)
        self._selected_indexes: dict[tuple[ex.Expression, ...], Sequence[int]] = {}
        self._statistics: dict[tuple[Any, ...], Statistics] = {}
        self.schema = StructType([column.field for column in self._columns])
        self.has_parallel_reader = self._format.has_parallel_reader(file_index.files)

    def is_readable_in_driver(self) -> bool:
        # The readers of other formats and file systems need a task.
        is_native_parquet = self._format.name == "parquet" and self.has_parallel_reader
        return is_native_parquet and len(self._file_index.files) <= _MAX_DRIVER_FILES

    def list_input_files(self) -> list[str]:
        """Return the result of `DataFrame.inputFiles`."""
        return list(dict.fromkeys(map(format_file_uri, self._file_index.files)))

    def is_inside(self, directory_url: str) -> bool:
        """Return whether an input path is the normalized `directory_url`, or is below it."""
        return any(is_inside(url, directory_url) for url in self._root_urls)

    def refresh_files(self) -> None:
        """List the files again. If they no longer fit the schema, reading the previous ones will fail."""
        try:
            file_index = self._list_files(self.schema)
        except AnalysisError:
            return
        if not file_index.files:
            file_index = self._file_index.select_files([])
        if file_index.partition_schema.names == self._file_index.partition_schema.names:
            self._set_file_index(file_index)

    def append_file_name_column(self) -> Self:
        """Return a source that also has the value of `input_file_name()`, as its last column."""
        source = copy.copy(self)
        source._list_files = lambda schema: _append_file_names(self._list_files(schema))
        source._set_file_index(_append_file_names(self._file_index))
        return source

    def select_file_indexes(self, scan: Scan) -> Sequence[int]:
        """Return the indexes of the files whose partition values satisfy the filters of `scan`."""
        filters = self._find_partition_filters(scan)
        if not filters:
            return range(len(self._file_index.files))
        if filters not in self._selected_indexes:
            self._selected_indexes[filters] = self._evaluate_filters(scan, filters)
        return self._selected_indexes[filters]

    def estimate_statistics(self, scan: Scan) -> Statistics:
        key = scan.attributes, scan.column_indexes, self._find_partition_filters(scan)
        if key not in self._statistics:
            self._statistics[key] = self._compute_statistics(scan)
        return self._statistics[key]

    def plan_input(self, scan: Scan, slot_count: int | None) -> Input:
        file_index = self._prune_files(scan)
        partitions = pack_files(
            file_index.files,
            self._format.split_file,
            slot_count,
            self._settings,
            scan.max_partition_count,
            scan.merges_small_files,
        )
        return self._build_input(scan, file_index, partitions)

    def read_key_layout(self, scan: Scan, column: int) -> KeyLayout | None:
        key, file_index = self._columns[scan.column_indexes[column]], self._prune_files(scan)
        files = [] if key.is_partition else file_index.files
        if not (ranges := read_clustered_ranges(self._format, files, self._data_schema, key.index)):
            return None
        splits = [IndexedSplit(index, Split(file, 0, file.size)) for index, file in enumerate(files)]
        return KeyLayout(
            ranges,
            lambda groups: self._build_input(
                scan, file_index, [[splits[i] for i in group] for group in groups]
            ),
        )

    def _build_input(
        self, scan: Scan, file_index: FileIndex, partitions: Sequence[Sequence[IndexedSplit]]
    ) -> ReaderInput:
        columns = [self._columns[index] for index in scan.column_indexes]
        data_indexes = [column.index for column in columns if not column.is_partition]
        read_splits = self._format.build_reader(self._data_schema, data_indexes)
        readers = [
            FilePartitionReader(
                self._bind_reader(read_splits, partition),
                [item.split for item in partition],
                len(data_indexes),
                _format_select_list(columns, file_index, partition),
            )
            for partition in partitions
        ]
        hosts = [partition[0].split.file.filesystem.host if partition else None for partition in partitions]
        return ReaderInput(readers, [[host] if host else [] for host in hosts] if any(hosts) else None)

    def _bind_reader(self, read_splits: SplitReader, partition: Sequence[IndexedSplit]) -> SplitReader:
        """Return the reader of one partition. A subclass adds what it knows of that partition's files."""
        return read_splits

    def _compute_statistics(self, scan: Scan) -> Statistics:
        file_index = self._prune_files(scan)
        columns = [self._columns[index] for index in scan.column_indexes]
        data_indexes = [column.index for column in columns if not column.is_partition]
        row_count, estimates = self._format.estimate_rows(file_index.files, self._data_schema, data_indexes)
        data_statistics = dict(zip(data_indexes, estimates, strict=True))
        by_id = {
            attribute.id: _summarize_values(file_index.partition_values[column.index])
            if column.is_partition
            else data_statistics[column.index]
            for attribute, column in zip(scan.attributes, columns, strict=True)
        }
        return Statistics(
            row_count,
            row_count * max(1, sum(column.value_bytes for column in by_id.values())),
            {id_: column.distinct_count for id_, column in by_id.items() if column.distinct_count},
            {id_: column.value_range for id_, column in by_id.items() if column.value_range},
        )

    def _get_partition_attributes(self, scan: Scan) -> dict[ex.Attribute, int]:
        """Return the scanned partition columns, with their indexes into the partition values."""
        return {
            attribute: self._columns[index].index
            for attribute, index in zip(scan.attributes, scan.column_indexes, strict=True)
            if self._columns[index].is_partition
        }

    def _find_partition_filters(self, scan: Scan) -> tuple[ex.Expression, ...]:
        partition_ids = {attribute.id for attribute in self._get_partition_attributes(scan)}
        return tuple(
            conjunct
            for predicate in (scan.filters if partition_ids else ())
            for conjunct in split_conjuncts(predicate)
            if collect_attribute_ids(conjunct) <= partition_ids and _is_evaluable_in_driver(conjunct)
        )

    def _prune_files(self, scan: Scan) -> FileIndex:
        indexes = self.select_file_indexes(scan)
        is_complete = len(indexes) == len(self._file_index.files)
        return self._file_index if is_complete else self._file_index.select_files(indexes)

    def _evaluate_filters(self, scan: Scan, filters: Sequence[ex.Expression]) -> list[int]:
        partition_attributes = self._get_partition_attributes(scan)
        attributes = (*partition_attributes, ex.create_attribute("file_index", LONG))
        arrays = [self._file_index.partition_values[index] for index in partition_attributes.values()]
        arrays.append(pa.arange(0, len(self._file_index.files)))
        table = pa.table(arrays, build_engine_schema(attribute.data_type for attribute in attributes))
        schema = StructType([StructField(attribute.name, attribute.data_type) for attribute in attributes])
        values = Scan(attributes, TableSource(table, schema), tuple(range(len(attributes))))
        selected = evaluate_plan(Project(Filter(values, build_and(*filters)), attributes[-1:]))
        return sorted(selected.column(0).to_pylist())


def _append_file_names(index: FileIndex) -> FileIndex:
    # No column of a file can have a name with NUL, so this one replaces none.
    schema = StructType([*index.partition_schema, StructField("\0file_name", STRING, False)])
    values = [*index.partition_values, pa.array(map(format_file_uri, index.files), pa.string())]
    return index._replace(partition_schema=schema, partition_values=values)


def _merge_columns(
    data_schema: StructType, partition_schema: StructType, settings: SqlSettings
) -> list[_Column]:
    normalize = str if settings.is_case_sensitive else str.lower
    partitions = {
        normalize(field.name): _Column(field, True, index) for index, field in enumerate(partition_schema)
    }
    columns = [
        partitions.pop(normalize(field.name), _Column(field, False, index))
        for index, field in enumerate(data_schema)
    ]
    return columns + list(partitions.values())


def _format_select_list(
    columns: Sequence[_Column], file_index: FileIndex, partition: Sequence[IndexedSplit]
) -> str:
    items, data_column_count = [], 0
    for column in columns:
        if column.is_partition:
            array = file_index.partition_values[column.index]
            values = [convert_scalar(array[item.file_index]) for item in partition]
            items.append(_format_split_value(values, column.field.dataType))
        else:
            items.append(f"d{data_column_count}")
            data_column_count += 1
    return ", ".join(f"{item} AS c{index}" for index, item in enumerate(items or ["CAST(NULL AS INTEGER)"]))


def _format_split_value(values: Sequence[Any], data_type: DataType) -> str:
    """Return an expression for the one of `values` that belongs to the row's split."""
    literals = [format_literal(value, data_type) for value in values or [None]]
    return literals[0] if len(set(literals)) == 1 else f"[{', '.join(literals)}][split_index + 1]"


def _summarize_values(values: pa.Array) -> ColumnStatistics:
    # Slow to import.
    import pyarrow.compute as pc

    value_range = None
    if len(values) > values.null_count and (
        pa.types.is_integer(values.type) or pa.types.is_temporal(values.type)
    ):
        value_range = convert_scalar(pc.min(values)), convert_scalar(pc.max(values))
    return ColumnStatistics(values.nbytes / max(1, len(values)), len(values.unique()), value_range)


def _is_evaluable_in_driver(predicate: ex.Expression) -> bool:
    return is_deterministic(predicate) and all(
        isinstance(
            part, ex.Literal | ex.Attribute | ex.Call | ex.FallbackCall | ex.Lambda | ex.LambdaVariable
        )
        for part in walk_expressions(predicate)
    )
