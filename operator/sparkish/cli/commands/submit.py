"""`sparkish submit`: runs a local script or a manifest on the cluster, and follows it to its outcome."""

import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress

import click

from sparkish.cli.kube.client import ClusterClient, KubeObject
from sparkish.cli.kube.follow import AppDeletedError, follow_app
from sparkish.cli.kube.kill import kill_app
from sparkish.cli.options import (
    PROGRAM_CONTEXT_SETTINGS,
    add_program_arguments,
    report_input_errors,
)
from sparkish.cli.submission.app_options import AppOptions, add_app_options
from sparkish.cli.submission.builder import build_submission
from sparkish.cli.submission.create import clean_up_staging_directories, create_app
from sparkish.cli.submission.staging import StagedFiles
from sparkish.cli.submission.termination import (
    Terminated,
    defer_sigterm,
    is_caused_by_sigterm,
    raise_on_sigterm,
)
from sparkish.manifest.loader import dump_yaml

_MIN_TTL_SECONDS = 30


@click.command(
    context_settings=PROGRAM_CONTEXT_SETTINGS, short_help="Run a script or a manifest on the cluster."
)
@raise_on_sigterm()
@add_app_options
@add_program_arguments
@click.option("--detach", is_flag=True, help="Return once the app is created.")
@click.option("--replace", is_flag=True, help="First delete an app of the same name.")
@click.option("--dry-run", is_flag=True, help="Print the manifest, and create nothing.")
def submit(
    cluster: ClusterClient,
    options: AppOptions,
    program: str,
    arguments: Sequence[str],
    detach: bool,
    replace: bool,
    dry_run: bool,
) -> None:
    """Run a script on the cluster, with the modules that it imports from its directory. Print its output, and
    exit with its exit code.

    Options go before the script, and override a manifest's fields. ARGS are passed to the script.
    """
    detach = detach or not options.waits_for_completion
    with tempfile.TemporaryDirectory(prefix="sparkish-") as scratch_directory:
        with report_input_errors():
            app, staged_files = build_submission(
                scratch_directory, options, program, arguments, dry_run=dry_run
            )
        cluster.merge_namespace(app["metadata"])
        if dry_run:
            _print_manifest(app, staged_files)
            return
        if not detach:
            _enforce_min_ttl(app["spec"])
        # A spark-submit command line can be repeated, even concurrently.
        renames_on_conflict = bool(options.master or options.deploy_mode) and not replace
        created_apps: list[KubeObject] = []
        try:
            created_app = create_app(
                cluster,
                app,
                staged_files,
                replace,
                renames_on_conflict=renames_on_conflict,
                on_created=created_apps.append,
            )
            if detach:
                click.echo(f"sparkishapp.sparkish.io/{created_app['metadata']['name']} created")
                _report_retained_files(staged_files)
                return
            exit_code = _follow_submitted_app(cluster, created_app, staged_files)
        except BaseException as error:
            if not is_caused_by_sigterm(error):
                raise
            _stop_submission(cluster, created_apps[0] if created_apps else None, staged_files)
            raise Terminated from None
    with defer_sigterm():
        clean_up_staging_directories([staged_files.staging_directory], app)
    sys.exit(exit_code)


def _follow_submitted_app(cluster: ClusterClient, app: KubeObject, staged_files: StagedFiles) -> int:
    click.echo(f"Submitted {app['metadata']['name']} to the namespace {cluster.namespace}.", err=True)
    try:
        return follow_app(cluster, app)
    except AppDeletedError:
        clean_up_staging_directories([staged_files.staging_directory], app)
        raise
    except BaseException as error:
        # The app may still be running, and needs its files for a retry.
        if not is_caused_by_sigterm(error):
            _report_retained_files(staged_files)
        raise


def _stop_submission(cluster: ClusterClient, app: KubeObject | None, staged_files: StagedFiles) -> None:
    """After SIGTERM, kill `app` if it was created, and delete its staged files."""
    # An orchestrator may close stderr right after the signal, so nothing is printed before the request.
    with suppress(BrokenPipeError):
        if app is None:
            click.echo("Received SIGTERM. No app was created.", err=True)
            return
        name = app["metadata"]["name"]
        try:
            with suppress(BrokenPipeError):
                kill_app(cluster, app)
        except click.ClickException as error:
            click.echo(
                f"Received SIGTERM, but cannot stop {name}: {error.message}\n"
                f"  Stop it: sparkish kill {name}{cluster.flags}",
                err=True,
            )
            _report_retained_files(staged_files)
            return
        clean_up_staging_directories([staged_files.staging_directory], app)
        click.echo(f"Received SIGTERM, and stopped {name}.", err=True)


def _report_retained_files(staged_files: StagedFiles) -> None:
    if directory := staged_files.staging_directory:
        click.echo(f"The staged files in {directory} were not deleted, because the app reads them.", err=True)


def _print_manifest(app: KubeObject, staged_files: StagedFiles) -> None:
    if staged_files.staging_directory:
        click.echo("The manifest references staged files, which a dry run does not upload.", err=True)
    namespace_metadata = {key: value for key, value in app["metadata"].items() if key == "namespace"}
    if config_map := staged_files.build_config_map(namespace_metadata):
        click.echo(
            "The ConfigMap has no owner reference: delete both objects with `kubectl delete -f`.", err=True
        )
    click.echo(dump_yaml(filter(None, (app, config_map))), nl=False)


def _enforce_min_ttl(spec: KubeObject) -> None:
    """Raise a short TTL, which would delete the driver pod before its log is read."""
    if spec.get("ttlSecondsAfterFinished", _MIN_TTL_SECONDS) < _MIN_TTL_SECONDS:
        spec["ttlSecondsAfterFinished"] = _MIN_TTL_SECONDS
        click.echo(
            f"Raised spec.ttlSecondsAfterFinished to {_MIN_TTL_SECONDS}, so that the output can be read.",
            err=True,
        )
