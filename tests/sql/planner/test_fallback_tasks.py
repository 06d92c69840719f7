"""A query that calls Python for every row runs in several processes, because threads would share the GIL."""

import pytest


@pytest.mark.parametrize(("expression", "has_exchange"), [("upper(text)", False), ("soundex(text)", True)])
def test_only_an_unconditional_fallback_prevents_a_multithreaded_task(
    session, tmp_path, capsys, expression, has_exchange
):
    path = str(tmp_path / "table")
    session.range(300_000).selectExpr("md5(string(id)) AS text").write.parquet(path)
    session.read.parquet(path).selectExpr(f"max({expression})").explain()
    assert ("Exchange" in capsys.readouterr().out) == has_exchange
