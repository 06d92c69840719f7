"""A session with a temporary warehouse, and with the Iceberg catalog `lake`."""

import pytest

from tests.sql.catalog.queries import forget_tables


@pytest.fixture
def session(spark, tmp_path):
    """The current database is `db`, whose directory is `tmp_path / "db.db"`."""
    session = spark.newSession()
    for key, value in {
        "spark.sql.warehouse.dir": str(tmp_path),
        "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.lake.type": "jdbc",
        "spark.sql.catalog.lake.uri": f"jdbc:sqlite:{tmp_path}/catalog.sqlite",
        "spark.sql.catalog.lake.warehouse": str(tmp_path / "lake"),
    }.items():
        session.conf.set(key, value)
    session.sql("CREATE DATABASE db")
    session.sql("USE db")
    forget_tables(session)
    yield session
    spark.sql("DROP DATABASE IF EXISTS db CASCADE")
