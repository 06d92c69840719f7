"""Arithmetic, comparisons, boolean logic and conditionals."""

from tests.sql.harness import Cases, Table

cases = Cases()
INFINITY, NAN = float("inf"), float("nan")
MAX_INT, MAX_LONG = 2**31 - 1, 2**63 - 1

for data_type, maximum in (("tinyint", 127), ("int", MAX_INT), ("bigint", MAX_LONG)):
    minimum = -maximum - 1
    cases.add_expressions(
        Table(
            f"a {data_type}, b {data_type}",
            (-7, 3),
            (7, -3),
            (maximum, 2),
            (minimum, -1),
            (-5, minimum),
            (5, 0),
            (None, 0),
        ),
        """
        a + b
        a - b
        a * b
        a div b
        pmod(a, b)
        -a
        abs(a)
        struct(try_add(a, b), try_subtract(a, b), try_multiply(a, b), try_divide(a, b), try_mod(a, b))
        """,
    )

DOUBLES = Table(
    "a double, b double",
    (5.5, -2),
    (-5.5, 2),
    (1, 0),
    (1, -0.0),
    (NAN, 1),
    (INFINITY, INFINITY),
    (-0.0, 1e308),
    (None, 0),
)
cases.add_expressions(
    DOUBLES,
    """
    struct(a + b, a - b, a * b, -a, +a, abs(a), float(a) * float(b), try_divide(a, b), try_mod(a, b))
    a / b
    a % b
    pmod(a, b)
    struct(a = b, a < b, a >= b, a <=> b, a = 0, a IN (0, double('nan')), isnan(a), nanvl(a, b), greatest(a, b), least(a, b))
    """,
)

for left, right, rows in (
    ("10,2", "5,1", [("12345678.99", "-0.3"), ("-0.01", "3.2"), ("1", "1.6")]),
    ("15,2", "15,2", [("9999999999999.99", "9999999999999.99"), ("-2", "3"), ("0.05", "-0.07")]),
    (
        "38,10",
        "38,10",
        [
            ("1.0000005", "1"),
            ("-12345678901234567.8901234567", "98765432.1098765432"),
            ("9e27", "9e27"),
            ("1e27", "1e-10"),
        ],
    ),
    ("38,18", "38,18", [("100.5", "100.5"), ("-1", "3"), ("0.000000000000000005", "0.1"), ("9e19", "-9e19")]),
    ("38,0", "38,38", [("9" * 38, "0.5"), ("-7", "0.4" + "3" * 36 + "1")]),
    ("38,4", "25,2", [("123456.7891", "-77.77"), ("9" * 34, "1"), ("1", "2000000")]),
):
    table = Table(f"a decimal({left}), b decimal({right})", *rows, (1, 0), (None, 0))
    cases.add_expressions(
        table,
        """
        a + b
        a * b
        a / b
        struct(try_subtract(a, b), try_mod(a, b), try_multiply(a, b), try_divide(a, b), a < b, a = b)
        struct(pmod(a, nullif(b, 0)), a div nullif(b, 0))
        """,
    )

