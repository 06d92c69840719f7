"""Serializes user functions, and names the variable that cannot be pickled when that fails."""

import functools
import inspect
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType, MethodType
from typing import Any

from sparkish.compute.serialization.pickling import dumps
from sparkish.compute.serialization.reducers import STANDARD_REDUCERS, CachedFunction, is_importable
from sparkish.errors import ClosureError


class _SerializationState(threading.local):
    # The list of the innermost `track_references` block on this thread.
    references: list[object] | None = None


# Thread-local, because `__reduce__` has no access to its pickler, which user code may have created itself.
_serialization_state = _SerializationState()


def register_reference(value: object) -> None:
    """Keep `value` alive as long as the plan whose pickle refers to it. Call this from `__reduce__`."""
    if _serialization_state.references is not None:
        _serialization_state.references.append(value)


@contextmanager
def track_references(describe_subject: Callable[[], str]) -> Iterator[list[object]]:
    """Yield a list that collects the values passed to `register_reference` in the block.

    A pickling error in the block becomes a `ClosureError`, whose subject is the result of `describe_subject`.
    """
    outer_references, references = _serialization_state.references, list[object]()
    _serialization_state.references = references
    try:
        yield references
    except OSError:
        raise
    except Exception as error:
        raise ClosureError(f"{describe_subject()} cannot be serialized for the executors: {error}") from None
    finally:
        _serialization_state.references = outer_references


def serialize_closure(value: object) -> tuple[bytes, list[object]]:
    """Return `(pickle, references)`: the pickle of `value`, and the objects that must outlive it."""
    with track_references(lambda: find_unpicklable_reference(value)) as references:
        return _dump_closure(value), references


def _dump_closure(value: object) -> bytes:
    """Pickle `value`. If it reaches a script's cached function, pickle it again with `dump_with_caches`."""
    has_cached_functions = False

    def reduce_cached_function(function: Any) -> tuple[Any, ...] | str:
        nonlocal has_cached_functions
        has_cached_functions |= not is_importable(function)
        return STANDARD_REDUCERS[CachedFunction](function)

    data = dumps(value, {CachedFunction: reduce_cached_function})
    if not has_cached_functions:
        return data
    from sparkish.compute.serialization.function_caches import dump_with_caches

    return dump_with_caches(value)


def find_unpicklable_reference(value: object) -> str:
    """Follow unpicklable references from `value`, and describe the last one that has a name."""
    description = "A function or value of this job"
    visited_ids = {id(value)}
    while True:
        for label, referent in _list_referents(value):
            if id(referent) not in visited_ids and not _can_pickle(referent):
                visited_ids.add(id(referent))
                value, description = referent, label or description
                break
        else:
            return description


def _list_referents(value: Any) -> Iterator[tuple[str, object]]:
    """Yield `(label, referent)` for each object that `value` refers to. An unnamed one has an empty label."""
    if isinstance(value, FunctionType):
        code = value.__code__
        location = f"{value.__name__} ({os.path.basename(code.co_filename)}, line {code.co_firstlineno})"
        for name, referent in _get_variables(value).items():
            yield f"The variable `{name}` ({type(referent).__name__}), which {location} uses,", referent
    elif isinstance(value, CachedFunction):
        yield "", value.__wrapped__
    elif isinstance(value, MethodType):
        yield f"The object that {value.__qualname__} belongs to", value.__self__
    elif isinstance(value, functools.partial):
        yield from (("", referent) for referent in (value.func, *value.args, *value.keywords.values()))
    elif isinstance(value, (tuple, list)):
        yield from (("", referent) for referent in value)
    elif inspect.getattr_static(value, "__reduce__") is object.__reduce__:
        for name, referent in getattr(value, "__dict__", {}).items():
            yield f"The attribute `{name}` ({type(referent).__name__}) of a {type(value).__name__}", referent


def _get_variables(function: FunctionType) -> dict[str, object]:
    """Return the globals, nonlocals and parameter defaults of `function`, by name."""
    defaults = {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}
    try:
        closure_variables = inspect.getclosurevars(function)
    except ValueError:  # A variable of the enclosing function has no value yet.
        return defaults
    return {**closure_variables.globals, **closure_variables.nonlocals, **defaults}


def _can_pickle(value: object) -> bool:
    try:
        dumps(value)
    except Exception:
        return False
    return True
