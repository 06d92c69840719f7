"""The RPCs of `SparkConnectService`: authentication, routing by session, and error statuses."""

import hmac
import itertools
import uuid
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any

import grpc
from pyspark.sql.connect import proto

from sparkish.sql.connect.operations import Operation
from sparkish.sql.server.config import run_config_operation
from sparkish.sql.server.errors import ErrorEncoder, create_status
from sparkish.sql.server.execution import Execution, name_remote_action
from sparkish.sql.server.sessions import RemoteSession, SessionManager

_METHOD_PREFIX = "/spark.connect.SparkConnectService/"
_UNAUTHENTICATED_MESSAGE = (
    "The token is missing or wrong. Connect with the complete URL: sc://localhost:PORT/;token=TOKEN"
)


class ConnectHandler(grpc.GenericRpcHandler):  # type: ignore[misc]
    """Requests are parsed here, not by gRPC, which would do so on its one polling thread."""

    def __init__(self, sessions: SessionManager, token: str) -> None:
        self._sessions = sessions
        self._authorization = f"Bearer {token}".encode()
        self._errors = ErrorEncoder()
        unary, streaming = self._build_unary_handler, self._build_streaming_handler
        self._handlers = {
            "AddArtifacts": grpc.stream_unary_rpc_method_handler(self._add_artifacts),
            "AnalyzePlan": unary(proto.AnalyzePlanRequest, _analyze_plan),
            "ArtifactStatus": unary(proto.ArtifactStatusesRequest, _get_artifact_statuses),
            "Config": unary(proto.ConfigRequest, _run_config),
            "ExecutePlan": streaming(proto.ExecutePlanRequest, _execute_plan),
            "FetchErrorDetails": grpc.unary_unary_rpc_method_handler(self._fetch_error_details),
            "Interrupt": unary(proto.InterruptRequest, _interrupt_operations),
            "ReattachExecute": streaming(proto.ReattachExecuteRequest, _reattach_execution),
            "ReleaseExecute": grpc.unary_unary_rpc_method_handler(self._release_execution),
            "ReleaseSession": grpc.unary_unary_rpc_method_handler(self._release_session),
        }

    def service(self, handler_call_details: Any) -> Any:
        """Return the handler of a call. A client retries neither of the statuses that reject one."""
        authorization = dict(handler_call_details.invocation_metadata).get("authorization", "")
        if not hmac.compare_digest(authorization.encode(), self._authorization):
            return _build_rejection(grpc.StatusCode.UNAUTHENTICATED, _UNAUTHENTICATED_MESSAGE)
        name = handler_call_details.method.removeprefix(_METHOD_PREFIX)
        return self._handlers.get(name) or _build_rejection(
            grpc.StatusCode.UNIMPLEMENTED, f"The Spark Connect call {name} is not supported."
        )

    @contextmanager
    def _report_errors(self, context: Any) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError:
            # The client cancelled its upload.
            raise
        except Exception as error:
            context.abort_with_status(self._errors.build_status(error))

    def _build_unary_handler(
        self, request_class: Any, handle: Callable[[RemoteSession, Any, Any], Any]
    ) -> Any:
        def handle_call(data: bytes, context: Any) -> bytes:
            with self._report_errors(context):
                request = request_class.FromString(data)
                session = self._sessions.get_or_create_session(request)
                with session.timer.suspend():
                    return _encode_response(handle(session, request, context), request, session)

        return grpc.unary_unary_rpc_method_handler(handle_call)

    def _build_streaming_handler(
        self, request_class: Any, get_execution: Callable[[RemoteSession, Any, Any], Execution]
    ) -> Any:
        def handle_call(data: bytes, context: Any) -> Iterator[bytes]:
            with self._report_errors(context):
                request = request_class.FromString(data)
                session = self._sessions.get_or_create_session(request)
                execution = get_execution(session, request, context)
                last_response_id = getattr(request, "last_response_id", "")
                for response in execution.attach_stream(last_response_id, context.add_callback):
                    response.operation_id = request.operation_id
                    yield _encode_response(response, request, session)

        return grpc.unary_stream_rpc_method_handler(handle_call)

    def _add_artifacts(self, messages: Iterator[bytes], context: Any) -> bytes:
        with self._report_errors(context):
            requests = map(proto.AddArtifactsRequest.FromString, messages)
            if (request := next(requests, None)) is None:
                return b""
            session = self._sessions.get_or_create_session(request)
            with session.timer.suspend():
                names = session.service.artifacts.add_artifacts(itertools.chain([request], requests))
            summaries = [
                proto.AddArtifactsResponse.ArtifactSummary(name=name, is_crc_successful=True)
                for name in names
            ]
            return _encode_response(proto.AddArtifactsResponse(artifacts=summaries), request, session)

    # These calls create no session: a client may send them after it has released its own.

    def _fetch_error_details(self, data: bytes, context: Any) -> bytes:
        request = proto.FetchErrorDetailsRequest.FromString(data)
        return _encode_response(self._errors.fetch_details(request), request, None)

    def _release_execution(self, data: bytes, context: Any) -> bytes:
        request = proto.ReleaseExecuteRequest.FromString(data)
        if session := self._sessions.find_session(request):
            session.timer.reset()
            if not request.HasField("release_until"):
                session.release_execution(request.operation_id)
            elif execution := session.find_execution(request.operation_id):
                execution.release_responses(request.release_until.response_id)
        return _encode_response(
            proto.ReleaseExecuteResponse(operation_id=request.operation_id), request, session
        )

    def _release_session(self, data: bytes, context: Any) -> bytes:
        request = proto.ReleaseSessionRequest.FromString(data)
        self._sessions.release_session(request)
        return _encode_response(proto.ReleaseSessionResponse(), request, None)


