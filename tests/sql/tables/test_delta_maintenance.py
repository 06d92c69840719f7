"""Delta's maintenance statements. delta-rs checks the tables that they leave."""

import datetime
import os
import time

import deltalake
import pyarrow as pa
import pytest
from pyspark.errors import AnalysisException

from tests.sql.delta import logs

RETENTION_CHECK_KEY = "spark.databricks.delta.retentionDurationCheck.enabled"


def append_ids(spark, path, start, end, **options):
    rows = spark.range(start, end, 1, 1).selectExpr("id", "elt(id % 2 + 1, 'a b', NULL) AS p")
    rows.write.format("delta").mode("append").partitionBy("p").options(**options).save(str(path))


def overwrite_ids(spark, path, start, end):
    rows = spark.range(start, end, 1, 1).selectExpr("id", "'c' AS p")
    rows.write.format("delta").mode("overwrite").save(str(path))


def read_ids(path, version=None):
    return sorted(pa.table(deltalake.DeltaTable(path, version).scan().read_all())["id"].to_pylist())


def list_data_files(path):
    return {file for file in path.rglob("*.parquet") if "_delta_log" not in file.parts}


def set_age(files, day_count):
    for file in files:
        os.utime(file, (time.time() - day_count * 86_400,) * 2)


def test_history_and_detail_describe_commits_of_any_writer(spark, tmp_path):
    append_ids(spark, tmp_path, 0, 4, userMetadata="first")
    deltalake.write_deltalake(tmp_path, pa.table({"id": [9], "p": ["z"]}), mode="append")
    latest, first = spark.sql(f"DESCRIBE HISTORY delta.`{tmp_path}`").collect()
    assert (latest.version, latest.operation, latest.operationParameters["mode"]) == (1, "WRITE", "Append")
    assert (first.version, first.userMetadata, first.operationMetrics["numOutputRows"]) == (0, "first", "4")
    assert spark.sql(f"DESC HISTORY '{tmp_path}' LIMIT 1").collect() == [latest]
    detail = spark.sql(f"DESCRIBE DETAIL delta.`{tmp_path}`").first()
    assert (detail.format, detail.partitionColumns, detail.numFiles) == ("delta", ["p"], 3)
    assert detail.sizeInBytes == sum(file.stat().st_size for file in list_data_files(tmp_path))
    assert detail.lastModified == latest.timestamp


def test_detail_names_a_table_of_the_catalog(spark, tmp_path):
    spark.sql(f"CREATE TABLE described (id int) USING delta LOCATION '{tmp_path}'")
    try:
        assert spark.sql("DESCRIBE DETAIL described").first().name == "spark_catalog.default.described"
        assert spark.sql(f"DESCRIBE DETAIL '{tmp_path}'").first().name is None
    finally:
        spark.sql("DROP TABLE described")


def test_optimize_compacts_the_selected_partitions(spark, tmp_path):
    for start in range(0, 12, 4):
        append_ids(spark, tmp_path, start, start + 4)
    metrics = spark.sql(f"OPTIMIZE delta.`{tmp_path}` WHERE p IS NULL").first().metrics
    assert (metrics.numFilesRemoved, metrics.numFilesAdded, metrics.partitionsOptimized) == (3, 1, 1)
    append_ids(spark, tmp_path, 12, 16)
    assert spark.sql(f"OPTIMIZE delta.`{tmp_path}`").first().metrics.numFilesAdded == 2
    assert spark.sql(f"OPTIMIZE delta.`{tmp_path}`").first().metrics.totalFilesSkipped == 2
    table = deltalake.DeltaTable(tmp_path)
    assert (table.version(), len(table.file_uris()), read_ids(tmp_path)) == (5, 2, list(range(16)))
    for condition in ("id > 1", "rand() < 0.5"):
        with pytest.raises(AnalysisException, match="only partition columns"):
            spark.sql(f"OPTIMIZE delta.`{tmp_path}` WHERE {condition}")
    with pytest.raises(AnalysisException, match="partition column `p`"):
        spark.sql(f"OPTIMIZE delta.`{tmp_path}` ZORDER BY p")


