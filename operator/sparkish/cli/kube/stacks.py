"""Fetches the stacks of a running app through a port-forward, and formats them and its running tasks."""

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from datetime import datetime
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException

import click
import msgspec

from sparkish.cli.kube.client import ClusterClient, KubeObject, get_spark_conf
from sparkish.cli.kube.port_forward import connect_to_pod
from sparkish.cli.kube.terminal import escape_control_characters
from sparkish.cli.options import report_input_errors
from sparkish.model.stacks import STACKS_HEADER, STACKS_PATH, AppStacks, ProcessStacks
from sparkish.settings.ui import UI_ENABLED, UI_PORT
from sparkish.stacks.formatting import USER_FRAME_MARKER, format_stacks
from sparkish.ui.formatting import format_count, format_duration

# Longer than the driver waits for an executor.
_REPLY_TIMEOUT_SECONDS = 15.0


def describe_running_tasks(status: KubeObject, now: datetime) -> Iterator[tuple[str, str]]:
    """Yield the rows of `sparkish status` for `status.running`, if there is that field."""
    if (running := status.get("running")) is None:
        return
    if stale_since := running.get("staleSince"):
        yield (
            "Stale",
            (
                f"The driver has not reported since {stale_since}: it is frozen or unreachable, "
                "or C code holds its GIL. "
                "The counts and the running tasks are from that time."
            ),
        )
        now = datetime.fromisoformat(stale_since)
    lines = [
        _describe_task(
            max(0.0, (now - datetime.fromisoformat(task["startTime"])).total_seconds() // 1),
            *(task[key] for key in ("stage", "callSite", "partition", "attempt", "executor", "node")),
        )
        for task in running["tasks"]
    ]
    if lines:
        heading = format_count(running["taskCount"], "task")
        yield (
            "Running",
            "\n".join([heading + (", the longest:" if running["taskCount"] > len(lines) else ":"), *lines]),
        )
    elif running["jobCount"]:
        yield (
            "Running",
            "\n".join([f"No task of {format_count(running['jobCount'], 'job')}:", *running["jobs"]]),
        )
    else:
        yield "Running", "No job"


def print_stacks(cluster: ClusterClient, app: KubeObject) -> None:
    """Print the stacks of the driver and its longest-running tasks. Raise ClickException without any."""
    app_name, status = app["metadata"]["name"], app.get("status", {})
    if status.get("state") != "Running":
        raise click.ClickException(f"{app_name} has no stacks, because its script is not running.")
    conf = get_spark_conf(app)
    with report_input_errors():
        is_enabled, web_port = UI_ENABLED.read(conf), UI_PORT.read(conf)
    if is_enabled is False:
        raise click.ClickException(f"{app_name} serves no stacks, because it sets {UI_ENABLED.key} to false.")
    pod_name, stack_port = status["driverPod"], status["attempt"].get("stackPort")
    # First, because the web view cannot reply while the GIL is held, and may not exist.
    driver_stacks = _fetch_driver_stacks(cluster, pod_name, stack_port) if stack_port else None
    app_stacks = None
    if driver_stacks is not None and driver_stacks.is_gil_held:
        reason = "the driver cannot request them while its GIL is held"
    elif web_port == 0:
        reason = f"the web view's port is unknown, because {UI_PORT.key} is 0"
    else:
        app_stacks = _fetch_app_stacks(cluster, pod_name, web_port, app["metadata"]["uid"])
        reason = (
            f"no web view replied on port {web_port}. The script has no active SparkContext, "
            "or has disabled the view, or its process is frozen"
        )
    if app_stacks is not None:
        _print_lines(format_app_stacks(app_stacks))
    elif driver_stacks is not None:
        _print_lines(["", "Driver:", *_indent_stacks(driver_stacks), "", f"No stacks of tasks: {reason}."])
    else:
        raise click.ClickException(
            f"The driver pod {pod_name} sent no stacks within {_REPLY_TIMEOUT_SECONDS:g} s. "
            "It has exited or is unreachable, or its image is of release 0.1.0."
        )


def format_app_stacks(app_stacks: AppStacks) -> Iterator[str]:
    """Yield a section for the driver and for each task. A stack that several tasks have is printed once."""
    yield from ("", "Driver:", *_indent_stacks(app_stacks.driver))
    labels_by_text: dict[tuple[str, ...], str] = {}
    for entry in app_stacks.tasks:
        task, lines = entry.task, _indent_stacks(entry.stacks)
        fields = (task.stage_id, task.call_site, task.partition, task.attempt, task.executor_id, task.host)
        yield from ("", f"Task: {_describe_task(entry.elapsed_seconds, *fields)}")
        if entry.stacks.threads and (label := labels_by_text.get(lines)):
            yield f"  The same stack as {label}."
        else:
            labels_by_text[lines] = f"stage {task.stage_id}, partition {task.partition}"
            yield from lines
    if omitted_count := app_stacks.running_task_count - len(app_stacks.tasks):
        yield from ("", f"Not shown: {format_count(omitted_count, 'task')} that started later.")


def _print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        is_user_frame = line.lstrip().startswith(USER_FRAME_MARKER)
        click.secho(escape_control_characters(line), bold=is_user_frame or None)


def _indent_stacks(stacks: ProcessStacks) -> tuple[str, ...]:
    return tuple(f"  {line}" for line in format_stacks(stacks))


def _describe_task(
    elapsed_seconds: float,
    stage_id: int,
    call_site: str,
    partition: int,
    attempt: int,
    executor_id: str,
    node: str,
) -> str:
    duration = format_duration(elapsed_seconds) if elapsed_seconds >= 1 else "under 1 s"
    return (
        f"{duration}, stage {stage_id} ({call_site}), partition {partition}, attempt {attempt}, "
        f"executor {executor_id} on {node}"
    )


def _fetch_driver_stacks(cluster: ClusterClient, pod_name: str, stack_port: int) -> ProcessStacks | None:
    """Return the reply of `pod.stack_server`, or None without one."""
    with (
        connect_to_pod(cluster, pod_name, stack_port) as pod_socket,
        suppress(OSError, msgspec.DecodeError),
    ):
        pod_socket.settimeout(_REPLY_TIMEOUT_SECONDS)
        pod_socket.sendall(f"{pod_name}\n".encode())
        with pod_socket.makefile("rb") as reader:
            return msgspec.json.decode(reader.readline(), type=ProcessStacks)
    return None


def _fetch_app_stacks(cluster: ClusterClient, pod_name: str, web_port: int, app_uid: str) -> AppStacks | None:
    """Return the reply of the web view, or None without one."""
    with closing(HTTPConnection("localhost")) as connection:
        connection.sock = connect_to_pod(cluster, pod_name, web_port)
        connection.sock.settimeout(_REPLY_TIMEOUT_SECONDS)
        with suppress(OSError, HTTPException, msgspec.DecodeError):
            connection.request("POST", STACKS_PATH, headers={STACKS_HEADER: "1"})
            response = connection.getresponse()
            if response.status == HTTPStatus.OK:
                app_stacks = msgspec.json.decode(response.read(), type=AppStacks)
                # With `hostNetwork`, the port may be that of another driver on the node.
                return app_stacks if app_stacks.app_uid == app_uid else None
    return None
