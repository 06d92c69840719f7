"""The clauses of queries, and the statements that are refused."""

from tests.sql.harness import Cases, Table

cases = Cases()
TABLES = {
    "t": Table("g string, a int, b int", ("x", 1, 10), ("x", 2, None), ("y", 3, 30), (None, 4, 30)),
    "u": Table("a int, xs array<int>", (1, [5, 6]), (3, []), (9, None)),
}
ANSI = {"spark.sql.ansi.enabled": "true"}

cases.add_queries(
    TABLES,
    """
    SELECT a order, b limit, g AS from, 1 end FROM t;;
    SELECT date, year, interval, values, case FROM (SELECT 1 date, 2 year, 3 interval, 4 values, 5 AS case)
    SELECT ALL a 1a, `b` `x``y` FROM t -- comment
    SELECT DISTINCT b FROM t
    SELECT * EXCEPT (a), t.* FROM t
    SELECT count(*), count(DISTINCT b), sum(a) FILTER (WHERE b > 10), first(g IGNORE NULLS) IS NULL AS n FROM t
    SELECT percentile(a, 0.5, a), percentile_cont(0.5) WITHIN GROUP (ORDER BY a DESC) AS p FROM t
    FROM t SELECT a WHERE b = 30
    FROM u
    TABLE u
    VALUES (1, 'a'), (2, NULL)
    SELECT x FROM VALUES 'a', 'b' AS v(x)
    SELECT * FROM (VALUES (1, 2)) v (x, y), range(2) r(i)
    SELECT * FROM IDENTIFIER('u')
    SELECT 1 AS one FROM t HAVING true
    SELECT g, sum(a) FROM t GROUP BY 1 HAVING sum(a) > 3
    SELECT g, b, count(*) FROM t GROUP BY ALL
    SELECT g, b, sum(a), grouping_id() FROM t GROUP BY ROLLUP (g, b)
    SELECT g, b, sum(a), grouping(b) FROM t GROUP BY g, b WITH CUBE
    SELECT g, b, sum(a) FROM t GROUP BY GROUPING SETS ((g, b), g, (), (g))
    SELECT g, b, sum(a), grouping_id() FROM t GROUP BY g, b GROUPING SETS ((b), (g))
    SELECT g, a, b, count(*), grouping_id() FROM t GROUP BY b, ROLLUP ((g, a))
    SELECT g, b, count(*) FROM t GROUP BY GROUPING SETS (ROLLUP (1), CUBE (2))
    SELECT a, sum(b) OVER w AS s, rank() OVER (v) AS r FROM t WINDOW w AS v, v AS (PARTITION BY g ORDER BY a)
    SELECT a, sum(a) OVER (ORDER BY a ROWS 1 PRECEDING) FROM t
    SELECT a, sum(a) OVER (ORDER BY a DESC RANGE BETWEEN CURRENT ROW AND 2 FOLLOWING) FROM t
    SELECT a, lag(b) IGNORE NULLS OVER (DISTRIBUTE BY 1 SORT BY a) AS l FROM t
    SELECT a FROM t QUALIFY row_number() OVER (PARTITION BY g ORDER BY a) = 1
    SELECT * FROM t NATURAL LEFT JOIN u
    SELECT * FROM t FULL OUTER JOIN u USING (a)
    SELECT * FROM t LEFT SEMI JOIN u ON t.a = u.a ANTI JOIN u v ON t.b = v.a * 10 AND v.a = 1
    SELECT t.a, u.a, v.a FROM t, u RIGHT JOIN u v ON t.a = v.a AND u.a = 1
    SELECT j.b FROM (t CROSS JOIN u) j
    SELECT a, x FROM u LATERAL VIEW OUTER explode(xs) v AS x
    SELECT a, v.*, y FROM u LATERAL VIEW posexplode(xs) v LATERAL VIEW explode(array(1, 2)) AS y
    SELECT posexplode(xs) AS (i, x) FROM u
    SELECT * FROM t PIVOT (sum(a) AS s, count(a) c FOR g IN ('x' AS ex, 'y'))
    SELECT * FROM t PIVOT (sum(a) FOR (g, b) IN (('x', 10) AS p, ('y', 30) AS q))
    SELECT * FROM t UNPIVOT (v FOR k IN (a AS first, b))
    SELECT w.* FROM t UNPIVOT INCLUDE NULLS ((v, z) FOR k IN ((a, b), (b, a) AS ba)) w
    SELECT count(*) FROM t TABLESAMPLE (3 ROWS)
    SELECT a FROM t TABLESAMPLE (100 PERCENT) REPEATABLE (1) s
    SELECT a FROM t TABLESAMPLE (BUCKET 0 OUT OF 4)
    SELECT /*+ BROADCAST(u), REPARTITION(3) */ /*+ unknown */ b FROM t JOIN u USING (a)
    SELECT a FROM t DISTRIBUTE BY g SORT BY b
    SELECT a FROM t CLUSTER BY a
    WITH c (x) AS (SELECT a FROM t), d (SELECT x + 1 AS y FROM c) SELECT * FROM c JOIN d ON x = y
    SELECT a FROM t UNION SELECT a FROM u INTERSECT SELECT 9 MINUS SELECT 2
    SELECT b FROM t EXCEPT ALL (SELECT 30) UNION ALL VALUES (10)
    SELECT ((SELECT 1) + 1) AS x, ((SELECT 1) UNION (SELECT 1)) AS y, 1 IN ((SELECT a FROM u WHERE a > 9)) AS z
    """,
    conf=ANSI,
)

