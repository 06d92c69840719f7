"""The invariants that the simulator checks after every event, and at the end of a run."""

from collections import deque

from sparkish.model.events import (
    JobEnded,
    JobStarted,
    StageEnded,
    StageSubmitted,
    TaskEnded,
    TaskStarted,
    TaskStartRetracted,
)

# The collections that may be non-empty once all jobs, RDDs and executors have ended.
_PERSISTENT_COLLECTIONS = {
    "ClusterState.rack_by_host",
    "Pool.child_pools",
    "Timers._deadlines",
    "ExecutorFailureTracker._failure_times",
    "HealthTracker._excluded_executors",
    "HealthTracker.excluded_hosts",
    "RelocationManager._preferred_hosts",
    "RelocationManager._previous_executor_ids",
}


def check_state(scheduler):
    """Check the slot accounting, the task counts of each task set, and the locations of blocks."""
    cluster, master = scheduler.cluster, scheduler.block_manager_master
    assert not scheduler._event_queue.heap, "an internal event was not dispatched"
    for executor in cluster.executors.values():
        free_slot_count = executor.slot_count - len(executor.running_tasks)
        assert free_slot_count >= 0, "an executor runs more tasks than it has slots"
        assert not (free_slot_count and executor.queued_tasks), (
            "an executor with a free slot has a queued task"
        )
        assert (executor.id in cluster.free_executors) == (executor.is_schedulable and free_slot_count > 0)
    for stage_managers in scheduler.task_scheduler.registry.managers_by_stage.values():
        active_managers = [manager for manager in stage_managers.values() if not manager.is_zombie]
        assert len(active_managers) <= 1, "a stage has two active task sets"
        for manager in active_managers:
            pending_count = manager.pending_tasks.all_tasks.pending_count
            assert pending_count == manager.pending_tasks.is_pending.count(1)
            assert pending_count + len(manager.live_attempts) == manager.unfinished_count > 0, (
                "an unfinished task is neither pending nor live"
            )
    assert master.map_output_tracker.shuffle_ids_by_executor.keys() <= cluster.executors.keys(), (
        "a map output is registered on a lost executor"
    )
    assert master.cache_tracker.blocks_by_executor.keys() <= cluster.executors.keys(), (
        "a cached block is registered on a lost executor"
    )


def check_blocks_match(scheduler, executors):
    """Check that `executors` store exactly the registered blocks. No job or message may be in progress."""
    master = scheduler.block_manager_master
    for executor_id in scheduler.cluster.executors:
        if not executors[executor_id].is_alive:
            continue
        block_manager = executors[executor_id].block_manager
        registered_files = {
            (shuffle.id, shuffle.map_statuses[partition].task_id)
            for shuffle, partitions in master.map_output_tracker.list_outputs_on_executor(executor_id)
            for partition in partitions
        }
        assert block_manager.map_outputs.keys() == registered_files, (
            "stored and registered map outputs differ"
        )
        registered_blocks = master.cache_tracker.blocks_by_executor.get(executor_id, set())
        assert block_manager.cached_blocks.keys() == registered_blocks, (
            "stored and registered cached blocks differ"
        )
        assert not block_manager.pending_blocks, "a pending block was neither accepted nor rejected"


def check_no_idle_slots(scheduler):
    """Check that no slot is free while a task could run in it. No offer round may be pending."""
    task_scheduler = scheduler.task_scheduler
    managers = [
        manager for manager in task_scheduler.registry.managers_by_id.values() if not manager.is_zombie
    ]
    isolated_counts = {
        manager: sum(manager.pending_tasks.is_pending[partition] for partition in manager.oom_counts)
        for manager in managers
    }
    reserved_ids = task_scheduler.isolator.reserved_executor_ids
    assert len(reserved_ids) <= sum(isolated_counts.values()), "an executor is reserved for no task"
    withheld_ids = reserved_ids | task_scheduler.dispatcher.exclusive_executor_ids
    if scheduler.cluster.free_executors.keys() <= withheld_ids:
        return
    assert not task_scheduler.dispatcher.revocable_executors, "a slot is idle while a task is queued"
    for manager in managers:
        if not (manager.is_task_excluded or manager.task_set.is_barrier):
            assert manager.pending_tasks.no_preference.pending_count <= isolated_counts[manager], (
                "a slot is idle while a task is pending"
            )
            assert isolated_counts[manager] <= len(reserved_ids), "an isolated task has reserved no executor"


def check_events_are_paired(events):
    """Check that each job, stage attempt and task has one start event, followed by one end event."""
    key_functions = {
        (JobStarted, JobEnded): lambda event: event.job_id,
        (StageSubmitted, StageEnded): lambda event: (event.stage_id, event.attempt),
        (TaskStarted, TaskEnded): lambda event: event.task_id,
    }
    for (start_type, end_type), get_key in key_functions.items():
        started_keys, ended_keys = set(), set()
        for event in events:
            if type(event) is start_type:
                assert get_key(event) not in started_keys, f"duplicate {event}"
                started_keys.add(get_key(event))
            elif type(event) is end_type or (type(event), end_type) == (TaskStartRetracted, TaskEnded):
                assert get_key(event) not in ended_keys, f"duplicate {event}"
                # Reports lag, so a task that the driver still counts as queued can end.
                assert get_key(event) in started_keys or start_type is TaskStarted, (
                    f"{event} has no start event"
                )
                ended_keys.add(get_key(event))
        assert started_keys <= ended_keys, f"no {end_type.__name__} for {started_keys - ended_keys}"


def check_no_leaks(scheduler):
    """Check that every collection of every component is empty. Reflection covers new ones automatically."""
    visited_ids, pending_components = set(), [scheduler]
    while pending_components:
        component = pending_components.pop()
        for name, value in vars(component).items():
            field = f"{type(component).__name__}.{name}"
            children = [value]
            if isinstance(value, dict | list | set | deque):
                assert not value or field in _PERSISTENT_COLLECTIONS, f"{field} leaks {value}"
                children = value.values() if field == "Pool.child_pools" else ()
            for child in children:
                is_component = type(child).__module__.startswith("sparkish.scheduler.") and hasattr(
                    child, "__dict__"
                )
                if is_component and id(child) not in visited_ids:
                    visited_ids.add(id(child))
                    pending_components.append(child)
