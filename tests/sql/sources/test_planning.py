"""The partitions and the statistics of file scans."""

from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql.types import StructType

from sparkish.compute.runtime import worker_state
from sparkish.model.reports import TaskMetrics
from sparkish.sql.execution.connection import DuckDbSession
from sparkish.sql.logical.builders import build_comparison, build_literal
from sparkish.sql.logical.plan import Scan
from sparkish.sql.logical.source import build_scan
from sparkish.sql.settings import SqlSettings
from sparkish.sql.sources.formats import load_source
from sparkish.sql.sources.packing import pack_files
from sparkish.sql.types.constants import INT, LONG
from sparkish.storage.filesystem import LocalFileSystem
from sparkish.storage.input_file import InputFile
from sparkish.storage.node_local import NodeLocalFileSystem
from sparkish.storage.splits import split_by_size
from sparkish.wire.executor_protocol import NodeFile


def pack_sizes(sizes, slot_count, filesystems=None, settings=None, **options):
    filesystems = filesystems or [LocalFileSystem()] * len(sizes)
    files = [InputFile(filesystems[index], f"/{index}", size) for index, size in enumerate(sizes)]
    return pack_files(
        files,
        lambda file, size: split_by_size(size, [file]),
        slot_count,
        settings or SqlSettings(),
        **options,
    )


@pytest.mark.parametrize(
    ("sizes", "partition_count"), [([600 << 20], 8), ([1000] * 1000, 32), ([200 << 20, 10, 90 << 20], 4)]
)
def test_partitions_cover_the_files_and_fill_every_round_of_slots(sizes, partition_count):
    partitions = pack_sizes(sizes, slot_count=4)
    byte_counts = [sum(split.end - split.start for _, split in partition) for partition in partitions]
    assert (len(partitions), sum(byte_counts)) == (partition_count, sum(sizes))
    assert max(byte_counts) < 1.15 * min(byte_counts)


@pytest.mark.parametrize(
    ("file_count", "file_bytes", "open_cost", "partition_count"),
    [
        (100, 1000, 4 << 20, 4),
        (2000, 1000, 4 << 20, 20),
        (20_000, 1000, 4 << 20, 80),
        (2000, 63 << 20, 4 << 20, 1004),
        (2000, 1000, 8 << 20, 128),
    ],
)
def test_merging_small_files_respects_sizes_and_settings(file_count, file_bytes, open_cost, partition_count):
    settings = SqlSettings(file_open_cost_bytes=open_cost)
    partitions = pack_sizes([file_bytes] * file_count, 4, settings=settings, merges_small_files=True)
    assert len(partitions) == partition_count
    assert (
        sum(split.end - split.start for items in partitions for _, split in items) == file_count * file_bytes
    )


def test_partition_has_the_files_of_one_node():
    partitions = pack_sizes([10] * 3, 1, [NodeLocalFileSystem(host) for host in "aab"])
    assert [[file_index for file_index, _ in partition] for partition in partitions] == [[0, 1], [2]]


def test_statistics_come_from_the_footers_of_the_selected_partitions(spark, tmp_path):
    ids = range(10_000)
    table = pa.table(
        {"id": ids, "sparse": [i % 7 * 1000 for i in ids], "flag": [f"flag{i % 3}" for i in ids]}
    )
    for key in range(20):
        (tmp_path / f"k={key}").mkdir()
        pq.write_table(table, tmp_path / f"k={key}/data", row_group_size=1000)
    source = load_source(spark.sparkContext, SqlSettings(), "parquet", [str(tmp_path)], None, {})
    attributes = build_scan(source).attributes
    scan = Scan(
        attributes, source, (0, 1, 2, 3), (build_comparison("<", attributes[3], build_literal(15, INT)),)
    )
    statistics = source.estimate_statistics(scan)
    assert statistics.row_count == 150_000
    assert [statistics.distinct_counts[attribute.id] for attribute in attributes] == [10_000, 7, 3, 15]
    assert statistics.value_ranges[attributes[1].id] == (0, 6000)
    assert sum(len(reader.splits) for reader in source.plan_input(scan, 2).readers) == 15


def test_rewritten_file_is_not_read_with_its_cached_footer(spark, tmp_path):
    for name in ("a", "b"):
        pq.write_table(pa.table({name: [1]}), tmp_path / "data")
        assert spark.read.parquet(str(tmp_path)).first().asDict() == {name: 1}


def test_ancient_dates_in_the_calendar_of_spark_2_are_refused(spark, tmp_path):
    table = pa.table({"d": pa.array([-200_000], pa.date32())}, metadata={"org.apache.spark.version": "2.4.8"})
    pq.write_table(table, tmp_path / "data")
    with pytest.raises(Exception, match="READ_ANCIENT_DATETIME"):
        spark.read.parquet(str(tmp_path)).collect()


def test_filter_keeps_nan_that_row_group_statistics_omit(spark, tmp_path):
    pq.write_table(pa.table({"d": [1.0, float("nan")]}), tmp_path / "data")
    assert spark.read.parquet(str(tmp_path)).where("d > 5").count() == 1


def test_node_local_files_are_read_by_tasks_that_prefer_their_node(tmp_path, monkeypatch):
    path = tmp_path / "data"
    pq.write_table(pa.table({"id": range(100)}), path, row_group_size=10)
    node_files = [NodeFile(host, str(path), path.stat().st_size, None) for host in "ab"]
    driver = SimpleNamespace(conf={}, node_data_path=str(tmp_path), list_node_files=lambda _: node_files)
    settings, schema = (
        SqlSettings(max_partition_bytes=1500, file_open_cost_bytes=0),
        StructType().add("id", LONG),
    )
    source = load_source(SimpleNamespace(_driver=driver), settings, "parquet", [str(tmp_path)], schema, {})
    scan = build_scan(source)
    assert source.estimate_statistics(scan).row_count > 0
    input_ = source.plan_input(scan, 2)
    ids_by_host = {"a": [], "b": []}
    with DuckDbSession() as session:
        task = SimpleNamespace(
            conf={}, task_id=0, get_metrics=TaskMetrics, open_node_file=lambda host, _: path.open("rb")
        )
        monkeypatch.setattr(worker_state, "task", task)
        for reader, [host] in zip(input_.readers, input_.preferred_locations, strict=True):
            ids_by_host[host] += [id_ for (id_,) in session.connection.sql(reader(session)).fetchall()]
    assert input_.partition_count > 2
    assert ids_by_host == {"a": list(range(100)), "b": list(range(100))}


def test_multiline_csv_record_may_span_many_chunks(spark, tmp_path):
    (tmp_path / "input").write_text('1,a\n2,"' + "x,\n" * 3_000_000 + '"\n3,b')
    frame = spark.read.csv(f"{tmp_path}/input", "id int, text string", multiLine=True)
    assert frame.selectExpr("id", "length(text)").collect() == [(1, 1), (2, 9_000_000), (3, 1)]
