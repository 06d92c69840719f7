"""PostgreSQL, through psycopg. Rows move with `COPY`, whose text Arrow parses and DuckDB formats."""

import hashlib
import selectors
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

import psycopg
import pyarrow as pa
from pyarrow import csv
from pyspark.sql import types

from sparkish.sql.jdbc.columns import Column
from sparkish.sql.jdbc.connection import Connection, DatabaseError
from sparkish.sql.jdbc.dialects import postgresql_columns
from sparkish.sql.jdbc.dialects.dialect import (
    MAX_BATCH_BYTES,
    TASK_COLUMN,
    Batches,
    Dialect,
    Relation,
    TableName,
    build_foreign_key_error,
    get_string_bytes,
)
from sparkish.sql.jdbc.options import ConnectionOptions
from sparkish.sql.types.nested import walk_types

# For each type: its name or that of its elements, and whether it is an array. A domain has its base type's.
_TYPE_QUERY = """
SELECT outer_type.oid, CASE WHEN base.typtype = 'e' THEN 'enum' ELSE base.typname END, element.oid IS NOT NULL
FROM pg_catalog.pg_type outer_type
LEFT JOIN pg_catalog.pg_type element ON element.typarray = outer_type.oid
JOIN pg_catalog.pg_type base
  ON base.oid = coalesce(nullif(element.typbasetype, 0), element.oid, outer_type.oid)
WHERE outer_type.oid IN ({})"""
# Added `client_connection_check_interval` and `idle_session_timeout`.
_MIN_SESSION_CHECK_VERSION = 140000
_QUOTED_FIELD = """'"' || replace({0}, '"', '""') || '"'"""
_QUOTED_ELEMENT = r"""'"' || replace(replace({0}, '\', '\\'), '"', '\"') || '"'"""


