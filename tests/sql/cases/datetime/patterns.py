"""Formatting and parsing with datetime patterns, under each time parser policy."""

from tests.sql.harness import Cases, Table

cases = Cases()
POLICY = "spark.sql.legacy.timeParserPolicy"
ZONE = "spark.sql.session.timeZone"
ANSI_OFF = {"spark.sql.ansi.enabled": "false"}

TIMES = Table(
    "t timestamp, p string",
    ("2021-12-26 00:05:07.012345", "yyyy-MM-dd'T'HH"),
    ("2021-07-04 19:00:00", "EEEE, d MMMM"),
    ("1800-01-01 12:00:00.5", "[h a]"),
    ("0099-03-01 00:00:00", "y yy yyy yyyy G"),
    (None, None),
)
cases.add_expressions(
    TIMES,
    """
    date_format(t, p)
    date_format(t, '')
    date_format(t, "yyyy-MM-dd'T'HH:mm:ss.SSS 'days' '' % 日")
    date_format(t, 'y yy M MMM MMMM L d D DDD E EEEE h hh a H m s')
    date_format(t, 'Q QQ QQQ S SS SSSS SSSSSS SSSSSSSSS')
    date_format(t, 'G GGGG QQQQ F DD k K g yyyyy VV z zzzz')
    date_format(make_date(year(t) - 2000, 1, 1), 'y yy yyyy')
    date_format(make_date(year(t) + 9000, 1, 1), 'y yy yyyy')
    """,
)
for zone in ("America/Los_Angeles", "+05:30"):
    cases.add_expressions(
        TIMES,
        [
            f"date_format(t, '{pattern}') /* {zone} */"
            for pattern in ["yyyy-MM-dd HH:mm:ss XX XXX xxx Z", "X XXXXX x xxxx ZZZZ ZZZZZ O OOOO VV z zzzz"]
        ],
        conf={ZONE: zone},
    )
cases.add_expressions(
    Table("t timestamp", "2021-12-26 00:05:07.012345", "2021-07-04 19:00:00", "1800-01-01 12:00:00.5", None),
    """
    date_format(t, 'G F y yyy YYYY w W u S SSSSSS Z X XXX aa MMMMM EEEEE ddd DDDD [')
    date_format(t, 'yyyy-MM-dd HH:mm:ss.SSS')
    """,
    conf={POLICY: "LEGACY"},
)

# Spark rejects a pattern when the query runs, and Sparkish during analysis. A query case accepts either.
cases.add_queries(
    {"t": TIMES},
    [
        *(f"SELECT date_format(t, '{text}') FROM t" for text in ["YYYY", "e", "A", "T", "aa", "QQQQQ", "y]"]),
        *(f"SELECT to_timestamp(p, '{text}') FROM t" for text in ["E", "Q"]),
    ],
)
cases.add_queries({"t": TIMES}, "SELECT date_format(t, 'Q') FROM t", conf={POLICY: "LEGACY"})
cases.add_queries({"t": TIMES}, "SELECT date_format(t, 'E') FROM t", conf={POLICY: "LEGACY"}, is_refused=True)

