"""Building blocks of a plan: pickled compute functions, pipeline datasets, blobs and call sites."""

from __future__ import annotations

import operator
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from types import CodeType
from typing import TYPE_CHECKING, Any

import sparkish
from sparkish.compute.plan.dataset import ComputeFunction, Dataset
from sparkish.compute.plan.pipeline import (
    Operation,
    Rows,
    describe_operations,
    fuse_operations,
    run_operations,
)
from sparkish.compute.serialization.closures import serialize_closure
from sparkish.util.scratch_file import create_scratch_file

if TYPE_CHECKING:
    from sparkish.api.context import SparkContext

# A larger pickle is sent to each executor once, as a blob, instead of with each stage that uses it.
MAX_INLINE_BYTES = 128 * 1024
# Each operation nests an iterator, and only a dataset can be materialized to bound a task's stack depth.
_MAX_OPERATIONS_PER_DATASET = 50
_PACKAGE_DIRECTORY = os.path.dirname(sparkish.__file__) + os.sep
_MAX_CACHED_CALL_SITES = 4096

# By method name, id of the caller's code, and instruction offset. Every transformation needs its call site,
# and `f_lineno` scans the caller's line table. An entry holds the code object, so that its id is not reused.
_call_site_cache: dict[tuple[str, int, int], tuple[str, CodeType]] = {}


class Blob:
    """A file in the driver that tasks can fetch by `name`. It is deleted when this object is collected."""

    def __init__(self, context: SparkContext) -> None:
        self.name, self.path = context._driver.create_blob()
        register_finalizer(self, context._driver.delete_blob, self.name)


def register_finalizer(owner: object, release: Callable[[Any], None], resource_id: object) -> None:
    """Call `release(resource_id)` when `owner` is garbage-collected."""
    # At interpreter exit the context stops, which releases all resources at once.
    weakref.finalize(owner, release, resource_id).atexit = False


def build_compute_function(
    context: SparkContext,
    function: Callable[..., Rows],
    *,
    is_shared: bool = True,
    references: Sequence[object] = (),
    nesting_depth: int = 1,
) -> ComputeFunction:
    """Pickle `function`, inline or into a blob.

    The result keeps alive `references`, that blob, and the broadcasts that `function` refers to.
    `ComputeFunction` describes `is_shared` and `nesting_depth`.
    """
    code, closure_references = serialize_closure(function)
    if len(code) <= MAX_INLINE_BYTES:
        return ComputeFunction(code, is_shared, [*references, *closure_references], nesting_depth)
    blob = Blob(context)
    with create_scratch_file(blob.path) as file:
        file.write(code)
    return ComputeFunction(blob.name, is_shared, [*references, *closure_references, blob], nesting_depth)


def build_pipeline_dataset(
    context: SparkContext,
    dataset: Dataset,
    operations: Sequence[Operation],
    call_sites: Sequence[str],
    is_barrier: bool,
) -> Dataset:
    """Return a dataset that applies `operations` in order to each partition of `dataset`.

    The operations are pickled together, so that an object that their closures share is one object in a task.
    `call_sites` are the calls that created them.
    """
    fused_operations = fuse_operations(operations)
    name = describe_operations(operations)
    for start in range(0, len(fused_operations), _MAX_OPERATIONS_PER_DATASET):
        segment = tuple(fused_operations[start : start + _MAX_OPERATIONS_PER_DATASET])
        function = build_compute_function(
            context, partial(run_operations, segment), is_shared=False, nesting_depth=len(segment)
        )
        dataset = Dataset(
            name,
            dataset.num_partitions,
            function,
            parents=[dataset],
            is_barrier=is_barrier,
            call_sites=() if start else call_sites,
        )
    return dataset


def get_call_site(depth: int = 1) -> str:
    """Return the Sparkish method that the user called and its location: `reduceByKey at count.py:7`.

    The search starts at the frame `depth` levels above this one, which must be a frame of Sparkish.
    """
    frame = sys._getframe(depth)
    while (caller := frame.f_back) is not None:
        code = caller.f_code
        key = (frame.f_code.co_name, id(code), caller.f_lasti)
        if entry := _call_site_cache.get(key):
            return entry[0]
        if not (
            code.co_filename.startswith(_PACKAGE_DIRECTORY)
            or str(caller.f_globals.get("__name__")).startswith("pyspark.sql.")
        ):
            if len(_call_site_cache) >= _MAX_CACHED_CALL_SITES:
                _call_site_cache.clear()
            call_site = f"{key[0]} at {os.path.basename(code.co_filename)}:{caller.f_lineno}"
            _call_site_cache[key] = (call_site, code)
            return call_site
        frame = caller
    # The interpreter called Sparkish directly, as it does for an exit hook.
    return frame.f_code.co_name


def validate_partition_count(requested_count: Any) -> int:
    """Return `requested_count` as an int. Raise TypeError for a non-integer, and ValueError below 1."""
    try:
        partition_count = operator.index(requested_count)
    except TypeError:
        raise TypeError(f"The number of partitions must be an integer, not {requested_count!r}.") from None
    if partition_count < 1:
        raise ValueError(f"The number of partitions must be at least 1, not {requested_count}.")
    return partition_count
