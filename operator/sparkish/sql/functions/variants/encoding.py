"""Version 1 of Parquet's variant encoding.

A decoded value is a dict, a list, None for a variant null, a bool, int, float, Decimal, str or bytes, or a
`TypedScalar`.
"""

import functools
import itertools
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from pyspark.sql.types import DataType

from sparkish.sql.errors import EvaluationError
from sparkish.sql.types.constants import DATE, FLOAT, TIMESTAMP, TIMESTAMP_NTZ

# The value and the metadata, which holds the keys of objects.
Variant = tuple[bytes, bytes]

MISSING = object()

# The rows of a column mostly repeat a few sets of keys.
_CACHED_SHAPE_COUNT = 64
_BYTES = [bytes([value]) for value in range(256)]
_VERSION = 1
# The low two bits of a value's first byte.
_PRIMITIVE, _SHORT_STRING, _OBJECT, _ARRAY = range(4)
_MAX_SHORT_STRING_BYTES = 63
# Primitive type ids, which are the other six bits.
_CONSTANTS = (None, True, False)
_INTEGER_SIZES = {3: 1, 4: 2, 5: 4, 6: 8}
# By the number of bytes that an integer needs, minus one.
_INTEGER_IDS = (3, 4, 5, 5, 6, 6, 6, 6)
_DOUBLE_ID, _BINARY_ID, _STRING_ID = 7, 15, 16
# The size in bytes, and the maximum precision.
_DECIMAL_LAYOUTS = {8: (4, 9), 9: (8, 18), 10: (16, 38)}
_DECIMAL_IDS = {
    digit_count: type_id
    for type_id, (_, precision) in reversed(_DECIMAL_LAYOUTS.items())
    for digit_count in range(precision + 1)
}
_TYPED_LAYOUTS: dict[int, tuple[DataType, str]] = {
    11: (DATE, "<i"),
    12: (TIMESTAMP, "<q"),
    13: (TIMESTAMP_NTZ, "<q"),
    14: (FLOAT, "<f"),
}
TYPED_SCALAR_TYPES = [data_type for data_type, _ in _TYPED_LAYOUTS.values()]


@dataclass(frozen=True)
class TypedScalar:
    """A value of one of `TYPED_SCALAR_TYPES`, which its Python class does not identify."""

    data_type: DataType
    value: Any


def encode_variant(value: Any) -> Variant:
    key_ids: dict[str, int] = {}
    data = _encode_value(value, key_ids)
    return data, _encode_metadata(tuple(key_ids))


def decode_variant(variant: Variant, path: Sequence[str | int] = ()) -> Any:
    """Return the value at the keys and indexes `path`, or `MISSING`. Other values are not decoded."""
    data, metadata = variant
    try:
        keys, position = _decode_metadata(metadata), 0
        for segment in path:
            is_key = isinstance(segment, str)
            if data[position] & 3 != (_OBJECT if is_key else _ARRAY):
                return MISSING
            ids, start, offsets = _read_index(data, position)
            members: Sequence[str | int] = [keys[key_id] for key_id in ids] if is_key else range(len(offsets))
            if segment not in members:
                return MISSING
            position = start + offsets[members.index(segment)]
        return _decode_value(data, position, keys)
    except (LookupError, ValueError, struct.error) as error:
        raise EvaluationError("MALFORMED_VARIANT", f"The bytes of a variant are invalid: {error}.") from None


@functools.lru_cache(maxsize=_CACHED_SHAPE_COUNT)
def _encode_metadata(keys: tuple[str, ...]) -> bytes:
    texts = [key.encode(errors="replace") for key in keys]
    offsets = [0, *itertools.accumulate(map(len, texts))]
    size = _get_unsigned_size(max(len(texts), offsets[-1]))
    return bytes([_VERSION | size - 1 << 6]) + _pack_unsigned([len(texts), *offsets], size) + b"".join(texts)


@functools.lru_cache(maxsize=_CACHED_SHAPE_COUNT)
def _decode_metadata(metadata: bytes) -> list[str]:
    if metadata[0] & 0x0F != _VERSION:
        raise ValueError("unknown version")
    size = (metadata[0] >> 6) + 1
    (key_count,) = _unpack_unsigned(metadata, 1, 1, size)
    offsets = _unpack_unsigned(metadata, 1 + size, key_count + 1, size)
    texts = metadata[1 + size * (key_count + 2) :]
    return [_read_bytes(texts, start, end - start).decode() for start, end in itertools.pairwise(offsets)]


