"""`sparkish connect`: starts a Spark Connect server, and prints the URL for a PySpark client."""

import sys

import click

from sparkish.cli.interactive.options import SessionOptions, add_session_options, run_local_session
from sparkish.cli.interactive.session_app import PORT_ANNOTATION, build_session_source
from sparkish.cli.interactive.startup import open_session
from sparkish.cli.kube.client import ClusterClient
from sparkish.cli.kube.port_forward import PortForwardServer
from sparkish.cli.options import report_input_errors
from sparkish.interactive.connect_url import prepare_connect_url
from sparkish.interactive.protocol import CONNECT_PORT, PYTHON_VERSION


@click.command(short_help="Start a session for a notebook, and print its sc:// URL.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="The local port. [default: any free port]"
)
@add_session_options(is_local_by_default=False)
def connect(cluster: ClusterClient, options: SessionOptions, port: int) -> None:
    """Start a session on the cluster, or reattach to the one that --name names. Print its URL for
    `SparkSession.builder.remote`, and forward it until the session ends.

    Ctrl-C leaves the session running until its idle timeout, and SIGTERM ends it.
    """
    timeout_seconds = options.idle_timeout_seconds
    if options.is_local:
        run_local_session(
            build_session_source("connect", "serve_locally", idle_timeout_seconds=timeout_seconds, port=port)
        )
        return
    # Bound first, so that no app is created if the port is in use.
    server = PortForwardServer(cluster, CONNECT_PORT, port)
    bound_port = str(server.server_address[1])
    source = build_session_source("connect", "serve_in_pod", idle_timeout_seconds=timeout_seconds)
    session = open_session(cluster, "connect", source, options, {PORT_ANNOTATION: bound_port})
    with session.handle_interruptions():
        original_port = session.app["metadata"]["annotations"][PORT_ANNOTATION]
        if not port and original_port != bound_port:
            server = _rebind_server(cluster, server, int(original_port))
        with report_input_errors():
            url = prepare_connect_url(server.server_address[1], session.token)
        session.wait_until_ready()
        if session.python_version != PYTHON_VERSION:
            click.echo(
                f"Warning: the image has Python {session.python_version}, but this command runs on "
                f"{PYTHON_VERSION}. UDFs need the image's version in the client: use it, or another --image.",
                err=True,
            )
        server.start_forwarding(session.fetch_pod_name)
        click.echo(url)
        click.echo(f"Forwarding to {session.name}. Keep this command running while you use it.", err=True)
        sys.exit(session.follow_until_finished())


def _rebind_server(cluster: ClusterClient, server: PortForwardServer, port: int) -> PortForwardServer:
    """Return a server on `port`, where the session's existing clients reconnect, or else `server`."""
    try:
        new_server = PortForwardServer(cluster, CONNECT_PORT, port)
    except click.ClickException as error:
        click.echo(f"{error.message}. The URL has changed.", err=True)
        return server
    server.server_close()
    return new_server
