"""The DataFrame actions that `test_queries.py` inspects. It finds each by the comment on its line.

The last action hangs until the program is killed.
"""

import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from pyspark import TaskContext
from pyspark.sql import SparkSession

ROW_COUNT = 1_200_000
directory = sys.argv[1]
spark = SparkSession.builder.config("spark.sql.shuffle.partitions", "8").getOrCreate()
sc = spark.sparkContext
print(sc.uiWebUrl, flush=True)

# Sources and sinks
rows = spark.range(0, 1000, 1, 2).selectExpr("id", "id % 4 AS k")
rows.write.partitionBy("k").csv(f"{directory}/csv")  # write csv
spark.read.csv(f"{directory}/csv", "id long").where("id < 10").collect()  # read csv
rows.write.format("delta").save(f"{directory}/delta")  # write delta
table = spark.read.parquet(f"{directory}/input.parquet")
table.selectExpr("max(a)").collect()  # small parquet
with suppress(Exception):
    table.selectExpr("max(1 / a)").collect()  # small failure
# The driver would read so small a file itself.
spark.conf.set("spark.sparkish.sql.forceExchanges", "true")
table.toPandas()  # read parquet
table.select("a").where("a < 10000").collect()  # prune parquet
table.count()  # count parquet
table.where("a < 0").collect()  # exclude parquet
spark.conf.unset("spark.sparkish.sql.forceExchanges")
with closing(sqlite3.connect(f"{directory}/db.sqlite")):
    jdbc_url = f"jdbc:sqlite:{directory}/db.sqlite"
rows.write.jdbc(jdbc_url, "numbers")  # write jdbc
spark.read.jdbc(jdbc_url, "numbers").collect()  # read jdbc


def fail_first_attempt(batches):
    yield from batches
    if TaskContext.get().attemptNumber() == 0:
        raise ValueError("first attempt")


table.mapInArrow(fail_first_attempt, table.schema).write.parquet(f"{directory}/retried")  # retry

# Kinds of actions
spark.sql("SELECT 1 AS `<b>one</b>`").show()  # driver
merge_sql = f"""
    MERGE INTO delta.`{directory}/delta` t USING (SELECT id + 995 AS id, 0 AS k FROM range(10)) s
    ON t.id = s.id WHEN NOT MATCHED THEN INSERT *
"""
spark.sql(merge_sql)  # merge
rows.where("k = 1").cache().count()  # cache
rows.foreach(len)  # foreach
numbers = spark.range(0, ROW_COUNT, 1, 3).where("id % 400000 = 0")
for _ in numbers.toLocalIterator():  # iterator
    sc.range(1, numSlices=1).count()
with suppress(Exception):
    spark.range(ROW_COUNT).selectExpr("sum(1 / (id - 7))").collect()  # failure
barrier = threading.Barrier(2)


def collect_concurrently(row_count):
    frame = spark.range(row_count).repartition(2)
    barrier.wait()
    frame.collect()  # thread


with ThreadPoolExecutor(2) as pool:
    list(pool.map(collect_concurrently, [10, 20]))

# Secrets
spark.sql("SET spark.hadoop.fs.s3a.secret.key=hunter2")  # set
with suppress(Exception):
    spark.sql(f"CREATE TEMP VIEW v USING jdbc OPTIONS (url '{jdbc_url}', password 'hunter2')")  # options
encrypted = spark.range(2).selectExpr("aes_encrypt(string(id), 'hunter2hunter2ab')")
encrypted.repartition(2).limit(1).collect()  # encryption

# Adaptive planning
spark.conf.set("spark.sql.autoBroadcastJoinThreshold", "10k")
small = spark.range(ROW_COUNT).where("reverse(string(id)) LIKE '99999%'")
spark.range(2 * ROW_COUNT).join(small, "id").collect()  # broadcast
spark.conf.set("spark.sql.autoBroadcastJoinThreshold", "-1")
spark.conf.set("spark.sql.adaptive.advisoryPartitionSizeInBytes", "1m")
left = spark.range(0, ROW_COUNT, 1, 6).selectExpr("if(id % 2 = 0, 7, id) AS key", "id AS value")
left.join(spark.range(ROW_COUNT // 2).toDF("key"), "key").selectExpr("sum(value)").first()  # skew
spark.range(ROW_COUNT).selectExpr("id % 100 AS key").groupBy("key").count().collect()  # coalescing


def wait_forever(batches):
    threading.Event().wait()
    yield from batches


spark.range(10).repartition(1).mapInArrow(wait_forever, "id long").collect()  # hang
