"""Writes to Delta tables: modes, schema changes, properties, table features and the history."""

import json
import shutil
from pathlib import Path

import deltalake
import pyarrow as pa
import pytest
from pyspark.errors import AnalysisException, PySparkException

from sparkish.errors import UnsupportedError
from sparkish.sql.delta.history import CommitHistory
from sparkish.sql.delta.provider import DeltaProvider
from tests.sql.delta import logs
from tests.sql.delta.logs import build_field, build_table_actions, read_both, read_delta, write_delta


@pytest.fixture
def run_sql(spark, path):
    """Return a function that runs statements, in which `{t}` is the table at `path`."""

    def run_statements(*statements):
        for statement in statements:
            spark.sql(statement.replace("{t}", f"delta.`{path}`"))

    return run_statements


def test_history_describes_each_write(spark, tmp_path, set_conf):
    # delta-rs finds no history at a path with a number sign.
    path = str(tmp_path)
    frame = spark.createDataFrame([(1, "a"), (2, "b")], "id int, p string").coalesce(1)
    write_delta(frame, path, "error", ["p"], userMetadata="first")
    set_conf("spark.databricks.delta.commitInfo.userMetadata", "session")
    write_delta(frame.filter("id = 1"), path)
    write_delta(frame.filter("id = 1"), path, "overwrite", partitionOverwriteMode="dynamic")
    assert read_both(spark, path) == [(1, "a"), (2, "b")]
    write_delta(frame.limit(0), path)
    write_delta(frame.limit(0), path, "overwrite")
    assert read_both(spark, path) == []
    history = [
        (
            commit["operation"],
            commit["operationParameters"]["mode"],
            commit["userMetadata"],
            commit["isBlindAppend"],
            *(commit["operationMetrics"][name] for name in ("numFiles", "numOutputRows", "numRemovedFiles")),
        )
        for commit in deltalake.DeltaTable(path).history()
    ]
    assert history == [
        ("WRITE", "Overwrite", "session", False, "0", "0", "2"),
        ("WRITE", "Overwrite", "session", False, "1", "1", "2"),
        ("WRITE", "Append", "session", True, "1", "1", "0"),
        ("WRITE", "ErrorIfExists", "first", True, "2", "2", "0"),
    ]


def test_write_with_a_committed_transaction_version_is_skipped(spark, path, run_sql, set_conf):
    for app_id, version in [("a", 1), ("a", 1), ("a", 0), ("b", 1), ("a", 2)]:
        write_delta(spark.range(version, version + 1), path, txnAppId=app_id, txnVersion=version)
    with pytest.raises(AnalysisException, match="IDEMPOTENT"):
        write_delta(spark.range(1), path, txnAppId="a")
    set_conf("spark.databricks.delta.write.txnAppId", "a")
    set_conf("spark.databricks.delta.write.txnVersion", "3")
    run_sql("ALTER TABLE {t} SET TBLPROPERTIES ('k' = 'v')", *["INSERT INTO {t} VALUES (3)"] * 2)
    assert read_both(spark, path) == [(1,), (1,), (2,), (3,)]
    set_conf("spark.databricks.delta.write.txnVersion.autoReset.enabled", "true")
    run_sql("INSERT INTO {t} VALUES (3)")
    with pytest.raises(AnalysisException, match="IDEMPOTENT"):
        run_sql("INSERT INTO {t} VALUES (4)")