def test_optimize_selects_partitions_by_the_current_date(spark, tmp_path):
    rows = spark.range(0, 4, 1, 2).selectExpr("id", "current_date() - int(id % 2 * 30) AS day")
    rows.write.format("delta").partitionBy("day").save(str(tmp_path))
    result = spark.sql(f"OPTIMIZE delta.`{tmp_path}` WHERE day >= current_date() - INTERVAL 7 DAYS").first()
    assert (result.metrics.totalConsideredFiles, result.metrics.numFilesAdded) == (2, 1)


def test_z_order_lets_each_column_skip_files(spark, tmp_path):
    rows = spark.range(40_000).selectExpr(
        "id", "abs(hash(id)) AS x", "nullif(md5(string(id)), md5('7')) AS y"
    )
    rows.write.format("delta").option("delta.targetFileSize", "100k").save(str(tmp_path))
    spark.sql(f"OPTIMIZE delta.`{tmp_path}` ZORDER BY (x, y)")
    assert read_ids(tmp_path) == list(range(40_000))
    files = pa.table(deltalake.DeltaTable(tmp_path).get_add_actions(flatten=True)).to_pylist()
    assert len(files) >= 12
    assert sum(file["min.x"] < 1 << 27 for file in files) <= len(files) / 2
    assert sum(file["min.y"] < "1" for file in files) <= len(files) / 2


def test_vacuum_deletes_only_what_no_retained_version_needs(spark, tmp_path):
    append_ids(spark, tmp_path, 0, 4)
    expired_files = list_data_files(tmp_path)
    overwrite_ids(spark, tmp_path, 4, 8)
    (tmp_path / "_notes").write_text("hidden")
    deltalake.write_deltalake(tmp_path / "nested", pa.table({"id": [1]}))
    set_age(tmp_path.rglob("*"), 8)
    overwrite_ids(spark, tmp_path, 8, 12)
    (tmp_path / "p=c" / "uncommitted.parquet").touch()
    all_files = list_data_files(tmp_path)
    listed = spark.sql(f"VACUUM delta.`{tmp_path}` DRY RUN").collect()
    assert {row.path for row in listed} == {f"file:{file}" for file in expired_files}
    spark.sql(f"VACUUM '{tmp_path}'")
    assert list_data_files(tmp_path) == all_files - expired_files
    assert sorted(os.listdir(tmp_path)) == ["_delta_log", "_notes", "nested", "p=c"]
    assert read_ids(tmp_path, version=1) == [4, 5, 6, 7]

    with pytest.raises(AnalysisException, match="below the 168 hours"):
        spark.sql(f"VACUUM delta.`{tmp_path}` RETAIN 0 HOURS")
    spark.conf.set(RETENTION_CHECK_KEY, "false")
    try:
        spark.sql(f"VACUUM delta.`{tmp_path}` RETAIN 0 HOURS")
    finally:
        spark.conf.unset(RETENTION_CHECK_KEY)
    assert (len(list_data_files(tmp_path / "p=c")), read_ids(tmp_path)) == (1, [8, 9, 10, 11])
    with pytest.raises(AnalysisException, match="Version 1 cannot be restored"):
        spark.sql(f"RESTORE delta.`{tmp_path}` TO VERSION AS OF 1")


def test_vacuum_keeps_files_however_the_log_names_them(spark, tmp_path):
    table, link = tmp_path / "table", tmp_path / "link"
    table.mkdir()
    link.symlink_to(table)
    (table / "alias").symlink_to(table / "real")
    uris = {
        "a.parquet": f"file://{table}/a.parquet",
        "b b.parquet": f"file:{link}/b%20b.parquet",
        "c.parquet": "./c.parquet",
        "real/d.parquet": "real//d.parquet",
        "real/e.parquet": "alias/e.parquet",
    }
    actions = logs.build_table_actions([logs.build_field("id")], ["deletionVectors"])
    for (name, uri), storage_type in zip(uris.items(), "upipu", strict=True):
        vector = logs.write_deletion_vector(table, storage_type, [0])
        rows = pa.table({"id": [0, 1]})
        actions.append(logs.write_data_file(table, name, rows, path=uri, deletionVector=vector))
    logs.write_commit(table, 0, actions)
    needed_files = logs.list_files(table)
    logs.write_deletion_vector(table, "u", [1])
    set_age(logs.list_files(table), 8)
    for path in (link, table):
        spark.sql(f"VACUUM delta.`{path}`")
        assert logs.list_files(table) == needed_files


