"""A simulated cluster with one app, for testing the operator's pure decisions without an API server."""

import itertools
from datetime import UTC, datetime, timedelta

import msgspec
from msgspec.structs import replace

from sparkish.controller.admission.queue import AdmissionDecision
from sparkish.controller.config import OperatorConfig
from sparkish.controller.gateway.responses import build_agent_responses, build_driver_responses
from sparkish.controller.kube.topology import NodeInfo, Topology
from sparkish.controller.reconcile.lifecycle import compute_next_status, list_status_timers
from sparkish.controller.reconcile.plan import build_plan
from sparkish.controller.resources.placeholders import UNSCHEDULABLE_CONDITION
from sparkish.controller.state.connectivity import compute_wait_times, list_wait_timers
from sparkish.controller.state.session import DriverSession
from sparkish.controller.state.snapshot import AppSnapshot, build_attempt_resources
from sparkish.controller.state.wait_times import WaitTimes
from sparkish.controller.timers import compute_requeue_after
from sparkish.controller.types import labels
from sparkish.controller.types.objects import DriverJob, Node, Pod, SparkishApp
from sparkish.controller.types.status import AppStatus
from sparkish.wire import manager

START_TIME = datetime(2030, 1, 1, tzinfo=UTC)
CONFIG = OperatorConfig(
    namespace="ops", authority_secret="ca", address="operator:7077", executor_image="image:1"
)
ZONES_BY_NODE = {"n1": "a", "n2": "b", "n3": "a", "n4": "b"}
APP_UID = "0123456789abcdef"

_resource_versions = itertools.count(1)


def build_metadata(name, created_at=START_TIME, **overrides):
    """Return metadata with a new UID and the next resource version, as the API server would assign them."""
    resource_version = str(next(_resource_versions))
    return {
        "name": name,
        "uid": f"uid-{resource_version}",
        "resourceVersion": resource_version,
        "creationTimestamp": created_at,
        **overrides,
    }


def build_app(name="app", **spec):
    """Return a SparkishApp as JSON, with the CRD's defaults for the fields that `spec` omits."""
    defaults = {"source": "", "backoffLimit": 0, "startTimeoutSeconds": 600}
    defaults["dynamicAllocation"] = {"enabled": False, "minExecutors": 0, "maxExecutors": 10}
    spec["driver"] = {"cores": "100m", "memory": "512Mi", **spec.get("driver", {})}
    spec["executor"] = {"instances": 2, "cores": 1, "memory": "1Gi", **spec.get("executor", {})}
    metadata = build_metadata(name, uid=APP_UID, namespace="team", generation=1)
    return {"metadata": metadata, "spec": defaults | spec}


def build_node(name, zone):
    node_labels = {CONFIG.host_label: f"host-{name}", "kubernetes.io/os": "linux"}
    node_labels |= {CONFIG.rack_label: zone} if zone else {}
    return {
        "metadata": build_metadata(name, labels=node_labels),
        "status": {"allocatable": {"cpu": "4", "memory": "8Gi"}},
    }


def build_terminated_state(exit_code, reason="Error", message=""):
    return {"terminated": {"exitCode": exit_code, "reason": reason, "message": message}}


