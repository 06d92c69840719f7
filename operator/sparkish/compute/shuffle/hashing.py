"""A hash of keys that is the same in every process, so that equal keys go to the same partition.

Python's hash of `None` and NaN is derived from an address, and that of a string depends on the process's hash
seed. For keys whose Python hash is deterministic in PySpark's workers, this hash equals PySpark's, so those
keys go to the same partitions.
"""

import _imp
import enum
import functools
import os
import pickle
import sys
from collections.abc import Callable, Hashable
from datetime import date, datetime, time, timedelta
from types import BuiltinFunctionType, FunctionType
from typing import Any, NoReturn

from sparkish.compute.serialization.pickling import dumps

# Workers run with `PYTHONHASHSEED=0`. A driver may have any seed.
_IS_HASH_SEED_ZERO = not sys.flags.hash_randomization
NATIVELY_HASHED_TYPES = frozenset({int, bool, str, bytes} if _IS_HASH_SEED_ZERO else {int, bool})


class UnportableKeyError(TypeError):
    """Raised for a key whose hash could differ between processes. The task is not retried."""

    retryable = False


def portable_hash(x: Any) -> int:
    """The default `partitionFunc`. Equal keys have equal hashes on every executor and in the driver."""
    key_type: Any = type(x)
    if key_type in NATIVELY_HASHED_TYPES:
        return hash(x)
    if key_type.__hash__ is not tuple.__hash__:
        return _compute_stable_hash(x)
    combined_hash = 0x345678
    for item in x:
        item_hash = hash(item) if type(item) in NATIVELY_HASHED_TYPES else portable_hash(item)
        combined_hash = (combined_hash ^ item_hash) * 1000003 & sys.maxsize
    return combined_hash ^ len(x)


def _compute_stable_hash(key: Any) -> int:
    """Return what `hash(key)` returns with a zero seed, but independent of any address."""
    key_type: type = type(key)
    return _select_hasher(key_type)(key)


class _StableHashProxy:
    """Has the stable hash of `item`, so that Python's own code can combine the hashes of a container."""

    def __init__(self, item: Any) -> None:
        self._hash = _compute_stable_hash(item)

    def __hash__(self) -> int:
        return self._hash


def _hash_bytes(data: Any) -> int:
    # `source_hash` is the function that Python uses for bytes, but it takes the seed as an argument.
    return int.from_bytes(_imp.source_hash(0, bytes(data)), "little", signed=True) if data else 0


def _hash_string(text: str) -> int:
    """Hash the bytes of the narrowest fixed-width encoding of `text`, as CPython stores it."""
    max_code_point = ord(max(text, default="\0"))
    encoding = (
        "latin-1" if max_code_point < 0x100 else "utf-16-le" if max_code_point < 0x10000 else "utf-32-le"
    )
    return _hash_bytes(text.encode(encoding, "surrogatepass"))


def _hash_number(number: Any) -> int:
    """Return `hash(number)`, or 0 for NaN."""
    return hash(number) if number == number else 0


def _hash_date(value: date) -> int:
    return _hash_bytes(date.__reduce__(value)[1][0])


def _hash_datetime_or_time(value: datetime | time) -> int:
    if value.utcoffset() is not None:
        return hash(value)
    key_type = datetime if isinstance(value, datetime) else time
    return _hash_bytes(key_type.__reduce_ex__(value, 2)[1][0])


def _hash_qualified_name(definition: Any) -> int:
    return _compute_stable_hash(definition.__qualname__)


_HASHERS_BY_METHOD: dict[Any, Callable[[Any], int]] = {
    int.__hash__: hash,
    timedelta.__hash__: hash,
    float.__hash__: _hash_number,
    complex.__hash__: _hash_number,
    str.__hash__: hash if _IS_HASH_SEED_ZERO else _hash_string,
    bytes.__hash__: hash if _IS_HASH_SEED_ZERO else _hash_bytes,
    date.__hash__: hash if _IS_HASH_SEED_ZERO else _hash_date,
    datetime.__hash__: hash if _IS_HASH_SEED_ZERO else _hash_datetime_or_time,
    time.__hash__: hash if _IS_HASH_SEED_ZERO else _hash_datetime_or_time,
    tuple.__hash__: lambda items: hash(tuple([_StableHashProxy(item) for item in items])),
    frozenset.__hash__: lambda items: hash(frozenset([_StableHashProxy(item) for item in items])),
    range.__hash__: lambda numbers: hash((len(numbers), *numbers[:2])),
    enum.Enum.__hash__: lambda member: _compute_stable_hash(member._name_),
}


