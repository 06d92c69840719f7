"""Scalar Python, pandas and Arrow UDFs: their arguments, the coercion of their results, and their placement."""

import datetime
from collections.abc import Iterator
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Row
from pyspark.sql import functions as F

from tests.sql.harness import Cases, Table

cases = Cases()
ANSI = {"spark.sql.ansi.enabled": "true"}
TOKYO = {**ANSI, "spark.sql.session.timeZone": "Asia/Tokyo"}
NUMBERS = Table("g string, a int", ("x", 1), ("x", 2), ("y", 3), ("y", None), (None, 0))
ALL_TYPES = Table(
    "i int, l long, f float, s string, b binary, d decimal(5,2), day date, ts timestamp, ntz timestamp_ntz, "
    "list array<int>, map map<string,date>, pair struct<x:int,y:array<timestamp>>",
    (1, 2, 1.5, "é", b"a", "1.50", "2020-01-02", "2020-01-02 03:04:05", "2020-01-02 03:04:05", [1, None],
     {"k": "2020-01-02"}, (1, ["2020-01-02 03:04:05"])),
    (None,) * 12,
)  # fmt: skip
RESULTS = [
    True,
    1,
    300,
    2**40,
    1.5,
    1e10,
    1.25e-5,
    float("nan"),
    "1",
    Decimal("1.545"),
    [1, "a", None],
    {"a": 1},
]

cases.add_snippets(
    {"t": NUMBERS},
    """
    t.select(F.udf(lambda a: a)("a"), F.udf(lambda: 7, "int")(), F.udf(lambda g, a: f"{g}{a}")("g", "a"))
    t.select(F.udf(lambda a, b: f"{a}-{b}")(b=F.col("a"), a=F.lit(1)))
    t.select(F.udf(lambda a: a + 1, "int")(F.udf(lambda a: a or 0, "int")("a") * 2) + 1)
    t.where(F.col("a").isNotNull() & F.udf(lambda a: a > 1, "boolean")("a"))
    t.where("a > 0").where(F.udf(lambda a: 6 // a > 2, "boolean")("a")).select("g")
    t.where("a > 0").select(F.udf(lambda a: 6 // a, "int")("a").alias("q")).where("q > 2")
    t.groupBy(F.udf(lambda g: str(g).upper())("g").alias("k")).agg(F.sum(F.udf(lambda a: a, "int")("a")))
    t.groupBy("g").agg(F.udf(lambda n: n * 2, "long")(F.count("a")))
    t.select(F.sum(F.udf(lambda a: a, "int")("a")).over(Window.partitionBy(F.udf(lambda g: g)("g"))).alias("s"))
    t.select("a", F.explode(F.udf(lambda a: list(range(a or 0)), "array<int>")("a")))
    t.join(t.toDF("h", "b"), F.udf(lambda a, b: a == b, "boolean")("a", "b") & (F.col("g") == F.col("h")))
    t.join(t.toDF("h", "b"), F.udf(lambda a: (a or 0) + 1, "int")("a") == F.col("b"), "left")
    t.join(t.toDF("h", "b"), F.udf(lambda a, b: a == b, "boolean")("a", "b"), "left")
    t.select(F.transform(F.array("a"), lambda x: F.udf(lambda a: a)(x)))
    t.select(F.udf(lambda a: 1 / a)("a"))
    t.select(F.udf(lambda a: next(iter([])))("a"))
    t.select(F.udf(lambda a: a)(F.lit(1) / F.col("a")))
    t.select(F.udf(lambda: 1, "int").asNondeterministic()()).distinct()
    t.where("a > 9").select(F.udf(lambda a: 1 / 0)("a"))
    t.select(F.pandas_udf(lambda a: a / 2, "double")("a"), F.pandas_udf(lambda g: g.str.upper(), "string")("g"))
    t.select(F.pandas_udf(lambda a, b: a - b, "int")(b=F.col("a"), a=F.lit(1)))
    t.select(F.pandas_udf(lambda a: a / 2, "int")("a"))
    t.select(F.pandas_udf(lambda a: a.fillna(0).astype(int).astype(str), "int")("a"))
    t.select(F.pandas_udf(lambda a: a[:0], "int")("a"))
    t.select(F.pandas_udf(lambda a: a.to_frame("y").assign(x="k"), "x string, y int")("a"))
    t.select(F.arrow_udf(lambda a: a, "string")("a"), F.arrow_udf(lambda a: a.is_null(), "boolean")("a"))
    t.select(F.arrow_udf(lambda a: a[:0], "int")("a"))
    """,
    conf=ANSI,
)
cases.add_snippets(
    {"t": NUMBERS}, "t.orderBy(F.udf(lambda a: -(a or 9), 'int')('a'))", conf=ANSI, is_ordered=True
)


