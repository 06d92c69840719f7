"""What batch jobs do around their queries: type checks, error handling, and saves under cached paths."""

from tests.sql.harness import Cases

cases = Cases()
LEGACY_REBASE_CONF = {
    f"spark.sql.parquet.{kind}RebaseModeIn{direction}": "LEGACY"
    for kind in ("datetime", "int96")
    for direction in ("Read", "Write")
}

cases.add_snippets(
    {},
    """
    spark.sql("SELECT CAST(id AS DECIMAL(9,2)) a, CAST(id / -8 AS DECIMAL(3,3)) b, CAST(id * 1e9 AS DECIMAL(20,3)) c FROM range(5)").summary("0%", "50%", "99%")
    """,
)


@cases.add_program
def check_classes(spark):
    from pyspark import sql

    frame = spark.range(1)
    return [
        isinstance(frame.groupBy("id"), sql.GroupedData),
        isinstance(frame.groupBy().pivot("id", [0]), sql.GroupedData),
        isinstance(frame.write.mode("append"), sql.DataFrameWriter),
        isinstance(frame.write, sql.DataFrameReader),
        isinstance(spark.read, sql.DataFrameReader),
        isinstance(spark.catalog, sql.Catalog),
        isinstance(spark.udf, sql.UDFRegistration),
        frame.sql_ctx.range(2).count(),
    ]


@cases.add_program
def construct_udf(spark):
    from pyspark.sql.functions import UserDefinedFunction
    from pyspark.sql.types import LongType

    return spark.range(2).select(UserDefinedFunction(lambda x: x + 1, LongType())("id"))


@cases.add_program
def catch_read_errors(spark, directory):
    from pyspark.errors.exceptions.captured import AnalysisException

    matches = []
    for path, text in (
        (f"{directory}/missing", "Path does not exist"),
        (directory, "Unable to infer schema"),
    ):
        try:
            spark.read.parquet(str(path))
        except AnalysisException as error:
            matches.append(text in str(error))
    return matches


@cases.add_program
def save_as_noop(spark):
    counter = spark.sparkContext.accumulator(0)

    def count_row(value):
        counter.add(1)
        return value

    from pyspark.sql.functions import udf

    spark.range(5).select(udf(count_row, "long")("id")).write.format("noop").mode("overwrite").save()
    return counter.value


@cases.add_program(parameters=["append", "overwrite"])
def save_under_cached_path(spark, directory, parameter):
    path = f"{directory}/table"
    spark.range(4).selectExpr("id", "id % 2 AS p").write.partitionBy("p").parquet(path)
    frame = spark.read.parquet(path).selectExpr("*", "input_file_name() LIKE '%p=%' AS named").cache()
    totals = frame.groupBy("p", "named").count().cache()
    before = sorted(totals.collect())
    spark.range(9).selectExpr("id", "id % 3 AS p").write.partitionBy("p").mode(parameter).parquet(f"{path}/")
    result = [before, sorted(totals.filter("named").collect()), frame.count(), frame.storageLevel.useMemory]
    spark.catalog.clearCache()
    return result


@cases.add_program
def refresh_cached_path(spark, directory):
    from pathlib import Path

    Path(directory, "a").write_text("a")
    frame = spark.read.text(str(directory)).cache()
    counts = [frame.count()]
    Path(directory, "b").write_text("b")
    counts.append(frame.count())
    spark.catalog.refreshByPath(str(directory))
    counts.append(frame.count())
    frame.unpersist()
    return counts


@cases.add_program(conf=LEGACY_REBASE_CONF)
def round_trip_with_legacy_rebase_modes(spark, directory):
    values = "DATE '1582-10-15' d, map(1, array(TIMESTAMP '1900-01-01')) m, CAST(NULL AS DATE) n"
    spark.sql(f"SELECT {values}").write.option("parquet.block.size", 1 << 27).parquet(f"{directory}/table")
    return spark.read.parquet(f"{directory}/table")
