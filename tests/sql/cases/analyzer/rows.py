"""Filters, sorts, limits, windows, generators, sampling and repartitioning."""

from tests.sql.harness import Cases, Table

cases = Cases()
ANSI = {"spark.sql.ansi.enabled": "true"}
TABLES = {
    "t": Table(
        "id int not null, g string, a int, d decimal(4,1), day date, ts timestamp, r array<int>",
        (1, "x", 5, "1.5", "2020-01-01", "2020-01-01 00:00:00", [1, None]),
        (2, "x", None, "2.0", "2020-01-03", "2020-01-01 12:00:00", [1, 2]),
        (3, "y", 5, None, "2020-02-01", "2020-01-02 12:00:00", []),
        (4, None, 7, "4.0", None, None, None),
    )
}
cases.add_queries(
    TABLES,
    """
    SELECT id FROM t ORDER BY a DESC, g NULLS LAST, id
    SELECT -id AS id FROM t ORDER BY id
    SELECT -id AS id FROM t ORDER BY t.id
    SELECT -id AS k FROM t ORDER BY k + a, k
    SELECT g, id FROM t ORDER BY 1 DESC, 2
    SELECT g, id FROM t ORDER BY 3
    SELECT g, id FROM t ORDER BY ALL DESC
    SELECT id FROM t ORDER BY 'constant', 1 + 1, id
    SELECT id FROM t ORDER BY r, id
    SELECT id FROM t ORDER BY struct(a, g) DESC
    SELECT id FROM t ORDER BY map(1, a)
    SELECT id FROM t ORDER BY sum(a)
    SELECT DISTINCT g FROM t ORDER BY t.g
    SELECT DISTINCT g FROM t ORDER BY a
    SELECT DISTINCT a + 1 FROM t ORDER BY a + 1
    SELECT id FROM (SELECT id FROM t) ORDER BY a
    SELECT id FROM t UNION ALL SELECT a FROM t ORDER BY id DESC LIMIT 1 + 2 OFFSET 1
    SELECT id FROM t ORDER BY id LIMIT ALL OFFSET 3
    SELECT id FROM t LIMIT -1
    SELECT id FROM t LIMIT 1L
    SELECT id FROM t LIMIT id
    SELECT id FROM t LIMIT CAST(NULL AS INT)
""",
    conf=ANSI,
    is_ordered=True,
)
cases.add_windows(
    TABLES["t"],
    """
    sum(a) OVER ()
    sum(a) OVER (PARTITION BY g ORDER BY id DESC)
    count(*) OVER (ORDER BY id ROWS BETWEEN 1 PRECEDING AND 2 FOLLOWING)
    avg(d) OVER (ORDER BY id ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING)
    count(a) OVER (ORDER BY id ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING)
    sum(id) OVER (ORDER BY a RANGE 2 PRECEDING)
    sum(id) OVER (ORDER BY a DESC RANGE BETWEEN CURRENT ROW AND 2 FOLLOWING)
    sum(id) OVER (ORDER BY d RANGE 0.5 PRECEDING)
    sum(id) OVER (ORDER BY day RANGE 2 PRECEDING)
    sum(id) OVER (ORDER BY day RANGE INTERVAL 1 MONTH PRECEDING)
    sum(id) OVER (ORDER BY day RANGE INTERVAL 2 DAY PRECEDING)
    sum(id) OVER (ORDER BY ts RANGE BETWEEN INTERVAL 12 HOUR PRECEDING AND INTERVAL 24 HOUR FOLLOWING)
    sum(id) OVER (ORDER BY g RANGE 1 PRECEDING)
    sum(id) OVER (ORDER BY ts RANGE 1 PRECEDING)
    sum(id) OVER (ORDER BY a, id RANGE 1 PRECEDING)
    sum(id) OVER (RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW)
    sum(id) OVER (ORDER BY id ROWS BETWEEN 1 FOLLOWING AND 1 PRECEDING)
    sum(id) OVER (ORDER BY id ROWS BETWEEN 1 FOLLOWING AND CURRENT ROW)
    sum(id) OVER (ORDER BY id ROWS 1.5 PRECEDING)
    sum(id) FILTER (WHERE a = 5) OVER (ORDER BY id)
    count(DISTINCT a) OVER ()
    rank() OVER (ORDER BY r) + dense_rank() OVER (ORDER BY a)
    lead(a, 2, 0) OVER (ORDER BY id)
    lag(a) IGNORE NULLS OVER (ORDER BY id)
    rank() OVER ()
    rank()
    rank() OVER (ORDER BY id ROWS 1 PRECEDING)
    lag(a) OVER (ORDER BY id ROWS 1 PRECEDING)
    abs(a) OVER ()
    sum(rank() OVER (ORDER BY id)) OVER ()
    max(rank() OVER (ORDER BY id))
    count(*) OVER (PARTITION BY rand(1) > 2)
    count(*) OVER (PARTITION BY map(1, a))
""",
    conf=ANSI,
)
cases.add_windows(
    TABLES["t"],
    "sum(id) OVER (ORDER BY ts RANGE INTERVAL 1 DAY PRECEDING)",
    conf={"spark.sql.session.timeZone": "Europe/Paris"},
    is_refused=True,
)
cases.add_windows(TABLES["t"], "sum(id) OVER (ORDER BY ts RANGE INTERVAL 1 MONTH PRECEDING)", conf=ANSI)
cases.add_queries(
    TABLES,
    """
    SELECT id FROM t WHERE a
    SELECT id FROM t WHERE NULL
    SELECT id FROM t WHERE 'true'
    SELECT id AS k FROM t WHERE k = 1
    SELECT id FROM t WHERE rank() OVER (ORDER BY id) = 1
    SELECT g FROM t GROUP BY g HAVING rank() OVER (ORDER BY g) = 1
    SELECT id, sum(a) OVER w, rank() OVER w FROM t WINDOW w AS (PARTITION BY g ORDER BY id)
    SELECT id FROM t QUALIFY row_number() OVER (PARTITION BY g ORDER BY a DESC) = 1
    SELECT id, rank() OVER (ORDER BY id) AS k, count(*) OVER () FROM t QUALIFY k > 2
    SELECT g, sum(a) AS s FROM t GROUP BY g QUALIFY rank() OVER (ORDER BY s DESC) = 1
    SELECT id FROM t QUALIFY id > 1
    SELECT id, explode(r), posexplode_outer(array(g)) AS (p, q) FROM t
    SELECT explode(r) AS e, e + 1 AS f, count(*) OVER () FROM t
    SELECT explode(r) + 1 FROM t
    SELECT explode(explode(array(r))) FROM t
    SELECT posexplode(r) AS e FROM t
    SELECT a AS (x, y) FROM t
    SELECT id FROM t WHERE explode(r) = 1
    SELECT id, u.e, k, w.v FROM t LATERAL VIEW OUTER explode(r) u AS e LATERAL VIEW explode(map(id, e)) w AS k, v
    SELECT id, u.* FROM t LATERAL VIEW posexplode(r) u
    SELECT id FROM t LATERAL VIEW abs(a) u AS e
    SELECT id, u.* FROM t, LATERAL explode(r) AS u(e)
    SELECT id, col FROM t LEFT JOIN LATERAL explode(r) ON col > 1
    SELECT * FROM inline(array(struct(1, 'a'), struct(2, 'b')))
    SELECT * FROM explode(collection => array(1, 2))
    SELECT * FROM range(2), range(1, 3) a, range(9, 0, -5) b, range(0, 1, 1, 2) c
    SELECT * FROM range(1, 2, 0)
    SELECT * FROM missing(1)
    SELECT id FROM t TABLESAMPLE (100 PERCENT) DISTRIBUTE BY g SORT BY a
""",
    conf=ANSI,
)
cases.add_snippets(
    TABLES,
    """
    t.select('id', F.sum('a').over(Window.orderBy('id').rowsBetween(-1, Window.currentRow)))
    t.select('id', F.sum('a').over(Window.partitionBy('g').orderBy('id').rangeBetween(-1, 1)))
    t.select('id', F.sum('a').over(Window.orderBy('day').rangeBetween(-2, 0)))
    t.select('id', F.sum('a').over(Window.orderBy(t.ts.cast('long')).rangeBetween(-86400, 0)))
    t.select('id', F.sum('a').over(Window.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)))
    t.withColumn('k', F.row_number().over(Window.orderBy(F.desc('id')))).filter('k < 3').select('id', 'k')
    t.select('id', 'r').withColumn('r', F.explode('r'))
    t.select('id', 'r').withColumn('e', F.posexplode('r'))
    t.select(F.posexplode('r').alias('p', 'e')).filter(t.id == 2)
    t.select('id', F.explode('r').cast('string'))
    spark.tvf.posexplode_outer(F.array(F.lit(1)))
    t.select('g', 'a').distinct()
    t.dropDuplicates(['A']).select('a')
    t.dropDuplicates(['missing'])
    t.dropDuplicates([]).count()
    t.select('id').orderBy(F.rand()).repartition(3, 'a').repartitionByRange(2, F.desc('id')).coalesce(1)
    t.select('id').hint('rebalance', 'id').hint('repartition', 2).hint('merge').sortWithinPartitions('a')
    spark.range(0, 20, 1, 1).sample(0.5, 3).count() in range(3, 18)
    spark.range(5000).sample(True, 2.0, 3).count() in range(9500, 10500)
    sorted(row.id for part in spark.range(30).randomSplit([1.0, 2.0, 1.0], 7) for row in part.collect())
    t.sample(1.5)
""",
    conf=ANSI,
)
cases.add_snippets(
    TABLES,
    """
    t.select('id').orderBy(t.a.desc_nulls_first(), 'g')
    t.select('g', 'id').orderBy(-2)
    t.select('id').orderBy(F.lit(1).desc(), 'a').offset(1).limit(2)
    t.groupBy('g').count().orderBy(F.sum('a').desc(), 'g')
    t.select('id').orderBy('id').tail(3)
""",
    conf=ANSI,
    is_ordered=True,
)
