from pathlib import Path

import pricing
from pyspark import SparkFiles
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

spark = SparkSession.builder.getOrCreate()
sc = spark.sparkContext
assert spark.conf.get("spark.sql.shuffle.partitions") == "3"
# The field overrides sparkConf, and gets Spark's default overhead of 40%.
assert sc.getConf().get("spark.executor.memory") == "1400m", sc.getConf().get("spark.executor.memory")
assert spark.sql("SELECT hour(timestamp_seconds(0))").first()[0] == 9
assert Path("jobs/orders.txt").read_text() == "10;20;none"
assert sc.range(1).map(lambda _: Path(SparkFiles.get("orders.txt")).read_text()).first() == "10;20;none"

records = sc.textFile("/opt/spark/work-dir/jobs/orders.txt")
assert records.collect() == ["10", "20", "none"], records.collect()
# As in Spark 3, the invalid cast gives NULL instead of an error.
amounts = records.map(lambda text: (text,)).toDF("text string").select(F.col("text").cast("int").alias("net"))
total = amounts.dropna().select(F.sum(F.udf(pricing.add_tax, "int")("net"))).first()[0]
assert total == 60, total
print("verified")
