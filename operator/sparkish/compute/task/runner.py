"""Executes a stage's program in a worker. The program is loaded once per task set and run once per task."""

import pickle
from collections.abc import Callable
from functools import partial

from sparkish.compute.plan.pipeline import Rows
from sparkish.compute.plan.program import StageProgram, decode_program
from sparkish.compute.runtime import TaskRuntime, worker_state
from sparkish.compute.serialization.codec import encode_rows
from sparkish.compute.serialization.immutability import is_immutable
from sparkish.compute.spill import SpilledRows, SpillFile, decode_stream, encode_stream
from sparkish.compute.task.accumulators import encode_updates

# `(node_id, partition)`
_PartitionKey = tuple[int, int]


class TaskRunner:
    """Runs the tasks of one task set in one worker, one at a time.

    A partition is computed by nested iterators, one or more for each dataset. A lineage that would nest too
    deeply has materialized nodes: their partitions are computed first, parents first, into a spill file.
    """

    def __init__(self, program: StageProgram) -> None:
        self._root_id = program.root_id
        self._nodes = program.nodes
        self._has_materialized_nodes = any(node.is_materialized for node in self._nodes.values())
        # By node id: the compute functions that tasks share, and the nodes whose function is mutable.
        self._shared_functions: dict[int, Callable[..., Rows]] = {}
        self._mutable_node_ids: set[int] = set()
        # These two describe the running task, and are used only if `_has_materialized_nodes`.
        self._materialized_rows: dict[_PartitionKey, SpilledRows] = {}
        # Partitions whose ancestors were not materialized, because their block was cached at the time.
        self._skipped_partitions: set[_PartitionKey] = set()

    def run_task(self, task: TaskRuntime) -> bytes:
        """Compute the task's partition, set `task.accumulator_updates`, and return the encoded rows."""
        accumulator_sums = worker_state.accumulator_sums
        accumulator_sums.clear()
        if self._has_materialized_nodes:
            self._materialized_rows, self._skipped_partitions = {}, set()
            if not self._skip_if_cached(task, self._root_id, task.partition):
                self._materialize_ancestors(task, self._root_id, task.partition)
        result = encode_rows(self._open_rows(task, self._root_id, task.partition))
        task.accumulator_updates = encode_updates(accumulator_sums) if accumulator_sums else b""
        return result

    def _open_rows(self, task: TaskRuntime, node_id: int, partition: int) -> Rows:
        """Return a partition's rows from the spill file or the cache if they are there, or compute them."""
        if self._has_materialized_nodes and (node_id, partition) in self._materialized_rows:
            return self._materialized_rows[node_id, partition]
        node = self._nodes[node_id]
        if node.cache_id is None:
            return self._compute_rows(task, node_id, partition)
        chunks = task.read_cached(node.cache_id, partition)
        if chunks is None:
            if self._has_materialized_nodes and (node_id, partition) in self._skipped_partitions:
                # The block was evicted after `_materialize_ancestors` had stopped at it.
                self._skipped_partitions.remove((node_id, partition))
                self._materialize_ancestors(task, node_id, partition)
            rows = self._compute_rows(task, node_id, partition)
            # The task that writes a block also reads it back, so that every reader gets the same rows.
            chunks = task.write_cached(node.cache_id, partition, node.is_cache_pinned, encode_stream(rows))
        return decode_stream(chunks)

    def _compute_rows(self, task: TaskRuntime, node_id: int, partition: int) -> Rows:
        openers = [
            partial(self._open_rows, task, parent_id, parent_partition)
            for parent_id, parent_partition in self._get_inputs(node_id, partition)
        ]
        function = self._shared_functions.get(node_id) or self._load_function(task, node_id)
        return function(task, partition, *openers)

    def _get_inputs(self, node_id: int, partition: int) -> list[_PartitionKey]:
        node = self._nodes[node_id]
        if node.partition_mapping is None:
            return [(node.parent_ids[0], partition)] if node.parent_ids else []
        return [
            (node.parent_ids[parent_index], parent_partition)
            for parent_index, parent_partition in node.partition_mapping.get_inputs(partition)
        ]

    def _load_function(self, task: TaskRuntime, node_id: int) -> Callable[..., Rows]:
        """Unpickle the node's compute function, and keep it for later tasks if they may share it."""
        node = self._nodes[node_id]
        if isinstance(node.code, bytes):
            function: Callable[..., Rows] = pickle.loads(node.code)
        else:
            with task.open_blob(node.code) as file:
                function = pickle.load(file)
        if node_id not in self._mutable_node_ids:
            if node.is_shared or is_immutable(function):
                self._shared_functions[node_id] = function
            else:
                self._mutable_node_ids.add(node_id)
        return function

    def _materialize_ancestors(self, task: TaskRuntime, node_id: int, partition: int) -> None:
        """Compute the partition's materialized ancestors, parents first. Stop at cached blocks."""
        spill_file = SpillFile()
        visited = set()
        pending = [(key, False) for key in self._get_inputs(node_id, partition)]
        while pending:
            key, has_inputs_ready = pending.pop()
            if has_inputs_ready:
                self._materialized_rows[key] = SpilledRows(spill_file, self._open_rows(task, *key))
            elif key not in visited and key not in self._materialized_rows:
                visited.add(key)
                if not self._skip_if_cached(task, *key):
                    if self._nodes[key[0]].is_materialized:
                        pending.append((key, True))
                    pending += [(parent_key, False) for parent_key in self._get_inputs(*key)]

    def _skip_if_cached(self, task: TaskRuntime, node_id: int, partition: int) -> bool:
        """Return whether the partition's block is cached, and if so add it to `_skipped_partitions`."""
        cache_id = self._nodes[node_id].cache_id
        if cache_id is None or not task.is_cached(cache_id, partition):
            return False
        self._skipped_partitions.add((node_id, partition))
        return True


def load_task_runner(code: bytes) -> TaskRunner:
    """Return a runner for `code`, which is the result of `PlanNode.get_task_code`."""
    return TaskRunner(decode_program(code))
