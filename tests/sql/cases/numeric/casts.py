"""The values of explicit casts."""

from tests.sql.harness import Cases, Table

cases = Cases()
INFINITY, NAN = float("inf"), float("nan")
NEW_YORK = {"spark.sql.session.timeZone": "America/New_York"}
LEGACY = {"spark.sql.ansi.enabled": "false"}
ANSI = {"spark.sql.ansi.enabled": "true"}
INTEGER_TYPES = ["tinyint", "smallint", "int", "bigint"]
NUMBER_TYPES = [*INTEGER_TYPES, "float", "double", "decimal", "decimal(5,2)", "decimal(38,18)", "boolean"]


def add_casts(table, targets, template="{}", conf=None):
    """Add the legacy cast of the column `v` to each of `targets`, and `try_cast`, which has ANSI's grammar."""
    for function, mode in (("cast", LEGACY), ("try_cast", ANSI)):
        texts = [template.format(f"{function}(v AS {target})") for target in targets]
        cases.add_snippets(
            {"t": table},
            [f"t.selectExpr(*{texts})"],
            conf={**mode, **(conf or {})},
            is_ordered=True,
            relative_tolerance=0,
        )


NUMBER_TEXTS = Table(
    "v string",
    *[
        None,
        "",
        " ",
        "0",
        "-0",
        "+7",
        "007",
        " 12\t",
        "\x0112\x7f",
        "1 2",
        "127",
        "128",
        "-129",
        "2147483648",
        "-9223372036854775808",
    ],
    *[
        "9223372036854775808",
        "1.9",
        "-1.9",
        "1.",
        ".5",
        ".",
        "-.",
        "+",
        "1.2.3",
        "1e2",
        "1E-2",
        "1e",
        "1_000",
        "1,000",
        "0x1A",
        "0x1.8p1",
    ],
    *[
        "1.5d",
        "1.5F",
        "1L",
        "NaN",
        "nan",
        "-NaN",
        "-nan",
        "inf",
        "-Infinity",
        " +INFINITY ",
        "1e999",
        "1e-999",
        "abc",
        "999.995",
        "999.994",
    ],
    *[
        "0.1234567890123456789012345678901234567890",
        "١٢",
        "\u00a01",
        "t",
        "TRUE",
        " yes ",
        "N",
        "no",
        "maybe",
        "+-1",
        "1.00000005960464478",
    ],
)
add_casts(NUMBER_TEXTS, NUMBER_TYPES)

DOUBLES = Table(
    "v double",
    *[
        None,
        0.0,
        -0.0,
        0.1,
        0.5,
        2.7,
        -2.7,
        1.005,
        -1.005,
        2.675,
        127.9,
        128.0,
        -128.9,
        300.0,
        999.995,
        0.001,
        0.00099,
        0.0001,
        1.5e-5,
    ],
    *[
        9999999.0,
        1e7,
        -12345678.9,
        2147483647.5,
        2147483648.0,
        1e15,
        1.5e16,
        2.0**63,
        -(2.0**63),
        1e19,
        1e300,
        5e-324,
        1 / 3,
    ],
    *[INFINITY, -INFINITY, NAN],
)
add_casts(DOUBLES, [*NUMBER_TYPES, "string", "decimal(38,0)", "decimal(20,8)"])
add_casts(
    Table("v float", None, 0.1, -1.1, 1.005, 0.001, 1e7, 1e10, 3.4028235e38, 1e-45, 123456.7, NAN),
    [*NUMBER_TYPES, "string"],
)
add_casts(
    Table("v bigint", None, 0, -1, 127, 128, 300, -32769, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)),
    [*NUMBER_TYPES, "string"],
)
add_casts(Table("v boolean", None, True, False), [*NUMBER_TYPES, "string", "decimal(1,1)"])
add_casts(
    Table("v decimal(6,3)", None, 0, "12.560", "-2.700", "0.005", "999.995", "-128.999"),
    [*NUMBER_TYPES, "string"],
)
add_casts(Table("v decimal(9,9)", None, 0, "0.5", "-0.000000001"), ["string", "float", "decimal(1,1)"])
add_casts(
    Table(
        "v decimal(38,10)",
        None,
        "0.1",
        "123456789.1234567891",
        "9007199254740993",
        "-12345678901234567890123456.789",
        "1e-10",
    ),
    [*NUMBER_TYPES, "string"],
)

