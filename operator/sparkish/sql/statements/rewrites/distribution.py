"""Distributes a command's output among tasks, each of which writes one file per partition of the table."""

import math
import posixpath
from collections.abc import Sequence

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import build_call, format_placeholders
from sparkish.sql.statements.rewrites.target import TargetTable
from sparkish.sql.tables.snapshot import SnapshotFiles
from sparkish.sql.types.constants import LONG

# A task gets at least this size of Parquet files to rewrite, or this size in memory of new rows.
_MIN_TASK_FILE_BYTES = 16 << 20
_MIN_TASK_ROW_BYTES = 64 << 20
# The limit for changes that exceed the session's broadcast threshold, but cost less than a shuffle.
_MAX_BROADCAST_BYTES = 64 << 20


def count_rewrite_tasks(files: SnapshotFiles) -> int:
    """Return the most tasks that rewrite `files` without splitting a directory into small files."""
    inputs = files.file_index.files
    directory_count = len({posixpath.dirname(file.path) for file in inputs})
    return max(directory_count, math.ceil(sum(file.size for file in inputs) / _MIN_TASK_FILE_BYTES))


def should_broadcast(target: TargetTable, change_bytes: float, files: SnapshotFiles) -> bool:
    """Return whether each task should read all changes of `files`, so that their rows need no shuffle."""
    settings = target.session.settings
    if settings.forces_exchanges or settings.broadcast_threshold_bytes < 0:
        return False
    if change_bytes <= settings.broadcast_threshold_bytes:
        return True
    # A shuffle writes and reads the changes and the files' rows, which are larger than in Parquet.
    shuffled_bytes = 2 * (change_bytes + sum(file.size for file in files.file_index.files))
    return change_bytes <= min(_MAX_BROADCAST_BYTES, shuffled_bytes / max(1, count_rewrite_tasks(files)))


def limit_tasks(plan: lp.LogicalPlan, task_count: int) -> lp.LogicalPlan:
    return lp.Repartition(plan, "coalesce", max(1, task_count))


def is_one_task(byte_count: float) -> bool:
    return byte_count <= _MIN_TASK_ROW_BYTES


def cluster_new_rows(target: TargetTable, rows: lp.LogicalPlan, byte_count: float) -> lp.LogicalPlan:
    """Return `rows`, which start with the target's columns, with each partition in few tasks."""
    task_count = math.ceil(byte_count / _MIN_TASK_ROW_BYTES)
    names = dict.fromkeys(transform.column[0] for transform in target.table.definition.partitioning)
    if task_count <= 1 or not names:
        return limit_tasks(rows, task_count)
    keys: list[ex.Expression] = [rows.output[target.schema.names.index(name)] for name in names]
    # The last key lets several tasks share a large partition.
    keys.append(build_call("hash", f"hash({format_placeholders(len(rows.output))}) >> 1", rows.output, LONG))
    return lp.Repartition(rows, "range", task_count, tuple(map(ex.SortOrder, keys)))


def concatenate_rows(plans: Sequence[lp.LogicalPlan]) -> lp.LogicalPlan:
    if len(plans) == 1:
        return plans[0]
    return lp.Union(tuple(plans), tuple(ex.create_attribute(a.name, a.data_type) for a in plans[0].output))
