"""`OPTIMIZE`, with and without `ZORDER BY`."""

import math

from pyspark.sql.types import AtomicType

from sparkish.sql.delta.properties import read_target_file_size
from sparkish.sql.delta.snapshot import DeltaSnapshot
from sparkish.sql.delta.table import format_json
from sparkish.sql.delta.transaction import ReadSet
from sparkish.sql.delta.writer import DeltaWriter
from sparkish.sql.errors import AnalysisError
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import TRUE
from sparkish.sql.logical.source import build_scan
from sparkish.sql.logical.traversal import collect_attribute_ids, substitute_attributes
from sparkish.sql.optimizer.start_time import StartTime
from sparkish.sql.parser.entry_points import parse_schema
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.maintenance.target import get_delta_table
from sparkish.sql.statements.results import build_result
from sparkish.sql.statements.rewrites.pruning import is_row_local
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.syntax import maintenance_commands as commands
from sparkish.sql.syntax import relations as rel
from sparkish.sql.tables import compaction
from sparkish.sql.tables.snapshot import SnapshotFiles
from sparkish.sql.tables.snapshot_source import SnapshotSource, build_files_scan, select_files

_RESULT_COLUMNS = """
    path string, metrics struct<numFilesAdded bigint, numFilesRemoved bigint, partitionsOptimized bigint,
        totalConsideredFiles bigint, totalFilesSkipped bigint>
"""


def optimize_table(session: SessionState, command: commands.Optimize) -> rel.Relation:
    table = get_delta_table(session, command.name, "OPTIMIZE")
    table.check_writable(removes_rows=False)
    snapshot = table.get_snapshot()
    scan = build_scan(SnapshotSource(session, snapshot))
    candidates = select_files(session, snapshot, scan, _resolve_condition(session, snapshot, scan, command))
    keys = [_resolve_z_order_key(session, snapshot, scan, name) for name in command.z_order_columns]
    partitions = compaction.group_by_partition(candidates)
    target_bytes = read_target_file_size(snapshot.metadata.properties)
    bins_by_partition = [
        [indexes] if keys else compaction.pack_small_files(candidates, indexes, target_bytes)
        for indexes in partitions
    ]
    bins = [bin_ for partition_bins in bins_by_partition for bin_ in partition_bins]
    files, added_count = candidates.select_files([index for bin_ in bins for index in bin_]), 0
    if bins:
        plan = (
            _plan_z_order(session, snapshot, scan, files, keys, target_bytes)
            if keys
            else compaction.plan_bins(build_files_scan(session, snapshot, files, has_row_ids=True), bins)
        )
        writer = DeltaWriter(session, snapshot.log, snapshot, snapshot.metadata, {}, is_idempotent=False)
        added_count = len(writer.write_files(plan))
        parameters = {"zOrderBy": format_json([".".join(name) for name in command.z_order_columns])}
        writer.commit_files("OPTIMIZE", parameters, ReadSet(files, lambda _: files), files)
    removed_count, considered_count = len(files.data_files), len(candidates.data_files)
    partition_count = sum(map(bool, bins_by_partition))
    metrics = added_count, removed_count, partition_count, considered_count, considered_count - removed_count
    return build_result(parse_schema(_RESULT_COLUMNS).fields, [(snapshot.url, metrics)])


def _plan_z_order(
    session: SessionState,
    snapshot: DeltaSnapshot,
    scan: lp.Scan,
    files: SnapshotFiles,
    keys: list[ex.Expression],
    target_bytes: int,
) -> lp.LogicalPlan:
    """`keys` refer to `scan`, which reads the whole table."""
    files_scan = build_files_scan(session, snapshot, files)
    columns = {old.id: new for old, new in zip(scan.output, files_scan.output, strict=True)}
    return compaction.plan_z_order(
        session,
        files_scan,
        [columns[id_] for id_ in _list_partition_ids(snapshot, scan)],
        [substitute_attributes(key, columns) for key in keys],
        math.ceil(sum(file.size for file in files.file_index.files) / target_bytes),
    )


def _list_partition_ids(snapshot: DeltaSnapshot, scan: lp.Scan) -> list[int]:
    names = snapshot.schema.names
    return [scan.output[names.index(field.name)].id for field in snapshot.metadata.partition_fields]


def _resolve_condition(
    session: SessionState, snapshot: DeltaSnapshot, scan: lp.Scan, command: commands.Optimize
) -> ex.Expression:
    if command.condition is None:
        return TRUE
    plan = session.analyze(rel.Filter(rel.Planned(scan, snapshot.schema), command.condition)).plan
    is_plain = isinstance(plan, lp.Filter) and plan.child is scan and is_row_local(plan.condition)
    if not (is_plain and collect_attribute_ids(plan) <= set(_list_partition_ids(snapshot, scan))):
        raise AnalysisError(
            "DELTA_NON_PARTITION_COLUMN_REFERENCE",
            "The WHERE of OPTIMIZE may use only partition columns and deterministic built-in functions.",
        )
    assert isinstance(plan, lp.Filter)
    return StartTime().bind_expression(plan.condition)


def _resolve_z_order_key(
    session: SessionState, snapshot: DeltaSnapshot, scan: lp.Scan, name: tuple[str, ...]
) -> ex.Expression:
    plan = session.analyze(rel.Project(rel.Planned(scan, snapshot.schema), (sx.ColumnReference(name),))).plan
    assert isinstance(plan, lp.Project)
    [item] = plan.items
    key = item.expression if isinstance(item, ex.Alias) else item
    if not isinstance(key.data_type, AtomicType):
        raise AnalysisError(
            "DELTA_ZORDERING_COLUMN_TYPE", f"ZORDER BY cannot order `{'.'.join(name)}`, which is nested."
        )
    if collect_attribute_ids(key) <= set(_list_partition_ids(snapshot, scan)):
        raise AnalysisError(
            "DELTA_ZORDERING_ON_PARTITION_COLUMN", f"ZORDER BY cannot use the partition column `{name[0]}`."
        )
    return key
