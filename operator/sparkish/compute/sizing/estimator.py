"""Estimates the memory that rows use, which determines when an operator spills. All sizes are in bytes.

Every part of a value is visited, so a large field is counted at any position. An estimate depends only on the
rows, never on the allocator or on the process's resident size. A task that runs again therefore spills at the
same rows, and writes the same output.
"""

import datetime
import functools
import pickle
import sys
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import chain, islice
from types import FunctionType
from typing import Any

REFERENCE_BYTES = 8
# The cost of a dict entry, including the temporary copy while the dict is resized.
ENTRY_BYTES = 80
INT_BYTES, STR_BYTES, BYTE_STRING_BYTES, SEQUENCE_BYTES, DICT_BYTES, DICT_ITEM_BYTES = 32, 56, 40, 56, 64, 40
# One character outside ASCII can widen all the others to this many bytes.
WIDE_CHARACTER_BYTES = 4
FIXED_BYTES_BY_TYPE: dict[type, int] = {
    float: 24,
    bool: 0,
    type(None): 0,
    complex: 32,
    datetime.date: 32,
    datetime.datetime: 48,
    datetime.time: 32,
    datetime.timedelta: 40,
}
_OBJECT_BYTES, _ARRAY_BYTES = 96, 128
# A collection longer than this is measured by C-level passes over slices of it.
MAX_SHORT_LENGTH, _SLICE_LENGTH = 24, 4096
# Recording visited ids costs memory, so it is done only for long containers and from this depth on.
_MIN_TRACKED_DEPTH = 4
# Pickle cannot serialize a value that is nested deeper.
_MAX_DEPTH = 1000
_SAMPLE_LENGTH = 6
# The smallest container that `measure_once` records.
_MIN_SHARED_BYTES = 2048

# The shallow size of an object, and the values that it refers to.
_Layout = tuple[int, Collection[Any]]


def estimate_size(value: Any) -> int:
    """Return the size of `value`, including the objects that it refers to."""
    value_type: Any = type(value)
    if value_type is str:
        return STR_BYTES + len(value) * (1 if value.isascii() else WIDE_CHARACTER_BYTES)
    if value_type is int:
        return INT_BYTES + int.bit_length(value) // 8
    if value_type is bytes:
        return BYTE_STRING_BYTES + len(value)
    if value_type in FIXED_BYTES_BY_TYPE:
        return FIXED_BYTES_BY_TYPE[value_type]
    shallow_size, parts = _select_layout_function(value_type)(value)
    return shallow_size + measure_values(parts)[0] if parts else shallow_size


def measure_once(value: Any, measured_containers: dict[int, Any]) -> int:
    """Like `estimate_size`, but return 0 for a value whose id is in `measured_containers`.

    A large container is added to `measured_containers`, so that rows that share it are charged once.
    """
    if id(value) in measured_containers:
        return 0
    size = estimate_size(value)
    if size >= _MIN_SHARED_BYTES and type(value) not in (str, bytes, int, tuple):
        measured_containers[id(value)] = value
    return size


def get_layout(value: Any) -> _Layout:
    """Return the shallow size of `value`, and the values that it refers to."""
    value_type: type = type(value)
    return _select_layout_function(value_type)(value)


def estimate_total_size(values: Collection[Any]) -> int:
    """Return the total size of `values`, including a reference to each."""
    return REFERENCE_BYTES * len(values) + measure_values(values)[0]


