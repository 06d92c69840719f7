"""`StageRunner` and `evaluate_locally` compute hand-built stages, on two executors and in the driver."""

import datetime
import math
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa
import pyarrow.dataset  # DuckDB could push filters into Arrow tables once this is imported.
import pytest

from sparkish import SparkContext
from sparkish.sql.errors import EvaluationError
from sparkish.sql.execution.database import get_database
from sparkish.sql.execution.runner import StageRunner
from sparkish.sql.execution.stage import (
    CoalescedInput,
    FallbackFunction,
    Fragment,
    PythonInput,
    RddInput,
    ReaderInput,
    ShuffleInput,
    ShuffleRange,
    UnionInput,
)
from sparkish.sql.execution.task_session import evaluate_locally
from tests.integration.scratch import list_executor_files
from tests.polling import wait_until

LONG = pa.schema({"c0": pa.int64()})
LONG_AND_INT = pa.schema({"c0": pa.int64(), "c1": pa.int32()})


@pytest.fixture(scope="module")
def sc():
    with SparkContext("local-cluster[2,1,512]", "test") as context:
        yield context


@pytest.fixture
def runner(sc):
    return StageRunner(sc)


def build_numbers(row_count, partition_count):
    """Return an input whose partitions are consecutive slices of `range(row_count)`."""
    size = row_count // partition_count
    queries = [
        f"SELECT range AS c0 FROM range({start}, {start + size})" for start in range(0, row_count, size)
    ]
    return select("SELECT * FROM t", ReaderInput([partial(lambda sql, _: sql, sql) for sql in queries]))


def select(sql, input_=None, schema=LONG, functions=None):
    return Fragment(sql, {} if input_ is None else {"t": input_}, functions or {}, schema)


def list_columns(tables):
    return [table.column(0).to_pylist() for table in tables]


def shuffle_by_remainder(runner, input_, reducer_count):
    keyed = select(f"SELECT c0, CAST(c0 % {reducer_count} AS INTEGER) AS c1 FROM t", input_, LONG_AND_INT)
    return runner.run_shuffle(keyed, reducer_count, "by remainder")


def test_collect_returns_the_requested_partitions(runner):
    assert list_columns(runner.collect(build_numbers(6, 3), "numbers")) == [[0, 1], [2, 3], [4, 5]]
    assert list_columns(runner.collect(build_numbers(6, 3), "numbers", 1, [2, 0])) == [[4, 5], [0, 1]]


def test_coalesced_and_union_inputs_keep_the_order_and_the_index_of_each_partition(runner):
    tagged = select("SELECT c0 + 100 * getvariable('partition_id') AS c0 FROM t", build_numbers(6, 3))
    union = UnionInput([CoalescedInput(tagged, [[2, 0], [], [1]], LONG), build_numbers(2, 1)])
    expected = [[204, 205, 0, 1], [], [102, 103], [0, 1]]
    assert list_columns(runner.collect(union, "union")) == expected
    assert evaluate_locally(union).column(0).to_pylist() == [value for part in expected for value in part]


def test_rdd_and_python_inputs_stream_through_one_task(sc, runner):
    def decode(numbers):
        yield pa.record_batch([list(numbers)], schema=LONG)

    def reverse(batches):
        return (batch[::-1] for batch in batches)

    doubled = select("SELECT 2 * c0 AS c0 FROM t", RddInput(sc.range(4, numSlices=2), decode, LONG))
    root = select("SELECT c0 + 1 AS c0 FROM t", PythonInput(doubled, reverse, LONG))
    assert list_columns(runner.collect(root, "python")) == [[3, 1], [7, 5]]


def test_shuffle_ranges_are_ordered_by_reducer_and_then_by_map_partition(runner):
    output = shuffle_by_remainder(runner, build_numbers(12, 2), 3)
    assert (output.schema, output.map_count, output.reducer_count, output.row_count) == (LONG, 2, 3, 12)
    ranges = [ShuffleRange(range(2), range(2)), ShuffleRange(range(1, 3), range(1, 2))]
    tables = runner.collect(ShuffleInput(output, ranges), "ranges")
    assert list_columns(tables) == [[0, 3, 6, 9, 1, 4, 7, 10], [7, 10, 8, 11]]


