"""The compute functions of a stage's datasets, which run in tasks.

Each input is a dataset whose only row is a `Partition`, which no task stores or sends. The root turns the
partition of the stage's input into rows.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import pyarrow as pa

from sparkish.compute.plan.pipeline import InputOpener
from sparkish.compute.runtime import TaskRuntime
from sparkish.sql.execution.chunks import ChunkEncoder
from sparkish.sql.execution.connection import DuckDbSession
from sparkish.sql.execution.database import get_database
from sparkish.sql.execution.partitions import Partition, PartitionOpener, conform_batches, open_partition
from sparkish.sql.execution.stage import TaskSession

T = TypeVar("T")


def compute_input(
    build_partition: Callable[..., Partition], task: TaskRuntime, index: int, *openers: InputOpener
) -> list[Partition]:
    return [build_partition(index, *openers)]


def compute_stage(
    consume: Callable[[TaskSession, str], Iterable[T]],
    thread_count: int,
    keeps_join_order: bool,
    task: TaskRuntime,
    index: int,
    opener: PartitionOpener,
) -> Iterator[T]:
    database = get_database()
    database.assign_resources(task.task_id, task.memory_budget, thread_count)
    database.set_join_order(keeps_join_order)
    with DuckDbSession() as session:
        yield from consume(session, open_partition(opener).select_rows(session))


def encode_result(schema: pa.Schema, compresses: bool, session: TaskSession, sql: str) -> Iterator[bytes]:
    """Yield the rows of `sql`, which have `schema`, as chunks."""
    return map(ChunkEncoder(compresses).encode_batch, conform_batches(session.read_batches(sql), schema))


def discard_batches(session: TaskSession, sql: str) -> list[None]:
    deque(session.read_batches(sql), maxlen=0)
    return []
