"""Query errors, identified by Spark's error conditions.

This module does not import PySpark. The Connect service converts these errors to PySpark's exception classes.
A feature that is not implemented raises `sparkish.errors.UnsupportedError` instead.
"""

from sparkish.errors import SparkishError


class SqlError(SparkishError):
    """An error with a Spark error condition, such as `DIVIDE_BY_ZERO`. A retry would fail in the same way."""

    retryable = False

    def __init__(self, condition: str, message: str) -> None:
        super().__init__(condition, message)
        self.condition = condition
        self.message = message

    def __str__(self) -> str:
        return f"[{self.condition}] {self.message}"


class AnalysisError(SqlError):
    """A query is invalid. It becomes PySpark's `AnalysisException`."""


class ParseError(AnalysisError):
    """SQL text is malformed. It becomes PySpark's `ParseException`."""


class EvaluationError(SqlError):
    """A value is invalid. The condition selects PySpark's exception class, such as `ArithmeticException`.

    DuckDB SQL raises one with `error('[CONDITION] message')`.
    """


class PythonError(SqlError):
    """A user's function raised an exception, whose traceback is the message. It becomes `PythonException`."""

    retryable = True
