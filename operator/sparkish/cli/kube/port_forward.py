"""Forwards connections to a pod's loopback port through the API server, as `kubectl port-forward` does.

The `kubernetes` package's own forwarder buffers without limit, discards unread data when the pod closes the
connection, and does not detect a connection that was dropped silently.
"""

from __future__ import annotations

import select
import socket
import socketserver
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import click

from sparkish.cli.kube.client import ClusterClient, ClusterError
from sparkish.util.kube_api import build_resource_path

_BUFFER_BYTES = 1 << 18
# A tunnel that has received nothing for this long sends a ping, and closes if it stays silent as long again.
_PING_INTERVAL_SECONDS = 15.0
# Each message starts with its channel. The first message of each channel holds only the port number.
_DATA_CHANNEL, _ERROR_CHANNEL = b"\x00", b"\x01"
_SUBPROTOCOL = "v4.channel.k8s.io"


def _open_websocket(configuration: Any, path: str) -> Any:
    """Connect with a client's `configuration`. The `kubernetes` package's equivalent has no timeout."""
    from kubernetes.stream import ws_client
    from websocket import create_connection

    url = ws_client.get_websocket_url(configuration.host + path)
    tls_options = {
        "cert_reqs": ssl.CERT_REQUIRED if configuration.verify_ssl else ssl.CERT_NONE,
        "ca_certs": configuration.ssl_ca_cert,
        "certfile": configuration.cert_file,
        "keyfile": configuration.key_file,
        "server_hostname": configuration.tls_server_name,
    }
    return create_connection(
        url,
        timeout=2 * _PING_INTERVAL_SECONDS,
        header={setting["key"]: setting["value"] for setting in configuration.auth_settings().values()},
        subprotocols=[_SUBPROTOCOL],
        sslopt={name: value for name, value in tls_options.items() if value is not None},
        # The library would send the credentials to the target of a redirect.
        redirect_limit=0,
        **ws_client.websocket_proxycare({}, configuration, url, None),
    )


class Tunnel:
    """One TCP connection to a pod's port, over a WebSocket. The constructor raises ClusterError."""

    def __init__(self, cluster: ClusterClient, pod_name: str, pod_port: int) -> None:
        configuration = cluster.api_client.configuration
        from websocket import WebSocketException

        path = build_resource_path("v1", "pods", cluster.namespace, pod_name, "portforward")
        try:
            self._websocket = _open_websocket(configuration, f"{path}?ports={pod_port}")
        except (OSError, WebSocketException) as error:
            code = getattr(error, "status_code", 0)
            cause = f"status {code}" if code else str(error)
            if code == 403:
                cause += ". It needs the verbs get and create on pods/portforward."
            raise ClusterError(
                f"Cannot forward to port {pod_port} of pod {pod_name}: {cause}", code
            ) from None

    def relay_bytes(self, local_socket: socket.socket) -> None:
        """Copy data in both directions until either side closes or fails. Then close both sides."""
        from websocket import WebSocketException

        with closing(local_socket), suppress(OSError, WebSocketException):
            try:
                self._copy_until_closed(local_socket)
            finally:
                self._websocket.shutdown()

    def _copy_until_closed(self, local_socket: socket.socket) -> None:
        from websocket import ABNF

        websocket, api_socket = self._websocket, self._websocket.sock
        opened_channels: set[bytes] = set()
        ping_time, is_ping_pending = time.monotonic() + _PING_INTERVAL_SECONDS, False
        while True:
            # `select` does not see the data that TLS has already decrypted.
            has_buffered_data = isinstance(api_socket, ssl.SSLSocket) and api_socket.pending()
            timeout_seconds = 0 if has_buffered_data else max(ping_time - time.monotonic(), 0)
            readable_sockets = select.select([local_socket, api_socket], [], [], timeout_seconds)[0]
            if local_socket in readable_sockets:
                if not (data := local_socket.recv(_BUFFER_BYTES)):
                    websocket.send_close()
                    return
                websocket.send_binary(_DATA_CHANNEL + data)
            if has_buffered_data or api_socket in readable_sockets:
                opcode, frame = websocket.recv_data_frame(control_frame=True)
                channel = frame.data[:1]
                if opcode == ABNF.OPCODE_CLOSE:
                    return
                if opcode == ABNF.OPCODE_BINARY:
                    if channel not in opened_channels:
                        opened_channels.add(channel)
                    elif channel == _ERROR_CHANNEL:
                        return
                    else:
                        local_socket.sendall(frame.data[1:])
                ping_time, is_ping_pending = time.monotonic() + _PING_INTERVAL_SECONDS, False
            elif time.monotonic() >= ping_time:
                if is_ping_pending:
                    return
                websocket.ping()
                ping_time, is_ping_pending = time.monotonic() + _PING_INTERVAL_SECONDS, True


def connect_to_pod(cluster: ClusterClient, pod_name: str, pod_port: int) -> socket.socket:
    """Return a socket whose peer is `pod_port` of the pod. It is at end of file if nothing listens there."""
    tunnel = Tunnel(cluster, pod_name, pod_port)
    caller_socket, relay_socket = socket.socketpair()
    threading.Thread(target=tunnel.relay_bytes, args=(relay_socket,), daemon=True).start()
    return caller_socket


class PortForwardServer(socketserver.ThreadingTCPServer):
    """Opens one tunnel per accepted connection, so a client recovers from a broken one by reconnecting.

    The constructor binds `local_port`. If that is 0, `server_address` has the port that was assigned.
    """

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, cluster: ClusterClient, pod_port: int, local_port: int) -> None:
        self._cluster = cluster
        self._pod_port = pod_port
        self._fetch_pod_name: Callable[[], str] = str
        self._last_error_message = ""
        try:
            super().__init__(("127.0.0.1", local_port), socketserver.BaseRequestHandler)
        except OSError as error:
            raise click.ClickException(f"Cannot listen on port {local_port}: {error.strerror}") from None

    def start_forwarding(self, fetch_pod_name: Callable[[], str]) -> None:
        """Accept connections on a daemon thread. Each calls `fetch_pod_name`, as a pod may be replaced."""
        self._fetch_pod_name = fetch_pod_name
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(
        self, request: socket.socket | tuple[bytes, socket.socket], client_address: object
    ) -> None:
        assert isinstance(request, socket.socket)
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            tunnel = Tunnel(self._cluster, self._fetch_pod_name(), self._pod_port)
        except ClusterError as error:
            # Clients reconnect several times per second.
            if error.message != self._last_error_message:
                click.echo(error.message, err=True)
            self._last_error_message = error.message
        except click.ClickException:
            # The credential plugin has failed, which the main thread reports at its next request.
            pass
        else:
            self._last_error_message = ""
            tunnel.relay_bytes(request)
