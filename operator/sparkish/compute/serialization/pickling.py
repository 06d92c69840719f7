"""Extends cloudpickle with `STANDARD_REDUCERS`, and preserves each function's file name for tracebacks."""

import io
import pickle
import sys
from collections.abc import Callable, Mapping
from functools import partial
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

import cloudpickle

from sparkish.compute.serialization.reducers import (
    STANDARD_REDUCERS,
    Reducer,
    is_importable,
    reduce_random_generator,
)

if TYPE_CHECKING:
    from _typeshed import SupportsWrite

Reducers = Mapping[type, Reducer]

_NUMPY_RANDOM = "numpy.random.mtrand"
_SCALAR_TYPES = frozenset({int, float, str, bytes, bool, type(None)})


def _reduce_code(code: CodeType) -> tuple[Any, ...]:
    # Not marshal, whose bytes vary with reference counts and would change the checksums of map outputs.
    return _make_code, (*cloudpickle.Pickler.dispatch_table[CodeType](code), "".join(code.co_filename))


def _make_code(constructor: Callable[..., CodeType], fields: tuple[Any, ...], filename: str) -> CodeType:
    """Rebuild a code object. Stored pickle files refer to this function by name."""
    return constructor(*fields).replace(co_filename=filename)


class _DispatchTable:
    """Caches a flat copy of cloudpickle's dispatch table, with this module's reducers added.

    The original is a ChainMap, which is slow to look up for every object and slow to flatten for every
    pickler.
    """

    def __init__(self) -> None:
        self._cache: tuple[object, dict[type, Reducer]] = None, {}

    def get_reducers(self) -> dict[type, Reducer]:
        """Return the table. Rebuild it if `copyreg` has changed, or NumPy has been imported."""
        cloudpickle_reducers, copyreg_reducers = cloudpickle.Pickler.dispatch_table.maps
        # None until NumPy has imported that module.
        random_state_type = getattr(sys.modules.get(_NUMPY_RANDOM), "RandomState", None)
        version, table = self._cache
        if version != (copyreg_reducers, random_state_type):
            version = dict(copyreg_reducers), random_state_type
            table = {**STANDARD_REDUCERS, **copyreg_reducers, **cloudpickle_reducers, CodeType: _reduce_code}
            if random_state_type is not None:
                table[random_state_type] = partial(reduce_random_generator, _NUMPY_RANDOM, "_rand")
            self._cache = version, table
        return table


_dispatch_table = _DispatchTable()
# Functions of Sparkish and cloudpickle that are known to pickle by name. Every closure refers to about ten of
# them, and cloudpickle's own check is slow.
_engine_functions: set[FunctionType] = set()


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """The pickler for closures and rows. `reducers` adds to or overrides the dispatch table."""

    def __init__(self, file: "SupportsWrite[bytes]", reducers: Reducers | None = None) -> None:
        table = _dispatch_table.get_reducers()
        self.dispatch_table = {**table, **reducers} if reducers else table
        super().__init__(file, pickle.HIGHEST_PROTOCOL)

    def reducer_override(self, value: Any) -> Any:
        if type(value) is FunctionType:
            if value in _engine_functions:
                return NotImplemented
            if str(value.__module__).startswith(("sparkish.", "cloudpickle.")) and is_importable(value):
                _engine_functions.add(value)
        elif value is partial or value is range or not issubclass(type(value), type):
            return NotImplemented
        return super().reducer_override(value)


def dumps(value: object, reducers: Reducers | None = None) -> bytes:
    """Return the pickle of `value`, as `Pickler` writes it with `reducers`."""
    # The result of most short tasks. Constructing a Pickler takes ten times as long as this.
    if type(value) is list and len(value) == 1 and type(value[0]) in _SCALAR_TYPES:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    file = io.BytesIO()
    Pickler(file, reducers).dump(value)
    return file.getvalue()
