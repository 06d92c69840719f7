"""The read-only tables that describe an Iceberg table, such as `db.events.snapshots`."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from pyiceberg.conversions import from_bytes
from pyiceberg.manifest import DataFileContent, ManifestContent, ManifestFile
from pyiceberg.table.snapshots import Snapshot, ancestors_of
from pyiceberg.types import NestedField, UUIDType
from pyspark.sql.types import ArrayType, DataType, MapType, StructField, StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.execution.local_sources import TableSource
from sparkish.sql.execution.values import build_array
from sparkish.sql.functions.records.options import Options
from sparkish.sql.iceberg.manifests import LiveFile, ManifestReader, get_partition_key
from sparkish.sql.iceberg.metastores.interface import TableState
from sparkish.sql.iceberg.partition_specs import build_source_schema
from sparkish.sql.iceberg.schemas import convert_to_spark_type
from sparkish.sql.iceberg.time_travel import (
    CURRENT_SNAPSHOT,
    find_snapshot,
    list_time_travels,
    parse_selector,
)
from sparkish.sql.logical.source import DataSource
from sparkish.sql.syntax.table_definition import TableChange, TableDefinition
from sparkish.sql.tables.table import TableSession, TableWrite, TimeTravel
from sparkish.sql.types.constants import BINARY, BOOLEAN, INT, LONG, STRING, TIMESTAMP
from sparkish.sql.types.engine import build_engine_schema


class _Column(NamedTuple):
    name: str
    data_type: DataType
    # Takes the item of a row, and returns a value as in a `Literal`.
    get_value: Callable[[Any], Any]


# The columns, and an item per row.
_Content = tuple[Sequence[_Column], Sequence[Any]]


def _build_column(name: str, data_type: DataType) -> _Column:
    """Return the column of the items' attribute `name`."""
    return _Column(name, data_type, lambda item: getattr(item, name))


def _build_time_column(name: str) -> _Column:
    return _Column(name, TIMESTAMP, lambda item: item.timestamp_ms * 1000)


def _describe_snapshots(table: TableState, snapshot: Snapshot | None) -> _Content:
    return [
        _build_time_column("committed_at"),
        _build_column("snapshot_id", LONG),
        _Column("parent_id", LONG, lambda item: item.parent_snapshot_id),
        _Column("operation", STRING, lambda item: item.summary and item.summary.operation.value),
        _build_column("manifest_list", STRING),
        _Column(
            "summary",
            MapType(STRING, STRING),
            lambda item: item.summary and list(item.summary.additional_properties.items()),
        ),
    ], table.metadata.snapshots


def _describe_history(table: TableState, snapshot: Snapshot | None) -> _Content:
    metadata = table.metadata
    parent_ids = {item.snapshot_id: item.parent_snapshot_id for item in metadata.snapshots}
    ancestor_ids = {item.snapshot_id for item in ancestors_of(metadata.current_snapshot(), metadata)}
    return [
        _build_time_column("made_current_at"),
        _build_column("snapshot_id", LONG),
        _Column("parent_id", LONG, lambda item: parent_ids.get(item.snapshot_id)),
        _Column("is_current_ancestor", BOOLEAN, lambda item: item.snapshot_id in ancestor_ids),
    ], metadata.snapshot_log


def _describe_refs(table: TableState, snapshot: Snapshot | None) -> _Content:
    refs = table.metadata.refs
    return [
        _Column("name", STRING, str),
        _Column("type", STRING, lambda name: refs[name].snapshot_ref_type.name),
        _Column("snapshot_id", LONG, lambda name: refs[name].snapshot_id),
        _Column("max_reference_age_in_ms", LONG, lambda name: refs[name].max_ref_age_ms),
        _Column("min_snapshots_to_keep", INT, lambda name: refs[name].min_snapshots_to_keep),
        _Column("max_snapshot_age_in_ms", LONG, lambda name: refs[name].max_snapshot_age_ms),
    ], list(refs)


