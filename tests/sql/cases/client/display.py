"""`show`, `printSchema` and the `repr` of a DataFrame."""

from tests.sql.harness import Cases, Table

cases = Cases()

TEXTS = Table(
    "id int, `長い名前` string",
    (1, "short"),
    (22, "a value that is longer than twenty characters"),
    (None, "日本語のテキスト、ｆｕｌｌ"),
    (4, "tab\tnewline\n<b>&\"'"),
    (5, "😀 emoji"),
    (6, None),
)
TYPES = Table(
    "b boolean, d double, n decimal(12,9), y binary, t timestamp, a array<float>, m map<string,date>, "
    "s struct<x:int,y:array<string>>",
    (
        True,
        1e10,
        "0.000000001",
        b"a\xff",
        "2020-01-02 03:04:05.5",
        [0.1, None],
        {"k": "2020-01-02"},
        (1, [None]),
    ),
    (None, None, None, b"", None, [], {"k": None}, (None, None)),
)

cases.add_snippets(
    {"t": TEXTS, "u": TYPES},
    """
    t.show()
    t.show(truncate=False)
    t.show(1)
    t.show(2, truncate=3)
    t.show(4, truncate=4)
    t.show(0)
    t.show(-1)
    t.show(6)
    t.show(vertical=True)
    t.show(2, truncate=0, vertical=True)
    t.show(0, vertical=True)
    t.limit(0).show()
    t.limit(0).show(vertical=True)
    t.select().show(2)
    t.toDF("", "a\\nb").show(1)
    u.show(truncate=False)
    u.printSchema()
    u.printSchema(1)
    repr(u)
    t._repr_html_()
    spark.sql("SELECT INTERVAL '1-2' YEAR TO MONTH a, INTERVAL '1 2' DAY TO HOUR b, NULL c").show(truncate=False)
    """,
)
cases.add_snippets(
    {"t": TEXTS},
    ["repr(t)", "t._repr_html_()"],
    conf={"spark.sql.repl.eagerEval.enabled": "true", "spark.sql.repl.eagerEval.maxNumRows": "4"},
)
cases.add_snippets(
    {"u": TYPES}, "u.select('t').show(2, False)", conf={"spark.sql.session.timeZone": "Asia/Tokyo"}
)