@pytest.mark.parametrize("mapping_mode", ["none", "name", "id"])
def test_schema_changes_in_the_commit_of_the_data(spark, path, mapping_mode):
    frame = spark.sql("SELECT 1Y AS a, named_struct('x', 1) AS s, NULL AS n")
    write_delta(frame, path, **{"delta.columnMapping.mode": mapping_mode})
    frame = spark.sql(
        "SELECT 300 AS a, named_struct('y', 3, 'x', 2) AS s, 'b' AS n, TIMESTAMP_NTZ'2024-01-01' AS t"
    )
    write_delta(frame, path, mergeSchema=True)
    assert "timestampNtz" in logs.read_actions(path, 1, "protocol")[0]["readerFeatures"]
    rows = logs.collect_sorted(read_delta(spark, path).selectExpr("a", "s.*", "n", "year(t)"))
    assert rows == [(1, 1, None, None, None), (300, 2, 3, "b", 2024)]
    assert logs.scan_with_delta_rs(path).select(["a", "s"]).sort_by("a")["s"].to_pylist() == [
        {"x": 1, "y": None},
        {"x": 2, "y": 3},
    ]
    write_delta(spark.sql("SELECT 'x' AS a, 1 AS p"), path, "overwrite", ["p"], overwriteSchema=True)
    assert read_both(spark, path) == [("x", 1)]
    assert deltalake.DeltaTable(path).metadata().configuration["delta.columnMapping.mode"] == mapping_mode


def test_column_mapping_allows_renaming_and_dropping(spark, path, run_sql, tmp_path):
    run_sql(
        "CREATE TABLE {t} USING delta PARTITIONED BY (p) AS SELECT 1 a, 2 b, named_struct('x', 3) s, 4 p",
    )
    with pytest.raises(AnalysisException, match="DELTA_UNSUPPORTED_RENAME_COLUMN"):
        run_sql("ALTER TABLE {t} RENAME COLUMN a TO c")
    run_sql(
        "ALTER TABLE {t} SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')",
        "ALTER TABLE {t} DROP COLUMN b",
        "ALTER TABLE {t} RENAME COLUMN a TO `a 1`",
        "ALTER TABLE {t} RENAME COLUMN p TO a",
        "ALTER TABLE {t} RENAME COLUMN s.x TO y",
        "ALTER TABLE {t} ADD COLUMNS (b INT COMMENT 'new' FIRST)",
        "INSERT INTO {t} VALUES (20, 10, struct(30), 40)",
    )
    frame = read_delta(spark, path)
    assert frame.schema.simpleString() == "struct<b:int,a 1:int,s:struct<y:int>,a:int>"
    assert frame.schema["b"].metadata == {"comment": "new"}
    assert logs.collect_sorted(frame.selectExpr("b", "`a 1`", "s.y", "a")) == [
        (20, 10, 30, 40),
        (None, 1, 3, 4),
    ]
    assert frame.filter("a = 4 AND `a 1` = 1 AND b IS NULL").count() == 1
    assert logs.scan_with_delta_rs(path).sort_by("a").to_pylist() == frame.toArrow().sort_by("a").to_pylist()
    with pytest.raises(AnalysisException, match="DROP_PARTITION_COLUMN"):
        run_sql("ALTER TABLE {t} DROP COLUMN a")
    with pytest.raises(UnsupportedError, match="from name to none"):
        run_sql("ALTER TABLE {t} UNSET TBLPROPERTIES ('delta.columnMapping.mode')")
    with pytest.raises(AnalysisException, match="INVALID_CHARACTERS"):
        write_delta(frame, str(tmp_path / "copy"))


def test_type_widening(spark, path, run_sql):
    run_sql(
        "CREATE TABLE {t} USING delta PARTITIONED BY (p) AS SELECT 1 AS i, 1.1F AS f, 1.5 AS d, "
        "DATE'2024-01-02' AS t, 7 AS n, 8 AS m, array(1) AS a, 2 AS p"
    )
    with pytest.raises(AnalysisException, match="enableTypeWidening"):
        run_sql("ALTER TABLE {t} ALTER COLUMN i TYPE BIGINT")
    run_sql("ALTER TABLE {t} SET TBLPROPERTIES ('delta.enableTypeWidening' = 'true')")
    types = {"i": "BIGINT", "f": "DOUBLE", "d": "DECIMAL(20, 3)", "t": "TIMESTAMP_NTZ", "n": "DECIMAL(12, 2)"}
    types |= {"m": "DOUBLE", "a": "ARRAY<BIGINT>", "p": "BIGINT"}
    run_sql(*(f"ALTER TABLE {{t}} ALTER COLUMN {name} TYPE {type_}" for name, type_ in types.items()))
    frame = read_delta(spark, path).filter("f = double(1.1F) AND t = TIMESTAMP_NTZ'2024-01-02'")
    assert logs.collect_sorted(frame.selectExpr("string(struct(*))")) == [
        ("{1, 1.100000023841858, 1.500, 2024-01-02 00:00:00, 7.00, 8.0, [1], 2}",)
    ]
    metadata = deltalake.DeltaTable(path).schema().fields[6].metadata
    assert metadata == {
        "delta.typeChanges": [{"fromType": "integer", "toType": "long", "fieldPath": "element"}]
    }
    with pytest.raises(AnalysisException, match="from BIGINT to INT"):
        run_sql("ALTER TABLE {t} ALTER COLUMN i TYPE INT")


