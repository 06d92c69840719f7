"""Save modes, the options of writes, and tables that SQL statements define with `USING jdbc`."""

import datetime
import secrets
import uuid
from dataclasses import replace

import pytest
from pyspark.errors import AnalysisException, PySparkException

from tests.sql.jdbc.support import collect_sorted, read_table, write_table

SERIAL_TYPES = {"postgresql": "serial", "mysql": "int AUTO_INCREMENT", "sqlite": "INTEGER"}


def list_ids(database, table="t"):
    return [row[0] for row in database.execute(f"SELECT id FROM {table} ORDER BY id")]


def format_options(options):
    return ", ".join(f"{name} '{value}'" for name, value in options.items())


@pytest.fixture(params=["postgresql", "mariadb"])
def server_database(request):
    return request.getfixturevalue(f"{request.param}_database")


def test_save_modes(spark, database):
    properties = database.build_options()
    spark.range(2).write.jdbc(database.url, "t", "append", properties)
    with pytest.raises(AnalysisException, match="already exists"):
        spark.range(9).write.jdbc(database.url, "t", properties=properties)
    write_table(spark.range(9), database, "ignore")
    write_table(
        spark.range(2, 7, 1, 4),
        database,
        "append",
        batchsize=2,
        numPartitions=2,
        isolationLevel="SERIALIZABLE",
    )
    assert list_ids(database) == list(range(7))
    write_table(
        read_table(spark, database).where("id > 4").selectExpr("id", "'x' AS tag"), database, "overwrite"
    )
    assert database.execute("SELECT * FROM t ORDER BY id") == [(5, "x"), (6, "x")]
    write_table(read_table(spark, database).where("id > 5"), database, "overwrite", truncate=True)
    assert list_ids(database) == [6]
    write_table(spark.range(0), database, "overwrite")
    assert (list_ids(database), database.list_tables()) == ([], ["t"])


def test_append_and_truncate_keep_the_definition(spark, database):
    database.execute(
        f"CREATE TABLE t (id {SERIAL_TYPES[database.dialect]} PRIMARY KEY, name varchar(9) UNIQUE, "
        "amount int, note varchar(9) DEFAULT 'default')",
        "CREATE VIEW v AS SELECT name FROM t",
    )
    write_table(spark.sql("SELECT 2D AS AMOUNT, 'a' AS name"), database, "append")
    assert database.execute("SELECT * FROM t") == [(1, "a", 2, "default")]
    with pytest.raises(AnalysisException, match="COLUMN_NOT_DEFINED_IN_TABLE"):
        write_table(spark.sql("SELECT 1 AS missing"), database, "overwrite", truncate=True)
    with pytest.raises(AnalysisException, match=r"(?i)unique|duplicate"):
        write_table(spark.range(2).selectExpr("'b' AS name"), database, "overwrite", truncate=True)
    assert database.execute("SELECT * FROM v") == [("a",)]
    write_table(spark.sql("SELECT 'c' AS name"), database, "overwrite", truncate=True)
    assert database.execute("SELECT * FROM v") == [("c",)]


def test_failed_overwrite_leaves_the_table(spark, database):
    write_table(spark.range(2), database)
    frame = spark.range(0, 40000, 1, 2).selectExpr("if(id < 39999, id, raise_error('stop')) AS id")
    with pytest.raises(PySparkException, match="stop"):
        write_table(frame, database, "overwrite")
    with pytest.raises(AnalysisException, match="FAILED_JDBC"):
        write_table(spark.range(1), database, "overwrite", createTableOptions="not valid")
    assert (list_ids(database), database.list_tables()) == ([0, 1], ["t"])


def test_names_stay_data(spark, database):
    names = ["a b", 'q"uote', "back`tick", "%s {0} ?", "x); DROP TABLE t; --", "task_id", "c0"]
    frame = spark.createDataFrame([tuple(names)], names)
    table = "`my table`" if database.dialect == "mysql" else '"my table"'
    for mode in "overwrite", "overwrite", "append":
        write_table(frame, database, mode, table)
    result = read_table(spark, database, table)
    assert result.columns == names
    assert result.where(result[3] == names[3]).where(result[1] >= names[1]).collect() == [tuple(names)] * 2


def test_options_of_a_new_table(spark, server_database):
    database, comment = server_database, "it's a \\ comment"
    is_postgresql = database.dialect == "postgresql"
    schema = "public" if is_postgresql else database.name
    write_table(
        spark.range(1).selectExpr("id", "'a' AS name"),
        database,
        table=f"{schema}.t",
        createTableColumnTypes="NAME VARCHAR(7), id DECIMAL(5,1)",
        createTableOptions="WITH (fillfactor = 70)" if is_postgresql else "ROW_FORMAT=COMPACT",
        tableComment=comment,
    )
    condition = f"table_schema = '{schema}' AND table_name = 't'"
    assert database.execute(
        "SELECT numeric_precision, character_maximum_length, is_nullable FROM information_schema.columns "
        f"WHERE {condition} ORDER BY ordinal_position"
    ) == [(5, None, "NO"), (None, 7, "NO")]
    if is_postgresql:
        query, expected = (
            "SELECT obj_description(oid), reloptions[1] FROM pg_class WHERE relname = 't'",
            "fillfactor=70",
        )
    else:
        query, expected = (
            f"SELECT table_comment, row_format FROM information_schema.tables WHERE {condition}",
            "Compact",
        )
    assert database.execute(query) == [(comment, expected)]
    with pytest.raises(AnalysisException, match="too long"):
        write_table(spark.sql("SELECT 1 AS id, '12345678' AS name"), database, "append")


