"""The URL with which a PySpark client reaches a session through a port of this machine's loopback."""

import errno
import socket


def prepare_connect_url(port: int, token: str) -> str:
    """Return the URL for a server at 127.0.0.1:`port`. Raise OSError if another process has [::1]:`port`.

    PySpark sends a token without TLS only to the host `localhost`, which it also resolves to ::1. That
    address stays bound until this process exits, so that no other user's process receives the token there.
    """
    try:
        with socket.socket(socket.AF_INET6) as reservation:
            reservation.bind(("::1", port))
            reservation.detach()
    except OSError as error:
        # Any other error means that this machine has no IPv6 loopback.
        if error.errno == errno.EADDRINUSE:
            raise OSError(f"Another process uses port {port} on ::1. Choose another --port.") from None
    return f"sc://localhost:{port}/;token={token}"
