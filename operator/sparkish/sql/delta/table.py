"""A Delta table as a `VersionedTable`: its reads, and what each kind of write reads and removes."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from sparkish.errors import UnsupportedError
from sparkish.sql.delta import features, schemas
from sparkish.sql.delta.change_feed import load_change_feed
from sparkish.sql.delta.history import load_past_snapshot
from sparkish.sql.delta.metadata import TableMetadata, apply_change, build_metadata, read_row_rules
from sparkish.sql.delta.options import parse_read_options, warn_ignored_properties
from sparkish.sql.delta.partition_values import format_partition_texts
from sparkish.sql.delta.properties import get_constraints, is_enabled
from sparkish.sql.delta.snapshot import DeltaSnapshot
from sparkish.sql.delta.transaction import ReadSet
from sparkish.sql.delta.writer import DeltaWriter
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.records.options import Options
from sparkish.sql.logical.expressions import Subquery
from sparkish.sql.logical.plan import LogicalPlan, Scan
from sparkish.sql.logical.source import DataSource
from sparkish.sql.logical.traversal import walk_expressions, walk_plans
from sparkish.sql.sources.filters import SourceFilter
from sparkish.sql.syntax import table_definition as td
from sparkish.sql.tables.data_writer import WrittenFile
from sparkish.sql.tables.snapshot import SnapshotFiles
from sparkish.sql.tables.snapshot_source import SnapshotSource
from sparkish.sql.tables.table import FileReplacement, RowRules, TableSession, TableWrite, TimeTravel

_OPERATIONS_BY_CHANGE: dict[type[td.TableChange], str] = {
    td.AddColumn: "ADD COLUMNS",
    td.DropColumn: "DROP COLUMNS",
    td.RenameColumn: "RENAME COLUMN",
}


class DeltaTable:
    """The table as of `snapshot`. If `is_time_travel`, its path named that version, and it is read-only."""

    def __init__(self, session: TableSession, snapshot: DeltaSnapshot, is_time_travel: bool = False) -> None:
        self._session = session
        self._snapshot = snapshot
        self._latest_snapshot = snapshot
        self._metadata = snapshot.metadata
        self._is_time_travel = is_time_travel
        self.name = snapshot.url

    @property
    def definition(self) -> td.TableDefinition:
        metadata = self._metadata
        return td.TableDefinition(
            schema=schemas.remove_metadata(metadata.schema, schemas.STORAGE_KEY_PREFIXES),
            provider="delta",
            partitioning=tuple(
                td.Transform("identity", (field.name,)) for field in metadata.partition_fields
            ),
            location=self._snapshot.url,
            properties=metadata.properties,
            comment=metadata.action.description,
        )

    def get_snapshot(self) -> DeltaSnapshot:
        return self._snapshot

    def get_row_rules(self) -> RowRules:
        return read_row_rules(self._metadata)

    def create_source(self, options: Mapping[str, str], time_travel: TimeTravel | None) -> DataSource:
        time_travels = {*parse_read_options(options, self._session.settings), *filter(None, [time_travel])}
        if len(time_travels) + self._is_time_travel > 1:
            raise AnalysisError(
                "DELTA_UNSUPPORTED_TIME_TRAVEL_MULTIPLE_FORMATS",
                f"The read of {self.name} specifies more than one version or timestamp.",
            )
        parsed_options = Options(options)
        if any(parsed_options.get_boolean(name, False) for name in ("readChangeFeed", "readChangeData")):
            if time_travels or self._is_time_travel:
                raise UnsupportedError(
                    "readChangeFeed cannot be combined with time travel. Use endingVersion."
                )
            return load_change_feed(self._session, self._snapshot, parsed_options)
        if time_travels:
            return SnapshotSource(self._session, load_past_snapshot(self._snapshot, time_travels.pop()))
        return SnapshotSource(
            self._session, self._snapshot, None if self._is_time_travel else self._load_latest
        )

    def _load_latest(self) -> DeltaSnapshot:
        self._latest_snapshot = self._latest_snapshot.load_latest()
        return self._latest_snapshot

    def check_writable(self, removes_rows: bool) -> None:
        if self._is_time_travel:
            raise AnalysisError(
                "DELTA_UNSUPPORTED_TIME_TRAVEL_WRITE", f"A past version of {self.name} cannot be written."
            )
        metadata = self._metadata
        features.check_writable(self.name, metadata.protocol, metadata.schema, metadata.properties)
        if removes_rows and is_enabled(metadata.properties, "delta.appendOnly"):
            raise AnalysisError(
                "DELTA_CANNOT_MODIFY_APPEND_ONLY",
                f"{self.name} has the property delta.appendOnly, so its rows cannot be updated or deleted.",
            )

    def write_rows(self, write: TableWrite) -> None:
        is_append, options = write.mode == "append", Options(write.options)
        if not is_append and options.find("replaceWhere") is not None:
            raise UnsupportedError("The option replaceWhere is not supported for this kind of overwrite.")
        self.check_writable(removes_rows=not is_append and options.get_boolean("dataChange", True))
        replaces_schema = write.mode != "append" and options.get_boolean("overwriteSchema", False)
        if replaces_schema and write.mode == "overwrite_partitions":
            raise AnalysisError(
                "DELTA_OVERWRITE_SCHEMA_WITH_DYNAMIC_PARTITION_OVERWRITE",
                "The option overwriteSchema cannot be combined with a dynamic partition overwrite.",
            )
        metadata = self._build_write_metadata(write, replaces_schema)
        writer = self._create_writer(metadata, write.options, is_idempotent=True)
        if writer.is_already_committed():
            return
        files = writer.write_files(write.plan)
        read_set = None
        if write.mode == "overwrite_partitions" and metadata.partition_fields:
            read_set = self._read_partitions(files)
        elif not is_append or self._is_read_by(write.plan):
            read_set = read_matching_files(self._snapshot, ())
        parameters = {
            "mode": "Append" if is_append else "Overwrite",
            "partitionBy": format_json(metadata.action.partition_columns),
        }
        writer.commit_files(
            "WRITE", parameters, read_set, read_set.files if read_set and not is_append else None
        )

    def replace_files(self, replacement: FileReplacement) -> None:
        write, removed_files = replacement.write, replacement.removed_files
        options = write.options if write else {}
        changes_data = replacement.operation != "OPTIMIZE" and Options(options).get_boolean(
            "dataChange", True
        )
        removes_rows = changes_data and bool(removed_files.data_files)
        self.check_writable(removes_rows)
        metadata = self._build_write_metadata(write, replaces_schema=False) if write else self._metadata
        writer = self._create_writer(metadata, options, is_idempotent=replacement.operation != "OPTIMIZE")
        if writer.is_already_committed():
            return
        if write:
            writer.write_files(write.plan)
        # Without change files, the feed would report the copied rows of a file as deleted and inserted.
        if removes_rows and write and self._metadata.has_change_feed:
            writer.write_change_files(replacement.changes)
        filters = replacement.read_files.filters
        read_set = ReadSet(replacement.read_files, lambda snapshot: snapshot.list_files(filters))
        writer.commit_files(
            replacement.operation, replacement.parameters, read_set, removed_files, replacement.metrics
        )

    def alter_table(self, changes: Sequence[td.TableChange]) -> None:
        """The caller has checked that the existing rows satisfy a new CHECK constraint."""
        self.check_writable(removes_rows=False)
        metadata = self._metadata
        for change in changes:
            metadata = apply_change(self.name, metadata, change)
        if metadata == self._metadata:
            return
        old_constraints, new_constraints = (get_constraints(m.properties) for m in (self._metadata, metadata))
        adds_constraint = not new_constraints.items() <= old_constraints.items()
        read_set = read_matching_files(self._snapshot, ()) if adds_constraint else None
        self._create_writer(metadata, {}, is_idempotent=False).commit_files(
            *_describe_changes(changes), read_set
        )

    def _create_writer(
        self, metadata: TableMetadata, options: Mapping[str, str], is_idempotent: bool
    ) -> DeltaWriter:
        return DeltaWriter(
            self._session, self._snapshot.log, self._snapshot, metadata, options, is_idempotent
        )

    def _build_write_metadata(self, write: TableWrite, replaces_schema: bool) -> TableMetadata:
        """Return the metadata after `write`, which may change the schema but no property."""
        metadata = self._metadata
        warn_ignored_properties(self.name, write.options, metadata.properties)
        if replaces_schema:
            schema = schemas.remove_metadata(write.schema, schemas.STORAGE_KEY_PREFIXES)
            if schema == self.definition.schema:
                return metadata
        else:
            allows_widening = is_enabled(metadata.properties, "delta.enableTypeWidening")
            schema = schemas.evolve_schema(metadata.schema, write.schema, allows_widening)
        if schema == metadata.schema:
            return metadata
        return build_metadata(self.name, metadata.protocol, metadata.action, schema)

    def _read_partitions(self, written_files: Sequence[WrittenFile]) -> ReadSet:
        """Return the files of the partitions that `written_files` belong to."""
        partitions = {file.partition_texts for file in written_files}

        def select_files(snapshot: DeltaSnapshot) -> SnapshotFiles:
            files = snapshot.list_files(())
            all_texts = format_partition_texts(files.file_index)
            return files.select_files([index for index, texts in enumerate(all_texts) if texts in partitions])

        return ReadSet(select_files(self._snapshot), select_files)

    def _is_read_by(self, plan: LogicalPlan) -> bool:
        """Return whether `plan` reads this table, in which case appending its rows is not a blind append."""
        return any(
            (isinstance(node, Scan) and node.source.name == f"Scan {self._snapshot.name}")
            or any(
                isinstance(part, Subquery) and self._is_read_by(part.plan) for part in walk_expressions(node)
            )
            for node in walk_plans(plan)
        )


def read_matching_files(snapshot: DeltaSnapshot, filters: Sequence[SourceFilter]) -> ReadSet:
    return ReadSet(snapshot.list_files(filters), lambda later_snapshot: later_snapshot.list_files(filters))


def format_json(value: object) -> str:
    """Return `value` as the history has it in `operationParameters`."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _describe_changes(changes: Sequence[td.TableChange]) -> tuple[str, dict[str, str]]:
    """Return the operation and the parameters of an `ALTER TABLE`, for the history."""
    properties = {k: v for c in changes if isinstance(c, td.SetProperties) for k, v in c.properties.items()}
    if constraints := get_constraints({key: value or "" for key, value in properties.items()}):
        name, predicate = constraints.popitem()
        return (
            ("ADD CONSTRAINT", {"name": name, "expr": predicate})
            if predicate
            else ("DROP CONSTRAINT", {"name": name})
        )
    if properties:
        if all(value is None for value in properties.values()):
            return "UNSET TBLPROPERTIES", {"properties": format_json(list(properties))}
        return "SET TBLPROPERTIES", {"properties": format_json(properties)}
    paths = [
        (*c.parent, c.field.name) if isinstance(c, td.AddColumn) else getattr(c, "column", ())
        for c in changes
    ]
    operation = _OPERATIONS_BY_CHANGE.get(type(changes[0]), "CHANGE COLUMN")
    return operation, {"columns": format_json([".".join(path) for path in paths])}
