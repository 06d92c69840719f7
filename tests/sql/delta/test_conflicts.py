"""The outcome of a Delta commit that another one overtakes, or whose response is lost."""

import os
import shutil

import pytest

from sparkish.errors import OutputError
from sparkish.sql.delta import transaction
from sparkish.storage.filesystem import LocalFileSystem
from sparkish.util.backoff import Backoff
from tests.sql.delta import logs

APPEND = "INSERT INTO {t} VALUES (5, 0)"
UPDATE = "UPDATE {t} SET id = id + 10 WHERE p = 0"
ADD_COLUMN = "ALTER TABLE {t} ADD COLUMNS (c INT)"
INSERT_MISSING = "MERGE INTO {t} t USING (SELECT 5 id, 0 p) s ON t.id = s.id WHEN NOT MATCHED THEN INSERT *"
SELECT_AND_APPEND = "INSERT INTO {t} SELECT 5, 0 WHERE NOT EXISTS (SELECT * FROM {t} WHERE id = 5)"
OVERWRITE = "INSERT OVERWRITE {t} VALUES (7, 0)"
WRITE_SERIALIZABLE = {"delta.isolationLevel": "WriteSerializable"}
DYNAMIC = {"spark.sql.sources.partitionOverwriteMode": "dynamic"}


@pytest.fixture
def run_race(spark, path, monkeypatch):
    """Return a function that runs `statement`, and calls `interfere` between its write and its commit."""

    def run_statement(statement, interfere):
        def interfere_and_run(self):
            monkeypatch.undo()
            interfere()
            return self.run()

        monkeypatch.setattr(transaction.Transaction, "run", interfere_and_run)
        spark.sql(statement.format(t=f"delta.`{path}`"))

    return run_statement


def create_table(spark, path, **properties):
    frame = spark.createDataFrame([(0, 0), (1, 1)], "id int, p int")
    logs.write_delta(frame, path, partition_by=["p"], **properties)


@pytest.mark.parametrize(
    ("statement", "winner", "settings", "expected_ids"),
    [
        (APPEND, APPEND, {}, [0, 1, 5, 5]),
        (APPEND, UPDATE, {}, [1, 5, 10]),
        (UPDATE, APPEND, WRITE_SERIALIZABLE, [1, 5, 10]),
        (UPDATE, "INSERT INTO {t} VALUES (5, 1)", {}, [1, 5, 10]),
        (UPDATE, "UPDATE {t} SET id = 2 WHERE p = 1", {}, [2, 10]),
        (OVERWRITE, APPEND, WRITE_SERIALIZABLE, [5, 7]),
        (OVERWRITE, "INSERT OVERWRITE {t} VALUES (8, 1)", DYNAMIC, [7, 8]),
        (ADD_COLUMN, APPEND, {}, [0, 1, 5]),
    ],
)
def test_both_commits_succeed(spark, path, run_race, set_conf, statement, winner, settings, expected_ids):
    create_table(spark, path, **(settings if settings is WRITE_SERIALIZABLE else {}))
    for key, value in settings.items() if settings is DYNAMIC else ():
        set_conf(key, value)
    run_race(statement, lambda: spark.sql(winner.format(t=f"delta.`{path}`")))
    assert sorted(row[0] for row in logs.read_both(spark, path)) == expected_ids


