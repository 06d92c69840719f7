"""Passes jobs from the user's threads to the scheduler's thread, and their results back."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue
from typing import TYPE_CHECKING

from sparkish.compute.task.tracebacks import escape_surrogates
from sparkish.model.lineage import JobRequest
from sparkish.scheduler.interfaces import JobFailure, MapStatistics

if TYPE_CHECKING:
    from sparkish.driver.event_loop import ListenerBus, SchedulerEventLoop
    from sparkish.scheduler.scheduler import Scheduler


class JobFailedError(Exception):
    """A job has failed or was cancelled. The API converts `failure` into the exception that users see."""

    def __init__(self, failure: JobFailure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class JobWaiter:
    """The `JobListener` of one job. The scheduler's thread fills it, and a user's thread iterates it."""

    def __init__(self, job_id: int, on_job_end: Callable[[int], None]) -> None:
        self.job_id = job_id
        self._on_job_end = on_job_end
        self._failure: JobFailure | None = None
        # Set before the iteration ends, if a job with a `map_stage` succeeds.
        self.map_statistics: Sequence[MapStatistics] = ()
        # `(partition, pickled result)` items, and None after the last.
        self._result_queue: SimpleQueue[tuple[int, bytes] | None] = SimpleQueue()

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        """Yield `(partition, pickled result)` in completion order. Raise `JobFailedError` on a failure."""
        yield from iter(self._result_queue.get, None)
        if self._failure is not None:
            raise JobFailedError(self._failure)

    def handle_partition_result(self, partition: int, result: bytes) -> None:
        self._result_queue.put((partition, result))

    def handle_map_statistics(self, statistics: Sequence[MapStatistics]) -> None:
        self.map_statistics = statistics

    def handle_job_end(self, failure: JobFailure | None) -> None:
        self._failure = failure
        self._on_job_end(self.job_id)

    def end_iteration(self) -> None:
        """Unblock the iterating thread, once it has consumed the queued results."""
        self._result_queue.put(None)

    def fail_job(self, failure: JobFailure) -> None:
        """End a job that never reached the scheduler, or that the scheduler can no longer run."""
        self._failure = failure
        self.end_iteration()


class JobSubmitter:
    """Submits and cancels jobs. Its public methods are thread-safe, except `fail_all_jobs`.

    Only the scheduler's thread writes `_waiters` and `_fatal_failure`. Every waiter is eventually unblocked,
    even if the scheduler fails or stops: by the end of its job, or by `fail_all_jobs`.
    """

    def __init__(
        self, scheduler: Scheduler, event_loop: SchedulerEventLoop, listener_bus: ListenerBus
    ) -> None:
        self._scheduler = scheduler
        self._event_loop = event_loop
        self._listener_bus = listener_bus
        self._job_ids = itertools.count()
        # The waiters of the running jobs, by job ID.
        self._waiters: dict[int, JobWaiter] = {}
        # Once set, every new job fails with it.
        self._fatal_failure: JobFailure | None = None

    def submit_job(self, request: JobRequest) -> JobWaiter:
        # These are encoded as UTF-8, which cannot represent the surrogates in an undecodable file name.
        request.name = escape_surrogates(request.name)
        request.properties = {
            escape_surrogates(key): escape_surrogates(value) for key, value in request.properties.items()
        }
        waiter = JobWaiter(next(self._job_ids), self._handle_job_end)
        self._event_loop.post_event(self._start_job, waiter, request)
        # The event is dropped if the loop stops first, and the loop stops only after `fail_all_jobs`.
        if self._fatal_failure is not None:
            waiter.fail_job(self._fatal_failure)
        return waiter

    def cancel_job(self, job_id: int, reason: str) -> None:
        self._event_loop.post_event(self._scheduler.cancel_job, job_id, reason)

    def cancel_job_group(self, group: str) -> None:
        reason = f"its job group {group} was cancelled"
        self._event_loop.post_event(self._scheduler.cancel_job_group, group, reason)

    def cancel_jobs_with_tag(self, tag: str) -> None:
        self._event_loop.post_event(self._scheduler.cancel_jobs_with_tag, tag, f"its tag {tag} was cancelled")

    def cancel_all_jobs(self) -> None:
        self._event_loop.post_event(self._scheduler.cancel_all_jobs, "all jobs were cancelled")

    def fail_all_jobs(self, message: str) -> None:
        """Fail all running and future jobs, without calling the scheduler. Call this on its thread."""
        self._fatal_failure = self._fatal_failure or JobFailure(message)
        while self._waiters:
            _, waiter = self._waiters.popitem()
            waiter.fail_job(JobFailure(message))
        # Jobs that have just ended wait for a flush, which a failed scheduler may never complete.
        self._listener_bus.run_callbacks()

    def _start_job(self, waiter: JobWaiter, request: JobRequest) -> None:
        if self._fatal_failure is not None:
            waiter.fail_job(self._fatal_failure)
            return
        self._waiters[waiter.job_id] = waiter
        self._scheduler.submit_job(waiter.job_id, request, waiter)

    def _handle_job_end(self, job_id: int) -> None:
        # Listeners get the job's events first, so that the status tracker agrees with the action's result.
        if waiter := self._waiters.pop(job_id, None):
            self._listener_bus.call_after_delivery(waiter.end_iteration)
