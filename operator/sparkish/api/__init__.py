"""PySpark's API in the driver: `SparkContext`, `RDD`, `SparkSession` and their value classes.

Programs import these names from `sparkish`, or from `pyspark` through `launch/pyspark_alias.py`.
"""
