"""Aggregate functions, over groups, over all rows, and over no rows."""

from tests.sql.harness import Cases, Table

cases = Cases()
ROWS = Table(
    "g string, id int not null, i int, x double, d decimal(5,2), s string, b boolean, a array<int>, day date",
    ("a", 1, None, 1.5, "1.00", "pear", True, [1, None], "2020-01-03"),
    ("a", 2, 7, None, "1.00", None, False, [1, 2], None),
    ("a", 3, -2, 4.25, "2.00", "apple", None, None, "2020-01-01"),
    ("a", 4, 7, 10.0, None, "pear", True, [1, None], "2021-01-01"),
    ("a", 5, 12, -3.0, None, "fig", True, [], None),
    ("one", 6, 3, 2.0, "-0.05", "", True, [3], "2020-01-01"),
    ("nulls", 7, None, None, None, None, None, None, None),
)


def add_selections(table, texts, **options):
    """Add a grouped query, and a global one that also covers an empty input, for each line of `texts`."""
    for line in map(str.strip, texts.strip().splitlines()):
        queries = [
            f"SELECT g, {line} FROM t GROUP BY g",
            f"SELECT {line} FROM t WHERE g = 'a' UNION ALL SELECT {line} FROM t WHERE g = ''",
        ]
        cases.add_queries({"t": table}, queries, **options)


add_selections(
    ROWS,
    """
    count(*), count(i), count(i, x), count(NULL), count_if(b), count(*) FILTER (WHERE b), sum(i), sum(x), sum(d), sum(float(x)), sum(NULL), sum(string(i))
    avg(i), mean(x), avg(d), avg(NULL), try_sum(i), try_avg(d), avg(d) FILTER (WHERE b), sum(make_ym_interval(0, i)), avg(make_dt_interval(i))
""",
)
add_selections(
    ROWS,
    """
    count(DISTINCT i), count(DISTINCT i, s), sum(DISTINCT i), avg(DISTINCT d), count(DISTINCT 1), var_pop(DISTINCT i), max(DISTINCT i), sum(x), sort_array(collect_list(DISTINCT i)), sort_array(collect_set(s))
    min(i), max(x), min(s), max(b), min(day), min(a), max(a), max(struct(i, id)), min(struct(i, id)), max(NULL)
    min_by(s, x), max_by(i, id), min_by(i, id), max_by(a, x), min_by(id, struct(i, id)), max_by(i, x, 2), min_by(s, id, 3)
    first(i), first(i, true), last(d), last(d) IGNORE NULLS, first_value(s), last_value(s, false), any_value(i), any_value(i, true), first(id), first(x) FILTER (WHERE id > 1)
    bool_and(b), every(b), bool_or(b), some(b), any(b), bit_and(i), bit_or(i), bit_xor(tinyint(i)), bit_xor(DISTINCT i)
    collect_list(i), array_agg(a), sort_array(collect_set(s)), sort_array(collect_set(a)), sort_array(collect_union(a))
    collect_list(i) RESPECT NULLS, sort_array(collect_set(i) RESPECT NULLS), collect_list(i) IGNORE NULLS, sort_array(collect_union(a) RESPECT NULLS)
    listagg(s), string_agg(i, ', '), listagg(binary(s), X'00'), listagg(s, NULL)
    listagg(s, '|') WITHIN GROUP (ORDER BY x DESC, id), listagg(DISTINCT s) WITHIN GROUP (ORDER BY s DESC)
    variance(x), var_samp(i), var_pop(d), stddev(x), std(i), stddev_samp(d), stddev_pop(x), skewness(x), kurtosis(x), covar_pop(i, x), covar_samp(i, x), corr(i, x)
    regr_count(i, x), regr_avgx(i, d), regr_avgy(i, x), regr_sxx(i, x), regr_syy(i, x), regr_sxy(i, x), regr_slope(i, x), regr_intercept(i, x), regr_r2(i, x), regr_r2(d, id % 2)
    median(i), median(d), percentile(x, 0.3), percentile(i, array(0, 0.25, 1)), percentile(x, 0.4, id), percentile(i, array(0.5), 2), median(make_dt_interval(i))
    percentile_cont(0.3) WITHIN GROUP (ORDER BY x), percentile_cont(0.3) WITHIN GROUP (ORDER BY i DESC), percentile_disc(0.5) WITHIN GROUP (ORDER BY i), percentile_disc(0.25) WITHIN GROUP (ORDER BY x DESC)
    percentile_approx(i, 0.5), approx_percentile(x, array(0, 0.25, 0.26, 1), 100), percentile_approx(d, 0.7), percentile_approx(day, 0.5), percentile_approx(string(i), 0.5), percentile_approx(i, array())
    mode(i), mode(s, false), mode(x, true), mode() WITHIN GROUP (ORDER BY x), mode() WITHIN GROUP (ORDER BY day DESC), mode(a)
    approx_count_distinct(i), approx_count_distinct(s, 0.01), approx_count_distinct(a), approx_count_distinct(d), approx_count_distinct(x)
""",
)