class PostgresqlDialect(Dialect):
    name = "PostgreSQL"
    type_names: ClassVar[Mapping[type[types.DataType], str]] = {
        types.BooleanType: "BOOLEAN",
        types.ByteType: "SMALLINT",
        types.ShortType: "SMALLINT",
        types.IntegerType: "INTEGER",
        types.LongType: "BIGINT",
        types.FloatType: "FLOAT4",
        types.DoubleType: "FLOAT8",
        types.StringType: "TEXT",
        types.BinaryType: "BYTEA",
        types.DateType: "DATE",
        types.TimestampType: "TIMESTAMP WITH TIME ZONE",
        types.TimestampNTZType: "TIMESTAMP",
    }
    double_template = "CAST('{0}' AS float8)"
    # `IS NOT NULL` is false for a composite value that has a null field.
    not_null_template = "{0} IS DISTINCT FROM NULL"

    def _open_connection(self, options: ConnectionOptions) -> Connection:
        # A pooler may not keep prepared statements.
        return Connection(options, autocommit=True, prepare_threshold=None)

    def _configure_session(self, connection: Connection) -> None:
        options = connection.options
        settings = {
            "DateStyle": "ISO",
            "extra_float_digits": "3",
            "bytea_output": "hex",
            "TimeZone": options.time_zone,
        }
        if options.timeout_seconds:
            settings["statement_timeout"] = f"{options.timeout_seconds}s"
        connection.execute(
            "; ".join(f"SET {key} = {self.format_string(text)}" for key, text in settings.items())
        )
        if connection.handle.info.server_version >= _MIN_SESSION_CHECK_VERSION:
            # This ends the query of a killed task. Not every operating system supports it.
            with suppress(DatabaseError):
                connection.execute("SET client_connection_check_interval = '1s'")

    def format_string(self, text: str) -> str:
        return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"

    def describe_columns(self, connection: Connection, relation: Relation, prefers_ntz: bool) -> list[Column]:
        result = connection.execute(relation.format_query("*", "WHERE 1 = 0")).pgresult
        type_ids = [result.ftype(index) for index in range(result.nfields)]
        rows = connection.fetch_rows(_TYPE_QUERY.format(", ".join(map(str, [0, *type_ids]))))
        types_by_id = {type_id: (type_name, is_array) for type_id, type_name, is_array in rows}
        is_utf8 = connection.handle.info.parameter_status("server_encoding") == "UTF8"
        columns = []
        for index, type_id in enumerate(type_ids):
            name, (type_name, is_array) = result.fname(index).decode(), types_by_id[type_id]
            column = postgresql_columns.build_column(
                name, type_name, result.fmod(index), is_utf8, prefers_ntz
            )
            if is_array:
                column = postgresql_columns.wrap_in_array(
                    column, self._count_dimensions(connection, relation, name)
                )
            columns.append(column)
        return columns

    def _count_dimensions(self, connection: Connection, relation: Relation, name: str) -> int:
        """A column's type does not fix the number of dimensions, so the first rows decide."""
        sample = relation.format_query(f"array_ndims({self.quote_name(name)}) AS dimensions", "LIMIT 100")
        return connection.fetch_rows(f"SELECT max(dimensions) FROM ({sample}) AS sample")[0][0] or 1

    def read_batches(self, connection: Connection, query: str, max_row_count: int) -> Batches:
        libpq_connection = connection.handle.pgconn
        with connection.translate_errors():
            result = libpq_connection.exec_(f"COPY ({query}\n) TO STDOUT (FORMAT csv)".encode())
            _check_result(result)
            for lines in _read_copy_data(libpq_connection, max_row_count):
                yield _parse_csv(lines, result.nfields)
            _check_result(libpq_connection.get_result())

    def find_type_name(self, data_type: types.DataType) -> str | None:
        if isinstance(data_type, types.ArrayType):
            element_name = self.find_type_name(data_type.elementType)
            return element_name and f"{element_name}[]"
        return super().find_type_name(data_type)

    def format_encoded_row(self, data_types: Sequence[types.DataType]) -> str:
        fields = []
        for index, data_type in enumerate(data_types):
            text = _format_text(f"c{index}", data_type)
            is_quoted = isinstance(data_type, types.StringType | types.ArrayType)
            fields.append(_QUOTED_FIELD.format(text) if is_quoted else text)
        # `concat` skips nulls, and an unquoted empty field is null.
        return "concat(" + ", ',', ".join(fields) + ", chr(10))"

    def insert_batch(self, connection: Connection, target: str, batch: pa.RecordBatch) -> None:
        statement = f"COPY {target} FROM STDIN (FORMAT csv)"
        with connection.translate_errors(), connection.handle.cursor().copy(statement) as copy:
            copy.write(get_string_bytes(batch.column(0)))

    def begin_transaction(self, connection: Connection, isolation_level: str | None) -> None:
        connection.execute(f"BEGIN ISOLATION LEVEL {isolation_level}" if isolation_level else "BEGIN")

    def truncate_table(self, connection: Connection, table: TableName, cascades: bool) -> None:
        connection.execute(
            f"TRUNCATE {self._format_own_rows(connection, table)}{' CASCADE' if cascades else ''}"
        )

    def delete_rows(self, connection: Connection, table: TableName) -> None:
        # This is the transaction's first statement, so a repeatable read takes its snapshot afterwards.
        connection.execute(f"LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE")
        # Like `TRUNCATE`, this must not cascade to other tables.
        oid = self._format_oid(table)
        condition = f"confrelid = {oid} AND conrelid <> {oid}"
        if rows := connection.fetch_rows(f"SELECT conrelid::regclass FROM pg_constraint WHERE {condition}"):
            raise build_foreign_key_error(table, rows[0][0])
        connection.execute(f"DELETE FROM {self._format_own_rows(connection, table)}")

    def _format_own_rows(self, connection: Connection, table: TableName) -> str:
        """As in Spark, exclude the tables that inherit from `table`, unless they are its partitions."""
        [(kind,)] = connection.fetch_rows(
            f"SELECT relkind FROM pg_class WHERE oid = {self._format_oid(table)}"
        )
        return str(table) if kind == "p" else f"ONLY {table}"

    def format_comment(self, table: TableName, comment: str) -> str:
        return f"COMMENT ON TABLE {table} IS {self.format_string(comment)}"

    @contextmanager
    def hold_lock(self, connection: Connection, name: str) -> Iterator[None]:
        if connection.handle.info.server_version >= _MIN_SESSION_CHECK_VERSION:
            # The connection is idle while tasks run.
            connection.execute("SET idle_session_timeout = 0")
        keys = "{}, {}".format(*_compute_lock_keys(name))
        connection.execute(f"SELECT pg_advisory_lock({keys})")
        try:
            yield
        finally:
            # Behind a pooler, the server's session outlives this connection.
            with suppress(DatabaseError):
                connection.execute(f"SELECT pg_advisory_unlock({keys})")

    def is_locked(self, connection: Connection, name: str) -> bool:
        condition = "locktype = 'advisory' AND classid = {} AND objid = {}".format(*_compute_lock_keys(name))
        return bool(connection.fetch_rows(f"SELECT 1 FROM pg_locks WHERE {condition}"))

    def create_staging_table(
        self, connection: Connection, table: TableName, schema: types.StructType, target: TableName | None
    ) -> None:
        items = []
        for field in schema:
            name = self.quote_name(field.name)
            # No assignment converts text to a type such as `uuid`, `jsonb` or an enum, but `COPY` parses it.
            if target and any(isinstance(part, types.StringType) for part in walk_types(field.dataType)):
                items.append(name)
            else:
                items.append(f"CAST(NULL AS {self.find_type_name(field.dataType)}) AS {name}")
        connection.execute(
            f"CREATE UNLOGGED TABLE {table} WITH (autovacuum_enabled = false) AS SELECT {', '.join(items)}, "
            f"CAST(NULL AS bigint) AS {TASK_COLUMN} {f'FROM {target} ' if target else ''}WITH NO DATA"
        )

    def list_sibling_tables(self, connection: Connection, table: TableName, prefix: str) -> list[str]:
        rows = connection.fetch_rows(
            f"SELECT relname FROM pg_class WHERE relkind = 'r' AND starts_with(relname, '{prefix}') AND "
            f"relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = {self._format_oid(table)})"
        )
        return [name for (name,) in rows]

    def _format_oid(self, table: TableName) -> str:
        return f"CAST({self.format_string(str(table))} AS regclass)"


