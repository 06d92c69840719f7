"""The staging table of one save, which holds the rows of all task attempts until the driver publishes some.

Its name has the app and the app's attempt, and the driver holds a lock with that name while the save runs.
A save drops the staging tables whose lock is free, which killed saves have left. It also drops those of its
app's earlier attempts, which fences them: a superseded driver has no rows left to publish.
"""

import hashlib
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from sparkish.errors import OutputError
from sparkish.sql.jdbc.connection import Connection, DatabaseError
from sparkish.sql.jdbc.dialects.dialect import TASK_COLUMN, Dialect, TableName
from sparkish.sql.jdbc.options import ConnectionOptions
from sparkish.sql.jdbc.row_writer import StagedRows
from sparkish.storage.output_layout import AppAttempt

_PREFIX = "_sparkish_"
_NAME = re.compile(rf"(?P<save>{_PREFIX}(?P<app>[0-9a-f]{{12}})_(?P<attempt>\d+)_[0-9a-f]{{12}})(_new|_old)?")


class StagingTable:
    def __init__(
        self, dialect: Dialect, options: ConnectionOptions, schema_name: str | None, owner: AppAttempt
    ) -> None:
        self._dialect = dialect
        self._options = options
        self._app_digest = hashlib.sha256(owner.app_uid.encode()).hexdigest()[:12]
        self._attempt = owner.attempt
        name = f"{_PREFIX}{self._app_digest}_{owner.attempt}_{os.urandom(6).hex()}"
        self.name = TableName(schema_name, name)
        # The names that `rename_table` gives to the staging table, and to the table that it replaces.
        self._new_table = TableName(schema_name, f"{name}_new")
        self._old_table = TableName(schema_name, f"{name}_old")

    @contextmanager
    def create(self, connection: Connection, create_table: Callable[[TableName], None]) -> Iterator[None]:
        """Keep the table during the block, in which `connection` must stay open."""
        with self._dialect.hold_lock(connection, self.name.table):
            create_table(self.name)
            try:
                self._drop_stale_tables(connection)
                yield
            finally:
                self._drop_own_tables()

    def open_table(self, connection: Connection) -> str:
        """Return the SQL by which `connection` refers to the table, after checking that it still exists."""
        try:
            source = self._dialect.open_staging_table(connection, self.name)
            connection.execute(f"SELECT 1 FROM {source} WHERE 1 = 0")
        except DatabaseError as error:
            if not (error.is_missing_table or error.code == "SQLITE_CANTOPEN"):
                raise
            raise OutputError(
                f"The staging table {self.name} was dropped, because a later attempt of the app "
                "superseded this save, or because the driver lost its connection. Nothing was saved."
            ) from None
        return source

    def copy_rows(
        self,
        connection: Connection,
        source: str,
        target: TableName,
        names: Sequence[str],
        parts: Sequence[StagedRows],
    ) -> None:
        """Insert the rows of `parts` into the columns `names`. `source` is from `open_table`."""
        column_list = self._dialect.format_column_list(names)
        cursor = connection.execute(
            f"INSERT INTO {target} ({column_list}) "
            f"SELECT {column_list} FROM {source} WHERE {_format_task_condition(parts)}"
        )
        # A trigger may skip rows.
        if cursor.rowcount != sum(part.row_count for part in parts):
            self._check_row_count(connection, source, parts)

    def rename_table(
        self, connection: Connection, target: TableName, parts: Sequence[StagedRows], replaces: bool
    ) -> None:
        """Make this table, with only the rows of `parts`, the table `target`. The SQL is MySQL's."""
        table = self._new_table
        # Task attempts that still run cannot insert under the new name.
        connection.execute(f"RENAME TABLE {self.name} TO {table}")
        if self._check_row_count(connection, str(table), parts):
            connection.execute(f"DELETE FROM {table} WHERE NOT ({_format_task_condition(parts)})")
        connection.execute(f"ALTER TABLE {table} DROP COLUMN {TASK_COLUMN}")
        old_rename = f"{target} TO {self._old_table}, " if replaces else ""
        connection.commit_save(f"RENAME TABLE {old_rename}{table} TO {target}")

    def _check_row_count(self, connection: Connection, source: str, parts: Sequence[StagedRows]) -> int:
        """Raise unless `source` has all rows of `parts`. Return the number of other attempts' rows."""
        [(total_count, row_count)] = connection.fetch_rows(
            f"SELECT count(*), count(CASE WHEN {_format_task_condition(parts)} THEN 1 END) FROM {source}"
        )
        expected_count = sum(part.row_count for part in parts)
        # A crash of PostgreSQL empties the staging table.
        if row_count != expected_count:
            raise OutputError(
                f"The staging table {self.name} has {row_count} of the {expected_count} rows that tasks "
                "wrote, perhaps because the database restarted. Nothing was saved."
            )
        return int(total_count - row_count)

    def _drop_stale_tables(self, connection: Connection) -> None:
        for name in self._dialect.list_sibling_tables(connection, self.name, _PREFIX):
            match = _NAME.fullmatch(name)
            if match is None or match["save"] == self.name.table:
                continue
            table = TableName(self.name.schema, name)
            attempt = int(match["attempt"]) if match["app"] == self._app_digest else self._attempt
            if attempt > self._attempt:
                raise OutputError(f"Attempt {attempt} of this app has superseded attempt {self._attempt}.")
            if attempt < self._attempt:
                self._dialect.drop_staging_table(connection, table)
            elif not self._dialect.is_locked(connection, match["save"]):
                # It may belong to another account.
                with suppress(DatabaseError):
                    self._dialect.drop_staging_table(connection, table)

    def _drop_own_tables(self) -> None:
        tables = (
            [self.name]
            if self._dialect.has_transactional_ddl
            else [self.name, self._new_table, self._old_table]
        )
        try:
            # The save's first connection has been idle, and may be broken.
            with self._dialect.connect(self._options) as connection:
                for table in tables:
                    self._dialect.drop_staging_table(connection, table)
        except DatabaseError as error:
            logging.getLogger("sparkish").warning("A later save will drop the table %s. %s", self.name, error)


def _format_task_condition(parts: Sequence[StagedRows]) -> str:
    task_ids = ", ".join(str(part.task_id) for part in parts if part.row_count)
    return f"{TASK_COLUMN} IN ({task_ids})" if task_ids else "1 = 0"
