"""Iceberg tables that are named by a location, as in `spark.read.format("iceberg").load("/data/events")`."""

from collections.abc import Mapping

from sparkish.sql.errors import AnalysisError
from sparkish.sql.iceberg.catalog import IcebergCatalog
from sparkish.sql.iceberg.metastores.hadoop import HadoopMetastore
from sparkish.sql.iceberg.storage import TableStorage
from sparkish.sql.syntax.table_definition import TableDefinition
from sparkish.sql.tables.table import Table, TableSession, TableWrite


class IcebergProvider:
    """A location is a table's directory in a Hadoop catalog, or a metadata file, which is read-only.

    `LOCATION#snapshots` names a metadata table.
    """

    def find_table(
        self, session: TableSession, location: str | None, options: Mapping[str, str]
    ) -> Table | None:
        catalog, location = _open_catalog(session, location)
        table_location, separator, suffix = location.rpartition("#")
        derived = catalog.find_derived_table((table_location,), suffix) if separator else None
        return derived or catalog.find_table((location,))

    def create_table(
        self, session: TableSession, definition: TableDefinition, write: TableWrite | None, replaces: bool
    ) -> None:
        catalog, location = _open_catalog(session, definition.location)
        catalog.create_table((location,), definition, write, replaces)


def _open_catalog(session: TableSession, location: str | None) -> tuple[IcebergCatalog, str]:
    if not location:
        raise AnalysisError("INVALID_OPTIONS.MISSING_PATH", "An Iceberg table needs a name or a path.")
    storage = TableStorage(session.context._driver.conf)
    metastore = HadoopMetastore("", None, lambda: storage)
    return IcebergCatalog(session, metastore, {}), storage.qualify_location(location)
