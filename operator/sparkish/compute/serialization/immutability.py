"""Determines whether tasks can share one unpickled function.

Each task gets a fresh copy of its closure, as in PySpark. The copy is skipped only if no task could observe
the difference.
"""

import functools
import operator
import re
import sys
from opcode import opmap
from types import BuiltinFunctionType, CodeType, FunctionType, MethodDescriptorType, ModuleType
from typing import Any

_IMMUTABLE_TYPES = frozenset(
    {int, float, complex, bool, str, bytes, type(None), range, re.Pattern, MethodDescriptorType}
    | {operator.itemgetter, operator.attrgetter}
)
_WRITE_OPCODES = frozenset(
    opmap[name] for name in ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR")
)
_CELL_WRITE_OPCODES = frozenset(opmap[name] for name in ("STORE_DEREF", "DELETE_DEREF"))
_REFLECTION_NAMES = frozenset(
    {"globals", "vars", "exec", "eval", "setattr", "getattr", "_getframe", "__dict__", "__globals__"}
)
_GLOBALS_SET_BY_UNPICKLING = frozenset({"__builtins__", "__path__"})


def is_immutable(root: object) -> bool:
    """Return True only if a task cannot modify any unpickled object that is reachable from `root`."""
    pending, visited_ids = [root], set()
    while pending:
        value = pending.pop()
        if type(value) not in _IMMUTABLE_TYPES and id(value) not in visited_ids:
            visited_ids.add(id(value))
            referents = _get_referents(value)
            if referents is None:
                return False
            pending += referents
    return True


def _get_referents(value: Any) -> list[object] | None:
    """Return the objects that `value` refers to, or None if `value` itself is mutable.

    Imported modules and classes count as immutable, since unpickling again would return the same object. So
    does an instance of a class that sets `shared_between_tasks`.
    """
    value_type = type(value)
    if value_type is tuple or value_type is frozenset:
        return list(value)
    if isinstance(value, tuple) and not hasattr(value, "__dict__"):
        return [value_type, *value]
    if value_type is functools.partial:
        return [value.func, *value.args, *value.keywords.values()]
    if value_type is FunctionType:
        return _get_function_referents(value)
    if value_type is BuiltinFunctionType:
        return [value.__self__]
    if value_type is ModuleType:
        return [] if sys.modules.get(value.__name__) is value else None
    if isinstance(value, type):
        imported_class = getattr(sys.modules.get(value.__module__), value.__qualname__, None)
        return [] if imported_class is value else None
    return [] if getattr(value_type, "shared_between_tasks", False) else None


def _get_function_referents(function: FunctionType) -> list[object] | None:
    if function.__globals__ is getattr(sys.modules.get(function.__module__), "__dict__", None):
        return []  # It is importable, so unpickling it again would return this same object.
    if _has_write_instructions(function.__code__):
        return None
    try:
        cell_values = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # An empty cell.
        return None
    return [
        *cell_values,
        *(value for name, value in function.__globals__.items() if name not in _GLOBALS_SET_BY_UNPICKLING),
        *(function.__defaults__ or ()),
        *(function.__kwdefaults__ or {}).values(),
        *vars(function).values(),
    ]


def _has_write_instructions(code: CodeType) -> bool:
    """Return whether `code` may assign a global, a nonlocal or an attribute, directly or by reflection."""
    opcodes = code.co_code[::2]
    return (
        not _WRITE_OPCODES.isdisjoint(opcodes)
        or (bool(code.co_freevars) and not _CELL_WRITE_OPCODES.isdisjoint(opcodes))
        or not _REFLECTION_NAMES.isdisjoint(code.co_names)
        or any(
            _has_write_instructions(constant) for constant in code.co_consts if isinstance(constant, CodeType)
        )
    )