def test_block_bytes_estimate_the_uncompressed_size(runner):
    rows = select("SELECT 0::BIGINT AS c0, 1 AS c1 FROM t", build_numbers(2_000_000, 1), LONG_AND_INT)
    output = runner.run_shuffle(rows, 40, "constant")
    [sizes] = output.block_bytes
    assert sizes[1] == pytest.approx(16_000_000, rel=0.05) and sum(sizes) == sizes[1]
    count = select("SELECT count(*) AS c0 FROM t", ShuffleInput(output, [ShuffleRange(range(40), range(1))]))
    assert list_columns(runner.collect(count, "count")) == [[2_000_000]]


def test_each_worker_fetches_a_broadcast_once(sc, runner):
    output = runner.run_shuffle(build_numbers(100, 2), 1, "broadcast")
    broadcast = ShuffleInput(output, [ShuffleRange(range(1), range(2))] * 20)

    def report_task(session, sql):
        from sparkish.compute.runtime import get_current_task

        return [
            (
                session.connection.sql(f"SELECT sum(c0) FROM ({sql})").fetchall()[0][0],
                get_current_task().metrics,
            )
        ]

    reports = runner.build_rdd(broadcast, report_task, "read").collect()
    assert [total for total, _ in reports] == [4950] * 20
    assert 1 <= sum(metrics is not None for _, metrics in reports) <= 2


def test_dropping_a_map_output_deletes_its_files(sc, runner):
    def count_files():
        return sum(f"shuffle-{shuffle_id}/" in path for _, path in list_executor_files(sc))

    output = shuffle_by_remainder(runner, build_numbers(12, 2), 3)
    shuffle_id = output.edge.shuffle_id
    runner.collect(ShuffleInput(output, [ShuffleRange(range(3), range(2))]), "read")
    assert count_files() == 2
    del output
    wait_until(lambda: not count_files(), "the shuffle's files to be deleted", timeout=20)


def test_concurrent_map_stages_report_the_first_failure(runner):
    outputs = runner.run_shuffles([(build_numbers(count, 2), 1, "rows", 1) for count in (4, 6)])
    assert [output.row_count for output in outputs] == [4, 6]
    endless = select("SELECT sum(hash(range))::BIGINT AS c0 FROM range(1e15::BIGINT)")
    with pytest.raises(EvaluationError, match="STOP"):
        runner.run_shuffles(
            [(select("SELECT error('[STOP] now')"), 1, "fails", 1), (endless, 1, "endless", 1)]
        )
    assert list_columns(runner.collect(build_numbers(2, 2), "both slots")) == [[0], [1]]


def test_workers_are_reused_after_multithreaded_tasks(runner):
    def describe_worker(session, sql):
        [(thread_count,)] = session.connection.sql("SELECT current_setting('threads')").fetchall()
        return [(os.getpid(), thread_count, sum(map(len, session.read_batches(sql))))]

    rdds = [runner.build_rdd(build_numbers(400_000, 1), describe_worker, "threads", n) for n in (3, 1) * 4]
    reports = [rdd.collect()[0] for rdd in rdds]
    assert [report[1:] for report in reports] == [(3, 400_000), (1, 400_000)] * 4
    assert len({report[0] for report in reports}) <= 2


class CustomError(Exception):
    pass


def raise_custom_error(*_):
    raise CustomError("from Python")


def fail_after_first_batch(batches):
    yield next(batches)
    raise_custom_error()


FAILING_FALLBACK = {
    "fails": FallbackFunction(raise_custom_error, (), False, ("BIGINT",), "BIGINT", pa.int64())
}


@pytest.mark.parametrize(
    "input_",
    [
        select("SELECT fails(c0) AS c0 FROM t", build_numbers(4, 1), functions=FAILING_FALLBACK),
        select("SELECT * FROM t", PythonInput(build_numbers(4, 1), fail_after_first_batch, LONG)),
    ],
)
def test_python_exceptions_keep_their_class(input_):
    with pytest.raises(CustomError, match="from Python"):
        evaluate_locally(select("SELECT * FROM t", PythonInput(input_, iter, LONG)))


