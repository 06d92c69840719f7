"""A simulated executor. It computes, stores and serves real rows, so a scheduler bug gives wrong results."""

from collections import deque

from sparkish.model.reports import (
    CommitDenied,
    FetchFailed,
    MapOutput,
    TaskFailed,
    TaskKilled,
    TaskRevoked,
    TaskSucceeded,
)
from tests.simulation.block_manager import SimulatedBlockManager
from tests.simulation.workload import generate_source_rows, partition_rows

# The local property of a job whose result tasks must obtain the commit lock.
COMMITS_OUTPUT_PROPERTY = "commits_output"


class _FetchError(Exception):
    """Its arguments are the shuffle id, the map partition and the server id of a `FetchFailed` report."""


class _CheckpointLostError(Exception):
    pass


class SimulatedExecutor:
    """One executor with its driver connection. Messages have latency, and are FIFO in each direction."""

    def __init__(self, simulator, executor_id, host, slot_count):
        self._simulator = simulator
        self._scheduler = simulator.scheduler
        self._loop = simulator.loop
        self.id = executor_id
        self.host = host
        self.slot_count = slot_count
        self.is_alive = True
        self._queued_tasks = deque()
        self.running_tasks = {}
        self.block_manager = SimulatedBlockManager(
            lambda blocks: self._send_to_driver(self._scheduler.remove_evicted_blocks, executor_id, blocks)
        )
        # By (task set id, shuffle id, reducer). Real workers also cache the driver's responses per task set.
        self._block_locations = {}
        # By the id of a task that is blocked at its barrier: the call that ends it.
        self._barrier_continuations = {}
        self._unsent_reports = []
        self._last_delivery_times = {"inbound": 0.0, "outbound": 0.0}

    def stop(self):
        """Stop running tasks and handling messages, as after a crash or a hang."""
        self.is_alive = False

    # Messages

    def send_to_executor(self, handler, *arguments):
        """Call `handler` after the network latency, if the executor is still alive."""
        self._transmit_message("inbound", lambda: self.is_alive and handler(*arguments))

    def _send_to_driver(self, handler, *arguments):
        self._transmit_message("outbound", handler, *arguments)

    def _transmit_message(self, direction, handler, *arguments):
        simulator = self._simulator
        delivery_time = max(simulator.now + simulator.sample_latency(), self._last_delivery_times[direction])
        self._last_delivery_times[direction] = delivery_time
        self._loop.call_at(delivery_time, handler, *arguments)

    def _queue_report(self, report):
        if not self._unsent_reports:
            self._loop.call_later(self._simulator.sample_latency(), self._flush_reports)
        self._unsent_reports.append(report)

    def _flush_reports(self):
        """Send the unsent reports as one batch. Occasionally deliver a late duplicate too."""
        rng = self._simulator.rng
        reports, self._unsent_reports = self._unsent_reports, []
        self._send_to_driver(self._scheduler.handle_task_reports, self.id, reports)
        if rng.random() < 0.03:
            duplicate_time = self._last_delivery_times["outbound"] + rng.expovariate(5)
            self._loop.call_at(duplicate_time, self._scheduler.handle_task_reports, self.id, reports)

    # Handlers of the driver's messages

    def launch_tasks(self, tasks):
        for task in tasks:
            needs_free_slot = task.attempt or task.is_speculative or task.task_set.is_barrier
            assert not needs_free_slot or len(self.running_tasks) < self.slot_count, (
                "a retry, a speculative attempt or a barrier task was queued"
            )
            self._queued_tasks.append(task)
            self._fill_slots()

    def revoke_queued_tasks(self, task_ids):
        for task in [task for task in self._queued_tasks if task.task_id in task_ids]:
            self._queued_tasks.remove(task)
            self._queue_report(TaskRevoked(task.task_id))

    def kill_task(self, task_id):
        self.revoke_queued_tasks([task_id])
        self._end_task(TaskKilled(task_id, "killed"))

    def release_barrier(self, task_id):
        if task_id in self._barrier_continuations:
            self._loop.call_later(0, *self._barrier_continuations.pop(task_id))

    def fetch_migrated_blocks(self, migration):
        """Copy the blocks of `migration`. Report a failure if the source or a pinned block is missing."""
        source = self._simulator.executors[migration.source_id]
        map_outputs, cached_blocks = source.block_manager.map_outputs, source.block_manager.cached_blocks
        pinned_blocks = {
            block: source.block_manager.find_rows(block)
            for block in migration.cache_blocks
            if block[0] in migration.pinned_cache_ids
        }
        is_copied = source.is_alive and None not in pinned_blocks.values()
        if is_copied:
            for file in migration.shuffle_files:
                if file in map_outputs:
                    self.block_manager.add_map_output(file, map_outputs[file])
            copied_blocks = {
                block: cached_blocks[block] for block in migration.cache_blocks if block in cached_blocks
            }
            self.block_manager.add_pending_blocks(migration.source_id, copied_blocks | pinned_blocks)
        self._send_to_driver(self._scheduler.handle_migration_result, migration, is_copied)

    def pin_cache(self, cache_id):
        self.block_manager.pin_cache(cache_id)
        self._send_to_driver(self._scheduler.confirm_pin, self.id, cache_id)

    # Task execution

    def _fill_slots(self):
        while self._queued_tasks and len(self.running_tasks) < self.slot_count:
            self._start_task(self._queued_tasks.popleft())

    def _start_task(self, task):
        """Compute the task's rows at once, and schedule its block commits and its end."""
        simulator, task_set = self._simulator, task.task_set
        self.running_tasks[task.task_id] = task
        dependency = None if task_set.shuffle_id is None else task_set.code
        rdd = task_set.code if dependency is None else dependency.parent
        duration_seconds, computed_blocks = simulator.sample_task_seconds(), {}
        try:
            rows = self._compute_rows(task, rdd, task.partition, computed_blocks)
        except _FetchError as error:
            failure = FetchFailed(task.task_id, duration_seconds, *error.args, "block is unreachable")
        except _CheckpointLostError as error:
            failure = TaskFailed(task.task_id, duration_seconds, f"checkpoint lost: {error}", retryable=False)
        except ValueError as error:
            failure = TaskFailed(task.task_id, duration_seconds, str(error))
        else:
            failure = None
        # A task commits its cached blocks as it runs, even if it fails later.
        for block, (block_rows, unreadable_location) in computed_blocks.items():
            delay_seconds = 0 if task_set.is_barrier else duration_seconds * simulator.rng.random()
            self._loop.call_later(
                delay_seconds, self._commit_block, task, block, block_rows, unreadable_location
            )
        if failure:
            self._loop.call_later(duration_seconds, self._end_task, failure)
            return
        continuation = (self._finish_task, task, dependency, rows, duration_seconds)
        if task_set.is_barrier:
            self._barrier_continuations[task.task_id] = continuation
            self._send_to_driver(self._scheduler.handle_barrier_request, task.task_id, "")
        else:
            self._loop.call_later(duration_seconds, *continuation)

    def _compute_rows(self, task, rdd, partition, computed_blocks):
        """Return the rows of `partition` of `rdd`, and add the new cached blocks to `computed_blocks`."""
        workload, block, location = self._simulator.workload, (rdd.cache_id, partition), None
        if rdd.cache_id is not None:
            if block in self.block_manager.cached_blocks:
                return self.block_manager.cached_blocks[block]
            location = self._scheduler.locate_cached_block(*block)
            server = self._simulator.executors.get(location)
            if server and server.is_alive and (rows := server.block_manager.find_rows(block)) is not None:
                return rows
        if rdd.id in workload.checkpoint_rows:
            if workload.checkpoint_rows[rdd.id] is None:
                raise _CheckpointLostError(rdd.cache_id if rdd.is_pinned else "unpersisted")
            rows = workload.checkpoint_rows[rdd.id][partition]
        elif partition == 0 and workload.get_behavior(rdd).always_fails:
            raise ValueError("permanent failure")
        else:
            rows = generate_source_rows(rdd, partition)
        for dependency in rdd.narrow_dependencies:
            for parent_partition in dependency.get_parent_partitions(partition):
                rows += self._compute_rows(task, dependency.parent, parent_partition, computed_blocks)
        for dependency in rdd.shuffle_dependencies:
            reducers, maps = dependency.get_read_range(partition)
            for reducer in reducers:
                rows += self._read_shuffle(task.task_set.id, dependency.shuffle_id, reducer, maps)
        if rdd.cache_id is not None:
            computed_blocks[block] = rows, location
        return rows

    def _commit_block(self, task, block, rows, unreadable_location):
        if not self.is_alive or task.task_id not in self.running_tasks:
            return
        ticket = task.task_id, block
        self.block_manager.add_pending_blocks(ticket, {block: rows})

        def handle_commit_request():
            is_accepted = self._scheduler.commit_cached_block(task.task_id, block, unreadable_location)
            accepted_blocks = [block] if is_accepted else []
            pinned_cache_ids = self._scheduler.select_pinned_caches([block])
            self.send_to_executor(
                self.block_manager.resolve_ticket, ticket, accepted_blocks, pinned_cache_ids
            )

        self._send_to_driver(handle_commit_request)
        self._simulator.schedule_random_eviction(self)

    def _read_shuffle(self, task_set_id, shuffle_id, reducer, maps):
        simulator, key = self._simulator, (task_set_id, shuffle_id, reducer)
        if key not in self._block_locations:
            response = self._scheduler.locate_shuffle_blocks(shuffle_id, reducer)
            if response is None:
                raise _FetchError(shuffle_id, None, None)
            for located_reducer, locations in enumerate(response, reducer):
                self._block_locations[task_set_id, shuffle_id, located_reducer] = locations
        rows = []
        for map_partition, server_id, task_id, offset, size in self._block_locations[key]:
            if map_partition not in maps:
                continue
            server = simulator.executors[server_id]
            if not server.is_alive or (server is not self and simulator.draw_counted_failure(0.01)):
                raise _FetchError(shuffle_id, map_partition, server_id)
            if (shuffle_id, task_id) not in server.block_manager.map_outputs:
                stale_locations = self._block_locations.pop(key)
                response = self._scheduler.locate_shuffle_blocks(shuffle_id, reducer)
                assert not response or response[0] != stale_locations, "a registered map output was deleted"
                return self._read_shuffle(*key, maps)
            rows += server.block_manager.map_outputs[shuffle_id, task_id][offset : offset + size]
        return rows

    def _finish_task(self, task, dependency, rows, duration_seconds):
        """Commit the output of a task that computed `rows`. `dependency` is None for a result task."""
        simulator, task_set = self._simulator, task.task_set
        if not self.is_alive or task.task_id not in self.running_tasks:
            return
        commits_output = dependency is None and COMMITS_OUTPUT_PROPERTY in task_set.properties
        if commits_output and not simulator.commit_output(task):
            self._end_task(CommitDenied(task.task_id))
        elif simulator.draw_counted_failure(0.015):
            self._end_task(TaskFailed(task.task_id, duration_seconds, "transient failure"))
        else:
            accumulator_updates = (task_set.stage_id, task.partition)
            report = TaskSucceeded(task.task_id, duration_seconds, (task.task_id, rows), accumulator_updates)
            if dependency is not None:
                report.map_output = self._write_shuffle(task, dependency, rows)
            self._end_task(report)

    def _write_shuffle(self, task, dependency, rows):
        simulator = self._simulator
        is_indeterminate = simulator.workload.get_behavior(dependency.parent).is_indeterminate
        blocks = partition_rows(
            rows, dependency.num_reducers, simulator.rng.randrange(3) if is_indeterminate else 0
        )
        file_rows = [row for block_rows in blocks.values() for row in block_rows]
        self.block_manager.add_map_output((dependency.shuffle_id, task.task_id), file_rows)
        sizes = [len(block_rows) for block_rows in blocks.values()]
        return MapOutput(list(blocks), sizes, checksum=hash((*blocks, *file_rows)), row_count=len(rows))

    def _end_task(self, report):
        if self.is_alive and self.running_tasks.pop(report.task_id, None):
            self._queue_report(report)
            self._fill_slots()
