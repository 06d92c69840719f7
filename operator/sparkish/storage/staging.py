"""The interface of the commit protocol to one kind of store, and its implementation by renaming.

A staged file is complete but invisible. Publishing makes it appear atomically, without moving its data, and
fails once it has been revoked. That fences a save: it stages a change, checks that it is still running, and
only then publishes. A save that supersedes it first ends it, and then revokes all that it has staged.
"""

import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from sparkish.errors import MissingFileError, OutputError
from sparkish.storage.filesystem import FileStatus, FileSystem
from sparkish.storage.output_layout import TRASH_SUFFIX, SaveId, is_temporary_name

# Identifies a staged file. It consists of JSON values, since a manifest stores it.
Handle = Any
# Raises `OutputError` if the acting save has been superseded.
Fence = Callable[[], None]

_MAX_PUBLISH_ATTEMPTS = 3


class Stager(ABC):
    """Stages and publishes the files of the save `save_id` in `directory`. It is immutable and picklable."""

    def __init__(self, filesystem: FileSystem, directory: str, save_id: SaveId) -> None:
        self._filesystem = filesystem
        self._directory = directory
        self._save_id = save_id

    def set_up(self) -> None:  # noqa: B027
        """Prepare for `stage`. Raise `OutputError` if the store cannot publish files."""

    @abstractmethod
    def stage(self, path: str, blocks: Iterable[bytes]) -> Handle:
        """Store `blocks` as a future content of `path`. Several attempts of a task may stage one path."""

    @abstractmethod
    def publish(self, path: str, handle: Handle, replaced_etag: str | None = None) -> None:
        """Make a staged file appear at `path`, which is absent or else has the ETag `replaced_etag`.

        Raise `FileNotFoundError` if the file is no longer staged. A store that does not revoke every staged
        file also raises it if `path` is not in the expected state.
        """

    @abstractmethod
    def abort(self, path: str, handle: Handle) -> None:
        """Release a file that may still be staged. A published file is unaffected."""

    @abstractmethod
    def revoke(self, path: str) -> None:
        """Ensure that what is staged for `path`, a temporary file of the save, can never be published."""

    @abstractmethod
    def revoke_all(self, names: Sequence[str], may_revoke_fixed_names: Callable[[], bool]) -> None:
        """Revoke all that the save has staged, including the files of task attempts that never reported.

        Where a staged file with a fixed name cannot be attributed to its save, it is revoked only if
        `may_revoke_fixed_names` returns true after it was found. `names` are files known to be staged.
        """

    @abstractmethod
    def delete(self, files: Sequence[FileStatus], fence: Fence) -> None:
        """Delete listed `files` with fixed names, but never a file that a superseding save puts there."""


class RenameStager(Stager):
    """Stages files in a directory of the save's own. A handle is a name there and a size."""

    @property
    def _staging_directory(self) -> str:
        return f"{self._directory}/{self._save_id.name}"

    def _get_staged_path(self, name: str) -> str:
        # `name` may come from a stored manifest, and must not lead out of the staging directory.
        return f"{self._staging_directory}/{posixpath.basename(name)}"

    def set_up(self) -> None:
        self._filesystem.make_directory(self._staging_directory)
        probe_path = f"{self._staging_directory}/_PROBE"
        self._filesystem.create_file(probe_path).close()
        try:
            self._filesystem.move_file(probe_path, f"{probe_path}.renamed")
        except FileNotFoundError:
            raise
        except (OSError, NotImplementedError) as error:
            raise OutputError(
                f"Cannot save to {self._filesystem.get_url(self._directory)}: a commit renames files, and "
                f"a test rename there failed ({error}). If this is a mounted bucket, save to its s3a://, "
                "gs:// or abfss:// URL instead."
            ) from None

    def stage(self, path: str, blocks: Iterable[bytes]) -> Handle:
        name = posixpath.basename(path)
        if not is_temporary_name(name):
            name = f"{name[:100]}.{os.urandom(8).hex()}"
        size = 0
        try:
            with self._filesystem.create_file(f"{self._staging_directory}/{name}") as stream:
                for block in blocks:
                    stream.write(block)
                    size += len(block)
        except BaseException:
            self.abort(path, (name, size))
            raise
        return name, size

    def publish(self, path: str, handle: Handle, replaced_etag: str | None = None) -> None:
        source = self._verify_staged_file(path, handle)
        for remaining_attempts in reversed(range(_MAX_PUBLISH_ATTEMPTS)):
            try:
                return self._filesystem.move_file(source, path)
            except OSError:
                parent = posixpath.dirname(path)
                if not remaining_attempts or parent == self._directory:
                    raise
            # The partition directory is new, or a concurrent save has removed it as empty.
            self._filesystem.make_directory(parent)

    def _verify_staged_file(self, path: str, handle: Handle) -> str:
        """Return the path of the staged file. Raise unless it has the size that its task reported."""
        name, size = handle
        source = self._get_staged_path(name)
        status = self._filesystem.get_status(source)
        if status and status.size == size:
            return source
        # A network file system may report a size from its cache, which opening the file refreshes.
        with suppress(MissingFileError), self._filesystem.open(source) as stream:
            stream.seek(0, os.SEEK_END)
            if stream.tell() == size:
                return source
        raise (OutputError if status else FileNotFoundError)(
            f"Cannot commit {self._filesystem.get_url(self._directory)}: {posixpath.basename(path)} no "
            f"longer has the {size:,} bytes that its task wrote."
        )

    def abort(self, path: str, handle: Handle) -> None:
        self._filesystem.remove_files([self._get_staged_path(handle[0])])

    def revoke(self, path: str) -> None:
        self.abort(path, (path, 0))

    def revoke_all(self, names: Sequence[str], may_revoke_fixed_names: Callable[[], bool]) -> None:
        self._filesystem.remove_tree(self._staging_directory, self._staging_directory + TRASH_SUFFIX)

    def delete(self, files: Sequence[FileStatus], fence: Fence) -> None:
        fence()
        for file in files:
            # The move fails once a superseding save has removed the staging directory.
            with suppress(FileNotFoundError):
                self._filesystem.move_file(file.path, f"{self._staging_directory}/{file.name}.deleted")
        fence()
