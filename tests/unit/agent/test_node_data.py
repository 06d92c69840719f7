"""Listing node-local files, and reading them from another node."""

from types import SimpleNamespace

import pytest

from sparkish.errors import MissingFileError
from sparkish.storage.listing import InputLister
from sparkish.wire.executor_protocol import ListNodeFiles
from sparkish_agent.blocks.node_listing import list_node_files
from sparkish_agent.blocks.node_reader import RemoteNodeFile


def test_listing_follows_links_includes_broken_ones_and_stops_at_cycles(tmp_path):
    (tmp_path / "june").mkdir()
    (tmp_path / "june" / "log").write_text("rows")
    (tmp_path / "latest").symlink_to("june")
    (tmp_path / "june" / "up").symlink_to("..")
    (tmp_path / "dangling").symlink_to("nowhere")
    [listing] = list_node_files(ListNodeFiles(0, str(tmp_path)), "n1")
    names = [file.path.removeprefix(f"{tmp_path}/") for file in listing.files]
    assert names == ["dangling", "june/log", "latest/log"]


def test_a_node_local_file_may_be_appended_to_but_not_replaced(tmp_path):
    log_path = tmp_path / "log"
    log_path.write_text("monday\n")
    lister = InputLister(
        {}, str(tmp_path), lambda prefix: list_node_files(ListNodeFiles(0, prefix), "n1")[0].files
    )
    [listed_file] = lister.list_files(str(log_path))
    log_path.write_text("monday\nlater\n")
    with log_path.open("rb") as stream:
        listed_file.require_unchanged(stream)
    log_path.write_text("tuesday\nlater\n")
    with log_path.open("rb") as stream, pytest.raises(OSError, match=r"file://n1/.* truncated or replaced"):
        listed_file.require_unchanged(stream)


def open_remote_file(path):
    def read_range(address, name, offset, length):
        try:
            content = path.read_bytes()
        except OSError as error:
            # `BlockClient` raises this for every error that the agent reports.
            raise FileNotFoundError(str(error)) from None
        return content[offset : offset + length], len(content)

    driver = SimpleNamespace(locate_node_data_server=lambda host: SimpleNamespace(address="agent"))
    return RemoteNodeFile(
        "n1", str(path), SimpleNamespace(read_range=read_range), driver, lambda peer, size: None
    )


def test_a_remote_file_that_shrinks_during_a_read_is_an_error(tmp_path):
    (tmp_path / "log").write_text("monday\ntuesday\n")
    stream = open_remote_file(tmp_path / "log")
    assert stream.read(7) == b"monday\n"
    (tmp_path / "log").write_text("")
    with pytest.raises(OSError, match="log on node n1 was truncated or replaced"):
        stream.read()


def test_only_an_absent_remote_file_is_reported_as_missing(tmp_path):
    with pytest.raises(MissingFileError, match="absent from node n1"):
        open_remote_file(tmp_path / "absent")
    with pytest.raises(OSError, match="Is a directory") as error:
        open_remote_file(tmp_path)
    assert not isinstance(error.value, MissingFileError)