cases.add_queries(
    TABLES,
    """
    SELECT a, b FROM t ORDER BY 2 DESC NULLS FIRST, a DESC
    SELECT g, a FROM t ORDER BY ALL
    SELECT a FROM t ORDER BY g NULLS LAST, a LIMIT 1 + 1 OFFSET 1
    SELECT a FROM t ORDER BY a LIMIT ALL OFFSET 3
    SELECT /*+ COALESCE(1) */ g FROM t ORDER BY a DESC
    (SELECT a FROM t ORDER BY a LIMIT 1) UNION ALL SELECT a FROM u ORDER BY a DESC LIMIT 3
    """,
    conf=ANSI,
    is_ordered=True,
)

cases.add_queries(
    TABLES,
    """
    -- comment
    SELEC 1
    SELECT count(*) FROM t GROUP BY ()
    SELECT 1; SELECT 2
    SELECT a,, b FROM t
    SELECT a FROM t WHERE a > 1 WHERE a > 2
    SELECT a FROM t OFFSET 1 LIMIT 2
    SELECT a FROM t FETCH FIRST 1 ROWS ONLY
    SELECT a FROM t ORDER BY a SORT BY a
    SELECT a FROM my-table
    SELECT sum(a) OVER w FROM t
    SELECT * FROM t NATURAL CROSS JOIN u
    SELECT * FROM t, LATERAL u
    SELECT * FROM t RIGHT JOIN LATERAL (SELECT 1)
    SELECT * FROM t TABLESAMPLE (150 PERCENT)
    WITH c AS (SELECT 1), C AS (SELECT 2) SELECT 3
    SET a b
    CREATE TEMP VIEW a.b AS SELECT 1
    """,
    conf=ANSI,
)

cases.add_queries(
    TABLES,
    """
    GRANT SELECT ON t TO someone
    DECLARE x INT
    SET VAR x = 1
    CREATE FUNCTION f() RETURNS INT RETURN 1
    SELECT * FROM t |> WHERE a > 1
    SELECT TRANSFORM(a) USING 'cat' FROM t
    """,
    conf=ANSI,
    is_refused=True,
)


@cases.add_program(conf=ANSI)
def bind_parameters(spark):
    return [
        spark.sql("SELECT ? - ? AS x, '?' AS y", [5, 3]),
        spark.sql("SELECT IDENTIFIER(:name) + :step AS x FROM range(2)", {"name": "id", "step": 10}),
    ]


@cases.add_program(conf=ANSI)
def parse_long_lists(spark):
    values = [str(value) for value in range(0, 1200, 2)]
    return [
        spark.sql(f"SELECT count(*) FROM range(50) WHERE id IN ({', '.join(values)})"),
        spark.sql(f"SELECT count(*) FROM range(50) WHERE id = {' OR id = '.join(values)}"),
        spark.sql(f"SELECT count(*) FROM range(50) WHERE id <> {' AND id <> '.join(values)}"),
        spark.sql(f"SELECT sum(x) FROM (SELECT {' AS x UNION ALL SELECT '.join(values[:70])})"),
    ]