@pytest.mark.parametrize(
    ("expression", "condition"),
    [
        ("CASE WHEN c0 = 2999999 THEN error('[MY_CONDITION.PART] text') ELSE 0 END", "MY_CONDITION.PART"),
        ("c0 + 9223372036854775807", "ARITHMETIC_OVERFLOW"),
        ("CAST(sum(c0 + 9000000000000000000) AS BIGINT)", "ARITHMETIC_OVERFLOW"),
        ("CAST(c0 AS DECIMAL(2, 0))", "NUMERIC_VALUE_OUT_OF_RANGE.WITH_SUGGESTION"),
        ("CAST(c0 AS TINYINT)", "CAST_OVERFLOW"),
        ("cardinality(map([c0, c0], [1, 2]))", "DUPLICATED_MAP_KEY"),
        ("no_such_function(c0)", "INTERNAL_ERROR"),
    ],
)
def test_duckdb_errors_get_a_condition(expression, condition):
    with pytest.raises(EvaluationError) as raised:
        evaluate_locally(select(f"SELECT {expression} AS c0 FROM t", build_numbers(3_000_000, 1)))
    assert raised.value.condition == condition


def test_configuration_is_locked():
    def enable_autoloading(session):
        return session.connection.execute("SET autoload_known_extensions = true")

    with pytest.raises(EvaluationError, match="locked"):
        evaluate_locally(select("SELECT * FROM t", ReaderInput([enable_autoloading])))


def test_row_function_gets_literal_values_and_skips_nulls():
    def shift_dates(day_count, days):
        return tuple((day + day_count, (0, day, 1)) for day in days)

    struct_type = pa.struct({"f0": pa.date32(), "f1": pa.month_day_nano_interval()})
    schema = pa.schema({"c0": pa.list_(struct_type)})
    function = FallbackFunction(
        shift_dates, (2,), True, ("DATE[]",), "STRUCT(f0 DATE, f1 INTERVAL)[]", schema.types[0]
    )
    sql = "SELECT shift(x) AS c0 FROM (VALUES ([DATE '1970-01-02']), ([]), (NULL)) AS v(x)"
    table = evaluate_locally(select(sql, None, schema, {"shift": function}))
    assert table.column(0).to_pylist() == [[{"f0": datetime.date(1970, 1, 4), "f1": (0, 1, 1000)}], [], None]


def test_filter_on_an_arrow_table_orders_nan_last():
    table = pa.table({"c0": [1.0, math.nan, 7.0, None]})
    rows = ReaderInput([lambda session: session.register_table(table)])
    assert evaluate_locally(select("SELECT count(*) AS c0 FROM t WHERE c0 > 5", rows))[0].to_pylist() == [2]


def test_local_evaluation_is_thread_safe():
    def sum_numbers(row_count):
        return evaluate_locally(select("SELECT sum(c0)::BIGINT AS c0 FROM t", build_numbers(row_count, 1)))

    with ThreadPoolExecutor(4) as pool:
        totals = [table[0][0].as_py() for table in pool.map(sum_numbers, range(1, 60))]
    assert totals == [sum(range(row_count)) for row_count in range(1, 60)]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_opens_its_own_database():
    def exit_with_row_count():
        os._exit(evaluate_locally(build_numbers(7, 1)).num_rows)

    assert evaluate_locally(build_numbers(2, 1)).num_rows == 2
    child = multiprocessing.get_context("fork").Process(target=exit_with_row_count)
    # The parent's lock stays held in the child.
    with get_database()._lock:
        child.start()
    child.join()
    assert child.exitcode == 7


def test_status_shows_the_names_of_stages(sc, runner):
    output = runner.run_shuffle(build_numbers(4, 2), 1, "write numbers")
    runner.collect(ShuffleInput(output, [ShuffleRange(range(1), range(2))]), "read numbers")
    tracker = sc.statusTracker()
    job_ids = sorted(tracker.getJobIdsForGroup())[-2:]
    stage_ids = [tracker.getJobInfo(job_id).stageIds[-1] for job_id in job_ids]
    assert [tracker.getStageInfo(stage_id).name for stage_id in stage_ids] == [
        "write numbers",
        "read numbers",
    ]
