"""Struct constructors and field access."""

from tests.sql.harness import Cases, Table

cases = Cases()
VALUES = Table(
    "i int, n int not null, s struct<a:int,b:struct<c:string>>, t timestamp, d decimal(5,2), m map<string,double>",
    (1, 1, (1, ("x",)), "2020-01-02 03:04:05.678", "1.5", {"a": "nan", "b": -0.0}),
    (None, 0, (None, None), None, None, {}),
    (3, 3, None, "1969-12-31 23:59:59", 0, None),
)
cases.add_expressions(
    VALUES,
    """
    struct(i, n, t, d, m)
    struct(i + 1, s.a, n AS renamed, 'x')
    struct(i / n)
    named_struct('a', i, 'b', s)
    named_struct('a', i, 'a', n)
    named_struct('a', i,
        'b')
    named_struct(i, i)
    named_struct(NULL, i)
    named_struct(concat('a', 'b'), NULL)
    s.b.c
    struct(n).n
""",
)
cases.add_aggregates(VALUES, "max(struct(n, i))", group_by="n")
cases.add_windows(VALUES, "lag(s) OVER (ORDER BY n)")
cases.add_queries({"t": VALUES}, "SELECT struct(*) FROM t")
cases.add_snippets(
    {"t": VALUES},
    """
    t.select(F.struct('i', F.col('n').alias('x'), F.lit(1), F.col('s.a'), F.col('s')['b']))
    t.select(F.named_struct(F.lit('a'), 'i')).printSchema()
""",
)


@cases.add_program
def select_struct_of_struct(spark):
    return VALUES.create_frame(spark).selectExpr("struct(struct(i), s.*)")
