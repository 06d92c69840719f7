"""The operator's cache of cluster objects."""

from collections.abc import Callable, Collection, Iterator
from datetime import datetime

from msgspec.structs import replace

from sparkish.controller.config import OperatorConfig
from sparkish.controller.kube.topology import NodeInfo, Topology
from sparkish.controller.types.objects import (
    ChildObject,
    KubeObject,
    Node,
    Pod,
    PriorityClass,
    ResourceQuota,
    SparkishApp,
)
from sparkish.controller.types.schedule import ScheduledSparkishApp, get_schedule_uid, get_scheduled_time

# Called with the old and the new object. The old one is None for an add, and the new one for a delete.
ObjectEventHandler = Callable[[KubeObject | None, KubeObject | None], None]


class ClusterStore:
    """Caches nodes, PriorityClasses, ResourceQuotas, schedules, SparkishApps and their children by UID.

    The informer writes watch events and relists to it, and reconcilers write the responses to their own
    requests, so that a reconcile never repeats a create of the previous one. These sources arrive in any
    order, hence two invariants: the higher resource version wins, and a deleted object is not added again.
    """

    def __init__(self, config: OperatorConfig) -> None:
        self._config = config
        self._event_handlers: list[ObjectEventHandler] = []
        self._objects: dict[str, KubeObject] = {}
        # An index of `_objects`, by app UID and then by child UID.
        self._children_by_app: dict[str, dict[str, ChildObject]] = {}
        # An index of `_objects`, by schedule UID and then by run UID.
        self._runs_by_schedule: dict[str, dict[str, SparkishApp]] = {}
        # Derived from the nodes in `_objects`. None after a change.
        self._topology: Topology | None = None
        # Derived from the PriorityClasses in `_objects`. None after a change.
        self._priorities: dict[str, int] | None = None
        # Apps in these namespaces are hidden: a reconcile would treat their uncached children as deleted.
        self._unsynced_namespaces = set(config.namespaces)
        # The UIDs of the objects deleted since the last relist, and in the interval before it.
        self._tombstones: set[str] = set()
        self._previous_tombstones: set[str] = set()

    def add_event_handler(self, handler: ObjectEventHandler) -> None:
        self._event_handlers.append(handler)

    def get_app(self, uid: str) -> SparkishApp | None:
        """Return the app with `uid`, or None if it is unknown, held or in an unsynced namespace."""
        app = self._objects.get(uid)
        if isinstance(app, SparkishApp) and app.metadata.namespace not in self._unsynced_namespaces:
            return None if self._is_held(app) else app
        return None

    def get_schedule(self, uid: str) -> ScheduledSparkishApp | None:
        """Return the schedule with `uid`, or None if it is unknown or its namespace is not synced."""
        schedule = self._objects.get(uid)
        if not isinstance(schedule, ScheduledSparkishApp):
            return None
        return None if schedule.metadata.namespace in self._unsynced_namespaces else schedule

    def iter_schedules(self) -> Iterator[ScheduledSparkishApp]:
        return filter(None, map(self.get_schedule, self._objects))

    def get_runs(self, schedule: ScheduledSparkishApp) -> list[SparkishApp]:
        """Return the apps that `schedule` owns, including those that are held."""
        runs = self._runs_by_schedule.get(schedule.uid, {}).values()
        return [run for run in runs if run.metadata.namespace == schedule.metadata.namespace]

    def get_pods(self, app_uid: str, namespace: str) -> list[Pod]:
        """Return the pods of an app, which may have been deleted."""
        children = self._children_by_app.get(app_uid, {}).values()
        return [pod for pod in children if isinstance(pod, Pod) and pod.metadata.namespace == namespace]

    def iter_apps(self) -> Iterator[SparkishApp]:
        return filter(None, map(self.get_app, self._objects))

    def list_quotas(self) -> list[ResourceQuota]:
        return [item for item in self._objects.values() if isinstance(item, ResourceQuota)]

    def get_children(self, app: SparkishApp) -> list[ChildObject]:
        """Return the Jobs and pods of every attempt of `app`."""
        # Anyone can put an app's label on a pod, so only objects in the app's namespace are trusted.
        children = self._children_by_app.get(app.uid, {}).values()
        return [child for child in children if child.metadata.namespace == app.metadata.namespace]

    def get_topology(self) -> Topology:
        if self._topology is None:
            self._topology = Topology(filter(None, map(self._build_node_info, self._objects.values())))
        return self._topology

    def get_priorities(self) -> dict[str, int]:
        """Return the value of each PriorityClass by name, and that of the global default for ""."""
        if self._priorities is None:
            classes = [item for item in self._objects.values() if isinstance(item, PriorityClass)]
            self._priorities = {item.name: item.value for item in classes}
            self._priorities |= {"": min((item.value for item in classes if item.global_default), default=0)}
        return self._priorities

    def get_unsynced_namespaces(self) -> list[str]:
        return list(self._unsynced_namespaces)

    def mark_unsynced(self, namespace: str) -> None:
        self._unsynced_namespaces.add(namespace)

    def mark_synced(self, namespace: str) -> None:
        """Record a complete list of `namespace`. If it was unsynced, emit an add per app and schedule."""
        if namespace in self._unsynced_namespaces:
            self._unsynced_namespaces.remove(namespace)
            for kube_object in [*self.iter_apps(), *self.iter_schedules()]:
                self._notify_handlers(None, kube_object)

    def put_object(self, new_object: KubeObject) -> bool:
        """Add or update `new_object` unless it is stale or deleted. Return whether it was stored."""
        old_object = self._objects.get(new_object.uid)
        if old_object and old_object.resource_version >= new_object.resource_version:
            return False
        if new_object.uid in self._tombstones or new_object.uid in self._previous_tombstones:
            return False
        self._apply_change(old_object, new_object)
        return True

    def remove_object(self, uid: str) -> None:
        self._tombstones.add(uid)
        if old_object := self._objects.get(uid):
            self._apply_change(old_object, None)

    def record_deletion(self, target: KubeObject, now: datetime, grace_period_seconds: int | None) -> None:
        """Record a successful delete request for `target`, ahead of the watch.

        A pod is only marked as deleting, because it exists until its kubelet has stopped it.
        """
        cached_object = self._objects.get(target.uid)
        if isinstance(cached_object, Pod):
            metadata = replace(
                cached_object.metadata,
                deletion_timestamp=now,
                deletion_grace_period_seconds=grace_period_seconds,
            )
            self._apply_change(cached_object, replace(cached_object, metadata=metadata))
        else:
            self.remove_object(target.uid)

    def remove_unlisted_objects(
        self, kind: type[KubeObject], namespace: str, listed_uids: Collection[str], list_version: int
    ) -> None:
        """Remove the objects of `kind` that are missing from a list of `namespace` ("" for all namespaces).

        An object that is newer than `list_version` is kept, since it may have been created after the list.
        """
        for cached_object in list(self._objects.values()):
            if (
                type(cached_object) is kind
                and namespace in ("", cached_object.metadata.namespace)
                and cached_object.resource_version <= list_version
                and cached_object.uid not in listed_uids
            ):
                self.remove_object(cached_object.uid)

    def expire_tombstones(self) -> None:
        """Drop the older generation of tombstones. Called after each relist of all objects."""
        self._tombstones, self._previous_tombstones = set(), self._tombstones

    def _is_held(self, app: SparkishApp) -> bool:
        """Return whether `app` is a new run that must not start, because its schedule has not recorded it."""
        schedule_uid = None if app.status.state else get_schedule_uid(app)
        if schedule_uid is None or (scheduled_time := get_scheduled_time(app)) is None:
            return False
        schedule = self.get_schedule(schedule_uid)
        last_schedule_time = schedule.status.last_schedule_time if schedule else None
        return last_schedule_time is None or last_schedule_time < scheduled_time

    def _apply_change(self, old_object: KubeObject | None, new_object: KubeObject | None) -> None:
        """Replace `old_object` with `new_object` in every index, and notify the event handlers."""
        if isinstance(old_object, ChildObject):
            siblings = self._children_by_app[old_object.app_uid]
            del siblings[old_object.uid]
            if not siblings:
                del self._children_by_app[old_object.app_uid]
        if isinstance(new_object, ChildObject):
            self._children_by_app.setdefault(new_object.app_uid, {})[new_object.uid] = new_object
        if isinstance(old_object, SparkishApp) and (schedule_uid := get_schedule_uid(old_object)):
            del self._runs_by_schedule[schedule_uid][old_object.uid]
            if not self._runs_by_schedule[schedule_uid]:
                del self._runs_by_schedule[schedule_uid]
        if isinstance(new_object, SparkishApp) and (schedule_uid := get_schedule_uid(new_object)):
            self._runs_by_schedule.setdefault(schedule_uid, {})[new_object.uid] = new_object
        if new_object:
            self._objects[new_object.uid] = new_object
        elif old_object:
            del self._objects[old_object.uid]
        if isinstance(old_object or new_object, Node):
            # A node event enqueues every app, so a mere heartbeat must not emit one.
            if self._build_node_info(old_object) == self._build_node_info(new_object):
                return
            self._topology = None
        elif isinstance(old_object or new_object, PriorityClass):
            self._priorities = None
        self._notify_handlers(old_object, new_object)
        if isinstance(new_object, ScheduledSparkishApp):
            # The new status may have released a held run.
            for run in self.get_runs(new_object):
                if not run.status.state:
                    self._notify_handlers(None, run)

    def _notify_handlers(self, old_object: KubeObject | None, new_object: KubeObject | None) -> None:
        for handler in self._event_handlers:
            handler(old_object, new_object)

    def _build_node_info(self, kube_object: KubeObject | None) -> NodeInfo | None:
        return NodeInfo.from_node(kube_object, self._config) if isinstance(kube_object, Node) else None
