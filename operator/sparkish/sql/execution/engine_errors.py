"""Recovers the cause of a failed DuckDB query: a Python exception, or one of Spark's error conditions.

DuckDB keeps only the text of an exception from a stream or a function, which it may call on any thread. Such
an exception is therefore stored here, and DuckDB is given a token for it.
"""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from sparkish.sql.errors import EvaluationError

# DuckDB drops some exceptions, such as one from folding a constant, and those are never claimed.
_MAX_STORED_EXCEPTIONS = 64
_TOKEN_PATTERN = re.compile(r"sparkish-exception-(\d+)")
# An error that occurs while a result is streamed has only this form of message, and the class `OSError`.
_MESSAGE_PATTERN = re.compile(r"([A-Za-z ]+) Error: (.*?)(?:\n\nLINE \d+:.*)?\Z", re.DOTALL)
_CONDITION_PATTERN = re.compile(r"\[([A-Z_][A-Z0-9_.]*)\] ?(.*)", re.DOTALL)
_DECIMAL_OVERFLOW = "NUMERIC_VALUE_OUT_OF_RANGE.WITH_SUGGESTION"
# (DuckDB's error type, a part of its message, Spark's condition). The first match applies.
_NATIVE_CONDITIONS = (
    ("Out of Range", "Overflow in SUM", "ARITHMETIC_OVERFLOW"),
    ("Out of Range", "DECIMAL", _DECIMAL_OVERFLOW),
    ("Out of Range", "of INT8 ", "BINARY_ARITHMETIC_OVERFLOW"),
    ("Out of Range", "of INT16 ", "BINARY_ARITHMETIC_OVERFLOW"),
    ("Out of Range", "verflow", "ARITHMETIC_OVERFLOW"),
    ("Conversion", "Unimplemented", "INTERNAL_ERROR"),
    ("Conversion", "convert string", "CAST_INVALID_INPUT"),
    ("Conversion", "DECIMAL", _DECIMAL_OVERFLOW),
    # A sum of longs has 128 bits until it is cast.
    ("Conversion", "Type INT128", "ARITHMETIC_OVERFLOW"),
    ("Conversion", "out of range", "CAST_OVERFLOW"),
    ("Conversion", "", "CAST_INVALID_INPUT"),
    ("Invalid Input", "Division by zero", "DIVIDE_BY_ZERO"),
    ("Invalid Input", "Map keys must be unique", "DUPLICATED_MAP_KEY"),
    ("Invalid Input", "Map keys can not be NULL", "NULL_MAP_KEY"),
    ("Invalid Input", "", "INVALID_PARAMETER_VALUE"),
    ("Out of Range", "", "INVALID_PARAMETER_VALUE"),
)

_token_ids = itertools.count()
_stored_exceptions: dict[int, BaseException] = {}


class _TokenError(Exception):
    """Represents a stored exception inside DuckDB."""


def store_exception(error: BaseException) -> Exception:
    """Return the exception to raise into DuckDB, so that `translate_errors` raises `error`."""
    token_id = next(_token_ids)
    _stored_exceptions[token_id] = error
    _stored_exceptions.pop(token_id - _MAX_STORED_EXCEPTIONS, None)
    return _TokenError(f"sparkish-exception-{token_id}")


@contextmanager
def translate_errors() -> Iterator[None]:
    """Replace a DuckDB error in the block with its cause."""
    try:
        yield
        return
    except (duckdb.Error, OSError) as error:
        cause = _find_cause(error)
        if cause is None:
            raise
    # Outside the handler, so that the cause keeps its own context.
    try:
        raise cause
    finally:
        del cause


def _find_cause(error: Exception) -> BaseException | None:
    """Return the exception that replaces `error`, or None if `error` is not DuckDB's."""
    text = str(error)
    parts = _MESSAGE_PATTERN.match(text)
    if parts is None or not (isinstance(error, duckdb.Error) or type(error) is OSError):
        return None
    if (token := _TOKEN_PATTERN.search(text)) and (stored := _stored_exceptions.pop(int(token[1]), None)):
        return stored
    error_type, message = parts.groups()
    if raised := _CONDITION_PATTERN.match(message):
        return EvaluationError(*raised.groups())
    if error_type == "IO":
        return OSError(message)
    if error_type == "Out of Memory":
        advice = "Increase spark.executor.memory or spark.sql.shuffle.partitions."
        return EvaluationError("UNABLE_TO_ACQUIRE_MEMORY", f"{message.splitlines()[0]}. {advice}")
    for native_type, substring, condition in _NATIVE_CONDITIONS:
        if error_type == native_type and substring in message:
            return EvaluationError(condition, message)
    return EvaluationError("INTERNAL_ERROR", f"DuckDB could not run a query. {error_type} Error: {message}")
