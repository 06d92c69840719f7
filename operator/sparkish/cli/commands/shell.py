"""`sparkish shell`: a Python prompt with `spark` and `sc`, on this machine or in a driver pod."""

import os
import sys

import click

from sparkish.cli.interactive.options import SessionOptions, add_session_options, run_local_session
from sparkish.cli.interactive.remote_shell import RemoteShell
from sparkish.cli.interactive.session_app import build_session_source
from sparkish.cli.interactive.startup import open_session
from sparkish.cli.kube.client import ClusterClient


@click.command(short_help="Start a Python prompt with `spark` and `sc`.")
@add_session_options(is_local_by_default=True)
def shell(cluster: ClusterClient, options: SessionOptions) -> None:
    """Start a Python prompt with `spark` and `sc`, on this machine or with --cluster in a driver pod.

    Ctrl-C cancels the running job, and Ctrl-D ends the shell. A standard input that is not a terminal runs as
    a script, up to its first exception.
    """
    timeout_seconds = options.idle_timeout_seconds
    if options.is_local:
        run_local_session(
            build_session_source("shell", "serve_locally", idle_timeout_seconds=timeout_seconds)
        )
        return
    source = build_session_source(
        "shell",
        "serve_in_pod",
        idle_timeout_seconds=timeout_seconds,
        use_terminal=os.isatty(1) and os.isatty(2),
        show_banner=os.isatty(0),
    )
    session = open_session(cluster, "shell", source, options, annotations={})
    with session.handle_interruptions():
        session.wait_until_ready()
        exit_code = RemoteShell(session).run_until_exit()
        if exit_code is None:
            sys.exit(session.follow_until_finished() or 1)
        session.mark_ended()
        sys.exit(exit_code)
