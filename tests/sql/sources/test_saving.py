"""Saves that fail, are retried or read their own output, on the local disk and on S3."""

import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

from sparkish.errors import OutputError
from sparkish.storage.filesystem import LocalFileSystem

RETRIED_SAVE = """
import os, pathlib
from sparkish import SparkSession

marker = pathlib.Path("failed").absolute()

def exit_once(batches):
    yield from batches
    if not marker.exists():
        marker.touch()
        os._exit(1)

rows = SparkSession.builder.master("local[1,2]").getOrCreate().range(50_000).mapInArrow(exit_once, "id long")
rows.write.option("maxRecordsPerFile", 1000).parquet("table")
"""


@pytest.fixture
def s3_url(spark, s3_server, s3_bucket):
    for key, value in s3_server.conf.items():
        spark.conf.set(key, value)
    yield f"s3a://{s3_bucket}/table"
    for key in s3_server.conf:
        spark.conf.unset(key)


@pytest.fixture(params=["local", "s3"])
def url(request, tmp_path):
    return request.getfixturevalue("s3_url") if request.param == "s3" else str(tmp_path / "table")


def create_rows(spark, start, end):
    return spark.range(start, end, numPartitions=2).withColumn("k", F.col("id") % 2)


def read_ids(spark, url):
    return sorted(row.id for row in spark.read.parquet(url).collect())


def list_paths(directory):
    return sorted(Path(directory).rglob("*"))


def test_each_mode_changes_only_its_files(spark, url):
    create_rows(spark, 0, 4).write.parquet(url, partitionBy="k")
    create_rows(spark, 4, 6).write.parquet(url, "append", "k")
    create_rows(spark, 7, 8).write.option("partitionOverwriteMode", "dynamic").parquet(url, "overwrite", "k")
    create_rows(spark, 8, 9).write.parquet(url, "ignore", "k")
    assert read_ids(spark, url) == [0, 2, 4, 7]


def test_overwrite_may_read_its_own_output(spark, url):
    create_rows(spark, 0, 4).write.parquet(url, partitionBy="k")
    spark.read.parquet(url).withColumn("id", F.col("id") + 10).write.parquet(url, "overwrite")
    assert read_ids(spark, url) == [10, 11, 12, 13]


def test_failed_query_leaves_the_old_data(spark, url):
    create_rows(spark, 0, 4).write.parquet(url, partitionBy="k")
    with pytest.raises(Exception, match="last row"):
        rows = create_rows(spark, 0, 9).where("assert_true(id < 8, 'last row') IS NULL")
        rows.write.parquet(url, "overwrite", "k")
    assert read_ids(spark, url) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("mode", "scope"), [("overwrite", "static"), ("overwrite", "dynamic"), ("append", "static")]
)
def test_commit_that_fails_at_any_move_restores_the_old_files(spark, tmp_path, monkeypatch, mode, scope):
    url, moves = str(tmp_path / "table"), []
    create_rows(spark, 0, 2).write.parquet(url, partitionBy="k")
    old_paths = list_paths(url)

    def move_file(self, source, target):
        moves.append(source)
        if moves[failure_count : failure_count + 1] == [source]:
            raise OSError("The disk is full.")
        os.rename(source, target)

    monkeypatch.setattr(LocalFileSystem, "move_file", move_file)
    writer = spark.createDataFrame([(5, 1), (6, 2)], "id long, k int").write.option(
        "partitionOverwriteMode", scope
    )
    for failure_count in itertools.count():
        moves.clear()
        try:
            writer.parquet(url, mode, "k")
        except OSError:
            assert list_paths(url) == old_paths
        else:
            assert failure_count >= 3
            break
    assert read_ids(spark, url)[-2:] == [5, 6]


def test_failed_task_attempt_adds_no_rows(spark, tmp_path):
    # The shared session does not retry tasks.
    (tmp_path / "app.py").write_text(RETRIED_SAVE)
    subprocess.run([sys.executable, "app.py"], cwd=tmp_path, check=True)
    assert (tmp_path / "failed").exists()
    assert read_ids(spark, f"{tmp_path}/table") == list(range(50_000))


