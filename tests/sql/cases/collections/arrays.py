"""Array constructors, element access, searches and set operations."""

from tests.sql.harness import Cases, Table

cases = Cases()
INTEGERS = Table(
    "a array<int>, b array<int>, i int, n int not null",
    ([3, 1, None, 3, 2], [2, None, 5, 2], 3, 2),
    ([1, 2], [3], 7, 1),
    ([1, None], [4], 2, 1),
    ([], [None], 1, 3),
    (None, [1], 1, -1),
    ([2, 1], None, None, -2),
)
cases.add_expressions(
    INTEGERS,
    """
    array(i, n)
    array(n, 2L)
    array()
    array(NULL)
    array(i, '1')
    array(a, array(1.5))
    array(a, i)
    array_repeat(i, n)
    array_repeat(a, i)
    size(a)
    cardinality(array(n))
    size(NULL)
    size(i)
    array_size(a)
    array_size(NULL)
    concat(a, b)
    concat(array(n), array(2L), array())
    reverse(a)
    flatten(array(a, b))
    flatten(array(array(n), array(1)))
    flatten(a)
    array_append(a, i)
    array_append(array(n), 1L)
    array_append(a, NULL)
    array_append(a, 'x')
    array_prepend(a, i)
    array_prepend(array(n), n)
    array_prepend(a, 1.5D)
    array_insert(a, n, i)
    array_insert(a, i, 9)
    array_insert(a, -i, 9)
    array_insert(array(n), 1, 9)
    array_insert(a, 1L, 9)
    array_compact(a)
    array_join(a, '-')
    arrays_zip(a, b)
    arrays_zip(array(n), b, array('x', 'y'))
    sort_array(a)
    sort_array(a, false)
    sort_array(a, i > 1)
    sort_array(shuffle(a))
    sort_array(shuffle(a, 7))
    array_contains(a, i)
    array_contains(array(n), 1)
    array_contains(a, 1.0)
    array_contains(a, NULLIF(n, 3))
    array_contains(a, NULL)
    array_contains(a, '1')
    array_position(a, i)
    array_position(a, 2L)
    array_position(a, NULL)
    array_position(a, 1.0)
    array_remove(a, i)
    array_remove(a, NULL)
    array_min(a)
    array_max(a)
    array_max(array(n))
    array_distinct(a)
    array_union(a, b)
    array_union(array(n), array(1L))
    array_union(a, array('x'))
    array_union(a, NULL)
    array_intersect(a, b)
    array_intersect(a, array(n))
    array_except(a, b)
    array_except(array(n), b)
    arrays_overlap(a, b)
    arrays_overlap(array(n), array(1))
    array_distinct(flatten(array_repeat(a, 100)))
    array(n, i)[0]
    element_at(array(n, i), 1)
    get(array(n), 0)
    try_element_at(array(n), 1)
    array(n)[n - n]
    element_at(array(n), n - n + 1)
    slice(a, n, 2)
    slice(a, -i, i)
    slice(a, 2, 2147483647)
""",
)

INDEXES = Table(
    "a array<string>, i int",
    (["x", None], 0),
    (["x", "y"], 1),
    (["x", "y"], 2),
    (["x", "y"], -1),
    (["x"], -2),
    (None, 0),
    (["x"], None),
)
cases.add_expressions(
    INDEXES,
    """
    a[i]
    a[bigint(i)]
    a['1']
    get(a, i)
    element_at(a, i)
    element_at(a, '1')
    try_element_at(a, i)
    slice(a, i, 1)
    slice(a, 1, i)
    array_insert(a, i, 'z')
    array_join(a, ', ')
    array_join(a, string(i), '?')
    array_join(a, string(i))
    array_join(a, NULL)
    array_join(a, '', NULL)
""",
)

