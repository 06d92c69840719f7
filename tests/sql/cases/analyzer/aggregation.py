"""Grouping, `HAVING`, grouping sets, pivots and time windows."""

from tests.sql.harness import Cases, Table

cases = Cases()
ANSI = {"spark.sql.ansi.enabled": "true"}
TABLES = {
    "t": Table(
        "g string, h int not null, a int, d double",
        ("x", 1, 1, 0.0),
        ("x", 1, None, -0.0),
        ("x", 2, 3, "nan"),
        ("y", 2, 4, "nan"),
        (None, 1, 8, None),
    ),
    "e": Table(
        "k string, ts timestamp, a int",
        ("x", "2020-01-01 00:00:07", 1),
        ("x", "2020-01-01 00:00:12", 2),
        ("x", "2020-01-01 00:00:30", 4),
        ("y", "1969-12-31 23:59:58", 8),
        ("y", None, 16),
    ),
}
cases.add_queries(
    TABLES,
    """
    SELECT g, sum(a), count(*) + 1, sum(a) / count(a) AS mean FROM t GROUP BY g
    SELECT d, count(*) FROM t GROUP BY d
    SELECT DISTINCT d FROM t
    SELECT (h + 1) * 2, max(a) FROM t GROUP BY h + 1
    SELECT h FROM t GROUP BY h + 1
    SELECT g, sum(a) FROM t
    SELECT * FROM t GROUP BY g
    SELECT 1 FROM t HAVING true
    SELECT 1, count(*) FROM t WHERE false
    SELECT 'c', count(*) FROM t WHERE false GROUP BY 1
    SELECT upper(g) AS k, sum(a) FROM t GROUP BY k
    SELECT h + 1 AS k, count(*) FROM t GROUP BY k + 1, k
    SELECT h % 1 AS h, count(*) FROM t GROUP BY h
    SELECT h + 1 AS x, sum(a) AS s, s + x FROM t GROUP BY x
    SELECT h AS x, sum(x) FROM t GROUP BY h
    SELECT g, h + 1, sum(a) FROM t GROUP BY 2, 1
    SELECT g, sum(a) FROM t GROUP BY 2
    SELECT g FROM t GROUP BY 3
    SELECT * FROM t GROUP BY 1
    SELECT sum(a) AS s FROM t GROUP BY s
    SELECT g FROM t GROUP BY sum(a)
    SELECT g, h + 1 AS k, 7, sum(a) + 1 FROM t GROUP BY ALL
    SELECT *, count(*) FROM t GROUP BY ALL
    SELECT 7, count(*) FROM t WHERE false GROUP BY ALL
    SELECT s.h, count(*) FROM (SELECT struct(g, h) s FROM t) GROUP BY s
    SELECT m, count(*) FROM (SELECT if(h = 1, map(1, 2, 3, 4), map(3, 4, 1, 2)) m FROM t) GROUP BY m
    SELECT sum(max(a)) FROM t
    SELECT sum(rand()) FROM t
    SELECT count(*) FROM (SELECT rand() AS r FROM t GROUP BY r)
    SELECT * FROM t WHERE sum(a) > 1
    SELECT sum(a) FILTER (WHERE h = 1), count(DISTINCT h) FILTER (WHERE a > 3), count(DISTINCT g) FROM t
    SELECT sum(a) FILTER (WHERE h) FROM t
    SELECT transform(array(1), x -> x + sum(a) + h) FROM t GROUP BY h
    SELECT g FROM t GROUP BY g HAVING sum(a) > 4
    SELECT sum(a) AS s FROM t GROUP BY g HAVING s > 3 AND g IS NOT NULL
    SELECT h + 1 AS h, sum(a) AS a FROM t GROUP BY h HAVING h = 1 AND a > 1 AND max(a) > 1
    SELECT g AS k, sum(a) FROM t GROUP BY g HAVING k = 'x' OR `sum(a)` = 8
    SELECT g FROM t GROUP BY g HAVING a > 1
    SELECT g FROM t GROUP BY g HAVING sum(a)
    SELECT g, rank() OVER (ORDER BY sum(a) DESC) FROM t GROUP BY g HAVING g IS NOT NULL
    SELECT g, sum(sum(a)) OVER (), lag(max(a), 1, min(a)) OVER (ORDER BY g) FROM t GROUP BY g
    SELECT g, sum(a) OVER () FROM t GROUP BY g
    SELECT g, explode(collect_list(a)) FROM t GROUP BY g
    SELECT g, h, sum(a), grouping(h), grouping_id(), grouping__id FROM t GROUP BY ROLLUP (g, h)
    SELECT h, coalesce(h, -1), h IS NULL, h + 1, sum(h), count(h) FROM t GROUP BY CUBE (h, h + 1)
    SELECT g, h, count(*) FROM t GROUP BY GROUPING SETS ((g), (h), (g), ())
    SELECT g, h, sum(h), grouping_id() FROM t GROUP BY g, h GROUPING SETS ((g), ())
    SELECT c.h, n, t.g FROM (SELECT h, count(*) n FROM t GROUP BY CUBE (h)) c JOIN t ON c.h = t.h
    SELECT g, h, a, count(*), grouping_id(g, h, a) FROM t GROUP BY g, ROLLUP (h), CUBE (a)
    SELECT g, count(*) FROM t GROUP BY g, g WITH ROLLUP
    SELECT upper(g) AS k, count(*), grouping(upper(g)) FROM t GROUP BY ROLLUP (k)
    SELECT g, 'c', count(*) FROM t GROUP BY ROLLUP (1, 2)
    SELECT g, count(*) FROM t WHERE false GROUP BY ROLLUP (g)
    SELECT g, count(DISTINCT h) FROM t GROUP BY CUBE (g) HAVING grouping(g) = 1 OR g IS NULL
    SELECT g, rank() OVER (PARTITION BY grouping(g) ORDER BY sum(a)) FROM t GROUP BY ROLLUP (g)
    SELECT grouping(g) FROM t GROUP BY g
    SELECT grouping(h) FROM t GROUP BY ROLLUP (g)
    SELECT grouping_id(h, g) FROM t GROUP BY ROLLUP (g, h)
    SELECT * FROM (SELECT g, h, a FROM t) PIVOT (sum(a) FOR h IN (1, 2 AS two, 3))
    SELECT * FROM (SELECT g, h, a FROM t) PIVOT (sum(a) AS s, count(*) FOR g IN ('x', NULL))
    SELECT * FROM (SELECT g, h, a FROM t) PIVOT (max(a) FOR (g, h) IN (('x', 1), ('y', 2) AS y2))
    SELECT * FROM (SELECT g, h, a FROM t) PIVOT (a FOR h IN (1))
    SELECT * FROM (SELECT g, h, a FROM t) PIVOT (sum(a) FOR h IN (array(1)))
    SELECT * FROM t UNPIVOT (value FOR name IN (h, a AS other))
    SELECT * FROM t UNPIVOT INCLUDE NULLS ((p, q) FOR name IN ((h, d), (a, d) AS second))
    SELECT * FROM t UNPIVOT (value FOR name IN (h, g))
    SELECT window.start, k, sum(a) FROM e GROUP BY k, window(ts, '10 seconds')
    SELECT session_window, count(*) FROM e GROUP BY session_window(ts, '5 seconds')
""",
    conf=ANSI,
)
cases.add_queries(
    TABLES,
    """
    SELECT g FROM t GROUP BY g ORDER BY sum(a) DESC, g
    SELECT sum(a) FROM t GROUP BY g ORDER BY g DESC
    SELECT h, count(*) FROM t GROUP BY h, h + a ORDER BY h + a, h
    SELECT g FROM t GROUP BY g HAVING min(a) > 0 ORDER BY max(a), k
    SELECT g FROM t GROUP BY g ORDER BY a
    SELECT sum(a) FROM t GROUP BY ROLLUP (g, h) ORDER BY grouping_id() DESC, g, coalesce(h, 9)
    SELECT g, grouping(g) AS level FROM t GROUP BY ROLLUP (g) ORDER BY CASE WHEN level = 0 THEN g END, level
""",
    conf=ANSI,
    is_ordered=True,
)
cases.add_snippets(
    TABLES,
    """
    t.groupBy('g', (t.h + 1).alias('k'), t.h % 2, t.h.cast('long')).agg(F.sum('a'), F.count('*'))
    t.groupBy().sum()
    t.groupBy('g').mean('a', 'h')
    t.groupBy('g').agg({'a': 'max'})
    t.groupBy('g').agg({'*': 'count'})
    t.groupBy(F.lit(5)).count()
    t.groupBy(F.rand() > 2).count().select('count')
    t.groupBy('g').agg(t.a)
    t.groupBy('g').count().select(t.g)
    t.groupBy('g').agg(F.sum('a')).filter(F.max('a') > 3)
    t.groupBy('g').count().withColumn('c', F.lit(1)).drop('g').filter(t.g == 'x')
    t.groupBy('g').count().filter('a > 1')
    t.groupBy('g').count().groupBy('count').count()
    t.rollup('g', 'h').agg(F.grouping('h'), F.grouping_id(), F.sum('h'))
    t.cube(t.g, t.h.alias('k')).count().filter(F.grouping('g') == 1)
    t.groupingSets([('g', 'h'), ('h',), ()], 'g', 'h').agg(F.sum('a'))
    t.groupBy('h').pivot('g').sum('a')
    t.groupBy('g').pivot('h', [2, 1, 5]).count()
    t.filter('h = 1').groupBy().pivot('d').agg(F.sum('a') + 1, F.max('h').alias('m'))
    t.groupBy('g').pivot('h').agg(F.collect_list('a'), F.count('a'))
    t.groupBy(t.h + 1).pivot('a', [1, 3]).agg(F.first('g'))
    t.filter('false').groupBy('g').pivot('h').count()
    t.unpivot('g', ['h', 'a', 'd'], 'name', 'value')
    t.unpivot(['g', 'd'], None, 'name', 'value')
    t.melt([t.h + 1], [t.a.alias('x'), t.a * 2], 'name', 'value')
    t.unpivot('g', [], 'name', 'value')
    e.groupBy(F.window('ts', '10 seconds')).sum('a')
    e.groupBy('k', F.window('ts', '10 seconds', '4 seconds', '1 second').alias('w')).sum('a')
    e.select('a', F.window('ts', '1 day', startTime='-1 hour'))
    e.groupBy(F.window('ts', '5 seconds')).count().select(F.window_time('window'), 'count')
    e.groupBy(F.window('ts', '5 seconds')).count().groupBy(F.window('window', '1 minute')).sum('count')
    e.groupBy('k', F.session_window('ts', '5 seconds')).sum('a')
    e.groupBy(F.session_window('ts', F.when(e.a == 2, '20 seconds').otherwise('4 seconds'))).count()
    e.select(F.session_window('ts', '5 seconds'))
    e.select(F.window('ts', '5 seconds', '10 seconds'))
    e.select(F.window('ts', '5 seconds'), F.window('ts', '6 seconds'))
    e.select(F.window_time('ts'))
""",
    conf=ANSI,
)

cases.add_snippets(
    {"t": Table("x double", 1.5, float("nan"))}, "t.groupBy().pivot('x').count()", is_refused=True
)
