"""A driver's client for its cluster manager: the operator or a standalone master."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from sparkish.model.demand import Demand
from sparkish.status.progress import ProgressReporter
from sparkish.usage.meter import get_process_meter
from sparkish.util.loop_thread import LoopThread
from sparkish.util.recent_set import RecentSet
from sparkish.wire import manager
from sparkish.wire.identity import Credentials
from sparkish.wire.transport.reconnect import ManagerChannel, maintain_connection

ManagerNotification = (
    manager.StartApplication | manager.ExecutorEnded | manager.DrainNotice | manager.Rejection
)

_PROGRESS_INTERVAL_SECONDS = 0.5
# The usage changes even in an idle app, and each message costs the manager a reconcile.
_USAGE_INTERVAL_SECONDS = 5


class RejectedError(ConnectionError):
    """The manager has permanently rejected this app."""


class ManagerLink:
    """A persistent connection to the first reachable one of `addresses`, on a thread of its own.

    It outlives both the manager's restarts and the driver's contexts. It sends only state, never deltas, and
    sends all of it again on each new connection: `hello` with the live executors, demand and progress.

    Only the link's thread writes its fields. The public methods are thread-safe, except `handle_message`.
    """

    def __init__(
        self, addresses: Sequence[str], credentials: Credentials, hello: manager.DriverHello
    ) -> None:
        meter = get_process_meter()
        self.progress = ProgressReporter(lambda: meter.usage)
        self._addresses = addresses
        self._credentials = credentials
        self._hello = hello
        self._channel: ManagerChannel[manager.FromManager] | None = None
        self._connection_task: asyncio.Task[None] | None = None
        self._last_disconnect_reason = "no response"
        self._start_message: manager.StartApplication | None = None
        self._rejection: manager.Rejection | None = None
        # Set once there is a start message or a rejection.
        self._decision_received = threading.Event()
        self._demand: Demand | None = None
        self._last_sent_progress: manager.Progress | None = None
        self._progress_sent_time = 0.0
        # Executors that have registered with the driver, and that the manager has not reported as ended.
        self._live_executor_ids: set[str] = set()
        self._ended_executor_ids = RecentSet()
        self._subscriber: Callable[[ManagerNotification], None] | None = None
        self._undelivered_notifications: list[ManagerNotification] = []
        self._thread = LoopThread("sparkish-manager-link")
        self._thread.call_soon(self._start_connecting)

    @property
    def is_connected(self) -> bool:
        return self._channel is not None and self._channel.transport is not None

    def wait_for_start(self, timeout: float | None = None) -> manager.StartApplication:
        """Block until the manager lets the app start, and return its latest `StartApplication`.

        Raise `RejectedError`, or TimeoutError with the last connection error after `timeout` seconds.
        """
        if not self._decision_received.wait(timeout):
            raise TimeoutError(self._last_disconnect_reason)
        if self._rejection is not None:
            raise RejectedError(self._rejection.reason)
        assert self._start_message is not None
        return self._start_message

    def set_subscriber(self, subscriber: Callable[[ManagerNotification], None] | None) -> None:
        """Pass notifications to `subscriber` on the link's thread, or buffer them if it is None.

        A new subscriber first gets the latest start message, the buffered notifications and any rejection.
        """

        def replace_subscriber() -> None:
            self._subscriber = subscriber
            backlog, self._undelivered_notifications = self._undelivered_notifications, []
            for notification in filter(None, (self._start_message, *backlog, self._rejection)):
                self._notify_subscriber(notification)

        self._thread.call_soon(replace_subscriber)

    def set_demand(self, demand: Demand) -> None:
        """Send `demand` now if connected, and on each later connection."""

        def send_demand() -> None:
            self._demand = demand
            if self._channel is not None:
                self._channel.send(demand)

        self._thread.call_soon(send_demand)

    def add_executor(self, executor_id: str) -> None:
        """List `executor_id` in each later hello, until the manager reports that it has ended."""

        def add_unless_ended() -> None:
            if executor_id not in self._ended_executor_ids:
                self._live_executor_ids.add(executor_id)

        self._thread.call_soon(add_unless_ended)

    def close(self) -> None:
        self._thread.stop()

    def handle_message(self, message: manager.FromManager) -> None:
        """Record `message` and notify the subscriber. This runs on the link's thread, and can be extended."""
        match message:
            case manager.StartApplication():
                self._start_message = message
            case manager.Rejection():
                self._rejection = message
            case manager.ExecutorEnded() if message.executor_id not in self._ended_executor_ids:
                self._ended_executor_ids.add(message.executor_id)
                self._live_executor_ids.discard(message.executor_id)
            case manager.DrainNotice():
                pass
            case _:
                return
        if self._start_message or self._rejection:
            self._decision_received.set()
        self._notify_subscriber(message)

    def _notify_subscriber(self, notification: ManagerNotification) -> None:
        if self._subscriber is not None:
            self._subscriber(notification)
        elif isinstance(notification, manager.ExecutorEnded | manager.DrainNotice):
            self._undelivered_notifications.append(notification)

    def _start_connecting(self) -> None:
        self._connection_task = self._thread.loop.create_task(
            maintain_connection(
                self._addresses, self._credentials, self._create_channel, self._handle_disconnect
            )
        )
        self._send_progress_periodically()

    def _create_channel(self) -> ManagerChannel[manager.FromManager]:
        self._channel = ManagerChannel(manager.FromManager, self._build_handshake, self.handle_message)
        return self._channel

    def _build_handshake(self) -> list[object]:
        self._hello.executor_ids = sorted(self._live_executor_ids)
        # The manager may have restarted, so the next report must be sent even if nothing has changed.
        self._last_sent_progress = None
        return [self._hello, self._demand] if self._demand else [self._hello]

    def _handle_disconnect(self, reason: str) -> None:
        self._last_disconnect_reason = reason
        if self._rejection is not None and self._connection_task is not None:
            self._connection_task.cancel()

    def _send_progress_periodically(self) -> None:
        progress, last_progress = self.progress.build_progress(), self._last_sent_progress
        now = self._thread.loop.time()
        # A report is due even without a change: the operator takes silence for a frozen driver.
        is_due = last_progress is None or now - self._progress_sent_time >= _USAGE_INTERVAL_SECONDS
        has_changed = last_progress and progress != replace(last_progress, usage=progress.usage)
        if self._start_message and self._channel and self.is_connected and (is_due or has_changed):
            self._last_sent_progress, self._progress_sent_time = progress, now
            self._channel.send(progress)
        self._thread.loop.call_later(_PROGRESS_INTERVAL_SECONDS, self._send_progress_periodically)
