"""Detects the `sql` extra without importing it, and loads the parts of `sparkish.sql` on demand."""

import os
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NoReturn

from sparkish.api.library_helpers import SPARK_VERSION
from sparkish.errors import UnsupportedError
from sparkish.settings.launch_context import launch_context
from sparkish.util.gc_pause import pause_gc_for_imports
from sparkish.util.process import get_usable_cores

if TYPE_CHECKING:
    from sparkish.driver.driver import Driver

_INSTALL_COMMAND = 'pip install "sparkish[sql]"'
_VERSION_PREFIX = f"{SPARK_VERSION.rpartition('.')[0]}."

# Full PySpark does not depend on the last two, which its Connect client needs.
_REQUIRED_MODULES = ("duckdb", "pyarrow", "pandas", "grpc", "grpc_status")


@cache
def find_pyspark_directory() -> str | None:
    """Return the directory of the installed `pyspark` package, or None if DataFrames cannot use it.

    Either `pyspark-client` or `pyspark` serves, if it has the minor version that the hooks are written for.
    """
    # The alias puts a module named `pyspark`, which is no package, at the front of `sys.path`.
    specs = (PathFinder.find_spec("pyspark", [entry]) for entry in sys.path)
    spec = next((spec for spec in specs if spec and spec.origin and spec.submodule_search_locations), None)
    if spec is None or spec.origin is None or not all(map(find_spec, _REQUIRED_MODULES)):
        return None
    directory = os.path.dirname(spec.origin)
    try:
        with open(os.path.join(directory, "version.py")) as file:
            is_supported = f'"{_VERSION_PREFIX}' in file.read().replace("'", '"')
    except OSError:
        return None
    return directory if is_supported else None


def preload_workers(driver: "Driver") -> None:
    """Make all workers import the SQL engine at once, instead of each in its first SQL task."""
    if driver.is_sql_engine_preloaded:
        return
    # With more slots than cores, the other workers' imports would delay the first task.
    if driver.is_single_executor and driver.slot_count > get_usable_cores():
        return
    # A worker installs the app's files only with its first task, so it would import another copy.
    if not _has_library_in(filter(None, [driver.files.directory, launch_context.module_root])):
        driver.preload_sql_engine()


def _has_library_in(directories: Iterable[str]) -> bool:
    """Return whether a library that SQL tasks import would be loaded from one of `directories`."""
    origins = [spec.origin for spec in map(find_spec, ("duckdb", "numpy", "pyarrow")) if spec]
    prefixes = tuple(os.path.join(os.path.abspath(directory), "") for directory in directories)
    return any(origin and origin.startswith(prefixes) for origin in (*origins, find_pyspark_directory()))


def install_pyspark_hooks() -> None:
    """Make PySpark's modules work with Sparkish once they are imported. This imports none of them."""
    import_module("sparkish.sql")


def load_sql_member(feature: str, path: str) -> Any:
    """Return `sparkish.sql.PATH`. Raise `UnsupportedError` that names `feature` if the extra is missing."""
    if find_pyspark_directory() is None:
        raise_extra_missing(feature)
    module_name, _, name = path.rpartition(".")
    module_name = f"sparkish.sql.{module_name}"
    with nullcontext() if module_name in sys.modules else pause_gc_for_imports():
        return getattr(import_module(module_name), name)


def raise_extra_missing(feature: str) -> NoReturn:
    # Slow to import.
    from importlib.metadata import distributions

    advice = f"Install it with: {_INSTALL_COMMAND}"
    installed = next(iter(distributions(name="pyspark")), None)
    if installed and not installed.version.startswith(_VERSION_PREFIX):
        # Both distributions own the same files, so pip considers an overwritten pyspark-client installed.
        advice = (
            f"This environment has pyspark {installed.version} instead. Remove that from your requirements, "
            f"and run: pip uninstall pyspark pyspark-client && {_INSTALL_COMMAND}"
        )
    raise UnsupportedError(f"{feature} needs the sql extra, with PySpark 4.3. {advice}")
