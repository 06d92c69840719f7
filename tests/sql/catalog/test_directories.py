"""Which files the session catalog keeps, replaces and deletes, within one run and across runs."""

import shutil
from contextlib import nullcontext

import pytest
from pyspark.errors import AnalysisException

from sparkish.errors import OutputError, UnsupportedError
from sparkish.settings.launch_context import launch_context
from sparkish.sql.catalog import file_table
from tests.sql.catalog.queries import forget_tables, get_condition, run_sql

LEFTOVER_CONDITIONS = {
    "parquet": "LOCATION_ALREADY_EXISTS",
    "delta": "DELTA_CREATE_TABLE_WITH_NON_EMPTY_LOCATION",
}
for_each_format = pytest.mark.parametrize("format_name", LEFTOVER_CONDITIONS)


def list_files(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file())


@for_each_format
def test_drop_deletes_only_the_files_of_a_managed_table(session, tmp_path, format_name):
    run_sql(session, f"CREATE TABLE t2 USING {format_name} AS SELECT 2 AS a")
    run_sql(session, f"CREATE TABLE e USING {format_name} LOCATION '{tmp_path}/e' AS SELECT 3 AS a")
    (tmp_path / "db.db/notes.txt").write_text("not a table")
    expected_files = list_files(tmp_path)
    run_sql(session, f"CREATE TABLE t USING {format_name} AS SELECT 1 AS a")
    (tmp_path / "db.db/t/link").symlink_to(tmp_path / "e")
    run_sql(session, "DROP TABLE t; DROP TABLE e PURGE")
    assert list_files(tmp_path) == expected_files
    run_sql(session, "DROP DATABASE db CASCADE")
    assert list_files(tmp_path / "db.db") == ["notes.txt"]


def test_files_of_an_external_table_survive_a_managed_table_around_them(session, tmp_path):
    run_sql(session, f"CREATE TABLE e LOCATION '{tmp_path}/db.db/t/inner' AS SELECT 1 AS a")
    assert get_condition(session, "CREATE OR REPLACE TABLE t (a INT)") == "LOCATION_ALREADY_EXISTS"
    run_sql(session, f"CREATE TABLE u AS SELECT 2 AS a; CREATE TABLE v LOCATION '{tmp_path}/db.db/u'")
    assert run_sql(session, "DROP TABLE u; SELECT * FROM e, v") == [(1, 2)]
    run_sql(session, f"CREATE TABLE w (a INT); ALTER TABLE w SET LOCATION '{tmp_path}/db.db/u'")
    assert run_sql(session, f"DROP TABLE v; DROP TABLE w; TABLE parquet.`{tmp_path}/db.db/u`") == [(2,)]


@pytest.mark.parametrize("name", ["..", "../x", "/x", "a/b", "a.b", "a*", "é", "a\n"])
def test_a_name_cannot_leave_its_directory(session, tmp_path, name):
    run_sql(session, "CREATE TABLE t (a INT)")
    expected_paths = list(tmp_path.rglob("*"))
    for statement in ("CREATE TABLE `{}` (a INT)", "CREATE DATABASE `{}`", "ALTER TABLE t RENAME TO `{}`"):
        assert get_condition(session, statement.format(name)) == "INVALID_SCHEMA_OR_RELATION_NAME"
    assert list(tmp_path.rglob("*")) == expected_paths


def test_wildcards_in_the_warehouse_path_are_literal(session, tmp_path):
    run_sql(session, f"ALTER DATABASE db SET LOCATION '{tmp_path}/[a]{{b,c}}'")
    assert run_sql(session, "CREATE TABLE t PARTITIONED BY (p) AS SELECT 1 AS a, 2 AS p; TABLE t") == [(1, 2)]


@for_each_format
def test_a_second_run_must_register_or_replace_its_table(session, tmp_path, format_name):
    run_sql(session, f"CREATE TABLE t USING {format_name} AS SELECT 1 AS a")
    forget_tables(session)
    with pytest.raises(AnalysisException, match=f"CREATE TABLE db.t USING {format_name} LOCATION") as error:
        session.sql("SELECT 2 AS a").write.format(format_name).mode("append").saveAsTable("t")
    assert error.value.getCondition() == LEFTOVER_CONDITIONS[format_name]
    assert run_sql(session, f"CREATE TABLE t USING {format_name} LOCATION '{tmp_path}/db.db/t'; TABLE t") == [
        (1,)
    ]
    forget_tables(session)
    session.sql("SELECT 3 AS a").write.format(format_name).mode("overwrite").saveAsTable("t")
    assert run_sql(session, "TABLE t") == [(3,)]
    forget_tables(session)
    assert run_sql(session, f"CREATE OR REPLACE TABLE t (b STRING) USING {format_name}; TABLE t") == []
    if format_name == "delta":
        assert run_sql(session, "SELECT * FROM t VERSION AS OF 0") == [(1,)]


