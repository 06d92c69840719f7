"""Runs the users' functions that compute a column: scalar functions, and aggregates of groups or frames."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql.types import ArrayType, DataType

from sparkish.sql.logical.expressions import PythonFunction
from sparkish.sql.settings import SqlSettings
from sparkish.sql.udf.coercion import coerce_values
from sparkish.sql.udf.conversion import convert_python_values, list_python_values
from sparkish.sql.udf.groups import split_groups
from sparkish.sql.udf.invocation import Batches, BatchMapper, load_function
from sparkish.sql.udf.kinds import get_kind


class BoundCall(NamedTuple):
    """A function, and the columns of the input that are its arguments. The last are passed as `keywords`."""

    function: PythonFunction
    column_indexes: tuple[int, ...]
    argument_types: tuple[DataType, ...]
    keywords: tuple[str, ...]


class ColumnAppender(BatchMapper):
    """Appends the result of each of `calls` to the first `column_count` columns.

    The arguments of an aggregate function are arrays, which hold the values of the row's group or frame.
    """

    def __init__(self, calls: Sequence[BoundCall], column_count: int, settings: SqlSettings) -> None:
        super().__init__(settings)
        self._calls = calls
        self._column_count = column_count

    def map_batches(self, batches: Batches) -> Batches:
        for call in self._calls:
            batches = _Evaluator(call, self.settings).append_results(batches)
        for batch in batches:
            # An input without columns has a placeholder.
            results = batch.columns[-len(self._calls) :]
            yield _build_batch([*batch.columns[: self._column_count], *results])


class WindowAppender(BatchMapper):
    """Appends to each row the result of each of the aggregate `calls` for the row's whole group."""

    def __init__(self, calls: Sequence[BoundCall], settings: SqlSettings) -> None:
        super().__init__(settings)
        self._calls = calls

    def map_batches(self, batches: Batches) -> Batches:
        evaluators = [_Evaluator(call, self.settings) for call in self._calls]
        for pieces in split_groups(batches):
            group = pa.concat_batches(list(pieces))
            zeros = pa.repeat(0, len(group))
            results = [evaluator.aggregate_batch(group).take(zeros) for evaluator in evaluators]
            yield _build_batch([*group.columns, *results])


class _Evaluator:
    """One task's copy of a function."""

    def __init__(self, call: BoundCall, settings: SqlSettings) -> None:
        self._call = call
        self._settings = settings
        self._kind = get_kind(call.function)
        self._format = self._kind.create_format(settings)
        self._return_type = call.function.return_type
        self._function = _accept_keywords_by_position(load_function(call.function), call.keywords)

    def append_results(self, batches: Batches) -> Batches:
        if self._kind.unit == "batch" and self._kind.takes_iterator:
            return self._append_iterated_results(batches)
        evaluate = {"row": self._map_rows, "batch": self._map_batch, "aggregate": self._aggregate_arrays}
        return (_build_batch([*batch.columns, evaluate[self._kind.unit](batch)]) for batch in batches)

    def aggregate_batch(self, batch: pa.RecordBatch) -> pa.Array:
        """Return an array whose only element is the aggregate of all rows of `batch`."""
        return self._format.import_values(
            [self._aggregate_rows(self._list_arguments(batch))], self._return_type
        )

    def _list_arguments(self, batch: pa.RecordBatch) -> list[tuple[pa.Array, DataType]]:
        return list(zip(map(batch.column, self._call.column_indexes), self._call.argument_types, strict=True))

    def _map_rows(self, batch: pa.RecordBatch) -> pa.Array:
        columns = [list_python_values(*argument, self._settings) for argument in self._list_arguments(batch)]
        function = self._function
        # Not `map`, which would take a StopIteration from the function for the end of the batch.
        if len(columns) == 1:
            results = [function(value) for value in columns[0]]
        else:
            results = [
                function(*row) for row in (zip(*columns, strict=True) if columns else repeat((), len(batch)))
            ]
        if self._kind.library == "pickle":
            return coerce_values(results, self._return_type)
        return convert_python_values(results, self._return_type, self._settings)

    def _export_arguments(self, batch: pa.RecordBatch) -> list[Any]:
        arguments = enumerate(self._list_arguments(batch))
        return [self._format.export_argument(*argument, f"_{index}") for index, argument in arguments]

    def _map_batch(self, batch: pa.RecordBatch) -> pa.Array:
        result = self._format.import_column(self._function(*self._export_arguments(batch)), self._return_type)
        if len(result) != len(batch):
            raise _build_length_error(len(result), len(batch))
        return result

    def _append_iterated_results(self, batches: Batches) -> Batches:
        """Yield `batches` with the function's results, which may be batched differently."""
        unanswered: deque[pa.RecordBatch] = deque()
        input_count = output_count = 0

        def export_batches() -> Iterator[Any]:
            nonlocal input_count
            for batch in batches:
                unanswered.append(batch)
                input_count += len(batch)
                yield _pack_arguments(self._export_arguments(batch))

        inputs = export_batches()
        for column in self._function(inputs):
            result = self._format.import_column(column, self._return_type)
            output_count += len(result)
            if output_count > input_count:
                raise _build_length_error(output_count, input_count)
            while len(result):
                batch = unanswered.popleft()
                if len(batch) > len(result):
                    unanswered.appendleft(batch[len(result) :])
                    batch = batch[: len(result)]
                yield _build_batch([*batch.columns, result[: len(batch)]])
                result = result[len(batch) :]
        next(inputs, None)
        if output_count != input_count:
            raise _build_length_error(output_count, input_count)

    def _aggregate_arrays(self, batch: pa.RecordBatch) -> pa.Array:
        columns = []
        for arrays, array_type in self._list_arguments(batch):
            assert isinstance(array_type, ArrayType)
            # The array of an empty frame is null.
            empty = arrays.values[:0]
            columns.append(
                [(array.values if array.is_valid else empty, array_type.elementType) for array in arrays]
            )
        results = [self._aggregate_rows(arguments) for arguments in zip(*columns, strict=True)]
        return self._format.import_values(results, self._return_type)

    def _aggregate_rows(self, arguments: Sequence[tuple[pa.Array, DataType]]) -> Any:
        columns = [
            self._format.export_column(*argument, f"_{index}") for index, argument in enumerate(arguments)
        ]
        if self._kind.takes_iterator:
            return self._function(iter([_pack_arguments(columns)]))
        return self._function(*columns)


def _accept_keywords_by_position(function: Callable[..., Any], keywords: Sequence[str]) -> Callable[..., Any]:
    """Return a function that passes its last arguments to `function` as `keywords`."""
    if not keywords:
        return function
    count = len(keywords)
    return lambda *arguments: function(
        *arguments[:-count], **dict(zip(keywords, arguments[-count:], strict=True))
    )


def _pack_arguments(arguments: list[Any]) -> Any:
    """Return an element of the iterator that a function takes."""
    return arguments[0] if len(arguments) == 1 else tuple(arguments)


def _build_batch(columns: list[pa.Array]) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(columns, [f"c{index}" for index in range(len(columns))])


def _build_length_error(output_count: int, input_count: int) -> ValueError:
    return ValueError(
        f"[RESULT_ROWS_MISMATCH] The function returned {output_count} values for {input_count} rows."
    )
