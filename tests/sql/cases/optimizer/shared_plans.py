"""Queries that repeat an aggregation, a window or a deduplication."""

from tests.sql.harness import Cases, Table

cases = Cases()
TABLES = {
    "t": Table(
        "k int, y int, v int, d double, s string",
        (1, 1, 10, 0.0, "1"),
        (1, 2, 0, -0.0, "x"),
        (1, 2, 5, float("nan"), "y"),
        (2, 1, 7, 1.5, "2"),
        (2, 3, None, None, None),
        (None, 1, 3, 2.5, "3"),
        (None, None, 4, 2.5, "z"),
    )
}
TOTALS = "WITH c AS (SELECT k, y, sum(v) n, max(d) m FROM t GROUP BY k, y)"

cases.add_queries(
    TABLES,
    f"""
    {TOTALS} SELECT * FROM c WHERE n = (SELECT max(n) FROM c)
    {TOTALS} SELECT a.k, a.n, b.m FROM c a JOIN c b ON a.k <=> b.k WHERE a.y = 1 AND b.y = 2
    {TOTALS} SELECT a.k, a.n, b.m FROM c a FULL JOIN (SELECT * FROM c WHERE y IS NULL) b ON a.k <=> b.k
    {TOTALS} SELECT a.n, b.n FROM c a, c b WHERE a.k = 2 AND b.y = 1
    {TOTALS} SELECT a.n, b.n FROM c a, c b WHERE a.y = 9 AND b.y = 9
    {TOTALS} SELECT count(*) FROM c a, c b
    {TOTALS} SELECT k FROM c WHERE y = 1 UNION ALL SELECT n FROM c WHERE y > 1 AND n > 0
    {TOTALS}, e AS (SELECT k, max(n) n FROM c GROUP BY k)
        SELECT * FROM e a JOIN e b ON a.n < b.n LEFT JOIN c ON c.n = a.n AND c.y = 1
    {TOTALS} SELECT k, y FROM t WHERE v NOT IN (SELECT n FROM c WHERE y = 1)
    WITH c AS (SELECT k, y, v, v w, rank() OVER (PARTITION BY k ORDER BY y) r FROM t)
        SELECT a.k, a.v, b.w FROM c a JOIN c b ON a.k = b.k AND a.r = b.r + 1 WHERE a.y = 2
    WITH c AS (SELECT DISTINCT k, d FROM t) SELECT * FROM c a JOIN c b ON a.d = b.d
    WITH c AS (SELECT y, sum(CAST(s AS INT)) p, count(*) n FROM t GROUP BY y)
        SELECT a.p, b.n FROM c a, c b WHERE a.y = 1 AND b.y = 2
    WITH c AS (SELECT y, max(2147483647 * (y - 1)) p, count(*) n FROM t GROUP BY y)
        SELECT a.p, b.n FROM c a, c b WHERE a.y = 2 AND b.y = 3
    SELECT * FROM (SELECT max(v) a FROM t WHERE y = 1), (SELECT max(v) b FROM t WHERE y = 2)
    SELECT * FROM (SELECT max(v) a FROM t), (SELECT max(y) b FROM t)
    SELECT (SELECT count(*) FROM t WHERE y = 9), (SELECT count(DISTINCT k) FROM t WHERE y = 1),
        (SELECT sum(v) FILTER (WHERE k = 1) FROM t WHERE y > 1), (SELECT max(d) FROM t WHERE y IS NULL),
        (SELECT sort_array(collect_list(s)) FROM t WHERE y = 8), (SELECT avg(v) FROM t WHERE y < 3)
    SELECT count(*) FROM t WHERE k = 1 UNION ALL SELECT count(v) FROM t WHERE k = 1 AND k > 5
        UNION ALL SELECT sum(v) FROM t WHERE k = 2 HAVING sum(v) > 7
    SELECT (SELECT sum(CAST(s AS INT)) FROM t WHERE y = 1), (SELECT count(s) FROM t WHERE y = 2)
    """,
)
