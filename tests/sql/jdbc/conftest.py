"""Fixtures for the tests of the `jdbc` format."""

import pytest

from tests.sql.jdbc.support import use_session_time_zone


@pytest.fixture(autouse=True)
def use_utc_system_time_zone(monkeypatch):
    monkeypatch.setenv("TZ", "UTC")


@pytest.fixture
def distinct_time_zones(spark, monkeypatch, use_utc_system_time_zone):
    """Put the system in New York, the session in Tokyo, and leave the server in UTC."""
    monkeypatch.setenv("TZ", "America/New_York")
    with use_session_time_zone(spark, "Asia/Tokyo"):
        yield


@pytest.fixture
def queries(monkeypatch):
    """Return a list that gets the SQL of each partition that is planned."""
    from sparkish.sql.jdbc.reader import JdbcSource

    recorded, format_queries = [], JdbcSource._format_queries

    def record_queries(*arguments):
        partition_queries = format_queries(*arguments)
        recorded.extend(" ".join(query.split()).replace(" )", ")") for query in partition_queries)
        return partition_queries

    monkeypatch.setattr(JdbcSource, "_format_queries", record_queries)
    return recorded
