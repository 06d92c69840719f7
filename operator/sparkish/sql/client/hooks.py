"""Every change that Sparkish makes to PySpark's modules. Several use private names, so the version is pinned.

A hook runs just after its module has been imported, or at once if it has been imported already. This module
imports nothing of PySpark or of the SQL engine, so installing the hooks costs a program nothing.
"""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import wraps
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NoReturn

from sparkish import errors
from sparkish.errors import UnsupportedError
from sparkish.sql.client.deferred_imports import defer_imports
from sparkish.util.gc_pause import pause_gc_for_imports

# Deep expressions recurse several frames per level in the client, the converter and the analyzer.
_RECURSION_LIMIT = 10_000

_AGGREGATE_SYNONYMS = {"average": "avg", "mean": "avg", "size": "count", "std": "stddev"}

# By importing module. pandas takes as long to import as the rest of the client.
_DEFERRED_IMPORTS = {
    "pyspark.sql.connect.client.core": ("pandas",),
    # It only tests whether the placeholder of `should_test_connect` is true. Computing that imports pandas.
    "pyspark.sql.connect.functions": ("pyspark.testing.utils",),
    "pyspark.sql.connect.session": ("pandas", "pandas.api.types"),
}
# Their imports run those of most other modules, during which the garbage collector is paused.
_ROOT_PACKAGES = ("pyspark", "pyspark.sql", "pyspark.sql.functions")

_Hook = Callable[[Any], None]
_hooks: dict[str, _Hook] = {}


def install_hooks() -> None:
    """Apply the hooks to PySpark's modules, now and as they are imported. This is idempotent."""
    if any(isinstance(finder, _HookFinder) for finder in sys.meta_path):
        return
    loaded_names = [name for name in _hooks if getattr(sys.modules.get(name), "__spec__", None)]
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _HookFinder())
    for name in loaded_names:
        # A module of the `pyspark` alias has no origin until it loads PySpark's code.
        if vars(sys.modules[name])["__spec__"].origin:
            _hooks[name](sys.modules[name])


def add_hook_to_spec(spec: ModuleSpec | None) -> ModuleSpec | None:
    """Make the loader of `spec` defer its module's imports and run its hook, if it has any."""
    if spec is not None and spec.loader is not None and _is_hooked(spec.name):
        execute_module = spec.loader.exec_module

        def execute_with_hook(module: ModuleType) -> None:
            deferred_names = _DEFERRED_IMPORTS.get(spec.name)
            deferral = defer_imports(module, deferred_names) if deferred_names else nullcontext()
            with pause_gc_for_imports(), deferral:
                execute_module(module)
            if spec.name in _hooks:
                _hooks[spec.name](module)

        spec.loader.exec_module = execute_with_hook  # type: ignore[method-assign]
    return spec


def _is_hooked(module_name: str) -> bool:
    return module_name in _hooks or module_name in _DEFERRED_IMPORTS or module_name in _ROOT_PACKAGES


class _HookFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return add_hook_to_spec(PathFinder.find_spec(name, path)) if _is_hooked(name) else None


def _register_hook(module_name: str) -> Callable[[_Hook], _Hook]:
    return lambda hook: _hooks.setdefault(module_name, hook)


# Selecting the Connect classes


@_register_hook("pyspark.util")
def _select_connect_classes(module: Any) -> None:
    """Otherwise an importable `pyspark.core` selects the classes that need a JVM."""
    module._is_remote_only = True


@_register_hook("pyspark.sql.connect.utils")
def _skip_dependency_check(module: Any) -> None:
    """The check takes `python -c` for a doctest, and exits. The `sql` extra pins the dependencies."""
    module.check_dependencies = lambda: None


@_register_hook("pyspark.find_spark_home")
@_register_hook("pyspark.sql.utils")
def _skip_spark_home_search(module: Any) -> None:
    """`assertDataFrameEqual` imports a module that searches for Spark's jars, and exits without them."""
    module._find_spark_home = lambda: os.path.dirname(module.__file__)


@_register_hook("pyspark.errors.utils")
def _skip_call_site_capture(module: Any) -> None:
    """Each column operator would walk the stack for a call site that no error message uses."""
    module._enable_debugging_cache = False


# One class of each name in a process


@_register_hook("pyspark.sql.types")
def _replace_row_and_parser(module: Any) -> None:
    from sparkish.api import row

    _replace_class(module, row.Row)
    module._create_row = row._named_row
    module._parse_datatype_string = _parse_type


@_register_hook("pyspark.storagelevel")
def _replace_storage_level(module: Any) -> None:
    from sparkish.api.storagelevel import StorageLevel

    _replace_members(module.StorageLevel, {k: v for k, v in vars(StorageLevel).items() if k.isupper()})
    _replace_class(module, StorageLevel)