@for_each_format
def test_only_a_later_attempt_of_the_same_app_supersedes_a_table(session, monkeypatch, format_name):
    driver, statement = (
        session.sparkContext._driver,
        f"CREATE TABLE t USING {format_name} AS SELECT {{}} AS a",
    )
    run_sql(session, statement.format(1) + "; INSERT INTO t VALUES (1)")
    forget_tables(session)
    monkeypatch.setattr(driver, "attempt", 2)
    assert run_sql(session, statement.format(2) + "; TABLE t") == [(2,)]
    forget_tables(session)
    monkeypatch.setattr(driver, "attempt", 3)
    monkeypatch.setattr(driver, "app_uid", "another")
    assert get_condition(session, statement.format(3)) == LEFTOVER_CONDITIONS[format_name]


def test_each_run_appends_to_the_files_of_an_external_table(session, tmp_path):
    for day in (1, 2):
        forget_tables(session)
        frame = session.sql(f"SELECT {day} AS day, 'x' AS a")
        frame.write.saveAsTable("t", "csv", "append", "day", path=str(tmp_path / "t"))
    assert run_sql(session, "TABLE t") == [("x", 1), ("x", 2)]


@pytest.mark.parametrize("old_names, new_names", [(["p"], []), ([], ["p"]), (["p", "q"], ["q", "p"])])
def test_an_append_must_match_the_partitioning_of_existing_files(session, tmp_path, old_names, new_names):
    frame, path = session.sql("SELECT 1 AS a, 2 AS p, 3 AS q"), str(tmp_path / "t")
    frame.write.parquet(path, partitionBy=old_names)
    expected_files = list_files(tmp_path)
    with pytest.raises(AnalysisException, match="TABLE_PARTITIONING_MISMATCH"):
        frame.write.saveAsTable("t", mode="append", partitionBy=new_names, path=path)
    assert list_files(tmp_path) == expected_files


@pytest.mark.parametrize("mode, expected", [("append", [(0,), (1,)]), ("errorifexists", [(0,)])])
def test_a_new_table_keeps_the_rows_of_a_concurrent_save(session, tmp_path, monkeypatch, mode, expected):
    path, save_plan = str(tmp_path / "t"), file_table.save_plan

    def save_after_another_app(*arguments):
        session.range(1).write.parquet(path)
        return save_plan(*arguments)

    monkeypatch.setattr(file_table, "save_plan", save_after_another_app)
    with nullcontext() if mode == "append" else pytest.raises(AnalysisException, match="ALREADY_EXISTS"):
        session.range(1, 2).write.saveAsTable("t", mode=mode, path=path)
    assert run_sql(session, f"TABLE parquet.`{path}`") == expected


def test_ignore_keeps_the_files_of_an_external_table(session, tmp_path):
    for value in (1, 2):
        forget_tables(session)
        session.sql(f"SELECT {value} AS a").write.saveAsTable("t", mode="ignore", path=str(tmp_path / "t"))
    assert run_sql(session, "TABLE t") == [(1,)]


@pytest.mark.parametrize(
    "format_name, is_external, lookup",
    [
        ("parquet", False, lambda session: session.catalog.tableExists("DB.T")),
        ("parquet", False, lambda session: session.catalog.listTables()),
        ("parquet", False, lambda session: get_condition(session, "TABLE t")),
        ("parquet", False, lambda session: get_condition(session, "DESCRIBE t")),
        ("delta", False, lambda session: session.catalog.tableExists("t")),
        ("delta", True, lambda session: session.catalog.tableExists("t")),
    ],
)
def test_a_run_that_does_not_find_its_table_keeps_the_earlier_rows(
    session, tmp_path, format_name, is_external, lookup
):
    session.conf.set("spark.sql.catalogImplementation", "hive" if is_external else "in-memory")
    options = {"path": str(tmp_path / "db.db/t")} if is_external else {}

    def overwrite_table(value):
        session.sql(f"SELECT {value} AS a").write.saveAsTable("t", format_name, "overwrite", **options)

    lookup(session)
    overwrite_table(0)
    overwrite_table(1)
    forget_tables(session)
    lookup(session)
    with pytest.raises(AnalysisException, match=r"DROP TABLE IF EXISTS db\.t"):
        overwrite_table(2)
    assert run_sql(session, f"TABLE {format_name}.`{tmp_path}/db.db/t`") == [(1,)]
    session.sql("DROP TABLE IF EXISTS t")
    overwrite_table(3)
    assert run_sql(session, "TABLE t") == [(3,)]


@for_each_format
def test_a_second_run_may_drop_and_create_its_managed_table(session, tmp_path, format_name):
    create = f"CREATE TABLE t USING {format_name}"
    run_sql(session, f"{create} AS SELECT 1 AS a")
    for script, expected in (
        (f"DROP TABLE IF EXISTS t; {create} LOCATION '{tmp_path}/db.db/t'", [(1,)]),
        (f"DROP TABLE IF EXISTS t; {create} AS SELECT 'x' AS b", [("x",)]),
        ("CREATE TABLE u AS SELECT 2 AS c; DROP TABLE IF EXISTS t; ALTER TABLE u RENAME TO t", [(2,)]),
        (
            f"DROP SCHEMA db; DROP SCHEMA IF EXISTS db CASCADE; CREATE SCHEMA db; {create} AS SELECT 3",
            [(3,)],
        ),
    ):
        forget_tables(session)
        assert run_sql(session, f"{script}; TABLE t") == expected
    session.range(1).write.parquet(str(tmp_path / "db.db/other"))
    session.sql("DROP TABLE IF EXISTS other")
    assert get_condition(session, "CREATE TABLE other (a INT)") == "LOCATION_ALREADY_EXISTS"


