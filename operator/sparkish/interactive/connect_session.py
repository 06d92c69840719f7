"""The program of `sparkish connect`: a Spark Connect server, in a driver pod or on the user's machine."""

import signal
import sys
from collections.abc import Callable

from sparkish.api.context import SparkContext
from sparkish.api.sql_extra import load_sql_member
from sparkish.interactive import protocol
from sparkish.interactive.connect_url import prepare_connect_url
from sparkish.interactive.control_server import ControlServer, read_token


def serve_in_pod(idle_timeout_seconds: float | None) -> None:
    token = read_token()
    control_server = ControlServer(token)
    _serve_until_idle(
        protocol.CONNECT_PORT,
        token,
        idle_timeout_seconds,
        lambda _: control_server.start_listening(protocol.CONTROL_PORT),
    )


def serve_locally(idle_timeout_seconds: float | None, port: int) -> None:
    token = protocol.generate_token()

    def print_url(bound_port: int) -> None:
        print(prepare_connect_url(bound_port, token), flush=True)
        print("The session runs on this machine. Ctrl-C ends it.", file=sys.stderr)

    try:
        _serve_until_idle(port, token, idle_timeout_seconds, print_url)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    # gRPC raises RuntimeError for a port that is in use.
    except (OSError, RuntimeError) as error:
        sys.exit(f"Error: {error}")


def _serve_until_idle(
    port: int, token: str, idle_timeout_seconds: float | None, on_ready: Callable[[int], object]
) -> None:
    serve_connect = load_sql_member("sparkish connect", "server.serve.serve_connect")
    with SparkContext.getOrCreate() as context:
        serve_connect(port, token, idle_timeout_seconds, on_ready)
        if context._is_stopped:
            return
    print(
        f"The session has ended after {idle_timeout_seconds:g} s without a request (--idle-timeout).",
        file=sys.stderr,
    )