MIXED = Table(
    "i int, l bigint, d decimal(15,2), f float, s string, b boolean, day date",
    (1, 10, "24.00", 0.1, "1", True, "1995-01-01"),
    (16777217, -3, "0.05", 16777216, "1.5", False, "1994-12-31"),
    (0, 0, "-1", 0, "x", False, "2000-01-01"),
    (None, None, None, None, None, None, None),
)
cases.add_expressions(
    MIXED,
    """
    d * (1 - d) * (1 + d)
    struct(d / 3, d / 3L, d / 3Y, d / bigint(3), d * 0.5, d + i, d * l, d + f, d + NULL, 7 % d, -d, abs(d), 1 / 3.0)
    struct(i + f, i + l, i / 2, i div 2, i % 3, NULL + NULL, NULL / i)
    mod(l, i)
    l / i
    1 / 0
    negative(i)
    positive(s)
    s + i
    try_add(s, i)
    struct(try_add(day, 1), try_subtract(day, INTERVAL 1 YEAR), try_divide(INTERVAL 1 DAY, i))
    if(i > 100000000, 1 / 0, int('1'))
    coalesce(1, int('x'))
    '3' + 1
    CASE WHEN i = 0 THEN 0 ELSE l / i END
    i <> 0 AND l / i > 1
    i = 0 OR l / i > 1
    try_multiply(d * d * d, l / i)
    s = i
    s < d
    s IN (1, 2)
    b = i
    i != f
    day < '1995-01-01'
    day == TIMESTAMP'1995-01-01 00:00:00'
    struct(d < 24, d <= 0.055, d = 24L, i < 1.5, i = 1.0, i < 3000000000, d IN (24, 0.05), l IN (10, NULL), i IN (l, 0))
    struct(i <= 0.5, i > -0.5, i >= 1.0, 0.5 < i, 1.5 >= i)
    i NOT IN (1, 2, 3, 4, 5, 6, 7, 8)
    transform(array(1, 9), x -> x + i IN (1, 2, 3, 4, 5, 6, 7, 8))
    d BETWEEN 0.05 AND 1
    equal_null(i, NULL)
    NULL <=> NULL
    NOT b
    ! b OR NULL
    b AND i
    b AND 'true'
    i IS NULL
    isnotnull(i)
    isnull(s)
    CASE WHEN b THEN i WHEN l < 0 THEN d END
    CASE WHEN b THEN 1 ELSE s END
    CASE WHEN true THEN 1 END
    CASE i WHEN 1 THEN 'one' ELSE 'other' END
    CASE WHEN i THEN 1 END
    CASE WHEN NULL THEN 1 END
    if(b, 1, 2L)
    if(b, day, i)
    coalesce(i, d, 0)
    coalesce(i, 1 / i)
    nvl(s, 'none')
    ifnull(NULL, i)
    nvl2(s, 1, 2.5)
    nullif(i, 1L)
    nullif(1, 2)
    zeroifnull(d)
    nullifzero(l)
    struct(nanvl(f, 1F), nanvl(f, i), nanvl(f, NULL), isnan(i))
    greatest(i, l, d)
    least(s, 'a', NULL)
    """,
)
cases.add_snippets(
    {"t": MIXED},
    """
    t.select(-t.i, t.i != 1, ~t.b, t.i.isin(1, 2), t.i.between(0, 1), t.i.eqNullSafe(None), t.i ** 2, 1 - t.d, t.b & t.b)
    t.select(F.when(t.b, 1).when(t.i > 1, 2.5).otherwise(None), t.i.isin([]), t.f.isNaN(), t.i.bitwiseXOR(t.l))
    t.filter((t.i != 0) & (t.l / t.i > 1)).select("i")
    """,
)

NESTED = Table(
    "a array<int>, b array<int>, m map<int,int>",
    ([1, None], [1, 2], {}),
    ([1, None], [1, None], {}),
    ([1], [1, None], {}),
    ([2], [], {}),
    (None, [1], None),
)
cases.add_expressions(
    NESTED,
    """
    struct(a = b, a < b, a >= b, a <=> b, a IN (b, array(2)), greatest(a, b), least(a, b), nullif(a, b))
    struct(struct(a[0], a) < struct(1, b), struct(a) = struct(b), (a[0], 1) IN ((1, 1), (3, 3))) AS v
    a = array(2L)
    m = m
    m IN (m)
    greatest(m, m)
    """,
)

# DuckDB's optimizer removes some casts from comparisons with constants.
cases.add_expressions(
    Table(
        "i int, l bigint, d decimal(6,3), x double, s string, t timestamp",
        (1, 16777217, "1.254", 1.4, "01", "2021-03-04 05:06:07"),
        (-1, 2**53 + 1, "-0.5", -0.0, "1", "2021-03-04"),
    ),
    """
    array(string(i) = '01', string(i) < '-2', int(s) = 1, string(d) = '-0.5', string(t) = '2021-03-04', string(i > 0) = 't')
    array(float(l) = 16777216F, double(l) = 9007199254740992D, int(x) = 1, int(d) = 0, float(x) = 1.4F, x = 1.4F, d = 1.254D)
    array(cast(d AS decimal(5,2)) = 1.25, cast(d AS decimal(4,1)) > 1.25, date(t) = DATE'2021-03-04', date(t) <= '2021-03-04')
    array(boolean(l) = true, l div 2 = 8388608, i * 2 = 3, x * 0 = 0, string(x + 0) = '0.0', string(0 - x) = '0.0', x IN (0, 1.4))
    struct(i % -1, i div 1, x * 1, x / 1, pow(x, 1), pow(x, 0), i * 0 + NULL, d - d, s IN ('1', NULL), s NOT IN ('1', NULL))
    """,
)
