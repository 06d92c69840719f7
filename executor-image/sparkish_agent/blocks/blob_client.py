"""A worker's access to the driver's blobs: large code and data, broadcasts and added files."""

import io
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import BinaryIO

from sparkish.wire.agent_config import AgentConfig
from sparkish.wire.block_protocol import READ_TO_END, format_blob_block_name
from sparkish.wire.executor_protocol import RegistrationReply
from sparkish_agent.blocks.block_client import BlockClient
from sparkish_agent.blocks.block_io import read_buffers, read_exactly
from sparkish_agent.blocks.temp_files import TempFile
from sparkish_agent.driver_client import DriverClient

DELETION_CHECK_INTERVAL_SECONDS = 0.25
_MAX_DELETION_CHECKS = 64
# Each further attempt follows an `unpersist` of the broadcast that raced with the previous one.
_MAX_OPEN_ATTEMPTS = 10


class BlobClient:
    """Opens blobs from this executor's copies, which the agent downloads, or reads them from the driver.

    It also detects the deletion of a copy, by polling, so that the worker can free the broadcast's value.
    """

    def __init__(
        self,
        config: AgentConfig,
        registration: RegistrationReply,
        driver: DriverClient,
        create_temp_file: Callable[[], TempFile],
    ) -> None:
        self._create_temp_file = create_temp_file
        self._config = config
        self._registration = registration
        self._driver = driver
        self._pid = os.getpid()
        # No timeout: the driver cannot respond while its script holds the GIL.
        self._block_client = BlockClient(config, timeout=None)
        # A child of `multiprocessing` that reads a broadcast must not share the parent's connection.
        os.register_at_fork(after_in_child=self._block_client.close)
        # The deletion callback of each watched blob, least recently checked first.
        self.deletion_callbacks: dict[str, Callable[[], None]] = {}
        self._next_check_time = 0.0

    def open_blob(self, blob: str) -> BinaryIO:
        """Open `blob` for reading. Raise `FileNotFoundError` if the driver has deleted it."""
        # A forked child has no connection to the agent.
        for _ in range(_MAX_OPEN_ATTEMPTS if os.getpid() == self._pid else 0):
            try:
                return open(self._get_path(blob), "rb")
            except FileNotFoundError:
                pass
            self._driver.fetch_blob(blob)
        return io.BytesIO(self.read_blob(blob, 0, READ_TO_END))

    def read_blob(self, blob: str, offset: int, length: int) -> bytes:
        """Read a range from the driver's copy, without storing the blob on this executor."""
        if self._registration.blob_directory is None:
            data, _ = self._block_client.read_range(
                self._registration.blob_address, format_blob_block_name(blob), offset, length
            )
            return data if length == READ_TO_END else read_exactly(io.BytesIO(data), length)
        with open(f"{self._registration.blob_directory}/{format_blob_block_name(blob)}", "rb") as file:
            file.seek(offset)
            return file.read() if length == READ_TO_END else read_exactly(file, length)

    @contextmanager
    def provide_path(self, blob: str) -> Iterator[str]:
        """Yield the path of a copy that lasts until the context exits, for a blob that is read only once."""
        if self._registration.blob_directory is not None:
            yield f"{self._registration.blob_directory}/{format_blob_block_name(blob)}"
            return
        with self._create_temp_file() as file:
            with self._block_client.request_ranges(
                self._registration.blob_address, [(format_blob_block_name(blob), 0, READ_TO_END)]
            ) as connection:
                file.writelines(read_buffers(connection.stream, connection.read_range_header()))
            yield file.path

    def watch_blob(self, blob: str, on_deletion: Callable[[], None]) -> None:
        """Call `on_deletion` from a later check, once the executor's copy of `blob` is deleted."""
        self.check_deletions()
        self.deletion_callbacks[blob] = on_deletion

    def check_deletions_if_due(self) -> None:
        if time.monotonic() >= self._next_check_time:
            self.check_deletions()

    def check_deletions(self) -> None:
        """Check a bounded number of blobs, so that thousands of live broadcasts do not slow each stage."""
        self._next_check_time = time.monotonic() + DELETION_CHECK_INTERVAL_SECONDS
        for blob in list(islice(self.deletion_callbacks, _MAX_DELETION_CHECKS)):
            # Another thread of the task may be checking it.
            if (on_deletion := self.deletion_callbacks.pop(blob, None)) is None:
                continue
            if os.path.exists(self._get_path(blob)):
                self.deletion_callbacks[blob] = on_deletion
            else:
                on_deletion()

    def _get_path(self, blob: str) -> str:
        return f"{self._config.blocks_directory}/{format_blob_block_name(blob)}"
