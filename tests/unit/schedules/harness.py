"""An in-memory API server with one schedule, and an operator with a manual clock that can be killed."""

import copy
from datetime import timedelta

import msgspec

from sparkish.controller.kube.client import KubeClient
from sparkish.controller.kube.store import ClusterStore
from sparkish.controller.schedules.reconciler import ScheduleContext, ScheduleReconciler
from sparkish.controller.types.objects import Pod, SparkishApp
from sparkish.controller.types.schedule import ScheduledSparkishApp, get_scheduled_time
from sparkish.util.kube_api import KubeApiError
from tests.unit.controller.harness import CONFIG, START_TIME, build_app, build_metadata

_CLASSES = {"Pod": Pod, "SparkishApp": SparkishApp, "ScheduledSparkishApp": ScheduledSparkishApp}
_DEFAULT_SPEC = {
    "schedule": "@hourly",
    "timeZone": "UTC",
    "concurrencyPolicy": "Allow",
    "suspend": False,
    "successfulRunsHistoryLimit": 3,
    "failedRunsHistoryLimit": 1,
}


class OperatorKilled(BaseException):
    pass


class ScheduleHarness(KubeClient):
    """Acts as the API server, the watches, the Event recorder and the app reconciler.

    Changes reach the store only through `deliver_events` and the responses to the operator's own requests.
    """

    def __init__(self, **spec):
        self.now = START_TIME
        # The objects as JSON, by name.
        self.objects = {}
        self.event_reasons, self.event_messages = [], []
        # The scheduled time of each run that has started, as minutes after `START_TIME`.
        self.started_minutes = []
        self.write_count = 0
        # Called before and after each write takes effect, with the method. It may raise.
        self.inject_fault = lambda method: None
        self._watch_events = []
        spec = _DEFAULT_SPEC | {"appTemplate": {"spec": build_app()["spec"]}} | spec
        metadata = build_metadata("job", namespace="team", generation=1)
        self._save_object({"kind": "ScheduledSparkishApp", "metadata": metadata, "spec": spec})
        self.restart_operator()

    @property
    def status(self):
        return self.objects["job"]["status"]

    @property
    def ready_reason(self):
        return self.status["conditions"][0]["reason"]

    def list_names(self, kind="SparkishApp"):
        return [name for name, item in self.objects.items() if item["kind"] == kind]

    def restart_operator(self):
        self.store, self._watch_events = ClusterStore(CONFIG), []
        for item in self.objects.values():
            self.store.put_object(_decode_object(item))
        context = ScheduleContext(self, self.store, self, lambda: self.now)
        self.reconciler = ScheduleReconciler(context, _decode_object(self.objects["job"]))

    def deliver_events(self):
        for kube_object, is_deleted in self._watch_events:
            if is_deleted:
                self.store.remove_object(kube_object.uid)
            else:
                self.store.put_object(kube_object)
        self._watch_events.clear()

    def reconcile_schedule(self):
        """Return the requeue delay. No request suspends the coroutine, so it needs no event loop."""
        try:
            self.reconciler.reconcile_schedule().send(None)
        except StopIteration as stop:
            return stop.value
        raise AssertionError("the reconcile was suspended")

    def run_at(self, minutes):
        """Set the clock, reconcile with a current store, and start the new runs. Return the requeue delay."""
        self.now = START_TIME + timedelta(minutes=minutes)
        self.deliver_events()
        requeue_after = self.reconcile_schedule()
        self.start_runs()
        return requeue_after

    def start_runs(self):
        """Start each new run that the store shows to the app reconciler."""
        for run in list(self.store.iter_apps()):
            item = self.objects.get(run.name)
            if item and item["metadata"]["uid"] == run.uid and "status" not in item:
                self._save_object(item | {"status": {"state": "Running"}})
                metadata = build_metadata(f"pod-{run.uid}", namespace="team")
                metadata["labels"] = {"sparkish.io/app-uid": run.uid}
                pod = self._save_object({"kind": "Pod", "metadata": metadata, "spec": {"nodeName": "n1"}})
                # The operator starts a script only once it has cached the scheduled pods.
                self.store.put_object(_decode_object(pod))
                if scheduled_time := get_scheduled_time(run):
                    self.started_minutes.append((scheduled_time - START_TIME) / timedelta(minutes=1))

    def finish_run(self, name, state="Complete"):
        run = self.objects[name]
        self._save_object(run | {"status": {"state": state, "completionTime": self.now}})
        self.remove_object(f"pod-{run['metadata']['uid']}")

    def edit_spec(self, **spec):
        schedule = copy.deepcopy(self.objects["job"])
        schedule["metadata"]["generation"] += 1
        self._save_object(schedule | {"spec": schedule["spec"] | spec})

    def remove_object(self, name):
        """Delete an object. A run's pod terminates until it is removed too."""
        item = self.objects.pop(name)
        self._watch_events.append((_decode_object(item), True))
        if pod := self.objects.get(f"pod-{item['metadata']['uid']}"):
            deletion_time = self.now + timedelta(seconds=30)
            self._save_object(pod | {"metadata": pod["metadata"] | {"deletionTimestamp": deletion_time}})

    def add_run(self, manifest):
        name = manifest["metadata"].get("name") or manifest["metadata"]["generateName"]
        if name in self.objects:
            raise KubeApiError(409, "AlreadyExists", f"{name} already exists")
        return self._save_object(
            manifest | {"metadata": manifest["metadata"] | build_metadata(name, self.now)}
        )

    def record_event(self, target, cause, is_warning):
        self.event_reasons.append(cause.reason)
        self.event_messages.append(cause.message)

    async def send_request(self, method, path, response_type, body=None, **query):
        name = path.rpartition("/")[2]
        if method == "GET":
            runs = [self.objects[name] for name in self.list_names()]
            response = self.objects.get(name) or {"metadata": {"resourceVersion": "1"}, "items": runs}
        else:
            self.inject_fault(method)
            response = self._apply_write(method, name, body)
            self.write_count += 1
            self.inject_fault(method)
        return msgspec.convert(response, response_type)

    def _apply_write(self, method, name, body):
        if method == "POST":
            return self.add_run(body)
        if method == "PUT":
            if body["metadata"]["resourceVersion"] != self.objects["job"]["metadata"]["resourceVersion"]:
                raise KubeApiError(409, "Conflict", "the object has been modified")
            return self._save_object(self.objects["job"] | {"status": body["status"]})
        if name not in self.objects or self.objects[name]["metadata"]["uid"] != body["preconditions"]["uid"]:
            raise KubeApiError(404, "NotFound", f"{name} not found")
        self.remove_object(name)
        return {}

    def _save_object(self, item):
        resource_version = build_metadata("")["resourceVersion"]
        item = item | {"metadata": item["metadata"] | {"resourceVersion": resource_version}}
        self.objects[item["metadata"]["name"]] = item
        self._watch_events.append((_decode_object(item), False))
        return item


def _decode_object(item):
    return msgspec.convert(item, _CLASSES[item["kind"]])
