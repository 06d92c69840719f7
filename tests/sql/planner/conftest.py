import pytest


@pytest.fixture
def session(spark):
    """Return a session whose settings the test may change."""
    session = spark.newSession()
    session.conf.set("spark.sql.shuffle.partitions", "8")
    return session
