"""Supplies the package `delta`, because delta-spark needs a JVM. Its names are loaded on first use.

An installed delta-spark is hidden. Any other module named `delta` is imported as usual.
"""

import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from sparkish.api.sql_extra import load_sql_member


def _build_exports(module_name: str, *names: str) -> dict[str, str]:
    return dict.fromkeys(names, module_name)


_TABLE_EXPORTS = _build_exports("client.delta_table", "DeltaTable")
_PIP_EXPORTS = _build_exports("client.delta_table", "configure_spark_with_delta_pip")
# For each alias module, the module of `sparkish.sql` that defines each of its names.
_EXPORTS_BY_MODULE = {
    "delta": _TABLE_EXPORTS | _PIP_EXPORTS,
    "delta.exceptions": _build_exports(
        "connect.delta_errors",
        *("ConcurrentAppendException", "ConcurrentDeleteDeleteException", "ConcurrentDeleteReadException"),
        *("ConcurrentTransactionException", "ConcurrentWriteException", "MetadataChangedException"),
        *("DeltaConcurrentModificationException", "ProtocolChangedException"),
    ),
    "delta.pip_utils": _PIP_EXPORTS,
    "delta.tables": _TABLE_EXPORTS
    | _build_exports(
        "client.delta_builders", "DeltaMergeBuilder", "DeltaOptimizeBuilder", "DeltaTableBuilder"
    )
    # Programs that start with `from delta.tables import *` use these without importing them.
    | _build_exports("client.delta_table", "Column", "DataFrame", "SparkSession", "StructType"),
}
# A package named `delta` with these files is delta-spark.
_DELTA_SPARK_FILES = ("tables.py", "pip_utils.py")


def install_delta_alias() -> None:
    """Make `import delta` resolve to Sparkish. This is idempotent."""
    if not any(isinstance(finder, _DeltaImporter) for finder in sys.meta_path):
        sys.meta_path.insert(0, _DeltaImporter())


class _DeltaImporter:
    """The meta path finder and loader of `delta` and its submodules."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _EXPORTS_BY_MODULE:
            return None
        if name == "delta":
            is_alias = not self._has_other_module()
        else:
            is_alias = getattr(sys.modules.get("delta"), "__loader__", None) is self
        # The annotation requires a subclass of importlib.abc.Loader, which is slow to import.
        return ModuleSpec(name, self, is_package=name == "delta") if is_alias else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(
            __getattr__=partial(_resolve_attribute, module.__name__),
            __all__=list(_EXPORTS_BY_MODULE[module.__name__]),
        )

    def _has_other_module(self) -> bool:
        """Return whether other finders have a `delta` that is neither delta-spark nor a data directory."""
        finders = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        specs = (finder.find_spec("delta", None) for finder in finders)
        spec = next(filter(None, specs), None)
        if spec is None:
            return False
        file_names = {
            file_name
            for directory in spec.submodule_search_locations or ()
            if os.path.isdir(directory)
            for file_name in os.listdir(directory)
        }
        if spec.origin is None:
            return any(file_name.endswith(".py") for file_name in file_names)
        return not file_names.issuperset(_DELTA_SPARK_FILES)


def _resolve_attribute(module_name: str, name: str) -> Any:
    """The `__getattr__` of an alias module."""
    if source_module := _EXPORTS_BY_MODULE[module_name].get(name):
        return load_sql_member(f"{module_name}.{name}", f"{source_module}.{name}")
    if f"{module_name}.{name}" in _EXPORTS_BY_MODULE:
        return import_module(f"{module_name}.{name}")
    raise AttributeError(f"module {module_name!r} has no attribute {name!r} in Sparkish")
