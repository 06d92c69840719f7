"""XXH64 over arrays, with one seed per row."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkish.sql.functions.hashes.byte_strings import ByteStrings

# An array of `uint64`. NumPy's stubs would make the result of an operation with an `int` signed.
Words = Any

_PRIME_1 = 0x9E3779B185EBCA87
_PRIME_2 = 0xC2B2AE3D27D4EB4F
_PRIME_3 = 0x165667B19E3779F9
_PRIME_4 = 0x85EBCA77C2B2AE63
_PRIME_5 = 0x27D4EB2F165667C5
_LANE_ROTATIONS = (1, 7, 12, 18)
_STRIPE_BYTES = 32


def hash_ints(values: NDArray[np.uint32], seeds: Words) -> Words:
    return _finalize_hash(_mix_int(seeds + (_PRIME_5 + 4), values.astype(np.uint64)))


def hash_longs(values: Words, seeds: Words) -> Words:
    return _finalize_hash(_mix_long(seeds + (_PRIME_5 + 8), values))


def hash_bytes(array: pa.Array, seeds: Words) -> Words:
    strings = ByteStrings(array)
    states = np.where(strings.lengths >= _STRIPE_BYTES, _hash_stripes(strings, seeds), seeds + _PRIME_5)
    states += strings.lengths.astype(np.uint64)
    for word_type, mix in (("<u8", _mix_long), ("<u4", _mix_int), ("u1", _mix_byte)):
        for rows, (words,) in strings.iterate_chunks(word_type):
            states[rows] = mix(states[rows], words.astype(np.uint64))
    return _finalize_hash(states)


def _hash_stripes(strings: ByteStrings, seeds: Words) -> Words:
    lanes = [seeds + _PRIME_1 + _PRIME_2, seeds + _PRIME_2, seeds.copy(), seeds - _PRIME_1]
    for rows, stripe in strings.iterate_chunks("<u8", len(lanes)):
        for lane, words in zip(lanes, stripe, strict=True):
            lane[rows] = _accumulate_lane(lane[rows], words)
    states: Words = np.add.reduce(list(map(_rotate_left, lanes, _LANE_ROTATIONS)))
    for lane in lanes:
        states = (states ^ _accumulate_lane(0, lane)) * _PRIME_1 + _PRIME_4
    return states


def _rotate_left(words: Words, distance: int) -> Words:
    return words << distance | words >> (64 - distance)


def _accumulate_lane(lane: Words | int, words: Words) -> Words:
    return _rotate_left(words * _PRIME_2 + lane, 31) * _PRIME_1


def _mix_long(states: Words, words: Words) -> Words:
    return _rotate_left(states ^ _accumulate_lane(0, words), 27) * _PRIME_1 + _PRIME_4


def _mix_int(states: Words, words: Words) -> Words:
    return _rotate_left(states ^ words * _PRIME_1, 23) * _PRIME_2 + _PRIME_3


def _mix_byte(states: Words, words: Words) -> Words:
    return _rotate_left(states ^ words * _PRIME_5, 11) * _PRIME_1


def _finalize_hash(states: Words) -> Words:
    states = (states ^ states >> 33) * _PRIME_2
    states = (states ^ states >> 29) * _PRIME_3
    return states ^ states >> 32
