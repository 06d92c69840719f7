"""Stubs for the parts of PySpark that need a JVM, or the `sql` extra where it is not installed.

Many RDD scripts import these names and never use them. Importing a stub therefore succeeds, and calling it
raises `UnsupportedError`.
"""

from collections.abc import Sequence
from functools import cache
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from sparkish.api.sql_extra import find_pyspark_directory, raise_extra_missing
from sparkish.errors import UnsupportedError

_ML_ADVICE = "Use scikit-learn or NumPy inside mapPartitions."
_PROFILER_ADVICE = "Use cProfile in your function, or py-spy."
# The keys are the stubbed modules and classes directly below `pyspark`.
_ADVICE_BY_NAME = {
    "pandas": "Use DataFrames, with mapInPandas or applyInPandas.",
    **dict.fromkeys(("ml", "mllib"), _ML_ADVICE),
    **dict.fromkeys(("profiler", "Profiler", "BasicProfiler"), _PROFILER_ADVICE),
    "resource": "Set spark.task.cpus and spark.task.resource.NAME.amount for the whole app.",
    "streaming": "Run a batch job on a schedule instead.",
}
# With the `sql` extra these are PySpark's own modules, which its client imports.
_CLIENT_MODULES = ("errors", "profiler", "resource", "sql", "testing")

_SQL_TYPE_PREFIXES = (
    "Array Binary Boolean Byte Data Date Decimal Double Float Integer Long Map Short String Struct Timestamp"
)
# The most common names that `from MODULE import *` binds, by module. Without a stub, using one of them would
# raise a NameError that explains nothing.
WILDCARD_IMPORT_NAMES = {
    "pyspark.sql": ["Column", "Window"],
    "pyspark.sql.functions": [
        "avg",
        "col",
        "count",
        "desc",
        "explode",
        "expr",
        "lit",
        "split",
        "udf",
        "when",
    ],
    "pyspark.sql.types": ["StructField", *(f"{prefix}Type" for prefix in _SQL_TYPE_PREFIXES.split())],
}


def has_stub(dotted_name: str) -> bool:
    """Return whether `dotted_name`, which starts with `pyspark.`, is a public name that has a stub."""
    if dotted_name.rpartition(".")[2].startswith("_"):
        return False
    top_level_name = dotted_name.split(".")[1]
    if top_level_name in _CLIENT_MODULES:
        return find_pyspark_directory() is None
    return top_level_name in _ADVICE_BY_NAME


class _StubMetaclass(type):
    """Makes every public attribute of a stub another stub, as in `Vectors.dense`."""

    def __getattr__(cls, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return get_stub(cls.__module__, f"{cls.__qualname__}.{name}")


@cache
def get_stub(module_name: str, name: str) -> type:
    """Return the stub for the attribute `name` of the module `module_name`.

    A stub is an exception class, so that it is also valid as an annotation, as a base class and in `except`.
    """

    def raise_unsupported_error(*args: Any, **kwargs: Any) -> NoReturn:
        dotted_name = f"{module_name}.{name}"
        advice = _ADVICE_BY_NAME.get(dotted_name.split(".")[1])
        if advice is None:
            raise_extra_missing(dotted_name)
        raise UnsupportedError(f"{dotted_name} needs a JVM, and Sparkish has none. {advice}")

    return _StubMetaclass(name, (Exception,), {"__module__": module_name, "__new__": raise_unsupported_error})


class Py4JImporter:
    """The finder and loader of `py4j.protocol`, whose exceptions scripts import for `except` clauses.

    Nothing raises them. As the last entry of `sys.meta_path`, this does not shadow an installed Py4J.
    """

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in ("py4j", "py4j.protocol"):
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "py4j.protocol":
            for name in ("Py4JError", "Py4JJavaError", "Py4JNetworkError"):
                setattr(module, name, type(name, (Exception,), {"__module__": module.__name__}))
