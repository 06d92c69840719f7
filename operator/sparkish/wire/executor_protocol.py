"""The protocol between a driver, its agents and their workers.

All of them run the same build, which registration checks, and nothing here is stored. Increment
`EXECUTOR_PROTOCOL_VERSION` with any change. Messages are encoded as arrays, so field order is the format.

A worker is connected only to its agent, which relays task reports and each `DriverRequest` to the driver.
"""

import struct
import sys
from typing import Any

from msgspec import Struct

from sparkish.model.blocks import CacheBlock
from sparkish.model.events import ResourceUsage
from sparkish.model.reports import TaskReport
from sparkish.model.stacks import ProcessStacks

EXECUTOR_PROTOCOL_VERSION = 8
# Pickled functions load only in the Python version that pickled them.
BUILD_VERSION = (
    f"Python {sys.version_info[0]}.{sys.version_info[1]}, Sparkish protocol {EXECUTOR_PROTOCOL_VERSION}"
)

# A task in an executor's queue: (True, locality, attempt, partition, task ID, task set ID).
# Its size is fixed so that workers can share one pipe, from which each reads one whole task at a time.
TASK_RECORD = struct.Struct("<?B6xIIqq")


class Peer(Struct, array_like=True, frozen=True):
    """The address and the location of an agent's block server."""

    address: str
    host: str
    rack: str | None


class NodeFile(Struct, array_like=True, gc=False):
    """A file on the local disk of the node `host`."""

    host: str
    path: str
    size: int
    # The checksum of the file's last bytes, which detects a rewrite. None if the file cannot be read.
    tail_checksum: int | None


# From an agent or a worker, towards the driver


class _UpstreamMessage(Struct, array_like=True, gc=False):
    """Has an integer tag, which must differ from those of the `TaskReport` types."""


class RegisterExecutor(_UpstreamMessage, tag=10):
    """An agent's first message. The driver replies with `RegistrationReply` or `StopExecutor`."""

    build_version: str
    executor_id: str
    peer: Peer
    # Zero for a node data server, which runs no tasks.
    cores: int


class Heartbeat(_UpstreamMessage, tag=11):
    """Resets the executor's heartbeat timeout, as any other message does too."""


class ExecutorDecommissioning(_UpstreamMessage, tag=12):
    """The agent has received a termination signal, and requests to be decommissioned."""


class ResultChunk(_UpstreamMessage, tag=13):
    """Part of a large result or of large accumulator updates, sent before the task's report."""

    task_id: int
    # False for accumulator updates.
    is_result: bool
    data: bytes


class TaskOutput(_UpstreamMessage, tag=14):
    """Complete lines that tasks have printed."""

    text: str


class BlocksPulled(_UpstreamMessage, tag=15):
    """The reply to `PullBlocks`."""

    request_id: int
    succeeded: bool


class NodeFileList(_UpstreamMessage, tag=16):
    """One page of the reply to `ListNodeFiles`."""

    request_id: int
    files: list[NodeFile]
    is_last: bool
    error: str | None = None


class BlocksEvicted(_UpstreamMessage, tag=17):
    """Cached blocks that the executor has evicted to free disk space."""

    blocks: list[CacheBlock]


class CachePinned(_UpstreamMessage, tag=18):
    """The reply to `PinCache`."""

    cache_id: int


class UsageReport(_UpstreamMessage, tag=19):
    """Sent periodically, and in reply to `StopExecutor`. `usage.time` is a reading of the agent's clock."""

    usage: ResourceUsage


class TaskStacksReply(_UpstreamMessage, tag=40):
    """The reply to `GetTaskStacks`."""

    request_id: int
    stacks: ProcessStacks


class _WorkerRequest(_UpstreamMessage):
    """A request from a worker, which blocks until it receives the `Response`."""

    worker_id: int


class LocateShuffleBlocks(_WorkerRequest, tag=20):
    """The response is `(block locations, Peer by executor ID)`.

    The locations are those of `reducer` and of some reducers after it, or None if a map output is missing.
    """

    shuffle_id: int
    reducer: int


