"""Makes `--files` and `--archives` available in the driver's working directory, as in Spark's cluster mode.

Each name is a symbolic link to a private copy, which exists until the process exits. The working directory
itself is unchanged, so the script's other relative paths keep their meaning.

Concurrent runs in one working directory share a link. Each holds a shared lock on the private directory that
contains its target, and the cleanup needs the exclusive lock.
"""

import atexit
import fcntl
import filecmp
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sparkish.api.shipping import has_same_contents, stage_file
from sparkish.storage.downloads import split_alias
from sparkish.util.process import ExitCleanup

_DIRECTORY_PREFIX = "sparkish-files-"
# `$0` is the private directory. The command may outlive its run, and so must not keep that one's stderr open.
_CLEANUP_COMMAND = f'exec {shlex.quote(sys.executable)} -P -m {__name__} "$0" 2>/dev/null'


def get_shipped_name(location: str) -> str:
    """Return the name under which the local `path` or `path#alias` is shipped."""
    path, alias = split_alias(location)
    return alias or os.path.basename(os.path.abspath(path))


def link_into_working_directory(
    files: Sequence[str], archives: Sequence[str], download_directory: str | None = None
) -> None:
    """Link each local `path[#alias]` into the working directory. Warn instead of replacing an entry.

    A file under `download_directory` is already private, and is not copied. Raise OSError or ValueError.
    """
    private_directory: Path | None = None
    paths_by_top_level_name = {}
    for location in dict.fromkeys((*files, *archives)):
        path, name, is_archive = split_alias(location)[0], get_shipped_name(location), location in archives
        if {"", ".", ".."} & {*name.split("/")}:
            raise ValueError(f"The alias {name!r} of {path} must be a relative path without `..`.")
        top_level_name = name.partition("/")[0]
        if os.path.lexists(top_level_name) and not _find_private_directory(top_level_name):
            if is_archive or not _is_same_file(path, name):
                _warn_not_linked(path, name, f"{top_level_name} already exists there")
        elif not os.access(".", os.W_OK):
            _warn_not_linked(path, name, "that is read-only")
        else:
            private_directory = private_directory or _create_private_directory()
            is_private = download_directory is not None and path.startswith(f"{download_directory}/")
            _stage_copy(path, private_directory / "files" / name, is_archive, is_private)
            paths_by_top_level_name[top_level_name] = path
    if private_directory:
        for name, path in paths_by_top_level_name.items():
            copy_path = private_directory / "files" / name
            (private_directory / "snapshots" / name).write_text(_take_snapshot(copy_path))
            if not _create_or_share_link(name, copy_path):
                _warn_not_linked(path, name, f"a concurrent run has a different {name} there")


def _create_private_directory() -> Path:
    """Create a locked directory for the copies. This process's exit removes it and the links to it."""
    directory = Path(tempfile.mkdtemp(prefix=_DIRECTORY_PREFIX))
    (directory / "cwd").symlink_to(os.getcwd())
    (directory / "snapshots").mkdir()
    exit_cleanup = ExitCleanup(_CLEANUP_COMMAND, str(directory))
    lock_descriptor, owner_pid = _lock_directory(directory, fcntl.LOCK_SH), os.getpid()

    def clean_up() -> None:
        # A process that the script has forked inherits this exit hook.
        if os.getpid() == owner_pid:
            # If another run holds the lock, `exit_cleanup` waits for it.
            with suppress(BlockingIOError):
                fcntl.flock(lock_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove_private_directory(directory)
                exit_cleanup.cancel()

    atexit.register(clean_up)
    return directory


def _lock_directory(directory: Path, operation: int) -> int:
    """Lock `directory` until this process exits, and return the lock's descriptor."""
    descriptor = os.open(directory, os.O_RDONLY)
    fcntl.flock(descriptor, operation)
    return descriptor


def _stage_copy(path: str, copy_path: Path, is_archive: bool, is_private: bool) -> None:
    if os.path.lexists(copy_path):
        return
    copy_path.parent.mkdir(parents=True, exist_ok=True)
    if is_private and not is_archive:
        copy_path.symlink_to(path)
        return
    try:
        stage_file(path, str(copy_path), is_py_file=False, is_archive=is_archive)
    # Each archive format has its own exception types.
    except Exception as error:
        raise OSError(f"Cannot add {path}: {error}") from None


def _create_or_share_link(name: str, copy_path: Path) -> bool:
    """Link `name` to `copy_path`, or keep another run's link. Return False if its contents differ."""
    while True:
        with suppress(FileExistsError):
            os.symlink(copy_path, name)
            return True
        # The other run may remove its link at any time before the lock is acquired.
        with suppress(FileNotFoundError, PermissionError):
            if other_directory := _find_private_directory(name):
                if other_directory.exists():
                    _lock_directory(other_directory, fcntl.LOCK_SH)
                elif _find_private_directory(name) == other_directory:
                    # A run leaves a dangling link if its whole container or machine stops.
                    os.remove(name)
        if os.path.lexists(name):
            return os.access(name, os.R_OK) and has_same_contents(
                os.path.realpath(name), os.path.realpath(copy_path)
            )


def _find_private_directory(name: str) -> Path | None:
    """If `name` is a run's link, return the private directory of its target."""
    with suppress(OSError):
        directory = Path(name).readlink().parent.parent
        if directory.name.startswith(_DIRECTORY_PREFIX):
            return directory
    return None


def _take_snapshot(root: Path) -> str:
    """Return the path, modification time and size of each file under `root`, except bytecode, as text."""
    paths = [] if root.is_symlink() else [root, *sorted(root.rglob("*"))]
    return ascii(
        [
            (path, (file_stat := path.lstat()).st_mtime_ns, file_stat.st_size)
            for path in paths
            if "__pycache__" not in path.parts and not path.is_dir()
        ]
    )


def _remove_private_directory(directory: Path) -> None:
    """Remove `directory` and the links to it. A modified or renamed copy replaces its link."""
    for link_path in (directory / "cwd").glob("*"):
        if _find_private_directory(str(link_path)) == directory:
            copy_path = link_path.readlink()
            snapshot = (directory / "snapshots" / copy_path.name).read_text()
            link_path.unlink()
            if link_path.name != copy_path.name or _take_snapshot(copy_path) != snapshot:
                # The copy of a file is executable, which the script's output should not be.
                (shutil.copyfile if copy_path.is_file() else shutil.move)(copy_path, link_path)
    shutil.rmtree(directory, ignore_errors=True)


def _is_same_file(path: str, other_path: str) -> bool:
    return os.path.exists(other_path) and (
        os.path.samefile(path, other_path) or filecmp.cmp(path, other_path, shallow=False)
    )


def _warn_not_linked(path: str, name: str, reason: str) -> None:
    print(
        f"{path} is not in the driver's working directory as {name}, because {reason}. "
        f"Open SparkFiles.get({name!r}).",
        file=sys.stderr,
    )


if __name__ == "__main__":
    _lock_directory(Path(sys.argv[1]), fcntl.LOCK_EX)
    _remove_private_directory(Path(sys.argv[1]))
