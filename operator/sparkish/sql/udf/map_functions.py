"""Runs the functions that return rows: those of `mapInPandas`, `applyInPandas` and their Arrow forms."""

import inspect
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa
from pyspark.sql.types import DataType, StructType

from sparkish.sql.logical.expressions import PythonFunction
from sparkish.sql.settings import SqlSettings
from sparkish.sql.udf.groups import split_groups
from sparkish.sql.udf.invocation import Batches, BatchMapper, load_function
from sparkish.sql.udf.kinds import get_kind


class _TableMapper(BatchMapper):
    def __init__(self, function: PythonFunction, settings: SqlSettings) -> None:
        super().__init__(settings)
        assert isinstance(function.return_type, StructType)
        self._function = function
        self._output_schema = function.return_type
        self._kind = get_kind(function)
        self._format = self._kind.create_format(settings)

    def _import_tables(self, tables: Any) -> Batches:
        if hasattr(tables, "columns") or not hasattr(tables, "__iter__"):
            raise TypeError(
                f"[UDF_RETURN_TYPE] The function returned a {type(tables).__name__}; expected an iterator."
            )
        for table in tables:
            yield from self._format.import_table(table, self._output_schema, self._kind.unit == "group")


class PartitionMapper(_TableMapper):
    """Calls a function with an iterator of the partition's batches, which have `input_schema`."""

    def __init__(self, function: PythonFunction, input_schema: StructType, settings: SqlSettings) -> None:
        super().__init__(function, settings)
        self._input_schema = input_schema

    def map_batches(self, batches: Batches) -> Batches:
        # As in Spark, the function is not called for an empty partition.
        if (first_batch := next(batches, None)) is None:
            return batches
        tables = (
            self._format.export_table(batch, self._input_schema) for batch in chain([first_batch], batches)
        )
        return self._import_tables(load_function(self._function)(tables))


class GroupMapper(_TableMapper):
    """Calls a function for each group, with the group's rows of each of `input_schemas`.

    A row has the columns of each input in turn, the keys, the index of the input that it is from, and the
    group id. The columns of the other input are null.
    """

    def __init__(
        self,
        function: PythonFunction,
        input_schemas: Sequence[StructType],
        key_types: Sequence[DataType],
        settings: SqlSettings,
    ) -> None:
        super().__init__(function, settings)
        self._input_schemas = input_schemas
        self._key_types = key_types

    def map_batches(self, batches: Batches) -> Batches:
        function = load_function(self._function)
        takes_key = len(inspect.getfullargspec(function).args) - inspect.ismethod(function) > len(
            self._input_schemas
        )
        for pieces in split_groups(batches):
            first_piece = next(pieces)
            key = [self._export_key(first_piece)] if takes_key else []
            rows = chain([first_piece], pieces)
            if self._kind.takes_iterator:
                tables = (self._format.export_table(piece, self._input_schemas[0]) for piece in rows)
                yield from self._import_tables(function(*key, tables))
            else:
                yield from self._import_tables(
                    [function(*key, *self._export_inputs(pa.concat_batches(list(rows))))]
                )

    def _export_key(self, batch: pa.RecordBatch) -> tuple[Any, ...]:
        start = sum(map(len, self._input_schemas))
        return tuple(
            self._format.export_column(batch.column(index)[:1], key_type, "key")[0]
            for index, key_type in enumerate(self._key_types, start)
        )

    def _export_inputs(self, group: pa.RecordBatch) -> Iterator[Any]:
        # Slow to import.
        import pyarrow.compute as pc

        start = 0
        for input_index, schema in enumerate(self._input_schemas):
            rows = group.select(range(start, start + len(schema)))
            if len(self._input_schemas) > 1:
                rows = rows.filter(pc.equal(group.column(group.num_columns - 2), input_index))
            table = self._format.export_table(rows, schema)
            yield pa.Table.from_batches([table]) if self._kind.library == "arrow" else table
            start += len(schema)