@cases.add_program(parameters=[True, False], conf=TOKYO)
def pass_all_types_to_python(spark, parameter):
    frame = ALL_TYPES.create_frame(spark)
    copies = [F.udf(lambda v: v, field.dataType, useArrow=parameter)(field.name) for field in frame.schema]
    return frame.select(F.udf(lambda *values: repr(values), useArrow=parameter)(*frame.columns), *copies)


@cases.add_program(parameters=["pandas_udf", "arrow_udf"], conf=TOKYO)
def pass_all_types_as_columns(spark, parameter):
    frame, create_udf = ALL_TYPES.create_frame(spark).coalesce(1), getattr(F, parameter)

    def describe(column):
        if isinstance(column, pa.Array):
            return pa.array([f"{column.type} {value!r}" for value in column.to_pylist()])
        return pd.Series([f"{column.dtypes!r} {value!r}" for value in column.values.tolist()])

    copies = [create_udf(lambda v: v, field.dataType)(field.name) for field in frame.schema]
    return frame.select(*[create_udf(describe, "string")(name) for name in frame.columns], *copies)


@cases.add_program(conf=ANSI)
def coerce_pickled_results(spark):
    types = "boolean;tinyint;int;long;float;double;string;decimal(5,2);binary;array<int>;map<string,int>"
    columns = [F.udf(lambda i: RESULTS[i], name, useArrow=False)("id") for name in types.split(";")]
    return spark.range(len(RESULTS)).select("id", *columns)


@cases.add_program(parameters=[(1, "a"), [1, "a"], {"y": "a", "z": 1}, Row(y=1, x="a"), (1,), 1], conf=ANSI)
def coerce_pickled_struct(spark, parameter):
    return spark.range(1).select(F.udf(lambda _: parameter, "x int, y string", useArrow=False)("id"))


@cases.add_program(
    parameters=[
        (1.5, "int"),
        ("1", "int"),
        ("x", "int"),
        (300, "tinyint"),
        (1, "double"),
        (True, "string"),
        (1, "decimal(5,2)"),
        (Decimal("1.545"), "decimal(5,2)"),
        (datetime.datetime(2020, 1, 2, 3), "date"),
        (datetime.timedelta(1), "interval day to second"),
        (["1"], "array<int>"),
        ({"b": 1}, "a int, b int"),
    ],
    conf=ANSI,
)
def coerce_arrow_result(spark, parameter):
    return spark.range(1).select(F.udf(lambda _: parameter[0], parameter[1])("id"))


@cases.add_program(conf={**ANSI, "spark.sql.execution.arrow.maxRecordsPerBatch": "3"})
def iterate_batches(spark):
    @F.pandas_udf("long")
    def count_batch_rows(batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
        return (pd.Series([len(batch)] * len(batch)) for batch in batches)

    @F.arrow_udf("long")
    def multiply(batches: Iterator[tuple[pa.Array, pa.Array]]) -> Iterator[pa.Array]:
        products = pa.concat_arrays([pc.multiply(left, right) for left, right in batches])
        yield from (products[:2], products[2:])

    return spark.range(0, 8, 1, 1).select("id", count_batch_rows("id"), multiply("id", F.col("id") + 1))


@cases.add_program(parameters=[-1, 0, 1], conf=ANSI)
def return_wrong_number_of_rows(spark, parameter):
    @F.pandas_udf("long")
    def resize(batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
        return (pd.Series([1] * (len(batch) + parameter)) for batch in batches)

    return spark.range(0, 4, 1, 1).select(resize("id"))


@cases.add_program(conf=ANSI, is_isolated=True)
def call_registered_functions(spark):
    spark.udf.register("twice", lambda a: 2 * a, "long")
    spark.udf.register("negate", F.pandas_udf(lambda a: -a, "long"))
    return spark.sql(
        "SELECT twice(a => id), negate(twice(id)) FROM range(3) WHERE twice(id) IN (SELECT twice(1))"
    )


@cases.add_program(conf=ANSI)
def use_shared_variables_and_task_context(spark):
    call_count = spark.sparkContext.accumulator(0)

    def build_frame():
        names = spark.sparkContext.broadcast(["a", "b", "c", "d"])

        def describe(index):
            from pyspark import TaskContext

            call_count.add(1)
            return f"{names.value[index]}{TaskContext.get().partitionId()}"

        return spark.range(0, 4, 1, 2).select(F.udf(describe)("id"))

    import gc

    frame = build_frame()
    gc.collect()
    return [row[0] for row in frame.collect()], call_count.value
