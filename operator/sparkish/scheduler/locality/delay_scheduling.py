"""Delay scheduling: the interface of a task set's locality wait, and Spark's fixed wait per level."""

import math
from collections.abc import Mapping

from sparkish.model.locality import ANY, NO_PREF, Locality
from sparkish.scheduler.cluster_state import Executor
from sparkish.scheduler.locality.pending_tasks import ExclusionPredicate, PendingTasks, TaskSelection


class LocalityWait:
    """The policy that decides whether a task set accepts a non-local slot or waits for a better one.

    Each `TaskSetManager` owns one. This base class never waits, which suits tasks without preferred
    locations. A policy only reads `pending_tasks`; the manager removes the task that it launches.
    """

    # When an offer that was declined should be repeated, because a wait expires.
    next_offer_time = math.inf

    def __init__(self, pending_tasks: PendingTasks, valid_levels: list[Locality]) -> None:
        self._pending_tasks = pending_tasks
        # Best first. The last is always ANY.
        self.valid_levels = valid_levels

    def select_task(
        self, executor: Executor, max_locality: Locality, now: float, is_excluded: ExclusionPredicate | None
    ) -> TaskSelection | None:
        """Return a task for a free slot of `executor`, up to `max_locality`, or None to decline the offer."""
        return self._pending_tasks.find_best_task(executor, max_locality, is_excluded)

    def select_remote_prefetch_task(
        self, executor: Executor, now: float, is_excluded: ExclusionPredicate | None
    ) -> TaskSelection | None:
        """Return a task to queue on the busy `executor`, for which no local task is pending, or None."""
        return None

    def set_valid_levels(self, valid_levels: list[Locality]) -> None:
        self.valid_levels = valid_levels

    def invalidate_backlogs(self) -> None:
        """Drop cached backlog estimates, because a task is pending again or a location has lost slots."""

    def record_task_duration(self, locality: Locality, duration_seconds: float) -> None:
        """Record the duration of a task that succeeded at `locality`."""

    def finish_offer_round(
        self, best_locality: Locality | None, has_rejected_offer: bool, is_full_round: bool, now: float
    ) -> None:
        """Update the wait after the task set has seen all offers of a round.

        `best_locality` is the best level launched, or None if nothing was. `has_rejected_offer` is whether
        the set declined a slot at level ANY while it had pending tasks.
        """


class FixedWait(LocalityWait):
    """Spark's delay scheduling, with the timeouts of `spark.locality.wait` and the reset rule of Spark 3.1.

    The allowed level advances by one each time its timeout expires. It is reset to the best level launched
    after a round without a rejected offer, if the round was full or none was rejected since the last reset.
    """

    def __init__(
        self,
        pending_tasks: PendingTasks,
        valid_levels: list[Locality],
        timeouts_by_level: Mapping[Locality, float],
        now: float,
    ) -> None:
        super().__init__(pending_tasks, valid_levels)
        self._timeouts_by_level = timeouts_by_level
        # The allowed level, as an index into `valid_levels`.
        self._level_index = 0
        self._wait_start_time = now
        self._has_rejected_since_reset = False

    def select_task(
        self, executor: Executor, max_locality: Locality, now: float, is_excluded: ExclusionPredicate | None
    ) -> TaskSelection | None:
        if max_locality is not NO_PREF:
            max_locality = min(max_locality, self._advance_allowed_level(now))
        return self._pending_tasks.find_best_task(executor, max_locality, is_excluded)

    def _advance_allowed_level(self, now: float) -> Locality:
        """Skip the levels that have timed out or have no pending task. Return the allowed level."""
        self.next_offer_time = math.inf
        while (level := self.valid_levels[self._level_index]) is not ANY:
            deadline = self._wait_start_time + self._timeouts_by_level.get(level, 0.0)
            if not self._pending_tasks.has_tasks_at_level(level):
                self._wait_start_time = now
            elif now >= deadline:
                self._wait_start_time = deadline
            else:
                self.next_offer_time = deadline
                break
            self._level_index += 1
        return level

    def set_valid_levels(self, valid_levels: list[Locality]) -> None:
        """Keep the allowed level, unless a better level became valid: then move to the best new one."""
        previous_levels, previous_index = self.valid_levels, self._level_index
        self.valid_levels = valid_levels
        self._set_allowed_level(previous_levels[previous_index])
        if self._level_index > previous_index:
            self._set_allowed_level(next(level for level in valid_levels if level not in previous_levels))

    def finish_offer_round(
        self, best_locality: Locality | None, has_rejected_offer: bool, is_full_round: bool, now: float
    ) -> None:
        if has_rejected_offer:
            self._has_rejected_since_reset = True
        elif best_locality is not None and (is_full_round or not self._has_rejected_since_reset):
            self._wait_start_time = now
            self._has_rejected_since_reset = False
            self._set_allowed_level(best_locality)

    def _set_allowed_level(self, locality: Locality) -> None:
        """Allow the first valid level that is no better than `locality`."""
        self._level_index = next(index for index, level in enumerate(self.valid_levels) if level >= locality)
