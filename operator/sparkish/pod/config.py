"""The configuration that the operator passes to a pod: file paths, environment variables and `PodConfig`.

The operator also starts images of other releases, so these paths, variables and JSON field names are a stable
format. `PodConfig` is a file in the attempt's Secret, where Kubernetes does not expand `$(NAME)` in users'
text as it would in a container's arguments or environment.
"""

from msgspec import Struct

from sparkish.model.usage import Allocation

# The mount path of the attempt's Secret, which holds the role's TLS credentials and CONFIG_FILE.
SECRET_DIR = "/var/run/sparkish"
CONFIG_FILE = "config.json"
# The mount path of the chart's `history.secretName` in a driver pod.
HISTORY_SECRET_DIR = "/var/run/sparkish-history"
# Writable by any UID. Holds blocks, the script, pip packages and temporary files.
SCRATCH_DIR = "/var/sparkish"
TERMINATION_LOG = "/dev/termination-log"

# Set per pod, the first three through the downward API.
POD_IP_VARIABLE = "SPARKISH_POD_IP"
NODE_NAME_VARIABLE = "SPARKISH_NODE_NAME"
POD_NAME_VARIABLE = "SPARKISH_POD_NAME"
EXECUTOR_ID_VARIABLE = "SPARKISH_EXECUTOR_ID"
# The role's cores, rounded up, which are an executor's task slots. Zero in a node data server.
CORES_VARIABLE = "SPARKISH_CORES"
# The bytes of scratch space at which the kubelet evicts the pod. Unset if it enforces no such limit.
DISK_LIMIT_VARIABLE = "SPARKISH_DISK_LIMIT"


class HistoryTarget(Struct):
    """Where a driver pod keeps its log and event logs: see `model.history_layout`."""

    location: str
    # The run's directory, relative to `location`.
    run_path: str
    # The URL of an S3-compatible server. Empty selects the client's default.
    endpoint: str = ""


class PodConfig(Struct, kw_only=True):
    """The content of CONFIG_FILE. The operator writes it once per attempt, and all of its pods read it."""

    app_name: str
    app_uid: str
    attempt: int
    # The `host:port` of the operator's Service.
    manager_address: str
    # Exactly one of `spec.source` and `spec.mainApplicationFile`.
    source: str | None = None
    main_file: str | None = None
    arguments: list[str] = []
    # The fields of `spec.deps`.
    py_files: list[str] = []
    files: list[str] = []
    # Also appended to `spark.archives` in `conf`, for images that lack this field.
    archives: list[str] = []
    pip: list[str] = []
    # `spec.sparkConf`.
    conf: dict[str, str] = {}
    # The spec's resources as `spark.executor.*` and `spark.dynamicAllocation.*`, which override any conf.
    resources: dict[str, str] = {}
    # The pods' devices as `spark.ROLE.resource.*`. Not in `resources`: older images reject these keys.
    resource_conf: dict[str, str] = {}
    # Mounted read-only at the same path in executor pods and node data servers.
    node_data_path: str | None = None
    history: HistoryTarget | None = None
    # None from an operator of release 0.1.0.
    allocation: Allocation | None = None
