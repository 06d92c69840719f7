"""Settings of the driver process and its executors."""

import os
from collections.abc import Mapping

from sparkish.settings.setting import (
    Setting,
    SettingError,
    make_duration_parser,
    make_int_parser,
    make_interval_parser,
    make_optional_parser,
    make_size_parser,
    parse_boolean,
    parse_comma_list,
    parse_fraction,
)


def _parse_deploy_mode(text: str) -> str:
    if text.lower() not in ("client", "cluster"):
        raise ValueError("expected client or cluster")
    return text.lower()


MASTER = Setting(
    "spark.master",
    str,
    "local[*]",
    "The master URL, which selects the cluster manager. In a driver pod, it is always Kubernetes.",
)
DEPLOY_MODE = Setting(
    "spark.submit.deployMode",
    _parse_deploy_mode,
    "client",
    "`cluster` in a driver pod. Elsewhere, the driver is the process that you started.",
)
APP_NAME = Setting(
    "spark.app.name", str, "sparkish", "The application's name in the web view and the event log."
)
APP_ID = Setting("spark.app.id", str, "", "The unique ID of the application. The driver sets it.")
DEFAULT_PARALLELISM = Setting(
    "spark.default.parallelism",
    make_optional_parser(make_int_parser(1)),
    "",
    "The number of partitions if a call specifies none. Unset: the app's total cores, and at least 2 on a "
    "cluster.",
)
EXECUTOR_INSTANCES = Setting(
    "spark.executor.instances",
    make_optional_parser(make_int_parser(0)),
    "",
    "The number of executors on a standalone cluster. Unset: a fair share of all workers. On Kubernetes, "
    "the spec sets it.",
)
CORES_MAX = Setting(
    "spark.cores.max",
    make_optional_parser(make_int_parser(1)),
    "",
    "The maximum total cores of the app on a standalone cluster.",
)
DRIVER_HOST = Setting(
    "spark.driver.host",
    str,
    "",
    "The address at which a standalone cluster's executors connect to the driver. Unset: the local address "
    "of the route to the master.",
)
BIND_ADDRESS = Setting(
    "spark.driver.bindAddress",
    str,
    "",
    "On a standalone cluster, the default of `spark.driver.host`; the two must not differ. `0.0.0.0` is "
    "treated as unset.",
)
PYTHON = Setting(
    "spark.pyspark.python",
    str,
    "",
    "The interpreter of tasks. It must be the driver's interpreter, because tasks run in the same "
    "environment.",
)
DRIVER_PYTHON = Setting(
    "spark.pyspark.driver.python",
    str,
    "",
    "The interpreter of the driver. One other than the running interpreter causes a warning.",
)
EXECUTOR_CORES = Setting(
    "spark.executor.cores",
    make_int_parser(1),
    "1",
    "The number of cores per executor on a cluster. On Kubernetes, the spec sets it.",
)
EXECUTOR_MEMORY = Setting(
    "spark.executor.memory",
    make_optional_parser(make_size_parser("m")),
    "",
    "The memory per executor. Tasks spill to stay within it. On Kubernetes, the spec sets it. Unset: 1g on "
    "a cluster; with a `local` master, `spark.driver.memory` or half the machine's memory.",
)
DRIVER_MEMORY = Setting(
    "spark.driver.memory",
    make_optional_parser(make_size_parser("m")),
    "",
    "With a `local` master, the default of `spark.executor.memory`. On Kubernetes, the spec sets it.",
)
MEMORY_FRACTION = Setting(
    "spark.memory.fraction",
    parse_fraction,
    "0.6",
    "The fraction of an executor's memory, after the overhead of its processes, that tasks use before they "
    "spill.",
)
PYSPARK_MEMORY = Setting(
    "spark.executor.pyspark.memory",
    make_optional_parser(make_size_parser("m")),
    "",
    "The address space limit, divided among an executor's workers. Tasks spill to stay within their share, "
    "and on Linux raise `MemoryError` above it. A `local` master divides by `spark.executor.cores`. Unset: "
    "no limit.",
)
WORKER_MEMORY = Setting(
    "spark.python.worker.memory",
    make_optional_parser(make_size_parser("m")),
    "",
    "The memory that one task uses before it spills. Unset: its share of the executor's memory.",
)
REUSE_WORKERS = Setting(
    "spark.python.worker.reuse",
    parse_boolean,
    "true",
    "Whether to reuse worker processes. If false, each task runs in a new process.",
)
HEARTBEAT_INTERVAL = Setting(
    "spark.executor.heartbeatInterval",
    make_interval_parser("ms"),
    "10s",
    "The interval between an executor's heartbeats to the driver.",
)
FETCH_TIMEOUT = Setting(
    "spark.shuffle.io.connectionTimeout",
    make_duration_parser("s"),
    "30s",
    "The time without data from an executor after which a block fetch fails.",
)
LOCAL_DIR = Setting(
    "spark.local.dir",
    parse_comma_list,
    "",
    "The directory for shuffle, cache and spill files on the driver's machine. From a comma-separated "
    "list, the one with the most free space is used. `SPARK_LOCAL_DIRS` overrides it. Unset: the temporary "
    "directory.",
)
EXECUTOR_DISK_LIMIT = Setting(
    "spark.sparkish.executor.diskLimit",
    make_optional_parser(make_size_parser("m")),
    "",
    "The scratch space per executor above which cached blocks are evicted. The free disk space and the "
    "pod's limit also apply.",
)
NODE_DATA_TIMEOUT = Setting(
    "spark.sparkish.nodeData.timeout",
    make_duration_parser("s"),
    "60s",
    "The time that a listing of node data waits for a node data server before the job fails.",
)
TASK_TIMEOUT = Setting(
    "spark.sparkish.task.timeout",
    make_duration_parser("s"),
    "0",
    "The running time after which a task attempt is killed, and counts toward `spark.task.maxFailures`. "
    "0 disables it.",
)
# Internal: set if executors must also resolve `import pyspark` to Sparkish.
PYSPARK_ALIAS_KEY = "spark.sparkish.pysparkAlias"
EXECUTOR_ENV_PREFIX = "spark.executorEnv."


def get_driver_host(conf: Mapping[str, str]) -> str:
    """Return the address that the driver both binds and advertises, or "" if `conf` sets none."""
    host, bind_address = DRIVER_HOST.read(conf), BIND_ADDRESS.read(conf)
    if bind_address in ("", "0.0.0.0", "::"):
        return host
    if host not in ("", bind_address) and {host, bind_address} != {"localhost", "127.0.0.1"}:
        raise SettingError(
            f"{BIND_ADDRESS.key} is {bind_address!r}, but the driver listens on the address that it "
            f"advertises, and {DRIVER_HOST.key} is {host!r}. Set only one of them."
        )
    return bind_address


def choose_local_directory(conf: Mapping[str, str]) -> str | None:
    """Create the configured scratch directories. Return the one with the most free space, or None."""
    directories = parse_comma_list(os.environ.get("SPARK_LOCAL_DIRS", "")) or LOCAL_DIR.read(conf)
    for directory in directories:
        os.makedirs(directory, exist_ok=True)
    return max(directories, key=_get_free_bytes, default=None)


def _get_free_bytes(directory: str) -> int:
    usage = os.statvfs(directory)
    return usage.f_bavail * usage.f_frsize
