"""Timeouts and backoff delays as values, and the requeue delay that follows from them.

A `Timer` schedules nothing. A decision that depends on one also reports it to the reconciler, which passes
all of them to `compute_requeue_after`.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

# A timeout in a spec can be as large as 2**63 - 1 seconds. A longer wait takes several requeues.
_MAX_REQUEUE_SECONDS = 86400.0


class Timer(NamedTuple):
    """A period that expires `duration_seconds` after `started_at`."""

    started_at: datetime
    duration_seconds: float

    def get_remaining_seconds(self, now: datetime) -> float:
        """Return the seconds from `now` until expiry, which are negative after it."""
        return self.duration_seconds - (now - self.started_at).total_seconds()

    def has_expired(self, now: datetime) -> bool:
        return self.get_remaining_seconds(now) <= 0


def compute_requeue_after(timers: Iterable[Timer], now: datetime) -> float | None:
    """Return the seconds from `now` until the next of `timers` expires, or None if all have expired."""
    delays = [timer.get_remaining_seconds(now) for timer in timers if not timer.has_expired(now)]
    return min(*delays, _MAX_REQUEUE_SECONDS) if delays else None
