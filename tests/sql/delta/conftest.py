"""Fixtures of the Delta tests."""

import pytest


@pytest.fixture
def path(tmp_path):
    """The location of a table. Its name has characters that a URL must escape."""
    return str(tmp_path / "a table%20#1")


@pytest.fixture
def set_conf(spark):
    """Return a function that changes a setting of the shared session until the end of the test."""
    old_values = {}

    def set_value(key, value):
        old_values.setdefault(key, spark.conf.get(key, None))
        spark.conf.set(key, value)

    yield set_value
    for key, value in old_values.items():
        spark.conf.unset(key) if value is None else spark.conf.set(key, value)
