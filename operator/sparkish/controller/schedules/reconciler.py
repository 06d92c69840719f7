"""Applies the plans of one schedule through the API."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

import msgspec

from sparkish.controller.kube.client import KubeClient, ListPage, build_object_path, is_transient_error
from sparkish.controller.kube.events import EventRecorder
from sparkish.controller.kube.store import ClusterStore
from sparkish.controller.schedules.plan import SchedulePlan, ScheduleSnapshot, plan_schedule
from sparkish.controller.schedules.runs import build_scheduled_run
from sparkish.controller.timers import Timer, compute_requeue_after
from sparkish.controller.types.objects import SparkishApp
from sparkish.controller.types.schedule import (
    SCHEDULE_NAME_LABEL,
    ScheduledSparkishApp,
    get_schedule_uid,
    get_scheduled_time,
)
from sparkish.controller.types.status import Cause
from sparkish.util.backoff import Backoff
from sparkish.util.kube_api import KubeApiError, build_resource_path

_REJECTION_BACKOFF = Backoff(initial_delay=1, max_delay=60)
_WARNING_REASONS = ("InvalidSchedule", "InvalidTemplate", "RunFailed", "RunMissed", "RunRejected")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScheduleContext:
    """What the reconcilers of all schedules share."""

    client: KubeClient
    store: ClusterStore
    event_recorder: EventRecorder
    # Returns the current time in UTC.
    clock: Callable[[], datetime]


@dataclass(frozen=True)
class _Rejection:
    """The API server's refusal to create a run from the spec of `generation`."""

    message: str
    generation: int
    retry_timer: Timer
    retry_count: int