DATETIME_TEXTS = Table(
    "v string",
    *[
        None,
        "",
        "2021",
        "2021-3",
        "2021-3-4",
        "2021-03-04",
        " 2021-03-04 ",
        "2021-02-30",
        "2021-13-01",
        "2021/03/04",
        "20210304",
        "21-03-04",
    ],
    *[
        "2021-03-04T",
        "2021-03-04 x",
        "2021-03-04x",
        "2021-03 1",
        "+12021-03-04",
        "-0044-03-15",
        "0000-01-01",
        "2021-03-04 5",
        "2021-03-04 5:6",
    ],
    *[
        "2021-03-04 05:06:07",
        "2021-03-04T05:06:07.123456789",
        "2021-03-04 05:06:07.",
        "2021-03-04 24:00:00",
        "2021-03-04 05:06:60",
    ],
    *[
        "2021-03-04T05:06:07Z",
        "2021-03-04 05:06:07.5+05:30",
        "2021-03-04 05:06:07 -8",
        "2021-03-04 05:06:07+0530",
        "2021-03-04 05:06+01:00",
    ],
    *[
        "2021-03-04 05:06:07 Asia/Tokyo",
        "2021-03-04 05:06:07 PST",
        "2021-03-04 05:06:07 Mars",
        "2021-03-04  05:06:07",
        "2021-03-14 02:30:00",
    ],
    *[
        "2021-11-07 01:30:00",
        "1800-01-01 00:00:00",
        "1969-12-31 23:59:59.9",
        "today",
        "2021-03-04 05:06:07.1.2",
    ],
)
add_casts(DATETIME_TEXTS, ["date", "timestamp", "timestamp_ntz"], "string({})")
add_casts(DATETIME_TEXTS, ["timestamp"], "unix_micros({})", NEW_YORK)

TIMESTAMPS = Table(
    "v timestamp", None, "1970-01-01", "1969-12-31 23:59:59.5", "2021-07-04 02:06:07.120", "2100-01-01"
)
add_casts(TIMESTAMPS, [*NUMBER_TYPES[:-1], "string", "date", "timestamp_ntz"], conf=NEW_YORK)
add_casts(
    Table("v timestamp_ntz", None, "2021-03-14 02:30:00", "1969-12-31 23:59:59.5"),
    ["date", "timestamp", "string"],
    conf=NEW_YORK,
)
add_casts(
    Table("v date", None, "2021-03-14", "1900-01-01"), ["timestamp", "timestamp_ntz", "string"], conf=NEW_YORK
)

MIXED = Table(
    "s string, i int, l bigint, f double, d decimal(6,3), b boolean, t timestamp, day date, bytes binary",
    ("12", 1, -5, 1.5, "-1.505", True, "2021-03-04 05:06:07", "2021-03-04", "é".encode()),
    ("x", 300, 2**31, NAN, "999.999", False, "1970-01-01", "1970-01-01", b""),
    ("99999", -1, 0, 1e10, 0, None, None, None, None),
    (None, None, None, None, None, None, None, None, None),
)
cases.add_expressions(
    MIXED,
    """
    cast(s AS smallint)
    cast(s AS double)
    cast(s AS boolean)
    cast(s AS decimal(4,1))
    string(cast(s AS date))
    string(cast(s AS timestamp))
    cast(i AS tinyint)
    cast(i AS decimal(3,1))
    cast(f AS int)
    cast(f AS decimal(5,2))
    cast(d AS tinyint)
    cast(d AS decimal(5,2))
    cast(t AS smallint)
    struct(cast(i AS timestamp), cast(f AS timestamp), cast(d AS timestamp))
    struct(cast(b AS timestamp), cast(t AS boolean), cast(day AS int), cast(day AS boolean))
    struct(cast(i AS binary), cast(l AS binary), cast(tinyint(i) AS binary))
    struct(cast(s AS binary), cast(bytes AS string), cast(s AS char(1)), cast(i AS varchar(1))) AS v
    struct(cast(i AS interval day), cast(l AS interval minute to second), cast(d AS interval second), cast(d AS interval hour))
    cast(l AS interval year)
    cast(d AS interval year to month)
    struct(bigint(i), binary(s), boolean(i), date(t), decimal(d), double(i), float(i), int(d), smallint(i), timestamp(day))
    cast(NULL AS struct<a:int>)
    cast('2021-03-04' AS date) < day
    array(cast('epoch' AS date), cast(' Epoch' AS timestamp))
    cast('tomorrow' AS date) > cast('yesterday' AS date)
    cast('1.9' AS int)
    cast(300 AS tinyint)
    struct(cast(2.7 AS int), cast(12.56 AS decimal), cast('5' AS decimal(4,2)), cast(1e7 AS string))
    """,
)

