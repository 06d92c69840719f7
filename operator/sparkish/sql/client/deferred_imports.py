"""Defers imports that PySpark's modules make at their top, and that most programs never use.

Only the import statements of one module are affected. `sys.modules` never holds a placeholder, so all other
code imports these libraries as usual.
"""

import builtins
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any


class _DeferredModule:
    """Imports the module `name` at the first access to a member after `is_executing` has become false.

    Before that, a member is a function that calls the real one. It serves in annotations and `from` imports.
    """

    def __init__(self, name: str, is_executing: Callable[[], bool]) -> None:
        self.__name = name
        self.__is_executing = is_executing

    def __getattr__(self, member_name: str) -> Any:
        def get_member() -> Any:
            return getattr(import_module(self.__name), member_name)

        if self.__is_executing():
            return lambda *args, **kwargs: get_member()(*args, **kwargs)
        return get_member()


@contextmanager
def defer_imports(module: ModuleType, deferred_names: Container[str]) -> Iterator[None]:
    """Defer the imports of `deferred_names` by `module`, which the block executes."""

    def import_or_defer(name: str, *args: Any, **kwargs: Any) -> Any:
        if name in deferred_names:
            return _DeferredModule(name, lambda: module_builtins["__import__"] is import_or_defer)
        return builtins.__import__(name, *args, **kwargs)

    # The module's functions keep this dictionary.
    module_builtins = vars(module)["__builtins__"] = {**vars(builtins), "__import__": import_or_defer}
    try:
        yield
    finally:
        module_builtins["__import__"] = builtins.__import__
