"""`sparkish schedule`: creates or updates a ScheduledSparkishApp from a local script or a manifest."""

import tempfile
from collections.abc import Sequence
from typing import Any

import click

from sparkish.cli.kube.client import ClusterClient
from sparkish.cli.options import PROGRAM_CONTEXT_SETTINGS, add_program_arguments, report_input_errors
from sparkish.cli.scheduling.apply import apply_schedule
from sparkish.cli.scheduling.builder import build_schedule, find_next_time
from sparkish.cli.submission.app_options import AppOptions, add_app_options
from sparkish.manifest.loader import dump_yaml

_COUNT = click.IntRange(min=0)


@click.command(
    context_settings=PROGRAM_CONTEXT_SETTINGS, short_help="Run a script or a manifest on a schedule."
)
# Each of these parameters is named after its field of the spec.
@click.option("--cron", "schedule", metavar="SCHEDULE", help='Such as "0 2 * * *", @daily or "@every 90m".')
@click.option("--time-zone", "timeZone", metavar="ZONE", help="Such as Europe/Berlin. [default: UTC]")
@click.option(
    "--concurrency-policy",
    "concurrencyPolicy",
    type=click.Choice(["Allow", "Forbid", "Replace"], case_sensitive=False),
    help="What to do if the previous run is active. [default: Allow]",
)
@click.option(
    "--starting-deadline-seconds",
    "startingDeadlineSeconds",
    type=_COUNT,
    metavar="N",
    help="Skip a run that is later than this.",
)
@click.option(
    "--successful-runs-history-limit",
    "successfulRunsHistoryLimit",
    type=_COUNT,
    metavar="N",
    help="The complete runs to keep. [default: 3]",
)
@click.option(
    "--failed-runs-history-limit",
    "failedRunsHistoryLimit",
    type=_COUNT,
    metavar="N",
    help="The failed runs to keep. [default: 1]",
)
@click.option("--suspend/--resume", default=None, help="Stop or resume creating runs. [default: unchanged]")
@add_app_options
@add_program_arguments
@click.option("--dry-run", is_flag=True, help="Print the manifests, and create nothing.")
def schedule(
    cluster: ClusterClient,
    options: AppOptions,
    program: str,
    arguments: Sequence[str],
    dry_run: bool,
    **spec_fields: Any,
) -> None:
    """Create or update a schedule that runs a script, with the modules that it imports from its directory.

    Options go before the script, and override a manifest's fields. ARGS are passed to each run.
    """
    spec_fields = {name: value for name, value in spec_fields.items() if value is not None}
    with tempfile.TemporaryDirectory(prefix="sparkish-") as scratch_directory:
        with report_input_errors():
            manifest, staged_files = build_schedule(
                scratch_directory, options, program, arguments, spec_fields
            )
        metadata = manifest["metadata"]
        cluster.merge_namespace(metadata)
        if dry_run:
            if staged_files.staging_directory:
                raise click.ClickException(
                    "The files exceed a ConfigMap, and --dry-run does not upload them to --staging-url. "
                    "Put them in the image or in storage, and name them by URL."
                )
            namespace_metadata = {key: value for key, value in metadata.items() if key == "namespace"}
            config_map = staged_files.build_config_map(namespace_metadata)
            click.echo(dump_yaml(filter(None, (config_map, manifest))), nl=False)
            return
        stored_schedule, action = apply_schedule(cluster, manifest, staged_files)
    click.echo(f"scheduledsparkishapp.sparkish.io/{metadata['name']} {action}")
    if stored_schedule["spec"]["suspend"]:
        click.echo("The schedule is suspended. Pass --resume to create runs again.", err=True)
    elif not stored_schedule["spec"]["schedule"].lstrip().startswith("@every"):
        click.echo(f"The next run is at {find_next_time(stored_schedule):%Y-%m-%d %H:%M %Z}.", err=True)
