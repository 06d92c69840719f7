"""The driver's record of the registered executors: their locations, their slots and their task attempts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec import Struct

from sparkish.model.locality import Locality
from sparkish.scheduler.interfaces import TaskSet

# How long missing executors are still expected after the last request or registration. An app's first pods
# may have to pull their image, whereas a later pod that is slow to register is probably unschedulable.
INITIAL_REGISTRATION_TIMEOUT_SECONDS = 30.0
SCALE_UP_REGISTRATION_TIMEOUT_SECONDS = 5.0


class TaskAttempt(Struct, gc=False, eq=False):
    """A task attempt from its launch until its report. It implements `TaskDescription`.

    `TaskSetManager` creates it, and only `Dispatcher` writes `start_time` and `is_killed`.
    """

    task_id: int
    task_set: TaskSet
    partition: int
    attempt: int
    locality: Locality
    is_speculative: bool
    executor_id: str
    # None while the attempt is queued on its executor.
    start_time: float | None = None
    # The result of a killed attempt is discarded, even if it reports success.
    is_killed: bool = False


@dataclass(slots=True, eq=False)
class Executor:
    """One registered executor. `host` is its node, and `rack` is the node's zone."""

    id: str
    host: str
    rack: str | None
    slot_count: int

    # Written only by `Dispatcher`.
    # When a slot last became free, or else the registration time.
    idle_since: float
    # By task id, oldest first. `queued_tasks` is empty unless every slot has a running task.
    running_tasks: dict[int, TaskAttempt] = field(default_factory=dict)
    queued_tasks: dict[int, TaskAttempt] = field(default_factory=dict)

    # Written only by `ExecutorTracker`, with a clock that excludes the driver's stalls.
    last_heartbeat_time: float = 0.0

    # Written only by `ClusterState`.
    # Whether it gets offers: it has a slot, and is neither decommissioning nor excluded.
    is_schedulable: bool = False
    decommission_start_time: float | None = None
    # The epoch in which it last failed to serve a shuffle block.
    fetch_failure_epoch: int = -1


class ClusterState:
    """The registered executors with their indexes, and the number of executors that the app should have.

    Only this class writes its fields. Invariants:

    - `free_executors` is a subset of `schedulable_executors`, which is a subset of `executors`.
    - A schedulable executor is in `free_executors` exactly when it has a slot without a running task.
    - The indexes by host and by rack, and `total_slots`, cover only schedulable executors, and have no empty
      entries.
    """

    def __init__(self) -> None:
        self.executors: dict[str, Executor] = {}
        self.schedulable_executors: dict[str, Executor] = {}
        self.free_executors: dict[str, Executor] = {}
        self.executors_by_host: dict[str, dict[str, Executor]] = {}
        self.executors_by_rack: dict[str, dict[str, Executor]] = {}
        self.slots_by_host: dict[str, int] = {}
        self.slots_by_rack: dict[str, int] = {}
        self.total_slots = 0
        # Every node of the topology, with or without executors.
        self.rack_by_host: dict[str, str | None] = {}
        self.target_executor_count = 0
        # Until this time, executors that are missing from the target are expected to register.
        self.registration_deadline = 0.0
        self._registration_timeout = INITIAL_REGISTRATION_TIMEOUT_SECONDS

    def set_topology(self, rack_by_host: Mapping[str, str | None]) -> None:
        """Replace the topology. The hosts of registered executors keep the racks they registered with."""
        registered_racks = {executor.host: executor.rack for executor in self.executors.values()}
        self.rack_by_host = {**rack_by_host, **registered_racks}

    def set_target_executor_count(self, count: int, now: float) -> None:
        if count > self.target_executor_count:
            if self.executors:
                self._registration_timeout = SCALE_UP_REGISTRATION_TIMEOUT_SECONDS
            self.extend_registration_deadline(now)
        self.target_executor_count = count

    def extend_registration_deadline(self, now: float) -> None:
        self.registration_deadline = now + self._registration_timeout

    def list_active_executors(self) -> list[Executor]:
        """Return the executors that are not decommissioning, in order of registration."""
        return [executor for executor in self.executors.values() if executor.decommission_start_time is None]

    def add_executor(self, executor: Executor, now: float) -> None:
        self.executors[executor.id] = executor
        if len(self.executors) >= self.target_executor_count:
            self._registration_timeout = SCALE_UP_REGISTRATION_TIMEOUT_SECONDS
        self.extend_registration_deadline(now)
        self.rack_by_host[executor.host] = executor.rack
        self.enable_offers(executor)

    def remove_executor(self, executor: Executor) -> None:
        self.disable_offers(executor)
        del self.executors[executor.id]

    def start_decommission(self, executor: Executor, now: float) -> None:
        executor.decommission_start_time = now
        self.disable_offers(executor)

    def cancel_decommission(self, executor: Executor) -> None:
        """Clear the decommissioning state. The caller enables offers, unless `executor` is excluded."""
        executor.decommission_start_time = None

    def record_fetch_failure(self, executor: Executor, epoch: int) -> None:
        executor.fetch_failure_epoch = epoch

    def enable_offers(self, executor: Executor) -> None:
        """Make `executor` schedulable, unless it has no slot or is decommissioning."""
        if executor.is_schedulable or not executor.slot_count or executor.decommission_start_time is not None:
            return
        executor.is_schedulable = True
        self.schedulable_executors[executor.id] = executor
        if len(executor.running_tasks) < executor.slot_count:
            self.free_executors[executor.id] = executor
        self._update_location_indexes(executor)

    def disable_offers(self, executor: Executor) -> None:
        if not executor.is_schedulable:
            return
        executor.is_schedulable = False
        del self.schedulable_executors[executor.id]
        self.free_executors.pop(executor.id, None)
        self._update_location_indexes(executor)

    def mark_busy(self, executor: Executor) -> None:
        """Record that the last free slot of the schedulable `executor` was taken."""
        del self.free_executors[executor.id]

    def mark_free(self, executor: Executor) -> None:
        """Record that a slot of `executor` became free."""
        if executor.is_schedulable:
            self.free_executors[executor.id] = executor

    def rotate_free_executors(self, executor_ids: Iterable[str]) -> None:
        """Move `executor_ids` to the end of `free_executors`."""
        for executor_id in executor_ids:
            self.free_executors[executor_id] = self.free_executors.pop(executor_id)

    def _update_location_indexes(self, executor: Executor) -> None:
        """Add `executor` to the indexes by host and rack if it became schedulable, or else remove it."""
        slot_delta = executor.slot_count if executor.is_schedulable else -executor.slot_count
        self.total_slots += slot_delta
        for location, executors_by_location, slots_by_location in (
            (executor.host, self.executors_by_host, self.slots_by_host),
            (executor.rack, self.executors_by_rack, self.slots_by_rack),
        ):
            if location is None:
                continue
            slots_by_location[location] = slots_by_location.get(location, 0) + slot_delta
            if executor.is_schedulable:
                executors_by_location.setdefault(location, {})[executor.id] = executor
            elif slots_by_location[location]:
                del executors_by_location[location][executor.id]
            else:
                del executors_by_location[location], slots_by_location[location]
