"""Users' table functions (UDTFs), as scalar functions that return an array of rows for `inline` to expand."""

import inspect
import pickle
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace
from pyspark.sql.types import ArrayType, StructType
from pyspark.sql.udtf import AnalyzeArgument, AnalyzeResult
from pyspark.util import PythonEvalType

from sparkish.compute.serialization.closures import serialize_closure
from sparkish.errors import UnsupportedError
from sparkish.sql.codegen.evaluation import evaluate_constant
from sparkish.sql.errors import AnalysisError
from sparkish.sql.execution.values import build_array
from sparkish.sql.logical.expressions import Expression, PythonCall, PythonFunction
from sparkish.sql.logical.plan import LogicalPlan
from sparkish.sql.logical.traversal import is_constant, walk_expressions, walk_plans
from sparkish.sql.settings import SqlSettings
from sparkish.sql.types.engine import build_engine_arrow_type
from sparkish.sql.udf.conversion import list_python_values

# The scalar evaluation type that coerces values in the same way.
_SCALAR_EVALUATION_TYPES: dict[int, int] = {
    PythonEvalType.SQL_TABLE_UDF: PythonEvalType.SQL_BATCHED_UDF,
    PythonEvalType.SQL_ARROW_TABLE_UDF: PythonEvalType.SQL_ARROW_BATCHED_UDF,
}
# A class with one of these methods expects to be told when its input ends.
_FINAL_METHODS = ("terminate", "cleanup")

# The keyword of an argument, if it has one, and its value.
_Argument = tuple[str | None, Expression]


def is_table_function(function: PythonFunction) -> bool:
    return function.evaluation_type in _SCALAR_EVALUATION_TYPES


def has_table_function(plan: LogicalPlan) -> bool:
    """Return whether `plan` calls a result of `build_array_function`."""
    calls = (
        part for node in walk_plans(plan) for part in walk_expressions(node) if isinstance(part, PythonCall)
    )
    return any(call.function.returns_rows for call in calls)


def build_array_function(
    function: PythonFunction, arguments: Sequence[_Argument], is_lateral: bool, settings: SqlSettings
) -> PythonFunction:
    """Return the scalar form of a table function. Unless `is_lateral`, it is called exactly once."""
    class_ = pickle.loads(function.command)
    if is_lateral and any(hasattr(class_, name) for name in _FINAL_METHODS):
        raise UnsupportedError(
            f"The table function {function.name} has terminate or cleanup, which a lateral join or a "
            "subquery does not support. Use mapInPandas."
        )
    schema, command = function.return_type, function.command
    if not isinstance(schema, StructType):
        result = _call_analyze(function.name, class_, arguments, settings)
        schema = result.schema
        if inspect.signature(class_).parameters:
            command = serialize_closure(partial(class_, result))[0]
    return replace(
        function,
        evaluation_type=_SCALAR_EVALUATION_TYPES[function.evaluation_type],
        command=pickle.dumps((_RowCollector(command, len(schema)), None)),
        return_type=ArrayType(schema, False),
        returns_rows=True,
    )


def _call_analyze(
    name: str, class_: Any, arguments: Sequence[_Argument], settings: SqlSettings
) -> AnalyzeResult:
    descriptions = [(keyword, _describe_argument(argument, settings)) for keyword, argument in arguments]
    condition = "TABLE_VALUED_FUNCTION_FAILED_TO_ANALYZE_IN_PYTHON"
    try:
        result = class_.analyze(
            *(value for keyword, value in descriptions if not keyword),
            **{keyword: value for keyword, value in descriptions if keyword},
        )
    except Exception as error:
        raise AnalysisError(condition, f"The method analyze of {name} raised {error!r}.") from error
    if not isinstance(result, AnalyzeResult) or not isinstance(result.schema, StructType):
        raise AnalysisError(
            condition, f"The method analyze of {name} returned {result!r}; expected a schema."
        )
    if result.withSinglePartition or result.partitionBy or result.orderBy or result.select:
        raise UnsupportedError(
            f"The result of analyze of {name} describes a TABLE argument, which is not supported."
        )
    return result


def _describe_argument(argument: Expression, settings: SqlSettings) -> AnalyzeArgument:
    if not is_constant(argument):
        return AnalyzeArgument(argument.data_type, None, False, False)
    array = build_array([evaluate_constant(argument)], build_engine_arrow_type(argument.data_type))
    [value] = list_python_values(array, argument.data_type, settings)
    return AnalyzeArgument(argument.data_type, value, False, True)


class _RowCollector:
    """Calls `eval` on the task's instance of the pickled class, and returns the rows as a list."""

    def __init__(self, pickled_class: bytes, column_count: int) -> None:
        self._pickled_class = pickled_class
        self._column_count = column_count
        self._instance: Any = None

    def __call__(self, *arguments: Any, **keywords: Any) -> list[Any]:
        if self._instance is None:
            self._instance = pickle.loads(self._pickled_class)()
        instance = self._instance
        try:
            rows = self._collect_rows(instance.eval(*arguments, **keywords))
            return rows + self._collect_rows(instance.terminate()) if hasattr(instance, "terminate") else rows
        finally:
            if hasattr(instance, "cleanup"):
                instance.cleanup()

    def _collect_rows(self, result: Iterable[Any] | None) -> list[Any]:
        rows = [(None,) * self._column_count if row is None else row for row in result or ()]
        for row in rows:
            if not isinstance(row, tuple | list | dict) or len(row) != self._column_count:
                raise ValueError(f"A row must be a tuple of {self._column_count} values, not {row!r}.")
        return [tuple(row) if isinstance(row, list) else row for row in rows]
