"""Divides an application's wall time among the driver, jobs and call sites, however many run concurrently.

The sums are updated at each event, so they include evicted records. Times are seconds since the application
started.
"""

from copy import copy

from msgspec import Struct

from sparkish.status.records import JobRecord, StageRecord

_MAX_CALL_SITES = 1000


class TimeBreakdown(Struct):
    """The parts of the elapsed time. All but `executor_wait_seconds` and `longest_gap_seconds` sum to it."""

    # No job was running.
    before_jobs_seconds: float = 0
    between_jobs_seconds: float = 0
    after_jobs_seconds: float = 0
    # At least one job was running.
    job_seconds: float = 0
    # The part of `job_seconds` without any executor.
    executor_wait_seconds: float = 0
    # The longest period between two jobs, and the job that ended it.
    longest_gap_seconds: float = 0
    job_after_longest_gap: JobRecord | None = None

    @property
    def driver_seconds(self) -> float:
        return self.before_jobs_seconds + self.between_jobs_seconds + self.after_jobs_seconds


class CallSiteTotals(Struct):
    """Totals of the stage attempts that have one name."""

    stage_count: int = 0
    # The time during which at least one of them was active.
    elapsed_seconds: float = 0
    # The part of `elapsed_seconds` during which none of the active ones had started a task.
    wait_seconds: float = 0
    # The attempts that have been submitted and have not ended, and those of them that have started a task.
    active_count: int = 0
    launched_count: int = 0
    update_time: float = 0

    @property
    def run_seconds(self) -> float:
        return self.elapsed_seconds - self.wait_seconds

    def advance_time(self, time: float) -> None:
        if (seconds := time - self.update_time) <= 0:
            return
        self.update_time = time
        if self.active_count:
            self.elapsed_seconds += seconds
            if not self.launched_count:
                self.wait_seconds += seconds


class TimeAccount:
    """Accumulates a `TimeBreakdown` and the `CallSiteTotals`. Only `AppHistory` writes it.

    Invariant: `_breakdown` covers the time up to `_update_time`. The period since the last job is in
    `after_jobs_seconds`, until the next job starts.
    """

    def __init__(self) -> None:
        self._breakdown = TimeBreakdown()
        self._update_time = 0.0
        self._has_started_job = False
        self._active_job_count = 0
        self._executor_ids: set[str] = set()
        self._call_sites: dict[str, CallSiteTotals] = {}

    def build_copy(self) -> "TimeAccount":
        """Return an account that later events do not change."""
        account = copy(self)
        account._breakdown, account._executor_ids = copy(self._breakdown), self._executor_ids.copy()
        account._call_sites = {name: copy(totals) for name, totals in self._call_sites.items()}
        return account

    def compute_breakdown(self, now: float) -> TimeBreakdown:
        breakdown = copy(self._breakdown)
        self._add_seconds(breakdown, max(0, now - self._update_time))
        return breakdown

    def compute_call_site_totals(self, now: float) -> dict[str, CallSiteTotals]:
        totals_by_name = {name: copy(totals) for name, totals in self._call_sites.items()}
        for totals in totals_by_name.values():
            totals.advance_time(now)
        return totals_by_name

    def add_executor(self, executor_id: str, time: float) -> None:
        self._advance_time(time)
        self._executor_ids.add(executor_id)

    def remove_executor(self, executor_id: str, time: float) -> None:
        self._advance_time(time)
        self._executor_ids.discard(executor_id)

    def start_job(self, job: JobRecord) -> None:
        self._advance_time(job.start_time)
        breakdown = self._breakdown
        gap_seconds, breakdown.after_jobs_seconds = breakdown.after_jobs_seconds, 0
        breakdown.between_jobs_seconds += gap_seconds
        if gap_seconds > breakdown.longest_gap_seconds:
            breakdown.longest_gap_seconds, breakdown.job_after_longest_gap = gap_seconds, copy(job)
        self._has_started_job = True
        self._active_job_count += 1

    def finish_job(self, end_time: float) -> None:
        self._advance_time(end_time)
        self._active_job_count -= 1

    def start_stage(self, stage: StageRecord) -> None:
        if (totals := self._call_sites.get(stage.name)) is None:
            totals = self._call_sites[stage.name] = CallSiteTotals()
        totals.advance_time(stage.start_time)
        totals.stage_count += 1
        totals.active_count += 1
        if len(self._call_sites) > _MAX_CALL_SITES:
            self._evict_shortest_call_sites()

    def launch_stage(self, stage: StageRecord) -> None:
        """Record that the active attempt `stage` has started its first task."""
        assert stage.launch_time is not None
        totals = self._call_sites[stage.name]
        totals.advance_time(stage.launch_time)
        totals.launched_count += 1

    def finish_stage(self, stage: StageRecord) -> None:
        assert stage.end_time is not None
        totals = self._call_sites[stage.name]
        totals.advance_time(stage.end_time)
        totals.active_count -= 1
        totals.launched_count -= stage.launch_time is not None

    def _advance_time(self, time: float) -> None:
        if time > self._update_time:
            self._add_seconds(self._breakdown, time - self._update_time)
            self._update_time = time

    def _add_seconds(self, breakdown: TimeBreakdown, seconds: float) -> None:
        if self._active_job_count:
            breakdown.job_seconds += seconds
            if not self._executor_ids:
                breakdown.executor_wait_seconds += seconds
        elif self._has_started_job:
            breakdown.after_jobs_seconds += seconds
        else:
            breakdown.before_jobs_seconds += seconds

    def _evict_shortest_call_sites(self) -> None:
        """Evict up to a quarter of the limit, so that eviction runs in batches."""
        names = [name for name, totals in self._call_sites.items() if not totals.active_count]
        names.sort(key=lambda name: self._call_sites[name].run_seconds)
        for name in names[: _MAX_CALL_SITES // 4]:
            del self._call_sites[name]
