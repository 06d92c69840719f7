"""`addFile`, `addPyFile` and `addArchive`, and the settings that call them."""

import functools
import http.server
import os
import shutil
import subprocess
import sys
import threading
from importlib import import_module
from pathlib import Path

import pytest

from sparkish import SparkFiles, TaskContext
from tests.integration.executor_processes import list_agents
from tests.polling import wait_until


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def run_in_task(sc, function):
    return sc.range(1, numSlices=1).map(lambda _: function()).first()


def test_a_late_executor_gets_files_modules_and_broadcasts(make_context, tmp_path):
    sc = make_context("local-cluster[1,1,256]")
    sc.addFile(write_file(tmp_path / "table.txt", "file"))
    sc.addFile(write_file(tmp_path / "directory/sub/a", "directory").parents[1], recursive=True)
    sc.addPyFile(write_file(tmp_path / "shipped_module.py", "NAME = 'module'"))
    sc.addPyFile(write_file(tmp_path / "shipped_package/__init__.py", "NAME = 'package'").parent)
    write_file(tmp_path / "zipped/shipped_zip.py", "NAME = 'zip'")
    sc.addPyFile(shutil.make_archive(tmp_path / "library", "zip", tmp_path / "zipped"))
    sc.addArchive(shutil.make_archive(tmp_path / "data", "gztar", tmp_path / "directory") + "#extracted")
    broadcast = sc.broadcast("broadcast")
    shutil.rmtree(tmp_path)

    def read_shipped_values():
        texts = [
            Path(SparkFiles.get(name)).read_text()
            for name in ("table.txt", "directory/sub/a", "extracted/sub/a")
        ]
        names = [import_module(f"shipped_{kind}").NAME for kind in ("module", "package", "zip")]
        return [*texts, *names, broadcast.value]

    def get_executor_id():
        return TaskContext.get().executorId()

    expected = ["file", "directory", "directory", "module", "package", "zip", "broadcast"]
    assert read_shipped_values() == run_in_task(sc, read_shipped_values) == expected
    first_executor_id = run_in_task(sc, get_executor_id)
    list_agents()[0].kill()
    wait_until(lambda: run_in_task(sc, get_executor_id) != first_executor_id, "another executor")
    assert run_in_task(sc, read_shipped_values) == expected
    assert sc.listFiles[0] == f"file:{tmp_path}/table.txt"
    assert sc.listArchives == [f"file:{tmp_path}/data.tar.gz#extracted"]

    root = SparkFiles.getRootDirectory()
    sc.stop()
    assert not [entry for entry in sys.path if entry.startswith(root)]


def test_a_name_can_be_added_again_only_with_the_same_contents(sc, tmp_path):
    sc.addFile(write_file(tmp_path / "one/a", "same"))
    sc.addFile(write_file(tmp_path / "two/a", "same"))
    with pytest.raises(FileExistsError, match="A different a"):
        sc.addFile(write_file(tmp_path / "three/a", "different"))
    with pytest.raises(IsADirectoryError, match="recursive=True"):
        sc.addFile(tmp_path / "one")
    assert run_in_task(sc, lambda: Path(SparkFiles.get("a")).read_text()) == "same"


def test_files_named_in_the_conf_can_be_http_urls(make_context, tmp_path):
    write_file(tmp_path / "a b.txt", "served")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        sc = make_context(conf={"spark.files": f"http://127.0.0.1:{server.server_port}/a%20b.txt?v=1"})
    assert run_in_task(sc, lambda: Path(SparkFiles.get("a b.txt")).read_text()) == "served"


UPPERCASE_SCRIPT = "#!/bin/sh\ntr a-z A-Z\n"


def describe_tree(root):
    """Map each path below `root` to its link target, or to its mode."""
    paths = (Path(parent, name) for parent, names, file_names in os.walk(root) for name in names + file_names)
    return {
        str(path.relative_to(root)): os.readlink(path) if path.is_symlink() else path.stat().st_mode & 0o7777
        for path in paths
    }


def read_shipped_files(sc, *names):
    def read_files():
        return [Path(SparkFiles.get(name)).read_text() for name in names]

    assert run_in_task(sc, read_files) == read_files()
    return read_files()


@pytest.fixture
def environment_directory(tmp_path):
    root = tmp_path / "environment"
    write_file(root / "bin/upper", UPPERCASE_SCRIPT).chmod(0o755)
    write_file(root / "lib/data", "data").chmod(0o640)
    (root / "empty").mkdir()
    (root / "lib64").symlink_to("lib")
    (root / "bin/python").symlink_to(sys.executable)
    return root


