"""The dependencies that all scheduler components share: settings, backend, clock, timers and event sinks."""

from collections.abc import Callable
from random import Random

from sparkish.model.events import Event, SchedulerWarning
from sparkish.scheduler.interfaces import SchedulerBackend
from sparkish.scheduler.internal_events import InternalEventQueue
from sparkish.settings.scheduler import SchedulerSettings

TimerCallback = Callable[[], None]


class Timers:
    """The pending timers, with at most one deadline per callback.

    Callbacks are methods of the scheduler's components, so their number does not grow with the application.
    """

    def __init__(self) -> None:
        self._deadlines: dict[TimerCallback, float] = {}

    def call_at(self, deadline: float, callback: TimerCallback) -> None:
        """Schedule `callback` for `deadline`, unless it is already scheduled for an earlier time.

        A callback may therefore run early, and must check what is due and reschedule itself for the rest.
        """
        scheduled_deadline = self._deadlines.get(callback)
        if scheduled_deadline is None or deadline < scheduled_deadline:
            self._deadlines[callback] = deadline

    def get_next_deadline(self) -> float | None:
        return min(self._deadlines.values()) if self._deadlines else None

    def pop_due_callbacks(self, now: float) -> list[TimerCallback]:
        due_callbacks = [callback for callback, deadline in self._deadlines.items() if deadline <= now]
        for callback in due_callbacks:
            del self._deadlines[callback]
        return due_callbacks


class SchedulerContext:
    """Passed to the constructor of each component. Only `is_full_round_pending` changes after construction.

    `clock` returns monotonic seconds, and all times and deadlines in the scheduler are readings of it.
    `emit_event` appends an event for the listeners.
    """

    def __init__(
        self,
        settings: SchedulerSettings,
        backend: SchedulerBackend,
        clock: Callable[[], float],
        rng: Random,
        emit_event: Callable[[Event], None],
    ) -> None:
        self.settings = settings
        self.backend = backend
        self.clock = clock
        self.rng = rng
        self.emit_event = emit_event
        self.timers = Timers()
        self.event_queue = InternalEventQueue()
        # True from `revive_offers` until the backend calls `Scheduler.make_offers`.
        self.is_full_round_pending = False

    def revive_offers(self) -> None:
        """Request an offer round over all executors, unless one is already pending."""
        if not self.is_full_round_pending:
            self.is_full_round_pending = True
            self.backend.revive_offers()

    def begin_full_round(self) -> None:
        self.is_full_round_pending = False

    def call_later(self, delay_seconds: float, callback: TimerCallback) -> None:
        self.timers.call_at(self.clock() + delay_seconds, callback)

    def emit_warning(self, message: str) -> None:
        self.emit_event(SchedulerWarning(self.clock(), message))
