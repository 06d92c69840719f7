"""What all kinds of users' functions share in a task: loading, batch sizes and error reports."""

import pickle
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from sparkish.compute.task.tracebacks import strip_engine_frames, summarize_exception
from sparkish.sql.errors import PythonError, SqlError
from sparkish.sql.execution.connection import BATCH_ROWS
from sparkish.sql.logical.expressions import PythonFunction
from sparkish.sql.settings import SqlSettings

Batches = Iterator[pa.RecordBatch]


class BatchMapper:
    """The function of a `MapBatches` that runs user code. Tasks share an instance, so it has no state."""

    def __init__(self, settings: SqlSettings) -> None:
        self.settings = settings

    def map_batches(self, batches: Batches) -> Batches:
        raise NotImplementedError

    def __call__(self, batches: Batches) -> Batches:
        """Yield `map_batches`. An exception of the input is raised as itself, even if it was caught."""
        input_errors: list[Exception] = []

        def read_input() -> Batches:
            try:
                yield from resize_batches(batches, self.settings.max_records_per_batch)
            except Exception as error:
                input_errors.append(error)
                raise

        try:
            yield from _merge_small_batches(self.map_batches(read_input()))
        except SqlError:
            raise
        except (Exception, SystemExit) as error:
            if not input_errors:
                raise build_python_error(error) from None
        if input_errors:
            raise input_errors.pop()


def load_function(function: PythonFunction) -> Callable[..., Any]:
    """Return a new copy of the user's function, so that no task sees another's changes to its closure."""
    callable_: Callable[..., Any] = pickle.loads(function.command)[0]
    return callable_


def resize_batches(batches: Iterable[pa.RecordBatch], row_count: int) -> Batches:
    """Yield the rows of `batches` in batches of `row_count`, or in one batch if that is not positive."""
    pending: list[pa.RecordBatch] = []
    pending_count = 0
    for batch in filter(len, batches):
        while 0 < row_count <= pending_count + len(batch):
            split_index = row_count - pending_count
            yield _concatenate_batches([*pending, batch[:split_index]])
            batch, pending, pending_count = batch[split_index:], [], 0
        if len(batch):
            pending.append(batch)
            pending_count += len(batch)
    if pending:
        yield _concatenate_batches(pending)


def _merge_small_batches(batches: Iterable[pa.RecordBatch]) -> Batches:
    """Concatenate batches of a few rows, such as those of small groups, which DuckDB scans slowly."""
    pending: list[pa.RecordBatch] = []
    row_count = 0
    for batch in filter(len, batches):
        pending.append(batch)
        row_count += len(batch)
        if row_count >= BATCH_ROWS // 8:
            yield _concatenate_batches(pending)
            pending, row_count = [], 0
    if pending:
        yield _concatenate_batches(pending)


def _concatenate_batches(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def build_python_error(error: BaseException) -> PythonError:
    # A generator of the engine converts a StopIteration from the user's function.
    if isinstance(error, RuntimeError) and isinstance(error.__cause__, StopIteration):
        error = error.__cause__
    summary = summarize_exception(error)
    lines = traceback.format_exception(type(error), error, strip_engine_frames(error.__traceback__))
    return PythonError("PYTHON_EXCEPTION", f"A Python function raised {summary}\n{''.join(lines).rstrip()}")
