"""Distributes the files and modules that the program adds to all current and future executors."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from sparkish.driver.blobs import BlobStore
from sparkish.wire.executor_protocol import AddFile

_MAX_MODULE_BYTES = 256 << 20


class FileDistributor:
    """Stores each added file as a blob, and announces it with `send_to_executors`.

    It runs on the user's threads. `executor_python_path` is the `sys.path` that executors start with, if
    they share the driver's disk.
    """

    def __init__(
        self,
        directory: str,
        blobs: BlobStore,
        executor_python_path: Sequence[str],
        send_to_executors: Callable[[AddFile], None],
    ) -> None:
        # The driver's `SparkFiles` root, with its own copy of each added file.
        self.directory = directory
        self._blobs = blobs
        self._executor_python_path = executor_python_path
        self._send_to_executors = send_to_executors
        self._shared_import_paths = set(sys.path)
        self._import_path_lock = threading.Lock()
        os.mkdir(directory)

    def add_file(self, staged_path: str, name: str, is_importable: bool) -> None:
        """Send the file or directory `staged_path` as `name`. Move it to `directory` unless it is there."""
        is_directory = os.path.isdir(staged_path)
        if is_directory:
            members = sorted(os.listdir(staged_path))
            blob = self._blobs.add_archive(staged_path, members, follow_symlinks=False)
        else:
            blob = self._blobs.add_file(staged_path)
        if not os.path.exists(copy_path := f"{self.directory}/{name}"):
            os.makedirs(os.path.dirname(copy_path), exist_ok=True)
            os.rename(staged_path, copy_path)
        self._send_to_executors(AddFile(name, blob, is_directory, is_importable))

    def add_module_root(self, module_root: str) -> None:
        """Make the modules in the script's directory `module_root` importable on executors."""
        if os.path.abspath(module_root) not in self._executor_python_path:
            blob = self._blobs.add_archive(module_root, _list_module_files(module_root), follow_symlinks=True)
            self._send_to_executors(AddFile(f".{blob}", blob, is_directory=True, is_importable=True))

    def add_project(self, root: str, data_paths: Sequence[str]) -> None:
        """Like `add_module_root`, but send every file, and make them appear at the same path on executors.

        The script's functions are pickled with the driver's `__file__`, beside which they may open files.
        `data_paths` are the entries of `root` that tasks also find in their working directory.
        """
        blob = self._blobs.add_archive(root, sorted(os.listdir(root)), follow_symlinks=False)
        self._send_to_executors(
            AddFile(
                f".{blob}",
                blob,
                is_directory=True,
                is_importable=True,
                link_path=root,
                working_directory_paths=list(data_paths),
            )
        )

    def share_new_import_paths(self) -> None:
        """Send the entries added to `sys.path` since the start to executors that share the driver's disk.

        pytest adds each test module's directory, possibly after an earlier module has created the context.
        """
        if not self._executor_python_path:
            return
        with self._import_path_lock:
            for entry in reversed(sys.path.copy()):
                if isinstance(entry, str) and entry not in self._shared_import_paths:
                    self._shared_import_paths.add(entry)
                    if not f"{entry}/".startswith(f"{self.directory}/"):
                        path = os.path.abspath(entry)
                        self._send_to_executors(AddFile(path, "", is_directory=True, is_importable=True))


def _list_module_files(root: str) -> list[str]:
    """Return the modules, packages and package data that a script in `root` can import, relative to it."""
    relative_paths = list(_walk_module_files(root, "", is_in_package=False))
    total_bytes = sum(os.path.getsize(os.path.join(root, path)) for path in relative_paths)
    if total_bytes > _MAX_MODULE_BYTES:
        raise ValueError(
            f"The modules in the script's directory {root} total {total_bytes >> 20} MiB, which exceeds the "
            f"limit of {_MAX_MODULE_BYTES >> 20} MiB. Move the script to a directory of its own."
        )
    return relative_paths


def _walk_module_files(root: str, subdirectory: str, is_in_package: bool) -> Iterator[str]:
    """Yield paths relative to `root`: all files inside a regular package, and only modules outside one."""
    entries = sorted(os.scandir(os.path.join(root, subdirectory)), key=lambda entry: entry.name)
    if subdirectory and not is_in_package:
        is_in_package = any(entry.name == "__init__.py" for entry in entries)
        # A directory with no Python file directly in it is treated as data, not as a namespace package.
        if not any(entry.name.endswith(".py") for entry in entries):
            return
    for entry in entries:
        relative_path = os.path.join(subdirectory, entry.name)
        if entry.name.startswith(".") or entry.name == "__pycache__" or not os.access(entry, os.R_OK):
            continue
        if entry.is_dir() and (is_in_package or entry.name.isidentifier()):
            if not (entry.is_symlink() and _is_symlink_cycle(root, relative_path)):
                yield from _walk_module_files(root, relative_path, is_in_package)
        elif entry.is_file() and (is_in_package or entry.name.endswith((".py", ".so"))):
            yield relative_path


def _is_symlink_cycle(root: str, relative_path: str) -> bool:
    """Return whether the symbolic link at `relative_path` points to one of its ancestors within `root`."""
    link = Path(root, relative_path)
    return any(link.samefile(Path(root, ancestor)) for ancestor in Path(relative_path).parents)
