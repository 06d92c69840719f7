"""The entry point of `DataFrameWriter`: plans the writing of files, runs it, and commits them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace
from pyspark.sql import types

from sparkish.api.jobs import run_job
from sparkish.settings.storage import WRITE_SUCCESS_MARKER
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.records.options import Options
from sparkish.sql.functions.records.schemas import refuse_variants, require_unique_names
from sparkish.sql.logical.builders import build_call
from sparkish.sql.logical.expressions import Expression, create_alias
from sparkish.sql.logical.plan import LogicalPlan, Project
from sparkish.sql.settings import SqlSettings
from sparkish.sql.sources.file_format import FileEncoder
from sparkish.sql.sources.file_writer import FileWriter
from sparkish.sql.sources.formats import parse_options, resolve_format_name
from sparkish.sql.sources.parquet.encoder import build_parquet_encoder
from sparkish.sql.sources.text.encoders import build_csv_encoder, build_json_encoder, build_text_encoder
from sparkish.sql.types.constants import STRING
from sparkish.sql.types.ddl import format_type
from sparkish.storage.committer import OutputCommitter, StagedPart
from sparkish.storage.filesystem import resolve_url
from sparkish.storage.output_layout import AppAttempt, SaveMode
from sparkish.storage.urls import qualify_url, redact_url

if TYPE_CHECKING:
    from sparkish.api.context import SparkContext
    from sparkish.sql.planner.executor import QueryExecutor

_ENCODERS: dict[
    str, Callable[[Sequence[Expression], types.StructType, Options, SqlSettings], FileEncoder]
] = {
    "parquet": build_parquet_encoder,
    "csv": build_csv_encoder,
    "json": build_json_encoder,
    "text": build_text_encoder,
}
_SAVE_MODES: dict[str, SaveMode] = {
    "append": "append",
    "overwrite": "overwrite",
    "ignore": "create",
    "error": "create",
    "errorifexists": "create",
    "default": "create",
}


class FileWrite:
    """A validated plan to write the rows of `plan` as files. It says nothing of where they are committed."""

    def __init__(
        self,
        plan: LogicalPlan,
        schema: types.StructType,
        format: str,
        options: Options,
        partition_columns: Sequence[str],
        settings: SqlSettings,
    ) -> None:
        require_unique_names(schema, settings.is_case_sensitive)
        refuse_variants(schema, "files")
        partition_indexes = _find_partition_indexes(schema, partition_columns, settings)
        data_indexes = [index for index in range(len(schema)) if index not in partition_indexes]
        if not data_indexes:
            condition = (
                "ALL_PARTITION_COLUMNS_NOT_ALLOWED" if schema else "EMPTY_SCHEMA_NOT_SUPPORTED_FOR_DATASOURCE"
            )
            raise AnalysisError(condition, "A file needs at least one column that is not a partition column.")
        self._encoder = _ENCODERS[resolve_format_name(format)](
            [plan.output[index] for index in data_indexes],
            types.StructType([schema[index] for index in data_indexes]),
            options,
            settings,
        )
        cast_settings = replace(settings, time_zone=options.get_string("timeZone", settings.time_zone))
        partition_texts = [
            build_call(
                "nullif",
                "nullif({0}, '')",
                [build_cast(plan.output[index], STRING, cast_settings)],
                STRING,
                True,
            )
            for index in partition_indexes
        ]
        columns = [*partition_texts, *self._encoder.columns]
        self._plan = Project(plan, tuple(create_alias(column, "output") for column in columns))
        self._partition_names = list(partition_columns)
        self._max_rows_per_file = options.get_integer("maxRecordsPerFile", settings.max_records_per_file)

    def stage_files(self, executor: QueryExecutor, committer: OutputCommitter) -> list[StagedPart]:
        """Run the query, and return the files that exactly one attempt of each task has written."""
        extension, _, encode = self._encoder
        writer = FileWriter(
            committer, encode, extension, committer.job_id, self._partition_names, self._max_rows_per_file
        )
        return run_job(
            executor.build_rdd(self._plan, writer, is_native=True, destination=f"Write to {committer.url}")
        )


def save_plan(
    executor: QueryExecutor,
    plan: LogicalPlan,
    schema: types.StructType,
    format: str,
    path: str | None,
    mode: str,
    options: Mapping[str, str],
    partition_columns: Sequence[str],
    is_managed: bool = False,
) -> list[str]:
    """Save the rows of `plan` in the directory `path`, or at the option `path`.

    Return the relative paths of the new files. `is_managed` says that `path` is in a managed table.
    Existing files change only after all new ones are staged, so `plan` may read the files that it replaces.
    """
    parsed_options, settings = parse_options(options), executor.settings
    write = FileWrite(plan, schema, format, parsed_options, partition_columns, settings)
    path = path or parsed_options.find("path")
    if not path:
        raise AnalysisError("INVALID_OPTIONS.MISSING_PATH", f"Saving as {format} needs a path.")
    save_mode = _SAVE_MODES.get(mode.lower())
    if save_mode is None:
        raise AnalysisError(
            "INVALID_SAVE_MODE", f"The save mode {mode} is not one of {', '.join(_SAVE_MODES)}."
        )
    scope = parsed_options.get_choice(
        "partitionOverwriteMode", ("static", "dynamic"), settings.partition_overwrite_mode
    )
    if save_mode == "overwrite" and scope == "dynamic" and partition_columns:
        save_mode = "overwrite_partitions"
    committer = _create_committer(executor.context, path, save_mode, is_managed)
    with committer.abort_on_error():
        try:
            committer.setup_job()
        except FileExistsError:
            if mode.lower() != "ignore":
                raise AnalysisError(
                    "PATH_ALREADY_EXISTS",
                    f'{redact_url(path)} already exists. To replace it, use mode("overwrite").',
                ) from None
            committer.abort_job()
            return []
        parts = write.stage_files(executor, committer)
        committer.commit_job(parts)
    return [part.name for part in parts]


def _create_committer(context: SparkContext, path: str, mode: SaveMode, is_managed: bool) -> OutputCommitter:
    driver = context._driver
    filesystem, directory = resolve_url(qualify_url(path, driver.conf), driver.conf)
    owner = AppAttempt(driver.app_uid, driver.attempt)
    mark_success = WRITE_SUCCESS_MARKER.read(driver.conf)
    return OutputCommitter(
        filesystem, directory, owner, mode, is_table=True, is_managed=is_managed, mark_success=mark_success
    )


def _find_partition_indexes(
    schema: types.StructType, names: Sequence[str], settings: SqlSettings
) -> list[int]:
    normalize = str if settings.is_case_sensitive else str.lower
    indexes_by_name = {normalize(name): index for index, name in enumerate(schema.names)}
    indexes = []
    for name in names:
        index = indexes_by_name.get(normalize(name))
        if index is None:
            raise AnalysisError(
                "PARTITION_COLUMN_NOT_FOUND_IN_SCHEMA",
                f"The partition column `{name}` is not in {schema.simpleString()}.",
            )
        if index in indexes:
            raise AnalysisError("COLUMN_ALREADY_EXISTS", f"The partition column `{name}` is listed twice.")
        if not isinstance(data_type := schema[index].dataType, types.AtomicType):
            raise AnalysisError(
                "INVALID_PARTITION_COLUMN_DATA_TYPE",
                f"The partition column `{name}` cannot have the type {format_type(data_type)}.",
            )
        indexes.append(index)
    return indexes
