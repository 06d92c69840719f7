"""Moves a table's branches to existing snapshots."""

from collections.abc import Callable, Sequence

from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Snapshot, ancestors_of
from pyiceberg.table.update import TableUpdate

from sparkish.sql.errors import AnalysisError
from sparkish.sql.iceberg.commits import build_conflict_error, commit_updates
from sparkish.sql.iceberg.metastores.interface import TableState
from sparkish.sql.iceberg.snapshot_writer import build_branch_update
from sparkish.sql.iceberg.time_travel import SnapshotSelector, find_snapshot
from sparkish.sql.iceberg.writes import check_format_version


def roll_back_to_snapshot(table: TableState, snapshot_id: int) -> tuple[int | None, int]:
    """Like the other moves of a branch, return its previous and its new snapshot id."""
    return _roll_back(table, lambda snapshot: snapshot.snapshot_id == snapshot_id, f"the id {snapshot_id}")


def roll_back_to_timestamp(table: TableState, timestamp_ms: int) -> tuple[int | None, int]:
    return _roll_back(table, lambda snapshot: snapshot.timestamp_ms < timestamp_ms, "an earlier timestamp")


def set_current_snapshot(table: TableState, selector: SnapshotSelector) -> tuple[int | None, int]:
    return _move_branch(table, MAIN_BRANCH, _get_snapshot(table, selector))


def fast_forward_branch(table: TableState, branch: str, source: str) -> tuple[int | None, int]:
    target, head = (
        _get_snapshot(table, SnapshotSelector("branch", source)),
        table.metadata.snapshot_by_name(branch),
    )
    if head and all(item.snapshot_id != head.snapshot_id for item in ancestors_of(target, table.metadata)):
        raise AnalysisError("INVALID_PARAMETER_VALUE", f"`{branch}` is not an ancestor of `{source}`.")
    return _move_branch(table, branch, target)


def _roll_back(
    table: TableState, is_target: Callable[[Snapshot], bool], description: str
) -> tuple[int | None, int]:
    for snapshot in filter(is_target, ancestors_of(table.metadata.current_snapshot(), table.metadata)):
        return _move_branch(table, MAIN_BRANCH, snapshot)
    raise AnalysisError(
        "SNAPSHOT_NOT_FOUND", f"No ancestor of the current state of {table.name} has {description}."
    )


def _get_snapshot(table: TableState, selector: SnapshotSelector) -> Snapshot:
    if snapshot := find_snapshot(table, selector):
        return snapshot
    raise AnalysisError("SNAPSHOT_NOT_FOUND", f"The Iceberg table {table.name} has no snapshot.")


def _move_branch(table: TableState, branch: str, target: Snapshot) -> tuple[int | None, int]:
    check_format_version(table)
    ref = table.metadata.refs.get(branch)
    if ref and ref.snapshot_ref_type != SnapshotRefType.BRANCH:
        raise AnalysisError("INVALID_PARAMETER_VALUE", f"`{branch}` is a tag, not a branch.")

    def build_updates(latest: TableState) -> Sequence[TableUpdate]:
        if latest.metadata.refs.get(branch) != ref:
            raise build_conflict_error(table, f"has moved the branch `{branch}`")
        return [build_branch_update(latest.metadata, branch, target.snapshot_id)]

    commit_updates(table, build_updates)
    return ref.snapshot_id if ref else None, target.snapshot_id
