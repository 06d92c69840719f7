"""Vectorized reading of words from many byte strings."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


class ByteStrings:
    """The values of a string or binary array without nulls, each with a cursor that only advances."""

    def __init__(self, array: pa.Array) -> None:
        _, offsets, data = array.cast(pa.large_binary()).buffers()
        bounds = np.frombuffer(offsets, np.int64)[array.offset : array.offset + len(array) + 1]
        self.lengths = np.diff(bounds)
        self._data = data
        self._cursors, self._ends = bounds[:-1].copy(), bounds[1:]

    def iterate_chunks(
        self, word_type: str, word_count: int = 1
    ) -> Iterator[tuple[NDArray[np.intp], list[NDArray[Any]]]]:
        """Repeatedly yield the indexes of the strings with `word_count` more words, and those words."""
        word_size = np.dtype(word_type).itemsize
        chunk_size = word_size * word_count
        rows = np.flatnonzero(self._ends - self._cursors >= chunk_size)
        while len(rows):
            # A word starts at every byte of this view.
            words: NDArray[Any] = np.ndarray(
                self._data.size - word_size + 1, word_type, self._data, strides=(1,)
            )
            cursors = self._cursors[rows]
            yield rows, [words[cursors + offset] for offset in range(0, chunk_size, word_size)]
            self._cursors[rows] = cursors + chunk_size
            rows = rows[self._ends[rows] - cursors >= 2 * chunk_size]
