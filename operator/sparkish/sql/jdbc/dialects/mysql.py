"""MySQL and MariaDB, through PyMySQL. DuckDB formats the text of each `INSERT`."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import ClassVar

import pyarrow as pa
from pyspark.sql import types

from sparkish.errors import OutputError
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.datetime.zone_rules import parse_zone
from sparkish.sql.jdbc.columns import Column
from sparkish.sql.jdbc.connection import Connection
from sparkish.sql.jdbc.dialects import mysql_columns, mysql_rows
from sparkish.sql.jdbc.dialects.dialect import (
    TASK_COLUMN,
    Batches,
    Dialect,
    Relation,
    TableName,
    build_foreign_key_error,
    get_string_bytes,
)
from sparkish.sql.jdbc.options import ConnectionOptions

# Below the smallest default of `max_allowed_packet`.
_MAX_STATEMENT_BYTES = 1 << 20
# A task stops reading while it sorts or spills, and the driver's connection is idle while tasks run.
_IDLE_TIMEOUT_SECONDS = 7 * 24 * 3600
# A BIT would be assigned to a string as a byte, and a TIMESTAMP has a smaller range than other columns.
_STAGING_TYPE_NAMES: dict[type[types.DataType], str] = {
    types.BooleanType: "TINYINT",
    types.TimestampType: "DATETIME(6)",
    types.StringType: "LONGTEXT CHARACTER SET utf8mb4",
}
# Matches a column's type, unless it has a list of values or other attributes.
_SIMPLE_TYPE = re.compile(r"\w+(\([\d,]+\))?( unsigned)?")


class MysqlDialect(Dialect):
    name = "MySQL"
    type_names: ClassVar[Mapping[type[types.DataType], str]] = {
        types.BooleanType: "BIT(1)",
        types.ByteType: "TINYINT",
        types.ShortType: "SMALLINT",
        types.IntegerType: "INTEGER",
        types.LongType: "BIGINT",
        types.FloatType: "FLOAT",
        types.DoubleType: "DOUBLE",
        types.StringType: "LONGTEXT",
        types.BinaryType: "LONGBLOB",
        types.DateType: "DATE",
        types.TimestampType: "TIMESTAMP(6)",
        types.TimestampNTZType: "DATETIME(6)",
    }
    has_transactional_ddl = False
    accepts_instants = False

    def _open_connection(self, options: ConnectionOptions) -> Connection:
        return Connection(options, autocommit=True)

    def _configure_session(self, connection: Connection) -> None:
        options = connection.options
        settings = [
            # Otherwise a value that does not fit is changed with only a warning.
            "sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES')",
            f"net_write_timeout = {_IDLE_TIMEOUT_SECONDS}",
            f"wait_timeout = {_IDLE_TIMEOUT_SECONDS}",
        ]
        if seconds := options.timeout_seconds:
            is_mariadb = "MariaDB" in connection.handle.get_server_info()
            settings.append(
                f"max_statement_time = {seconds}" if is_mariadb else f"max_execution_time = {seconds}000"
            )
        if options.database.behavior.sets_session_time_zone:
            settings.append(f"time_zone = {self.format_string(_format_zone(options.time_zone))}")
        connection.execute(f"SET SESSION {', '.join(settings)}")

    def quote_name(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def format_string(self, text: str) -> str:
        # The meaning of a backslash depends on `sql_mode`, and that of an empty string too.
        if text and text.isprintable() and "\\" not in text:
            return "'" + text.replace("'", "''") + "'"
        return f"_utf8mb4 X'{text.encode().hex()}'"

    def describe_columns(self, connection: Connection, relation: Relation, prefers_ntz: bool) -> list[Column]:
        # DB-API's `description` lacks the flags and the character set.
        fields = connection.execute(relation.format_query("*", "WHERE 1 = 0"))._result.fields
        behavior = connection.options.database.behavior
        return [mysql_columns.build_column(field, behavior, prefers_ntz) for field in fields]

    def read_batches(self, connection: Connection, query: str, max_row_count: int) -> Batches:
        with connection.translate_errors():
            yield from mysql_rows.read_columns(connection.handle, query, max_row_count)

    def format_encoded_row(self, data_types: Sequence[types.DataType]) -> str:
        values = (
            f"coalesce({_format_value(f'c{i}', data_type)}, 'NULL')" for i, data_type in enumerate(data_types)
        )
        return "concat(',(', " + ", ',', ".join(values) + ", ')')"

    def insert_batch(self, connection: Connection, target: str, batch: pa.RecordBatch) -> None:
        tuples = get_string_bytes(batch.column(0))
        if len(tuples) > _MAX_STATEMENT_BYTES and len(batch) > 1:
            self.insert_batch(connection, target, batch.slice(0, len(batch) // 2))
            self.insert_batch(connection, target, batch.slice(len(batch) // 2))
            return
        with connection.translate_errors():
            connection.handle.query(f"INSERT INTO {target} VALUES ".encode() + tuples[1:])

    def begin_transaction(self, connection: Connection, isolation_level: str | None) -> None:
        if isolation_level:
            connection.execute(f"SET TRANSACTION ISOLATION LEVEL {isolation_level}")
        connection.execute("BEGIN")

    def check_overwritable(self, connection: Connection, table: TableName) -> None:
        # `DROP` and `TRUNCATE` would refuse these, unlike the `RENAME` and `DELETE` that replace them.
        if self._find_engine(connection, table) is None:
            raise AnalysisError("FAILED_JDBC.DROP_TABLE", f"{table} is a view, which cannot be overwritten.")
        schema, name = self._format_name_literals(table)
        rows = connection.fetch_rows(
            "SELECT table_name FROM information_schema.referential_constraints WHERE "
            f"unique_constraint_schema = {schema} AND referenced_table_name = {name} AND "
            f"NOT (constraint_schema = {schema} AND table_name = {name})"
        )
        if rows:
            raise build_foreign_key_error(table, rows[0][0])

    def check_transactional(self, connection: Connection, table: TableName) -> None:
        engine = self._find_engine(connection, table)
        query = "SELECT 1 FROM information_schema.engines WHERE transactions = 'NO' AND engine = "
        if engine and connection.fetch_rows(query + self.format_string(engine)):
            logging.getLogger("sparkish").warning(
                "The engine %s of %s has no transactions, so a failed save can leave part of its rows.",
                *(engine, table),
            )

    def delete_rows(self, connection: Connection, table: TableName) -> None:
        # `LOCK TABLES` would commit, and block readers. Closing the connection releases this lock.
        lock_name = "SHA2(LOWER(CONCAT({}, '.', {})), 224)".format(*self._format_name_literals(table))
        if connection.fetch_rows(f"SELECT GET_LOCK({lock_name}, @@lock_wait_timeout)")[0][0] != 1:
            raise OutputError(f"Timed out waiting for another overwrite of {table}. Nothing was saved.")
        # `TRUNCATE` would commit. Like it, this must not cascade to a table that the user cannot see.
        [(is_checked,)] = connection.fetch_rows("SELECT @@foreign_key_checks")
        connection.execute("SET foreign_key_checks = 0")
        super().delete_rows(connection, table)
        connection.execute(f"SET foreign_key_checks = {is_checked:d}")

    def format_comment(self, table: TableName, comment: str) -> str:
        # The grammar takes only a quoted string here. Its quotes are doubled, so it ends in any `sql_mode`.
        return f"ALTER TABLE {table} COMMENT = '" + comment.replace("\\", "\\\\").replace("'", "''") + "'"

    @contextmanager
    def hold_lock(self, connection: Connection, name: str) -> Iterator[None]:
        # Closing the connection releases it.
        connection.execute(f"DO GET_LOCK({self.format_string(name)}, 0)")
        yield

    def is_locked(self, connection: Connection, name: str) -> bool:
        return not connection.fetch_rows(f"SELECT IS_FREE_LOCK({self.format_string(name)})")[0][0]

    def create_staging_table(
        self, connection: Connection, table: TableName, schema: types.StructType, target: TableName | None
    ) -> None:
        # This fails for an account that could create the table, but not drop it.
        self.drop_staging_table(connection, table)
        target_types = self._read_simple_types(connection, target) if target else {}
        definitions = []
        for field in schema:
            type_name = _STAGING_TYPE_NAMES.get(type(field.dataType)) or self.find_type_name(field.dataType)
            if isinstance(field.dataType, types.StringType):
                # InnoDB's row size allows fewer LONGTEXT columns than the target may have.
                type_name = target_types.get(field.name, type_name)
            definitions.append(f"{self.quote_name(field.name)} {type_name} NULL")
        # Replicated servers often require a primary key.
        definitions += [f"{TASK_COLUMN} BIGINT", "_sparkish_row_id BIGINT AUTO_INCREMENT PRIMARY KEY"]
        connection.execute(f"CREATE TABLE {table} ({', '.join(definitions)})")

    def _read_simple_types(self, connection: Connection, table: TableName) -> dict[str, str]:
        """Return the SQL type, with its collation, of each column whose type matches `_SIMPLE_TYPE`."""
        type_names = {}
        for name, value, collation, *_ in connection.fetch_rows(f"SHOW FULL COLUMNS FROM {table}"):
            # Some versions of MySQL return bytes.
            type_name = value.decode() if isinstance(value, bytes) else value
            if _SIMPLE_TYPE.fullmatch(type_name):
                type_names[name] = f"{type_name} COLLATE {collation}" if collation else type_name
        return type_names

    def list_sibling_tables(self, connection: Connection, table: TableName, prefix: str) -> list[str]:
        schema, _ = self._format_name_literals(table)
        rows = connection.fetch_rows(
            "SELECT table_name FROM information_schema.tables "
            f"WHERE table_schema = {schema} AND INSTR(table_name, '{prefix}') = 1"
        )
        return [name for (name,) in rows]

    def _find_engine(self, connection: Connection, table: TableName) -> str | None:
        """Return the storage engine. A view has none."""
        schema, name = self._format_name_literals(table)
        rows = connection.fetch_rows(
            "SELECT engine FROM information_schema.tables "
            f"WHERE table_schema = {schema} AND table_name = {name}"
        )
        return rows[0][0] if rows else None

    def _format_name_literals(self, table: TableName) -> tuple[str, str]:
        """Return SQL for the names of the table's database and of the table, as strings."""
        schema = self.format_string(_unquote_name(table.schema)) if table.schema else "DATABASE()"
        return schema, self.format_string(_unquote_name(table.table))


