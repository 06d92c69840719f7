"""A Spark Connect server on the shared context, and an unmodified client in another process."""

import functools
from contextlib import closing

import pytest

from tests.sql.server.stock_client import StockClient


class ManualClock:
    def __init__(self):
        self.seconds = 0.0

    def __call__(self):
        return self.seconds


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def server(spark, clock):
    from sparkish.sql.server.serve import ConnectServer

    with closing(ConnectServer(spark.sparkContext, 0, "secret", 7200, clock)) as server:
        yield server


@pytest.fixture
def url(server):
    return f"sc://localhost:{server.port}/;token=secret"


@pytest.fixture(scope="session")
def client():
    with closing(StockClient()) as client:
        yield client


@pytest.fixture
def run_remotely(client, url):
    return functools.partial(client.run_function, url)
