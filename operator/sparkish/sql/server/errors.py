"""Encodes exceptions as the gRPC statuses from which a Connect client rebuilds PySpark's exceptions."""

import json
import logging
import uuid

import grpc
from google.rpc import error_details_pb2, status_pb2  # type: ignore[import-untyped]
from grpc_status import rpc_status  # type: ignore[import-untyped]
from pyspark import errors
from pyspark.errors.exceptions.connect import SparkException
from pyspark.sql.connect import proto

from sparkish.errors import JobCancelledError, SparkishError, UnsupportedError
from sparkish.sql.connect import delta_errors
from sparkish.sql.connect.errors import select_error_class
from sparkish.sql.errors import SqlError
from sparkish.sql.server.recent_items import RecentItems

logger = logging.getLogger(__name__)

# A status travels in trailers, which a client limits to 8 KiB. They hold the message twice, once
# percent-encoded. The client fetches a longer message by its `errorId`.
_MAX_STATUS_MESSAGE_BYTES = 1024
_MAX_STORED_ERROR_COUNT = 100

_SPARK_EXCEPTION = "org.apache.spark.SparkException"
# The client selects its exception class by the first JVM class name that it knows.
_JVM_CLASS_NAMES: dict[type, str] = {
    errors.AnalysisException: "org.apache.spark.sql.AnalysisException",
    errors.ArithmeticException: "java.lang.ArithmeticException",
    errors.ArrayIndexOutOfBoundsException: "java.lang.ArrayIndexOutOfBoundsException",
    errors.DateTimeException: "java.time.DateTimeException",
    errors.IllegalArgumentException: "java.lang.IllegalArgumentException",
    errors.NumberFormatException: "java.lang.NumberFormatException",
    errors.ParseException: "org.apache.spark.sql.catalyst.parser.ParseException",
    errors.PythonException: "org.apache.spark.api.python.PythonException",
    errors.SparkNoSuchElementException: "org.apache.spark.SparkNoSuchElementException",
    errors.SparkRuntimeException: "org.apache.spark.SparkRuntimeException",
    errors.SparkUpgradeException: "org.apache.spark.SparkUpgradeException",
    errors.UnsupportedOperationException: "java.lang.UnsupportedOperationException",
    UnsupportedError: "java.lang.UnsupportedOperationException",
    ValueError: "java.lang.IllegalArgumentException",
    SparkException: _SPARK_EXCEPTION,
    JobCancelledError: _SPARK_EXCEPTION,
    **{
        error_class: f"io.delta.exceptions.{name}"
        for name, error_class in vars(delta_errors).items()
        if getattr(error_class, "__module__", None) == delta_errors.__name__
    },
}


class ProtocolError(SqlError):
    """A request is invalid in the state of its session. The client reacts to some of these conditions."""


class ErrorEncoder:
    """Builds statuses, and keeps the latest messages that were too long for them."""

    def __init__(self) -> None:
        self._errors = RecentItems[str, proto.FetchErrorDetailsResponse.Error](_MAX_STORED_ERROR_COUNT)

    def build_status(self, error: Exception) -> grpc.Status:
        class_names, message = _list_class_names(error), _format_message(error)
        metadata = {"classes": json.dumps(class_names)}
        if isinstance(error, SqlError):
            metadata["errorClass"] = error.condition
        encoded_message = message.encode(errors="backslashreplace")
        if len(encoded_message) > _MAX_STATUS_MESSAGE_BYTES:
            metadata["errorId"] = str(uuid.uuid4())
            details = proto.FetchErrorDetailsResponse.Error(
                error_type_hierarchy=class_names, message=encoded_message.decode()
            )
            self._errors.add_item(metadata["errorId"], details)
            # The cause is at the end of a traceback, and some clients cannot fetch the details.
            half_size = _MAX_STATUS_MESSAGE_BYTES // 2
            encoded_message = encoded_message[:half_size] + b"\n...\n" + encoded_message[-half_size:]
        info = error_details_pb2.ErrorInfo(
            reason=class_names[0], domain="org.apache.spark", metadata=metadata
        )
        return create_status(grpc.StatusCode.INTERNAL, encoded_message.decode(errors="ignore"), info)

    def fetch_details(self, request: proto.FetchErrorDetailsRequest) -> proto.FetchErrorDetailsResponse:
        response = proto.FetchErrorDetailsResponse(session_id=request.session_id)
        if (details := self._errors.get_item(request.error_id)) is not None:
            response.root_error_idx = 0
            response.errors.append(details)
        return response


def create_status(
    code: grpc.StatusCode, message: str, info: error_details_pb2.ErrorInfo | None = None
) -> grpc.Status:
    """Return a rich status. For a plain one, the client would show gRPC's debug text."""
    status = status_pb2.Status(code=code.value[0], message=message)
    if info is not None:
        status.details.add().Pack(info)
    return rpc_status.to_status(status)


def _list_class_names(error: Exception) -> list[str]:
    error_class: type = type(error)
    if isinstance(error, ProtocolError):
        is_missing_key = error.condition == "SQL_CONF_NOT_FOUND"
        error_class = errors.SparkNoSuchElementException if is_missing_key else SparkException
    elif isinstance(error, SqlError):
        error_class = select_error_class(error)
    names = [_JVM_CLASS_NAMES[base] for base in error_class.__mro__ if base in _JVM_CLASS_NAMES]
    # A cancelled job derives from `PythonException`, which the client selects at any index.
    return [_SPARK_EXCEPTION] if _SPARK_EXCEPTION in names[:1] else [*names, _SPARK_EXCEPTION]


def _format_message(error: Exception) -> str:
    if isinstance(error, SparkishError | errors.PySparkException):
        return str(error)
    if not isinstance(error, OSError | ValueError):
        logger.error("A Spark Connect request failed", exc_info=error)
    return "\n".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])
