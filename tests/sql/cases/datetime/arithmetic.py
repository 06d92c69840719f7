"""Operators and functions that move dates and timestamps, measure distances, and make values from fields."""

from tests.sql.harness import Cases, Table

cases = Cases()
TIMES = Table(
    "t timestamp, u timestamp, n timestamp_ntz, d date, i int, s string",
    ("2021-03-13 10:30:00", "2021-01-31 12:00:00", "2021-01-31 12:00:00", "2021-01-31", 1, "2021-03-01"),
    ("2021-11-08 09:30:00", "2021-12-07 09:30:00", "2021-03-01 00:00:00", "2020-02-29", -1, "2019-02-28"),
    ("1969-12-31 23:59:59.5", "1500-03-01 00:00:01", "1500-03-01 00:00:01", "1582-10-04", 25, "1970-1-1"),
    (None, None, None, None, None, None),
)
cases.add_expressions(
    TIMES,
    """
    d + i
    i + d
    d - 1Y
    d + 1L
    d - DATE '2020-01-01'
    d - s
    s - d
    d + s
    d + d
    d + NULL
    d - NULL
    t + 1
    t - 1
    t - s
    t - d
    t - n
    d + INTERVAL 1 DAY
    d - INTERVAL 1 DAY
    INTERVAL 1 HOUR + d
    d - INTERVAL 1 MONTH
    d + make_interval(0, i, 0, i)
    d - make_interval(0, 0, 0, 0, i)
    s + INTERVAL 1 DAY
    s + INTERVAL 1 MONTH
    n + INTERVAL '1-1' YEAR TO MONTH
    n - INTERVAL '1 01:01:01.5' DAY TO SECOND
    INTERVAL 1 DAY + INTERVAL 1 MINUTE * i
    INTERVAL 1 YEAR - INTERVAL 1 MONTH
    INTERVAL 1 DAY + INTERVAL 1 MONTH
    INTERVAL 100000000 YEAR + INTERVAL 100000000 YEAR
    try_add(INTERVAL 100000000 YEAR, INTERVAL 100000000 YEAR)
    try_add(d, i)
    try_subtract(t, INTERVAL 1 DAY)
    i * INTERVAL 1 YEAR
    array(INTERVAL 5 MONTH / (i * 2), INTERVAL -5 MONTH / (i * 2), INTERVAL 5 MONTH * (i / 2))
    array(INTERVAL 1 DAY / 2.5, INTERVAL 1 SECOND * (i * 0.0000015), INTERVAL 1 DAY * '2')
    INTERVAL 1 DAY / (i - 1)
    try_divide(INTERVAL 1 DAY, i - 1)
    try_multiply(INTERVAL 1 YEAR, i * 10000000)
    (t - u) div INTERVAL 1 HOUR
    INTERVAL 1 DAY / INTERVAL 1 HOUR
    make_interval(1, 1, 1, 1, 1) * (i / 2)
    make_interval(1, 1, 1, 1, 1) / (i - 1)
    make_interval(i) - make_interval(0, 1, 1, 1, 1)
    array(date_add(d, i), date_sub(s, i), date_add(t, 1S), add_months(d, i), last_day(d), last_day(s))
    dateadd(d, '2')
    date_add(d, 1L)
    date_add(d, 1.5)
    date_add(d, CAST(i AS STRING))
    datediff(d, s)
    date_diff(t, u)
    array(next_day(d, 'su'), next_day(d, 'Mon'), next_day(s, 'SATURDAY'))
    next_day(d, s)
    months_between(d, s)
    months_between(t, u, false)
    timestampadd(MONTH, i, n)
    dateadd(DAYOFYEAR, i, d)
    datediff(HOUR, t, u)
    array(timestampdiff(MONTH, n, s), timestampdiff(MONTH, s, n), timestampdiff(YEAR, t, u))
    """,
)
for zone in ("UTC", "America/Los_Angeles", "-03:30"):
    cases.add_expressions(
        TIMES,
        [
            f"{text} /* {zone} */"
            for text in [
                "array(t + INTERVAL 1 DAY, t - INTERVAL 1 DAY, t + INTERVAL 23 HOUR, t + INTERVAL 25 HOUR)",
                "array(u - INTERVAL 1 MONTH, t + make_interval(0, i, 0, i, i), t + make_dt_interval(i, i))",
                "array(timestampadd(HOUR, i, t), timestampadd(WEEK, i, t), timestampadd(QUARTER, i, u))",
                "array(timestampdiff(SECOND, t, u), timestampdiff(DAY, u, t), timestampdiff(QUARTER, t, n))",
                "timestampadd(HOUR, i * 26, t)",
                "t - u",
                "months_between(t, u)",
                "make_timestamp(2021, 3, 14, 1 + abs(i) % 2, 30, 0)",
                "make_timestamp(d)",
            ]
        ],
        conf={"spark.sql.session.timeZone": zone},
    )

FIELDS = Table(
    "y int, m int, d int, h int, s decimal(10,6), z string",
    (2021, 11, 7, 1, "1.5", "America/New_York"),
    (1500, 12, 31, 23, "60", "+1:00"),
    (2021, 2, 29, 0, "0", "UTC"),
    (2021, 1, 1, 24, "0", "UTC"),
    (2021, 1, 1, 0, "60.5", "UTC"),
    (2021, 1, 1, 0, "0", "Nowhere"),
    (None, 1, 1, 0, "0", None),
)
cases.add_expressions(
    FIELDS,
    """
    make_date(y, m, d)
    make_timestamp(y, m, d, h, 59, s)
    make_timestamp_ltz(y, m, d, h, 0, s, z)
    make_timestamp_ntz(y, m, d, h, 0, s)
    try_make_timestamp(y, m, d, h, 0, s)
    try_make_timestamp_ltz(y, m, d, h, 0, s, 'CET')
    try_make_timestamp_ntz(y, m, d, h, 0, s)
    make_interval()
    make_interval(y, m, 1, d, h, -1, s)
    make_interval(y * 1000000)
    try_make_interval(y * 1000000)
    make_dt_interval(d, h, -1, s)
    make_dt_interval(y * 1000000)
    make_ym_interval(y, -m)
    make_ym_interval(y * 1000000)
    """,
)
cases.add_expressions(FIELDS, "make_timestamp(DATE '2020-01-01', NULL)", is_refused=True)
cases.add_queries(
    {},
    """
    SELECT date_add(DATE '2020-01-01', '+-1')
    SELECT date_add(DATE '2020-01-01', '1.5')
    SELECT date_add(DATE '2020-01-01', CAST(NULL AS STRING))
    SELECT date_add(DATE '2020-01-01', concat('1', '2'))
    SELECT date_add(DATE '2020-01-01', ' +1 ')
    SELECT date_add(DATE '2020-01-01', '99999999999')
    SELECT CAST(a AS STRING) a, CAST(b AS STRING) b FROM VALUES (make_interval(1, 2, 3, 4, 5, 6, 7), array(make_interval(0, 1))), (NULL, NULL) t(a, b)
""",
)
