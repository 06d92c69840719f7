"""Keeps the `ClusterStore` current, with kopf's watches for low latency and periodic relists for the rest.

kopf does not report objects that were deleted while a watch was disconnected, and it does not detect a watch
that has stalled. The relists cover both cases.
"""

import asyncio
import itertools
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import kopf
import msgspec

from sparkish.controller.config import OperatorConfig
from sparkish.controller.kube.client import KubeClient
from sparkish.controller.kube.kopf_login import load_kopf_credentials
from sparkish.controller.kube.store import ClusterStore
from sparkish.controller.types.labels import APP_UID_LABEL
from sparkish.controller.types.objects import (
    ChildObject,
    DriverJob,
    KubeObject,
    Node,
    Pod,
    PriorityClass,
    ResourceQuota,
    SparkishApp,
)
from sparkish.controller.types.schedule import ScheduledSparkishApp
from sparkish.util.backoff import Backoff
from sparkish.util.kube_api import KubeApiError, build_resource_path

_CLUSTER_KINDS: tuple[type[KubeObject], ...] = (Node, PriorityClass)
_NAMESPACED_KINDS = (ResourceQuota, SparkishApp, DriverJob, Pod)
# An unsynced namespace is listed again at each tick, and everything else every 60 seconds.
_TICK_SECONDS = 5
_TICKS_PER_RELIST = 12
# The API server closes each watch after this time, so a watch that is silent for longer has stalled.
_WATCH_TIMEOUT_SECONDS = 20
# A watch that lags at this many consecutive relists fails the liveness probe, which restarts the operator.
_STALLED_RELIST_COUNT = 2
_WATCH_BACKOFF = Backoff(initial_delay=0.2, max_delay=15, factor=2.2, jitter=0.2)

_log = logging.getLogger(__name__)


