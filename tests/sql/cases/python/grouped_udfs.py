"""Functions of groups and of partitions: aggregate UDFs, `applyInPandas`, `mapInPandas` and their Arrow forms."""

from collections.abc import Iterator

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Window
from pyspark.sql import functions as F

from tests.sql.harness import Cases, Table

cases = Cases()
ANSI = {"spark.sql.ansi.enabled": "true"}
SMALL_BATCHES = {**ANSI, "spark.sql.execution.arrow.maxRecordsPerBatch": "2"}
ROWS = Table(
    "g string, k double, a long",
    *[
        ("x", 0.0, 1),
        ("y", float("nan"), 2),
        ("x", 0.0, 3),
        ("x", None, 4),
        (None, float("nan"), 5),
        ("y", 1, 6),
    ],
)
OTHER = Table("h string, b string", ("x", "p"), ("z", "q"), (None, "r"), ("x", "s"))

cases.add_snippets(
    {"t": ROWS, "u": OTHER},
    """
    t.groupBy("g").applyInPandas(lambda rows: rows.assign(a=rows.a - rows.a.min()), t.schema)
    t.groupBy("k").applyInPandas(lambda rows: rows[["a"]].sum().to_frame("total"), "total long")
    t.groupBy((F.col("a") % 2).cast("int")).applyInPandas(lambda rows: rows[["a"]].max().to_frame("a"), "a long")
    t.groupBy().applyInPandas(lambda key, rows: rows[["a"]].assign(n=len(key)).tail(9), "n int, a long")
    t.groupBy("g", (F.col("a") % 2).alias("odd")).applyInPandas(
        lambda key, rows: rows.assign(s=repr((key, list(rows))))[["s"]], "s string")
    t.groupBy(F.array("g")).applyInPandas(lambda rows: rows[["g", "a"]].set_axis([0, 1], axis=1), "x string, y long")
    t.groupBy("g").applyInPandas(lambda rows: rows.iloc[:0, :0], "a long")
    t.groupBy("g").applyInPandas(lambda rows: rows, "a long")
    t.groupBy("g").applyInPandas(lambda rows: rows.a, "a long")
    t.where("a < 0").groupBy().applyInPandas(lambda rows: 1 / 0, "a long")
    t.groupBy("g").applyInArrow(lambda key, rows: rows.select(["a"]).append_column("s", [[repr(key)] * len(rows)]),
        "s string, a long")
    t.groupBy("g").applyInArrow(lambda rows: rows.select(["a"]), "a int")
    t.groupBy("g").cogroup(u.groupBy("h")).applyInPandas(
        lambda left, right: left.merge(right, how="outer", left_on="g", right_on="h")[["a", "b"]], "a long, b string")
    t.groupBy("g").cogroup(t.groupBy("g")).applyInArrow(
        lambda key, left, right: left.from_pydict({"s": [repr((key, len(left), right.schema.names))]}), "s string")
    t.mapInPandas(lambda frames: (rows[rows.a > 2] for rows in frames), "a long, k double, g string")
    t.mapInPandas(lambda frames: (rows[["a", "g"]] for rows in frames), "a long")
    t.mapInPandas(lambda frames: (rows[["a"]] for rows in frames), "b long")
    t.mapInPandas(lambda frames: next(frames), t.schema)
    t.where("a < 0").mapInPandas(lambda frames: 1 / 0, t.schema)
    t.mapInArrow(lambda batches: (batch.select(["a", "g"]) for batch in batches), "x long, y string").where("x > 1")
    t.select(F.lit(1) / (F.col("a") - 1)).mapInArrow(lambda batches: batches, "q double")
    """,
    conf=SMALL_BATCHES,
)


def build_aggregates():
    @F.pandas_udf("string")
    def list_pairs(left: pd.Series, right: pd.Series) -> str:
        return repr(sorted(zip(left.tolist(), right.tolist(), strict=True)))

    @F.pandas_udf("long")
    def sum_pandas(batches: Iterator[pd.Series]) -> int:
        return sum(batch.sum() for batch in batches)

    @F.arrow_udf("long")
    def sum_arrow(values: pa.Array) -> int:
        return pc.sum(values)

    return {"pairs": list_pairs("a", right=F.col("g")), "iterator": sum_pandas("a"), "arrow": sum_arrow("a")}


@cases.add_program(parameters=["pairs", "iterator", "arrow"], conf=SMALL_BATCHES)
def aggregate_groups(spark, parameter):
    frame, call = ROWS.create_frame(spark), build_aggregates()[parameter]
    return frame.groupBy("g").agg(call), frame.agg(call), frame.where("a < 0").agg(call)


@cases.add_program(parameters=["pairs", "arrow"], conf=SMALL_BATCHES)
def aggregate_windows(spark, parameter):
    frame, call, by_group = ROWS.create_frame(spark), build_aggregates()[parameter], Window.partitionBy("g")
    windows = [by_group, Window.partitionBy(), by_group.orderBy("a"), by_group.orderBy("a").rowsBetween(1, 2)]
    columns = [call.over(window).alias(f"w{index}") for index, window in enumerate(windows)]
    return frame.select("a", F.max("a").over(by_group).alias("m"), *columns)


@cases.add_program(conf=ANSI)
def aggregate_large_window_partition(spark):
    frame = spark.range(100_000).withColumnRenamed("id", "a").withColumn("g", F.col("a") % 2)
    return frame.withColumn("total", build_aggregates()["arrow"].over(Window.partitionBy("g"))).agg(
        F.sum("total")
    )


@cases.add_program(conf=SMALL_BATCHES)
def iterate_group_batches(spark):
    def sum_frames(key, frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        yield pd.DataFrame({"g": [key[0]], "a": [sum(frame.a.sum() for frame in frames)]})

    def copy_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return batches

    groups = ROWS.create_frame(spark).groupBy("g")
    sum_frames.__annotations__["key"] = tuple[object, ...]
    return groups.applyInPandas(sum_frames, "g string, a long"), groups.applyInArrow(
        copy_batches, ROWS.schema
    )
