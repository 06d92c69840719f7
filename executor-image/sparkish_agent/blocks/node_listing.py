"""Lists the node-local input (`spec.nodeData`) on this agent's node."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from sparkish.compute.task.tracebacks import escape_surrogates
from sparkish.storage.tail_checksum import compute_tail_checksum
from sparkish.wire.executor_protocol import ListNodeFiles, NodeFile, NodeFileList

_FILES_PER_MESSAGE = 10_000


def list_node_files(request: ListNodeFiles, host: str) -> list[NodeFileList]:
    """Return the messages that list the files at or below `request.path`.

    An unreadable directory fails the listing, since its rows would otherwise be silently missing.
    """
    try:
        files = [
            NodeFile(host, path, size, _read_tail_checksum(path, size))
            for path, size in sorted(_walk_files(request.path))
        ]
        for file in files:
            file.path.encode()
    except (OSError, UnicodeEncodeError) as error:
        cause = f"the name {error.object!r} is not UTF-8" if isinstance(error, UnicodeEncodeError) else error
        return [NodeFileList(request.request_id, [], True, escape_surrogates(str(cause)))]
    starts = range(0, max(len(files), 1), _FILES_PER_MESSAGE)
    return [
        NodeFileList(request.request_id, files[start : start + _FILES_PER_MESSAGE], start == starts[-1])
        for start in starts
    ]


def measure_node_data(path: str) -> int:
    """Return the total size of the files below `path`, or 0 on an error, which the first job reports."""
    with suppress(OSError):
        return sum(size for _, size in _walk_files(path))
    return 0


def _read_tail_checksum(path: str, size: int) -> int | None:
    """Return None if the file is unreadable, which fails only the jobs that read it."""
    with suppress(OSError), open(path, "rb") as file:
        return compute_tail_checksum(file, size)
    return None


def _walk_files(root: str) -> Iterator[tuple[str, int]]:
    """Yield `(path, size)` for each file at or below `root`. Follow links, except those that form a cycle."""
    stack: list[tuple[str, tuple[tuple[int, int], ...]]] = [(root, ())]
    while stack:
        path, ancestor_ids = stack.pop()
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            # A link that points outside the mount, or a file that was removed during this listing, is
            # listed, so that a job that reads it fails with its name.
            if path != root or os.path.islink(path):
                yield path, 1
            continue
        directory_id = status.st_dev, status.st_ino
        if stat.S_ISREG(status.st_mode):
            yield path, status.st_size
        elif stat.S_ISDIR(status.st_mode) and directory_id not in ancestor_ids:
            # Every ext4 disk has a lost+found that only root may read.
            names = [name for name in os.listdir(path) if name != "lost+found"]
            stack += [(os.path.join(path, name), (*ancestor_ids, directory_id)) for name in names]
