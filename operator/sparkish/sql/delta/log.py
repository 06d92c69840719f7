"""The files in a table's `_delta_log` directory."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, unquote

import deltalake
import pyarrow.parquet as pq
from deltalake.exceptions import DeltaError, TableNotFoundError

from sparkish.errors import MissingFileError, UnsupportedError
from sparkish.sql.delta.actions import Action, decode_actions
from sparkish.storage.filesystem import FileStatus, FileSystem, LocalFileSystem, resolve_url
from sparkish.storage.urls import qualify_url, redact_url, split_url

_COMMIT_NAME = re.compile(r"([0-9]{20})\.json")
_CHECKPOINT_NAME = re.compile(r"([0-9]{20})\.checkpoint\..*(parquet|json)")
# The characters that `java.net.URI` allows in a path. A colon could be taken for the end of a scheme.
_URI_PATH_CHARACTERS = "/=@!$&'()*,;"


def encode_path(relative_path: str) -> str:
    return quote(relative_path, safe=_URI_PATH_CHARACTERS)


class DeltaLog:
    """The log of the table at `location`, which need not exist. It caches nothing of the log's content.

    `time_zone` is that of the session, which applies to partition values that have none.
    """

    def __init__(self, location: str, conf: Mapping[str, str], time_zone: str) -> None:
        self.time_zone = time_zone
        self._conf = conf
        self._location = qualify_url(location, conf)
        self.filesystem, self.directory = resolve_url(self._location, conf)
        self.url = self.filesystem.get_url(self.directory)
        self.log_directory = f"{self.directory}/_delta_log"
        self._filesystems: dict[tuple[str, str], tuple[FileSystem, str]] = {}

    def open_version(
        self, version: int | None = None, is_read_only: bool = True
    ) -> deltalake.DeltaTable | None:
        """Return `version`, or the latest one. Return None if there is no table."""
        url, storage_options = self._build_store_options(is_read_only)
        if self.filesystem.get_status(self.log_directory) is None:
            return None
        with self.convert_errors():
            try:
                return deltalake.DeltaTable(url, version, storage_options)
            except TableNotFoundError:
                # A writer that failed before its first commit leaves a directory without commits.
                if self.list_commits():
                    raise
                return None

    def write_checkpoint(self, version: int, cleans_up: bool) -> None:
        """With `cleans_up`, also delete the files that are older than `delta.logRetentionDuration`."""
        if state := self.open_version(version, is_read_only=False):
            with self.convert_errors():
                state.create_checkpoint()
                if cleans_up:
                    state.cleanup_metadata()

    def _build_store_options(self, is_read_only: bool) -> tuple[str, dict[str, str]]:
        if isinstance(self.filesystem, LocalFileSystem):
            return Path(self.directory).as_uri(), {}
        from sparkish.storage.remote.object_store_options import build_object_store_options

        return build_object_store_options(self._location, self._conf, is_read_only=is_read_only)

    @contextmanager
    def convert_errors(self) -> Iterator[None]:
        """Replace an error of `deltalake` with one that names the table."""
        try:
            yield
        except (DeltaError, OSError) as error:
            # The URL of a failed request may have a signature.
            message = f"Cannot access the log of the Delta table {self.url}: {redact_url(str(error))}"
            if re.search("Unsupported|is not supported|[Cc]atalog.?[Mm]anaged", str(error)):
                raise UnsupportedError(message) from None
            # An `AnalysisError` would look like a missing table to a program that then overwrites it.
            raise OSError(message) from None

    def resolve_uri(self, uri: str) -> tuple[FileSystem, str]:
        """Return the file system and the path of `uri`, which is the `path` of an action."""
        scheme, authority, path = split_url(uri) if ":" in uri else ("", "", uri)
        if not scheme and not path.startswith("/"):
            return self.filesystem, f"{self.directory}/{unquote(path)}"
        key = (scheme, authority) if scheme else split_url(self.url)[:2]
        if key not in self._filesystems:
            self._filesystems[key] = resolve_url(f"{key[0]}://{key[1]}/", self._conf)
        filesystem, root = self._filesystems[key]
        return filesystem, root.rstrip("/") + unquote(path)

    def get_commit_path(self, version: int) -> str:
        return f"{self.log_directory}/{version:020}.json"

    def get_commit_status(self, version: int) -> FileStatus | None:
        return self.filesystem.get_status(self.get_commit_path(version))

    def read_commit(self, version: int) -> list[Action] | None:
        """Return the actions of `version`, or None if its commit file does not exist."""
        try:
            return self._read_json_actions(self.get_commit_path(version))
        except MissingFileError:
            return None

    def read_partition_texts(self, version: int) -> dict[str, dict[str, str | None]]:
        """Return the unparsed `partitionValues` by `path`, for at least the active files of `version`."""
        checkpoints = [(number, file) for number, file in self.list_checkpoints() if number <= version]
        start = checkpoints[-1][0] if checkpoints else -1
        files = [
            *(file for number, file in checkpoints if number == start),
            *self.filesystem.list_directory(f"{self.log_directory}/_sidecars"),
            *(file for number, file in self.list_commits().items() if start < number <= version),
        ]
        texts: dict[str, dict[str, str | None]] = {}
        for file in files:
            if file.path.endswith(".json"):
                actions = self._read_json_actions(file.path)
                texts |= {action.add.path: action.add.partition_values for action in actions if action.add}
            elif file.path.endswith(".parquet"):
                with self.filesystem.open(file.path) as stream:
                    rows = pq.ParquetFile(stream).read(["add.path", "add.partitionValues"]).to_pylist()
                texts |= {
                    add["path"]: dict(add["partitionValues"]) for row in rows if (add := row.get("add"))
                }
        return texts

    def _read_json_actions(self, path: str) -> list[Action]:
        with self.filesystem.open(path) as stream:
            return decode_actions(stream.read())

    def list_commits(self) -> dict[int, FileStatus]:
        """Return the commit files by ascending version."""
        return dict(self._list_files(_COMMIT_NAME))

    def list_checkpoints(self) -> list[tuple[int, FileStatus]]:
        """Return the version and the status of each checkpoint file, by ascending version."""
        return self._list_files(_CHECKPOINT_NAME)

    def _list_files(self, pattern: re.Pattern[str]) -> list[tuple[int, FileStatus]]:
        files = self.filesystem.list_directory(self.log_directory)
        return [(int(match[1]), file) for file in files if (match := pattern.fullmatch(file.name))]
