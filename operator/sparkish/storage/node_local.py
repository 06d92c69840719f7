"""Node-local input (`spec.nodeData`): files on one node's disk, which a task on any node can read."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, BinaryIO

from sparkish.compute.runtime import worker_state
from sparkish.storage.filesystem import DEFAULT_BLOCK_SIZE, FileStatus
from sparkish.wire.executor_protocol import NodeFile


class NodeLocalFileSystem:
    """The `ReadableFileSystem` of one node, built from the `files` that its agent listed.

    The driver uses the listing, which does not change after construction. A task gets a copy without it, and
    opens files through its `TaskRuntime`.
    """

    block_size = DEFAULT_BLOCK_SIZE
    object_store = None

    def __init__(self, host: str, files: Iterable[NodeFile] = ()) -> None:
        self.host = host
        self._statuses: dict[str, FileStatus] = {}
        self._entries_by_directory: dict[str, list[FileStatus]] = defaultdict(list)
        for file in files:
            status = FileStatus(file.path, file.size, is_directory=False, tail_checksum=file.tail_checksum)
            # Add the file, and each of its ancestors that is not yet known.
            while status.path and status.path not in self._statuses:
                parent = posixpath.dirname(status.path).rstrip("/")
                self._statuses[status.path] = status
                self._entries_by_directory[parent].append(status)
                status = FileStatus(parent, 0, is_directory=True)

    def __reduce__(self) -> tuple[Any, ...]:
        # Tasks only open files, so the listing stays on the driver.
        return NodeLocalFileSystem, (self.host,)

    def get_url(self, path: str) -> str:
        return f"file://{self.host}{path}"

    def get_status(self, path: str) -> FileStatus | None:
        return self._statuses.get(path)

    def list_directory(self, directory: str, prefix: str = "") -> list[FileStatus]:
        entries = self._entries_by_directory.get(directory, ())
        return sorted(entry for entry in entries if entry.name.startswith(prefix))

    def list_tree(self, directory: str) -> None:
        return None

    def open(self, path: str) -> BinaryIO:
        assert worker_state.task, "only a task can open a node-local file"
        return worker_state.task.open_node_file(self.host, path)


def build_node_filesystems(files: Iterable[NodeFile]) -> list[NodeLocalFileSystem]:
    """Return one file system for each host in `files`, sorted by host."""
    files_by_host: dict[str, list[NodeFile]] = defaultdict(list)
    for file in files:
        files_by_host[file.host].append(file)
    return [NodeLocalFileSystem(host, files_by_host[host]) for host in sorted(files_by_host)]