class AppHarness:
    """Runs reconciles of one app. Between them, a test acts as the scheduler, the kubelets and the pods.

    Objects are plain JSON, stored by name. A plan is applied immediately: a Job is created together with its
    pod, and a deleted pod keeps its `deletionTimestamp` until the test calls `remove_pod`.
    """

    def __init__(self, zones_by_node=ZONES_BY_NODE, name="app", **spec):
        # The inputs of a reconcile, which tests may change.
        self.now = START_TIME
        self.config = CONFIG
        self.app = build_app(name, **spec)
        self.status = AppStatus()
        self.nodes = {node_name: build_node(node_name, zone) for node_name, zone in zones_by_node.items()}
        self.jobs = {}
        self.pods = {}
        self.driver_sessions = {}
        self.waiting_agents = {}
        self.preparation_steps = {}
        self.admission_decision = AdmissionDecision()
        self.create_backoff = None
        self.crash_backoff = None
        self.placeholder_timer = None
        self.priorities = {}
        self.archived_pod_uids = set()
        self.wait_times = WaitTimes()
        # The outputs of the latest reconcile.
        self.plan = None
        self.requeue_after = None
        self.agent_responses = {}
        self._responses_by_driver_pod = {}

    @property
    def driver_pod(self):
        return self.list_pods(labels.DRIVER)[-1]

    @property
    def executor_pods(self):
        return [pod for pod in self.list_pods(labels.EXECUTOR) if "deletionTimestamp" not in pod["metadata"]]

    @property
    def driver_session(self):
        return self.driver_sessions[self.driver_pod["metadata"]["name"]]

    @property
    def driver_responses(self):
        return self._responses_by_driver_pod[self.driver_pod["metadata"]["name"]]

    @property
    def deletions(self):
        """The grace period of each object that the latest reconcile deleted, by name."""
        return {deletion.target.name: deletion.grace_period_seconds for deletion in self.plan.deletions}

    def list_pods(self, role):
        return [pod for pod in self.pods.values() if pod["metadata"]["labels"][labels.ROLE_LABEL] == role]

    def get_reason(self, condition_type="Finished"):
        return self.status.get_condition(condition_type).reason

    def get_message(self, condition_type="Finished"):
        return self.status.get_condition(condition_type).message

    def build_snapshot(self):
        nodes = msgspec.convert(list(self.nodes.values()), list[Node])
        return AppSnapshot(
            config=self.config,
            now=self.now,
            topology=Topology(NodeInfo.from_node(node, self.config) for node in nodes),
            app=replace(msgspec.convert(self.app, SparkishApp), status=self.status),
            jobs=msgspec.convert(list(self.jobs.values()), list[DriverJob]),
            pods=msgspec.convert(list(self.pods.values()), list[Pod]),
            driver_sessions=self.driver_sessions,
            waiting_agents=self.waiting_agents,
            preparation_steps=self.preparation_steps,
            create_backoff=self.create_backoff,
            crash_backoff=self.crash_backoff,
            placeholder_timer=self.placeholder_timer,
            priorities=self.priorities,
            archived_pod_uids=self.archived_pod_uids,
            wait_times=self.wait_times,
        )

    def reconcile_app(self, after_seconds=0):
        """Advance the clock by `after_seconds`, run one reconcile, and return `self`."""
        self.now += timedelta(seconds=after_seconds)
        snapshot = self.build_snapshot()
        resources = build_attempt_resources(snapshot, self.status)
        status, resources = compute_next_status(snapshot, self.status, resources, self.admission_decision)
        # A round trip through JSON, as through the API server.
        self.status = status = msgspec.json.decode(msgspec.json.encode(status), type=AppStatus)
        if resources:
            self.agent_responses = build_agent_responses(status, resources)
            self._responses_by_driver_pod = {
                pod_name: build_driver_responses(status, resources, session)
                for pod_name, session in self.driver_sessions.items()
            }
        self.plan = build_plan(snapshot, status, resources, self.admission_decision, max_new_pods=20)
        timers = list_status_timers(snapshot, status) + self.plan.timers
        self.wait_times = compute_wait_times(resources, self.admission_decision.is_capacity_expected)
        timers += list_wait_timers(snapshot, self.wait_times)
        self.requeue_after = compute_requeue_after(timers, self.now)
        self._apply_plan()
        return self

    def create_pods(self, driver_node="n1"):
        """Create the driver, schedule it on `driver_node`, and create the agent pods. Return `self`."""
        self.reconcile_app().schedule_pod(self.driver_pod, driver_node)
        return self.reconcile_app()

    def start_app(self):
        """Bring the app to the Running state with its executors on node n3, and return `self`."""
        self.create_pods()
        for pod in self.executor_pods:
            self.schedule_pod(pod, "n3")
            self.connect_agent(pod)
        for pod in (self.driver_pod, *self.executor_pods):
            self.set_container_state(pod, {"running": {}})
        self.connect_driver()
        self.reconcile_app()
        assert self.status.state == "Running"
        self.driver_session.start_message = self.driver_responses[0]
        self.driver_session.known_executor_ids.update(self.waiting_agents)
        self.waiting_agents.clear()
        return self

    def schedule_pod(self, pod, node_name="n1"):
        pod["spec"]["nodeName"] = node_name

    def set_container_state(self, pod, state, **pod_status):
        """Replace the status of `pod` with `pod_status` and the main container's `state`."""
        container_name = pod["spec"]["containers"][0]["name"]
        pod["status"] = {"containerStatuses": [{"name": container_name, "state": state}], **pod_status}

    def remove_pod(self, pod):
        del self.pods[pod["metadata"]["name"]]

    def mark_node_not_ready(self, node_name, status="Unknown"):
        condition = {"type": "Ready", "status": status, "lastTransitionTime": self.now}
        self.nodes[node_name]["status"]["conditions"] = [condition]

    def connect_driver(self, address="10.0.0.1:1"):
        pod_name = self.driver_pod["metadata"]["name"]
        hello = manager.DriverHello(manager.PROTOCOL_VERSION, address, pod_name=pod_name)
        self.driver_sessions[pod_name] = DriverSession(hello)

    def connect_agent(self, pod, node_data_bytes=0):
        executor_id = pod["metadata"]["labels"][labels.EXECUTOR_ID_LABEL]
        self.waiting_agents[executor_id] = manager.ExecutorHello(
            manager.PROTOCOL_VERSION, executor_id, pod["spec"]["nodeName"], node_data_bytes
        )

    def _apply_plan(self):
        self.archived_pod_uids.update(pod.uid for pod in self.plan.pods_to_archive)
        for pod in self.plan.pods_to_stop:
            self.pods[pod.name]["spec"]["activeDeadlineSeconds"] = 1
        for name in self.deletions:
            if self.jobs.pop(name, None):
                # The garbage collector deletes the Job's pod.
                name = next((pod_name for pod_name in self.pods if pod_name.startswith(name)), None)
            if name in self.pods:
                self.pods[name]["metadata"]["deletionTimestamp"] = self.now
        if self.plan.job:
            job = self._create_object(self.jobs, self.plan.job)
            template = job["spec"]["template"]
            pod_metadata = template["metadata"] | {
                "name": f"{job['metadata']['name']}-{next(_resource_versions)}",
                "namespace": job["metadata"]["namespace"],
                "ownerReferences": [job["metadata"]],
            }
            self._create_object(self.pods, template | {"metadata": pod_metadata})
        for manifest in self.plan.pods:
            self._create_object(self.pods, manifest)
        for manifest in self.plan.placeholder_pods:
            self._create_object(self.pods, manifest)["status"] = {"conditions": [UNSCHEDULABLE_CONDITION]}

    def _create_object(self, objects_by_name, manifest):
        name = manifest["metadata"]["name"]
        assert name not in objects_by_name
        metadata = build_metadata(name, self.now) | manifest["metadata"]
        objects_by_name[name] = manifest | {"metadata": metadata, "status": {}}
        return objects_by_name[name]
