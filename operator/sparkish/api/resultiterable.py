"""`ResultIterable`: the values of one key in the output of `groupByKey` and `cogroup`.

Users' pickle files refer to the class by its import path.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


class ResultIterable(Iterable[T]):
    """A sized, re-iterable collection. `data` is a list, or a disk-backed collection if the group spilled."""

    __slots__ = ("data",)
    # `index` and `maxindex` exist for compatibility with PySpark. Iteration uses neither.
    index = 0

    def __init__(self, data: Collection[T]) -> None:
        self.data = data

    @property
    def maxindex(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[T]:
        return iter(self.data)

    def __len__(self) -> int:
        return len(self.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return ResultIterable, (self.data,)
