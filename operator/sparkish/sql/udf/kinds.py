"""PySpark's evaluation types, as the library whose objects a function uses and the way it is called."""

from typing import Literal, NamedTuple

from pyspark.util import PythonEvalType

from sparkish.errors import UnsupportedError
from sparkish.sql.logical.expressions import PythonFunction
from sparkish.sql.settings import SqlSettings
from sparkish.sql.udf.conversion import ArrowFormat, ColumnFormat, PandasFormat


class FunctionKind(NamedTuple):
    # What one call gets: a row, the columns of a batch or of a group, or a partition's or a group's tables.
    unit: Literal["row", "batch", "aggregate", "partition", "group"]
    # `pickle` and `arrow` functions of a row differ only in how their results are coerced.
    library: Literal["pickle", "pandas", "arrow"]
    # If true, the function takes an iterator of its inputs.
    takes_iterator: bool = False

    def create_format(self, settings: SqlSettings) -> ColumnFormat:
        return PandasFormat(settings) if self.library == "pandas" else ArrowFormat(settings)


_KINDS: dict[int, FunctionKind] = {
    PythonEvalType.SQL_BATCHED_UDF: FunctionKind("row", "pickle"),
    PythonEvalType.SQL_ARROW_BATCHED_UDF: FunctionKind("row", "arrow"),
    PythonEvalType.SQL_SCALAR_PANDAS_UDF: FunctionKind("batch", "pandas"),
    PythonEvalType.SQL_SCALAR_PANDAS_ITER_UDF: FunctionKind("batch", "pandas", True),
    PythonEvalType.SQL_SCALAR_ARROW_UDF: FunctionKind("batch", "arrow"),
    PythonEvalType.SQL_SCALAR_ARROW_ITER_UDF: FunctionKind("batch", "arrow", True),
    PythonEvalType.SQL_GROUPED_AGG_PANDAS_UDF: FunctionKind("aggregate", "pandas"),
    PythonEvalType.SQL_GROUPED_AGG_PANDAS_ITER_UDF: FunctionKind("aggregate", "pandas", True),
    PythonEvalType.SQL_GROUPED_AGG_ARROW_UDF: FunctionKind("aggregate", "arrow"),
    PythonEvalType.SQL_GROUPED_AGG_ARROW_ITER_UDF: FunctionKind("aggregate", "arrow", True),
    PythonEvalType.SQL_MAP_PANDAS_ITER_UDF: FunctionKind("partition", "pandas", True),
    PythonEvalType.SQL_MAP_ARROW_ITER_UDF: FunctionKind("partition", "arrow", True),
    PythonEvalType.SQL_GROUPED_MAP_PANDAS_UDF: FunctionKind("group", "pandas"),
    PythonEvalType.SQL_GROUPED_MAP_PANDAS_ITER_UDF: FunctionKind("group", "pandas", True),
    PythonEvalType.SQL_COGROUPED_MAP_PANDAS_UDF: FunctionKind("group", "pandas"),
    PythonEvalType.SQL_GROUPED_MAP_ARROW_UDF: FunctionKind("group", "arrow"),
    PythonEvalType.SQL_GROUPED_MAP_ARROW_ITER_UDF: FunctionKind("group", "arrow", True),
    PythonEvalType.SQL_COGROUPED_MAP_ARROW_UDF: FunctionKind("group", "arrow"),
}


def get_kind(function: PythonFunction) -> FunctionKind:
    if function.evaluation_type not in _KINDS:
        raise UnsupportedError(
            f"The function {function.name} has the evaluation type {function.evaluation_type}, "
            "which is not supported."
        )
    return _KINDS[function.evaluation_type]