class LocateCachedBlock(_WorkerRequest, tag=21):
    """The response is `(executor ID, Peer)`, or None if no executor has the block."""

    cache_id: int
    partition: int


class CommitCachedBlock(_WorkerRequest, tag=27):
    """Submits a complete temporary file as a cached block. The response is whether it was published."""

    task_id: int
    block: CacheBlock
    temp_name: str
    is_pinned: bool
    # The ID of the executor whose copy the task could not read. The new copy replaces that one.
    unreadable_location: str | None


class LocateNodeDataServer(_WorkerRequest, tag=22):
    """The response is the `Peer` that serves the node data of `host`, or None if none is connected."""

    host: str


class RequestCommitPermission(_WorkerRequest, tag=23):
    """The response is whether this task attempt may commit its output."""

    task_id: int


class RequestBarrierSync(_WorkerRequest, tag=24):
    """The response comes once all tasks of the stage reach the barrier: their messages, by partition."""

    task_id: int
    message: str


class GetBarrierHosts(_WorkerRequest, tag=26):
    """The response is the host of each task, by partition, or None if the task set is closed."""

    task_set_id: int


class GetTaskSet(_WorkerRequest, tag=25):
    """The agent replies with `TaskSetDetails`."""

    task_set_id: int


class ReserveSpace(_WorkerRequest, tag=28):
    """The agent responds with whether the task may write `requested_bytes` more to the scratch directory."""

    task_id: int
    used_bytes: int
    requested_bytes: int
    # Set if the bytes are for an evictable block of this cache. Only such a request can be denied.
    cache_id: int | None


class FetchBlob(_WorkerRequest, tag=29):
    """The agent responds with None once the executor has the blob, or else with `(errno, message)`."""

    blob: str


# The requests that the driver handles, and those that the agent handles itself.
DriverRequest = (
    LocateShuffleBlocks
    | LocateCachedBlock
    | CommitCachedBlock
    | LocateNodeDataServer
    | RequestCommitPermission
    | RequestBarrierSync
    | GetBarrierHosts
)
AgentRequest = GetTaskSet | ReserveSpace | FetchBlob
FromWorker = TaskReport | ResultChunk | DriverRequest | AgentRequest
ToDriver = (
    TaskReport
    | ResultChunk
    | DriverRequest
    | RegisterExecutor
    | Heartbeat
    | ExecutorDecommissioning
    | TaskOutput
    | BlocksPulled
    | BlocksEvicted
    | CachePinned
    | UsageReport
    | NodeFileList
    | TaskStacksReply
)


# From the driver to an agent


class _DownstreamMessage(Struct, array_like=True, tag=True, gc=False):
    """Has its class name as its tag."""


class RegistrationReply(_DownstreamMessage):
    """Accepts a `RegisterExecutor`, with the context's settings for the agent and its workers."""

    conf: dict[str, str]
    task_cpus: float
    # The bytes that one task may hold before it spills.
    memory_budget: int
    # The address space of one worker in bytes, if it is limited.
    worker_memory_limit: int | None
    reuse_workers: bool
    # In bytes.
    max_result_size: int
    # Both in seconds.
    heartbeat_interval: float
    fetch_timeout: float
    # In bytes.
    disk_limit: int | None
    # The driver's block server for blobs.
    blob_address: str
    # The driver's blob directory, if the executor is to read that instead of fetching from `blob_address`.
    blob_directory: str | None
    # The driver's `sys.path`, for executors on the driver's machine.
    python_path: list[str] | None
    is_usage_sampled: bool


class OpenTaskSet(_DownstreamMessage):
    """The data that a task set's tasks share. Sent once per executor, before its first task of the set."""

    id: int
    stage_id: int
    stage_attempt: int
    num_partitions: int
    is_barrier: bool
    properties: dict[str, str]
    # The stage's pickled code. If it is large, `code` is empty and `code_blob` names the blob that has it.
    code: bytes
    code_blob: str | None
    cache_ids: list[int]


