"""The interfaces that the scheduler calls, and the data types of their arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from msgspec import Struct

from sparkish.model.blocks import CacheBlock, ShuffleFile, StorageKey, StorageKind
from sparkish.model.demand import Demand
from sparkish.model.locality import Locality
from sparkish.model.reports import TaskFailed


class TaskSet(Struct):
    """The tasks of one stage attempt: one for each partition that was missing at its submission."""

    # Unique within an application.
    id: int
    stage_id: int
    stage_attempt: int
    job_id: int
    partitions: Sequence[int]
    # The partition count of the whole stage, not only of this attempt.
    num_partitions: int
    # The stage's serialized program.
    code: bytes
    # The job's local properties.
    properties: Mapping[str, str]
    # `MapOutputTracker.epoch` at the submission.
    epoch: int
    # The shuffle that the tasks write, or None in a result stage.
    shuffle_id: int | None = None
    is_barrier: bool = False
    # The caches that the tasks read or write.
    cache_ids: Sequence[int] = ()


class TaskDescription(Protocol):
    """One task attempt, as the backend sends it to an executor."""

    @property
    def task_id(self) -> int: ...

    @property
    def task_set(self) -> TaskSet: ...

    @property
    def partition(self) -> int: ...

    @property
    def attempt(self) -> int:
        """The attempt number within the task set, from 0."""

    @property
    def locality(self) -> Locality: ...


@dataclass(slots=True)
class BlockMigration:
    """A batch of blocks to copy from the decommissioning executor `source_id` to the executor `target_id`."""

    source_id: str
    target_id: str
    shuffle_files: list[ShuffleFile]
    cache_blocks: list[CacheBlock]
    # The caches in `cache_blocks` whose blocks must be copied. The others are copied if there is space.
    pinned_cache_ids: list[int]


class SchedulerBackend(Protocol):
    """The scheduler's only access to executors and to the cluster manager.

    The scheduler calls these methods synchronously, on its own thread, in the middle of a state change.

    Invariants:

    - No method blocks, and none calls back into the scheduler. Results arrive later, as `Scheduler` calls.
    - An executor applies the calls addressed to it in the order in which they were made.
    """

    def start(self) -> None:
        """Start acquiring executors."""

    def revive_offers(self) -> None:
        """Schedule a call of `Scheduler.make_offers`. One call may serve several requests."""

    def launch_tasks(self, executor_id: str, tasks: Sequence[TaskDescription]) -> None:
        """Append `tasks` to the executor's queue, from which its slots take tasks in FIFO order."""

    def kill_task(self, executor_id: str, task_id: int, reason: str) -> None:
        """Kill a running or queued task. The executor still sends one report for it."""

    def revoke_queued_tasks(self, executor_id: str, task_ids: Sequence[int]) -> None:
        """Dequeue those of `task_ids` that have not started. Each is reported as `TaskRevoked`."""

    def close_task_set(self, task_set: TaskSet) -> None:
        """Release the resources of `task_set`, which has no task on any executor and launches no more."""

    def release_barrier(self, executor_id: str, task_id: int, messages: list[str]) -> None:
        """Resume a task that is blocked at a barrier. `messages` has each task's message, by partition."""

    def migrate_blocks(self, migration: BlockMigration) -> None:
        """Copy the blocks, then call `Scheduler.handle_migration_result` unless either executor is lost."""

    def publish_blocks(
        self, migration: BlockMigration, blocks: Sequence[CacheBlock], pinned_cache_ids: list[int]
    ) -> None:
        """Make `blocks` readable on the target, and discard its other copies of `migration.cache_blocks`."""

    def pin_cache(self, executor_id: str, cache_id: int) -> None:
        """Disable eviction of the cache's blocks on the executor, then call `Scheduler.confirm_pin`."""

    def delete_storage(self, key: StorageKey) -> None:
        """Delete a cache's or a shuffle's blocks on every executor, before any later task runs there."""

    def delete_blocks(
        self, executor_id: str, kind: StorageKind, blocks: Sequence[CacheBlock | ShuffleFile]
    ) -> None:
        """Delete `blocks` on one executor. Ignore missing blocks and a lost executor."""

    def set_demand(self, demand: Demand) -> None:
        """Send `demand` to the cluster manager. It replaces the previous one."""

    def remove_executor(self, executor_id: str, reason: str) -> None:
        """Terminate an executor that the scheduler has already unregistered."""

    def merge_accumulators(self, updates: bytes) -> None:
        """Merge a task's serialized `updates`. Called once per stage and partition, before its job ends."""


@dataclass(slots=True)
class JobFailure:
    """The reason why a job failed or was cancelled."""

    message: str
    cancelled: bool = False
    # If a task failed the job: the report of its last failure, and its partition.
    task_report: TaskFailed | None = None
    partition: int | None = None
    # Whether the last failure was a worker or an executor that was killed at the executor's memory limit.
    is_out_of_memory: bool = False


class MapStatistics(Protocol):
    """The sizes of one map output, like a row of Spark's `MapOutputStatistics`. Any thread may read them."""

    @property
    def row_count(self) -> int: ...

    @property
    def uncompressed_bytes(self) -> int: ...

    def list_block_sizes(self, num_reducers: int) -> list[int]:
        """Return the stored size of each reducer's block, which is 0 if it has none."""


class JobListener(Protocol):
    """Receives one job's results, on the scheduler's thread. No method may call back into the scheduler."""

    def handle_partition_result(self, partition: int, result: bytes) -> None:
        """Accept the serialized `result` of `partition`. Called at most once per partition."""

    def handle_map_statistics(self, statistics: Sequence[MapStatistics]) -> None:
        """Accept the statistics of each map partition. Called once, if a job with a `map_stage` succeeds."""

    def handle_job_end(self, failure: JobFailure | None) -> None:
        """Complete the job; `failure` is None on success. Called exactly once, after all results."""
