"""Gives DuckDB access to input files: by path on the local disk, and through the storage layer elsewhere."""

import datetime
import functools
import itertools
import re
from typing import Any, BinaryIO

from sparkish.compute.runtime import worker_state
from sparkish.sql.execution.stage import TaskSession
from sparkish.storage.filesystem import LocalFileSystem
from sparkish.storage.input_file import InputFile

_PROTOCOL = "sparkish"
# DuckDB would expand a path with a wildcard, and cannot take one that is not UTF-8.
_SPECIAL_CHARACTER = re.compile(r"[*?\[\\\ud800-\udfff]")


def is_native_file(file: InputFile) -> bool:
    """Return whether DuckDB opens `file` itself."""
    return isinstance(file.filesystem, LocalFileSystem) and not _SPECIAL_CHARACTER.search(file.path)


def expose_file(session: TaskSession, file: InputFile) -> str:
    """Return a path at which DuckDB can read `file` until the running task ends."""
    if is_native_file(file):
        return file.path
    filesystem = _create_filesystem()
    if not session.connection.filesystem_is_registered(_PROTOCOL):
        session.connection.register_filesystem(filesystem)
    path: str = filesystem.add_file(file)
    return path


def disable_read_ahead(stream: BinaryIO) -> None:
    """Make a remote `stream` fetch only the requested bytes, for a reader that skips most of a file."""
    if cache := getattr(stream, "cache", None):
        from fsspec.caching import BaseCache

        stream.cache = BaseCache(cache.blocksize, cache.fetcher, cache.size)  # type: ignore[attr-defined]


@functools.cache
def _create_filesystem() -> Any:
    # fsspec is slow to import, and local files do not need it.
    from fsspec import AbstractFileSystem

    class TaskFileSystem(AbstractFileSystem):  # type: ignore[misc]
        """The files of the running task. A path is never reused, so DuckDB's caches cannot be stale."""

        protocol = _PROTOCOL

        def __init__(self) -> None:
            super().__init__()
            self._files: dict[str, InputFile] = {}
            self._task_id: int | None = None
            self._file_ids = itertools.count()

        def add_file(self, file: InputFile) -> str:
            task_id = worker_state.task.task_id if worker_state.task else None
            if task_id != self._task_id:
                self._files, self._task_id = {}, task_id
            # DuckDB's error messages quote the path, so it includes the URL.
            # The database allows only paths under `files`.
            label = _SPECIAL_CHARACTER.sub("_", file.url).replace("://", ":/")
            path = f"files/{next(self._file_ids)}/{label}"
            self._files[path] = file
            return f"{_PROTOCOL}://{path}"

        def info(self, path: str, **options: Any) -> dict[str, Any]:
            return {"name": path, "size": self._get_file(path).size, "type": "file"}

        def modified(self, path: str) -> datetime.datetime:
            return datetime.datetime.fromtimestamp(0, datetime.UTC)

        def open(self, path: str, *arguments: Any, **options: Any) -> BinaryIO:
            stream = self._get_file(path).open()
            disable_read_ahead(stream)
            return stream

        def _get_file(self, path: str) -> InputFile:
            file = self._files.get(path.removeprefix(f"{_PROTOCOL}://"))
            if file is None:
                raise FileNotFoundError(path)
            return file

    return TaskFileSystem()