class _NullDiffBaseStorage(kopf.AnnotationsDiffBaseStorage):
    """Avoids a deep copy per event. Only change handlers use the diff base, and the operator has none."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}


class _UnlimitedRetryDelays:
    """The delays for kopf's `error_backoffs`, which it iterates once per request.

    kopf exits when they are exhausted, and that would also stop the status updates of every running app.
    """

    def __iter__(self) -> Iterator[float]:
        return _WATCH_BACKOFF.iter_delays()


@dataclass
class _WatchProgress:
    """Tracks whether one watch delivers the changes that relists have found."""

    # The highest resource version that the watch has delivered.
    watched_version: int = 0
    # The highest resource version that a relist found before the watch delivered it.
    listed_version: int = 0
    # Consecutive relists at which the watch had still not reached `listed_version`.
    lagging_relist_count: int = 0

    def record_relist(self, missed_version: int, is_empty: bool) -> None:
        """Record a relist whose newest uncached object had `missed_version`, or 0 if there was none."""
        # Reset the lag when the list is empty: a restarted watch gets no events for deleted objects.
        if self.watched_version < self.listed_version and not is_empty:
            self.lagging_relist_count += 1
            self.listed_version = max(self.listed_version, missed_version)
        else:
            self.lagging_relist_count = 0
            self.listed_version = missed_version


class Informer:
    """Lists and watches nodes, PriorityClasses, ResourceQuotas, and SparkishApps with their children."""

    def __init__(self, config: OperatorConfig, client: KubeClient, store: ClusterStore) -> None:
        self._config = config
        self._client = client
        self._store = store
        self._namespaced_kinds: list[type[KubeObject]] = list(_NAMESPACED_KINDS)
        # By kind and namespace. The namespace of a cluster-wide watch is "".
        self._progress: dict[tuple[type[KubeObject], str], _WatchProgress] = defaultdict(_WatchProgress)

    def include_schedules(self) -> None:
        """Also list and watch ScheduledSparkishApps. Call this before the first list."""
        self._namespaced_kinds.append(ScheduledSparkishApp)

    def get_stalled_watches(self) -> list[str]:
        """Return the resource name, such as "pods", of each watch that keeps lagging behind the relists."""
        return [
            kind.PLURAL
            for (kind, _), progress in self._progress.items()
            if progress.lagging_relist_count >= _STALLED_RELIST_COUNT
        ]

    def build_relist_steps(self) -> list[Callable[[], Awaitable[None]]]:
        """Return the steps that together list all objects. A failed one can be retried by itself."""
        return [
            *(partial(self._relist_kind, kind, "") for kind in _CLUSTER_KINDS),
            *(partial(self._relist_namespace, namespace) for namespace in self._config.namespaces or [""]),
        ]

    async def _relist_all(self) -> None:
        for relist_step in self.build_relist_steps():
            await relist_step()
        self._store.expire_tombstones()

    async def run_periodic_relist(self) -> None:
        for tick in itertools.count(1):
            await asyncio.sleep(_TICK_SECONDS)
            try:
                if tick % _TICKS_PER_RELIST == 0:
                    await self._relist_all()
                for namespace in self._store.get_unsynced_namespaces():
                    await self._relist_namespace(namespace)
            except KubeApiError as error:
                _log.warning("The periodic relist failed: %s", error)

    async def run_watches(self, on_stop: Callable[[], None]) -> None:
        """Watch until the process receives SIGTERM or SIGINT. kopf calls `on_stop` as it shuts down."""
        registry, settings = kopf.OperatorRegistry(), _build_kopf_settings()
        kopf.on.login(registry=registry)(load_kopf_credentials)
        for kind in (*_CLUSTER_KINDS, *self._namespaced_kinds):
            register_handler = kopf.on.event(
                kind.API_VERSION, kind.PLURAL, id=kind.PLURAL, param=kind, registry=registry
            )
            register_handler(self._handle_watch_event)
            if issubclass(kind, ChildObject):
                settings.watching.label_selectors[kind.API_VERSION, kind.PLURAL] = APP_UID_LABEL

        @kopf.on.cleanup(registry=registry)
        async def handle_cleanup(**_: Any) -> None:
            on_stop()

        namespaces = self._config.namespaces
        await kopf.operator(
            registry=registry,
            settings=settings,
            standalone=True,
            namespaces=namespaces,
            clusterwide=not namespaces,
        )

    async def _handle_watch_event(self, *, event: kopf.RawEvent, param: Any = None, **_: Any) -> None:
        """Apply `event` to the store. kopf passes the object's class as `param`."""
        kube_object: KubeObject = msgspec.convert(event["object"], param)
        namespace = kube_object.metadata.namespace if self._config.namespaces else ""
        progress = self._progress[param, namespace]
        progress.watched_version = max(progress.watched_version, kube_object.resource_version)
        if event["type"] == "DELETED":
            self._store.remove_object(kube_object.uid)
        else:
            self._store.put_object(kube_object)

    async def _relist_namespace(self, namespace: str) -> None:
        """Relist the apps and children in `namespace`, or in all namespaces if it is empty."""
        try:
            for kind in self._namespaced_kinds:
                await self._relist_kind(kind, namespace)
        except KubeApiError as error:
            if error.code != 403 or not namespace:
                raise
            # Deleting a watched namespace deletes the operator's Role in it. The others must keep working.
            self._store.mark_unsynced(namespace)
            for kind in self._namespaced_kinds:
                self._progress[kind, namespace].lagging_relist_count = 0
        else:
            self._store.mark_synced(namespace)

    async def _relist_kind(self, kind: type[KubeObject], namespace: str) -> None:
        listed_uids: set[str] = set()
        list_version = missed_version = 0
        path = build_resource_path(kind.API_VERSION, kind.PLURAL, namespace)
        query = {"labelSelector": APP_UID_LABEL} if issubclass(kind, ChildObject) else {}
        async for page in self._client.iter_pages(path, query):
            list_version = int(page.metadata.resource_version)
            for kube_object in _decode_items(kind, page.items):
                listed_uids.add(kube_object.uid)
                if self._store.put_object(kube_object):
                    missed_version = max(missed_version, kube_object.resource_version)
        self._store.remove_unlisted_objects(kind, namespace, listed_uids, list_version)
        self._progress[kind, namespace].record_relist(missed_version, is_empty=not listed_uids)


def _build_kopf_settings() -> kopf.OperatorSettings:
    """Configure kopf as a plain watch client that writes nothing to the cluster."""
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.persistence.finalizer = "sparkish.io/unused"
    settings.persistence.diffbase_storage = _NullDiffBaseStorage()
    settings.persistence.progress_storage = kopf.MultiProgressStorage([])
    settings.watching.server_timeout = _WATCH_TIMEOUT_SECONDS
    settings.watching.inactivity_timeout = _WATCH_TIMEOUT_SECONDS + 5
    settings.watching.chunk_size = 200
    settings.networking.request_timeout = 30
    settings.networking.error_backoffs = _UnlimitedRetryDelays()
    settings.queueing.idle_timeout = 1
    return settings


def _decode_items(kind: type[KubeObject], items: list[msgspec.Raw]) -> Iterator[KubeObject]:
    """Decode `items` one by one, so that an invalid object that the CRD admitted does not fail the list."""
    for item in items:
        try:
            yield msgspec.json.decode(item, type=kind)
        except msgspec.ValidationError as error:
            name = msgspec.json.decode(item, type=KubeObject).name
            _log.error("Skipping %s/%s, which cannot be decoded: %s", kind.PLURAL, name, error)
