"""`sparkish run -m`, above all with a project's unchanged pytest suite."""

import os
import subprocess
import sys
from textwrap import dedent

import pytest

from tests.checkout import ROOT

ORACLE_PYTHON = ROOT / ".venv-oracle/bin/python"
PROJECT = {
    "pytest.ini": "[pytest]\npythonpath = src",
    "src/shop/__init__.py": "def add_tax(price): return price * 2",
    "tests/conftest.py": """
        import pytest
        from pyspark import SparkContext

        # Created before pytest adds the test modules' directories to sys.path.
        SparkContext.getOrCreate()

        @pytest.fixture(scope="session")
        def sc():
            context = SparkContext.getOrCreate()
            yield context
            context.stop()
    """,
    "tests/unit/test_prices.py": """
        from shop import add_tax

        def check_price(price):
            assert price > 0
            return add_tax(price)

        def test_module_function(sc):
            assert sc.parallelize([1, 2]).map(check_price).collect() == [2, 4]

        def test_closure_with_assert(sc):
            def check_small(price):
                assert price < 3
                return price

            assert sc.parallelize([1, 2]).map(check_small).sum() == 3

        def test_options(sc):
            assert (sc.master, sc.getConf().get("spark.task.maxFailures")) == ("local[1]", "2")
    """,
}
DATAFRAME_PROJECT = {
    "shop/__init__.py": "def add_tax(price): return price * 2",
    "tests/conftest.py": """
        import pytest
        from pyspark.sql import SparkSession

        @pytest.fixture(scope="session")
        def spark():
            session = SparkSession.builder.master("local[1]").getOrCreate()
            yield session
            session.stop()
    """,
    "tests/test_a_frames.py": """
        import pytest
        from pyspark.errors import AnalysisException, PySparkAssertionError, PythonException
        from pyspark.sql.functions import udf
        from pyspark.testing import assertDataFrameEqual, assertSchemaEqual
        from shop import add_tax

        def test_udf(spark):
            actual = spark.range(2).select(udf(add_tax, "long")("id").alias("id"))
            expected = spark.createDataFrame([(2,), (0,)], "id long")
            assertDataFrameEqual(actual, expected)
            assertSchemaEqual(actual.schema, expected.schema)
            with pytest.raises(PySparkAssertionError):
                assertDataFrameEqual(actual, spark.range(2))

        def test_errors(spark):
            with pytest.raises(AnalysisException):
                spark.range(1).select("missing")
            with pytest.raises(PythonException, match="ZeroDivisionError"):
                spark.range(1).select(udf(lambda x: 1 / x)("id")).collect()

        def test_show(spark, capsys):
            spark.range(1).show()
            assert "| id|" in capsys.readouterr().out

        def test_failure(spark):
            assert spark.range(1).count() == 2
    """,
    "tests/test_b_restarts.py": """
        import unittest
        from pyspark.sql import SparkSession

        class RestartTest(unittest.TestCase):
            def setUp(self):
                self.spark = SparkSession.builder.master("local[1]").getOrCreate()
                self.addCleanup(self.spark.stop)

            def test_first(self):
                self.spark.range(3).createTempView("numbers")
                self.assertEqual(self.spark.sql("SELECT sum(id) FROM numbers").first()[0], 3)

            def test_second(self):
                self.assertFalse(self.spark.catalog.tableExists("numbers"))
                self.assertEqual(self.spark.sparkContext.range(3).map(lambda x: x + 1).sum(), 6)
    """,
}


@pytest.fixture(autouse=True)
def work_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("PYTEST_")]:
        monkeypatch.delenv(name)


def write_files(files):
    for path, text in files.items():
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with open(path, "w") as file:
            file.write(dedent(text))


def run_python(*arguments, python=sys.executable):
    return subprocess.run([python, *arguments], capture_output=True, text=True)


def run_sparkish(*arguments):
    return run_python("-P", "-m", "sparkish", "run", *arguments)


@pytest.mark.parametrize("module_name", ["tool", "missing"])
def test_module_runs_as_under_python(module_name):
    source = "import sys\nfrom . import CODE\nprint(__name__, __spec__.name, sys.argv)\nsys.exit(CODE)"
    write_files({"tool/__init__.py": "CODE = 5", "tool/__main__.py": source})
    actual, expected = (run("-m", module_name, "-v", "--conf") for run in (run_sparkish, run_python))
    assert (actual.returncode, actual.stdout, actual.stderr) == (
        expected.returncode,
        expected.stdout,
        expected.stderr,
    )


@pytest.mark.parametrize(
    "pytest_options",
    [
        "",
        *(pytest.param(options, marks=pytest.mark.slow) for options in ("-n2", "--import-mode=importlib")),
    ],
)
def test_tasks_import_test_modules_and_contexts_get_the_options(pytest_options):
    write_files(PROJECT)
    options = ("--master=local[1]", "--conf=spark.task.maxFailures=2")
    result = run_sparkish(*options, "-m", "pytest", *pytest_options.split())
    assert "3 passed" in result.stdout and result.returncode == 0, result.stdout + result.stderr


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("engine", ["client", "full PySpark installed", "oracle"])
def test_dataframe_suite_has_the_same_outcomes_as_on_spark(engine, monkeypatch):
    if engine != "client" and not ORACLE_PYTHON.exists():
        pytest.skip("scripts/test-oracle has not run")
    write_files(DATAFRAME_PROJECT)
    if engine == "full PySpark installed":
        os.mkdir("site")
        for name in ("pyspark", "py4j"):
            os.symlink(next(ROOT.glob(f".venv-oracle/lib/*/site-packages/{name}")), f"site/{name}")
        monkeypatch.setenv("PYTHONPATH", os.path.abspath("site"))
    if engine == "oracle":
        monkeypatch.setenv("PYSPARK_PYTHON", str(ORACLE_PYTHON))
        result = run_python("-m", "pytest", "tests", python=ORACLE_PYTHON)
    else:
        result = run_sparkish("-m", "pytest", "tests")
    assert "1 failed, 5 passed" in result.stdout, result.stdout + result.stderr
    assert "FAILED tests/test_a_frames.py::test_failure" in result.stdout
    assert result.returncode == 1
