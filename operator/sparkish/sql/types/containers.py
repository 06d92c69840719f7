"""Rebuilds the lists and structs of an Arrow array from Python values of its children.

Converting each child as a whole is many times faster than converting one Arrow scalar per element.
"""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa


def view_values(array: pa.Array, dtype: str) -> np.ndarray[Any, Any]:
    """Return the fixed-width values of `array`, with any value for a null. `to_numpy` would import pandas."""
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * array.type.byte_width)


def split_lists(array: pa.ListArray, list_elements: Callable[[pa.Array], Any]) -> list[Any]:
    """Return a slice of `list_elements(all elements)` for each list or map of `array`, even a null one."""
    if not len(array):
        return []
    offsets = view_values(array.offsets, f"i{array.offsets.type.byte_width}")
    elements = list_elements(array.values[offsets[0] : offsets[-1]])
    return [elements[start:end] for start, end in pairwise((offsets - offsets[0]).tolist())]


def restore_nulls(array: pa.Array, values: Iterable[Any]) -> list[Any]:
    """Return `values`, with None at each index at which `array` is null."""
    values = list(values)
    if array.null_count:
        # Slow to import.
        import pyarrow.compute as pc

        for index in pc.indices_nonzero(array.is_null()).to_pylist():
            values[index] = None
    return values
