"""Estimates the number of distinct rows in little memory, with a HyperLogLog sketch."""

import math
from collections.abc import Sequence

from sparkish.compute.plan.pipeline import Rows
from sparkish.compute.shuffle.hashing import portable_hash

_HASH_BITS = 64
_HASH_MASK = (1 << _HASH_BITS) - 1
# Multipliers that spread consecutive small hashes over all 64 bits.
_GOLDEN_RATIO, _SPLITMIX_MULTIPLIER = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9


def compute_precision(relative_error: float) -> int:
    """Return the number of register index bits that achieves `relative_error`."""
    return max(4, math.ceil(2 * math.log2(1.054 / relative_error)))


def build_sketch(rows: Rows, precision: int) -> list[dict[int, int]]:
    """Return one row: for each non-empty register, the longest run of leading zeros plus one."""
    registers: dict[int, int] = {}
    max_rank, register_mask = _HASH_BITS - precision + 1, (1 << precision) - 1
    for row in rows:
        mixed_hash = (portable_hash(row) + 1) * _GOLDEN_RATIO & _HASH_MASK
        mixed_hash = (mixed_hash ^ mixed_hash >> 32) * _SPLITMIX_MULTIPLIER & _HASH_MASK
        register = (mixed_hash ^ mixed_hash >> 32) & register_mask
        rank = max_rank - (mixed_hash >> precision).bit_length()
        if rank > registers.get(register, 0):
            registers[register] = rank
    return [registers]


def estimate_cardinality(sketches: Sequence[dict[int, int]], precision: int) -> int:
    """Merge the partitions' `sketches`, and return the estimated number of distinct rows."""
    ranks: dict[int, int] = {}
    for registers in sketches:
        for register, rank in registers.items():
            ranks[register] = max(rank, ranks.get(register, 0))
    register_count = 1 << precision
    empty_count = register_count - len(ranks)
    raw_estimate = (
        0.7213
        / (1 + 1.079 / register_count)
        * register_count
        * register_count
        / (empty_count + sum(2.0**-rank for rank in ranks.values()))
    )
    # While many registers are empty, linear counting is more accurate.
    return round(
        register_count * math.log(register_count / empty_count)
        if empty_count and raw_estimate <= 2.5 * register_count
        else raw_estimate
    )
