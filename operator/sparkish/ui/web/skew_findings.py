"""Findings about single tasks that delay their stage. A cause is named only if the metrics show it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from heapq import nlargest, nsmallest
from statistics import median_low

from sparkish.model.events import TaskEnded
from sparkish.status.history import AppSnapshot
from sparkish.status.task_metrics import SlowTask, TaskSkew, get_bytes_read
from sparkish.ui.formatting import format_bytes, format_count, format_duration
from sparkish.ui.web.summary import MAX_FINDINGS_PER_TYPE, AppSummary, Finding, StageSummary, UnfinishedTask

# A partition is skewed if it takes this multiple of the median, and the delay is significant.
_SKEW_FACTOR = 3
_MIN_DELAY_SECONDS = 0.25
_MIN_DELAY_FRACTION = 0.1
# An unfinished task is reported after this time, or after the second one if its stage has no median.
_MIN_STRAGGLER_SECONDS = 1
_MIN_SECONDS_WITHOUT_MEDIAN = 10
# Smaller inputs are no evidence, whatever their ratio to the median.
_MIN_BYTES = 1024
_MIN_ROWS = 10
_MIN_OTHER_TASKS_OF_SLOW_NODE = 2
# A task was waiting if CPU time accounts for less than this fraction of its delay.
_MAX_WAITING_CPU_FRACTION = 0.25

# A stage attempt, with its retained tasks.
_StageWithTasks = tuple[StageSummary, Sequence[TaskEnded]]


def find_stragglers(summary: AppSummary) -> Iterator[Finding]:
    """Report the longest unfinished tasks that are far slower than their stage's median, one per stage."""
    stragglers = [(stage, task) for stage in summary.stages if (task := stage.slowest_unfinished)]
    stragglers = [(stage, task) for stage, task in stragglers if _is_straggler(stage, task)]
    for stage, task in nlargest(MAX_FINDINGS_PER_TYPE, stragglers, key=lambda entry: entry[1].seconds):
        if task.is_killed:
            state = "was killed"
        else:
            state = "is still running" if summary.state == "running" else "was still running"
        title = (
            f"Partition {task.partition} of stage {stage.id} {state} after {format_duration(task.seconds)}"
        )
        detail = f"{stage.name}, on {summary.describe_executor(task.executor_id)}. "
        if stage.skew:
            detail += f"The median is {format_duration(stage.skew.median_seconds)}."
        else:
            detail += "No task of the stage has succeeded."
        yield Finding("warning" if stage.skew else "note", title, detail, stage.id)


def find_skewed_partitions(snapshot: AppSnapshot, summary: AppSummary) -> Iterator[Finding]:
    """Report the slowest task of the stages that it delayed most, unless an unfinished task is slower."""
    stages = [(stage, history.tasks) for stage, history in zip(summary.stages, snapshot.stages, strict=True)]
    candidates = []
    for stage, tasks in stages:
        if (skew := stage.skew) is None or not _is_skewed(stage, skew, task := skew.slowest_tasks[0]):
            continue
        if not stage.slowest_unfinished or stage.slowest_unfinished.seconds <= task.duration_seconds:
            candidates.append((task.duration_seconds - skew.median_seconds, stage, skew, tasks))
    for _, stage, skew, tasks in nlargest(MAX_FINDINGS_PER_TYPE, candidates, key=lambda entry: entry[0]):
        task, *other_tasks = skew.slowest_tasks
        ratio = _compute_ratio(task.duration_seconds, skew)
        cause = (
            _describe_data_skew(task, skew)
            or _describe_warm_up(task, skew, summary, (stage, tasks))
            or _describe_slow_node(task, ratio, summary, (stage, tasks), stages)
            or _describe_cpu_time(task, skew, stage)
        )
        duration, median = format_duration(task.duration_seconds), format_duration(skew.median_seconds)
        detail = f"{duration}; the median is {median}. {cause}"
        if partitions := [str(other.partition) for other in other_tasks if _is_skewed(stage, skew, other)]:
            detail += f"\nOther skewed partitions include {', '.join(partitions)}."
        multiple = f"{ratio:.1f}" if ratio < 10 else f"{ratio:,.0f}"
        title = f"Partition {task.partition} of stage {stage.id} took {multiple} times the median"
        yield Finding("warning", title, detail, stage.id)


def _is_straggler(stage: StageSummary, task: UnfinishedTask) -> bool:
    if (skew := stage.skew) is None:
        return task.seconds >= _MIN_SECONDS_WITHOUT_MEDIAN
    return task.seconds > max(_MIN_STRAGGLER_SECONDS, _SKEW_FACTOR * skew.median_seconds)