def _encode_value(value: Any, key_ids: dict[str, int]) -> bytes:
    value_class = type(value)
    payload: bytes
    if value_class is str:
        text: bytes = value.encode(errors="replace")
        if len(text) <= _MAX_SHORT_STRING_BYTES:
            return _BYTES[len(text) << 2 | _SHORT_STRING] + text
        type_id, payload = _STRING_ID, struct.pack("<I", len(text)) + text
    elif value_class is int:
        type_id = _INTEGER_IDS[(value if value >= 0 else ~value).bit_length() // 8]
        payload = value.to_bytes(_INTEGER_SIZES[type_id], "little", signed=True)
    elif value_class is dict:
        return _encode_object(value, key_ids)
    elif value_class is list:
        return _encode_array([_encode_value(item, key_ids) for item in value])
    else:
        type_id, payload = _encode_primitive(value)
    return _BYTES[type_id << 2 | _PRIMITIVE] + payload


def _encode_array(items: list[bytes]) -> bytes:
    offsets = [0, *itertools.accumulate(map(len, items))]
    is_large, offset_size = len(items) > 0xFF, _get_unsigned_size(offsets[-1])
    header = _BYTES[is_large << 4 | offset_size - 1 << 2 | _ARRAY]
    count = len(items).to_bytes(4 if is_large else 1, "little")
    return b"".join([header, count, _pack_unsigned(offsets, offset_size), *items])


def _encode_object(fields: dict[str, Any], key_ids: dict[str, int]) -> bytes:
    """The values keep their order, and the index that precedes them is sorted by key."""
    ids, offsets, data = [], [], bytearray()
    for key, item in fields.items():
        ids.append(key_ids.setdefault(key, len(key_ids)))
        offsets.append(len(data))
        data += _encode_value(item, key_ids)
    offset_size = _get_unsigned_size(len(data))
    order, prefix = _encode_object_prefix(tuple(fields), tuple(ids), offset_size)
    return prefix + _pack_unsigned([*map(offsets.__getitem__, order), len(data)], offset_size) + data


@functools.lru_cache(maxsize=_CACHED_SHAPE_COUNT)
def _encode_object_prefix(
    keys: tuple[str, ...], ids: tuple[int, ...], offset_size: int
) -> tuple[list[int], bytes]:
    """Return the indexes of `keys` in sorted order, and the bytes of their object before the offsets."""
    order = sorted(range(len(keys)), key=lambda index: keys[index].encode("utf-16-be", "replace"))
    is_large, id_size = len(keys) > 0xFF, _get_unsigned_size(max(ids, default=0))
    header = _BYTES[is_large << 6 | id_size - 1 << 4 | offset_size - 1 << 2 | _OBJECT]
    count = len(keys).to_bytes(4 if is_large else 1, "little")
    return order, header + count + _pack_unsigned([ids[index] for index in order], id_size)


def _encode_primitive(value: Any) -> tuple[int, bytes]:
    match value:
        case None | bool():
            return _CONSTANTS.index(value), b""
        case float():
            return _DOUBLE_ID, struct.pack("<d", value)
        case Decimal():
            sign, digits, exponent = value.as_tuple()
            scale, unscaled = -int(exponent), int(Decimal((sign, digits, 0)))
            type_id = _DECIMAL_IDS[max(len(digits), scale)]
            return type_id, bytes([scale]) + unscaled.to_bytes(
                _DECIMAL_LAYOUTS[type_id][0], "little", signed=True
            )
        case bytes():
            return _BINARY_ID, struct.pack("<I", len(value)) + value
    type_id = next(key for key, (data_type, _) in _TYPED_LAYOUTS.items() if data_type == value.data_type)
    return type_id, struct.pack(_TYPED_LAYOUTS[type_id][1], value.value)


def _decode_value(data: bytes, position: int, keys: list[str]) -> Any:
    header, basic_type = divmod(data[position], 4)
    if basic_type == _PRIMITIVE:
        return _decode_primitive(data, position + 1, header)
    if basic_type == _SHORT_STRING:
        return _read_bytes(data, position + 1, header).decode()
    ids, start, offsets = _read_index(data, position)
    items = [_decode_value(data, start + offset, keys) for offset in offsets]
    if basic_type == _ARRAY:
        return items
    return {keys[key_id]: item for key_id, item in zip(ids, items, strict=True)}


def _read_index(data: bytes, position: int) -> tuple[Sequence[int], int, Sequence[int]]:
    """Return the key ids of the object or array at `position`, the start of its values, and their offsets."""
    header, basic_type = divmod(data[position], 4)
    is_object = basic_type == _OBJECT
    count_size = 4 if header >> (4 if is_object else 2) & 1 else 1
    id_size, offset_size = (header >> 2 & 3) + 1, (header & 3) + 1
    (count,) = _unpack_unsigned(data, position + 1, 1, count_size)
    ids = _unpack_unsigned(data, position + 1 + count_size, count * is_object, id_size)
    position += 1 + count_size + len(ids) * id_size
    return ids, position + (count + 1) * offset_size, _unpack_unsigned(data, position, count, offset_size)


def _decode_primitive(data: bytes, position: int, type_id: int) -> Any:
    if type_id in _INTEGER_SIZES:
        return int.from_bytes(_read_bytes(data, position, _INTEGER_SIZES[type_id]), "little", signed=True)
    if type_id == _DOUBLE_ID:
        return struct.unpack_from("<d", data, position)[0]
    if type_id in _DECIMAL_LAYOUTS:
        unscaled = int.from_bytes(
            _read_bytes(data, position + 1, _DECIMAL_LAYOUTS[type_id][0]), "little", signed=True
        )
        return Decimal(f"{unscaled}e-{data[position]}")
    if type_id in _TYPED_LAYOUTS:
        data_type, layout = _TYPED_LAYOUTS[type_id]
        return TypedScalar(data_type, struct.unpack_from(layout, data, position)[0])
    if type_id in (_BINARY_ID, _STRING_ID):
        payload = _read_bytes(data, position + 4, struct.unpack_from("<I", data, position)[0])
        return payload.decode() if type_id == _STRING_ID else payload
    return _CONSTANTS[type_id]


def _get_unsigned_size(value: int) -> int:
    return (value.bit_length() + 7) // 8 or 1


def _pack_unsigned(values: list[int], size: int) -> bytes:
    return bytes(values) if size == 1 else b"".join([value.to_bytes(size, "little") for value in values])


def _unpack_unsigned(data: bytes, position: int, count: int, size: int) -> Sequence[int]:
    packed = _read_bytes(data, position, count * size)
    if size == 1:
        return packed
    return [int.from_bytes(packed[start : start + size], "little") for start in range(0, len(packed), size)]


def _read_bytes(data: bytes, position: int, size: int) -> bytes:
    if position + size > len(data):
        raise ValueError("a value is truncated")
    return data[position : position + size]
