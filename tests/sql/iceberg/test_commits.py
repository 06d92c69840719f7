"""What a commit records, and what happens if it meets another commit or its outcome is unknown."""

import pyarrow.parquet as pq
import pytest
from pyspark.errors import AnalysisException, PySparkException

from sparkish.errors import UnsupportedError
from sparkish.sql.iceberg.metastores.interface import StaleMetadataError
from tests.sql.iceberg import delete_files
from tests.sql.iceberg.delete_files import list_data_files

CREATE = "CREATE TABLE lake.db.t PARTITIONED BY (p) AS SELECT id, id % 2 AS p FROM range(4)"
UPDATE = "UPDATE lake.db.t SET id = 10 WHERE p = 0 AND id = 0"
APPEND = "INSERT INTO lake.db.t VALUES (20, 0)"
OVERWRITE = "INSERT OVERWRITE lake.db.t VALUES (30, 0)"


def list_unused_files(lake, tmp_path):
    table = lake.load_table()
    used = {table.metadata_location, *(entry.metadata_file for entry in table.metadata.metadata_log)}
    for snapshot in table.snapshots():
        used.add(snapshot.manifest_list)
        for manifest in snapshot.manifests(table.io):
            used |= {
                manifest.manifest_path,
                *(e.data_file.file_path for e in manifest.fetch_manifest_entry(table.io)),
            }
    return {str(path) for path in (tmp_path / "warehouse").rglob("*") if path.is_file()} - used


@pytest.mark.parametrize(
    ("statement", "concurrent", "conflict", "expected_ids"),
    [
        (APPEND, "INSERT INTO lake.db.t VALUES (21, 0)", None, [0, 1, 2, 3, 20, 21]),
        (APPEND, OVERWRITE, None, [20, 30]),
        (APPEND, "ALTER TABLE lake.db.t ADD COLUMN c INT", None, [0, 1, 2, 3, 20]),
        (APPEND, "ALTER TABLE lake.db.t DROP PARTITION FIELD p", None, [0, 1, 2, 3, 20]),
        (
            APPEND,
            "REPLACE TABLE lake.db.t AS SELECT /*+ COALESCE(1) */ id, 1 AS c FROM range(1)",
            None,
            [0, 20],
        ),
        (UPDATE, "INSERT INTO lake.db.t VALUES (0, 1), (50, 0)", None, [0, 1, 2, 3, 10, 50]),
        (UPDATE, "DELETE FROM lake.db.t WHERE p = 1 AND id = 1", None, [2, 3, 10]),
        (UPDATE, "INSERT INTO lake.db.t VALUES (0, 0)", "has added", [0, 0, 1, 2, 3]),
        (UPDATE, "DELETE FROM lake.db.t WHERE id = 2", "has added", [0, 1, 3]),
        (UPDATE, "DELETE FROM lake.db.t WHERE p = 0", "has removed", [1, 3]),
        (OVERWRITE, APPEND, "has added", [0, 1, 2, 3, 20]),
        ("REPLACE TABLE lake.db.t (id BIGINT)", APPEND, "has added", [0, 1, 2, 3, 20]),
        (
            "ALTER TABLE lake.db.t ADD COLUMN a INT",
            "ALTER TABLE lake.db.t ADD COLUMN b INT",
            "schema",
            [0, 1, 2, 3],
        ),
    ],
)
def test_concurrent_commit(lake, tmp_path, intercept_commit, statement, concurrent, conflict, expected_ids):
    lake.run(CREATE)
    intercept_commit(lambda commit: (lake.run(concurrent), commit())[1])
    if conflict:
        with pytest.raises(PySparkException, match=f"CONCURRENT_MODIFICATION.* {conflict}"):
            lake.run(statement)
    else:
        lake.run(statement)
    assert lake.read_ids() == expected_ids
    assert list_unused_files(lake, tmp_path) == set()


