"""Fixtures for the tests of writes to tables."""

from contextlib import contextmanager

import pytest
from pyspark.errors import PySparkException


@pytest.fixture
def set_conf(spark):
    """Return a function that sets a key of the shared session until the test ends."""
    keys = []

    def set_key(key, value):
        keys.append(key)
        spark.conf.set(key, value)

    yield set_key
    for key in keys:
        spark.conf.unset(key)


@pytest.fixture
def raises_condition():
    """Return a context manager that expects an error with the given condition."""

    @contextmanager
    def expect_condition(condition, match=None):
        with pytest.raises(PySparkException, match=match) as caught:
            yield
        assert caught.value.getCondition() == condition

    return expect_condition
