"""The executor backend for `spark://` masters."""

import os
from contextlib import ExitStack

from sparkish.backends.managed import DEFAULT_EXECUTOR_MEMORY, ManagedBackend
from sparkish.backends.manager_link import ManagerLink
from sparkish.settings import runtime
from sparkish.settings.setting import SettingError
from sparkish.standalone.credentials import issue_credentials, probe_masters
from sparkish.standalone.protocol import AppHello, parse_master_url
from sparkish.util.process import remove_directory_on_exit
from sparkish.wire.identity import Identity
from sparkish.wire.manager import PROTOCOL_VERSION
from sparkish.wire.sockets import Sockets, get_listener_address, join_address

_REGISTRATION_TIMEOUT_SECONDS = 20.0


class StandaloneSchedulerBackend(ManagedBackend):
    """Registers each context as a new app with a standalone master.

    Unlike `KubernetesSchedulerBackend`, it owns its link and its sockets, so the executors end with it.
    """

    def __init__(self, conf: dict[str, str], scratch: str) -> None:
        master_addresses = parse_master_url(runtime.MASTER.read(conf))
        credentials = issue_credentials(Identity(os.urandom(16).hex(), 1, "driver"), f"{scratch}/credentials")
        local_host = probe_masters(master_addresses, credentials)
        listen_address = join_address(runtime.get_driver_host(conf) or local_host, 0)
        with ExitStack() as cleanup:
            # No local agent removes the directory, with its private key, if this process is killed.
            cleanup.callback(remove_directory_on_exit(scratch).cancel)
            sockets = Sockets.open(listen_address, listen_address, credentials)
            cleanup.callback(sockets.close)
            hello = _build_hello(conf, get_listener_address(sockets.tasks))
            link = ManagerLink(master_addresses, credentials, hello)
            cleanup.callback(link.close)
            link.wait_for_start(_REGISTRATION_TIMEOUT_SECONDS)
            super().__init__(conf, scratch, link, sockets)
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        self._cleanup.close()


def _build_hello(conf: dict[str, str], driver_address: str) -> AppHello:
    executor_cores = runtime.EXECUTOR_CORES.read(conf)
    max_cores = runtime.CORES_MAX.read(conf)
    if max_cores is not None and max_cores < executor_cores:
        raise SettingError(
            f"{runtime.CORES_MAX.key} is {max_cores}, but one executor requires {executor_cores} cores"
        )
    executor_limits = (runtime.EXECUTOR_INSTANCES.read(conf), max_cores and max_cores // executor_cores)
    return AppHello(
        PROTOCOL_VERSION,
        driver_address,
        executor_cores=executor_cores,
        executor_memory=runtime.EXECUTOR_MEMORY.read(conf) or DEFAULT_EXECUTOR_MEMORY,
        max_executors=min((limit for limit in executor_limits if limit is not None), default=None),
    )
