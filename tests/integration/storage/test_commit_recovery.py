"""The leftovers of killed and legacy saves, readers during a commit, and the requests that S3 receives."""

import errno
import itertools
import json
import os
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from sparkish.errors import OutputError
from sparkish.storage import listing
from sparkish.storage.manifest import Manifest
from tests.integration.storage.fault_injection import (
    Fault,
    Killed,
    Output,
    add_hook,
    create_store,
)
from tests.unit.storage.helpers import create_lister, create_task

OLD_TABLE = [("k=1", b"old 1"), ("k=2", b"old 2")]
NEW_TABLE = [("k=1", b"new 1"), ("k=2", b"new 2")]
LEGACY_NAME = "_temporary-app-1-0123456789ab"
KILLED_NAME = "_temporary-killed-1-0123-overwrite"


@pytest.fixture
def output(request):
    return create_store(request, getattr(request, "param", "local")).create_output()


def write_files(output, contents):
    for name, content in contents.items():
        path = f"{output.directory}/{name}"
        output.filesystem.make_directory(os.path.dirname(path))
        with output.filesystem.create_file(path) as stream:
            stream.write(content)


def kill_after_first_file(output, mode, content):
    """Kill another app's save when it has published one of its files."""

    def kill_if_published():
        if len(list(Path(output.directory).glob("k=*/part-*"))) > len(OLD_TABLE):
            raise Killed

    with pytest.raises(Killed):
        output.save(("killed", 1), mode, content, kill_if_published)


@pytest.mark.parametrize("output", ["local", "s3"], indirect=True)
@pytest.mark.parametrize(("owner", "mode"), [(("app", 2), "create"), (("other", 1), "overwrite")])
def test_a_killed_legacy_commit_is_an_error_until_a_save_replaces_it(output, owner, mode):
    leftovers = {
        "_temporary.lock": LEGACY_NAME.encode(),
        f"{LEGACY_NAME}/_MARKER": b"",
        f"{LEGACY_NAME}/part-00002.7": b"staged",
        f"{LEGACY_NAME}.commit/part-00000": b"old",
        "part-00000": b"published",
        "part-00001": b"published",
    }
    write_files(output, leftovers)
    assert f"replaced are in {LEGACY_NAME}.commit" in output.read()
    with pytest.raises(FileExistsError):
        output.save(("other", 1), "create", [("", b"new")])
    with pytest.raises(OSError, match="is incomplete"):
        output.save(("other", 1), "append", NEW_TABLE)
    assert output.read_raw_files() == leftovers
    output.save(owner, mode, [("", b"new")])
    output.assert_clean([("", b"new")])


def test_an_append_undoes_the_commit_of_another_app_only_after_a_timeout(output):
    output.save(("old", 1), "create", OLD_TABLE)
    kill_after_first_file(output, "append", NEW_TABLE)
    output.save(("app", 1), "append", [("k=3", b"first")])
    assert output.read() == [*OLD_TABLE, ("k=3", b"first")]
    assert b"new 1" in output.read_raw_files().values()
    for path in Path(output.directory).glob("_temporary*"):
        os.utime(path, (0, path.stat().st_mtime - 3600))
    output.save(("app", 1), "append", [("k=3", b"second")])
    output.assert_clean([*OLD_TABLE, ("k=3", b"first"), ("k=3", b"second")])


def test_a_dynamic_overwrite_undoes_a_killed_one_of_the_same_partition(output):
    output.save(("old", 1), "create", OLD_TABLE)
    kill_after_first_file(output, "overwrite_partitions", NEW_TABLE)
    output.save(("app", 1), "overwrite_partitions", [("k=2", b"last")])
    output.assert_clean([OLD_TABLE[0], ("k=2", b"last")])


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_a_killed_save_does_not_make_a_retry_the_owner_of_foreign_data(output, mode):
    write_files(output, {"k=1/foreign": b"rows"})
    output.create_committer(("app", 1), mode, True).setup_job()
    with pytest.raises(FileExistsError):
        output.save(("app", 2), "create", NEW_TABLE)
    assert output.read() == [("k=1", b"rows")]


