"""The hooks into PySpark, where no differential case covers them.

The hooks that depend on the order of imports are tested in tests/integration/cli/test_dataframe_scripts.py.
"""

import pickle
import traceback

import pyspark
import pytest
from pyspark.errors import ParseException
from pyspark.sql import functions as F
from pyspark.sql import types
from pyspark.sql.utils import is_remote
from pyspark.testing import assertDataFrameEqual

import sparkish
from sparkish import errors
from sparkish.compute.task.tracebacks import strip_engine_frames

pytestmark = pytest.mark.usefixtures("spark")


def test_the_connect_classes_are_selected(monkeypatch):
    monkeypatch.setattr(pyspark, "core", object(), raising=False)
    assert is_remote()


def test_a_column_has_no_call_site():
    assert (F.col("a") + 1)._expr.origin is None


def test_there_is_one_row_class():
    row = pickle.loads(pickle.dumps(types._create_row(["a"], [1])))
    assert type(row) is type(types.Row(a=1)) is sparkish.Row
    assert isinstance(row, types.Row)


def test_there_is_one_storage_level_class(spark):
    rdd = spark.sparkContext.range(1).persist(pyspark.StorageLevel.DISK_ONLY)
    assert rdd.getStorageLevel() is sparkish.StorageLevel.DISK_ONLY
    assert type(pyspark.StorageLevel(True, False, False, False)) is sparkish.StorageLevel


def test_types_are_parsed_without_a_session(monkeypatch):
    monkeypatch.setattr(sparkish.SparkSession, "_latest_session", None)
    assert F.udf(len, "array<int>").returnType == types.ArrayType(types.IntegerType())
    assert types.StructType.fromDDL("a int").names == ["a"]
    with pytest.raises(ParseException):
        types.StructType.fromDDL("a int,")


def test_pyspark_sees_the_active_session(spark):
    assert pyspark.sql.SparkSession.getActiveSession() is pyspark.sql.SparkSession.active() is spark
    assert spark.range(1).repartition("id").sparkSession is spark


def test_a_reader_accepts_path_objects(spark, tmp_path):
    (tmp_path / "a").write_text("line")
    assert spark.read.text(tmp_path).collect() == spark.read.text([tmp_path]).collect() == [("line",)]


def test_dataframes_can_be_compared_without_sparks_jars(spark):
    assertDataFrameEqual(spark.range(1), [types.Row(id=0)])
    with pytest.raises(AssertionError, match="DIFFERENT_ROWS"):
        assertDataFrameEqual(spark.range(1), spark.range(2))


@pytest.mark.parametrize(
    ("error_class", "pyspark_name"),
    [
        (errors.UnsupportedError, "PySparkException"),
        (errors.JobCancelledError, "PythonException"),
        (errors.UsageError, "PySparkRuntimeError"),
        (errors.ClosureError, "PySparkPicklingError"),
        (errors.MissingFileError, "PySparkException"),
    ],
)
def test_sparkish_errors_match_pysparks_classes(error_class, pyspark_name):
    error = pickle.loads(pickle.dumps(error_class("the cause")))
    assert type(error) is error_class
    assert issubclass(error_class, getattr(pyspark.errors, pyspark_name))
    assert (str(error), error.getMessage(), error.getCondition()) == ("the cause", "the cause", None)


def test_a_missing_path_is_also_a_file_not_found_error(spark, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"\[PATH_NOT_FOUND] Path does not exist"):
        spark.read.text(tmp_path / "missing")


def test_a_traceback_has_no_frames_of_the_client(spark):
    with pytest.raises(ParseException) as raised:
        spark.sql("SELEC 1")
    frames = traceback.extract_tb(strip_engine_frames(raised.tb))
    assert [frame.filename for frame in frames] == [__file__]