def _unquote_name(name: str) -> str:
    quote = name[0]
    return name[1:-1].replace(2 * quote, quote) if quote in '`"' else name


def _format_zone(name: str) -> str:
    """Return an offset where possible, because a server may lack the tables of named zones."""
    zone = parse_zone(name)
    if isinstance(zone, int):
        return f"{'-' if zone < 0 else '+'}{abs(zone) // 3600:02}:{abs(zone) // 60 % 60:02}"
    return zone.key


def _format_value(value: str, data_type: types.DataType) -> str:
    """Return DuckDB's SQL for MySQL's literal of `value`."""
    match data_type:
        case types.StringType():
            # As in `format_string`. Hexadecimal digits would halve the size limit of every value.
            return (
                f"CASE WHEN {value} = '' OR contains({value}, '\\') OR contains({value}, chr(0)) "
                f"THEN '_utf8mb4 X''' || hex({value}) || '''' "
                f"ELSE '_utf8mb4''' || replace({value}, '''', '''''') || '''' END"
            )
        case types.BinaryType():
            return f"'X''' || hex({value}) || ''''"
        case types.FloatType() | types.DoubleType():
            return f"'''' || CAST(CAST({value} AS DOUBLE) AS VARCHAR) || ''''"
        case types.DateType() | types.TimestampType() | types.TimestampNTZType():
            # MySQL would drop the era of an earlier date with only a note.
            return (
                f"CASE WHEN {value} < DATE '0001-01-01' THEN error('[DATETIME_OVERFLOW] MySQL has no dates "
                f"before the year 1.') ELSE '''' || CAST({value} AS VARCHAR) || '''' END"
            )
    return f"CAST({value} AS VARCHAR)"
