"""Reseeds the global generators of `random` and `numpy.random` after a task that used or seeded them."""

import os
import struct
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

_SEED_WORDS = struct.Struct("4I")
# By module: the class of its global generator, and a function that returns a new 128-bit seed for it.
_GENERATORS: dict[str, tuple[str, Callable[[], object]]] = {
    "random": ("Random", lambda: int.from_bytes(os.urandom(_SEED_WORDS.size))),
    "numpy.random": ("RandomState", lambda: _SEED_WORDS.unpack(os.urandom(_SEED_WORDS.size))),
}


class GlobalGenerators:
    """Detects use with a replica of each generator: one draw from both is far cheaper than reseeding."""

    def __init__(self) -> None:
        self._replicas: dict[str, tuple[ModuleType, Any]] = {}
        self.track_imported_modules()

    def track_imported_modules(self) -> None:
        """Start tracking each generator whose module has been imported."""
        for name, (class_name, _) in _GENERATORS.items():
            # Another thread may still be importing the module.
            if name not in self._replicas and hasattr(sys.modules.get(name), class_name):
                self._replicas[name] = sys.modules[name], getattr(sys.modules[name], class_name)()

    def reseed_if_used(self) -> None:
        for name, (module, replica) in self._replicas.items():
            if module.random() != replica.random():
                seed = _GENERATORS[name][1]()
                module.seed(seed)
                replica.seed(seed)
