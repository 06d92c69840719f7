"""Map constructors and lookups."""

from tests.sql.harness import Cases, Table

cases = Cases()
MAPS = Table(
    "m map<string,int>, o map<string,bigint>, k string, n int not null",
    ({"a": 1}, {"b": None}, "a", 1),
    ({"a": None}, {"a": 2}, "b", 2),
    ({}, {}, None, 3),
    (None, {"c": 1}, "c", 4),
)
BUILDERS = """
    map(k, n, 'a', 0)
    map_entries(map_concat(m, o))
    map_entries(map_from_arrays(array('a', k, 'z'), array(1, n * 10, 3)))
    map_from_entries(array(struct(k, n), struct('a' AS k, 0 AS n)))
    transform_keys(map(1, 'x', 2, 'y'), (key, value) -> key % n)
"""
cases.add_expressions(MAPS, BUILDERS)
cases.add_expressions(
    MAPS, BUILDERS, conf={"spark.sql.mapKeyDedupPolicy": "LAST_WIN", "spark.sql.ansi.enabled": "true"}
)
cases.add_expressions(
    MAPS,
    """
    map()
    map(n, k)
    map(n, 1, 5L, 2.5)
    map(n)
    map(m, 1)
    map(n, 1, array(1), 2)
    map(n, 1, 0, array(1))
    map(array(n), k)[array(1)]
    map('a', n)['a']
    m[k]
    m.a
    map(n, k)['1']
    map(n, k)[1L]
    element_at(m, k)
    element_at(m, n)
    element_at(map(n, k), 2L)
    element_at(m, NULL)
    try_element_at(m, 'a')
    size(m)
    map_keys(m)
    map_values(m)
    map_values(map(n, n))
    map_entries(m)
    map_keys(k)
    map_contains_key(m, k)
    map_contains_key(map(n, n), 2.0)
    map_contains_key(m, n)
    map_contains_key(m, NULL)
    map_concat()
    map_concat(m)
    map_concat(map(n, n), map(0L, 1))
    map_concat(m, k)
    map_concat(m, map('z', array(1)))
    map_from_arrays(map_keys(m), map_keys(o))
    map_from_arrays(sequence(1, n), array(k))
    map_from_entries(map_entries(m))
    map_from_entries(array(struct(n, k), IF(n > 2, struct(0 AS n, k), NULL)))
    map_from_entries(array(n))
""",
)
cases.add_expressions(MAPS, "size(m)", conf={"spark.sql.legacy.sizeOfNull": "false"})
cases.add_snippets(
    {"t": MAPS},
    "t.select(F.create_map(F.lit('x'), 'n')[F.col('k')], t.m['a'], t.m.getItem('b'), F.element_at('m', 'a'))",
)
