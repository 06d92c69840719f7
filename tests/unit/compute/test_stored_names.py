"""Pickle files refer to definitions in `compute` by path, so each path needs an entry in `STORED_NAMES`."""

import functools
import io
import pickle
import pkgutil
import random
import typing
import weakref

import pytest

from sparkish.compute.serialization.pickling import dumps
from sparkish.compute.shuffle.hashing import portable_hash
from sparkish.compute.shuffle.partitioner import Partitioner, RangePartitionFunction
from sparkish.compute.task.accumulators import Accumulator
from sparkish.compute.task.context import BarrierTaskInfo
from sparkish.storage.formats.pickle_names import PACKAGE_PREFIX, STORED_NAMES, resolve_stored_name

# Existing files contain these names. Never edit or remove one: append the new name of a moved definition.
WRITTEN_NAMES = [
    "compute.serialization.pickling:_make_code",
    "compute.serialization.reducers:make_cached_function",
    "compute.shuffle.hashing:portable_hash",
    "compute.shuffle.partitioner:Partitioner",
    "compute.shuffle.partitioner:RangePartitionFunction",
    "compute.task.accumulators:AddingAccumulatorParam",
    "compute.task.accumulators:_restore_accumulator",
    "compute.task.context:BarrierTaskInfo",
]


def list_pickled_names(rows):
    """Return the Sparkish globals that the pickle of `rows` imports, as keys of `STORED_NAMES`."""
    names = []

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith(PACKAGE_PREFIX):
                names.append(f"{module.removeprefix(PACKAGE_PREFIX)}:{name}")
            return super().find_class(module, name)

    RecordingUnpickler(io.BytesIO(dumps(rows))).load()
    return names


def test_each_name_that_the_pickler_writes_is_listed():
    rows = [
        functools.cache(lambda: 1),
        functools.cached_property(lambda _: 1),
        random.random.__self__,
        weakref.WeakKeyDictionary(),
        typing.NewType("UserId", int),
        typing.ParamSpec("Parameters"),
        typing.TypeVarTuple("Shape"),
        Partitioner(2, portable_hash),
        Partitioner(2, RangePartitionFunction((1,), None, True)),
        Accumulator(0, None, lambda: None),
        BarrierTaskInfo("host"),
    ]
    assert set() < set(list_pickled_names(rows)) <= set(WRITTEN_NAMES)


@pytest.mark.parametrize("written_name", WRITTEN_NAMES)
def test_the_reader_resolves_a_written_name(written_name):
    assert written_name in STORED_NAMES
    module, name = resolve_stored_name(*f"{PACKAGE_PREFIX}{written_name}".split(":"))
    assert callable(pkgutil.resolve_name(f"{module}:{name}"))