def _describe_manifests(table: TableState, snapshot: Snapshot | None) -> _Content:
    def build_count_column(status: str, kind: str, content: ManifestContent) -> _Column:
        return _Column(
            f"{status}_{kind}_files_count",
            INT,
            lambda item: getattr(item, f"{status}_files_count") if item.content == content else 0,
        )

    flags = [StructField(name, BOOLEAN) for name in ("contains_null", "contains_nan")]
    summary_type = StructType(
        [*flags, *(StructField(name, STRING) for name in ("lower_bound", "upper_bound"))]
    )
    return [
        _build_column("content", INT),
        _Column("path", STRING, lambda item: item.manifest_path),
        _Column("length", LONG, lambda item: item.manifest_length),
        _build_column("partition_spec_id", INT),
        _build_column("added_snapshot_id", LONG),
        *(
            build_count_column(status, kind, content)
            for kind, content in (("data", ManifestContent.DATA), ("delete", ManifestContent.DELETES))
            for status in ("added", "existing", "deleted")
        ),
        _Column("partition_summaries", ArrayType(summary_type), lambda item: _list_summaries(table, item)),
    ], ManifestReader().list_manifests(table, snapshot)


def _list_summaries(table: TableState, manifest: ManifestFile) -> list[tuple[Any, ...]]:
    spec = table.metadata.specs()[manifest.partition_spec_id]
    typed_fields = spec.partition_type(build_source_schema(table.metadata, spec)).fields
    summaries = []
    for field, typed, summary in zip(spec.fields, typed_fields, manifest.partitions or (), strict=False):
        data_type: Any = typed.field_type
        bounds = (
            None
            if bound is None
            else field.transform.to_human_string(data_type, from_bytes(data_type, bound))
            for bound in (summary.lower_bound, summary.upper_bound)
        )
        summaries.append((summary.contains_null, summary.contains_nan, *bounds))
    return summaries


def _build_partition_columns(table: TableState, get_file: Callable[[Any], Any]) -> list[_Column]:
    """Return a column with the fields of all partition specs, or none if the table never had any."""
    specs = table.metadata.specs()
    fields: dict[int, NestedField] = {
        field.field_id: field
        for spec in specs.values()
        for field in spec.partition_type(build_source_schema(table.metadata, spec)).fields
    }

    def get_partition(item: Any) -> tuple[Any, ...]:
        file = get_file(item)
        values = {
            field.field_id: file.partition[index] for index, field in enumerate(specs[file.spec_id].fields)
        }
        return tuple(
            str(values[id_])
            if isinstance(field.field_type, UUIDType) and values.get(id_)
            else values.get(id_)
            for id_, field in fields.items()
        )

    data_type = StructType(
        [StructField(f.name, convert_to_spark_type(f.field_type, f.name)) for f in fields.values()]
    )
    return [_Column("partition", data_type, get_partition)] if fields else []


def _list_files(table: TableState, snapshot: Snapshot | None, *contents: ManifestContent) -> list[LiveFile]:
    reader = ManifestReader()
    manifests = [
        manifest for manifest in reader.list_manifests(table, snapshot) if manifest.content in contents
    ]
    return reader.read_manifests(table, manifests)


def _describe_files(table: TableState, snapshot: Snapshot | None, *contents: ManifestContent) -> _Content:
    def build_metrics_column(name: str, value_type: DataType) -> _Column:
        def get_entries(file: Any) -> list[Any] | None:
            return None if (values := getattr(file, name)) is None else list(values.items())

        return _Column(name, MapType(INT, value_type), get_entries)

    count_names = "column_sizes", "value_counts", "null_value_counts", "nan_value_counts"
    return [
        _build_column("content", INT),
        _build_column("file_path", STRING),
        _Column("file_format", STRING, lambda file: file.file_format.value),
        _build_column("spec_id", INT),
        *_build_partition_columns(table, lambda file: file),
        _build_column("record_count", LONG),
        _build_column("file_size_in_bytes", LONG),
        *(build_metrics_column(name, LONG) for name in count_names),
        *(build_metrics_column(name, BINARY) for name in ("lower_bounds", "upper_bounds")),
        _build_column("key_metadata", BINARY),
        _build_column("split_offsets", ArrayType(LONG)),
        _build_column("equality_ids", ArrayType(INT)),
        _build_column("sort_order_id", INT),
    ], [file.file for file in _list_files(table, snapshot, *contents)]


