import os

from pyspark import SparkContext

assert os.environ["ATTEMPT"] == "2", "the first attempt fails on purpose"
assert SparkContext().range(5).sum() == 10
