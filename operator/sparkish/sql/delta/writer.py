"""Runs one write: has tasks write its files, and commits them with the files that it removes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace
from pyspark.sql.types import StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.delta import schemas
from sparkish.sql.delta.actions import AddFile, ChangeFile, RemoveFile
from sparkish.sql.delta.log import DeltaLog, encode_path
from sparkish.sql.delta.metadata import TableMetadata
from sparkish.sql.delta.options import parse_write_options, take_app_transaction
from sparkish.sql.delta.partition_values import (
    build_partition_text,
    check_partition_texts,
    format_partition_texts,
)
from sparkish.sql.delta.properties import read_target_file_size
from sparkish.sql.delta.snapshot import DeltaSnapshot
from sparkish.sql.delta.statistics import LeafColumn, StatisticsCollector, list_leaf_columns
from sparkish.sql.delta.transaction import Commit, ConflictError, ReadSet, Transaction, get_time_millis
from sparkish.sql.errors import AnalysisError
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import SortOrder
from sparkish.sql.logical.plan import LogicalPlan, Repartition
from sparkish.sql.tables.data_writer import DataFileLayout, WrittenFile, remove_data_files, write_data_files
from sparkish.sql.tables.snapshot import SnapshotFiles
from sparkish.sql.tables.table import RowChanges, TableSession
from sparkish.sql.types.constants import NULL, STRING

_CHANGE_DIRECTORY = "_change_data"
_DEFAULT_INDEXED_COLUMN_COUNT = 32
_NAME_PART = r"`((?:[^`]|``)*)`|([^`.,\s]+)"
# The names under which the history of each operation has the counts and sizes of added and removed files.
_FILE_METRIC_NAMES = {
    "MERGE": ("numTargetFilesAdded", "numTargetBytesAdded", "numTargetFilesRemoved", "numTargetBytesRemoved"),
    **dict.fromkeys(
        ("UPDATE", "DELETE", "OPTIMIZE"),
        ("numAddedFiles", "numAddedBytes", "numRemovedFiles", "numRemovedBytes"),
    ),
}
_WRITE_METRIC_NAMES = ("numFiles", "numOutputBytes", "numRemovedFiles", "numRemovedBytes")


class DeltaWriter:
    """One write on top of `snapshot`, after which the table has `metadata`.

    Call `write_files` at most once, and then `commit_files`. Unless `is_idempotent`, as for `ALTER TABLE`,
    the write neither checks nor records the session's `txnVersion`.
    """

    def __init__(
        self,
        session: TableSession,
        log: DeltaLog,
        snapshot: DeltaSnapshot | None,
        metadata: TableMetadata,
        options: Mapping[str, str],
        is_idempotent: bool,
    ) -> None:
        self._session = session
        self._log = log
        self._snapshot = snapshot
        self._metadata = metadata
        self._changes_metadata = snapshot is None or metadata != snapshot.metadata
        self._file_options = options
        self._options = parse_write_options(options, session.conf.values, metadata.properties)
        self._app_transaction = take_app_transaction(options, session.conf) if is_idempotent else None
        self._files: list[WrittenFile] = []
        self._change_files: list[ChangeFile] = []
        self._job_outputs: list[tuple[DataFileLayout, list[WrittenFile]]] = []
        self._partition_names = metadata.physical_partition_names
        if self._changes_metadata and not self._options.changes_data:
            raise AnalysisError(
                "DELTA_DATA_CHANGE_FALSE", "A write with dataChange=false cannot create or alter a table."
            )

    def is_already_committed(self) -> bool:
        """Return whether the table has seen this write's `txnVersion`, or a later one."""
        transaction = self._app_transaction
        if transaction is None or self._snapshot is None:
            return False
        committed_version = self._snapshot.find_app_version(transaction.app_id)
        return committed_version is not None and committed_version >= transaction.version

    def write_files(self, plan: LogicalPlan) -> Sequence[WrittenFile]:
        """Write the rows of `plan`, which has the columns of the table's new schema."""
        layout = self._build_layout(plan)
        if self._options.optimizes_write and layout.partition_texts:
            # Each partition's rows go to one task, which writes them to as few files as it can.
            plan = Repartition(plan, "hash", None, tuple(map(SortOrder, layout.partition_texts)))
        self._files = self._run_job(plan, layout)
        return self._files

    def write_change_files(self, changes: Sequence[RowChanges]) -> None:
        """Write the change data feed of this commit."""
        for change_type, plan in changes:
            layout = self._build_layout(plan)
            layout = replace(
                layout,
                directory=f"{layout.directory}/{_CHANGE_DIRECTORY}",
                columns=[*layout.columns, build_literal(change_type, STRING)],
                stored_schema=StructType([*layout.stored_schema, schemas.CHANGE_TYPE_FIELD]),
                summarize=StatisticsCollector(()),
            )
            self._change_files += [
                ChangeFile(
                    encode_path(f"{_CHANGE_DIRECTORY}/{file.path}"),
                    self._name_partition_texts(file),
                    file.size,
                    False,
                )
                for file in self._run_job(plan, layout)
            ]

    def _run_job(self, plan: LogicalPlan, layout: DataFileLayout) -> list[WrittenFile]:
        """Write the rows of `plan`. If that fails, remove the files of all jobs of this write."""
        codec = self._metadata.properties.get("delta.parquet.compression.codec")
        options = {"compression": codec, **self._file_options} if codec else self._file_options
        try:
            files = write_data_files(self._session, plan, layout, options)
            self._job_outputs.append((layout, files))
            for texts in {file.partition_texts for file in files}:
                check_partition_texts(self._metadata.partition_fields, texts)
        except Exception:
            self._remove_files()
            raise
        return files

    def _remove_files(self) -> None:
        for layout, files in self._job_outputs:
            remove_data_files(layout, files)

    def commit_files(
        self,
        operation: str,
        parameters: Mapping[str, str],
        read_set: ReadSet | None = None,
        removed_files: SnapshotFiles | None = None,
        metrics: Mapping[str, int] | None = None,
    ) -> None:
        """Commit the written files. A write that changes nothing makes no version."""
        changes_data = self._options.changes_data and operation != "OPTIMIZE"
        commit = Commit(
            operation=operation,
            parameters=parameters,
            user_metadata=self._options.user_metadata,
            metadata=self._metadata if self._changes_metadata else None,
            added_files=self._build_add_actions(changes_data),
            removed_files=build_remove_actions(self._snapshot, removed_files, changes_data)
            if self._snapshot and removed_files
            else (),
            change_files=self._change_files,
            app_transaction=self._app_transaction,
            read_set=read_set,
        )
        if not (commit.metadata or commit.added_files or commit.removed_files or commit.app_transaction):
            return
        commit = replace(commit, metrics={**self._compute_metrics(commit), **(metrics or {})})
        try:
            Transaction(self._log, self._snapshot, commit).run()
        except (ConflictError, UnsupportedError):
            # After any other error the commit may have succeeded, so its files must stay.
            self._remove_files()
            raise

    def _build_layout(self, plan: LogicalPlan) -> DataFileLayout:
        metadata, mode = self._metadata, self._metadata.mapping_mode
        columns = dict(zip(metadata.schema.names, plan.output, strict=True))
        partition_names = [field.name for field in metadata.partition_fields]
        # As in Delta, a VOID column is not stored, so that a later write can give it any type.
        data_schema = StructType(
            [f for f in metadata.schema if f.name not in partition_names and f.dataType != NULL]
        )
        stored_schema = schemas.build_stored_schema(data_schema, mode, has_field_ids=mode != "none")
        return DataFileLayout(
            filesystem=self._log.filesystem,
            directory=self._log.directory,
            columns=[columns[name] for name in data_schema.names],
            stored_schema=stored_schema,
            partition_names=self._partition_names,
            partition_texts=[build_partition_text(columns[name]) for name in partition_names],
            summarize=StatisticsCollector(
                _select_indexed_columns(data_schema, stored_schema, metadata.properties)
            ),
            max_file_bytes=read_target_file_size(metadata.properties),
        )

    def _build_add_actions(self, changes_data: bool) -> list[AddFile]:
        timestamp = get_time_millis()
        return [
            AddFile(
                encode_path(file.path),
                self._name_partition_texts(file),
                file.size,
                timestamp,
                changes_data,
                file.summary,
            )
            for file in self._files
        ]

    def _name_partition_texts(self, file: WrittenFile) -> dict[str, str | None]:
        return dict(zip(self._partition_names, file.partition_texts, strict=True))

    def _compute_metrics(self, commit: Commit) -> dict[str, int]:
        added, removed = commit.added_files, commit.removed_files
        if not (added or removed):
            return {}
        values = len(added), sum(f.size for f in added), len(removed), sum(f.size or 0 for f in removed)
        names = _FILE_METRIC_NAMES.get(commit.operation, _WRITE_METRIC_NAMES)
        metrics = dict(zip(names, values, strict=True))
        if names is _WRITE_METRIC_NAMES or commit.operation == "MERGE":
            metrics["numOutputRows"] = sum(file.row_count for file in self._files)
        if commit.change_files:
            metrics["numAddedChangeFiles"] = len(commit.change_files)
        return metrics


