"""Downloads blobs from the driver, and blocks from a decommissioning executor, into the block manager."""

import asyncio
import errno
import itertools
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from sparkish.wire import executor_protocol
from sparkish.wire.agent_config import AgentConfig
from sparkish.wire.block_protocol import READ_TO_END, format_blob_block_name, parse_block_name
from sparkish_agent.blocks.block_client import RETRY_DELAYS_SECONDS, BlockClient
from sparkish_agent.blocks.block_io import read_buffers
from sparkish_agent.blocks.block_manager import BlockManager
from sparkish_agent.blocks.temp_files import TempFiles

# None for success, or else the arguments of an `OSError`.
FetchResult = tuple[int | None, str] | None
# The names of blocks to download, each with its cache id if it is evictable. Evictable blocks come last.
_BlockRequests = dict[str, int | None]


class _NoSpaceError(Exception):
    """There is no space for the remaining blocks of a download, which are all evictable."""


class BlockDownloader:
    """Runs each download on a thread. All other methods, and all state changes, run on the event loop."""

    def __init__(
        self,
        config: AgentConfig,
        registration: executor_protocol.RegistrationReply,
        block_manager: BlockManager,
    ) -> None:
        self._config = config
        self._registration = registration
        self._block_manager = block_manager
        self._loop = asyncio.get_running_loop()
        self._download_ids = itertools.count()
        # The callbacks of the workers that wait for each blob.
        self._blob_callbacks: dict[str, list[Callable[[FetchResult], None]]] = {}
        self._deleted_during_download: set[str] = set()

    def fetch_blob(self, blob: str, callback: Callable[[FetchResult], None]) -> None:
        """Call `callback` when the executor has `blob` or has failed to get it. Requests share a download."""
        if blob in self._blob_callbacks:
            self._blob_callbacks[blob].append(callback)
        elif os.path.exists(f"{self._config.blocks_directory}/{format_blob_block_name(blob)}"):
            callback(None)
        elif self._registration.blob_directory is not None:
            callback(self._link_blob(blob))
        else:
            self._blob_callbacks[blob] = [callback]
            # No timeout: the driver cannot respond while its script holds the GIL.
            self._start_download(
                self._registration.blob_address,
                {format_blob_block_name(blob): None},
                None,
                partial(self._finish_blob_download, blob),
            )

    def handle_deletion(self, group_name: str) -> None:
        """Discard the running download of the blob `group_name`, if there is one."""
        if group_name in self._blob_callbacks:
            self._deleted_during_download.add(group_name)

    def pull_blocks(
        self,
        request: executor_protocol.PullBlocks,
        send_to_driver: Callable[[object], None],
        retry_count: int = 0,
    ) -> None:
        """Migrate the blocks in `request` to this executor, and send `BlocksPulled`.

        It fails unless every pinned block arrives. Empty map outputs and evicted blocks may be absent.
        """

        def finish_pull(download: asyncio.Future[dict[str, str]]) -> None:
            try:
                temp_names = download.result()
                if any(name.startswith("cache-") for name in set(request.required_names) - temp_names.keys()):
                    if retry_count == len(RETRY_DELAYS_SECONDS):
                        raise FileNotFoundError("the source does not have a pinned block")
                    delay = RETRY_DELAYS_SECONDS[retry_count]
                    self._loop.call_later(delay, self.pull_blocks, request, send_to_driver, retry_count + 1)
                    return
                for name, temp_name in temp_names.items():
                    if name.startswith("shuffle-"):
                        self._block_manager.publish_block(name, temp_name)
                    else:
                        self._block_manager.stage_cached_block(request.ticket, name, temp_name)
            except OSError:
                send_to_driver(executor_protocol.BlocksPulled(request.request_id, succeeded=False))
            else:
                send_to_driver(executor_protocol.BlocksPulled(request.request_id, succeeded=True))

        blocks: _BlockRequests = dict.fromkeys(request.required_names)
        blocks |= {name: parse_block_name(name)[0] for name in request.optional_names}
        self._start_download(request.source.address, blocks, self._registration.fetch_timeout, finish_pull)

    def _link_blob(self, blob: str) -> FetchResult:
        """Publish a symbolic link to the driver's file of `blob`, in place of a copy on the same disk.

        The link's deletion signals workers to free the value.
        """
        source = f"{self._registration.blob_directory}/{format_blob_block_name(blob)}"
        temp_name = f"link.{blob}"
        if not os.path.exists(source):
            return _build_missing_blob_result(blob)
        try:
            os.symlink(source, f"{self._config.temp_directory}/{temp_name}")
            self._block_manager.publish_block(format_blob_block_name(blob), temp_name)
        except OSError as error:
            self._block_manager.delete_temp_files("link")
            return _build_error_result(blob, error)
        return None

    def _finish_blob_download(self, blob: str, download: asyncio.Future[dict[str, str]]) -> None:
        result = None
        try:
            if not (temp_names := download.result()):
                result = _build_missing_blob_result(blob)
            # If the blob was deleted meanwhile, the worker finds no file and repeats its request.
            elif blob not in self._deleted_during_download:
                self._block_manager.publish_block(*temp_names.popitem())
        except OSError as error:
            result = _build_error_result(blob, error)
        self._deleted_during_download.discard(blob)
        for callback in self._blob_callbacks.pop(blob):
            callback(result)

    def _start_download(
        self,
        address: str,
        blocks: _BlockRequests,
        timeout: float | None,
        on_done: Callable[[asyncio.Future[dict[str, str]]], None],
    ) -> None:
        """Download `blocks` on a thread, and call `on_done` with the future of `_download_blocks`.

        The temporary files that `on_done` neither publishes nor stages are deleted.
        """
        owner = f"download-{next(self._download_ids)}"
        download = self._loop.run_in_executor(None, self._download_blocks, owner, address, blocks, timeout)
        download.add_done_callback(on_done)
        download.add_done_callback(lambda _: self._block_manager.delete_temp_files(owner))

    def _download_blocks(
        self, owner: str, address: str, blocks: _BlockRequests, timeout: float | None
    ) -> dict[str, str]:
        """Return the temporary file name of each block that exists and fits. This runs on a thread."""

        async def reserve_space(used_bytes: int, requested_bytes: int, cache_id: int | None) -> bool:
            return self._block_manager.reserve_space(owner, used_bytes, requested_bytes, cache_id)

        def request_space(used_bytes: int, requested_bytes: int, cache_id: int | None) -> bool:
            reservation = reserve_space(downloaded_bytes + used_bytes, requested_bytes, cache_id)
            return asyncio.run_coroutine_threadsafe(reservation, self._loop).result()

        temp_files = TempFiles(self._config.temp_directory, request_space)
        client = BlockClient(self._config, timeout)
        temp_names, downloaded_bytes = {}, 0
        ranges = [(name, 0, READ_TO_END) for name in blocks]
        try:
            with suppress(_NoSpaceError), client.request_ranges(address, ranges) as connection:
                for name, cache_id in blocks.items():
                    try:
                        length = connection.read_range_header()
                    except FileNotFoundError:
                        continue
                    with temp_files.create_file(owner) as file:
                        buffers = read_buffers(connection.stream, length)
                        if not all(file.write_if_space(data, cache_id) for data in buffers):
                            raise _NoSpaceError
                        file.transfer_ownership()
                    temp_names[name] = file.temp_name
                    downloaded_bytes += length
        finally:
            client.close()
        return temp_names


def _build_missing_blob_result(blob: str) -> FetchResult:
    return errno.ENOENT, f"the driver no longer has {blob}"


def _build_error_result(blob: str, error: OSError) -> FetchResult:
    # To the worker, ENOENT would mean that the blob has been destroyed.
    error_number = errno.EIO if error.errno in (None, errno.ENOENT) else error.errno
    return error_number, f"cannot fetch {blob} from the driver: {error}"
