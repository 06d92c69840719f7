"""The configuration that a backend, a standalone worker or an executor pod starts an agent with."""

from msgspec import Struct, field


class AgentConfig(Struct, kw_only=True):
    """The `CONFIG_JSON` of `python -m sparkish_agent`. Third-party backends depend on its JSON keys."""

    executor_id: str
    host: str
    rack: str | None
    # Zero for a node data server, which runs no tasks.
    cores: int
    driver_address: str
    # The address of the agent's block server: `ip:0`, or the path of a Unix socket.
    listen_address: str
    # The agent's scratch directory, which it empties when it exits.
    scratch: str
    # The maximum size in bytes of the files under `disk_root`, which is `scratch` or an ancestor of it.
    disk_limit: int | None = None
    disk_root: str | None = None
    # `(credentials directory, app UID, attempt)`. None if all addresses are private Unix sockets.
    credentials: tuple[str, str, int] | None = None
    node_data_path: str | None = None
    # The addresses of the devices that only this executor uses, by resource name, such as `gpu`.
    resource_addresses: dict[str, list[str]] = {}
    # Set if the driver is the agent's parent. If the driver is killed, the agent removes these directories.
    driver_pid: int | None = None
    driver_directories: list[str] = field(default_factory=list, name="driver_folders")
    # For error messages: the executor's name, and the advice to give after an out-of-memory kill.
    description: str
    memory_advice: str = "use more partitions, or hold less in memory per task"
    # The directory of a memory cgroup that contains only this executor. The agent enforces its limit.
    memory_cgroup: str | None = None

    @property
    def blocks_directory(self) -> str:
        return f"{self.scratch}/blocks"

    @property
    def temp_directory(self) -> str:
        return f"{self.scratch}/temp"

    def get_spill_directory(self, slot: int) -> str:
        """Return the `TaskRuntime.spill_directory` of the worker in task slot `slot`."""
        return f"{self.scratch}/spill-{slot}"

    def get_stacks_prefix(self, slot: int) -> str:
        """Return the prefix of the `ReporterPaths` of the worker in task slot `slot`."""
        return f"{self.scratch}/stacks-{slot}"

    def get_crash_report_path(self, slot: int) -> str:
        """Return the file to which the worker in task slot `slot` writes why it crashed."""
        return f"{self.scratch}/crash-{slot}"
