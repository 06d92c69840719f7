"""The implementation of `TaskRuntime`, through which a task reaches blocks, blobs and the driver."""

import io
import os
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, NoReturn

from sparkish.compute.runtime import TaskInterrupt
from sparkish.model.locality import Locality
from sparkish.model.reports import CommitDenied, FetchFailed, MapOutput, TaskMetrics, TaskReport
from sparkish.model.resources import GPU, assign_slot_addresses
from sparkish.model.slots import MAX_SHUFFLE_BUFFER_BYTES, SHUFFLE_BUFFER_FRACTION
from sparkish.util.cuda import VISIBLE_DEVICES_VARIABLE, build_gpu_environment
from sparkish.wire.agent_config import AgentConfig
from sparkish.wire.executor_protocol import Peer, RegistrationReply
from sparkish.wire.transport.framing import MAX_FRAME_BYTES
from sparkish_agent.blocks.blob_client import BlobClient
from sparkish_agent.blocks.block_client import BlockClient
from sparkish_agent.blocks.cache_client import CacheClient
from sparkish_agent.blocks.node_reader import LocalNodeFile, RemoteNodeFile
from sparkish_agent.blocks.shared_files import SharedFiles
from sparkish_agent.blocks.shuffle import MapOutputWriter, ShuffleReader, ShuffleUnavailableError
from sparkish_agent.blocks.temp_files import TempFile, TempFiles
from sparkish_agent.driver_client import DriverClient

_NODE_FILE_BUFFER_BYTES = 256 << 10
# The total size of a stage's messages at one barrier, since each task receives them all in one frame.
_MAX_BARRIER_BYTES = MAX_FRAME_BYTES // 2


