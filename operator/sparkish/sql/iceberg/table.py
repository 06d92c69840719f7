"""An Iceberg table as a `VersionedTable`."""

from collections.abc import Mapping, Sequence

from pyiceberg.table.update import TableUpdate

from sparkish.errors import UnsupportedError
from sparkish.sql.functions.records.options import Options
from sparkish.sql.iceberg import evolution, schemas, table_properties
from sparkish.sql.iceberg.commits import commit_updates
from sparkish.sql.iceberg.manifests import ManifestReader
from sparkish.sql.iceberg.metastores.interface import TableState
from sparkish.sql.iceberg.partition_specs import convert_to_transform, list_active_fields
from sparkish.sql.iceberg.snapshot import IcebergSnapshot
from sparkish.sql.iceberg.time_travel import (
    CURRENT_SNAPSHOT,
    SnapshotSelector,
    list_time_travels,
    open_snapshot,
    parse_selector,
)
from sparkish.sql.iceberg.writes import TableWriter, check_format_version
from sparkish.sql.logical.source import DataSource
from sparkish.sql.syntax.table_definition import SetProperties, TableChange, TableDefinition
from sparkish.sql.tables.snapshot_source import SnapshotSource
from sparkish.sql.tables.table import FileReplacement, RowRules, TableSession, TableWrite, TimeTravel

_AUDIT_KEYS = ("spark.wap.id", "spark.wap.branch")


class IcebergTable:
    """`state` is the loaded version, or that of this object's last commit.

    `selector` comes from a name such as `db.table.branch_audit`.
    """

    def __init__(
        self, session: TableSession, state: TableState, selector: SnapshotSelector = CURRENT_SNAPSHOT
    ) -> None:
        self._session = session
        self._selector = selector
        self._reader = ManifestReader()
        self.state = state

    @property
    def name(self) -> str:
        return self.state.name

    @property
    def definition(self) -> TableDefinition:
        metadata = self.state.metadata
        schema, properties = metadata.schema(), dict(metadata.properties)
        comment = properties.pop("comment", None)
        properties["format"] = f"iceberg/{properties.get('write.format.default', 'parquet')}"
        properties["format-version"] = str(metadata.format_version)
        properties["current-snapshot-id"] = str(metadata.current_snapshot_id or "none")
        return TableDefinition(
            schema=schemas.convert_to_spark_schema(schema),
            provider="iceberg",
            partitioning=tuple(convert_to_transform(f, schema) for f in list_active_fields(metadata.spec())),
            location=metadata.location,
            properties=properties,
            comment=comment,
        )

    def create_source(self, options: Mapping[str, str], time_travel: TimeTravel | None) -> DataSource:
        self._refuse_audit_mode()
        state, reader = self.state, self._reader
        time_travels = list_time_travels(Options(options), time_travel, self._session.settings)
        selector = parse_selector(state, self._selector, Options(options), time_travels)

        def load_latest() -> IcebergSnapshot:
            return open_snapshot(state.load_latest(), reader, selector)

        follows_branch = selector.kind == "branch" and not time_travels
        snapshot = open_snapshot(state, reader, selector)
        return SnapshotSource(self._session, snapshot, load_latest if follows_branch else None)

    def get_snapshot(self) -> IcebergSnapshot:
        return open_snapshot(self.state, self._reader, self._selector)

    def get_row_rules(self) -> RowRules:
        return RowRules()

    def check_writable(self, removes_rows: bool) -> None:
        self._create_writer({})
        schemas.require_writable_types(self.state.metadata.schema())

    def write_rows(self, write: TableWrite) -> None:
        self.state = self._create_writer(write.options).write_rows(write)

    def replace_files(self, replacement: FileReplacement) -> None:
        write = replacement.write
        if write and Options(write.options).find("branch") not in (None, self._selector.value):
            raise UnsupportedError(
                "The option branch is not supported in an overwrite by predicate. Write to TABLE.branch_NAME."
            )
        self.state = self._create_writer({}).replace_files(replacement)

    def alter_table(self, changes: Sequence[TableChange]) -> None:
        self._require_writable_version()
        check_format_version(self.state)

        def build_updates(latest: TableState) -> Sequence[TableUpdate]:
            if not all(isinstance(change, SetProperties) for change in changes):
                evolution.require_same_definition(self.state, latest)
            return evolution.build_alter_updates(latest, changes)

        self.state = commit_updates(self.state, build_updates)

    def _create_writer(self, options: Mapping[str, str]) -> TableWriter:
        self._require_writable_version()
        self._refuse_audit_mode()
        branch = parse_selector(self.state, self._selector, Options(options), ())
        if branch.kind != "branch":
            raise UnsupportedError(f"The option {branch.kind} does not apply to a write.")
        return TableWriter(self._session, self.state, self._reader, branch.value)

    def _require_writable_version(self) -> None:
        if self._selector.kind != "branch":
            raise UnsupportedError(
                f"{self.name} cannot be changed at {self._selector.kind}={self._selector.value}."
            )

    def _refuse_audit_mode(self) -> None:
        if table_properties.get_boolean(self.state.metadata.properties, "write.wap.enabled", False):
            for key in self._session.conf.values.keys() & _AUDIT_KEYS:
                raise UnsupportedError(f"{key} is not supported. Read and write TABLE.branch_NAME instead.")
