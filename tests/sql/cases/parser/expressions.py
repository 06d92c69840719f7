"""Literals, operator precedence and the special forms of expressions."""

from tests.sql.harness import Cases, Table

cases = Cases()
ONE_ROW = Table("a int", 1)
ROWS = Table(
    "a int, b int, s string, p boolean, xs array<int>, r struct<x:int,y:string>, ts timestamp",
    (7, 2, "xxab_x", True, [1, 2], (1, "u"), "2020-01-31 10:20:30.5"),
    (-3, 3, " a%b ", False, [3], (2, None), "1999-12-31 23:59:59"),
    (None, 1, None, None, None, None, None),
)
ANSI = {"spark.sql.ansi.enabled": "true"}

cases.add_expressions(
    ONE_ROW,
    r"""
    2147483647
    2147483648
    -2147483648
    - 9223372036854775808
    9223372036854775808
    -(1)
    - -1
    -128Y
    1s
    1L
    1.
    .50
    0.00
    -0.0
    007.10
    1e2
    1.5E-3
    1.5e+2bd
    1BD
    1.1f
    2D
    1 -1
    -1::string
    'it''s'
    "a""b" 'c""d'
    'a\'b\"c\\d\ne\tf\qg\%\_'
    hex('\0\b\r\Z\101\400\u00e9\U0001F600\uD83D\uDE00\u12')
    r'a\n' R"\"
    '-- /* ;'
    x'1f0'
    X''
    DATE '2020-1-2'
    timestamp '2020-01-02 03:04:05.6'
    TIMESTAMP_NTZ '2020-01-02 03:04'
    timestamp_ltz '2020-01-02T03:04:05+01:00'
    INTERVAL 1 YEAR 2 MONTHS
    interval '3' month
    interval -'1' day
    interval '1' day '-2' hour
    interval 2 weeks
    interval 1.5 seconds 3 milliseconds 4 microsecond
    interval '1 day 2 hours'
    interval 'interval -3 minutes'
    interval '-1-2' year to month
    interval -'-1 2:3:4.000005' day to second
    interval '100:30' hour to minute
    interval '10:30.25' minute to second
    NULL
    tRuE
    """,
    conf=ANSI,
)

cases.add_expressions(
    ROWS,
    r"""
    1 ^ 3 & 2
    a | 2 ^ 3 & 4 << 1 + b
    a >> 1
    a >>> 1 + b
    a - b - 1
    a + b * 2 % 3
    a div b * 2
    ~a + -b
    +a
    a || b || s
    a < b = p
    a = b IS NULL
    NOT a IS NULL
    !p
    NOT p AND a > 0 OR b = 1
    p OR p OR p OR a > 0 OR b = 1
    a <> b
    a != b
    a !> b
    a !< b
    a == b
    a <=> NULL
    a BETWEEN 0 AND b + 5 AND p
    a NOT BETWEEN 0 AND 5
    a NOT IN (7, NULL)
    a IS DISTINCT FROM 7
    a IS NOT DISTINCT FROM NULL
    p IS TRUE
    p IS NOT FALSE
    p IS UNKNOWN
    s LIKE '%b\\_x'
    s NOT LIKE '%!%%' ESCAPE '!'
    s ILIKE 'XX%'
    s RLIKE 'a.b'
    s NOT REGEXP '^x'
    s LIKE ANY ('x%', 'y%') AS result
    s NOT LIKE ALL ('x%', NULL) AS result
    s ILIKE SOME ('X%') AS result
    CASE a WHEN 7 THEN 'x' WHEN -3 THEN 'y' END
    CASE WHEN p THEN a ELSE b END + 1
    CASE 'x' WHEN s THEN 1 ELSE 0 END
    CAST(a AS decimal(5))
    CAST(a AS numeric)
    try_cast(s AS int)
    a::string::double
    CAST(array(xs) AS array<array<long>>)
    CAST(r AS struct<k: long, `v w` string COMMENT 'text'>)
    CAST(ts AS timestamp without time zone)
    CAST(a AS interval day)
    xs[0]
    r.x + r['x']
    struct(r AS q).q.y
    (a, b AS c) AS result
    (a, b) IN ((7, 2), (0, 0)) AS result
    transform(xs, (x, i) -> x * i + b) AS result
    exists(xs, x -> x > 2) AS result
    extract(YEAR FROM ts)
    extract(second FROM ts)
    trim(BOTH 'x' FROM s)
    trim(LEADING 'x' FROM s)
    trim(TRAILING FROM s)
    trim('x' FROM s)
    trim('x', s)
    substring(s FROM 2 FOR 3)
    substr(s FROM -2)
    substr(s, 2, 1)
    position('a' IN s)
    position('a', s)
    overlay(s PLACING '#' FROM 2)
    overlay(s PLACING '#' FROM 2 FOR 3)
    timestampadd(MONTH, b, ts)
    dateadd(day, b, ts)
    datediff(hour, ts, timestamp '2020-02-01 00:00:00')
    datediff(ts, date '2020-01-01')
    date_format(ts, "d 'days'")
    nvl(a, b)
    lcase(s)
    pow(a, 2)
    locate('a', s, 2)
    levenshtein(s, 'xxab', 1)
    left(s, 2)
    if(p, 1, 2)
    `a` /* outer /* inner */ comment */ + IDENTIFIER('b')
    """,
    conf=ANSI,
)

cases.add_queries(
    {"t": ONE_ROW},
    r"""
    SELECT 128Y
    SELECT 1e400
    SELECT 1.5L
    SELECT 1 {# 2 #}
    SELECT 1 /* a /*+ b */ + 1
    SELECT 1 /* a /* b */ + 1
    SELECT 1.e1, .5D, 1a FROM (SELECT 2 AS 1a)
    SELECT `a
    SELECT 123456789012345678901234567890123456789
    SELECT x'zz'
    SELECT foo 'a'
    SELECT 'a
    SELECT interval 1 year 2 day
    SELECT interval '1 25' day to hour
    SELECT interval '1' year to day
    SELECT interval 'abc'
    SELECT 1 IS NULL IS NULL
    SELECT 1 IN (1) = true
    SELECT 1 IN ()
    SELECT 'a' LIKE 'a' ESCAPE 'ab'
    SELECT abs(1,)
    SELECT (1
    SELECT 1 +
    SELECT 1 AS 'a'
    SELECT CAST(1 AS foo)
    SELECT CAST(1 AS varchar)
    SELECT CAST(1 AS array)
    SELECT CAST(1 AS decimal(39, 0))
    SELECT timestampadd('day', 1, timestamp '2020-01-01')
    """,
    conf=ANSI,
)

cases.add_queries(
    {"t": ONE_ROW},
    """
    SELECT TIME '10:00'
    SELECT CAST(a AS time) FROM t
    SELECT a:b FROM t
    SELECT 'a' COLLATE UTF8_LCASE
    SELECT '${name}'
    """,
    conf=ANSI,
    is_refused=True,
)
