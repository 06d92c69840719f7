"""Resolves an input path to the files that a job reads, by the rules of Hadoop's `FileInputFormat`."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Literal, NamedTuple

from sparkish.errors import MissingFileError
from sparkish.settings.storage import RECURSIVE_INPUT
from sparkish.storage.committed_view import CommittedView, list_consistently
from sparkish.storage.filesystem import FileStatus, LocalFileSystem, ReadableFileSystem, resolve_url
from sparkish.storage.globs import expand_braces, find_matches, get_literal_prefix, split_comma_list
from sparkish.storage.input_file import InputFile
from sparkish.storage.node_local import build_node_filesystems
from sparkish.storage.output_layout import HIDDEN_PREFIXES, warn_about_missing_parts
from sparkish.storage.urls import WILDCARD, is_inside, qualify_url, redact_url
from sparkish.wire.executor_protocol import NodeFile

# How a subdirectory of an input directory is handled if listing is not recursive. "partitions" reads those
# named `key=value`, and rejects the others. "recurse" reads all, even those like `_key=1`.
SubdirectoryPolicy = Literal["reject", "skip", "partitions", "recurse"]


class InputTree(NamedTuple):
    """A file or directory that an input path matched, and the input files at or below it."""

    root: FileStatus
    files: list[InputFile]


def _get_working_directory() -> str:
    """Return the current directory, or "" if it was deleted. Absolute paths must work even then."""
    with suppress(FileNotFoundError):
        return os.getcwd()
    return ""


def _is_visible(entry: FileStatus, subdirectory_policy: SubdirectoryPolicy) -> bool:
    if subdirectory_policy == "recurse" and entry.name.startswith("_") and "=" in entry.name:
        return True
    return not entry.name.startswith(HIDDEN_PREFIXES)


@dataclass(frozen=True)
class InputLister:
    """Lists input files on the driver. It is created with an RDD, and used when partitions are needed."""

    conf: Mapping[str, str]
    # `spec.nodeData.path`. Local paths under it refer to the nodes' disks, not to the driver's.
    node_data_path: str | None
    # Returns the files of all nodes at or below a path.
    list_node_files: Callable[[str], Iterable[NodeFile]]
    # The base of relative paths, even if the program changes its directory before they are listed.
    working_directory: str = field(default_factory=_get_working_directory)
    # Whether a missing file, or a path without matches, is skipped with a warning.
    ignore_missing: bool = False

    def list_files(
        self, paths: str | Sequence[str], subdirectory_policy: SubdirectoryPolicy = "reject"
    ) -> list[InputFile]:
        """Return the files that `paths` selects: a list or comma list of files, directories and globs.

        Each item must match something. A file that several items match is returned once for each.
        """
        return [file for tree in self.list_trees(paths, subdirectory_policy) for file in tree.files]

    def list_trees(
        self, paths: str | Sequence[str], subdirectory_policy: SubdirectoryPolicy
    ) -> Iterator[InputTree]:
        """Yield the files of `list_files`, grouped by the match that contains them."""
        get_node_filesystems = cache(lambda prefix: build_node_filesystems(self.list_node_files(prefix)))
        for item in split_comma_list(paths) if isinstance(paths, str) else paths:
            yield from list_consistently(
                partial(self._list_item, item, subdirectory_policy, get_node_filesystems)
            )

    def _list_item(
        self,
        item: str,
        subdirectory_policy: SubdirectoryPolicy,
        get_node_filesystems: Callable[[str], Sequence[ReadableFileSystem]],
        views: list[CommittedView],
    ) -> list[InputTree]:
        # By URL and path, since a URL omits the query of an HTTP path.
        matches: dict[tuple[str, str], tuple[CommittedView, FileStatus]] = {}
        for alternative in expand_braces(item):
            url = qualify_url(alternative, self.conf)
            url_filesystem, pattern = resolve_url(url, self.conf, self.working_directory)
            filesystems: Sequence[ReadableFileSystem] = [url_filesystem]
            if self._is_node_data(url_filesystem, pattern):
                filesystems = get_node_filesystems(get_literal_prefix(pattern))
            for view in map(CommittedView, filesystems):
                views.append(view)
                for status in find_matches(view, url, pattern, self.working_directory):
                    matches[view.filesystem.get_url(status.path), status.path] = view, status
        if not matches:
            message = f"Input path does not exist, or matches no file: {redact_url(item)}"
            self._raise_unless_ignored(MissingFileError(message))
        is_explicit = not WILDCARD.search(item)
        return [
            InputTree(
                status, list(self._walk_files(view, status, subdirectory_policy, is_explicit=is_explicit))
            )
            for view, status in matches.values()
        ]

    def _is_node_data(self, filesystem: ReadableFileSystem, path: str) -> bool:
        return (
            self.node_data_path is not None
            and isinstance(filesystem, LocalFileSystem)
            and is_inside(path, self.node_data_path)
        )

    def _walk_files(
        self,
        view: CommittedView,
        root: FileStatus,
        subdirectory_policy: SubdirectoryPolicy,
        *,
        is_explicit: bool,
    ) -> Iterator[InputFile]:
        """Yield the input files at or below `root`. `is_explicit` is False if a wildcard matched `root`."""
        is_recursive = subdirectory_policy == "recurse" or RECURSIVE_INPUT.read(self.conf)
        filesystem, stack = view.filesystem, [root]
        while stack:
            status = stack.pop()
            if status.error:
                self._raise_unless_ignored(status.error)
            elif not status.is_directory:
                yield InputFile(
                    filesystem,
                    status.path,
                    status.size,
                    status.tail_checksum,
                    status.etag,
                    status.modification_time,
                )
            elif (
                status is root or is_recursive or (subdirectory_policy == "partitions" and "=" in status.name)
            ):
                entries = self._list_entries(view, status.path, is_explicit=is_explicit and status is root)
                children = [entry for entry in entries if _is_visible(entry, subdirectory_policy)]
                subdirectory_count = sum(child.is_directory for child in children)
                if subdirectory_count > 1 and (is_recursive or subdirectory_policy == "partitions"):
                    view.prefetch_tree(status.path)
                stack += reversed(children)
            elif subdirectory_policy != "skip":
                raise IsADirectoryError(
                    f"{filesystem.get_url(status.path)} is a subdirectory of the input directory. Read "
                    f"{filesystem.get_url(root.path)}/* instead, or set {RECURSIVE_INPUT.key}=true."
                )

    def _list_entries(self, view: CommittedView, directory: str, *, is_explicit: bool) -> list[FileStatus]:
        """Return the entries of `directory`. Raise if it is an incomplete output."""
        filesystem, entries = view.filesystem, view.list_directory(directory)
        # Some object stores list a directory for a while after its last object was deleted.
        must_exist = is_explicit or filesystem.object_store is None
        if not entries and must_exist and filesystem.get_status(directory) is None:
            message = f"{filesystem.get_url(directory)} was removed during listing."
            self._raise_unless_ignored(MissingFileError(message))
        view.require_committed(directory, entries, is_explicit=is_explicit)
        warn_about_missing_parts(filesystem, directory, entries)
        return entries

    def _raise_unless_ignored(self, error: OSError) -> None:
        if not (self.ignore_missing and isinstance(error, MissingFileError)):
            raise error
        logging.getLogger("sparkish").warning("Skipped missing input: %s", error)
