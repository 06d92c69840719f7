"""Reading and saving, with real executors."""

import gzip
import os
import signal
import time

import psutil
import pytest

from sparkish import TaskContext
from sparkish.errors import InputFormatError
from tests.integration.executor_processes import list_agents, wait_for_executors


def list_names(directory):
    return sorted(os.listdir(directory))


def build_output_names(part_count, extension=""):
    return ["_SUCCESS", *(f"part-{index:05}{extension}" for index in range(part_count))]


def test_a_directory_with_hidden_empty_and_compressed_files_is_read_as_in_pyspark(sc, tmp_path):
    files = {
        "_SUCCESS": b"",
        ".a.crc": b"x",
        "_data.txt": b"hidden\n",
        "a b.txt": b"a\nb\r\nc\rd",
        "empty": b"",
        "latin": b"caf\xe9\n",
        "z.gz": gzip.compress(b"g1\ng2\n"),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)

    assert sc.textFile(tmp_path).glom().collect() == [["a", "b", "c", "d"], ["caf\ufffd"], ["g1", "g2"]]
    assert sc.textFile(f"{tmp_path}/_data.txt").collect() == ["hidden"]
    assert sc.textFile(f"{tmp_path}/empty").collect() == []
    texts = {"a b.txt": "a\nb\r\nc\rd", "empty": "", "latin": "caf\ufffd\n", "z.gz": "g1\ng2\n"}
    assert sc.wholeTextFiles(tmp_path).collect() == [
        (f"file:{tmp_path}/{name}", text) for name, text in texts.items()
    ]
    assert sc.binaryFiles(tmp_path).values().collect() == [files[name] for name in texts]
    assert sc.binaryRecords(f"{tmp_path}/a b.txt", 4).collect() == [b"a\nb\r", b"\nc\rd"]
    with pytest.raises(InputFormatError, match="not written by saveAsPickleFile"):
        sc.pickleFile(tmp_path).collect()


def test_input_is_listed_once_and_only_when_it_is_needed(sc, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    numbers = sc.textFile("in").map(int).setName("numbers")
    assert "numbers" in repr(numbers)
    with pytest.raises(FileNotFoundError, match="matches no file: in"):
        numbers.count()
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a").write_text("1\n")
    monkeypatch.chdir("/")
    assert numbers.collect() == [1]
    assert "numbers" in repr(numbers)
    (tmp_path / "in/b").write_text("2\n")
    assert numbers.map(str).collect() == ["1"]


def test_text_round_trips_through_every_codec(sc, tmp_path):
    lines = [f"é {number}" for number in range(5000)]
    codecs = {None: "", "Gzip": ".gz", "BZip2": ".bz2", "Default": ".deflate", "ZStandard": ".zst"}
    for codec, extension in codecs.items():
        output_directory = tmp_path / f"out[1]{codec}"
        sc.parallelize(lines, 3).saveAsTextFile(
            output_directory, codec and f"org.apache.hadoop.io.compress.{codec}Codec"
        )
        assert list_names(output_directory) == build_output_names(3, extension)
        assert sc.textFile(output_directory).collect() == lines


def test_text_round_trips_through_an_fsspec_file_system_with_directories(sc, tmp_path):
    sc.range(4).saveAsTextFile(f"local://{tmp_path}/out")
    assert list_names(tmp_path / "out") == build_output_names(2)
    assert sc.textFile(f"local://{tmp_path}/o*").collect() == list("0123")


def test_a_pickle_file_stores_locally_defined_classes(sc, tmp_path):
    class Point:
        def __init__(self, x):
            self.x = x

    sc.range(25, numSlices=2).map(Point).saveAsPickleFile(tmp_path / "out", 4)
    assert [point.x for point in sc.pickleFile(tmp_path / "out").collect()] == list(range(25))


def test_a_checkpoint_preserves_partitions_and_replaces_its_source(sc, tmp_path):
    source = tmp_path / "in"
    source.write_text("a\nb\n")
    sc.setCheckpointDir(tmp_path / "checkpoints")
    rdd = sc.textFile(source, 3)
    rdd.checkpoint()
    partitions = rdd.glom().collect()
    rdd.count()
    source.unlink()
    assert rdd.glom().collect() == partitions == [["a"], ["b"], [], []]
    assert rdd.getCheckpointFile().startswith(f"file:{tmp_path}/checkpoints/")


def test_an_empty_rdd_is_committed_and_an_existing_path_is_rejected(sc, tmp_path):
    sc.emptyRDD().saveAsTextFile(tmp_path / "new/out")
    for existing_path in (tmp_path / "new/out", tmp_path / "new", tmp_path / "new/out/_SUCCESS"):
        with pytest.raises(FileExistsError):
            sc.range(1).saveAsTextFile(existing_path)
    assert list_names(tmp_path / "new/out") == build_output_names(0)


def test_a_failed_save_leaves_nothing_and_can_be_run_again(sc, tmp_path):
    with pytest.raises(ZeroDivisionError):
        sc.range(200, numSlices=100).map(lambda number: 1 / (number - 21)).saveAsTextFile(tmp_path / "out")
    assert list_names(tmp_path) == []
    sc.range(2).saveAsTextFile(tmp_path / "out")
    assert list_names(tmp_path / "out") == build_output_names(2)


def test_a_speculative_attempt_does_not_duplicate_the_output(make_context, tmp_path):
    sc = make_context(
        "local-cluster[2,1,256]", {"spark.speculation": True, "spark.speculation.quantile": 0.5}
    )
    wait_for_executors(sc, 2)

    def delay_first_attempt(number):
        if number == 39 and TaskContext.get().attemptNumber() == 0:
            time.sleep(600)
        return number

    sc.range(40, numSlices=4).map(delay_first_attempt).saveAsTextFile(tmp_path / "out")
    assert list_names(tmp_path / "out") == build_output_names(4)
    assert sc.textFile(tmp_path / "out").map(int).collect() == list(range(40))


def test_an_executor_that_is_killed_during_a_write_leaves_no_partial_file(make_context, tmp_path):
    sc = make_context("local-cluster[2,1,256]")
    wait_for_executors(sc, 2)
    agent_pids = {agent.pid for agent in list_agents()}

    def kill_agent_midway(number):
        if number == 150_000 and TaskContext.get().attemptNumber() == 0:
            (agent_pid,) = agent_pids & {parent.pid for parent in psutil.Process().parents()}
            os.kill(agent_pid, signal.SIGKILL)
            time.sleep(60)
        return number

    output_directory = tmp_path / "out"
    sc.range(400_000, numSlices=4).map(kill_agent_midway).saveAsTextFile(output_directory)
    assert agent_pids - {agent.pid for agent in list_agents()}
    assert list_names(output_directory) == build_output_names(4)
    assert sc.textFile(output_directory).map(int).collect() == list(range(400_000))
    assert (
        max(path.stat().st_ctime_ns for path in output_directory.iterdir())
        == (output_directory / "_SUCCESS").stat().st_ctime_ns
    )
