"""The `DataSource` of a table of plain files, which lists the table's files for each query."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from msgspec.structs import replace
from pyspark.sql.types import StructType

from sparkish.sql.errors import AnalysisError
from sparkish.sql.logical.source import Statistics, VersionedSource
from sparkish.sql.sources.file_index import FileIndex, list_file_index
from sparkish.sql.sources.file_source import FileSource
from sparkish.sql.sources.formats import load_source, parse_options
from sparkish.storage.filesystem import normalize_url, resolve_url
from sparkish.storage.globs import escape_wildcards
from sparkish.storage.input_file import InputFile
from sparkish.storage.urls import is_inside, redact_url

if TYPE_CHECKING:
    from sparkish.sql.catalog.file_table import FileTable
    from sparkish.sql.execution.stage import Input
    from sparkish.sql.logical.plan import Scan


class FileTableSource(VersionedSource):
    """The files of `table` in an analyzed plan. Each query replaces it with a `FileSource`."""

    has_parallel_reader = False

    def __init__(self, table: FileTable, options: Mapping[str, str]) -> None:
        self._table = table
        self._options = options
        self.name = f"FileScan {table.definition.provider} {table.name}"
        self.schema = table.schema

    def pin_scan(self, scan: Scan, pinned_versions: dict[Any, Any]) -> Scan:
        key = self.name, frozenset(self._options.items())
        if key not in pinned_versions:
            pinned_versions[key] = load_table_files(self._table.reload(), self._options)
        source = pinned_versions[key]
        indexes = {(field.name, field.dataType.simpleString()): i for i, field in enumerate(source.schema)}
        fields = [self.schema[index] for index in scan.column_indexes]
        try:
            column_indexes = tuple(indexes[field.name, field.dataType.simpleString()] for field in fields)
        except KeyError as error:
            raise AnalysisError(
                "INCOMPATIBLE_COLUMN_CHANGES_AFTER_ANALYSIS",
                f"The column `{error.args[0][0]}` of {self._table.name} has changed since this DataFrame was "
                "created. Read the table again.",
            ) from None
        return replace(scan, source=source, column_indexes=column_indexes)

    def estimate_statistics(self, scan: Scan) -> Statistics:
        pinned = self.pin_scan(scan, {})
        return pinned.source.estimate_statistics(pinned)

    def plan_input(self, scan: Scan, slot_count: int | None) -> Input:
        pinned = self.pin_scan(scan, {})
        return pinned.source.plan_input(pinned, slot_count)

    def list_input_files(self) -> list[str]:
        return load_table_files(self._table.reload(), self._options).list_input_files()

    def is_inside(self, directory_url: str) -> bool:
        url = normalize_url(self._table.location, self._table.session.context._driver.conf)
        return is_inside(url, directory_url)

    def refresh_files(self) -> None:
        """Do nothing: each query lists the files."""


def load_table_files(table: FileTable, options: Mapping[str, str]) -> FileSource:
    session, options = table.session, table.merge_options(options)
    file_index = index_table_files(table, options)
    return load_source(
        session.context, session.settings, table.format, [table.location], table.schema, options, file_index
    )


def index_table_files(table: FileTable, options: Mapping[str, str]) -> FileIndex:
    """List the files of `table`. As in Spark, only the partitions that the catalog knows are read."""
    if not table.layout.schema:
        return _list_directory(table, table.location, options)
    options = {**options, "recursivefilelookup": "true"}
    root_path = resolve_url(table.location, table.session.context._driver.conf)[1]
    files_by_path: dict[str, list[InputFile]] = {}
    for file in _list_directory(table, table.location, options).files:
        components = posixpath.relpath(file.path, root_path).split("/")
        files_by_path.setdefault("/".join(components[: len(table.layout.schema)]), []).append(file)
    files: list[InputFile] = []
    partition_indexes: list[int] = []
    for index, (name, location) in enumerate(table.record.partitions.items()):
        partition_files = (
            _list_directory(table, location, options).files if location else files_by_path.get(name, [])
        )
        files += partition_files
        partition_indexes += [index] * len(partition_files)
    indexes = pa.array(partition_indexes, pa.int64())
    values = [array.take(indexes) for array in table.layout.parse_values(list(table.record.partitions))]
    return FileIndex(table.name, files, table.layout.schema, values)


def _list_directory(table: FileTable, url: str, options: Mapping[str, str]) -> FileIndex:
    """As in Spark, a missing directory has no files."""
    session = table.session
    # The user's pattern in an external table's location selects files, as it does in `spark.read`.
    pattern = escape_wildcards(url) if table.record.is_managed else url
    try:
        index = list_file_index(
            session.context, session.settings, [pattern], table.schema, parse_options(options)
        )
    except AnalysisError as error:
        if error.condition != "PATH_NOT_FOUND":
            raise
        return FileIndex(redact_url(url), [], StructType(), [])
    return index._replace(location=table.name)
