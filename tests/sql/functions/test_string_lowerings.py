"""DuckDB and Python, which compute different rows of the same function, agree on generated strings."""

import random

import pytest

from sparkish.sql.functions.records.json_functions import extract_member, extract_path
from sparkish.sql.functions.strings.similarity import compute_edit_distance
from sparkish.sql.functions.strings.urls import extract_url_part


def test_parse_url_with_constant_parts_equals_its_fallback(spark):
    rng = random.Random(1)
    hosts = ["a.example", "a-b", "a.1", "a-", "a_b", "u@a", "a:80", "a:", "10.0.0.1", "1a.b.", ""]
    pieces = [*"/?#&=:@%[ é\n", "x=", "&x=", "?x=", "xx", "%20", "://", "/", "a"]
    urls = [
        f"http://{rng.choice(hosts)}{''.join(rng.choices(pieces, k=rng.randrange(7)))}" for _ in range(5_000)
    ]
    parts = [(name,) for name in ("PROTOCOL", "HOST", "AUTHORITY", "PATH", "FILE", "QUERY", "REF")]
    parts.append(("QUERY", "x"))
    calls = [f"try_parse_url(url, {', '.join(map(repr, part))})" for part in parts]
    rows = spark.createDataFrame(zip(urls, strict=True), "url string").selectExpr("url", *calls).collect()
    assert rows == [(url, *(extract_url_part(False, url, *part) for part in parts)) for url in urls]


def test_json_extraction_with_constant_paths_equals_its_fallback(spark):
    rng = random.Random(1)
    names = ['"a"', '"b"', r'"\u0061"', '"A"', "'a'"]
    values = [
        "1",
        "-0",
        "1.50",
        "1e2",
        "9" * 30,
        "true",
        "null",
        '"a"',
        r'"\n\u00e9"',
        '{"a":2}',
        "[1,]",
        "NaN",
    ]
    values += ["0.001", "0.00099", "-0.0", "9999999.5", "1e7", "0.1234567890123456789", "-2.5E-1"]
    texts = ["[1]", '"a"', "", '{"a":1} x', '[{"a":1}]']
    for _ in range(1_000):
        members = [f"{rng.choice(names)}: {rng.choice(values)}" for _ in range(rng.randrange(4))]
        texts.append("{" + ",\n".join(members) + "}")
    frame = spark.createDataFrame(zip(texts, strict=True), "text string")
    rows = frame.selectExpr("text", "get_json_object(text, '$.a')", "json_tuple(text, 'a', 'b')").collect()
    assert sorted(rows) == sorted(
        (text, extract_path(text, "$.a"), extract_member(text, "a"), extract_member(text, "b"))
        for text in texts
    )


def test_edit_distance_equals_that_of_duckdb(spark):
    rng = random.Random(1)
    texts = ["".join(rng.choices("abc", k=rng.choice([0, 1, 2, 5, 9, 70]))) for _ in range(1_000)]
    pairs = list(zip(texts[::2], texts[1::2], strict=True))
    rows = spark.createDataFrame(pairs, "a string, b string").selectExpr("levenshtein(a, b)").collect()
    assert rows == [(compute_edit_distance(*pair),) for pair in pairs]


@pytest.mark.parametrize(
    ("schema", "text", "expected"),
    [
        ("a int, a int", '{"a":1}', (None, 1)),
        ("a map<string,int>, a map<string,int>", '{"a":{"b":1}}', (None, {"b": 1})),
        ("a map<string,struct<b:int,b:int>>", '{"a":{"k":{"b":1}}}', ({"k": (None, 1)},)),
    ],
)
def test_from_json_fills_the_last_field_of_a_duplicate_name(spark, schema, text, expected):
    frame = spark.createDataFrame([(text,)], "text string")
    assert frame.selectExpr(f"from_json(text, '{schema}')").collect() == [(expected,)]
