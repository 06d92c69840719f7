"""Suggests the resources of an app's next run, for the web view and for `sparkish status`.

A resource is increased on any evidence that it was too small. It is decreased only after a complete run, and
only to a size at which that run would have neither failed nor spilled. docs/resources.md lists the rules.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from sparkish.model.slots import MAX_SHUFFLE_BUFFER_BYTES, SHUFFLE_BUFFER_FRACTION
from sparkish.model.usage import Allocation, AppUsage, PodRequest, RoleUsage, Workload
from sparkish.settings.worker_resources import compute_executor_memory
from sparkish.status.records import AppState
from sparkish.ui.formatting import format_bytes, format_count

_MIB, _GIB = 1 << 20, 1 << 30
_MIN_RUN_SECONDS = 30
# A smaller saving is within the variation between runs.
_MAX_DECREASED_FRACTION = 0.7
# The suggested memory and disk, as a multiple of the peak.
_PEAK_HEADROOM = 2
_NEAR_MEMORY_LIMIT_FRACTION = 0.9
# An executor evicts cached blocks from 80% of its disk limit.
_NEAR_DISK_LIMIT_FRACTION = 0.75
# A task spills once one data structure takes this fraction of its memory budget.
_SPILL_BUDGET_FRACTION = 0.5
_MIN_DRIVER_MEMORY_BYTES = 512 * _MIB
# DuckDB may use 96 MiB in each slot, whatever the budget.
_MIN_BYTES_PER_SLOT = 128 * _MIB
_CPU_HEADROOM = 2


class Sizing(Struct):
    """A suggestion for the next run. The field names are keys of `/run.json`."""

    # A sentence for each changed field, and one that says why nothing is decreased.
    reasons: list[str] = []
    # The fields to merge into the app's manifest. Empty if no change is suggested.
    spec_yaml: str = ""
    # The same fields, such as `executor.memory: 2Gi`.
    fields: list[str] = []


class _Change(NamedTuple):
    role: str
    field: str
    value: str
    reason: str


def suggest_resources(usage: AppUsage, run_state: AppState) -> Sizing:
    """Return the suggestion for a run with `usage`. It is empty outside Kubernetes."""
    allocation, workload = usage.allocation, usage.workload
    if allocation is None:
        return Sizing()
    changes = [
        *_suggest_increases("driver", usage.driver, allocation.driver),
        *_suggest_increases("executor", usage.executor, allocation.executor),
    ]
    restriction = _find_restriction(usage, allocation, run_state)
    if workload and restriction is None:
        increased_fields = {(change.role, change.field) for change in changes}
        decreases = [
            *_suggest_driver_decreases(usage.driver, allocation.driver, workload),
            *_suggest_executor_decreases(usage.executor, allocation, workload),
        ]
        changes += (change for change in decreases if (change.role, change.field) not in increased_fields)
        if workload.has_spilled:
            restriction = "Memory and instances are not decreased, because tasks spilled."
    changes.sort(key=lambda change: change.role)
    reasons = [f"Set {change.role}.{change.field} to {change.value}: {change.reason}." for change in changes]
    if restriction or not changes:
        reasons.append(restriction or "No decrease is both safe and significant.")
    fields = [f"{change.role}.{change.field}: {change.value}" for change in changes]
    return Sizing(reasons, _format_spec(changes), fields)


def _find_restriction(usage: AppUsage, allocation: Allocation, run_state: AppState) -> str | None:
    """Return why the run does not show that fewer resources would suffice, or None if it does."""
    workload = usage.workload
    if run_state == "running":
        cause = "the run has not ended"
    elif usage.driver.out_of_memory_limit_bytes or usage.executor.out_of_memory_limit_bytes:
        cause = "the run was out of memory"
    elif run_state != "succeeded":
        cause = "the run has not succeeded"
    elif allocation.attempt > 1:
        cause = "the run had several attempts"
    elif workload is None or usage.driver.used_core_seconds is None or usage.executor.is_lower_bound:
        cause = "the measurements are incomplete"
    elif workload.has_executor_failed:
        cause = "an executor failed"
    elif workload.run_seconds < _MIN_RUN_SECONDS:
        cause = f"the run took less than {_MIN_RUN_SECONDS} s"
    else:
        return None
    return f"No resource is decreased, because {cause}."


def _suggest_increases(role: str, usage: RoleUsage, request: PodRequest) -> Iterator[_Change]:
    memory_bytes, peak_bytes = request.memory_bytes, usage.peak_memory_bytes or 0
    if usage.out_of_memory_limit_bytes >= memory_bytes:
        reason = f"a process was killed at the limit of {format_bytes(usage.out_of_memory_limit_bytes)}"
        yield _Change(
            role, "memory", _format_size(_round_memory(2 * usage.out_of_memory_limit_bytes)), reason
        )
    elif peak_bytes > _NEAR_MEMORY_LIMIT_FRACTION * memory_bytes:
        reason = f"the peak was {format_bytes(peak_bytes)} of {format_bytes(memory_bytes)}"
        yield _Change(
            role, "memory", _format_size(_round_memory(1.5 * max(peak_bytes, memory_bytes))), reason
        )
    if request.has_scratch_volume:
        return
    scratch_bytes, limit_bytes = usage.peak_scratch_bytes or 0, request.disk_limit_bytes
    disk_bytes = _round_up(_PEAK_HEADROOM * scratch_bytes, _GIB)
    reason = f"the scratch files took {format_bytes(scratch_bytes)}"
    if limit_bytes and scratch_bytes > _NEAR_DISK_LIMIT_FRACTION * limit_bytes:
        yield _Change(role, "diskLimit", _format_size(disk_bytes), f"{reason} of {format_bytes(limit_bytes)}")
    elif limit_bytes:
        # The CRD rejects a request above the limit.
        disk_bytes = min(disk_bytes, limit_bytes)
    # In Kubernetes, a request defaults to its limit. Any node has some disk to spare.
    if scratch_bytes > (request.disk_bytes or limit_bytes or _GIB):
        yield _Change(role, "disk", _format_size(disk_bytes), f"{reason}, which is more than was requested")


def _suggest_driver_decreases(usage: RoleUsage, request: PodRequest, workload: Workload) -> Iterator[_Change]:
    if usage.is_lower_bound:
        return
    scratch_bytes = usage.peak_scratch_bytes or 0
    if not workload.has_spilled:
        yield from _suggest_less_memory("driver", usage, request, _MIN_DRIVER_MEMORY_BYTES, scratch_bytes)
    mean_cores = (usage.used_core_seconds or 0) / workload.run_seconds
    yield from _suggest_less_cpu("driver", request, mean_cores, "on average")
    yield from _suggest_less_disk("driver", scratch_bytes, request)


def _suggest_executor_decreases(
    usage: RoleUsage, allocation: Allocation, workload: Workload
) -> Iterator[_Change]:
    """Never change `cores`, on which the slots, the memory budgets and the default partitioning depend."""
    request, slot_count = allocation.executor, max(workload.slots_per_executor, 1)
    if usage.used_core_seconds is None or not (workload.task_seconds and workload.memory_fraction):
        return
    scratch_bytes: float = usage.peak_scratch_bytes or 0
    if not workload.has_spilled:
        # The budget that the smaller limit implies must still hold the largest task without a spill.
        worker_bytes = workload.peak_worker_memory_bytes or usage.peak_memory_bytes or 0
        map_output_bytes = min(worker_bytes, scratch_bytes, MAX_SHUFFLE_BUFFER_BYTES)
        budget_bytes = max(worker_bytes / _SPILL_BUDGET_FRACTION, map_output_bytes / SHUFFLE_BUFFER_FRACTION)
        min_memory_bytes = max(
            compute_executor_memory(budget_bytes, slot_count, workload.memory_fraction),
            (slot_count + 1) * _MIN_BYTES_PER_SLOT,
        )
        instances = allocation.instances or 0
        needed_instances = max(math.ceil(workload.peak_task_count / slot_count), 1)
        # Fewer executors each run more tasks at once, and store more blocks.
        merged_scratch_bytes = scratch_bytes * instances / needed_instances
        # Unlike the largest worker's peak, the executor's includes a task's subprocesses and tmpfs files.
        tasks_per_executor = max(math.ceil(workload.peak_task_count / max(instances, 1)), 1)
        merged_peak_bytes = (usage.peak_memory_bytes or 0) * slot_count / tasks_per_executor
        merged_memory_bytes = max(min_memory_bytes, merged_peak_bytes / _NEAR_MEMORY_LIMIT_FRACTION)
        disk_bytes = request.disk_bytes or request.disk_limit_bytes or _GIB
        if (
            needed_instances <= _MAX_DECREASED_FRACTION * instances
            and merged_memory_bytes <= request.memory_bytes
            # The capacity of such a volume is unknown, and it may be in memory.
            and not request.has_scratch_volume
            and _PEAK_HEADROOM * merged_scratch_bytes <= disk_bytes
        ):
            task_count = format_count(workload.peak_task_count, "task")
            reason = (
                f"at most {task_count} could run at once, and there were {instances * slot_count:,} slots"
            )
            yield _Change("executor", "instances", str(needed_instances), reason)
            scratch_bytes, min_memory_bytes = merged_scratch_bytes, merged_memory_bytes
        yield from _suggest_less_memory("executor", usage, request, min_memory_bytes, scratch_bytes)
    busy_cores = usage.used_core_seconds / workload.task_seconds * slot_count
    yield from _suggest_less_cpu("executor", request, busy_cores, "with every slot busy")
    yield from _suggest_less_disk("executor", scratch_bytes, request)


def _suggest_less_memory(
    role: str, usage: RoleUsage, request: PodRequest, min_bytes: float, scratch_bytes: float
) -> Iterator[_Change]:
    peak_bytes = usage.peak_memory_bytes or 0
    # Scratch files are read from the page cache, which the limit includes.
    memory_bytes = _round_memory(max(_PEAK_HEADROOM * peak_bytes + scratch_bytes, min_bytes))
    if peak_bytes and memory_bytes <= _MAX_DECREASED_FRACTION * request.memory_bytes:
        reason = f"the peak was {format_bytes(peak_bytes)} of {format_bytes(request.memory_bytes)}"
        yield _Change(role, "memory", _format_size(memory_bytes), reason)


def _suggest_less_cpu(role: str, request: PodRequest, used_cores: float, condition: str) -> Iterator[_Change]:
    millicores = _round_up(1000 * _CPU_HEADROOM * used_cores, 100)
    if millicores <= 1000 * _MAX_DECREASED_FRACTION * request.cores:
        reason = f"the use was {used_cores:.2f} of {request.cores:g} requested cores {condition}"
        yield _Change(role, "coreRequest", f"{millicores}m", reason)


def _suggest_less_disk(role: str, scratch_bytes: float, request: PodRequest) -> Iterator[_Change]:
    disk_bytes = _round_up(_PEAK_HEADROOM * scratch_bytes, _GIB)
    if request.has_scratch_volume or request.disk_bytes is None:
        return
    if disk_bytes <= _MAX_DECREASED_FRACTION * request.disk_bytes:
        reason = f"the scratch files need {format_bytes(scratch_bytes)} of {format_bytes(request.disk_bytes)}"
        yield _Change(role, "disk", _format_size(disk_bytes), reason)


def _round_up(value: float, step: int) -> int:
    """Return the smallest positive multiple of `step` that is at least `value`."""
    return max(math.ceil(value / step), 1) * step


def _round_memory(byte_count: float) -> int:
    return _round_up(byte_count, 128 * _MIB if byte_count < 4 * _GIB else _GIB)


def _format_size(byte_count: int) -> str:
    """Return `byte_count` as a Kubernetes quantity of the same value."""
    if byte_count % _MIB:
        return str(byte_count)
    return f"{byte_count // _MIB}Mi" if byte_count % _GIB else f"{byte_count // _GIB}Gi"


def _format_spec(changes: list[_Change]) -> str:
    lines = ["spec:"] if changes else []
    for role in dict.fromkeys(change.role for change in changes):
        lines.append(f"  {role}:")
        lines += (f"    {change.field}: {change.value}" for change in changes if change.role == role)
    return "\n".join(lines)
