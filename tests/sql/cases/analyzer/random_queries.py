"""Seeded random queries. `tests/sql/test_random_queries.py` runs many more against live PySpark."""

from tests.sql.harness import Cases
from tests.sql.query_generator import add_random_queries

cases = Cases()
add_random_queries(cases, range(60))
