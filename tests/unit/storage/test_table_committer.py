"""Saves of a table by several app attempts, and at the same time."""

import pytest

from sparkish.storage.committer import OutputCommitter
from sparkish.storage.filesystem import LocalFileSystem
from sparkish.storage.output_layout import AppAttempt
from tests.unit.storage.helpers import create_task


def stage_save(directory, mode, name, attempt=1):
    """Stage the file `name`, and return the function that commits it."""
    committer = OutputCommitter(
        LocalFileSystem(), str(directory), AppAttempt("app", attempt), mode, is_table=True
    )
    committer.setup_job()
    part = committer.stage_file(create_task(0), name, [b"rows"])
    return lambda: committer.commit_job([part])


def list_files(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file())


def test_later_attempt_replaces_the_table_that_the_app_created(tmp_path):
    stage_save(tmp_path / "table", "create", "k=1/first")()
    stage_save(tmp_path / "table", "create", "k=2/second", attempt=2)()
    assert list_files(tmp_path / "table") == ["_SUCCESS", "k=2/second"]


def test_append_does_not_let_a_later_attempt_replace_the_table(tmp_path):
    (tmp_path / "foreign").write_bytes(b"rows")
    stage_save(tmp_path, "append", "appended")()
    with pytest.raises(FileExistsError):
        stage_save(tmp_path, "create", "second", attempt=2)


@pytest.mark.parametrize("mode", ["append", "overwrite_partitions"])
def test_concurrent_saves_to_different_partitions_both_commit(tmp_path, mode):
    for commit in [stage_save(tmp_path, mode, name) for name in ("k=1/a", "k=2/b")]:
        commit()
    assert list_files(tmp_path) == ["_SUCCESS", "k=1/a", "k=2/b"]


def test_save_that_an_overwrite_superseded_changes_nothing(tmp_path):
    commit_append = stage_save(tmp_path, "append", "k=1/a")
    stage_save(tmp_path, "overwrite", "k=2/b")()
    with pytest.raises(OSError, match="superseded"):
        commit_append()
    assert list_files(tmp_path) == ["_SUCCESS", "k=2/b"]
