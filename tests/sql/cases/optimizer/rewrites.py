"""Queries whose result would change if a predicate, a join or a sort moved too far."""

from tests.sql.harness import Cases, Table

cases = Cases()
TABLES = {
    "l": Table("a int, b int", (1, 1), (1, 1), (2, 5), (3, None), (None, 2), (6, 0)),
    "r": Table("c int, d int", (1, 1), (1, 3), (2, None), (3, 4), (None, 2), (4, 4)),
    "s": Table("e int, text string", (1, "1"), (2, "2"), (7, "seven")),
}
ANSI = {"spark.sql.ansi.enabled": "true"}

cases.add_queries(
    TABLES,
    """
    SELECT * FROM l LEFT JOIN r ON a = c AND b = 1 AND d > 1
    SELECT * FROM l LEFT JOIN r ON a = c WHERE d IS NULL
    SELECT * FROM l LEFT JOIN r ON a = c WHERE coalesce(d, 0) + 1 < 3
    SELECT * FROM l LEFT JOIN r ON a = c WHERE d > 3 OR b = 0
    SELECT * FROM l LEFT JOIN r ON a = c WHERE NOT (d <=> 1)
    SELECT * FROM l LEFT JOIN r ON a = c WHERE NOT (d = 1 AND b = 1)
    SELECT * FROM l LEFT JOIN r ON a = c WHERE a NOT IN (d, 1) OR a IN (d, 6)
    SELECT * FROM l LEFT JOIN (SELECT c, 1 AS one FROM r WHERE c > 1) ON a = c WHERE one IS NULL
    SELECT * FROM l RIGHT JOIN r ON a = c AND c < 3 WHERE d > 1
    SELECT * FROM l FULL JOIN r ON a = c AND a = 1 WHERE b * 2 > 1
    SELECT * FROM l FULL JOIN r ON a = c WHERE d > 1
    SELECT * FROM l FULL JOIN r ON a = c WHERE false
    SELECT * FROM l ANTI JOIN r ON a = c AND a > 1 AND d > 0
    SELECT * FROM l SEMI JOIN r ON a = c WHERE a IN (1, 6)
    SELECT * FROM l, r WHERE (a = c AND b = 1 AND d = 3) OR (a = c AND b = 5)
    SELECT * FROM l, r WHERE a = c OR (a = c AND b = 5)
    SELECT * FROM l, s, r WHERE a = c AND b = c AND e = d
    SELECT * FROM l, s, r WHERE a < e AND d = 4
    SELECT * FROM l LEFT JOIN r ON a = c JOIN s ON e = a AND e = d
    SELECT * FROM l LEFT JOIN r ON a = c JOIN s ON e = a WHERE d IS NULL OR d > e
    SELECT * FROM l LEFT JOIN r ON a = c LEFT JOIN s ON e = d JOIN l m ON m.a = l.b
    SELECT * FROM (SELECT * FROM l ANTI JOIN r ON b = d) JOIN s ON a = e SEMI JOIN r ON c = e
    SELECT * FROM l JOIN s ON a = e JOIN r ON CAST(text AS int) = c
    SELECT * FROM (SELECT a, 10 / b AS q FROM l WHERE b <> 0) WHERE q > 3
    SELECT * FROM (SELECT id, 10 / id AS q FROM range(3)) WHERE id <> 0
    SELECT q FROM (SELECT 10 / id AS q, id * id * id * id * id > 0 AS is_valid FROM range(3)) WHERE is_valid
    SELECT id FROM (SELECT id, 10 / id AS q FROM range(3))
    SELECT * FROM (SELECT id, 10 / id AS q FROM range(3)) WHERE id <> 0 AND q > 6
    SELECT * FROM (SELECT a, 'l' AS side FROM l UNION ALL SELECT c, 'r' FROM r) WHERE side = 'r'
    SELECT count(*) FROM (SELECT max(a), 1 AS side FROM l WHERE false UNION ALL SELECT c, 2 FROM r) WHERE side = 1
    SELECT count(*) FROM (SELECT 1 AS side FROM l UNION ALL SELECT 2 FROM r) WHERE side = 3
    SELECT * FROM (SELECT a, try_divide(1, b) AS q FROM l) WHERE q IS NULL
    SELECT * FROM (SELECT a FROM l ORDER BY a LIMIT 3) WHERE a > 0
    SELECT * FROM (SELECT a, b, count(*) OVER (PARTITION BY a) AS n, count(*) OVER () AS m FROM l) WHERE a = 1
    SELECT * FROM (SELECT a, count(*) AS n FROM l GROUP BY ROLLUP (a)) WHERE a IS NULL
    SELECT * FROM (SELECT count(*) AS n FROM l) WHERE 1 = 0
    SELECT count(*) FROM (SELECT max(a) FROM l WHERE a > 9)
    SELECT a, rank() OVER (PARTITION BY b / a ORDER BY b / a, a / 2 DESC) AS k FROM l
    SELECT count(*) FROM (SELECT DISTINCT a, b FROM l)
    SELECT count(*) FROM (SELECT a FROM l UNION ALL SELECT c FROM r), s
    SELECT * FROM (SELECT a AS x, a AS y FROM l UNION ALL SELECT c, d FROM r) WHERE y > 2
    WITH u AS (SELECT a FROM l UNION ALL SELECT a FROM l) SELECT count(*) FROM u, u v WHERE u.a < v.a
    WITH j AS (SELECT a, d FROM l JOIN r ON a = c) SELECT * FROM j, j k WHERE j.d = k.a AND k.d > 3
    SELECT transform(array(1, 2), x -> x + y) AS z FROM (SELECT aggregate(array(a), 0, (p, q) -> p + q) y FROM l)
    """,
    conf=ANSI,
)

