"""Saves to a database under killed tasks and drivers, cancelled reads, and the secrecy of passwords."""

import gzip
import itertools
import json
import os
import signal
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from urllib.request import urlopen

import pytest
from pyspark.errors import PySparkException

from sparkish import SparkSession
from sparkish.errors import JobCancelledError, OutputError
from sparkish.sql.jdbc.connection import Connection, DatabaseError
from sparkish.sql.jdbc.dialects.dialect import TableName
from sparkish.sql.jdbc.dialects.registry import load_dialect
from sparkish.sql.jdbc.options import JdbcOptions
from sparkish.sql.jdbc.writer import _Save
from tests.polling import wait_until
from tests.sql.jdbc.support import read_table, write_table

ROW_COUNT = 40_000
DISCONNECT_STATEMENTS = {
    "postgresql": "SELECT pg_terminate_backend(pg_backend_pid())",
    "mysql": "KILL CONNECTION_ID()",
}
LOCK_WAIT_QUERIES = {
    "postgresql": "SELECT 1 FROM pg_locks WHERE NOT granted",
    "mysql": "SELECT 1 FROM information_schema.processlist WHERE state = 'User lock'",
}
# Saves the ids 10 and 11, and kills itself after the given number of statements that change a database.
DRIVER_PROGRAM = """
import itertools, json, os, signal, sys
from sparkish import SparkSession
from sparkish.sql.jdbc.connection import Connection

options, mode, kill_step = json.loads(sys.argv[1])
execute, steps = Connection.execute, itertools.count(1)

def execute_and_kill(connection, statement):
    cursor = execute(connection, statement)
    is_change = statement.split()[0] in "CREATE ALTER DROP INSERT TRUNCATE DELETE RENAME COMMIT".split()
    if is_change and next(steps) == kill_step:
        os.kill(os.getpid(), signal.SIGKILL)
    return cursor

Connection.execute = execute_and_kill
spark = SparkSession.builder.master("local[1]").getOrCreate()
spark.range(10, 12).write.format("jdbc").options(**options).mode(mode).save()
"""


def kill_first_attempts(frame):
    """Kill each first attempt: in partition 0 after its last commit, in others after some rows."""

    def copy_batches(batches):
        from pyspark import TaskContext

        from sparkish.sql.jdbc.connection import Connection

        task = TaskContext.get()
        if task.attemptNumber() == 0:
            Connection.close = lambda connection: os.kill(os.getpid(), signal.SIGKILL)
        yield from batches
        if task.attemptNumber() == 0 and task.partitionId():
            os.kill(os.getpid(), signal.SIGKILL)

    return frame.mapInArrow(copy_batches, frame.schema)


def count_ids(database):
    return database.execute("SELECT count(*), count(DISTINCT id) FROM t")[0]


def list_ids(database, table="t"):
    return [row[0] for row in database.execute(f"SELECT id FROM {table} ORDER BY id")]


def run_driver(database, mode, kill_step, **options):
    argument = json.dumps([database.build_options(dbtable="t", **options), mode, kill_step])
    result = subprocess.run([sys.executable, "-c", DRIVER_PROGRAM, argument], capture_output=True, text=True)
    assert result.returncode in (0, -signal.SIGKILL), result.stderr
    return result.returncode


def check_leftovers_are_dropped(spark, database):
    def save_rows():
        write_table(spark.range(0), database, "append")
        return database.list_tables() == ["t"]

    # The server releases a killed driver's lock when it notices the closed socket.
    wait_until(save_rows, "a save to drop the staging tables")


@pytest.fixture
def spark(make_context):
    return SparkSession(make_context("local[1,2]"))


@pytest.fixture
def server_databases(postgresql_database, mariadb_database):
    return [postgresql_database, mariadb_database]


def test_retried_tasks_insert_their_rows_once(spark, postgresql_database, mariadb_database, sqlite_database):
    for database in postgresql_database, mariadb_database, sqlite_database:
        write_table(kill_first_attempts(spark.range(0, ROW_COUNT, 1, 2)), database, "append")
        assert (count_ids(database), database.list_tables()) == ((ROW_COUNT, ROW_COUNT), ["t"])


@pytest.mark.slow
def test_speculative_attempt_inserts_its_rows_once(make_context, database):
    conf = {
        "spark.speculation": "true",
        "spark.speculation.quantile": "0.5",
        "spark.speculation.multiplier": "1",
    }
    spark = SparkSession(make_context("local-cluster[2,1,512]", conf))

    def copy_batches(batches):
        from pyspark import TaskContext

        from sparkish.sql.jdbc.connection import Connection

        task = TaskContext.get()
        if task.attemptNumber() == 0 and task.partitionId() == 1:
            # This attempt commits all its rows, and never reports.
            Connection.close = lambda connection: signal.pause()
        yield from batches

    write_table(spark.range(0, ROW_COUNT, 1, 2).mapInArrow(copy_batches, "id long"), database)
    assert (count_ids(database), database.list_tables()) == ((ROW_COUNT, ROW_COUNT), ["t"])