def test_postgresql_parses_strings_as_the_column_type(spark, postgresql_database, distinct_time_zones):
    postgresql_database.execute(
        "CREATE TYPE mood AS ENUM ('ok')",
        "CREATE TABLE t (u uuid, j jsonb, m mood, a uuid[], local timestamp)",
    )
    value = uuid.uuid4()
    query = f"SELECT '{value}' u, '[1]' j, 'ok' m, array('{value}') a, timestamp '2020-01-01 12:00:00Z' local"
    write_table(spark.sql(query), postgresql_database, "append")
    assert postgresql_database.execute("SELECT * FROM t") == [
        (value, [1], "ok", [value], datetime.datetime(2020, 1, 1, 7))
    ]


def test_mysql_table_with_many_string_columns(spark, mariadb_database):
    # This exceeds the number of LONGTEXT columns that InnoDB allows.
    names = [f"c{index}" for index in range(400)]
    frame = spark.sql("SELECT " + ", ".join(f"'é' AS {name}" for name in names))
    column_types = ", ".join(f"{name} VARCHAR(3)" for name in names)
    write_table(frame, mariadb_database, createTableColumnTypes=column_types)
    write_table(frame, mariadb_database, "append")
    assert mariadb_database.execute("SELECT * FROM t") == [("é",) * len(names)] * 2


def test_mysql_parses_strings_as_the_column_type(spark, mariadb_database):
    mariadb_database.execute(
        "CREATE TABLE t (i int unsigned, d date, j json, e enum('a', 'b'), l char(2) CHARACTER SET latin1)"
    )
    query = "SELECT '12' i, '2020-01-02' d, '[1]' j, 'b' e, 'é' l"
    write_table(spark.sql(query), mariadb_database, "append")
    assert mariadb_database.execute("SELECT * FROM t") == [(12, datetime.date(2020, 1, 2), "[1]", "b", "é")]


def test_overwrite_does_not_damage_dependent_tables(spark, server_database):
    database = server_database
    database.execute(
        "CREATE TABLE t (id bigint PRIMARY KEY)",
        "CREATE TABLE child (id bigint, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)",
        "INSERT INTO t VALUES (7)",
        "INSERT INTO child VALUES (7)",
    )
    for truncates in False, True:
        with pytest.raises(AnalysisException, match="child"):
            write_table(spark.range(1), database, "overwrite", truncate=truncates)
    assert (list_ids(database), list_ids(database, "child")) == ([7], [7])
    if database.dialect == "postgresql":
        write_table(spark.range(1), database, "overwrite", truncate=True, cascadeTruncate=True)
        assert (list_ids(database), list_ids(database, "child")) == ([0], [])


def test_account_that_cannot_create_tables(spark, server_database, distinct_time_zones, caplog):
    database, name = server_database, f"user_{secrets.token_hex(4)}"
    is_postgresql = database.dialect == "postgresql"
    database.execute(
        f"CREATE USER {name} {'PASSWORD' if is_postgresql else 'IDENTIFIED BY'} 'restricted'",
        "CREATE TABLE t (id bigint, local timestamp NULL)",
        f"GRANT SELECT, INSERT, DELETE ON t TO {name}",
    )
    account = replace(database, user=name, password="restricted")
    write_table(
        spark.range(0, 4, 1, 2).selectExpr("id", "timestamp '2020-01-01 12:00:00Z' local"), account, "append"
    )
    assert "one task writes all rows" in caplog.text
    write_table(read_table(spark, account).where("id > 1"), account, "overwrite", truncate=True)
    with pytest.raises(PySparkException, match="stop"):
        frame = spark.range(40000).selectExpr("if(id < 39999, id, raise_error('stop')) AS id")
        write_table(frame, account, "overwrite", truncate=True)
    local_time = datetime.datetime(2020, 1, 1, 7)
    assert database.execute("SELECT * FROM t ORDER BY id") == [(2, local_time), (3, local_time)]

    caplog.clear()
    database.execute(
        f"CREATE SCHEMA {name}",
        f"GRANT ALL ON {f'SCHEMA {name}' if is_postgresql else f'{name}.*'} TO {name}",
    )
    write_table(spark.range(2), account, "append", stagingSchema=name)
    assert (list_ids(database), caplog.text) == ([0, 1, 2, 3], "")


def test_tables_and_views_using_jdbc(spark, database):
    options = format_options(database.build_options(dbtable="t"))
    try:
        spark.sql(f"CREATE TABLE jdbc_table USING jdbc OPTIONS ({options}) AS SELECT 1L AS id")
        spark.sql(f"CREATE TEMPORARY VIEW jdbc_view USING org.apache.spark.sql.jdbc OPTIONS ({options})")
        assert spark.table("jdbc_view").cache().count() == 1
        spark.sql("INSERT INTO jdbc_table VALUES (2)")
        spark.sql("INSERT INTO jdbc_view VALUES (3)")
        assert collect_sorted(spark.table("jdbc_view")) == [(1,), (2,), (3,)]
        spark.sql("INSERT OVERWRITE jdbc_table SELECT id FROM jdbc_table WHERE id > 2")
        spark.sql("DROP TABLE jdbc_table")
        spark.sql(f"CREATE TABLE jdbc_table USING jdbc OPTIONS ({options})")
        assert spark.table("jdbc_table").collect() == [(3,)]
    finally:
        spark.sql("DROP TABLE IF EXISTS jdbc_table")
        spark.sql("DROP VIEW IF EXISTS jdbc_view")
