"""An aggregation gives the same rows with and without a partial aggregation below its join."""

import pytest

from sparkish.sql.optimizer.joins import aggregate_pushdown
from tests.sql.conftest import FORCE_EXCHANGES_KEY

TABLES = """
    WITH facts(k, g, v, d) AS (
        VALUES (1, 'a', 1, 0.0D), (1, 'a', 2, -0.0D), (1, NULL, NULL, double('nan')), (2, 'b', NULL, NULL),
            (NULL, 'b', 4, 1.5D), (7, 'c', 2147483647, 2.5D)
    ), names(id, name) AS (VALUES (1, 'x'), (1, 'y'), (1, 'y'), (2, 'x'), (3, 'z'), (NULL, 'z'))
"""
CALLS = "count(v), sum(v), min(g), max(d), avg(v), count(v) FILTER (WHERE g IS NULL)"


@pytest.mark.parametrize(
    ("text", "is_pushed"),
    [
        (f"SELECT name, count(*), {CALLS} FROM facts JOIN names ON k = id GROUP BY name", True),
        (f"SELECT name, g, {CALLS} FROM names LEFT JOIN facts ON k = id GROUP BY ROLLUP (name, g)", True),
        (f"SELECT name, count(*), {CALLS} FROM facts LEFT JOIN names ON k <=> id GROUP BY name", True),
        (f"SELECT count(*), {CALLS} FROM facts JOIN names ON k = id + 100", True),
        ("SELECT name, sum(coalesce(v, 1)) FROM names LEFT JOIN facts ON k = id GROUP BY name", False),
        ("SELECT name, count(*), sum(v) FROM names LEFT JOIN facts ON k = id GROUP BY name", False),
        ("SELECT name, sum(v + 1) FROM facts JOIN names ON k = id GROUP BY name", False),
        ("SELECT name, max(add_months(date'2020', v)) FROM facts JOIN names ON k = id GROUP BY 1", False),
        ("SELECT name, count(DISTINCT v) FROM facts JOIN names ON k = id GROUP BY name", False),
        ("SELECT string(d), sum(v) FROM facts JOIN names ON k = id GROUP BY 1", False),
    ],
)
def test_partial_aggregation_keeps_the_result(spark, monkeypatch, text, is_pushed):
    session = spark.newSession()
    expected = sorted(map(repr, session.sql(TABLES + text).collect()))
    partials = []
    monkeypatch.setattr(aggregate_pushdown, "_is_worthwhile", lambda plan, _: not partials.append(plan))
    for forces_exchanges in ("false", "true"):
        session.conf.set(FORCE_EXCHANGES_KEY, forces_exchanges)
        assert sorted(map(repr, session.sql(TABLES + text).collect())) == expected
    assert bool(partials) == is_pushed
