"""The file system interfaces, their local implementation, and the resolution of a URL to a file system."""

import errno
import os
import shutil
import stat
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import BinaryIO, Literal, NamedTuple, Protocol, TypeVar

from sparkish.errors import MissingFileError, UnsupportedError
from sparkish.settings import storage as settings
from sparkish.storage.urls import qualify_url, redact_url, split_url

DEFAULT_BLOCK_SIZE = 32 << 20
S3_SCHEMES = ("s3", "s3a", "s3n")
# The most requests that the driver has in flight to an object store.
MAX_OBJECT_STORE_REQUESTS = 64
_MAX_REMOVAL_ATTEMPTS = 10
_MAX_READ_ATTEMPTS = 5

ObjectStore = Literal["s3", "azure", "gcs"]
Item = TypeVar("Item")


class FileStatus(NamedTuple):
    """The metadata of a file or directory, as of its listing."""

    path: str
    size: int
    is_directory: bool
    # Set for a node-local file, which the driver cannot open to call `compute_tail_checksum`.
    tail_checksum: int | None = None
    # Identifies the content of an S3 object, or the version of an Azure or GCS object.
    etag: str | None = None
    # Why a directory entry cannot be read. It is raised only if the entry is selected as input.
    error: OSError | None = None
    # Seconds since the epoch, if the file system reports it.
    modification_time: float | None = None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class ReadableFileSystem(Protocol):
    """A tree of files that tasks can read. Implementations are picklable, since splits refer to them."""

    @property
    def host(self) -> str | None:
        """The node that stores these files, or None if every node can read them."""

    @property
    def block_size(self) -> int:
        """The split size of large files, in bytes."""

    @property
    def object_store(self) -> ObjectStore | None:
        """The kind of object store, or None for a file system that has directories."""

    def get_url(self, path: str) -> str:
        """Return the URL of `path`, with its account, user, host and port, and without secrets."""

    def get_status(self, path: str) -> FileStatus | None:
        """Return the status of `path`, or None if it does not exist."""

    def list_directory(self, directory: str, prefix: str = "") -> list[FileStatus]:
        """Return the entries whose names start with `prefix`, in name order. A missing directory has none."""

    def list_tree(self, directory: str) -> list[FileStatus] | None:
        """Return the files at any depth below `directory`, or None if that costs a listing per directory."""

    def open(self, path: str) -> BinaryIO:
        """Open `path` for reading. Raise `MissingFileError` if it does not exist."""


class FileSystem(ReadableFileSystem, Protocol):
    """A file system with the write operations that `OutputCommitter` needs."""

    def create_file(self, path: str) -> BinaryIO:
        """Open `path` for writing. Except in an object store, this fails if its directory does not exist."""

    def create_exclusive(self, path: str, content: bytes, must_be_atomic: bool = False) -> bool:
        """Create a small file, or return False if `path` exists. Atomic if the file system supports that.

        With `must_be_atomic`, only one of several callers succeeds, and the file appears with all of its
        `content`. A file system that cannot guarantee this raises `UnsupportedError`.
        """

    def make_directory(self, path: str) -> None:
        """Create the directory `path` and its missing parents. Do nothing in an object store."""

    def move_file(self, source: str, target: str) -> None:
        """Rename the file `source` to `target`. An object store copies and then deletes it."""

    def run_requests(self, request: Callable[[Item], object], items: Sequence[Item]) -> None:
        """Call `request` for each of `items`, concurrently if requests are slow. Raise the first error."""

    def remove_files(self, paths: Sequence[str]) -> None:
        """Delete those of the files `paths` that exist, in any order."""

    def remove_tree(self, path: str, trash_path: str) -> None:
        """Delete the file or directory tree `path`, if it exists.

        Where renaming is atomic, `path` is first renamed to `trash_path`. No file can then be added to it
        during the deletion, and it is not deleted if the parent of `trash_path` no longer exists.
        """

    def remove_if_empty(self, directory: str) -> None:
        """Delete `directory` if it has no entries. Ignore errors."""


