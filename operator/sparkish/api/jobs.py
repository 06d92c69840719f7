"""Submits an RDD's plan as a job, and converts the outcome to rows or to an exception."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from itertools import chain
from typing import TYPE_CHECKING, Any

from sparkish.api.rdd.planning import get_call_site
from sparkish.compute.plan.dataset import PLAN_LOCK, Dataset, ShuffleEdge
from sparkish.compute.serialization.codec import decode_rows
from sparkish.driver.job_submitter import JobFailedError
from sparkish.errors import ExecutorOutOfMemoryError, JobCancelledError, JobError
from sparkish.model.lineage import JobRequest
from sparkish.scheduler.interfaces import JobFailure, MapStatistics

if TYPE_CHECKING:
    from sparkish.api.rdd.rdd import RDD

_TIMEOUT_REASON = "its timeout has expired"

# The name of the action that the calling thread runs for a remote client, whose call site is unknown.
remote_action_name = ContextVar[str | None]("remote_action_name", default=None)
# The DataFrame query, and the index of its stage, that the calling thread's jobs belong to.
query_position = ContextVar[tuple[int | None, int | None]]("query_position", default=(None, None))


def get_action_name() -> str:
    return remote_action_name.get() or get_call_site()


class RunningJob:
    """A job on some partitions of an RDD, which the constructor submits.

    One thread waits for the results and unpickles them. Any thread may call `cancel`.
    """

    def __init__(
        self,
        rdd: RDD[Any],
        partitions: Sequence[int],
        checkpoint_dataset: Dataset | None = None,
        *,
        name: str | None = None,
        shuffle: ShuffleEdge | None = None,
    ) -> None:
        """Submit the job, whose default `name` is the call site.

        `checkpoint_dataset` is the dataset whose checkpoint it writes, if there is one. If `rdd` writes
        `shuffle`, the job runs only that map stage.
        """
        self._rdd = rdd
        self._driver = rdd.context._driver
        dataset, name = rdd._get_dataset(), name or get_action_name()
        self._driver.files.share_new_import_paths()
        properties = rdd.context._get_job_properties()
        with PLAN_LOCK:
            snapshot = dataset.take_snapshot()
            if shuffle is None:
                request = JobRequest(snapshot, partitions, snapshot.get_task_code(), name, properties)
            else:
                request = JobRequest(snapshot, (), b"", name, properties)
                request.map_stage = shuffle.build_snapshot(snapshot)
            if checkpoint_dataset is not None:
                request.checkpoint_node = checkpoint_dataset.take_snapshot()
            request.query_id, request.query_stage_index = query_position.get()
            self._waiter = self._driver.job_submitter.submit_job(request)
        self._results: dict[int, list[Any]] = {}

    def wait_for_results(self) -> dict[int, list[Any]]:
        """Return the rows of each partition when the job ends. An interrupted wait cancels the job."""
        try:
            for partition, result in self._waiter:
                self._results[partition] = decode_rows(result)
        except JobFailedError as job_error:
            error = _build_exception(job_error.failure)
        except BaseException as interruption:
            self.cancel(f"the caller was interrupted by {type(interruption).__name__}")
            raise
        else:
            self._driver.wait_for_progress_output()
            self._rdd.context._merge_accumulator_updates()
            self._rdd._write_pending_checkpoints()
            return self._results
        self._driver.wait_for_progress_output()
        self._rdd.context._merge_accumulator_updates()
        try:
            raise error
        finally:
            # A reference cycle through this frame would keep the plan, and so its shuffle files, alive.
            del error

    def wait_for_map_statistics(self) -> Sequence[MapStatistics]:
        """Return the statistics of each map partition, when a job that was given a `shuffle` ends."""
        self.wait_for_results()
        return self._waiter.map_statistics

    def wait_for_partial_results(self, timeout_seconds: float) -> dict[int, list[Any]]:
        """Return the rows of the partitions that finish within `timeout_seconds`, and cancel the others."""
        timer = threading.Timer(timeout_seconds, self.cancel, [_TIMEOUT_REASON])
        timer.start()
        try:
            return self.wait_for_results()
        except JobCancelledError as error:
            if _TIMEOUT_REASON not in str(error):
                raise
            return self._results
        finally:
            timer.cancel()

    def cancel(self, reason: str) -> None:
        """Cancel the job. `reason` becomes part of the `JobCancelledError` message."""
        self._driver.job_submitter.cancel_job(self._waiter.job_id, reason)


def run_job(
    rdd: RDD[Any],
    function: Callable[[Iterable[Any]], Iterable[Any]] | None = None,
    partitions: Sequence[int] | None = None,
    *,
    checkpoint_dataset: Dataset | None = None,
) -> list[Any]:
    """Return the concatenated results of `function(rows)` on `partitions`, in their order.

    `function` defaults to the identity, and `partitions` to all partitions. A repeated partition is computed
    once. `RunningJob` describes `checkpoint_dataset`.
    """
    for partition in partitions or ():
        if not 0 <= partition < rdd.getNumPartitions():
            raise ValueError(f"There is no partition {partition}: the RDD has {rdd.getNumPartitions()}.")
    if function is not None:
        rdd = rdd.mapPartitions(function)
    if partitions is None:
        partitions = range(rdd.getNumPartitions())
    distinct_partitions = partitions if isinstance(partitions, range) else list(dict.fromkeys(partitions))
    rows_by_partition = RunningJob(rdd, distinct_partitions, checkpoint_dataset).wait_for_results()
    results = [rows_by_partition[partition] for partition in partitions]
    return results[0] if len(results) == 1 else list(chain.from_iterable(results))


def _unpickle_detached(data: bytes) -> Iterator[object]:
    """Yield the object, unpickled in a frame that has no caller once this generator has yielded.

    tblib rebuilds a traceback from frames that form reference cycles and point to their callers. They would
    keep the action's RDD, and so its shuffle files, until the next garbage collection.
    """
    yield pickle.loads(data)


def _build_exception(failure: JobFailure) -> Exception:
    """Return the task's own exception if it is safe to raise, and else a `JobError` that describes it."""
    if failure.cancelled:
        return JobCancelledError(failure.message)
    if failure.is_out_of_memory:
        return ExecutorOutOfMemoryError(failure.message)
    if failure.task_report is None:
        return JobError(failure.message)
    try:
        # Not exhausted: in Python 3.13.0, the frame of a generator that returns keeps its caller.
        error = next(_unpickle_detached(failure.task_report.exception))
    except Exception:
        error = None
    # SystemExit would silently end the driver, and StopIteration the caller's loop.
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        error.add_note(failure.message)
        return error
    return JobError(f"{failure.message}\n\n{failure.task_report.traceback}".rstrip())
