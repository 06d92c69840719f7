"""An Iceberg catalog in a session of its own, and the same catalog as pyiceberg's own client sees it."""

import secrets
from functools import cached_property

CATALOG_CLASS = "org.apache.iceberg.spark.SparkCatalog"


def build_conf(properties, name="lake"):
    prefix = f"spark.sql.catalog.{name}"
    return {prefix: CATALOG_CLASS, **{f"{prefix}.{key}": str(value) for key, value in properties.items()}}


def create_session(spark, conf):
    session = spark.newSession()
    for key, value in conf.items():
        session.conf.set(key, value)
    return session


def build_s3_properties(server):
    """Return the storage properties, which Iceberg's Java client and pyiceberg both understand."""
    return {
        "s3.endpoint": server.endpoint,
        "s3.access-key-id": server.access_key,
        "s3.secret-access-key": server.secret_key,
        "s3.path-style-access": "true",
        "client.region": server.region,
    }


def build_sqlite_properties(directory):
    """Return the properties for Sparkish, and those for pyiceberg."""
    warehouse = {"warehouse": str(directory / "warehouse")}
    return (
        {"type": "jdbc", "uri": f"jdbc:sqlite:{directory}/catalog.db", **warehouse},
        {"type": "sql", "uri": f"sqlite:///{directory}/catalog.db", **warehouse},
    )


def build_rest_properties(server):
    """Create a table bucket in SeaweedFS. Return the properties for Sparkish, and those for pyiceberg."""
    import botocore.session

    bucket = f"tables-{secrets.token_hex(6)}"
    botocore.session.Session().create_client(
        "s3tables",
        region_name=server.region,
        endpoint_url=server.endpoint,
        aws_access_key_id=server.access_key,
        aws_secret_access_key=server.secret_key,
    ).create_table_bucket(name=bucket)
    shared = {"type": "rest", "uri": server.iceberg_endpoint, "prefix": bucket, **build_s3_properties(server)}
    shared |= {"rest.sigv4-enabled": "true", "rest.signing-name": "s3", "rest.signing-region": server.region}
    keys = {"access-key-id": server.access_key, "secret-access-key": server.secret_key}
    return (
        shared | {f"rest.{name}": value for name, value in keys.items()},
        shared | {f"client.{name}": value for name, value in keys.items()} | {"auth": {"type": "noop"}},
    )


class Lake:
    """The catalog `lake`. Unless a test names another, its table is `lake.db.t`."""

    def __init__(self, spark, properties, client_properties=None):
        self.spark = create_session(spark, build_conf(properties))
        self.properties = properties
        self._client_properties = client_properties

    @cached_property
    def client(self):
        from pyiceberg.catalog import load_catalog

        return load_catalog("lake", **self._client_properties)

    def run(self, *statements):
        """Return the rows of the last statement, as tuples."""
        return [list(map(tuple, self.spark.sql(statement).collect())) for statement in statements][-1]

    def read_ids(self, name="lake.db.t"):
        return [id_ for (id_,) in self.run(f"SELECT id FROM {name} ORDER BY id")]

    def load_table(self, name="t"):
        """Return pyiceberg's table."""
        if self._client_properties:
            return self.client.load_table(("db", name))
        from pyiceberg.table import StaticTable

        return StaticTable.from_metadata(f"{self.properties['warehouse']}/db/{name}", self.properties)

    def read_ids_independently(self):
        return sorted(self.load_table().scan().to_arrow()["id"].to_pylist())

    def list_snapshot_ids(self):
        return [snapshot.snapshot_id for snapshot in self.load_table().snapshots()]

    def get_table(self):
        """Return Sparkish's `VersionedTable`."""
        return self.spark._sql_session.state.catalog.get_table(("lake", "db", "t"))
