"""Measures the time since a server or a session last did any work."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Clock = Callable[[], float]


class IdleTimer:
    """Any thread may call any method. Activity also counts as activity of `parent`."""

    def __init__(self, clock: Clock, parent: "IdleTimer | None" = None) -> None:
        self._clock = clock
        self._parent = parent
        self._lock = threading.Lock()
        self._active_count = 0
        self._last_activity_time = clock()

    def get_idle_seconds(self) -> float:
        with self._lock:
            return 0.0 if self._active_count else self._clock() - self._last_activity_time

    def reset(self) -> None:
        self._record_activity(0)

    @contextmanager
    def suspend(self) -> Iterator[None]:
        """Keep the idle time at 0 until the block ends."""
        self._record_activity(1)
        try:
            yield
        finally:
            self._record_activity(-1)

    def _record_activity(self, count_change: int) -> None:
        with self._lock:
            self._active_count += count_change
            self._last_activity_time = self._clock()
        if self._parent:
            self._parent._record_activity(count_change)
