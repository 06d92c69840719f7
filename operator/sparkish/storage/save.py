"""The steps of one commit, and the recovery that finishes or undoes the commit of any save.

While a save runs, its running marker exists. To commit, it publishes a manifest, then its new files, and then
a commit marker, which is the commit point. It then deletes the old files, writes `_SUCCESS`, and removes the
manifest before the commit marker. Every step is idempotent, so another save, the actor, can repeat it.

A paused process may resume at any step, so no step acts on a fixed name by its path alone: see `staging`.
"""

import os
import posixpath
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from urllib.parse import quote, unquote

from sparkish.errors import OutputError
from sparkish.storage.filesystem import FileSystem, LocalFileSystem
from sparkish.storage.manifest import Manifest, read_manifest
from sparkish.storage.output_layout import (
    BACKUP_SUFFIX,
    COMMITTED_SUFFIX,
    MANIFEST_SUFFIX,
    RUNNING_SUFFIX,
    SUCCESS_MARKER,
    TRASH_SUFFIX,
    SaveId,
    is_fixed_name,
    read_success_marker,
)
from sparkish.storage.staging import RenameStager, Stager

_MAX_MARKER_ATTEMPTS = 5
_MAX_RESTORE_ATTEMPTS = 100


def _create_stager(filesystem: FileSystem, directory: str, save_id: SaveId) -> Stager:
    if filesystem.object_store is None:
        return RenameStager(filesystem, directory, save_id)
    from sparkish.storage.remote.stagers import STAGER_CLASSES

    return STAGER_CLASSES[filesystem.object_store](filesystem, directory, save_id)