def _describe_partitions(table: TableState, snapshot: Snapshot | None) -> _Content:
    commit_times = {item.snapshot_id: item.timestamp_ms * 1000 for item in table.metadata.snapshots}
    partitions: dict[Hashable, list[LiveFile]] = defaultdict(list)
    partition_columns = _build_partition_columns(table, lambda files: files[0].file)
    for file in _list_files(table, snapshot, *ManifestContent):
        partitions[get_partition_key(file.file)].append(file)

    def build_sum_column(name: str, content: DataFileContent, attribute: str | None) -> _Column:
        def sum_values(files: Sequence[LiveFile]) -> int:
            return sum(
                getattr(f.file, attribute) if attribute else 1 for f in files if f.file.content == content
            )

        return _Column(name, LONG if attribute else INT, sum_values)

    def find_last_update(files: Sequence[LiveFile]) -> tuple[int | None, int | None]:
        ids = (file.entry.snapshot_id for file in files)
        return max(((commit_times[id_], id_) for id_ in ids if id_ in commit_times), default=(None, None))

    return [
        *partition_columns,
        *([_Column("spec_id", INT, lambda files: files[0].file.spec_id)] if partition_columns else []),
        build_sum_column("record_count", DataFileContent.DATA, "record_count"),
        build_sum_column("file_count", DataFileContent.DATA, None),
        build_sum_column("total_data_file_size_in_bytes", DataFileContent.DATA, "file_size_in_bytes"),
        build_sum_column("position_delete_record_count", DataFileContent.POSITION_DELETES, "record_count"),
        build_sum_column("position_delete_file_count", DataFileContent.POSITION_DELETES, None),
        build_sum_column("equality_delete_record_count", DataFileContent.EQUALITY_DELETES, "record_count"),
        build_sum_column("equality_delete_file_count", DataFileContent.EQUALITY_DELETES, None),
        _Column("last_updated_at", TIMESTAMP, lambda files: find_last_update(files)[0]),
        _Column("last_updated_snapshot_id", LONG, lambda files: find_last_update(files)[1]),
    ], list(partitions.values())


_BUILDERS: dict[str, Callable[[TableState, Snapshot | None], _Content]] = {
    "snapshots": _describe_snapshots,
    "history": _describe_history,
    "refs": _describe_refs,
    "manifests": _describe_manifests,
    "partitions": _describe_partitions,
    "files": lambda table, snapshot: _describe_files(table, snapshot, *ManifestContent),
    "data_files": lambda table, snapshot: _describe_files(table, snapshot, ManifestContent.DATA),
    "delete_files": lambda table, snapshot: _describe_files(table, snapshot, ManifestContent.DELETES),
}
METADATA_TABLE_NAMES = {
    *_BUILDERS,
    *("entries", "metadata_log_entries", "position_deletes", "changes"),
    *(f"all_{name}" for name in ("files", "data_files", "delete_files", "manifests", "entries")),
}


class MetadataTable:
    """The `Table` of the metadata table `kind`. A DataFrame keeps the rows of its creation time."""

    def __init__(self, session: TableSession, table: TableState, kind: str) -> None:
        if kind not in _BUILDERS:
            raise UnsupportedError(
                f"The Iceberg metadata table {kind} is not supported. Use one of {', '.join(_BUILDERS)}."
            )
        self._session = session
        self._table = table
        self._describe = _BUILDERS[kind]
        self.name = f"{table.name}.{kind}"

    @property
    def definition(self) -> TableDefinition:
        return TableDefinition(schema=_build_schema(self._describe(self._table, None)[0]), provider="iceberg")

    def create_source(self, options: Mapping[str, str], time_travel: TimeTravel | None) -> DataSource:
        time_travels = list_time_travels(Options(options), time_travel, self._session.settings)
        selector = parse_selector(self._table, CURRENT_SNAPSHOT, Options(options), time_travels)
        columns, items = self._describe(self._table, find_snapshot(self._table, selector))
        arrow_schema = build_engine_schema(column.data_type for column in columns)
        arrays = [
            build_array(list(map(column.get_value, items)), arrow_type)
            for column, arrow_type in zip(columns, arrow_schema.types, strict=True)
        ]
        return TableSource(pa.table(arrays, arrow_schema), _build_schema(columns))

    def write_rows(self, write: TableWrite) -> None:
        raise UnsupportedError(f"The metadata table {self.name} cannot be written.")

    def alter_table(self, changes: Sequence[TableChange]) -> None:
        raise UnsupportedError(f"The metadata table {self.name} cannot be altered.")


def _build_schema(columns: Sequence[_Column]) -> StructType:
    return StructType([StructField(column.name, column.data_type) for column in columns])
