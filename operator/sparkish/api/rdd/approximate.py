"""Approximate actions: sums and means within a timeout, and distinct counts within bounded memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from sparkish.api.jobs import RunningJob
from sparkish.compute.operators.actions import sum_and_count
from sparkish.compute.plan.pipeline import PartitionOperation
from sparkish.util.stop_iteration import guard_stop_iteration

if TYPE_CHECKING:
    from sparkish.api.rdd.rdd import RDD

_MIN_RELATIVE_ERROR = 0.000017


class BoundedFloat(float):
    """An estimate, with its confidence interval from `low` to `high`.

    Users' pickle files refer to this class by its import path.
    """

    confidence: float
    low: float
    high: float

    def __new__(cls, mean: float, confidence: float, low: float, high: float) -> Self:
        estimate = super().__new__(cls, mean)
        estimate.confidence, estimate.low, estimate.high = confidence, low, high
        return estimate

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundedFloat, (float(self), self.confidence, self.low, self.high)


def estimate_sum(rdd: RDD[Any], timeout_ms: int, confidence: float) -> BoundedFloat:
    """Extrapolate the sum of `rdd` from the partitions that finish within `timeout_ms`."""
    sums = [total for total, _ in _collect_sums_and_counts(rdd, timeout_ms, confidence)]
    partition_count = rdd.getNumPartitions()
    return _estimate_ratio(sums, [1] * len(sums), partition_count, confidence, scale=partition_count)


def estimate_mean(rdd: RDD[Any], timeout_ms: int, confidence: float) -> BoundedFloat:
    """Estimate the mean of `rdd` from the partitions that finish within `timeout_ms`."""
    partials = _collect_sums_and_counts(rdd.map(float), timeout_ms, confidence)
    sums, row_counts = [total for total, _ in partials], [row_count for _, row_count in partials]
    return _estimate_ratio(sums, row_counts, rdd.getNumPartitions(), confidence, scale=1)


def estimate_distinct_count(rdd: RDD[Any], relative_error: float) -> int:
    """Merge one HyperLogLog sketch per partition, sized for the standard error `relative_error`."""
    from sparkish.compute.operators import hyperloglog

    if relative_error < _MIN_RELATIVE_ERROR:
        raise ValueError(f"relativeSD must be at least {_MIN_RELATIVE_ERROR:f}, not {relative_error}.")
    precision = hyperloglog.compute_precision(relative_error)
    sketches = rdd._collect_partials(hyperloglog.build_sketch, precision)
    return hyperloglog.estimate_cardinality(sketches, precision)


def _collect_sums_and_counts(rdd: RDD[Any], timeout_ms: int, confidence: float) -> list[tuple[float, int]]:
    """Return `(sum, row_count)` of each partition that finishes within `timeout_ms`, in partition order."""
    if not 0 <= confidence <= 1:
        raise ValueError(f"confidence must be between 0 and 1, not {confidence}.")
    job = RunningJob(rdd._apply_operation(PartitionOperation(sum_and_count)), range(rdd.getNumPartitions()))
    return [rows[0] for _, rows in sorted(job.wait_for_partial_results(timeout_ms / 1000).items())]


@guard_stop_iteration
def _estimate_ratio(
    sums: Sequence[float], weights: Sequence[int], partition_count: int, confidence: float, scale: int
) -> BoundedFloat:
    """Return the ratio estimate `scale * sum(sums) / sum(weights)`, with its confidence interval.

    `sums` and `weights` have one entry per finished partition. Those are treated as a random sample, without
    replacement, of all `partition_count` partitions.
    """
    finished_count, total_weight = len(sums), sum(weights)
    estimate = sum(sums) * (scale / total_weight) if total_weight else 0.0
    if finished_count == partition_count:
        return BoundedFloat(estimate, 1.0, estimate, estimate)
    if finished_count < 2 or not total_weight or confidence == 1:
        return BoundedFloat(estimate, confidence if finished_count else 0.0, -math.inf, math.inf)
    from statistics import NormalDist

    residuals = [total * scale - estimate * weight for total, weight in zip(sums, weights, strict=True)]
    residual_variance = sum(residual * residual for residual in residuals) / (finished_count - 1)
    variance = residual_variance * finished_count * (1 - finished_count / partition_count)
    z_score = NormalDist().inv_cdf((1 + confidence) / 2)
    # The first-order correction towards Student's t, because the sample may be small.
    t_score = z_score + (z_score**3 + z_score) / (4 * (finished_count - 1))
    margin = t_score * math.sqrt(variance) / total_weight
    return BoundedFloat(estimate, confidence, estimate - margin, estimate + margin)
