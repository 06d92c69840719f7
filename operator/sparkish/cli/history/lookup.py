"""Discovers a namespace's history locations, and selects a run and an attempt in them."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import TypeVar

import click

from sparkish.cli.history.reader import HistoryError, HistoryReader, StoredAttempt, StoredRun
from sparkish.cli.kube.client import ClusterClient, ClusterError, KubeObject
from sparkish.cli.kube.terminal import escape_control_characters
from sparkish.cli.options import build_conf_option, combine_decorators
from sparkish.controller.types.history_location import HISTORY_LOCATION_LABEL, parse_location_config_map
from sparkish.model.history_layout import build_run_id

T = TypeVar("T")

LATEST_RUN = "latest"
APP_NAME_PATTERN = re.compile(r"[a-z0-9]([-.a-z0-9]*[a-z0-9])?")
# Any user of a namespace can write a ConfigMap. It must not direct another user's Azure token to a server
# of its choice, or load an arbitrary fsspec implementation.
_DISCOVERABLE_LOCATION_PATTERN = re.compile(
    r"(s3a?|gs)://.+|abfss://[a-z0-9-]+@[a-z0-9]+\.(dfs|blob)\.core\.windows\.net(/.*)?|/.+"
)
# The storage layer would replace `${env.NAME}` in an endpoint with the user's environment variable.
_DISCOVERABLE_ENDPOINT_PATTERN = re.compile(r"(https?://[^\s$@]+)?")

add_location_options = combine_decorators(
    click.option(
        "--history",
        "history_location",
        metavar="URL",
        help="Read only this history location, and not the cluster. [default: the namespace's]",
    ),
    build_conf_option("A spark.* setting, such as the S3 endpoint."),
)
add_selection_options = combine_decorators(
    click.option(
        "--attempt", "attempt_number", type=click.IntRange(1), metavar="N", help="[default: the last]"
    ),
    click.option(
        "--run",
        "run_id",
        metavar="ID",
        help=f"Read this run from the history: an ID from `sparkish history`, or {LATEST_RUN}.",
    ),
)


class NoHistoryError(HistoryError):
    """The namespace has no history location, or that has nothing under the requested name."""


class NamespaceHistory:
    """The history of the namespace of `cluster`: in `location`, or else in those that the operator names."""

    def __init__(
        self, cluster: ClusterClient, location: str | None = None, conf: Mapping[str, str] = {}
    ) -> None:
        self._cluster = cluster
        self._location = location
        self._conf = conf

    def list_names(self) -> list[str]:
        """Return the names of the apps and schedules that have a history."""
        entries = self._read_locations(lambda reader: reader.list_directory(self._cluster.namespace))
        return sorted({entry.name for entry in entries if entry.is_directory})

    def list_runs(self, name: str) -> list[StoredRun]:
        """Return the runs of the app or schedule `name`, oldest first. Raise NoHistoryError if it has none.

        A run during which the location changed is listed once for each location.
        """
        if not APP_NAME_PATTERN.fullmatch(name):
            raise NoHistoryError(f"{name!r} is not the name of an app.")
        runs = self._read_locations(lambda reader: reader.list_runs(self._cluster.namespace, name))
        if not runs:
            raise NoHistoryError(
                f"The history of the namespace {self._cluster.namespace} has no run of {name}."
            )
        return sorted(runs, key=lambda run: run.key)

    def find_app_attempt(self, app: KubeObject, attempt_number: int | None) -> StoredAttempt:
        """Return an attempt of `app` itself, and never one of an earlier app with its name."""
        name, run_id = app["metadata"]["name"], build_run_id(app["metadata"]["uid"])
        runs = [run for run in self.list_runs(name) if run.key.run_id == run_id]
        if not runs:
            raise NoHistoryError(
                f"The history has only earlier apps named {name}: see `sparkish history {name}{self.flags}`."
            )
        return _select_attempt(runs, attempt_number)

    def find_attempt(self, name: str, run_id: str | None, attempt_number: int | None) -> StoredAttempt:
        """Return an attempt of the run `run_id` of `name`, by default the newest, and tell the user which."""
        runs = self.list_runs(name)
        listing_command = f"sparkish history {name}{self.flags}"
        selected_id = runs[-1].key.run_id if run_id in (None, LATEST_RUN) else build_run_id(run_id or "")
        if not (selected_runs := [run for run in runs if run.key.run_id == selected_id]):
            raise HistoryError(f"{name} has no run {run_id}. `{listing_command}` lists its runs.")
        attempt = _select_attempt(selected_runs, attempt_number)
        key, run_count = attempt.run.key, len({run.key for run in runs})
        message = (
            f"From the history: attempt {attempt.number} of {key.app_name}, run {key.run_id}, "
            f"created {key.created_at:%Y-%m-%d %H:%M:%S} UTC."
        )
        if run_count > 1:
            message += f" `{listing_command}` lists all {run_count} runs."
        click.echo(message, err=True)
        return attempt

    @property
    def flags(self) -> str:
        """The options that select this history in a suggested command, each after a space."""
        return self._cluster.flags + (f" --history {self._location}" if self._location else "")

    def _read_locations(self, read_items: Callable[[HistoryReader], list[T]]) -> list[T]:
        """Concatenate the items of all locations. An unreadable one is a warning if another has items."""
        items: list[T] = []
        errors = []
        for location, endpoint in self._locations:
            try:
                items += read_items(self._open_location(location, endpoint))
            except HistoryError as error:
                errors.append(error.message)
        if errors and not items:
            raise HistoryError("\n".join(errors))
        for message in errors:
            click.echo(f"Warning: {message}", err=True)
        return items

    def _open_location(self, location: str, endpoint: str) -> HistoryReader:
        from sparkish.settings.storage import S3_ENDPOINT

        if not self._location and not _DISCOVERABLE_LOCATION_PATTERN.fullmatch(location):
            raise HistoryError(
                f"A ConfigMap names the history location {location!r}. If you trust it, pass it with "
                "--history."
            )
        if not _DISCOVERABLE_ENDPOINT_PATTERN.fullmatch(endpoint):
            raise HistoryError(
                f"A ConfigMap names the history endpoint {endpoint!r}, which is not a plain URL."
            )
        return HistoryReader(location, {**({S3_ENDPOINT.key: endpoint} if endpoint else {}), **self._conf})

    @functools.cached_property
    def _locations(self) -> list[tuple[str, str]]:
        """Each location with its S3 endpoint, which is empty for the client's default."""
        if self._location:
            return [(self._location, "")]
        try:
            config_maps = self._cluster.iter_objects("configmaps", labelSelector=HISTORY_LOCATION_LABEL)
            locations = list(dict.fromkeys(map(parse_location_config_map, config_maps)))
        except ClusterError as error:
            message = f"Cannot discover the history location, so pass it with --history: {error.message}"
            raise HistoryError(escape_control_characters(message)) from None
        if not locations:
            raise NoHistoryError(
                f"The namespace {self._cluster.namespace} has no history: see history.location in the chart."
            )
        return locations


def _select_attempt(runs: list[StoredRun], attempt_number: int | None) -> StoredAttempt:
    """Return an attempt of one run, which has an entry in `runs` for each location."""
    attempts = {attempt.number: attempt for run in runs for attempt in run.list_attempts()}
    if attempt := attempts.get(attempt_number or max(attempts, default=0)):
        return attempt
    numbers = ", ".join(map(str, sorted(attempts))) or "none"
    subject = f"attempt {attempt_number}" if attempt_number else "attempt"
    raise NoHistoryError(f"The history has no {subject} of {runs[0].key.app_name}. It has: {numbers}.")
