"""Collection functions and aggregates over unusual types, and nested in one another."""

from tests.sql.harness import Cases, Table

cases = Cases()
ANSI = {"spark.sql.ansi.enabled": "true"}
ROWS = Table(
    "id int not null, s string, b binary, d decimal(38,18), f float, t timestamp, m map<string,array<int>>, r struct<x:int,y:array<string>>, v void",
    (1, "é", b"\xff", "1.5", 0.1, "2020-01-01 00:00:01", {"k": [1, None]}, (1, ["p"]), None),
    (2, "z", b"\x00\x01", "-0.000000000000000001", "nan", None, {}, (None, None), None),
    (3, None, None, None, None, "1960-01-01", None, None, None),
    (4, "é", b"", "99999999999999999.5", -2.5, "2020-01-01 00:00:00", {"k": None}, (1, ["p"]), None),
)
cases.add_expressions(
    ROWS,
    """
    array(r, NULL)[id % 2].y[0]
    element_at(array(m, NULL), -id % 2 - 1).k
    m.k[1]
    map(r.x IS NULL, r, NULL IS NULL AND false AND id < 0 OR r.x IS NOT NULL, NULL)
    map(float(id), d, float('nan'), 0)[f]
    map(-0.0D * id, 1)
    map(struct(id, s), b)[struct(id, s)]
    map_from_arrays(array(t), array(v))
    array_union(array(b), array(X''))
    array_distinct(array(d, d, 1.5))
    array_position(array(t, NULL), timestamp'2020-01-01 00:00:01')
    array_contains(array(date(t)), t)
    array_append(array(f), id)
    array_remove(array(r, NULL), r)
    array_max(array(s, 'y'))
    array_join(array(f, id), ',')
    array_join(array(t), ',', '')
    array_join(array('', s, ''), s)
    array_repeat(NULL, 2)
    array_repeat(r, id - 2)
    array_insert(array(r), -3, r)
    arrays_zip(array(r), array(m, m))
    sort_array(array(b, X'7F', NULL), false)
    sort_array(array(v, v))
    slice(array(r, r, NULL), -2, id)
    flatten(array(r.y, array(s)))
    concat(r.y, array(id))
    array_except(array(), array(id))
    array_except(array(1.5), array(10.5))
    array_union(array(id), array(CAST(1.5 AS DECIMAL(12,1))))
    array_intersect(array(v), array(v))
    size(array_distinct(transform(sequence(1, 300 * id), x -> IF(x % 7 = 0, NULL, x % 290))))
    slice(array_distinct(transform(sequence(1, 300), x -> struct((x * 7 + id) % 5))), 1, 9)
    transform(r.y, x -> regexp_extract(x, '(?=p)(.)', 1))
    transform(sequence(1, id), x -> aggregate(sequence(1, x), id, (a, y) -> a + x * y))
    transform(array(id, 0), x -> IF(x = 0, NULL, 10 DIV x))
    transform(array(id, 9), x -> map(x, id)[id])
    transform(array(m), x -> transform_values(x, (k, a) -> filter(a, e -> e >= id)))
    transform(array(id), x -> sequence(date'2020-01-01', date_add(date'2020-01-01', x - id + 1)))
    transform(array(array(r.x, id)), x -> array_max(transform(x, y -> struct(y, size(x)))))
    aggregate(array(d, d), CAST(0 AS DECIMAL(38,18)), (a, x) -> CAST(a + x AS DECIMAL(38,18)))
    aggregate(array(s, 'q'), map('n', 0), (a, x) -> map('n', a.n + length(x)))
    aggregate(r.y, array(0), (a, x) -> concat(a, array(length(x))))
    aggregate(array(r, r), 0, (a, x) -> a + x.x)
    aggregate(array(300, id), 0Y, (a, x) -> a + tinyint(x % 100))
    aggregate(array(array(1.5D), array(2.5D)), array(0), (a, x) -> array(a[0] + int(x[0] * 2)))
    aggregate(array(id), NULL, (a, x) -> NULL)
    exists(array(r), x -> x.x = 1)
    filter(array(id, 0), x -> NULL)
    array_sort(array(r, struct(0 AS x, array('a') AS y)), (p, q) -> coalesce(p.x - q.x, 0))
    map_filter(m, (k, a) -> exists(a, e -> e IS NULL))
    IF(id > 9, array(1)[id], 0)
    sequence(1, id)[0]
    element_at(sequence(1, id), 1)
    IF(id > 9, array(1)[5], 0)
    IF(id > 9, map(1, 1, 1, 2), NULL)
""",
    conf=ANSI,
)
cases.add_queries(
    {"t": ROWS},
    """
    SELECT min(b), max(b), min(s), max(s), max(f), min(t), max(r), first(m), last(r, true), max_by(m, d), min_by(r, b), count(m), count(v) FROM t
    SELECT collect_list(m), collect_list(v), sort_array(collect_set(b)), sort_array(collect_set(f)), collect_set(r.y), mode(r), mode(b, true), mode(v), listagg(t, ',') FROM t
    SELECT sum(d), try_avg(d), avg(f) FILTER (WHERE id <> 2), try_sum(f), median(d), percentile_approx(d, 0.5), percentile_approx(t, array(0.5)), variance(d) FROM t
    SELECT approx_count_distinct(b), approx_count_distinct(t), approx_count_distinct(r), approx_count_distinct(d), approx_count_distinct(v), approx_count_distinct(id) FILTER (WHERE id > 1) FROM t
    SELECT avg(t), sum(t) FROM t
    SELECT s, count(DISTINCT id), max_by(s, id) FILTER (WHERE id < 4), stddev(id) FILTER (WHERE id > 1), skewness(id), percentile_approx(id, 0.5), size(collect_set(r)), max_by(id, t, 1) FROM t GROUP BY ROLLUP(s)
    SELECT count(DISTINCT s), count(DISTINCT b), first(id) IS NULL, corr(id, d), kurtosis(id), size(collect_set(s)), sort_array(collect_list(id)), min_by(s, id), percentile(DISTINCT id % 3, 0.5) FROM t
    SELECT sum(id) FILTER (WHERE false), first(1), max(1), count(1, 2), collect_list(1), avg(1.5), percentile(1, 0.5), max_by(id, NULL), bool_or(NULL), bit_or(NULL) FROM t
    SELECT s, sum(10 DIV (id - 2)) FILTER (WHERE id <> 2), collect_list(10 DIV (id - 2)) FILTER (WHERE id <> 2) IS NULL FROM t GROUP BY s
    SELECT id, lag(m) OVER w, lead(r, 1, r) OVER w, max(r) OVER w, size(collect_set(s) OVER w), sum(d) OVER w, try_avg(d) OVER w, mode(s, true) OVER w, max_by(id, t, 2) OVER w FROM t WINDOW w AS (ORDER BY id)
    SELECT id, percentile_approx(t, 0.5) OVER w, percentile_approx(d, 0.5) OVER w, percentile(id, array()) OVER w, percentile(3, 0.07) OVER w, percentile(id, 0.1) OVER w FROM t WINDOW w AS (ORDER BY id)
    SELECT id, lag(v) OVER w, first_value(s) RESPECT NULLS OVER w, any_value(s) IGNORE NULLS OVER w, nth_value(s, 2L) OVER w FROM t WINDOW w AS (ORDER BY id)
    SELECT id, listagg(s) WITHIN GROUP (ORDER BY id DESC) OVER () FROM t
    SELECT listagg(DISTINCT id % 3, ',') WITHIN GROUP (ORDER BY id % 3) FROM t
    SELECT mode(m) FROM t WHERE id = 1
    SELECT approx_count_distinct(m) FROM t
    SELECT id, explode(collect_list(s)) FROM t GROUP BY id
    SELECT id, p, k, e FROM t LATERAL VIEW OUTER posexplode(m) x AS p, k, a LATERAL VIEW OUTER explode(a) y AS e
""",
)