INTERVALS = Table("n bigint", None, 0, 1, -1, 93784005006, -7200000000)
cases.add_expressions(
    INTERVALS,
    [
        f"transform(array(cast(n * 0.000001 AS interval second)), v -> array({items}))"
        for items in (
            ", ".join(
                f"string(cast(v AS interval {fields}))"
                for fields in (
                    "day",
                    "hour",
                    "second",
                    "day to hour",
                    "day to second",
                    "hour to minute",
                    "minute to second",
                )
            ),
            "bigint(v), cast(v AS decimal(10,3)), int(cast(v AS interval day to hour))",
        )
    ],
)
cases.add_expressions(
    Table("n int", None, 0, 14, -25, 1000),
    """
    array(string(cast(n AS interval month)), string(cast(n AS interval year to month)), string(cast(n AS interval year)))
    cast(cast(cast(n AS interval month) AS interval year) AS int)
    cast(cast(n AS interval month) AS tinyint)
    string(make_interval(0, n, 0, n, 0, n, n / 8))
    """,
)
add_casts(
    Table("v string", None, "1-2", " -1-11", "INTERVAL -'1-2' YEAR TO MONTH"), ["interval year to month"]
)
add_casts(
    Table("v string", "1 2:3:4", "-10 02:03:04.5", "interval '+1 00:00:00.1234567' day to second"),
    ["interval day to second"],
)
cases.add_expressions(
    Table("v string", "5", "1-12", "1 24", "x", "INTERVAL '5' DAY"),
    """
    cast(v AS interval day)
    cast(v AS interval year)
    struct(try_cast(v AS interval day to hour), try_cast(v AS interval year to month))
    """,
)

NESTED = Table(
    "a array<string>, m map<int,double>, s struct<x:int,y:array<date>>",
    (["1", None, "2"], {1: 1e7}, (1, ["2021-03-04", None])),
    (["x"], {2: None}, (None, None)),
    ([], {}, (300, [])),
    (None, None, None),
)
cases.add_expressions(
    NESTED,
    """
    array(string(a), string(m), string(s), string(array(s, NULL)), string(map('k', a)), string(array(NULL)))
    cast(a AS array<int>)
    try_cast(a AS array<int>)
    cast(m AS map<string,int>)
    try_cast(m AS map<bigint,tinyint>)
    cast(m AS map<decimal(5,0),int>)
    cast(s AS struct<p:tinyint,q:array<string>>)
    try_cast(s AS struct<p:tinyint,q:string>)
    cast(s AS struct<p:int>)
    cast(array(a, NULL) AS array<array<double>>)
    cast(array() AS array<struct<x:int>>)
    coalesce(array(1), array(1.5, NULL), a)
    coalesce(named_struct('X', 1L, 'y', array()), s)
    coalesce(map(1L, 1), m)
    """,
)
cases.add_snippets({"t": NESTED, "u": MIXED}, ["t.show(truncate=False)", "u.show()"], conf=NEW_YORK)
