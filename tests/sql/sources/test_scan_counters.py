"""The input counters that a task reads from DuckDB's profiler."""

import json

from sparkish.sql.execution import connection


def test_a_profile_may_be_deeper_than_the_recursion_limit(monkeypatch):
    counts = []
    monkeypatch.setattr(connection, "record_input", lambda *arguments: counts.append(arguments))
    scan = json.dumps({"bytes_scanned": 7, "intermediate_rows": 2, "name": "READ_PARQUET"})
    depth = 20_000
    with connection.DuckDbSession() as session:
        session._record_scans('{"name": "PROJECTION", "children": [' * depth + scan + "]}" * depth)
    assert counts == [(7, 2)]
