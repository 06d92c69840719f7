"""A database's table as a table of the session catalog, for `USING jdbc`."""

from collections.abc import Mapping, Sequence

from sparkish.errors import UnsupportedError
from sparkish.sql.jdbc.connection import DatabaseError
from sparkish.sql.jdbc.dialects.dialect import parse_table_name
from sparkish.sql.jdbc.options import JdbcOptions
from sparkish.sql.jdbc.reader import JdbcSource, load_source
from sparkish.sql.jdbc.writer import save_plan
from sparkish.sql.syntax.table_definition import TableChange, TableDefinition
from sparkish.sql.tables.table import TableSession, TableWrite, TimeTravel


class JdbcTable:
    """Its definition's options have the password, which statements redact when they show it."""

    def __init__(self, session: TableSession, source: JdbcSource) -> None:
        self._session = session
        self._source = source
        self.name = source.table_name
        self.definition = TableDefinition(schema=source.schema, provider="jdbc", options=source.raw_options)

    def create_source(self, options: Mapping[str, str], time_travel: TimeTravel | None) -> JdbcSource:
        if time_travel is not None:
            raise UnsupportedError(f"The JDBC table {self.name} does not support time travel.")
        return (
            load_source(self._session, {**self.definition.options, **options}, None)
            if options
            else self._source
        )

    def write_rows(self, write: TableWrite) -> None:
        if write.schema.names != self._source.schema.names:
            raise UnsupportedError(f"The JDBC table {self.name} does not support schema evolution.")
        # `INSERT OVERWRITE` keeps the table's definition, unless an option says otherwise.
        options = {"truncate": "true", **self.definition.options, **write.options}
        mode = "append" if write.mode == "append" else "overwrite"
        save_plan(self._session, write.plan, write.schema, mode, options)

    def alter_table(self, changes: Sequence[TableChange]) -> None:
        raise UnsupportedError(f"ALTER TABLE is not supported for the JDBC table {self.name}.")


class JdbcProvider:
    """As in Spark, dropping such a table from the catalog leaves it in the database."""

    def find_table(
        self, session: TableSession, location: str | None, options: Mapping[str, str]
    ) -> JdbcTable | None:
        _refuse_location(location)
        parsed_options = JdbcOptions(options)
        try:
            return JdbcTable(session, JdbcSource(parsed_options, (), session.settings))
        except DatabaseError as error:
            if error.is_missing_table and parse_table_name(parsed_options.table):
                return None
            raise

    def create_table(
        self, session: TableSession, definition: TableDefinition, write: TableWrite | None, replaces: bool
    ) -> None:
        _refuse_location(definition.location)
        if definition.partitioning:
            raise UnsupportedError("PARTITIONED BY is not supported for JDBC tables.")
        if write is None:
            raise UnsupportedError(
                "CREATE TABLE ... USING jdbc needs an existing table in the database, or AS SELECT."
            )
        mode = "overwrite" if replaces else "errorifexists"
        save_plan(session, write.plan, write.schema, mode, {**definition.options, **write.options})


def _refuse_location(location: str | None) -> None:
    if location:
        raise UnsupportedError("A JDBC table has no path. Name it with the options url and dbtable.")
