"""The implementation of `TaskSession`: one DuckDB connection, and the Arrow data that it can scan."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Self

import pyarrow as pa

from sparkish.compute.runtime import record_input, worker_state
from sparkish.settings.ui import is_recording_enabled
from sparkish.sql.execution.database import get_database
from sparkish.sql.execution.engine_errors import store_exception, translate_errors
from sparkish.sql.execution.interruption import current_interrupter

# Large enough to amortize the Python calls per batch, and small enough for rows of many kilobytes.
BATCH_ROWS = 8192
_PROFILING_SQL = """
    SET tracked_metrics = ['operator.name', 'operator.intermediate_rows', 'operator.bytes_scanned'];
    SET enable_profiling = 'no_output';
"""
# An operator without children. A whole profile can be nested too deeply for the JSON parser.
_LEAF_OPERATOR = re.compile(r"\{[^{}]*\}")
_SCAN_OPERATOR_NAMES = ("PARQUET_SCAN", "READ_PARQUET", "GENERATE_SERIES")


class DuckDbSession:
    """A connection that runs one query at a time. A query that feeds another needs a session of its own.

    As a context manager, it also translates the errors of queries that ran directly on `connection`.
    """

    def __init__(self) -> None:
        self.connection = get_database().create_connection()
        self._view_count = 0
        self._is_profiling = False
        self._has_open_result = False
        self._caches_footers = False
        self._footer_row_count = 0
        self._footer_bytes: dict[str | None, int] = {}
        self._error_scope = translate_errors()
        self._interrupter = current_interrupter.get()
        if self._interrupter:
            self._interrupter.add_connection(self.connection)

    def __enter__(self) -> Self:
        self._error_scope.__enter__()
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._interrupter:
            self._interrupter.remove_connection(self.connection)
        if self._is_profiling and not (self._view_count or self._has_open_result or exception_info[0]):
            get_database().release_profiling_connection(self.connection)
        else:
            self.connection.close()
        self._error_scope.__exit__(*exception_info)  # type: ignore[arg-type]

    def register_batches(self, batches: Iterator[pa.RecordBatch], schema: pa.Schema) -> str:
        return self._register_view(pa.RecordBatchReader.from_batches(schema, _guard_batches(batches)))

    def register_table(self, table: pa.Table) -> str:
        return self._register_view(table)

    def enable_scan_counters(self) -> None:
        task = worker_state.task
        # Only the web view and the event log show the counters.
        if task and not self._is_profiling and is_recording_enabled(task.conf):
            self._is_profiling = True
            if not self._view_count and (connection := get_database().take_profiling_connection()):
                self.connection.close()
                self.connection = connection
            else:
                self.connection.execute(_PROFILING_SQL)

    def add_footer_rows(self, row_count: int) -> None:
        self._footer_row_count += row_count

    def add_footer(self, path: str | None, byte_count: int) -> None:
        self._footer_bytes[path] = byte_count

    def read_batches(self, sql: str, max_row_count: int = BATCH_ROWS) -> Iterator[pa.RecordBatch]:
        self._has_open_result = True
        task, policy = worker_state.task, get_database().footer_cache_policy
        self._set_footer_caching(bool(task and policy.admit_footers(self._footer_bytes, task.memory_budget)))
        with translate_errors():
            # `sql(...)` parses and binds twice, and `execute(...)` holds the whole result in memory.
            result = self.connection._submit(sql, None, "stream", max_row_count)
            with result.arrow_reader() as reader:
                yield from reader
        self._has_open_result = False
        if self._is_profiling:
            # DuckDB completes a profile only for a query that has run to its end.
            self._record_scans(self.connection.get_profiling_information())
        self._set_footer_caching(False)

    def _set_footer_caching(self, is_enabled: bool) -> None:
        if is_enabled != self._caches_footers:
            self.connection.execute(f"SET SESSION parquet_metadata_cache = {is_enabled}")
            self._caches_footers = is_enabled

    def _record_scans(self, profile: str) -> None:
        leaves = [json.loads(text) for text in _LEAF_OPERATOR.findall(profile)]
        for leaf in leaves:
            if leaf.get("name") in _SCAN_OPERATOR_NAMES:
                record_input(leaf.get("bytes_scanned", 0), leaf["intermediate_rows"])
        # DuckDB removes a scan if a filter excludes all its rows, or if the footers answer the query.
        if not any(leaf.get("name") in (*_SCAN_OPERATOR_NAMES, "EMPTY_RESULT") for leaf in leaves):
            record_input(row_count=self._footer_row_count)
        self._footer_row_count = 0

    def _register_view(self, source: pa.Table | pa.RecordBatchReader) -> str:
        self._view_count += 1
        name = f"arrow{self._view_count}"
        self.connection.register(name, source)
        return f"SELECT * FROM {name}"


def _guard_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    try:
        yield from batches
    except GeneratorExit:
        raise
    except BaseException as error:
        raise store_exception(error) from None
