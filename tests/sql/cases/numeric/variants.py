"""The VARIANT type."""

from tests.sql.harness import Cases, Table

cases = Cases()
NEW_YORK = {"spark.sql.session.timeZone": "America/New_York"}

TEXTS = Table(
    "s string",
    *[
        None,
        "null",
        "true",
        "0",
        " -129 x",
        "1x",
        "",
        "9223372036854775808",
        "-1.50",
        "100.0",
        "0.001",
        "-0.0",
        "1e7",
        "NaN",
        "[1,]",
    ],
    *[
        '"12"',
        '"2021-03-04 05:06:07"',
        r'"\u001f\u00e9\n\\u00ab/"',
        f'"{"x" * 64}"',
        "[]",
        "[1, 2.5, null]",
        '[1, "a"]',
        "[1.5, 1e0]",
        "{}",
    ],
    *[
        '{"b": [{"x": 1}, {"y": "2"}], "a": {"b": null}, "c d": 1}',
        '{"a": 1, "a": 2}',
        '{"a": "7", "b": [3]}',
    ],
)
V = "try_parse_json(s)"
cases.add_expressions(
    TEXTS,
    [
        f"to_json({V})",
        f"struct(schema_of_variant({V}), is_variant_null({V}), is_valid_variant({V}), string({V}), string(array({V})))",
        *[
            f"try_variant_get({V}, '$', '{target}')"
            for target in (
                "boolean",
                "tinyint",
                "double",
                "decimal(5,1)",
                "date",
                "binary",
                "array<int>",
                "map<string,string>",
                "struct<a:int,b:array<string>>",
            )
        ],
        f"unix_micros(try_cast({V} AS timestamp))",
        f"array(to_json(variant_get({V}, '$.a.b')), variant_get({V}, '$.b[1][\"y\"]', 'string'), variant_get({V}, '$[0]', 'string'))",
    ],
    conf=NEW_YORK,
)
cases.add_expressions(
    Table(
        "s string",
        *[f'{{"a": {value}}}' for value in ("7", '"7"', '"é"', "null", "-0.0", '{"c": 1, "b": 2}', "[]")],
        "{}",
        None,
    ),
    """
    variant_get(parse_json(s), '$.a', 'int')
    variant_get(parse_json(upper(s)), '$.A.C', 'string')
    variant_get(parse_json(s), '$.a', 'string')
    variant_get(variant_strip_nulls(parse_json(s)), '$.a', 'double')
    transform(array(s), text -> try_variant_get(parse_json(text), '$.a', 'int'))
    """,
    conf=NEW_YORK,
)
cases.add_expressions(
    Table("s string", "1700000000", "-1", "1700000000000000", "-9223372036854775808"),
    "unix_micros(try_variant_get(parse_json(s), '$', 'timestamp'))",
    conf=NEW_YORK,
)
cases.add_aggregates(
    Table("s string", None, '{"a": 1}', '{"a": 1.5, "b": []}', '{"b": [true]}'),
    "schema_of_variant_agg(parse_json(s))",
    conf=NEW_YORK,
)

DOCUMENTS = Table(
    "s string, p string",
    *[
        ('{"a": 1, "b": [1, null, {"c": null}], "n": null}', path)
        for path in ("$", "$.a", "$.b", "$.z.y", "$.z[2]", "$.b[1]", "$.b[5].x", "$.a[0]", "$.n.x", "x", None)
    ],
)
cases.add_expressions(
    DOCUMENTS,
    """
    variant_get(parse_json(s), p, 'int')
    to_json(variant_delete(parse_json(s), p, NULL, '$.b[0]'))
    to_json(variant_insert(parse_json(s), p, 7))
    to_json(try_variant_insert(parse_json(s), p, array('x')))
    to_json(variant_set(parse_json(s), p, 1.50))
    to_json(try_variant_set(parse_json(s), p, true, false))
    to_json(variant_array_append(parse_json(s), p, parse_json('{}')))
    to_json(try_variant_array_append(parse_json(s), p, 7))
    array(to_json(variant_strip_nulls(parse_json(s))), to_json(variant_strip_nulls(parse_json(s), false)))
    """,
    conf=NEW_YORK,
)

TYPED = Table(
    "f float, x double, d decimal(20,3), day date, t timestamp, n timestamp_ntz, b binary, m map<string,array<tinyint>>",
    (
        0.1,
        float("nan"),
        "-1.5",
        "2021-03-04",
        "2021-07-04 02:06:07.120",
        "2021-03-04 05:06:00",
        b"\xff",
        {"k": [1, None]},
    ),
    (None,) * 8,
)
cases.add_expressions(
    TYPED,
    """
    to_json(to_variant_object(struct(*)))
    schema_of_variant(to_variant_object(struct(*)))
    struct(string(variant_get(cast(t AS variant), '$', 'date')), string(cast(f AS variant)), int(cast(d AS variant)))
    to_variant_object(f)
    cast(m AS variant)
    int(cast(day AS variant))
    cast(f AS variant) = cast(f AS variant)
    hash(cast(f AS variant))
    to_json(parse_json('{'))
    """,
)
cases.add_snippets(
    {"t": TEXTS},
    """
    t.select(F.try_parse_json("s")).show(30, False)
    [v and (v.value.hex(), v.metadata.hex()) for (v,) in t.select(F.try_parse_json("s")).collect()]
    t.select(F.try_parse_json("s").alias("v")).repartition(2).select(F.to_json("v"))
    t.select(F.parse_json("s").alias("v")).distinct()
    spark.createDataFrame([(T.VariantVal.parseJson('{"a": [1]}'),)], "v variant").select(F.variant_get("v", "$.a[0]", "int"))
    """,
    conf=NEW_YORK,
)
cases.add_snippets(
    {"t": TEXTS},
    """
    t.select(F.try_parse_json("s")).write.parquet(f"{directory}/output")
    t.select(F.from_json("s", "a variant"))
    """,
    is_refused=True,
)
