"""`sparkish logs`: prints the log of an app's driver pod, which includes the output of its tasks."""

import sys

import click

from sparkish.cli.history.log_output import print_stored_log
from sparkish.cli.history.lookup import (
    LATEST_RUN,
    NamespaceHistory,
    add_location_options,
    add_selection_options,
)
from sparkish.cli.history.reader import HistoryError, StoredAttempt
from sparkish.cli.kube.app_status import (
    NOT_RECONCILED_MESSAGE,
    get_creation_order,
    get_diagnosis,
    has_script_started,
    is_condition_true,
)
from sparkish.cli.kube.client import ClusterClient, ClusterError, KubeObject, add_cluster_options
from sparkish.cli.kube.follow import follow_app
from sparkish.cli.kube.log_stream import DriverLogStream, get_attempt_number
from sparkish.cli.kube.schedules import get_app_or_schedule, is_schedule, list_runs
from sparkish.cli.kube.terminal import Terminal, escape_control_characters
from sparkish.controller.types.labels import DRIVER, ROLE_LABEL, build_attempt_labels


@click.command(short_help="Print the output of an app and its tasks.")
@click.argument("app_name", metavar="APP")
@click.option(
    "-f", "--follow", is_flag=True, help="Stream until the app finishes, and exit with its exit code."
)
@add_selection_options
@add_location_options
@add_cluster_options
def logs(
    cluster: ClusterClient,
    app_name: str,
    follow: bool,
    attempt_number: int | None,
    run_id: str | None,
    history_location: str | None,
    conf: dict[str, str],
) -> None:
    """Print the output of an app's latest attempt. Lines from tasks start with [executor N].

    If APP is a schedule, print the output of its latest run. If it has been deleted, print its history.
    """
    if follow and (attempt_number or run_id or history_location):
        raise click.UsageError("--follow cannot be combined with --attempt, --run or --history.")
    history = NamespaceHistory(cluster, history_location, conf)
    if run_id or history_location:
        print_stored_log(history.find_attempt(app_name, run_id, attempt_number), Terminal())
        return
    try:
        app = _get_app_or_latest_run(cluster, app_name)
    except ClusterError as error:
        if error.code != 404:
            raise
        try:
            attempt = history.find_attempt(app_name, None, attempt_number)
        except HistoryError as history_error:
            raise click.ClickException(f"{error.message} {history_error.message}") from None
        print_stored_log(attempt, Terminal())
        if follow:
            sys.exit(_read_exit_code(attempt))
        return
    if follow:
        sys.exit(follow_app(cluster, app, history))
    latest_attempt_number = get_attempt_number(app)
    if attempt_number and attempt_number > latest_attempt_number:
        summary = f"{app['metadata']['name']} has no attempt {attempt_number}"
        raise _build_error(app, f"{summary}. Its latest is {latest_attempt_number}")
    if attempt_number and attempt_number < latest_attempt_number:
        _print_earlier_log(cluster, app, attempt_number, history)
    else:
        _print_latest_log(cluster, app, history)


def _get_app_or_latest_run(cluster: ClusterClient, name: str) -> KubeObject:
    """Raise ClusterError with code 404 if the cluster has neither."""
    app = get_app_or_schedule(cluster, name)
    if not is_schedule(app):
        return app
    if not (runs := list_runs(cluster, app)):
        raise ClusterError(f"The schedule {name} has no run, or its history limits keep none.", 404)
    click.echo(f"The latest run of the schedule {name} is {runs[-1]['metadata']['name']}.", err=True)
    return runs[-1]


def _read_exit_code(attempt: StoredAttempt) -> int:
    """Return the exit code of the driver's container, or 1 if it is unknown."""
    record = attempt.read_record()
    if record is None or record.exit_code is None:
        return 1
    return record.exit_code if record.exit_code >= 0 else 128 - record.exit_code


def _print_earlier_log(
    cluster: ClusterClient, app: KubeObject, attempt_number: int, history: NamespaceHistory
) -> None:
    name, terminal = app["metadata"]["name"], Terminal()
    attempt_labels = build_attempt_labels(name, app["metadata"]["uid"], attempt_number) | {ROLE_LABEL: DRIVER}
    selector = ",".join(f"{key}={value}" for key, value in attempt_labels.items())
    pods = sorted(cluster.iter_objects("pods", labelSelector=selector), key=get_creation_order)
    pod_name = pods[-1]["metadata"]["name"] if pods else ""
    stream = DriverLogStream(cluster, app, terminal, history, (attempt_number, pod_name))
    try:
        stream.copy_final_lines()
    except ClusterError as error:
        message = f"Cannot read the log of attempt {attempt_number} of {name}: {error.message}"
        raise click.ClickException(escape_control_characters(message)) from None
    if stream.is_empty:
        terminal.print_message(f"The log of attempt {attempt_number} is empty.")


def _print_latest_log(cluster: ClusterClient, app: KubeObject, history: NamespaceHistory) -> None:
    name, terminal = app["metadata"]["name"], Terminal()
    if not app.get("status", {}).get("driverPod"):
        summary = f"{name} has no log, because it has no driver pod"
        if (attempt_number := get_attempt_number(app)) > 1:
            summary += f". --attempt {attempt_number - 1} prints the log of its previous attempt"
        raise _build_error(app, summary)
    stream = DriverLogStream(cluster, app, terminal, history)
    try:
        if is_condition_true(app, "Finished"):
            stream.copy_final_lines()
        else:
            stream.copy_available_lines(has_started=has_script_started(app))
    except ClusterError as error:
        if error.code in (400, 404) and not has_script_started(app):
            raise _build_error(app, f"{name} has no log, because its script has not started") from None
        raise _build_error(app, f"Cannot read the log of {name}: {error.message}") from None
    if not stream.is_empty:
        return
    if has_script_started(app) and "history" in app["status"]:
        terminal.print_message(
            f"The log of pod {stream.pod_name} is empty. If the kubelet has rotated it, the history has the "
            f"earlier lines: sparkish logs {name} --run {LATEST_RUN}{cluster.flags}"
        )
    elif has_script_started(app):
        terminal.print_message(
            f"The log of pod {stream.pod_name} is empty. Either the script has printed nothing, or the "
            "kubelet has rotated the log since its last line. Kubernetes serves no rotated file, so earlier "
            "lines are only in the node's /var/log/pods and in your log collector."
        )
    else:
        terminal.print_message(f"The script of {name} has not started. {get_diagnosis(app) or ''}".rstrip())


def _build_error(app: KubeObject, summary: str) -> click.ClickException:
    """Return an error with `summary` and the app's diagnosis, which is all that `sparkish status` adds."""
    diagnosis = get_diagnosis(app) if app.get("status") else NOT_RECONCILED_MESSAGE
    return click.ClickException(escape_control_characters(f"{summary}. {diagnosis or ''}".rstrip()))
