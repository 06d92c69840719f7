"""The driver side of random sampling: argument checks, seeds, and the retry loop of `takeSample`."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from random import Random, SystemRandom
from typing import TYPE_CHECKING, TypeVar

from sparkish.compute.operators import sampling as samplers
from sparkish.compute.plan.pipeline import IndexedPartitionOperation

if TYPE_CHECKING:
    from sparkish.api.rdd.rdd import RDD

T = TypeVar("T")
K = TypeVar("K")


def sample_rows(rdd: RDD[T], with_replacement: bool, fraction: float, seed: int | None) -> RDD[T]:
    """Return a Poisson sample of `rdd` if `with_replacement`, and otherwise a Bernoulli sample."""
    _check_non_negative("fraction", fraction)
    if with_replacement:
        operation = IndexedPartitionOperation(samplers.sample_poisson, _resolve_seed(seed), fraction)
    else:
        operation = IndexedPartitionOperation(samplers.sample_bernoulli, _resolve_seed(seed), 0.0, fraction)
    return rdd._apply_operation(operation, preserves_partitioning=True)


def sample_by_key(
    rdd: RDD[tuple[K, T]], with_replacement: bool, fractions: Mapping[K, float], seed: int | None
) -> RDD[tuple[K, T]]:
    """Return a stratified sample of `rdd`, with the rate `fractions[key]` for each key."""
    for fraction in fractions.values():
        _check_non_negative("Each fraction", fraction)
    operation = IndexedPartitionOperation(
        samplers.sample_by_key, _resolve_seed(seed), fractions, with_replacement
    )
    return rdd._apply_operation(operation, preserves_partitioning=True)


def split_randomly(rdd: RDD[T], weights: Sequence[float], seed: int | None) -> list[RDD[T]]:
    """Return one RDD per weight. All use one seed, and each accepts its own subrange of [0, 1)."""
    for weight in weights:
        _check_non_negative("Each weight", weight)
    total_weight, seed = sum(weights), _resolve_seed(seed)
    if not total_weight:
        raise ValueError("At least one weight must be greater than 0.")
    bounds = [0.0, *(cumulative_weight / total_weight for cumulative_weight in accumulate(weights))]
    return [
        rdd._apply_operation(
            IndexedPartitionOperation(samplers.sample_bernoulli, seed, low, high), preserves_partitioning=True
        )
        for low, high in pairwise(bounds)
    ]


def take_sample(rdd: RDD[T], with_replacement: bool, sample_size: int, seed: int | None) -> list[T]:
    """Return up to `sample_size` rows in random order. Oversample, and retry if too few rows are drawn."""
    if sample_size < 0:
        raise ValueError(f"num must be at least 0, not {sample_size}.")
    row_count = rdd.count() if sample_size else 0
    if not row_count:
        return []
    rng = Random(seed)
    if not with_replacement and sample_size >= row_count:
        rows = rdd.collect()
    else:
        fraction = samplers.compute_sample_fraction(sample_size, row_count, with_replacement)
        while len(rows := sample_rows(rdd, with_replacement, fraction, seed).collect()) < sample_size:
            seed = rng.randint(0, sys.maxsize)
    rng.shuffle(rows)
    return rows[:sample_size]


def _resolve_seed(seed: int | None) -> int:
    """Return `seed`, or a random one. The driver chooses it, so that a retried task samples the same rows."""
    return SystemRandom().getrandbits(63) if seed is None else int(seed)


def _check_non_negative(description: str, value: float) -> None:
    # The negated comparison also rejects NaN.
    if not value >= 0:
        raise ValueError(f"{description} must be at least 0, not {value}.")