class LocalFileSystem:
    """The `FileSystem` of the local disk. A `umask` of None leaves permissions to the process's umask."""

    host = None
    object_store = None

    def __init__(self, block_size: int = DEFAULT_BLOCK_SIZE, umask: int | None = None) -> None:
        self.block_size = block_size
        self._umask = umask

    def get_url(self, path: str) -> str:
        return f"file:{path}"

    def get_status(self, path: str) -> FileStatus | None:
        try:
            stat_result = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if stat.S_ISFIFO(stat_result.st_mode):
            raise OSError(f"{path} is a pipe, which tasks cannot share. Save its contents to a file.")
        is_directory = stat.S_ISDIR(stat_result.st_mode)
        return FileStatus(path, stat_result.st_size, is_directory, modification_time=stat_result.st_mtime)

    def list_directory(self, directory: str, prefix: str = "") -> list[FileStatus]:
        try:
            with os.scandir(directory or "/") as entries:
                paths = sorted(entry.path for entry in entries if entry.name.startswith(prefix))
        except (FileNotFoundError, NotADirectoryError):
            return []
        return list(map(self._get_entry_status, paths))

    def list_tree(self, directory: str) -> None:
        return None

    def _get_entry_status(self, path: str) -> FileStatus:
        """Return the status of a listed entry. An error is stored in the status instead of being raised."""
        try:
            if status := self.get_status(path):
                return status
            cause = "is a broken symbolic link" if os.path.islink(path) else "was removed during listing"
            raise MissingFileError(f"{path} {cause}.")
        except OSError as error:
            return FileStatus(path, 0, is_directory=False, error=error)

    def open(self, path: str) -> BinaryIO:
        try:
            return open(path, "rb")
        except FileNotFoundError:
            raise MissingFileError(
                f"{path} was deleted, or exists only on the driver. On a cluster, input must be in the "
                "image, on a volume that all pods mount, in S3 or under spec.nodeData."
            ) from None

    def create_file(self, path: str) -> BinaryIO:
        return self._open_for_writing(path, os.O_TRUNC)

    def create_exclusive(self, path: str, content: bytes, must_be_atomic: bool = False) -> bool:
        if must_be_atomic:
            return self._link_new_file(path, content)
        try:
            stream = self._open_for_writing(path, os.O_EXCL)
        except FileExistsError:
            return False
        try:
            with stream:
                stream.write(content)
        except BaseException:
            os.remove(path)
            raise
        return True

    def _link_new_file(self, path: str, content: bytes) -> bool:
        """Write a hidden file, and link it as `path`. Unlike a rename, a link never replaces a file."""
        directory, name = os.path.split(path)
        temporary_path = os.path.join(directory, f".{name}.{os.urandom(16).hex()}.tmp")
        try:
            with self._open_for_writing(temporary_path, os.O_EXCL) as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            os.link(temporary_path, path)
        except FileExistsError:
            return False
        except OSError as error:
            if error.filename2 and error.errno in (errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP):
                raise UnsupportedError(
                    f"Cannot create {path} atomically: its file system has no hard links."
                ) from None
            raise
        finally:
            with suppress(OSError):
                os.remove(temporary_path)
        return True

    def _open_for_writing(self, path: str, flags: int) -> BinaryIO:
        mode = 0o666 & ~(self._umask or 0)
        stream = open(os.open(path, os.O_WRONLY | os.O_CREAT | flags, mode), "wb")  # noqa: SIM115
        if self._umask is not None:
            os.fchmod(stream.fileno(), mode)
        return stream

    def make_directory(self, path: str) -> None:
        try:
            if self._umask is None:
                os.makedirs(path, exist_ok=True)
            elif not os.path.isdir(path):
                self.make_directory(os.path.dirname(path))
                os.makedirs(path, 0o777 & ~self._umask, exist_ok=True)
                os.chmod(path, 0o777 & ~self._umask | os.stat(path).st_mode & stat.S_ISGID)
        except OSError as error:
            if error.filename is None:
                raise
            raise type(error)(
                f"Cannot create the directory {error.filename}: {error.strerror}. On a cluster, write to a "
                "volume that all pods mount, or to S3."
            ) from None

    def move_file(self, source: str, target: str) -> None:
        os.rename(source, target)

    def run_requests(self, request: Callable[[Item], object], items: Sequence[Item]) -> None:
        for item in items:
            request(item)

    def remove_files(self, paths: Sequence[str]) -> None:
        for path in paths:
            with suppress(FileNotFoundError, NotADirectoryError):
                os.remove(path)

    def remove_tree(self, path: str, trash_path: str) -> None:
        try:
            os.rename(path, trash_path)
        except FileNotFoundError:
            return
        except OSError:
            # A mounted bucket may not rename directories, and a killed process may have left `trash_path`.
            trash_path = path
        if os.path.islink(trash_path) or not os.path.isdir(trash_path):
            self.remove_files([trash_path])
            return
        # Another process may be deleting or adding files there.
        for _ in range(_MAX_REMOVAL_ATTEMPTS):
            shutil.rmtree(trash_path, ignore_errors=True)
            if not os.path.lexists(trash_path):
                return
        shutil.rmtree(trash_path)

    def remove_if_empty(self, directory: str) -> None:
        with suppress(OSError):
            os.rmdir(directory)


def read_replaceable_file(filesystem: ReadableFileSystem, path: str) -> bytes:
    """Return the content of a small file that another process replaces periodically.

    s3fs reports a replacement between its two requests as EBUSY.
    """
    remaining_try_count = _MAX_READ_ATTEMPTS
    while True:
        try:
            with filesystem.open(path) as file:
                return file.read()
        except OSError as error:
            remaining_try_count -= 1
            if error.errno != errno.EBUSY or not remaining_try_count:
                raise


def normalize_url(url: str, conf: Mapping[str, str]) -> str:
    """Return a form of `url` that is the same for its relative, absolute and qualified spellings."""
    filesystem, path = resolve_url(qualify_url(url, conf), conf)
    return filesystem.get_url(path)


def resolve_url(url: str, conf: Mapping[str, str], working_directory: str = "") -> tuple[FileSystem, str]:
    """Return the file system that `url` names, and the absolute path within it.

    A `url` without a scheme is a local path, relative to `working_directory` or else to the current one.
    """
    if not url:
        raise ValueError("A path cannot be empty.")
    scheme, authority, path = split_url(url)
    if scheme not in ("", "file"):
        settings.check_scheme_keys(scheme, conf)
        if scheme in S3_SCHEMES:
            from sparkish.storage.remote.s3 import resolve_s3_url

            return resolve_s3_url(scheme, authority, path, conf)
        from sparkish.storage.remote.fsspec_filesystem import resolve_fsspec_url

        return resolve_fsspec_url(scheme, authority, path, conf)
    if authority.lower() not in ("", "localhost") or not path:
        raise ValueError(
            f"{redact_url(url)} names a host. A local path has three slashes, as in file:///data/in."
        )
    filesystem = LocalFileSystem(settings.LOCAL_BLOCK_SIZE.read(conf), settings.UMASK.read(conf))
    return filesystem, os.path.abspath(os.path.join(working_directory, path))
