"""Connects the block manager to the messages of the workers and of the driver."""

import asyncio
from collections.abc import Callable

from sparkish.model.reports import TaskFailed, TaskReport, TaskSucceeded
from sparkish.util.scratch_file import DISK_CHECK_INTERVAL_SECONDS
from sparkish.wire import executor_protocol
from sparkish.wire.agent_config import AgentConfig
from sparkish.wire.block_protocol import format_block_name
from sparkish_agent.blocks.block_manager import BlockManager
from sparkish_agent.blocks.disk_budget import DiskBudget
from sparkish_agent.blocks.downloader import BlockDownloader
from sparkish_agent.blocks.temp_files import MAP_OUTPUT_SUFFIX

SendMessage = Callable[[object], None]


class BlockService:
    """Translates messages to calls of the `BlockManager` and the `BlockDownloader`, on the event loop."""

    def __init__(
        self,
        config: AgentConfig,
        registration: executor_protocol.RegistrationReply,
        send_to_driver: SendMessage,
    ) -> None:
        self._config = config
        self._send_to_driver = send_to_driver
        self._loop = asyncio.get_running_loop()
        budget = DiskBudget(
            config.disk_root or config.scratch,
            (config.blocks_directory, config.temp_directory),
            min(filter(None, (config.disk_limit, registration.disk_limit)), default=None),
            self._loop.time,
        )
        self.manager = BlockManager(
            config,
            budget,
            lambda blocks: send_to_driver(executor_protocol.BlocksEvicted(blocks)),
            self._run_in_background,
        )
        self._downloader = BlockDownloader(config, registration, self.manager)
        self._check_disk()

    def close(self) -> None:
        self._disk_check_timer.cancel()

    def handle_driver_message(self, message: executor_protocol.BlockInstruction) -> None:
        match message:
            case executor_protocol.PublishBlocks():
                self.manager.resolve_ticket(message.ticket, message.names, message.pinned_cache_ids)
            case executor_protocol.PinCache():
                self.manager.pin_cache(message.cache_id)
                self._send_to_driver(executor_protocol.CachePinned(message.cache_id))
            case executor_protocol.DeleteBlockGroup():
                self.manager.delete_group(message.group)
                self._downloader.handle_deletion(message.group)
            case executor_protocol.DeleteBlocks():
                self.manager.delete_blocks(message.names)
            case executor_protocol.PullBlocks():
                self._downloader.pull_blocks(message, self._send_to_driver)

    def handle_worker_message(
        self, message: executor_protocol.FromWorker, send_to_worker: SendMessage
    ) -> None:
        """Apply `message` to the blocks, and forward it to the driver unless it is for the agent."""
        match message:
            case TaskSucceeded():
                self._send_to_driver(self._finish_task(message))
            case executor_protocol.ReserveSpace(worker, task_id, used_bytes, requested_bytes, cache_id):
                is_granted = self.manager.reserve_space(str(task_id), used_bytes, requested_bytes, cache_id)
                send_to_worker(executor_protocol.Response(worker, is_granted))
            case executor_protocol.FetchBlob(worker, blob):
                self._downloader.fetch_blob(
                    blob, lambda result: send_to_worker(executor_protocol.Response(worker, result))
                )
            case executor_protocol.CommitCachedBlock():
                if self._stage_block(message):
                    self._send_to_driver(message)
                else:
                    send_to_worker(executor_protocol.Response(message.worker_id, False))
            case _:
                if isinstance(message, TaskReport):
                    self.manager.delete_temp_files(str(message.task_id))
                self._send_to_driver(message)

    def _finish_task(self, report: TaskSucceeded) -> TaskReport:
        """Publish the task's map output. Return `report`, or a failure if the output cannot be stored."""
        task_id, output = report.task_id, report.map_output
        self.manager.release_space(str(task_id))
        if output is not None and output.reducers:
            name = format_block_name("shuffle", output.shuffle_id, task_id)
            try:
                self.manager.publish_block(name, f"{task_id}.{MAP_OUTPUT_SUFFIX}")
            except OSError as error:
                self.manager.delete_temp_files(str(task_id))
                summary = f"Cannot store the task's map output on {self._config.description}: {error}"
                return TaskFailed(task_id, report.duration_seconds, summary, metrics=report.metrics)
        return report

    def _stage_block(self, request: executor_protocol.CommitCachedBlock) -> bool:
        """Hold the offered block until the driver decides. Return False if it is missing or does not fit.

        A small block was written without a reservation, so its space is checked here.
        """
        ticket, name = request.temp_name, format_block_name("cache", *request.block)
        try:
            self.manager.stage_cached_block(ticket, name, request.temp_name)
        except FileNotFoundError:
            return False
        if self.manager.evict_to_fit(None if request.is_pinned else request.block[0]):
            return True
        self.manager.resolve_ticket(ticket, ())
        return False

    def _check_disk(self) -> None:
        """Evict blocks if necessary, and schedule the next check.

        The driver, other executors and other programs fill the same disk without a reservation.
        """
        self._disk_check_timer = self._loop.call_later(DISK_CHECK_INTERVAL_SECONDS, self._check_disk)
        self.manager.evict_to_fit()

    def _run_in_background(self, work: Callable[[], object], callback: Callable[[], None]) -> None:
        self._loop.run_in_executor(None, work).add_done_callback(lambda _: callback())
