"""Scripts that use the `sql` extra, each in a process of its own, because the order of imports matters."""

import subprocess
import sys

import pytest

DATAFRAME_SCRIPT = """
import multiprocessing, pickle
import pyspark, sparkish
from pyspark import SparkContext, StorageLevel, TaskContext
from pyspark.errors import AnalysisException
from pyspark.ml.feature import Tokenizer
from pyspark.sql import DataFrame, Row, SparkSession, SQLContext, Window, functions as F
from pyspark.sql.session import SparkSession as SessionOfModule
from pyspark.sql.types import *
from pyspark.testing import assertDataFrameEqual
from pyspark.util import is_remote_only

@F.udf("array<int>")
def get_partition_id(_):
    return [TaskContext.get().partitionId()]

def describe_column():
    return str(F.col("a")), Row is sparkish.Row

if __name__ == "__main__":
    schema = StructType.fromDDL("a int")
    sc = SparkContext("local[2]")
    spark = SparkSession(sc)
    frame = spark.createDataFrame([Row(a=1)], schema).persist(StorageLevel.DISK_ONLY)
    assert isinstance(frame, DataFrame) and frame.sparkSession is spark and SessionOfModule is SparkSession
    assert type(frame.first()) is Row is sparkish.Row and type(frame.storageLevel) is StorageLevel
    assert b"pyspark" not in pickle.dumps(frame.first()) and not is_remote_only()
    assert SQLContext(sc).range(2).count() == 2 and SparkSession.builder.getOrCreate() is spark
    partition_ids = spark.range(2, numPartitions=2).select(get_partition_id("id").alias("ids"))
    assertDataFrameEqual(partition_ids, [Row(ids=[0]), Row(ids=[1])])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(describe_column) == ("Column<'a'>", True)
    for call in (lambda: frame.select("b"), Tokenizer):
        try:
            call()
        except (AnalysisException, NotImplementedError) as error:
            print(type(error).__name__)
    spark.stop()
    print(SparkSession.getActiveSession(), SparkSession.builder.getOrCreate().range(3).count())
"""
RDD_SCRIPT = """
import sys
from pyspark import *
from pyspark.sql import Row, SparkSession, SQLContext
from pyspark.sql.types import Row

def list_sql_modules(_):
    prefixes = ("sparkish.sql", "pyarrow", "pandas", "duckdb", "grpc", "pyspark.errors")
    return [name for name in sys.modules if name.startswith(prefixes)]

spark = SparkSession.builder.config("spark.sql.shuffle.partitions", 4).getOrCreate()
print(spark.sparkContext.parallelize([Row(a=1)]).flatMap(list_sql_modules).collect(), list_sql_modules(0))
"""
PYSPARK_IMPORTS = "from pyspark import StorageLevel, TaskContext; from pyspark.sql import Row, functions as F"
SESSION_CREATION = "import sparkish; spark = sparkish.SparkSession.builder.master('local[1]').getOrCreate()"
LIBRARY_SCRIPT = """
frame = spark.createDataFrame([Row(a=1)]).persist(StorageLevel.DISK_ONLY)
assert type(Row(a=1)) is type(frame.first()) is sparkish.Row and isinstance(frame.first(), Row)
assert frame.storageLevel == StorageLevel(True, False, False, False) == sparkish.StorageLevel.DISK_ONLY
build_row = F.udf(lambda a: Row(id=TaskContext.get().partitionId() + a), "id int")
print(frame.select(build_row("a")).first()[0])
"""


def run_python(*arguments):
    return subprocess.check_output([sys.executable, *arguments], text=True)


def run_script(tmp_path, source):
    (tmp_path / "job.py").write_text(source)
    return run_python("-m", "sparkish", "run", tmp_path / "job.py")


def test_a_dataframe_script_runs_unchanged(tmp_path):
    assert run_script(tmp_path, DATAFRAME_SCRIPT) == "AnalysisException\nUnsupportedError\nNone 3\n"


def test_an_rdd_script_loads_nothing_of_the_extra(tmp_path):
    assert run_script(tmp_path, RDD_SCRIPT) == "[] []\n"


@pytest.mark.parametrize("lines", [(PYSPARK_IMPORTS, SESSION_CREATION), (SESSION_CREATION, PYSPARK_IMPORTS)])
def test_a_library_user_may_import_pyspark_before_or_after_the_session(lines):
    """With `-c`, the client's dependency check would exit."""
    assert run_python("-c", "\n".join([*lines, LIBRARY_SCRIPT])) == "Row(id=1)\n"
