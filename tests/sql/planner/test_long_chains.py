"""Long chains of `withColumn`. Work is counted in Python calls, which do not depend on the machine."""

import cProfile
import pstats

import pytest
from pyspark.sql import functions as F

STEPS = {
    "replace one column": lambda index: ("c0", F.col("c0") + 1),
    "add independent columns": lambda index: (f"c{index}", F.col("id") + index),
    "add and replace in turn": lambda index: (f"c{index * (index % 2)}", F.col("id") + index),
}


def build_chain(spark, step, length):
    frame = spark.range(1).withColumn("c0", F.col("id"))
    for index in range(1, length + 1):
        frame = frame.withColumn(*step(index))
    return frame


def count_planning_calls(frame):
    with cProfile.Profile() as profile:
        frame.explain()
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("name", STEPS)
def test_planning_work_is_linear_in_the_length(spark, name):
    short_count, long_count = (count_planning_calls(build_chain(spark, STEPS[name], n)) for n in (250, 1000))
    assert long_count < 4.5 * short_count
    assert max(build_chain(spark, STEPS[name], 1000).first()) == 1000


def test_each_column_can_depend_on_earlier_ones(spark):
    def add_column(index):
        return f"c{index}", (F.col(f"c{index - 1}") + F.col(f"c{index // 2}") + 1) % 1000

    expected = [0]
    for index in range(1, 61):
        expected.append((expected[-1] + expected[index // 2] + 1) % 1000)
    frame = build_chain(spark, add_column, 60)
    assert list(frame.drop("id").first()) == expected
    assert frame.select("c60", "c7", "c60").first() == (expected[60], expected[7], expected[60])
