"""Random samples of a partition. For a given seed, they contain the same rows as PySpark's."""

import math
from collections.abc import Mapping
from random import Random
from typing import Any

from sparkish.compute.plan.pipeline import Rows

# From this mean on, a product of uniform draws loses too much precision.
_MIN_LARGE_MEAN = 20


def _create_rng(seed: int, partition: int) -> Random:
    rng = Random(seed ^ partition)
    for _ in range(10):  # Similar seeds produce similar first values.
        rng.randint(0, 1)
    return rng


def _draw_poisson(rng: Random, mean: float) -> int:
    """Return a random count from the Poisson distribution with `mean`."""
    event_count = 0
    if mean < _MIN_LARGE_MEAN:
        threshold, product = math.exp(-mean), rng.random()
        while product > threshold:
            event_count += 1
            product *= rng.random()
    else:
        elapsed = rng.expovariate(mean)
        while elapsed < 1:
            event_count += 1
            elapsed += rng.expovariate(mean)
    return event_count


def sample_bernoulli(partition: int, rows: Rows, seed: int, low: float, high: float) -> Rows:
    """Keep each row whose uniform draw is in `[low, high)`. With one seed, disjoint ranges share no row."""
    draw_uniform = _create_rng(seed, partition).random
    return (row for row in rows if low <= draw_uniform() < high)


def sample_poisson(partition: int, rows: Rows, seed: int, mean: float) -> Rows:
    """Sample with replacement: repeat each row `mean` times on average."""
    rng = _create_rng(seed, partition)
    return (row for row in rows for _ in range(_draw_poisson(rng, mean)))


def sample_by_key(
    partition: int, pairs: Rows, seed: int, fractions: Mapping[Any, float], with_replacement: bool
) -> Rows:
    """Sample each pair with the fraction `fractions[key]`."""
    rng = _create_rng(seed, partition)
    for key, value in pairs:
        for _ in range(
            _draw_poisson(rng, fractions[key]) if with_replacement else int(rng.random() < fractions[key])
        ):
            yield key, value


def compute_sample_fraction(sample_size: int, row_count: int, with_replacement: bool) -> float:
    """Return a fraction whose sample of `row_count` rows almost surely has at least `sample_size` rows."""
    fraction = sample_size / row_count
    if with_replacement:
        deviation_count = 9 if sample_size < 12 else 5
        return fraction + deviation_count * math.sqrt(fraction / row_count)
    # The Chernoff bound for a sample that is too small with a probability of 1 in 20,000.
    gamma = math.log(20_000) / row_count
    return min(1.0, fraction + gamma + math.sqrt(gamma * gamma + 2 * gamma * fraction))
