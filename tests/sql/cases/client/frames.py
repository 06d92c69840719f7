"""Creating DataFrames, eager analysis, and the actions that return rows to the driver."""

from tests.sql.harness import Cases, Table

cases = Cases()

PEOPLE = Table(
    "name string, age int, s struct<a:int>", ("Ann", 3, (1,)), ("Bob", None, None), ("Cy", 5, (None,))
)

cases.add_snippets(
    {},
    """
    spark.range(5, -5, -4, 3)
    spark.range(0, 5, 0).collect()
    spark.createDataFrame([], "a int, b array<string>")
    spark.createDataFrame([(1, "a", None), (2, None, 1.5)], ["x", "y"])
    spark.createDataFrame([{"b": 1, "a": [1.5]}, {"b": 2, "c": {"k": b"v"}}])
    spark.createDataFrame([Row(a=1, b=Row(c=True))])
    spark.createDataFrame(((i,) for i in range(2)), "a short")
    spark.createDataFrame([1, None], "int")
    spark.createDataFrame([[1, 2], None], T.ArrayType(T.LongType()))
    spark.createDataFrame([(1, 2)], ["a", "a"])
    spark.createDataFrame([((1, 2),)], "s struct<a:int,a:int>")
    spark.createDataFrame([(1, True, 1.5)], "a string, b string, c string")
    spark.createDataFrame([(1,)], "a double")
    spark.createDataFrame([(1.5,)], "a long")
    spark.createDataFrame([(300,)], "a byte")
    spark.createDataFrame([(None,)], "a int not null")
    spark.createDataFrame([(1, 2)], "a int")
    spark.createDataFrame([(None,)], ["a"])
    spark.createDataFrame([(None,)], "a void")
    spark.createDataFrame([(1,)], "a nonsense")
    spark.sql("SELECT ? + ? AS a", [1, 2.5])
    spark.sql("SELECT :a AS a, :b AS b", {"a": "it's", "b": F.array(F.lit(1))})
    spark.sql("SELECT {t.id} + {n} AS a FROM {t}", t=spark.range(2), n=1)
    spark.sql("SELEC 1")
    T.StructType.fromDDL("a int not null comment 'x', `b c` struct<`1`:array<byte>, z:map<int,date>>").toDDL()
    spark.tvf.explode(F.array(F.lit(1), F.lit(2)))
    spark.read.parquet(f"{directory}/missing") and None
    spark.table("missing") and None
    """,
)
cases.add_snippets(
    {"t": PEOPLE},
    """
    t.select("missing") and None
    t.filter("missing > 1") and None
    t["missing"] is None
    t.select("name", "name").toDF("a", "a")["a"] is None
    (hasattr(t, "missing"), hasattr(t, "age"), hasattr(t, "AGE"))
    t.select(t["AGE"], t["s.a"], t[0], t.colRegex("`.*e`"))
    t.select("a.`b") and None
    (t.count(), t.first(), t.tail(2), t.head(1), t.isEmpty(), t.limit(0).isEmpty(), t.isStreaming)
    list(t.toLocalIterator())
    list(t.limit(0).toLocalIterator())
    t.select().collect()
    t.agg({"age": "mean"})
    t.groupBy("name").agg({"*": "count"})
    t.agg({"age": "std"})
    t.toJSON().collect()
    (t.sameSemantics(t.select("*").limit(1)), t.filter("age > 1").sameSemantics(t.filter(t.age > 1)))
    t.withColumn("a", t.age + 1).semanticHash() == t.withColumn("b", t.age + 1).semanticHash()
    (spark.range(3).sameSemantics(spark.range(3)), spark.range(3).sameSemantics(spark.range(4)))
    t.localCheckpoint().filter("age > 3")
    t.localCheckpoint(eager=False).groupBy().count()
    t.inputFiles()
    t.where(t.age == spark.range(9).where(F.col("id") < F.col("age").outer()).select(F.max("id") + 1).scalar())
    t.where(spark.range(4).where(F.col("id") == F.col("age").outer()).select("id").exists())
    t.lateralJoin(spark.range(1).select((F.col("age").outer() + 1).alias("next")))
    t.where(t.age.isin(spark.range(4)))
    t.groupingSets([["name"], []], "name").count()
    """,
)


@cases.add_program
def convert_literals(spark):
    import datetime
    from decimal import Decimal

    from pyspark.sql.functions import lit

    values = [
        *map(Decimal, ["1.50", "0.001", "1E+3", "123456789012345", "0"]),
        *[None, True, 1, 2**31, 1.5, "a", b"b", datetime.date(2020, 1, 2), datetime.timedelta(hours=25)],
        datetime.datetime(2020, 1, 2, 3, 4, 5, tzinfo=datetime.UTC),
        [1, 2],
    ]
    return spark.range(1).select(*map(lit, values))


@cases.add_program
def convert_to_and_from_pandas(spark):
    import pandas as pd

    frame = pd.DataFrame(
        {"i": [1, 2], "f": [1.5, None], "s": ["a", None], "t": pd.to_datetime(["2020-01-02 03:04:05", None])}
    )
    rows = spark.createDataFrame(frame)
    result = rows.toPandas()
    return rows, repr(result), repr(result.dtypes)


@cases.add_program
def convert_to_and_from_arrow(spark):
    import pyarrow as pa

    table = pa.table({"s": pa.array(["a", None], pa.large_string()), "l": [[{"x": 1}], None]})
    result = spark.createDataFrame(table).toArrow()
    return str(result.schema), result.to_pylist()


@cases.add_program
def observe_metrics(spark):
    from pyspark.sql import Observation
    from pyspark.sql import functions as F

    observation = Observation("metrics")
    metrics = (
        F.count("*").alias("n"),
        F.avg("id"),
        F.max(F.array("id")).alias("a"),
        F.min(F.lit(None)).alias("z"),
    )
    rows = spark.range(4).observe(observation, *metrics).select(F.col("id") + 1).collect()
    return rows, observation.get


@cases.add_program
def persist_and_unpersist(spark):
    from pyspark import StorageLevel

    frame = spark.range(17).filter("id > 14")
    levels = [repr(frame.storageLevel), repr(frame.cache().storageLevel), frame.is_cached, frame.collect()]
    levels += [repr(frame.unpersist().storageLevel), repr(frame.persist(StorageLevel.DISK_ONLY).storageLevel)]
    return levels, frame.unpersist().is_cached


@cases.add_program
def write_in_each_mode(spark, directory):
    spark.range(2).write.mode("errorifexists").parquet(f"{directory}/a")
    spark.range(3).write.save(f"{directory}/a", mode="append")
    spark.range(4).write.mode("ignore").parquet(f"{directory}/a")
    frame = spark.read.load(f"{directory}/a")
    return frame, spark.sql(f"SELECT count(*) FROM parquet.`{directory}/a`"), bool(frame.inputFiles())


cases.add_snippets(
    {"t": PEOPLE},
    """
    t.write.bucketBy(2, "age").parquet(directory + "/a")
    t.writeStream.format("console").start()
    spark.readStream.format("rate").load()
    spark.udf.registerJavaFunction("a", "B")
    t.pandas_api()
    t.zip(t)
    t.zipWithIndex()
    """,
    is_refused=True,
)
