"""Joins, set operations, subqueries and common table expressions."""

from tests.sql.harness import Cases, Table

cases = Cases()
ANSI = {"spark.sql.ansi.enabled": "true"}
TABLES = {
    "l": Table("k int, a int not null", (1, 10), (1, 11), (2, 20), (None, 30)),
    "r": Table("k long, b string not null", (1, "x"), (3, "y"), (None, "z")),
}
JOIN_KINDS = ("INNER", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI")
cases.add_queries(
    TABLES,
    [
        *(f"SELECT * FROM l {kind} JOIN r ON l.k = r.k AND a > 10" for kind in JOIN_KINDS),
        *(f"SELECT * FROM l {kind} JOIN r USING (K)" for kind in JOIN_KINDS),
        *(f"SELECT k, l.k, r.k, r.* FROM l {kind} JOIN r USING (k)" for kind in JOIN_KINDS[:4]),
    ],
    conf=ANSI,
)
cases.add_queries(
    TABLES,
    """
    SELECT * FROM l, r WHERE l.k <=> r.k
    SELECT k FROM l, r
    SELECT * FROM l NATURAL FULL JOIN r
    SELECT * FROM l NATURAL JOIN (SELECT b FROM r)
    SELECT * FROM l JOIN r USING (a)
    SELECT * FROM l JOIN r ON a
    SELECT * FROM l JOIN r ON rand() > 0.5
    SELECT * FROM l JOIN r ON sum(a) > 1
    SELECT b FROM l SEMI JOIN r ON l.k = r.k
    SELECT x.a, y.a FROM l x JOIN l y ON x.k = y.k AND x.a < y.a
    SELECT a FROM l x JOIN l y USING (k)
    SELECT k, x.k, y.k, z.k FROM l x FULL JOIN r y USING (k) FULL JOIN l z USING (k)
    SELECT r.k, z.k FROM l LEFT JOIN r USING (k) RIGHT JOIN r z ON z.k = r.k
    SELECT x.k, y.k, z.k FROM l x JOIN (l y LEFT JOIN l z USING (k)) ON x.a = y.a
    SELECT r.k, count(*) FROM l LEFT JOIN r USING (k) WHERE r.k IS NULL GROUP BY r.k ORDER BY max(l.k)
    SELECT l.k FROM l LEFT JOIN r USING (k) GROUP BY l.k ORDER BY max(r.k)
    SELECT r.k FROM (SELECT * FROM l JOIN r USING (k))
    SELECT /*+ BROADCAST(y), MERGE(l), COALESCE(1) */ a, b FROM l JOIN r y USING (k)
    SELECT /*+ REPARTITION(2, k), REBALANCE, REPARTITION_BY_RANGE(a), UNKNOWN(1) */ * FROM l
    SELECT * FROM l, LATERAL (SELECT a + 1 AS c)
    SELECT * FROM l, LATERAL (SELECT l.*)
    SELECT * FROM l LEFT JOIN LATERAL (SELECT b FROM r WHERE r.k = l.k) ON a > 10
    SELECT * FROM l, LATERAL (SELECT count(*) FROM l x WHERE x.k = l.k)
    SELECT * FROM l, LATERAL (SELECT x.a FROM l x WHERE x.k = l.k ORDER BY x.a DESC LIMIT 1)
    SELECT * FROM l RIGHT JOIN LATERAL (SELECT a) ON true
    SELECT k FROM l UNION SELECT k FROM r
    SELECT a, k FROM l UNION ALL SELECT 1, NULL UNION ALL SELECT 1.5, 2
    SELECT k FROM l INTERSECT SELECT k FROM r
    SELECT k FROM l INTERSECT SELECT 1
    SELECT k FROM l EXCEPT SELECT k FROM r
    SELECT k FROM l EXCEPT ALL SELECT k FROM r
    SELECT k FROM l INTERSECT ALL SELECT k FROM l WHERE a <> 20
    SELECT k, k FROM l UNION SELECT k, a FROM l
    SELECT k FROM l UNION SELECT k, b FROM r
    SELECT k FROM l UNION SELECT array(k) FROM r
    SELECT map(1, k) FROM l UNION SELECT map(1, k) FROM l
    SELECT DISTINCT map(1, k) FROM l
    SELECT struct(k) FROM l UNION ALL SELECT struct(k) FROM r
    SELECT a, (SELECT max(b) FROM r), (SELECT count(*) FROM r WHERE r.k = l.k) FROM l
    SELECT a, (SELECT max(x.a) FROM l x WHERE x.k = l.k) FROM l
    SELECT (SELECT k, b FROM r)
    SELECT (SELECT k FROM r WHERE k > l.k - 1) FROM l
    SELECT a, EXISTS (SELECT * FROM r WHERE k = l.k), k IN (SELECT k FROM r), a NOT IN (SELECT 10) FROM l
    SELECT * FROM l WHERE (k, a) IN (SELECT k, 10 FROM r)
    SELECT * FROM l WHERE k NOT IN (SELECT k FROM r WHERE k < a)
    SELECT * FROM l WHERE k IN (SELECT k, b FROM r)
    SELECT * FROM l WHERE k IN (SELECT array(k) FROM r)
    SELECT * FROM l WHERE a = (SELECT max(a) FROM l x WHERE x.k = l.k) OR NOT EXISTS (SELECT 1 FROM r WHERE a < 30)
    SELECT * FROM l WHERE EXISTS (SELECT 1 FROM r WHERE EXISTS (SELECT 1 FROM r x WHERE x.k = l.k))
    SELECT * FROM l WHERE EXISTS (SELECT 1 FROM r WHERE r.k = l.k AND r.k IN (SELECT k FROM l))
    SELECT k FROM l GROUP BY k HAVING sum(a) > (SELECT avg(a) FROM l) AND EXISTS (SELECT 1 FROM r WHERE r.k = l.k)
    SELECT sum((SELECT max(k) FROM r) + a) FROM l
    SELECT a FROM l ORDER BY (SELECT max(k) FROM r) - a LIMIT 1
    SELECT * FROM l JOIN r ON l.k = r.k AND a IN (SELECT 10)
    WITH c AS (SELECT k, sum(a) s FROM l GROUP BY k), d(x) AS (SELECT max(s) FROM c) SELECT * FROM c, d, c e
        WHERE c.s = x AND e.k = 1
    WITH l AS (SELECT a FROM l) SELECT (WITH l AS (SELECT max(a) FROM l) SELECT * FROM l), * FROM L
    WITH c AS (SELECT * FROM d), d AS (SELECT 1) SELECT * FROM c
    WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 4) SELECT * FROM c
    WITH RECURSIVE c AS (SELECT 1 AS n UNION ALL SELECT 2) SELECT * FROM c
    WITH RECURSIVE c(n) AS (SELECT 1 UNION SELECT n + 1 FROM c WHERE n < 4) SELECT * FROM c
""",
    conf=ANSI,
)
cases.add_queries(TABLES, "SELECT a FROM l UNION ALL SELECT '7'")
cases.add_queries(
    TABLES,
    "SELECT k FROM l GROUP BY k HAVING EXISTS (SELECT 1 FROM r WHERE r.k + 10 = max(l.a))",
    is_refused=True,
)
cases.add_snippets(
    TABLES,
    """
    l.join(r, l.k == r.k, 'left').select(l.k, r.k, r['*'])
    l.join(r, l.k == r.k).drop(r.k)
    l.join(r, 'k', 'full').select('k', l.k, r.k).filter(r.b != 'x')
    l.join(r, 'k', 'left').withColumn('c', F.lit(1)).filter(r.k.isNull())
    l.join(r, 'k', 'left').select(r['*'])
    l.join(r, 'k').drop(r.k)
    l.join(r, 'k').join(r, 'k')
    l.join(r, [l.k == r.k, l.a > 10], 'left_anti')
    l.crossJoin(F.broadcast(r)).select('a', 'b')
    l.join(l, 'k')
    l.join(l, l.k == l.k)
    l.join(x := l.filter('a > 10'), l.k == x.k).drop(x.k)
    l.join(x := l.withColumnRenamed('a', 'c'), (l.k == x.k) & (l.a < x.c)).select(l.a, x.c)
    l.join(x := l.groupBy('k').agg(F.max('a').alias('m')), l.k == x.k).select(l.a, x.m)
    l.join(x := l.groupBy('k').count(), 'k', 'left').select(l.k, x['count'])
    l.alias('x').join(l.alias('y'), F.col('x.a') < F.col('y.a')).select('x.k', 'y.*')
    l.join(l.filter('a > 10'), 'k', 'semi').select(l.a)
    l.join(r, 'k').select('k').filter(l.a > 10)
    l.unionByName(l.select('a', F.col('k').cast('long').alias('K')))
    l.unionByName(r)
    l.select('k').unionByName(r)
    l.unionByName(r, allowMissingColumns=True)
    l.select(F.struct('k', 'a').alias('s')).unionByName(l.select(F.struct('a', 'k').alias('s')))
    l.select(F.array(F.struct('k', 'a')).alias('s')).unionByName(r.select(F.array(F.struct('b', 'k')).alias('s')), True)
    l.select('k', 'k').unionByName(l)
    l.select('k').subtract(r.select('k')).union(l.select('k').intersectAll(l.select('k')))
    l.where(l.a > r.select(F.max('k') * 5).scalar())
    l.where(r.where(F.col('b') > F.col('a').outer().cast('string')).exists())
    l.alias('x').where(l.alias('y').where(F.col('y.a') > F.col('x.a').outer()).exists())
    l.where(l.k.isin(r.select('k')))
    l.lateralJoin(r.where(F.col('a').outer() > 20).select('b'), how='left')
    l.lateralJoin(spark.tvf.explode(F.array(F.col('k').outer(), F.col('a').outer())))
""",
    conf=ANSI,
)
