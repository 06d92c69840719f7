"""Approximate actions, and the numerical accuracy of statistics."""

import math
import time

import numpy
import pytest


def block_partitions(partitions):
    return lambda index, rows: time.sleep(600) if index in partitions else rows


def test_an_estimate_comes_from_the_partitions_that_finish_in_time(sc):
    values = sc.range(2000, numSlices=20).map(lambda number: number * 37 % 101)
    exact_sum = values.sum()
    incomplete = values.mapPartitionsWithIndex(block_partitions({19}))
    estimate = incomplete.sumApprox(2000, 0.999)
    assert estimate.low < exact_sum < estimate.high and estimate.high - estimate.low < exact_sum / 10
    assert (estimate.confidence, values.sumApprox(60_000).low) == (0.999, exact_sum)


def test_an_estimate_is_unbounded_if_no_partition_finishes_in_time(sc):
    mean = sc.range(2, numSlices=1).mapPartitionsWithIndex(block_partitions({0})).meanApprox(1)
    assert (mean.low, mean.high, mean.confidence) == (-math.inf, math.inf, 0)


@pytest.mark.parametrize("row_count", [0, 1, 30, 3000, 60_000])
def test_distinct_rows_are_estimated_within_three_deviations(sc, row_count):
    for rows in sc.range(row_count), sc.range(row_count).map(lambda number: (f"user-{number}", None)):
        assert (rows + rows).countApproxDistinct(0.02) == pytest.approx(row_count, rel=0.06)


def test_variance_is_accurate_for_a_large_mean(sc):
    values = [1e9 + number % 7 for number in range(5000)]
    assert sc.parallelize(values, 3).variance() == pytest.approx(numpy.var(values), rel=1e-6)
