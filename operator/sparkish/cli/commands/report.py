"""`sparkish report`: renders an event log, given by its path or its app, as a self-contained HTML file."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sparkish.cli.history.lookup import (
    APP_NAME_PATTERN,
    NamespaceHistory,
    add_location_options,
    add_selection_options,
)
from sparkish.cli.history.reader import HistoryError, StoredAttempt, describe_outcome
from sparkish.cli.kube.client import ClusterClient, add_cluster_options
from sparkish.cli.kube.terminal import escape_control_characters

if TYPE_CHECKING:
    from sparkish.ui.event_log.reader import EventLogReader


@click.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write. [default: the log's name with .html, in the working directory]",
)
@add_selection_options
@click.option(
    "--spark-context",
    "context_number",
    type=click.IntRange(1),
    metavar="N",
    help="Which of an attempt's SparkContexts, starting at 1. [default: the last]",
)
@add_location_options
@click.argument("source", metavar="APP|EVENT_LOG")
@add_cluster_options
def report(
    cluster: ClusterClient,
    source: str,
    output: Path | None,
    attempt_number: int | None,
    run_id: str | None,
    context_number: int | None,
    history_location: str | None,
    conf: dict[str, str],
) -> None:
    """Render an event log as one HTML file, and print its path.

    APP is an app or a schedule in the history location, even a deleted one. EVENT_LOG is the path or URL of
    one application's log, or the spark.eventLog.dir directory for the newest log in it.
    """
    from sparkish.ui.event_log.reader import EventLogError, EventLogReader
    from sparkish.ui.web.report import render_report

    def open_history_log() -> EventLogReader:
        history = NamespaceHistory(cluster, history_location, conf)
        app = None if run_id or history_location else cluster.find_object("sparkishapps", source)
        if app:
            attempt = history.find_app_attempt(app, attempt_number)
        else:
            attempt = history.find_attempt(source, run_id, attempt_number)
        return _open_event_log(attempt, context_number)

    try:
        if cluster.flags or attempt_number or run_id or context_number or history_location:
            if not APP_NAME_PATTERN.fullmatch(source):
                raise HistoryError(f"The options select an app's run, but {source} is not an app's name.")
            reader = open_history_log()
        else:
            try:
                reader = EventLogReader(source, conf)
            except EventLogError as path_error:
                if not APP_NAME_PATTERN.fullmatch(source):
                    raise
                try:
                    reader = open_history_log()
                except click.ClickException as error:
                    subject = path_error if os.path.exists(source) else f"{source} is not a directory."
                    raise HistoryError(f"{subject}\nAs the name of an app: {error.message}") from None
        html = render_report(reader, conf)
        output = output or Path(f"{reader.url.rpartition('/')[2]}.html")
        output.write_bytes(html)
    except Exception as error:  # Each storage library has its own exception types.
        raise click.ClickException(str(error)) from None
    if reader.truncated_segment_url:
        click.echo(
            f"{reader.truncated_segment_url} is truncated or damaged: the report lacks its last events.",
            err=True,
        )
    click.echo(output)


def _open_event_log(attempt: StoredAttempt, context_number: int | None) -> EventLogReader:
    """Open one context's event log, and print what the report cannot show."""
    from sparkish.ui.event_log.reader import EventLogReader

    record, urls = attempt.read_record(), attempt.list_event_log_urls()
    subject = f"Attempt {attempt.number} of {attempt.run.key.app_name}"
    outcome = escape_control_characters(describe_outcome(record))
    if not urls:
        raise HistoryError(f"{subject} has no event log, which starts with its SparkContext ({outcome}).")
    context_number = context_number or len(urls)
    if context_number > len(urls):
        raise HistoryError(f"{subject} has no SparkContext {context_number}. Its last is {len(urls)}.")
    if len(urls) > 1:
        click.echo(
            f"This is SparkContext {context_number} of {len(urls)}. --spark-context selects another.",
            err=True,
        )
    if record and (record.exit_code or 0) < 0:
        click.echo(f"{subject} {outcome}.", err=True)
    if record and record.is_event_log_truncated:
        click.echo(
            "The report ends early, because the history location was unwritable for too long.", err=True
        )
    has_exited = record is not None and record.exit_code is not None
    return EventLogReader(urls[context_number - 1], attempt.run.reader.conf, has_driver_exited=has_exited)
