"""Installs the files of `addFile`, `addPyFile` and `addArchive` on an executor.

Each is installed once, by the first worker that needs it.
"""

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sparkish.util.import_paths import add_import_path
from sparkish.wire.agent_config import AgentConfig
from sparkish.wire.executor_protocol import AddFile, RegistrationReply
from sparkish_agent.blocks.blob_client import BlobClient


class FileInstaller:
    """Creates an executor's copies of added files, and the working directory in which tasks find them.

    Each worker has one. All changes are made under `hold_lock`, and each file appears atomically.
    """

    def __init__(self, scratch_directory: str) -> None:
        self.files_directory = f"{scratch_directory}/files"
        self._working_directory = f"{scratch_directory}/working-directory"
        self._staging_directory = f"{scratch_directory}/files-staging"
        self._lock_path = f"{scratch_directory}/files.lock"
        self._initial_directory: str | None = None
        # The directory in which the executor was started may have been deleted.
        with suppress(FileNotFoundError):
            self._initial_directory = os.getcwd()
        # This worker may replace one that was killed while it installed a file.
        if os.path.exists(self._staging_directory):
            with suppress(BlockingIOError), self.hold_lock(fcntl.LOCK_NB):
                pass

    @contextmanager
    def hold_lock(self, flags: int = 0) -> Iterator[None]:
        """Exclude the executor's other workers, and provide an empty staging directory."""
        import shutil

        with open(self._lock_path, "wb") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX | flags)
            with suppress(FileNotFoundError):
                shutil.rmtree(self._staging_directory)
            os.mkdir(self._staging_directory)
            try:
                yield
            finally:
                shutil.rmtree(self._staging_directory)

    def install_blob(self, blob_path: str, name: str, is_directory: bool) -> None:
        """Install the file at `blob_path` as `name`. If `is_directory`, it is a tar archive to extract."""
        staged_path, path = f"{self._staging_directory}/file", f"{self.files_directory}/{name}"
        if is_directory:
            from sparkish.storage.archives import extract_tar

            os.mkdir(staged_path)
            extract_tar(blob_path, staged_path)
        else:
            try:
                os.link(blob_path, staged_path)
            # Some file systems have no hard links.
            except OSError:
                import shutil

                shutil.copyfile(blob_path, staged_path)
            os.chmod(staged_path, 0o755)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.rename(staged_path, path)

    def link_into_working_directory(self, name: str, project_directory: str | None = None) -> str:
        """Make the shipped file `name` a relative path in the tasks' working directory, and return that.

        The directory also links to the entries of the initial one, such as an image's WORKDIR, which may be
        read-only or shared with other executors. A shipped file replaces an entry of the same name. As in
        the driver, a file from `project_directory` does not, since the user has not named it.
        """
        os.makedirs(self._working_directory, exist_ok=True)
        existing_names = set(os.listdir(self._working_directory))
        for entry in self._list_initial_directory():
            if entry.name not in existing_names:
                os.symlink(entry.path, f"{self._working_directory}/{entry.name}")
        top_level_name, staged_link = name.partition("/")[0], f"{self._staging_directory}/link"
        link_path = f"{self._working_directory}/{top_level_name}"
        if not (project_directory and os.path.lexists(link_path)):
            os.symlink(f"{project_directory or self.files_directory}/{top_level_name}", staged_link)
            os.replace(staged_link, link_path)
        return self._working_directory

    def _list_initial_directory(self) -> list[os.DirEntry[str]]:
        if self._initial_directory is None or not os.access(self._initial_directory, os.R_OK):
            return []
        return list(os.scandir(self._initial_directory))


class SharedFiles:
    """Makes added files available to one worker: on disk in `directory`, and on its import path."""

    def __init__(self, config: AgentConfig, registration: RegistrationReply, blob_client: BlobClient) -> None:
        self._installer = FileInstaller(config.scratch)
        self.directory = self._installer.files_directory
        self._registration = registration
        self._blob_client = blob_client
        self._pending_files: list[AddFile] = []

    def install_files(self, files: list[AddFile]) -> None:
        """Install `files` in order. One that fails is retried, with its successors, by the next call."""
        self._pending_files += files
        while self._pending_files:
            self._install_file(self._pending_files[0])
            del self._pending_files[0]

    def _install_file(self, file: AddFile) -> None:
        if not file.blob:
            if file.name not in sys.path:
                sys.path.append(file.name)
            return
        is_local_mode = self._registration.blob_directory is not None
        with self._installer.hold_lock():
            if not os.path.exists(f"{self.directory}/{file.name}"):
                with self._blob_client.provide_path(file.blob) as blob_path:
                    self._installer.install_blob(blob_path, file.name, file.is_directory)
            if file.link_path and not os.path.lexists(file.link_path):
                os.makedirs(os.path.dirname(file.link_path), exist_ok=True)
                os.symlink(f"{self.directory}/{file.name}", file.link_path)
            for path in file.working_directory_paths:
                os.chdir(self._installer.link_into_working_directory(os.path.basename(path), file.link_path))
            # As in Spark, tasks in local mode keep the driver's working directory.
            # A name of `.{blob}` marks the archive of the script's modules, which is not linked.
            if not is_local_mode and file.name != f".{file.blob}":
                working_directory = self._installer.link_into_working_directory(file.name)
                # Files that tasks create there are temporary, and modules are found without it.
                if not file.is_importable:
                    os.chdir(working_directory)
        add_import_path(self.directory, file.name, is_py_file=file.is_importable, index=0)
