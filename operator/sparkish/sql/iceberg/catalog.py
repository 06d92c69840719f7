"""An Iceberg catalog as a `TableCatalog`."""

import re
from collections.abc import Mapping

from pyiceberg.schema import Schema

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import AnalysisError
from sparkish.sql.iceberg import evolution, table_properties
from sparkish.sql.iceberg.commits import commit_updates
from sparkish.sql.iceberg.manifests import ManifestReader
from sparkish.sql.iceberg.metadata_tables import METADATA_TABLE_NAMES, MetadataTable
from sparkish.sql.iceberg.metastores.configuration import create_metastore
from sparkish.sql.iceberg.metastores.interface import (
    Metastore,
    NewTable,
    build_existing_table_error,
    build_missing_table_error,
)
from sparkish.sql.iceberg.partition_specs import build_spec
from sparkish.sql.iceberg.schemas import convert_to_iceberg_schema
from sparkish.sql.iceberg.table import IcebergTable
from sparkish.sql.iceberg.time_travel import SelectorKind, SnapshotSelector
from sparkish.sql.iceberg.writes import TableWriter
from sparkish.sql.syntax.table_definition import TableDefinition
from sparkish.sql.tables.catalog import Identifier, Namespace
from sparkish.sql.tables.table import Table, TableSession, TableWrite

_SELECTOR_KINDS: dict[str, SelectorKind] = {
    "branch": "branch",
    "tag": "tag",
    "snapshot_id": "snapshot-id",
    "at_timestamp": "as-of-timestamp",
}
_SELECTOR_NAME = re.compile(f"({'|'.join(_SELECTOR_KINDS)})_(.+)", re.DOTALL)


def create_catalog(session: TableSession, name: str, properties: Mapping[str, str]) -> "IcebergCatalog":
    """`properties` are the settings `spark.sql.catalog.NAME.*`, without that prefix."""
    metastore = create_metastore(name, properties, lambda: session.context._driver.conf)
    return IcebergCatalog(session, metastore, properties)


