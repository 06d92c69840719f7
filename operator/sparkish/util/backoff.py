"""Capped exponential backoff, for every retry loop in the project.

This module computes delays and never sleeps, so the scheduler can use it with its injected clock.
"""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple


class Backoff(NamedTuple):
    """A retry schedule: `initial_delay * factor ** retry_index` seconds, capped at `max_delay`.

    `jitter` is the largest fraction by which a delay is randomly shortened. It spreads the retries of clients
    that failed together. Leave it at 0 where the delay must be reproducible, as in the scheduler.
    """

    initial_delay: float
    max_delay: float
    factor: float = 2.0
    jitter: float = 0.0

    def get_delay(self, retry_index: int) -> float:
        """Return the seconds to wait before a retry. The first retry has `retry_index` 0."""
        delay = self.max_delay
        with suppress(OverflowError):
            delay = min(delay, self.initial_delay * float(self.factor) ** retry_index)
        if not self.jitter:
            return delay
        # Imported late, since it would slow an agent's start. `SystemRandom` has no state to share with
        # forked processes or with the user's `random` module.
        from random import SystemRandom

        return delay * (1 - self.jitter * SystemRandom().random())

    def iter_delays(self, max_retries: int | None = None) -> Iterator[float]:
        """Yield the delays of `max_retries` consecutive retries, or without end if it is None."""
        return map(self.get_delay, itertools.islice(itertools.count(), max_retries))
