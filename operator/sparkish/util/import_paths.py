"""Adds distributed files to `sys.path`, by the same rules in the driver and in workers."""

import importlib
import os
import sys


def add_import_path(files_directory: str, name: str, *, is_py_file: bool, index: int) -> None:
    """Insert the `sys.path` entry of an `addPyFile` file at `index`.

    As in PySpark, modules from `addFile` and `addArchive` are importable too. They shadow no other module.
    """
    if is_py_file:
        path = os.path.join(files_directory, name)
        is_module = name.endswith(".py") or os.path.isfile(os.path.join(path, "__init__.py"))
        entry = os.path.dirname(path) if is_module else path
        if entry in sys.path:
            sys.path.remove(entry)
        sys.path.insert(index, entry)
    elif files_directory not in sys.path:
        sys.path.append(files_directory)
    importlib.invalidate_caches()
