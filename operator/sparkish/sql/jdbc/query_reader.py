"""Streams the rows of a database's queries in a task."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing

import msgspec
import pyarrow as pa

from sparkish.compute.runtime import record_input
from sparkish.sql.execution.stage import TaskSession
from sparkish.sql.jdbc.columns import Column
from sparkish.sql.jdbc.decoding import ColumnDecoder
from sparkish.sql.jdbc.dialects.dialect import Dialect
from sparkish.sql.jdbc.options import ConnectionOptions
from sparkish.sql.types.engine import build_engine_schema


class QueryReader(msgspec.Struct, frozen=True):
    """A `PartitionReader` of the rows of `queries`, one after another."""

    dialect: Dialect
    options: ConnectionOptions
    init_script: str | None
    columns: Sequence[Column]
    queries: Sequence[str]
    max_batch_row_count: int

    def __call__(self, session: TaskSession) -> str:
        schema = build_engine_schema(column.data_type for column in self.columns)
        return session.register_batches(self._read_batches(schema), schema)

    def _read_batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        decoders = [ColumnDecoder(column, self.options.time_zone) for column in self.columns]
        for query in self.queries:
            with self.dialect.connect(self.options) as connection:
                if self.init_script:
                    self.dialect.run_script(connection, self.init_script)
                with closing(
                    self.dialect.read_batches(connection, query, self.max_batch_row_count)
                ) as batches:
                    for arrays in batches:
                        decoded = [
                            decoder.decode(array) for decoder, array in zip(decoders, arrays, strict=True)
                        ]
                        batch = pa.RecordBatch.from_arrays(decoded, schema=schema)
                        record_input(batch.nbytes, len(batch))
                        yield batch
