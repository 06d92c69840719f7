"""A table of Parquet, CSV, JSON or text files in the session catalog."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace
from pyspark.sql.types import StructField, StructType

from sparkish.api.rdd.files import create_lister
from sparkish.errors import UnsupportedError
from sparkish.sql.catalog.errors import build_operation_error, reject_time_travel
from sparkish.sql.catalog.file_table_source import FileTableSource
from sparkish.sql.catalog.metastore import CATALOG_NAME, TableRecord
from sparkish.sql.catalog.partitions import PartitionLayout
from sparkish.sql.catalog.warehouse import TableDirectory, qualify_location
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.records.schemas import require_unique_names
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import create_alias
from sparkish.sql.logical.plan import OneRow, Project
from sparkish.sql.sources.formats import parse_options
from sparkish.sql.sources.partition_names import format_partition_directory
from sparkish.sql.sources.writer import FileWrite, save_plan
from sparkish.sql.syntax import table_definition as td
from sparkish.sql.syntax.catalog_commands import PartitionSpec
from sparkish.sql.tables.catalog import Identifier
from sparkish.sql.tables.table import TableWrite, TimeTravel
from sparkish.sql.types.nested import make_nullable
from sparkish.storage.urls import is_inside

if TYPE_CHECKING:
    from sparkish.sql.session_state import SessionState

_Partitions = Mapping[str, str | None]
# As in Spark, the table's own options say how rows are encoded, since its readers use them.
_WRITER_OPTIONS = ("compression", "maxrecordsperfile")
_OPERATION_NAMES: dict[type[td.TableChange], str] = {
    td.DropColumn: "DROP COLUMN",
    td.RenameColumn: "RENAME COLUMN",
    td.MoveColumn: "FIRST and AFTER",
    td.AddColumn: "ADD COLUMN of a nested or NOT NULL column",
    td.AlterColumn: "ALTER COLUMN of a nested column, or of nullability",
    td.ChangePartitioning: "changes to its partitioning",
}


class FileTable:
    """The table of one `record`. Its partition columns are the last ones, and all columns are nullable."""

    def __init__(self, session: SessionState, identifier: Identifier, record: TableRecord) -> None:
        definition = record.definition
        assert definition.schema is not None and definition.location and definition.provider
        self.session = session
        self.identifier = identifier
        self.record = record
        self.name = ".".join((CATALOG_NAME, *identifier))
        self.definition = definition
        self.schema, self.location, self.format = definition.schema, definition.location, definition.provider
        self._data_column_count = len(self.schema) - len(definition.partitioning)
        self.layout = PartitionLayout(
            StructType(self.schema.fields[self._data_column_count :]), session.settings
        )

    @property
    def directory(self) -> TableDirectory:
        return TableDirectory(self.location, self.session.context)

    def reload(self) -> FileTable:
        table = self.session.catalog.get_table((CATALOG_NAME, *self.identifier))
        if not isinstance(table, FileTable):
            raise AnalysisError(
                "INCOMPATIBLE_TABLE_CHANGE_AFTER_ANALYSIS",
                f"{self.name} has a new format. Read the table again.",
            )
        return table

    def merge_options(self, options: Mapping[str, str]) -> dict[str, str]:
        """Return the table's options and then `options`, with keys in lower case."""
        merged = {key.lower(): value for key, value in (*self.definition.options.items(), *options.items())}
        merged.pop("path", None)
        return merged

    def create_source(self, options: Mapping[str, str], time_travel: TimeTravel | None) -> FileTableSource:
        reject_time_travel(self.name, options, time_travel)
        own_options = self.merge_options({})
        for key, value in options.items():
            if own_options.get(key.lower(), value) != value:
                raise AnalysisError(
                    "_LEGACY_ERROR_TEMP_1151", f"The table {self.name} already sets the option {key}."
                )
        return FileTableSource(self, options)

    def check_schema(self) -> None:
        """Raise if the format cannot write the table's columns."""
        columns = tuple(
            create_alias(build_literal(None, field.dataType), field.name) for field in self.schema
        )
        options = parse_options(self.merge_options({}))
        plan = Project(OneRow(), columns)
        FileWrite(plan, self.schema, self.format, options, self.layout.schema.names, self.session.settings)

    def write_rows(self, write: TableWrite) -> None:
        if write.schema.names != self.schema.names:
            raise build_operation_error(self.name, "schema evolution")
        if any(self.record.partitions.values()):
            raise UnsupportedError(
                f"Writing to {self.name} is not supported, because a partition has its own location, or a "
                "directory name that is not canonical, such as month=01. Write to the partition's path."
            )
        prefix, written_names = self._format_static_partition(write), self.save_rows(write)
        if prefix and len(write.static_partition) == len(self.layout.schema):
            written_names.add(prefix)
        emptied_names = {
            name
            for name in (self.record.partitions if write.mode == "overwrite" else ())
            if name not in written_names and (not prefix or name.startswith(f"{prefix}/"))
        }
        for name in emptied_names:
            self._get_partition_directory(name).remove_if_empty()
        self._update_partitions(
            lambda partitions: (
                {name: url for name, url in partitions.items() if name not in emptied_names}
                | dict.fromkeys(sorted(written_names))
            )
        )

    def save_rows(self, write: TableWrite, save_mode: str | None = None) -> set[str]:
        """Write the files, and return the names of their partitions.

        The directory of a static partition is saved like a table of the other columns.
        """
        prefix, start = self._format_static_partition(write), self._data_column_count
        end = start + len(write.static_partition)
        options = self.merge_options(
            {key: value for key, value in write.options.items() if key.lower() in _WRITER_OPTIONS}
        )
        options["partitionoverwritemode"] = "dynamic" if write.mode == "overwrite_partitions" else "static"
        paths = save_plan(
            self.session.create_executor(),
            Project(write.plan, write.plan.output[:start] + write.plan.output[end:]),
            StructType(self.schema.fields[:start] + self.schema.fields[end:]),
            self.format,
            f"{self.location}/{prefix}" if prefix else self.location,
            save_mode or ("append" if write.mode == "append" else "overwrite"),
            options,
            self.schema.names[end:],
            self.record.is_managed,
        )
        return {posixpath.dirname(posixpath.join(prefix, path)) for path in paths} - {""}

    def truncate(self, spec: PartitionSpec) -> None:
        """Delete the files of the partitions that match `spec`. The partitions remain."""
        if not self.record.is_managed:
            raise AnalysisError("CANNOT_TRUNCATE_EXTERNAL_TABLE", f"{self.name} is an external table.")
        if spec:
            self._require_partitioning("_LEGACY_ERROR_TEMP_1267")
        names = self.layout.select_names(self.record.partitions, spec)
        if spec and not names and len(spec) == len(self.layout.schema):
            raise self._build_missing_partition_error(spec)
        directories = (
            list(map(self._get_partition_directory, names)) if self.layout.schema else [self.directory]
        )
        for directory in directories:
            if not is_inside(directory.url, self.location):
                raise UnsupportedError(
                    f"Truncating a partition outside the directory of {self.name} is not supported."
                )
        for directory in directories:
            directory.remove()
            directory.create()
        self._update_partitions(lambda partitions: partitions)

    def alter_table(self, changes: Sequence[td.TableChange]) -> None:
        def alter_record(record: TableRecord) -> TableRecord:
            for change in changes:
                table = FileTable(self.session, self.identifier, record)
                record = replace(record, definition=table._apply_change(change))
            if record.definition.schema != self.schema:
                FileTable(self.session, self.identifier, record).check_schema()
            return record

        self.session.catalog.memory_catalog.update_record(self.identifier, alter_record)

    def list_partitions(self, spec: PartitionSpec) -> list[str]:
        self._require_partitioning("INVALID_PARTITION_OPERATION.PARTITION_SCHEMA_IS_EMPTY")
        return self.layout.select_names(self.record.partitions, spec)

    def add_partitions(
        self, partitions: Sequence[tuple[PartitionSpec, str | None]], if_not_exists: bool
    ) -> None:
        self._require_partitioning("_LEGACY_ERROR_TEMP_1251")
        added: dict[str, str | None] = {}
        for spec, location in partitions:
            name = self.layout.format_full_spec(spec)
            if name not in self.record.partitions and name not in added:
                url = location and qualify_location(location, self.session.context, self.location)
                added[name] = None if url == f"{self.location}/{name}" else url or None
            elif not if_not_exists:
                raise AnalysisError(
                    "PARTITIONS_ALREADY_EXIST", f"{self.name} already has the partition {name}."
                )
        for name, url in added.items():
            if url is None:
                self.directory.get_child(name).create()
        self._update_partitions(lambda partitions: {**partitions, **added})

    def drop_partitions(self, specs: Sequence[PartitionSpec], if_exists: bool) -> None:
        """Of a managed table, also delete the partitions' files that are in the table's directory."""
        self._require_partitioning("_LEGACY_ERROR_TEMP_1251")
        names: set[str] = set()
        for spec in specs:
            matches = self.layout.select_names(self.record.partitions, spec)
            if not matches and not if_exists:
                raise self._build_missing_partition_error(spec)
            names.update(matches)
        self._update_partitions(
            lambda partitions: {n: url for n, url in partitions.items() if n not in names}
        )
        for directory in map(self._get_partition_directory, names if self.record.is_managed else ()):
            if directory.url.startswith(f"{self.location}/"):
                directory.remove()

    def repair_partitions(self, adds: bool, drops: bool) -> None:
        self._require_partitioning("NOT_A_PARTITIONED_TABLE")
        found = self.discover_partitions()
        missing_names = {
            name
            for name, url in (self.record.partitions.items() if drops else ())
            if name not in found and not (url and self._get_partition_directory(name).has_data())
        }
        self._update_partitions(
            lambda partitions: (
                dict(found if adds else {})
                | {name: url for name, url in partitions.items() if name not in missing_names}
            )
        )

    def discover_partitions(self) -> _Partitions:
        if not self.layout.schema:
            return {}
        node_data_path = create_lister(self.session.context).node_data_path
        if node_data_path and is_inside(self.location, f"file:{node_data_path.rstrip('/')}"):
            raise UnsupportedError(
                f"Finding the partitions of {self.name} on the nodes' disks is not supported. Read its path."
            )
        return self.layout.name_partitions(self.layout.list_paths(self.directory), self.location)

    def _apply_change(self, change: td.TableChange) -> td.TableDefinition:
        definition, fields = self.definition, list(self.schema)
        match change:
            case td.SetProperties():
                merged = {**definition.properties, "comment": definition.comment, **change.properties}
                comment = merged.pop("comment")
                properties = {key: value for key, value in merged.items() if value is not None}
                return replace(definition, properties=properties, comment=comment)
            case td.AddColumn(parent=()) if change.field.nullable:
                fields.insert(self._data_column_count, change.field)
                require_unique_names(StructType(fields), self.session.settings.is_case_sensitive)
            case td.AlterColumn(column=(name,), is_nullable=None):
                fields[self.schema.names.index(name)] = self._alter_field(self.schema[name], change)
            case _:
                raise build_operation_error(self.name, _OPERATION_NAMES[type(change)])
        return replace(definition, schema=make_nullable(StructType(fields)))

    def _alter_field(self, field: StructField, change: td.AlterColumn) -> StructField:
        if field.name in self.layout.schema.names:
            raise AnalysisError("CANNOT_ALTER_PARTITION_COLUMN", f"`{field.name}` is a partition column.")
        if change.data_type not in (None, field.dataType):
            raise AnalysisError(
                "NOT_SUPPORTED_CHANGE_COLUMN", f"The type of `{field.name}` in {self.name} cannot be changed."
            )
        comment = {} if change.comment is None else {"comment": change.comment}
        return StructField(field.name, field.dataType, True, field.metadata | comment)

    def _format_static_partition(self, write: TableWrite) -> str:
        values = write.static_partition
        return format_partition_directory(self.layout.schema.names[: len(values)], values)

    def _get_partition_directory(self, name: str) -> TableDirectory:
        url = self.record.partitions[name] or f"{self.location}/{name}"
        return TableDirectory(url, self.session.context)

    def _update_partitions(self, update: Callable[[_Partitions], _Partitions]) -> None:
        """Record a change of the table's rows. `update` gets the partitions as of now."""
        self.session.catalog.memory_catalog.update_record(
            self.identifier,
            lambda record: replace(record, partitions=update(record.partitions), statistics=None),
        )

    def _require_partitioning(self, condition: str) -> None:
        if not self.layout.schema:
            raise AnalysisError(condition, f"The table {self.name} is not partitioned.")

    def _build_missing_partition_error(self, spec: PartitionSpec) -> AnalysisError:
        name = "/".join(self.layout.format_spec(spec))
        return AnalysisError("PARTITIONS_NOT_FOUND", f"{self.name} has no partition {name}.")
