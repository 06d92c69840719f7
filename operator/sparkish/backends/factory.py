"""Selects and creates the executor backend for a master URL."""

from collections.abc import Callable

from sparkish.backends.base import ExecutorBackend
from sparkish.settings.launch_context import launch_context
from sparkish.settings.runtime import DEPLOY_MODE, MASTER
from sparkish.settings.setting import SettingError

# Called with the context's conf and scratch directory.
BackendFactory = Callable[[dict[str, str], str], ExecutorBackend]

# Each entry point in this group is a `BackendFactory`, named after its URL scheme.
ENTRY_POINT_GROUP = "sparkish.backends"
_LOCAL_MASTERS = "local, local[N], local[*], local[N,maxFailures], local-cluster[executors,cores,MiB]"


def create_backend(conf: dict[str, str], scratch_directory: str) -> ExecutorBackend:
    """Return the backend for `spark.master`, or the pod's backend in a driver pod. This may change `conf`."""
    if launch_context.backend_factory is not None:
        return launch_context.backend_factory(conf, scratch_directory)
    master_url = conf[MASTER.key] = MASTER.read(conf)
    scheme, separator, _ = master_url.partition("://")
    if scheme == "k8s":
        raise SettingError(
            f"The master {master_url} works only in a driver pod. To run on Kubernetes, submit the script as "
            "an app: `sparkish submit SCRIPT`, or `kubectl apply` of a SparkishApp manifest."
        )
    if DEPLOY_MODE.read(conf) == "cluster":
        raise SettingError(
            f"With the master {master_url} the driver is this process, so {DEPLOY_MODE.key} cannot be "
            "cluster. For a driver on the cluster, use `sparkish submit SCRIPT`."
        )
    # The imports are local so that a context loads only what its own master needs.
    if master_url.startswith("local") and not separator:
        from sparkish.backends.local import LocalSchedulerBackend

        return LocalSchedulerBackend(conf, scratch_directory)
    from importlib.metadata import entry_points

    backend_entry_points = entry_points(group=ENTRY_POINT_GROUP)
    if not separator or scheme not in backend_entry_points.names:
        supported_urls = "".join(f", {name}://..." for name in sorted(backend_entry_points.names))
        raise SettingError(
            f"The master {master_url!r} is not supported. Use one of {_LOCAL_MASTERS}{supported_urls}; "
            "or Kubernetes, through `sparkish submit`."
        )
    backend_factory: BackendFactory = backend_entry_points[scheme].load()
    return backend_factory(conf, scratch_directory)
