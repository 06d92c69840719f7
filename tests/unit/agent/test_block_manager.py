"""The block manager, the disk budget, block migration and map output files, on a real directory."""

import asyncio
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from sparkish.wire import sockets
from sparkish.wire.agent_config import AgentConfig
from sparkish.wire.block_server import BlockServerConnection
from sparkish.wire.executor_protocol import Peer, PullBlocks
from sparkish.wire.transport.channel import start_server
from sparkish_agent.blocks.block_io import CHUNK_HEADER, read_chunks
from sparkish_agent.blocks.block_manager import BlockManager
from sparkish_agent.blocks.disk_budget import DiskBudget
from sparkish_agent.blocks.downloader import BlockDownloader
from sparkish_agent.blocks.shuffle import MapOutputWriter
from sparkish_agent.blocks.temp_files import TempFiles

MIB, GIB = 1 << 20, 1 << 30


class ExecutorHarness:
    """A block manager whose limit leaves space for eight blocks of 1 MiB."""

    def __init__(self, scratch):
        config = AgentConfig(
            executor_id="1",
            host="host",
            rack=None,
            cores=1,
            driver_address="",
            listen_address="",
            scratch=str(scratch),
            description="executor 1",
        )
        self.config = config
        self.blocks_directory, self.temp_directory = (
            Path(config.blocks_directory),
            Path(config.temp_directory),
        )
        self.blocks_directory.mkdir()
        self.temp_directory.mkdir()
        self.now, self.evictions = 0.0, []
        budget = DiskBudget(
            config.scratch,
            (config.blocks_directory, config.temp_directory),
            10 * MIB + 65536,
            lambda: self.now,
        )
        self.manager = BlockManager(
            config, budget, self.evictions.extend, lambda work, callback: (work(), callback())
        )

    def stage_block(self, name, ticket):
        (self.temp_directory / ticket).write_bytes(os.urandom(MIB))
        self.manager.stage_cached_block(ticket, name, ticket)

    def fill_cache(self, cache_id, block_count, is_pinned=False):
        for partition in range(block_count):
            self.stage_block(name := f"cache-{cache_id}/{partition}", "1.0")
            self.manager.resolve_ticket("1.0", [name], [cache_id] * is_pinned)

    def list_blocks(self):
        return sorted(
            str(path.relative_to(self.blocks_directory)) for path in self.blocks_directory.glob("*/*")
        )


@pytest.fixture
def executor(tmp_path):
    return ExecutorHarness(tmp_path)


def test_a_block_is_readable_only_once_the_driver_accepts_it(executor):
    executor.stage_block("cache-0/0", "1.0")
    executor.stage_block("cache-0/1", "2.0")
    executor.manager.delete_temp_files("1")
    assert executor.list_blocks() == []
    executor.manager.resolve_ticket("1.0", ["cache-0/0"])
    executor.manager.resolve_ticket("2.0", [])
    assert (executor.list_blocks(), os.listdir(executor.temp_directory)) == (["cache-0/0"], [])
    assert executor.manager.stored_bytes == MIB
    executor.manager.delete_group("cache-0")
    assert (os.listdir(executor.blocks_directory), executor.manager.stored_bytes) == ([], 0)


def test_an_accepted_block_that_was_never_copied_is_reported_as_evicted(executor):
    executor.manager.resolve_ticket("from-2", ["cache-3/4"])
    assert executor.evictions == [(3, 4)]


def test_a_cache_evicts_others_only_if_that_makes_enough_space(executor):
    executor.fill_cache(0, 2)
    executor.fill_cache(1, 3, is_pinned=True)
    executor.fill_cache(2, 3)
    assert not executor.manager.reserve_space("9", 0, 3 * MIB, cache_id=2)
    assert executor.evictions == []
    assert executor.manager.reserve_space("9", 0, 2 * MIB, cache_id=2)
    assert executor.evictions == [(0, 0), (0, 1)]
    assert executor.manager.reserve_space("9", 0, 100 * MIB)
    assert executor.list_blocks() == ["cache-1/0", "cache-1/1", "cache-1/2"]


