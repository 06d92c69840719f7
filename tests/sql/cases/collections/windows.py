"""Window functions, and aggregates over windows."""

from tests.sql.harness import Cases, Table

cases = Cases()
ROWS = Table(
    "id int not null, g string, x int, d decimal(5,2)",
    (1, "a", None, "1.00"),
    (2, "a", 5, "2.50"),
    (3, "a", 5, None),
    (4, "a", None, "0.01"),
    (5, "a", 9, "7.00"),
    (6, "b", None, None),
    (7, None, 1, "-1.00"),
)


def add_selections(window, texts, **options):
    """Add a query for each line of `texts`, in which `{}` stands for `window`."""
    lines = texts.strip().replace("{}", f"OVER ({window})").splitlines()
    cases.add_queries({"t": ROWS}, [f"SELECT id, {line.strip()} FROM t" for line in lines], **options)


add_selections(
    "PARTITION BY g ORDER BY x",
    """
    rank() {}, dense_rank() {}, percent_rank() {}, cume_dist() {}
""",
)
add_selections(
    "PARTITION BY g ORDER BY id",
    """
    row_number() {}, ntile(3) {}, ntile(10) {}, ntile() {}
    lag(x) {}, lead(x) {}, lag(x, 2, id) {}, lead(id, -1, 0) {}, lag(x, 0) {}, lead(d, 1, 5) {}, lag(id, 1, '7') {}
    lag(x) IGNORE NULLS {}, lead(x, 2, -1) IGNORE NULLS {}, lag(x, 0, -1) IGNORE NULLS {}, lag(x) RESPECT NULLS {}
    nth_value(x, 2) {}, nth_value(x, 3) IGNORE NULLS {}, nth_value(x, 1, true) {}
    first(x) {}, first(x, true) {}, last(x) {}, last_value(x) IGNORE NULLS {}, first_value(x) IGNORE NULLS {}, any_value(x, true) {}
    count(*) {}, count(x) {}, count(x, d) {}, sum(x) {}, sum(bigint(x)) {}, sum(d) {}, avg(x) {}, avg(d) {}, count_if(x > 1) {}
    min(x) {}, max(struct(x, id)) {}, max_by(id, d) {}, bool_or(x > 5) {}, bit_xor(x) {}
    collect_list(x) {}, sort_array(collect_set(x) {}), listagg(x, ',') {}, approx_count_distinct(x) {}
    stddev(x) {}, var_pop(d) {}, covar_samp(x, id) {}, kurtosis(d) {}, regr_slope(x, id) {}
    percentile(d, 0.3) {}, percentile_approx(d, array(0.3, 0.9)) {}, percentile(x, 0.5, id) {}
    sum(x) FILTER (WHERE id > 2) {}, last(x) FILTER (WHERE id < 3) {}, first(x, true) FILTER (WHERE id > 3) {}
""",
)
add_selections(
    "ORDER BY id",
    """
    sum(bigint(x)) {}, avg(d) {}, sum(d * 1234567890123456789012345678901) {}
    ntile(0) {}
    ntile(id) {}
    ntile(2L) {}
    lag(x, id) {}
    lag(x, 1, array(1)) {}
    nth_value(x, 0) {}
""",
)
add_selections(
    "PARTITION BY g",
    """
    median(x) {}, percentile_cont(0.25) WITHIN GROUP (ORDER BY d DESC) {}, percentile_disc(0.5) WITHIN GROUP (ORDER BY d) {}, mode(x) {}
    sort_array(collect_set(x) {}), sort_array(collect_set(array(d)) {}), sort_array(collect_set(x) RESPECT NULLS {})
""",
)
add_selections(
    "ORDER BY id ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING",
    """
    count(*) {}, sum(x) {}, first(x) {}, last(x, true) {}, collect_list(x) {}, variance(d) {}, percentile_approx(x, 0.5) {}
""",
)
cases.add_snippets(
    {"t": ROWS},
    """
    t.select('id', *[c.over(Window.orderBy('id')) for c in (F.lag('x', 1, 0), F.nth_value('x', 2, True), F.last('x', True), F.rank(), F.product('x'))])
""",
)
