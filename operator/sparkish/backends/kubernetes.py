"""The executor backend of a driver pod."""

from collections.abc import Mapping

from sparkish.backends.managed import ManagedBackend
from sparkish.backends.manager_link import ManagerLink
from sparkish.model.extended_resources import apply_pod_resource_conf
from sparkish.model.resources import ResourceAddresses
from sparkish.model.spec_conf import SPEC_CONTROLLED_KEYS
from sparkish.model.usage import Allocation
from sparkish.settings import runtime
from sparkish.settings.device_discovery import discover_pod_addresses
from sparkish.settings.registry import warn_once
from sparkish.wire.sockets import Sockets

MASTER_URL = "k8s://kubernetes.default.svc"
# The pod has been created by the time the script runs, so the script cannot change these.
_POD_CONTROLLED_KEYS = (
    *SPEC_CONTROLLED_KEYS,
    runtime.LOCAL_DIR.key,
    runtime.DRIVER_HOST.key,
    runtime.BIND_ADDRESS.key,
)


class KubernetesSchedulerBackend(ManagedBackend):
    """Gets executor pods from the operator, for one context in a driver pod.

    It sends the scheduler's `Demand` to the operator, which caps it by the app's spec and creates or deletes
    pods. The operator sends back the cluster's topology, drain notices, and the reason for each pod's
    termination. `ManagedBackend` implements that exchange; this class applies the spec to the conf.

    Invariants:
    - It never calls the Kubernetes API, so the pod that runs the user's code needs no API token.
    - The spec's resources, `spec_conf`, override the script's conf, and each ignored value logs a warning.
    - `link` and `sockets` belong to the pod (`pod/driver.py`) and are never closed here. Executor pods
      therefore survive a context, and register again with the next one.
    - Running jobs do not depend on the operator. `link` sends its state again after each reconnection.
    """

    supports_executor_resources = True

    def __init__(
        self,
        conf: dict[str, str],
        scratch: str,
        *,
        link: ManagerLink,
        sockets: Sockets,
        spec_conf: Mapping[str, str],
        resource_conf: Mapping[str, str],
        node_data_path: str | None,
        allocation: Allocation | None,
    ) -> None:
        _apply_spec_conf(conf, spec_conf)
        apply_pod_resource_conf(conf, resource_conf)
        super().__init__(conf, scratch, link, sockets)
        self.node_data_path = node_data_path
        self.allocation = allocation

    def discover_driver_addresses(self) -> ResourceAddresses:
        return discover_pod_addresses(self.conf, "driver")


def _apply_spec_conf(conf: dict[str, str], spec_conf: Mapping[str, str]) -> None:
    """Replace the master, the deploy mode and `_POD_CONTROLLED_KEYS` in `conf` with the pod's values."""
    master_url = conf.get(runtime.MASTER.key, MASTER_URL)
    if not master_url.startswith("k8s://"):
        warn_once(f"The master {master_url} is not used in a pod: the script runs on the app's executors.")
    conf[runtime.MASTER.key] = MASTER_URL
    conf[runtime.DEPLOY_MODE.key] = "cluster"
    for key in _POD_CONTROLLED_KEYS:
        script_value = conf.pop(key, None)
        if key in spec_conf:
            conf[key] = spec_conf[key]
        if script_value not in (None, conf.get(key)):
            warn_once(f"{key}={script_value} is not used in a pod: the SparkishApp's spec determines it.")
