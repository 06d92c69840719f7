"""Tracks requested checkpoints, and writes each after the next job that uses its dataset.

A reliable checkpoint is a directory of pickle files. A local checkpoint is a pinned cache on the executors,
and has no `checkpoint_path`. Once written, either one replaces the dataset's lineage.
"""

from __future__ import annotations

import threading
import weakref
from typing import TYPE_CHECKING, Any

from sparkish.api.jobs import run_job
from sparkish.api.rdd.lineage import iterate_lineage
from sparkish.api.rdd.planning import build_compute_function
from sparkish.compute.operators.actions import take_rows
from sparkish.compute.operators.compute_functions import raise_missing_checkpoint_block
from sparkish.compute.plan.dataset import PLAN_LOCK, Cache, Dataset
from sparkish.compute.plan.pipeline import PartitionOperation

if TYPE_CHECKING:
    from sparkish.api.rdd.rdd import RDD

# A job that writes a local checkpoint is repeated if an executor that holds its blocks is lost meanwhile.
_MAX_LOCAL_CHECKPOINT_ATTEMPTS = 3

# Maps each dataset with a requested checkpoint to the lock that the writing thread holds. Changed only under
# `PLAN_LOCK`.
_pending_checkpoints: weakref.WeakKeyDictionary[Dataset, threading.Lock] = weakref.WeakKeyDictionary()


class _ReentrancyGuard(threading.local):
    """Whether the calling thread is writing a checkpoint, and so holds a writer lock."""

    is_writing = False


_reentrancy_guard = _ReentrancyGuard()


def request_checkpoint(dataset: Dataset) -> None:
    """Mark `dataset` as pending, unless its checkpoint has been written. The caller holds `PLAN_LOCK`."""
    if not dataset.is_checkpointed:
        _pending_checkpoints.setdefault(dataset, threading.Lock())


def request_reliable_checkpoint(dataset: Dataset, parent_directory: str) -> None:
    """Request a checkpoint of `dataset` under `parent_directory`. It supersedes a local checkpoint."""
    with PLAN_LOCK:
        if dataset.checkpoint_path is None:
            dataset.set_checkpoint_path(f"{parent_directory}/rdd-{dataset.id}")
        request_checkpoint(dataset)


def cancel_local_checkpoint(dataset: Dataset) -> None:
    """Drop a pending local checkpoint, whose cache was released. The caller holds `PLAN_LOCK`."""
    if dataset.checkpoint_path is None:
        _pending_checkpoints.pop(dataset, None)


def write_pending_checkpoints(rdd: RDD[Any]) -> None:
    """Write the pending checkpoints in the lineage of `rdd`, except for ancestors of a written checkpoint."""
    # The job that writes a checkpoint also calls this function, and would deadlock on its own writer lock.
    if not _pending_checkpoints or _reentrancy_guard.is_writing:
        return
    for dataset in iterate_lineage(rdd._get_dataset()):
        if writer_lock := _pending_checkpoints.get(dataset):
            with writer_lock:
                if _pending_checkpoints.get(dataset) is writer_lock:
                    _write_checkpoint(rdd._from_dataset(rdd.context, dataset), dataset)


def _write_checkpoint(rdd: RDD[Any], dataset: Dataset) -> None:
    """Run the job that checkpoints `rdd`, and then truncate the lineage of its `dataset`."""
    from sparkish.api.rdd import files

    with PLAN_LOCK:
        path, cache = dataset.checkpoint_path, dataset.cache
    _reentrancy_guard.is_writing = True
    try:
        source = _write_local_checkpoint(rdd, cache) if path is None else files.write_checkpoint(rdd, path)
    finally:
        _reentrancy_guard.is_writing = False
    with PLAN_LOCK:
        # Another thread may have unpersisted a local checkpoint, or requested a reliable one instead.
        if source is not None and dataset.checkpoint_path == path and (path or dataset.cache is cache):
            dataset.read_from_checkpoint(source)
            _pending_checkpoints.pop(dataset, None)


def _write_local_checkpoint(rdd: RDD[Any], cache: Cache | None) -> Dataset | None:
    """Cache every partition. Return the dataset that replaces the lineage, or None if a block is missing."""
    context, partition_count = rdd.context, rdd.getNumPartitions()
    for _ in range(_MAX_LOCAL_CHECKPOINT_ATTEMPTS):
        if cache is None or not cache.release.alive:
            break
        # Opening a partition is enough to cache it.
        empty_prefixes = rdd._apply_operation(PartitionOperation(take_rows, 0))
        run_job(empty_prefixes, checkpoint_dataset=rdd._get_dataset())
        if not partition_count or context._driver.is_cache_checkpointed(cache.id):
            compute_function = build_compute_function(context, raise_missing_checkpoint_block)
            return Dataset("localCheckpoint", partition_count, compute_function)
    return None
