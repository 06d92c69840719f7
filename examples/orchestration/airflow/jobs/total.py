import sys

from pyspark import SparkContext

print(sys.argv[1], "total:", SparkContext().range(1000).sum())
