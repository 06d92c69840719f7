"""The output commit protocol: publishes exactly one attempt of each file, from exactly one save.

This module decides which saves may run in a directory, and which files a commit replaces. `save` has the
steps of a commit and their recovery, and `staging` has what differs between stores.
"""

import logging
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from sparkish.compute.runtime import TaskRuntime, record_output
from sparkish.errors import OutputError
from sparkish.settings.storage import VALIDATE_OUTPUT
from sparkish.storage import output_layout as layout
from sparkish.storage.committed_view import CommittedView, list_consistently
from sparkish.storage.filesystem import FileStatus, FileSystem, LocalFileSystem
from sparkish.storage.input_file import InputFile
from sparkish.storage.manifest import Manifest
from sparkish.storage.output_layout import AppAttempt, SaveId, SaveMode
from sparkish.storage.output_lock import OutputLock
from sparkish.storage.save import Save, find_parent_directories, recover_saves
from sparkish.storage.staging import Handle
from sparkish.util.standard_descriptors import reserve_standard_descriptors

# The files that an RDD save by Sparkish or by Spark writes, including Hadoop's `.crc` files.
_RDD_FILE_NAME = re.compile(
    rf"(?P<dot>\.)?(part-([mr]-)?\d{{5,}}([.-].*)?|{layout.SUCCESS_MARKER})(?(dot)\.crc)"
)
# The ages at which a shared save takes another app's commit, or its whole save, to have been killed.
_COMMIT_TIMEOUT_SECONDS = 15 * 60
_SAVE_TIMEOUT_SECONDS = 7 * 24 * 3600

# The temporary files of saves, by their suffix.
_SaveFiles = Mapping[SaveId, Mapping[str, FileStatus]]


class StagedPart(NamedTuple):
    """A staged file: its path relative to the output directory, and the task attempt that wrote it."""

    name: str
    task_id: int
    size: int
    handle: Handle = None


