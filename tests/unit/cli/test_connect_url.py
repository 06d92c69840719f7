"""The URL of `sparkish connect`, whose host name also resolves to ::1."""

import socket

import pytest

from sparkish.interactive.connect_url import prepare_connect_url


def test_port_is_reserved_on_the_ipv6_loopback_and_refused_if_it_is_in_use():
    try:
        listener = socket.create_server(("::1", 0), family=socket.AF_INET6)
    except OSError:
        pytest.skip("needs an IPv6 loopback")
    with listener:
        port = listener.getsockname()[1]
        with pytest.raises(OSError, match="Choose another --port"):
            prepare_connect_url(port, "secret")
    assert prepare_connect_url(port, "secret") == f"sc://localhost:{port}/;token=secret"
    with pytest.raises(OSError, match="in use"):
        socket.create_server(("::1", port), family=socket.AF_INET6)
