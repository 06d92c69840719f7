"""Runs the same code on Sparkish and on real PySpark. It needs the `oracle` extra and Java."""

import os
import sys

import pyspark
import pytest

import sparkish
from tests.sql.oracle import PYSPARK_CONF


@pytest.fixture(scope="session")
def engines(tmp_path_factory):
    """Yield `(library, context)` for PySpark, and then for Sparkish."""
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    pyspark_context = pyspark.SparkContext(
        "local[2]", "oracle", conf=pyspark.SparkConf().setAll(PYSPARK_CONF.items())
    )
    pyspark_context.setLogLevel("OFF")
    with pyspark_context, sparkish.SparkContext("local[2]", "oracle") as sparkish_context:
        for context in pyspark_context, sparkish_context:
            context.setCheckpointDir(str(tmp_path_factory.mktemp("checkpoints")))
        yield (pyspark, pyspark_context), (sparkish, sparkish_context)
