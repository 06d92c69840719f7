"""Loads the families of built-in functions into the registry, as far as a query needs them."""

import functools
import importlib
import pkgutil
import threading
from collections.abc import Iterator, Mapping

from sparkish.sql import functions
from sparkish.sql.functions.registry import FUNCTIONS, FunctionEntry
from sparkish.util.gc_pause import pause_gc_for_imports

# The operators and the plain aggregates. A name that none of these modules has loads all the others.
_COMMON_MODULES = (
    "predicates",
    "aggregates.sums",
    "aggregates.selection",
    "numeric.arithmetic",
    "conditionals",
)


class _LazyRegistry(Mapping[str, FunctionEntry]):
    """A thread-safe view of `FUNCTIONS` that behaves as if all modules had been imported."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        # Only entries of modules that have been imported completely.
        self._entries: dict[str, FunctionEntry] = {}
        self._is_complete = False

    def __getitem__(self, name: str) -> FunctionEntry:
        if name not in self._entries:
            self._import_modules(name)
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        self._import_modules(None)
        return iter(self._entries)

    def __len__(self) -> int:
        self._import_modules(None)
        return len(self._entries)

    def _import_modules(self, name: str | None) -> None:
        """Import modules until the function `name` is registered, or else all of them."""
        if self._is_complete:
            return
        with self._lock, pause_gc_for_imports():
            for module_name in _COMMON_MODULES:
                importlib.import_module(f"{functions.__name__}.{module_name}")
                if name in FUNCTIONS:
                    self._entries = FUNCTIONS.copy()
                    return
            for module in pkgutil.walk_packages(functions.__path__, f"{functions.__name__}."):
                importlib.import_module(module.name)
            self._entries, self._is_complete = FUNCTIONS, True


@functools.cache
def load_functions() -> Mapping[str, FunctionEntry]:
    """Return the entries of all built-in functions, by lowercase name."""
    return _LazyRegistry()
