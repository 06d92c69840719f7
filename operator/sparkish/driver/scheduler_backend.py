"""The scheduler's outbound side: it turns `SchedulerBackend` calls into messages to agents."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Sequence

from msgspec import Struct

from sparkish.backends.base import ExecutorBackend
from sparkish.driver.agent_registry import AgentConnection, AgentRegistry
from sparkish.driver.blobs import BlobStore
from sparkish.model.blocks import CacheBlock, ShuffleFile, StorageKey, StorageKind
from sparkish.model.demand import Demand
from sparkish.scheduler.interfaces import BlockMigration, TaskDescription, TaskSet
from sparkish.wire import executor_protocol as protocol
from sparkish.wire.block_protocol import format_block_name, format_group_name

# Larger stage code is stored as a blob, which executors fetch in chunks.
_MAX_INLINE_CODE_BYTES = 1 << 20


class _TaskSetState(Struct):
    """A task set of which at least one task has been launched."""

    open_message: protocol.OpenTaskSet
    # The agents that have been sent `open_message`.
    agents: set[AgentConnection] = set()
    # For a barrier stage, the host of each task by partition.
    barrier_hosts: dict[int, str] = {}


class RpcSchedulerBackend:
    """The `SchedulerBackend` of every deployment, comparable to Spark's `CoarseGrainedSchedulerBackend`.

    It sends tasks and block instructions to the agents in `registry`, and delegates the executors' lifecycle
    to `executor_backend`. `DriverEndpoint` handles the opposite direction.

    Invariants:
    - It has no reference to the scheduler, so no call can re-enter it.
    - A call that names a disconnected executor sends nothing. The endpoint reports each disconnect.
    - An agent gets `OpenTaskSet` once, before its first task of that set.
    - No other class sends a delete. Only the scheduler deletes cache and shuffle blocks.

    Only its own methods write its fields. All but `drain_accumulator_updates` run on the scheduler's thread.
    """

    def __init__(self, executor_backend: ExecutorBackend, registry: AgentRegistry, blobs: BlobStore) -> None:
        # True from `revive_offers` until the event loop calls `clear_offer_request`.
        self.has_offer_request = False
        self._executor_backend = executor_backend
        self._registry = registry
        self._blobs = blobs
        self._task_sets: dict[int, _TaskSetState] = {}
        # `{task ID: worker ID}` of the workers that wait at a barrier, by executor ID.
        self._barrier_waiters: dict[str, dict[int, int]] = {}
        # `{request ID: migration}` of the unanswered `PullBlocks`, by the target's executor ID.
        self._migrations: dict[str, dict[int, BlockMigration]] = {}
        self._migration_request_ids = itertools.count()
        self._accumulator_updates: deque[bytes] = deque()

    # The `SchedulerBackend` interface, which documents these methods

    def start(self) -> None:
        self._executor_backend.start()

    def set_demand(self, demand: Demand) -> None:
        self._executor_backend.set_demand(demand)

    def remove_executor(self, executor_id: str, reason: str) -> None:
        self._executor_backend.handle_executor_removed(executor_id)
        self._registry.stop_executor(executor_id, reason)

    def revive_offers(self) -> None:
        self.has_offer_request = True

    def launch_tasks(self, executor_id: str, tasks: Sequence[TaskDescription]) -> None:
        agent = self._registry.executors.get(executor_id)
        if agent is None:
            return
        pack_record = protocol.TASK_RECORD.pack
        records = []
        previous_task_set = None
        for task in tasks:
            task_set = task.task_set
            if task_set is not previous_task_set:
                previous_task_set = task_set
                state = self._task_sets.get(task_set.id) or self._add_task_set(task_set)
                if agent not in state.agents:
                    state.agents.add(agent)
                    agent.send(state.open_message)
            if task_set.is_barrier:
                state.barrier_hosts[task.partition] = agent.location.host
            records.append(
                pack_record(True, task.locality, task.attempt, task.partition, task.task_id, task_set.id)
            )
        agent.send(protocol.LaunchTasks(b"".join(records)))
        # The listeners then handle this round's events while the tasks run.
        agent.flush()

    def kill_task(self, executor_id: str, task_id: int, reason: str) -> None:
        self._pop_barrier_waiter(executor_id, task_id)
        self._send_to_executor(executor_id, protocol.KillTask(task_id, reason))

    def revoke_queued_tasks(self, executor_id: str, task_ids: Sequence[int]) -> None:
        self._send_to_executor(executor_id, protocol.RevokeTasks(list(task_ids)))

    def close_task_set(self, task_set: TaskSet) -> None:
        state = self._task_sets.pop(task_set.id, None)
        if state is None:
            return
        for agent in state.agents:
            agent.send_deferred(protocol.CloseTaskSet(task_set.id))
        if (code_blob := state.open_message.code_blob) is not None:
            self._blobs.delete_blob(code_blob)
            self.delete_blob_copies(code_blob)

    def release_barrier(self, executor_id: str, task_id: int, messages: list[str]) -> None:
        if (worker_id := self._pop_barrier_waiter(executor_id, task_id)) is not None:
            self._send_to_executor(executor_id, protocol.Response(worker_id, messages))

    def migrate_blocks(self, migration: BlockMigration) -> None:
        source = self._registry.executors.get(migration.source_id)
        target = self._registry.executors.get(migration.target_id)
        if source is None or target is None:
            return
        required_names = [format_block_name("shuffle", *file) for file in migration.shuffle_files]
        optional_names: list[str] = []
        for cache_id, partition in migration.cache_blocks:
            names = required_names if cache_id in migration.pinned_cache_ids else optional_names
            names.append(format_block_name("cache", cache_id, partition))
        request_id, ticket = next(self._migration_request_ids), _format_ticket(migration)
        self._migrations.setdefault(migration.target_id, {})[request_id] = migration
        target.send(protocol.PullBlocks(request_id, ticket, source.location, required_names, optional_names))

    def publish_blocks(
        self, migration: BlockMigration, blocks: Sequence[CacheBlock], pinned_cache_ids: list[int]
    ) -> None:
        names = [format_block_name("cache", *block) for block in blocks]
        message = protocol.PublishBlocks(_format_ticket(migration), names, pinned_cache_ids)
        self._send_to_executor(migration.target_id, message)

    def pin_cache(self, executor_id: str, cache_id: int) -> None:
        self._send_to_executor(executor_id, protocol.PinCache(cache_id))

    def delete_storage(self, key: StorageKey) -> None:
        self._registry.send_to_executors(protocol.DeleteBlockGroup(format_group_name(*key)))

    def delete_blocks(
        self, executor_id: str, kind: StorageKind, blocks: Sequence[CacheBlock | ShuffleFile]
    ) -> None:
        names = [format_block_name(kind, *block) for block in blocks]
        self._send_to_executor(executor_id, protocol.DeleteBlocks(names))

    def merge_accumulators(self, updates: bytes) -> None:
        # Merging runs the user's code, so it is left to the user's thread.
        self._accumulator_updates.append(updates)

    # For the rest of the driver

    def clear_offer_request(self) -> None:
        self.has_offer_request = False

    def drain_accumulator_updates(self) -> list[bytes]:
        """Remove and return the pickled updates. Any thread may call this, but only one at a time."""
        updates = self._accumulator_updates
        return [updates.popleft() for _ in range(len(updates))] if updates else []

    def delete_blob_copies(self, blob: str) -> None:
        """Delete the executors' copies of `blob`. The scheduler does not track blobs."""
        self._registry.send_to_executors(protocol.DeleteBlockGroup(blob))

    def add_barrier_waiter(self, executor_id: str, task_id: int, worker_id: int) -> None:
        """Record which worker gets the response when `release_barrier` names `task_id`."""
        self._barrier_waiters.setdefault(executor_id, {})[task_id] = worker_id

    def get_barrier_hosts(self, task_set_id: int) -> list[str] | None:
        """Return the hosts of a barrier stage's tasks by partition, or None if it has no launched tasks."""
        state = self._task_sets.get(task_set_id)
        if state is None or not state.barrier_hosts:
            return None
        return [host for _, host in sorted(state.barrier_hosts.items())]

    def pop_migration(self, target_id: str, request_id: int) -> BlockMigration | None:
        """Remove and return the migration that a `BlocksPulled` from the executor `target_id` answers."""
        return self._migrations.get(target_id, {}).pop(request_id, None)

    def discard_pending_requests(self, executor_id: str) -> None:
        """Discard the barrier waiters and the migrations of an executor whose connection has closed."""
        self._barrier_waiters.pop(executor_id, None)
        self._migrations.pop(executor_id, None)

    def _send_to_executor(self, executor_id: str, message: object) -> None:
        if agent := self._registry.executors.get(executor_id):
            agent.send(message)

    def _pop_barrier_waiter(self, executor_id: str, task_id: int) -> int | None:
        return self._barrier_waiters.get(executor_id, {}).pop(task_id, None)

    def _add_task_set(self, task_set: TaskSet) -> _TaskSetState:
        code, code_blob = task_set.code, None
        if len(code) > _MAX_INLINE_CODE_BYTES:
            code_blob, blob_path = self._blobs.create_blob()
            with open(blob_path, "wb") as file:
                file.write(code)
            code = b""
        open_message = protocol.OpenTaskSet(
            task_set.id,
            task_set.stage_id,
            task_set.stage_attempt,
            task_set.num_partitions,
            task_set.is_barrier,
            dict(task_set.properties),
            code,
            code_blob,
            list(task_set.cache_ids),
        )
        state = self._task_sets[task_set.id] = _TaskSetState(open_message)
        return state


def _format_ticket(migration: BlockMigration) -> str:
    """Return a name that is unique among migrations in flight: a source has one at a time."""
    return f"from-{migration.source_id}"