TEXTS_BY_PATTERN = {
    "yyyy-MM-dd": "2021-03-04|2021-3-4|2021-13-01|2021-02-30|1500-03-01| 2021-03-04|2021-03-04 10:00|21-03-04|",
    "dd/MM/yyyy": "04/03/2021|4/3/2021|29/02/1500|10/10/1582",
    "M/d/yyyy H:mm": "3/4/2021 5:06|003/04/2021 15:06|3/4/2021 24:00|3/4/21 5:06",
    "yyyyMMdd": "20210304|2021034|202103041|+120210304",
    "yyMMdd": "700101|200101|990101",
    "yyyyDDD": "2020366|2021366",
    "yMd": "202111",
    "dd-MMM-yy": "04-mar-21|04-March-21|04-MAR-2021",
    "MMMM d, yyyy": "March 4, 2021|Mar 4, 2021|may 04, 2021",
    "MM/dd/yyyy hh:mm:ss a": "03/04/2021 12:00:00 AM|03/04/2021 12:00:00 pm|03/04/2021 13:00:00 PM",
    "HH:mm": "23:59|1:00",
    "hh:mm": "12:30|00:30",
    "HH a": "13 PM|13 AM",
    "yyyy-MM-dd HH:mm:ss": "2021-03-14 02:30:00|2021-11-07 01:30:00|2021-01-01 00:00:60",
    "yyyy-MM-dd HH:mm:ss.SSS": "2021-01-01 00:00:00.123|2021-01-01 00:00:00.1|2021-01-01 00:00:00.1234",
    "ss.SSSSSSSSS": "01.123456789|01.000001",
    "yyyyMMddHHmmssSSS": "20210304050607123",
    "yyyy-MM-dd'T'HH:mm:ssXXX": "2021-03-04T05:06:07Z|2021-03-04t05:06:07-08:30|2021-03-04T05:06:07+0100",
    "dd/MMM/yyyy:HH:mm:ss Z": "04/Mar/2021:05:06:07 -0400|04/Mar/2021:05:06:07 +1400|04/Mar/2021:05:06:07 Z",
    "yyyy-MM-dd HH X": "2021-03-04 05 +01|2021-03-04 05 +0130",
    "yyyy-MM-dd HH z": "2021-07-04 05 UTC|2021-07-04 05 PST|2021-07-04 05 GMT+01:00",
    "y G": "5 AD|0 AD",
}
MODERN_TEXTS_BY_PATTERN = {
    "yyyy-MM-dd'T'HH:mm[:ss][XXX]": "2021-03-04T05:06|2021-03-04T05:06:07+01:00|2021-03-04T05:06Z",
    "[yyyy-MM][yyyy-MM-dd]": "2021-03|2021-03-04",
    "yyyy-MM-dd HH VV": "2021-07-04 05 Asia/Tokyo|2021-07-04 05 +01:00|2021-07-04 05 No/Where",
    "Mddyyyy": "1012021|424-1601",
    "HH O": "05 GMT+1|05 GMT",
}


def add_parsing_cases(texts_by_pattern, label, conf):
    """Add one case for each constant pattern, and one in which the patterns are a column."""
    for pattern, texts in texts_by_pattern.items():
        table = Table("s string", *texts.split("|"), None)
        cases.add_expressions(table, f'unix_micros(to_timestamp(s, "{pattern}")) /* {label} */', conf=conf)
    rows = [(text, pattern) for pattern, texts in texts_by_pattern.items() for text in texts.split("|")]
    cases.add_expressions(
        Table("s string, p string", *rows), f"unix_timestamp(s, p) /* {label} */", conf=conf
    )


add_parsing_cases(TEXTS_BY_PATTERN | MODERN_TEXTS_BY_PATTERN, "corrected", {**ANSI_OFF, ZONE: "US/Pacific"})
add_parsing_cases(TEXTS_BY_PATTERN, "legacy", {**ANSI_OFF, ZONE: "US/Pacific", POLICY: "LEGACY"})

DATES = Table("s string", "04/03/2021", "4/3/2021", "04/13/2021", "04/03/1500", "text", None)
for policy in ("CORRECTED", "EXCEPTION", "legacy"):
    cases.add_expressions(
        DATES,
        [
            f"{function}(s, 'dd/MM/yyyy') /* {policy} */"
            for function in ("to_date", "try_to_date", "try_to_timestamp", "to_timestamp_ntz")
        ],
        conf={POLICY: policy},
    )
cases.add_expressions(DATES, "to_date('01/01/70', 'dd/MM/yy')")
cases.add_expressions(DATES, "to_date(s, 'YYYY')", conf={POLICY: "LEGACY"}, is_refused=True)
cases.add_expressions(TIMES, "date_format(t, 'z')", conf={ZONE: "Africa/Cairo"}, is_refused=True)
