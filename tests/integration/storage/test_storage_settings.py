"""Hadoop's input and output settings, with real executors."""

import gzip
import os
import stat

import pytest

from sparkish.api.session import SparkSession
from sparkish.errors import CorruptFileError


def test_the_record_delimiter_is_used_verbatim(sc, tmp_path):
    spark = SparkSession(sc)
    (tmp_path / "in").write_text("a\nb;;c\nd;;")
    spark.conf.set("spark.hadoop.textinputformat.record.delimiter", ";;")
    records = sc.textFile(tmp_path / "in", 3)
    spark.conf.set("spark.hadoop.textinputformat.record.delimiter", "\nd")
    assert records.collect() == ["a\nb", "c\nd"]
    assert sc.textFile(tmp_path / "in").collect() == ["a\nb;;c", ";;"]
    assert spark.read.text(tmp_path / "in", lineSep="c").rdd.map(lambda row: row.value).collect() == [
        "a\nb;;",
        "\nd;;",
    ]


def test_without_output_validation_a_save_replaces_the_output(make_context, tmp_path):
    sc, output_directory = make_context(conf={"spark.hadoop.validateOutputSpecs": "false"}), tmp_path / "out"
    sc.range(6, numSlices=3).saveAsTextFile(output_directory)
    sc.range(3, numSlices=2).saveAsTextFile(output_directory)
    assert sorted(os.listdir(output_directory)) == ["_SUCCESS", "part-00000", "part-00001"]
    with pytest.raises(ZeroDivisionError):
        sc.range(4).map(lambda number: 1 / (number - 3)).saveAsTextFile(output_directory)
    assert sc.textFile(output_directory).collect() == ["0", "1", "2"]

    sc.textFile(output_directory).map(lambda line: line + "!").saveAsTextFile(output_directory)
    assert sc.textFile(output_directory).collect() == ["0!", "1!", "2!"]
    with pytest.raises(OSError, match="absent"):
        sc.textFile(tmp_path / "absent").saveAsTextFile(tmp_path / "absent")
    assert os.listdir(tmp_path) == ["out"]


def test_corrupt_files_are_skipped_only_on_request(sc, tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"a\n"))
    (tmp_path / "b.gz").write_bytes(gzip.compress(b"truncated\n")[:15])
    (tmp_path / "c").write_text("c\n")
    with pytest.raises(CorruptFileError, match=r"b\.gz"):
        sc.textFile(tmp_path).collect()
    SparkSession(sc).conf.set("spark.files.ignoreCorruptFiles", True)
    assert sc.textFile(tmp_path).collect() == ["a", "c"]
    assert sc.wholeTextFiles(tmp_path, 1).values().collect() == ["a\n", "c\n"]
    with pytest.raises(ValueError, match="invalid literal"):
        sc.textFile(tmp_path).map(int).collect()


def test_missing_files_are_skipped_only_on_request(sc, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
    strict = sc.textFile(tmp_path)
    SparkSession(sc).conf.set("spark.files.ignoreMissingFiles", True)
    lenient = sc.textFile(f"{tmp_path},{tmp_path}/absent")
    assert strict.count() == lenient.count() == 2
    (tmp_path / "a").unlink()
    assert lenient.collect() == ["b"]
    assert sc.textFile(tmp_path / "absent").collect() == []
    with pytest.raises(FileNotFoundError, match=f"{tmp_path}/a"):
        strict.collect()


def test_a_damaged_checkpoint_is_never_skipped(make_context, tmp_path):
    sc = make_context(
        conf={"spark.files.ignoreCorruptFiles": "true", "spark.files.ignoreMissingFiles": "true"}
    )
    sc.setCheckpointDir(tmp_path)
    rdd = sc.parallelize(["first", "second"], 2)
    rdd.checkpoint()
    rdd.count()
    (part,) = tmp_path.rglob("part-00001")
    part.write_bytes(part.read_bytes().replace(b"second", b"sekond"))
    with pytest.raises(CorruptFileError, match="part-00001 is damaged"):
        rdd.collect()
    part.unlink()
    with pytest.raises(FileNotFoundError, match="part-00001"):
        rdd.collect()


def test_output_and_split_settings_act_as_in_pyspark(make_context, tmp_path):
    conf = {
        "mapreduce.output.fileoutputformat.compress": "true",
        "mapred.output.compression.codec": "org.apache.hadoop.io.compress.GzipCodec",
        "mapreduce.fileoutputcommitter.marksuccessfuljobs": "false",
        "fs.permissions.umask-mode": "007",
        "mapreduce.input.fileinputformat.split.minsize": "8",
    }
    sc = make_context(conf={f"spark.hadoop.{name}": value for name, value in conf.items()})
    sc.range(2, numSlices=1).saveAsTextFile(tmp_path / "new/out")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert modes == {"new": 0o770, "out": 0o770, "part-00000.gz": 0o660}
    assert sc.textFile(tmp_path / "new/out").collect() == ["0", "1"]
    (tmp_path / "ten").write_text("".join(f"{number}\n" for number in range(10)))
    assert sc.textFile(tmp_path / "ten", 5).glom().map("".join).collect() == ["01234", "5678", "9"]


def test_a_wildcard_may_match_the_output_directory_of_its_own_job(sc, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a").write_text("a")
    sc.textFile(tmp_path / "*").saveAsTextFile(tmp_path / "out")
    assert sc.textFile(tmp_path / "out").collect() == ["a"]
