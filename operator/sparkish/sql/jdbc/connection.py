"""A connection to a database, whose errors have Spark's conditions and no secrets."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

from sparkish.errors import OutputError
from sparkish.sql.errors import AnalysisError
from sparkish.sql.jdbc.options import ConnectionOptions

# SQLSTATE classes and codes of PostgreSQL, error numbers of MySQL, and error names of SQLite.
_TRANSIENT_CODES = (
    *("08", "40", "53", "55P03", "57P01", "57P02", "57P03"),
    *(1040, 1053, 1203, 1205, 1213, 1927, 2003, 2006, 2013),
    "SQLITE_BUSY",
)
# After these, or an error without a code, a statement may have succeeded.
_LOST_CONNECTION_CODES = ("08", "57P01", "57P02", 1053, 1927, 2006, 2013, 4031)
_MISSING_TABLE_CODES = ("42P01", "3F000", 1146, 1049)
_PRIVILEGE_CODES = ("42501", 1044, 1142)


class DatabaseError(AnalysisError):
    """An error of a database or its driver. `code` is None if no server has answered."""

    code: str | int | None = None

    @property
    def is_missing_table(self) -> bool:
        return self.code in _MISSING_TABLE_CODES or (
            self.code == "SQLITE_ERROR" and "no such table" in self.message
        )

    @property
    def is_missing_privilege(self) -> bool:
        return self.code in _PRIVILEGE_CODES

    def has_code(self, codes: Collection[str | int]) -> bool:
        """Return whether the code or its SQLSTATE class is in `codes`, or no server has answered."""
        return self.code is None or self.code in codes or str(self.code)[:2] in codes


class Connection:
    """A DB-API connection in autocommit mode. Closing it rolls back an open transaction."""

    def __init__(self, options: ConnectionOptions, **arguments: Any) -> None:
        self.options = options
        self._driver_error_class = options.database.import_driver().Error
        with self.translate_errors("CONNECTION"):
            self.handle = options.database.connect(**arguments)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        with suppress(self._driver_error_class):
            self.handle.close()

    def execute(self, statement: str) -> Any:
        """Run `statement`, and return its cursor."""
        with self.translate_errors():
            cursor = self.handle.cursor()
            cursor.execute(statement)
            return cursor

    def commit_save(self, statement: str = "COMMIT") -> None:
        """Run the `statement` that makes a save visible. If its response is lost, the error says so."""
        try:
            self.execute(statement)
        except DatabaseError as error:
            if not error.has_code(_LOST_CONNECTION_CODES):
                raise
            raise OutputError(
                "The connection was lost during the commit, so the database has saved either all rows or "
                f"none. Check the table before repeating an append. {error.message}"
            ) from None

    def fetch_rows(self, query: str) -> Sequence[Sequence[Any]]:
        with self.translate_errors():
            return list(self.execute(query).fetchall())

    @contextmanager
    def translate_errors(self, subcondition: str = "UNCLASSIFIED") -> Iterator[None]:
        """Replace an error of the driver or of its socket with a `DatabaseError`."""
        try:
            yield
        except (self._driver_error_class, OSError) as driver_error:
            raise self._convert_error(driver_error, subcondition) from None

    def _convert_error(self, driver_error: Exception, subcondition: str) -> DatabaseError:
        code = getattr(driver_error, "sqlite_errorname", None) or getattr(driver_error, "sqlstate", None)
        text = str(driver_error)
        match driver_error.args:
            case int(number), str(message) if not isinstance(driver_error, OSError):
                code, text = number, f"{message} (error {number})"
        database = self.options.database
        message = f"{database.display_url}: {database.redact_secrets(text.strip())}"
        error = DatabaseError(f"FAILED_JDBC.{subcondition}", message)
        error.code = code
        error.retryable = error.has_code(_TRANSIENT_CODES)
        return error
