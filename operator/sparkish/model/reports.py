"""Task reports, which an executor sends when a task attempt ends, and the reason for an executor's loss."""

from msgspec import Struct


class TaskMetrics(Struct, array_like=True, gc=False):
    """A task's counters. The event log stores them as an array, so a new field goes last."""

    # Reads of shuffle, cache and node data, by network distance.
    bytes_read_within_node: int = 0
    bytes_read_within_zone: int = 0
    bytes_read_across_zones: int = 0
    shuffle_bytes_written: int = 0
    bytes_spilled: int = 0
    # Reads of files, tables and parallelized data. The bytes are those in storage, before decompression.
    input_bytes: int = 0
    input_rows: int = 0
    # Writes to files and tables. The bytes are those in storage, after compression.
    output_bytes: int = 0
    output_rows: int = 0
    # User and system time of the worker's threads, and of the subprocesses that the task waited for.
    # It is not measured, and is 0, for a task that succeeds within a millisecond.
    cpu_seconds: float = 0.0
    # The part of the three `bytes_read_` fields that is node data, which `input_bytes` counts too.
    node_data_bytes: int = 0


class MapOutput(Struct, array_like=True, gc=False):
    """The layout of a map task's file: one block per reducer with rows, contiguous and in reducer order."""

    reducers: list[int]
    # The size in bytes of the block of each of `reducers`.
    sizes: list[int]
    checksum: int
    shuffle_id: int = -1
    # The number of rows in the file, and their size before compression. Both are 0 if they were not counted.
    row_count: int = 0
    uncompressed_bytes: int = 0


class _Report(Struct, array_like=True, gc=False):
    task_id: int


class TaskSucceeded(_Report, tag=1):
    """The task computed its partition. A result task has a pickled `result`, a map task a `map_output`."""

    duration_seconds: float
    result: bytes = b""
    accumulator_updates: bytes = b""
    metrics: TaskMetrics | None = None
    map_output: MapOutput | None = None


class TaskFailed(_Report, tag=2):
    """The task raised an exception, or its worker process exited."""

    duration_seconds: float
    # One line, such as `ValueError: bad row (job.py, line 7)`.
    summary: str
    traceback: str = ""
    # The pickled exception, or empty if it cannot be pickled.
    exception: bytes = b""
    retryable: bool = True
    # Whether its worker was killed at the executor's memory limit and, if so, whether other running tasks
    # held part of that memory.
    is_out_of_memory: bool = False
    is_memory_shared: bool = False
    # None if the worker exited.
    metrics: TaskMetrics | None = None


class FetchFailed(_Report, tag=3):
    """The task could not fetch a block of its shuffle input."""

    duration_seconds: float
    shuffle_id: int
    map_partition: int | None
    # The executor that failed to serve the block, or None if the driver has no location for it.
    server_id: str | None
    message: str
    metrics: TaskMetrics | None = None


class TaskKilled(_Report, tag=4):
    """The task was killed, by the driver or by its executor. This does not count as a task failure."""

    reason: str


class CommitDenied(_Report, tag=5):
    """Another attempt holds the commit lock for this partition's output."""

    metrics: TaskMetrics | None = None


class TaskRevoked(_Report, tag=6):
    """The task was removed from the executor's queue before it started."""


TaskReport = TaskSucceeded | TaskFailed | FetchFailed | TaskKilled | CommitDenied | TaskRevoked


class LossReason(Struct, frozen=True, omit_defaults=True):
    """The cause of an executor's loss."""

    message: str
    # True for a crash or an exceeded resource limit; false for preemption, a node drain or node loss.
    app_fault: bool
    # True if it was, or may have been, killed at its memory limit. Its tasks are then retried in isolation.
    is_out_of_memory: bool = False
