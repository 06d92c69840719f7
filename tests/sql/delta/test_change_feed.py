"""The change data feed that Sparkish writes and reads, compared with delta-rs's."""

import json
import os

import deltalake
import pyarrow as pa
import pytest
from pyspark.errors import AnalysisException

from tests.sql.delta import logs
from tests.sql.delta.logs import read_delta, write_delta

FEED = {"delta.enableChangeDataFeed": "true"}
COLUMNS = ["_commit_version", "_change_type", "id", "p"]
PRE, POST = "update_preimage", "update_postimage"
# The table has the ids 0 to 3, and p is id % 2.
CHANGES_BY_STATEMENT = {
    "INSERT INTO {t} VALUES (9, NULL)": [("insert", 9, None)],
    "DELETE FROM {t} WHERE p = 0": [("delete", 0, 0), ("delete", 2, 0)],
    "DELETE FROM {t} WHERE id = 1 OR p = 0": [("delete", 0, 0), ("delete", 1, 1), ("delete", 2, 0)],
    "DELETE FROM {t} WHERE id IN (SELECT 3)": [("delete", 3, 1)],
    "UPDATE {t} SET p = id + 5 WHERE id = 2": [(POST, 2, 7), (PRE, 2, 0)],
    "UPDATE {t} SET id = (SELECT max(id) FROM {t}) WHERE id = 3": [(POST, 3, 1), (PRE, 3, 1)],
    "INSERT INTO {t} REPLACE WHERE id = 1 VALUES (1, 4)": [("delete", 1, 1), ("insert", 1, 4)],
    "MERGE INTO {t} t USING (VALUES (0), (0)) s(id) ON t.id = s.id WHEN MATCHED THEN DELETE": [
        ("delete", 0, 0)
    ],
    """MERGE INTO {t} t USING (VALUES (0, 5), (1, 5), (7, 5)) s(id, p) ON t.id = s.id
    WHEN MATCHED AND t.id = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *""": [
        ("delete", 0, 0),
        ("insert", 7, 5),
        (POST, 1, 5),
        (PRE, 1, 1),
    ],
}


def read_changes(spark, path, **options):
    return logs.collect_sorted(read_delta(spark, path, readChangeFeed=True, **options).select(COLUMNS))


def read_changes_with_delta_rs(path, version):
    table = pa.table(deltalake.DeltaTable(path).load_cdf(starting_version=version)).select(COLUMNS)
    return sorted((tuple(row.values()) for row in table.to_pylist()), key=repr)


def create_table(spark, path, **properties):
    frame = spark.range(0, 4, 1, 1).selectExpr("id", "id % 2 AS p")
    write_delta(frame, path, partition_by=["p"], **properties)


@pytest.mark.parametrize("statement", CHANGES_BY_STATEMENT)
def test_feed_has_exactly_the_changed_rows(spark, path, statement):
    create_table(spark, path, **FEED)
    spark.sql(statement.format(t=f"delta.`{path}`"))
    expected = [(1, *change) for change in CHANGES_BY_STATEMENT[statement]]
    assert read_changes(spark, path, startingVersion=1) == expected
    assert read_changes_with_delta_rs(path, 1) == expected


def test_feed_that_delta_rs_wrote(spark, path):
    rows = pa.table({"id": [0, 1, 2], "p": ["a b", "a b", None]})
    deltalake.write_deltalake(path, rows, partition_by="p", configuration=FEED)
    deltalake.DeltaTable(path).update({"id": "5"}, predicate="id = 0")
    deltalake.DeltaTable(path).delete("p IS NULL")
    expected = read_changes_with_delta_rs(path, 0)
    assert read_changes(spark, path, startingVersion=0) == expected
    frame = read_delta(spark, path, readChangeFeed=True, startingVersion=0)
    assert frame.count() == len(expected) == 6
    assert frame.filter("_change_type = 'insert' AND p = 'a b'").count() == 2


def test_feed_with_column_mapping_and_a_new_column(spark, path):
    create_table(spark, path, **FEED, **{"delta.columnMapping.mode": "id"})
    spark.sql(
        f"MERGE WITH SCHEMA EVOLUTION INTO delta.`{path}` t USING (SELECT 0 id, 0 p, 'a' s) s ON t.id = s.id "
        "WHEN MATCHED THEN UPDATE SET *"
    )
    frame = read_delta(spark, path, readChangeFeed=True, startingVersion=0).filter("id = 0")
    assert logs.collect_sorted(frame.select("_change_type", "s")) == [
        ("insert", None),
        (POST, "a"),
        (PRE, None),
    ]


def test_feed_of_changed_deletion_vectors(spark, path):
    actions = logs.build_table_actions(
        [logs.build_field("id"), logs.build_field("p")], ["deletionVectors"], ["changeDataFeed"], (), FEED
    )
    file = logs.write_data_file(path, "a", pa.table({"id": range(3)}), stats=json.dumps({"numRecords": 3}))
    logs.write_commit(path, 0, [*actions, file])
    old = file["add"]
    for version, row_indexes in enumerate([[0], [1, 2]], 1):
        new = old | {"deletionVector": logs.write_deletion_vector(path, "i", row_indexes)}
        logs.write_commit(path, version, [{"remove": old}, {"add": new}])
        old = new
    spark.sql(f"DELETE FROM delta.`{path}`")
    assert [change[:3] for change in read_changes(spark, path, startingVersion=1)] == [
        (1, "delete", 0),
        (2, "delete", 1),
        (2, "delete", 2),
        (2, "insert", 0),
        (3, "delete", 0),
    ]


def test_range_of_the_feed(spark, path):
    create_table(spark, path)
    spark.sql(f"ALTER TABLE delta.`{path}` SET TBLPROPERTIES (delta.enableChangeDataFeed = true)")
    for version in range(4):
        if version > 1:
            spark.sql(f"INSERT INTO delta.`{path}` VALUES ({version}, 0)")
        os.utime(logs.get_commit_path(path, version), (version * 86_400, version * 86_400))
    for options, expected_versions in [
        ({"startingVersion": 1, "endingVersion": 1}, []),
        ({"startingVersion": 2, "endingVersion": 9}, [2, 3]),
        ({"startingTimestamp": "1970-01-03", "endingTimestamp": "1970-01-03 12:00"}, [2]),
        ({"startingTimestamp": "1970-01-03 00:00:01", "endingTimestamp": "2000-01-01"}, [3]),
    ]:
        assert [change[0] for change in read_changes(spark, path, **options)] == expected_versions
    assert spark.sql(f"SELECT id FROM table_changes('delta.`{path}`', 1, 2)").collect() == [(2,)]
    frame = spark.sql(f"SELECT * FROM table_changes_by_path('{path}', TIMESTAMP'1970-01-04')")
    assert frame.selectExpr("string(_commit_timestamp)").first()[0] == "1970-01-04 00:00:00"
    write_delta(spark.sql("SELECT 'a' AS id"), path, "overwrite", overwriteSchema=True)
    for options, condition in [
        ({}, "NO_START"),
        ({"startingVersion": 0}, "MISSING_CHANGE_DATA"),
        ({"startingVersion": 3, "endingVersion": 2}, "INVALID_CDC_RANGE"),
        ({"startingVersion": 4}, "INCOMPATIBLE_DATA_SCHEMA"),
    ]:
        with pytest.raises(AnalysisException, match=condition):
            read_changes(spark, path, **options)