@pytest.mark.parametrize("suffix", ["", "/k=*"])
def test_a_listing_that_a_commit_overlaps_finds_one_version(output, monkeypatch, suffix):
    output.save(("old", 1), "create", OLD_TABLE)
    for call_index in itertools.count():
        # The length of the app's UID changes the size of `_SUCCESS`, whose time has a limited resolution.
        commit = Fault(call_index, partial(output.save, ("a" * (call_index + 1), 1), "overwrite", NEW_TABLE))
        hooked = add_hook(output.filesystem, commit), output.directory + suffix
        with monkeypatch.context() as patch:
            patch.setattr(listing, "resolve_url", lambda *_, result=hooked: result)
            files = create_lister().list_files(output.url + suffix, "recurse")
        assert [Path(file.path) for file in files] == sorted(Path(output.directory).glob("k=*/part-*"))
        if not commit.was_injected:
            break


def test_a_mount_that_cannot_rename_is_rejected_before_the_job(output, monkeypatch):
    def refuse_rename(source, target):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(os, "rename", refuse_rename)
    committer = output.create_committer(("app", 1), "create", False)
    with pytest.raises(OutputError, match="test rename there failed"), committer.abort_on_error():
        committer.setup_job()
    assert not os.path.exists(output.directory)


@pytest.mark.parametrize("output", ["s3"], indirect=True)
def test_an_overwrite_replaces_a_commit_whose_uploads_have_expired(output):
    output.save(("old", 1), "create", [("", b"old")])

    def kill_if_committed():
        if any(name.endswith(".committed") for name in output.read_raw_files()):
            raise Killed

    with pytest.raises(Killed):
        output.save(("killed", 1), "overwrite", [("", b"new")], kill_if_committed)
    output.filesystem.abort_uploads(output.filesystem.list_uploads(f"{output.directory}/"))
    assert "is incomplete" in output.read()
    output.save(("app", 1), "overwrite", [("", b"last")])
    output.assert_clean([("", b"last")])


@pytest.mark.parametrize("output", ["s3", "azure", "gcs"], indirect=True)
def test_an_object_store_publishes_only_the_reported_attempt_of_a_large_file(output):
    blocks = [bytes([index]) * (6 << 20) for index in range(3)]
    output.save(("old", 1), "create", [("", b"old")] * 3)
    committer = output.create_committer(("app", 1), "overwrite", False)
    committer.setup_job()
    parts = [committer.write_part(create_task(0), "", blocks), committer.write_part(create_task(1), "", [])]
    committer.write_part(create_task(0), "", [b"speculative"])
    assert output.read() == [("", b"old")] * 3
    committer.commit_job(parts)
    output.assert_clean([("", b"".join(blocks)), ("", b"")])


@pytest.mark.parametrize("output", ["s3"], indirect=True)
def test_s3_requests_neither_copy_nor_grow_with_the_old_partitions(output, monkeypatch):
    output.save(("old", 1), "create", [(f"k={index}", b"old") for index in range(12)])
    client, operations = output.filesystem.client, Counter()
    call_s3 = client.call_s3

    def count_request(operation, *arguments, **parameters):
        operations[operation] += 1
        return call_s3(operation, *arguments, **parameters)

    monkeypatch.setattr(client, "call_s3", count_request)
    assert len(output.read()) == 12
    assert operations["list_objects_v2"] == 3
    output.save(("app", 1), "overwrite", NEW_TABLE)
    assert operations["delete_objects"] == 1
    assert operations["list_objects_v2"] < 12
    assert not operations.keys() & {"copy_object", "upload_part_copy"}
    output.assert_clean(NEW_TABLE)