def test_vacuum_keeps_the_change_files_of_a_retained_commit(spark, tmp_path):
    append_ids(spark, tmp_path, 0, 4, **{"delta.enableChangeDataFeed": "true"})
    spark.sql(f"DELETE FROM delta.`{tmp_path}` WHERE id = 2")
    files = list_data_files(tmp_path)
    set_age(files, 8)
    spark.sql(f"VACUUM delta.`{tmp_path}`")
    assert list_data_files(tmp_path) == files
    set_age((tmp_path / "_delta_log").iterdir(), 8)
    spark.sql(f"VACUUM delta.`{tmp_path}`")
    assert (list_data_files(tmp_path / "_change_data"), read_ids(tmp_path)) == (set(), [0, 1, 3])


def test_vacuum_keeps_recently_removed_files_whose_commit_has_expired(spark, tmp_path):
    append_ids(spark, tmp_path, 0, 4, **{"delta.checkpointInterval": "2"})
    set_age(list_data_files(tmp_path), 8)
    overwrite_ids(spark, tmp_path, 4, 8)
    append_ids(spark, tmp_path, 8, 12)
    for version in (0, 1):
        logs.get_commit_path(tmp_path, version).unlink()
    assert spark.sql(f"VACUUM delta.`{tmp_path}` DRY RUN").collect() == []


def test_restore_brings_back_rows_schema_and_statistics(spark, tmp_path):
    append_ids(spark, tmp_path, 0, 4)
    set_age((tmp_path / "_delta_log").iterdir(), 3)
    spark.sql("SELECT 7L AS id, 'x' AS p, 1 AS extra").write.format("delta").save(
        str(tmp_path), mode="overwrite", mergeSchema=True
    )
    timestamp = datetime.date.today() - datetime.timedelta(days=1)
    result = spark.sql(f"RESTORE TABLE delta.`{tmp_path}` TO TIMESTAMP AS OF '{timestamp}'").first()
    assert (result.num_restored_files, result.num_removed_files) == (2, 1)
    restored = spark.read.format("delta").load(str(tmp_path))
    assert restored.sort("id").collect() == [(0, "a b"), (1, None), (2, "a b"), (3, None)]
    files = pa.table(deltalake.DeltaTable(tmp_path).get_add_actions(flatten=True))
    assert (sorted(files["max.id"].to_pylist()), read_ids(tmp_path)) == ([2, 3], [0, 1, 2, 3])


def test_restore_needs_the_deletion_vectors_of_its_version(spark, tmp_path):
    old_vector, new_vector = (logs.write_deletion_vector(tmp_path, "u", rows) for rows in ([0], [0, 1]))
    file = logs.write_data_file(tmp_path, "a.parquet", pa.table({"id": [0, 1, 2]}), deletionVector=old_vector)
    table_actions = logs.build_table_actions([logs.build_field("id")], ["deletionVectors"])
    logs.write_commit(tmp_path, 0, [*table_actions, file])
    logs.write_commit(
        tmp_path, 1, [{"remove": file["add"]}, {"add": file["add"] | {"deletionVector": new_vector}}]
    )
    set_age(logs.list_files(tmp_path), 8)
    spark.sql(f"VACUUM delta.`{tmp_path}`")
    with pytest.raises(AnalysisException, match=r"Version 0 cannot be restored.*deletion_vector_"):
        spark.sql(f"RESTORE delta.`{tmp_path}` TO VERSION AS OF 0")
    assert logs.read_delta(spark, str(tmp_path)).collect() == [(2,)]


def test_convert_keeps_the_parquet_files(spark, tmp_path):
    rows = spark.range(4).selectExpr("id", "elt(id % 2 + 1, '01:%', NULL) AS p")
    rows.write.partitionBy("p").parquet(str(tmp_path), mode="overwrite")
    files = list_data_files(tmp_path)
    with pytest.raises(AnalysisException, match=r"partitioned by \(p\)"):
        spark.sql(f"CONVERT TO DELTA parquet.`{tmp_path}`")
    for _ in range(2):
        spark.sql(f"CONVERT TO DELTA parquet.`{tmp_path}` PARTITIONED BY (p string)")
    assert spark.read.format("delta").load(str(tmp_path)).sort("id").collect() == rows.collect()
    assert (list_data_files(tmp_path), read_ids(tmp_path)) == (files, [0, 1, 2, 3])
