"""Lists directories as of their last commit, without the files that unfinished saves add or remove."""

import logging
import posixpath
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from sparkish.storage.filesystem import FileStatus, FileSystem, ReadableFileSystem
from sparkish.storage.manifest import read_manifest
from sparkish.storage.output_layout import (
    BACKUP_SUFFIX,
    COMMITTED_SUFFIX,
    HIDDEN_PREFIXES,
    LEGACY_COMMIT_SUFFIX,
    MANIFEST_SUFFIX,
    SUCCESS_MARKER,
    SaveId,
    find_success_marker,
    group_by_save,
)

_Result = TypeVar("_Result")

_MAX_LISTING_ATTEMPTS = 3
# An object store returns at most this many entries in one response.
_PAGE_SIZE = 1000


class CommittedView:
    """One listing of a file system. It applies the manifests in each directory, and in the table above it.

    The manifests of `ignored_saves` are not applied. Unless `is_strict`, a directory that has both old and
    new files under fixed names is listed instead of being an error.
    """

    def __init__(
        self, filesystem: ReadableFileSystem, ignored_saves: Collection[SaveId] = (), is_strict: bool = True
    ) -> None:
        self.filesystem = filesystem
        self._ignored_saves = ignored_saves
        self._is_strict = is_strict
        self._hidden_paths: set[str] = set()
        # The directories whose manifests have been applied.
        self._visited_directories: set[str] = set()
        # The commit state in which each directory was found, if a commit could have changed its listing.
        self._commit_states: dict[str, list[FileStatus]] = {}
        # The entries that `prefetch_tree` has listed, by directory.
        self._prefetched_entries: dict[str, list[FileStatus]] = {}

    def list_directory(self, directory: str) -> list[FileStatus]:
        """Return the committed entries of `directory`, and its hidden ones, such as `_SUCCESS`."""
        self._visit_tables_above(directory)
        entries = self._prefetched_entries.get(directory)
        if entries is None:
            entries = self.filesystem.list_directory(directory)
        if directory not in self._visited_directories:
            self._visit_directory(directory, entries, is_above=False)
        if not self._hidden_paths:
            return entries
        return [entry for entry in entries if entry.path not in self._hidden_paths]

    def prefetch_tree(self, directory: str) -> None:
        """List all the directories below `directory` at once, if the file system does that cheaply."""
        if directory in self._prefetched_entries or (files := self.filesystem.list_tree(directory)) is None:
            return
        tree: dict[str, dict[str, FileStatus]] = {directory: {}}
        for status in files:
            if status.is_directory:
                tree.setdefault(status.path, {})
            # Add the entry, and each of its ancestors that is not yet known.
            while len(status.path) > len(directory):
                parent = status.path.rpartition("/")[0]
                siblings = tree.setdefault(parent, {})
                if status.path in siblings:
                    break
                siblings[status.path] = status
                status = FileStatus(parent, 0, is_directory=True)
        for path, entries in tree.items():
            self._prefetched_entries[path] = [entries[entry_path] for entry_path in sorted(entries)]

    def prefetch_directories(self, directories: Sequence[str], filesystem: FileSystem) -> None:
        """List `directories` concurrently."""
        for directory in directories:
            self._visit_tables_above(directory)

        def list_directory(directory: str) -> None:
            self._prefetched_entries[directory] = filesystem.list_directory(directory)

        filesystem.run_requests(list_directory, directories)

    def walk_files(self, directory: str, is_included: Callable[[FileStatus], bool]) -> Iterator[FileStatus]:
        """Yield the files below `directory` lazily. An entry that fails `is_included` is skipped."""
        for entry in filter(is_included, self.list_directory(directory)):
            if entry.is_directory:
                yield from self.walk_files(entry.path, is_included)
            else:
                yield entry

    def require_committed(self, directory: str, entries: Sequence[FileStatus], *, is_explicit: bool) -> None:
        """Raise if `entries` show that the first save to `directory` has not committed.

        Unless `is_explicit`, it is only a warning: a wildcard may match the output directory of a running
        job, even of the job that reads it.
        """
        if find_success_marker(entries) or not (saves := group_by_save(entries)):
            return
        if any(COMMITTED_SUFFIX in files and files[COMMITTED_SUFFIX].size for files in saves.values()):
            return
        data_files = self.walk_files(
            directory, lambda entry: not entry.name.startswith(HIDDEN_PREFIXES) or "=" in entry.name
        )
        if next(data_files, None) is None:
            if is_explicit:
                raise self._build_incomplete_error(directory)
            logging.getLogger("sparkish").warning(
                "%s It was skipped.", self._build_incomplete_error(directory)
            )

    def is_current(self) -> bool:
        """Return whether no commit has progressed in the listed directories since they were listed."""
        return all(
            _get_commit_state(self.filesystem.list_directory(directory, "_")) == state
            for directory, state in self._commit_states.items()
        )

    def _visit_tables_above(self, directory: str) -> None:
        """Apply the manifests of the table in which `directory` is a partition directory."""
        # The path of an HTTP server is a URL, whose parent need not have a listing.
        while "=" in posixpath.basename(directory) and "://" not in directory:
            directory = posixpath.dirname(directory)
            if directory in self._visited_directories:
                return
            entries = None
            # A reader may have the right to list only its partition.
            with suppress(PermissionError):
                entries = self.filesystem.list_directory(directory, "_")
            if entries is None:
                return
            self._visit_directory(directory, entries, is_above=True)

    def _visit_directory(self, directory: str, entries: Sequence[FileStatus], *, is_above: bool) -> None:
        self._visited_directories.add(directory)
        saves, has_marker = group_by_save(entries), find_success_marker(entries) is not None
        has_partitions = is_above or any(entry.is_directory and "=" in entry.name for entry in entries)
        is_table_root = has_partitions and (has_marker or "=" not in posixpath.basename(directory))
        if saves or is_table_root or len(entries) >= _PAGE_SIZE:
            self._commit_states[directory] = _get_commit_state(entries)
        for save_id, files in saves.items():
            if LEGACY_COMMIT_SUFFIX in files and not has_marker and self._is_strict:
                raise self._build_incomplete_error(directory, files[LEGACY_COMMIT_SUFFIX])
            if MANIFEST_SUFFIX in files and save_id not in self._ignored_saves:
                self._apply_manifest(directory, files)

    def _apply_manifest(self, directory: str, files: dict[str, FileStatus]) -> None:
        """Hide the files that are not part of the output. `files` are one save's, by their suffix."""
        if self.filesystem.host is not None:
            # Only tasks can open a node-local manifest.
            raise self._build_incomplete_error(directory)
        manifest = read_manifest(self.filesystem, files[MANIFEST_SUFFIX].path)
        if manifest is None:
            return
        is_committed = COMMITTED_SUFFIX in files and files[COMMITTED_SUFFIX].size > 0
        if manifest.replaced and is_committed != manifest.has_backups and self._is_strict:
            raise self._build_incomplete_error(directory, files.get(BACKUP_SUFFIX))
        names = manifest.removed if is_committed else manifest.added.keys() - manifest.replaced.keys()
        self._hidden_paths.update(f"{directory}/{name}" for name in names)

    def _build_incomplete_error(self, directory: str, backup: FileStatus | None = None) -> OSError:
        return OSError(
            f"{self.filesystem.get_url(directory)} is incomplete: a save to it is running, or was killed."
            + (f" Any files that it replaced are in {backup.name}." if backup else "")
        )


def _get_commit_state(entries: Sequence[FileStatus]) -> list[FileStatus]:
    return [
        entry
        for entry in entries
        if entry.name == SUCCESS_MARKER
        or (entry.name.startswith("_") and entry.name.endswith((MANIFEST_SUFFIX, COMMITTED_SUFFIX)))
    ]


def list_consistently(list_files: Callable[[list[CommittedView]], _Result]) -> _Result:
    """Return `list_files(views)`, which adds each view that it uses. Repeat it if a commit overlapped it.

    The attempts are limited, since a large table with frequent appends may never be idle for a whole listing.
    """
    for _ in range(_MAX_LISTING_ATTEMPTS - 1):
        views: list[CommittedView] = []
        try:
            result = list_files(views)
        except OSError:
            if all(view.is_current() for view in views):
                raise
        else:
            if all(view.is_current() for view in views):
                return result
    return list_files([])
