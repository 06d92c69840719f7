"""`hash` and `xxhash64`. Each value that is not null is hashed with the previous result as its seed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.hashes import murmur3, xxhash64
from sparkish.sql.functions.numeric.wide_decimals import list_unscaled_values
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import INT, LONG
from sparkish.sql.types.nested import contains_map, contains_type
from sparkish.sql.types.numbers import MAX_COMPACT_PRECISION

_SEED = 42
_Seeds = NDArray[Any]


class _Algorithm(NamedTuple):
    byte_count: int
    hash_ints: Callable[[NDArray[np.uint32], _Seeds], _Seeds]
    hash_longs: Callable[[NDArray[np.uint64], _Seeds], _Seeds]
    hash_bytes: Callable[[pa.Array, _Seeds], _Seeds]


_ALGORITHMS = {
    "hash": _Algorithm(4, murmur3.hash_ints, murmur3.hash_longs, murmur3.hash_bytes),
    "xxhash64": _Algorithm(8, xxhash64.hash_ints, xxhash64.hash_longs, xxhash64.hash_bytes),
}


@register(*_ALGORITHMS, arity=(1, None))
def resolve_hash(call: CallSite) -> Expression:
    if any(contains_map(argument.data_type) for argument in call.arguments):
        call.reject("HASH_MAP_TYPE", "a map has no hash, because equal maps may differ in order")
    if any(contains_type(argument.data_type, types.VariantType) for argument in call.arguments):
        call.reject(
            "HASH_VARIANT_TYPE", "a variant has no hash, because equal variants may differ in encoding"
        )
    if any(contains_type(argument.data_type, types.CalendarIntervalType) for argument in call.arguments):
        # Spark's interpreter and its generated code give different results.
        raise UnsupportedError(f"`{call.name}` of a calendar interval is not supported.")
    data_type = INT if call.name == "hash" else LONG
    return call.build_fallback(hash_rows, call.arguments, data_type, False, options=(call.name,))


def hash_rows(function_name: str, *arrays: pa.Array) -> pa.Array:
    algorithm = _ALGORITHMS[function_name]
    seeds = np.full(len(arrays[0]), _SEED, f"u{algorithm.byte_count}")
    for array in arrays:
        seeds = _hash_array(algorithm, array, seeds)
    return pa.array(seeds.view(f"i{algorithm.byte_count}"))


def _hash_array(algorithm: _Algorithm, array: pa.Array, seeds: _Seeds) -> _Seeds:
    if array.null_count == len(array):
        return seeds
    if array.null_count:
        is_valid, seeds = array.is_valid().to_numpy(zero_copy_only=False), seeds.copy()
        seeds[is_valid] = _hash_array(algorithm, array.drop_null(), seeds[is_valid])
        return seeds
    match array:
        case pa.StructArray():
            for field in array.flatten():
                seeds = _hash_array(algorithm, field, seeds)
            return seeds
        case pa.ListArray() | pa.LargeListArray():
            return _hash_lists(algorithm, array, seeds)
        case pa.StringArray() | pa.BinaryArray() | pa.LargeStringArray() | pa.LargeBinaryArray():
            return algorithm.hash_bytes(array, seeds)
        case pa.Decimal128Array():
            return _hash_decimals(algorithm, array, seeds)
    values = (
        array.view(pa.int32()).to_numpy()
        if array.type == pa.date32()
        else array.to_numpy(zero_copy_only=False)
    )
    if values.dtype.kind == "f":
        # Equal values have equal hashes: both zeros, and all NaNs.
        values = np.where(np.isnan(values), np.nan, values + 0).view(f"i{values.itemsize}")
    if values.itemsize == 8:
        return algorithm.hash_longs(values.view(np.uint64), seeds)
    return algorithm.hash_ints(values.astype(np.uint32), seeds)


def _hash_lists(algorithm: _Algorithm, array: pa.ListArray, seeds: _Seeds) -> _Seeds:
    offsets, seeds = array.offsets.to_numpy(), seeds.copy()
    lengths = np.diff(offsets)
    for position in range(lengths.max()):
        rows = np.flatnonzero(lengths > position)
        seeds[rows] = _hash_array(algorithm, array.values.take(offsets[rows] + position), seeds[rows])
    return seeds


def _hash_decimals(algorithm: _Algorithm, array: pa.Decimal128Array, seeds: _Seeds) -> _Seeds:
    if array.type.precision <= MAX_COMPACT_PRECISION:
        low_words = np.frombuffer(array.buffers()[1], np.uint64, 2 * (array.offset + len(array)))[::2]
        return algorithm.hash_longs(low_words[array.offset :], seeds)
    # The shortest big-endian two's complement of the digits, as in Java's `BigInteger`.
    integers = list_unscaled_values(array)
    encoded = [
        value.to_bytes(max(value, ~value).bit_length() // 8 + 1, "big", signed=True) for value in integers
    ]
    return algorithm.hash_bytes(pa.array(encoded, pa.binary()), seeds)
