"""Conversion between RDDs and DataFrames."""

import datetime
from decimal import Decimal

from pyspark.sql import Row

from tests.sql.harness import Cases, Table

cases = Cases()
ANSI = {"spark.sql.ansi.enabled": "true"}
ROWS = Table(
    "g string, a int, ts timestamp, pair struct<x:date,y:map<string,binary>>",
    ("x", 1, "2020-01-02 03:04:05", ("2020-01-02", {"k": b"v"})),
    ("y", None, None, None),
    ("x", 3, None, (None, {})),
)
NESTED = Row(
    day=datetime.date(2020, 1, 2),
    ts=datetime.datetime(2020, 1, 2, 3),
    span=datetime.timedelta(1),
    d=Decimal("1.5"),
    b=bytearray(b"a"),
    items=[Row(x=1, y={"k": [1.5, None]}), None],
)

cases.add_snippets(
    {"t": ROWS},
    """
    t.rdd.collect()
    t.select().rdd.map(len).collect()
    t.rdd is t.rdd
    sorted(t.groupBy("g").count().rdd.map(lambda row: (row.g, row["count"])).collect())
    t.repartition(3).rdd.getNumPartitions()
    t.rdd.zip(t.rdd).count()
    t.rdd.take(1)
    t.select(F.udf(lambda a: 1 / a)("a")).rdd.map(str).collect()
    spark.read.json(t.select("g", "a").toJSON())
    spark.read.json(spark.sparkContext.emptyRDD())
    spark.read.csv(t.select("g"))
    t.rdd.toDF()
    t.rdd.map(lambda row: (row.g, 1)).reduceByKey(max).toDF(["g", "n"]).join(t, "g").select("a", "n")
    spark.createDataFrame(t.rdd, t.schema).groupBy("g").count()
    t.select("g", "a").toJSON().collect()
    spark.createDataFrame(spark.sparkContext.emptyRDD(), "a int")
    spark.createDataFrame(spark.sparkContext.emptyRDD(), "a int").count()
    spark.sparkContext.parallelize([(1,), ("a",)]).toDF(sampleRatio=1.0)
    spark.createDataFrame(spark.sparkContext.parallelize([("a", 300)]), "a int, b byte", verifySchema=False)
    """,
    conf=ANSI,
)


@cases.add_program(
    parameters=[
        ([], None),
        ([1, 2], None),
        ([1, None], "int"),
        ([(1, None), (2, "a")], None),
        ([(1, None)], None),
        ([(1, 2), ("a", 2.5)], ["x"]),
        ([(1,)], ["x", "y"]),
        ([("a",), (1,), (1.5,), (True,)], None),
        ([("a",)], "a int"),
        ([(None,)], "a int not null"),
        ([(1, 2), (1,)], None),
        ([{"b": 1, "a": 2}, {"b": 3}], None),
        ([{"b": 1, "a": 2}], ["x", "y"]),
        ([{"b": 1, "a": 2}], "b long, a long"),
        ([Row(b=1, a=2)], "a long, b long"),
        ([NESTED], None),
    ],
    conf=ANSI,
)
def convert_rows(spark, parameter):
    rows, schema = parameter
    return spark.createDataFrame(spark.sparkContext.parallelize(rows, 2), schema)


JSON_TEXTS = ['{"a": 1,\n"b": {"c": [1]}}', "", '[{"a": 2.5}, {}]', "{", b'{"b": null}']
CSV_TEXTS = ["a,b", "1,x", "", "# note", '2,"y,z"', "a,b", "3"]


@cases.add_program(
    parameters=[
        ("json", {}),
        ("json", {"schema": "a long", "mode": "DROPMALFORMED"}),
        ("csv", {}),
        ("csv", {"header": True, "inferSchema": True, "comment": "#"}),
        ("csv", {"header": True, "schema": "x int, y string"}),
    ],
    conf=ANSI,
)
def parse_records(spark, parameter):
    format_name, options = parameter
    texts = spark.sparkContext.parallelize(JSON_TEXTS if format_name == "json" else CSV_TEXTS, 2)
    return getattr(spark.read, format_name)(texts, **options)


@cases.add_program(conf=ANSI)
def run_actions_for_their_effects(spark):
    total, frame = spark.sparkContext.accumulator(0), spark.range(0, 10, 1, 2)
    frame.foreach(lambda row: total.add(row.id))
    frame.foreachPartition(lambda rows: total.add(100 * len(list(rows))))
    return total.value