@_register_hook("pyspark.taskcontext")
def _replace_task_context(module: Any) -> None:
    from sparkish.compute.task.context import BarrierTaskContext, TaskContext

    module.TaskContext.get = TaskContext.get
    module.BarrierTaskContext.get = BarrierTaskContext.get


@_register_hook("pyspark.errors.exceptions.base")
def _derive_sparkish_errors(module: Any) -> None:
    """Make `except PySparkException` match the errors of RDD jobs, as it does without the `sql` extra."""
    base = module.PySparkException

    class PlainException(base):  # type: ignore[misc,valid-type]
        """Takes the arguments, and has the text, of the built-in exception that follows `base` in the MRO."""

        _errorClass = _messageParameters = None
        _contexts = ()

        def __init__(self, *args: object) -> None:
            super(base, self).__init__(*args)

        def __str__(self) -> str:
            return str(super(base, self).__str__())

        def getMessage(self) -> str:
            return str(self)

    errors.SparkishError.__bases__ = (PlainException,)
    errors.JobError.__bases__ = (errors.SparkishError, module.PythonException)
    errors.UsageError.__bases__ = (errors.SparkishError, module.PySparkRuntimeError)
    errors.ClosureError.__bases__ = (errors.SparkishError, module.PySparkPicklingError)


@_register_hook("pyspark.errors.exceptions.captured")
def _replace_captured_errors(module: Any) -> None:
    """Only a JVM raises these subclasses, and programs import them for `except` clauses."""
    for name, error_class in vars(sys.modules["pyspark.errors.exceptions.base"]).items():
        if name.endswith("Exception") and name in vars(module):
            setattr(module, name, error_class)


@_register_hook("pyspark.sql.udf")
def _redirect_udf_constructor(module: Any) -> None:
    def create_function(cls: type, *args: Any, **kwargs: Any) -> Any:
        from pyspark.sql.connect.udf import UserDefinedFunction

        return UserDefinedFunction(*args, **kwargs)

    module.UserDefinedFunction.__new__ = create_function


def _match_classic_classes(module: Any, *names: str) -> None:
    """Make `isinstance` match these Connect classes' instances with the classic classes of the same names.

    Inheriting from a classic class would add the members that need a JVM.
    """
    for name in names:
        classic_class = getattr(import_module(module.__name__.replace(".connect", "")), name)
        original = getattr(module, name)
        # `isinstance` also consults `__class__`, which only a new class can override.
        members = {"__class__": classic_class, "__module__": module.__name__, "__doc__": original.__doc__}
        setattr(module, name, type(name, (original,), members))


def _replace_class(module: Any, replacement: Any) -> None:
    """Make `replacement` the class of its name in `module`.

    If the program imported PySpark before Sparkish, it may hold the original class. That class then stays,
    and its constructor returns instances of `replacement`.
    """
    original: Any = getattr(module, replacement.__name__)
    if vars(sys.modules["pyspark"]).get(replacement.__name__) is not original:
        setattr(module, replacement.__name__, replacement)
        return
    construct = original.__new__
    original.__new__ = lambda cls, *args, **kwargs: (  # type: ignore[method-assign]
        replacement(*args, **kwargs) if cls is original else construct(cls, *args, **kwargs)
    )
    replacement._pyspark_class = original


def _parse_type(text: str) -> Any:
    """Parse a type without a session, as `@udf("int")` at the top of a module needs."""
    from sparkish.sql.connect.errors import convert_errors
    from sparkish.sql.connect.values import parse_type_or_schema

    with convert_errors():
        return parse_type_or_schema(text)


@_register_hook("pyspark.sql.connect.udf")
def _replace_udf_type_parser(module: Any) -> None:
    module._parse_datatype_string = _parse_type
    _match_classic_classes(module, "UDFRegistration")


class _ClosureSerializer:
    """Pickles a user's function as an RDD's is, with its file name and the script's objects."""

    def dumps(self, value: object) -> bytes:
        from sparkish.compute.serialization.closures import serialize_closure

        return serialize_closure(value)[0]


# Sessions, DataFrames and columns


@_register_hook("pyspark.sql.connect.session")
def _redirect_active_session(module: Any) -> None:
    from sparkish.api.session import SparkSession

    module.SparkSession.getActiveSession = SparkSession.getActiveSession


@_register_hook("pyspark.sql.connect.expressions")
def _adapt_expressions(module: Any) -> None:
    """By default, protobuf refuses an expression of 50 additions. Functions get Sparkish's pickler."""
    module.CloudPickleSerializer = _ClosureSerializer
    allow_deep_plans()