def build_remove_actions(
    snapshot: DeltaSnapshot, files: SnapshotFiles, changes_data: bool
) -> list[RemoveFile]:
    names, timestamp = snapshot.metadata.physical_partition_names, get_time_millis()
    partitions = format_partition_texts(files.file_index)
    return [
        RemoveFile(
            data_file.entry.path,
            changes_data,
            timestamp,
            extended_file_metadata=True,
            partition_values=dict(zip(names, texts, strict=True)),
            size=file.size,
            deletion_vector=data_file.entry.deletion_vector,
        )
        for file, data_file, texts in zip(files.file_index.files, files.data_files, partitions, strict=True)
    ]


def _select_indexed_columns(
    schema: StructType, stored_schema: StructType, properties: Mapping[str, str]
) -> list[LeafColumn]:
    """Return the columns of `stored_schema` that get statistics. `properties` name them as `schema` does."""
    stored_columns = list(list_leaf_columns(stored_schema))
    if (names := properties.get("delta.dataSkippingStatsColumns")) is None:
        count = int(properties.get("delta.dataSkippingNumIndexedCols", _DEFAULT_INDEXED_COLUMN_COUNT))
        return stored_columns if count < 0 else stored_columns[:count]
    paths = [
        [(quoted.replace("``", "`") or plain).lower() for quoted, plain in re.findall(_NAME_PART, name)]
        for name in re.findall(r"(?:`[^`]*`|[^`,])+", names)
    ]
    return [
        stored_column
        for column, stored_column in zip(list_leaf_columns(schema), stored_columns, strict=True)
        if any([name.lower() for name in column.path[: len(path)]] == path for path in paths)
    ]
