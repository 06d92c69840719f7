"""The resolution of input paths to files."""

import os
import pickle

import pytest

from sparkish.settings.storage import RECURSIVE_INPUT
from sparkish.storage.filesystem import LocalFileSystem
from sparkish.storage.input_file import InputFile
from sparkish.storage.listing import InputLister
from sparkish.storage.splits import group_binary_files, group_text_files
from sparkish.wire.executor_protocol import NodeFile
from tests.unit.storage.helpers import create_lister

FILE_NAMES = "in/a in/b.txt in/_SUCCESS in/.a.crc in/_tmp/c deep/a deep/sub/b odd/x[1] odd/c,d odd/{e}"


@pytest.fixture(autouse=True)
def input_tree(tmp_path, monkeypatch):
    # Wildcards in the name of the working directory must not be treated as a pattern.
    root = tmp_path / "work[1]{a,b}*"
    for name in FILE_NAMES.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("x")
    (root / "empty").mkdir()
    monkeypatch.chdir(root)


def list_paths(paths, conf=None, **options):
    """Return the relative paths of the files that `paths` selects, separated by spaces."""
    files = create_lister(conf).list_files(paths, **options)
    return " ".join(os.path.relpath(file.path) for file in files)


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("in", "in/a in/b.txt"),
        ("in/", "in/a in/b.txt"),
        ("in/*", "in/a in/b.txt"),
        ("in/?", "in/a"),
        ("in/[^a]*", "in/b.txt"),
        ("*/a", "deep/a in/a"),
        ("deep/*", "deep/a deep/sub/b"),
        ("in/b.txt,in/a,in/a", "in/b.txt in/a in/a"),
        ("{in,de{ep,ar}}/a,in/b*", "in/a deep/a in/b.txt"),
        ("in/{a,a*}", "in/a"),
        ("in/_SUCCESS", "in/_SUCCESS"),
        ("in/.*", "in/.a.crc"),
        ("odd/x[1]", "odd/x[1]"),
        (r"odd/c\,d,odd/\{e\},odd/x\[*", "odd/c,d odd/{e} odd/x[1]"),
        ("empty", ""),
    ],
)
def test_a_path_pattern_selects_the_expected_files(paths, expected):
    assert list_paths(paths) == expected


def test_a_file_url_may_name_only_localhost(tmp_path):
    (tmp_path / "a").write_text("x")
    assert (
        list_paths(f"file:{tmp_path}/a,file://{tmp_path}/a,file://localhost{tmp_path}/a") == "../a ../a ../a"
    )
    with pytest.raises(ValueError, match="three slashes"):
        list_paths("file://tmp/a")


@pytest.mark.parametrize("paths", ["absent", "absent*", "in/a,absent", "in/a/*"])
def test_an_item_that_matches_nothing_is_an_error(paths):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        list_paths(paths)


def test_an_empty_item_does_not_select_the_working_directory():
    with pytest.raises(ValueError, match="empty"):
        list_paths("in/a,")


def test_a_subdirectory_is_rejected_skipped_or_listed_recursively():
    with pytest.raises(IsADirectoryError, match=RECURSIVE_INPUT.key):
        list_paths("deep")
    assert list_paths("deep", subdirectory_policy="skip") == "deep/a"
    assert list_paths("deep,in", {RECURSIVE_INPUT.key: "true"}) == "deep/a deep/sub/b in/a in/b.txt"


def test_links_are_followed_and_pipes_are_rejected():
    os.symlink("../in/a", "empty/link")
    os.symlink("missing", "empty/.hidden")
    os.mkfifo("pipe")
    assert list_paths("empty") == "empty/link"
    with pytest.raises(OSError, match="is a pipe"):
        list_paths("pipe")


@pytest.mark.parametrize("paths", ["in", "in/*", "in/*/a"])
def test_a_broken_link_is_an_error_unless_missing_files_are_ignored(paths):
    os.symlink("unmounted", "in/broken")
    with pytest.raises(FileNotFoundError, match="in/broken is a broken symbolic link"):
        list_paths(paths)
    lister = create_lister(ignore_missing=True)
    assert [os.path.basename(file.path) for file in lister.list_files("in")] == ["a", "b.txt"]


def test_a_pipe_or_a_link_cycle_in_a_directory_is_an_error():
    os.mkfifo("in/pipe")
    with pytest.raises(OSError, match="in/pipe is a pipe"):
        list_paths("in")
    os.symlink(".", "deep/cycle")
    with pytest.raises(OSError, match="Too many levels of symbolic links"):
        list_paths("deep", {RECURSIVE_INPUT.key: "true"})


def test_a_file_that_is_renamed_during_listing_is_an_error(monkeypatch):
    get_status = LocalFileSystem.get_status

    def rename_then_stat(filesystem, path):
        if path.endswith("in/b.txt"):
            os.rename(path, f"{path}.1")
        return get_status(filesystem, path)

    monkeypatch.setattr(LocalFileSystem, "get_status", rename_then_stat)
    with pytest.raises(FileNotFoundError, match=r"b\.txt was removed during listing"):
        list_paths("in")


@pytest.mark.parametrize("pattern", ["{a,b}" * 40, "{" * 5000 + "}" * 5000])
def test_braces_over_the_limits_are_rejected(pattern):
    with pytest.raises(ValueError, match="braces"):
        list_paths(pattern)


def test_the_same_path_on_two_nodes_is_two_files():
    node_files = [
        NodeFile(host, f"/data/logs/{name}", size, 0)
        for host, name, size in [("n2", "a", 2), ("n1", "a", 1), ("n1", "_b", 1)]
    ]
    requested_prefixes = []
    lister = InputLister({}, "/data/", lambda prefix: requested_prefixes.append(prefix) or node_files)
    for paths in ("/data/logs", "/data/*/a", "/data/logs/a"):
        files = lister.list_files(paths)
        assert [(file.url, file.size) for file in files] == [
            ("file://n1/data/logs/a", 1),
            ("file://n2/data/logs/a", 2),
        ]
    assert requested_prefixes == ["/data/logs", "/data", "/data/logs/a"]
    assert [len(group) for group in group_text_files(files, 1)] == [1, 1]
    assert b"_b" not in pickle.dumps(files)
    with pytest.raises(FileNotFoundError):
        lister.list_files("/database")
    assert len(requested_prefixes) == 3


def test_whole_files_are_grouped_as_in_pyspark():
    files = [InputFile(LocalFileSystem(), "f", size) for size in (70, 20, 10, 40, 30, 60, 50)]
    assert [len(group) for group in group_text_files(files, 5)] == [1, 3, 2, 1]
    assert [len(group) for group in group_binary_files(files, 20)] == [7]
