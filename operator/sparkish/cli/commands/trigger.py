"""`sparkish trigger`: starts an extra run of a schedule."""

import sys
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import click
import msgspec

from sparkish.cli.kube.client import ClusterClient, add_cluster_options
from sparkish.cli.kube.follow import follow_app
from sparkish.cli.kube.kill import kill_app
from sparkish.cli.submission.termination import (
    Terminated,
    defer_sigterm,
    is_caused_by_sigterm,
    raise_on_sigterm,
)
from sparkish.controller.schedules.runs import build_manual_run
from sparkish.controller.types.schedule import ScheduledSparkishApp


@click.command(short_help="Run a schedule's app once, now.")
@click.argument("name")
@click.option(
    "--scheduled-time",
    type=datetime.fromisoformat,
    metavar="TIME",
    help="The time that the program sees, such as 2030-01-31T02:00 in the schedule's zone. [default: now]",
)
@click.option("--force", is_flag=True, help="Run even if concurrencyPolicy forbids a second active run.")
@click.option("--detach", is_flag=True, help="Return once the run is created.")
@add_cluster_options
@raise_on_sigterm()
def trigger(
    cluster: ClusterClient, name: str, scheduled_time: datetime | None, force: bool, detach: bool
) -> None:
    """Start an extra run of the schedule NAME, even if it is suspended. Print its output, and exit with its
    exit code.
    """
    stored_schedule = cluster.find_object(ScheduledSparkishApp.PLURAL, name)
    if stored_schedule is None:
        raise click.ClickException(f"There is no schedule {name} in the namespace {cluster.namespace}.")
    schedule = msgspec.convert(stored_schedule, ScheduledSparkishApp)
    if schedule.status.active and schedule.spec.concurrency_policy != "Allow" and not force:
        raise click.ClickException(
            f"The run {schedule.status.active[0].name} is active, and concurrencyPolicy is "
            f"{schedule.spec.concurrency_policy}. Pass --force to start another anyway."
        )
    scheduled_time = scheduled_time or datetime.now(UTC)
    if scheduled_time.tzinfo is None:
        scheduled_time = scheduled_time.replace(tzinfo=ZoneInfo(schedule.spec.time_zone))
    run = None
    try:
        with defer_sigterm():
            run = cluster.send_request(
                "POST", "sparkishapps", body=build_manual_run(schedule, scheduled_time)
            )
        click.echo(f"sparkishapp.sparkish.io/{run['metadata']['name']} created", err=not detach)
        if not detach:
            sys.exit(follow_app(cluster, run))
    except BaseException as error:
        if run is None or not is_caused_by_sigterm(error):
            raise
        kill_app(cluster, run)
        raise Terminated from None
