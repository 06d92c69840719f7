"""One `ExecutePlan` request, which runs independently of the streams that deliver its responses."""

import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator

from pyspark.sql.connect import proto

from sparkish.api.jobs import remote_action_name
from sparkish.sql.connect.operations import Operation
from sparkish.sql.connect.service import ConnectService
from sparkish.sql.server.errors import ProtocolError
from sparkish.sql.server.idle_timer import Clock, IdleTimer
from sparkish.sql.server.progress import build_progress
from sparkish.util.process import trim_heap

_Response = proto.ExecutePlanResponse

# No more responses are encoded while the client has not released this many bytes.
MAX_BUFFERED_BYTES = 32 << 20
_PROGRESS_INTERVAL_SECONDS = 0.5
# A client accepts messages of 128 MiB.
_CHUNK_BYTES = 16 << 20
_COMMAND_KINDS = {
    "checkpoint_command": "checkpoint",
    "merge_into_table_command": "merge",
    "sql_command": "sql",
    "write_operation": "write",
    "write_operation_v2": "write",
}


class Execution:
    """Runs a plan on a thread of its own, and buffers each response until the client releases it.

    A response's id is its position: the number of responses up to and including it. `_condition` guards all
    mutable fields.
    """

    def __init__(
        self, service: ConnectService, request: proto.ExecutePlanRequest, timer: IdleTimer, clock: Clock
    ) -> None:
        self.operation = Operation(request.operation_id, request.tags)
        options = request.request_options
        self.is_reattachable = any(option.reattach_options.reattachable for option in options)
        self._allows_chunks = any(
            option.result_chunking_options.allow_arrow_batch_chunking for option in options
        )
        self._service = service
        self._timer = timer
        self._clock = clock
        self._condition = threading.Condition()
        self._responses = deque[proto.ExecutePlanResponse]()
        self._response_sizes = deque[int]()
        self._released_count = 0
        self._is_finished = False
        self._is_closed = False
        self._error: Exception | None = None
        # Identifies the one stream that may read, if there is one.
        self._stream: object | None = None
        self._detach_time = clock()
        threading.Thread(target=self._run_plan, args=[request], name="connect-execution", daemon=True).start()

    def get_detached_seconds(self) -> float:
        with self._condition:
            return 0.0 if self._stream else self._clock() - self._detach_time

    def attach_stream(
        self, last_response_id: str, add_end_callback: Callable[[Callable[[], None]], bool]
    ) -> Iterator[proto.ExecutePlanResponse]:
        """Yield the responses after `last_response_id`. This ends the previous stream, if it is still open.

        `add_end_callback` registers a function for the end of the RPC, or returns False if it has ended.
        """
        stream, position = object(), int(last_response_id or 0)
        with self._condition:
            self._stream = stream
            self._condition.notify_all()
        if not add_end_callback(lambda: self._detach_stream(stream)):
            self._detach_stream(stream)
        while (response := self._wait_for_response(stream, position)) is not None:
            position = int(response.response_id)
            yield response
            if not self.is_reattachable:
                self.release_responses(response.response_id)

    def release_responses(self, last_response_id: str) -> None:
        with self._condition:
            while self._responses and self._released_count < int(last_response_id):
                self._responses.popleft()
                self._response_sizes.popleft()
                self._released_count += 1
            self._condition.notify_all()

    def close(self) -> None:
        """Cancel the operation if it has not finished, and drop its responses."""
        with self._condition:
            if not self._is_finished:
                self._service.operations.interrupt_operation(self.operation)
            self._is_closed = True
            self._error = None
            self._responses.clear()
            self._response_sizes.clear()
            self._condition.notify_all()

    def _detach_stream(self, stream: object) -> None:
        with self._condition:
            if self._stream is stream:
                self._stream, self._detach_time = None, self._clock()
                self._condition.notify_all()

    def _wait_for_response(self, stream: object, position: int) -> proto.ExecutePlanResponse | None:
        """Return the response after `position`, or a progress report, or None at the end of `stream`."""

        def is_ready() -> bool:
            has_response = position < self._released_count + len(self._responses)
            return has_response or self._is_finished or self._is_closed or self._stream is not stream

        with self._condition:
            if self._condition.wait_for(is_ready, _PROGRESS_INTERVAL_SECONDS):
                return self._get_response(position) if self._stream is stream else None
        # A report is not buffered, so it repeats the previous response's id.
        progress = build_progress(self._service.session.context, self.operation.job_tag)
        return _Response(response_id=str(position), execution_progress=progress)

    def _get_response(self, position: int) -> proto.ExecutePlanResponse | None:
        index = position - self._released_count
        if self._is_closed:
            raise self._build_cancellation_error()
        if not 0 <= index <= len(self._responses):
            raise ProtocolError(
                "INVALID_CURSOR.POSITION_NOT_AVAILABLE",
                f"The operation {self.operation.id} has no response after the response {position}.",
            )
        if index < len(self._responses):
            return self._responses[index]
        if self._error:
            raise self._error
        return None

    def _run_plan(self, request: proto.ExecutePlanRequest) -> None:
        plan = request.plan
        name_remote_action(_get_action_kind(plan), request.session_id)
        service, failure = self._service, None
        service.session.context.setLocalProperty("spark.jobGroup.id", self.operation.job_tag)
        responses = service.operations.run_operation(self.operation, service.run_plan(plan))
        try:
            while (response := self._compute_response(responses)) is not None:
                for chunk in _split_response(response) if self._allows_chunks else [response]:
                    self._add_response(chunk)
            self._add_response(_Response(result_complete=_Response.ResultComplete()))
        except Exception as error:
            # The frames would keep the query's shuffle files.
            traceback.clear_frames(error.__traceback__)
            failure = self._build_cancellation_error() if self.operation.is_interrupted else error
        except BaseException as error:
            # Such as `sys.exit` in a UDTF's `analyze`. The client would reattach for ever without an error.
            failure = RuntimeError(f"The operation raised {error!r}.")
        finally:
            with self._condition:
                self._is_finished, self._error = True, failure
                self._condition.notify_all()
            # Otherwise this thread's malloc arena keeps the result's memory, which the next one cannot use.
            trim_heap()

    def _compute_response(
        self, responses: Iterator[proto.ExecutePlanResponse]
    ) -> proto.ExecutePlanResponse | None:
        # Waiting for a client that does not read is idle time.
        with self._timer.suspend():
            return next(responses, None)

    def _add_response(self, response: proto.ExecutePlanResponse) -> None:
        size = response.ByteSize()
        with self._condition:
            self._condition.wait_for(lambda: sum(self._response_sizes) < MAX_BUFFERED_BYTES)
            if not self._is_closed:
                response.response_id = str(self._released_count + len(self._responses) + 1)
                self._responses.append(response)
                self._response_sizes.append(size)
                self._condition.notify_all()

    def _build_cancellation_error(self) -> ProtocolError:
        return ProtocolError("OPERATION_CANCELED", f"The operation {self.operation.id} was interrupted.")


def name_remote_action(kind: str, session_id: str) -> None:
    """Name the calling thread's queries and jobs. A client does not send its call site."""
    remote_action_name.set(f"{kind} from Connect session {session_id[:8]}")


def _get_action_kind(plan: proto.Plan) -> str:
    if plan.HasField("command"):
        return _COMMAND_KINDS.get(plan.command.WhichOneof("command_type") or "", "command")
    return "show" if plan.root.WhichOneof("rel_type") in ("show_string", "html_string") else "query"


def _split_response(response: proto.ExecutePlanResponse) -> Iterator[proto.ExecutePlanResponse]:
    """Yield `response`, or the chunks of a batch whose one row is too large for a message."""
    if response.arrow_batch.row_count != 1 or len(data := response.arrow_batch.data) <= _CHUNK_BYTES:
        yield response
        return
    offsets = range(0, len(data), _CHUNK_BYTES)
    for index, offset in enumerate(offsets):
        chunk = data[offset : offset + _CHUNK_BYTES]
        yield _Response(
            arrow_batch=_Response.ArrowBatch(
                row_count=1, data=chunk, chunk_index=index, num_chunks_in_batch=len(offsets)
            )
        )
