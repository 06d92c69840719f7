"""Kubernetes Events: recording them for apps, and polling the Warning Events of pending children."""

import asyncio
import logging
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from sparkish.controller.kube.client import KubeClient, ListPage
from sparkish.controller.timers import Timer
from sparkish.controller.types.objects import ChildObject, SparkishApp
from sparkish.controller.types.schedule import ScheduledSparkishApp
from sparkish.controller.types.spec import JsonObject, KubeStruct
from sparkish.controller.types.status import AppStatus, Cause
from sparkish.util.backoff import Backoff
from sparkish.util.kube_api import KubeApiError, build_resource_path

_MAX_MESSAGE_LENGTH = 1000
_NORMAL_REASONS = (
    "Running",
    "Succeeded",
    "Suspended",
    "WaitingForTurn",
    "SchedulingGated",
    "InstallingPackages",
    "DownloadingDependencies",
)
# By resource name. A Job creates its pod immediately, while a pod takes seconds to start.
_POLL_BACKOFFS = {
    "jobs": Backoff(initial_delay=0.5, max_delay=30, factor=1.5),
    "pods": Backoff(initial_delay=3, max_delay=30, factor=1.5),
}

_log = logging.getLogger(__name__)


class EventRecorder:
    """Creates Events for apps and schedules in the background.

    A failed create is not retried, because the object's status has the same information.
    """

    def __init__(self, client: KubeClient) -> None:
        self._client = client
        # The event loop holds only weak references to tasks.
        self._pending_tasks: set[asyncio.Task[None]] = set()

    def record_status_update(self, app: SparkishApp, new_status: AppStatus) -> None:
        """Create an Event if the `Finished` condition has another reason in `new_status` than in `app`."""
        old_condition, condition = app.status.get_condition("Finished"), new_status.get_condition("Finished")
        if condition is None or condition.reason == "Starting":
            return
        if old_condition and old_condition.reason == condition.reason:
            return
        cause = Cause(condition.reason, condition.message)
        self.record_event(app, cause, is_warning=condition.reason not in _NORMAL_REASONS)

    def record_event(
        self, target: SparkishApp | ScheduledSparkishApp, cause: Cause, *, is_warning: bool
    ) -> None:
        timestamp = datetime.now(UTC).isoformat(timespec="seconds")
        namespace = target.metadata.namespace
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": f"{target.name[:57].rstrip('.-')}-", "namespace": namespace},
            "involvedObject": target.object_reference | {"namespace": namespace},
            "type": "Warning" if is_warning else "Normal",
            "reason": cause.reason,
            "message": cause.message[:_MAX_MESSAGE_LENGTH],
            "source": {"component": "sparkish"},
            "firstTimestamp": timestamp,
            "lastTimestamp": timestamp,
            "count": 1,
        }
        task = asyncio.create_task(self._create_event(event))
        self._pending_tasks.add(task)
        task.add_done_callback(self._pending_tasks.discard)

    async def _create_event(self, event: JsonObject) -> None:
        try:
            await self._client.create_object(event, KubeStruct)
        except KubeApiError as error:
            _log.warning("Failed to create an Event with reason %s: %s", event["reason"], error)


class _WarningEvent(KubeStruct):
    reason: str = ""
    message: str = ""
    last_timestamp: str | None = None


class _PollState(NamedTuple):
    # Expires when the next poll is due.
    timer: Timer
    poll_count: int


class WarningEventPoller:
    """Polls the Warning Events of one app's pending children, with backoff for each child.

    Some errors, such as a failed mount, appear in no object's status. Watching all Events in the cluster
    would cost far more than these polls.
    """

    def __init__(self, client: KubeClient) -> None:
        # The latest Warning Event by child UID. Each poll replaces the dictionary, and never mutates it.
        self.warning_events: dict[str, Cause] = {}
        self._client = client
        self._poll_states: dict[str, _PollState] = {}

    async def poll_children(self, children: Iterable[ChildObject], now: datetime) -> list[Timer]:
        """Refresh `warning_events` for the `children` that are due, and drop the state of all other objects.

        Return the timers of the next polls.
        """
        warning_events, poll_states = {}, {}
        for child in children:
            backoff = _POLL_BACKOFFS[child.PLURAL]
            state = self._poll_states.get(child.uid) or _PollState(Timer(now, backoff.get_delay(0)), 0)
            event = self.warning_events.get(child.uid)
            if state.timer.has_expired(now):
                event = await self._fetch_latest_warning(child)
                poll_count = state.poll_count + 1
                state = _PollState(Timer(now, backoff.get_delay(poll_count)), poll_count)
            poll_states[child.uid] = state
            if event:
                warning_events[child.uid] = event
        self.warning_events, self._poll_states = warning_events, poll_states
        return [state.timer for state in poll_states.values()]

    async def _fetch_latest_warning(self, child: ChildObject) -> Cause | None:
        path = build_resource_path("v1", "events", child.metadata.namespace)
        selector = f"involvedObject.uid={child.uid},type=Warning"
        page = await self._client.send_request("GET", path, ListPage[_WarningEvent], fieldSelector=selector)
        latest_event = max(page.items, key=lambda event: event.last_timestamp or "", default=None)
        if latest_event is None:
            return None
        return Cause(latest_event.reason, latest_event.message.removeprefix("Error creating: "))
