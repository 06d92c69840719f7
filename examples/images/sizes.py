"""A program that is built into an image, and whose tasks use a package from that image."""

import humanize
from pyspark import SparkContext

with SparkContext() as sc:
    print(sc.parallelize([10**3, 10**6]).map(humanize.naturalsize).collect())
