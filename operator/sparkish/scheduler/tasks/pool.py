"""Scheduling pools: the FIFO or FAIR order in which task sets receive offers."""

from bisect import insort
from collections.abc import Mapping
from operator import attrgetter

from sparkish.model.lineage import POOL_PROPERTY
from sparkish.scheduler.context import SchedulerContext
from sparkish.scheduler.tasks.task_set_manager import TaskSetManager
from sparkish.settings.pool_file import PoolSpec
from sparkish.util.recent_set import RecentSet

DEFAULT_POOL_NAME = "default"
_get_priority = attrgetter("priority")


class Pool:
    """A group of task sets that are ordered by one scheduling mode.

    The tree has at most two levels. In FIFO mode the root contains all task sets; in FAIR mode it contains
    only child pools. A zombie task set stays in its pool, and counts toward its share, until it is closed.
    Only the `SchedulableBuilder` adds and removes members.
    """

    def __init__(self, spec: PoolSpec) -> None:
        self.spec = spec
        self.child_pools: dict[str, Pool] = {}
        # Always in FIFO order.
        self.managers: list[TaskSetManager] = []

    def add_task_set(self, manager: TaskSetManager) -> None:
        insort(self.managers, manager, key=_get_priority)

    def remove_task_set(self, manager: TaskSetManager) -> None:
        self.managers.remove(manager)

    def add_child_pool(self, spec: PoolSpec) -> None:
        self.child_pools[spec.name] = Pool(spec)

    def remove_child_pool(self, name: str) -> None:
        del self.child_pools[name]

    def get_sorted_task_sets(self) -> list[TaskSetManager]:
        """Return the task sets with launchable tasks, highest priority first."""
        if self.child_pools:
            active_pools = [pool for pool in self.child_pools.values() if pool.managers]
            active_pools.sort(key=Pool._compute_fair_key)
            return [manager for pool in active_pools for manager in pool.get_sorted_task_sets()]
        managers = [manager for manager in self.managers if manager.has_launchable_tasks]
        if self.spec.mode == "FAIR":
            managers.sort(key=lambda manager: (manager.outstanding_count, manager.task_set.stage_id))
        return managers

    def _compute_fair_key(self) -> tuple[int, float, str]:
        """Return the sort key: pools below their minimum share first, then by running tasks per weight."""
        spec = self.spec
        running_count = sum(manager.outstanding_count for manager in self.managers)
        if running_count < spec.min_share:
            return 0, running_count / spec.min_share, spec.name
        return 1, running_count / spec.weight, spec.name


class SchedulableBuilder:
    """Builds the pool tree and assigns task sets to pools. This base class is FIFO mode: only a root pool."""

    def __init__(self, context: SchedulerContext) -> None:
        self._context = context
        self.root_pool = Pool(PoolSpec(DEFAULT_POOL_NAME, context.settings.scheduling_mode))

    def get_pool_name(self, properties: Mapping[str, str]) -> str:
        """Return the name of the pool for a job with the local `properties`."""
        return DEFAULT_POOL_NAME

    def add_task_set(self, manager: TaskSetManager) -> None:
        self.root_pool.add_task_set(manager)

    def remove_task_set(self, manager: TaskSetManager) -> None:
        self.root_pool.remove_task_set(manager)


class FairSchedulableBuilder(SchedulableBuilder):
    """FAIR mode. A pool that the allocation file does not define exists only while it has task sets."""

    def __init__(self, context: SchedulerContext) -> None:
        super().__init__(context)
        pool_file = context.settings.pool_file
        if pool_file:
            specs = [PoolSpec(DEFAULT_POOL_NAME), *pool_file.pools]
        else:
            specs = [PoolSpec(DEFAULT_POOL_NAME, "FAIR")]
        for spec in specs:
            self.root_pool.add_child_pool(spec)
        self._defined_names = frozenset(self.root_pool.child_pools)
        self._warned_names = RecentSet()
        for warning in pool_file.warnings if pool_file else ():
            context.emit_warning(warning)

    def get_pool_name(self, properties: Mapping[str, str]) -> str:
        return properties.get(POOL_PROPERTY) or DEFAULT_POOL_NAME

    def add_task_set(self, manager: TaskSetManager) -> None:
        name = self.get_pool_name(manager.task_set.properties)
        if name not in self.root_pool.child_pools:
            self.root_pool.add_child_pool(PoolSpec(name))
            if name not in self._warned_names:
                self._context.emit_warning(
                    f"No allocation file defines pool {name!r} ({POOL_PROPERTY}), so it is created with "
                    "schedulingMode FIFO, minShare 0 and weight 1"
                )
            self._warned_names.add(name)
        self.root_pool.child_pools[name].add_task_set(manager)

    def remove_task_set(self, manager: TaskSetManager) -> None:
        name = self.get_pool_name(manager.task_set.properties)
        pool = self.root_pool.child_pools[name]
        pool.remove_task_set(manager)
        if not pool.managers and name not in self._defined_names:
            self.root_pool.remove_child_pool(name)
