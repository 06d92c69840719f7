"""Conversions of dates and timestamps to and from epoch counts and other time zones."""

from tests.sql.harness import Cases, Table

cases = Cases()
TIMES = Table(
    "t timestamp, n timestamp_ntz, d date, s string, i bigint, z string",
    ("2021-03-14 02:30:00", "2021-03-14 02:30:00", "2021-03-14", "2021-03-14 02:30:00", 0, "PST"),
    ("2021-11-07 01:30:00", "2021-11-07 01:30:00", "2018-11-04", "2021-11-07 01:30:00", -1, "US/Eastern"),
    ("1969-12-31 23:59:59.5", "1969-12-31 23:59:59.5", "1969-12-31", "1969-12-31", 1636277400, "GMT+8"),
    ("1500-03-01 00:00:01", "2500-07-01 00:00:01", "1500-03-01", "text", 99999999999, "Europe/Paris"),
    ("2020-06-01 12:00:00", "2020-06-01 12:00:00", "2020-06-01", "", 1, "utc"),
    (None, None, None, None, None, None),
)
cases.add_expressions(
    TIMES,
    """
    to_date(s)
    try_to_date(s)
    to_date(t)
    to_date(i)
    to_timestamp(s)
    to_timestamp(i)
    try_to_timestamp(s)
    to_timestamp_ltz(d)
    to_timestamp_ntz(s)
    to_date(20200131, 'yyyyMMdd')
    to_timestamp(s, NULL)
    unix_date(d)
    unix_date(s)
    date_from_unix_date(CAST(i % 100000 AS INT))
    array(unix_seconds(t), unix_millis(t), unix_micros(t))
    unix_seconds(s)
    unix_seconds(n)
    array(timestamp_seconds(i), timestamp_millis(i), timestamp_micros(i))
    timestamp_seconds(i / 7)
    timestamp_seconds(i + 0.25)
    timestamp_seconds(double('nan'))
    timestamp_millis(1.5)
    to_utc_timestamp(t, 'Asia/Tokyo')
    array(to_utc_timestamp(t, 'America/New_York'), to_utc_timestamp(t, 'EST'), to_utc_timestamp(t, '-1:5'))
    array(from_utc_timestamp(t, 'Australia/Lord_Howe'), from_utc_timestamp(t, 'UTC+0530'))
    from_utc_timestamp(t, 'Etc/GMT+3')
    from_utc_timestamp(t, '+19:00')
    from_utc_timestamp(t, z)
    to_utc_timestamp(t, z)
    convert_timezone('America/New_York', 'Asia/Kolkata', n)
    convert_timezone(z, 'Z', n)
    """,
)
for zone in ("UTC", "America/New_York", "America/Sao_Paulo"):
    cases.add_expressions(
        TIMES,
        [
            f"{text} /* {zone} */"
            for text in [
                "unix_timestamp(s)",
                "array(unix_timestamp(t), unix_timestamp(d), to_unix_timestamp(n, 'ignored'))",
                "from_unixtime(i)",
                "from_unixtime(i, 'yyyyMMdd HH XXX')",
                "array(to_date(t, 'yyyy'), to_date(d, 'yyyy'), to_date(n, 'yyyy'))",
                "array(to_timestamp(t, 'yyyy'), to_timestamp(d, 'yyyy'), to_timestamp(n, 'yyyy'))",
                "array(to_timestamp_ntz(t, 'yyyy'), to_timestamp_ntz(d, 'yyyy'), to_timestamp_ntz(n, 'y'))",
                "array(date_format(d, 'MM-dd HH:mm'), date_format(n, 'MM-dd HH:mm'))",
                "convert_timezone('Asia/Tokyo', n)",
            ]
        ],
        conf={"spark.sql.session.timeZone": zone},
    )
