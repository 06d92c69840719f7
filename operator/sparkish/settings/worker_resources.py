"""Divides an executor's cores and memory among its workers."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from sparkish.model.resources import (
    build_resource_key,
    count_resource_slots,
    read_resource_requests,
    read_task_amounts,
)
from sparkish.model.slots import MAX_SLOTS_PER_EXECUTOR, count_slots
from sparkish.settings import runtime
from sparkish.settings.registry import warn_once
from sparkish.settings.scheduler_keys import TASK_CPUS
from sparkish.settings.setting import SettingError

# The memory overhead of the agent and of each idle worker.
_AGENT_OVERHEAD_BYTES = 40 << 20
_WORKER_OVERHEAD_BYTES = 16 << 20
# A worker's address space also includes the shared libraries that it maps.
_WORKER_ADDRESS_SPACE_BYTES = 32 << 20
_MIN_MEMORY_LIMIT_BYTES = 64 << 20
_MIN_BUDGET_BYTES = 8 << 20


class WorkerResources(NamedTuple):
    # The memory that a task may use before it spills.
    memory_budget_bytes: int
    # The limit of the worker's address space, or None for no limit.
    memory_limit_bytes: int | None
    slot_count: int


def compute_worker_resources(
    conf: Mapping[str, str], executor_cores: int, executor_memory_bytes: int, *, is_local: bool
) -> WorkerResources:
    """Return the memory of each worker. Raise `SettingError` if no task could run with `conf`."""
    task_cpus = TASK_CPUS.read(conf)
    slot_count = count_slots(executor_cores, task_cpus, count_resource_slots(conf))
    if not 0 < slot_count <= MAX_SLOTS_PER_EXECUTOR:
        raise SettingError(
            f"{TASK_CPUS.key} is {task_cpus}, but an executor has {executor_cores} cores. "
            f"That gives {slot_count} slots; expected 1 to {MAX_SLOTS_PER_EXECUTOR}."
        )
    _warn_of_idle_devices(conf, slot_count)
    memory_fraction = runtime.MEMORY_FRACTION.read(conf)
    bytes_per_slot = (executor_memory_bytes - _AGENT_OVERHEAD_BYTES) / slot_count - _WORKER_OVERHEAD_BYTES
    # The budget is the smallest of those that the settings imply.
    budgets = [bytes_per_slot * memory_fraction]
    if spill_threshold_bytes := runtime.WORKER_MEMORY.read(conf):
        budgets.append(spill_threshold_bytes)
    # As in PySpark, the N of `local[N]` does not divide the limit, so it is the same on any machine.
    worker_count = count_slots(runtime.EXECUTOR_CORES.read(conf), task_cpus) if is_local else slot_count
    if limit_bytes := _compute_memory_limit(conf, max(worker_count, 1)):
        budgets.append((limit_bytes - _WORKER_ADDRESS_SPACE_BYTES) * memory_fraction)
    return WorkerResources(max(_MIN_BUDGET_BYTES, int(min(budgets))), limit_bytes, slot_count)


def compute_executor_memory(budget_bytes: float, slot_count: int, memory_fraction: float) -> float:
    """Return the executor memory at which `compute_worker_resources` gives a task `budget_bytes`."""
    return _AGENT_OVERHEAD_BYTES + slot_count * (_WORKER_OVERHEAD_BYTES + budget_bytes / memory_fraction)


def _warn_of_idle_devices(conf: Mapping[str, str], slot_count: int) -> None:
    for name, task_amount in read_task_amounts(conf).items():
        executor_amount = read_resource_requests(conf, "executor")[name].amount
        if (used_count := slot_count * math.ceil(task_amount)) < executor_amount:
            warn_once(
                f"{build_resource_key('executor', name)} is {executor_amount}, but an executor's task slots "
                f"({slot_count}) use only {used_count}. Check the executor's cores and the tasks' amounts."
            )


def _compute_memory_limit(conf: Mapping[str, str], worker_count: int) -> int | None:
    """Return one worker's share of `spark.executor.pyspark.memory` in bytes, or None if it is unset."""
    total_bytes = runtime.PYSPARK_MEMORY.read(conf)
    if not total_bytes:
        return None
    if total_bytes < worker_count * _MIN_MEMORY_LIMIT_BYTES:
        raise SettingError(
            f"{runtime.PYSPARK_MEMORY.key} is {total_bytes >> 20}m, but each worker needs "
            f"{_MIN_MEMORY_LIMIT_BYTES >> 20}m. Set at least {worker_count * _MIN_MEMORY_LIMIT_BYTES >> 20}m."
        )
    return total_bytes // worker_count
