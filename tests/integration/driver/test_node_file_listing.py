"""The driver lists node data through the agent that serves it, whenever that agent registers."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from sparkish.backends.base import ExecutorBackend
from sparkish.settings.launch_context import launch_context
from sparkish.settings.runtime import NODE_DATA_TIMEOUT
from sparkish.wire.agent_config import AgentConfig
from sparkish.wire.sockets import Sockets


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    """Install a backend that expects a node data server on `node-1`, and return the node data directory."""
    directory = tmp_path / "data"
    directory.mkdir()

    class NodeDataBackend(ExecutorBackend):
        app_uid, executor_cores, executor_memory, total_cores = "app", 1, 1 << 30, 1
        node_data_path, node_data_hosts = str(directory), ["node-1"]
        start = set_demand = lambda *_: None

        def __init__(self, conf, scratch):
            super().__init__(conf, scratch)
            self.sockets = Sockets.open(f"{scratch}/tasks.sock", f"{scratch}/blobs.sock", None)

        def close(self):
            self.sockets.close()

    monkeypatch.setattr(launch_context, "backend_factory", NodeDataBackend)
    return directory


def test_listing_waits_for_the_node_data_server(make_context, data_directory, tmp_path):
    (data_directory / "rows.txt").write_text("abc")
    driver = make_context()._driver
    config = AgentConfig(
        executor_id="server",
        host="node-1",
        rack=None,
        cores=0,
        driver_address=f"{driver.scratch_dir}/tasks.sock",
        listen_address=f"{driver.scratch_dir}/server.sock",
        scratch=str(tmp_path / "scratch"),
        node_data_path=str(data_directory),
        description="the node data server",
    )
    with ThreadPoolExecutor() as thread_pool:
        listing = thread_pool.submit(driver.list_node_files)
        with subprocess.Popen([sys.executable, "-m", "sparkish_agent", msgspec.json.encode(config)]) as agent:
            try:
                [file] = listing.result()
            finally:
                agent.kill()
    assert (file.host, file.path, file.size) == ("node-1", str(data_directory / "rows.txt"), 3)


def test_listing_times_out_without_a_node_data_server(make_context):
    driver = make_context(conf={NODE_DATA_TIMEOUT.key: "1s"})._driver
    with pytest.raises(OSError, match="on node node-1: its node data server did not respond within 1 s"):
        driver.list_node_files()
