"""Compacts a table's small files, those with deleted rows, and its manifests."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from sparkish.errors import UnsupportedError
from sparkish.settings.registry import warn_once
from sparkish.sql.functions.records.options import Options
from sparkish.sql.iceberg.manifests import ManifestReader, get_partition_key, has_live_files
from sparkish.sql.iceberg.metastores.interface import TableState
from sparkish.sql.iceberg.snapshot_writer import group_manifests
from sparkish.sql.iceberg.table import IcebergTable
from sparkish.sql.iceberg.table_properties import get_target_file_size
from sparkish.sql.iceberg.writes import TableWriter
from sparkish.sql.tables import compaction
from sparkish.sql.tables.snapshot import SnapshotFiles
from sparkish.sql.tables.snapshot_source import build_files_scan
from sparkish.sql.tables.table import FileReplacement, TableSession, TableWrite

_OPTIONS = ("target-file-size-bytes", "min-file-size-bytes", "min-input-files", "rewrite-all")
_TUNING_OPTION_PREFIXES = ("max-concurrent-", "max-file-group-", "partial-progress.", "rewrite-job-order")


def rewrite_data_files(
    session: TableSession,
    table: IcebergTable,
    candidates: SnapshotFiles,
    options: Mapping[str, str],
    sorts: bool,
) -> tuple[int, int, int]:
    """Return the number of rewritten files, the number of added files, and the rewritten bytes.

    With `sorts`, rows are distributed among files by the table's sort order.
    """
    for name in options.keys() - _OPTIONS:
        if not name.startswith(_TUNING_OPTION_PREFIXES):
            raise UnsupportedError(f"The option {name} of rewrite_data_files is not supported.")
        warn_once(f"The option {name} of rewrite_data_files has no effect: there is one job and one commit.")
    table.check_writable(removes_rows=False)
    if sorts and table.state.metadata.sort_order().is_unsorted:
        raise UnsupportedError(
            "The strategy sort needs a table with an order: ALTER TABLE ... WRITE ORDERED BY."
        )
    target_bytes = get_target_file_size(table.state.metadata.properties, Options(options))
    bins = _plan_bins(candidates, Options(options), target_bytes)
    files = candidates.select_files([index for bin_ in bins for index in bin_])
    if not bins:
        return 0, 0, 0
    snapshot = table.get_snapshot()
    plan = (
        build_files_scan(session, snapshot, files)
        if sorts
        else compaction.plan_bins(build_files_scan(session, snapshot, files, has_row_ids=True), bins)
    )
    write_options = {
        "distribution-mode": "range" if sorts else "none",
        "target-file-size-bytes": str(target_bytes),
    }
    write = TableWrite(plan=plan, schema=snapshot.schema, options=write_options)
    table.replace_files(
        FileReplacement(operation="OPTIMIZE", read_files=files, removed_files=files, write=write)
    )
    summary = table.get_snapshot().summary
    return (
        len(files.data_files),
        int(summary.get("added-data-files", 0)),
        sum(f.size for f in files.file_index.files),
    )


def rewrite_manifests(session: TableSession, table: TableState) -> tuple[int, int]:
    """Return the number of rewritten manifests, and the number of added ones."""
    reader = ManifestReader()
    manifests = filter(has_live_files, reader.list_manifests(table, table.metadata.current_snapshot()))
    groups = [group for group in group_manifests(manifests, table.metadata.properties) if len(group) > 1]
    if groups:
        TableWriter(session, table, reader).merge_manifests()
    return sum(map(len, groups)), len(groups)


def _plan_bins(files: SnapshotFiles, options: Options, target_bytes: int) -> list[Sequence[int]]:
    """Return groups of indexes into `files`. Each is rewritten by one task."""
    rewrites_all = options.get_boolean("rewrite-all", False)
    min_bytes = options.get_integer("min-file-size-bytes", target_bytes * 3 // 4)
    min_count = options.get_integer("min-input-files", 5)
    sizes = [file.size for file in files.file_index.files]
    partitions: dict[Hashable, list[int]] = defaultdict(list)
    for index, file in enumerate(files.data_files):
        if rewrites_all or sizes[index] < min_bytes or file.read_deleted_rows:
            partitions[get_partition_key(file.entry.file)].append(index)
    bins: list[Sequence[int]] = []
    for indexes in partitions.values():
        has_deletes = any(files.data_files[index].read_deleted_rows for index in indexes)
        if (
            rewrites_all
            or has_deletes
            or len(indexes) >= min_count
            or sum(sizes[i] for i in indexes) > target_bytes
        ):
            packed = compaction.pack_small_files(files, indexes, target_bytes)
            remaining = set(indexes).difference(*packed) if rewrites_all else ()
            bins += [*packed, *([index] for index in sorted(remaining))]
    return bins
