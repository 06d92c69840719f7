"""Installing added files: a failed or killed installation leaves nothing behind."""

import os
import signal
import subprocess
import sys
import tarfile

import pytest

from sparkish_agent.blocks.shared_files import FileInstaller

KILLED_INSTALLATION = """
import os, signal, sys
from sparkish_agent.blocks.shared_files import FileInstaller
installer = FileInstaller(sys.argv[1])
os.rename = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
with installer.hold_lock():
    installer.install_blob(sys.argv[2], "data", is_directory=True)
"""


@pytest.fixture
def scratch_directory(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@pytest.fixture
def blob_path(tmp_path):
    with tarfile.open(tmp_path / "blob", "w") as archive:
        archive.add(__file__, "member")
    return tmp_path / "blob"


def test_a_failed_installation_leaves_nothing(scratch_directory, blob_path):
    os.truncate(blob_path, 2048)
    installer = FileInstaller(str(scratch_directory))
    with pytest.raises(tarfile.ReadError), installer.hold_lock():
        installer.install_blob(str(blob_path), "data", is_directory=True)
    assert os.listdir(scratch_directory) == ["files.lock"]


def test_the_next_worker_removes_a_killed_installation(scratch_directory, blob_path):
    assert (
        subprocess.call([sys.executable, "-c", KILLED_INSTALLATION, scratch_directory, blob_path])
        == -signal.SIGKILL
    )
    assert list(scratch_directory.rglob("member"))
    FileInstaller(str(scratch_directory))
    assert not list(scratch_directory.rglob("member"))


def test_a_new_worker_keeps_an_installation_in_progress(scratch_directory, blob_path):
    installer = FileInstaller(str(scratch_directory))
    with installer.hold_lock():
        FileInstaller(str(scratch_directory))
        installer.install_blob(str(blob_path), "file", is_directory=False)
    assert blob_path.samefile(scratch_directory / "files/file")


@pytest.mark.parametrize(("is_project_file", "expected"), [(True, "image"), (False, "shipped")])
def test_only_a_named_file_replaces_an_entry_of_the_initial_directory(
    tmp_path, monkeypatch, is_project_file, expected
):
    for directory, text in (("workdir", "image"), ("project", "project"), ("files", "shipped")):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "app.json").write_text(text)
    monkeypatch.chdir(tmp_path / "workdir")
    installer = FileInstaller(str(tmp_path))
    with installer.hold_lock():
        installer.link_into_working_directory("app.json", f"{tmp_path}/project" if is_project_file else None)
    assert (tmp_path / "working-directory/app.json").read_text() == expected