def test_an_eviction_is_not_reported_while_another_copy_of_the_block_is_pending(executor):
    executor.fill_cache(0, 1)
    executor.stage_block("cache-0/0", "2.0")
    executor.manager.reserve_space("9", 0, 100 * MIB)
    assert (executor.list_blocks(), executor.evictions) == ([], [])
    executor.manager.resolve_ticket("2.0", [])
    assert executor.evictions == [(0, 0)]


@pytest.mark.parametrize("is_published_late", [True, False])
def test_a_pull_retries_a_pinned_block_that_its_source_has_not_published(tmp_path_factory, is_published_late):
    source, target = (ExecutorHarness(tmp_path_factory.mktemp(name)) for name in ("source", "target"))
    address = f"{tmp_path_factory.mktemp('socket')}/blocks"
    source.stage_block("cache-0/0", "1.0")

    class PublishingConnection(BlockServerConnection):
        def handle_messages(self, messages):
            super().handle_messages(messages)
            if is_published_late:
                source.manager.resolve_ticket("1.0", ["cache-0/0"], [0])

    async def pull_block():
        listener = sockets.open_listener(address)
        server = await start_server(
            listener, None, lambda: PublishingConnection(None, source.config.blocks_directory)
        )
        reply = asyncio.get_running_loop().create_future()
        downloader = BlockDownloader(target.config, SimpleNamespace(fetch_timeout=60), target.manager)
        downloader.pull_blocks(
            PullBlocks(0, "t", Peer(address, "", None), ["cache-0/0"], []), reply.set_result
        )
        await reply
        server.close()
        return reply.result().succeeded

    assert asyncio.run(pull_block()) == is_published_late
    target.manager.resolve_ticket("t", ["cache-0/0"], [0])
    assert target.list_blocks() == ["cache-0/0"] * is_published_late


def test_other_files_in_the_scratch_directory_count_toward_the_limit(executor, tmp_path):
    executor.fill_cache(0, 8)
    assert executor.evictions == []
    (tmp_path / "installed-package").write_bytes(os.urandom(3 * MIB))
    executor.now += 1
    executor.manager.evict_to_fit()
    assert len(executor.list_blocks()) == 5


@pytest.mark.parametrize(
    ("total_gib", "free_gib", "used_gib", "shortfall_gib"),
    [(100, 21, 60, -1), (100, 19, 60, 1), (500, 20, 10, -5), (500, 10, 20, 5)],
)
def test_a_fifth_of_the_disk_stays_free_unless_other_data_has_nearly_filled_it(
    monkeypatch, total_gib, free_gib, used_gib, shortfall_gib
):
    status = SimpleNamespace(f_frsize=GIB, f_blocks=total_gib, f_bavail=free_gib)
    monkeypatch.setattr(os, "statvfs", lambda _: status)
    assert DiskBudget("/", (), None, float).compute_shortfall(used_gib * GIB, 0, 0) == shortfall_gib * GIB


@pytest.mark.parametrize(
    "chunk_size", [3 * MIB + 1, pytest.param(2 * GIB + MIB, marks=pytest.mark.slow, id="over-2-GiB")]
)
def test_a_map_output_has_every_byte_of_a_spilled_chunk(tmp_path, chunk_size):
    outputs = []
    writer = MapOutputWriter(0, 7, TempFiles(str(tmp_path), lambda *_: True), MIB, outputs.append)
    for reducer, chunk in ((1, b"before"), (0, b"other"), (1, bytes(chunk_size)), (1, b"after")):
        writer.write(reducer, chunk)
    writer.commit()
    assert outputs[0].sizes == [CHUNK_HEADER.size + 5, 3 * CHUNK_HEADER.size + 11 + chunk_size]
    (path,) = tmp_path.iterdir()
    with path.open("rb") as file:
        assert list(map(len, read_chunks(file, path.stat().st_size))) == [5, 6, chunk_size, 5]
    path.unlink()


def test_a_truncated_block_is_an_error(tmp_path):
    (path := tmp_path / "block").write_bytes(CHUNK_HEADER.pack(100) + bytes(50))
    for length in (58, 108):
        with path.open("rb") as file, pytest.raises(OSError, match="block"):
            list(read_chunks(file, length))
