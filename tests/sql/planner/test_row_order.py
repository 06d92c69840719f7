"""Operators that follow the order of their input, on more rows than one DuckDB thread or sort run takes."""

import pandas as pd
import pytest
from pyspark.sql import Window
from pyspark.sql import functions as F


@pytest.fixture
def rows(session):
    """Return rows that are not in the order of `value`."""
    return session.range(50_000).selectExpr("id * 7919 % 50021 AS value", "id % 5 AS key")


@pytest.fixture
def groups(session, tmp_path):
    """Return the output of an aggregation that is large enough to run as one multithreaded task."""
    path = str(tmp_path / "table")
    session.range(1_200_000).selectExpr("id * 7919 % 1200007 AS value", "id % 400000 AS key").write.parquet(
        path
    )
    return session.read.parquet(path).groupBy("key").agg(F.min("value").alias("value"))


def count_unsorted_lists(frame):
    return frame.where("values <> sort_array(values)").count()


def test_operators_above_a_multithreaded_sort_see_its_order(groups):
    ordered = groups.orderBy("value").withColumn("key", F.col("key") % 3)
    assert count_unsorted_lists(ordered.groupBy("key").agg(F.collect_list("value").alias("values"))) == 0
    minimums = ordered.groupBy("key").agg(F.min("value")).collect()
    assert sorted(ordered.dropDuplicates(["key"]).collect()) == sorted(minimums)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_limit_keeps_the_same_rows_for_each_reference(groups, is_sorted):
    limited = (groups.orderBy(F.col("key") % 2) if is_sorted else groups).limit(1000)
    assert limited.exceptAll(limited).count() == 0


def test_a_window_without_an_order_follows_its_input(rows):
    window = Window.partitionBy(F.col("value") % 1000)
    result = rows.orderBy("value").select(
        (F.first("value").over(window) == F.min("value").over(window)).alias("is_first"),
        (F.last("value").over(window) == F.max("value").over(window)).alias("is_last"),
        F.collect_list("value").over(window).alias("values"),
    )
    assert result.where("NOT (is_first AND is_last)").count() == count_unsorted_lists(result) == 0


def test_a_window_with_a_constant_order_numbers_its_input(session):
    number = F.row_number().over(Window.partitionBy(F.col("id") % 5).orderBy(F.lit(1)))
    assert session.range(50_000).withColumn("number", number).where("number <> id div 5 + 1").count() == 0


def test_row_number_breaks_ties_by_input_order_under_any_filter(session):
    number = F.row_number().over(Window.partitionBy(F.col("id") % 100).orderBy(F.col("id") % 2))
    numbered = session.range(50_000).withColumn("number", number)
    assert numbered.where("number = 1").agg(F.max("id")).first()[0] == 99
    assert numbered.where("number > 1").agg(F.min("id")).first()[0] == 100


def test_the_row_numbers_of_groups_are_the_same_in_each_action(groups):
    numbered = groups.withColumn(
        "number", F.row_number().over(Window.partitionBy(F.lit(1)).orderBy(F.lit(1)))
    )
    assert len({numbered.agg(F.sum(F.col("key") * F.col("number"))).first() for _ in range(3)}) == 1


def test_a_grouped_function_gets_its_rows_in_order(rows):
    def check_order(group):
        return pd.DataFrame({"is_sorted": [group["value"].is_monotonic_increasing]})

    result = rows.orderBy("value").groupBy("key").applyInPandas(check_order, "is_sorted boolean")
    assert [row.is_sorted for row in result.collect()] == [True] * 5


def test_a_sort_within_partitions_is_stable(rows):
    result = rows.orderBy("value").coalesce(1).sortWithinPartitions("key").select("key", "value").collect()
    assert result == sorted(result)


def test_a_floating_sum_equals_its_own_maximum(session, tmp_path):
    path = str(tmp_path / "table")
    session.range(0, 900_000, 1, 12).selectExpr("sqrt(id) AS value", "id % 5 AS key").write.parquet(path)
    totals = session.read.parquet(path).groupBy("key").agg(F.sum("value").alias("total"))
    assert totals.join(totals.agg(F.max("total").alias("total")), "total").count() == 1
