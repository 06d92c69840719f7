"""A mapping of bounded size."""

import threading
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class RecentItems(Generic[K, V]):
    """Keeps the `capacity` items that were added last. Any thread may call any method."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._items: dict[K, V] = {}
        self._lock = threading.Lock()

    def add_item(self, key: K, value: V) -> None:
        with self._lock:
            self._items.pop(key, None)
            self._items[key] = value
            if len(self._items) > self._capacity:
                del self._items[next(iter(self._items))]

    def get_item(self, key: K) -> V | None:
        with self._lock:
            return self._items.get(key)
