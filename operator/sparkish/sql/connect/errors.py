"""Converts Sparkish's query errors to the exception classes that PySpark programs catch."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark import errors
from pyspark.errors.exceptions.connect import SparkException

from sparkish.sql.connect import delta_errors
from sparkish.sql.errors import AnalysisError, ParseError, SqlError


class AnalysisException(errors.AnalysisException, FileNotFoundError):
    """The error for a missing path. Without the `sql` extra, `read.text` raises `FileNotFoundError`."""


# A condition that is not listed gives `SparkRuntimeException`. A subcondition defaults to its parent's class.
_CONDITIONS_BY_CLASS: dict[type[errors.PySparkException], str] = {
    errors.ArithmeticException: """ARITHMETIC_OVERFLOW BINARY_ARITHMETIC_OVERFLOW CAST_OVERFLOW
        CAST_OVERFLOW_IN_TABLE_INSERT DATETIME_OVERFLOW DECIMAL_PRECISION_EXCEEDS_MAX_PRECISION DIVIDE_BY_ZERO
        INTERVAL_ARITHMETIC_OVERFLOW INTERVAL_DIVIDED_BY_ZERO NUMERIC_OUT_OF_SUPPORTED_RANGE
        NUMERIC_VALUE_OUT_OF_RANGE REMAINDER_BY_ZERO""",
    errors.ArrayIndexOutOfBoundsException: """INVALID_ARRAY_INDEX INVALID_ARRAY_INDEX_IN_ELEMENT_AT
        INVALID_BITMAP_POSITION""",
    errors.DateTimeException: """CANNOT_PARSE_TIMESTAMP DATETIME_FIELD_OUT_OF_BOUNDS
        INVALID_FRACTION_OF_SECOND INVALID_TIMEZONE""",
    errors.IllegalArgumentException: """STRUCT_ARRAY_LENGTH_MISMATCH
        CONVERSION_INVALID_INPUT ILLEGAL_DAY_OF_WEEK INVALID_FORMAT
        INVALID_INTERVAL_FORMAT INVALID_OPTION_VALUE INVALID_PARAMETER_VALUE INVALID_SEQUENCE_BOUNDARIES
        INVALID_SEQUENCE_STEP NEGATIVE_VALUES_IN_FREQUENCY_EXPRESSION UNRECOGNIZED_STATISTIC
        CANNOT_DECODE_URL INVALID_URL INVALID_UTF8_STRING INVALID_INTERVAL_WITH_MICROSECONDS_ADDITION
        INVALID_DATETIME_PATTERN.ILLEGAL_CHARACTER INVALID_DATETIME_PATTERN.LENGTH
        INCONSISTENT_BEHAVIOR_CROSS_VERSION.DATETIME_WEEK_BASED_PATTERN""",
    errors.PythonException: "PYTHON_EXCEPTION PYTHON_VERSION_MISMATCH",
    errors.NumberFormatException: "CAST_INVALID_INPUT",
    errors.SparkRuntimeException: """INVALID_PARAMETER_VALUE.LENGTH INVALID_PARAMETER_VALUE.START
        INVALID_PARAMETER_VALUE.OCCURRENCE INVALID_PARAMETER_VALUE.PATTERN
        INVALID_PARAMETER_VALUE.REGEX_GROUP_INDEX""",
    SparkException: "FAILED_READ_FILE MALFORMED_RECORD_IN_PARSING",
    errors.SparkUpgradeException: "INCONSISTENT_BEHAVIOR_CROSS_VERSION",
    errors.UnsupportedOperationException: "DELTA_MULTIPLE_SOURCE_ROW_MATCHING_TARGET_ROW_IN_MERGE",
    delta_errors.ConcurrentAppendException: "DELTA_CONCURRENT_APPEND",
    delta_errors.ConcurrentDeleteDeleteException: "DELTA_CONCURRENT_DELETE_DELETE",
    delta_errors.ConcurrentDeleteReadException: "DELTA_CONCURRENT_DELETE_READ",
    delta_errors.ConcurrentTransactionException: "DELTA_CONCURRENT_TRANSACTION",
    delta_errors.ConcurrentWriteException: "DELTA_CONCURRENT_WRITE",
    delta_errors.MetadataChangedException: "DELTA_METADATA_CHANGED",
    delta_errors.ProtocolChangedException: "DELTA_PROTOCOL_CHANGED",
}
_CLASSES_BY_CONDITION = {
    condition: error_class
    for error_class, conditions in _CONDITIONS_BY_CLASS.items()
    for condition in conditions.split()
}
# Errors whose class is not that of their condition, by the start of their text.
_CLASSES_BY_PATTERN = (
    (r"\[CAST_INVALID_INPUT].* cast to (DATE|TIMESTAMP|TIMESTAMP_NTZ):[^']*$", errors.DateTimeException),
    (r"\[CAST_INVALID_INPUT].* cast to BOOLEAN:[^']*$", errors.SparkRuntimeException),
    (r"\[INVALID_PARAMETER_VALUE\.(AES|HMAC)_", errors.SparkRuntimeException),
)


@contextmanager
def convert_errors() -> Iterator[None]:
    """Replace an `SqlError` that the block raises with the PySpark exception for its condition."""
    try:
        yield
    except SqlError as error:
        # The client re-raises in a reference cycle, which would keep the query's shuffle files.
        traceback.clear_frames(error.__traceback__)
        raise convert_error(error) from error.__cause__


def convert_error(error: SqlError) -> errors.PySparkException:
    return select_error_class(error)(message=error.message, errorClass=error.condition, messageParameters={})


def select_error_class(error: SqlError) -> type[errors.PySparkException]:
    if isinstance(error, ParseError):
        return errors.ParseException
    if isinstance(error, AnalysisError):
        return AnalysisException if error.condition == "PATH_NOT_FOUND" else errors.AnalysisException
    for pattern, error_class in _CLASSES_BY_PATTERN:
        if re.match(pattern, str(error), re.DOTALL):
            return error_class
    parent_class = _CLASSES_BY_CONDITION.get(error.condition.partition(".")[0], errors.SparkRuntimeException)
    return _CLASSES_BY_CONDITION.get(error.condition, parent_class)
