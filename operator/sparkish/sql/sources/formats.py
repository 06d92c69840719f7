"""The entry point of `DataFrameReader`: the table of file formats, and the creation of a source."""

from __future__ import annotations

import pkgutil
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace
from pyspark.sql.types import StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.records.options import Options
from sparkish.sql.functions.records.schemas import refuse_variants, require_unique_names
from sparkish.sql.settings import SqlSettings
from sparkish.sql.sources.file_format import FileErrorPolicy, FileFormat
from sparkish.sql.sources.file_index import FileIndex, list_file_index
from sparkish.sql.sources.file_source import FileSource
from sparkish.sql.types.nested import make_nullable
from sparkish.storage.filesystem import normalize_url

if TYPE_CHECKING:
    from sparkish.api.context import SparkContext

# The class of each format, which is imported on first use.
_FORMATS = {
    "parquet": "parquet.format:ParquetFormat",
    "csv": "text.csv:CsvFormat",
    "json": "text.json:JsonFormat",
    "text": "text.plain:TextFormat",
}
# Spark passes the options with these prefixes to Hadoop.
_HADOOP_OPTION_PREFIXES = ("fs.", "dfs.", "io.", "hadoop.", "mapreduce.", "mapred.", "parquet.")
# These tune the buffers of the JVM's readers and writers, and change no value.
_TUNING_OPTIONS = ("parquet.block.size", "parquet.page.size", "parquet.enable.dictionary", "inputbuffersize")


def load_source(
    context: SparkContext,
    settings: SqlSettings,
    format: str,
    paths: Sequence[str],
    schema: StructType | None,
    options: Mapping[str, str],
    file_index: FileIndex | None = None,
) -> FileSource:
    """Return the files at `paths`, and at the option `path`. Without `schema`, this may run a job.

    `file_index` is their listing, if the caller has it.
    """
    parsed_options = parse_options(options)
    settings = replace(settings, time_zone=parsed_options.get_string("timeZone", settings.time_zone))
    error_policy = FileErrorPolicy(
        parsed_options.get_boolean("ignoreCorruptFiles", settings.ignores_corrupt_files),
        parsed_options.get_boolean("ignoreMissingFiles", settings.ignores_missing_files),
    )
    format_class = pkgutil.resolve_name(f"{__package__}.{_FORMATS[resolve_format_name(format)]}")
    file_format: FileFormat = format_class(context, settings, parsed_options, error_policy)
    if (path := parsed_options.find("path")) is not None and path not in paths:
        paths = [*paths, path]
    file_index = file_index or list_file_index(context, settings, paths, schema, parsed_options)
    if schema is None:
        data_schema = file_format.infer_schema(file_index.files)
        if data_schema is None:
            raise AnalysisError(
                "UNABLE_TO_INFER_SCHEMA",
                f"Unable to infer schema: '{file_index.location}' has no {file_format.name} data. "
                "Specify a schema.",
            )
    else:
        require_unique_names(schema, settings.is_case_sensitive)
        data_schema = StructType([f for f in schema if f.name not in file_index.partition_schema.names])
    require_unique_names(data_schema, settings.is_case_sensitive)
    refuse_variants(data_schema, "files")
    file_format.check_schema(data_schema)
    root_urls = [normalize_url(path, context._driver.conf) for path in paths]

    def list_files(source_schema: StructType) -> FileIndex:
        return _drop_empty_files(list_file_index(context, settings, paths, source_schema, parsed_options))

    return FileSource(
        file_format,
        _drop_empty_files(file_index),
        make_nullable(data_schema),
        settings,
        root_urls,
        list_files,
    )


def _drop_empty_files(file_index: FileIndex) -> FileIndex:
    return file_index.select_files([index for index, file in enumerate(file_index.files) if file.size])


def resolve_format_name(format: str) -> str:
    """Return the short name for a name such as `CSV` or `com.databricks.spark.csv`."""
    name = format.lower().removeprefix("org.apache.spark.sql.").removeprefix("com.databricks.spark.")
    if name not in _FORMATS:
        raise UnsupportedError(f"The format {format} is not supported. Use one of {', '.join(_FORMATS)}.")
    return name


def parse_options(values: Mapping[str, str]) -> Options:
    options = Options(values)
    for name in options.get_names():
        if name in _TUNING_OPTIONS:
            warnings.warn(f"The option {name} tunes the JVM, and has no effect.", stacklevel=1)
        elif name.startswith(_HADOOP_OPTION_PREFIXES):
            raise UnsupportedError(
                f"The Hadoop option {name} is not supported. Use the spark.hadoop.* settings."
            )
    return options
