"""The DuckDB database of this process: its settings and its fallback functions. It stores no tables."""

import functools
import inspect
import os
import threading
from collections.abc import Callable, Mapping
from typing import Any

import duckdb
import pyarrow as pa
from duckdb.func import FunctionNullHandling, PythonUDFType

from sparkish.compute.runtime import worker_state
from sparkish.sql.execution.engine_errors import store_exception
from sparkish.sql.execution.footer_cache import FooterCachePolicy
from sparkish.sql.execution.stage import FallbackFunction
from sparkish.sql.execution.values import build_array, list_values
from sparkish.util.gc_pause import pause_gc

_INITIAL_SETTINGS: dict[str, Any] = {
    "threads": 1,
    # Otherwise eight more threads start, and call Python file systems.
    "async_threads": 0,
    # The workers of a node would all pin their threads to the same cores.
    "pin_threads": "off",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    # A file may be overwritten between two queries.
    "enable_external_file_cache": False,
    "max_expression_depth": 1_000_000,
    # One query's internal error must not fail the later ones, which share no data with it.
    "disable_database_invalidation": True,
}
# Local files and those of the storage layer stay accessible. URLs and the installation of extensions do not.
_LOCKDOWN_SQL = """
    SET GLOBAL TimeZone = 'UTC';
    SET allowed_directories = ['/', 'sparkish://files/'];
    SET allowed_configs = [
        'threads', 'memory_limit', 'disabled_optimizers', 'enable_profiling', 'tracked_metrics',
        'parquet_metadata_cache'
    ];
    SET enable_external_access = false;
    SET lock_configuration = true;
"""
_JOIN_OPTIMIZERS = "join_order,build_side_probe_side"
# The rest of a task's budget is for Arrow batches, shuffle buffers and what DuckDB does not count.
_MEMORY_FRACTION = 0.6
# With less, DuckDB cannot hold the blocks that a spilling join or aggregation pins.
_MIN_MEMORY_BYTES = 96 << 20


class Database:
    """An in-memory database. Its methods are thread-safe, and each of its connections serves one thread."""

    def __init__(self, spill_directory: str) -> None:
        """An empty `spill_directory` disables spilling."""
        self._connection = duckdb.connect(config={**_INITIAL_SETTINGS, "temp_directory": spill_directory})
        self._connection.execute(_LOCKDOWN_SQL)
        self.footer_cache_policy = FooterCachePolicy()
        self._lock = threading.Lock()
        self._function_names: set[str] = set()
        self._settings: dict[str, object] = {"threads": 1, "disabled_optimizers": ""}
        self._configured_task_id: int | None = None
        self._profiling_connection: duckdb.DuckDBPyConnection | None = None

    def create_connection(self) -> duckdb.DuckDBPyConnection:
        with self._lock:
            return self._connection.cursor()

    def release_profiling_connection(self, connection: duckdb.DuckDBPyConnection) -> None:
        """Keep an idle `connection` without views. Enabling profiling again would slow a small task down."""
        with self._lock:
            self._profiling_connection = connection

    def take_profiling_connection(self) -> duckdb.DuckDBPyConnection | None:
        with self._lock:
            connection, self._profiling_connection = self._profiling_connection, None
        return connection

    def assign_resources(self, task_id: int, memory_budget: int, thread_count: int) -> None:
        """Use `thread_count` threads with `memory_budget` bytes each, unless this task has already chosen.

        A task's later query may run inside its first one, whose threads cannot be replaced. The limit depends
        on nothing that differs between attempts, since it affects the order of rows.
        """
        if task_id != self._configured_task_id:
            self._configured_task_id = task_id
            limit_bytes = thread_count * max(_MIN_MEMORY_BYTES, int(memory_budget * _MEMORY_FRACTION))
            self._set_option("threads", thread_count)
            self._set_option("memory_limit", f"{limit_bytes}B")

    def set_join_order(self, keeps_join_order: bool) -> None:
        self._set_option("disabled_optimizers", _JOIN_OPTIMIZERS if keeps_join_order else "")

    def register_functions(self, functions: Mapping[str, FallbackFunction]) -> None:
        """Define those of `functions` that are not yet defined."""
        with self._lock:
            for name in functions.keys() - self._function_names:
                fallback = functions[name]
                self._connection.create_function(
                    name,
                    _wrap_fallback(fallback),
                    [self._connection.sqltype(type_name) for type_name in fallback.parameter_types],
                    self._connection.sqltype(fallback.return_type),
                    type=PythonUDFType.ARROW,
                    null_handling=FunctionNullHandling.SPECIAL,
                )
                self._function_names.add(name)

    def _set_option(self, name: str, value: object) -> None:
        if self._settings.get(name) != value:
            with self._lock:
                self._connection.execute(f"SET {name} = '{value}'")
                self._settings[name] = value


# By process id. A forked child keeps its parent's entry, since closing that would delete the parent's files.
_databases: dict[int, Database] = {}


def get_database() -> Database:
    """Return this process's database, which the first call opens."""
    process_id = os.getpid()
    if process_id not in _databases:
        task = worker_state.task
        _databases.setdefault(process_id, Database(task.spill_directory if task else ""))
    return _databases[process_id]


def _wrap_fallback(fallback: FallbackFunction) -> Callable[..., pa.Array]:
    """Return `fallback` as a DuckDB function of Arrow arrays."""

    def call_fallback(*columns: pa.ChunkedArray) -> pa.Array:
        try:
            arrays = [
                column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in columns
            ]
            if fallback.is_row_function:
                return _call_row_function(fallback, arrays)
            result = fallback.function(*fallback.options, *arrays)
            return (
                result
                if result.type == fallback.arrow_return_type
                else result.cast(fallback.arrow_return_type)
            )
        except BaseException as error:
            raise store_exception(error) from None

    # DuckDB compares the number of parameters with that of the types.
    parameter_names = [f"argument{index}" for index in range(len(fallback.parameter_types))]
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in parameter_names]
    call_fallback.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return call_fallback


def _call_row_function(fallback: FallbackFunction, arrays: list[pa.Array]) -> pa.Array:
    function = functools.partial(fallback.function, *fallback.options)
    with pause_gc():
        rows = zip(*map(list_values, arrays), strict=True)
        # Looking for None in a row compares it with each value.
        has_nulls = any(array.null_count for array in arrays)
        return build_array(
            [None if has_nulls and None in row else function(*row) for row in rows],
            fallback.arrow_return_type,
        )