class OutputCommitter:
    """Commits one save to `directory`, on behalf of the app attempt `owner`.

    The driver calls `setup_job`, and then `commit_job` or `abort_job`. A task calls `write_part`, or else
    `check_task`, `stage_file` for each file, and `commit_task`, on a pickled copy.

    If `is_table`, the name of each file contains `job_id`, and an overwrite replaces the whole directory
    tree. Otherwise it replaces only part files. With `mark_success` false, no `_SUCCESS` is published.
    A `directory` with a Delta or Iceberg table is rejected, unless it `is_managed` by the session catalog.
    """

    def __init__(
        self,
        filesystem: FileSystem,
        directory: str,
        owner: AppAttempt,
        mode: SaveMode = "create",
        *,
        is_table: bool = False,
        is_managed: bool = False,
        mark_success: bool = True,
    ) -> None:
        self._filesystem = filesystem
        self._directory = directory
        self._owner = owner
        self._mode = mode
        self._is_table = is_table
        self._is_managed = is_managed
        self._mark_success = mark_success
        self._url = filesystem.get_url(directory)
        self._save = Save(filesystem, directory, SaveId(owner, os.urandom(16).hex(), mode))
        self._is_shared = self._save.id.is_shared
        self._lock = OutputLock(filesystem, directory, self._save.id)
        # Whether files of this save may exist, and whether an abort also removes `directory`.
        self._needs_cleanup = self._owns_directory = False
        # Whether this save has superseded all others, so that no other one stages fixed names.
        self._has_fixed_names = False
        # The saves that could be neither finished nor undone, and the files that make readers reject them.
        self._incomplete_saves: list[SaveId] = []
        self._obsolete_names: list[str] = []
        # The files that this process would have to abort, by task id.
        self._staged_parts: dict[int, list[StagedPart]] = {}

    @property
    def job_id(self) -> str:
        return self._save.id.job_id

    @property
    def url(self) -> str:
        return self._url

    def setup_job(self) -> None:
        """Start the save, and recover those that it supersedes. Raise `FileExistsError` if it may not run.

        Call `abort_job` if this or any later step fails.
        """
        exists = self._check_path()
        self._needs_cleanup, self._owns_directory = True, not exists or self._mode == "create"
        self._filesystem.make_directory(self._directory)
        if not (self._is_shared or self._lock.acquire(self._can_supersede)):
            self._needs_cleanup = False
            raise self._build_exists_error()
        with self._explain_if_superseded(is_starting=True):
            self._save.start()
        # Of two saves that both list after creating their running markers, at least one sees the other. So
        # outputs never mix, even in a file system that cannot create the lock atomically.
        entries = self._list_entries()
        if saves := self._check_other_saves(entries):
            self._recover_other_saves(saves, entries)
        self._has_fixed_names = not self._is_shared

    def write_part(self, task: TaskRuntime, extension: str, blocks: Iterable[bytes]) -> StagedPart:
        """Stage `blocks` as the only file of `task`, with `extension` after its name."""
        self.check_task(task)
        part = self.stage_file(task, f"part-{task.partition:05}{extension}", blocks)
        self.commit_task(task)
        return part

    def check_task(self, task: TaskRuntime) -> None:
        """Raise `OutputError` unless `task` sees the driver's running marker."""
        if not self._save.is_running():
            raise OutputError(
                f"Executor {task.executor_id} on {task.host} cannot find the running marker in {self._url}. "
                "Either another save has superseded this one, or the output would be lost on the executor's "
                "own disk. Save to a volume that all pods mount, or to S3."
            )

    def stage_file(self, task: TaskRuntime, name: str, blocks: Iterable[bytes]) -> StagedPart:
        """Stage `blocks`. `name` is the final path of the file, relative to the output directory."""
        size = 0

        def count_bytes() -> Iterator[bytes]:
            nonlocal size
            for block in blocks:
                size += len(block)
                record_output(len(block))
                yield block

        reserve_standard_descriptors()
        with self._abort_task_on_error(task), self._explain_if_superseded():
            handle = self._save.stager.stage(f"{self._directory}/{name}", count_bytes())
        part = StagedPart(name, task.task_id, size, handle)
        self._staged_parts.setdefault(task.task_id, []).append(part)
        return part

    def commit_task(self, task: TaskRuntime) -> None:
        """Abort the files that `task` has staged, and raise, unless the driver lets them be published."""
        with self._abort_task_on_error(task):
            self._save.require_running()
            task.claim_commit()
        self._staged_parts.pop(task.task_id, None)

    def commit_job(self, parts: Sequence[StagedPart]) -> list[InputFile]:
        """Publish `parts`, and return the published files in the same order."""
        manifest = self._plan_commit(parts)
        try:
            with self._explain_if_superseded():
                self._save.commit(manifest)
                self._complete_commit(manifest)
        except Exception:
            # A request that failed may still have passed the commit point.
            remaining_manifest = self._save.decide()
            if not self._save.is_committed:
                raise
            self._retry_completion(remaining_manifest)
        self._clean_up_committed(manifest)
        return [InputFile(self._filesystem, f"{self._directory}/{part.name}", part.size) for part in parts]

    def abort_job(self) -> None:
        """Undo the save, or finish it if it has passed its commit point."""
        if not self._needs_cleanup:
            return
        manifest = self._save.decide()
        if manifest and not self._save.is_running():
            # The save that superseded this one recovers it.
            return
        if manifest and self._save.is_committed:
            self._complete_commit(manifest)
        elif manifest:
            self._save.undo(manifest, self._save)
        self._save.remove_directories()
        self._clean_up(manifest)
        if self._owns_directory and not self._save.is_committed:
            self._filesystem.remove_if_empty(self._directory)

    @contextmanager
    def abort_on_error(self) -> Iterator[None]:
        """Call `abort_job` if the block, which runs the other steps of the save, fails."""
        try:
            yield
        except BaseException:
            try:
                self.abort_job()
            except Exception as error:
                # Only logged, so that it does not mask the error that failed the save.
                logging.getLogger("sparkish").warning("Could not clean up %s: %s", self._url, error)
            raise

    @contextmanager
    def _abort_task_on_error(self, task: TaskRuntime) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with suppress(OSError):
                for part in self._staged_parts.pop(task.task_id, ()):
                    self._save.stager.abort(f"{self._directory}/{part.name}", part.handle)
            raise

    @contextmanager
    def _explain_if_superseded(self, *, is_starting: bool = False) -> Iterator[None]:
        """Report a revoked staged file as the supersession that caused it."""
        try:
            yield
        except FileNotFoundError:
            if not is_starting or self._filesystem.get_status(self._directory):
                self._save.require_running()
            raise

    def _check_path(self) -> bool:
        """Return whether the output directory exists. Raise if this save must not create files in it."""
        status = self._filesystem.get_status(self._directory)
        if status and not status.is_directory:
            if self._mode == "create" or not self._is_table:
                raise self._build_exists_error()
            raise OutputError(f"{self._url} is a file, but a table is saved as a directory. Remove the file.")
        if status and self._mode == "create" and self._owner.attempt == 1:
            # Some object stores list a directory for a while after its last object was deleted.
            is_phantom = self._filesystem.object_store and self._list_entries() and not self._has_files()
            if not is_phantom:
                raise self._build_exists_error()
        elif status:
            self._reject_table_format()
            if not self._is_shared:
                self._check_other_saves(self._list_entries())
        return status is not None

    def _reject_table_format(self) -> None:
        table_format = not self._is_managed and layout.find_table_format(self._filesystem, self._directory)
        if table_format and self._mode == "create":
            raise self._build_exists_error()
        if table_format:
            raise OutputError(
                f"{self._url} contains a table in the {table_format} format, which saving plain files there "
                f'would bypass or destroy. Use format("{table_format.lower()}"), or remove the directory.'
            )

    def _list_entries(self) -> list[FileStatus]:
        """List the output directory. Only a save that creates it needs more than its markers."""
        return self._filesystem.list_directory(self._directory, "" if self._mode == "create" else "_")

    def _has_files(self) -> bool:
        view = CommittedView(self._filesystem, is_strict=False)
        return any(view.walk_files(self._directory, lambda entry: self._save.id.name not in entry.name))

    def _can_supersede(self, owner: AppAttempt | None) -> bool:
        """Return whether this save may follow one by `owner`, which is None for another program's."""
        if self._mode == "create":
            return owner is not None and owner.precedes(self._owner)
        return owner is None or not self._owner.precedes(owner)

    def _check_other_saves(self, entries: Sequence[FileStatus]) -> _SaveFiles:
        """Return the other saves in `entries`. Raise if they, or the output, keep this save out."""
        saves = layout.group_by_save(entries)
        saves.pop(self._save.id, None)
        marker = layout.read_success_marker(self._filesystem, layout.find_success_marker(entries))
        owners: list[AppAttempt | None] = [save_id.owner for save_id in saves]
        if marker is not None:
            is_create = self._mode == "create"
            owners.append((layout.parse_marker_owner if is_create else layout.parse_marker_writer)(marker))
        if not all(map(self._can_supersede, owners)):
            raise self._save.build_superseded_error() if self._is_shared else self._build_exists_error()
        if self._mode == "create" and marker is None and not any(map(self._proves_ownership, saves)):
            other_entries = [
                entry
                for entry in entries
                if entry.name != layout.LOCK_FILE and not layout.parse_save_id(entry.name)
            ]
            view = CommittedView(self._filesystem, is_strict=False)
            if any(
                not entry.is_directory or any(view.walk_files(entry.path, bool)) for entry in other_entries
            ) or (other_entries and not saves and not self._filesystem.object_store):
                raise self._build_exists_error()
        return saves

    def _proves_ownership(self, save_id: SaveId) -> bool:
        """Return whether `save_id`, of an earlier attempt, shows that the app saved all of the output."""
        if save_id.mode != "overwrite":
            return not save_id.is_shared
        save = Save(self._filesystem, self._directory, save_id)
        if save.has_commit_marker():
            return True
        manifest = save.read_manifest()
        return manifest is not None and self._can_supersede(layout.parse_marker_owner(manifest.old_marker))

    def _recover_other_saves(self, saves: _SaveFiles, entries: Sequence[FileStatus]) -> None:
        superseded_ids = self._select_killed_saves(saves, entries) if self._is_shared else list(saves)
        # Of two concurrent overwrites, the one that has lost the lock must not end the other.
        if not self._is_shared and self._lock.is_lost():
            raise self._save.build_superseded_error()
        has_fixed_names = all(save_id.is_shared or save_id in superseded_ids for save_id in saves)
        self._incomplete_saves = self._recover_saves(superseded_ids, has_fixed_names)
        for save_id in self._incomplete_saves:
            self._obsolete_names += [
                save_id.name + layout.MANIFEST_SUFFIX,
                save_id.name + layout.COMMITTED_SUFFIX,
            ]
        legacy_commits = [files.get(layout.LEGACY_COMMIT_SUFFIX) for files in saves.values()]
        self._obsolete_names += [entry.name for entry in legacy_commits if entry]
        if self._is_shared and self._obsolete_names:
            # This raises if the output is a mixture, which only an overwrite repairs.
            CommittedView(self._filesystem).list_directory(self._directory)

    def _recover_saves(self, save_ids: Collection[SaveId], has_fixed_names: bool) -> list[SaveId]:
        if not save_ids:
            return []
        saves = [Save(self._filesystem, self._directory, save_id) for save_id in save_ids]
        with self._explain_if_superseded():
            return [save.id for save in recover_saves(saves, self._save, has_fixed_names)]

    def _select_killed_saves(self, saves: _SaveFiles, entries: Sequence[FileStatus]) -> list[SaveId]:
        """Return the saves of earlier attempts, and those that have timed out by the store's own clock."""
        own_marker_name = self._save.id.name + layout.RUNNING_SUFFIX
        now = next((entry.modification_time for entry in entries if entry.name == own_marker_name), None)

        def has_timed_out(files: Mapping[str, FileStatus]) -> bool:
            times = [file.modification_time for file in files.values() if file.modification_time]
            is_committing = layout.MANIFEST_SUFFIX in files or layout.COMMITTED_SUFFIX in files
            timeout_seconds = _COMMIT_TIMEOUT_SECONDS if is_committing else _SAVE_TIMEOUT_SECONDS
            return bool(now and times and now - max(times) > timeout_seconds)

        return [
            save_id
            for save_id, files in saves.items()
            if save_id.owner.precedes(self._owner) or has_timed_out(files)
        ]

    def _plan_commit(self, parts: Sequence[StagedPart]) -> Manifest:
        added = {part.name: part.handle for part in parts}
        old_files = {file.path[len(self._directory) + 1 :]: file for file in self._list_old_files(added)}
        old_files.pop(layout.SUCCESS_MARKER, None)
        has_backups = self._filesystem.object_store is None
        taken_paths = added.keys() | (find_parent_directories(added) if has_backups else set())
        marker_status = self._filesystem.get_status(f"{self._directory}/{layout.SUCCESS_MARKER}")
        old_marker = layout.read_success_marker(self._filesystem, marker_status)
        return Manifest(
            added=added,
            removed=[name for name in old_files if name not in taken_paths],
            replaced={name: file.etag for name, file in old_files.items() if name in taken_paths},
            has_backups=has_backups,
            obsolete=self._obsolete_names,
            old_marker=None if self._is_shared else old_marker,
            new_marker=self._build_success_marker(parts, old_marker),
        )

    def _build_success_marker(self, parts: Sequence[StagedPart], old_marker: str | None) -> str | None:
        """Return the content of the new `_SUCCESS`, or None to write none."""
        if not self._is_shared:
            part_sizes = [] if self._is_table else [part.size for part in parts]
            return layout.encode_success_marker(self._owner, part_sizes) if self._mark_success else None
        # A later attempt replaces the output that its app owns, so adding to another's removes the owner.
        old_owner = layout.parse_marker_owner(old_marker)
        if old_owner == self._owner or not (self._mark_success or old_owner):
            return None
        return layout.encode_shared_success_marker(self._owner)

    def _list_old_files(self, added: Collection[str]) -> list[FileStatus]:
        """Return the files that the commit removes or replaces."""
        if self._mode == "append" or (self._mode == "create" and self._owner.attempt == 1):
            return []
        if not self._is_table:
            entries = self._filesystem.list_directory(self._directory)
            return [
                entry for entry in entries if _RDD_FILE_NAME.fullmatch(entry.name) and not entry.is_directory
            ]
        directories = [self._directory]
        if self._mode == "overwrite_partitions":
            partitions = {posixpath.dirname(name) for name in added}
            self._supersede_partition_overwrites(partitions)
            directories = [f"{self._directory}/{partition}" for partition in sorted(partitions)]
        return list_consistently(partial(self._list_table_files, directories))

    def _supersede_partition_overwrites(self, partitions: set[str]) -> None:
        """Recover the other saves that are committing an overwrite of one of `partitions`."""
        save_ids = []
        for save_id, files in layout.group_by_save(self._list_entries()).items():
            if save_id.mode == self._mode and layout.MANIFEST_SUFFIX in files:
                manifest = Save(self._filesystem, self._directory, save_id).read_manifest()
                if manifest and not partitions.isdisjoint(map(posixpath.dirname, manifest.added)):
                    save_ids.append(save_id)
        self._recover_saves(save_ids, has_fixed_names=False)

    def _list_table_files(self, directories: Sequence[str], views: list[CommittedView]) -> list[FileStatus]:
        view = CommittedView(self._filesystem, self._incomplete_saves, is_strict=False)
        views.append(view)
        if self._mode == "overwrite_partitions":
            view.prefetch_directories(directories, self._filesystem)
        elif any(entry.is_directory for entry in view.list_directory(self._directory)):
            view.prefetch_tree(self._directory)
        is_local = isinstance(self._filesystem, LocalFileSystem)
        files, stack = [], list(directories)
        while stack:
            for entry in view.list_directory(stack.pop()):
                if layout.is_temporary_name(entry.name):
                    continue
                # Deleting a link to a directory leaves the files behind it alone.
                if entry.is_directory and not (is_local and os.path.islink(entry.path)):
                    stack.append(entry.path)
                else:
                    files.append(entry)
        return files

    def _complete_commit(self, manifest: Manifest) -> None:
        self._save.publish_deferred_files(manifest)
        self._save.finish(manifest, self._save)

    def _retry_completion(self, manifest: Manifest | None) -> None:
        """Complete a commit that failed after its commit point, unless another save has taken it over."""
        try:
            if manifest:
                self._complete_commit(manifest)
        except OSError as error:
            self._needs_cleanup = False
            if self._save.is_running():
                raise OutputError(
                    f"The save to {self._url} is committed, but it could not replace the old files or write "
                    f"{layout.SUCCESS_MARKER}: {error}. The next overwrite finishes it."
                ) from error

    def _clean_up_committed(self, manifest: Manifest) -> None:
        try:
            with suppress(OSError):
                self._clean_up()
                return
            self._clean_up()
        except OSError as error:
            message = f"{self._url} is complete, but its temporary files could not be removed: {error}"
            if manifest.deferred:
                raise OutputError(f"{message}. It cannot be read until the next overwrite.") from error
            logging.getLogger("sparkish").warning("%s", message)

    def _clean_up(self, undone_manifest: Manifest | None = None) -> None:
        if self._needs_cleanup:
            self._save.revoke_staged_files(undone_manifest, self._save, self._has_fixed_names)
            self._save.remove_records()
            self._save.end()
        if not self._is_shared:
            self._lock.release()
        self._needs_cleanup = False

    def _build_exists_error(self) -> FileExistsError:
        is_create = self._mode == "create"
        advice = f" To replace saved output, set {VALIDATE_OUTPUT.key}=false." if is_create else ""
        return FileExistsError(
            f"Output directory {self._url} already exists. Remove it, or save elsewhere.{advice}"
        )