DOUBLES = Table(
    "a array<double>, x double",
    (["nan", 1, "nan", "-inf", None], "nan"),
    ([-0.0, 0.0, 1], 0.0),
    ([0.0], -0.0),
)
cases.add_expressions(
    DOUBLES,
    """
    array_contains(a, x)
    array_position(a, x)
    array_remove(a, x)
    array_distinct(a)
    array_union(a, array(x))
    array_intersect(a, array(x))
    array_except(a, array(x))
    arrays_overlap(a, array(x))
    array_max(a)
    array_min(array_distinct(a))
    sort_array(a)
""",
)

NESTED = Table(
    "a array<struct<x:int,y:string>>, b array<array<int>>, m array<map<int,int>>",
    ([(1, "b"), (None, "z"), None, (1, None), (1, "b")], [[1, 2], [1, None], None, [], [1, None]], [{1: 2}]),
    ([], [[1]], None),
)
cases.add_expressions(
    NESTED,
    """
    sort_array(a)
    sort_array(b, false)
    array_sort(b)
    array_min(a)
    array_max(b)
    array_distinct(a)
    array_distinct(b)
    array_contains(b, array(1, NULL))
    array_position(a, named_struct('x', 1, 'y', string(NULL)))
    array_remove(b, array(1, NULL))
    arrays_overlap(b, array(array(1, NULL)))
    array_except(b, array(array(1, 2)))
    a.x
    arrays_zip(a.x, b)
    sort_array(m)
    array_distinct(m)
    array_repeat(m, 2)
""",
)

BOUNDS = Table("a int, b int, s int", (1, 7, 3), (3, 1, -1), (2, 2, 0), (1, 3, -1), (1, None, 1))
cases.add_expressions(
    BOUNDS,
    """
    sequence(a, b)
    sequence(a, b, s)
    sequence(tinyint(a), 3Y)
    sequence(a, 4L, 2)
    sequence(a, 1.5)
    sequence(a, '3')
    sequence(a, 9223372036854775807L)
""",
)
DATES = Table(
    "a date, b date, s timestamp, t timestamp",
    ("2020-01-31", "2020-04-30", "2021-03-13 07:30:00", "2021-03-15 06:30:00"),
    ("2020-03-02", "2020-02-27", "2021-11-08 05:30:00", "2021-11-06 05:30:00"),
    (None, "2020-01-01", "2020-01-01", "2020-01-01"),
)
cases.add_expressions(
    DATES,
    """
    sequence(b, date_add(b, 3))
    sequence(b, date_sub(b, 2))
    sequence(a, b, INTERVAL 1 MONTH)
    sequence(a, b, INTERVAL -2 DAYS)
    sequence(b, date_add(b, 3), INTERVAL 36 HOURS)
    sequence(b, date_add(b, 1), INTERVAL 12 HOURS)
    sequence(b, date_add(b, 70), make_interval(0, 1, 0, 2))
    sequence(s, t)
    sequence(s, t, INTERVAL 13 HOURS)
    sequence(s, t, INTERVAL -25 HOURS)
    sequence(s, s + INTERVAL 3 MONTHS, INTERVAL 1 MONTH)
    sequence(s, s + INTERVAL 3 DAYS, make_interval(0, 0, 0, 1, 1, 1, 1.5))
    sequence(CAST(s AS TIMESTAMP_NTZ), CAST(t AS TIMESTAMP_NTZ))
    sequence(a, b, 1)
""",
    conf={"spark.sql.session.timeZone": "America/New_York", "spark.sql.ansi.enabled": "true"},
)

cases.add_snippets(
    {"t": INTEGERS},
    """
    t.select(F.col('a').getItem(0).isNull() | (F.size('a') > 0), F.get('a', 1), F.slice('a', 1, 2), F.array_repeat('i', 2)).limit(3)
    t.select(F.arrays_zip('a', F.col('b').alias('c')), F.sort_array('a', asc=False), F.array_insert('a', -1, 0))
""",
    covers="getitem",
    conf={"spark.sql.ansi.enabled": "false"},
)