def test_task_without_a_staging_table_is_not_retried(spark, postgresql_database):
    database, name = postgresql_database, f"user_{postgresql_database.name}"
    database.execute(
        f"CREATE USER {name} PASSWORD 'restricted'", "CREATE TABLE t (id bigint)", f"GRANT ALL ON t TO {name}"
    )
    with pytest.raises(OutputError, match="either all rows or none"):
        account = replace(database, user=name, password="restricted")
        write_table(kill_first_attempts(spark.range(0, 5, 1, 1)), account, "append")
    assert count_ids(database) == (5, 5)


def test_concurrent_and_superseding_saves(
    spark, postgresql_database, mariadb_database, sqlite_database, monkeypatch
):
    driver, publish_rows = spark.sparkContext._driver, _Save._publish_rows

    def save_between_steps(database, first_attempt, second_attempt):
        """Save the id 1, and meanwhile the id 2 as another attempt of the app."""

        def save_and_publish(*arguments):
            monkeypatch.setattr(_Save, "_publish_rows", publish_rows)
            monkeypatch.setattr(driver, "attempt", second_attempt)
            write_table(spark.range(2, 3), database, "append")
            publish_rows(*arguments)

        monkeypatch.setattr(_Save, "_publish_rows", save_and_publish)
        monkeypatch.setattr(driver, "attempt", first_attempt)
        write_table(spark.range(1, 2), database, "append")

    for database in postgresql_database, mariadb_database, sqlite_database:
        save_between_steps(database, 1, 1)
        assert list_ids(database) == [1, 2]
        with pytest.raises(OutputError, match="superseded"):
            save_between_steps(database, 1, 2)
        with pytest.raises(OutputError, match="superseded"):
            save_between_steps(database, 2, 1)
        assert (list_ids(database), database.list_tables()) == ([1, 2, 2], ["t"])


def patch_publishing(monkeypatch, action):
    """Make the next save call `action(staging)` after its tasks have finished."""
    publish_rows = _Save._publish_rows

    def call_and_publish(save, staging, *arguments):
        monkeypatch.setattr(_Save, "_publish_rows", publish_rows)
        action(staging)
        publish_rows(save, staging, *arguments)

    monkeypatch.setattr(_Save, "_publish_rows", call_and_publish)


def test_emptied_staging_table_fails_the_save(spark, server_databases, monkeypatch):
    for database in server_databases:
        # PostgreSQL does this to an unlogged table when it recovers from a crash.
        patch_publishing(monkeypatch, lambda staging, d=database: d.execute(f"TRUNCATE {staging.name}"))
        with pytest.raises(OutputError, match="0 of the 3 rows"):
            write_table(spark.range(3), database)
        assert database.list_tables() == []


def test_mode_applies_to_a_table_created_during_the_save(spark, server_databases, monkeypatch):
    for database, (mode, expected) in itertools.product(
        server_databases, [("overwrite", [0]), ("ignore", [7])]
    ):
        statement = f"CREATE TABLE {mode}_table AS SELECT 7 AS id"
        patch_publishing(monkeypatch, lambda _, d=database, s=statement: d.execute(s))
        write_table(spark.range(1), database, mode, f"{mode}_table")
        assert list_ids(database, f"{mode}_table") == expected


def test_lost_commit_response_is_reported(spark, server_databases, monkeypatch):
    execute = Connection.execute

    def execute_and_disconnect(connection, statement):
        cursor = execute(connection, statement)
        if statement == "COMMIT" or statement.endswith(" TO t"):
            with suppress(DatabaseError):
                execute(connection, DISCONNECT_STATEMENTS[connection.options.database.dialect])
            execute(connection, "SELECT 1")
        return cursor

    monkeypatch.setattr(Connection, "execute", execute_and_disconnect)
    for database in server_databases:
        with pytest.raises(OutputError, match="either all rows or none"):
            write_table(spark.range(2), database, "append")
        assert (list_ids(database), database.list_tables()) == ([0, 1], ["t"])


def test_concurrent_truncations_do_not_mix_their_rows(server_databases):
    def begin_truncation(connection):
        dialect = load_dialect(connection.options.database)
        dialect.begin_transaction(connection, "READ COMMITTED")
        dialect.delete_rows(connection, TableName(None, "t"))

    for database in server_databases:
        database.execute("CREATE TABLE t (id bigint)")
        options = JdbcOptions(database.build_options(dbtable="t")).connection
        connect, query = load_dialect(options.database).connect, LOCK_WAIT_QUERIES[database.dialect]
        with ThreadPoolExecutor(1) as pool, connect(options) as second:
            with connect(options) as first:
                begin_truncation(first)
                result = pool.submit(begin_truncation, second)
                wait_until(lambda r=result, d=database, q=query: r.done() or d.execute(q), "a lock wait")
                first.execute("INSERT INTO t VALUES (1)")
                first.commit_save()
            result.result()
            second.execute("INSERT INTO t VALUES (2)")
            second.commit_save()
        assert list_ids(database) == [2]


