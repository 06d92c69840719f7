"""The services that a worker process provides to its task, and the worker's current-task state.

`worker_state` is the only process-wide task state. It is needed by code that is called without a task
argument: `TaskContext.get()`, accumulators, broadcasts, and operators that spill.

To the runtime, a block is a sequence of opaque chunks of bytes. The task defines their encoding and
compression.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO, Protocol, TypeVar

from sparkish.model.locality import Locality
from sparkish.model.reports import TaskMetrics

T = TypeVar("T")


class TaskInterrupt(BaseException):
    """Ends a task whose failure report is already set. `except Exception` in user code does not catch it."""


class ShuffleWriter(Protocol):
    """Writes the map output of one task."""

    def write(self, reducer: int, chunk: bytes) -> None:
        """Append `chunk` to the block of `reducer`. Reducers may alternate, and memory use is bounded."""

    def commit(self, row_count: int = 0, uncompressed_bytes: int = 0) -> None:
        """Make the chunks the task's map output, with these statistics. A checksum covers the chunks."""


class TaskRuntime(Protocol):
    """One object per worker. The worker updates the fields from `task_id` on before each task."""

    executor_id: str
    host: str
    rack: str | None
    cpus: float
    # The devices of this worker's task slot, by resource name.
    resource_addresses: Mapping[str, list[str]]
    # The environment variables that restrict a process to the slot's GPUs.
    gpu_environment: Mapping[str, str]
    # The bytes that one task may use before it spills. The same on all executors of an app.
    memory_budget: int
    # The directory of the files from `addFile` and `addPyFile`.
    files_directory: str
    # A scratch directory for libraries that spill by path. Only this worker uses it, and it may not exist.
    spill_directory: str
    conf: Mapping[str, str]

    task_id: int
    partition: int
    attempt: int
    locality: Locality
    stage_id: int
    stage_attempt: int
    num_partitions: int
    is_barrier: bool
    properties: Mapping[str, str]
    # Set by the task, and sent to the driver if it succeeds.
    accumulator_updates: bytes

    def get_metrics(self) -> TaskMetrics:
        """Return the task's counters, which the caller may increment."""

    def create_shuffle_writer(self, shuffle_id: int) -> ShuffleWriter: ...

    def read_shuffle(self, shuffle_id: int, reducer: int) -> Iterator[bytes]:
        """Return the chunks for `reducer`, ordered by map partition and then by write order."""

    def read_shuffle_range(self, shuffle_id: int, reducers: range, maps: range | None) -> Iterator[bytes]:
        """Return the chunks of each of `reducers` in turn, from the map partitions `maps` or from all."""

    def is_cached(self, cache_id: int, partition: int) -> bool:
        """Return whether any executor has the block. It may be evicted before it is read."""

    def read_cached(self, cache_id: int, partition: int) -> Iterator[bytes] | None:
        """Return the block's chunks from any executor, or None if the block must be computed."""

    def write_cached(
        self, cache_id: int, partition: int, is_pinned: bool, chunks: Iterator[bytes]
    ) -> Iterator[bytes]:
        """Store `chunks` as a block if there is space, and return the block's chunks.

        If another task has stored the block first, return the chunks of that task.
        """

    def create_spill_file(self) -> BinaryIO:
        """Return an unlinked scratch file, which is closed at the end of the task at the latest."""

    def open_blob(self, name: str) -> BinaryIO:
        """Open the driver's blob `name`, which each executor fetches once."""

    def watch_blob(self, name: str, on_deletion: Callable[[], None]) -> None:
        """Call `on_deletion` soon after the executor's copy is deleted, even if the worker is idle."""

    def read_blob(self, name: str, offset: int, length: int) -> bytes:
        """Return `length` bytes of a blob from `offset`, without fetching the whole blob."""

    def open_node_file(self, host: str, path: str) -> BinaryIO:
        """Return a seekable reader of the node-local file `path` on `host`."""

    def claim_commit(self) -> None:
        """Return if this attempt may commit its partition's output, or else raise `TaskInterrupt`."""

    def wait_at_barrier(self, message: str) -> list[str]:
        """Wait for all tasks of the barrier stage, and return their messages by partition."""

    def get_barrier_hosts(self) -> list[str] | None:
        """Return the host of each task by partition, or None if this is not a barrier stage."""


class _WorkerState:
    """The state of the task that this process is running."""

    def __init__(self) -> None:
        # Written by the worker. None in a driver.
        self.task: TaskRuntime | None = None
        # The task's sum by accumulator id. `Accumulator.add` updates it, and `TaskRunner` clears it.
        self.accumulator_sums: dict[int, Any] = {}


worker_state = _WorkerState()


def get_current_task() -> TaskRuntime:
    assert worker_state.task is not None
    return worker_state.task


def record_input(byte_count: int = 0, row_count: int = 0) -> None:
    """Add to the running task's input counters. In a driver, this does nothing."""
    if worker_state.task is not None:
        metrics = worker_state.task.get_metrics()
        metrics.input_bytes += byte_count
        metrics.input_rows += row_count


def count_input_rows(rows: list[T]) -> list[T]:
    """Return `rows`, after adding their number to the running task's input."""
    record_input(row_count=len(rows))
    return rows


def record_output(byte_count: int = 0, row_count: int = 0) -> None:
    """Add to the running task's output counters. In a driver, this does nothing."""
    if worker_state.task is not None:
        metrics = worker_state.task.get_metrics()
        metrics.output_bytes += byte_count
        metrics.output_rows += row_count


def get_memory_limit() -> int:
    """Return the bytes that one operator may use, which is half of the task's budget.

    Two operators often have rows in memory at once: one is drained while the next is filled.
    """
    return get_current_task().memory_budget // 2
