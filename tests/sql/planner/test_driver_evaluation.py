"""Queries of small files, which the driver computes without a job."""

import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.errors import ArithmeticException, PySparkException

from tests.sql.conftest import FORCE_EXCHANGES_KEY

VALUES = [1.5, None, math.nan, -0.0, 0.0, math.inf]


@pytest.fixture
def count_jobs(session, request):
    """Return a function that returns the number of jobs that the test has started."""
    context = session.sparkContext
    context.setLocalProperty("spark.jobGroup.id", request.node.nodeid)
    yield lambda: len(context.statusTracker().getJobIdsForGroup(request.node.nodeid))
    context.setLocalProperty("spark.jobGroup.id", None)


def write_files(directory, file_count):
    for index in range(file_count):
        (directory / f"k={index % 2}").mkdir(exist_ok=True)
        table = pa.table({"id": range(index * len(VALUES), (index + 1) * len(VALUES)), "v": VALUES})
        pq.write_table(table, directory / f"k={index % 2}" / f"{index}.parquet")
    return str(directory)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM t",
        "SELECT * FROM t WHERE v > 1 LIMIT 4",
        "SELECT * FROM t WHERE id < 0",
        "SELECT count(*), max(v) FROM t WHERE k = 7",
        "SELECT v, count(*), sum(id) FROM t GROUP BY v ORDER BY v",
        "SELECT a.id, b.id FROM t a JOIN t b ON a.v = b.v AND a.k < b.k ORDER BY 1, 2",
    ],
)
def test_the_driver_gives_the_rows_of_a_job(session, tmp_path, count_jobs, query):
    session.read.parquet(write_files(tmp_path, 3)).createTempView("t")
    rows = session.sql(query).collect()
    assert count_jobs() == 0
    session.conf.set(FORCE_EXCHANGES_KEY, "true")
    assert repr(rows) == repr(session.sql(query).collect())


def test_many_files_are_read_by_tasks(session, tmp_path, count_jobs):
    assert len(session.read.parquet(write_files(tmp_path, 9)).collect()) == 9 * len(VALUES)
    assert count_jobs() == 1


def test_a_large_result_of_a_small_file_is_computed_by_a_job(session, tmp_path, count_jobs):
    frame = session.read.parquet(write_files(tmp_path, 1))
    assert frame.selectExpr("array_repeat(id, 800000)").toArrow().num_rows == len(VALUES)
    assert count_jobs() == 1


def test_errors_are_those_of_a_job(session, tmp_path):
    frame = session.read.parquet(write_files(tmp_path, 1))
    with pytest.raises(ArithmeticException, match="DIVIDE_BY_ZERO"):
        frame.selectExpr("1 / id").collect()
    (tmp_path / "k=0" / "0.parquet").unlink()
    errors = []
    for forces_exchanges in ("false", "true"):
        session.conf.set(FORCE_EXCHANGES_KEY, forces_exchanges)
        with pytest.raises(PySparkException, match="was deleted") as error:
            frame.collect()
        errors.append((error.type, error.value.getCondition()))
    assert errors[0] == errors[1]
