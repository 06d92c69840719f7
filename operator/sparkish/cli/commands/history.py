"""`sparkish history`: lists the runs that a history location has, whether or not their apps still exist."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import click

from sparkish.cli.history.lookup import NamespaceHistory, add_location_options
from sparkish.cli.history.reader import StoredRun, describe_outcome
from sparkish.cli.kube.client import ClusterClient, add_cluster_options
from sparkish.cli.kube.terminal import escape_control_characters, format_table
from sparkish.ui.formatting import format_duration

_MAX_CONCURRENT_READS = 16


@click.command(short_help="List the runs in the history location.")
@click.argument("app_name", metavar="[APP]", required=False)
@click.option(
    "--limit", type=click.IntRange(1), default=20, show_default=True, help="How many of the newest runs."
)
@add_location_options
@add_cluster_options
def history(
    cluster: ClusterClient,
    app_name: str | None,
    limit: int,
    history_location: str | None,
    conf: dict[str, str],
) -> None:
    """List the attempts of each run of an app or a schedule, oldest first. Without APP, list the names.

    Pass a RUN to `sparkish logs` or `sparkish report` with --run.
    """
    namespace_history = NamespaceHistory(cluster, history_location, conf)
    if app_name is None:
        for name in namespace_history.list_names():
            click.echo(escape_control_characters(name))
        return
    runs = namespace_history.list_runs(app_name)
    if len(runs) > limit:
        click.echo(f"The newest {limit} of {len(runs)} runs. --limit shows more.", err=True)
    with ThreadPoolExecutor(_MAX_CONCURRENT_READS) as pool:
        rows = [row for run_rows in pool.map(_build_rows, runs[-limit:]) for row in run_rows]
    if rows:
        click.echo(format_table(rows))


def _build_rows(run: StoredRun) -> list[dict[str, str]]:
    rows = []
    for attempt in run.list_attempts():
        row = {"RUN": run.key.run_id, "APP": run.key.app_name, "ATTEMPT": str(attempt.number)}
        row |= {"STARTED": "", "DURATION": ""}
        if record := attempt.read_record():
            row["STARTED"] = f"{datetime.fromtimestamp(record.started_at, UTC):%Y-%m-%dT%H:%M:%SZ}"
            if record.ended_at is not None:
                row["DURATION"] = format_duration(record.ended_at - record.started_at)
        rows.append(row | {"OUTCOME": describe_outcome(record)})
    return rows
