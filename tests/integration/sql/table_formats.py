"""What the fault tests need to know of each table format. A new format adds a class to `FORMATS`."""

from itertools import count, takewhile

import pyarrow as pa

from tests.sql.iceberg import lakes


class DeltaFormat:
    """One table, which does not exist yet. It is in `directory`, or else in a new bucket of `s3_server`."""

    name = "delta"
    # Matches the error of a commit that lost a conflict, and that may be repeated.
    conflict_pattern = r"\[DELTA_CONCURRENT_"
    # Every commit then has the step of writing a checkpoint.
    create_clauses = "USING delta PARTITIONED BY (p) TBLPROPERTIES ('delta.checkpointInterval' = '1')"
    # By name: a function that the driver calls, whether to kill before or after it, and whether the write
    # is then committed. A write that never calls the function, as on another store, completes.
    driver_steps = (
        ("before-commit", "sparkish.sql.delta.transaction:Transaction.run", "before", False),
        ("before-link", "os:link", "before", False),
        ("after-link", "os:link", "after", True),
        ("after-commit", "sparkish.sql.delta.transaction:Transaction._create_commit_file", "after", True),
        ("after-checkpoint", "deltalake:DeltaTable.create_checkpoint", "after", True),
    )

    def __init__(self, directory, s3_server):
        self._url = f"s3://{s3_server.create_bucket()}/table" if s3_server else str(directory / "table")
        self._storage_options = s3_server.storage_options if s3_server else None
        self.conf = s3_server.conf if s3_server else {}
        # The statements that must precede the creation of the table.
        self.setup_statements = []
        self.table_name = f"delta.`{self._url.replace('s3://', 's3a://')}`"

    def read_independently(self):
        """Return the rows as another engine reads them, or None if it finds no table."""
        import deltalake

        if not deltalake.DeltaTable.is_deltatable(self._url, self._storage_options):
            return None
        return pa.table(deltalake.DeltaTable(self._url, storage_options=self._storage_options).scan())


class IcebergFormat:
    """A table in a JDBC catalog on SQLite, or else in the REST catalog of `s3_server`."""

    name = "iceberg"
    conflict_pattern = r"\[CONCURRENT_MODIFICATION]"
    create_clauses = "USING iceberg PARTITIONED BY (p)"
    table_name = "lake.db.t"
    setup_statements = ("CREATE NAMESPACE IF NOT EXISTS lake.db",)
    driver_steps = (
        ("after-data", "sparkish.sql.iceberg.writes:write_table_files", "after", False),
        ("after-manifest", "pyiceberg.manifest:ManifestWriter.to_manifest_file", "after", False),
        (
            "before-commit",
            "sparkish.sql.iceberg.snapshot_writer:SnapshotWriter.write_snapshot",
            "after",
            False,
        ),
        ("after-commit", "sparkish.sql.iceberg.writes:commit_updates", "after", True),
    )

    def __init__(self, directory, s3_server):
        properties, self._client_properties = (
            lakes.build_rest_properties(s3_server) if s3_server else lakes.build_sqlite_properties(directory)
        )
        self.conf = lakes.build_conf(properties)

    def read_independently(self):
        from pyiceberg.catalog import load_catalog

        catalog = load_catalog("lake", **self._client_properties)
        return catalog.load_table("db.t").scan().to_arrow() if catalog.table_exists("db.t") else None


class HadoopIcebergFormat(IcebergFormat):
    """A table in a Hadoop catalog, whose commit is the creation of a file."""

    name = "iceberg-hadoop"
    driver_steps = (
        ("before-link", "os:link", "before", False),
        ("after-link", "os:link", "after", True),
        ("after-hint", "sparkish.sql.iceberg.metastores.hadoop:HadoopMetastore.commit_table", "after", True),
    )

    def __init__(self, directory, s3_server):
        self._storage_properties = lakes.build_s3_properties(s3_server) if s3_server else {}
        self._warehouse = f"s3://{s3_server.create_bucket()}" if s3_server else str(directory)
        self.conf = lakes.build_conf(
            {"type": "hadoop", "warehouse": self._warehouse, **self._storage_properties}
        )

    def read_independently(self):
        """Like Iceberg's Java client, look beyond the version hint, which pyiceberg would trust."""
        from pyiceberg.io.pyarrow import PyArrowFileIO
        from pyiceberg.table import StaticTable

        io = PyArrowFileIO(self._storage_properties)
        candidates = (f"{self._warehouse}/db/t/metadata/v{version}.metadata.json" for version in count(1))
        locations = list(takewhile(lambda location: io.new_input(location).exists(), candidates))
        if not locations:
            return None
        return StaticTable.from_metadata(locations[-1], self._storage_properties).scan().to_arrow()


FORMATS = [DeltaFormat, IcebergFormat, HadoopIcebergFormat]
# Their tests with executors or with concurrent writers are all slow.
SLOW_FORMATS = [IcebergFormat, HadoopIcebergFormat]