def test_row_rules_of_another_writer_are_enforced(spark, path, run_sql):
    invariant = json.dumps({"expression": {"expression": "a != 5"}})
    fields = [
        build_field("a", **{"delta.invariants": invariant}),
        build_field("b", **{"delta.generationExpression": "a * 2"}),
    ]
    features = ["checkConstraints", "generatedColumns", "invariants"]
    logs.write_commit(
        path, 0, build_table_actions(fields, (), features, (), {"delta.constraints.low": "a < 9"})
    )
    write_delta(spark.sql("SELECT 2L AS a"), path)
    for row in ("5, 10", "9, 18", "3, 7"):
        with pytest.raises(PySparkException, match="DELTA_VIOLATE_CONSTRAINT"):
            run_sql(f"INSERT INTO {{t}} VALUES ({row})")
    write_delta(spark.sql("SELECT 3L AS a, 1 AS c"), path, mergeSchema=True)
    assert read_both(spark, path) == [(2, 4, None), (3, 6, 1)]
    assert deltalake.DeltaTable(path).schema().fields[1].metadata == fields[1]["metadata"]
    run_sql("ALTER TABLE {t} SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')")
    with pytest.raises(AnalysisException, match="DEPENDENT_COLUMN_CHANGE"):
        run_sql("ALTER TABLE {t} RENAME COLUMN a TO d")


def test_history_names_each_alteration(spark, path, run_sql):
    clauses_by_operation = {
        "ADD CONSTRAINT": "ADD CONSTRAINT low CHECK (id < 5)",
        "DROP CONSTRAINT": "DROP CONSTRAINT low",
        "SET TBLPROPERTIES": "SET TBLPROPERTIES ('k' = 'v')",
        "UNSET TBLPROPERTIES": "UNSET TBLPROPERTIES ('k')",
        "ADD COLUMNS": "ADD COLUMNS (a INT)",
        "CHANGE COLUMN": "ALTER COLUMN a COMMENT 'text'",
    }
    write_delta(spark.range(1), path)
    for version, (operation, clause) in enumerate(clauses_by_operation.items(), 1):
        run_sql(f"ALTER TABLE {{t}} {clause}")
        assert logs.read_actions(path, version, "commitInfo")[0]["operation"] == operation


def test_append_only_table_keeps_its_rows(spark, path, run_sql):
    write_delta(spark.range(2), path, **{"delta.appendOnly": True})
    for statement in (
        "INSERT OVERWRITE {t} VALUES (1)",
        "DELETE FROM {t}",
        "REPLACE TABLE {t} (a INT) USING delta",
    ):
        with pytest.raises(AnalysisException, match="APPEND_ONLY"):
            run_sql(statement)
    assert read_both(spark, path) == [(0,), (1,)]


def test_rewrite_without_a_data_change(spark, path):
    write_delta(spark.range(0, 2, 1, 2), path)
    write_delta(read_delta(spark, path).coalesce(1), path, "overwrite", dataChange=False)
    actions = logs.read_actions(path, 1, "add") + logs.read_actions(path, 1, "remove")
    assert [action["dataChange"] for action in actions] == [False] * 3
    assert read_both(spark, path) == [(0,), (1,)]


