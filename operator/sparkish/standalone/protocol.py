"""The messages that standalone mode adds to `wire/manager.py`, under the same rules, and its master URLs."""

import re

from msgspec import Struct, field

from sparkish.model.demand import Demand
from sparkish.model.reports import LossReason
from sparkish.settings.setting import SettingError
from sparkish.wire import manager
from sparkish.wire.identity import Identity

WORKER_IDENTITY = Identity("cluster", 0, "worker")

_MAX_PORT = 65535


class AppHello(manager.DriverHello, tag="AppHello"):
    """A driver's hello with the app's resource requests, which the operator would read from the spec."""

    executor_cores: int = 1
    # In bytes.
    executor_memory: int = 0
    # None if the app takes as many executors as fit.
    max_executors: int | None = field(default=None, name="most_executors")

    def count_fitting_executors(self, cores: int, memory_bytes: int) -> int:
        """Return how many of the app's executors fit in `cores` and `memory_bytes`."""
        return min(cores // self.executor_cores, memory_bytes // max(1, self.executor_memory))


class ExecutorGrant(Struct, tag="Grant", frozen=True):
    """A worker's resources that are allocated to one executor. As a message, it launches that executor."""

    app_uid: str
    executor_id: str
    driver_address: str
    cores: int
    # In bytes.
    memory: int


class WorkerHello(Struct, tag="WorkerHello"):
    """A worker's resources and executors. Sent on each connection, and with no cores when it shuts down."""

    # The same on all connections of one worker process.
    worker_id: str
    # The host name and the rack, for task locality.
    host: str
    rack: str | None
    cores: int
    # In bytes.
    memory: int
    # The grants of the running executors.
    grants: list[ExecutorGrant] = field(name="running")
    protocol: int = manager.PROTOCOL_VERSION
    # The IP address at which its executors serve blocks.
    listen_host: str = field(default="", name="own_host")


class ExecutorExited(Struct, tag="ExecutorExited"):
    """From a worker: an executor's process has exited."""

    grant: ExecutorGrant
    reason: LossReason


class StopExecutor(Struct, tag="StopExecutor"):
    """From the master: kill an executor's process."""

    grant: ExecutorGrant


ToMaster = AppHello | Demand | manager.Progress | WorkerHello | ExecutorExited | manager.SwitchingManager
ToWorker = ExecutorGrant | StopExecutor | manager.Rejection


def parse_master_url(url: str) -> list[str]:
    """Return the `host:port` addresses in a `spark://` URL, in order of preference."""
    addresses = url.removeprefix("spark://").rstrip("/").split(",")
    matches = [re.fullmatch(r"(\[[0-9a-fA-F:]+\]|[\w.-]+):(\d{1,5})", address) for address in addresses]
    if not url.startswith("spark://") or not all(match and int(match[2]) <= _MAX_PORT for match in matches):
        raise SettingError(f"The master {url!r} is not of the form spark://host:port[,host:port]")
    return addresses
