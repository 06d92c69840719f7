"""Functions that take a lambda."""

from tests.sql.harness import Cases, Table

cases = Cases()
VALUES = Table(
    "a array<int>, s array<string>, m map<int,string>, i int, n int not null",
    ([3, 1, None, 2], ["bb", "a", "cc", "d"], {1: "x"}, 2, 1),
    ([1, 0], ["a", None], {2: None}, None, 2),
    ([], [], {}, 1, 3),
    (None, None, None, 1, 4),
)
cases.add_expressions(
    VALUES,
    """
    transform(a, x -> x + i)
    transform(a, (x, index) -> x * index)
    transform(array(n), (x, index) -> index)
    transform(a, x -> transform(s, (y, index) -> concat(y, x, index)))
    transform(a, x -> 6 / x)
    transform(a, x -> NULL)
    transform(a, x -> struct(x, n))
    transform(NULL, x -> x)
    transform(i, x -> x)
    transform(a, (x, y, z) -> x)
    filter(a, x -> x >= i)
    filter(s, (x, index) -> index % 2 = 0)
    filter(a, x -> x)
    exists(a, x -> x > i)
    exists(a, x -> x > 5)
    exists(array(n), x -> x > 1)
    exists(a, x -> 1 / x = 1)
    forall(a, x -> x > 0)
    forall(a, x -> 1 / x > 1)
    aggregate(a, 0, (total, x) -> total + x)
    aggregate(a, i, (total, x) -> coalesce(total, 100) + coalesce(x, n), total -> total * 1.5)
    aggregate(array(n), 0, (total, x) -> x, total -> 1)
    aggregate(s, 0, (total, x) -> total + length(x))
    aggregate(a, '', (text, x) -> concat_ws('-', text, x))
    aggregate(a, 0, (total, x) -> total + 1.5)
    aggregate(a, 0D, (total, x) -> total + coalesce(x, 0) / 4)
    aggregate(array(1.25D, n), 0, (total, x) -> total + int(x * 4))
    aggregate(a, CAST(array() AS ARRAY<INT>), (result, x) -> array_prepend(result, x))
    reduce(a, named_struct('n', 0, 't', ''), (r, x) -> named_struct('n', r.n + 1, 't', r.t || 'x'), r -> r.t)
    zip_with(a, s, (x, y) -> concat(x, y, n))
    zip_with(array(n), array(1, 2), (x, y) -> coalesce(x, 0))
    array_sort(a)
    array_sort(s, (l, r) -> coalesce(length(l) - length(r), 0))
    array_sort(s, (l, r) -> IF(length(l) < length(r), -1, 1))
    array_sort(array_compact(s), (l, r) -> IF(length(l) > length(r), 1, -1))
    array_sort(array_compact(a), (l, r) -> r - l)
    array_sort(a, (l, r) -> l < r)
    map_filter(m, (k, v) -> k < i)
    transform_keys(m, (k, v) -> k + n)
    transform_keys(m, (k, v) -> v)
    transform_values(m, (k, v) -> concat(k, v, i))
    transform_values(m, (k, v) -> k)
    map_entries(map_zip_with(m, map(3L, n, 1L, 5), (k, l, r) -> concat_ws('/', k, l, r)))
    map_zip_with(m, map('1', 1), (k, l, r) -> r)
    map_zip_with(m, map(array(1), 1), (k, l, r) -> r)
""",
)
cases.add_snippets(
    {"t": VALUES},
    """
    t.select(F.transform('a', lambda x, i: x + i), F.filter('a', lambda x: x > F.col('i')), F.aggregate('a', F.lit(0), lambda t, x: t + x))
    t.select(F.transform('a', lambda x: F.exists('a', lambda y: y > x)), F.array_sort('s'))
""",
)
