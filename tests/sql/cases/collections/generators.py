"""Functions that turn one row into several."""

from tests.sql.harness import Cases, Table

cases = Cases()
VALUES = Table(
    "n int not null, a array<int>, m map<string,int>, s array<struct<x:int,y:string>>, i int",
    (1, [1, None], {"a": None}, [(1, "p"), None], 5),
    (2, [], {}, [], None),
    (3, None, None, None, 7),
)
cases.add_windows(
    VALUES,
    """
    explode(a)
    explode(array(n))
    explode(m)
    explode(n)
    explode(collection => a)
    explode_outer(a)
    explode_outer(m)
    posexplode(a)
    posexplode(m)
    posexplode_outer(a)
    posexplode_outer(m)
    inline(s)
    inline(array(struct(n, i)))
    inline(a)
    inline_outer(s)
    stack(2, n, 'x', i)
    stack(3, NULL, i)
    stack(2, n, 'x')
    stack(2, n, 1L)
    stack(0, n)
    stack(n, 1)
""",
)
