"""Compares the files on a context's executors with the blocks that its driver has registered."""

import os
from contextlib import suppress
from pathlib import Path

from tests.polling import wait_until


def list_executor_files(sc):
    """Return the size of each block and temporary file, by executor id and relative path."""
    sizes = {}
    for executor_directory in Path(sc._driver.scratch_dir).glob("executor-*"):
        executor_id = executor_directory.name.removeprefix("executor-")
        for subdirectory in ("blocks", "temp"):
            for directory, _, names in os.walk(executor_directory / subdirectory):
                for path in (Path(directory, name) for name in names):
                    with suppress(FileNotFoundError):
                        sizes[executor_id, str(path.relative_to(executor_directory))] = path.lstat().st_size
    return sizes


def count_executor_bytes(sc):
    return sum(list_executor_files(sc).values())


def list_registered_blocks(sc):
    """Return the keys of `list_executor_files` that the scheduler has a record of."""
    master = sc._driver._scheduler.block_manager_master

    async def list_blocks():
        cached_blocks = {
            (executor_id, f"blocks/cache-{cache_id}/{partition}")
            for executor_id, blocks in master.cache_tracker.blocks_by_executor.items()
            for cache_id, partition in blocks
        }
        return cached_blocks | {
            (output.executor_id, f"blocks/shuffle-{shuffle.id}/{output.task_id}")
            for shuffle in master.map_output_tracker.shuffles.values()
            for output in shuffle.map_statuses
            if output and output.offsets[-1]
        }

    return sc._driver._thread.run_coroutine(list_blocks())


def wait_for_registered_files(sc):
    """Wait until the executors' files, other than blobs, are exactly the registered blocks."""

    def are_files_registered():
        return {key for key in list_executor_files(sc) if "/blob-" not in key[1]} == list_registered_blocks(
            sc
        )

    wait_until(are_files_registered, "the executors to hold exactly the registered blocks")
