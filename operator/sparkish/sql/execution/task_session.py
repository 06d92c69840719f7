"""Evaluation of a tree of inputs: the step that each kind of input adds, and its use without a job."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa

from sparkish.compute.plan.partition_mapping import (
    GroupMapping,
    OneToOneMapping,
    PartitionMapping,
    UnionMapping,
)
from sparkish.sql.execution import partitions, stage
from sparkish.sql.execution.partitions import Partition


class Step(NamedTuple):
    """How a partition of an input is built from the partitions of other inputs."""

    # Called with the partition's index, and an opener for each partition that `mapping` gives for it.
    build_partition: Callable[..., Partition]
    children: Sequence[stage.Input]
    mapping: PartitionMapping


def describe_step(input_: stage.Input) -> Step:
    """Return the step of an input whose children are inputs."""
    match input_:
        case stage.Fragment(sql, inputs, functions, schema):
            build = partial(partitions.build_fragment_partition, sql, tuple(inputs), functions, schema)
            return Step(build, list(inputs.values()), OneToOneMapping(len(inputs)))
        case stage.CoalescedInput(child, groups, schema):
            return Step(partial(partitions.build_coalesced_partition, schema), [child], GroupMapping(groups))
        case stage.UnionInput(children):
            starts = accumulate((child.partition_count for child in children[:-1]), initial=0)
            return Step(partitions.build_union_partition, children, UnionMapping(tuple(starts)))
        case stage.PythonInput(child, function, schema):
            return Step(
                partial(partitions.build_python_partition, function, schema), [child], OneToOneMapping(1)
            )
    raise TypeError(f"An input of type {type(input_).__name__} can be read only by the tasks of a job.")


def get_schema(input_: stage.Input) -> pa.Schema:
    match input_:
        case stage.Fragment() | stage.CoalescedInput() | stage.PythonInput() | stage.RddInput():
            return input_.schema
        case stage.ShuffleInput():
            return input_.map_output.schema
        case stage.UnionInput():
            return get_schema(input_.inputs[0])
    raise TypeError(f"An input of type {type(input_).__name__} has no schema. Wrap it in a Fragment.")


def evaluate_locally(input_: stage.Input, max_bytes: int | None = None) -> pa.Table:
    """Return the rows of all partitions of `input_`, which reads no RDD or shuffle. This is thread-safe.

    Raise `MemoryError` once they exceed `max_bytes`.
    """
    schema = get_schema(input_)
    batches: list[pa.RecordBatch] = []
    byte_count = 0
    for index in range(input_.partition_count):
        [partition] = _open_locally(input_, index)
        for batch in partition.read_batches(schema):
            batches.append(batch)
            if max_bytes is not None and (byte_count := byte_count + batch.nbytes) > max_bytes:
                raise MemoryError(f"The result has more than {max_bytes} bytes.")
    return pa.Table.from_batches(batches, schema)


def _open_locally(input_: stage.Input, index: int) -> Iterable[Partition]:
    if isinstance(input_, stage.ReaderInput):
        return [partitions.ReaderPartition(input_.readers[index])]
    build_partition, children, mapping = describe_step(input_)
    openers = [
        partial(_open_locally, children[child], child_index)
        for child, child_index in mapping.get_inputs(index)
    ]
    return [build_partition(index, *openers)]
