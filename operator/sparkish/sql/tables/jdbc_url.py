"""Parses a JDBC URL and its properties into a database to which Python's drivers can connect.

The `jdbc` format and Iceberg's JDBC catalog share this. No message here contains a URL, which may be
malformed in a way that hides where its password ends.
"""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal
from urllib.parse import quote, unquote, unquote_plus

import msgspec

from sparkish.errors import UnsupportedError
from sparkish.settings.context import REDACTED
from sparkish.sql.errors import AnalysisError
from sparkish.sql.tables import jdbc_properties
from sparkish.sql.tables.jdbc_properties import ConnectionProperties

DialectName = Literal["postgresql", "mysql", "sqlite"]


_DIALECTS: dict[str, DialectName] = {
    "postgresql": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite",
}
_DRIVER_MODULES = {"postgresql": "psycopg", "mysql": "pymysql", "sqlite": "sqlite3"}
# MariaDB's driver does not decode values, and only PostgreSQL's reads `+` as a space.
_VALUE_DECODERS: dict[str, Callable[[str], str]] = {
    "postgresql": unquote_plus,
    "mysql": unquote,
    "mariadb": str,
}
_URL = re.compile(r"jdbc:(?P<scheme>[\w-]+):(?P<rest>.*)", re.DOTALL | re.IGNORECASE)
_HOST = r"(\[[0-9a-fA-F:.]+]|[\w.-]*)(?::(\d{1,5}))?"
# The user information is tried last, because a parameter's value may contain `@`.
_SERVER_LOCATION = re.compile(
    rf"(?://(?:(?P<user>[^:/?]*?)(?::(?P<password>.*?))?@)??(?P<hosts>{_HOST}(?:,{_HOST})*)(?:/|(?=\?)|$)"
    r"|/?(?!/))(?P<database>[^?;@/&=]*)(?:\?(?P<query>.*))?",
    re.DOTALL,
)
# After another separator, a password would be parsed as a host or a user, which messages show.
_MISPLACED_PASSWORD = re.compile(r"(?:^[^?]*&|;|\?.*\?)\s*(?:password|pwd)=", re.IGNORECASE | re.DOTALL)
_SECRET_NAME = re.compile(r"password|pwd|secret|token", re.IGNORECASE)


class Database(msgspec.Struct, frozen=True, kw_only=True):
    """A database and its credentials. It is picklable, and its `repr` has no secret."""

    dialect: DialectName
    # The URL without its user information and its parameters.
    display_url: str
    # The keyword arguments of the driver's `connect`.
    connect_arguments: Mapping[str, Any]
    # What the properties request besides a connection.
    behavior: jdbc_properties.DriverBehavior
    secrets: Sequence[str]

    def __repr__(self) -> str:
        return f"Database({self.display_url})"

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        return [("display_url", self.display_url)]

    def import_driver(self) -> Any:
        """Return the DB-API module: `psycopg`, `pymysql` or `sqlite3`."""
        name = _DRIVER_MODULES[self.dialect]
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if error.name != name:
                raise
            raise UnsupportedError(
                f"Connecting to {self.display_url} needs the package {name}: pip install 'sparkish[jdbc]'."
            ) from None

    def connect(self, **arguments: Any) -> Any:
        """Return a DB-API connection, with additional `arguments`. It raises the driver's own errors."""
        connection = self.import_driver().connect(**{**self.connect_arguments, **arguments})
        try:
            for statement in self.behavior.setup_statements:
                connection.cursor().execute(statement)
        except BaseException:
            connection.close()
            raise
        return connection

    def redact_secrets(self, text: str) -> str:
        """Replace each secret that is not a part of a longer word."""
        for secret in self.secrets:
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", REDACTED, text)
        return text


