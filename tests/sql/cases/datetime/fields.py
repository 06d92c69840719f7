"""Fields of dates, timestamps and intervals, and their truncation."""

from tests.sql.harness import Cases, Table

cases = Cases()
TIMES = Table(
    "t timestamp, n timestamp_ntz, d date, s string, unit string",
    ("2021-01-03 04:05:07.500000", "2021-01-03 04:05:07.500000", "2021-01-03", "2021-01-03 04:05:06", "MM"),
    ("2021-11-07 09:30:00", "2021-03-14 02:30:00", "2020-02-29", "2020-2-29", "hour"),
    ("1969-12-31 23:59:59.999999", "1969-12-31 23:59:59.999999", "1969-12-31", "1969", "week"),
    ("1500-03-01 00:00:01", "1500-03-01 00:00:01", "1582-10-04", "1500-03-01", "unknown"),
    (None, None, None, None, None),
)

cases.add_expressions(
    TIMES,
    """
    array(year(d), quarter(d), month(d), weekofyear(d), day(d), dayofmonth(d), dayofweek(d), weekday(d))
    array(dayofyear(d), year(s), month(n), hour(s), hour(d), hour(n), minute(n), second(n))
    array(dayname(d), monthname(d))
    year(1)
    year(NULL)
    extract(second FROM t)
    extract(YEAROFWEEK FROM d)
    array(extract(dow FROM d), extract(dow_iso FROM d), extract(doy FROM s), extract(week FROM n))
    extract(century FROM d)
    date_part('qtr', d)
    datepart('mins', t)
    date_part(NULL, t)
    date_part(unit, t)
    extract(day FROM n - TIMESTAMP_NTZ '2000-01-01 00:00:00')
    extract(hour FROM n - TIMESTAMP_NTZ '2000-01-01 00:00:00')
    extract(second FROM n - TIMESTAMP_NTZ '2000-01-01 00:00:00')
    extract(month FROM INTERVAL '-2-11' YEAR TO MONTH)
    extract(year FROM INTERVAL '25' MONTH)
    extract(day FROM INTERVAL '25' HOUR)
    extract(day FROM make_interval(1, 14, 0, 3, 50, 61, 1.5))
    extract(hour FROM make_interval(1, 14, 0, 3, 50, 61, 1.5))
    extract(month FROM make_interval(1, 14, 0, 3, 50, 61, 1.5))
    array(trunc(d, 'MM'), trunc(d, 'year'), trunc(d, 'week'), trunc(s, 'Quarter'), trunc(d, 'day'))
    trunc(d, unit)
    array(date_trunc('second', t), date_trunc('millisecond', t), date_trunc('mon', d), date_trunc(NULL, t))
    time_bucket(INTERVAL 15 MINUTE, t)
    time_bucket(INTERVAL 2 DAY, n, TIMESTAMP_NTZ '2020-01-01 05:00:00')
    time_bucket(INTERVAL 5 MONTH, t, TIMESTAMP '2020-01-31 05:00:00')
    time_bucket(INTERVAL 0 DAY, t)
    """,
)
for zone in ("America/Los_Angeles", "+05:30"):
    cases.add_expressions(
        TIMES,
        [
            f"{text} /* {zone} */"
            for text in [
                "array(year(t), day(t), hour(t), minute(t), second(t), hour(n), hour(s))",
                "array(date_trunc('hour', t), date_trunc('minute', t), date_trunc('DD', t))",
                "array(date_trunc('week', t), date_trunc('yyyy', t), date_trunc('day', n))",
                "date_trunc(unit, t)",
                "time_bucket(INTERVAL 7 HOUR, t)",
                "current_timezone()",
            ]
        ],
        conf={"spark.sql.session.timeZone": zone},
    )

cases.add_expressions(
    TIMES,
    """
    current_timestamp() = now()
    current_date() = CAST(now() AS DATE) AND curdate() > d
    localtimestamp() = CAST(now() AS TIMESTAMP_NTZ)
    unix_timestamp() = unix_seconds(now())
    """,
)