def allow_deep_plans() -> None:
    """Raise the process's limits on the nesting of protobuf messages and of calls."""
    from google._upb._message import SetAllowOversizeProtos  # type: ignore[import-untyped]

    SetAllowOversizeProtos(True)
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))


@_register_hook("pyspark.sql.connect.column")
def _mark_outer_references(module: Any) -> None:
    """The client drops the mark, which tells eager analysis to wait for the enclosing query."""

    def outer(column: Any) -> Any:
        import copy

        from sparkish.sql.connect.expressions import OUTER_REFERENCE_ORIGIN

        expression = copy.copy(column._expr)
        expression.origin = module.proto.Origin(python_origin={"fragment": OUTER_REFERENCE_ORIGIN})
        return module.Column(expression)

    _replace_members(module.Column, {"outer": outer})


@_register_hook("pyspark.sql.connect.dataframe")
def _restore_classic_dataframe(module: Any) -> None:
    from sparkish.sql.client.classic_dataframe import RowsConversion, build_dataframe_members

    module.ArrowTableToRowsConversion = RowsConversion
    _replace_members(module.DataFrame, build_dataframe_members(dict(vars(module.DataFrame))))


@_register_hook("pyspark.sql.connect.group")
def _accept_aggregate_synonyms(module: Any) -> None:
    """In classic PySpark, `agg({"a": "mean"})` gives the column `avg(a)`."""
    aggregate = module.GroupedData.agg

    @wraps(aggregate)
    def aggregate_with_synonyms(groups: Any, *exprs: Any) -> Any:
        if len(exprs) == 1 and isinstance(exprs[0], dict):
            exprs = ({key: _AGGREGATE_SYNONYMS.get(name.lower(), name) for key, name in exprs[0].items()},)
        return aggregate(groups, *exprs)

    module.GroupedData.agg = aggregate_with_synonyms
    _match_classic_classes(module, "GroupedData")


@_register_hook("pyspark.sql.connect.catalog")
def _match_classic_catalog(module: Any) -> None:
    _match_classic_classes(module, "Catalog")


def _accept_rdd(read: Callable[..., Any]) -> Callable[..., Any]:
    """Return a reader's method that also takes an RDD, whose elements it converts to strings."""
    from sparkish.api.rdd.rdd import RDD

    @wraps(read)
    def read_rdd_or_paths(reader: Any, path: Any, *args: Any, **options: Any) -> Any:
        if isinstance(path, RDD):
            path = reader._client.createDataFrame(path.map(str), "string", verifySchema=False)
        return read(reader, path, *args, **options)

    # A call site has the name of the code object, which `wraps` does not change.
    read_rdd_or_paths.__code__ = read_rdd_or_paths.__code__.replace(co_name=read.__name__)  # type: ignore[attr-defined]
    return read_rdd_or_paths


@_register_hook("pyspark.sql.connect.readwriter")
def _restore_classic_readers(module: Any) -> None:
    """Accept path objects, RDDs, and the save modes that only classic PySpark knows."""
    load_paths, set_mode = module.DataFrameReader.load, module.DataFrameWriter.mode

    @wraps(load_paths)
    def load(reader: Any, path: Any = None, *args: Any, **options: Any) -> Any:
        paths = [path] if isinstance(path, str | os.PathLike) else path or ()
        return load_paths(reader, [os.fspath(item) for item in paths], *args, **options)

    @wraps(set_mode)
    def set_classic_mode(writer: Any, saveMode: str | None) -> Any:
        return set_mode(
            writer, "error" if str(saveMode).lower() in ("errorifexists", "default") else saveMode
        )

    module.DataFrameReader.load = load
    module.DataFrameReader.csv = _accept_rdd(module.DataFrameReader.csv)
    module.DataFrameReader.json = _accept_rdd(module.DataFrameReader.json)
    module.DataFrameWriter.mode = set_classic_mode
    _match_classic_classes(module, "DataFrameReader", "DataFrameWriter", "DataFrameWriterV2")


@_register_hook("pyspark.sql.connect.udtf")
def _refuse_arrow_table_functions(module: Any) -> None:
    module._create_pyarrow_udtf = build_unsupported_member("arrow_udtf", "Use udtf or mapInArrow.")


@_register_hook("pyspark.sql.connect.plan")
def _replace_table_function_pickler(module: Any) -> None:
    module.CloudPickleSerializer = _ClosureSerializer


def build_unsupported_member(feature: str, alternative: str) -> Callable[..., NoReturn]:
    """Return a function that takes any arguments, and raises an `UnsupportedError` that names `feature`."""

    def raise_unsupported(*args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(f"{feature} is not supported. {alternative}")

    return raise_unsupported


def _replace_members(cls: type, members: dict[str, Any]) -> None:
    for name, member in members.items():
        setattr(cls, name, member)
