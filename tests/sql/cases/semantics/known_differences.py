"""Expressions for which DuckDB, or a translation of the SQL text to its dialect, gives another result than Spark."""

from tests.sql.harness import Cases, Table

cases = Cases()
NAN = float("nan")

# Casts.
cases.add_expressions(
    Table("s string", "1.9", "1e2", "1_000", "abc", "2.5"), ["cast(s AS int)", "try_cast(s AS int)"]
)
cases.add_expressions(Table("s string", "maybe"), "cast(s AS boolean)")
cases.add_expressions(Table("s string", "1.5d"), "cast(s AS double)")
cases.add_expressions(Table("s string", "2021-02-30", "2021-3", "2021/03/04"), "cast(s AS date)")
cases.add_expressions(Table("x double", 1e7, 0.0001, NAN), "cast(x AS string)")
cases.add_expressions(
    Table("x double, d decimal(4,2), i int, t timestamp", (2.7, "12.56", 300, "2021-03-04 12:00:07.5")),
    """
    struct(cast(x AS int), cast(d AS int), cast(d AS decimal))
    cast(i AS tinyint)
    struct(cast(t AS bigint), cast(i AS timestamp), cast(t AS string))
    struct(cast(array(i, NULL) AS string), cast(struct(i, 'x') AS string))
    """,
)

# Arithmetic and hashes.
cases.add_expressions(
    Table(
        "w decimal(38,10), d decimal(5,2), x double, one int, zero int, s string",
        ("100.5", "1.00", 1.005, 1, 0, "3"),
    ),
    """
    struct(w * w, d / 3, cast(w AS decimal(38,18)) * cast(w AS decimal(38,18)))
    one / zero
    5 % zero
    one + 2147483647
    s + 1
    struct(round(x, 2), bround(x, 2), ln(zero), pmod(-one, 3), hash(one), xxhash64(one))
    """,
)

# Aggregates and ordering.
cases.add_aggregates(Table("l bigint", 2**63 - 1, 1), "sum(l)")
cases.add_aggregates(Table("d decimal(3,2)", "1.00", "1.00", "2.00"), "avg(d)")
cases.add_aggregates(Table("x double", 0.0, -0.0, NAN, -NAN), "count(DISTINCT x)")
cases.add_aggregates(
    Table("i int, frequency int", (None, 1), (1, 5), (2, 1), (3, 1), (10, 1), (None, 1)),
    """
    collect_list(i) FILTER (WHERE i > 10)
    struct(percentile(i, 0.5), percentile(i, 0.5, frequency), percentile_approx(i, 0.5), percentile_approx(i, array(0.25, 0.5)))
    struct(skewness(i), kurtosis(i))
    struct(any_value(i), first(i), last(i, true))
    """,
)
cases.add_queries(
    {"t": Table("x double", 1, None, NAN, float("inf"))},
    ["SELECT x FROM t ORDER BY x", "SELECT x FROM t ORDER BY x DESC"],
    is_ordered=True,
)

# Strings and JSON.
cases.add_expressions(
    Table("s string, n string, d decimal(5,2)", ("straße a_b", None, "12.5")),
    r"""
    regexp_replace(s, '(a)_(b)', '$2$1')
    s LIKE '%a\\_b'
    upper(s)
    regexp_replace(s, '[a-z&&[^aeiou]]', '*')
    array(regexp_extract(s, '(.)(?=_)'), regexp_extract(s, '(a).*\\1'), regexp_replace(s, '\\p{Alpha}', '*'))
    split(s, 'a', 2)
    array(concat(s, n), concat_ws('-', s, n), substring(s, 0, 2), substring(s, -20, 12), substring(s, 3, -1))
    to_char(d, '$000.000')
    to_json(struct(s, n))
    get_json_object(s, '$.a')
    from_json(to_json(struct(s)), 's string, i int')
    """,
)

# Dates and timestamps.
TIMES = Table(
    "t timestamp, day date, pattern string, s string",
    ("2021-03-04 12:00:07.5", "2021-01-31", "yyyy/MM", "2021-03-04 12:00:00"),
)
cases.add_expressions(
    TIMES,
    """
    array(date_format(t, "yyyy-MM-dd'T'HH"), date_format(t, 'QQ'), date_format(t, "d 'days'"), date_format(t, pattern))
    struct(months_between(t, day), trunc(day, 'MM'), datediff(t, day), add_months(day, 1))
    date(t) - day
    extract(second FROM t)
    to_utc_timestamp(t, 'Asia/Tokyo')
    datediff(hour, t, t + INTERVAL 4 HOURS)
    t - INTERVAL 2 DAYS 3 HOURS
    """,
)
cases.add_expressions(
    TIMES, ["unix_timestamp(s)", "to_timestamp(s)"], conf={"spark.sql.session.timeZone": "America/New_York"}
)
cases.add_expressions(Table("s string", "70-01-02", "21-13-02"), "to_date(s, 'yy-MM-dd')")
cases.add_expressions(Table("s string", "4/3/2021"), "to_date(s, 'dd/MM/yyyy')")

# Arrays.
cases.add_expressions(
    Table("a array<int>, missing array<int>, i int", ([3, 1, None, 3], None, 1)),
    """
    array(a[i], a[0], element_at(a, 1))
    a[5]
    a[-1]
    element_at(a, 5)
    element_at(a, 0)
    size(missing)
    struct(array_contains(a, 7), array_position(a, 7), array_distinct(a))
    transform(a, (x, index) -> index)
    sequence(3, i)
    """,
)

# Names, and syntax that a generic SQL parser reads differently.
cases.add_queries(
    {"t": Table("col int, s string, day date", (1, "xabx", "2021-03-04"))},
    """
    SELECT a FROM (SELECT col AS a, s AS A FROM t)
    SELECT col, col, COL FROM t
    SELECT col ^ 3 & 2, col | 2 ^ 3, -col >>> 1 FROM t
    SELECT 'it''s', 'it' 's', 1L, -2147483648
    SELECT locate('b', s), trim('x', s), log10(col), map(s, col, 'k', 2), levenshtein(s, 'a', 1) FROM t
    SELECT nvl(col, 0), lcase(s), pow(col, 2), date_sub(day, 1) FROM t
    SELECT * FROM VALUES 'a', 'b' AS v(x)
    SELECT /*+ REPARTITION(3) */ /*+ COALESCE(1) */ col FROM t
    """,
)


@cases.add_program(parameters=["America/New_York", "https://example.com/a?b=c"], is_isolated=True)
def set_unquoted_value(spark, parameter):
    spark.sql(f"SET example.key={parameter}").collect()
    return spark.conf.get("example.key")
