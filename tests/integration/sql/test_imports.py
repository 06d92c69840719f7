"""What a DataFrame program imports, in a process of its own."""

import subprocess
import sys
from pathlib import Path

import numpy
import pyarrow as pa
import pyarrow.parquet as pq

from sparkish import SparkSession

SCRIPT = """
import gc, sys
from pyspark.sql import SparkSession, functions as F

def list_slow_modules(_):
    names = ("pandas", "pyarrow.compute", "pyspark.testing")
    names += ("sparkish.sql.parser.token_parser", "sparkish.sql.functions.strings.like")
    return [name for name in names if name in sys.modules]

spark = SparkSession.builder.master("local[1]").getOrCreate()
frame = spark.read.parquet(sys.argv[1])
frame.groupBy("a").agg(F.sum("a")).show()
assert frame.filter(F.col("a") > 5).collect() == []
assert len(frame.coalesce(1).collect()) == 2
assert list_slow_modules(0) == spark.sparkContext.range(1).flatMap(list_slow_modules).collect() == []
assert gc.isenabled() and gc.get_freeze_count() == 0

row = spark.sql("SELECT 1.5, date '2020-01-01' + interval 1 day, cast(NULL AS timestamp), array(1)").first()
assert list(map(str, row)) == ["1.5", "2020-01-02", "None", "[1]"] and "pandas" not in sys.modules

assert frame.select(F.regexp_replace("a", "1", "x")).first()[0] == "x"
pandas_frame = frame.toPandas()
import pandas as pd
assert type(pandas_frame) is pd.DataFrame
pandas_frame["time"], pandas_frame["duration"] = pd.Timestamp(0), pd.Timedelta(1, "s")
types = [type_name for _, type_name in spark.createDataFrame(pandas_frame).dtypes]
assert types == ["bigint", "timestamp", "interval day to second"], types
"""

SHIPPED_LIBRARY_SCRIPT = """
import sys
from sparkish import SparkSession

def is_shipped_copy_used(_):
    import numpy
    return hasattr(sys, "is_shipped_copy_used")

spark = SparkSession.builder.master("local-cluster[1,1,1024]").getOrCreate()
spark.sparkContext.addPyFile(sys.argv[1])
spark.range(1)
assert spark.sparkContext.range(1, numSlices=1).map(is_shipped_copy_used).first()
"""

PRELOAD_SCRIPT = """
import sys
from pyspark.sql import SparkSession

def has_duckdb(_):
    return "duckdb" in sys.modules

spark = SparkSession.builder.master("local-cluster[1,1,1024]").getOrCreate()
probe = spark.sparkContext.range(1, numSlices=1).map(has_duckdb)
assert not probe.first()
spark.range(1)
assert probe.first()
assert spark.sparkContext.statusTracker().getJobIdsForGroup(None) in ([0, 1], [1, 0])
"""


def test_workers_import_the_engine_without_a_job_once_the_driver_does(tmp_path):
    (tmp_path / "script.py").write_text(PRELOAD_SCRIPT)
    subprocess.run([sys.executable, "-m", "sparkish", "run", "script.py"], cwd=tmp_path, check=True)


def test_the_first_local_task_makes_every_worker_import_the_engine(make_context):
    sc = make_context("local[2]")
    spark, probe = SparkSession(sc), sc.range(2, numSlices=2).barrier().mapPartitions
    assert spark.range(3).count() == 3
    assert probe(lambda _: ["duckdb" in sys.modules]).collect() == [False, False]
    assert spark.range(0, 3, 1, 1).rdd.count() == 3
    assert probe(lambda _: ["duckdb" in sys.modules]).collect() == [True, True]


def test_workers_do_not_preload_a_library_that_the_app_ships(tmp_path):
    (tmp_path / "numpy.py").write_text(
        "import sys\n"
        "sys.is_shipped_copy_used = True\n"
        f"sys.path.insert(0, {str(Path(numpy.__file__).parents[1])!r})\n"
        "del sys.modules['numpy']\n"
        "import numpy\n"
    )
    (tmp_path / "app").mkdir()
    (tmp_path / "app/script.py").write_text(SHIPPED_LIBRARY_SCRIPT)
    command = [sys.executable, "-m", "sparkish", "run", "script.py", str(tmp_path / "numpy.py")]
    subprocess.run(command, cwd=tmp_path / "app", check=True)


def test_slow_libraries_are_imported_on_first_use(tmp_path):
    pq.write_table(pa.table({"a": [1, 2]}), tmp_path / "a.parquet")
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "sparkish", "run", "script.py", "a.parquet"]
    subprocess.run(command, cwd=tmp_path, check=True)