cases.add_snippets(
    TABLES,
    """
    spark.range(9, numPartitions=1).withColumn("i", F.monotonically_increasing_id()).where("id % 4 = 3")
    spark.range(9, numPartitions=1).orderBy(F.desc("id")).agg(F.collect_list("id"), F.first("id"))
    spark.range(99).select(F.rand().alias("x")).select(F.col("x") - F.col("x")).distinct()
    l.select(F.input_file_name())
    """,
    conf=ANSI,
)


@cases.add_program(conf=ANSI)
def read_file_names(spark, directory):
    from pyspark.sql import functions

    spark.range(4).selectExpr("id", "id % 2 AS p").write.partitionBy("p").parquet(f"{directory}/t")
    files = spark.read.parquet(f"{directory}/t")
    partition = functions.regexp_extract(functions.input_file_name(), r"p=\d", 0).alias("partition")
    return [
        files.where("id > 0").select("id", partition),
        files.where(partition == "p=1").select("id", partition),
        files.groupBy(partition).count(),
        files.repartition(2).select("id", partition),
    ]


# An operand that Spark skips must not overflow.
cases.add_queries(
    {"t": Table("a int, b int", (1, 1), (2147483647, 0), (3, None))},
    """
    SELECT a < 10 AND a * a > 1, a > 10 OR a * a > 1 FROM t
    SELECT a FROM t WHERE NOT (b = 1 AND a * a > 1)
    SELECT filter(array(a), x -> x < 10 AND x * x > 1) FROM t
    SELECT coalesce(b, a * a), coalesce(nullif(b, 1), a * a, 0) FROM t
    """,
    conf=ANSI,
)


@cases.add_program(conf=ANSI)
def a_write_refreshes_the_cached_frames_of_its_path(spark, directory):
    path = f"{directory}/table"
    spark.range(3).selectExpr("id", "1 AS part").write.partitionBy("part").parquet(path)
    cached = spark.read.parquet(path).where("part > 0").cache()
    derived = cached.selectExpr("id + part").cache()
    counts = [derived.count()]
    for mode, row_count in [("append", 5), ("overwrite", 7), ("overwrite", 0)]:
        rows = spark.range(row_count).selectExpr("id", "2 AS part")
        rows.write.partitionBy("part").mode(mode).parquet(f"file://{path}/")
        counts += [derived.count(), cached.count()]
    derived.unpersist()
    cached.unpersist()
    return counts
