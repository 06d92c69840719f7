"""`StatCounter`: single-pass, mergeable summary statistics of numbers or NumPy arrays."""

import copy
import math
from collections.abc import Iterable
from typing import Any

from sparkish.compute.sizing.batches import split_into_batches


class StatCounter:
    """The count `n`, mean `mu`, variance, minimum and maximum of the values merged so far.

    The attribute names are PySpark's, and are stored in users' pickle files.
    """

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        self.n = 0
        self.mu: Any = 0.0
        # The sum of squared deviations from the mean.
        self.m2: Any = 0.0
        self.maxValue: Any = -math.inf
        self.minValue: Any = math.inf
        for batch, _ in split_into_batches(() if values is None else values):
            self._merge_batch(batch)

    def merge(self, value: Any) -> "StatCounter":
        """Add one value, and return this counter."""
        self._merge_summary(1, value, 0.0, value, value)
        return self

    def mergeStats(self, other: "StatCounter") -> "StatCounter":
        """Add the values that `other` summarizes, and return this counter."""
        if not isinstance(other, StatCounter):
            raise TypeError(f"other must be a StatCounter, not {type(other).__name__}.")
        if other.n:
            self._merge_summary(other.n, other.mu, other.m2, other.minValue, other.maxValue)
        return self

    def _merge_batch(self, values: list[Any]) -> None:
        """Add `values`: in one update if all are finite ints or floats, and otherwise one by one."""
        if {int, float}.issuperset(map(type, values)) and math.isfinite(mean := sum(values) / len(values)):
            m2 = sum([(deviation := value - mean) * deviation for value in values])
            self._merge_summary(len(values), mean, m2, min(values), max(values))
        else:
            for value in values:
                self.merge(value)

    def _merge_summary(self, value_count: int, mean: Any, m2: Any, min_value: Any, max_value: Any) -> None:
        """Merge a summary of `value_count` values. Chan's update avoids catastrophic cancellation."""
        delta = mean - self.mu
        total_count = self.n + value_count
        self.m2 = self.m2 + m2 + delta * (self.n * value_count / total_count) * delta
        self.mu = self.mu + (delta * value_count / total_count if self.n else delta)
        self.n = total_count
        # The comparison is false for NaN.
        if isinstance(delta, float) and delta == delta:
            self.minValue = float(min_value) if min_value < self.minValue else self.minValue
            self.maxValue = float(max_value) if max_value > self.maxValue else self.maxValue
        elif isinstance(delta, float):
            self.minValue = self.maxValue = math.nan
        else:
            import numpy

            self.minValue = numpy.minimum(self.minValue, min_value)
            self.maxValue = numpy.maximum(self.maxValue, max_value)

    def copy(self) -> "StatCounter":
        return copy.deepcopy(self)

    def count(self) -> int:
        return self.n

    def mean(self) -> Any:
        return self.mu

    def sum(self) -> Any:
        return self.n * self.mu

    def min(self) -> Any:
        return self.minValue

    def max(self) -> Any:
        return self.maxValue

    def variance(self) -> Any:
        """Return the population variance, or NaN if there are no values."""
        return self.m2 / self.n if self.n else math.nan

    def sampleVariance(self) -> Any:
        """Return the variance with Bessel's correction, or NaN for fewer than two values."""
        return self.m2 / (self.n - 1) if self.n > 1 else math.nan

    def stdev(self) -> Any:
        return self.variance() ** 0.5

    def sampleStdev(self) -> Any:
        return self.sampleVariance() ** 0.5

    def asDict(self, sample: bool = False) -> dict[str, Any]:
        """Return all statistics by name. The variance is the population's if `sample`, else the sample's."""
        # PySpark inverts the meaning of `sample` in this way, and programs depend on its results.
        variance = self.variance() if sample else self.sampleVariance()
        return {
            "count": self.n,
            "mean": self.mu,
            "sum": self.sum(),
            "min": self.minValue,
            "max": self.maxValue,
            "stdev": variance**0.5,
            "variance": variance,
        }

    def __repr__(self) -> str:
        return (
            f"(count: {self.n}, mean: {self.mu}, stdev: {self.stdev()}, "
            f"max: {self.maxValue}, min: {self.minValue})"
        )
