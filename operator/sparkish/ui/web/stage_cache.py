"""Incremental aggregates of each stage's ended tasks, so that a refresh processes only the new tasks."""

import secrets
from collections import defaultdict
from collections.abc import Iterable

from sparkish.status.history import StageHistory
from sparkish.status.task_metrics import TaskTotals, compute_skew, sum_tasks_by_executor

# The timeline is sent in blocks of a stage's tasks. A page gets a block again only if it has changed.
TASKS_PER_BLOCK = 1000
# A running stage's medians omit its newest tasks until they exceed this fraction, or the stage ends.
_MAX_UNSAMPLED_FRACTION = 0.1


class StageAggregates:
    """Aggregates of one stage attempt. They are valid until any of its tasks is evicted."""

    def __init__(self, stage: StageHistory) -> None:
        self.evicted_totals = stage.evicted_totals
        # The totals cover the retained tasks, and the skew covers the evicted ones too.
        self.totals_by_executor: defaultdict[str, TaskTotals] = defaultdict(TaskTotals)
        self.totals = TaskTotals()
        self.skew = stage.evicted_skew
        # For each block, the `StageCache` version in which it last changed.
        self.block_versions: list[int] = []
        self._task_count = 0
        self._sampled_task_count = 0

    def add_new_tasks(self, stage: StageHistory, version: int) -> None:
        new_tasks = stage.tasks[self._task_count :]
        task_count = len(stage.tasks)
        is_large_and_running = task_count > TASKS_PER_BLOCK and stage.record.end_time is None
        max_unsampled_count = _MAX_UNSAMPLED_FRACTION * task_count if is_large_and_running else 0
        if task_count - self._sampled_task_count > max_unsampled_count:
            self.skew = compute_skew(stage.tasks, stage.evicted_skew)
            self._sampled_task_count = task_count
        else:
            self.skew = compute_skew(new_tasks, self.skew)
        if not new_tasks:
            return
        for executor_id, totals in sum_tasks_by_executor(new_tasks).items():
            self.totals_by_executor[executor_id].add_totals(totals)
            self.totals.add_totals(totals)
        first_changed_index = self._task_count // TASKS_PER_BLOCK
        changed_offsets = range(first_changed_index * TASKS_PER_BLOCK, task_count, TASKS_PER_BLOCK)
        self.block_versions[first_changed_index:] = [version] * len(changed_offsets)
        self._task_count = task_count


class StageCache:
    """The aggregates of one store's stages. The caller serializes calls, and passes snapshots in order."""

    def __init__(self) -> None:
        self._id = secrets.token_hex(4)
        self._version = 0
        # By stage ID and attempt number.
        self._aggregates: dict[tuple[int, int], StageAggregates] = {}

    @property
    def cursor(self) -> str:
        """Identifies the blocks as of the latest `update_stages`."""
        return f"{self._id}-{self._version}"

    def parse_cursor(self, cursor: str) -> int:
        """Return the version in `cursor`, or 0, which precedes every block, if it is not from this cache."""
        cache_id, _, version = cursor.partition("-")
        return int(version) if cache_id == self._id and version.isdecimal() else 0

    def update_stages(self, stages: Iterable[StageHistory]) -> list[StageAggregates]:
        """Return the aggregates of each of `stages`, and discard all others."""
        self._version += 1
        previous_aggregates, self._aggregates = self._aggregates, {}
        for stage in stages:
            key = stage.record.id, stage.record.attempt
            aggregates = previous_aggregates.get(key)
            # Each eviction replaces `evicted_totals`.
            if aggregates is None or aggregates.evicted_totals is not stage.evicted_totals:
                aggregates = StageAggregates(stage)
            aggregates.add_new_tasks(stage, self._version)
            self._aggregates[key] = aggregates
        return list(self._aggregates.values())
