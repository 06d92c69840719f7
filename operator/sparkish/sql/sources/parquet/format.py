"""The `FileFormat` of Parquet: schema inference, splitting at row groups, and statistics."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import pairwise
from typing import TYPE_CHECKING

from pyspark.sql.types import CalendarIntervalType, StructType

from sparkish.sql.functions.records.options import Options
from sparkish.sql.functions.records.schemas import reject_types
from sparkish.sql.logical.source import KeyRange
from sparkish.sql.settings import SqlSettings
from sparkish.sql.sources.duckdb_files import is_native_file
from sparkish.sql.sources.file_format import ColumnStatistics, FileErrorPolicy, SplitReader
from sparkish.sql.sources.packing import map_splits, pack_files
from sparkish.sql.sources.parquet.footers import list_row_group_offsets, read_footer
from sparkish.sql.sources.parquet.key_ranges import read_key_ranges
from sparkish.sql.sources.parquet.reader import ParquetReader
from sparkish.sql.sources.parquet.schema import SchemaOptions, infer_file_schema, merge_types
from sparkish.sql.sources.parquet.statistics import FileSummary, combine_columns, sample_evenly
from sparkish.storage.input_file import InputFile
from sparkish.storage.splits import Split

if TYPE_CHECKING:
    from sparkish.api.context import SparkContext

_REBASE_MODES = ("corrected", "exception", "legacy")
MAX_SAMPLED_FILES = 8
# Over all sampled files. Summarizing a column of one file takes about 0.1 ms.
_MAX_SAMPLED_COLUMNS = 1000
# A job reads the footers of more files than this.
_MAX_DRIVER_FOOTERS = 32
# The assumed size of a value in a file whose footer the driver cannot read.
_DEFAULT_STORED_VALUE_BYTES = 4


class ParquetFormat:
    name = "parquet"

    def __init__(
        self, context: SparkContext, settings: SqlSettings, options: Options, error_policy: FileErrorPolicy
    ) -> None:
        rebase_modes = {
            options.get_choice("datetimeRebaseMode", _REBASE_MODES, settings.datetime_read_rebase_mode),
            options.get_choice("int96RebaseMode", _REBASE_MODES, settings.int96_read_rebase_mode),
        }
        self._assumes_legacy_calendar = rebase_modes != {"corrected"}
        self._context = context
        self._settings = settings
        self._error_policy = error_policy
        self._merges_schemas = options.get_boolean("mergeSchema", settings.merges_parquet_schemas)
        self._summaries: dict[InputFile, FileSummary | None] = {}

    def has_parallel_reader(self, files: Sequence[InputFile]) -> bool:
        return all(map(is_native_file, files))

    def infer_schema(self, files: Sequence[InputFile]) -> StructType | None:
        files = sorted((file for file in files if file.size), key=lambda file: file.path)
        if not self._merges_schemas:
            return next((schema for file in files for schema in self._read_schemas([file])), None)
        schemas = self._read_schemas(files)
        merge = partial(merge_types, is_case_sensitive=self._settings.is_case_sensitive)
        return reduce(merge, schemas) if schemas else None  # type: ignore[arg-type]

    def check_schema(self, schema: StructType) -> None:
        reject_types(schema, (CalendarIntervalType,), self.name)

    def split_file(self, file: InputFile, max_bytes: int) -> Sequence[Split]:
        offsets = list(range(0, file.size, max_bytes))
        if file.filesystem.host is None:
            # The task reports or skips a file that cannot be read.
            with suppress(OSError):
                starts = set(list_row_group_offsets(read_footer(file))[1:])
                offsets = sorted({0, *(start for start in starts if start < file.size)})
        return [Split(file, start, end) for start, end in pairwise([*offsets, file.size])]

    def estimate_rows(
        self, files: Sequence[InputFile], schema: StructType, column_indexes: Sequence[int]
    ) -> tuple[float, Sequence[ColumnStatistics]]:
        byte_count = sum(file.size for file in files)
        file_count = max(2, min(MAX_SAMPLED_FILES, _MAX_SAMPLED_COLUMNS // max(1, len(schema))))
        summaries = list(filter(None, map(self._summarize_file, sample_evenly(files, file_count))))
        if summaries:
            sampled_bytes = sum(summary.file.size for summary in summaries)
            row_count = sum(summary.row_count for summary in summaries) * byte_count / sampled_bytes
            with suppress(OSError):
                fields = [schema[index] for index in column_indexes]
                return row_count, [
                    combine_columns(summaries, field, len(files), row_count) for field in fields
                ]
        row_count = byte_count / (_DEFAULT_STORED_VALUE_BYTES * max(1, len(schema)))
        return row_count, [ColumnStatistics(4 * _DEFAULT_STORED_VALUE_BYTES)] * len(column_indexes)

    def read_key_ranges(
        self, file: InputFile, schema: StructType, column_index: int
    ) -> Sequence[KeyRange] | None:
        return read_key_ranges(file, schema[column_index])

    def build_reader(self, schema: StructType, column_indexes: Sequence[int]) -> SplitReader:
        columns = StructType([schema[index] for index in column_indexes])
        return ParquetReader(
            columns, self._settings.is_case_sensitive, self._error_policy, self._assumes_legacy_calendar
        )

    def _read_schemas(self, files: Sequence[InputFile]) -> list[StructType]:
        """Return the schemas of those of `files` that the error policy does not skip."""
        settings = self._settings
        options = SchemaOptions(settings.reads_parquet_binary_as_string, settings.reads_parquet_nanos_as_long)
        read_schema = partial(self._error_policy.call, partial(_read_schema, options))
        if len(files) <= _MAX_DRIVER_FOOTERS and not any(file.filesystem.host for file in files):
            schemas = [read_schema(Split(file, 0, file.size)) for file in files]
        else:
            slot_count = self._context.defaultParallelism
            partitions = pack_files(files, lambda file, _: [Split(file, 0, file.size)], slot_count, settings)
            schemas = map_splits(self._context, "Parquet footers", partitions, read_schema)
        return [schema for schema in schemas if schema is not None]

    def _summarize_file(self, file: InputFile) -> FileSummary | None:
        if file not in self._summaries:
            self._summaries[file] = None
            with suppress(OSError):
                if file.filesystem.host is None and (footer := read_footer(file)).num_rows:
                    self._summaries[file] = FileSummary(file, footer)
        return self._summaries[file]


def _read_schema(options: SchemaOptions, split: Split) -> StructType:
    return infer_file_schema(read_footer(split.file), options)
