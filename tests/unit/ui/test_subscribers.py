"""The pages that wait for the final state delay the driver only while they are connected."""

import socket
from contextlib import ExitStack
from random import Random

import pytest

from sparkish.ui.web.subscribers import Subscribers


@pytest.fixture
def connect_page():
    with ExitStack() as cleanup:

        def connect(subscribers):
            client, connection = socket.socketpair()
            with connection:
                subscribers.add_connection(connection)
            assert client.recv(1000).startswith(b"HTTP/1.0 200")
            return cleanup.enter_context(client)

        yield connect


def test_state_is_not_built_for_a_closed_page(connect_page):
    subscribers = Subscribers(lambda: pytest.fail("the page data was built"))
    connect_page(subscribers).close()
    assert not subscribers.publish_state(timeout_seconds=600)
    subscribers.close(timeout_seconds=600)


def test_page_that_does_not_read_is_dropped_at_the_timeout(connect_page):
    subscribers = Subscribers(lambda: Random(0).randbytes(4 << 20))
    connect_page(subscribers)
    assert not subscribers.publish_state(timeout_seconds=0.01)


def test_oldest_page_is_dropped_before_a_browser_runs_out_of_connections(connect_page):
    subscribers = Subscribers(lambda: b"{}")
    clients = [connect_page(subscribers) for _ in range(6)]
    assert subscribers.publish_state(timeout_seconds=600)
    subscribers.close(timeout_seconds=0)
    assert [bool(client.recv(1000)) for client in clients] == [False, *[True] * 5]