def test_concurrent_position_deletes_conflict_only_for_the_files_that_were_read(lake, intercept_commit):
    lake.run(CREATE)
    even_file, odd_file = list_data_files(lake.load_table())

    def delete_row_before_commit(file):
        intercept_commit(
            lambda commit: (delete_files.add_position_deletes(lake.load_table(), {file: [0]}), commit())[1]
        )

    delete_row_before_commit(even_file)
    with pytest.raises(PySparkException, match="has deleted rows of"):
        lake.run("UPDATE lake.db.t SET id = id + 10 WHERE p = 0")
    delete_row_before_commit(odd_file)
    lake.run("UPDATE lake.db.t SET id = id + 10 WHERE p = 0")
    assert lake.read_ids() == lake.read_ids_independently()
    assert [id_ // 10 for id_ in lake.read_ids()] == [0, 1]


def test_snapshot_isolation_allows_a_concurrent_append(lake, intercept_commit):
    lake.run(CREATE, "ALTER TABLE lake.db.t SET TBLPROPERTIES ('write.update.isolation-level' = 'snapshot')")
    intercept_commit(lambda commit: (lake.run("INSERT INTO lake.db.t VALUES (0, 0)"), commit())[1])
    lake.run(UPDATE)
    assert lake.read_ids() == [0, 1, 2, 3, 10]


def test_dynamic_overwrite_conflicts_only_in_its_partitions(lake, intercept_commit):
    lake.run(CREATE)
    writer = lake.spark.sql("SELECT 30L AS id, 1L AS p").writeTo("lake.db.t")
    intercept_commit(lambda commit: (lake.run(APPEND), commit())[1])
    writer.overwritePartitions()
    assert lake.read_ids() == lake.read_ids_independently() == [0, 2, 20, 30]
    intercept_commit(lambda commit: (lake.run("INSERT INTO lake.db.t VALUES (31, 1)"), commit())[1])
    with pytest.raises(PySparkException, match="has added"):
        writer.overwritePartitions()


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        (["REPLACE TABLE lake.db.t (id BIGINT, required INT NOT NULL)"], "changed its schema"),
        (["DROP TABLE lake.db.t", CREATE], "created another"),
    ],
)
def test_an_append_conflicts_with_another_definition(lake, intercept_commit, statements, expected):
    lake.run(CREATE)
    intercept_commit(lambda commit: (lake.run(*statements), commit())[1])
    with pytest.raises(PySparkException, match=expected):
        lake.run(APPEND)


def test_only_one_of_two_creations_succeeds(lake, tmp_path, intercept_commit):
    intercept_commit(lambda commit: (lake.run("CREATE TABLE lake.db.t AS SELECT 9 AS id"), commit())[1])
    with pytest.raises(AnalysisException, match="TABLE_OR_VIEW_ALREADY_EXISTS"):
        lake.run(CREATE)
    assert (lake.read_ids(), list_unused_files(lake, tmp_path)) == ([9], set())


@pytest.mark.parametrize("error", [ConnectionResetError(), StaleMetadataError()])
def test_a_commit_whose_response_is_lost_is_applied_once(lake, intercept_commit, error):
    def lose_response(commit):
        commit()
        raise error

    lake.run(CREATE)
    intercept_commit(lose_response)
    lake.run(APPEND)
    assert lake.read_ids() == [0, 1, 2, 3, 20]


def test_a_commit_that_is_applied_after_a_timeout_still_has_its_files(lake, intercept_commit):
    delayed_commits = []

    def time_out(commit):
        delayed_commits.append(commit)
        raise TimeoutError

    lake.run(CREATE)
    intercept_commit(time_out)
    with pytest.raises(PySparkException, match="COMMIT_STATE_UNKNOWN"):
        lake.run(APPEND)
    delayed_commits[0]()
    assert lake.read_ids() == [0, 1, 2, 3, 20]


def test_a_failed_query_changes_nothing(lake):
    failing_query = "SELECT 1 / (id - 2) AS id FROM range(4)"
    lake.run(CREATE)
    for name in "tu":
        with pytest.raises(PySparkException, match="DIVIDE_BY_ZERO"):
            lake.run(f"CREATE OR REPLACE TABLE lake.db.{name} AS {failing_query}")
    assert (lake.read_ids(), lake.client.list_tables("db")) == ([0, 1, 2, 3], [("db", "t")])