class WorkerRuntime:
    """The one `TaskRuntime` of a worker process. That protocol documents the methods.

    `Worker` writes the fields that describe the current task and task set. The task writes
    `accumulator_updates`, and this class writes `metrics`, `map_output` and `interrupt_report`. `Worker`
    builds the task's report from those four, and then calls `reset_task_state`.
    """

    def __init__(
        self, config: AgentConfig, registration: RegistrationReply, driver: DriverClient, slot: int
    ) -> None:
        self.executor_id = config.executor_id
        self.host = config.host
        self.rack = config.rack
        self.cpus = registration.task_cpus
        self.resource_addresses: Mapping[str, list[str]] = assign_slot_addresses(
            registration.conf, config.resource_addresses, slot
        )
        self.gpu_environment: Mapping[str, str] = _build_slot_environment(
            config, registration.conf, self.resource_addresses
        )
        self.memory_budget = registration.memory_budget
        self.spill_directory = config.get_spill_directory(slot)
        self.conf: Mapping[str, str] = registration.conf
        self._config = config
        self._driver = driver
        self._block_client = BlockClient(config, registration.fetch_timeout)
        self._temp_files = TempFiles(
            config.temp_directory, lambda *request: driver.reserve_space(self.task_id, *request)
        )
        self._shuffle_reader = ShuffleReader(
            config.executor_id, config.blocks_directory, self._block_client, driver, self._count_read
        )
        self._cache_client = CacheClient(
            config, driver, self._block_client, self._temp_files, self._count_read
        )
        self.blob_client = BlobClient(
            config, registration, driver, lambda: self._temp_files.create_file(self.task_id)
        )
        self.shared_files = SharedFiles(config, registration, self.blob_client)
        self.files_directory = self.shared_files.directory
        self.open_blob = self.blob_client.open_blob
        self.read_blob = self.blob_client.read_blob
        self.watch_blob = self.blob_client.watch_blob
        self.close_files = self._temp_files.close_files

        self.task_id = self.partition = self.attempt = 0
        self.stage_id = self.stage_attempt = self.num_partitions = 0
        self.task_set_id = -1
        self.is_barrier = False
        self.locality = Locality.ANY
        self.properties: Mapping[str, str] = {}
        self.reset_task_state()

    def reset_task_state(self) -> None:
        self.accumulator_updates = b""
        self.metrics: TaskMetrics | None = None
        self.map_output: MapOutput | None = None
        # Replaces the task's result, even if user code catches the interrupt and continues without some rows.
        self.interrupt_report: TaskReport | None = None
        # Other variables persist, but one task's change to these would give later tasks another slot's GPU.
        if self.gpu_environment:
            os.environ.update(self.gpu_environment)

    def create_shuffle_writer(self, shuffle_id: int) -> MapOutputWriter:
        def record_map_output(output: MapOutput) -> None:
            self.map_output = output
            self.get_metrics().shuffle_bytes_written = sum(output.sizes)

        buffer_bytes = min(MAX_SHUFFLE_BUFFER_BYTES, int(self.memory_budget * SHUFFLE_BUFFER_FRACTION))
        return MapOutputWriter(shuffle_id, self.task_id, self._temp_files, buffer_bytes, record_map_output)

    def read_shuffle(self, shuffle_id: int, reducer: int) -> Iterator[bytes]:
        return self.read_shuffle_range(shuffle_id, range(reducer, reducer + 1), None)

    def read_shuffle_range(self, shuffle_id: int, reducers: range, maps: range | None) -> Iterator[bytes]:
        try:
            yield from self._shuffle_reader.read_range(shuffle_id, reducers, maps)
        except ShuffleUnavailableError as error:
            map_partition, executor_id = error.block[:2] if error.block else (None, None)
            self._interrupt_task(
                FetchFailed(self.task_id, 0.0, shuffle_id, map_partition, executor_id, str(error))
            )

    def is_cached(self, cache_id: int, partition: int) -> bool:
        return self._cache_client.has_block((cache_id, partition))

    def read_cached(self, cache_id: int, partition: int) -> Iterator[bytes] | None:
        return self._cache_client.read_block(self.task_id, (cache_id, partition))

    def write_cached(
        self, cache_id: int, partition: int, is_pinned: bool, chunks: Iterator[bytes]
    ) -> Iterator[bytes]:
        return self._cache_client.write_block(
            self.task_id, (cache_id, partition), is_pinned, self._abort_if_interrupted(chunks)
        )

    def _abort_if_interrupted(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Yield `chunks`, and then raise if user code caught a fetch failure: the block would lack rows."""
        yield from chunks
        if self.interrupt_report is not None:
            raise TaskInterrupt

    def create_spill_file(self) -> BinaryIO:
        return _SpillFile(self._temp_files.create_unlinked_file(self.task_id), self.get_metrics())

    def open_node_file(self, host: str, path: str) -> BinaryIO:
        if host == self.host and self._config.node_data_path is not None:
            return io.BufferedReader(LocalNodeFile(path, self._count_node_read), _NODE_FILE_BUFFER_BYTES)
        remote_file = RemoteNodeFile(host, path, self._block_client, self._driver, self._count_node_read)
        return io.BufferedReader(remote_file, _NODE_FILE_BUFFER_BYTES)

    def claim_commit(self) -> None:
        if self.interrupt_report is not None or not self._driver.request_commit_permission(self.task_id):
            self._interrupt_task(self.interrupt_report or CommitDenied(self.task_id))

    def wait_at_barrier(self, message: str) -> list[str]:
        size, limit = len(message.encode()), _MAX_BARRIER_BYTES // self.num_partitions
        if size > limit:
            raise ValueError(
                f"A message of {size} bytes is over this barrier stage's limit of {limit} bytes per task"
            )
        return self._driver.wait_at_barrier(self.task_id, message)

    def get_barrier_hosts(self) -> list[str] | None:
        return self._driver.get_barrier_hosts(self.task_set_id)

    def get_metrics(self) -> TaskMetrics:
        """Return the task's metrics, creating them on first use. Most short tasks have none to send."""
        if self.metrics is None:
            self.metrics = TaskMetrics()
        return self.metrics

    def _count_read(self, source: Peer | None, size: int) -> None:
        """Add `size` bytes to the read metric for the locality of `source`. None is this executor."""
        metrics = self.get_metrics()
        if source is None or source.host == self.host:
            metrics.bytes_read_within_node += size
        elif source.rack == self.rack:
            metrics.bytes_read_within_zone += size
        else:
            metrics.bytes_read_across_zones += size

    def _count_node_read(self, source: Peer | None, size: int) -> None:
        self._count_read(source, size)
        self.get_metrics().node_data_bytes += size

    def _interrupt_task(self, interrupt_report: TaskReport) -> NoReturn:
        """End the task, with `interrupt_report` in place of a result."""
        self.interrupt_report = interrupt_report
        raise TaskInterrupt


def _build_slot_environment(
    config: AgentConfig, conf: Mapping[str, str], slot_addresses: Mapping[str, list[str]]
) -> dict[str, str]:
    """Return the variables that select the GPUs of a slot's tasks. `spark.executorEnv` overrides them."""
    if (value := conf.get(f"spark.executorEnv.{VISIBLE_DEVICES_VARIABLE}")) is not None:
        return {VISIBLE_DEVICES_VARIABLE: value} if GPU in slot_addresses else {}
    # Tasks that request no GPU share the executor's. No container restricts a local executor to those.
    executor_gpus = config.resource_addresses.get(GPU) if config.driver_pid else None
    return build_gpu_environment(slot_addresses.get(GPU, executor_gpus))


class _SpillFile(io.BufferedRandom):
    """A buffered temporary file that adds its writes to `metrics.bytes_spilled`."""

    def __init__(self, raw: TempFile, metrics: TaskMetrics) -> None:
        super().__init__(raw)
        self._metrics = metrics

    def write(self, data: Any, /) -> int:
        byte_count = super().write(data)
        self._metrics.bytes_spilled += byte_count
        return byte_count