def test_idle_session_timeout_does_not_release_the_staging_lock(postgresql_database):
    values = postgresql_database.build_options(dbtable="t", options="-c idle_session_timeout=1h")
    options = JdbcOptions(values).connection
    dialect = load_dialect(options.database)
    with dialect.connect(options) as connection, dialect.hold_lock(connection, "name"):
        assert connection.fetch_rows("SHOW idle_session_timeout") == [("0",)]


def test_driver_killed_after_dropping_the_table(spark, postgresql_database):
    write_table(spark.range(2), postgresql_database)
    assert run_driver(postgresql_database, "overwrite", kill_step=2)
    assert (list_ids(postgresql_database), len(postgresql_database.list_tables())) == ([0, 1], 2)
    check_leftovers_are_dropped(spark, postgresql_database)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "truncates"), [("append", False), ("overwrite", False), ("overwrite", True)]
)
def test_driver_killed_at_each_step(spark, database, mode, truncates):
    new_ids, outcomes = [0, 1, 10, 11] if mode == "append" else [10, 11], []
    for kill_step in itertools.count(1):
        write_table(spark.range(2), database, "overwrite")
        is_killed = run_driver(database, mode, kill_step, truncate=truncates)
        outcomes.append([[0, 1], new_ids].index(list_ids(database)))
        check_leftovers_are_dropped(spark, database)
        if not is_killed:
            break
    assert outcomes == sorted(outcomes)
    assert (outcomes[0], outcomes[-2]) == (0, 1)


def test_cancelled_read_ends_its_query(spark, postgresql_database):
    def count_queries():
        query = "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'COPY%pg_sleep%'"
        return postgresql_database.execute(query)[0][0]

    frame = read_table(spark, postgresql_database, "(SELECT pg_sleep(600)::text) AS slow")
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(frame.collect)
        wait_until(count_queries, "the query to start")
        spark.sparkContext.cancelAllJobs()
        with pytest.raises(JobCancelledError):
            result.result()
    wait_until(lambda: not count_queries(), "the query to end")


@pytest.mark.parametrize("kind", ["postgresql", pytest.param("mariadb", marks=pytest.mark.slow)])
def test_password_appears_nowhere(make_context, request, kind, tmp_path, capfd, caplog):
    conf = {"spark.eventLog.dir": str(tmp_path), "spark.ui.enabled": "true", "spark.ui.port": "0"}
    spark, texts = SparkSession(make_context("local[1]", conf)), []
    caplog.set_level("DEBUG")

    def record_error(function, *arguments):
        with pytest.raises((PySparkException, NotImplementedError)) as error:
            function(*arguments)
        texts.extend([*traceback.format_exception(error.value), repr(vars(error.value))])

    database = request.getfixturevalue(f"{kind}_database")
    user, password = database.user, database.password
    database.execute("CREATE TABLE t (id bigint PRIMARY KEY)")
    for index, (url, properties) in enumerate(
        [
            (database.url, database.properties),
            (f"{database.url}?user={user}&password={password}", {}),
            (database.url.replace("//", f"//{user}:{password}@"), {}),
        ]
    ):
        spark.range(index, index + 1).write.jdbc(url, "t", "append", properties)
        frame = spark.read.jdbc(
            url, f"(SELECT id FROM t WHERE '{password}' <> '') AS q", properties=properties
        )
        frame.explain(True)
        texts.append(frame.rdd.toDebugString().decode())
        record_error(frame.write.jdbc, url, "t", "append", properties)
        record_error(spark.read.jdbc(url, "t", predicates=["missing"], properties=properties).collect)
        options = ", ".join(
            f"{key} '{value}'" for key, value in {**properties, "url": url, "dbtable": "t"}.items()
        )
        record_error(spark.sql, f"CREATE TABLE j USING jdbc OPTIONS ({options.replace(user, 'nobody')})")
        record_error(spark.sql, f"CREATE TABLE j USING jdbc OPTIONS ({options} ;)")
        record_error(spark.sql, f"CREATE TABLE j USING jdbc OPTIONS ({options}')")
        spark.sql(f"CREATE TABLE j USING jdbc OPTIONS ({options})")
        for statement in "DESCRIBE EXTENDED j", "SHOW CREATE TABLE j":
            texts.append(repr(spark.sql(statement).collect()))
        spark.sql("DROP TABLE j")
    spark.conf.set("spark.job.url", f"{database.url}?password={password}")
    spark.conf.set("spark.job.location", database.url.replace("//", f"//{user}:{password}@"))
    texts.append(repr(spark.sql("SET").collect()))
    with urlopen(spark.sparkContext.uiWebUrl) as page:
        texts.append(page.read().decode())
    spark.stop()
    event_logs = [path.read_bytes() for path in tmp_path.rglob("events-*")]
    texts += [*(gzip.decompress(log).decode() for log in event_logs), *capfd.readouterr(), caplog.text]
    text = "\n".join(texts)
    assert event_logs and "JDBCRelation" in text
    assert password not in text
