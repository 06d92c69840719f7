"""Resolves a call of a user's function."""

from collections.abc import Sequence

from pyspark.sql.types import ArrayType

from sparkish.sql.errors import AnalysisError
from sparkish.sql.logical.expressions import (
    AggregateCall,
    Expression,
    Lambda,
    LambdaVariable,
    PythonCall,
    PythonFunction,
)
from sparkish.sql.logical.traversal import walk_expressions
from sparkish.sql.settings import SqlSettings
from sparkish.sql.types.engine import build_engine_arrow_type
from sparkish.sql.udf.kinds import get_kind
from sparkish.sql.udf.table_functions import is_table_function


def build_python_call(
    function: PythonFunction, arguments: Sequence[Expression], keywords: Sequence[str], settings: SqlSettings
) -> Expression:
    """Return the call of `function`. The last `len(keywords)` of `arguments` are passed by keyword.

    An aggregate function becomes a scalar call, whose arguments collect the values of a group in arrays.
    """
    if is_table_function(function):
        raise AnalysisError("NOT_A_SCALAR_FUNCTION", f"{function.name} is a table function. Call it in FROM.")
    kind = get_kind(function)
    # This raises for a type that the engine lacks.
    build_engine_arrow_type(function.return_type)
    if kind.unit in ("partition", "group"):
        message = f"The function {function.name} returns rows, so it cannot be called in an expression."
        raise AnalysisError("INVALID_UDF_EVAL_TYPE", message)
    if keywords and kind.takes_iterator:
        message = f"The function {function.name} takes an iterator, so it has no named parameters."
        raise AnalysisError("NAMED_PARAMETERS_NOT_SUPPORTED", message)
    if any(map(_reads_lambda_parameter, arguments)):
        message = f"The Python function {function.name} cannot be called inside a lambda."
        raise AnalysisError("UNSUPPORTED_FEATURE.LAMBDA_FUNCTION_WITH_PYTHON_UDF", message)
    if kind.unit == "aggregate":
        arguments = [
            AggregateCall(ArrayType(argument.data_type), True, "list", (argument,)) for argument in arguments
        ]
    return PythonCall(function.return_type, True, function, tuple(arguments), tuple(keywords), settings)


def _reads_lambda_parameter(expression: Expression) -> bool:
    """Return whether `expression` has a variable of a lambda that encloses it."""
    parts = list(walk_expressions(expression))
    bound_depths = {part.parameters[0].depth for part in parts if isinstance(part, Lambda)}
    return any(isinstance(part, LambdaVariable) and part.depth not in bound_depths for part in parts)