def _build_rejection(code: grpc.StatusCode, message: str) -> Any:
    """Return a handler that fits any kind of call, and reads none of its messages."""
    return grpc.stream_stream_rpc_method_handler(
        lambda _, context: context.abort_with_status(create_status(code, message))
    )


def _encode_response(response: Any, request: Any, session: RemoteSession | None) -> bytes:
    response.session_id = request.session_id
    response.server_side_session_id = session.server_side_id if session else ""
    return bytes(response.SerializeToString())


def _execute_plan(session: RemoteSession, request: proto.ExecutePlanRequest, context: Any) -> Execution:
    operation_id = request.operation_id = request.operation_id or str(uuid.uuid4())
    execution = session.start_execution(request)
    if not execution.is_reattachable:
        _call_at_end(context, lambda: session.release_execution(operation_id))
    return execution


def _reattach_execution(
    session: RemoteSession, request: proto.ReattachExecuteRequest, context: Any
) -> Execution:
    return session.require_execution(request.operation_id)


def _analyze_plan(session: RemoteSession, request: proto.AnalyzePlanRequest, context: Any) -> Any:
    """Analysis can run jobs, such as to infer a schema. An interrupted client only cancels the RPC."""
    service, operation = session.service, Operation(str(uuid.uuid4()), ())
    name_remote_action("analysis", request.session_id)

    def compute_responses() -> Generator[proto.AnalyzePlanResponse, None, None]:
        yield service.analyze_plan(request)

    _call_at_end(context, lambda: service.operations.interrupt_operation(operation))
    [response] = service.operations.run_operation(operation, compute_responses())
    return response


def _run_config(session: RemoteSession, request: proto.ConfigRequest, context: Any) -> Any:
    return run_config_operation(session.service.session.conf, request.operation)


def _interrupt_operations(session: RemoteSession, request: proto.InterruptRequest, context: Any) -> Any:
    return session.service.interrupt(request)


def _get_artifact_statuses(
    session: RemoteSession, request: proto.ArtifactStatusesRequest, context: Any
) -> Any:
    response = proto.ArtifactStatusesResponse()
    for name in request.names:
        response.statuses[name].exists = session.service.artifacts.has_block(name)
    return response


def _call_at_end(context: Any, callback: Callable[[], None]) -> None:
    if not context.add_callback(callback):
        callback()
