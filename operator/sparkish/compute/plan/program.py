"""The program of a stage: what the driver sends once per executor, and `TaskRunner` executes."""

import pickle

from msgspec import Struct
from msgspec.structs import astuple

from sparkish.compute.plan.partition_mapping import PartitionMapping


class ProgramNode(Struct, frozen=True):
    """How a task computes a partition of one dataset.

    It refers to its parents by id, so that pickling a long lineage does not recurse.
    """

    # The pickled compute function, or the name of the blob that contains it.
    code: bytes | str
    # If False, tasks share one unpickled function only if it is immutable.
    is_shared: bool
    parent_ids: list[int]
    # None if partition p reads partition p of the only parent, or if there is no parent.
    partition_mapping: PartitionMapping | None
    # None if the dataset is not persisted.
    cache_id: int | None
    is_cache_pinned: bool
    # Whether a task writes these rows to a spill file before it reads them, to bound the stack depth.
    is_materialized: bool


class StageProgram(Struct, frozen=True):
    """The datasets of one stage. A task returns the rows of its partition of `nodes[root_id]`."""

    root_id: int
    nodes: dict[int, ProgramNode]


def encode_program(program: StageProgram) -> bytes:
    """Pickle `program` as plain tuples, which saves a class lookup and a `__reduce__` call for each node."""
    node_fields = {node_id: astuple(node) for node_id, node in program.nodes.items()}
    return pickle.dumps((program.root_id, node_fields), pickle.HIGHEST_PROTOCOL)


def decode_program(code: bytes) -> StageProgram:
    root_id, node_fields = pickle.loads(code)
    return StageProgram(root_id, {node_id: ProgramNode(*fields) for node_id, fields in node_fields.items()})
