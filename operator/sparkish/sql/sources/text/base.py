"""What the `FileFormat`s of CSV, JSON and text share: splitting, estimates and inference jobs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from pyspark.sql.types import StructType

from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.records.settings import RecordSettings
from sparkish.sql.settings import SqlSettings
from sparkish.sql.sources.duckdb_files import disable_read_ahead
from sparkish.sql.sources.file_format import ColumnStatistics, FileErrorPolicy
from sparkish.sql.sources.packing import map_partitions, pack_files
from sparkish.sql.sources.text.chunks import TextLayout, group_chunks
from sparkish.storage.compression import READ_SIZE, is_compressed
from sparkish.storage.input_file import InputFile
from sparkish.storage.splits import Split, split_by_size

if TYPE_CHECKING:
    from sparkish.api.context import SparkContext

T = TypeVar("T")

# The driver infers the schema of this much data faster than a job can.
_MAX_DRIVER_BYTES = 1 << 20
_MAX_DRIVER_FILES = 16
_ASSUMED_COMPRESSION_RATIO = 5
_ASSUMED_FIELD_BYTES = 12
_MIN_VALUE_BYTES = 8


class TextualFormat:
    """The base of a `FileFormat` whose files have the given `layout`."""

    def __init__(
        self, context: SparkContext, settings: SqlSettings, layout: TextLayout, error_policy: FileErrorPolicy
    ) -> None:
        self._context = context
        self._settings = settings
        self._layout = layout
        self._error_policy = error_policy
        self._line_bytes: float | None = None

    def has_parallel_reader(self, files: Sequence[InputFile]) -> bool:
        return False

    def split_file(self, file: InputFile, max_bytes: int) -> Sequence[Split]:
        return (
            split_by_size(max_bytes, [file])
            if self._layout.is_splittable(file)
            else [Split(file, 0, file.size)]
        )

    def estimate_rows(
        self, files: Sequence[InputFile], schema: StructType, column_indexes: Sequence[int]
    ) -> tuple[float, Sequence[ColumnStatistics]]:
        column_count = max(1, len(schema))
        if self._line_bytes is None and files:
            self._line_bytes = _measure_line_bytes(files[0])
        line_bytes = self._line_bytes or _ASSUMED_FIELD_BYTES * column_count
        byte_count = sum(
            file.size * (_ASSUMED_COMPRESSION_RATIO if is_compressed(file.url) else 1) for file in files
        )
        column = ColumnStatistics(max(_MIN_VALUE_BYTES, line_bytes / column_count))
        return byte_count / line_bytes, [column] * len(column_indexes)

    def _infer_types(
        self,
        name: str,
        files: Sequence[InputFile],
        read_chunks: Callable[[Split], Iterable[bytes]],
        infer_types: Callable[[Iterable[bytes]], T],
    ) -> list[T]:
        """Return `infer_types` of consecutive parts of the chunks that `read_chunks` finds in `files`."""
        infer = partial(_infer_partition_types, self._layout, self._error_policy, read_chunks, infer_types)
        # A CSV column's type depends on the order of a partition's values. Spark reads larger files first.
        files = sorted(
            (file for file in files if file.size), key=lambda file: (file.filesystem.host or "", -file.size)
        )
        partitions = pack_files(files, self.split_file, self._context.defaultParallelism, self._settings)
        if (
            len(files) <= _MAX_DRIVER_FILES
            and sum(file.size for file in files) <= _MAX_DRIVER_BYTES
            and not any(file.filesystem.host for file in files)
        ):
            return [result for items in partitions for result in infer(item.split for item in items)]
        return map_partitions(self._context, name, partitions, infer)


def _infer_partition_types(
    layout: TextLayout,
    error_policy: FileErrorPolicy,
    read_chunks: Callable[[Split], Iterable[bytes]],
    infer_types: Callable[[Iterable[bytes]], T],
    splits: Iterable[Split],
) -> list[T]:
    def read_guarded(split: Split) -> Iterator[bytes]:
        with error_policy.handle_errors():
            yield from read_chunks(split)

    if layout.is_whole_file:
        results = (error_policy.call(lambda split: infer_types(read_chunks(split)), item) for item in splits)
        return [result for result in results if result is not None]
    groups = group_chunks(layout, list(splits), read_guarded)
    return [infer_types(b"\n".join(chunk for _, chunk in group) for group in groups)]


def select_columns(schema: StructType, column_indexes: Sequence[int], settings: RecordSettings) -> StructType:
    """Return the fields that a scan reads."""
    selected = StructType([schema[index] for index in column_indexes])
    if selected.names == [settings.corrupt_record_column]:
        raise AnalysisError(
            "UNSUPPORTED_FEATURE.QUERY_ONLY_CORRUPT_RECORD_COLUMN",
            f"A query cannot read only `{settings.corrupt_record_column}`, since the columns that it reads "
            "determine which records are malformed. Read other columns too, or cache the DataFrame first.",
        )
    return selected


def _measure_line_bytes(file: InputFile) -> float:
    """Return the average size of the first lines of `file`, or 0 if the driver cannot read them."""
    if file.filesystem.host or is_compressed(file.url):
        return 0
    with suppress(OSError), file.open() as stream:
        disable_read_ahead(stream)
        sample = stream.read(READ_SIZE)
        return len(sample) / max(1, sample.count(b"\n"))
    return 0
