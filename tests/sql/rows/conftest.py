"""Sessions with an Iceberg catalog, and tables of either format in a temporary directory."""

import pytest

from tests.sql.rows.tables import TableFactory


@pytest.fixture
def session(spark, tmp_path):
    """A session of its own, in which a test may change settings and create views."""
    session = spark.newSession()
    for suffix, value in {
        "": "org.apache.iceberg.spark.SparkCatalog",
        ".type": "jdbc",
        ".uri": f"jdbc:sqlite:{tmp_path}/catalog.db",
        ".warehouse": str(tmp_path / "warehouse"),
    }.items():
        session.conf.set(f"spark.sql.catalog.lake{suffix}", value)
    return session


@pytest.fixture
def create_delta_table(session, tmp_path):
    return TableFactory(session, tmp_path, "delta").create_table


@pytest.fixture
def create_iceberg_table(session, tmp_path):
    return TableFactory(session, tmp_path, "iceberg").create_table


@pytest.fixture(params=["delta", "iceberg"])
def provider(request):
    return request.param


@pytest.fixture
def create_table(session, tmp_path, provider):
    return TableFactory(session, tmp_path, provider).create_table
