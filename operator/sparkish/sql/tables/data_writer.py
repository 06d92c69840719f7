"""Writes the Parquet files of a Delta or Iceberg table.

Tasks write straight into the table's directory. Every file has a random name, and is part of the table only
once a commit lists it, so a failed or superseded attempt can harm nothing.
"""

import itertools
import logging
import posixpath
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql.types import StructType

from sparkish.api.jobs import run_job
from sparkish.compute.runtime import record_output, worker_state
from sparkish.errors import OutputError
from sparkish.sql.execution.stage import TaskSession
from sparkish.sql.logical.expressions import Expression, create_alias
from sparkish.sql.logical.plan import LogicalPlan, Project
from sparkish.sql.sources.file_writer import split_into_files
from sparkish.sql.sources.formats import parse_options
from sparkish.sql.sources.parquet.encoder import build_parquet_encoder
from sparkish.sql.sources.partition_grouping import PartitionValues
from sparkish.sql.sources.partition_names import format_partition_directory
from sparkish.sql.tables.table import TableSession
from sparkish.storage.filesystem import FileSystem, LocalFileSystem
from sparkish.util.standard_descriptors import reserve_standard_descriptors


class DataFileLayout(msgspec.Struct, frozen=True, kw_only=True):
    """Where and how to store the rows of a plan. The expressions refer to that plan's output."""

    filesystem: FileSystem
    directory: str
    # The stored columns, and their names and field ids.
    columns: Sequence[Expression]
    stored_schema: StructType
    # Each file has rows with equal values of the strings `partition_texts`, which also name its directory.
    partition_names: Sequence[str] = ()
    partition_texts: Sequence[Expression] = ()
    # Runs in the task. Takes `partition_names` and a file's texts, and returns its relative directory.
    format_directory: Callable[[Sequence[str], PartitionValues], str] = format_partition_directory
    # Runs in the task, with the footer of each file. It and its result are picklable.
    summarize: Callable[[pq.FileMetaData], Any]
    # A task starts another file after the row group that exceeds this size.
    max_file_bytes: int = 1 << 30


class WrittenFile(NamedTuple):
    # Relative to the layout's directory, and not URL-encoded.
    path: str
    size: int
    row_count: int
    # Unlike the directory's name, these tell a null from an empty string.
    partition_texts: PartitionValues
    summary: Any


def write_data_files(
    session: TableSession, plan: LogicalPlan, layout: DataFileLayout, options: Mapping[str, str]
) -> list[WrittenFile]:
    """Run `plan`, and return the files of exactly one attempt of each task. No file is empty.

    This honours the options `compression` and `maxRecordsPerFile`.
    """
    executor, parsed_options = session.create_executor(), parse_options(options)
    encoder = build_parquet_encoder(layout.columns, layout.stored_schema, parsed_options, executor.settings)
    writer = _DataFileWriter(
        msgspec.structs.replace(layout, columns=(), stored_schema=StructType(), partition_texts=()),
        encoder.encode,
        encoder.extension,
        parsed_options.get_integer("maxRecordsPerFile", executor.settings.max_records_per_file),
    )
    columns = (*layout.partition_texts, *encoder.columns)
    plan = Project(plan, tuple(create_alias(column, "output") for column in columns))
    destination = f"Write to {layout.filesystem.get_url(layout.directory)}"
    files: list[WrittenFile] = run_job(
        executor.build_rdd(plan, writer, is_native=True, destination=destination)
    )
    if isinstance(layout.filesystem, LocalFileSystem):
        _require_shared_files(layout, files)
    return files


def remove_data_files(layout: DataFileLayout, files: Iterable[WrittenFile]) -> None:
    """Delete `files`, which no commit may list. An error is only logged, so that it masks no other."""
    _remove_files(layout, [file.path for file in files])


def _remove_files(layout: DataFileLayout, relative_paths: Sequence[str]) -> None:
    try:
        layout.filesystem.remove_files([f"{layout.directory}/{path}" for path in relative_paths])
    except OSError as error:
        url = layout.filesystem.get_url(layout.directory)
        logging.getLogger("sparkish").warning("Could not remove uncommitted files from %s: %s", url, error)


def _require_shared_files(layout: DataFileLayout, files: Sequence[WrittenFile]) -> None:
    for file in files:
        if layout.filesystem.get_status(path := f"{layout.directory}/{file.path}") is None:
            remove_data_files(layout, files)
            raise OutputError(
                f"The driver cannot find {layout.filesystem.get_url(path)}, which an executor wrote. "
                "The table is unchanged. Keep it on a volume that all pods mount, or in an object store."
            )


class _DataFileWriter(msgspec.Struct, frozen=True):
    """Consumes a query whose first columns are the partition texts, and the rest are stored."""

    layout: DataFileLayout
    encode: Callable[[Iterator[pa.RecordBatch]], Iterable[bytes]]
    extension: str
    max_rows_per_file: int

    def __call__(self, session: TaskSession, sql: str) -> list[WrittenFile]:
        task, names = worker_state.task, self.layout.partition_names
        assert task
        reserve_standard_descriptors()
        files, paths = [], []
        try:
            for values, _, batches in split_into_files(session, sql, len(names), self.max_rows_per_file):
                for first_batch in batches:
                    name = f"part-{task.partition:05}-{uuid.uuid4()}-c000{self.extension}"
                    paths.append(posixpath.join(self.layout.format_directory(names, values), name))
                    files.append(self._write_file(paths[-1], values, itertools.chain([first_batch], batches)))
            task.claim_commit()
        except BaseException:
            _remove_files(self.layout, paths)
            raise
        return files

    def _write_file(
        self, relative_path: str, values: PartitionValues, batches: Iterator[pa.RecordBatch]
    ) -> WrittenFile:
        """Write `batches` until they end or the file is full, and leave the others unread."""
        filesystem, path = self.layout.filesystem, f"{self.layout.directory}/{relative_path}"
        size, block = 0, b""

        def read_batch() -> pa.RecordBatch | None:
            return next(batches, None) if size < self.layout.max_file_bytes else None

        filesystem.make_directory(posixpath.dirname(path))
        with filesystem.create_file(path) as stream:
            for block in self.encode(iter(read_batch, None)):
                stream.write(block)
                size += len(block)
        # The last block ends with the footer.
        footer = pq.read_metadata(pa.BufferReader(block))
        record_output(size, footer.num_rows)
        return WrittenFile(relative_path, size, footer.num_rows, values, self.layout.summarize(footer))