class ScheduleReconciler:
    """Reconciles one schedule. That each run starts once does not depend on the state of this object."""

    def __init__(self, context: ScheduleContext, schedule: ScheduledSparkishApp) -> None:
        self._context = context
        self._uid = schedule.uid
        self._deleted_runs: list[SparkishApp] = []
        # A failed request may have taken effect, which the store would not show yet.
        self._is_cache_stale = False
        self._rejection: _Rejection | None = None
        if (condition := schedule.status.ready_condition) and condition.reason == "RunRejected":
            retry_timer = Timer(context.clock(), 0)
            self._rejection = _Rejection(condition.message, condition.observed_generation, retry_timer, 0)

    def record_deleted_run(self, run: SparkishApp) -> None:
        """Keep the outcome of `run` for the next status."""
        self._deleted_runs.append(run)

    async def reconcile_schedule(self) -> float | None:
        """Apply plans until one changes nothing. Return the seconds until the next is due, or None."""
        try:
            while schedule := self._context.store.get_schedule(self._uid):
                if self._is_cache_stale:
                    await self._refresh_cache(schedule)
                    continue
                snapshot = self._build_snapshot(schedule)
                plan = plan_schedule(snapshot)
                has_changed = await self._apply_plan(snapshot, plan)
                del self._deleted_runs[: len(snapshot.deleted_runs)]
                if not has_changed:
                    return compute_requeue_after(plan.timers, snapshot.now)
        except KubeApiError:
            self._is_cache_stale = True
            raise
        return None

    def _build_snapshot(self, schedule: ScheduledSparkishApp) -> ScheduleSnapshot:
        store = self._context.store
        if self._rejection and self._rejection.generation != schedule.metadata.generation:
            self._rejection = None
        runs = store.get_runs(schedule)
        run_uids = {run.uid for run in runs} | {reference.uid for reference in schedule.status.active}
        return ScheduleSnapshot(
            schedule=schedule,
            now=self._context.clock(),
            runs=runs,
            pods={uid: store.get_pods(uid, schedule.metadata.namespace) for uid in run_uids},
            deleted_runs=list(self._deleted_runs),
            rejection=self._rejection.message if self._rejection else None,
        )

    async def _apply_plan(self, snapshot: ScheduleSnapshot, plan: SchedulePlan) -> bool:
        """Take the first step of `plan`, and return whether it had one."""
        schedule = snapshot.schedule
        if plan.status != schedule.status:
            await self._write_status(schedule, plan)
            return True
        # A deletion that is refused must not hold up the next run.
        if plan.time_to_run:
            if self._rejection is None or self._rejection.retry_timer.has_expired(snapshot.now):
                await self._create_run(schedule, plan.time_to_run)
                return True
            plan.timers.append(self._rejection.retry_timer)
        if plan.runs_to_delete:
            await self._delete_run(schedule, *plan.runs_to_delete[0])
        return bool(plan.runs_to_delete)

    async def _write_status(self, schedule: ScheduledSparkishApp, plan: SchedulePlan) -> None:
        """Write the status, unless the schedule has changed since it was cached."""
        body = {
            "apiVersion": schedule.API_VERSION,
            "kind": schedule.KIND,
            "metadata": {
                "name": schedule.name,
                "uid": schedule.uid,
                "resourceVersion": schedule.metadata.resource_version,
            },
            "status": {
                key: value for key, value in msgspec.to_builtins(plan.status).items() if value is not None
            },
        }
        path = f"{build_object_path(schedule)}/status"
        updated_schedule = await self._context.client.send_request("PUT", path, ScheduledSparkishApp, body)
        self._context.store.put_object(updated_schedule)
        if updated_schedule.status != plan.status:
            raise RuntimeError(f"The API server altered the status of {schedule.name}. Is its CRD outdated?")
        for cause in plan.events:
            self._record_event(schedule, cause)

    async def _create_run(self, schedule: ScheduledSparkishApp, scheduled_time: datetime) -> None:
        # A former leader that resumes has a stale cache, and its successor may have run this time already.
        if (await self._fetch_schedule(schedule)).resource_version != schedule.resource_version:
            return
        manifest = build_scheduled_run(schedule, scheduled_time)
        name = manifest["metadata"]["name"]
        try:
            run = await self._context.client.create_object(manifest, SparkishApp)
        except KubeApiError as error:
            if error.code == 409:
                await self._refresh_cache(schedule)
                if scheduled_time in map(get_scheduled_time, self._context.store.get_runs(schedule)):
                    self._rejection = None
                    return
            elif error.code == 0 or (is_transient_error(error) and error.code != 500):
                raise
            # An unreachable admission webhook gives a 500, after which the run may also exist.
            self._is_cache_stale = error.code == 500
            retry_count = self._rejection.retry_count + 1 if self._rejection else 0
            retry_timer = Timer(self._context.clock(), _REJECTION_BACKOFF.get_delay(retry_count))
            message = f"The run {name} cannot be created: {error}"
            self._rejection = _Rejection(message, schedule.metadata.generation, retry_timer, retry_count)
            return
        self._rejection = None
        # The store ignores an object that it has seen deleted.
        self._context.store.put_object(run)
        self._record_event(schedule, Cause("RunCreated", f"Created the run {name}."))

    async def _delete_run(self, schedule: ScheduledSparkishApp, run: SparkishApp, cause: Cause) -> None:
        try:
            await self._context.client.delete_object(run, None)
        except KubeApiError as error:
            # With a conflict, the name belongs to a newer object.
            if error.code not in (404, 409):
                raise
        else:
            self._record_event(schedule, cause)
        self._context.store.remove_object(run.uid)

    async def _refresh_cache(self, schedule: ScheduledSparkishApp) -> None:
        """Read `schedule` and its runs from the API server into the store."""
        client, store = self._context.client, self._context.store
        path = build_resource_path(SparkishApp.API_VERSION, SparkishApp.PLURAL, schedule.metadata.namespace)
        selector = f"{SCHEDULE_NAME_LABEL}={schedule.name}"
        page = await client.send_request("GET", path, ListPage[SparkishApp], labelSelector=selector)
        for run in page.items:
            if get_schedule_uid(run) == schedule.uid:
                store.put_object(run)
        await self._fetch_schedule(schedule)
        self._is_cache_stale = False

    async def _fetch_schedule(self, schedule: ScheduledSparkishApp) -> ScheduledSparkishApp:
        """Read the current object with the name of `schedule` into the store, and return it."""
        path = build_object_path(schedule)
        current_schedule = await self._context.client.send_request("GET", path, ScheduledSparkishApp)
        if current_schedule.uid != schedule.uid:
            self._context.store.remove_object(schedule.uid)
        self._context.store.put_object(current_schedule)
        return current_schedule

    def _record_event(self, schedule: ScheduledSparkishApp, cause: Cause) -> None:
        _log.info("%s %s/%s: %s", schedule.KIND, schedule.metadata.namespace, schedule.name, cause.message)
        self._context.event_recorder.record_event(
            schedule, cause, is_warning=cause.reason in _WARNING_REASONS
        )
