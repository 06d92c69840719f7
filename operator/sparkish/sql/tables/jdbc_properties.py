"""Translates the connection properties of each JDBC driver into arguments of the Python driver."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import EvaluationError

# A name or an address, and a port if the URL has one.
Host = tuple[str, int | None]

# These change the speed of a JDBC driver, or concern calls that Spark does not make.
_TUNING_NAMES = frozenset(
    """adaptiveFetch allowMultiQueries allowPublicKeyRetrieval assumeMinServerVersion autoReconnect
    autoReconnectForPools binaryTransfer cacheCallableStmts cachePrepStmts cacheResultSetMetadata
    cacheServerConfiguration defaultFetchSize defaultRowFetchSize dontTrackOpenResources elideSetAutoCommits
    failOverReadOnly loggerLevel logLevel maintainTimeStats maxReconnects netTimeoutForStreamingResults
    nullCatalogMeansCurrent nullNamePatternMatchesAll permitMysqlScheme preferQueryMode
    preparedStatementCacheQueries prepareThreshold prepStmtCacheSize prepStmtCacheSqlLimit
    rewriteBatchedInserts rewriteBatchedStatements tcpKeepAlive tcpNoDelay useBulkStmts useCompression
    useCursorFetch useJDBCCompliantTimezoneShift useLegacyDatetimeCode useLocalSessionState
    useOldAliasMetadataBehavior useServerPrepStmts useUnicode allowLoadLocalInfile""".lower().split()
)
# A driver ignores a property that it does not define, and jobs rely on that. One whose name matches this
# may concern security or values, so it is rejected instead.
_SIGNIFICANT_NAME = re.compile(
    r"ssl|tls|crypt|cipher|cert|store|auth|secur|credential|gss|kerberos|jaas|sspi|rsa|key|password|socket"
    r"|proxy|plugin|pipe|zone|date|time|instant|charset|encoding|collation|truncation|boolean|string|blob"
    r"|readonly|replication|session|init|pragma|mode|schema(?<!inferschema)"
)
_BOOLEANS = {"true": True, "yes": True, "1": True, "": True, "false": False, "no": False, "0": False}
_DEFAULT_CONNECT_TIMEOUT_SECONDS = 30
# SQLite has one writer, whose transaction may copy a whole table.
_DEFAULT_BUSY_TIMEOUT_MILLISECONDS = 600_000

_POSTGRESQL_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_LIBPQ_KEYWORDS = {
    "user": "user",
    "password": "password",
    "sslcert": "sslcert",
    "sslkey": "sslkey",
    "sslpassword": "sslpassword",
    "sslrootcert": "sslrootcert",
    "sslNegotiation": "sslnegotiation",
    "channelBinding": "channel_binding",
    "channel_binding": "channel_binding",
    "ApplicationName": "application_name",
    "application_name": "application_name",
}
_TARGET_SESSION_ATTRIBUTES = {
    "any": "any",
    "primary": "read-write",
    "master": "read-write",
    "secondary": "read-only",
    "slave": "read-only",
    "prefersecondary": "prefer-standby",
    "preferslave": "prefer-standby",
}
# MySQL's spellings, and then MariaDB's.
_MYSQL_SSL_MODES = {
    "disabled": "disable",
    "preferred": "prefer",
    "required": "require",
    "verify_ca": "verify-ca",
    "verify_identity": "verify-full",
    "disable": "disable",
    "trust": "require",
    "verify-ca": "verify-ca",
    "verify-full": "verify-full",
}
_UTF8_NAMES = ("utf8", "utf-8", "utf8mb4")
_SQLITE_PRAGMAS = ("journal_mode", "synchronous", "foreign_keys", "cache_size", "temp_store", "mmap_size")


class DriverBehavior(NamedTuple):
    """The effects of properties that are not arguments of `connect`."""

    setup_statements: tuple[str, ...] = ()
    # The zone of the database's timestamps that have none. None selects the system's zone.
    time_zone: str | None = None
    # The others concern only MySQL.
    reads_tinyint1_as_boolean: bool = True
    reads_year_as_date: bool = True
    reads_zero_date_as_null: bool = True
    sets_session_time_zone: bool = False


class ConnectionProperties:
    """A URL's parameters and a job's properties, by case-insensitive name. It records which were read."""

    def __init__(
        self, parameters: Sequence[tuple[str, str]], properties: Mapping[str, str], prefers_url: bool
    ) -> None:
        self._parameter_names = [name for name, _ in parameters]
        items = [*properties.items(), *parameters] if prefers_url else [*parameters, *properties.items()]
        self._values = {name.lower(): value for name, value in items}
        self._unused_names = {name.lower(): name for name, _ in items}

    def find(self, *names: str) -> str | None:
        """Return the value of the first of the synonyms `names` that is set."""
        for name in names:
            self._unused_names.pop(name.lower(), None)
        return next((self._values[name.lower()] for name in names if name.lower() in self._values), None)

    def find_choice(self, name: str, choices: Collection[str]) -> str | None:
        """Return the lowercase value, which must be among the lowercase `choices`."""
        value = self.find(name)
        if value is not None and value.lower() not in choices:
            expected = ", ".join(filter(None, choices))
            raise UnsupportedError(f"The connection property {name} must be one of: {expected}.")
        return None if value is None else value.lower()

    def find_boolean(self, name: str) -> bool | None:
        value = self.find_choice(name, _BOOLEANS)
        return None if value is None else _BOOLEANS[value]

    def get_integer(self, name: str, default: int) -> int:
        value = self.find(name)
        if value is not None and not value.isdecimal():
            raise EvaluationError(
                "INVALID_OPTION_VALUE", f"The connection property {name} must be a non-negative integer."
            )
        return default if value is None else int(value)

    def reject_unused(self) -> None:
        """Raise or warn for each property that no call has read."""
        for key, name in self._unused_names.items():
            if key in _TUNING_NAMES:
                continue
            if name in self._parameter_names:
                index = self._parameter_names.index(name)
                # Such a name may be the rest of a password that has an unescaped `&`.
                if index and "password" in self._parameter_names[index - 1].lower():
                    name = "that follows the password (in which `&` must be written as %26)"
                raise UnsupportedError(f"The JDBC URL parameter {name} is not supported.")
            if _SIGNIFICANT_NAME.search(key):
                raise UnsupportedError(f"The connection property {name} is not supported.")
            logging.getLogger("sparkish").warning("The JDBC option %s has no effect.", name)


def translate_postgresql_properties(
    properties: ConnectionProperties, hosts: Sequence[Host], database_name: str
) -> tuple[dict[str, Any], DriverBehavior]:
    """Return the arguments of `psycopg.connect`."""
    arguments: dict[str, Any] = {
        "host": ",".join(host for host, _ in hosts),
        "port": ",".join(str(port or 5432) for _, port in hosts),
        "dbname": database_name or None,
        "application_name": "Sparkish",
        "client_encoding": "UTF8",
        "gssencmode": properties.find_choice("gssEncMode", ("disable", "prefer", "require")) or "disable",
        "connect_timeout": properties.get_integer(
            "connectTimeout", properties.get_integer("loginTimeout", _DEFAULT_CONNECT_TIMEOUT_SECONDS)
        ),
        "tcp_user_timeout": 1000 * properties.get_integer("socketTimeout", 0),
        **_translate_postgresql_tls(properties),
    }
    for name, keyword in _LIBPQ_KEYWORDS.items():
        if (value := properties.find(name)) is not None:
            arguments[keyword] = value
    if server_type := properties.find_choice("targetServerType", _TARGET_SESSION_ATTRIBUTES):
        arguments["target_session_attrs"] = _TARGET_SESSION_ATTRIBUTES[server_type]
    if properties.find_boolean("loadBalanceHosts"):
        arguments["load_balance_hosts"] = "random"
    server_options = [properties.find("options")]
    if schema := properties.find("currentSchema"):
        server_options.append("-c search_path=" + re.sub(r"[\\\s]", r"\\\g<0>", schema))
    if properties.find_boolean("readOnly"):
        server_options.append("-c default_transaction_read_only=on")
    arguments["options"] = " ".join(filter(None, server_options)) or None
    # A string is always parsed as the type of the column that receives it.
    properties.find_choice("stringtype", ("unspecified", "varchar"))
    properties.find_choice("characterEncoding", _UTF8_NAMES)
    properties.find_choice("charSet", _UTF8_NAMES)
    return arguments, DriverBehavior()


def _translate_postgresql_tls(properties: ConnectionProperties) -> dict[str, str]:
    factories = ("libpqfactory", "nonvalidatingfactory", "defaultjavasslfactory")
    factory = properties.find_choice("sslfactory", [f"org.postgresql.ssl.{name}" for name in factories]) or ""
    is_requested = properties.find_boolean("ssl")
    mode = properties.find_choice("sslmode", _POSTGRESQL_SSL_MODES)
    if is_requested:
        mode = _require_tls(mode, "require" if factory.endswith("nonvalidatingfactory") else "verify-full")
    if factory.endswith("defaultjavasslfactory") and mode not in (None, "disable"):
        import ssl

        return {"sslmode": "verify-full", "sslrootcert": ssl.get_default_verify_paths().cafile or "system"}
    return {"sslmode": mode} if mode else {}


def _require_tls(mode: str | None, default_mode: str) -> str:
    """Return the mode for a connection of which another property requires TLS."""
    if mode == "disable":
        raise EvaluationError(
            "INVALID_OPTION_VALUE",
            "The connection property sslmode disables TLS, but another one requires it.",
        )
    return "require" if mode in ("allow", "prefer") else mode or default_mode


def translate_mysql_properties(
    properties: ConnectionProperties, hosts: Sequence[Host], database_name: str, scheme: str
) -> tuple[dict[str, Any], DriverBehavior]:
    """Return the arguments of `pymysql.connect`. `scheme` is `mysql` or `mariadb`, whose defaults differ."""
    if len(hosts) > 1:
        raise UnsupportedError(f"A jdbc:{scheme}: URL with several hosts is not supported.")
    [(host, port)] = hosts
    socket_timeout = properties.get_integer("socketTimeout", 0) / 1000 or None
    arguments = {
        "host": host,
        "port": port or 3306,
        "database": database_name or None,
        "user": properties.find("user"),
        # PyMySQL would encode a string as Latin-1.
        "password": (properties.find("password") or "").encode(),
        "charset": "utf8mb4",
        "collation": _find_keyword(properties, "connectionCollation", r"utf8mb4_\w+"),
        "connect_timeout": properties.get_integer("connectTimeout", 0) / 1000
        or _DEFAULT_CONNECT_TIMEOUT_SECONDS,
        "read_timeout": socket_timeout,
        "write_timeout": socket_timeout,
        **_translate_mysql_tls(properties, scheme),
    }
    for name in ("characterEncoding", "characterSetResults", "charset"):
        properties.find_choice(name, _UTF8_NAMES)
    properties.find_choice("preserveInstants", ["true"])
    properties.find_choice("useTimezone", ["true"])
    variables = properties.find("sessionVariables")
    statements = [f"SET SESSION {variables}"] if variables else []
    if properties.find_boolean("createDatabaseIfNotExist") and database_name:
        quoted_name = "`" + database_name.replace("`", "``") + "`"
        statements += [f"CREATE DATABASE IF NOT EXISTS {quoted_name}", f"USE {quoted_name}"]
        arguments["database"] = None
    time_zone = properties.find("connectionTimeZone", "serverTimezone")
    zero_dates = properties.find_choice(
        "zeroDateTimeBehavior", ("converttonull", "convert_to_null", "exception")
    )
    return arguments, DriverBehavior(
        tuple(statements),
        None if time_zone == "LOCAL" else time_zone,
        reads_tinyint1_as_boolean=properties.find_boolean("tinyInt1isBit") is not False,
        reads_year_as_date=properties.find_boolean("yearIsDateType") is not False,
        reads_zero_date_as_null=zero_dates != "exception",
        sets_session_time_zone=bool(properties.find_boolean("forceConnectionTimeZoneToSession")),
    )


def _translate_mysql_tls(properties: ConnectionProperties, scheme: str) -> dict[str, Any]:
    mode = _MYSQL_SSL_MODES.get(properties.find_choice("sslMode", _MYSQL_SSL_MODES) or "")
    switches = [properties.find_boolean(name) for name in ("useSSL", "ssl", "requireSSL")]
    verifies = properties.find_boolean("verifyServerCertificate")
    trusts_server = properties.find_boolean("trustServerCertificate")
    skips_host_name = properties.find_boolean("disableSslHostnameVerification")
    certificate_path = properties.find("serverSslCert")
    # Python negotiates TLS 1.2 or later.
    for name in ("enabledTLSProtocols", "tlsVersions", "enabledSslProtocolSuites"):
        if "TLSv1.2" not in (properties.find(name) or "TLSv1.2"):
            raise UnsupportedError(f"The connection property {name} must include TLSv1.2.")
    is_disabled = mode == "disable" or (mode is None and False in switches[:2])
    if any(switches) or ((verifies or certificate_path) and not is_disabled):
        default_mode = "verify-ca" if verifies or certificate_path else "require"
        if scheme == "mariadb" and not trusts_server:
            default_mode = "verify-ca" if skips_host_name else "verify-full"
        mode = _require_tls(mode, default_mode)
    elif is_disabled:
        return {"ssl_disabled": True}
    if mode in (None, "prefer"):
        return {}
    if mode == "require" and not verifies:
        return {"ssl": {"verify_mode": False}}
    import ssl

    # Without a certificate authority, PyMySQL would not check the host name.
    system_paths = ssl.get_default_verify_paths()
    authority = (
        {"ca": certificate_path}
        if certificate_path
        else {"ca": system_paths.cafile, "capath": system_paths.capath or system_paths.openssl_capath}
    )
    return {"ssl": {**authority, "verify_mode": True, "check_hostname": mode == "verify-full"}}


def translate_sqlite_properties(
    properties: ConnectionProperties, path: str
) -> tuple[dict[str, Any], DriverBehavior]:
    """Return the arguments of `sqlite3.connect`."""
    # SQLite has no accounts, and jobs pass the same properties to every database.
    properties.find("user", "password")
    properties.find_choice("date_class", ["text"])
    mode = properties.find_choice("mode", ("ro", "rw", "rwc")) or "rwc"
    mode = {"1": "ro", "2": "rw"}.get(properties.find_choice("open_mode", ("1", "2", "6")) or "", mode)
    arguments = {
        "database": f"file:{quote(path)}?mode={mode}",
        "uri": True,
        "timeout": properties.get_integer("busy_timeout", _DEFAULT_BUSY_TIMEOUT_MILLISECONDS) / 1000,
        # DuckDB and SQLAlchemy use a connection on several threads, one at a time.
        "check_same_thread": False,
    }
    values = {name: _find_keyword(properties, name, r"-?\w+") for name in _SQLITE_PRAGMAS}
    return arguments, DriverBehavior(
        tuple(f"PRAGMA {name} = {value}" for name, value in values.items() if value)
    )


def _find_keyword(properties: ConnectionProperties, name: str, pattern: str) -> str | None:
    """Return a value that becomes part of a statement, and must therefore match `pattern`."""
    value = properties.find(name)
    if value is not None and not re.fullmatch(pattern, value, re.ASCII):
        raise UnsupportedError(f"The connection property {name} must match {pattern}.")
    return value
