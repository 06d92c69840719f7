"""Selects the production for a statement by its first words."""

from collections.abc import Callable
from typing import NoReturn

from sparkish.errors import UnsupportedError
from sparkish.sql.parser.query_parser import QUERY_KEYS, QueryParser
from sparkish.sql.parser.statements import (
    alter_table,
    create_table,
    databases,
    iceberg,
    insert,
    inspection,
    maintenance,
    row_changes,
    session,
    views,
)
from sparkish.sql.syntax.commands import Command
from sparkish.sql.syntax.relations import Relation

# Each production is called after its words, in this order, until one returns a command.
_PRODUCTIONS: tuple[tuple[str, Callable[[QueryParser], Relation | Command | None]], ...] = (
    ("INSERT", insert.parse_insert),
    ("WITH", insert.parse_insert_after_with),
    ("FROM", insert.refuse_insert_after_from),
    ("CREATE", create_table.parse_create_table),
    ("REPLACE TABLE", create_table.parse_replace_table),
    ("DROP TABLE", create_table.parse_drop_table),
    ("ALTER TABLE", iceberg.parse_alter_table),
    ("ALTER TABLE", alter_table.parse_alter_table),
    ("COMMENT ON TABLE", alter_table.parse_table_comment),
    ("COMMENT ON COLUMN", alter_table.parse_column_comment),
    ("MSCK REPAIR TABLE", alter_table.parse_repair_table),
    ("REPAIR TABLE", alter_table.parse_repair_table),
    ("CREATE", views.parse_create_view),
    ("ALTER VIEW", views.parse_alter_view),
    ("DROP VIEW", views.parse_drop_view),
    ("CREATE", databases.parse_create_database),
    ("ALTER", databases.parse_alter_database),
    ("COMMENT ON", databases.parse_database_comment),
    ("DROP", databases.parse_drop_database),
    ("USE", databases.parse_use),
    ("SET CATALOG", databases.parse_set_catalog),
    ("MERGE", row_changes.parse_merge),
    ("UPDATE", row_changes.parse_update),
    ("DELETE", row_changes.parse_delete),
    ("TRUNCATE TABLE", row_changes.parse_truncate),
    ("WITH", row_changes.parse_with_common_tables),
    ("SET TIME ZONE", session.parse_set_time_zone),
    ("CACHE", session.parse_cache_table),
    ("UNCACHE", session.parse_uncache_table),
    ("CLEAR", session.parse_clear_cache),
    ("REFRESH", session.parse_refresh),
    ("EXPLAIN", session.parse_explain),
    ("ANALYZE TABLE", inspection.parse_analyze_table),
    ("SHOW", inspection.parse_show),
    ("CALL", iceberg.parse_call),
    ("VACUUM", maintenance.parse_vacuum),
    ("OPTIMIZE", maintenance.parse_optimize),
    ("RESTORE", maintenance.parse_restore),
    ("CONVERT TO DELTA", maintenance.parse_convert),
    ("DESCRIBE", maintenance.parse_describe),
    ("DESC", maintenance.parse_describe),
    ("DESCRIBE", inspection.parse_describe),
    ("DESC", inspection.parse_describe),
)
# The first words of Spark's and Delta's other statements. Those with an object are named by more words.
_STATEMENTS_WITH_OBJECT = (
    *("ALTER", "ADD", "LIST", "REPLACE", "MSCK", "EXECUTE", "LOAD", "CREATE", "DROP", "SHOW", "SET"),
    *("REFRESH", "EXPLAIN", "DESCRIBE", "DESC", "ANALYZE"),
)
_OTHER_STATEMENTS = (
    *("GRANT", "REVOKE", "START", "COMMIT", "ROLLBACK", "CONVERT"),
    *("INSERT", "REPAIR", "COMMENT", "DECLARE", "BEGIN"),
)
_OBJECT_MODIFIERS = ("OR", "REPLACE", "GLOBAL", "TEMP", "TEMPORARY", "EXTERNAL", "MATERIALIZED", "CREATE")


class StatementParser(QueryParser):
    def parse_statement(self) -> Relation | Command:
        if not self.sql.strip():
            self.reject("PARSE_EMPTY_STATEMENT", "The SQL statement is empty.")
        start_index = self._index
        for words, parse_command in _PRODUCTIONS if self.peek() != "SELECT" else ():
            if self.accept(*words.split()) and (command := parse_command(self)) is not None:
                return command
            self._index = start_index
        if self.peek() in QUERY_KEYS:
            return self.parse_query()
        if self.peek() not in _STATEMENTS_WITH_OBJECT + _OTHER_STATEMENTS:
            self.raise_syntax_error("a statement")
        self._refuse_statement(start_index)

    def _refuse_statement(self, start_index: int) -> NoReturn:
        end_index = start_index + 1
        if self.keys[start_index] not in _OTHER_STATEMENTS:
            while self.keys[end_index] in _OBJECT_MODIFIERS:
                end_index += 1
            end_index += 1
        name = " ".join(key for key in self.keys[start_index:end_index] if key.isidentifier())
        raise UnsupportedError(f"The SQL statement {name} is not supported.")
