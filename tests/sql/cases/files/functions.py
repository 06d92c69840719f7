"""The JSON and CSV functions."""

from tests.sql.harness import Cases, Table

cases = Cases()

DOCUMENTS = Table(
    "j string",
    '{"a": 1, "b": "x", "c": [1, 2], "d": {"e": 1.50, "f": [{"g": 1}, {"g": "y"}, {}]}}',
    '{"a": "1", "b": 2.50, "c": [1, "x", 3], "d": {"e": "z", "f": {"g": 2}}}',
    '{"a": 1.5, "b": {"k" : [1e2, null, "\\u001f\\u00e9"]}, "c": null, "d": []}',
    "{'a': 3000000000, 'b': true, 'A': 2, 'c': [[1], [2, [3]]]}",
    '{"a": null, "a": 2, "a": 3, "b": "", "c": []} trailing',
    '{"a": 1, "b": NaN, "x y": "\\ud83d\\ude00\\ud83d"}',
    '{"a": 1,}',
    '{"a": 01}',
    '{"a": 1, "b": "x',
    '[{"a": 1}, {"a": 2, "b": "y"}, null]',
    "[1, 2, [3]]",
    "[]",
    "{}",
    "12",
    '"text"',
    "null",
    " ",
    "",
    None,
)
VALUES = Table(
    "j string",
    '{"v": "2020-01-02"}',
    '{"v": "2020-1-2 3:04:05.123456789"}',
    '{"v": "2020-01-02T03:04:05+02:00"}',
    '{"v": "02/01/2020"}',
    '{"v": 1577934245}',
    '{"v": 127}',
    '{"v": 12.345}',
    '{"v": "1,234.5"}',
    '{"v": 1e2}',
    '{"v": "NaN"}',
    '{"v": "-INF"}',
    '{"v": Infinity}',
    '{"v": true}',
    '{"v": "YWL/"}',
    '{"v": ""}',
)
TYPED = Table(
    "s string, i int, d double, m decimal(12,9), b boolean, y binary, dt date, ts timestamp, "
    "n timestamp_ntz, a array<string>, k map<string,int>, t struct<x:int,`y z`:array<double>>",
    ('a,"b"\\\n\x1f', 1, 1e10, "0.00000001", True, b"ab\xff", "2020-01-02", "2020-01-02 03:04:05.678912",
     "2020-01-02 03:04:05", ["x", None], {'q"': None}, (1, [float("nan"), 0.1])),
    (" #é ", -1, float("-inf"), "0", False, b"", "0001-01-01", "1969-12-31 23:59:59", None, [], {}, (None, None)),
    ("", 0, -0.0, "-1.5", *[None] * 8),
    (None,) * 12,
)  # fmt: skip
RECORDS = Table(
    "r string",
    "1,x,2.5",
    '1,"x,""y",',
    '1,"x\\"y",NaN',
    " 1 , x ,1d",
    "x,y,z",
    "1",
    "1,x,2,3",
    '"",,""',
    "1,a\nb,2",
    "",
    None,
)