def _is_skewed(stage: StageSummary, skew: TaskSkew, task: SlowTask) -> bool:
    min_delay_seconds = max(_MIN_DELAY_SECONDS, _MIN_DELAY_FRACTION * stage.run_seconds)
    return task.duration_seconds >= max(
        _SKEW_FACTOR * skew.median_seconds, skew.median_seconds + min_delay_seconds
    )


def _compute_ratio(duration_seconds: float, skew: TaskSkew) -> float:
    return duration_seconds / max(skew.median_seconds, 1e-6)


def _describe_data_skew(task: SlowTask, skew: TaskSkew) -> str | None:
    # Enough data to explain the duration, if the work is at most quadratic in it.
    factor = max(2, math.sqrt(_compute_ratio(task.duration_seconds, skew)))
    if task.bytes_read >= max(_MIN_BYTES, factor * skew.median_bytes_read):
        kind = "input" if 2 * task.input_bytes >= task.bytes_read else "shuffle or cached data"
        return (
            f"It had more {kind}: it read {format_bytes(task.bytes_read)}, "
            f"and the median is {format_bytes(skew.median_bytes_read)}."
        )
    if task.input_rows >= max(_MIN_ROWS, factor * skew.median_input_rows):
        return (
            f"It had more input: it read {format_count(task.input_rows, 'row')}, "
            f"and the median is {skew.median_input_rows:,}."
        )
    return None


def _describe_warm_up(
    task: SlowTask, skew: TaskSkew, summary: AppSummary, own_stage: _StageWithTasks
) -> str | None:
    """Suggest a one-time cost if the stage's first task in each slot was slow, and `task` is one."""
    stage, tasks = own_stage
    tasks_by_executor: defaultdict[str, list[TaskEnded]] = defaultdict(list)
    for other in tasks:
        if other.outcome == "succeeded":
            tasks_by_executor[other.executor_id].append(other)
    # Eviction removes the first tasks.
    if sum(map(len, tasks_by_executor.values())) < stage.totals.succeeded_count:
        return None
    first_task_seconds = {
        other.partition: other.duration_seconds
        for executor in summary.executors
        for other in nsmallest(executor.slot_count, tasks_by_executor[executor.id], key=_get_start_time)
    }
    if first_task_seconds.pop(task.partition, None) is None or not first_task_seconds:
        return None
    typical_seconds = median_low(first_task_seconds.values())
    if typical_seconds < max(2 * skew.median_seconds, task.duration_seconds / _SKEW_FACTOR):
        return None
    return (
        "It was the stage's first task in its slot, and the first tasks of other slots typically took "
        f"{format_duration(typical_seconds)}. That suggests a one-time cost per worker, such as imports."
    )


def _get_start_time(task: TaskEnded) -> float:
    return task.time - task.duration_seconds


def _describe_slow_node(
    task: SlowTask,
    ratio: float,
    summary: AppSummary,
    own_stage: _StageWithTasks,
    all_stages: Sequence[_StageWithTasks],
) -> str | None:
    """Name the task's node if its other tasks were slow too: those of the stage or, if too few, of all."""
    host = next((executor.host for executor in summary.executors if executor.id == task.executor_id), None)
    executor_ids = {executor.id for executor in summary.executors if executor.host == host}
    if not host or len(executor_ids) == len(summary.executors):
        return None
    for stages, scope in (([own_stage], " of the stage"), (all_stages, "")):
        ratios = [
            _compute_ratio(other.duration_seconds, skew)
            for stage, tasks in stages
            if (skew := stage.skew) and skew.sample_size > 1
            for other in tasks
            if other.executor_id in executor_ids
            and other.outcome == "succeeded"
            and (stage is not own_stage[0] or other.partition != task.partition)
            and get_bytes_read(other) <= max(_MIN_BYTES, 2 * skew.median_bytes_read)
        ]
        if len(ratios) >= _MIN_OTHER_TASKS_OF_SLOW_NODE:
            if (node_ratio := median_low(ratios)) < max(2, ratio / _SKEW_FACTOR):
                return None
            return (
                f"Node {host} was slow: its {len(ratios):,} other tasks{scope} typically took "
                f"{node_ratio:,.1f} times the median, without more data."
            )
    return None


def _describe_cpu_time(task: SlowTask, skew: TaskSkew, stage: StageSummary) -> str:
    if not stage.totals.cpu_seconds:
        return "The cause is unknown: the event log has no input sizes or CPU times."
    cpu_time, delay_seconds = format_duration(task.cpu_seconds), task.duration_seconds - skew.median_seconds
    if task.cpu_seconds - skew.median_cpu_seconds < _MAX_WAITING_CPU_FRACTION * delay_seconds:
        return (
            f"It used only {cpu_time} of CPU time, so it was waiting: for I/O, a lock, a timer or a free CPU."
        )
    return f"It used {cpu_time} of CPU time. The cause is unknown: the size of its data does not explain it."
