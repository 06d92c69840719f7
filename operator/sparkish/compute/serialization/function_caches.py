"""Gives a script's `functools.cache` and `lru_cache` functions one cache per worker, like a module's.

Each such function is pickled separately from the closure that uses it, and a worker loads that pickle once.
The pickle's digest is its version: a redefinition, or a change to a captured value, starts an empty cache.
The mutable variables that the function uses persist with it. If other code uses one too, and a task modifies
it, the next task loads the pickle again.
"""

import copyreg
import dis
import hashlib
import io
import itertools
import os
import pickle
from collections.abc import Iterable, Mapping
from contextlib import suppress
from operator import itemgetter
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from sparkish.compute.serialization.immutability import is_immutable
from sparkish.compute.serialization.pickling import Pickler, dumps
from sparkish.compute.serialization.reducers import STANDARD_REDUCERS, CachedFunction, is_importable

# Bounds the memory that a function uses when it is redefined repeatedly, as in a notebook.
_MAX_DEFINITIONS_PER_NAME = 8

# The definition's id, and an index into its pickled list: the function, then its mutable variables.
_Reference = tuple[bytes, int]

_definition_ids: WeakKeyDictionary[Any, bytes] = WeakKeyDictionary()
# In a worker: each definition, by name and id, least recently used first.
_loaded_definitions: dict[str, dict[bytes, "_LoadedDefinition"]] = {}


class _Definition(NamedTuple):
    """The separate pickle of one cached function, as the driver sends it."""

    name: str
    id: bytes
    # The SHA-256 of `data` and of the dependencies' digests.
    digest: bytes
    # The pickle of `(objects, script_classes)`.
    data: bytes
    dependency_ids: list[bytes]
    # The indexes of the variables that the rest of the closure also uses.
    shared_indexes: list[int]


class _ReferencePickler(Pickler):
    """Writes a persistent id for each object whose `id` is in `references`."""

    def __init__(self, file: io.BytesIO, references: Mapping[int, _Reference]) -> None:
        self._references = references
        super().__init__(file)

    def persistent_id(self, value: object) -> _Reference | None:
        return self._references.get(id(value))


class _ReferenceUnpickler(pickle.Unpickler):
    """Resolves persistent ids in `objects`, which has the loaded objects of each definition by id."""

    def __init__(self, data: bytes, objects: Mapping[bytes, list[object]]) -> None:
        super().__init__(io.BytesIO(data))
        self._objects = objects

    def persistent_load(self, reference: _Reference) -> object:
        return self._objects[reference[0]][reference[1]]


class _LoadedDefinition:
    """A definition that a worker has unpickled, with the state that decides whether a task may reuse it."""

    def __init__(self, definition: _Definition, objects: Mapping[bytes, list[object]]) -> None:
        self.objects, classes = _ReferenceUnpickler(definition.data, objects).load()
        self._digest = definition.digest
        self._dependencies = {key: objects[key] for key in definition.dependency_ids}
        self._class_attributes = [(script_class, dict(vars(script_class))) for script_class in classes]
        self._initial_hashes = list(map(_hash_state, self.objects[1:]))
        self._shared_indexes = set(definition.shared_indexes)

    def prepare_for_reuse(self, definition: _Definition, objects: Mapping[bytes, list[object]]) -> bool:
        """Restore class attributes. Return False if the function could behave unlike a fresh copy."""
        if definition.digest != self._digest or any(
            objects.get(key) is not dependency for key, dependency in self._dependencies.items()
        ):
            return False
        # A worker has one object per class, whose attributes each closure that contains it overwrites.
        for script_class, attributes in self._class_attributes:
            for name, value in attributes.items():
                if vars(script_class).get(name) is not value:
                    setattr(script_class, name, value)
        self._shared_indexes.update(definition.shared_indexes)
        return all(
            _hash_state(self.objects[index]) == self._initial_hashes[index - 1]
            for index in self._shared_indexes
        )


def _hash_state(value: object) -> object:
    """Return a digest of the pickle of `value`, or a unique object if it cannot be pickled."""
    try:
        return hashlib.sha256(dumps(value)).digest()
    except Exception:  # A task stored an unpicklable object in it.
        return object()


def dump_with_caches(root: object) -> bytes:
    """Pickle `root` so that the cached functions it reaches keep their caches between tasks."""
    contents = _find_contents(root)
    for value in contents.values():
        if isinstance(value, type) and value.__module__ == "__main__":
            # Pickling the first instance stores this list in the class, which would change the digest.
            copyreg._slotnames(value)  # type: ignore[attr-defined]
    functions = sorted(_select_cached_functions(contents), key=_get_name)
    reachable = {function: _find_contents(function) for function in functions}
    definitions: dict[Any, _Definition] = {}
    references: dict[Any, dict[int, _Reference]] = {}
    # A function reaches more cached functions than its dependencies do, so those come first.
    for function in sorted(functions, key=lambda cached: len(_select_cached_functions(reachable[cached]))):
        other_contents = _find_contents(root, excluded_function=function)
        classes = _select_script_classes(reachable[function])
        if _has_shared_assignment(reachable[function], other_contents, classes):
            continue
        # Functions that refer to each other each get a private copy of the other.
        dependencies = [
            other
            for other in definitions
            if id(function) not in reachable[other]
            and not reachable[function].keys().isdisjoint(references[other])
        ]
        objects = [function, *_list_mutable_variables(function.__wrapped__, reachable[function])]
        data = _dump_with_references((objects, classes), [references[other] for other in dependencies])
        digest = hashlib.sha256(data)
        for other in dependencies:
            digest.update(definitions[other].digest)
        definition_id = _definition_ids.setdefault(function, os.urandom(16))
        # Sharing a variable with a function that it does not call changes its pickle. A different id lets a
        # worker keep both versions.
        for other in dependencies:
            if id(other) not in reachable[function]:
                definition_id += _get_name(other).encode()
        dependency_ids = [definitions[other].id for other in dependencies]
        shared_indexes = [index for index in range(1, len(objects)) if id(objects[index]) in other_contents]
        definitions[function] = _Definition(
            _get_name(function), definition_id, digest.digest(), data, dependency_ids, shared_indexes
        )
        references[function] = {id(value): (definition_id, index) for index, value in enumerate(objects)}
    closure = _PickledClosure(list(definitions.values()), _dump_with_references(root, references.values()))
    return pickle.dumps(closure, pickle.HIGHEST_PROTOCOL)