@functools.lru_cache(maxsize=1024)
def _select_hasher(key_type: type) -> Callable[[Any], int]:
    """Return the function that computes the stable hash of an instance of `key_type`."""
    method: Any = key_type.__hash__
    package_name = key_type.__module__.partition(".")[0]
    if key_type is type(None):
        return lambda _: 0
    if method is None:
        return hash  # Raises Python's own error.
    if package_name == "numpy":
        return _hash_numpy_scalar
    if package_name == "pandas" and issubclass(key_type, (datetime, timedelta)):
        return _hash_datetime_or_time if key_type.__name__ == "Timestamp" else _hash_number
    if package_name in ("decimal", "fractions"):
        return _hash_number
    if package_name == "pathlib":
        return lambda path: _compute_stable_hash(os.fspath(path).lower())
    if method in _HASHERS_BY_METHOD:
        return _HASHERS_BY_METHOD[method]
    if issubclass(key_type, (type, FunctionType, BuiltinFunctionType)):
        return _hash_qualified_name
    if isinstance(method, FunctionType):
        return _CustomHasher(key_type, method)
    return _reject_key


def _hash_numpy_scalar(scalar: Any) -> int:
    """Hash `scalar` like the Python value that it equals."""
    if not hasattr(scalar, "item"):
        _reject_key(scalar)
    if scalar.dtype.kind in "mM":
        scalar = scalar.astype(f"{scalar.dtype.kind}8[us]")
    python_value = scalar.item()
    return _hash_number(scalar) if type(python_value) is type(scalar) else portable_hash(python_value)


def _reject_key(key: Any) -> NoReturn:
    raise UnportableKeyError(
        f"A {type(key).__qualname__} cannot be a key, because its hash may differ from one process to "
        "another. Use strings, numbers, dates, enums, tuples or frozen dataclasses, or give the class an "
        "__eq__ and a __hash__ that calls hash() on a tuple of its fields."
    )


class _CustomHasher:
    """Makes a `__hash__` that is written in Python, such as a dataclass's, the same in every process.

    It runs `method` with the global name `hash` bound to `_compute_stable_hash`.
    """

    def __init__(self, key_type: type, method: FunctionType) -> None:
        namespace = {**method.__globals__, "hash": _compute_stable_hash}
        self._method = FunctionType(method.__code__, namespace, None, method.__defaults__, method.__closure__)
        self._has_indirect_hash_call = _has_indirect_hash_call(key_type, method)
        # Whether a key and its unpickled copy have had equal hashes, which rules out a hash of the address.
        self._is_verified = False

    def __call__(self, key: Any) -> int:
        """Return the hash of `key`. Raise `UnportableKeyError` if it could still differ between processes."""
        key_hash: int = self._method(key)
        if not self._is_verified:
            if self._method(pickle.loads(dumps(key))) != key_hash:
                _reject_key(key)
            self._is_verified = True
        if self._has_indirect_hash_call and not _is_native_hash_stable(_list_fields(key)):
            _reject_key(key)
        return key_hash if key_hash.bit_length() < 64 else hash(key_hash)


def _is_native_hash_stable(value: Any) -> bool:
    """Return whether Python's own hash equals the stable hash for every hashable leaf of `value`."""
    if isinstance(value, dict):
        return all(_is_native_hash_stable(item) for item in value.values())
    if isinstance(value, (list, tuple, set)):
        return all(_is_native_hash_stable(item) for item in value)
    return not isinstance(value, Hashable) or hash(value) == _compute_stable_hash(value)


def _list_fields(key: Any) -> list[Any]:
    """Return the attribute dicts of `key`, and the items that it inherits from a built-in base class."""
    # The state is None, a dict, or a pair of those if there are slots.
    state = object.__getstate__(key)
    attribute_dicts = [
        attributes for attributes in (state if isinstance(state, tuple) else [state]) if attributes
    ]
    base_items = key if isinstance(key, (tuple, frozenset)) else [str(key)] if isinstance(key, str) else ()
    return [*attribute_dicts, *base_items]


def _has_indirect_hash_call(key_type: type, method: FunctionType) -> bool:
    """Return whether `method` or the constructor may call Python's own hash through other code."""
    pending = [(name, method) for name in (*method.__code__.co_names, "__init__", "__post_init__")]
    visited = set()
    while pending:
        name, caller = pending.pop()
        if name == "__hash__" or (name == "hash" and caller is not method):
            return True
        callee = getattr(key_type, name, caller.__globals__.get(name))
        callee = getattr(callee, "fget", getattr(callee, "func", callee))  # Properties, cached or not.
        if isinstance(callee, FunctionType) and callee not in visited:
            visited.add(callee)
            pending += [(inner_name, callee) for inner_name in callee.__code__.co_names]
    return False
