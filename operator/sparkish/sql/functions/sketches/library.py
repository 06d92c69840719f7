"""Access to the optional package `datasketches`."""

import functools
import importlib
import importlib.util
import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from pyspark.sql.types import DataType

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.logical.expressions import Expression


def require_library(call: CallSite) -> None:
    if importlib.util.find_spec("datasketches") is None:
        raise UnsupportedError(
            f"`{call.name}` requires the package datasketches, in the driver and the executors."
        )


@functools.cache
def import_library() -> Any:
    return importlib.import_module("datasketches")


def deserialize_sketch(family: str, deserialize: Callable[..., Any], data: bytes, *arguments: Any) -> Any:
    """Return `deserialize(data, *arguments)`. `family` is the prefix of the condition for invalid `data`."""
    try:
        return deserialize(data, *arguments)
    except (ValueError, IndexError, RuntimeError, struct.error) as error:
        raise EvaluationError(
            f"{family}_INVALID_INPUT_SKETCH_BUFFER", f"The value is not a valid {family} sketch: {error}"
        ) from None


@functools.cache
def create_serializer(layout: str) -> Any:
    """Return a serializer for the `struct` format `layout`. An item of several fields is a tuple."""
    packer = struct.Struct(layout)

    class FixedSizeSerializer(import_library().PyObjectSerDe):  # type: ignore[misc]
        def get_size(self, item: Any) -> int:
            return packer.size

        def to_bytes(self, item: Any) -> bytes:
            return packer.pack(*item) if isinstance(item, tuple) else packer.pack(item)

        def from_bytes(self, data: bytes, offset: int) -> tuple[Any, int]:
            fields = packer.unpack_from(data, offset)
            return fields if len(fields) > 1 else fields[0], packer.size

    return FixedSizeSerializer()


def build_sketch_call(
    call: CallSite,
    function: Callable[..., Any],
    operands: Sequence[Expression],
    data_type: DataType,
    *options: Hashable,
) -> Expression:
    """Return a call of `function(*options, *values)` for each row whose `operands` are not null."""
    require_library(call)
    return call.build_row_function(function, operands, data_type, *options)