cases.add_aggregates(
    ROWS,
    """
    count()
    count_if(i)
    sum(b)
    sum(s)
    avg(day)
    max(map(1, i))
    max_by(i, x, 0)
    first(i, b)
    bool_and(i)
    bit_and(x)
    collect_set(map(1, i))
    listagg(s, s)
    listagg(s, X'00')
    listagg(DISTINCT s) WITHIN GROUP (ORDER BY id)
    percentile(i, 1.5)
    percentile(i, x)
    percentile(i, NULL)
    percentile(i, 0.5, i)
    percentile_cont(0.5)
    percentile_approx(i, 0.5, 0)
    mode()
    approx_count_distinct(i, 0.5)
    approx_count_distinct(i, x)
    corr(id, 1)
""",
)
cases.add_aggregates(ROWS, "corr(DISTINCT i, x)", is_refused=True)

MAX_LONG, MAX_DECIMAL = 2**63 - 1, "9" * 36 + ".99"
EXTREMES = Table(
    "g string, l bigint, w decimal(38,2), x double",
    ("a", MAX_LONG, MAX_DECIMAL, "nan"),
    ("a", 2, "0.01", 1),
    ("b", -MAX_LONG, "1" + "0" * 30, "inf"),
    ("b", -1, "-0.01", 1),
    ("c", 5, "0.05", "nan"),
    ("d", 1, "1.00", -0.0),
)
cases.add_aggregates(
    EXTREMES,
    """
    sum(l)
    try_sum(l)
    avg(l)
    sum(w)
    try_sum(w)
    avg(w)
    try_avg(w)
    sum(make_ym_interval(0, 2147483647))
    try_sum(make_ym_interval(0, 2147483647))
    struct(sum(x), avg(x), min(x), max(x), var_pop(x), stddev(x), skewness(x), percentile(x, 0.5), percentile_approx(x, 0.9))
    median(x)
    sort_array(collect_set(x))
""",
    group_by="g",
)
cases.add_queries({"t": EXTREMES}, "SELECT g, sum(l), sum(w), avg(w) FROM t WHERE g > 'a' GROUP BY g")

cases.add_queries(
    {},
    """
    SELECT stddev(x), skewness(x), kurtosis(x), corr(x, id) FROM (SELECT id, 1e9D + id * id % 17 AS x FROM range(0, 200, 1, 3))
""",
    relative_tolerance=1e-5,
)
cases.add_queries(
    {},
    """
    SELECT variance(0.1D), skewness(0.1D), regr_slope(id, 0.1D) FROM range(0, 100, 1, 3)
    SELECT percentile_approx(id, array(0.07, 0.1, 0.55)), percentile_disc(0.1) WITHIN GROUP (ORDER BY id), percentile(3, 0.07) FROM range(0, 30, 1, 3)
    SELECT approx_count_distinct(id % 300), approx_count_distinct(id % 1000), approx_count_distinct(id), approx_count_distinct(id, 0.2) FROM range(0, 20000, 1, 3)
""",
)
cases.add_queries(
    {},
    """
    SELECT transform(percentile_approx(id * 7 % 150001, array(0, 0.123, 0.5, 1)), x -> double(x + 150000)) AS p FROM range(0, 150001, 1, 3)
""",
    relative_tolerance=1e-4,
)
cases.add_queries(
    {}, "SELECT double(approx_count_distinct(id)) AS n FROM range(1600)", relative_tolerance=0.01
)
cases.add_snippets(
    {"t": ROWS},
    """
    t.groupBy('g').agg(F.product('i'), F.count('*'), F.first('i'), F.last('d', True), F.mean('i'))
    t.groupBy('g').agg(F.count_distinct('i', 's'), F.sum_distinct('i'), F.mode('i'))
    t.agg(F.percentile('x', [0.5, 0.75]), F.percentile_approx('x', 0.5), F.approx_count_distinct('i', 0.1), F.any_value('i', True), F.listagg('s', '-'))
""",
)
