"""Inserts one partition of a query into a database, in a task."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from pyspark.sql.types import DataType

from sparkish.compute.runtime import TaskRuntime, record_output, worker_state
from sparkish.errors import OutputError
from sparkish.sql.execution.stage import TaskSession
from sparkish.sql.jdbc.connection import Connection
from sparkish.sql.jdbc.dialects.dialect import TASK_COLUMN, Dialect, TableName
from sparkish.sql.jdbc.options import ConnectionOptions
from sparkish.sql.types.constants import LONG


class StagedRows(NamedTuple):
    """The rows of a staging table that one task attempt wrote."""

    task_id: int
    row_count: int


class RowWriter(msgspec.Struct, frozen=True, kw_only=True):
    dialect: Dialect
    options: ConnectionOptions
    table: TableName
    column_names: Sequence[str]
    data_types: Sequence[DataType]
    # The maximum number of rows in a statement, and in the task's memory.
    batch_size: int

    def _insert_rows(
        self,
        connection: Connection,
        target: str,
        session: TaskSession,
        sql: str,
        data_types: Sequence[DataType],
    ) -> int:
        """Insert the rows of `sql`, and return their number."""
        row_count = 0
        encoded_sql = f"SELECT {self.dialect.format_encoded_row(data_types)} FROM ({sql})"
        for batch in session.read_batches(encoded_sql, self.batch_size):
            self.dialect.insert_batch(connection, target, batch)
            record_output(batch.nbytes, len(batch))
            row_count += len(batch)
        return row_count


class StagingWriter(RowWriter, frozen=True, kw_only=True):
    """Writes to a staging table. Each row has its attempt's id, so a failed attempt needs no rollback."""

    def __call__(self, session: TaskSession, sql: str) -> list[StagedRows]:
        task_id = _get_task().task_id
        column_list = self.dialect.format_column_list([*self.column_names, TASK_COLUMN])
        sql = f"SELECT *, {task_id:d} AS c{len(self.data_types)} FROM ({sql})"
        with self.dialect.connect(self.options) as connection:
            target = f"{self.dialect.open_staging_table(connection, self.table)} ({column_list})"
            row_count = self._insert_rows(connection, target, session, sql, [*self.data_types, LONG])
        return [StagedRows(task_id, row_count)]


class DirectWriter(RowWriter, frozen=True, kw_only=True):
    """Writes all rows of a save to the table itself, in one transaction.

    Nothing records whether a lost attempt has committed, so only the first attempt may run.
    """

    deletes_rows: bool
    isolation_level: str | None

    def __call__(self, session: TaskSession, sql: str) -> list[None]:
        task = _get_task()
        if task.attempt or task.stage_attempt:
            raise OutputError(
                f"The task that writes {self.table} was lost, and has saved either all rows or none. "
                "It is not retried, because the account cannot create a staging table. Grant that privilege, "
                "or set the option stagingSchema."
            )
        try:
            with self.dialect.connect(self.options) as connection:
                self.dialect.begin_transaction(connection, self.isolation_level)
                if self.deletes_rows:
                    self.dialect.delete_rows(connection, self.table)
                target = f"{self.table} ({self.dialect.format_column_list(self.column_names)})"
                self._insert_rows(connection, target, session, sql, self.data_types)
                connection.commit_save()
        except Exception as error:
            # The error of a retry would hide this one.
            vars(error)["retryable"] = False
            raise
        return []


def _get_task() -> TaskRuntime:
    assert worker_state.task
    return worker_state.task
