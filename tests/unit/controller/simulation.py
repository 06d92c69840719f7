"""Runs the operator's work queue and reconcilers against a simulated cluster, in virtual time.

The simulation has an API server with a CPU quota, a Job controller, a scheduler without preemption, kubelets
and a node autoscaler. CPU is the only resource, and a run depends only on its seed.
"""

import asyncio
import random
import selectors
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from types import SimpleNamespace
from unittest.mock import patch

import msgspec

from sparkish.controller.gateway.server import PodConnection
from sparkish.controller.kube.client import KubeClient
from sparkish.controller.reconcile import apply, reconciler
from sparkish.controller.reconcile.workqueue import WorkQueue
from sparkish.controller.types import labels
from sparkish.controller.types.objects import DriverJob, Node, Pod, PriorityClass, ResourceQuota, SparkishApp
from sparkish.model.demand import Demand
from sparkish.util.kube_api import KubeApiError
from sparkish.wire import manager
from sparkish.wire.identity import Identity
from tests.unit.controller.fake_api import build_empty_context
from tests.unit.controller.harness import START_TIME, build_app, build_metadata, build_node

NODE_CORES = 4
_KINDS = {"Job": DriverJob, "Pod": Pod, "SparkishApp": SparkishApp}
_REQUEST_SECONDS = 0.01
_POD_START_SECONDS = 1
_POD_STOP_SECONDS = 2
_SCALE_UP_SECONDS = 60


@dataclass
class SimulatedApp:
    """An app to submit at `submit_time`, whose script runs for `duration` seconds, and its results."""

    submit_time: float = 0
    duration: float = 30
    driver_cores: int = 1
    executor_cores: int = 1
    executor_count: int = 1
    is_high_priority: bool = False
    # Makes the app's shape differ from that of all others.
    is_unique: bool = False
    # If set, the script first releases its executors, and requests one again after this many seconds.
    idle_seconds: float = 0

    start_time: float | None = None
    end_time: float | None = None
    end_reason: str = ""
    queue_positions: set = field(default_factory=set)
    # The number of pods created, by role.
    pod_counts: Counter = field(default_factory=Counter)


class _VirtualTimeSelector(selectors.SelectSelector):
    current_time = 0.0

    def select(self, timeout=None):
        self.current_time += timeout
        return []


class _VirtualTimeLoop(asyncio.SelectorEventLoop):
    """Advances its clock to the next timer instead of waiting for it."""

    def time(self):
        return self._selector.current_time


class _VirtualDatetime(datetime):
    @classmethod
    def now(cls, tz=None):
        return START_TIME + timedelta(seconds=asyncio.get_running_loop().time())


class _Connection(PodConnection):
    """Passes the operator's messages to `handle_response` instead of a socket."""

    def __init__(self, gateway, pod, handle_response):
        super().__init__(gateway)
        self.peer = Identity(pod.app_uid, pod.attempt_number, pod.role)
        self.send = handle_response

    def set_tcp_user_timeout(self, milliseconds):
        pass