@pytest.mark.parametrize(
    ("feature", "metadata", "properties"),
    [
        ("futureFeature", {}, {}),
        ("rowTracking", {}, {}),
        ("clustering", {}, {}),
        ("identityColumns", {"delta.identity.start": 1, "delta.identity.step": 1}, {}),
        ("allowColumnDefaults", {"CURRENT_DEFAULT": "1"}, {}),
        ("domainMetadata", {}, {"delta.universalFormat.enabledFormats": "hudi"}),
    ],
)
def test_unsupported_writer_feature_allows_only_reads(spark, path, run_sql, feature, metadata, properties):
    actions = build_table_actions(
        [build_field("id", **metadata)], (), {feature, "domainMetadata"}, (), properties
    )
    logs.write_commit(path, 0, [*actions, logs.write_data_file(path, "a", pa.table({"id": [1]}))])
    files = logs.list_files(path)
    for statement in (
        "INSERT INTO {t} VALUES (1)",
        "ALTER TABLE {t} SET TBLPROPERTIES ('k' = 'v')",
        "CREATE OR REPLACE TABLE {t} USING delta AS SELECT 1 AS id",
    ):
        with pytest.raises(UnsupportedError, match="UniForm" if properties else feature):
            run_sql(statement)
    assert logs.list_files(path) == files
    assert logs.collect_sorted(read_delta(spark, path)) == [(1,)]


@pytest.mark.parametrize(
    ("query", "options", "pattern"),
    [
        ("1 AS a", {"delta.enableRowTracking": "true"}, "rowTracking"),
        ("1 AS a", {"delta.feature.catalogManaged": "supported"}, "catalogManaged"),
        ("1 AS a", {"delta.enableIcebergCompatV2": "true"}, "enableIcebergCompatV2"),
        ("1 AS a", {"delta.appendOnly": "yes"}, "delta.appendOnly must match"),
        ("INTERVAL 1 DAY AS a", {}, "DELTA_UNSUPPORTED_DATA_TYPES"),
        ("array(NULL) AS a", {}, "CONTAINS_NULL_TYPE"),
        ("parse_json('1') AS a", {}, "(?i)variant"),
    ],
)
def test_invalid_new_table_is_refused_before_anything_is_written(spark, path, query, options, pattern):
    with pytest.raises((UnsupportedError, AnalysisException), match=pattern):
        write_delta(spark.sql(f"SELECT {query}"), path, **options)
    assert not Path(path).exists()


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({}, (1, 2, None, None)),
        ({"delta.enableChangeDataFeed": "true"}, (1, 4, None, None)),
        ({"delta.columnMapping.mode": "name", "delta.minReaderVersion": "2"}, (2, 5, None, None)),
        (
            {"delta.enableDeletionVectors": "TRUE"},
            (3, 7, ["appendOnly", "deletionVectors", "invariants"], ["deletionVectors"]),
        ),
    ],
)
def test_protocol_is_the_lowest_that_the_properties_need(spark, path, set_conf, properties, expected):
    for key, value in properties.items():
        set_conf(key.replace("delta.", "spark.databricks.delta.properties.defaults."), value)
    write_delta(spark.range(1), path)
    (protocol,) = logs.read_actions(path, 0, "protocol")
    names = ("minReaderVersion", "minWriterVersion", "writerFeatures", "readerFeatures")
    assert tuple(map(protocol.get, names)) == expected
    assert read_both(spark, path) == [(0,)]


