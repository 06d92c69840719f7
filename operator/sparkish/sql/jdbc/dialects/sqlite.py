"""SQLite, through Python's own module.

A file has one writer, which also waits for its readers. A staging table is therefore a separate database,
in a directory beside the file, so that tasks can write while they read the file.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
from pyspark.sql import types

from sparkish.sql.jdbc.columns import Column
from sparkish.sql.jdbc.connection import Connection
from sparkish.sql.jdbc.dialects import sqlite_columns
from sparkish.sql.jdbc.dialects.dialect import (
    MAX_BATCH_BYTES,
    TASK_COLUMN,
    Batches,
    Dialect,
    Relation,
    TableName,
)
from sparkish.sql.jdbc.options import ConnectionOptions

_STAGING_FILE = "rows.db"
_MAX_DOUBLE_DIGITS = 15
_TYPE_SAMPLE_ROWS = 1000
_FIRST_BATCH_ROWS = 64
_INSTRUCTIONS_PER_TIMEOUT_CHECK = 100_000


class SqliteDialect(Dialect):
    name = "SQLite"
    type_names: ClassVar[Mapping[type[types.DataType], str]] = {
        types.BooleanType: "BOOLEAN",
        types.ByteType: "TINYINT",
        types.ShortType: "SMALLINT",
        types.IntegerType: "INTEGER",
        types.LongType: "BIGINT",
        types.FloatType: "FLOAT",
        types.DoubleType: "DOUBLE",
        types.StringType: "TEXT",
        types.BinaryType: "BLOB",
        types.DateType: "DATE",
        types.TimestampType: "TIMESTAMP",
        types.TimestampNTZType: "TIMESTAMP",
    }

    def _open_connection(self, options: ConnectionOptions) -> Connection:
        return Connection(options, isolation_level=None)

    def _configure_session(self, connection: Connection) -> None:
        timeout_seconds = connection.options.timeout_seconds
        if not timeout_seconds:
            return
        started_at = time.monotonic()

        def restart_timer(statement: str) -> None:
            nonlocal started_at
            started_at = time.monotonic()

        connection.handle.set_trace_callback(restart_timer)
        connection.handle.set_progress_handler(
            lambda: time.monotonic() - started_at > timeout_seconds, _INSTRUCTIONS_PER_TIMEOUT_CHECK
        )

    def run_script(self, connection: Connection, script: str) -> None:
        with connection.translate_errors():
            connection.handle.executescript(script)

    def quote_name(self, name: str) -> str:
        # In double quotes, the name of a missing column would be a string.
        return "`" + name.replace("`", "``") + "`"

    def format_string(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def describe_columns(self, connection: Connection, relation: Relation, prefers_ntz: bool) -> list[Column]:
        # Python's module does not expose the declared types of a result.
        connection.execute(f"CREATE TEMP VIEW sparkish_columns AS {relation.format_query('*', '')}")
        declarations = connection.fetch_rows("SELECT name, type FROM pragma_table_info('sparkish_columns')")
        columns = []
        for name, type_name in declarations:
            data_type = sqlite_columns.find_declared_type(type_name)
            # Since version 3.41, a view reports BLOB for a column that declares no type.
            if data_type is None or type_name == "BLOB":
                value = self.quote_name(name)
                rows = connection.fetch_rows(
                    f"SELECT typeof({value}) FROM sparkish_columns "
                    f"WHERE {value} NOT NULL LIMIT {_TYPE_SAMPLE_ROWS}"
                )
                if rows or data_type is None:
                    data_type = sqlite_columns.infer_type({storage_class for (storage_class,) in rows})
            columns.append(sqlite_columns.build_column(name, type_name, data_type, prefers_ntz))
        connection.execute("DROP VIEW sparkish_columns")
        return columns

    def read_batches(self, connection: Connection, query: str, max_row_count: int) -> Batches:
        cursor, row_count = connection.execute(query), _FIRST_BATCH_ROWS
        with connection.translate_errors():
            try:
                while rows := cursor.fetchmany(min(row_count, max_row_count)):
                    columns = list(map(_convert_values, zip(*rows, strict=True)))
                    byte_count = sum(column.nbytes for column in columns)
                    row_count = 1 + MAX_BATCH_BYTES * len(rows) // (1 + byte_count)
                    yield columns
            finally:
                # An unfinished statement would keep its lock after the connection is closed.
                cursor.close()

    def find_type_name(self, data_type: types.DataType) -> str | None:
        if isinstance(data_type, types.DecimalType) and data_type.precision > _MAX_DOUBLE_DIGITS:
            return f"{sqlite_columns.DECIMAL_TEXT}({data_type.precision},{data_type.scale})"
        return super().find_type_name(data_type)

    def format_encoded_row(self, data_types: Sequence[types.DataType]) -> str:
        return ", ".join(_format_value(f"c{index}", data_type) for index, data_type in enumerate(data_types))

    def insert_batch(self, connection: Connection, target: str, batch: pa.RecordBatch) -> None:
        statement = f"INSERT INTO {target} VALUES ({', '.join('?' * batch.num_columns)})"
        rows = zip(*(column.to_pylist() for column in batch.columns), strict=True)
        connection.execute("SAVEPOINT batch")
        with connection.translate_errors():
            connection.handle.executemany(statement, rows)
        connection.execute("RELEASE batch")

    def begin_transaction(self, connection: Connection, isolation_level: str | None) -> None:
        # Every transaction is serializable. One that began as a reader could not wait for another writer.
        connection.execute("BEGIN IMMEDIATE")

    @contextmanager
    def hold_lock(self, connection: Connection, name: str) -> Iterator[None]:
        directory = _get_staging_directory(connection, name)
        with connection.translate_errors():
            directory.mkdir()
        with _open_directory(directory) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            yield

    def is_locked(self, connection: Connection, name: str) -> bool:
        directory = _get_staging_directory(connection, name)
        with suppress(OSError), _open_directory(directory) as descriptor:
            # An empty directory may be new, and about to be locked.
            if any(directory.iterdir()):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return False
        return True

    def create_staging_table(
        self, connection: Connection, table: TableName, schema: types.StructType, target: TableName | None
    ) -> None:
        # A column without a type keeps each value as it is.
        column_list = self.format_column_list([*schema.names, TASK_COLUMN])
        staging_table = self._attach_staging_file(connection, table, "rwc")
        connection.execute(f"CREATE TABLE {staging_table} ({column_list})")

    def open_staging_table(self, connection: Connection, table: TableName) -> str:
        return self._attach_staging_file(connection, table, "rw")

    def list_sibling_tables(self, connection: Connection, table: TableName, prefix: str) -> list[str]:
        path = _get_staging_directory(connection, "")
        names = (name for name in os.listdir(path.parent) if name.startswith(path.name + prefix))
        return [name.removeprefix(path.name) for name in names]

    def drop_staging_table(self, connection: Connection, table: TableName) -> None:
        shutil.rmtree(_get_staging_directory(connection, table.table), ignore_errors=True)

    def _attach_staging_file(self, connection: Connection, table: TableName, mode: str) -> str:
        uri = (_get_staging_directory(connection, table.table) / _STAGING_FILE).as_uri()
        connection.execute(f"ATTACH {self.format_string(f'{uri}?mode={mode}')} AS staging")
        connection.execute("PRAGMA staging.synchronous = OFF")
        return f"staging.{table.table}"


def _get_staging_directory(connection: Connection, name: str) -> Path:
    path = connection.options.database.display_url.removeprefix("jdbc:sqlite:")
    return Path(f"{path}.{name}")


@contextmanager
def _open_directory(directory: Path) -> Iterator[int]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _convert_values(values: Sequence[Any]) -> pa.Array:
    """Return the values of one column, as the bytes of their texts if their storage classes differ."""
    if len(set(map(type, values)) - {type(None)}) <= 1:
        return pa.array(values)
    return pa.array(
        [str(value) if isinstance(value, int | float) else value for value in values], pa.binary()
    )


def _format_value(value: str, data_type: types.DataType) -> str:
    """Return DuckDB's SQL for the value that SQLite stores."""
    match data_type:
        case types.FloatType() | types.DoubleType():
            # SQLite would store NaN as null.
            error = "error('[FAILED_JDBC.CONVERSION] SQLite has no NaN. Replace it with nanvl.')"
            return f"CASE WHEN isnan({value}) THEN {error} ELSE {value} END"
        case types.DateType() | types.TimestampType() | types.TimestampNTZType():
            # The offset keeps an instant unambiguous in any zone.
            suffix = " || '+00:00'" if isinstance(data_type, types.TimestampType) else ""
            return (
                f"CASE WHEN year({value}) NOT BETWEEN 1 AND 9999 THEN error('[DATETIME_OVERFLOW] SQLite has "
                f"only the years 1 to 9999.') ELSE CAST({value} AS VARCHAR){suffix} END"
            )
        case types.DecimalType():
            return f"CAST({value} AS VARCHAR)"
    return value
