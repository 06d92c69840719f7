"""HLL, theta, tuple and KLL sketches. Their bytes depend on the order of rows, so queries on them are compared."""

from tests.sql.harness import Cases, Table

cases = Cases()
ROWS = Table(
    "g int, i int, s string, x double",
    (1, 1, "a", 1.5),
    (1, 2, "é", -0.0),
    (1, 2, "", 0.0),
    (1, 2**31 - 1, "a", 4),
    (2, 2, "b", float("nan")),
    (2, 5, None, 2.5),
    (2, 5, "c", 7),
    (3, None, None, None),
)


def add_selections(source, text):
    """Add one query over `source` for each line of `text`, which is a select list."""
    cases.add_queries(
        {"t": ROWS}, [f"SELECT {line.strip()} FROM {source}" for line in text.strip().splitlines()]
    )


add_selections(
    "t GROUP BY g",
    """
    hll_sketch_estimate(hll_sketch_agg(i)), hll_sketch_estimate(hll_sketch_agg(s, 4)), hll_sketch_estimate(hll_union(hll_sketch_agg(i), hll_sketch_agg(s, 10), true))
    theta_sketch_estimate(theta_sketch_agg(i)), theta_sketch_estimate(theta_sketch_agg(s, 5)), theta_sketch_estimate(theta_sketch_agg(x)), theta_sketch_estimate(theta_sketch_agg(float(x)))
    kll_sketch_get_n_bigint(kll_sketch_agg_bigint(i)), kll_sketch_get_n_double(kll_sketch_agg_double(x, 8)), kll_sketch_get_n_float(kll_sketch_agg_float(float(x)))
    """,
)
add_selections(
    "t",
    """
    theta_sketch_agg(i), theta_sketch_agg(s), theta_sketch_agg(x)
    hll_sketch_agg(i, 2)
    hll_sketch_agg(x)
    hll_union(hll_sketch_agg(i), hll_sketch_agg(i, 10))
    hll_sketch_estimate(binary(max(s)))
    theta_sketch_agg(i, 27)
    theta_sketch_estimate(binary(max(s)))
    tuple_sketch_estimate_double(binary(max(s)))
    tuple_sketch_agg_double(i, x, 12, 'mean')
    kll_sketch_agg_bigint(i, 2)
    kll_sketch_agg_double(i)
    kll_sketch_get_n_bigint(binary(max(s)))
    kll_sketch_get_quantile_bigint(kll_sketch_agg_bigint(i), 2)
    kll_sketch_get_rank_bigint(kll_sketch_agg_bigint(i) FILTER (WHERE g = 3), 1)
    """,
)
cases.add_queries(
    {"t": ROWS},
    ["SELECT hll_sketch_agg(binary(s)) FROM t", "SELECT theta_sketch_agg(i, 4) FROM t"],
    is_refused=True,
)
add_selections(
    "(SELECT hll_sketch_agg(i) h, theta_sketch_agg(i) a, theta_sketch_agg(g) b FROM t WHERE g < 3 GROUP BY g)",
    """
    hll_sketch_estimate(hll_union_agg(h)), theta_sketch_estimate(theta_union_agg(a)), theta_sketch_estimate(theta_intersection_agg(a))
    theta_sketch_estimate(theta_union(a, b)), theta_sketch_estimate(theta_intersection(a, b)), theta_sketch_estimate(theta_difference(a, b))
    """,
)
for suffix in ("bigint", "double", "float"):
    add_selections(
        f"(SELECT kll_sketch_agg_{suffix}({suffix}(id)) k FROM range(0, 200, 1, 3) GROUP BY id % 2)",
        f"""
        kll_sketch_get_quantile_{suffix}(k, array(0, 0.07, 0.5, 0.555, 1)), kll_sketch_get_rank_{suffix}(k, 7), kll_sketch_get_rank_{suffix}(k, array(-1, 500)), kll_sketch_get_n_{suffix}(kll_sketch_merge_{suffix}(k, k))
        kll_sketch_get_quantile_{suffix}(kll_merge_agg_{suffix}(k), 0.5), kll_sketch_get_n_{suffix}(kll_merge_agg_{suffix}(k, 8))
        """,
    )
for suffix in ("double", "integer"):
    summarize = f"tuple_sketch_summary_{suffix}"
    sketches = f"tuple_sketch_agg_{suffix}(i, g + 2) a, tuple_sketch_agg_{suffix}(g, i, 5, 'max') b, theta_sketch_agg(g) c"
    add_selections(
        f"(SELECT {sketches} FROM t GROUP BY g)",
        f"""
        tuple_sketch_estimate_{suffix}(a), tuple_sketch_theta_{suffix}(a), {summarize}(b), {summarize}(a, 'min'), {summarize}(a, 'MAX'), {summarize}(a, 'alwaysone')
        {summarize}(tuple_union_{suffix}(a, b)), {summarize}(tuple_intersection_{suffix}(a, b, 'min')), {summarize}(tuple_difference_{suffix}(a, b))
        {summarize}(tuple_union_theta_{suffix}(a, c, 12, 'max')), {summarize}(tuple_intersection_theta_{suffix}(a, c)), {summarize}(tuple_difference_theta_{suffix}(a, c))
        {summarize}(tuple_union_agg_{suffix}(a, 12, 'alwaysone')), {summarize}(tuple_intersection_agg_{suffix}(a) FILTER (WHERE tuple_sketch_estimate_{suffix}(a) > 0))
        """,
    )

# More keys than a sketch retains. Spark's HLL and tuple estimates then depend on the partitioning.
add_selections(
    "range(0, 6000, 1, 1)",
    "hll_sketch_estimate(hll_sketch_agg(id, 8)), theta_sketch_estimate(theta_sketch_agg(id, 6))",
)
add_selections(
    "range(0, 6000, 1, 3)",
    "theta_sketch_estimate(theta_sketch_agg(id, 6)), tuple_sketch_estimate_double(tuple_sketch_agg_double(id, 1D, 6))",
)


@cases.add_program
def read_serialized_sketches(spark):
    """The literals are sketches of 1, 2 and 3 that Spark wrote."""
    return spark.range(1).selectExpr(
        "hll_sketch_estimate(x'0201070C03000308758166072BF2FB06862FF90D0000000000000000000000000000000000000000') AS hll",
        "kll_sketch_get_quantile_bigint(x'05010F00C80008000300000000000000C8000100C500000001000000000000000300000000000000020000000000000003000000000000000100000000000000', 0.5) AS kll",
        "tuple_sketch_summary_integer(x'02030901000ACC93030000000000000015F97DCBBD86A1050100000000BA40B3C1DA06695D0300000000C397FC1281709D1E0200000000') AS total",
    )
