"""Drives the I/O-free scheduler from an asyncio event loop: its resource offers, listeners and timers."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence

from sparkish.driver.scheduler_backend import RpcSchedulerBackend
from sparkish.model.events import Event, Listener
from sparkish.scheduler.scheduler import Scheduler
from sparkish.util.loop_thread import LoopThread

# A timer that fires this late shows that the event loop was blocked, as by a script that holds the GIL.
_STALL_THRESHOLD_SECONDS = 0.25
# The loop's timers have millisecond resolution, and one that fired before its deadline would busy-loop.
_TIMER_MARGIN_SECONDS = 0.001
# The maximum delay of another thread's listener event. A wakeup for each would slow small queries down.
_POSTED_EVENT_DELAY_SECONDS = 0.5

_log = logging.getLogger("sparkish")


class ListenerBus:
    """Buffers the scheduler's events, and delivers them to `listeners` in batches, in order.

    It is used only on the scheduler's thread, except that any thread may append to `event_factories`. A
    listener that raises an exception is removed.
    """

    def __init__(self, listeners: Sequence[Listener]) -> None:
        self._listeners = list(listeners)
        self._events: list[Event] = []
        self._callbacks: list[Callable[[], None]] = []
        # The list's own method, because the scheduler calls it twice per task.
        self.add_event: Callable[[Event], None] = self._events.append
        # Their events precede the scheduler's events of the same batch, which they may have caused.
        self.event_factories: deque[Callable[[], Event]] = deque()

    def call_after_delivery(self, callback: Callable[[], None]) -> None:
        """Call `callback` once the listeners have received all events so far."""
        self._callbacks.append(callback)

    def deliver_events(self) -> None:
        """Pass the buffered events to each listener, and then run the pending callbacks."""
        if self.event_factories:
            self._events[:0] = self._build_posted_events()
        if self._events:
            events = self._events.copy()
            self._events.clear()
            for listener in self._listeners:
                try:
                    listener.on_events(events)
                except Exception:
                    _log.exception("The listener %s failed, and is removed", type(listener).__name__)
                    self._listeners = [other for other in self._listeners if other is not listener]
        if self._callbacks:
            self.run_callbacks()

    def _build_posted_events(self) -> list[Event]:
        events = []
        for _ in range(len(self.event_factories)):
            try:
                events.append(self.event_factories.popleft()())
            except Exception:
                _log.exception("An event could not be built, and is omitted from the web view and the log")
        return events

    def run_callbacks(self) -> None:
        """Run the pending callbacks now, even if events are still buffered."""
        while self._callbacks:
            self._callbacks.pop()()


class SchedulerEventLoop:
    """Serializes all access to `scheduler` on `thread`, and does the work that must follow any change to it.

    That work is a flush: resource offers, listener events, and the timer for the scheduler's next deadline.
    It runs at most once per event-loop iteration, so a batch of events shares one round of offers.

    Every call that changes the scheduler must be followed by a flush. `post_event` does both, and is the only
    entry for other threads. Code that is already on `thread` may call the scheduler and then
    `schedule_flush`. Only `thread` writes the fields.
    """

    def __init__(
        self,
        thread: LoopThread,
        clock: Callable[[], float],
        scheduler: Scheduler,
        scheduler_backend: RpcSchedulerBackend,
        listener_bus: ListenerBus,
    ) -> None:
        self._thread = thread
        self._clock = clock
        self._scheduler = scheduler
        self._scheduler_backend = scheduler_backend
        self._listener_bus = listener_bus
        self._is_flush_scheduled = False
        # Any thread may set it.
        self._is_delivery_scheduled = False
        self._last_active_at = clock()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_deadline = 0.0

    def post_event(self, handler: Callable[..., object], *arguments: object) -> None:
        """Queue `handler(*arguments)` for the scheduler's thread, from any thread. Events run in order.

        The event is dropped if that thread has stopped, or if this is a forked child process.
        """
        self._thread.call_soon(self._dispatch_event, handler, arguments)

    def post_listener_event(self, build_event: Callable[[], Event]) -> None:
        """Queue an event for the next flush, from any thread. Building it then is off the caller's path."""
        self._listener_bus.event_factories.append(build_event)
        if not self._is_delivery_scheduled:
            self._is_delivery_scheduled = True
            call_later = self._thread.loop.call_later
            self._thread.call_soon(call_later, _POSTED_EVENT_DELAY_SECONDS, self._deliver_posted_events)

    def _deliver_posted_events(self) -> None:
        self._is_delivery_scheduled = False
        self.schedule_flush()

    def schedule_flush(self) -> None:
        if not self._is_flush_scheduled:
            self._is_flush_scheduled = True
            self._thread.loop.call_soon(self.flush_events)

    def flush_events(self) -> None:
        """Make the requested offers, deliver listener events, and set the timer."""
        self._is_flush_scheduled = False
        self._discount_stall()
        if self._scheduler_backend.has_offer_request:
            self._scheduler_backend.clear_offer_request()
            self._scheduler.make_offers()
        self._listener_bus.deliver_events()
        deadline = self._scheduler.get_next_deadline()
        if deadline is not None and (self._timer is None or deadline < self._timer_deadline):
            self._set_timer(deadline)
        # A round of offers may request another.
        if self._scheduler_backend.has_offer_request:
            self.schedule_flush()

    def _dispatch_event(self, handler: Callable[..., object], arguments: tuple[object, ...]) -> None:
        handler(*arguments)
        self.schedule_flush()

    def _set_timer(self, deadline: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer_deadline = deadline
        delay_seconds = max(0.0, deadline - self._clock()) + _TIMER_MARGIN_SECONDS
        self._timer = self._thread.loop.call_later(delay_seconds, self._handle_timer)

    def _handle_timer(self) -> None:
        self._discount_stall()
        self._timer = None
        self._scheduler.run_due_timers()
        self.schedule_flush()

    def _discount_stall(self) -> None:
        """If the loop was blocked, exclude that time from heartbeat timeouts: no message could be read."""
        now = self._clock()
        timer_lag_seconds = now - max(self._timer_deadline, self._last_active_at)
        if self._timer is not None and timer_lag_seconds > _STALL_THRESHOLD_SECONDS:
            self._scheduler.discount_stall(now - self._last_active_at)
        self._last_active_at = now
