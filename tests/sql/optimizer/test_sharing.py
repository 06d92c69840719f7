"""Sharing a subplan changes neither the rows of a query nor its errors."""

import pandas as pd
import pytest
from pyspark.sql import functions

LARGE_DECIMAL = "9" * 38 + "BD"
TABLE = f"""
    WITH t(k, n, s, d) AS (
        VALUES (1, 5L, 'YQ==', 1BD), (2, {2**63 - 1}L, '%', {LARGE_DECIMAL}), (2, 0L, '', {LARGE_DECIMAL})
    )
"""


def test_projections_of_different_columns_are_not_shared(spark):
    table = spark.sql("VALUES (1, 10), (2, 20) AS t(k, v)")
    united = table.select("k").distinct().union(table.select("v").distinct())
    assert sorted(row.k for row in united.collect()) == [1, 2, 10, 20]


@pytest.mark.parametrize("call", ["max(timestamp_seconds(n))", "max(unbase64(s))", "sum(d)"])
@pytest.mark.parametrize(
    "template",
    [
        "SELECT (SELECT {call} FROM t WHERE k = 1) IS NULL, (SELECT count(*) FROM t WHERE k = 2)",
        """, c AS (SELECT k, {call} AS value, count(*) AS row_count FROM t GROUP BY k)
            SELECT a.value IS NULL, b.row_count FROM c a, c b WHERE a.k = 1 AND b.k = 2""",
    ],
    ids=["merged", "repeated"],
)
def test_filter_still_guards_a_call_that_duckdb_fails(spark, template, call):
    assert spark.sql(TABLE + template.format(call=call)).collect() == [(False, 2)]


def test_repeated_python_aggregate_of_no_rows_gives_no_row(spark):
    @functions.pandas_udf("long")
    def count_values(values: pd.Series) -> int:
        return len(values)

    counts = spark.range(3).where("id < 0").agg(count_values("id"))
    assert counts.crossJoin(counts).collect() == []
