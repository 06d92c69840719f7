"""Subqueries and lateral joins, with nulls, duplicates and empty groups."""

from tests.sql.harness import Cases, Table

cases = Cases()
TABLES = {
    "l": Table("a int, b int", (1, 1), (1, 1), (2, 5), (3, None), (None, 2), (6, 0)),
    "r": Table("c int, d int", (1, 1), (1, 3), (2, None), (3, 4), (None, 2), (4, 4)),
}
ANSI = {"spark.sql.ansi.enabled": "true"}

cases.add_queries(
    TABLES,
    """
    SELECT * FROM l WHERE EXISTS (SELECT * FROM r WHERE c = a AND d <> b)
    SELECT * FROM l WHERE NOT EXISTS (SELECT a FROM r WHERE c > a LIMIT 1)
    SELECT * FROM l WHERE EXISTS (SELECT 1 FROM r WHERE d > 9) OR a = 2
    SELECT * FROM l WHERE EXISTS (SELECT max(d) FROM r WHERE c = a)
    SELECT * FROM l WHERE EXISTS (SELECT c FROM r WHERE d >= b GROUP BY c HAVING count(*) > 1)
    SELECT * FROM l x WHERE EXISTS (SELECT 1 FROM l WHERE l.a = x.b AND l.b <> x.a)
    SELECT * FROM l WHERE EXISTS (SELECT 1 FROM r WHERE c = a AND NOT EXISTS (SELECT 1 FROM l WHERE b = d))
    SELECT * FROM l WHERE a IN (SELECT c FROM r)
    SELECT * FROM l WHERE a IN (SELECT a + 1 FROM l)
    SELECT * FROM l WHERE b IN (SELECT count(*) FROM r WHERE c = a)
    SELECT * FROM l WHERE a NOT IN (SELECT c FROM r)
    SELECT * FROM l WHERE a NOT IN (SELECT c FROM r WHERE c > 1)
    SELECT * FROM l WHERE a NOT IN (SELECT c FROM r WHERE c > 9)
    SELECT * FROM l WHERE b NOT IN (SELECT d FROM r WHERE c = a)
    SELECT * FROM l WHERE b NOT IN (SELECT d FROM r WHERE c > a)
    SELECT * FROM l WHERE (a, b) IN (SELECT c, d FROM r)
    SELECT * FROM l WHERE (a, b) NOT IN (SELECT c, d FROM r)
    SELECT * FROM l WHERE NOT (a IN (SELECT c FROM r WHERE d > 2) OR b = 1)
    SELECT * FROM l WHERE NOT (a NOT IN (SELECT c FROM r))
    SELECT a, a IN (SELECT c FROM r), a NOT IN (SELECT c FROM r), a NOT IN (SELECT c FROM r WHERE d = 4) FROM l
    SELECT a, (SELECT max(d) FROM r) AS m, (SELECT d FROM r WHERE c = 9) AS n FROM l
    SELECT a, (SELECT count(*) FROM r WHERE c = a) AS n FROM l
    SELECT a, (SELECT coalesce(sum(d), -1) + count(d) FROM r WHERE c = a) AS n FROM l
    SELECT a, (SELECT count(*) FROM r WHERE c = a HAVING count(*) <> 1) AS n FROM l
    SELECT a, (SELECT count(*) FROM r WHERE c = a GROUP BY c) AS n FROM l
    SELECT a, (SELECT count_if(d > 1) FROM r WHERE c = a) AS n FROM l
    SELECT a, (SELECT array_sort(collect_list(d)) FROM r WHERE c = a) AS n FROM l
    SELECT a, (SELECT approx_count_distinct(d) FROM r WHERE c = a) AS n FROM l
    SELECT a, (SELECT count(DISTINCT d) FROM r WHERE c < a OR d = b) AS n FROM l
    SELECT a, (SELECT avg(d) FROM r WHERE c + 1 <=> a AND b > 0) AS n FROM l
    SELECT a, (SELECT d FROM r WHERE c = a + 1) AS n FROM l
    SELECT a, (SELECT d FROM r WHERE c >= a ORDER BY d DESC LIMIT 1) AS n FROM l
    SELECT a, (SELECT named_struct('m', map(1, array(d))) FROM r WHERE c = a + 1) AS n FROM l
    SELECT a, (SELECT a + b) AS n FROM l
    SELECT a, (SELECT d FROM r WHERE c = a) AS n FROM l
    SELECT * FROM l WHERE (SELECT count(*) FROM r WHERE c = a) = 0
    SELECT * FROM l WHERE b < (SELECT 2 * avg(d) FROM r WHERE (c = a AND d = 1) OR (c = a AND d = 4))
    SELECT a, sum(b + (SELECT min(d) FROM r)) AS s FROM l GROUP BY a HAVING sum(b) > (SELECT min(c) FROM r)
    SELECT a FROM l GROUP BY a HAVING EXISTS (SELECT 1 FROM r WHERE c = a)
    SELECT * FROM l JOIN r ON a = c AND d IN (SELECT b FROM l)
    SELECT * FROM l LEFT JOIN r ON a = c AND d NOT IN (SELECT 3) AND b < (SELECT max(d) FROM r)
    SELECT * FROM l, LATERAL (SELECT a + b AS s WHERE a > 1)
    SELECT * FROM l, LATERAL explode(array(a, b)) e(x)
    SELECT * FROM l LEFT JOIN LATERAL (SELECT a + d AS s FROM r WHERE c = a) ON s > 2
    SELECT * FROM l, LATERAL (SELECT count(*) AS n, max(d) AS m FROM r WHERE c = a)
    SELECT * FROM l, LATERAL (SELECT DISTINCT d FROM r WHERE c > a)
    SELECT * FROM l, LATERAL (SELECT DISTINCT c FROM r WHERE c = a)
    SELECT * FROM l, LATERAL (SELECT c FROM r WHERE c > a ORDER BY d DESC, c LIMIT 2 OFFSET 1)
    SELECT * FROM l, LATERAL (SELECT d, rank() OVER (ORDER BY d) AS k FROM r WHERE c >= a)
    SELECT * FROM l, LATERAL (SELECT d FROM r WHERE c = a UNION ALL SELECT c FROM r WHERE d < b)
    SELECT * FROM l, LATERAL (SELECT d FROM r WHERE c >= a EXCEPT SELECT c FROM r WHERE d > b)
    SELECT * FROM l, LATERAL (SELECT r.c, s.d FROM (SELECT * FROM r WHERE d > b) s LEFT JOIN r ON r.c = s.d)
    """,
    conf=ANSI,
)

cases.add_queries(
    TABLES,
    """
    SELECT * FROM (SELECT b FROM l ORDER BY a DESC) WHERE b > (SELECT min(c) - 2 FROM r)
    SELECT a, (SELECT max(d) FROM r) AS m FROM (SELECT a FROM l ORDER BY b DESC LIMIT 4)
    SELECT a FROM l WHERE a IN (SELECT c FROM r) ORDER BY -a
    """,
    conf=ANSI,
    is_ordered=True,
)
