"""What Sparkish writes is read back equal by delta-rs's own scan, and the reverse."""

import datetime
import json

import deltalake
import pyarrow as pa
import pytest
from pyspark.sql.pandas.types import from_arrow_schema

from sparkish.errors import UnsupportedError
from tests.sql.delta import logs
from tests.sql.delta.logs import read_delta, write_delta
from tests.sql.delta.samples import ATOMIC_COLUMNS, NESTED_COLUMNS, build_sample, describe_rows

SAMPLE = build_sample(ATOMIC_COLUMNS | NESTED_COLUMNS)
# One path with all of these columns would be too long for some tools.
PARTITIONINGS = [(), tuple(ATOMIC_COLUMNS)[:8], tuple(ATOMIC_COLUMNS)[8:]]


@pytest.fixture(autouse=True)
def use_zone_with_daylight_saving(set_conf):
    set_conf("spark.sql.session.timeZone", "America/Los_Angeles")


@pytest.mark.parametrize("mapping_mode", ["none", "name", "id"])
@pytest.mark.parametrize("partition_names", PARTITIONINGS, ids=len)
def test_delta_rs_reads_every_type(spark, path, partition_names, mapping_mode):
    frame = spark.createDataFrame(SAMPLE, from_arrow_schema(SAMPLE.schema, prefer_timestamp_ntz=True))
    write_delta(frame, path, partition_by=partition_names, **{"delta.columnMapping.mode": mapping_mode})
    expected = describe_rows(SAMPLE, SAMPLE.schema)
    assert describe_rows(logs.scan_with_delta_rs(path), SAMPLE.schema) == expected
    assert describe_rows(read_delta(spark, path).toArrow(), SAMPLE.schema) == expected
    assert read_delta(spark, path).schema == frame.schema


@pytest.mark.parametrize("partition_names", PARTITIONINGS, ids=len)
def test_every_type_that_delta_rs_writes_is_read_and_overwritten(spark, path, partition_names):
    deltalake.write_deltalake(path, SAMPLE, partition_by=list(partition_names))
    expected = describe_rows(SAMPLE, SAMPLE.schema)
    assert describe_rows(read_delta(spark, path).toArrow(), SAMPLE.schema) == expected
    # This duplicates a row unless both spellings of its partition values count as equal.
    write_delta(read_delta(spark, path), path, "overwrite", partitionOverwriteMode="dynamic")
    assert describe_rows(logs.scan_with_delta_rs(path), SAMPLE.schema) == expected


def test_empty_partition_value_is_null(spark, path):
    write_delta(spark.createDataFrame([(1, ""), (2, None)], "id int, p string"), path, partition_by=["p"])
    assert logs.read_both(spark, path) == [(1, None), (2, None)]
    deltalake.write_deltalake(path, pa.table({"id": pa.array([3], pa.int32()), "p": [""]}), mode="append")
    assert logs.collect_sorted(read_delta(spark, path)) == [(1, None), (2, None), (3, None)]
    assert read_delta(spark, path).filter("p IS NULL").count() == 3


@pytest.mark.parametrize("value", ["X'FF'", "date_add(DATE'9999-12-31', 1)"])
def test_partition_value_that_readers_cannot_parse_is_refused(spark, path, value):
    with pytest.raises(UnsupportedError, match="partition column `p`"):
        write_delta(spark.sql(f"SELECT 1 AS id, {value} AS p"), path, partition_by=["p"])
    assert logs.list_files(path) == []


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_partition_timestamp_without_a_zone_is_local_if_spark_wrote_it(spark, path, has_checkpoint):
    texts = ["2024-01-01 00:00:00", "2024-01-01T00:00:00.000000Z", "2024-01-01 00:00:00.000000", None]
    fields = [logs.build_field("id"), logs.build_field("t", "timestamp")]
    files = [
        logs.write_data_file(path, f"{index}.parquet", pa.table({"id": [index]}), partitionValues={"t": text})
        for index, text in enumerate(texts)
    ]
    logs.write_commit(path, 0, [*logs.build_table_actions(fields, partition_columns=["t"]), *files])
    if has_checkpoint:
        deltalake.DeltaTable(path).create_checkpoint()
    rows = logs.collect_sorted(read_delta(spark, path).selectExpr("id", "hour(t)"))
    assert rows == [(0, 0), (1, 16), (2, 16), (3, None)]


def test_statistics_are_bounds_that_other_readers_can_trust(spark, path):
    rows = [
        (
            -5,
            float("nan"),
            "z" * 40,
            datetime.datetime(2024, 1, 1, 0, 0, 0, 999, datetime.UTC),
            [1],
            (2, None),
        ),
        (None, 1.5, "a" * 40, None, None, None),
    ]
    schema = "i int, d double, s string, t timestamp, a array<int>, n struct<x: int, y: date>"
    write_delta(spark.createDataFrame(rows, schema).coalesce(1), path)
    (add,) = logs.read_actions(path, 0, "add")
    assert json.loads(add["stats"]) == {
        "numRecords": 2,
        "nullCount": {"i": 1, "d": 0, "s": 0, "t": 1, "n": {"x": 1, "y": 2}},
        "minValues": {"i": -5, "d": 1.5, "s": "a" * 32, "t": "2024-01-01T00:00:00.000Z", "n": {"x": 2}},
        "maxValues": {"i": -5, "s": "z" * 32 + "\U0010ffff", "t": "2024-01-01T00:00:00.001Z", "n": {"x": 2}},
    }
    for predicate in (f"s = '{'z' * 40}'", "t > '2024-01-01T00:00:00.000500Z'"):
        assert logs.scan_with_delta_rs(path, predicate=predicate).num_rows == 1, predicate


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({"delta.dataSkippingNumIndexedCols": "2"}, {"a": 0, "b": {"c": 0}}),
        ({"delta.dataSkippingStatsColumns": "`b`.D, e"}, {"b": {"d": 0}, "e": 0}),
    ],
)
def test_properties_select_the_columns_with_statistics(spark, path, properties, expected):
    write_delta(spark.sql("SELECT 1 a, named_struct('c', 1, 'd', 1) b, 1 e"), path, **properties)
    assert json.loads(logs.read_actions(path, 0, "add")[0]["stats"])["nullCount"] == expected