def test_overwrite_does_not_follow_a_link_to_a_directory(spark, tmp_path):
    create_rows(spark, 0, 2).write.parquet(f"{tmp_path}/other")
    (tmp_path / "table").mkdir()
    (tmp_path / "table/k=9").symlink_to(tmp_path / "other")
    create_rows(spark, 5, 6).write.parquet(f"{tmp_path}/table", "overwrite")
    assert (read_ids(spark, f"{tmp_path}/table"), read_ids(spark, f"{tmp_path}/other")) == ([5], [0, 1])


@pytest.mark.parametrize("file_format", ["parquet", "csv", "json"])
def test_s3_objects_are_read_in_splits(spark, s3_url, file_format):
    rows = spark.range(3000, numPartitions=1).selectExpr("id", "concat('text,', id) AS text")
    rows.write.save(s3_url, file_format, header=True)
    spark.conf.set("spark.sql.files.maxPartitionBytes", "10000")
    try:
        frame = spark.read.load(s3_url, file_format, header=True, inferSchema=True)
        assert frame.where("id > 0").collect() == rows.collect()[1:]
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")


def test_blank_csv_value_is_refused_if_only_trailing_whitespace_is_trimmed(spark, tmp_path):
    rows = spark.createDataFrame([("a ",), ("",), (" ",)], "text string")
    rows.where("text <> ' '").write.csv(f"{tmp_path}/valid", ignoreLeadingWhiteSpace=False)
    assert sorted(row.value for row in spark.read.text(f"{tmp_path}/valid").collect()) == ['""', "a"]
    with pytest.raises(Exception, match="CSV_BLANK_VALUE"):
        rows.write.csv(f"{tmp_path}/blank", ignoreLeadingWhiteSpace=False)


def test_concurrent_appends_keep_all_rows(spark, tmp_path):
    def append_rows(start):
        create_rows(spark, start, start + 10).write.parquet(f"{tmp_path}/table", "append", "k")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append_rows, range(0, 40, 10)))
    assert read_ids(spark, f"{tmp_path}/table") == list(range(40))


def test_plain_files_replace_a_managed_delta_table_but_not_one_at_a_path(spark, tmp_path):
    path = str(tmp_path / "table")
    spark.range(3).write.format("delta").save(path)
    with pytest.raises(OutputError, match="table in the Delta format"):
        spark.range(2).write.mode("overwrite").parquet(path)
    assert spark.read.format("delta").load(path).count() == 3
    spark.range(3).write.format("delta").saveAsTable("replaced_format")
    try:
        spark.range(2).write.format("parquet").mode("overwrite").saveAsTable("replaced_format")
        assert spark.table("replaced_format").count() == 2
    finally:
        spark.sql("DROP TABLE replaced_format")


@pytest.mark.parametrize("key", ["id % 3", "id div 150000"], ids=["interleaved", "clustered"])
def test_a_task_that_spills_writes_one_ordered_file_per_partition(spark, tmp_path, key):
    rows = spark.range(0, 450_000, 1, 1).selectExpr(
        "id",
        "named_struct('text', lpad(id, 80, '0'), 'ids', array(id)) AS payload",
        f"nullif({key}, 1) AS a",
        "id < 400000 AS b",
    )
    rows.write.partitionBy("a", "b").parquet(str(tmp_path), mode="overwrite")
    expected = rows.groupBy("a", "b").count().collect()
    assert len(list(tmp_path.rglob("*.parquet"))) == len(expected)
    for a, b, row_count in expected:
        table = pq.read_table(
            tmp_path / f"a={'__HIVE_DEFAULT_PARTITION__' if a is None else a}" / f"b={b}".lower()
        )
        ids = table["id"].to_pylist()
        assert (len(ids), ids) == (row_count, sorted(set(ids)))
        assert all((id_ % 3 if "%" in key else id_ // 150_000) == (1 if a is None else a) for id_ in ids)
        assert table["payload"][-1].as_py() == {"text": f"{ids[-1]:080}", "ids": [ids[-1]]}