class Save:
    """The files of the save `save_id` in `directory`. It may be this process's save, or another's."""

    def __init__(self, filesystem: FileSystem, directory: str, save_id: SaveId) -> None:
        self.id = save_id
        self.stager = _create_stager(filesystem, directory, save_id)
        # Whether this process has seen the commit point pass. It never becomes false again.
        self.is_committed = False
        self._filesystem = filesystem
        self._directory = directory
        self._base_path = f"{directory}/{save_id.name}"
        self._running_path = self._base_path + RUNNING_SUFFIX
        self._manifest_path = self._base_path + MANIFEST_SUFFIX
        self._committed_path = self._base_path + COMMITTED_SUFFIX
        self._backup_directory = self._base_path + BACKUP_SUFFIX
        self._trash_path = self._base_path + TRASH_SUFFIX

    def start(self) -> None:
        self._filesystem.create_file(self._running_path).close()
        self.stager.set_up()

    def end(self) -> None:
        """Delete the running marker, so that the save stages nothing more that it could publish."""
        self._filesystem.remove_files([self._running_path])

    def is_running(self) -> bool:
        return self._filesystem.get_status(self._running_path) is not None

    def require_running(self) -> None:
        if not self.is_running():
            raise self.build_superseded_error()

    def build_superseded_error(self) -> OutputError:
        return OutputError(
            f"Cannot commit {self._filesystem.get_url(self._directory)}: its running marker or lock is "
            "missing. The save was aborted, or superseded by an overwrite or by a later attempt than "
            f"{self.id.owner.attempt}."
        )

    def read_manifest(self) -> Manifest | None:
        return read_manifest(self._filesystem, self._manifest_path)

    def has_commit_marker(self) -> bool:
        # On Azure, revoking the marker creates an empty file for a moment.
        status = self._filesystem.get_status(self._committed_path)
        return status is not None and status.size > 0

    def commit(self, manifest: Manifest) -> None:
        """Run the steps up to the commit point."""
        self._write_file(self._manifest_path, manifest.encode())
        if manifest.old_marker is not None:
            # For other programs, `_SUCCESS` must never describe a mixture of old and new files.
            self._delete_fixed_names([SUCCESS_MARKER])
        if manifest.has_backups and manifest.replaced:
            self._back_up_files(manifest.replaced)
        deferred = set(manifest.deferred)
        self._filesystem.run_requests(
            lambda name: self.stager.publish(self._get_path(name), manifest.added[name]),
            [name for name in manifest.added if name not in deferred],
        )
        self._write_file(self._committed_path, b"committed\n")
        self.is_committed = True

    def decide(self) -> Manifest | None:
        """Settle `is_committed` for a save that has ended, and return the manifest that remains to apply."""
        self.stager.revoke(self._manifest_path)
        self.stager.revoke(self._committed_path)
        # In this order, a missing commit marker cannot be one that a concurrent recovery has removed.
        self.is_committed = self.has_commit_marker() or self.is_committed
        return self.read_manifest()

    def reject_symbolic_links(self, manifest: Manifest) -> None:
        """Raise if recovering `manifest` would follow a link, which may lead out of the output directory."""
        if not isinstance(self._filesystem, LocalFileSystem):
            return
        directories = map(self._get_path, find_parent_directories(manifest.paths))
        for path in (self._base_path, self._backup_directory, *directories):
            if os.path.islink(path):
                raise OutputError(
                    f"Cannot recover the commit in {self._manifest_path}: {path} is a symbolic link. Check "
                    f"the files that the manifest lists, and then delete {self._base_path}*."
                )

    def publish_deferred_files(self, manifest: Manifest) -> None:
        """Overwrite the replaced files. Raise `FileNotFoundError` if a staged file has been lost."""

        def publish_file(name: str) -> None:
            path, replaced_etag = self._get_path(name), manifest.replaced[name]
            try:
                self.stager.publish(path, manifest.added[name], replaced_etag)
            except FileNotFoundError:
                # A changed file means that an earlier run of this step has published it.
                status = self._filesystem.get_status(path)
                if status is None or status.etag == replaced_etag:
                    raise

        self._filesystem.run_requests(publish_file, manifest.deferred)

    def revoke_staged_files(self, manifest: Manifest | None, actor: "Save", has_fixed_names: bool) -> None:
        """Revoke all that the save has staged. `has_fixed_names` is false if another save may use those."""
        names = manifest.added if manifest and not self.is_committed else ()
        self.stager.revoke_all(list(names), lambda: has_fixed_names and actor.is_running())

    def finish(self, manifest: Manifest, actor: "Save") -> None:
        """Run the steps that follow the commit point and `publish_deferred_files`."""
        self._delete_files(manifest.removed, actor)
        if manifest.new_marker is not None:
            actor._write_success_marker(manifest.new_marker, may_replace=self.id.is_shared)
        for name in manifest.obsolete:
            self._filesystem.remove_tree(self._get_path(name), actor._trash_path)
        if manifest.has_backups and manifest.replaced:
            self._filesystem.remove_tree(self._backup_directory, actor._trash_path)

    def undo(self, manifest: Manifest, actor: "Save") -> None:
        """Reverse the steps that precede the commit point."""
        self._filesystem.run_requests(
            lambda name: self.stager.abort(self._get_path(name), manifest.added[name]), list(manifest.added)
        )
        self._delete_files([name for name in manifest.added if name not in manifest.replaced], actor)
        if manifest.has_backups and manifest.replaced:
            self._restore_files(manifest.replaced)
        if manifest.old_marker is not None:
            actor._write_success_marker(manifest.old_marker, may_replace=False)

    def remove_records(self) -> None:
        """Delete the manifest, and then the commit marker, without which the manifest would be undone."""
        self._filesystem.remove_files([self._manifest_path])
        self._filesystem.remove_files([self._committed_path])

    def remove_directories(self) -> None:
        """Delete the directories that a killed process has left. A legacy save has them in any store."""
        if self._filesystem.object_store is None or self.id.mode is None:
            self._filesystem.remove_tree(self._trash_path, self._trash_path)
            self._filesystem.remove_tree(self._base_path, self._trash_path)
            self._filesystem.remove_if_empty(self._backup_directory)

    def _get_path(self, name: str) -> str:
        return f"{self._directory}/{name}"

    def _write_file(self, path: str, content: bytes, replaced_etag: str | None = None) -> None:
        """Write a small file atomically, unless this save has been superseded."""
        handle = self.stager.stage(path, [content])
        try:
            self.require_running()
            self.stager.publish(path, handle, replaced_etag)
        except BaseException:
            with suppress(OSError):
                self.stager.abort(path, handle)
            raise

    def _write_success_marker(self, content: str, *, may_replace: bool) -> None:
        path = self._get_path(SUCCESS_MARKER)
        # A concurrent append may write the marker first, or revoke the staged one.
        for remaining_attempts in reversed(range(_MAX_MARKER_ATTEMPTS)):
            status = self._filesystem.get_status(path)
            if not may_replace and read_success_marker(self._filesystem, status) is not None:
                return
            try:
                return self._write_file(path, content.encode("latin-1"), status.etag if status else None)
            except FileNotFoundError:
                self.require_running()
                if not remaining_attempts and self._filesystem.get_status(path) is None:
                    raise

    def _delete_files(self, names: Sequence[str], actor: "Save") -> None:
        actor._delete_fixed_names([name for name in names if is_fixed_name(name)])
        self._filesystem.remove_files([self._get_path(name) for name in names if not is_fixed_name(name)])
        if self._filesystem.object_store is None:
            for name in sorted(find_parent_directories(names), reverse=True):
                self._filesystem.remove_if_empty(self._get_path(name))

    def _delete_fixed_names(self, names: Sequence[str]) -> None:
        if names:
            entries = self._filesystem.list_directory(self._directory, posixpath.commonprefix(names))
            name_set = set(names)
            self.stager.delete([entry for entry in entries if entry.name in name_set], self.require_running)

    def _back_up_files(self, names: Iterable[str]) -> None:
        # The moves fail once a superseding save has removed the backup directory.
        self._filesystem.make_directory(self._backup_directory)
        self.require_running()
        self._filesystem.run_requests(
            lambda name: self._filesystem.move_file(
                self._get_path(name), f"{self._backup_directory}/{quote(name, safe='=')}"
            ),
            list(names),
        )

    def _restore_files(self, names: Collection[str]) -> None:
        # The save's own process may add backups until the directory is gone.
        for _ in range(_MAX_RESTORE_ATTEMPTS):
            for backup in self._filesystem.list_directory(self._backup_directory):
                if (name := unquote(backup.name)) not in names:
                    continue
                path = self._get_path(name)
                self._filesystem.make_directory(posixpath.dirname(path))
                with suppress(FileNotFoundError):
                    self._filesystem.move_file(backup.path, path)
            self._filesystem.remove_if_empty(self._backup_directory)
            if self._filesystem.get_status(self._backup_directory) is None:
                return
        raise OutputError(f"Cannot restore the files in {self._filesystem.get_url(self._backup_directory)}.")


