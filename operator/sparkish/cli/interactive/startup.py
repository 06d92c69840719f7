"""Finds the live session that `--name` names, or else creates one."""

import tempfile
from collections.abc import Mapping

import click
from click.core import ParameterSource

from sparkish.cli.interactive import session_app
from sparkish.cli.interactive.options import SessionOptions
from sparkish.cli.interactive.session import Session
from sparkish.cli.kube.app_status import is_condition_true
from sparkish.cli.kube.client import ClusterClient, KubeObject
from sparkish.cli.options import report_input_errors
from sparkish.cli.submission.create import create_app
from sparkish.interactive.protocol import generate_token

# The parameters that select a session and do not shape it.
_SELECTOR_PARAMETER_NAMES = ("name", "is_local", "verbose", "port", "kubeconfig", "context", "namespace")


def open_session(
    cluster: ClusterClient,
    kind: str,
    source: str,
    options: SessionOptions,
    annotations: Mapping[str, str],
) -> Session:
    """Return the session to reattach to, or else create an app with `source` and `annotations`."""
    with tempfile.TemporaryDirectory(prefix="sparkish-") as scratch_directory:
        with report_input_errors():
            app, staged_files = session_app.build_session_app(scratch_directory, kind, source, options)
        cluster.merge_namespace(app["metadata"])
        name, should_replace = app["metadata"]["name"], options.replace
        old_app = None if should_replace else cluster.find_object("sparkishapps", name)
        if old_app:
            if old_app["metadata"].get("labels", {}).get(session_app.SESSION_LABEL) != kind:
                raise click.ClickException(
                    f"The app {name} exists, and was not started by `sparkish {kind}`. Choose another --name."
                )
            if not is_condition_true(old_app, "Finished"):
                return _reattach_session(cluster, kind, old_app, options)
            click.echo(f"The previous session {name} has ended, so this one is new.", err=True)
            should_replace = True
        app["metadata"]["annotations"] |= annotations
        token = generate_token()
        app = create_app(cluster, app, staged_files, should_replace, session_app.build_secret(app, token))
    click.echo(f"Starting the session {name} in the namespace {cluster.namespace}.", err=True)
    return Session(cluster, kind, app, token, staged_files.staging_directory)


def _reattach_session(cluster: ClusterClient, kind: str, app: KubeObject, options: SessionOptions) -> Session:
    name, annotations = app["metadata"]["name"], app["metadata"]["annotations"]
    context = click.get_current_context()
    has_app_options = any(
        context.get_parameter_source(parameter_name) is ParameterSource.COMMANDLINE
        for parameter_name in context.params
        if parameter_name not in _SELECTOR_PARAMETER_NAMES
    )
    checksum = session_app.compute_options_checksum(options)
    if has_app_options and annotations[session_app.OPTIONS_ANNOTATION] != checksum:
        raise click.ClickException(
            f"The session {name} was started with other options. To reattach, omit them. "
            "To start it again with these, add --replace."
        )
    secret = cluster.send_request("GET", "secrets", annotations[session_app.SECRET_ANNOTATION])
    click.echo(f"Reattaching to the session {name}.", err=True)
    return Session(cluster, kind, app, session_app.decode_token(secret), staging_directory=None)