@pytest.mark.parametrize(
    ("statement", "winner", "settings", "condition"),
    [
        (UPDATE, UPDATE, {}, "CONCURRENT_APPEND"),
        (UPDATE, APPEND, {}, "CONCURRENT_APPEND"),
        (INSERT_MISSING, APPEND, {}, "CONCURRENT_APPEND"),
        (UPDATE, "DELETE FROM {t} WHERE p = 0", {}, "CONCURRENT_DELETE_READ"),
        (INSERT_MISSING, INSERT_MISSING, {}, "CONCURRENT_APPEND"),
        (SELECT_AND_APPEND, SELECT_AND_APPEND, {}, "CONCURRENT_APPEND"),
        (OVERWRITE, OVERWRITE, {}, "CONCURRENT_APPEND"),
        (*["INSERT OVERWRITE {t} VALUES (8, 3)"] * 2, DYNAMIC, "CONCURRENT_APPEND"),
        ("REPLACE TABLE {t} USING delta AS SELECT 'a' AS s", APPEND, WRITE_SERIALIZABLE, "CONCURRENT_APPEND"),
        (
            "ALTER TABLE {t} ADD CONSTRAINT low CHECK (id < 5)",
            APPEND,
            WRITE_SERIALIZABLE,
            "CONCURRENT_APPEND",
        ),
        (APPEND, ADD_COLUMN, {}, "METADATA_CHANGED"),
        (
            APPEND,
            "ALTER TABLE {t} SET TBLPROPERTIES ('delta.minWriterVersion' = '4')",
            {},
            "PROTOCOL_CHANGED",
        ),
    ],
)
def test_conflict_leaves_only_the_winner(
    spark, path, run_race, set_conf, statement, winner, settings, condition
):
    create_table(spark, path, **(settings if settings is WRITE_SERIALIZABLE else {}))
    for key, value in settings.items() if settings is DYNAMIC else ():
        set_conf(key, value)
    with pytest.raises(Exception, match=f"DELTA_{condition}"):
        run_race(statement, lambda: spark.sql(winner.format(t=f"delta.`{path}`")))
    assert not logs.get_commit_path(path, 2).exists()
    committed_count = sum(len(logs.read_actions(path, version, "add")) for version in (0, 1))
    assert sum(file.suffix == ".parquet" for file in logs.list_files(path)) == committed_count


def test_same_application_transaction_commits_once(spark, path, run_race, set_conf):
    create_table(spark, path)
    set_conf("spark.databricks.delta.write.txnAppId", "app")
    set_conf("spark.databricks.delta.write.txnVersion", "1")
    with pytest.raises(Exception, match="DELTA_CONCURRENT_TRANSACTION"):
        run_race(APPEND, lambda: spark.sql(APPEND.format(t=f"delta.`{path}`")))
    assert len(logs.read_both(spark, path)) == 3


def test_only_one_writer_creates_the_table(spark, path, run_race):
    with pytest.raises(Exception, match=r"DELTA_PROTOCOL_CHANGED.*created the table"):
        run_race("CREATE TABLE {t} USING delta AS SELECT 'a' AS s", lambda: create_table(spark, path))
    assert logs.read_both(spark, path) == [(0, 0), (1, 1)]


def test_write_does_not_commit_to_a_recreated_table(spark, path, run_race):
    def recreate_table():
        shutil.rmtree(path)
        logs.write_delta(spark.range(1), path)

    create_table(spark, path)
    with pytest.raises(Exception, match="deleted or replaced"):
        run_race(APPEND, recreate_table)
    assert logs.read_both(spark, path) == [(0,)]


def test_write_does_not_commit_after_its_version_expired(spark, path, run_race):
    def expire_versions():
        for row_id in (2, 3, 4):
            for file in logs.list_files(f"{path}/_delta_log"):
                os.utime(file, (0, 0))
            logs.write_delta(spark.sql(f"SELECT {row_id} AS id, 0 AS p"), path)

    create_table(spark, path, **{"delta.checkpointInterval": 1})
    with pytest.raises(Exception, match="version 0 expired"):
        run_race(APPEND, expire_versions)
    assert not logs.get_commit_path(path, 1).exists()
    assert logs.read_both(spark, path) == [(0, 0), (1, 1), (2, 0), (3, 0), (4, 0)]


@pytest.mark.parametrize("fault", ["lost-request", "lost-response", "repeated-request", "outage"])
def test_commit_with_a_network_fault_happens_once(spark, path, monkeypatch, fault):
    create_exclusive, call_count = LocalFileSystem.create_exclusive, 0

    def create_with_fault(*arguments, **keywords):
        nonlocal call_count
        call_count += 1
        if call_count == 1 and fault != "lost-request":
            create_exclusive(*arguments, **keywords)
        if fault == "outage" or (call_count == 1 and fault != "repeated-request"):
            raise ConnectionResetError
        return create_exclusive(*arguments, **keywords)

    create_table(spark, path)
    monkeypatch.setattr(LocalFileSystem, "create_exclusive", create_with_fault)
    monkeypatch.setattr(transaction, "_WRITE_BACKOFF", Backoff(0, 0))
    statement = APPEND.format(t=f"delta.`{path}`")
    if fault == "outage":
        with pytest.raises(OutputError, match="unknown whether version 1"):
            spark.sql(statement)
    else:
        spark.sql(statement)
    assert logs.read_both(spark, path) == [(0, 0), (1, 1), (5, 0)]
