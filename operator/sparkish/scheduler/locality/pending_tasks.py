"""The pending tasks of one task set, indexed by preferred location. A task is identified by its partition."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from sparkish.model.locality import ANY, NO_PREF, NODE_LOCAL, PROCESS_LOCAL, RACK_LOCAL, Locality
from sparkish.scheduler.cluster_state import ClusterState, Executor
from sparkish.scheduler.locality.preferred_locations import NO_PREFERENCE, PreferredLocations

# Returns whether the task for a partition is excluded from an executor.
ExclusionPredicate = Callable[[int, Executor], bool]
# (partition, locality): a task selected for an executor, and its locality level there.
TaskSelection = tuple[int, Locality]


class TaskStack(Struct, gc=False, eq=False):
    """The pending tasks that prefer one location. Only `PendingTasks` writes it."""

    # The next task is last. It may contain stale entries, of tasks that are no longer pending.
    partitions: list[int] = []
    # Exact: it does not count stale entries.
    pending_count: int = 0
    # `pending_count` at the task set's submission. Set only for hosts, racks and `all_tasks`.
    initial_count: int = 0


class _LocationGroup(Struct, gc=False):
    """The stacks and locality levels shared by all tasks with the same preferred locations."""

    locations: PreferredLocations
    stacks: list[TaskStack]
    levels: list[Locality]


class PendingTasks:
    """Stacks of pending tasks by executor, host and rack, as in Spark's `PendingTasksByLocality`.

    A task is pushed on one stack per preferred location. Removing it only updates the counts; its stale
    entries are dropped when a search reaches them. The first of `partitions` starts on top, and a retry is
    pushed on top. Only the owning `TaskSetManager` calls `add_task` and `remove_task`.

    `task_locations` is parallel to `partitions`, or None if no task has a preference.
    """

    def __init__(
        self,
        num_partitions: int,
        partitions: Sequence[int],
        task_locations: Sequence[PreferredLocations] | None,
    ) -> None:
        # A flag per partition of the stage.
        self.is_pending = bytearray(num_partitions)
        self.by_executor: dict[str, TaskStack] = {}
        self.by_host: dict[str, TaskStack] = {}
        self.by_rack: dict[str, TaskStack] = {}
        # Tasks that prefer a rack and no host. They are in `by_rack` too.
        self.by_rack_only: dict[str, TaskStack] = {}
        self.all_tasks = TaskStack()
        self.has_preferred_locations = bool(task_locations)
        self.no_preference = TaskStack() if task_locations else self.all_tasks
        self._pending_counts_by_level = [0] * len(Locality)
        self._groups_by_locations: dict[PreferredLocations, _LocationGroup] = {}
        self._groups_by_partition: dict[int, _LocationGroup] = {}
        if task_locations:
            for partition, locations in zip(reversed(partitions), reversed(task_locations), strict=True):
                self.add_task(partition, locations)
        else:
            self.all_tasks.partitions = list(reversed(partitions))
            self.all_tasks.pending_count = len(partitions)
            for partition in partitions:
                self.is_pending[partition] = True
        for stack in (self.all_tasks, *self.by_host.values(), *self.by_rack.values()):
            stack.initial_count = stack.pending_count

    def get_preferred_locations(self, partition: int) -> PreferredLocations:
        return self._groups_by_partition[partition].locations if self._groups_by_partition else NO_PREFERENCE

    def add_task(self, partition: int, locations: PreferredLocations) -> None:
        """Push the task for `partition` on the stacks of `locations`."""
        self.is_pending[partition] = True
        self.all_tasks.partitions.append(partition)
        self.all_tasks.pending_count += 1
        if not self.has_preferred_locations:
            return
        group = self._groups_by_locations.get(locations) or self._create_group(locations)
        self._groups_by_partition[partition] = group
        for stack in group.stacks:
            stack.partitions.append(partition)
            stack.pending_count += 1
        for level in group.levels:
            self._pending_counts_by_level[level] += 1

    def remove_task(self, partition: int) -> None:
        self.is_pending[partition] = False
        self.all_tasks.pending_count -= 1
        if self._groups_by_partition:
            group = self._groups_by_partition[partition]
            for stack in group.stacks:
                stack.pending_count -= 1
            for level in group.levels:
                self._pending_counts_by_level[level] -= 1

    def _create_group(self, locations: PreferredLocations) -> _LocationGroup:
        group = self._groups_by_locations[locations] = _LocationGroup(locations, [], [])
        for level, stacks, names in (
            (PROCESS_LOCAL, self.by_executor, locations.executor_ids),
            (NODE_LOCAL, self.by_host, locations.hosts),
            (RACK_LOCAL, self.by_rack, locations.racks),
        ):
            if names:
                group.levels.append(level)
                group.stacks += [stacks.setdefault(name, TaskStack()) for name in names]
        if not locations.hosts:
            group.stacks += [self.by_rack_only.setdefault(rack, TaskStack()) for rack in locations.racks]
        if not group.levels:
            group.stacks.append(self.no_preference)
        return group

    def has_tasks_at_level(self, level: Locality) -> bool:
        """Return whether a pending task has a preference at `level`, even one without executors."""
        if level is NO_PREF:
            return self.no_preference.pending_count > 0
        return self._pending_counts_by_level[level] > 0

    def compute_valid_levels(self, cluster: ClusterState) -> list[Locality]:
        """Return the levels at which some task could run on the schedulable executors, best first."""
        if not self.has_preferred_locations:
            return [NO_PREF, ANY]
        is_valid = (
            not self.by_executor.keys().isdisjoint(cluster.schedulable_executors.keys()),
            not self.by_host.keys().isdisjoint(cluster.slots_by_host.keys()),
            bool(self.no_preference.partitions),
            not self.by_rack.keys().isdisjoint(cluster.slots_by_rack.keys()),
            True,
        )
        return [level for level in Locality if is_valid[level]]

    def find_best_task(
        self, executor: Executor, max_locality: Locality, is_excluded: ExclusionPredicate | None
    ) -> TaskSelection | None:
        """Return the pending task with the best locality on `executor`, up to `max_locality`, if any."""
        if not self.has_preferred_locations:
            partition = self.peek_task(self.all_tasks, executor, is_excluded)
            return None if partition is None else (partition, NO_PREF)
        for level, stack in (
            (PROCESS_LOCAL, self.by_executor.get(executor.id)),
            (NODE_LOCAL, self.by_host.get(executor.host)),
            (NO_PREF, self.no_preference),
            (RACK_LOCAL, self.by_rack.get(executor.rack or "")),
            (ANY, self.all_tasks),
        ):
            if level > max_locality:
                break
            if stack is not None and stack.pending_count:
                partition = self.peek_task(stack, executor, is_excluded)
                if partition is not None:
                    return partition, level
        return None

    def peek_next_task(self) -> int | None:
        """Return the partition of the top pending task, regardless of locality and exclusion."""
        partitions = self.all_tasks.partitions
        while partitions and not self.is_pending[partitions[-1]]:
            partitions.pop()
        return partitions[-1] if partitions else None

    def peek_task(
        self, stack: TaskStack, executor: Executor, is_excluded: ExclusionPredicate | None
    ) -> int | None:
        """Return the partition of the top pending task of `stack` that may run on `executor`, if any."""
        partitions, is_pending = stack.partitions, self.is_pending
        while partitions and not is_pending[partitions[-1]]:
            partitions.pop()
        if is_excluded is None:
            return partitions[-1] if partitions else None
        # Excluded tasks stay on top, so the stale entries below them have to be dropped here.
        for index in range(len(partitions) - 1, -1, -1):
            if not is_pending[partitions[index]]:
                del partitions[index]
            elif not is_excluded(partitions[index], executor):
                return partitions[index]
        return None