def test_in_commit_timestamps_survive_a_copy_of_the_log(spark, path, run_sql):
    write_delta(spark.range(1), path)
    run_sql("ALTER TABLE {t} SET TBLPROPERTIES ('delta.enableInCommitTimestamps' = 'true')")
    write_delta(spark.range(1).toDF("a"), path, "overwrite", overwriteSchema=True)
    timestamps = [
        logs.read_actions(path, version, "commitInfo")[0]["inCommitTimestamp"] for version in (2, 1)
    ]
    logs.get_commit_path(path, 1).touch()
    snapshot = DeltaProvider().find_table(spark._sql_session.state, path, {}).get_snapshot()
    assert [commit.timestamp for commit in CommitHistory(snapshot).read_commits()][:2] == timestamps
    assert snapshot.metadata.properties["delta.inCommitTimestampEnablementVersion"] == "1"
    past = spark.sql(f"SELECT * FROM delta.`{path}` TIMESTAMP AS OF timestamp_millis({timestamps[1]})")
    assert past.columns == ["id"]


def test_optimize_write_makes_one_file_per_partition(spark, path):
    frame = spark.range(0, 40, 1, 4).selectExpr("id", "id % 2 AS p")
    write_delta(frame, path, partition_by=["p"], **{"delta.autoOptimize.optimizeWrite": True})
    assert len(logs.read_actions(path, 0, "add")) == 2
    assert len(read_both(spark, path)) == 40


@pytest.mark.parametrize(
    ("value", "data_type"),
    [("1.5", "DECIMAL(5, 2)"), ("1", "DECIMAL(12, 2)"), ("DATE'2024-01-02'", "TIMESTAMP_NTZ")],
)
def test_widening_that_invalidates_partition_values_is_refused(spark, path, run_sql, value, data_type):
    frame = spark.sql(f"SELECT 1 AS id, {value} AS p")
    write_delta(frame, path, partition_by=["p"], **{"delta.enableTypeWidening": True})
    with pytest.raises(UnsupportedError, match="partition column `p`"):
        run_sql(f"ALTER TABLE {{t}} ALTER COLUMN p TYPE {data_type}")
    wider_frame = frame.withColumn("p", frame.p.cast(data_type))
    with pytest.raises(UnsupportedError, match="partition column `p`"):
        write_delta(wider_frame, path, mergeSchema=True)
    assert read_delta(spark, path).collect() == frame.collect()
    write_delta(wider_frame, path, "overwrite", ["p"], overwriteSchema=True)
    assert read_delta(spark, path).collect() == wider_frame.collect()


def test_property_option_does_not_alter_an_existing_table(spark, path, caplog):
    write_delta(spark.range(1), path)
    write_delta(spark.range(1), path, **{"delta.enableDeletionVectors": True})
    assert logs.read_actions(path, 1, "metaData") == logs.read_actions(path, 1, "protocol") == []
    assert "delta.enableDeletionVectors has no effect" in caplog.text


@pytest.mark.parametrize("option", ["replaceOn", "replaceUsing"])
def test_unsupported_selective_overwrite_keeps_all_rows(spark, path, option):
    write_delta(spark.range(2), path)
    with pytest.raises(UnsupportedError, match=option):
        write_delta(spark.range(1), path, "overwrite", **{option: "id"})
    assert read_both(spark, path) == [(0,), (1,)]


def test_only_an_unsupported_session_setting_warns(set_conf, caplog):
    for name in ("merge.repartitionBeforeWrite.enabled", "optimizeWrite.enabled"):
        set_conf(f"spark.databricks.delta.{name}", "true")
    assert "repartitionBeforeWrite" in caplog.text
    assert "optimizeWrite" not in caplog.text


def test_log_is_replayed_once_per_version_of_a_table(spark, path, monkeypatch):
    get_add_actions, versions = deltalake.DeltaTable.get_add_actions, []
    monkeypatch.setattr(
        deltalake.DeltaTable,
        "get_add_actions",
        lambda table: versions.append(table.version()) or get_add_actions(table),
    )
    for first_id in (0, 10):
        for row_count in (1, 2):
            write_delta(spark.range(first_id, first_id + 1), path)
            for _ in range(2):
                assert logs.collect_sorted(read_delta(spark, path)) == [(first_id,)] * row_count
        shutil.rmtree(path)
    assert versions == [0, 1, 0, 1]