cases.add_expressions(DOCUMENTS, """
    from_json(j, 'a INT, b STRING, c ARRAY<INT>, d STRUCT<e: DOUBLE, f: ARRAY<STRUCT<g: INT>>>')
    from_json(j, 'a BIGINT, _corrupt_record STRING')
    from_json(j, 'a INT', map('allowNumericLeadingZeros', 'true', 'allowSingleQuotes', 'false'))
    from_json(j, 'ARRAY<STRUCT<a: INT>>')
    from_json(j, 'ARRAY<INT>')
    from_json(j, 'MAP<STRING, STRING>')
    from_json(j, 'd MAP<STRING, DOUBLE>')
    from_json(j, 'MAP<INT, STRING>')
    from_json(j, 'INT')
    from_json(j, j)
    from_json(j, '{"type": "array", "elementType": "string", "containsNull": false}')
    from_json(j, schema_of_json('{"b": "", "a": 1}'))
    get_json_object(j, '$.a')
    get_json_object(j, '$.b')
    get_json_object(j, '$')
    get_json_object(j, '$.c[1]')
    get_json_object(j, '$.c[*]')
    get_json_object(j, '$.c[*][*]')
    get_json_object(j, '$.c[1][*]')
    get_json_object(j, '$.d.e')
    get_json_object(j, '$.d.f[*].g')
    get_json_object(j, '$.d.f.g')
    get_json_object(j, '$[*].b')
    get_json_object(j, '$[2]')
    get_json_object(j, "$['x y']")
    get_json_object(j, '$.*')
    get_json_object(j, 'a')
    get_json_object('{"12": 1}', concat('$.', j))
    json_array_length(j)
    json_object_keys(j)
""")  # fmt: skip
cases.add_queries({"t": DOCUMENTS}, """
    SELECT j, json_tuple(j, 'a', 'b', 'd', CAST(NULL AS STRING)) FROM t
    SELECT j, x FROM t LATERAL VIEW json_tuple(j, 'c') AS x
    SELECT json_tuple(j, 1) FROM t
    SELECT from_json(j, 'a INT NOT NULL', map('mode', 'FAILFAST')) FROM t WHERE j LIKE '{%}'
    SELECT from_json(j, 'a INT', map('mode', 'DROPMALFORMED')) FROM t
""")  # fmt: skip
cases.add_expressions(
    VALUES,
    [
        *(
            f"from_json(j, 'v {name}')"
            for name in (
                "DATE",
                "TIMESTAMP",
                "TIMESTAMP_NTZ",
                "TINYINT",
                "FLOAT",
                "DECIMAL(6,2)",
                "BOOLEAN",
                "BINARY",
            )
        ),
        "from_json(j, 'v DATE', map('dateFormat', 'dd/MM/yyyy'))",
        "from_json(j, 'v TIMESTAMP', map('timestampFormat', 'dd/MM/yyyy', 'timeZone', 'Asia/Tokyo'))",
    ],
)
cases.add_expressions(TYPED, """
    to_json(struct(s, i, d, m, b, y, dt, ts, n, a, k, t))
    to_json(struct(s, t), map('ignoreNullFields', 'false'))
    to_json(struct(dt, ts), map('dateFormat', 'd MMM yy', 'timestampFormat', 'HH:mm Z', 'timeZone', 'CET'))
    to_json(a)
    to_json(k)
    to_json(array(t))
    to_json(map(coalesce(i, 7), d))
    to_json(s)
    to_csv(struct(s, i, d, m, b, y, dt, ts, n))
    to_csv(struct(a, k, t))
    to_csv(struct(s, i), map('sep', '1', 'nullValue', 'N', 'emptyValue', 'E', 'escape', '"'))
    to_csv(struct(s, i), map('quoteAll', 'true', 'ignoreLeadingWhiteSpace', 'false'))
    to_csv(t)
    to_csv(s)
""")  # fmt: skip
cases.add_expressions(RECORDS, """
    from_csv(r, 'a INT, b STRING, c DOUBLE')
    from_csv(r, 'a INT, b STRING, c DOUBLE, _corrupt_record STRING', map('escape', '"'))
    from_csv(r, 'a INT, b STRING', map('ignoreLeadingWhiteSpace', 'true', 'ignoreTrailingWhiteSpace', 'true'))
    from_csv(r, 'a STRING, b STRING, c STRING', map('nullValue', 'x', 'mode', 'FAILFAST'))
    from_csv(r, 'INT')
""")  # fmt: skip
cases.add_queries({}, r"""
    SELECT schema_of_json('[{"b": 1, "a c": [1, 2.5], "n": null, "e": {}}, {"b": 99999999999999999999}]')
    SELECT schema_of_json('{a: 01.50}', map('allowUnquotedFieldNames', 'true',
        'allowNumericLeadingZeros', 'true', 'prefersDecimal', 'true'))
    SELECT schema_of_json('{}'), schema_of_json('[]'), schema_of_json('1'), schema_of_json('[{}]')
    SELECT schema_of_json(NULL)
    SELECT schema_of_csv('1,3000000000,99999999999999999999,1.5,1e5,2020-01-02,2020-01-02 03:04,TRUE,x,')
    SELECT schema_of_csv('1|a', map('sep', '|'))
""")  # fmt: skip
cases.add_snippets({"t": DOCUMENTS}, """
    t.select(F.from_json('j', T.StructType().add('a', 'long'), {'allowComments': True}).alias('v'))
    t.select(F.json_tuple('j', 'a', 'c'))
""")  # fmt: skip
cases.add_expressions(TYPED, "to_json(t, map('pretty', 'true'))", is_refused=True)
cases.add_expressions(Table("s string", "\0\ta\0b \0", "\0"), "to_csv(struct(s))")
for zone in ("America/New_York", "Asia/Kolkata", "UTC"):
    cases.add_expressions(
        Table("t timestamp", "1800-01-01 00:00:00", "1500-01-01 00:00:00", "2021-03-04 05:06:07.5"),
        "array(to_json(struct(t)), to_csv(struct(t)), string(from_json(to_json(struct(t)), 't timestamp')))",
        conf={"spark.sql.session.timeZone": zone},
    )