def extrapolate_size(values: Sequence[Any]) -> int:
    """Approximate `estimate_total_size` from a sample. The caller must bound the outliers that it misses."""
    sample = values[:: (len(values) // _SAMPLE_LENGTH) | 1]
    return estimate_total_size(sample) * len(values) // len(sample)


def get_flat_size(value: Any) -> int | None:
    """Return the size of a value that refers to no others, such as a string or an array, or else None."""
    value_type: Any = type(value)
    if value_type is str or value_type is bytes or value_type is int or value_type in FIXED_BYTES_BY_TYPE:
        return estimate_size(value)
    if _select_layout_function(value_type) is _get_array_layout:
        shallow_size, parts = _get_array_layout(value)
        return None if parts else shallow_size
    return None


def measure_values(values: Collection[Any]) -> tuple[int, int]:
    """Return `(size, object_count)` for `values` and all objects that they refer to.

    The time is proportional to `object_count`. A long or deeply nested container is counted once, which
    terminates cycles.
    """
    visited: dict[int, Any] = {}
    size = object_count = 0
    pending = [(values, 0)]
    while pending:
        items, depth = pending.pop()
        if len(items) > _SLICE_LENGTH:
            iterator = iter(items)
            while items_slice := list(islice(iterator, _SLICE_LENGTH)):
                if (slice_size := _measure_scalars(items_slice)) is None:
                    pending.append((items_slice, depth))
                else:
                    size += slice_size
                    object_count += len(items_slice)
            continue
        object_count += len(items)
        if len(items) > MAX_SHORT_LENGTH:
            if (bulk_size := _measure_scalars(items)) is not None:
                size += bulk_size
                continue
            if depth < _MIN_TRACKED_DEPTH and (transposed := _transpose_records(items)):
                size += transposed[0]
                pending += [(column, depth + 1) for column in transposed[1]]
                continue
        for item in items:
            value_type: Any = type(item)
            if value_type is str:
                size += STR_BYTES + (len(item) if item.isascii() else WIDE_CHARACTER_BYTES * len(item))
            elif value_type is int:
                size += INT_BYTES + item.bit_length() // 8
            elif value_type in FIXED_BYTES_BY_TYPE:
                size += FIXED_BYTES_BY_TYPE[value_type]
            elif not visited or id(item) not in visited:
                shallow_size, parts = _select_layout_function(value_type)(item)
                size += shallow_size
                if parts and depth < _MAX_DEPTH:
                    if depth >= _MIN_TRACKED_DEPTH or len(parts) > MAX_SHORT_LENGTH:
                        visited[id(item)] = item  # The reference keeps a temporary's id from being reused.
                    pending.append((parts, depth + 1))
    return size, object_count


def _measure_scalars(items: Collection[Any]) -> int | None:
    """Return the total size of `items` if all have the same scalar type, or else None."""
    value_type = type(next(iter(items)))
    try:
        if value_type is int:
            return INT_BYTES * len(items) + sum(map(int.bit_length, items)) // 8
        if value_type is str and all(map(str.isascii, items)):
            return STR_BYTES * len(items) + sum(map(len, items))
    except TypeError:  # An item has another type.
        return None
    if value_type is bytes and len(set(map(type, items))) == 1:
        return BYTE_STRING_BYTES * len(items) + sum(map(len, items))
    if value_type in FIXED_BYTES_BY_TYPE and len(set(map(type, items))) == 1:
        return FIXED_BYTES_BY_TYPE[value_type] * len(items)
    return None


def _transpose_records(items: Collection[Any]) -> tuple[int, list[list[Any]]] | None:
    """Return the total shallow size and the columns of `items`, if all are short tuples, lists or dicts."""
    item_types = set(map(type, items))
    if not (item_types <= {tuple, list} or item_types == {dict}):
        return None
    lengths = set(map(len, items))
    if max(lengths) > MAX_SHORT_LENGTH:
        return None
    fields = list(chain.from_iterable(items))
    shallow_size, columns = SEQUENCE_BYTES * len(items) + REFERENCE_BYTES * len(fields), []
    if dict in item_types:
        shallow_size, columns = DICT_BYTES * len(items) + DICT_ITEM_BYTES * len(fields), [fields]
        fields = list(chain.from_iterable(map(dict.values, items)))
    width = lengths.pop() if len(lengths) == 1 else 1
    return shallow_size, columns + [fields[index::width] for index in range(width)]


@functools.lru_cache(maxsize=1024)
def _select_layout_function(value_type: Any) -> Callable[[Any], _Layout]:
    """Return the function that computes the layout of an instance of `value_type`."""
    if issubclass(value_type, type):
        return lambda _: (0, ())
    if value_type is int or value_type is str or value_type in FIXED_BYTES_BY_TYPE:
        return lambda scalar: (estimate_size(scalar), ())
    if value_type is bytes or value_type is bytearray:
        return lambda data: (BYTE_STRING_BYTES + len(data), ())
    if value_type is FunctionType:
        return _get_function_layout
    for base_types, get_base_layout in _CONTAINER_LAYOUTS.items():
        if issubclass(value_type, base_types):
            if value_type.__dictoffset__:  # Instances have a `__dict__`.
                return functools.partial(_get_subclass_layout, get_base_layout)
            return get_base_layout
    if isinstance(value_type.__sizeof__, FunctionType):
        return lambda value: (sys.getsizeof(value), ())
    if hasattr(value_type, "nbytes"):
        return _get_array_layout
    has_default_state = all(
        getattr(value_type, name) is getattr(object, name)
        for name in ("__new__", "__reduce_ex__", "__reduce__", "__getstate__")
    )
    if (
        has_default_state
        and value_type.__dictoffset__
        and not any(vars(base).get("__slots__") for base in value_type.__mro__)
    ):
        return _get_instance_layout
    return _get_pickled_layout


def _get_sequence_layout(items: Collection[Any]) -> _Layout:
    return SEQUENCE_BYTES + REFERENCE_BYTES * len(items), items


def _get_set_layout(items: Collection[Any]) -> _Layout:
    return 200 + 40 * len(items), items


def _get_dict_layout(mapping: dict[Any, Any]) -> _Layout:
    return DICT_BYTES + DICT_ITEM_BYTES * len(mapping), [*dict.keys(mapping), *dict.values(mapping)]


_CONTAINER_LAYOUTS: dict[Any, Callable[[Any], _Layout]] = {
    (tuple, list): _get_sequence_layout,
    (set, frozenset, deque): _get_set_layout,
    dict: _get_dict_layout,
}


def _get_subclass_layout(get_base_layout: Callable[[Any], _Layout], container: Any) -> _Layout:
    shallow_size, parts = get_base_layout(container)
    return shallow_size, [*parts, *vars(container).values()]


def _get_instance_layout(instance: Any) -> _Layout:
    attributes = instance.__dict__
    return _OBJECT_BYTES + DICT_ITEM_BYTES * len(attributes), attributes.values()


def _get_function_layout(function: FunctionType) -> _Layout:
    parts = list(function.__defaults__ or ())
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The cell is empty.
            parts.append(cell.cell_contents)
    return _OBJECT_BYTES, parts


def _get_array_layout(array: Any) -> _Layout:
    try:
        if not getattr(getattr(array, "dtype", None), "hasobject", False):
            return _ARRAY_BYTES + int(array.nbytes), ()
    except Exception:
        pass  # `nbytes` may be undefined for an instance, as it is for a sparse tensor.
    return _get_pickled_layout(array)


def _get_pickled_layout(value: Any) -> _Layout:
    """Derive a layout from the pickle reduction of `value`, the only visible state of an extension type."""
    try:
        reduction = value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        parts, state = list(reduction[1]), reduction[2] if len(reduction) > 2 else None
    except Exception:
        # An unpicklable row is valid until it is serialized, and the pickler then raises this error again.
        return sys.getsizeof(value), ()
    if state is None and any(reduction[3:5]):
        # The reduction has its items in iterators, which may support only one pass.
        state = getattr(value, "__dict__", None)
    for part in state if type(state) is tuple else [state]:
        parts += part.values() if type(part) is dict else [part]
    return _OBJECT_BYTES + REFERENCE_BYTES * len(parts), parts