class _PickledClosure(NamedTuple):
    """Unpickles as the closure in `data`, with its cached functions taken from the worker's definitions."""

    definitions: list[_Definition]
    data: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_closure, (self.definitions, self.data)


def _load_closure(definitions: list[_Definition], data: bytes) -> object:
    """Unpickle the closure in `data`. Load those of `definitions` that the worker cannot reuse."""
    objects: dict[bytes, list[object]] = {}
    for definition in definitions:
        versions = _loaded_definitions.setdefault(definition.name, {})
        loaded = versions.pop(definition.id, None)
        if loaded is None or not loaded.prepare_for_reuse(definition, objects):
            loaded = _LoadedDefinition(definition, objects)
        versions[definition.id] = loaded
        objects[definition.id] = loaded.objects
        if len(versions) > _MAX_DEFINITIONS_PER_NAME:
            del versions[next(iter(versions))]
    return _ReferenceUnpickler(data, objects).load()


def _dump_with_references(value: object, references: Iterable[Mapping[int, _Reference]]) -> bytes:
    file = io.BytesIO()
    merged = {key: reference for mapping in references for key, reference in mapping.items()}
    (_ReferencePickler(file, merged) if merged else Pickler(file)).dump(value)
    return file.getvalue()


def _find_contents(value: object, excluded_function: object = None) -> dict[int, Any]:
    """Return the objects in the pickle of `value` except strings, by id, in the order of writing."""

    def reduce_function(function: object) -> tuple[Any, ...] | str:
        return (object, ()) if function is excluded_function else STANDARD_REDUCERS[CachedFunction](function)

    pickler = Pickler(io.BytesIO(), {CachedFunction: reduce_function})
    pickler.dump(value)
    entries = [entry for entry in pickler.memo.copy().values() if type(entry[1]) is not str]
    entries.sort(key=itemgetter(0))
    return {id(content): content for _, content in entries}


def _get_name(function: object) -> str:
    return getattr(function, "__qualname__", "")


def _select_cached_functions(contents: dict[int, Any]) -> list[Any]:
    return [
        value for value in contents.values() if type(value) is CachedFunction and not is_importable(value)
    ]


def _select_script_classes(contents: dict[int, Any]) -> list[type]:
    return [value for value in contents.values() if isinstance(value, type) and not is_importable(value)]


def _list_mutable_variables(function: object, contents: dict[int, Any]) -> list[object]:
    """Return the mutable globals, nonlocals and class attributes of `function` that are in `contents`."""
    if not isinstance(function, FunctionType):
        return []
    values = list(function.__globals__.values())
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            values.append(cell.cell_contents)
    for script_class in _select_script_classes(contents):
        values += _get_data_attributes(script_class).values()
    variable_ids = set(map(id, values))
    return [
        value
        for key, value in contents.items()
        if key in variable_ids
        and not isinstance(value, FunctionType | CachedFunction | ModuleType | type)
        and not is_immutable(value)
    ]


def _get_data_attributes(script_class: type) -> dict[str, object]:
    return {
        name: value
        for name, value in vars(script_class).items()
        if not name.startswith("__") and not hasattr(type(value), "__get__")
    }


def _has_shared_assignment(
    function_contents: dict[int, Any], other_contents: dict[int, Any], classes: list[type]
) -> bool:
    """Return True if a task may assign a variable that the function shares with the rest of the closure.

    Each task has its own copy of that variable, so the function must run again in each task.
    """
    class_attributes = {name for script_class in classes for name in _get_data_attributes(script_class)}
    function_code, other_code = (
        [value for value in contents.values() if type(value) is CodeType]
        for contents in (function_contents, other_contents)
    )
    for writers, readers in ((function_code, other_code), (other_code, function_code)):
        read_names = {name for code in readers for name in code.co_names + code.co_freevars}
        for code in writers:
            for previous, instruction in itertools.pairwise(dis.get_instructions(code)):
                opcode_name, name = instruction.opname, instruction.argval
                is_variable = opcode_name == "STORE_GLOBAL" or (
                    opcode_name == "STORE_DEREF" and name in code.co_freevars
                )
                # From Python 3.13, one instruction can load both the value and `self`.
                is_attribute = opcode_name == "STORE_ATTR" and not previous.argrepr.endswith("self")
                if (is_variable and name in read_names) or (is_attribute and name in class_attributes):
                    return True
    return False
