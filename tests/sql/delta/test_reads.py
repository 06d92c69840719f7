"""Reads of Delta tables: pruning, deletion vectors, column mapping, checkpoints and time travel."""

import datetime
import json
import os
import shutil
from decimal import Decimal
from pathlib import Path
from urllib.parse import quote

import deltalake
import pyarrow as pa
import pytest
from pyspark.errors import AnalysisException

from sparkish.errors import UnsupportedError
from sparkish.sql.delta.provider import DeltaProvider
from sparkish.sql.logical.plan import Scan
from sparkish.sql.logical.traversal import walk_plans
from sparkish.sql.optimizer.pipeline import optimize_plan
from sparkish.sql.parser.entry_points import parse_statement
from sparkish.sql.sources.filters import translate_filters
from tests.sql.delta import logs
from tests.sql.delta.logs import build_field, build_table_actions, read_delta, write_data_file, write_delta

PRUNING_SCHEMA = pa.schema(
    {
        "file": pa.int32(),
        "p": pa.string(),
        "f": pa.float32(),
        "i": pa.int64(),
        "d": pa.float64(),
        "s": pa.string(),
        "t": pa.timestamp("us", "UTC"),
        "w": pa.decimal128(38, 0),
        "day": pa.date32(),
    }
)
PRUNING_ROWS = [
    (0, "a", 1.1, 1, 1.0, "a" * 80, 1_000_999, Decimal(10**30 + 1), 0),
    (0, "a", 1.1, 3, float("nan"), "ab", 1_000_001, Decimal(10**30 + 3), 1),
    (1, "b", float("nan"), 10, -0.0, "m", 9_000_000, Decimal(5), 10),
    (1, "b", float("nan"), None, 7.0, "n", None, None, 20),
    (2, None, -0.0, None, None, None, None, None, None),
]
# The files that each predicate must select. One more file has no statistics, and is in the partition `b`.
FILES_BY_PREDICATE = {
    "p = 'a'": [0],
    "p != 'a'": [1, 3],
    "p IS NULL": [2],
    "p IN ('a', 'c') OR i = 10": [0, 1, 3],
    "f = 1.1F": [0, 1, 3],
    "f = 0F": [1, 2, 3],
    "f > 2F": [1, 3],
    "i = 2": [0, 3],
    "i > 3": [1, 3],
    "i <= 1 AND p = 'b'": [3],
    "i != 10": [0, 3],
    "i IN (0, 5, 10)": [1, 3],
    f"i IN ({', '.join(map(str, range(4, 200)))})": [1, 3],
    "i IS NULL": [1, 2, 3],
    "i IS NOT NULL": [0, 1, 3],
    "d > 100": [0, 1, 3],
    "d = double('NaN')": [0, 1, 3],
    "d <= 0 AND p = 'b'": [1, 3],
    "d < 0 AND p = 'b'": [3],
    f"s = '{'a' * 80}'": [0, 3],
    "s > 'b'": [1, 3],
    f"s LIKE '{'a' * 70}%'": [0, 3],
    "t = timestamp_micros(1000999)": [0, 3],
    "t > timestamp_seconds(2)": [1, 3],
    f"w = {10**30 + 3}": [0, 3],
    "w < 6": [1, 3],
    "day >= DATE'1970-01-03'": [1, 3],
}


def list_selected_paths(spark, path, predicate):
    state = spark._sql_session.state
    plan = state.analyze(parse_statement(f"SELECT * FROM delta.`{path}` WHERE {predicate}")).plan
    (scan,) = (node for node in walk_plans(optimize_plan(plan)) if isinstance(node, Scan))
    files = DeltaProvider().find_table(state, path, {}).get_snapshot().list_files(translate_filters(scan))
    return [file.path for file in files.file_index.files]


@pytest.mark.parametrize("writer", ["sparkish", "delta-rs"])
def test_pruning_skips_files_and_loses_no_row(spark, path, writer):
    table = pa.table(list(map(list, zip(*PRUNING_ROWS, strict=True))), schema=PRUNING_SCHEMA)
    if writer == "sparkish":
        write_delta(spark.createDataFrame(table).coalesce(1), path, partition_by=["p", "f"])
    else:
        deltalake.write_deltalake(path, table, partition_by=["p", "f"])
    extra = pa.table({"file": pa.array([3], pa.int32()), "i": [2]})
    logs.write_commit(path, 1, [write_data_file(path, "x", extra, partitionValues={"p": "b", "f": "NaN"})])
    frame = read_delta(spark, path)
    matches = frame.selectExpr("file", *FILES_BY_PREDICATE).collect()
    for index, (predicate, expected) in enumerate(FILES_BY_PREDICATE.items(), 1):
        paths = list_selected_paths(spark, path, predicate)
        selected = sorted(pa.parquet.ParquetFile(file).read()["file"][0].as_py() for file in paths)
        assert selected == expected, predicate
        assert {row.file for row in matches if row[index]} <= set(selected), predicate