@pytest.mark.parametrize("output", ["azure", "gcs"], indirect=True)
def test_each_table_mode_changes_only_its_files_in_an_emulator(output):
    output.save(("app", 1), "create", [("k=9", b"created")])
    output.save(("app", 1), "overwrite", OLD_TABLE)
    output.save(("app", 1), "append", [("k=3 %#é/j=1", b"appended")])
    output.save(("app", 1), "overwrite_partitions", NEW_TABLE[1:])
    expected_content = [OLD_TABLE[0], NEW_TABLE[1], ("k=3 %#é/j=1", b"appended")]
    assert output.read() == expected_content
    output.assert_clean(expected_content)


@pytest.mark.parametrize("output", ["local", "s3"], indirect=True)
@pytest.mark.parametrize("log_name", ["_delta_log/00000000000000000000.json", "metadata/v1.metadata.json"])
def test_plain_files_are_not_saved_to_a_delta_or_iceberg_table(output, log_name):
    output.save(("app", 1), "create", OLD_TABLE)
    write_files(output, {log_name: b"{}"})
    expected_files = output.read_raw_files()
    for mode in ("append", "overwrite", "overwrite_partitions"):
        with pytest.raises(OutputError, match=r"table in the (Delta|Iceberg) format"):
            output.save(("app", 1), mode, NEW_TABLE)
    with pytest.raises(FileExistsError):
        output.save(("app", 2), "create", NEW_TABLE)
    assert output.read_raw_files() == expected_files


@pytest.mark.parametrize(
    ("fields", "suffixes", "link_name"),
    [
        ({"removed": ["../outside/file"]}, [".committed"], None),
        ({"removed": ["link/file"]}, [".committed"], "link"),
        ({"added": {"a": ["file", 4]}}, [], KILLED_NAME),
        ({"replaced": {"file": None}}, [], f"{KILLED_NAME}.replaced"),
        ({"replaced": {"a": None}}, [".replaced/..%2Foutside%2Ffile"], None),
        (
            {"added": {"a": ["../../outside/file", 4]}, "replaced": {"a": None}, "has_backups": False},
            [".committed", "/staged"],
            None,
        ),
    ],
)
def test_recovery_changes_nothing_outside_the_output(output, tmp_path, fields, suffixes, link_name):
    outside_file = tmp_path / "outside" / "file"
    outside_file.parent.mkdir()
    outside_file.write_bytes(b"kept")
    manifest = {"version": 1, **Manifest({}, [], {}, True, [], None, None)._asdict(), **fields}
    write_files(output, {f"{KILLED_NAME}.manifest": json.dumps(manifest).encode()})
    write_files(output, {KILLED_NAME + suffix: b"content" for suffix in suffixes})
    if link_name:
        Path(output.directory, link_name).symlink_to(outside_file.parent)
    with suppress(OutputError):
        output.save(("app", 1), "overwrite", NEW_TABLE)
    assert outside_file.read_bytes() == b"kept"


@pytest.mark.parametrize("output", ["s3"], indirect=True)
def test_an_overwrite_keeps_sibling_prefixes_and_the_uploads_of_other_programs(output):
    store, sibling = output.store, Output(output.store, f"{output.name}2")
    sibling.save(("old", 1), "create", OLD_TABLE)
    output.save(("old", 1), "create", OLD_TABLE)
    keys = [f"{output.name}/nested/part-00000", f"{output.name}/other", f"{sibling.name}/part-00000"]
    for key in keys:
        store.server.client.create_multipart_upload(Bucket=store.bucket, Key=key)
    output.save(("app", 1), "overwrite", NEW_TABLE)
    assert (output.read(), sibling.read()) == (NEW_TABLE, OLD_TABLE)
    assert sorted(output.list_open_uploads() + sibling.list_open_uploads()) == keys


@pytest.mark.parametrize("output", ["azure"], indirect=True)
@pytest.mark.parametrize("name", ["out[1]", "2024-01-01T10:00Z"])
def test_an_azure_path_is_not_parsed_as_a_url(output, name):
    output = Output(output.store, name)
    output.save(("old", 1), "create", OLD_TABLE)
    output.save(("app", 1), "overwrite", NEW_TABLE)
    output.assert_clean(NEW_TABLE)
