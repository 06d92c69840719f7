"""The running operations of a session, which `interruptAll` and its variants cancel."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from sparkish.errors import JobCancelledError, UsageError
from sparkish.sql.execution.interruption import QueryInterrupter, current_interrupter

if TYPE_CHECKING:
    from sparkish.api.context import SparkContext

T = TypeVar("T")

_CANCEL_INTERVAL_SECONDS = 0.05


class Operation:
    """One request. Only the thread that runs it writes `is_running`, which is false between responses."""

    def __init__(self, operation_id: str, tags: Iterable[str]) -> None:
        self.id = operation_id
        self.tags = set(tags)
        self.job_tag = f"sql-operation-{operation_id}"
        self.is_running = False
        self.is_interrupted = False
        self.query_interrupter = QueryInterrupter()


class OperationTracker:
    """Tags the jobs of each operation, so that they can be cancelled together."""

    def __init__(self, context: SparkContext) -> None:
        self._context = context
        self._operations: dict[str, Operation] = {}

    def run_operation(self, operation: Operation, responses: Generator[T, None, None]) -> Iterator[T]:
        """Yield `responses`. Raise `JobCancelledError` instead, once `operation` has been interrupted."""
        self._operations[operation.id] = operation
        try:
            while (response := self._compute_response(operation, responses)) is not None:
                yield response
        finally:
            del self._operations[operation.id]
            responses.close()

    def interrupt_operations(self, is_selected: Callable[[Operation], bool]) -> list[str]:
        """Cancel the selected operations, and return their ids."""
        operations = [operation for operation in list(self._operations.values()) if is_selected(operation)]
        for operation in operations:
            self.interrupt_operation(operation)
        return [operation.id for operation in operations]

    def interrupt_operation(self, operation: Operation) -> None:
        """Cancel `operation`, which need not have started."""
        operation.is_interrupted = True
        if operation.is_running:
            threading.Thread(target=self._cancel_jobs, args=[operation], daemon=True).start()

    def _compute_response(self, operation: Operation, responses: Iterator[T]) -> T | None:
        # The caller of `toLocalIterator` may run other jobs between two responses.
        operation.is_running = True
        self._context.addJobTag(operation.job_tag)
        interrupter_token = current_interrupter.set(operation.query_interrupter)
        try:
            response = None if operation.is_interrupted else next(responses, None)
        except Exception as error:
            if not operation.is_interrupted or isinstance(error, JobCancelledError):
                raise
        finally:
            current_interrupter.reset(interrupter_token)
            self._context.removeJobTag(operation.job_tag)
            operation.is_running = False
        if operation.is_interrupted:
            raise JobCancelledError(f"The operation {operation.id} was interrupted.")
        return response

    def _cancel_jobs(self, operation: Operation) -> None:
        """Cancel until `operation` returns: it may be planning now, and submit its next job later."""
        while operation.is_running:
            operation.query_interrupter.interrupt_queries()
            try:
                self._context.cancelJobsWithTag(operation.job_tag)
            except UsageError:
                return
            time.sleep(_CANCEL_INTERVAL_SECONDS)
