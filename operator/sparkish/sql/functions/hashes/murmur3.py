"""32-bit MurmurHash3 over arrays, with one seed per row."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkish.sql.functions.hashes.byte_strings import ByteStrings

# An array of `uint32`. NumPy's stubs would make the result of an operation with an `int` signed.
Words = Any


def hash_ints(values: NDArray[np.uint32], seeds: Words) -> Words:
    return hash_words([values], seeds)


def hash_longs(values: NDArray[np.uint64], seeds: Words) -> Words:
    return hash_words([values.astype(np.uint32), (values >> 32).astype(np.uint32)], seeds)


def hash_words(columns: Iterable[Words], seeds: Words) -> Words:
    columns = list(columns)
    for words in columns:
        seeds = _mix_words(seeds, words)
    return _finalize_hash(seeds ^ 4 * len(columns))


def hash_bytes(array: pa.Array, seeds: Words) -> Words:
    strings, states = ByteStrings(array), seeds.copy()
    # Unlike the standard algorithm, Spark mixes each trailing byte as a sign-extended word.
    for word_type in ("<u4", "i1"):
        for rows, (words,) in strings.iterate_chunks(word_type):
            states[rows] = _mix_words(states[rows], words.astype(np.uint32))
    return _finalize_hash(states ^ strings.lengths.astype(np.uint32))


def _rotate_left(words: Words, distance: int) -> Words:
    return words << distance | words >> (32 - distance)


def _mix_words(states: Words, words: Words) -> Words:
    return _rotate_left(states ^ _rotate_left(words * 0xCC9E2D51, 15) * 0x1B873593, 13) * 5 + 0xE6546B64


def _finalize_hash(states: Words) -> Words:
    states = (states ^ states >> 16) * 0x85EBCA6B
    states = (states ^ states >> 13) * 0xC2B2AE35
    return states ^ states >> 16