@pytest.mark.parametrize("master", ["local[2]", "local-cluster[2,1,256]"])
def test_shipped_programs_are_executable(make_context, master, tmp_path, environment_directory):
    sc = make_context(master)
    script = write_file(tmp_path / "upper.sh", UPPERCASE_SCRIPT)
    script.chmod(0o644)
    sc.addFile(script)
    sc.addArchive(
        shutil.make_archive(tmp_path / "tools", "zip", environment_directory, "bin/upper") + "#tools"
    )
    for name in ("upper.sh", "tools/bin/upper"):
        assert sc.parallelize("ab", 2).pipe(SparkFiles.get(name)).collect() == ["A", "B"]
        assert (
            run_in_task(sc, lambda name=name: subprocess.check_output(SparkFiles.get(name), input=b"a"))
            == b"A"
        )
    assert script.stat().st_mode & 0o777 == 0o644


def test_archives_keep_modes_links_and_empty_directories(make_context, tmp_path, environment_directory):
    sc = make_context("local-cluster[1,1,256]")
    os.link(environment_directory / "lib/data", environment_directory / "hard-link")
    archive = shutil.make_archive(tmp_path / "environment", "gztar", environment_directory)
    for _ in range(2):
        sc.addArchive(f"{archive}#envs/main")

    def inspect_copy():
        root = SparkFiles.get("envs/main")
        return describe_tree(root), os.path.samefile(f"{root}/hard-link", f"{root}/lib/data")

    assert run_in_task(sc, inspect_copy) == inspect_copy() == (describe_tree(environment_directory), True)
    with pytest.raises(FileExistsError, match="overlaps envs/main"):
        sc.addArchive(f"{archive}#envs/main/lib64/nested")
    for alias in ("", "..", "../outside", "/outside", "a/../../outside"):
        with pytest.raises(ValueError, match="must be a relative path"):
            sc.addArchive(f"{archive}#{alias}")


def test_a_directory_keeps_modes_and_its_links_are_followed(sc, tmp_path, environment_directory):
    (environment_directory / "bin/python").unlink()
    (environment_directory / "external").symlink_to(write_file(tmp_path / "external", "external"))
    (environment_directory / "dangling").symlink_to("missing")
    (environment_directory / "lib/cycle").symlink_to(environment_directory)
    sc.addFile(environment_directory, recursive=True)
    (tmp_path / "external").unlink()
    tree = describe_tree(SparkFiles.get("environment"))
    assert run_in_task(sc, lambda: describe_tree(SparkFiles.get("environment"))) == tree
    expected = {"bin/upper": 0o755, "lib64/data": 0o640, "dangling": "missing", "lib/cycle": ".."}
    assert tree.items() >= expected.items() and "empty" in tree
    assert read_shipped_files(sc, "environment/external") == ["external"]


def test_tasks_on_a_cluster_open_shipped_files_by_relative_name(make_context, tmp_path, monkeypatch):
    monkeypatch.chdir(write_file(tmp_path / "start/existing", "existing").parent)
    write_file(tmp_path / "start/table", "shadowed")
    sc = make_context("local-cluster[1,2,256]")
    sc.addFile(write_file(tmp_path / "upper.sh", UPPERCASE_SCRIPT))
    sc.addFile(write_file(tmp_path / "table", "table"))
    sc.addArchive(shutil.make_archive(tmp_path / "data", "tar", tmp_path, "table") + "#data")
    assert sc.parallelize("abcd", 4).pipe("./upper.sh").collect() == list("ABCD")
    names = sc.parallelize(["table", "data/table", "existing"] * 2, 6)
    assert names.map(lambda name: Path(name).read_text()).collect() == ["table", "table", "existing"] * 2
    assert sorted(os.listdir()) == ["existing", "table"] and Path("table").read_text() == "shadowed"


def test_an_executor_stores_one_copy_of_a_file(make_context, tmp_path):
    sc = make_context("local-cluster[1,2,256]")
    sc.addFile(write_file(tmp_path / "file", "x" * (1 << 20)))
    sc.addArchive(shutil.make_archive(tmp_path / "archive", "zip", tmp_path, "file"))
    scratch_directory = (
        sc.range(4, numSlices=4).map(lambda _: Path(SparkFiles.getRootDirectory()).parent).collect()[0]
    )
    files = [path for path in scratch_directory.rglob("*") if path.is_file() and not path.is_symlink()]
    large_files = {
        str(path.relative_to(scratch_directory)) for path in files if path.stat().st_size >= 1 << 20
    }
    assert large_files == {"files/file", "files/archive.zip/file"}


def test_urls_are_decoded_and_plain_paths_are_literal(sc, tmp_path):
    locations = {
        "a b": "{}/a b",
        "c%20d": "{}/c%20d",
        "e#f[1]?": "{}/e#f[1]?",
        "g h": "file://{}/g%20h",
        "i é": "file:{}/i%20%C3%A9",
        "j k": "FILE://{}/j k",
        "l m": "local:{}/l%20m",
        "n#o": "local://{}/n%23o",
        "p%20q": "file://{}/p%20q",
    }
    for name, location in locations.items():
        write_file(tmp_path / name, name)
        sc.addFile(location.format(tmp_path))
    sc.addFile(f"file://{tmp_path}/a%20b#other%20name")
    assert read_shipped_files(sc, *locations, "other name") == [*locations, "a b"]
    expected_urls = ["file:{}/a%20b", "file:{}/c%2520d", "file:{}/e%23f%5B1%5D%3F", "file://{}/g%20h"]
    assert sc.listFiles[:4] == [url.format(tmp_path) for url in expected_urls]


