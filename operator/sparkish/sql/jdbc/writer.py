"""The entry point of writes. Tasks fill a staging table, and the driver publishes it in one atomic step.

The table does not change before that step, so a failed save leaves it intact, and a query may read it.
"""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal

from pyspark.sql import types

from sparkish.api.jobs import run_job
from sparkish.errors import UnsupportedError
from sparkish.sql.errors import AnalysisError
from sparkish.sql.execution.stage import TaskSession
from sparkish.sql.functions.datetime.zones import build_local_time
from sparkish.sql.functions.records.schemas import require_unique_names
from sparkish.sql.jdbc.connection import Connection, DatabaseError
from sparkish.sql.jdbc.dialects.dialect import TASK_COLUMN, Relation, TableName, parse_table_name
from sparkish.sql.jdbc.dialects.registry import load_dialect
from sparkish.sql.jdbc.options import JdbcOptions, build_option_error
from sparkish.sql.jdbc.row_writer import DirectWriter, StagedRows, StagingWriter
from sparkish.sql.jdbc.staging import StagingTable
from sparkish.sql.logical.expressions import create_alias
from sparkish.sql.logical.plan import LogicalPlan, Project, Repartition
from sparkish.sql.parser.entry_points import parse_schema
from sparkish.sql.planner.recording import JDBC_DESTINATION
from sparkish.sql.tables.table import TableSession
from sparkish.sql.types.ddl import format_type
from sparkish.storage.output_layout import AppAttempt

_MAX_BATCH_ROWS = 8192
# `truncate` and `append` keep the table's definition.
_Action = Literal["create", "replace", "truncate", "append"]


def save_plan(
    session: TableSession, plan: LogicalPlan, schema: types.StructType, mode: str, options: Mapping[str, str]
) -> None:
    """Save the rows of `plan`. `mode` is `append`, `overwrite`, `ignore` or `errorifexists`."""
    _Save(session, plan, schema, mode, JdbcOptions(options)).run()