class SimulatedCluster(KubeClient):
    """`daemon_cores` of each node are used by pods that the operator does not see."""

    def __init__(self, node_count, *, max_node_count=0, quota_cores=None, daemon_cores=0, seed=0):
        # The number of nodes that each step of the autoscaler has added.
        self.scale_ups = []
        # The quota's used cores after each change.
        self.quota_usages = []
        self._initial_node_count, self._max_node_count = node_count, max_node_count
        self._quota_cores, self._node_cores = quota_cores, NODE_CORES - daemon_cores
        self._seed = seed
        self._node_names = []
        self._apps_by_uid = {}
        # The JSON of the apps, Jobs and pods, by name.
        self._objects = {}
        # The decoded pods that have not terminated, by name, and the cores and priority of each pod by UID.
        self._pods, self._cores, self._priorities = {}, {}, {}
        self._connections = {}
        self._events_by_uid = {}
        self._is_scheduling_due = False

    def run_apps(self, apps, timeout_seconds=20_000):
        """Submit `apps`, and return them once all have finished."""
        random_state, loop = random.getstate(), _VirtualTimeLoop(_VirtualTimeSelector())
        # The operator's jitter uses the global generator.
        random.seed(self._seed)
        try:
            with (
                patch.object(apply, "datetime", _VirtualDatetime),
                patch.object(reconciler, "datetime", _VirtualDatetime),
                patch.object(reconciler, "time", SimpleNamespace(thread_time=lambda: 0)),
            ):
                loop.run_until_complete(self._run_until_finished(apps, timeout_seconds))
        finally:
            random.setstate(random_state)
            loop.close()
        return apps

    async def _run_until_finished(self, apps, timeout_seconds):
        self._loop, self._context, errors = asyncio.get_running_loop(), build_empty_context(self), []
        self._loop.set_exception_handler(lambda _, context: errors.append(context))
        self._context.store.put_object(
            msgspec.convert({"metadata": build_metadata("high"), "value": 1}, PriorityClass)
        )
        self._add_nodes(self._initial_node_count)
        self._publish_quota()
        work_queue = WorkQueue(self._context)
        work_queue.start()
        for index, app in enumerate(apps):
            # The fraction keeps apps with equal times in order.
            self._loop.call_at(app.submit_time + index / 10_000, self._submit_app, f"app-{index:04}", app)
        self._run_autoscaler()
        while self._loop.time() < timeout_seconds and not errors and not all(app.end_reason for app in apps):
            await asyncio.sleep(10)
        await asyncio.sleep(10)
        work_queue.stop()
        await asyncio.gather(*(asyncio.all_tasks() - {asyncio.current_task()}))
        assert not errors
        assert not self._context.metrics.registry.get_sample_value("sparkish_failed_passes_total")
        assert [app for app in apps if not app.end_reason] == []
        assert list(self._pods) == []

    def _submit_app(self, name, app):
        manifest = build_app(
            name,
            driver={"cores": app.driver_cores},
            executor={"cores": app.executor_cores, "instances": app.executor_count},
            priorityClassName="high" if app.is_high_priority else "",
            tolerations=[{"key": name, "operator": "Exists"}] if app.is_unique else [],
        )
        manifest["spec"]["dynamicAllocation"]["enabled"] = bool(app.idle_seconds)
        manifest["metadata"] = {"name": name, "namespace": "team", "generation": 1}
        self._apps_by_uid[self._add_object(manifest | {"kind": "SparkishApp"})["metadata"]["uid"]] = app

    # The API server.

    async def send_request(self, method, path, response_type, body=None, **query):
        await asyncio.sleep(_REQUEST_SECONDS)
        if method == "GET":
            event = self._events_by_uid.get(query["fieldSelector"].split(",")[0].split("=")[1])
            response = {"metadata": {"resourceVersion": "1"}, "items": [event] if event else []}
        elif method == "PUT":
            response = self._objects[body["metadata"]["name"]]
            response["status"] = body["status"]
            self._publish_object(response)
            app = self._apps_by_uid.get(response["metadata"]["uid"])
            if "queue" in body["status"]:
                app.queue_positions.add(body["status"]["queue"]["position"])
            if "completionTime" in body["status"]:
                app.end_time, app.end_reason = self._loop.time(), body["status"]["attempt"]["endReason"]
        elif method == "PATCH":
            # The operator expires the deadline of a driver, which also exits at its `Rejection`.
            response = self._objects[path.rpartition("/")[2]]
            response["spec"] = response["spec"] | body["spec"]
            self._publish_object(response)
        elif body["kind"] == "Pod":
            response = self._create_pod(body)
        elif body["kind"] == "Job":
            response = self._add_object(body)
            self._loop.call_later(0.05, self._create_job_pod, response, 1)
        else:
            response = {}
        return msgspec.convert(response, response_type)

    async def read_response_tail(self, path, tail_bytes, extra_seconds, **query):
        return b""

    async def delete_object(self, target, grace_period_seconds):
        await asyncio.sleep(_REQUEST_SECONDS)
        if isinstance(target, DriverJob):
            self._remove_object(target.name)
            for pod in [pod for pod in self._pods.values() if pod.is_owned_by(target)]:
                self._delete_pod(pod.name)
        else:
            self._delete_pod(target.name)

    def _add_object(self, manifest):
        name = manifest["metadata"]["name"]
        assert name not in self._objects
        metadata = build_metadata(name, self._get_timestamp()) | manifest["metadata"]
        self._objects[name] = manifest | {"metadata": metadata, "spec": dict(manifest["spec"]), "status": {}}
        self._publish_object(self._objects[name])
        return self._objects[name]

    def _publish_object(self, manifest):
        manifest["metadata"]["resourceVersion"] = build_metadata("")["resourceVersion"]
        kube_object = msgspec.convert(manifest, _KINDS[manifest["kind"]])
        if isinstance(kube_object, Pod):
            self._pods[kube_object.name] = kube_object
            if kube_object.has_terminated:
                self._release_pod(kube_object.name)
        self._context.store.put_object(kube_object)

    def _remove_object(self, name):
        if manifest := self._objects.pop(name, None):
            self._release_pod(name)
            self._context.store.remove_object(manifest["metadata"]["uid"])

    def _release_pod(self, name):
        if (pod := self._pods.pop(name, None)) and pod.is_scheduled:
            self._trigger_scheduler()
        # The quota controller lags behind a deletion.
        self._loop.call_later(0.1, self._publish_quota)

    def _compute_used_cores(self):
        return sum(self._cores[pod.uid] for pod in self._pods.values())

    def _publish_quota(self):
        if self._quota_cores:
            self.quota_usages.append(self._compute_used_cores())
            status = {"hard": {"cpu": str(self._quota_cores)}, "used": {"cpu": str(self.quota_usages[-1])}}
            quota = {"metadata": build_metadata("quota", uid="quota", namespace="team"), "status": status}
            self._context.store.put_object(msgspec.convert(quota, ResourceQuota))

    def _create_pod(self, manifest):
        cores = int(manifest["spec"]["containers"][0]["resources"]["requests"]["cpu"])
        if self._quota_cores:
            used_cores = self._compute_used_cores()
            if used_cores + cores > self._quota_cores:
                usage = f"requested: cpu={cores}, used: cpu={used_cores}, limited: cpu={self._quota_cores}"
                raise KubeApiError(403, "Forbidden", f"exceeded quota: quota, {usage}")
        manifest = self._add_object(manifest)
        pod = self._pods[manifest["metadata"]["name"]]
        self._cores[pod.uid], self._priorities[pod.uid] = cores, "priorityClassName" in manifest["spec"]
        self._apps_by_uid[pod.app_uid].pod_counts[pod.role] += 1
        self._publish_quota()
        if pod.role != labels.PLACEHOLDER:
            self._trigger_scheduler()
        return manifest

    def _delete_pod(self, name):
        if name not in self._pods or not self._pods[name].is_scheduled:
            self._remove_object(name)
        elif not self._pods[name].is_deleting:
            self._objects[name]["metadata"]["deletionTimestamp"] = self._get_timestamp()
            self._publish_object(self._objects[name])
            if connection := self._connections.pop(self._pods[name].uid, None):
                connection.handle_close(None)
            self._loop.call_later(_POD_STOP_SECONDS, self._remove_object, name)

    def _get_timestamp(self):
        return START_TIME + timedelta(seconds=int(self._loop.time()))

    # The Job controller, the scheduler and the autoscaler.

    def _create_job_pod(self, job, retry_seconds):
        job_name, template = job["metadata"]["name"], job["spec"]["template"]
        if self._objects.get(job_name) is not job:
            return
        metadata = template["metadata"] | {
            "name": f"{job_name}-{job['metadata']['uid']}",
            "namespace": "team",
            "ownerReferences": [job["metadata"]],
        }
        try:
            self._create_pod(template | {"kind": "Pod", "metadata": metadata})
        except KubeApiError as error:
            self._events_by_uid[job["metadata"]["uid"]] = {"reason": "FailedCreate", "message": str(error)}
            self._loop.call_later(retry_seconds, self._create_job_pod, job, min(2 * retry_seconds, 60))

    def _trigger_scheduler(self):
        if not self._is_scheduling_due:
            self._is_scheduling_due = True
            self._loop.call_later(0.05, self._schedule_pods)

    def _compute_free_cores(self):
        free_cores = dict.fromkeys(self._node_names, self._node_cores)
        for pod in self._pods.values():
            if pod.is_scheduled:
                free_cores[pod.spec.node_name] -= self._cores[pod.uid]
        return free_cores

    def _schedule_pods(self):
        self._is_scheduling_due = False
        free_cores = self._compute_free_cores()
        pods = [pod for pod in self._pods.values() if not pod.is_scheduled and pod.role != labels.PLACEHOLDER]
        # Within a priority, kube-scheduler's order depends on each pod's backoff, and not on its age.
        for pod in sorted(pods, key=lambda pod: (-self._priorities[pod.uid], random.random())):
            manifest = self._objects[pod.name]
            node_name = max(free_cores, key=free_cores.get, default=None)
            condition = {"type": "PodScheduled", "lastTransitionTime": self._get_timestamp()}
            if node_name and free_cores[node_name] >= self._cores[pod.uid]:
                free_cores[node_name] -= self._cores[pod.uid]
                manifest["spec"]["nodeName"] = node_name
                condition |= {"status": "True"}
                self._loop.call_later(_POD_START_SECONDS, self._start_pod, manifest)
            else:
                message = "Insufficient cpu" if node_name else "no nodes available to schedule pods"
                if pod.status.conditions and pod.status.conditions[0].message == message:
                    continue
                condition |= {"status": "False", "reason": "Unschedulable", "message": message}
            manifest["status"] = {"conditions": [condition]}
            self._publish_object(manifest)

    def _run_autoscaler(self):
        """Add the nodes on which the unschedulable pods fit, and run again when those are ready."""
        if len(self._node_names) >= self._max_node_count:
            return
        free_cores = list(self._compute_free_cores().values())
        requests = [self._cores[pod.uid] for pod in self._pods.values() if pod.is_unschedulable]
        for cores in sorted(requests, reverse=True):
            if max(free_cores, default=0) < cores:
                free_cores.append(self._node_cores)
            free_cores[free_cores.index(max(free_cores))] -= cores
        if node_count := min(len(free_cores), self._max_node_count) - len(self._node_names):
            self.scale_ups.append(node_count)
            self._loop.call_later(_SCALE_UP_SECONDS, self._add_nodes, node_count)
        self._loop.call_later(10 + (_SCALE_UP_SECONDS if node_count else 0), self._run_autoscaler)

    def _add_nodes(self, node_count):
        for _ in range(node_count):
            self._node_names.append(f"node-{len(self._node_names)}")
            self._context.store.put_object(msgspec.convert(build_node(self._node_names[-1], "a"), Node))
        self._trigger_scheduler()

    # The kubelets and the pods' processes.

    def _start_pod(self, manifest):
        pod = self._pods.get(manifest["metadata"]["name"])
        if pod is None or pod.is_deleting or pod.uid != manifest["metadata"]["uid"]:
            return
        manifest["status"]["containerStatuses"] = [{"name": pod.role, "state": {"running": {}}}]
        self._publish_object(manifest)
        if pod.role == labels.DRIVER:
            hello = manager.DriverHello(manager.PROTOCOL_VERSION, "10.0.0.1:1", pod_name=pod.name)
        else:
            hello = manager.ExecutorHello(manager.PROTOCOL_VERSION, str(pod.executor_id), pod.spec.node_name)
        connection = _Connection(self._context.gateway, pod, lambda reply: self._handle_response(pod, reply))
        self._connections[pod.uid] = connection
        connection.handle_open()
        connection.handle_messages([hello])

    def _handle_response(self, pod, response):
        app = self._apps_by_uid[pod.app_uid]
        if isinstance(response, manager.Rejection):
            self._loop.call_soon(self._exit_pod, pod, 1)
        elif isinstance(response, manager.StartApplication) and app.start_time is None:
            app.start_time = self._loop.time()
            if app.idle_seconds:
                self._loop.call_later(2, self._send_messages, pod, Demand(total=0, release=["1"]))
                demand = Demand(total=1), manager.Progress(tasks_total=1, jobs_active=1)
                self._loop.call_later(app.idle_seconds, self._send_messages, pod, *demand)
            else:
                self._loop.call_later(app.duration, self._exit_pod, pod, 0)
        elif isinstance(response, manager.ExecutorAssignment) and app.idle_seconds and pod.executor_id > 1:
            driver_pod = self._pods[self._context.store.get_app(pod.app_uid).status.driver_pod]
            progress = manager.Progress(executors_ready=1, jobs_active=1)
            self._loop.call_soon(self._send_messages, driver_pod, progress)
            self._loop.call_later(app.duration, self._exit_pod, driver_pod, 0)

    def _send_messages(self, pod, *messages):
        self._connections[pod.uid].handle_messages(list(messages))

    def _exit_pod(self, pod, exit_code):
        if pod.name in self._pods and not self._pods[pod.name].is_deleting:
            container = {"name": pod.role, "state": {"terminated": {"exitCode": exit_code}}}
            phase = "Failed" if exit_code else "Succeeded"
            self._objects[pod.name]["status"] = {"phase": phase, "containerStatuses": [container]}
            self._publish_object(self._objects[pod.name])
