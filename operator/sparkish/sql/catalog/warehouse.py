"""The directories of tables, and which app attempt created a managed one."""

from __future__ import annotations

import json
import os
import posixpath
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from sparkish.errors import OutputError
from sparkish.settings.launch_context import launch_context
from sparkish.settings.sql import WAREHOUSE_DIRECTORY
from sparkish.storage.filesystem import FileStatus, LocalFileSystem, resolve_url
from sparkish.storage.output_layout import (
    SUCCESS_MARKER,
    TEMPORARY_PREFIX,
    AppAttempt,
    parse_marker_owner,
    read_success_marker,
)
from sparkish.storage.urls import is_inside, qualify_url, split_url

if TYPE_CHECKING:
    from sparkish.api.context import SparkContext


def qualify_location(location: str, context: SparkContext, base_location: str | None = None) -> str:
    """Return an absolute URL. A relative path starts at `base_location`, or else at the working directory."""
    if base_location and not split_url(location)[0] and not location.startswith("/"):
        location = f"{base_location}/{location}"
    url = qualify_url(location, context._driver.conf)
    if split_url(url)[0] not in ("", "file"):
        return url.rstrip("/")
    return f"file:{resolve_url(url, context._driver.conf)[1]}"


class TableDirectory:
    """A directory of a table or of a partition.

    The owner file of a managed table is beside its directory, so that an overwrite does not remove it.
    """

    def __init__(self, url: str, context: SparkContext) -> None:
        self.url = url
        self._context = context
        self._filesystem, self._path = resolve_url(url, context._driver.conf)
        parent_path, name = posixpath.split(self._path)
        self._owner_path = f"{parent_path}/.{name}.owner"

    def get_child(self, relative_path: str) -> TableDirectory:
        return TableDirectory(f"{self.url}/{relative_path}", self._context)

    def list_entries(self) -> list[FileStatus]:
        return self._filesystem.list_directory(self._path)

    def list_files(self) -> list[str]:
        return list(self._walk_files(self._path))

    def remove_files(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._remove_path(path)

    def exists(self) -> bool:
        return self._filesystem.get_status(self._path) is not None

    def has_data(self) -> bool:
        """Return whether the path is a file, or has entries other than the markers of saves."""
        status = self._filesystem.get_status(self._path)
        if status is None or not status.is_directory:
            return status is not None
        return any(
            "=" in entry.name or not entry.name.startswith((SUCCESS_MARKER, TEMPORARY_PREFIX, "."))
            for entry in self.list_entries()
        )

    def create(self) -> None:
        self._filesystem.make_directory(self._path)

    def remove(self) -> None:
        self._remove_path(self._path)

    def remove_if_empty(self) -> None:
        self._filesystem.remove_if_empty(self._path)

    def move_to(self, target: TableDirectory) -> None:
        """Replace `target`, which has the same parent, with this directory."""
        target.remove()
        if not isinstance(self._filesystem, LocalFileSystem):
            paths = self.list_files()
            targets = [target._path + path.removeprefix(self._path) for path in paths]
            for directory in sorted(set(map(posixpath.dirname, targets))):
                self._filesystem.make_directory(directory)
            moves = list(zip(paths, targets, strict=True))
            self._filesystem.run_requests(lambda move: self._filesystem.move_file(*move), moves)
            self.remove()
        elif os.path.lexists(self._path):
            os.rename(self._path, target._path)

    def require_shared_storage(self) -> None:
        """Raise if this is the driver pod's own disk. Tasks detect the other paths that they do not share."""
        if launch_context.backend_factory is None or not isinstance(self._filesystem, LocalFileSystem):
            return
        existing_path = next(path for path in Path(self._path).parents if path.exists())
        default_warehouse = os.path.abspath(WAREHOUSE_DIRECTORY.read({}))
        if existing_path.stat().st_dev == os.stat("/").st_dev or is_inside(self._path, default_warehouse):
            raise OutputError(
                f"The managed table at {self.url} would be lost with the driver's pod. Set "
                f"{WAREHOUSE_DIRECTORY.key} to an object store, or to a volume that all pods mount."
            )

    def find_partition_columns(self) -> list[str] | None:
        """Return the partition columns in the path of one data file, or None if there is no such file."""
        for entry in self.list_entries():
            name, separator, _ = entry.name.partition("=")
            if entry.is_directory and separator and not name.startswith("."):
                if (names := self.get_child(entry.name).find_partition_columns()) is not None:
                    return [unquote(name), *names]
            elif not entry.is_directory and not name.startswith(("_", ".")):
                return []
        return None

    def has_delta_log(self) -> bool:
        return self.get_child("_delta_log").exists()

    def has_owner(self) -> bool:
        """Return whether an app has created a managed table here."""
        return self._filesystem.get_status(self._owner_path) is not None

    def is_from_earlier_attempt(self) -> bool:
        driver = self._context._driver
        status = self._filesystem.get_status(self._owner_path) if driver.attempt > 1 else None
        owner = parse_marker_owner(read_success_marker(self._filesystem, status))
        return owner is not None and owner.precedes(AppAttempt(driver.app_uid, driver.attempt))

    def write_owner(self) -> None:
        driver = self._context._driver
        self._filesystem.make_directory(posixpath.dirname(self._path))
        with self._filesystem.create_file(self._owner_path) as stream:
            stream.write(json.dumps({"app": driver.app_uid, "attempt": driver.attempt}).encode())

    def remove_owner(self) -> None:
        self._remove_path(self._owner_path)

    def _remove_path(self, path: str) -> None:
        if self._is_link(path):
            os.remove(path)
        else:
            self._filesystem.remove_tree(path, f"{posixpath.dirname(path)}/.removed-{os.urandom(6).hex()}")

    def _walk_files(self, directory: str) -> Iterator[str]:
        for entry in self._filesystem.list_directory(directory):
            # The files behind a link are not the table's.
            is_directory = entry.is_directory and not self._is_link(entry.path)
            yield from self._walk_files(entry.path) if is_directory else [entry.path]

    def _is_link(self, path: str) -> bool:
        return isinstance(self._filesystem, LocalFileSystem) and os.path.islink(path)