def find_parent_directories(relative_paths: Iterable[str]) -> set[str]:
    """Return every directory that contains one of `relative_paths`, at any depth, except the root."""
    directories: set[str] = set()
    for path in relative_paths:
        while (path := posixpath.dirname(path)) and path not in directories:
            directories.add(path)
    return directories


def recover_saves(saves: Sequence[Save], actor: Save, has_fixed_names: bool) -> list[Save]:
    """Fence `saves`, and finish or undo their commits. Return those that have lost a staged file.

    Each phase runs for all saves before the next. One of them may have been recovering another, and revoking
    the fixed names of one may revoke the deferred files of another.
    """
    actor.require_running()
    for save in saves:
        save.end()
    manifests = {save: save.decide() for save in saves}
    for save, manifest in manifests.items():
        if manifest:
            save.reject_symbolic_links(manifest)
    incomplete_saves = []
    for save, manifest in manifests.items():
        if manifest and save.is_committed:
            try:
                save.publish_deferred_files(manifest)
            except FileNotFoundError:
                incomplete_saves.append(save)
    for save, manifest in manifests.items():
        save.remove_directories()
        save.revoke_staged_files(manifest, actor, has_fixed_names)
    for save, manifest in manifests.items():
        if save not in incomplete_saves:
            if manifest:
                (save.finish if save.is_committed else save.undo)(manifest, actor)
            save.remove_records()
    return incomplete_saves
