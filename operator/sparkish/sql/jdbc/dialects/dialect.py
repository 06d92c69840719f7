"""The interface of a database, with the behavior that most of them share."""

import re
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import ClassVar, NamedTuple

import pyarrow as pa
from pyspark.sql import types

from sparkish.sql.errors import AnalysisError
from sparkish.sql.jdbc.columns import Column
from sparkish.sql.jdbc.connection import Connection, DatabaseError
from sparkish.sql.jdbc.options import ConnectionOptions

# A batch that is read ends after the row that exceeds this size.
MAX_BATCH_BYTES = 2 << 20
# The staging table's column for the task attempt that wrote a row.
TASK_COLUMN = "_sparkish_task_id"

# The columns of consecutive rows.
Batches = Generator[list[pa.Array], None, None]

_IDENTIFIER = r"""(?:[\w$]+|"(?:[^"]|"")+"|`(?:[^`]|``)+`|\[[^]]+])"""
_TABLE_NAME = re.compile(rf"(?:(?P<schema>(?:{_IDENTIFIER}\.)?{_IDENTIFIER})\.)?(?P<table>{_IDENTIFIER})")


class TableName(NamedTuple):
    """The parts of a name as SQL text, with the quotes that the user wrote."""

    schema: str | None
    table: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.table}" if self.schema else self.table


def parse_table_name(text: str) -> TableName | None:
    match = _TABLE_NAME.fullmatch(text)
    return TableName(match["schema"], match["table"]) if match else None


class Relation(NamedTuple):
    """What a read selects from: the SQL after `FROM`, and the SQL before `SELECT`."""

    table: str
    prefix: str = ""

    def format_query(self, select_list: str, clauses: str) -> str:
        # Each line break ends a comment in the user's SQL.
        return f"{self.prefix}\nSELECT {select_list} FROM {self.table}\n{clauses}".strip()


class Dialect:
    """One database's SQL and protocol. An instance has no state, and is picklable."""

    name: ClassVar[str]
    # The SQL type that `CREATE TABLE` uses for each atomic type without parameters.
    type_names: ClassVar[Mapping[type[types.DataType], str]]
    # Makes a double of a number with an exponent.
    double_template: ClassVar[str] = "{0}"
    # True for each value of a column that is not read as null.
    not_null_template: ClassVar[str] = "{0} IS NOT NULL"
    # If false, `CREATE TABLE` and `DROP TABLE` commit the transaction.
    has_transactional_ddl: ClassVar[bool] = True
    # If false, the database receives a timestamp as a local time.
    accepts_instants: ClassVar[bool] = True

    def connect(self, options: ConnectionOptions) -> Connection:
        """Return a connection whose session formats values as `decoding` expects."""
        connection = self._open_connection(options)
        try:
            self._configure_session(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _open_connection(self, options: ConnectionOptions) -> Connection:
        raise NotImplementedError

    def _configure_session(self, connection: Connection) -> None:
        raise NotImplementedError

    def run_script(self, connection: Connection, script: str) -> None:
        """Run the user's statements."""
        connection.execute(script)

    def quote_name(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def format_column_list(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.quote_name, names))

    def format_string(self, text: str) -> str:
        """Return a literal, whose meaning must not depend on the session's settings."""
        raise NotImplementedError

    def describe_columns(self, connection: Connection, relation: Relation, prefers_ntz: bool) -> list[Column]:
        """With `prefers_ntz`, a timestamp without a zone has the type TIMESTAMP_NTZ."""
        raise NotImplementedError

    def read_batches(self, connection: Connection, query: str, max_row_count: int) -> Batches:
        """Yield the columns of consecutive rows for `ColumnDecoder`. Afterwards, close `connection`."""
        raise NotImplementedError

    def has_table(self, connection: Connection, table: TableName) -> bool:
        try:
            connection.execute(f"SELECT 1 FROM {table} WHERE 1 = 0")
        except DatabaseError as error:
            if error.is_missing_table:
                return False
            raise
        return True

    def list_column_names(self, connection: Connection, table: TableName) -> list[str]:
        return [item[0] for item in connection.execute(f"SELECT * FROM {table} WHERE 1 = 0").description]

    def find_type_name(self, data_type: types.DataType) -> str | None:
        """Return the SQL type that stores `data_type`, if there is one."""
        if isinstance(data_type, types.DecimalType | types.CharType | types.VarcharType):
            return data_type.simpleString().upper()
        return self.type_names.get(type(data_type))

    def format_encoded_row(self, data_types: Sequence[types.DataType]) -> str:
        """Return DuckDB's select list that encodes the columns `c0`, `c1`, ... for `insert_batch`."""
        raise NotImplementedError

    def insert_batch(self, connection: Connection, target: str, batch: pa.RecordBatch) -> None:
        """Insert encoded rows. `target` is a table and its list of columns."""
        raise NotImplementedError

    def begin_transaction(self, connection: Connection, isolation_level: str | None) -> None:
        raise NotImplementedError

    def check_overwritable(self, connection: Connection, table: TableName) -> None:
        """Raise if removing the table or its rows would damage other tables."""

    def check_transactional(self, connection: Connection, table: TableName) -> None:
        """Warn if a failed statement can leave some of its rows in `table`."""

    def truncate_table(self, connection: Connection, table: TableName, cascades: bool) -> None:
        """Remove all rows, within the transaction."""
        self.delete_rows(connection, table)

    def delete_rows(self, connection: Connection, table: TableName) -> None:
        """Like `truncate_table`, but other connections can read the rows until the transaction commits.

        It waits for a concurrent overwrite, whose uncommitted rows it would otherwise keep.
        """
        connection.execute(f"DELETE FROM {table}")

    def format_comment(self, table: TableName, comment: str) -> str | None:
        """Return the statement that sets the comment, if the database has comments."""
        return None

    def hold_lock(self, connection: Connection, name: str) -> AbstractContextManager[None]:
        """Mark the staging table `name` as in use, until the block ends or the process dies."""
        raise NotImplementedError

    def is_locked(self, connection: Connection, name: str) -> bool:
        raise NotImplementedError

    def create_staging_table(
        self,
        connection: Connection,
        table: TableName,
        schema: types.StructType,
        target: TableName | None,
    ) -> None:
        """Create `table` with the columns of `schema` and `TASK_COLUMN`.

        `target` is the existing table that will receive the rows, if there is one.
        """
        raise NotImplementedError

    def open_staging_table(self, connection: Connection, table: TableName) -> str:
        """Return the SQL by which `connection` refers to a staging table."""
        return str(table)

    def list_sibling_tables(self, connection: Connection, table: TableName, prefix: str) -> list[str]:
        """Return the names that start with `prefix` in the schema of the staging table `table`."""
        raise NotImplementedError

    def drop_staging_table(self, connection: Connection, table: TableName) -> None:
        connection.execute(f"DROP TABLE IF EXISTS {table}")


def build_foreign_key_error(table: TableName, referring_table: str) -> AnalysisError:
    return AnalysisError(
        "FAILED_JDBC.DROP_TABLE",
        f"{table} cannot be overwritten, because a foreign key of {referring_table} refers to it.",
    )


def get_string_bytes(texts: pa.Array) -> memoryview:
    """Return the concatenation of `texts`, which has no nulls, without copying."""
    _, offset_buffer, data = texts.buffers()
    offsets = memoryview(offset_buffer).cast("q" if pa.types.is_large_string(texts.type) else "i")
    return memoryview(data).cast("B")[offsets[texts.offset] : offsets[texts.offset + len(texts)]]
