"""Posts the `ResourceUsage` events of the driver and of its executors."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from sparkish.driver.event_loop import ListenerBus, SchedulerEventLoop
from sparkish.model.events import ResourceUsage
from sparkish.usage.meter import get_process_meter
from sparkish.usage.scratch import ScratchScanner


class UsageReporter:
    """Connects the process's meter to one context, from `start` to `close`.

    The `post_` methods run on the scheduler's thread, and must be followed by a flush.
    """

    def __init__(self, listener_bus: ListenerBus, event_loop: SchedulerEventLoop) -> None:
        self._listener_bus = listener_bus
        self._event_loop = event_loop
        self._meter = get_process_meter()
        # A driver pod scans its whole scratch volume, and keeps doing so after the context.
        self._pod_scanner = self._meter.scratch_scanner
        self._stop_sampling: Callable[[], None] = lambda: None
        self._has_posted_final_usage = False

    def start(self, scratch_directory: str) -> None:
        local_executors_prefix = f"{scratch_directory}/executor-"
        self._meter.scratch_scanner = self._pod_scanner or ScratchScanner(
            scratch_directory, (local_executors_prefix,)
        )
        self._meter.set_subscriber(lambda: self._event_loop.post_event(self._post_driver_usage))
        self._stop_sampling = self._meter.start_sampling()

    def close(self) -> None:
        self._stop_sampling()
        self._meter.set_subscriber(None)
        self._meter.scratch_scanner = self._pod_scanner

    def post_usage(self, usage: ResourceUsage) -> None:
        """Post `usage` with the scheduler's time. Nothing is posted after `post_final_usage`."""
        if not self._has_posted_final_usage:
            self._listener_bus.add_event(replace(usage, time=time.monotonic()))

    def post_final_usage(self) -> None:
        """Measure the driver, and post the context's last `ResourceUsage`."""
        self._meter.read_usage()
        self._post_driver_usage()
        self._has_posted_final_usage = True

    def _post_driver_usage(self) -> None:
        if self._meter.usage is not None:
            self.post_usage(self._meter.usage)