class IcebergCatalog:
    """As in Iceberg, names are case-sensitive."""

    def __init__(self, session: TableSession, metastore: Metastore, properties: Mapping[str, str]) -> None:
        self._session = session
        self._metastore = metastore
        self._is_session_catalog = metastore.name == "spark_catalog"
        self._default_properties = _select_prefixed(properties, "table-default.")
        self._override_properties = _select_prefixed(properties, "table-override.")

    def list_namespaces(self, parent: Namespace) -> list[Namespace]:
        self._require_namespace(parent)
        return sorted(self._metastore.list_namespaces(parent))

    def find_namespace(self, namespace: Namespace) -> Mapping[str, str] | None:
        properties = self._metastore.find_namespace(namespace) if namespace else {}
        if properties is None and self._is_session_catalog and namespace == ("default",):
            return {}
        return properties

    def create_namespace(self, namespace: Namespace, properties: Mapping[str, str]) -> None:
        if self.find_namespace(namespace) is not None:
            raise AnalysisError(
                "SCHEMA_ALREADY_EXISTS", f"The schema {self._format_name(namespace)} already exists."
            )
        if location := properties.get("location"):
            properties = {
                **properties,
                "location": self._metastore.create_storage().qualify_location(location),
            }
        self._metastore.create_namespace(namespace, properties)

    def alter_namespace(self, namespace: Namespace, properties: Mapping[str, str | None]) -> None:
        self._require_namespace(namespace)
        if location := properties.get("location"):
            properties = {
                **properties,
                "location": self._metastore.create_storage().qualify_location(location),
            }
        self._metastore.alter_namespace(namespace, properties)

    def drop_namespace(self, namespace: Namespace) -> None:
        if self.list_tables(namespace):
            raise AnalysisError("SCHEMA_NOT_EMPTY", f"The schema {self._format_name(namespace)} has tables.")
        self._metastore.drop_namespace(namespace)

    def list_tables(self, namespace: Namespace) -> list[str]:
        self._require_namespace(namespace)
        return sorted(self._metastore.list_tables(namespace))

    def find_table(self, identifier: Identifier) -> Table | None:
        """The last part of `identifier` may also be a metadata table, or a name such as `branch_audit`."""
        if state := self._metastore.find_table(identifier):
            return IcebergTable(self._session, state)
        return self.find_derived_table(identifier[:-1], identifier[-1]) if len(identifier) > 1 else None

    def find_derived_table(self, identifier: Identifier, suffix: str) -> Table | None:
        match = _SELECTOR_NAME.fullmatch(suffix)
        if not (match or suffix.lower() in METADATA_TABLE_NAMES):
            return None
        if not (state := self._metastore.find_table(identifier)):
            return None
        if match:
            return IcebergTable(self._session, state, SnapshotSelector(_SELECTOR_KINDS[match[1]], match[2]))
        return MetadataTable(self._session, state, suffix.lower())

    def create_table(
        self, identifier: Identifier, definition: TableDefinition, write: TableWrite | None, replaces: bool
    ) -> None:
        # `USING parquet` names the data files' format, but a plain table in Iceberg's session catalog.
        if definition.provider not in (None, "iceberg", None if self._is_session_catalog else "parquet"):
            raise UnsupportedError(
                f"The Iceberg catalog {self._metastore.name} cannot have a table USING {definition.provider}."
            )
        schema = definition.schema or (write.schema if write else None)
        if not schema:
            raise AnalysisError("UNABLE_TO_INFER_SCHEMA", "An Iceberg table needs at least one column.")
        location = definition.location and self._metastore.create_storage().qualify_location(
            definition.location
        )
        properties = self._build_properties(definition)
        table = self._metastore.find_table(identifier)
        if table and not replaces:
            raise build_existing_table_error(table.name)
        if table:
            writer = TableWriter(self._session, table, ManifestReader())
            updates = evolution.build_replacement_updates(
                table, schema, definition.partitioning, location, properties
            )
            writer.replace_table(updates, write)
            return
        iceberg_schema = convert_to_iceberg_schema(schema, Schema(), 0)
        properties = {"write.parquet.compression-codec": table_properties.DEFAULT_CODEC, **properties}
        new_table = NewTable(
            iceberg_schema, build_spec(definition.partitioning, iceberg_schema), location, properties
        )
        staged = self._metastore.stage_table(identifier, new_table)
        if write:
            TableWriter(self._session, staged, ManifestReader()).replace_table((), write)
        else:
            commit_updates(staged, lambda _: ())

    def drop_table(self, identifier: Identifier, purges: bool) -> None:
        self._metastore.drop_table(identifier, purges)

    def rename_table(self, identifier: Identifier, new_identifier: Identifier) -> None:
        if self._metastore.find_table(identifier) is None:
            raise build_missing_table_error(self._format_name(identifier))
        self._metastore.rename_table(identifier, new_identifier)

    def _build_properties(self, definition: TableDefinition) -> dict[str, str]:
        # As in Spark, the `OPTIONS` of `CREATE TABLE` are properties too.
        properties = {
            **self._default_properties,
            **definition.properties,
            **definition.options,
            **self._override_properties,
        }
        if definition.comment is not None:
            properties["comment"] = definition.comment
        for key in evolution.DERIVED_PROPERTIES:
            properties.pop(key, None)
        table_properties.check_properties(properties)
        return properties

    def _require_namespace(self, namespace: Namespace) -> None:
        if self.find_namespace(namespace) is None:
            raise AnalysisError(
                "SCHEMA_NOT_FOUND", f"The schema {self._format_name(namespace)} does not exist."
            )

    def _format_name(self, parts: Identifier) -> str:
        return ".".join((self._metastore.name, *parts))


def _select_prefixed(properties: Mapping[str, str], prefix: str) -> dict[str, str]:
    return {key.removeprefix(prefix): value for key, value in properties.items() if key.startswith(prefix)}
