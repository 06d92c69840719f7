"""Histograms, bitmaps, counters and sums of vectors."""

from tests.sql.harness import Cases, Table

cases = Cases()
ROWS = Table(
    "id int not null, g string, x int, v array<float>, w array<float>",
    (1, "a", 1, [3, 4], [1.1, -2.7]),
    (2, "a", None, [0, 0], [1, 2]),
    (3, "a", 9, [1, None], [1, 2]),
    (4, "a", 9, None, [1, 2]),
    (5, "a", 2, [0.1, 0.7], None),
    (6, "a", 2, [1.5, -9.3], [0.3, 0.9]),
    (7, "a", 9, [1, 1], [1]),
    (8, "b", None, [], []),
)
cases.add_aggregates(
    ROWS,
    """
    histogram_numeric(x, 2)
    histogram_numeric(double(x * id), 5)
    histogram_numeric(decimal(x), 2)
    histogram_numeric(date_from_unix_date(x), 2)
    histogram_numeric(timestamp_seconds(x), 2)
    histogram_numeric(x, 1)
    approx_top_k(x, 2)
    approx_top_k(g)
    md5(bitmap_construct_agg(x))
    bitmap_construct_agg(-x)
    md5(bitmap_or_agg(unhex(string(x))))
    md5(bitmap_and_agg(unhex(repeat(string(x * 3), 3))))
    vector_sum(v)
    vector_sum(w)
    vector_avg(array(float(x), 2F))
""",
    group_by="g",
)
cases.add_queries({}, "SELECT histogram_numeric(id, 5) FROM range(0, 100, 1, 1)")
cases.add_windows(
    ROWS,
    """
    counter_diff(x) OVER (PARTITION BY g ORDER BY id)
    counter_diff(decimal(x), timestamp_seconds(id DIV 4)) OVER (ORDER BY id)
    counter_diff(-x) OVER (ORDER BY id)
    counter_diff(x, timestamp_seconds(-id)) OVER (ORDER BY id)
""",
)
cases.add_queries(
    {},
    """
    SELECT id % 2, mode(id * id % 7, true), mode(string(id % 11 DIV 9)), approx_top_k(NULLIF(id % 7 DIV 2, 0) IS NULL) FROM range(0, 100, 1, 4) GROUP BY 1
""",
)
cases.add_aggregates(
    ROWS,
    """
    count_min_sketch(x, 0.5D, 0.5D, 1)
""",
    is_refused=True,
)
