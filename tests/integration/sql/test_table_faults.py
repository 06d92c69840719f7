"""A killed writer leaves the old table or the new one, and concurrent writers lose no update."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from sparkish import SparkSession
from tests.integration.sql.table_formats import FORMATS, SLOW_FORMATS, IcebergFormat
from tests.integration.sql.table_writer import register_task_kill

ROOT = Path(__file__).parents[3]
OLD_QUERY = "SELECT id, id % 2 AS p, 0L AS v FROM range(0, 6, 1, 2)"
NEW_QUERY = "SELECT id, id % 2 AS p, {value} AS v FROM range(3, 9, 1, 2)"
OLD_ROWS = [(id_, id_ % 2, 0) for id_ in range(6)]
NEW_ROWS = [(id_, id_ % 2, 1) for id_ in range(3, 9)]
# Each statement, and the rows that it leaves.
OPERATIONS = {
    "create": ("CREATE TABLE {table} {clauses} AS {query}", NEW_ROWS),
    "append": ("INSERT INTO {table} {query}", OLD_ROWS + NEW_ROWS),
    "overwrite": ("INSERT OVERWRITE {table} {query}", NEW_ROWS),
    "merge": (
        "MERGE INTO {table} t USING ({query}) s ON t.id = s.id "
        "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
        OLD_ROWS[:3] + NEW_ROWS,
    ),
}
_WRITER = "sparkish.sql.tables.data_writer:_DataFileWriter"
TASK_STEPS = {
    "before-file": (f"{_WRITER}._write_file", "before"),
    "before-footer": ("pyarrow.parquet:ParquetWriter.close", "before"),
    "after-file": (f"{_WRITER}._write_file", "after"),
    "after-claim": ("sparkish_agent.workers.task_runtime:WorkerRuntime.claim_commit", "after"),
}
STORES = ["local", pytest.param("s3", marks=pytest.mark.slow)]


def build_driver_cases():
    for table_format in FORMATS:
        for store in ("local", "s3"):
            for operation in OPERATIONS:
                for name, function, moment, is_committed in table_format.driver_steps:
                    if (function == "os:link" and store == "s3") or (
                        "checkpoint" in name and operation == "create"
                    ):
                        continue
                    is_default = (store, operation) == ("local", "overwrite") and name.endswith("-commit")
                    yield pytest.param(
                        *(table_format, store, operation, (function, moment), is_committed),
                        id=f"{table_format.name}-{store}-{operation}-{name}",
                        marks=() if is_default else pytest.mark.slow,
                    )


@pytest.fixture(
    params=[
        pytest.param(item, id=item.name, marks=pytest.mark.slow if item in SLOW_FORMATS else ())
        for item in FORMATS
    ]
)
def table_format(request):
    return request.param


@pytest.fixture
def table(request, table_format, store, tmp_path):
    return table_format(tmp_path, request.getfixturevalue("s3_server") if store == "s3" else None)


@pytest.fixture
def make_session(make_context, table):
    def create_session(master="local[1]"):
        spark = SparkSession(make_context(master, table.conf))
        for statement in table.setup_statements:
            spark.sql(statement)
        return spark

    return create_session


@contextmanager
def start_writer(table, statements, **parameters):
    argument = json.dumps({"conf": table.conf, "statements": statements, **parameters})
    command = [sys.executable, "-m", "tests.integration.sql.table_writer", argument]
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def format_statement(table, operation, query):
    return OPERATIONS[operation][0].format(table=table.table_name, clauses=table.create_clauses, query=query)


def prepare_operation(spark, table, operation, value="1L"):
    """Create the table that `operation` needs, and return its statement."""
    if operation != "create":
        spark.sql(format_statement(table, "create", OLD_QUERY))
    return format_statement(table, operation, NEW_QUERY.format(value=value))


def check_rows(spark, table, expected_rows):
    """Check that both engines read `expected_rows`. None stands for no table."""
    rows = table.read_independently()
    if expected_rows is None:
        assert rows is None
        return
    assert sorted((row["id"], row["p"], row["v"]) for row in rows.to_pylist()) == sorted(expected_rows)
    assert sorted(map(tuple, spark.table(table.table_name).collect())) == sorted(expected_rows)


def check_killed_write(spark, table, operation, is_committed):
    """Check the table that a killed driver left, and that the write can be completed."""
    if not is_committed:
        check_rows(spark, table, None if operation == "create" else OLD_ROWS)
        spark.sql(format_statement(table, operation, NEW_QUERY.format(value="1L")))
    spark.sql(f"INSERT INTO {table.table_name} VALUES (100, 0, 0)")
    check_rows(spark, table, [*OPERATIONS[operation][1], (100, 0, 0)])


@pytest.mark.parametrize(
    ("table_format", "store", "operation", "step", "is_committed"), list(build_driver_cases())
)
def test_driver_is_killed_during_the_commit(make_session, table, operation, step, is_committed):
    spark = make_session()
    with start_writer(table, [prepare_operation(spark, table, operation)], driver_step=step) as process:
        assert process.wait() == -signal.SIGKILL
    check_killed_write(spark, table, operation, is_committed)


@pytest.mark.slow
@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("step", TASK_STEPS)
def test_driver_is_killed_while_tasks_write(make_session, table, step, tmp_path):
    spark = make_session()
    statement = prepare_operation(spark, table, "overwrite", "arm(id) - id + 1")
    with start_writer(table, [statement], task_step=(*TASK_STEPS[step], str(tmp_path / "killed"))) as process:
        assert process.wait() == -signal.SIGKILL
    check_killed_write(spark, table, "overwrite", is_committed=False)


@pytest.mark.parametrize(
    ("store", "operation", "step"),
    [
        pytest.param(*case, marks=() if case == ("local", "append", "after-file") else pytest.mark.slow)
        for store in ("local", "s3")
        for operation in ("append", "merge")
        for case in ((store, operation, step) for step in TASK_STEPS)
    ],
)
def test_executor_is_killed_while_it_writes(make_session, table, operation, step, tmp_path):
    spark, marker_path = make_session("local-cluster[2,1,512]"), tmp_path / "killed"
    register_task_kill(spark, *TASK_STEPS[step], str(marker_path))
    spark.sql(prepare_operation(spark, table, operation, "arm(id) - id + 1"))
    assert marker_path.exists()
    check_rows(spark, table, OPERATIONS[operation][1])


def build_concurrency_cases():
    for table_format in FORMATS:
        for store, process_count, round_count in [("local", 2, 3), ("local", 3, 10), ("s3", 3, 10)]:
            # The REST catalog of SeaweedFS 4.18 accepts simultaneous commits, and keeps only one.
            if (table_format, store) != (IcebergFormat, "s3"):
                yield pytest.param(
                    *(table_format, store, process_count, round_count),
                    id=f"{table_format.name}-{store}-{process_count}-{round_count}",
                    marks=pytest.mark.slow if process_count > 2 or table_format in SLOW_FORMATS else (),
                )


@pytest.mark.parametrize(
    ("table_format", "store", "process_count", "round_count"), list(build_concurrency_cases())
)
def test_concurrent_writers_lose_no_update(make_session, table, tmp_path, process_count, round_count):
    spark, barrier_directory = make_session(), tmp_path / "barrier"
    spark.sql(format_statement(table, "create", OLD_QUERY))
    barrier_directory.mkdir()
    statements = [
        f"UPDATE {table.table_name} SET v = v + 1 WHERE id = 0",
        f"INSERT INTO {table.table_name} VALUES (100, 1, 0)",
    ]
    parameters = {
        "conflict_pattern": table.conflict_pattern,
        "barrier": (str(barrier_directory), process_count),
    }
    with ExitStack() as stack:
        processes = [
            stack.enter_context(start_writer(table, statements * round_count, **parameters))
            for _ in range(process_count)
        ]
        assert [process.wait() for process in processes] == [0] * process_count
    write_count = process_count * round_count
    check_rows(spark, table, [(0, 0, write_count), *OLD_ROWS[1:], *[(100, 1, 0)] * write_count])