class _Save:
    """One save. The constructor checks what it can without a connection."""

    def __init__(
        self,
        session: TableSession,
        plan: LogicalPlan,
        schema: types.StructType,
        mode: str,
        options: JdbcOptions,
    ) -> None:
        self._session = session
        self._plan = plan
        self._schema = schema
        self._mode = mode
        self._options = options
        self._dialect = load_dialect(options.connection.database)
        self._normalize_name: Callable[[str], str] = str if session.settings.is_case_sensitive else str.lower
        table = parse_table_name(options.table)
        if table is None:
            raise build_option_error(f"Writing needs a table's name in dbtable, not {options.display_table}.")
        self._table = table
        self._batch_size = min(options.get_count("batchsize", minimum=1) or _MAX_BATCH_ROWS, _MAX_BATCH_ROWS)
        self._truncates = options.values.get_boolean("truncate", False)
        self._cascades = options.values.get_boolean("cascadeTruncate", False)
        self._comment = options.values.find("tableComment")
        self._staging_schema = options.values.find("stagingSchema")
        if self._staging_schema and not parse_table_name(f"{self._staging_schema}.table"):
            raise options.values.build_error("stagingSchema", "the name of a schema")
        if self._comment and not self._dialect.format_comment(table, self._comment):
            raise UnsupportedError(f"The option tableComment is not supported by {self._dialect.name}.")
        require_unique_names(schema, session.settings.is_case_sensitive)
        self._check_types(schema)
        self._declared_schema = self._declare_types(options.values.find("createTableColumnTypes"))
        self._check_types(self._declared_schema)

    def run(self) -> None:
        with self._dialect.connect(self._options.connection) as connection, ExitStack() as stack:
            action = self._choose_action(connection)
            if action is None:
                return
            keeps_table = action in ("truncate", "append")
            schema = self._match_columns(connection) if keeps_table else self._schema
            driver = self._session.context._driver
            staging = StagingTable(
                self._dialect,
                self._options.connection,
                (keeps_table and self._staging_schema) or self._table.schema,
                AppAttempt(driver.app_uid, driver.attempt),
            )
            create_table = partial(self._create_staging_table, connection, schema, keeps_table)
            try:
                stack.enter_context(staging.create(connection, create_table))
            except DatabaseError as error:
                if not (keeps_table and error.is_missing_privilege) or self._staging_schema:
                    raise
                self._write_directly(connection, schema.names, action)
            else:
                self._publish_rows(staging, schema.names, self._stage_rows(staging, schema.names), action)

    def _check_types(self, schema: types.StructType) -> None:
        if not schema.fields:
            raise AnalysisError(
                "EMPTY_SCHEMA_NOT_SUPPORTED_FOR_DATASOURCE", "A table needs at least one column."
            )
        for field in schema:
            if self._dialect.find_type_name(field.dataType) is None:
                raise AnalysisError(
                    "UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE",
                    f"{self._dialect.name} cannot store the column `{field.name}` of the type "
                    f"{format_type(field.dataType)}. Cast it, or convert it with to_json.",
                )

    def _declare_types(self, text: str | None) -> types.StructType:
        """Return the schema of a new table, with the types of `createTableColumnTypes`."""
        declared = parse_schema(text) if text else types.StructType()
        require_unique_names(declared, self._session.settings.is_case_sensitive)
        data_types = {self._normalize_name(field.name): field.dataType for field in declared}
        fields = [
            types.StructField(f.name, data_types.pop(self._normalize_name(f.name), f.dataType), f.nullable)
            for f in self._schema
        ]
        if data_types:
            raise AnalysisError(
                "COLUMN_NOT_FOUND",
                f"The column `{next(iter(data_types))}` of createTableColumnTypes is not in "
                f"{self._schema.simpleString()}.",
            )
        return types.StructType(fields)

    def _choose_action(self, connection: Connection) -> _Action | None:
        if not self._dialect.has_table(connection, self._table):
            return "create"
        if self._mode == "ignore":
            return None
        if self._mode not in ("append", "overwrite"):
            raise AnalysisError(
                "TABLE_OR_VIEW_ALREADY_EXISTS",
                f'The table {self._table} already exists. Use mode("append") or mode("overwrite").',
            )
        if self._mode == "overwrite":
            self._dialect.check_overwritable(connection, self._table)
            if not self._truncates:
                return "replace"
        self._dialect.check_transactional(connection, self._table)
        return "append" if self._mode == "append" else "truncate"

    def _match_columns(self, connection: Connection) -> types.StructType:
        """Return the schema of the rows, with each name as the existing table spells it."""
        table_names = self._dialect.list_column_names(connection, self._table)
        names = {self._normalize_name(name): name for name in table_names}
        fields = []
        for field in self._schema:
            name = field.name if field.name in table_names else names.get(self._normalize_name(field.name))
            if name is None:
                raise AnalysisError(
                    "COLUMN_NOT_DEFINED_IN_TABLE",
                    f"The table {self._table} has no column `{field.name}`, only {', '.join(table_names)}.",
                )
            fields.append(types.StructField(name, field.dataType))
        return types.StructType(fields)

    def _prepare_plan(self, is_local_time: Sequence[bool], max_partition_count: int | None) -> LogicalPlan:
        """Return the plan of the rows, with each flagged timestamp as a local time."""
        time_zone = self._options.connection.time_zone
        values = [
            build_local_time(value, time_zone)
            if is_local and isinstance(value.data_type, types.TimestampType)
            else value
            for value, is_local in zip(self._plan.output, is_local_time, strict=True)
        ]
        plan: LogicalPlan = Project(self._plan, tuple(create_alias(value, "output") for value in values))
        return Repartition(plan, "coalesce", max_partition_count) if max_partition_count else plan

    def _create_staging_table(
        self, connection: Connection, schema: types.StructType, keeps_table: bool, table: TableName
    ) -> None:
        if keeps_table or self._dialect.has_transactional_ddl:
            self._dialect.create_staging_table(
                connection, table, schema, self._table if keeps_table else None
            )
        else:
            # It will be renamed to the new table, so it needs that table's definition.
            self._create_table(connection, table, f"{TASK_COLUMN} BIGINT")

    def _stage_rows(self, staging: StagingTable, names: Sequence[str]) -> list[StagedRows]:
        is_local_time = [not self._dialect.accepts_instants] * len(self._schema)
        plan = self._prepare_plan(is_local_time, self._options.partition_count)
        writer = StagingWriter(
            dialect=self._dialect,
            options=self._options.connection,
            table=staging.name,
            column_names=names,
            data_types=[attribute.data_type for attribute in plan.output],
            batch_size=self._batch_size,
        )
        return self._run_writer(plan, writer)

    def _run_writer(
        self, plan: LogicalPlan, writer: Callable[[TaskSession, str], Iterable[Any]]
    ) -> list[Any]:
        destination = f"{JDBC_DESTINATION} {self._options.display_table}"
        return run_job(self._session.create_executor().build_rdd(plan, writer, destination=destination))

    def _publish_rows(
        self, staging: StagingTable, names: Sequence[str], parts: Sequence[StagedRows], action: _Action
    ) -> None:
        dialect, table = self._dialect, self._table
        with dialect.connect(self._options.connection) as connection:
            source = staging.open_table(connection)
            if action == "create":
                # Another save may have created the table meanwhile.
                current_action = self._choose_action(connection)
                if current_action is None:
                    return
                action = current_action
            creates_table = action in ("create", "replace")
            if creates_table and not dialect.has_transactional_ddl:
                staging.rename_table(connection, table, parts, replaces=action == "replace")
                return
            dialect.begin_transaction(connection, self._options.isolation_level)
            if action == "replace":
                connection.execute(f"DROP TABLE {table}")
            if creates_table:
                self._create_table(connection, table)
            elif action == "truncate":
                dialect.truncate_table(connection, table, self._cascades)
            staging.copy_rows(connection, source, table, names, parts)
            connection.commit_save()

    def _create_table(self, connection: Connection, table: TableName, *extra_definitions: str) -> None:
        dialect = self._dialect
        # Without NULL, some MySQL servers make a TIMESTAMP column default to the current time.
        definitions = [
            f"{dialect.quote_name(f.name)} {dialect.find_type_name(f.dataType)} "
            + ("NULL" if f.nullable else "NOT NULL")
            for f in self._declared_schema
        ]
        definitions += extra_definitions
        table_options = self._options.values.get_string("createTableOptions", "")
        connection.execute(f"CREATE TABLE {table} ({', '.join(definitions)}) {table_options}")
        if self._comment and (statement := dialect.format_comment(table, self._comment)):
            connection.execute(statement)

    def _write_directly(self, connection: Connection, names: Sequence[str], action: _Action) -> None:
        """Write without a staging table. One task's transaction is then the only atomic step."""
        if action == "truncate" and self._cascades:
            raise UnsupportedError(
                "The option cascadeTruncate needs the privilege to create a table, or stagingSchema."
            )
        logging.getLogger("sparkish").warning(
            "The account cannot create a staging table beside %s, so one task writes all rows, without "
            "retries. To write in parallel, set stagingSchema to a schema in which it can create tables.",
            self._table,
        )
        columns = self._dialect.describe_columns(connection, Relation(str(self._table)), prefers_ntz=False)
        # The database parses each value as its column's type, which would ignore an offset that it lacks.
        instant_names = {
            c.name for c in columns if c.data_type == types.TimestampType() and not c.is_local_time
        }
        plan = self._prepare_plan([name not in instant_names for name in names], 1)
        writer = DirectWriter(
            dialect=self._dialect,
            options=self._options.connection,
            table=self._table,
            column_names=names,
            data_types=[attribute.data_type for attribute in plan.output],
            batch_size=self._batch_size,
            deletes_rows=action == "truncate",
            isolation_level=self._options.isolation_level,
        )
        self._run_writer(plan, writer)
