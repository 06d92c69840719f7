"""Fixtures for all integration tests."""

import pytest

from sparkish import SparkConf, SparkContext


@pytest.fixture
def make_context():
    """Return a function that creates a context from a master URL and a conf. Each is stopped at teardown."""
    contexts = []

    def create_context(master="local[2]", conf=None):
        contexts.append(SparkContext(master, "test", conf=SparkConf().setAll(list((conf or {}).items()))))
        return contexts[-1]

    yield create_context
    for context in contexts:
        context.stop()


@pytest.fixture
def sc(make_context):
    return make_context()