class CloseTaskSet(_DownstreamMessage):
    """No more tasks of the set will be launched, so its data can be released."""

    id: int


class LaunchTasks(_DownstreamMessage):
    """Appends tasks to the executor's queue."""

    # Concatenated `TASK_RECORD`s.
    records: bytes


class KillTask(_DownstreamMessage):
    task_id: int
    reason: str


class RevokeTasks(_DownstreamMessage):
    """Removes those of the tasks that are still queued. Tasks that have started keep running."""

    task_ids: list[int]


class PreloadSqlEngine(_DownstreamMessage):
    """Makes the idle workers import the modules that SQL tasks need."""


class AddFile(_DownstreamMessage):
    """Installs `blob` as `name` in the executor's files directory."""

    name: str
    # If empty, `name` is the absolute path of a `sys.path` entry on a shared disk, and nothing is installed.
    blob: str
    # If true, the blob is a tar archive of the directory.
    is_directory: bool
    is_importable: bool
    # An absolute path at which the executor creates a link to its copy.
    link_path: str | None = None
    # The entries of `link_path` to link into the tasks' working directory.
    working_directory_paths: list[str] = []


class DeleteBlockGroup(_DownstreamMessage):
    """Deletes all blocks of one shuffle, cache or blob."""

    group: str


class DeleteBlocks(_DownstreamMessage):
    names: list[str]


class PullBlocks(_DownstreamMessage):
    """Copies blocks from `source`. Cached blocks stay pending until a `PublishBlocks` with this `ticket`."""

    request_id: int
    ticket: str
    source: Peer
    required_names: list[str]
    # Evictable cached blocks, which are copied only while there is space.
    optional_names: list[str]


class PublishBlocks(_DownstreamMessage):
    """Publishes those of a ticket's pending blocks that are in `names`, and discards the others."""

    # The `ticket` of a `PullBlocks`, or the `temp_name` of a `CommitCachedBlock`.
    ticket: str
    names: list[str]
    pinned_cache_ids: list[int]


class PinCache(_DownstreamMessage):
    """Stops the eviction of the cache's published blocks. The agent replies with `CachePinned`."""

    cache_id: int


class ListNodeFiles(_DownstreamMessage):
    """Requests the files at or below `path` from a node data server, as `NodeFileList` pages."""

    request_id: int
    path: str


class GetTaskStacks(_DownstreamMessage):
    """Requests the stacks of the worker that runs `task_id`, as a `TaskStacksReply`."""

    request_id: int
    task_id: int


class Response(_DownstreamMessage):
    """The response to a worker's request. The request's docstring describes `value`."""

    worker_id: int
    value: Any


class StopExecutor(_DownstreamMessage, tag="Stop"):
    """Disconnects the agent. The tag is fixed, so that an agent of another build can decode `reason`."""

    reason: str
    # True if only the context has stopped: the driver process may create another.
    should_reconnect: bool = False


BlockInstruction = DeleteBlockGroup | DeleteBlocks | PullBlocks | PublishBlocks | PinCache
ToAgent = (
    RegistrationReply
    | OpenTaskSet
    | CloseTaskSet
    | LaunchTasks
    | KillTask
    | RevokeTasks
    | AddFile
    | PreloadSqlEngine
    | BlockInstruction
    | ListNodeFiles
    | GetTaskStacks
    | Response
    | StopExecutor
)


# From an agent to a worker


class WorkerSetup(_DownstreamMessage):
    """The first message to a new worker."""

    worker_id: int
    registration: RegistrationReply


class TaskSetDetails(_DownstreamMessage):
    """The reply to `GetTaskSet`, with the other changes since that worker's previous request."""

    # None if the task set is closed.
    task_set: OpenTaskSet | None
    open_task_set_ids: list[int]
    new_files: list[AddFile]


ToWorker = WorkerSetup | TaskSetDetails | Response