def parse_jdbc_url(url: str, properties: Mapping[str, str]) -> Database:
    """Return the database of `url`. `properties` are the JDBC driver's, such as `user` and `password`."""
    match = _URL.fullmatch(url.strip())
    if match is None:
        raise _build_url_error(
            "It must start with jdbc:postgresql:, jdbc:mysql:, jdbc:mariadb: or jdbc:sqlite:"
        )
    scheme = match["scheme"].lower()
    if scheme not in _DIALECTS:
        raise UnsupportedError(
            f"The database jdbc:{scheme}: is not supported. Use PostgreSQL, MySQL, MariaDB or SQLite."
        )
    if scheme == "sqlite":
        return _parse_sqlite_url(match["rest"], properties)
    return _parse_server_url(scheme, match["rest"], properties)


def _parse_server_url(scheme: str, location: str, properties: Mapping[str, str]) -> Database:
    if mode := re.match(r"([a-z]+)://", location):
        raise UnsupportedError(f"The connection mode jdbc:{scheme}:{mode[1]}: is not supported.")
    match = _SERVER_LOCATION.fullmatch(location)
    if match is None or _MISPLACED_PASSWORD.search(location):
        raise _build_url_error(f"Its form must be jdbc:{scheme}://HOST:PORT/DATABASE?NAME=VALUE&NAME=VALUE")
    if any("@" in name for name, _ in _split_query(match["query"] or "")):
        raise _build_url_error("In a password before the host, `?` must be written as %3F")
    decode = _VALUE_DECODERS[scheme]
    parameters = [(name, unquote(match[name])) for name in ("user", "password") if match[name]]
    parameters += [(name, decode(value)) for name, value in _split_query(match["query"] or "")]
    # Only MySQL's driver prefers a property to a parameter of the URL.
    merged = ConnectionProperties(parameters, properties, prefers_url=scheme != "mysql")
    hosts = [_parse_host(host) for host in (match["hosts"] or "").split(",")]
    name = unquote(match["database"])
    if scheme == "postgresql":
        arguments, behavior = jdbc_properties.translate_postgresql_properties(merged, hosts, name)
    else:
        arguments, behavior = jdbc_properties.translate_mysql_properties(merged, hosts, name, scheme)
    merged.reject_unused()
    secrets = {value for key, value in [*parameters, *properties.items()] if _SECRET_NAME.search(key)}
    secrets |= {match["password"] or "", *(quote(secret, safe="") for secret in secrets)}
    return Database(
        dialect=_DIALECTS[scheme],
        display_url=f"jdbc:{scheme}://{match['hosts'] or 'localhost'}/{match['database']}",
        connect_arguments=arguments,
        behavior=behavior,
        secrets=sorted(secrets - {""}, key=len, reverse=True),
    )


def _parse_sqlite_url(location: str, properties: Mapping[str, str]) -> Database:
    path, _, query = location.partition("?")
    if path.startswith("file:"):
        path = unquote(re.sub(r"^file:(//(localhost)?(?=/))?", "", path))
    if not path or path.startswith(":"):
        raise UnsupportedError("SQLite needs the path of a file: tasks cannot share an in-memory database.")
    # Tasks have another working directory. Two leading slashes would start a URI's authority.
    path = "/" + os.path.abspath(path).lstrip("/")
    merged = ConnectionProperties(_split_query(query), properties, prefers_url=False)
    arguments, behavior = jdbc_properties.translate_sqlite_properties(merged, path)
    merged.reject_unused()
    return Database(
        dialect="sqlite",
        display_url=f"jdbc:sqlite:{path}",
        connect_arguments=arguments,
        behavior=behavior,
        secrets=(),
    )


def _split_query(query: str) -> list[tuple[str, str]]:
    return [(name, value) for name, _, value in (item.partition("=") for item in query.split("&") if item)]


def _parse_host(text: str) -> jdbc_properties.Host:
    match = re.fullmatch(_HOST, text)
    assert match
    return match[1].strip("[]") or "localhost", int(match[2]) if match[2] else None


def _build_url_error(reason: str) -> AnalysisError:
    return AnalysisError("FAILED_JDBC.CONNECTION", f"The JDBC URL is invalid. {reason}.")
