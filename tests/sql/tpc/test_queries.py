"""All TPC-H and TPC-DS queries give PySpark's answers. `benchmarks.py` says where the inputs come from."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.sql.tpc import driver
from tests.sql.tpc.benchmarks import ORACLE_PYTHON, Benchmark
from tests.sql.tpc.comparison import assert_same_results

# The first test may generate the data and record PySpark's answers.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

# With one executor, the planner runs a query of this size as one fragment.
MASTERS = {"one_executor": "local[2]", "two_executors": "local-cluster[2,1,2048]"}


class _BenchmarkTests:
    benchmark: Benchmark

    @pytest.fixture(scope="class", params=MASTERS)
    @classmethod
    def run_query(cls, request):
        if not cls.benchmark.is_prepared():
            if not ORACLE_PYTHON.exists():
                pytest.skip(f"{ORACLE_PYTHON} does not exist. Run scripts/test-oracle to create it.")
            cls.benchmark.prepare()
        arguments = MASTERS[request.param], cls.benchmark.name
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            yield lambda number: process.submit(driver.run_query, *arguments, number).result()
            process.submit(driver.stop_session, *arguments).result()

    def test_query_matches_pyspark(self, run_query, number):
        assert_same_results(self.benchmark.read_answer(number), run_query(number))


@pytest.mark.parametrize("number", Benchmark("tpch").query_numbers)
class TestTpch(_BenchmarkTests):
    benchmark = Benchmark("tpch")


@pytest.mark.parametrize("number", Benchmark("tpcds").query_numbers)
class TestTpcds(_BenchmarkTests):
    benchmark = Benchmark("tpcds")
