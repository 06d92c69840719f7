"""Finds the dialect of a database. Each is imported on first use, together with its driver."""

from sparkish.sql.jdbc.dialects.dialect import Dialect
from sparkish.sql.tables.jdbc_url import Database


def load_dialect(database: Database) -> Dialect:
    database.import_driver()
    if database.dialect == "postgresql":
        from sparkish.sql.jdbc.dialects.postgresql import PostgresqlDialect

        return PostgresqlDialect()
    if database.dialect == "mysql":
        from sparkish.sql.jdbc.dialects.mysql import MysqlDialect

        return MysqlDialect()
    from sparkish.sql.jdbc.dialects.sqlite import SqliteDialect

    return SqliteDialect()
