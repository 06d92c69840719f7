"""`saveAsTable`, `insertInto`, `writeTo` and `CREATE TABLE AS SELECT`, for tables of plain files."""

from pyspark.sql import Observation
from pyspark.sql import functions as F

from tests.sql.harness import Cases

cases = Cases()
ANSI = {"spark.sql.ansi.enabled": "true"}
DYNAMIC = {**ANSI, "spark.sql.sources.partitionOverwriteMode": "dynamic"}


def run_actions(spark, directory, actions):
    """Return the table `t` after the Python statements `actions`."""
    names = {
        "spark": spark,
        "F": F,
        "t": "writer_target",
        "path": f"{directory}/table",
        "old": spark.sql("VALUES (1, 'a', 1), (2, 'b', 2) AS v(p, s, n)"),
        "new": spark.sql("VALUES (3L, 'c', 1) AS v(N, s, p)"),
    }
    try:
        exec(actions, names)
        table = spark.table("writer_target")
        return [table.schema.json(), sorted(map(repr, table.collect()))]
    finally:
        spark.sql("DROP TABLE IF EXISTS writer_target")


@cases.add_program(
    conf=ANSI,
    parameters=[
        "old.write.saveAsTable(t); new.write.saveAsTable(t)",
        "old.write.mode('ignore').saveAsTable(t); new.write.mode('ignore').saveAsTable(t)",
        "old.write.mode('append').saveAsTable(t); new.write.mode('append').saveAsTable(t)",
        "old.write.saveAsTable(t, mode='overwrite'); new.write.saveAsTable(t, 'json', 'overwrite', 's')",
        "old.write.partitionBy('P').saveAsTable(t); new.write.partitionBy('p').mode('append').saveAsTable(t)",
        "old.write.partitionBy('p').saveAsTable(t); new.write.mode('append').saveAsTable(t)",
        "old.write.format('csv').option('header', True).saveAsTable(t); new.write.format('csv').mode('append').saveAsTable(t)",
        "old.write.format('csv').saveAsTable(t); new.write.mode('append').saveAsTable(t)",
        "old.write.saveAsTable(t); new.drop('s').write.mode('append').saveAsTable(t)",
        "old.write.saveAsTable(t); new.withColumnRenamed('s', 'z').write.mode('append').saveAsTable(t)",
        "old.write.saveAsTable(t); new.withColumn('p', F.lit('x')).write.mode('append').saveAsTable(t)",
        "old.write.saveAsTable(t, path=path); new.write.saveAsTable(t, mode='append', path=path)",
        "old.write.saveAsTable(t, path=path); new.write.saveAsTable(t, mode='append', path=path + '2')",
        "old.write.parquet(path); old.write.saveAsTable(t, path=path)",
        "old.write.parquet(path); new.write.saveAsTable(t, mode='overwrite', path=path)",
        "old.write.partitionBy('z').saveAsTable(t)",
        "old.select('p', 'p').write.saveAsTable(t)",
        "old.write.saveAsTable(t); new.write.insertInto(t)",
        "old.write.saveAsTable(t); new.write.mode('ignore').insertInto(t)",
        "old.write.partitionBy('n').saveAsTable(t); new.write.insertInto(t, overwrite=True)",
        "old.write.saveAsTable(t); new.write.partitionBy('p').insertInto(t)",
        "old.write.insertInto(t)",
        "old.write.saveAsTable(t); spark.table(t).cache().count(); new.write.insertInto(t)",
        "old.writeTo(t).using('parquet').partitionedBy('p').tableProperty('k', 'v').create()",
        "old.writeTo(t).create(); old.writeTo(t).create()",
        "old.writeTo(t).append()",
        "old.writeTo(t).using('parquet').partitionedBy(F.col('p') + 1).create()",
        "spark.sql(f'CREATE TABLE {t} USING parquet PARTITIONED BY (p) AS SELECT 1 AS p, array(1) AS a, 1 + 1')",
        "old.write.saveAsTable(t); spark.sql(f'CREATE TABLE IF NOT EXISTS {t} USING csv AS SELECT 1 AS a')",
        "spark.sql(f'CREATE TABLE {t} AS SELECT CAST(? AS CHAR(3)) AS c', args=['a'])",
    ],
)
def write_table(spark, directory, parameter):
    return run_actions(spark, directory, parameter)


@cases.add_program(
    conf=DYNAMIC,
    parameters=[
        "old.write.partitionBy('n').saveAsTable(t); new.write.insertInto(t, overwrite=True)",
        "old.write.partitionBy('p').saveAsTable(t); new.write.partitionBy('p').mode('overwrite').saveAsTable(t)",
        "for frame in old, old.limit(1): frame.write.saveAsTable(t, mode='overwrite', partitionBy='p', path=path)",
    ],
)
def overwrite_dynamically(spark, directory, parameter):
    return run_actions(spark, directory, parameter)


@cases.add_program(conf=ANSI)
def observe_writes(spark):
    observations = [Observation(), Observation()]
    frames = [spark.range(3).observe(observation, F.sum("id").alias("total")) for observation in observations]
    try:
        frames[0].write.saveAsTable("writer_target")
        frames[1].write.insertInto("writer_target")
        return [observation.get for observation in observations]
    finally:
        spark.sql("DROP TABLE IF EXISTS writer_target")