def test_maximum_that_is_a_plain_prefix_skips_no_match(spark, path):
    stats = json.dumps({"numRecords": 1, "minValues": {"s": "abc"}, "maxValues": {"s": "abc\ufffd"}})
    file = write_data_file(path, "a", pa.table({"s": ["abc😀"]}), stats=stats)
    logs.write_commit(path, 0, [*build_table_actions([build_field("s", "string")]), file])
    assert read_delta(spark, path).filter("s = 'abc😀'").count() == 1


def create_table_with_vector(path, vector, row_count):
    stats = json.dumps({"numRecords": row_count})
    file = write_data_file(path, "a", pa.table({"id": range(row_count)}), stats=stats, deletionVector=vector)
    logs.write_commit(path, 0, [*build_table_actions([build_field("id")], ["deletionVectors"]), file])


@pytest.mark.parametrize("storage_type", "iup")
def test_deletion_vector_hides_rows_until_its_file_is_removed(spark, tmp_path, storage_type):
    path, deleted = str(tmp_path), [0, 5, *range(60_000, 69_999)]
    vector = logs.write_deletion_vector(path, storage_type, deleted)
    create_table_with_vector(path, vector, 70_000)
    expected = sorted(set(range(70_000)).difference(deleted))
    assert read_delta(spark, path).toArrow()["id"].to_pylist() == expected
    assert sorted(logs.scan_with_delta_rs(path)["id"].to_pylist()) == expected
    assert read_delta(spark, path).count() == len(expected)
    write_delta(read_delta(spark, path).filter("id < 3"), path, "overwrite")
    assert logs.read_actions(path, 1, "remove")[0]["deletionVector"] == vector
    assert logs.read_both(spark, path) == [(1,), (2,)]