def test_archives_are_recognized_by_extension_in_any_letter_case(sc, tmp_path):
    source = write_file(tmp_path / "source/a", "a").parent
    formats = {"a.ZIP": "zip", "a.jar": "zip", "a.Tar": "tar", "a.TGZ": "gztar", "a b.tar.xz": "xztar"}
    for name, archive_format in formats.items():
        os.rename(shutil.make_archive(tmp_path / "archive", archive_format, source), tmp_path / name)
        sc.addArchive((tmp_path / name).as_uri())
    sc.addArchive(f"{write_file(tmp_path / 'model.bin', 'not extracted')}#model")
    assert read_shipped_files(sc, "model", *(f"{name}/a" for name in formats)) == ["not extracted", *"aaaaa"]


def test_settings_take_globs_and_aliases(make_context, tmp_path):
    for name in ("1.txt", "_2.txt", "[3].csv", "4.json"):
        write_file(tmp_path / name, name)
    write_file(tmp_path / "globbed_module.py", "NAME = 'module'")
    shutil.make_archive(tmp_path / "data-1.0", "zip", tmp_path, "1.txt")
    conf = {
        "spark.files": f"{tmp_path}/*.txt, {tmp_path}/[3].csv, file://{tmp_path}/*.json#conf.json",
        "spark.archives": f"{tmp_path}/data-*.zip#data",
        "spark.submit.pyFiles": f"{tmp_path}/*.py",
    }
    sc = make_context(conf=conf)
    contents = read_shipped_files(sc, "1.txt", "_2.txt", "[3].csv", "conf.json", "data/1.txt")
    assert contents == ["1.txt", "_2.txt", "[3].csv", "4.json", "1.txt"]
    assert run_in_task(sc, lambda: import_module("globbed_module").NAME) == "module"


def test_modules_are_importable_from_added_files_jars_and_packages(sc, tmp_path):
    sc.addFile(write_file(tmp_path / "added_module.py", "NAME = 'file'"))
    sc.addFile(write_file(tmp_path / "colorsys.py", "raise ImportError('shadows the standard library')"))
    assert run_in_task(sc, lambda: import_module("added_module").NAME) == import_module("added_module").NAME
    assert run_in_task(sc, lambda: import_module("colorsys").ONE_SIXTH) == 1 / 6
    write_file(tmp_path / "jar/jar_module.py", "NAME = 'jar'")
    os.rename(shutil.make_archive(tmp_path / "library", "zip", tmp_path / "jar"), tmp_path / "library.jar")
    sc.addPyFile(tmp_path / "library.jar")
    assert run_in_task(sc, lambda: import_module("jar_module").NAME) == "jar"
    write_file(tmp_path / "data_package/data", "data")
    source = "import pathlib; DATA = pathlib.Path(__file__).with_name('data').read_text()"
    sc.addPyFile(write_file(tmp_path / "data_package/__init__.py", source).parent)
    assert run_in_task(sc, lambda: import_module("data_package").DATA) == "data"


@pytest.mark.parametrize(("method", "archive_format"), [("addArchive", "tar"), ("addPyFile", "zip")])
def test_a_truncated_archive_raises_with_its_path_and_leaves_no_files(sc, tmp_path, method, archive_format):
    source = write_file(tmp_path / "source/a", "a").parent
    archive = Path(shutil.make_archive(tmp_path / "truncated", archive_format, source))
    archive.write_bytes(archive.read_bytes()[: 2048 if archive_format == "tar" else 50])
    scratch_directory = Path(SparkFiles.getRootDirectory()).parent
    with pytest.raises(OSError, match=f"Cannot add {archive}: "):
        getattr(sc, method)(archive)
    assert not [
        *scratch_directory.glob("files/*"),
        *scratch_directory.rglob("staged"),
        *sc.listFiles,
        *sc.listArchives,
    ]


def test_adding_a_module_leaves_tasks_in_their_working_directory(make_context, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sc = make_context("local-cluster[1,1,512]")
    sc.addPyFile(write_file(tmp_path / "modules/unused_module.py", ""))
    sc.range(1, numSlices=1).foreach(lambda _: open("output", "w").close())
    assert (tmp_path / "output").exists()
    sc.addFile(write_file(tmp_path / "data/table", ""))
    assert sc.parallelize(["output", "table"], 1).map(os.path.exists).collect() == [True, True]