def _check_result(result: Any) -> None:
    if result.status == psycopg.pq.ExecStatus.FATAL_ERROR:
        raise psycopg.errors.error_from_result(result)


def _read_copy_data(libpq_connection: Any, max_row_count: int) -> Iterator[bytearray]:
    """Yield groups of lines. psycopg's own iterator takes several times as long per row."""
    get_copy_data = libpq_connection.get_copy_data
    with selectors.DefaultSelector() as selector:
        selector.register(libpq_connection.socket, selectors.EVENT_READ)
        size = 0
        while size >= 0:
            # Arrow would remove a byte order mark from the first value, so it gets a line to skip.
            lines, row_count = bytearray(b"-\n"), 0
            while row_count < max_row_count and len(lines) < MAX_BATCH_BYTES:
                size, line = get_copy_data(True)
                if size > 0:
                    lines += line
                    row_count += 1
                elif size == 0:
                    selector.select()
                    libpq_connection.consume_input()
                else:
                    break
            if row_count:
                yield lines


def _parse_csv(lines: bytearray, column_count: int) -> list[pa.Array]:
    names = [f"c{index}" for index in range(column_count)]
    table = csv.read_csv(
        pa.py_buffer(lines),
        csv.ReadOptions(use_threads=False, block_size=len(lines), skip_rows=1, column_names=names),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return [
        column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns
    ]


def _format_text(value: str, data_type: types.DataType) -> str:
    """Return DuckDB's SQL for PostgreSQL's input text of `value`."""
    match data_type:
        case types.BinaryType():
            return rf"'\x' || hex({value})"
        case types.TimestampType():
            return f"CAST({value} AS VARCHAR) || ' +00'"
        case types.ArrayType(elementType=element_type):
            element = f"{value}_element"
            text = _format_text(element, element_type)
            text = text if isinstance(element_type, types.ArrayType) else _QUOTED_ELEMENT.format(text)
            texts = f"list_transform({value}, lambda {element}: coalesce({text}, 'NULL'))"
            return f"'{{' || array_to_string({texts}, ',') || '}}'"
    return f"CAST({value} AS VARCHAR)"


def _compute_lock_keys(name: str) -> tuple[int, int]:
    digest = hashlib.sha256(name.encode()).digest()
    return int.from_bytes(digest[:4]) >> 1, int.from_bytes(digest[4:8]) >> 1