def test_inline_deletion_vector_of_the_protocol_specification(spark, path):
    text = "wi5b=000010000siXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L"
    create_table_with_vector(
        path, {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": 40, "cardinality": 6}, 30
    )
    assert set(range(30)) - {row.id for row in read_delta(spark, path).collect()} == {3, 4, 7, 11, 18, 29}


def test_corrupt_deletion_vector_fails_the_query(spark, path):
    create_table_with_vector(path, logs.write_deletion_vector(path, "u", [1]), 3)
    (file,) = Path(path, "ab").iterdir()
    file.write_bytes(file.read_bytes()[:-6] + b"\2" + file.read_bytes()[-5:])
    with pytest.raises(Exception, match="wrong size or checksum"):
        read_delta(spark, path).collect()


def test_column_mapping_by_id_ignores_the_names_in_files(spark, path):
    fields = [
        build_field(
            name, **{"delta.columnMapping.id": index, "delta.columnMapping.physicalName": f"c{index}"}
        )
        for index, name in ((1, "a b"), (2, "c"))
    ]
    schema = pa.schema(
        [pa.field(f"c{3 - i}", pa.int64(), metadata={"PARQUET:field_id": str(i)}) for i in (2, 1)]
    )
    actions = build_table_actions(fields, ["columnMapping"], properties={"delta.columnMapping.mode": "id"})
    logs.write_commit(path, 0, [*actions, write_data_file(path, "a", pa.table([[20], [10]], schema=schema))])
    assert [row.asDict() for row in read_delta(spark, path).collect()] == [{"a b": 10, "c": 20}]


def test_escaped_and_absolute_paths(spark, path, tmp_path):
    other_directory = tmp_path / "other dir"
    files = [
        write_data_file(path, "a b%+/c:d", pa.table({"id": [1]}), path="a%20b%25+/c%3Ad"),
        write_data_file(other_directory, "a", pa.table({"id": [2]}), path=(other_directory / "a").as_uri()),
        write_data_file(
            other_directory, "b", pa.table({"id": [3]}), path=f"file:{quote(str(other_directory))}/b"
        ),
        write_data_file(other_directory, "c", pa.table({"id": [4]}), path=quote(f"{other_directory}/c")),
    ]
    logs.write_commit(path, 0, [*build_table_actions([build_field("id")]), *files])
    assert logs.collect_sorted(read_delta(spark, path)) == [(1,), (2,), (3,), (4,)]
    write_delta(spark.range(1), path, "overwrite")
    assert logs.read_both(spark, path) == [(0,)]


def test_data_frame_reads_the_latest_version_even_of_a_recreated_table(spark, path):
    write_delta(spark.range(1), path)
    frame = read_delta(spark, path)
    write_delta(spark.range(2), path)
    assert frame.count() == 3
    shutil.rmtree(path)
    for _ in range(2):
        write_delta(spark.range(5), path)
    assert frame.count() == 10


def test_time_travel(spark, path, set_conf):
    for version in range(3):
        write_delta(spark.range(1), path)
        seconds = datetime.datetime(2024, 1, 1 + version, tzinfo=datetime.UTC).timestamp()
        os.utime(logs.get_commit_path(path, version), (seconds, seconds))
    set_conf("spark.sql.session.timeZone", "Asia/Tokyo")
    frames = [
        read_delta(spark, path, versionAsOf=1),
        read_delta(spark, path, timestampAsOf="2024-01-02 09:00:00"),
        read_delta(spark, path, timestampAsOf="2024-01-03 08:59:59.999"),
        read_delta(spark, f"{path}@v1"),
        read_delta(spark, f"{path}@20240103000000000"),
        spark.sql(f"SELECT * FROM delta.`{path}` VERSION AS OF 1"),
        spark.sql(f"SELECT * FROM delta.`{path}` TIMESTAMP AS OF '2024-01-03'"),
    ]
    for options, condition in [
        ({"versionAsOf": 3}, "VERSION_NOT_FOUND"),
        ({"timestampAsOf": "2023-12-31"}, "EARLIER_THAN_COMMIT_RETENTION"),
        ({"timestampAsOf": "2024-01-04"}, "GREATER_THAN_COMMIT"),
        ({"timestampAsOf": "noon"}, "TIMESTAMP_INVALID"),
        ({"timestampAsOf": "2024-01-02", "versionAsOf": 1}, "TIME_TRAVEL"),
    ]:
        with pytest.raises(AnalysisException, match=condition):
            read_delta(spark, path, **options)
    with pytest.raises(AnalysisException, match="TIME_TRAVEL_WRITE"):
        write_delta(spark.range(1), f"{path}@v1")
    write_delta(spark.range(1).selectExpr("'a' AS s"), path, "overwrite", overwriteSchema=True)
    assert [logs.collect_sorted(frame) for frame in frames] == [[(0,), (0,)]] * len(frames)
    assert read_delta(spark, path, versionAsOf=0).columns == ["id"]


@pytest.mark.parametrize("policy", ["classic", "v2"])
def test_checkpoints_replace_expired_commits(spark, path, policy):
    properties = {"delta.checkpointInterval": 2, "delta.checkpointPolicy": policy}
    for version in range(6):
        write_delta(spark.range(1), path, txnAppId=f"app{version}", txnVersion=1, **properties)
        if version < 3:
            os.utime(logs.get_commit_path(path, version), (version, version))
    assert not logs.get_commit_path(path, 1).exists()
    write_delta(spark.range(1), path, txnAppId="app0", txnVersion=1)
    assert len(logs.read_both(spark, path)) == 6
    assert read_delta(spark, path, versionAsOf=4).count() == 5
    with pytest.raises(AnalysisException, match=r"available versions are \[[24], 5]"):
        read_delta(spark, path, versionAsOf=1)


@pytest.mark.parametrize(
    ("reader_features", "writer_features", "data_type"),
    [
        (["futureFeature"], [], "long"),
        (["catalogManaged"], ["inCommitTimestamp"], "long"),
        (["variantType"], [], "variant"),
    ],
)
def test_unsupported_reader_feature_is_refused(spark, path, reader_features, writer_features, data_type):
    logs.write_commit(
        path, 0, build_table_actions([build_field("a", data_type)], reader_features, writer_features)
    )
    with pytest.raises(UnsupportedError, match=reader_features[0]):
        read_delta(spark, path)


def test_unsupported_option_and_partition_path_are_refused(spark, path):
    write_delta(spark.sql("SELECT 1 AS a, 2 AS p"), path, partition_by=["p"])
    with pytest.raises(UnsupportedError, match="ignoreMissingFiles"):
        read_delta(spark, path, ignoreMissingFiles=True)
    with pytest.raises(UnsupportedError, match="is a partition of the Delta table"):
        write_delta(spark.range(1), f"{path}/p=3")
