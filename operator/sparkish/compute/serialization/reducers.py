"""Reducers for standard-library objects that a script's functions use, and that do not pickle correctly."""

import functools
import random
import sys
import typing
import weakref
from collections.abc import Callable
from typing import Any

Reducer = Callable[[Any], tuple[Any, ...] | str]

CachedFunction = functools._lru_cache_wrapper


def is_importable(value: Any) -> bool:
    """Return True if another process can find `value` by its module and qualified name."""
    definition: object = None if value.__module__ == "__main__" else sys.modules.get(value.__module__)
    for name in getattr(value, "__qualname__", getattr(value, "__name__", "")).split("."):
        definition = getattr(definition, name, None)
    return definition is value


def reduce_random_generator(module_name: str, attribute: str, generator: Any) -> tuple[Any, ...]:
    """Pickle a module's global generator by reference, or every task would draw the same numbers."""
    module = sys.modules[module_name]
    if generator is getattr(module, attribute):
        return getattr, (module, attribute)
    return tuple(generator.__reduce__())


def _reduce_cached_function(function: Any) -> tuple[Any, ...]:
    # The wrapped function is created empty and filled later, so it may refer back to its wrapper.
    attributes = {name: value for name, value in vars(function).items() if name != "cache_parameters"}
    parameters = function.cache_parameters()
    return (
        make_cached_function,
        (function.__wrapped__, parameters["maxsize"], parameters["typed"]),
        attributes,
    )


def make_cached_function(function: Callable[..., Any], max_size: int | None, typed: bool) -> Any:
    """Rebuild an `lru_cache` wrapper. Stored pickle files refer to this function by name."""
    return functools.lru_cache(max_size, typed)(function)


def _reduce_cached_property(descriptor: Any) -> tuple[Any, ...]:
    # In Python 3.11 the descriptor contains a lock, which cannot be pickled.
    return functools.cached_property, (descriptor.func,), {"attrname": descriptor.attrname}


def _reduce_weak_key_dictionary(dictionary: Any) -> tuple[Any, ...]:
    # `singledispatch` stores its cache in a WeakKeyDictionary.
    return weakref.WeakKeyDictionary, (), None, None, iter(list(dictionary.items()))


def _reduce_new_type(new_type: Any) -> tuple[Any, ...]:
    return (
        typing.NewType,
        (new_type.__qualname__, new_type.__supertype__),
        {"__module__": new_type.__module__},
    )


def _reduce_type_parameter(parameter: Any) -> tuple[Any, ...]:
    return type(parameter), (parameter.__name__,)


def _reduce_type_alias(alias: Any) -> tuple[Any, ...]:
    # An alias cannot be built in two steps, as a recursive one would need: inner references become strings.
    is_recursive = alias.__name__ in repr(alias.__value__)
    alias_type: Callable[..., Any] = type(alias)
    constructor = functools.partial(alias_type, type_params=alias.__type_params__)
    return constructor, (alias.__name__, repr(alias.__value__) if is_recursive else alias.__value__)


def _reduce_by_value_in_script(reducer: Reducer, value: Any) -> tuple[Any, ...] | str:
    """Pickle `value` by name if it is importable, or else by value with `reducer`."""
    return typing.cast(str, value.__reduce__()) if is_importable(value) else reducer(value)


# These types pickle by name, which fails for the driver's `__main__` and for local definitions.
_NAMED_TYPES: dict[type, Reducer] = {
    CachedFunction: _reduce_cached_function,
    typing.NewType: _reduce_new_type,
    typing.ParamSpec: _reduce_type_parameter,
    typing.TypeVarTuple: _reduce_type_parameter,
}
if sys.version_info >= (3, 12):
    _NAMED_TYPES[typing.TypeAliasType] = _reduce_type_alias

STANDARD_REDUCERS: dict[type, Reducer] = {
    random.Random: functools.partial(reduce_random_generator, "random", "_inst"),
    functools.cached_property: _reduce_cached_property,
    weakref.WeakKeyDictionary: _reduce_weak_key_dictionary,
    **{
        named_type: functools.partial(_reduce_by_value_in_script, reducer)
        for named_type, reducer in _NAMED_TYPES.items()
    },
}
