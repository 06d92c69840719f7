"""Fixtures for the tests of RDD operations."""

import pytest

from sparkish import SparkContext


@pytest.fixture(scope="module")
def sc():
    """One context per module, with two executors so that shuffle blocks are fetched between them."""
    with SparkContext("local-cluster[2,1,512]", "test") as context:
        yield context