def test_the_directory_of_a_delta_table_is_not_used_as_plain_files(session, tmp_path):
    path = str(tmp_path / "db.db/t")
    run_sql(session, "CREATE TABLE t USING delta AS SELECT 1 AS a")
    for mode, options in (("overwrite", {}), ("append", {"path": path})):
        forget_tables(session)
        session.sql("SELECT 2 AS a").write.saveAsTable("t", mode=mode, **options)
    assert run_sql(session, "TABLE t UNION ALL SELECT * FROM t VERSION AS OF 0") == [(1,), (2,), (2,)]
    assert get_condition(session, f"CREATE TABLE u LOCATION '{path}'") == "DELTA_INVALID_FORMAT"
    with pytest.raises(AnalysisException, match="DELTA_INVALID_FORMAT"):
        session.range(1).write.saveAsTable("u", "parquet", "overwrite", path=path)


def test_every_write_encodes_rows_with_the_options_of_the_table(session):
    frame = session.sql("SELECT 1 AS a, 'x' AS b")
    frame.writeTo("t").using("csv").option("sep", "|").create()
    frame.write.saveAsTable("t", "csv", "append", sep=";")
    frame.write.option("header", True).insertInto("t")
    assert run_sql(session, "TABLE t") == [(1, "x")] * 3


def test_a_new_format_replaces_the_files_of_the_old_one(session, tmp_path):
    run_sql(session, "CREATE TABLE t AS SELECT 1 AS a")
    run_sql(session, "REPLACE TABLE t USING delta AS SELECT a + 1 AS a FROM t")
    assert run_sql(session, f"SELECT * FROM parquet.`{tmp_path}/db.db/t`") == [(2,)]
    assert run_sql(session, "REPLACE TABLE t USING json AS SELECT a + 1 AS a FROM t; TABLE t") == [(3,)]
    assert not (tmp_path / "db.db/t/_delta_log").exists()


@for_each_format
def test_a_failed_query_leaves_the_catalog_unchanged(session, format_name):
    run_sql(session, f"CREATE TABLE t USING {format_name} AS SELECT 1 AS a")
    query = "SELECT int(raise_error('failure')) AS b"
    for name in ("t", "u"):
        with pytest.raises(Exception, match="failure"):
            session.sql(f"CREATE OR REPLACE TABLE {name} USING {format_name} AS {query}")
    assert run_sql(session, f"CREATE TABLE u USING {format_name} AS SELECT 2 AS a; SELECT * FROM t, u") == [
        (1, 2)
    ]


def test_a_delta_table_without_its_directory_can_be_dropped(session, tmp_path):
    run_sql(session, "CREATE TABLE t (a INT) USING delta")
    shutil.rmtree(tmp_path / "db.db/t")
    assert get_condition(session, "TABLE t") == "DELTA_MISSING_DELTA_TABLE"
    assert run_sql(session, "DROP TABLE t; SHOW TABLES") == []


def test_a_write_to_a_partition_with_its_own_location_is_refused(session, tmp_path):
    session.range(1).write.parquet(str(tmp_path / "e/month=01"))
    run_sql(session, f"CREATE TABLE t LOCATION '{tmp_path}/e'; MSCK REPAIR TABLE t")
    with pytest.raises(UnsupportedError, match="month=01"):
        session.sql("INSERT OVERWRITE t PARTITION (month = 1) VALUES (5)")
    assert run_sql(session, "TABLE t") == [(0, 1)]


def test_the_default_warehouse_is_refused_in_a_pod(session, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(launch_context, "backend_factory", object())
    session.conf.unset("spark.sql.warehouse.dir")
    with pytest.raises(OutputError, match=r"spark\.sql\.warehouse\.dir"):
        session.sql("CREATE TABLE default.t AS SELECT 1 AS a")
    assert not (tmp_path / "spark-warehouse").exists()


@for_each_format
def test_a_managed_table_on_s3_is_renamed_and_dropped(
    session, s3_server, s3_bucket, monkeypatch, format_name
):
    for key, value in s3_server.conf.items():
        monkeypatch.setitem(session.sparkContext._driver.conf, key, value)
    run_sql(session, f"ALTER DATABASE db SET LOCATION 's3a://{s3_bucket}/db'")
    run_sql(session, f"CREATE TABLE t USING {format_name} PARTITIONED BY (p) AS SELECT 1 AS a, 'x/y' AS p")
    run_sql(session, "INSERT INTO t VALUES (2, 'z'); ALTER TABLE t RENAME TO u")
    assert run_sql(session, "TABLE u") == [(1, "x/y"), (2, "z")]
    run_sql(session, "DROP TABLE u")
    assert [key for key in s3_server.list_keys(s3_bucket, "") if not key.endswith("/")] == []