def test_summaries_and_snapshot_properties(lake):
    lake.run(CREATE, UPDATE, "DELETE FROM lake.db.t WHERE p = 1")
    lake.spark.table("lake.db.t").writeTo("lake.db.t").option("snapshot-property.loadId", "7").append()
    summaries = [snapshot.summary for snapshot in lake.load_table().snapshots()]
    assert [(s.operation.value, s["total-records"], s["total-data-files"]) for s in summaries] == [
        ("append", "4", "2"),
        ("overwrite", "4", "2"),
        ("delete", "2", "1"),
        ("append", "4", "2"),
    ]
    assert summaries[-1]["loadId"] == "7"


def test_write_properties(lake, tmp_path):
    lake.run(
        f"CREATE TABLE lake.db.t (id BIGINT) TBLPROPERTIES ('write.data.path' = '{tmp_path}/data', "
        "'write.parquet.compression-codec' = 'gzip', 'write.metadata.previous-versions-max' = '1', "
        "'write.metadata.delete-after-commit.enabled' = 'true')",
        "ALTER TABLE lake.db.t WRITE LOCALLY ORDERED BY id DESC",
        "INSERT INTO lake.db.t SELECT * FROM range(0, 3, 1, 1)",
    )
    [path] = (tmp_path / "data").iterdir()
    assert pq.read_metadata(path).row_group(0).column(0).compression == "GZIP"
    assert pq.read_table(path)["id"].to_pylist() == [2, 1, 0]
    assert len(list(tmp_path.rglob("*.metadata.json"))) == 2
    writer = lake.spark.range(0, 2_500_000, 1, 1).writeTo("lake.db.u").option("compression-codec", "snappy")
    writer.tableProperty("write.target-file-size-bytes", "1000").create()
    files = list_data_files(lake.load_table("u"))
    assert len(files) > 1 and sum(file.record_count for file in files) == 2_500_000
    assert pq.read_metadata(files[0].file_path).row_group(0).column(0).compression == "SNAPPY"


@pytest.mark.parametrize("setting", ["'write.format.default' = 'orc'", "'format-version' = '3'"])
def test_unsupported_properties_are_refused(lake, setting):
    with pytest.raises(UnsupportedError, match=setting.replace("'", "").replace(" ", "")):
        lake.run(f"CREATE TABLE lake.db.t (id INT) TBLPROPERTIES ({setting})")


def test_small_manifests_are_merged(lake):
    lake.run("CREATE TABLE lake.db.t (id BIGINT) TBLPROPERTIES ('commit.manifest.min-count-to-merge' = '3')")
    lake.run(*(f"INSERT INTO lake.db.t VALUES ({id_})" for id_ in range(4)))
    table = lake.load_table()
    assert len(table.current_snapshot().manifests(table.io)) == 2
    assert sorted(table.inspect.entries()["sequence_number"].to_pylist()) == [1, 2, 3, 4]
    assert lake.read_ids_independently() == [0, 1, 2, 3]


def test_writes_to_a_branch_keep_its_retention_and_leave_main_unchanged(lake):
    lake.run(
        CREATE,
        "ALTER TABLE lake.db.t CREATE BRANCH audit RETAIN 7 DAYS",
        "ALTER TABLE lake.db.t CREATE TAG v",
    )
    lake.run(
        "INSERT INTO lake.db.t.branch_audit VALUES (8, 0)", "DELETE FROM lake.db.t.branch_audit WHERE id = 1"
    )
    lake.spark.sql("SELECT 9L AS id, 0L AS p").writeTo("lake.db.t").option("branch", "audit").append()
    assert (lake.read_ids(), lake.read_ids("lake.db.t.branch_audit")) == ([0, 1, 2, 3], [0, 2, 3, 8, 9])
    assert lake.load_table().refs()["audit"].max_ref_age_ms == 7 * 86_400_000
    for name in ("tag_v", "branch_v"):
        with pytest.raises(UnsupportedError, match="tag"):
            lake.run(f"INSERT INTO lake.db.t.{name} VALUES (8, 0)")
    lake.run(
        "CALL lake.system.fast_forward('db.t', 'main', 'audit')", "ALTER TABLE lake.db.t DROP BRANCH audit"
    )
    assert lake.read_ids_independently() == [0, 2, 3, 8, 9]
    assert set(lake.load_table().refs()) == {"main", "v"}
