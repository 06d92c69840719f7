"""The writes of rows: which files each one removes, and which concurrent commits conflict with it.

A conflict is found by comparing the files of the loaded snapshot with those of the latest one. Unlike a walk
through the snapshots between them, this also works after a rollback or an expiry.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from pyiceberg.manifest import DataFile
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.update import AddSnapshotUpdate, RemoveSnapshotRefUpdate, TableUpdate

from sparkish.errors import UnsupportedError
from sparkish.sql.functions.records.options import Options
from sparkish.sql.iceberg import evolution, schemas, table_properties
from sparkish.sql.iceberg.commits import CommitStateUnknownError, build_conflict_error, commit_updates
from sparkish.sql.iceberg.data_files import write_table_files
from sparkish.sql.iceberg.manifests import LiveFile, ManifestReader, get_partition_key
from sparkish.sql.iceberg.metastores.interface import TableState
from sparkish.sql.iceberg.partition_specs import list_active_fields
from sparkish.sql.iceberg.pruning import FilePruner
from sparkish.sql.iceberg.snapshot_writer import SnapshotChange, SnapshotWriter, build_branch_update
from sparkish.sql.tables.snapshot import SnapshotFiles
from sparkish.sql.tables.table import FileReplacement, TableSession, TableWrite

_PROPERTY_OPTION_PREFIX = "snapshot-property."

# Takes the latest state and the added files. Returns the files to remove, or raises for a conflict.
_RemovalRule = Callable[[TableState, Sequence[DataFile]], Sequence[LiveFile]]


def check_format_version(table: TableState) -> None:
    """Raise unless `pyiceberg` can write the metadata of `table`."""
    table_properties.check_properties({"format-version": str(table.metadata.format_version)})


def _check_writable(table: TableState) -> None:
    check_format_version(table)
    table_properties.check_properties(table.metadata.properties)


class TableWriter:
    """Commits one change to a branch of `table`, which is the state that the change is based on."""

    def __init__(
        self, session: TableSession, table: TableState, reader: ManifestReader, branch: str = MAIN_BRANCH
    ) -> None:
        _check_writable(table)
        ref = table.metadata.refs.get(branch)
        if ref and ref.snapshot_ref_type != SnapshotRefType.BRANCH:
            raise UnsupportedError(f"`{branch}` is a tag of {table.name}, and only a branch can be written.")
        self._session = session
        self._table = table
        self._reader = reader
        self._branch = branch

    def write_rows(self, write: TableWrite) -> TableState:
        is_dynamic = Options(write.options).get_string("overwrite-mode", "").lower() == "dynamic"
        if write.mode == "append":
            return self._commit(write, lambda latest, added_files: ())
        if write.mode == "overwrite" and not is_dynamic:
            return self._commit(write, lambda latest, _: self._select_unchanged_files(latest, lambda _: True))
        return self._commit(write, self._select_replaced_partitions, commits_no_change=False)

    def replace_files(self, replacement: FileReplacement) -> TableState:
        return self._commit(
            replacement.write,
            lambda latest, _: self._select_replaced_files(latest, replacement),
            commits_no_change=False,
            is_rewrite=replacement.operation == "OPTIMIZE",
        )

    def merge_manifests(self) -> TableState:
        return self._commit(None, lambda latest, added_files: (), is_rewrite=True)

    def replace_table(self, updates: Sequence[TableUpdate], write: TableWrite | None) -> TableState:
        """Apply `updates`, and start the history of the main branch anew with the rows of `write`."""

        def build_updates(latest: TableState) -> Sequence[TableUpdate]:
            self._select_unchanged_files(latest, lambda _: True)
            evolution.require_same_definition(self._table, latest)
            has_main = MAIN_BRANCH in latest.metadata.refs
            return [*updates, RemoveSnapshotRefUpdate(ref_name=MAIN_BRANCH)] if has_main else updates

        if write is None:
            return commit_updates(self._table, build_updates)
        return self._commit(write, lambda latest, added_files: (), build_updates=build_updates)

    def _commit(
        self,
        write: TableWrite | None,
        select_removed_files: _RemovalRule,
        *,
        build_updates: Callable[[TableState], Sequence[TableUpdate]] | None = None,
        commits_no_change: bool = True,
        is_rewrite: bool = False,
    ) -> TableState:
        """Write the data files, and commit them after the updates that `build_updates` returns."""
        build_updates = build_updates or evolution.plan_schema_merge(
            self._table, write.schema if write else None
        )
        staged = self._table.apply_updates(build_updates(self._table))
        added_files = self._write_files(staged, write) if write else []
        snapshot_id = staged.metadata.new_snapshot_id()
        properties = self._build_snapshot_properties(write.options if write else {})
        writers: list[SnapshotWriter] = []

        def build_commit(latest: TableState) -> Sequence[TableUpdate]:
            _check_writable(latest)
            removed_files, updates = select_removed_files(latest, added_files), build_updates(latest)
            if not (added_files or removed_files or commits_no_change):
                return updates
            latest = latest.apply_updates(updates)
            if not schemas.can_read_files(staged.metadata.schema(), latest.metadata.schema()):
                raise build_conflict_error(latest, "has changed its schema")
            parent = self._find_head(latest)
            change = SnapshotChange(snapshot_id, parent, added_files, removed_files, is_rewrite, properties)
            writers.append(SnapshotWriter(latest, self._reader, change))
            branch_update = build_branch_update(latest.metadata, self._branch, snapshot_id)
            return [*updates, AddSnapshotUpdate(snapshot=writers[-1].write_snapshot()), branch_update]

        try:
            committed = commit_updates(self._table, build_commit, snapshot_id)
        except CommitStateUnknownError:
            raise
        except Exception:
            self._remove_files(writers, (file.file_path for file in added_files))
            raise
        self._remove_files(writers[:-1], ())
        return committed

    def _write_files(self, staged: TableState, write: TableWrite) -> list[DataFile]:
        _check_writable(staged)
        schemas.require_writable_types(staged.metadata.schema())
        table_properties.check_write_options(Options(write.options))
        return write_table_files(self._session, staged, write)

    def _remove_files(self, writers: Iterable[SnapshotWriter], data_locations: Iterable[str]) -> None:
        manifest_locations = (location for writer in writers for location in writer.written_locations)
        self._table.storage.remove_unused_files([*manifest_locations, *data_locations])

    def _build_snapshot_properties(self, options: Mapping[str, str]) -> dict[str, str]:
        properties = {"engine-name": "sparkish", "spark.app.id": self._session.context.applicationId}
        for name, value in options.items():
            if name.lower().startswith(_PROPERTY_OPTION_PREFIX):
                properties[name[len(_PROPERTY_OPTION_PREFIX) :]] = value
        return properties

    def _find_head(self, table: TableState) -> Snapshot | None:
        """As in Iceberg, a branch that does not exist yet starts at the main branch."""
        return table.metadata.snapshot_by_name(self._branch) or table.metadata.current_snapshot()

    def _list_files(self, table: TableState, pruner: FilePruner | None) -> list[LiveFile]:
        return self._reader.list_data_files(table, self._find_head(table), pruner)

    def _select_replaced_partitions(
        self, latest: TableState, added_files: Sequence[DataFile]
    ) -> list[LiveFile]:
        """As in Iceberg, files that were written with another partition spec are kept."""
        if not added_files:
            return []
        if not list_active_fields(self._table.metadata.spec()):
            return self._select_unchanged_files(latest, lambda _: True)
        partitions = set(map(get_partition_key, added_files))
        return self._select_unchanged_files(latest, lambda file: get_partition_key(file) in partitions)

    def _select_unchanged_files(
        self, latest: TableState, is_selected: Callable[[DataFile], bool]
    ) -> list[LiveFile]:
        """Return the selected files. They must be those that were loaded, which the query may have read."""
        old_files, files = (
            [file for file in self._list_files(table, None) if is_selected(file.file)]
            for table in (self._table, latest)
        )
        _require_no_new_files(latest, old_files, files)
        return _find_same_files(latest, old_files, files)

    def _select_replaced_files(self, latest: TableState, replacement: FileReplacement) -> list[LiveFile]:
        metadata = self._table.metadata
        pruner = FilePruner(latest.metadata, metadata.schema(), replacement.read_files.filters)
        files = self._list_files(latest, pruner)
        isolation_level = metadata.properties.get(
            f"write.{replacement.operation.lower()}.isolation-level", ""
        )
        if replacement.operation != "OPTIMIZE" and isolation_level.lower() != "snapshot":
            _require_no_new_files(latest, self._list_files(self._table, pruner), files)
            _find_same_files(latest, _get_live_files(replacement.read_files), files)
        return _find_same_files(latest, _get_live_files(replacement.removed_files), files)


def _get_live_files(files: SnapshotFiles) -> list[LiveFile]:
    return [file.entry for file in files.data_files]


def _require_no_new_files(
    table: TableState, old_files: Sequence[LiveFile], files: Sequence[LiveFile]
) -> None:
    old_keys = {file.key for file in old_files}
    for file in files:
        if file.key not in old_keys:
            raise build_conflict_error(
                table, f"has added {file.file.file_path}, which this change may concern"
            )


def _find_same_files(
    table: TableState, old_files: Sequence[LiveFile], files: Sequence[LiveFile]
) -> list[LiveFile]:
    """Return the items of `files` that are `old_files`, all of which must still have the same rows."""
    old_by_key = {file.key: file for file in old_files}
    same_files = [file for file in files if file.key in old_by_key]
    for location, _ in old_by_key.keys() - {file.key for file in same_files}:
        raise build_conflict_error(table, f"has removed {location}, which this change has read")
    for file in same_files:
        if {delete.key for delete in file.deletes} != {delete.key for delete in old_by_key[file.key].deletes}:
            raise build_conflict_error(table, f"has deleted rows of {file.file.file_path}")
    return same_files
